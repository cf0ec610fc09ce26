"""Translate kit and app messages with gettext catalogues. Models use their bundle's texts."""

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from pocketcare import Model

LANGUAGES = {"en": "English", "fr": "Français", "ru": "Русский"}
LOCALES = Path(__file__).parent / "locales"


class _ActiveLocale:
    language = "en"
    translations: ClassVar[dict[str, str]] = {}


def set_language(language: str, *locale_directories: str | Path) -> None:
    """Load `language`.po from the kit, then from each of `locale_directories`.

    Untranslated messages fall back to English.
    """
    translations: dict[str, str] = {}
    for directory in (LOCALES, *locale_directories):
        # A regional code such as "fr-CD" overrides its base language, "fr".
        for code in dict.fromkeys([_get_base_language(language), language]):
            if (path := Path(directory, f"{code}.po")).exists():
                import polib

                entries = polib.pofile(str(path)).translated_entries()
                translations |= {entry.msgid: entry.msgstr for entry in entries}
    _ActiveLocale.language = language
    _ActiveLocale.translations = translations


def language_for(model: Model) -> str:
    """Return the active language code if `model` supports it, or else "en"."""
    candidate_codes = _ActiveLocale.language, _get_base_language(_ActiveLocale.language)
    return next((code for code in candidate_codes if code in model.languages), "en")


def translate(text: str, **format_args: object) -> str:
    try:
        return _ActiveLocale.translations.get(text, text).format(**format_args)
    except LookupError, ValueError:
        # Fall back to English, so that an invalid placeholder in a catalogue cannot hide a result.
        return text.format(**format_args)


_ = translate


def in_100(risk: float) -> str:
    if risk < 0.005:
        return _("fewer than 1 in 100")
    if risk >= 0.995:
        return _("more than 99 in 100")
    return _("about {number} in 100", number=round(100 * risk))


def capital(text: str) -> str:
    """Capitalize `text`, unless its second character is uppercase, as in pH or eGFR."""
    return text if text[1:2].isupper() else text[:1].upper() + text[1:]


def _get_base_language(language: str) -> str:
    return language.replace("_", "-").partition("-")[0]
