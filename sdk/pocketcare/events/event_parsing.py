"""Parse the time, count and `watched_until` columns of one learner's events."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from itertools import compress
from math import isfinite, isnan
from typing import Any, NamedTuple

from ..core.event_counts import build_span_mask
from ..errors import InputError
from ..inputs.fields import Field, FieldEncoder
from ..inputs.ids import normalize_id
from .deduplication import Columns, select_events
from .timestamps import SECONDS_PER_DAY, TimeParser

_COUNT_ENCODER = FieldEncoder(Field("count", "integer", optional=True, range=(0, 1e9)))


class TimedEvents(NamedTuple):
    """Events' unparsed `columns`, times in `seconds`, and `counts` (None without that column)."""

    columns: Columns
    seconds: array[int]
    counts: array[float] | None

    def sum_counts(self) -> int:
        return len(self.seconds) if self.counts is None else int(sum(self.counts))

    def select_span(self, first_day: int, last_day: int) -> TimedEvents:
        """Return the events from `first_day` to `last_day` (since 1970), including both."""
        mask = build_span_mask(self.seconds, first_day, last_day)
        if 0 not in mask:
            return self
        return TimedEvents(
            {key: list(compress(cells, mask)) for key, cells in self.columns.items()},
            array("q", compress(self.seconds, mask)),
            None if self.counts is None else array("d", compress(self.counts, mask)),
        )


def parse_events(columns: Columns, time_parser: TimeParser) -> TimedEvents:
    """Parse the times and counts in `columns`. Raise InputError if any is invalid."""
    if not len(columns["time"]):
        return TimedEvents(columns, array("q"), None)
    seconds = time_parser.parse_times(columns["time"])
    counts = _parse_counts(columns["count"]) if "count" in columns else None
    return TimedEvents(columns, seconds, counts)


def filter_valid_events(
    columns: Columns, time_parser: TimeParser, parse_errors: dict[int, str]
) -> TimedEvents:
    """Parse the events in `columns` that have a valid time and count.

    Record the others in `parse_errors`, by line number.
    """
    try:
        return parse_events(columns, time_parser)
    except InputError:
        valid_indexes = []
    for index, line in enumerate(columns["line"]):
        try:
            parse_events(select_events(columns, [index]), time_parser)
            valid_indexes.append(index)
        except InputError as error:
            parse_errors[line] = str(error)
    return parse_events(select_events(columns, valid_indexes), time_parser)


def parse_export_days(columns: Columns, time_parser: TimeParser) -> set[int]:
    """Return the days in a learner's `watched_until` column.

    An unparsable value maps to day 0 (1970), so it is later treated as clock skew.
    """
    days = set()
    for time in filter(normalize_id, set(columns.get("watched_until", ()))):
        try:
            days.add(time_parser.parse_time(time) // SECONDS_PER_DAY)
        except InputError:
            days.add(0)
    return days


def _parse_counts(raw_counts: Sequence[Any]) -> array[float]:
    """Parse `raw_counts` as event counts. A missing count defaults to 1."""
    try:
        return array("d", list(bytes(raw_counts)))
    except (TypeError, ValueError):  # not all integers in 0..255
        counts = array("d", bytes(8 * len(raw_counts)))
    _COUNT_ENCODER.encode_values(tuple(raw_counts), counts)
    if not isfinite(sum(counts)):
        for index, count in enumerate(counts):
            if isnan(count):
                counts[index] = 1
            elif not isfinite(count):
                _COUNT_ENCODER.encode_answer(raw_counts[index])  # raises InputError
    return counts
