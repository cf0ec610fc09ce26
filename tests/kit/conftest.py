import os

import pytest

import pocketcare
from kit.bundles import build_long_form_bundle

os.environ |= {"KIVY_NO_ARGS": "1", "KIVY_NO_FILELOG": "1", "KIVY_LOG_MODE": "PYTHON"}


@pytest.fixture(scope="session")
def long_form_model(tmp_path_factory):
    return pocketcare.load(build_long_form_bundle(tmp_path_factory.mktemp("long")))


@pytest.fixture
def driver_factory():
    """Return a function that adds a widget to the window and returns its `WidgetDriver`."""
    from kit.driver import WidgetDriver
    from pocketcare_kivy import set_language

    drivers = []

    def mount_widget(widget, **options):
        drivers.append(WidgetDriver(widget, **options))
        return drivers[-1]

    set_language("en")
    yield mount_widget
    for driver in drivers:
        driver.unmount_widget()
    set_language("en")
