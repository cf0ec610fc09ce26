"""Parse a date in any calendar to an epoch day. An ambiguous date is an error."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import date
from typing import Any

from .calendars import (
    CALENDARS,
    GREGORIAN,
    format_date,
    get_supported_range,
    get_today,
    to_epoch_day,
)
from .month_names import CALENDARS_BY_ERA, MONTHS_BY_NAME
from .parsing import normalize_text

_MAX_LENGTH = 100
_TIME_PATTERN = r"(?:,? (?:at )?|(?<=\d)t)(\d\d?:\d\d.*|(?<=t)\d{2,6}(?:[.,z+-].*)?)$"
_WEEKDAY_PATTERN = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
_ERA_PATTERN = r"(?<=\d) ?\(?((?:[^\d\s,()/.-]{1,2}[./]? ?){1,2})\)?$"
# A spreadsheet's day number. Those of Stata and SAS count from 1960, and R's from 1970.
_SERIAL_PATTERN = r"([1-7]\d{4})([.,]\d*)?"
_STATA_DAY_OF_EPOCH = 3653
_MAX_STATA_DAY = 30_000
_SERIAL_OF_EPOCH = 25_569
# A due date or an appointment may be this far ahead.
_MAX_DAYS_AHEAD = 366
# A system date before this one is an unset clock.
_MIN_TODAY = to_epoch_day(2027, 1, 1)
_MIN_VISIT_DAY = to_epoch_day(1980, 1, 1)


class DateError(ValueError):
    """An unreadable date. `key` names its message template, and `params` its other parameters."""

    def __init__(self, key: str, **params: str) -> None:
        super().__init__(key)
        self.key = key
        self.params = params


def get_plausible_range(
    declared_range: tuple[float, float], calendar: str, is_visit_date: bool
) -> tuple[int, int]:
    """Return the valid epoch days of a field, which are `declared_range` if the spec gave one.

    Otherwise they end a year from today, and start in 1980 if `is_visit_date`. That excludes most
    dates of another calendar.
    """
    first_day, last_day = get_supported_range(calendar)
    if declared_range[0] > first_day or declared_range[1] < last_day:
        return int(max(declared_range[0], first_day)), int(min(declared_range[1], last_day))
    last_day = min(last_day, max(get_today(), _MIN_TODAY) + _MAX_DAYS_AHEAD)
    return (_MIN_VISIT_DAY if is_visit_date else first_day), last_day


def parse_date(
    answer: Any, calendar: str, day_first: bool | None, valid_range: tuple[int, int]
) -> int:
    """Return the epoch day of `answer`, or raise DateError.

    A date object is Gregorian. Any other `answer` is parsed by `parse_date_text`, or is a
    spreadsheet's day number if `calendar` is Gregorian and no other origin puts it in `valid_range`.
    """
    if isinstance(answer, date):
        epoch_day = to_epoch_day(answer.year, answer.month, answer.day)
    elif getattr(getattr(answer, "dtype", None), "kind", "") == "M":
        epoch_day = parse_date_text(str(answer), GREGORIAN, None, get_supported_range(GREGORIAN))[0]
    elif calendar == GREGORIAN and (serial := re.fullmatch(_SERIAL_PATTERN, str(answer).strip())):
        if int(serial[1]) <= min(valid_range[1] + _STATA_DAY_OF_EPOCH, _MAX_STATA_DAY):
            raise DateError("not_a_date")
        epoch_day = int(serial[1]) - _SERIAL_OF_EPOCH
    else:
        return parse_date_text(str(answer), calendar, day_first, valid_range)[0]
    if not valid_range[0] <= epoch_day <= valid_range[1]:
        raise _make_range_error("date_out_of_range", valid_range, calendar)
    return epoch_day


def parse_date_text(
    text: str,
    calendar: str = GREGORIAN,
    day_first: bool | None = None,
    valid_range: tuple[int, int] | None = None,
) -> tuple[int, str]:
    """Return the epoch day that `text` starts with and its normalized time text, or raise DateError.

    The date is in `calendar`, unless its month name or era names another. `day_first` is the order
    of a date such as 01/02/2025. A two-digit year needs exactly one century in `valid_range`.
    """
    first_day, last_day = valid_range = valid_range or get_supported_range(calendar)
    date_text = re.sub(_WEEKDAY_PATTERN, "", normalize_text(text[:_MAX_LENGTH]))
    time_text = ""
    if time_match := re.search(_TIME_PATTERN, date_text):
        date_text = date_text[: time_match.start()]
        time_text = time_match[1]
    candidates, named_calendar = _list_candidates(date_text, day_first)
    existing_days = _convert_candidates(candidates, named_calendar or calendar)
    valid_days = sorted(day for day in existing_days if first_day <= day <= last_day)
    if len(valid_days) > 1:
        is_century_unknown = valid_days[-1] - valid_days[0] > _MAX_DAYS_AHEAD
        raise DateError(
            "ambiguous_year" if is_century_unknown else "ambiguous_date",
            first=format_date(valid_days[0], calendar),
            second=format_date(valid_days[-1], calendar),
        )
    if valid_days:
        return valid_days[0], time_text
    if not existing_days and day_first is not None:
        swapped_candidates, _ = _list_candidates(date_text, not day_first)
        if _convert_candidates(swapped_candidates, named_calendar or calendar):
            raise DateError("wrong_date_order")
    if not named_calendar and any(
        first_day <= day <= last_day
        for other_calendar in CALENDARS
        for day in _convert_candidates(candidates, other_calendar)
    ):
        raise _make_range_error("wrong_calendar", valid_range, calendar)
    if existing_days:
        raise _make_range_error("date_out_of_range", valid_range, calendar)
    raise DateError("not_a_date")


def _make_range_error(key: str, valid_range: tuple[int, int], calendar: str) -> DateError:
    first, last = (format_date(day, calendar) for day in valid_range)
    return DateError(key, first=first, last=last)


def _list_candidates(
    text: str, day_first: bool | None
) -> tuple[list[tuple[int, int, int]], str | None]:
    """Return each (year, month, day) that `text` can mean, and the calendar that it names."""
    named_calendar = None
    if era_match := re.search(_ERA_PATTERN, text):
        named_calendar = CALENDARS_BY_ERA.get(re.sub(r"[./ ]", "", era_match[1]))
        text = text[: era_match.start()] if named_calendar else text
    if compact_match := re.fullmatch(r"(\d{4})(\d\d)(\d\d)(?:\.0)?", text):
        text = "-".join(compact_match.groups())
    tokens = re.findall(r"\d+|[^\d\s,/.-]+", re.sub(r"(?<=\d)(st|nd|rd|th|er)\b( of)?", "", text))
    numbers = [token for token in tokens if token.isdecimal() and len(token) <= 4]
    months = [MONTHS_BY_NAME[token] for token in tokens if token in MONTHS_BY_NAME]
    if not len(tokens) == len(numbers) + len(months) == 3 or len(months) > 1:
        raise DateError("not_a_date")
    is_year_first = len(numbers[0]) == 4
    year_text = numbers.pop(0 if is_year_first else -1)
    if months:
        month_calendar, month = months[0]
        if named_calendar not in (None, month_calendar):
            raise DateError("not_a_date")
        named_calendar = month_calendar
        month_days = [(month, int(numbers[0]))]
    else:
        first, second = map(int, numbers)
        # No locale puts the month first in a date with dots.
        day_first = True if day_first is None and "." in text else day_first
        orders = [False] if is_year_first else [True, False] if day_first is None else [day_first]
        month_days = [(second, first) if order else (first, second) for order in orders]
    if len(year_text) not in (2, 4):
        raise DateError("not_a_date")
    centuries = (0,) if len(year_text) == 4 else (1900, 2000)
    years = [century + int(year_text) for century in centuries]
    return [(year, month, day) for year in years for month, day in month_days], named_calendar


def _convert_candidates(candidates: list[tuple[int, int, int]], calendar: str) -> set[int]:
    """Return the epoch days of the `candidates` that exist in `calendar`."""
    epoch_days = set()
    for candidate in candidates:
        with suppress(ValueError):
            epoch_days.add(to_epoch_day(*candidate, calendar))
    return epoch_days
