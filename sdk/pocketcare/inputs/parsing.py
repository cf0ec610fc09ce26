"""Parse and normalize user-entered numbers, categories and missing values."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

from ..utils.serialization import sanitize_text

# "-" and "unknown" are valid categories, so only numeric fields treat them as missing.
MISSING_TOKENS = frozenset({"", "na", "n/a", "n.a", "n.a.", "#n/a", "nan", "null", "<na>"})
NUMERIC_MISSING_TOKENS = MISSING_TOKENS | {"-", "--", ".", "?", "missing", "unknown"}
YES_ALIASES = ("yes", "y", "true", "1")
NO_ALIASES = ("no", "n", "false", "0")

# One separator before exactly three digits: decimal or thousands, depending on the locale.
AMBIGUOUS_NUMBER_PATTERN = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
_MAX_EXACT_DIGITS = 15
_FORMULA_START_PATTERN = r'(?=[\s"]*[=+@-])'
_GROUPED_NUMBER_PATTERN = r"([+-]?[1-9]\d{0,2}([ ,.'\u2019])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?"
# Full-width characters, typographic apostrophes and dashes, and zero-width characters. NFKC is
# unsuitable: it converts 10 with a superscript 2 to 102.
_CONFUSABLES: dict[int, int | None] = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},
    **dict.fromkeys((0x2018, 0x2019), ord("'")),
    **dict.fromkeys((0x2010, 0x2011, 0x2013, 0x2014, 0x2212), ord("-")),
    **{zero + digit: ord("0") + digit for zero in (0x0660, 0x06F0) for digit in range(10)},
    0x066B: ord("."),  # Arabic decimal separator
    0x066C: ord("'"),  # Arabic thousands separator
    **dict.fromkeys((0x00AD, 0x200B, 0x200E, 0x200F, 0xFEFF)),
}


class AmbiguousNumberError(ValueError):
    """A number such as "1,250", whose comma may be a decimal or a thousands separator."""


def normalize_text(text: str) -> str:
    """Normalize the case, whitespace and Unicode representation of `text`."""
    return normalize_symbols(text).casefold()


def normalize_symbols(text: str) -> str:
    """Normalize the whitespace and Unicode representation of `text`, and keep its case."""
    if not text.isascii():
        from unicodedata import normalize

        text = normalize("NFC", text.translate(_CONFUSABLES))
    if "'" in text:
        text = unescape_formula(text)
    # Fixed-width exports pad with NULs.
    return " ".join(text.replace("\0", " ").split())


def escape_formula(cell: object) -> object:
    """Escape `cell` against spreadsheet formula injection, including after a semicolon."""
    if not cell or not isinstance(cell, str) or re.fullmatch(r"-\d+([.,]\d+)?", cell):
        return cell
    return re.sub(f"(^|;){_FORMULA_START_PATTERN}", r"\1'", sanitize_text(cell.replace("\n", "; ")))


def unescape_formula(text: str) -> str:
    """Reverse `escape_formula`, so that a category such as "++" round-trips."""
    return re.sub(f"(^|;)'{_FORMULA_START_PATTERN}", r"\1", text)


def to_normalized_text(value: object) -> str:
    return "" if value is None else normalize_text(str(value))


def parse_number(text: str) -> float:
    """Parse normalized `text` as a finite float, or raise ValueError."""
    try:
        number = float(text)
    except ValueError:
        number = float(_normalize_separators(text))
    if "_" in text or not math.isfinite(number):
        raise ValueError(text)
    return number


def _normalize_separators(text: str) -> str:
    if text[:1].isalpha():  # avoids compiling the regexes for category names
        return text
    if re.fullmatch(AMBIGUOUS_NUMBER_PATTERN, text):
        if "," in text:
            raise AmbiguousNumberError(text)
    elif grouped_match := re.fullmatch(_GROUPED_NUMBER_PATTERN, text):
        return f"{grouped_match[1].replace(grouped_match[2], '')}.{grouped_match[3] or 0}"
    return text.replace(",", ".")


def infer_decimal_separator(text: str) -> str | None:
    """Return the decimal separator that the number `text` implies, or None if undetermined."""
    if re.fullmatch(AMBIGUOUS_NUMBER_PATTERN, text):
        return None
    if grouped_match := re.fullmatch(_GROUPED_NUMBER_PATTERN, text):
        return (
            text[grouped_match.end(1)]
            if grouped_match[3]
            else {",": ".", ".": ","}.get(grouped_match[2])
        )
    ungrouped_match = re.fullmatch(r"[+-]?\d*([.,])\d+(?:[eE][+-]?\d+)?", text)
    return ungrouped_match[1] if ungrouped_match else None


def format_number(number: float) -> str:
    return f"{number + 0.0:.15g}"


def normalize_value(value: object) -> str:
    """Return the canonical form of `value`: 1, 1.0 and "01" are equal, as are "no" and "No."."""
    text = to_normalized_text(value)
    try:
        return format_number(parse_number(text))
    except ValueError:
        return text[:-1] if text[-1:] == "." and text[-2:-1].isalpha() else text


def normalize_category(value: object) -> str:
    """Return the canonical form of `value`, preserving the digits of a numeric code.

    Unlike in `normalize_value`, 0389 differs from 389 and 1.10 from 1.1. 1.0 still equals 1.
    """
    digits = to_normalized_text(value).replace(",", ".")
    integer_part, point, fraction = digits.partition(".")
    if digits.isascii() and integer_part.isdigit() and (fraction.isdigit() or not point):
        return digits.removesuffix(".0")
    return normalize_value(value)


def are_yes_no_aliases(categories: Iterable[object]) -> bool:
    """Return whether every item of `categories` is in `YES_ALIASES` or `NO_ALIASES`."""
    return all(normalize_value(value) in YES_ALIASES + NO_ALIASES for value in categories)


def normalize_grade(value: object) -> str:
    """Return the canonical form of the category `value`, writing a grade such as 2+ as ++."""
    key = normalize_category(value)
    if "+" in key and (match := re.fullmatch(r"([1-4])\+|\+{1,4}", key.replace(" ", ""))):
        return "+" * int(match[1]) if match[1] else match[0]
    return key


class CategoryIndex:
    """Look up the code of a raw answer among `categories`."""

    def __init__(self, categories: Iterable[str]) -> None:
        self._codes = {normalize_category(value): code for code, value in enumerate(categories)}
        # Spreadsheets convert the code 01 to 1 and pad 1.5 to 1.50. Match by numeric value if that
        # identifies exactly one category.
        self._codes_by_value: dict[str, int | None] = {}
        for key, code in self._codes.items():
            if len(key) <= _MAX_EXACT_DIGITS:
                value = normalize_value(key)
                self._codes_by_value[value] = None if value in self._codes_by_value else code
        # Alias booleans only for yes/no categories: with codes 1 and 2, either may mean "true".
        if len(self._codes) <= 2 and are_yes_no_aliases(self._codes):
            for pair in (("true", "1"), ("false", "0")):
                for token, alias in (pair, pair[::-1]):
                    if token in self._codes_by_value:
                        self._codes_by_value.setdefault(alias, self._codes_by_value[token])
        self._codes_by_grade = {
            normalize_grade(key): code for key, code in self._codes.items() if "+" in key
        }
        self._is_numeric = all(key.lstrip("-").replace(".", "").isdigit() for key in self._codes)

    def find_code(self, answer: object) -> int | None:
        key = normalize_category(answer)
        if key in self._codes:
            return self._codes[key]
        if "+" in key:
            return self._codes_by_grade.get(
                normalize_grade(key), self._codes_by_value.get(normalize_value(key))
            )
        # With alphanumeric codes such as V70, a leading zero is significant.
        is_padded = key[:1] == "0" and key[1:2].isdigit()
        if len(key) > _MAX_EXACT_DIGITS or (is_padded and not self._is_numeric):
            return None
        return self._codes_by_value.get(normalize_value(key))
