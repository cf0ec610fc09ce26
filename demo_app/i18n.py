"""Load the app's gettext catalogues. A model's translations come from its bundle."""

from collections.abc import Iterable
from pathlib import Path

import pocketcare_kivy
from pocketcare_kivy import translate as _

__all__ = ["LANGUAGES", "LOCALES", "_", "set_language"]

LANGUAGES = {"en": "English", "fr": "Français", "ru": "Русский"}
LOCALES = Path(__file__).parent / "locales"


def set_language(language: str, catalog_paths: Iterable[Path] = ()) -> None:
    """Activate `language`. The CODE.po files in `catalog_paths` override built-in messages."""
    pocketcare_kivy.set_language(language, LOCALES, *{path.parent for path in catalog_paths})
