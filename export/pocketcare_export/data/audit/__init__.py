"""Detect data-quality issues in a raw table before training.

The entry point is `audit_table`.
"""
