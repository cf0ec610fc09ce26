"""Distill a teacher that has no exact conversion into a small student network."""
