"""Persistent storage, with no UI code. Most calls block: run them on the worker thread."""
