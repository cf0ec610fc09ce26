"""Build a bundle from a published score, without training data."""
