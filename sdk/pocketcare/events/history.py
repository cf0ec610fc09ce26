"""Aggregate one learner's events into daily counts."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..core.event_counts import aggregate_daily_counts
from ..core.event_rows import encode_kinds, split_columns
from ..errors import InputError, Problem, make_input_error
from ..inputs.keys import check_absent_keys, find_duplicate_keys, match_keys
from ..inputs.parsing import normalize_category
from ..inputs.problems import make_problem
from .event_parsing import TimedEvents, parse_events
from .timestamps import create_time_parser
from .types import Events

if TYPE_CHECKING:
    import numpy as np

    from ..bundle.manifest import StoredEvents

EVENT_KEYS = ("time", "kind", "count")


class History(NamedTuple):
    """Sorted active `days` (since 1970) and their integer `counts` of shape [days, metrics]."""

    days: np.ndarray
    counts: np.ndarray

    def slice_window(self, as_of: int, day_count: int) -> np.ndarray:
        """Return the counts [`day_count`, metrics] of the consecutive days up to `as_of`."""
        import numpy as np

        start, stop = self.days.searchsorted((as_of - day_count, as_of), "right").tolist()
        daily_counts = np.zeros((day_count, self.counts.shape[1]), np.float32)
        daily_counts[self.days[start:stop] - (as_of - day_count + 1)] = self.counts[start:stop]
        return daily_counts


class ParsedEvents(NamedTuple):
    """A learner's sorted active `days` and flat `counts` [days, `metric_count`], without numpy.

    `unknown_kinds` were unseen in training, and `skewed_count` events were excluded for clock skew.
    """

    days: array[int]
    counts: array[float]
    metric_count: int
    unknown_kinds: list[str]
    skewed_count: int

    def to_history(self) -> History:
        """Return numpy views of `days` and `counts`."""
        import numpy as np

        return History(
            np.asarray(self.days), np.asarray(self.counts).reshape(-1, self.metric_count)
        )

    def build_warnings(self) -> tuple[Problem, ...]:
        warnings = []
        if self.skewed_count:
            warnings.append(make_problem("wrong_clock", "time", count=self.skewed_count))
        if self.unknown_kinds:
            kinds = ", ".join(repr(kind[:40]) for kind in self.unknown_kinds[:5])
            warnings.append(make_problem("unknown_kind", "kind", kinds=kinds))
        return tuple(warnings)


class EventReader:
    """Parse events into daily metrics: all events, each tracked kind, sessions and minutes."""

    def __init__(self, config: StoredEvents, day_first: bool | None = None) -> None:
        self.time_parser = create_time_parser(config, day_first)
        self.kinds: list[str] = config["kinds"]
        self.has_clock: bool = config["has_clock"]
        self.metrics = ["events", *(f"events[{kind}]" for kind in self.kinds)]
        if self.has_clock:
            self.metrics += ["sessions", "minutes"]
        # Index 0 counts toward the totals only. Index -1 does the same and also causes a warning.
        self._kind_indexes = dict.fromkeys(["", *config["other_kinds"]], 0)
        self._kind_indexes |= {kind: index for index, kind in enumerate(self.kinds, 1)}
        self._normalized_indexes = {
            normalize_category(kind): index
            for kind, index in [(None, 0), *self._kind_indexes.items()]
        }

    def read_events(self, events: Events, as_of: int) -> tuple[History, tuple[Problem, ...]]:
        """Return the history of `events` up to the end of day `as_of`, and any warnings."""
        parsed_events = self.aggregate_events(self.parse_events(events), as_of)
        return parsed_events.to_history(), parsed_events.build_warnings()

    def parse_events(self, events: Events) -> TimedEvents:
        """Parse the times and counts of `events`. Raise InputError if any is invalid."""
        return parse_events(_to_columns(events, bool(self.kinds)), self.time_parser)

    def aggregate_events(self, events: TimedEvents, as_of: int | None) -> ParsedEvents:
        """Aggregate `events` without clock-skewed outliers, up to day `as_of` unless it is None."""
        event_kinds = events.columns.get("kind", ()) if self.kinds else ()
        days, counts, unknown_indexes, skewed_count = aggregate_daily_counts(
            events.seconds,
            events.counts,
            self._encode_kinds(event_kinds) if len(event_kinds) else None,
            len(self.kinds),
            self.has_clock,
            as_of,
        )
        unknown_kinds = sorted({str(event_kinds[index]) for index in unknown_indexes})
        return ParsedEvents(days, counts, len(self.metrics), unknown_kinds, skewed_count)

    def _encode_kinds(self, event_kinds: Sequence[Any]) -> list[int]:
        try:
            return encode_kinds(event_kinds, self._kind_indexes)
        except (KeyError, TypeError):
            texts = list(map(str, event_kinds))
            indexes = {
                text: self._normalized_indexes.get(normalize_category(text), -1)
                for text in set(texts)
            }
            indexes |= dict.fromkeys(("None", "nan", "<NA>"), 0)
            return encode_kinds(texts, indexes)


def _to_columns(events: Events, uses_kinds: bool) -> dict[str, list[Any]]:
    if hasattr(events, "to_dict"):
        events = events.to_dict("records")
    try:
        events = events if type(events) is list else list(events)
        # Fast path: if every event has exactly the first event's keys, key matching is unnecessary.
        if (columns := split_columns(events, EVENT_KEYS)) and "time" in columns:
            return columns
    except TypeError:
        pass
    try:
        layouts = {
            keys: match_keys(keys, EVENT_KEYS) for keys in {tuple(event.keys()) for event in events}
        }
    except (AttributeError, TypeError):
        raise make_input_error("not_events", 'events are a list of dicts with a "time"') from None
    for layout, (matches, problems) in layouts.items():
        for key, name in find_duplicate_keys(layout, matches).items():
            raise make_input_error(
                "duplicate_key", f"{matches[name]!r} and {key!r} both stand for {name}", name
            )
        if uses_kinds and not problems and "time" in matches:
            problems = check_absent_keys(layout, matches, ["kind"])
        if problems or "time" not in matches:
            raise (
                InputError(problems)
                if problems
                else make_input_error("required", "an event has no time", "time")
            )
    key_maps = [layouts[tuple(event.keys())][0] for event in events]
    return {
        key: [
            event[key_map[key]] if key in key_map else None
            for event, key_map in zip(events, key_maps, strict=True)
        ]
        for key in EVENT_KEYS
    }
