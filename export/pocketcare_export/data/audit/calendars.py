"""Detect a column of dates that is in another calendar or order than its feature declares."""

from collections.abc import Iterator

import numpy as np

from pocketcare import Field
from pocketcare.inputs import (
    CALENDARS,
    REJECTED,
    FieldEncoder,
    encode_column,
    get_supported_range,
)

from .factorized_column import FactorizedColumn
from .issues import AuditIssue, ColumnRole

_MAX_SAMPLE_SIZE = 2000
_MIN_EXPLAINED_ROWS = 2
_DATE_ORDERS = ("dmy", "mdy")


def count_unreadable_dates(column: FactorizedColumn, date_field: Field) -> int:
    """Return the count of rows that `date_field` rejects, among a sample of `column`'s values."""
    sample = slice(None, None, len(column.raw_values) // _MAX_SAMPLE_SIZE + 1)
    days = encode_column(FieldEncoder(date_field), np.array(column.raw_values[sample]))
    return int(column.counts[sample][days == REJECTED].sum())


def list_date_formats(date_field: Field) -> list[Field]:
    """Return `date_field` in each calendar and order, starting with its own."""
    return [
        date_field._replace(
            calendar=calendar,
            date_order=order,
            range=date_field.range
            if calendar == date_field.calendar
            else get_supported_range(calendar),
        )
        for calendar in dict.fromkeys((date_field.calendar, *CALENDARS))
        for order in dict.fromkeys((date_field.date_order, *_DATE_ORDERS))
    ]


def find_calendar_issues(column: FactorizedColumn, role: ColumnRole) -> Iterator[AuditIssue]:
    """Yield an issue if another calendar or order explains most of the dates that `role` rejects.

    The accepted dates are then misread, so leaving out the rejected ones is no remedy.
    """
    declared = role.date_field
    assert declared is not None
    if (rejected_count := count_unreadable_dates(column, declared)) < _MIN_EXPLAINED_ROWS:
        return
    counts = {field: count_unreadable_dates(column, field) for field in list_date_formats(declared)}
    best = min(counts, key=counts.__getitem__)
    if 2 * counts[best] >= rejected_count:
        return
    lines = [f'calendar = "{best.calendar}"'] if best.calendar != declared.calendar else []
    if best.date_order != declared.date_order:
        is_tied = all(
            counts[best._replace(date_order=order)] == counts[best] for order in _DATE_ORDERS
        )
        orders = _DATE_ORDERS if is_tied else (best.date_order,)
        lines.append("date_order = " + " or ".join(f'"{order}"' for order in orders))
    message = (
        f"{column.name} has dates that are ambiguous or impossible as declared, so its calendar or "
        f"its order of day and month is ambiguous. If it is right, put {' and '.join(lines)} under "
        f"[{role.spec_section}]. Otherwise correct those dates, and write them as YYYY-MM-DD."
    )
    yield AuditIssue("date_format", column.name, message, "stop")
