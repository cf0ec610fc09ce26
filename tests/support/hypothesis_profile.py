"""Hypothesis settings shared by the full test suite and the device tests."""

from hypothesis import settings


def use_seeded_profile():
    settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    settings.load_profile("seeded")
