"""Sort one learner's events, and detect those whose dates show clock skew."""

from __future__ import annotations

import cython
from cython import (
    Py_ssize_t,
    bint,
    cast,
    declare,
    longlong,
    p_const_void,
    p_int,
    p_longlong,
    p_uchar,
    p_ulonglong,
    ulonglong,
)
from cython.cimports.libc.stdlib import qsort
from cython.cimports.pocketcare.core.event_constants import DAY_SECONDS, INDEX_BITS, INDEX_MASK
from cython.cimports.pocketcare.core.memory import Arena

# A smaller clock skew is indistinguishable from a period of inactivity.
_MIN_SKEW_DAYS = declare(cython.int, 45)
_YEAR_DAYS = declare(cython.int, 365)
_MAX_GAP_DAYS = declare(cython.int, 5 * _YEAR_DAYS)
# Fewer active days than this may be in chronological order by chance.
_MIN_ORDERED_DAYS = declare(cython.int, 4)
MIN_SKEW_DAYS = _MIN_SKEW_DAYS
MAX_GAP_DAYS = _MAX_GAP_DAYS


class EventDays:
    """The `days` (since 1970) of `count` events in logging order, and their chronological `order`."""

    count: Py_ssize_t
    days: p_int
    order: p_int
    is_skewed: p_uchar
    _arena: Arena

    def load_times(self, arena: Arena, seconds: p_longlong, count: Py_ssize_t) -> None:
        """Load `count` times from `seconds`, which `borrow_seconds` has validated."""
        self._arena = arena
        self.count = count
        self.days = arena.allocate_ints(count)
        self.order = arena.allocate_ints(count)
        self.is_skewed = cast(p_uchar, arena.allocate(count, 1))
        is_sorted: bint = True
        for index in range(count):
            self.days[index] = cast(cython.int, seconds[index] // DAY_SECONDS)
            self.order[index] = cast(cython.int, index)
            is_sorted &= index == 0 or seconds[index - 1] <= seconds[index]
        if is_sorted:
            return
        keys = cast(p_ulonglong, arena.allocate(count, 8))
        for index in range(count):
            keys[index] = cast(ulonglong, seconds[index]) << INDEX_BITS | cast(ulonglong, index)
        _sort_keys(keys, count)
        for index in range(count):
            self.order[index] = cast(cython.int, keys[index] & INDEX_MASK)

    def list_days(self, is_selected: p_uchar, target: p_int) -> Py_ssize_t:
        """Write the sorted distinct days of the selected events to `target`; return their count.

        If `is_selected` is NULL, all events are selected.
        """
        day_count: Py_ssize_t = 0
        for rank in range(self.count):
            index = self.order[rank]
            if is_selected != cython.NULL and not is_selected[index]:
                continue
            if day_count == 0 or target[day_count - 1] != self.days[index]:
                target[day_count] = self.days[index]
                day_count += 1
        return day_count

    def mark_skewed_events(self, has_as_of: bint, as_of: longlong) -> None:
        """Set `is_skewed` for each outlier.

        An outlier is over `MIN_SKEW_DAYS` from the other events, and is over a year too early, over
        `MIN_SKEW_DAYS` after `as_of`, or out of logging order. A period is a run of active days
        with no gap of over `MIN_SKEW_DAYS`.
        """
        active_days = self._arena.allocate_ints(self.count)
        day_count = self.list_days(cython.NULL, active_days)
        if not day_count:
            return
        end_day: longlong = as_of if has_as_of else active_days[day_count - 1]
        # Find the periods up to `end_day`, and the longest of them, in `active_days`.
        past_count: Py_ssize_t = 0
        main_start: Py_ssize_t = 0
        main_length: Py_ssize_t = 0
        first_valid_day: cython.int = 0
        while past_count < day_count and active_days[past_count] <= end_day + _MIN_SKEW_DAYS:
            start = past_count
            # Exclude dates from a reset clock first, or they could outnumber the valid ones.
            if has_as_of and start and active_days[start] - active_days[start - 1] > _MAX_GAP_DAYS:
                first_valid_day = active_days[start]
                main_length = 0
            past_count += 1
            while (
                past_count < day_count
                and active_days[past_count] - active_days[past_count - 1] <= _MIN_SKEW_DAYS
            ):
                past_count += 1
            if past_count - start >= main_length:
                main_start = start
                main_length = past_count - start
        if main_length == day_count:
            return
        # A retrospective query has many events after `as_of`, and they are not far in the future.
        is_future_skewed: bint = past_count < day_count and (
            2 * (day_count - past_count) < day_count
            or active_days[past_count] > end_day + _YEAR_DAYS
        )
        for index in range(self.count):
            self.is_skewed[index] = self.days[index] < first_valid_day or (
                is_future_skewed and self.days[index] >= active_days[past_count]
            )
        if main_length >= _MIN_ORDERED_DAYS:
            self._mark_unordered_events(active_days + main_start, main_length, first_valid_day)
        self._mark_early_events(end_day)

    def _mark_unordered_events(
        self, period: p_int, day_count: Py_ssize_t, first_valid_day: cython.int
    ) -> None:
        """Mark the events logged out of order with the `day_count` days of the main `period`."""
        first_day = period[0]
        last_day = period[day_count - 1]
        first_index: Py_ssize_t = -1
        last_index: Py_ssize_t = -1
        for index in range(self.count):
            if first_day <= self.days[index] <= last_day:
                if last_index < 0:
                    first_index = index
                elif self.days[index] < self.days[last_index]:
                    return
                last_index = index
        is_unordered = cast(p_uchar, self._arena.allocate(self.count, 1))
        for index in range(self.count):
            if self.days[index] > last_day:
                is_unordered[index] = index < last_index
            elif first_valid_day <= self.days[index] < first_day:
                is_unordered[index] = index > first_index
        # Many out-of-order days indicate two files concatenated in reverse order, not clock skew.
        if 2 * self.list_days(is_unordered, self._arena.allocate_ints(self.count)) <= day_count:
            for index in range(self.count):
                self.is_skewed[index] |= is_unordered[index]

    def _mark_early_events(self, end_day: longlong) -> None:
        """Mark a minority of days that precedes the others up to `end_day` by over a year."""
        is_valid = cast(p_uchar, self._arena.allocate(self.count, 1))
        for index in range(self.count):
            is_valid[index] = not self.is_skewed[index] and self.days[index] <= end_day
        valid_days = self._arena.allocate_ints(self.count)
        day_count = self.list_days(is_valid, valid_days)
        last_skewed_day: cython.int = -1
        # In a whole log, the later dates may be the skewed ones. `estimate_log_span` handles those.
        for index in range(1, (day_count + 1) // 2):
            if valid_days[index] - valid_days[index - 1] > _YEAR_DAYS:
                last_skewed_day = valid_days[index - 1]
        for index in range(self.count):
            self.is_skewed[index] |= self.days[index] <= last_skewed_day


def _sort_keys(keys: p_ulonglong, count: Py_ssize_t) -> None:
    """Sort `keys` by insertion, which is fastest on a nearly sorted log, or else with qsort."""
    remaining_moves: longlong = 16 * cast(longlong, count)
    for index in range(1, count):
        key = keys[index]
        target = index
        while target > 0 and keys[target - 1] > key:
            keys[target] = keys[target - 1]
            target -= 1
        keys[target] = key
        remaining_moves -= index - target
        if remaining_moves < 0:
            qsort(keys, count, 8, _compare_keys)
            return


def _compare_keys(left: p_const_void, right: p_const_void) -> cython.int:
    left_key = cast(p_ulonglong, left)[0]
    right_key = cast(p_ulonglong, right)[0]
    return -1 if left_key < right_key else left_key > right_key
