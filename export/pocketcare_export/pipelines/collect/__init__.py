"""Merge a directory of device exports into flat CSV tables."""
