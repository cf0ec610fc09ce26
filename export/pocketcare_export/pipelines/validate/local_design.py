"""Match the study design that a bundle records to the columns of a local table."""

from typing import Any

from ...data.audit.audit_table import AuditResult
from ...data.audit.design_columns import (
    convert_entry_dates,
    find_entry_columns,
    find_weight_columns,
)
from ...data.collected_columns import find_metadata_columns
from ...data.sources import RawTable
from ...data.study_design import COLLECTED_ENTRY_MESSAGE
from ...errors import DataError
from ...findings import Findings
from ...spec.schema import Spec

_DESCRIPTIONS = {"weight": "sampling weights", "entry": "times of delayed entry"}


def list_design_columns(spec: Spec) -> list[str]:
    return [name for name in (spec.group, spec.person, *spec.design_columns) if name]


def adapt_design_to_table(
    spec: Spec, table: RawTable, has_outcomes: bool, findings: Findings
) -> Spec:
    """Return `spec` without the design columns that `table` lacks.

    Raise `DataError` for absent weights or entry times, unless `table` has no outcomes to score.
    A table that devices collected needs no weights.
    """
    is_exempt = bool(find_metadata_columns(table.columns)) or not has_outcomes
    columns = {
        "weight": spec.weight,
        "entry": spec.outcome.entry,
        "group": spec.group,
        "person": spec.person,
    }
    absent_keys = [key for key, name in columns.items() if name and name not in table.columns]
    if "entry" in absent_keys and is_exempt and has_outcomes:
        raise DataError(
            f"{COLLECTED_ENTRY_MESSAGE}, or give --no-entry if every assessment was at time 0"
        )
    for key in () if is_exempt else absent_keys:
        message = f"the table has no column {columns[key]!r}"
        if key in _DESCRIPTIONS:
            raise DataError(
                f"{message} of {_DESCRIPTIONS[key]}. Name it with --{key}, or give --no-{key} if "
                "this study has none"
            )
        findings.add_finding(
            "no_design_column",
            f"{message}. If its rows share a {key}, name that column with --{key}, or the intervals "
            "will be too narrow.",
        )
    updates: dict[str, Any] = {key: None for key in absent_keys if key != "entry"}
    if "entry" in absent_keys:
        updates["outcome"] = spec.outcome.model_copy(update={"entry": None})
    return spec.model_copy(update=updates)


def check_local_design(audit: AuditResult, spec: Spec) -> None:
    """Raise `DataError` if a column in `audit` suggests weights or entry times that `spec` lacks."""
    columns = {
        name: column for name, column in audit.columns.items() if name not in spec.feature_columns
    }
    suspects = list(find_weight_columns(columns, spec.group)) if spec.weight is None else []
    if spec.outcome.time and spec.outcome.entry is None:
        suspects += find_entry_columns(
            convert_entry_dates(spec.outcome, audit.table, audit.columns), spec.outcome.time
        )
    for key, name, _ in suspects:
        if name not in spec.outcome.columns:
            raise DataError(
                f"{name} looks like {_DESCRIPTIONS[key]}, and ignoring them gives wrong scores. Give "
                f"--{key} with that column, or --no-{key}"
            )
