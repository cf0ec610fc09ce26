"""Compute evaluation metrics and findings for a model. This package does no plotting."""
