"""Exact converters for tree ensembles and additive models."""
