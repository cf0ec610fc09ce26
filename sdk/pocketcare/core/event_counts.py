"""Aggregate one learner's events into daily counts.

`seconds` is an int64 buffer of local times since 1970, in logging order. `counts` is a float64
buffer of the same length, or None if each event counts once.
"""

from __future__ import annotations

from typing import Any

import cython
from cython import (
    Py_ssize_t,
    bint,
    cast,
    declare,
    longlong,
    p_char,
    p_double,
    p_float,
    p_int,
    p_longlong,
    p_uchar,
)
from cython.cimports.cpython.bytes import PyBytes_FromStringAndSize
from cython.cimports.pocketcare.core.event_buffers import (
    borrow_items,
    borrow_seconds,
    create_typed_array,
)
from cython.cimports.pocketcare.core.event_constants import DAY_SECONDS
from cython.cimports.pocketcare.core.event_skew import EventDays
from cython.cimports.pocketcare.core.memory import Arena

# Inactivity longer than this ends a session.
_SESSION_TIMEOUT_SECONDS = declare(cython.int, 30 * 60)
SESSION_TIMEOUT_SECONDS = _SESSION_TIMEOUT_SECONDS


def aggregate_daily_counts(
    seconds: Any,
    counts: Any,
    kind_indexes: Any,
    kind_count: cython.int,
    has_clock: bint,
    as_of: Any,
) -> tuple[Any, Any, list[int], int]:
    """Aggregate the events without clock skew, up to day `as_of` unless it is None.

    `kind_indexes` is None or has one item per event: 1 to `kind_count` for a tracked kind, 0 for
    another known kind, or -1. The metrics are all events, each tracked kind and, with `has_clock`,
    sessions and minutes. Return the active days, their flat float32 counts [days, metrics], the
    indexes of the included events of kind -1, and the total count of the skewed events.
    """
    if not 0 <= kind_count <= 1_000_000:
        raise ValueError(f"kind_count must be from 0 to 1000000, got {kind_count}")
    arena = Arena()
    event_count: Py_ssize_t = len(seconds)
    kinds = _copy_kinds(arena, kind_indexes, event_count, kind_count)
    end_day: cython.int = 0 if as_of is None else as_of
    weights = _borrow_counts(arena, counts, event_count)
    times: p_longlong = borrow_seconds(arena, seconds, event_count)
    events = EventDays()
    events.load_times(arena, times, event_count)
    events.mark_skewed_events(as_of is not None, end_day)

    is_included = cast(p_uchar, arena.allocate(event_count, 1))
    skewed_count = 0.0
    unknown_indexes = []
    for index in range(event_count):
        if events.is_skewed[index]:
            skewed_count += weights[index]
        elif weights[index] > 0 and (as_of is None or events.days[index] <= end_day):
            is_included[index] = True
            if kinds[index] < 0:
                unknown_indexes.append(index)

    active_days = _to_day_array(arena, events, is_included)
    metric_count: Py_ssize_t = 1 + kind_count + (2 if has_clock else 0)
    # Multiply Python integers, which cannot overflow on a 32-bit system.
    cell_count: Py_ssize_t = len(active_days) * cast(object, metric_count)
    daily_counts = create_typed_array("f", cell_count)
    row = cast(p_float, borrow_items(arena, daily_counts, "f", cell_count))
    totals = arena.allocate_doubles(metric_count)
    rank: Py_ssize_t = 0
    while rank < event_count:
        day = events.days[events.order[rank]]
        previous_time: longlong = -1
        session_count: longlong = 0
        session_seconds: longlong = 0
        while rank < event_count and events.days[events.order[rank]] == day:
            index = events.order[rank]
            rank += 1
            if not is_included[index]:
                continue
            totals[0] += weights[index]
            if kinds[index] > 0:
                totals[kinds[index]] += weights[index]
            if not session_count or times[index] - previous_time > _SESSION_TIMEOUT_SECONDS:
                session_count += 1
            else:
                session_seconds += times[index] - previous_time
            previous_time = times[index]
        if not session_count:
            continue
        if has_clock:
            totals[metric_count - 2] = session_count
            totals[metric_count - 1] = (session_seconds + 59) // 60
        for metric in range(metric_count):
            row[metric] = totals[metric]
            totals[metric] = 0
        row += metric_count
    return active_days, daily_counts, unknown_indexes, int(skewed_count)


def find_active_days(seconds: Any, counts: Any) -> Any:
    """Return the sorted days that have an event with a positive count, as an int64 array."""
    arena = Arena()
    event_count: Py_ssize_t = len(seconds)
    weights = _borrow_counts(arena, counts, event_count)
    events = EventDays()
    events.load_times(arena, borrow_seconds(arena, seconds, event_count), event_count)
    is_included = cast(p_uchar, arena.allocate(event_count, 1))
    for index in range(event_count):
        is_included[index] = weights[index] > 0
    return _to_day_array(arena, events, is_included)


def build_span_mask(seconds: Any, first_day: longlong, last_day: longlong) -> bytes:
    """Return one byte per event: 1 if it is from `first_day` to `last_day` inclusive, or else 0."""
    arena = Arena()
    event_count: Py_ssize_t = len(seconds)
    times: p_longlong = borrow_seconds(arena, seconds, event_count)
    mask = cast(p_char, arena.allocate(event_count, 1))
    for index in range(event_count):
        mask[index] = first_day <= times[index] // DAY_SECONDS <= last_day
    return PyBytes_FromStringAndSize(mask, event_count)


def _borrow_counts(arena: Arena, counts: Any, event_count: Py_ssize_t) -> p_double:
    if counts is not None:
        return cast(p_double, borrow_items(arena, counts, "d", event_count))
    ones = arena.allocate_doubles(event_count)
    for index in range(event_count):
        ones[index] = 1
    return ones


def _copy_kinds(
    arena: Arena, kind_indexes: Any, event_count: Py_ssize_t, kind_count: Py_ssize_t
) -> p_int:
    kinds = arena.allocate_ints(event_count)
    if kind_indexes is None:
        return kinds
    items = tuple(kind_indexes)
    if len(items) != event_count:
        raise ValueError(f"expected {event_count} kind indexes, got {len(items)}")
    for index in range(event_count):
        kinds[index] = items[index]
        if not -1 <= kinds[index] <= kind_count:
            raise ValueError(f"expected a kind index from -1 to {kind_count}, got {kinds[index]}")
    return kinds


def _to_day_array(arena: Arena, events: EventDays, is_included: p_uchar) -> Any:
    days = arena.allocate_ints(events.count)
    day_count = events.list_days(is_included, days)
    result = create_typed_array("q", day_count)
    target = cast(p_longlong, borrow_items(arena, result, "q", day_count))
    for index in range(day_count):
        target[index] = days[index]
    return result
