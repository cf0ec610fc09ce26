"""Find the cells and rows of a table that break the spec, and reject, blank or exclude them."""

from typing import Any

import numpy as np

from pocketcare import Field, InputError
from pocketcare.inputs import (
    REJECTED,
    EncodedBatch,
    RowEncoder,
)

from ..errors import DataError
from ..findings import Findings
from ..spec.schema import Spec
from .audit.audit_table import AuditResult
from .locations import find_swapped_coordinates
from .outcomes import read_outcomes
from .questions import evaluate_checks
from .sources import RawTable

_BAD_ROW_HINT = "Correct them, or set skip_bad_rows = true to leave them out."
_BAD_CELL_HINT = "Or set blank_bad_cells = true to keep the rows, with those cells blank."


def blank_invalid_features(
    encoder: RowEncoder, x: np.ndarray, raw_table: RawTable, findings: Findings
) -> None:
    """Replace the invalid answers in `x` with NaN, and then the derived values that remain invalid."""
    for name, column in encoder.asked_indexes.items():
        _set_invalid_cells_missing(name, x[:, column], raw_table, findings)
    encoder.derive_columns(x.T)
    for field, values in zip(encoder.inputs, x.T, strict=True):
        if field.derived and field.predictor:
            _set_invalid_cells_missing(field.name, values, raw_table, findings)
    x[x == REJECTED] = np.nan


def _set_invalid_cells_missing(
    column_name: str, column_values: np.ndarray, raw_table: RawTable, findings: Findings
) -> None:
    """Replace the `REJECTED` entries of `column_values` with NaN, in place.

    Raise `DataError` if they outnumber the valid entries, which indicates that `column_name` is
    declared incorrectly.
    """
    row_indexes = np.flatnonzero(column_values == REJECTED)
    if len(row_indexes):
        message = (
            f"{len(row_indexes)} cells of {column_name} break the spec, first on "
            f"{raw_table.format_location(row_indexes[0])}"
        )
        if len(row_indexes) > np.isfinite(column_values).sum():
            raise DataError(
                f"{message}: too many to count as blank. Correct the column or the spec."
            )
        findings.add_finding("cells_blanked", f"{message}, and count as blank.")
        column_values[row_indexes] = np.nan


def find_invalid_rows(
    spec: Spec,
    audit_result: AuditResult,
    encoder: RowEncoder,
    x: np.ndarray,
    is_kept: np.ndarray,
    findings: Findings,
) -> np.ndarray:
    """Return the indexes of the invalid rows among those where `is_kept`.

    Raise `DataError` if there are any, unless `spec.skip_bad_rows` is set.
    """
    raw_table = audit_result.table.select_columns(encoder.asked_indexes)
    swapped_indexes = np.flatnonzero(find_swapped_coordinates(encoder.fields, x) & is_kept)
    rejected_indexes = np.flatnonzero((x == REJECTED).any(1) & is_kept)
    if spec.skip_bad_rows:
        indexes_by_reason = {
            "seem to have latitude and longitude swapped": swapped_indexes,
            "break the spec": rejected_indexes,
        }
        for reason, row_indexes in indexes_by_reason.items():
            if len(row_indexes):
                findings.add_finding(
                    "rows_left_out", f"{len(row_indexes)} rows {reason} and are left out."
                )
    elif len(swapped_indexes):
        location = f"in {len(swapped_indexes)} rows, first on {raw_table.format_location(swapped_indexes[0])}"
        raise DataError(f"latitude and longitude seem swapped {location}. {_BAD_ROW_HINT}")
    elif len(rejected_indexes):
        errors = EncodedBatch(encoder, _get_row_dicts(raw_table, rejected_indexes[:10])).errors
        message = "\n".join(
            str(InputError(error.problems, raw_table.format_location(rejected_indexes[row_index])))
            for row_index, error in errors.items()
        )
        for issue in audit_result.issues:
            if issue.code == "missing_mark" and issue.column in raw_table.columns:
                message += f"\n{issue.message}"
        raise DataError(
            f"{len(rejected_indexes)} rows break the spec. {_BAD_ROW_HINT} {_BAD_CELL_HINT}\n{message}"
        )
    return np.union1d(swapped_indexes, rejected_indexes)


def find_check_failures(
    spec: Spec,
    raw_table: RawTable,
    fields: tuple[Field, ...],
    x: np.ndarray,
    is_kept: np.ndarray,
    findings: Findings,
) -> np.ndarray:
    """Return a mask of the rows that fail one of `spec.checks`, which the device would reject."""
    is_failing = np.zeros(len(x), bool)
    for expression, is_violated in evaluate_checks(spec, fields, x):
        if len(row_indexes := np.flatnonzero(is_violated & is_kept)):
            message = (
                f"{len(row_indexes)} rows fail the check {expression}, first on "
                f"{raw_table.format_location(row_indexes[0])}"
            )
            if not spec.skip_bad_rows:
                raise DataError(f"{message}. {_BAD_ROW_HINT}")
            findings.add_finding("rows_left_out", f"{message}, and are left out.")
        is_failing |= is_violated
    return is_failing


def read_validated_outcomes(
    spec: Spec, raw_table: RawTable, classes: tuple[str, ...], findings: Findings
) -> np.ndarray:
    """Return the indexes into `classes` and the follow-up times of `raw_table`, shape [2, rows].

    Raise `DataError` for an invalid outcome, unless `spec.blank_bad_cells` is set and
    `spec.outcome.range` is not.
    """
    outcomes = read_outcomes(spec.outcome, raw_table.columns, classes).T
    for values, name in zip(outcomes, spec.outcome.columns, strict=False):
        if spec.blank_bad_cells and not spec.outcome.range:
            _set_invalid_cells_missing(name, values, raw_table, findings)
        for row_index in np.flatnonzero(values == REJECTED)[:1]:
            message = (
                f"{name} cannot be {str(np.asarray(raw_table.columns[name])[row_index])[:40]!r}"
            )
            key = "missing_time" if name == spec.outcome.time else "missing"
            hint = f"If it means a blank, list it as {key} under [outcome]"
            if spec.outcome.range:
                message += f", as outcome.range is {list(spec.outcome.range)}"
            raise DataError(
                f"{raw_table.format_location(row_index)}: the outcome {message}. {hint}."
            )
    return outcomes


def _get_row_dicts(raw_table: RawTable, row_indexes: np.ndarray) -> list[dict[str, Any]]:
    columns = {
        name: np.asarray(column, object)[row_indexes] for name, column in raw_table.columns.items()
    }
    return [
        {name: column[index] for name, column in columns.items()}
        for index in range(len(row_indexes))
    ]
