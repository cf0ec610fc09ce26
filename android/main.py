"""Android entry point. The programme's keys, settings and bundles are in the signed APK."""

from pathlib import Path

from demo_app.app import FieldApp
from demo_app.config import read_programme
from demo_app.system.phone import Android

PROGRAMME_DIRECTORY = Path(__file__).parent / "programme"

if __name__ == "__main__":
    FieldApp(
        PROGRAMME_DIRECTORY,
        programme=read_programme(PROGRAMME_DIRECTORY / "programme.toml"),
        system=Android(),
    ).run()
