"""Parse a number that has a notation, as in "<50", "5 lb 8 oz", "34+2" and "120/80"."""

from __future__ import annotations

import math
import re
from contextlib import suppress

from ..core.bounds import encode_bound
from .parsing import normalize_symbols, parse_number
from .ucum import normalize_unit
from .units import convert_unit, is_known_unit, is_time_unit

_MAX_LENGTH = 60
_OPERATORS = {"≤": "<=", "≥": ">=", "⩽": "<=", "⩾": ">=", "=<": "<=", "=>": ">="}
_OPERATOR_PATTERN = r"(<=|>=|=<|=>|[<>≤≥⩽⩾])? ?(.*)"
_NUMBER = r"[+-]?(?:\d(?:[\d.,]| (?=\d{3}\b))*|[.,]\d+)(?:[eE][+-]?\d+)?"
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁶⁹", "012369")
_WORD = r"[^\W\d]+"
_WEEKS_AND_DAYS_PATTERN = (
    r"(?i)(\d\d?) ?(?:(?:w|wks?|weeks?|sa) ?[+,]?|\+) ?(\d) ?(?:/7)? ?(?:d|days?|j|w|wks?|weeks?)?"
    r"|(\d\d?) (\d)/7(?: ?(?:w|wks?|weeks?))?"
)
# Ends an answer that is in a pair's column but is no pair, so that neither field reads it as its own.
NOT_A_PAIR = " (no pair)"
_PART = r"[<>≤≥]?=? ?\d[\d.,]*|[-?.]*"
_PAIR_PATTERN = rf"\s*({_PART})\s*[/\\\uff0f]\s*({_PART})\s*([^\W\d][^/\d]*)?"


class UnitError(ValueError):
    """A quantity whose unit cannot be converted to that of its field."""


def split_pair(answer: object) -> tuple[str, str] | None:
    """Return the two parts of `answer`, each with any unit that follows them, or None."""
    if not (match := re.fullmatch(_PAIR_PATTERN, str(answer)[:_MAX_LENGTH])):
        return None
    first, second = (
        f"{part} {match[3]}" if match[3] and part[-1:].isdigit() else part
        for part in match.group(1, 2)
    )
    return first, second


def split_operator(text: str) -> tuple[str, str]:
    """Return the comparison that `text` starts with, such as "<=" or "", and the rest."""
    match = re.fullmatch(_OPERATOR_PATTERN, normalize_symbols(text[:_MAX_LENGTH]))
    assert match is not None
    return _OPERATORS.get(match[1], match[1] or ""), match[2]


def split_quantity(text: str) -> list[tuple[float, str]]:
    """Return the (number, unit) terms that `text` is the sum of, or raise ValueError."""
    text = re.sub("10([⁰¹²³⁶⁹]+)", lambda match: f"10^{match[1].translate(_SUPERSCRIPTS)}", text)
    if match := re.fullmatch(_WEEKS_AND_DAYS_PATTERN, text):
        if (day_count := float(match[2] or match[4])) > 6:
            raise ValueError(text)
        return [(float(match[1] or match[3]), "wk"), (day_count, "d")]
    if match := re.fullmatch(rf"(\d+) ?({_WORD}),? ?(\d+(?:\.\d+)?) ?({_WORD})", text):
        # The second term is a remainder, and not the same quantity in another unit.
        if not 0 <= (convert_unit(float(match[3]), match[4], match[2]) or 0) < 1:
            raise ValueError(text)
        return [(float(match[1]), match[2]), (float(match[3]), match[4])]
    if match := re.fullmatch(
        rf"((?>{_NUMBER})) ?(?:[x\u00d7] ?(?=10))?([^\d\s+.,-].*|10[\^*].*|)", text
    ):
        return [(parse_number(match[1].lower()), match[2])]
    raise ValueError(text)


def parse_quantity(text: str, unit: str, is_integer: bool = False) -> float:
    """Return the encoding of `text` in `unit`, or raise ValueError.

    With `is_integer`, a converted time counts completed units, and another quantity is rounded.
    """
    if len(text) > _MAX_LENGTH:
        raise ValueError(text)
    operator, quantity_text = split_operator(text)
    terms = split_quantity(quantity_text)
    if not unit and terms[0][1]:
        raise ValueError(text)
    # In years, "5+2" is more likely five years and two months.
    if "+" in quantity_text and len(terms) > 1 and normalize_unit(unit) not in ("wk", "d"):
        raise ValueError(text)
    number = 0.0
    for amount, named_unit in terms:
        converted = convert_unit(amount, named_unit, unit) if named_unit else amount
        if converted is None:
            raise UnitError(text) if is_known_unit(named_unit) else ValueError(text)
        number += converted
    if not math.isfinite(number):
        raise ValueError(text)
    if is_integer and number != terms[0][0]:
        offset = 1e-9 if is_time_unit(unit) else 0.5
        # The bound must allow every integer that a value inside it would be converted to.
        if operator == "<":
            return encode_bound("<=", math.ceil(number + offset - 2e-9) - 1)
        number = float(math.floor(number + offset))
        return encode_bound(operator[0] + "=", number) if operator else number
    if operator:
        return encode_bound(operator, number)
    return float(f"{number:.12g}") if len(terms) > 1 else number


def parse_quantity_leniently(text: str, unit: str) -> float:
    """Return the number or bound in `text` and its unit, without later words, or NaN.

    The result is also NaN if the unit cannot be converted to `unit`.
    """
    try:
        return parse_quantity(text, unit)
    except UnitError:
        return math.nan
    except ValueError:
        match = re.fullmatch(r"(.*\d)(\s*°?\s*[\w/%]*)\D*", text[:_MAX_LENGTH], re.DOTALL)
    for prefix in (match[1] + match[2], match[1]) if match else ():
        with suppress(ValueError):
            return parse_quantity(prefix, unit)
    return math.nan
