"""Parse a multi-learner event log into each learner's events and observation window."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..core.event_times import collect_ambiguous_times
from ..errors import Problem, make_input_error
from .cleaning import CleanedLog, Observation, clean_log
from .event_parsing import TimedEvents
from .inactivity import detect_device_end_days, detect_observation_end
from .log_calendar import detect_calendar, may_use_other_calendar
from .log_rows import LogRows, load_log_rows
from .timestamps import SECONDS_PER_DAY, create_time_parser, infer_day_first, to_date
from .types import Day

if TYPE_CHECKING:
    from ..bundle.manifest import Manifest

LogSource = str | os.PathLike[str] | Iterable[Mapping[str, Any]] | Mapping[Any, Any]

# Above this fraction, parse errors are systematic and the remaining rows are unreliable.
_MAX_INVALID_FRACTION = 0.1


class Learner(NamedTuple):
    """One learner's valid events, last observed date, and first `line` in the log.

    With `has_calendar`, the model reads text in another calendar, so times are given as objects.
    """

    timed_events: TimedEvents
    watched_until: date | None
    line: int
    has_calendar: bool = False

    @property
    def events(self) -> list[dict[str, Any]]:
        """Return the events in the format of `Model.features`."""
        raw_columns, seconds, counts = self.timed_events
        times = np.asarray(seconds).astype("datetime64[s]")
        columns: dict[str, Sequence[Any]] = {
            "time": (times if self.has_calendar else times.astype(str)).tolist()
        }
        if "kind" in raw_columns:
            columns["kind"] = raw_columns["kind"]
        if counts is not None:
            columns["count"] = list(map(int, counts))
        return [
            dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)
        ]


class Log(NamedTuple):
    """The learners in log order, keyed by each ID as first written, and the exclusion warnings."""

    learners: dict[str, Learner]
    warnings: tuple[Problem, ...]


def read_log(
    manifest: Manifest,
    log: LogSource,
    as_of: Day,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> Log:
    """Read `log` from a file, a list of rows, a DataFrame or a {learner: events} mapping.

    `columns` overrides the names of the learner, time and other columns. Duplicate events, invalid
    rows and clock-skewed dates are excluded, each with a warning.
    """
    activity = manifest["activity"]
    calendar = activity.get("calendar")
    today = create_time_parser(activity).parse_time(as_of) // SECONDS_PER_DAY
    rows = load_log_rows(log, columns or {}, manifest, encoding)
    _check_calendar(rows, calendar)
    times = collect_ambiguous_times(events["time"] for events in rows.learners.values())
    time_parser = create_time_parser(activity, infer_day_first(times, calendar))
    cleaned_log = clean_log(rows, time_parser, lambda events: events, today)
    warnings = _check_parse_errors(rows) + _report_exclusions(cleaned_log)
    learners = {}
    for name, events in cleaned_log.events.items():
        export_day = cleaned_log.observations[name].export_day
        lines = rows.learners[name]["line"]
        learners[name] = Learner(
            # If the whole log has validated the dates after `today`, `Model.features` must not
            # count them as clock skew.
            events.select_span(0, today) if cleaned_log.is_span_validated else events,
            None if export_day is None else to_date(export_day),
            lines[0] if lines else 0,
            calendar is not None,
        )
    # A mapping comes from the device itself, so its observation window is still open.
    if not isinstance(log, Mapping):
        warnings += _infer_observation_ends(learners, cleaned_log.observations, today)
    return Log(learners, tuple(warnings))


def _check_calendar(rows: LogRows, calendar: str | None) -> None:
    """Raise InputError if the dates of `rows` are in a non-Gregorian calendar besides `calendar`."""
    columns = [events["time"] for events in rows.learners.values()]
    if not may_use_other_calendar(time for times in islice(columns, 20) for time in times[:1]):
        return
    time_counts = Counter(time[:10] for times in columns for time in times if type(time) is str)
    if (detected_calendar := detect_calendar(time_counts, uses_gaps=False)) not in (None, calendar):
        message = (
            f"the log's dates are in the {detected_calendar} calendar, which this bundle does not "
            f'read; build it with calendar = "{detected_calendar}" under [events]'
        )
        raise make_input_error("wrong_calendar", message, "time")


def _infer_observation_ends(
    learners: dict[str, Learner], observations: dict[str, Observation], today: int
) -> list[Problem]:
    """Set each missing `watched_until` in `learners`, in place, and return any warning.

    It is set if `observations` show that the learner's device, or the whole log, became inactive
    before `today`.
    """
    active_days = {
        name: observations[name].active_days
        for name, learner in learners.items()
        if learner.watched_until is None and learner.timed_events.seconds
    }
    device_ends = detect_device_end_days(observations, today)
    log_end = detect_observation_end(active_days.values(), today)
    end_days = []
    for name, days in active_days.items():
        if (end_day := device_ends.get(name, log_end)) is not None:
            # A score must include the learner's latest events, even those after `end_day`.
            last_day = days[days <= today].max(initial=end_day)
            learners[name] = learners[name]._replace(watched_until=to_date(int(last_day)))
            end_days.append(end_day)
    if not end_days:
        return []
    first_day = to_date(min(end_days))
    last_day = to_date(max(end_days))
    message = (
        f"the log falls silent for {len(end_days)} learners, after "
        f"{first_day}{f' to {last_day}' if last_day > first_day else ''}, "
        "so they are scored as they stood then. A watched_until column would settle it"
    )
    return [Problem(None, "log_ended", message)]


def _check_parse_errors(log_rows: LogRows) -> list[Problem]:
    if not log_rows.parse_errors:
        return []
    line_number = min(log_rows.parse_errors)
    first_error = f"{log_rows.row_label} {line_number}: {log_rows.parse_errors[line_number]}"
    if (
        len(log_rows.parse_errors) > max(1, _MAX_INVALID_FRACTION * log_rows.row_count)
        or len(log_rows.parse_errors) == log_rows.row_count
    ):
        raise make_input_error(
            "unreadable_row", f"{len(log_rows.parse_errors)} events cannot be read; {first_error}"
        )
    message = (
        f"{len(log_rows.parse_errors)} events cannot be read, and are set aside; {first_error}"
    )
    return [Problem(None, "unreadable_row", message)]


def _report_exclusions(cleaned_log: CleanedLog[TimedEvents]) -> list[Problem]:
    skewed_export_count = sum(
        observation.has_skewed_export_day for observation in cleaned_log.observations.values()
    )
    exclusions = (
        (
            "repeated_events",
            cleaned_log.duplicate_count,
            "events were exported more than once, and count once",
        ),
        (
            "wrong_clock",
            cleaned_log.skewed_count,
            "events seem to be dated by a wrong clock, and are set aside",
        ),
        (
            "wrong_clock",
            skewed_export_count,
            "learners have a watched_until from a wrong clock, which is set aside",
        ),
    )
    return [
        Problem(None, code, f"{excluded_count} {message}")
        for code, excluded_count, message in exclusions
        if excluded_count
    ]
