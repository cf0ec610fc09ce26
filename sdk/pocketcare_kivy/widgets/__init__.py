"""Reusable widgets for the views and for embedding apps."""
