"""The `local` teacher, which selects a model and its features for a small table."""
