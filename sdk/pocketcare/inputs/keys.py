"""Match the keys of a row, or the columns of a table, to field names."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ..errors import (
    Problem,
    find_closest_match,
    format_choices,
)
from .parsing import normalize_text

_MIN_KEY_SIMILARITY = 0.8


def match_keys(
    keys: Iterable[Any], expected_names: Collection[str], danger_sign_inputs: Collection[str] = ()
) -> tuple[dict[str, Any], list[Problem]]:
    """Map each of `expected_names` to its key in `keys`, and report likely misspelled keys.

    If several keys match, an exact match takes precedence, then the first. See
    `find_duplicate_keys`.
    """
    keys = list(keys)
    matched_keys = {key: key for key in keys if key in expected_names}
    unknown_keys = [key for key in keys if key not in matched_keys and isinstance(key, str)]
    absent_names = (
        {normalize_text(name): name for name in expected_names if name not in matched_keys}
        if unknown_keys
        else {}
    )
    for key in unknown_keys:
        if name := absent_names.get(normalize_text(key)):
            matched_keys.setdefault(name, key)
    problems = [
        Problem(name, "misspelt_key", f"unknown key {key!r}, did you mean {name!r}?")
        for key, name in find_similar_keys(
            unknown_keys, expected_names, matched_keys, danger_sign_inputs
        ).items()
    ]
    return matched_keys, problems


def find_similar_keys(
    keys: Iterable[Any],
    expected_names: Collection[str],
    matched_keys: Collection[str],
    danger_sign_inputs: Collection[str],
) -> dict[str, str]:
    """Map each unknown key in `keys` to a similar name in `expected_names`.

    Names in `matched_keys` are excluded. A prefix match is sufficient for a name in
    `danger_sign_inputs`.
    """
    similar_keys: dict[str, str] = {}
    if not (absent_names := [name for name in expected_names if name not in matched_keys]):
        return similar_keys
    normalized_names = set(map(normalize_text, expected_names))
    prefix_names = [name for name in absent_names if name in danger_sign_inputs]
    for key in (
        key for key in keys if isinstance(key, str) and normalize_text(key) not in normalized_names
    ):
        # Survey exports prefix a question name with its group, as in "group/name".
        base_name = normalize_text(key.rpartition("/")[2])
        candidates = [name for name in absent_names if normalize_text(name) == base_name]
        candidates += [
            name
            for name in prefix_names
            if len(name) > 2
            and _normalize_confusables(base_name).startswith(_normalize_confusables(name))
        ]
        if (
            name := candidates[0]
            if candidates
            else find_closest_match(key, absent_names, _MIN_KEY_SIMILARITY)
        ):
            similar_keys[key] = name
    return similar_keys


def _normalize_confusables(name: str) -> str:
    """Normalize `name` and replace "0" with "o", so that "sp02" matches "spo2"."""
    return normalize_text(name).replace("0", "o")


def find_duplicate_keys(keys: Iterable[Any], matched_keys: Mapping[str, Any]) -> dict[str, str]:
    """Map each of `keys` that `matched_keys` does not use to the name that it duplicates."""
    names = {normalize_text(name): name for name in matched_keys}
    used_keys = set(matched_keys.values())
    unused_keys = (key for key in keys if key not in used_keys and isinstance(key, str))
    return {key: names[normalize_text(key)] for key in unused_keys if normalize_text(key) in names}


def check_absent_keys(
    keys: Iterable[Any], matched_keys: Mapping[str, Any], optional_names: Iterable[str]
) -> list[Problem]:
    """Report each of `optional_names` not in `matched_keys`, if `keys` has an unknown key.

    The unknown key may hold that answer under another name, so the answer is not treated as blank.
    """
    normalized_names = set(map(normalize_text, matched_keys))
    unknown_keys = [
        repr(key)[:60] for key in keys if normalize_text(str(key)) not in normalized_names
    ]
    return [
        Problem(
            name,
            "absent_key",
            f"there is no key {name!r}, and the unknown key {format_choices(unknown_keys)} may stand for it; "
            f"if it is blank, give {name!r} as None",
        )
        for name in optional_names
        if unknown_keys and name not in matched_keys
    ]
