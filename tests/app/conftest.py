import os
import shutil

import pytest

from demo_app.i18n import set_language
from demo_app.storage.auth import vault


@pytest.fixture(autouse=True)
def minimal_kdf_cost(monkeypatch):
    """Use the minimum Argon2id cost. Key files store their cost, and one test uses the default."""
    monkeypatch.setattr(vault, "KDF_COST", (1, 8192))


@pytest.fixture
def app_launcher(tmp_path):
    """Return a function that kills any running app and starts one with `bundles` on its card."""
    if not os.environ.get("DISPLAY"):
        pytest.skip("the app's tests need a display; install xvfb")
    from app.driver import AppDriver

    drivers = []
    card_directory = tmp_path / "card"
    card_directory.mkdir()

    def launch_app(*bundles, data_directory=tmp_path / "data", **options):
        while drivers:
            drivers.pop().kill_app()
        for index, path in enumerate(bundles):
            shutil.copy(path, card_directory / f"{index}.pcare")
        drivers.append(AppDriver(card_directory, data_directory, **options))
        return drivers[0]

    yield launch_app
    while drivers:
        drivers.pop().kill_app()
    set_language("en")
