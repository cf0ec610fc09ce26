"""Parse the common formats of event times to local seconds since 1970.

A C-level parser returns 0 for a time that it does not recognize, which is outside `VALID_RANGE`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, tzinfo
from typing import Any

import cython
from cython import Py_ssize_t, address, bint, cast, declare, longlong, p_const_char, p_longlong
from cython.cimports.cpython.datetime import (
    PyDate_Check,
    PyDate_CheckExact,
    PyDateTime_Check,
    PyDateTime_DATE_GET_HOUR,
    PyDateTime_DATE_GET_MINUTE,
    PyDateTime_DATE_GET_SECOND,
    PyDateTime_DELTA_GET_DAYS,
    PyDateTime_DELTA_GET_MICROSECONDS,
    PyDateTime_DELTA_GET_SECONDS,
    PyDateTime_GET_DAY,
    PyDateTime_GET_MONTH,
    PyDateTime_GET_YEAR,
    PyDelta_Check,
    datetime_tzinfo,
    import_datetime,
)
from cython.cimports.cpython.long import PyLong_AsLongLongAndOverflow
from cython.cimports.cpython.unicode import PyUnicode_DATA, PyUnicode_KIND
from cython.cimports.pocketcare.core.event_buffers import borrow_items, create_typed_array
from cython.cimports.pocketcare.core.event_constants import DAY_SECONDS, OFFSET_SLOTS
from cython.cimports.pocketcare.core.memory import Arena

import_datetime()

_UTC = declare(object, UTC)
SECONDS_PER_DAY: int = DAY_SECONDS
# Unix seconds for 1980 to 2200. A value outside is from an unset clock or is not a time.
_MIN_SECONDS = declare(longlong, 315_532_800)
_STOP_SECONDS = declare(longlong, 7_258_118_400)
VALID_RANGE = (_MIN_SECONDS, _STOP_SECONDS)


class TimeKernel:
    """Parse ISO 8601 text, Unix times and date objects. A subclass parses all other times."""

    timezone: tzinfo
    # A direct-mapped cache of the UTC offset of `timezone` at the start of each UTC day.
    _offset_days: cython.int[OFFSET_SLOTS]
    _offsets: cython.int[OFFSET_SLOTS]

    def __init__(self, timezone: tzinfo) -> None:
        self.timezone = timezone

    def parse_other_time(self, time: object) -> int:
        """Parse `time` in any supported format, or raise InputError."""
        raise NotImplementedError

    def parse_time(self, time: object) -> int:
        """Parse `time` to local seconds since 1970, or raise InputError."""
        seconds = self._parse_common_time(time)
        return seconds if _is_in_valid_range(seconds) else self.parse_other_time(time)

    def parse_times(self, times: Sequence[Any]) -> Any:
        """Parse `times` to an `array.array` of int64. Raise InputError for the first invalid one."""
        arena = Arena()
        items = tuple(times)
        count = len(items)
        result = create_typed_array("q", count)
        seconds = cast(p_longlong, borrow_items(arena, result, "q", count))
        seconds_by_text: dict[Any, int] = {}
        for index in range(count):
            time = items[index]
            seconds[index] = self._parse_common_time(time)
            if _is_in_valid_range(seconds[index]):
                continue
            if type(time) is not str:
                seconds[index] = self.parse_other_time(time)
                continue
            if time not in seconds_by_text:
                seconds_by_text[time] = self.parse_other_time(time)
            seconds[index] = seconds_by_text[time]
        return result

    def _parse_common_time(self, time: Any) -> longlong:
        if type(time) is str:
            if PyUnicode_KIND(time) != 1:
                return 0
            return self._parse_text(cast(p_const_char, PyUnicode_DATA(time)), len(cast(str, time)))
        if type(time) is int:
            overflow = declare(cython.int, 0)
            return self._parse_unix_time(PyLong_AsLongLongAndOverflow(time, address(overflow)))
        if type(time) is float:
            return self._parse_unix_time(time)
        if PyDate_CheckExact(time) or PyDateTime_Check(time):
            return self._parse_datetime_object(time)
        return 0

    def _parse_datetime_object(self, time: Any) -> longlong:
        seconds = _to_midnight_seconds(
            PyDateTime_GET_YEAR(time), PyDateTime_GET_MONTH(time), PyDateTime_GET_DAY(time)
        )
        if not seconds or PyDate_CheckExact(time):
            return seconds
        seconds += 3600 * PyDateTime_DATE_GET_HOUR(time) + 60 * PyDateTime_DATE_GET_MINUTE(time)
        seconds += PyDateTime_DATE_GET_SECOND(time)
        timezone = datetime_tzinfo(time)
        if timezone is None or timezone is self.timezone:
            return seconds
        if timezone is not _UTC:
            offset = time.utcoffset()
            if not PyDelta_Check(offset) or PyDateTime_DELTA_GET_MICROSECONDS(offset):
                return 0
            seconds -= cast(longlong, PyDateTime_DELTA_GET_DAYS(offset)) * DAY_SECONDS
            seconds -= PyDateTime_DELTA_GET_SECONDS(offset)
        return self._to_local(seconds)

    def _parse_text(self, text: p_const_char, length: Py_ssize_t) -> longlong:
        """Parse digits, or YYYY-MM-DD[THH:MM[:SS[.fff]][Z|+HH:MM]]. `text` ends with a NUL."""
        if length < 10 or text[4] != ord("-") or text[7] != ord("-"):
            return self._parse_unix_time(_read_digits(text, length)) if length <= 18 else 0
        seconds = _to_midnight_seconds(
            _read_digits(text, 4), _read_digits(text + 5, 2), _read_digits(text + 8, 2)
        )
        if length == 10 or not seconds:
            return seconds
        if length < 16 or (text[10] != ord("T") and text[10] != ord(" ")):
            return 0
        clock_seconds = _read_clock(text + 11)
        if clock_seconds < 0:
            return 0
        seconds += clock_seconds
        index: Py_ssize_t = 16
        if text[index] == ord(":"):
            second = _read_digits(text + 17, 2)
            if not 0 <= second < 60:
                return 0
            seconds += second
            index = 19
            if text[index] == ord(".") and _read_digits(text + 20, 1) >= 0:
                index = 21
                while _read_digits(text + index, 1) >= 0:
                    index += 1
        if index == length:
            return seconds
        if index + 1 == length and text[index] == ord("Z"):
            return self._to_local(seconds)
        if index + 6 != length or (text[index] != ord("+") and text[index] != ord("-")):
            return 0
        offset = _read_clock(text + index + 1)
        if offset < 0:
            return 0
        return self._to_local(seconds - offset if text[index] == ord("+") else seconds + offset)

    def _parse_unix_time(self, number: float) -> longlong:
        """Convert `number`, in seconds, milliseconds, microseconds or nanoseconds."""
        if not _MIN_SECONDS <= number < 1e19:
            return 0
        while number >= 1e11:
            number /= 1000
        return self._to_local(cast(longlong, number))

    def _to_local(self, unix_seconds: longlong) -> longlong:
        if not _is_in_valid_range(unix_seconds):
            return 0
        if self.timezone is _UTC:
            return unix_seconds
        day = cast(cython.int, unix_seconds // DAY_SECONDS)
        offset: cython.int = self._get_midnight_offset(day)
        # No time zone changes its offset and restores it within one day.
        if offset != self._get_midnight_offset(day + 1):
            offset = _compute_utc_offset(self.timezone, unix_seconds)
        return unix_seconds + offset

    def _get_midnight_offset(self, day: cython.int) -> cython.int:
        slot: cython.int = day % OFFSET_SLOTS
        if self._offset_days[slot] != day:
            offset: cython.int = _compute_utc_offset(
                self.timezone, cast(longlong, day) * DAY_SECONDS
            )
            self._offsets[slot] = offset
            self._offset_days[slot] = day
        return self._offsets[slot]


def _compute_utc_offset(timezone: Any, unix_seconds: object) -> Any:
    timestamp: Any = datetime.fromtimestamp(unix_seconds, timezone)  # type: ignore[arg-type]
    return int(timestamp.utcoffset().total_seconds())


def _is_in_valid_range(seconds: longlong) -> bint:
    return _MIN_SECONDS <= seconds < _STOP_SECONDS


def _read_digits(text: p_const_char, count: Py_ssize_t) -> longlong:
    """Return the value of `count` (at most 18) digits, or -1 at the first other character."""
    value: longlong = 0
    for index in range(count):
        if not ord("0") <= text[index] <= ord("9"):
            return -1
        value = 10 * value + (text[index] - ord("0"))
    return value


def _read_clock(text: p_const_char) -> longlong:
    """Return the five characters HH:MM as seconds, or -1 if they are invalid."""
    hour = _read_digits(text, 2)
    minute = _read_digits(text + 3, 2)
    if text[2] != ord(":") or not 0 <= hour < 24 or not 0 <= minute < 60:
        return -1
    return 3600 * hour + 60 * minute


def _to_midnight_seconds(year: longlong, month: longlong, day: longlong) -> longlong:
    """Return the start of a Gregorian date in seconds since 1970, or 0 if it is invalid or earlier."""
    if year < 1970 or not 1 <= month <= 12 or day < 1:
        return 0
    if day > 28:
        is_leap_year: bint = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
        if day > (28 + is_leap_year if month == 2 else 30 + (month + month // 8) % 2):
            return 0
    # Count from March, so that a leap day is the last day of its year.
    if month <= 2:
        year -= 1
        month += 12
    leap_day_count = year // 4 - year // 100 + year // 400
    day_of_year = (153 * (month - 3) + 2) // 5 + day - 1
    return (365 * year + leap_day_count + day_of_year - 719_468) * DAY_SECONDS


def collect_ambiguous_times(columns: Iterable[Sequence[Any]]) -> set[str]:
    """Return the text of each time in `columns` that could start with a day or a month number."""
    texts = set()
    for times in columns:
        for time in tuple(times):
            if type(time) is str:
                characters = cast(p_const_char, PyUnicode_DATA(time))
                if PyUnicode_KIND(time) != 1 or _read_digits(characters, 3) < 0:
                    texts.add(time)
            elif not (type(time) is int or type(time) is float or PyDate_Check(time)):
                texts.add(str(time))
    return texts
