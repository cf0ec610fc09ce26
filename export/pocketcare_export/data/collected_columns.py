"""Read the metadata columns that `collect` adds to a model's own columns."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from pocketcare.inputs import normalize_text, normalize_value

METADATA_COLUMNS = (
    "case",
    "entry_id",
    "assessed_at",
    "device",
    "model_version",
    "bundle",
    "shown_risk",
    "shown_level",
    "acted_on",
    "follow_up",
)
_PREFIX = "pocketcare_"
_FLAGGED_LEVELS = ("danger", "high", "unsure")


def get_metadata_column_names(reserved_names: Collection[str]) -> list[str]:
    """Return the metadata column names, prefixing those that collide with `reserved_names`."""
    normalized_names = set(map(normalize_text, reserved_names))
    return [_PREFIX + name if name in normalized_names else name for name in METADATA_COLUMNS]


def find_metadata_columns(header: Collection[str]) -> dict[str, str]:
    """Map each metadata column to its name in `header`.

    The result is empty unless the table was written by `collect`.
    """
    header_names = {normalize_text(str(name)): name for name in header}
    matches = {
        name: header_name
        for name in METADATA_COLUMNS
        if (header_name := header_names.get(_PREFIX + name) or header_names.get(name))
    }
    return matches if {"shown_level", "acted_on"} & matches.keys() else {}


def match_metadata_rows(
    columns: Mapping[str, Any], column_name: str, accepted_values: Collection[str]
) -> np.ndarray:
    """Return a mask of the rows of `columns` whose `column_name` is one of `accepted_values`.

    `column_name` is one of `METADATA_COLUMNS`. The mask is all False if the column is absent.
    """
    if (key := find_metadata_columns(columns).get(column_name)) is None:
        return np.zeros(len(next(iter(columns.values()))), bool)
    cells = list(map(str, columns[key]))
    is_match = {cell: normalize_value(cell) in accepted_values for cell in set(cells)}
    return np.array([is_match[cell] for cell in cells], bool)


def find_intervention_rows(columns: Mapping[str, Any]) -> np.ndarray:
    """Return a mask of the rows of `columns` whose care the prediction may have changed.

    In these rows `acted_on` is true, or `shown_level` is in `_FLAGGED_LEVELS` and `acted_on` is not
    false.
    """
    is_ignored = match_metadata_rows(columns, "acted_on", ("no", "false", "0"))
    is_acted_on = match_metadata_rows(columns, "acted_on", ("yes", "true", "1"))
    return is_acted_on | (
        match_metadata_rows(columns, "shown_level", _FLAGGED_LEVELS) & ~is_ignored
    )


def find_flagged_rows(columns: Mapping[str, Any]) -> np.ndarray | None:
    """Return a mask of the rows of `columns` whose `shown_level` is in `_FLAGGED_LEVELS`.

    Return None if that column is absent.
    """
    return (
        match_metadata_rows(columns, "shown_level", _FLAGGED_LEVELS)
        if "shown_level" in find_metadata_columns(columns)
        else None
    )


def find_pending_rows(columns: Mapping[str, Any]) -> np.ndarray:
    """Return a mask of the rows of `columns` whose `follow_up` is "waiting".

    Their outcome is not yet due, and therefore not missing.
    """
    return match_metadata_rows(columns, "follow_up", ("waiting",))
