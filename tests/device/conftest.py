"""Fixtures for the SDK-only tests, which `make test-device` runs on Python 3.11 and 3.15."""

import pytest

import pocketcare
from support.hypothesis_profile import use_seeded_profile
from support.released import FIXTURES

use_seeded_profile()


@pytest.fixture(scope="session", params=["net", "survival"])
def model(request):
    return pocketcare.load(FIXTURES.with_name("format-2") / f"{request.param}.pcare")


@pytest.fixture(scope="session")
def churn_model():
    return pocketcare.load(FIXTURES.with_name("format-2") / "churn.pcare")
