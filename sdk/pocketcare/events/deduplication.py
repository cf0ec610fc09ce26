"""Deduplication of events in concatenated exports. Equal rows alone are not duplicates."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from ..core.event_rows import is_first_cell_repeated
from ..inputs.ids import normalize_id

Columns = Mapping[str, Sequence[Any]]

# Without a header, a second export is detected when it replays this many distinct timestamps.
_MIN_REPLAY_TIMESTAMPS = 3
# One learner's events may repeat by chance, but not those of this fraction of learners.
_MIN_REPLAY_FRACTION = 0.05


def deduplicate_events(events: Columns, file_boundaries: Sequence[int]) -> Columns:
    """Remove duplicates from one learner's `events`, which are in file order and have a `line`.

    `file_boundaries` holds the sorted line numbers at which another file begins.
    """
    start_indexes = _find_export_starts(events, file_boundaries)
    if start_indexes:
        events = select_events(events, _deduplicate_exports(events, start_indexes))
    if "event_id" in events and len(set(events["event_id"])) < len(events["line"]):
        events = select_events(events, _deduplicate_event_ids(events))
    return events


def infer_file_boundaries(learner_events: Iterable[Columns], learner_count: int) -> list[int]:
    """Infer the line numbers at which headerless exports begin, from replays in `learner_events`.

    Deduplication needs these boundaries for a learner with too few events to detect a replay.
    """
    gaps = [
        (events["line"][start], events["line"][start - 1])
        for events in learner_events
        for start in _find_replay_starts(events)
    ]
    file_boundaries: list[int] = []
    for next_line, previous_line in (
        sorted(gaps) if len(gaps) > max(1, _MIN_REPLAY_FRACTION * learner_count) else ()
    ):
        if not file_boundaries or file_boundaries[-1] <= previous_line:
            file_boundaries.append(next_line)
    return file_boundaries


def select_events(events: Columns, event_indexes: Sequence[int]) -> Columns:
    return {key: [cells[index] for index in event_indexes] for key, cells in events.items()}


def _to_row_tuples(events: Columns) -> list[tuple[Any, ...]]:
    keys = [key for key in ("time", "kind", "count", "event_id") if key in events]
    return list(zip(*(map(str, events[key]) for key in keys), strict=True))


def _find_export_starts(events: Columns, file_boundaries: Sequence[int]) -> list[int]:
    """Return the index in `events` at which each export after the first starts."""
    start_indexes = _find_replay_starts(events)
    lines = events["line"]
    index = 0
    while index < len(lines):
        file_index = bisect_right(file_boundaries, lines[index])
        if file_index == len(file_boundaries):
            break
        index = bisect_left(lines, file_boundaries[file_index], index)
        if index < len(lines):
            start_indexes.append(index)
    return sorted(set(start_indexes))


def _find_replay_starts(events: Columns) -> list[int]:
    """Return the indexes at which the initial sequence of `events` recurs.

    Every export begins with that prefix, which spans `_MIN_REPLAY_TIMESTAMPS` distinct timestamps.
    """
    if "event_id" in events:
        return []
    times = events["time"]
    distinct_times = set[Any]()
    prefix_length = 0
    while prefix_length < len(times) and len(distinct_times) < _MIN_REPLAY_TIMESTAMPS:
        distinct_times.add(times[prefix_length])
        prefix_length += 1
    if not is_first_cell_repeated(times, prefix_length):
        return []
    rows = _to_row_tuples(events)
    prefix = rows[:prefix_length]
    start_indexes = []
    index = prefix_length
    while index < len(rows):
        is_replay = rows[index] == rows[0] and rows[index : index + prefix_length] == prefix
        if is_replay:
            start_indexes.append(index)
        index += prefix_length if is_replay else 1
    return start_indexes


def _deduplicate_exports(events: Columns, start_indexes: list[int]) -> list[int]:
    """Return the indexes of the `events` to keep, given the exports' `start_indexes`.

    An export is dropped if the largest export contains all of its events.
    """
    rows = _to_row_tuples(events)
    exports = [range(*bounds) for bounds in pairwise([0, *start_indexes, len(rows)])]
    largest_export = max(reversed(exports), key=len)
    largest_counts = Counter(rows[largest_export.start : largest_export.stop])
    return [
        index
        for export in exports
        if export is largest_export or Counter(rows[export.start : export.stop]) - largest_counts
        for index in export
    ]


def _deduplicate_event_ids(events: Columns) -> Sequence[int]:
    keys = {event_id: normalize_id(event_id) for event_id in set(events["event_id"])}
    ids = [keys[event_id] for event_id in events["event_id"]]
    first_indexes: dict[object, int] = {}
    for index, event_id in enumerate(ids):
        first_indexes.setdefault(event_id or index, index)
    # Some logs store the event kind in `event_id`, so that one ID has many timestamps.
    id_time_pairs = {
        (event_id or index, str(events["time"][index])) for index, event_id in enumerate(ids)
    }
    return (
        range(len(ids))
        if len(id_time_pairs) > 2 * len(first_indexes)
        else list(first_indexes.values())
    )
