"""Normalize personal names for comparison and search."""

from unicodedata import category, normalize


def collapse_whitespace(name: str) -> str:
    return " ".join(name.split())


def normalize_name(name: str) -> str:
    """Casefold `name` and strip Latin accents and format characters, but not Indic vowel signs."""
    decomposed_name = normalize("NFKD", name.casefold())
    characters = (
        c for c in decomposed_name if not ("\u0300" <= c <= "\u036f" or category(c) == "Cf")
    )
    return collapse_whitespace("".join(characters))
