"""Serialized device models, and the converters that produce them."""
