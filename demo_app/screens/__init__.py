"""Screens of the field app, grouped by user role."""
