"""Shared UI components: navigation bars and declarative widget specifications."""
