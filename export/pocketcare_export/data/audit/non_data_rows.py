"""Detect non-data rows: totals, repeated headers and rejected submissions."""

from collections.abc import Iterator, Mapping

import numpy as np

from pocketcare.inputs import normalize_text

from ...privacy import MIN_GROUP_SIZE
from ..sources import RawTable
from .factorized_column import FactorizedColumn
from .issues import AuditIssue
from .sentinels import TEXT_SENTINEL_PATTERN

_SUMMARY_PATTERN = r"(grand |sub-? ?)?totals?\b.*|.* total|(sum|mean|average|count|moyenne|jumla):?"
_REJECTION_PATTERNS = {
    "reviewstate": "rejected",
    "_validation_status": r".*not[ _]approved.*",
}


def find_non_data_rows(
    table: RawTable, columns: Mapping[str, FactorizedColumn], outcome_name: str | None
) -> Iterator[tuple[np.ndarray, AuditIssue]]:
    """Yield a row mask and an issue for each kind of non-data row in `table`."""
    numeric_columns = [
        column for column in columns.values() if column.is_numeric and column.distinct_count > 1
    ]
    row_count = len(table.row_names)
    if row_count < MIN_GROUP_SIZE:
        return
    for name, column in columns.items():
        if (pattern := _REJECTION_PATTERNS.get(normalize_text(name))) and (
            row_mask := column.match_rows(pattern)
        ).any():
            message = (
                f"{row_mask.sum()} submissions were rejected in review ({name}) and are left out."
            )
            yield row_mask, AuditIssue("rejected_rows", None, message, "acted")
    masks_by_row_type = {
        "a second header": _find_header_rows(columns, numeric_columns, row_count),
        "a row of totals": _find_total_rows(
            columns, numeric_columns, columns.get(outcome_name or ""), row_count
        ),
    }
    for row_type, row_mask in masks_by_row_type.items():
        if len(row_indexes := np.flatnonzero(row_mask)):
            suffix = f", as are {len(row_indexes) - 1} more like it" if len(row_indexes) > 1 else ""
            message = (
                f"{table.format_location(row_indexes[0])} is {row_type}, not a record, and is "
                f"left out{suffix}."
            )
            yield row_mask, AuditIssue("not_data", None, message, "acted")


def _find_header_rows(
    columns: Mapping[str, FactorizedColumn], numeric_columns: list[FactorizedColumn], row_count: int
) -> np.ndarray:
    """Return a mask of shape [`row_count`] of the header rows in `columns`.

    These repeat the column names, or are among the first two rows and hold labels or units in
    `numeric_columns`.
    """
    name_match_counts = np.zeros(row_count, int)
    for name, column in columns.items():
        if (is_name := column.texts == normalize_text(name)).any():
            name_match_counts += is_name[column.codes]
    row_mask = name_match_counts >= max(2, len(columns) / 2)
    for row_index in range(2):
        label_count = sum(_is_label_cell(column, row_index) for column in numeric_columns)
        number_count = sum(column.is_number[column.codes[row_index]] for column in numeric_columns)
        if number_count or label_count < 2:
            break
        row_mask[row_index] = True
    return row_mask


def _is_label_cell(column: FactorizedColumn, row_index: int) -> bool:
    code = column.codes[row_index]
    return bool(
        column.is_text[code]
        and column.counts[code] == 1
        and not column.match_rows(TEXT_SENTINEL_PATTERN)[row_index]
    )


def _find_total_rows(
    columns: Mapping[str, FactorizedColumn],
    numeric_columns: list[FactorizedColumn],
    outcome_column: FactorizedColumn | None,
    row_count: int,
) -> np.ndarray:
    """Return a mask of shape [`row_count`] of the summary rows (totals, means) in `columns`.

    A label alone is insufficient, since "total" is also a valid category (total gastrectomy), so
    the values in `numeric_columns` or `outcome_column` must confirm it.
    """
    has_summary_label = np.zeros(row_count, bool)
    for column in columns.values():
        if column.is_text.any():
            row_mask = column.match_rows(_SUMMARY_PATTERN)
            has_summary_label |= row_mask & (row_mask.sum() <= max(3, row_count / 10))
    is_total = np.zeros(row_count, bool)
    if has_summary_label.any():
        outlier_counts = np.zeros(has_summary_label.sum(), int)
        for column in numeric_columns:
            other_values = column.numeric_values[~has_summary_label]
            outlier_counts += column.numeric_values[has_summary_label] > 2 * np.nanmax(
                abs(other_values), initial=0
            )
        is_total[has_summary_label] = outlier_counts >= max(2, len(numeric_columns) / 2)
        if outcome_column is not None and outcome_column.is_numeric:
            # The mean or sum of a binary outcome is a value that no other row has.
            is_unique = (outcome_column.counts == 1) & outcome_column.is_present
            is_total[-3:] |= has_summary_label[-3:] & is_unique[outcome_column.codes[-3:]]
    sum_match_count = 0
    for column in numeric_columns:
        last_value = column.numeric_values[-1]
        preceding_values = column.numeric_values[:-1]
        if np.count_nonzero(preceding_values > 0) >= MIN_GROUP_SIZE and np.isclose(
            last_value, np.nansum(preceding_values), 1e-3
        ):
            sum_match_count += 1
    is_total[-1] |= sum_match_count >= (1 if has_summary_label[-1] else 2)
    return is_total
