"""Draft a spec's study design: follow-up time, competing events, delayed entry and weights."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from pocketcare.inputs import CategoryIndex

from ...data.audit.audit_table import AuditResult
from ...data.audit.design_columns import (
    DesignColumn,
    convert_entry_dates,
    find_competing_columns,
    find_entry_columns,
    find_weight_columns,
)
from ...data.follow_up_dates import add_follow_up_time
from ...data.outcome_declaration import is_implied_censoring
from ...data.sources import RawTable, find_columns
from ...errors import DataError
from ...spec.outcome import Outcome
from ...spec.validation import validate_table
from .features import DraftSection, count_people_by_category
from .notations import read_dates
from .post_outcome import is_post_outcome


class DesignDeclaration(NamedTuple):
    """The study design that the user declared. False says that the table has no such column."""

    time: str | None = None
    horizon: float | None = None
    competing: Sequence[str] = ()
    censored: Sequence[str] = ()
    entry: str | Literal[False] | None = None
    weight: str | Literal[False] | None = None
    start: str | None = None
    end: str | None = None


def resolve_design(
    design: DesignDeclaration,
    table: RawTable,
    outcome_column: str,
    good: Sequence[str],
    missing: Sequence[str],
) -> tuple[DesignDeclaration, RawTable, dict[str, Any]]:
    """Validate `design`, with `good` and `missing` from the command, against `table`.

    Return it with its columns spelled as in `table`, the table with any computed follow-up time, and
    the `[outcome]` keys that give that time.
    """
    if bool(design.start) != bool(design.end) or (design.time and design.end):
        raise DataError("give either --time, or both --start and --end")
    is_survival = bool(design.time or design.end)
    if is_survival != bool(design.horizon):
        raise DataError("give --horizon together with --time, or with --start and --end")
    if not is_survival and (design.competing or design.censored or design.entry):
        raise DataError("--competing, --censored and --entry need --horizon and the follow-up time")
    if is_survival and good:
        raise DataError("with --horizon, name each other outcome with --competing or --censored")
    names = {
        key: name
        for key in ("time", "entry", "weight", "start", "end")
        if (name := getattr(design, key))
    }
    matches = find_columns(table.columns, list(names.values()))
    updates: dict[str, Any] = {key: matches[name] for key, name in names.items()}
    design = design._replace(**updates)
    if not (design.start and design.end):
        return design, table, {"time": design.time}
    time_keys: dict[str, Any] = {"start": design.start, "end": design.end}
    if dates := read_dates(design.start, table.columns[design.start]):
        date_format = {"calendar": dates[0].calendar, "date_order": dates[0].date_order}
        time_keys |= {key: value for key, value in date_format.items() if value}
    keys = {
        "event": outcome_column,
        "horizon": design.horizon,
        "missing": list(missing),
        "threshold": 0.5,
    }
    outcome = validate_table(Outcome, time_keys | keys, "outcome")
    return design._replace(time=outcome.time), add_follow_up_time(outcome, table), time_keys


def draft_design(
    audit: AuditResult,
    design: DesignDeclaration,
    root_section: DraftSection,
    outcome_section: DraftSection,
    time_keys: dict[str, Any],
    is_bad: np.ndarray,
) -> dict[str, str]:
    """Add `design` to the two sections, and a CHECK for each design column that it omits.

    Return the reason why each design column is not a feature.
    """
    assert root_section.table is not None
    assert outcome_section.table is not None
    outcome_column = outcome_section.table["column"]
    columns = {name: column for name, column in audit.columns.items() if name != outcome_column}
    suspects: list[DesignColumn] = []
    if design.weight is None:
        suspects += find_weight_columns(columns, audit.group_column)
    else:
        root_section.table["weight"] = design.weight
    reasons = {
        design.weight: "it is the weight",
        design.entry: "it is the entry",
        design.time: "it is the time",
        design.end: "it ends the follow-up",
    }
    if design.time:
        _convert_to_survival(audit, design, time_keys, outcome_section)
        if design.entry is None:
            outcome = Outcome.model_construct(None, **{"time": design.time} | time_keys)
            suspects += find_entry_columns(
                convert_entry_dates(outcome, audit.table, columns), design.time
            )
        if not design.competing:
            is_censored = (is_bad == 0) & (
                columns[design.time].numeric_values < (design.horizon or 0)
            )
            suspects += find_competing_columns(
                columns, outcome_column, design.time, is_censored, bool(design.censored)
            )
    for key, name, message in suspects:
        section = root_section if key == "weight" else outcome_section
        section.comments.append(f"CHECK: {message} A build stops until then.")
        section.provisional_keys.setdefault(key, [] if key == "competing" else False)
        reasons.setdefault(name, "it seems to describe the study design")
    for time_name in () if design.time else filter(is_post_outcome, columns):
        for suspect in (
            find_entry_columns(columns, time_name) if columns[time_name].is_numeric else ()
        ):
            reasons[suspect.name] = "it seems to be a time of delayed entry"
            outcome_section.comments.append(
                f"CHECK: {suspect.name} and {time_name} suggest follow-up with delayed entry, which this "
                "outcome ignores. Run init again with --time, --horizon and --entry."
            )
    return {name: reason for name, reason in reasons.items() if name}


def _convert_to_survival(
    audit: AuditResult, design: DesignDeclaration, time_keys: dict[str, Any], section: DraftSection
) -> None:
    """Rewrite the class outcome in `section` as the survival outcome that `design` declares."""
    assert section.table is not None
    if "bad" not in section.table:
        raise DataError(
            "with --horizon, --outcome must name a column that says how each follow-up ended"
        )
    event = section.table["column"]
    missing = section.table.get("missing", [])
    optional_keys = {
        "competing": list(design.competing),
        "censored": list(design.censored),
        "missing": missing,
    }
    declared_values = CategoryIndex([*section.table["bad"], *design.competing, *design.censored])
    undeclared_labels = [
        label
        for label in count_people_by_category(audit, audit.columns[event], missing)
        if declared_values.find_code(label) is None
    ]
    section.table = {
        "event": event,
        **time_keys,
        "horizon": design.horizon,
        "bad": section.table["bad"],
    }
    section.table |= {key: values for key, values in optional_keys.items() if values}
    if design.entry is not None:
        section.table["entry"] = design.entry
    section.comments[:] = [line for line in section.comments if "accounted for" not in line]
    section.provisional_keys = (
        {"censored": [*design.censored, *undeclared_labels]} if undeclared_labels else {}
    )
    is_implied = len(undeclared_labels) == 1 and is_implied_censoring(
        undeclared_labels[0], [*undeclared_labels, *section.table["bad"]]
    )
    if undeclared_labels and (design.competing or design.censored or not is_implied):
        section.comments.append(
            "CHECK: a build stops until each value is accounted for. List as `competing` each after which "
            "the event cannot happen, and as `censored` each that only ends the follow-up."
        )
