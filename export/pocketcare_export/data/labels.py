"""Extract a column's category labels and match the spec's labels to them."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable

from pocketcare.errors import find_closest_match
from pocketcare.inputs import (
    MISSING_TOKENS,
    CategoryIndex,
    normalize_grade,
    normalize_text,
    normalize_value,
    parse_number,
    suggest_category,
    unescape_formula,
)

from ..errors import SpecError

_MIN_TYPO_SIMILARITY = 0.8


def get_distinct_labels(
    column_values: Iterable[object], sentinels: Iterable[str] = ()
) -> tuple[str, ...]:
    """Return the categories in `column_values` except `sentinels`, in their most frequent spelling.

    Numeric labels come first, in ascending order.
    """
    labels_by_key: dict[str, str] = {}
    sentinel_keys = set(map(normalize_value, sentinels))
    for raw_value, _ in Counter(column_values).most_common():
        key = normalize_grade(raw_value)
        if key not in MISSING_TOKENS and normalize_value(raw_value) not in sentinel_keys:
            label = unescape_formula(str(raw_value).replace("\0", " ").strip())
            labels_by_key.setdefault(key, key if _get_sort_key(key)[0] < math.inf else label)
    return tuple(labels_by_key[key] for key in sorted(labels_by_key, key=_get_sort_key))


def _get_sort_key(normalized_label: str) -> tuple[float, str]:
    try:
        return parse_number(normalized_label), normalized_label
    except ValueError:
        return math.inf, normalized_label


def find_label_indexes(
    requested_labels: Iterable[object], labels: tuple[str, ...], spec_key: str
) -> list[int]:
    """Return the sorted indexes in `labels` of `requested_labels`, matched after normalization.

    Raise a `SpecError` that names `spec_key` if a label has no match.
    """
    categories = CategoryIndex(labels)
    codes = set()
    for label in requested_labels:
        if (code := categories.find_code(label)) is None:
            raise SpecError(
                f"{spec_key} names {label!r}, not a value: {suggest_category(str(label), labels)}"
            )
        codes.add(code)
    return sorted(codes)


def find_misspellings(
    column_name: str, rare_values: Iterable[str], common_values: Collection[str]
) -> list[str]:
    """Return a warning for each of `common_values` that one of `rare_values` resembles.

    The warnings appear in the report, so they name `column_name` but never a rare value.
    """
    close_matches = {
        match
        for value in rare_values
        if (match := find_closest_match(value, common_values, _MIN_TYPO_SIMILARITY))
        and normalize_text(match)[:1] == normalize_text(value)[:1]
        and re.findall(r"\d+", match) == re.findall(r"\d+", value)
    }
    return [
        f"a rare value of {column_name} looks like a misspelling of {match!r}, but counts as another value."
        for match in sorted(close_matches)
    ]
