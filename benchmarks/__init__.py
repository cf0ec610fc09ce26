"""Benchmarks against baseline libraries. Each module prints Markdown tables."""

from . import _startup
