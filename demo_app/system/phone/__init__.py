"""Android implementation of `System`, using pyjnius. It is importable only on Android."""

from .activities import Android

__all__ = ["Android"]
