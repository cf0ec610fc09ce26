"""Compute a churn model's features from daily counts, for training, inference and planning.

A history is `days`, an int64 buffer of days since 1970, and their `counts`, a float32 buffer of
shape [days, metrics]. Metric 0 is the number of events. Counts are integers, so their sums are exact
in any order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cython
from cython import Py_ssize_t, cast, declare, longlong, p_double, p_float, p_longlong
from cython.cimports.cpython.dict import PyDict_SetItem
from cython.cimports.libc.limits import INT_MIN
from cython.cimports.libc.string import memcpy
from cython.cimports.pocketcare.core.event_buffers import borrow_items
from cython.cimports.pocketcare.core.event_constants import (
    ACTIVE_DAYS_ROW,
    ACTIVE_DAYS_TOTAL,
    ACTIVE_SHARE,
    DAYS_SINCE_FIRST,
    DAYS_SINCE_ROW,
    EVENTS_PER_ACTIVE_DAY,
    EVENTS_TOTAL,
    LIFETIME_COUNT,
    MAX_ROW,
    SUM_ROW,
    TABLE_ROWS,
    TODAY_ROW,
    TREND_ROW,
    WINDOW_COUNT,
)
from cython.cimports.pocketcare.core.memory import Arena, create_array, list_doubles

WINDOWS = (3, 7, 14, 30, 90)
# Most features are small counts, which share these objects.
_WHOLE_FLOATS = declare(tuple, tuple(map(float, range(256))))


class FeatureExtractor:
    """Extract features from `metric_count` metrics. `window_length` caps the days since a metric."""

    feature_count: Py_ssize_t
    _metric_count: Py_ssize_t
    _window_length: cython.int
    _windows: cython.int[WINDOW_COUNT]

    def __cinit__(self, metric_count: Py_ssize_t, window_length: cython.int) -> None:
        if not 1 <= metric_count <= 1_000_000 or window_length < max(WINDOWS):
            raise ValueError(
                f"expected 1 to 1000000 metrics and a window_length of at least {max(WINDOWS)}, "
                f"got {metric_count} and {window_length}"
            )
        self.feature_count = TABLE_ROWS * metric_count + LIFETIME_COUNT
        self._metric_count = metric_count
        self._window_length = window_length
        for window in range(WINDOW_COUNT):
            self._windows[window] = WINDOWS[window]

    def __init__(self, metric_count: int, window_length: int) -> None:
        """Do nothing: `__cinit__` has the arguments, so that no instance is left uninitialized."""

    def compute_values(self, days: Any, counts: Any, as_of: cython.int) -> list[float]:
        """Return the features of one history at the end of day `as_of`."""
        arena = Arena()
        return list_doubles(self._compute_row(arena, days, counts, as_of), self.feature_count)

    def fill_row(self, target: Any, names: Any, days: Any, counts: Any, as_of: cython.int) -> None:
        """Write the nonzero features of one history to the dict `target`, under `names`."""
        keys = tuple(names)
        if len(keys) != self.feature_count:
            raise ValueError(f"expected {self.feature_count} names, got {len(keys)}")
        arena = Arena()
        row = self._compute_row(arena, days, counts, as_of)
        for index in range(self.feature_count):
            value = row[index]
            if not value:
                continue
            if 0 < value < len(_WHOLE_FLOATS) and value == cast(Py_ssize_t, value):
                PyDict_SetItem(target, keys[index], _WHOLE_FLOATS[cast(Py_ssize_t, value)])
            else:
                PyDict_SetItem(target, keys[index], value)

    def compute_rows(self, windows: Sequence[tuple[Any, int]]) -> Any:
        """Return [windows, features] for the ((days, counts), as_of) pairs in `windows`."""
        items = tuple(windows)
        arena = Arena()
        x = create_array((len(items), self.feature_count), "f8")
        rows = cast(p_double, borrow_items(arena, x, "d", x.size))
        for index in range(len(items)):
            (days, counts), as_of = items[index]
            scratch = Arena()
            row = self._compute_row(scratch, days, counts, as_of)
            memcpy(rows + index * self.feature_count, row, 8 * self.feature_count)
        return x

    def simulate_rows(
        self, days: Any, counts: Any, as_of: cython.int, added_counts: Any, idle_days: cython.int
    ) -> Any:
        """Return [schedules, features] for one history up to `as_of`, extended by each schedule.

        `added_counts` is float32 of shape [days, schedules, metrics], and starts on the day after
        `as_of`. The features are those of `idle_days` after its last day.
        """
        shape = memoryview(added_counts).shape or ()
        if len(shape) != 3 or shape[2] != self._metric_count or idle_days < 0:
            raise ValueError(
                f"expected the shape [days, schedules, {self._metric_count}] and idle_days >= 0, "
                f"got {shape} and {idle_days}"
            )
        schedule_count: Py_ssize_t = shape[1]
        day_count: cython.int = shape[0]
        arena = Arena()
        added = cast(
            p_float, borrow_items(arena, added_counts, "f", shape[0] * shape[1] * shape[2])
        )
        last_age: longlong = cast(longlong, day_count) + idle_days
        past_row = self._add_history(arena, days, counts, as_of, as_of + last_age)
        x = create_array((schedule_count, self.feature_count), "f8")
        row = cast(p_double, borrow_items(arena, x, "d", x.size))
        for schedule in range(schedule_count):
            memcpy(row, past_row, 8 * self.feature_count)
            for day in range(day_count):
                day_counts = added + (day * schedule_count + schedule) * self._metric_count
                self._add_day(row, day_counts, last_age - 1 - day)
            self._finish_row(row)
            row += self.feature_count
        return x

    def _compute_row(self, arena: Arena, days: Any, counts: Any, as_of: cython.int) -> p_double:
        row = self._add_history(arena, days, counts, as_of, as_of)
        self._finish_row(row)
        return row

    def _add_history(
        self, arena: Arena, days: Any, counts: Any, last_day: longlong, as_of: longlong
    ) -> p_double:
        """Return an unfinished row for day `as_of`, with the history's days up to `last_day`."""
        metric_count = self._metric_count
        day_count: Py_ssize_t = len(days)
        day_values = cast(p_longlong, borrow_items(arena, days, "q", day_count))
        cell_count: Py_ssize_t = day_count * cast(object, metric_count)
        count_values = cast(p_float, borrow_items(arena, counts, "f", cell_count))
        row = arena.allocate_doubles(self.feature_count)
        for metric in range(metric_count):
            row[DAYS_SINCE_ROW * metric_count + metric] = self._window_length
        for index in range(day_count):
            if day_values[index] < INT_MIN:
                raise ValueError(f"expected a 32-bit day, got {day_values[index]}")
            if day_values[index] <= last_day:
                self._add_day(row, count_values + index * metric_count, as_of - day_values[index])
        return row

    def _add_day(self, row: p_double, counts: p_float, age: longlong) -> None:
        """Add the `counts` of the day `age` days ago to `row`, in its shortest window only."""
        if not counts[0] > 0:
            return
        metric_count = self._metric_count
        lifetime = row + TABLE_ROWS * metric_count
        lifetime[DAYS_SINCE_FIRST] = max(lifetime[DAYS_SINCE_FIRST], cast(cython.double, age))
        lifetime[EVENTS_TOTAL] += counts[0]
        lifetime[ACTIVE_DAYS_TOTAL] += 1
        if age >= self._window_length:
            return
        window: Py_ssize_t = 0
        while window < WINDOW_COUNT and age >= self._windows[window]:
            window += 1
        for metric in range(metric_count):
            count: float = counts[metric]
            if not count > 0:
                continue
            column = row + metric
            if age < column[DAYS_SINCE_ROW * metric_count]:
                column[DAYS_SINCE_ROW * metric_count] = age
            if age == 0:
                column[TODAY_ROW * metric_count] = count
            if window < WINDOW_COUNT:
                column += window * metric_count
                column[SUM_ROW * metric_count] += count
                column[ACTIVE_DAYS_ROW * metric_count] += 1
                column[MAX_ROW * metric_count] = max(column[MAX_ROW * metric_count], count)

    def _finish_row(self, row: p_double) -> None:
        """Accumulate each window of `row` into the longer ones, and compute the ratios."""
        metric_count = self._metric_count
        sums = row + SUM_ROW * metric_count
        active_days = row + ACTIVE_DAYS_ROW * metric_count
        maxima = row + MAX_ROW * metric_count
        for index in range(metric_count, WINDOW_COUNT * metric_count):
            sums[index] += sums[index - metric_count]
            active_days[index] += active_days[index - metric_count]
            maxima[index] = max(maxima[index], maxima[index - metric_count])
        # The trend compares the windows of 7 and 30 days.
        trends = row + TREND_ROW * metric_count
        for metric in range(metric_count):
            trends[metric] = sums[metric_count + metric] / (sums[3 * metric_count + metric] + 1)
        lifetime = row + TABLE_ROWS * metric_count
        active_day_count = lifetime[ACTIVE_DAYS_TOTAL]
        lifetime[EVENTS_PER_ACTIVE_DAY] = lifetime[EVENTS_TOTAL] / max(active_day_count, 1.0)
        lifetime[ACTIVE_SHARE] = active_day_count / (lifetime[DAYS_SINCE_FIRST] + 1)
