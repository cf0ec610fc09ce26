"""Compute follow-up times from the dates that `[outcome]` names."""

from dataclasses import replace

import numpy as np

from pocketcare import Field, InputError
from pocketcare.bundle import get_days_per_unit
from pocketcare.inputs import FieldEncoder, encode_column, get_supported_range, normalize_value

from ..errors import DataError
from ..spec.outcome import Outcome
from .labels import get_distinct_labels
from .sources import RawTable, find_columns


def add_follow_up_time(outcome: Outcome, table: RawTable, is_required: bool = True) -> RawTable:
    """Return `table` with the column `outcome.time`, as the time from `outcome.start` to `outcome.end`.

    A table without `outcome.end` is unchanged if it has the time, as one from `collect` does, or if
    the outcome is not `is_required`.
    """
    if not outcome.end or (
        outcome.end not in table.columns and (outcome.time in table.columns or not is_required)
    ):
        return table
    find_columns(table.columns, [str(outcome.start), outcome.end, str(outcome.event)])
    time = read_elapsed_times(outcome, table, outcome.end)
    events = np.asarray(table.columns[str(outcome.event)], object)
    undated_indexes = np.flatnonzero(np.isnan(time))
    known_keys = set(
        map(normalize_value, get_distinct_labels(events[undated_indexes], outcome.missing or ()))
    )
    for row_index in undated_indexes.tolist():
        # Leaving these out would drop the people who are still being followed.
        if normalize_value(events[row_index]) in known_keys:
            raise DataError(
                f"{table.format_location(row_index)}: {outcome.event} is given, so {outcome.start} and "
                f"{outcome.end} are needed. For someone still followed, give the last date that is known"
            )
    for row_index in np.flatnonzero(time < 0)[:1]:
        raise DataError(
            f"{table.format_location(row_index)}: {outcome.end} is before {outcome.start}"
        )
    return replace(table, columns=table.columns | {str(outcome.time): time})


def read_elapsed_times(outcome: Outcome, table: RawTable, column_name: str) -> np.ndarray:
    """Return the time from `outcome.start` to the dates in `column_name`, or NaN if either is blank."""

    def read_days(name: str) -> np.ndarray:
        calendar = outcome.calendar or "gregorian"
        field = Field(
            name,
            "date",
            range=get_supported_range(calendar),
            calendar=calendar,
            date_order=outcome.date_order,
            missing=tuple(outcome.missing_time or ()),
        )
        encoder = FieldEncoder(field)
        days = encode_column(encoder, table.columns[name])
        for row_index in np.flatnonzero(np.isinf(days))[:1]:
            try:
                encoder.encode_answer(np.asarray(table.columns[name], object)[row_index])
            except InputError as error:
                raise DataError(
                    f"{table.format_location(row_index)}: {error}. [outcome] takes calendar and date_order"
                ) from None
        return days

    days = read_days(column_name) - read_days(str(outcome.start))
    return days / (get_days_per_unit(outcome.resolved_time_unit) or 1)
