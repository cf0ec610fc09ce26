"""Build a bundle from a trained teacher or from a published formula."""
