"""Normalize the ids of people, groups and learners."""

from __future__ import annotations

import re

from .parsing import MISSING_TOKENS, to_normalized_text

_INTEGER_PATTERN = re.compile(r"(\d+)(?:\.0+)?")


def normalize_id(value: object) -> str:
    """Return the canonical form of the id `value`, or "" if it is blank.

    Spreadsheets convert 007 to 7 or 7.0, so all three are equal. The result is a string because
    long ids would collide as floats.
    """
    text = to_normalized_text(value)
    if integer_match := _INTEGER_PATTERN.fullmatch(text):
        return integer_match[1].lstrip("0") or "0"
    return "" if text in MISSING_TOKENS else text
