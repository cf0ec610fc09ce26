"""Clean an event log, in the same way for training and for scoring.

The steps are, in order:

1. Per learner, remove duplicate events, then events with an invalid time or count.
2. From all learners, estimate the log's date range and the latest plausible export day.
3. Per learner, validate `watched_until`, and remove events after it or outside the date range.

`EventReader` then removes the outliers within one learner's events, as it does without a log.
"""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from ..core.event_counts import find_active_days
from ..inputs.ids import normalize_id
from . import clock_skew
from .deduplication import Columns, deduplicate_events
from .event_parsing import TimedEvents, filter_valid_events, parse_export_days
from .timestamps import TimeParser

Converted = TypeVar("Converted")


class EventSource(Protocol):
    """A log's unparsed events by learner.

    `header_lines` holds the sorted lines of repeated headers. `parse_errors` maps the line of each
    invalid event to its error message, and `clean_log` adds to it.
    """

    header_lines: list[int]
    parse_errors: dict[int, str]

    def iter_learners(
        self, learner_ids: Collection[str] | None = None
    ) -> Iterable[tuple[str, Columns]]:
        """Yield (ID, events in file order) for each of `learner_ids`, or for all learners if None."""

    def infer_file_boundaries(self) -> list[int]:
        """Return the lines at which exports were concatenated without a header."""


class Observation(NamedTuple):
    """One learner's sorted `active_days`, and the evidence for the end of their observation window.

    `export_day` is the latest day in `reported_export_days`, the `watched_until` column, that
    passes `validate_export_days`. `device` is a device ID, a file index, or None if unknown. Days
    are counted from 1970-01-01.
    """

    active_days: np.ndarray
    device: str | int | None
    reported_export_days: set[int]
    export_day: int | None = None

    @property
    def has_skewed_export_day(self) -> bool:
        return bool(self.reported_export_days) and self.export_day is None


class CleanedLog(NamedTuple, Generic[Converted]):
    """Each learner's converted `events` and observation, and the counts of removed events.

    `span` is the log's first and last day, or None if it has no activity. `is_span_validated` is
    whether the log has enough learners to estimate `span` despite clock skew.
    """

    events: dict[str, Converted]
    observations: dict[str, Observation]
    span: tuple[int, int] | None
    is_span_validated: bool
    duplicate_count: int
    skewed_count: int


def clean_log(
    event_source: EventSource,
    time_parser: TimeParser,
    convert_events: Callable[[TimedEvents], Converted],
    as_of: int | None = None,
) -> CleanedLog[Converted]:
    """Clean the events in `event_source`, and store each learner's result of `convert_events`.

    Only one learner's events are in memory at a time, so a learner with events removed in step 3 is
    read and converted again. Sparse activity up to the day `as_of` is not treated as clock skew.
    """
    file_boundaries = event_source.header_lines or event_source.infer_file_boundaries()

    def parse_learner_events(columns: Columns) -> tuple[TimedEvents, int]:
        unique_events = deduplicate_events(columns, file_boundaries)
        return (
            filter_valid_events(unique_events, time_parser, event_source.parse_errors),
            len(columns["line"]) - len(unique_events["line"]),
        )

    converted_events = {}
    observations = {}
    duplicate_count = 0
    for learner_id, columns in event_source.iter_learners():
        events, learner_duplicate_count = parse_learner_events(columns)
        duplicate_count += learner_duplicate_count
        converted_events[learner_id] = convert_events(events)
        observations[learner_id] = Observation(
            np.asarray(find_active_days(events.seconds, events.counts)),
            _identify_device(columns, events, event_source.header_lines),
            parse_export_days(columns, time_parser),
        )

    active_days = [entry.active_days for entry in observations.values() if len(entry.active_days)]
    if not active_days and as_of is None:
        return CleanedLog(converted_events, observations, None, False, duplicate_count, 0)
    span = clock_skew.estimate_log_span(active_days or [np.array([as_of])])
    if as_of is not None:
        span = (span[0], max(span[1], as_of))
    observations, valid_spans = _validate_observations(observations, span)

    skewed_count = 0
    for learner_id, columns in event_source.iter_learners(valid_spans) if valid_spans else ():
        events, _ = parse_learner_events(columns)
        valid_events = events.select_span(*valid_spans[learner_id])
        skewed_count += events.sum_counts() - valid_events.sum_counts()
        converted_events[learner_id] = convert_events(valid_events)
    is_span_validated = len(active_days) >= clock_skew.MIN_LEARNER_COUNT
    return CleanedLog(
        converted_events, observations, span, is_span_validated, duplicate_count, skewed_count
    )


def _identify_device(
    columns: Columns, events: TimedEvents, header_lines: Sequence[int]
) -> str | int | None:
    """Return the device id of the last of `events`, or else the index of the learner's first file.

    In a log with one file per month, the last file would group learners by their time of churn.
    """
    devices = events.columns.get("device", ())
    if len(devices) and (device_id := normalize_id(devices[-1])):
        return device_id
    return bisect(header_lines, columns["line"][0]) if header_lines else None


def _validate_observations(
    observations: dict[str, Observation], log_span: tuple[int, int]
) -> tuple[dict[str, Observation], dict[str, tuple[int, int]]]:
    """Validate `observations` against `log_span`, removing active days with clock skew.

    Return the updated observations, and the valid date range of each learner with a removed day.
    """
    max_export_day = clock_skew.estimate_max_export_day(
        [entry.reported_export_days for entry in observations.values()], log_span[1]
    )
    validated_observations = {}
    valid_spans = {}
    for learner_id, entry in observations.items():
        days = entry.active_days
        export_day, span = clock_skew.validate_export_days(
            days, entry.reported_export_days, log_span, max_export_day
        )
        if len(days) and (days[0] < span[0] or days[-1] > span[1]):
            valid_spans[learner_id] = span
            days = days[clock_skew.is_in_span(days, span)]
        validated_observations[learner_id] = Observation(
            days, entry.device, entry.reported_export_days, export_day
        )
    return validated_observations, valid_spans
