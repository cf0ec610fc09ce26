"""Neural network teachers. Importing one of them imports torch."""
