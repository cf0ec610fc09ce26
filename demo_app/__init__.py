"""Kivy implementation of the PocketCare field app."""

from . import _startup
