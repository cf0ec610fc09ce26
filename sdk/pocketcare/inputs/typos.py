"""Match misspelled categories without changing their negation or grade."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..errors import format_choices
from .parsing import normalize_text

_MAX_LENGTH = 100
# One letter changes the meaning of a Roman numeral, such as a stage.
_ROMAN_NUMERAL = "[ivx]+[a-d]?"


def find_typo_match(text: str, choices: Sequence[str]) -> str | None:
    """Return the only choice that differs from `text` by one typo in one word, or else None.

    String similarity is unsafe here: "abnormal" resembles "normal", and "2+" resembles "+".
    """
    words = normalize_text(text[:_MAX_LENGTH]).split()
    matches = [choice for choice in choices if _has_one_typo(words, normalize_text(choice).split())]
    return matches[0] if len(matches) == 1 else None


def suggest_category(text: str, choices: Sequence[str]) -> str:
    """Return an error message suffix that suggests which of `choices` could replace `text`."""
    if match := find_typo_match(text, choices):
        return f"did you mean {match!r}?"
    return f"expected one of {format_choices(choices)}"


def _has_one_typo(words: list[str], expected_words: list[str]) -> bool:
    if len(words) != len(expected_words):
        return False
    mismatches = [pair for pair in zip(words, expected_words, strict=True) if pair[0] != pair[1]]
    return len(mismatches) == 1 and _is_typo(*mismatches[0])


def _is_typo(word: str, expected_word: str) -> bool:
    """Return whether `word` is one edit from `expected_word`.

    An edit is an insertion, deletion or substitution after the first two letters, or a
    transposition after the first. Non-alphabetic words and Roman numerals never match.
    """
    if not (word + expected_word).isalpha() or re.fullmatch(_ROMAN_NUMERAL, expected_word):
        return False
    shorter_word, longer_word = sorted((word, expected_word), key=len)
    index = next(
        (i for i, letter in enumerate(shorter_word) if letter != longer_word[i]), len(shorter_word)
    )
    if (
        shorter_word
        == longer_word[:index] + longer_word[index : index + 2][::-1] + longer_word[index + 2 :]
    ):
        return index > 0
    # The first two letters carry negation and scale: a-febrile, mi-cro and ma-cro.
    if index < 2:
        return False
    return (
        shorter_word[index + (len(shorter_word) == len(longer_word)) :] == longer_word[index + 1 :]
    )
