"""Detect that a log's dates are Ethiopian or Bikram Sambat, so that it can be declared."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from ..inputs.calendars import BIKRAM_SAMBAT, ETHIOPIAN, GREGORIAN, to_epoch_day
from .timestamps import get_event_years

_Date = tuple[int, int, int]
_match_date = re.compile(r"\s*(\d{4}|\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d?)(?!\d)").match
_MIN_IMPOSSIBLE_EVENTS = 3
# A 31st is missing if it has no event, and the days before and after it each have this many.
_MIN_ADJACENT_EVENTS = 10
_MIN_MISSING_DAYS = 2


def may_use_other_calendar(times: Iterable[object]) -> bool:
    """Return whether one of `times` has a year that an Ethiopian or Bikram Sambat event can have."""
    years = {year for year, _, _ in _count_dates(Counter(map(str, times)), is_day_first=True)}
    return any(
        year in get_event_years(calendar)
        for calendar in (ETHIOPIAN, BIKRAM_SAMBAT)
        for year in years
    )


def detect_calendar(time_counts: Mapping[str, int], uses_gaps: bool = True) -> str | None:
    """Return the non-Gregorian calendar that the texts in `time_counts` show, or None.

    Bikram Sambat shows in its years, and the Ethiopian calendar in dates such as 2016-13-02. If
    `uses_gaps`, the absence of every 31st from a dense log shows it too.
    """
    orders = [_count_dates(time_counts, is_day_first) for is_day_first in (True, False)]
    dates = max(
        orders, key=lambda counts: sum(n for (_, month, _), n in counts.items() if month <= 13)
    )
    total_count = sum(time_counts.values())
    valid_dates = {
        calendar: {key for key in dates if _is_valid_date(key, calendar)}
        for calendar in (GREGORIAN, ETHIOPIAN, BIKRAM_SAMBAT)
    }

    def count_events(keys: Iterable[_Date]) -> int:
        return sum(map(dates.__getitem__, keys))

    if 2 * count_events(valid_dates[BIKRAM_SAMBAT]) > total_count:
        return BIKRAM_SAMBAT
    if 2 * count_events(valid_dates[ETHIOPIAN]) <= total_count:
        return None
    ethiopian_count = count_events(valid_dates[ETHIOPIAN] - valid_dates[GREGORIAN])
    gregorian_count = count_events(key for key in valid_dates[GREGORIAN] if key[2] == 31)
    if ethiopian_count >= max(_MIN_IMPOSSIBLE_EVENTS, gregorian_count + 1):
        return ETHIOPIAN
    missing_count = sum(
        day == 30
        and _is_valid_date((year, month, 31), GREGORIAN)
        and min(event_count, dates[year + month // 12, month % 12 + 1, 1]) >= _MIN_ADJACENT_EVENTS
        for (year, month, day), event_count in dates.items()
    )
    is_gapped = uses_gaps and not gregorian_count and missing_count >= _MIN_MISSING_DAYS
    return ETHIOPIAN if is_gapped else None


def _count_dates(time_counts: Mapping[str, int], is_day_first: bool) -> Counter[_Date]:
    """Count the events on each (year, month, day) that the numeric dates in `time_counts` spell."""
    dates = Counter[_Date]()
    for text, event_count in time_counts.items():
        if match := _match_date(text):
            first, second, last = map(int, match.groups())
            if len(match[1]) == 4:
                dates[first, second, last] += event_count
            else:
                year = last if len(match[3]) == 4 else 2000 + last
                dates[(year, second, first) if is_day_first else (year, first, second)] += (
                    event_count
                )
    return dates


def _is_valid_date(date_parts: _Date, calendar: str) -> bool:
    if calendar != GREGORIAN and date_parts[0] not in get_event_years(calendar):
        return False
    try:
        to_epoch_day(*date_parts, calendar)
    except ValueError:
        return False
    return True
