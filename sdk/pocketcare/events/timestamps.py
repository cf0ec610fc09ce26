"""Parse event times in any supported format to seconds in the programme's time zone."""

from __future__ import annotations

import re
from array import array
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import TYPE_CHECKING, Any

from ..core.event_times import SECONDS_PER_DAY, VALID_RANGE, TimeKernel
from ..errors import BundleError, make_input_error
from ..inputs.calendars import BIKRAM_SAMBAT, ETHIOPIAN, GREGORIAN, to_epoch_day
from ..inputs.parsing import normalize_text

if TYPE_CHECKING:
    from ..bundle.manifest import StoredEvents

EPOCH = datetime(1970, 1, 1)
# A spreadsheet serial date is never parsed: a phone with an unset clock gives such Unix times.
_SERIAL_DATE_PATTERN = r"[3-6]\d{4}([.,]\d*)?"
_TIME_PATTERN = (
    r"(.+?),?(?:(?: at |[ t])(\d+):(\d+)(?::(\d+)(?:[.,]\d+)?)? ?([ap]m)?)?"
    r" ?(z|utc|gmt|(?(2)[+-]|(?:\+| -))\d\d:?\d\d)?"
)
_MAX_LENGTH = 100
_MAX_CACHED_DATES = 10_000
_VALID_DAYS = (VALID_RANGE[0] // SECONDS_PER_DAY, VALID_RANGE[1] // SECONDS_PER_DAY - 1)
# 1980 to 2079.
_SHORT_YEAR_RANGE = (_VALID_DAYS[0], 40_176)
# Each calendar's first year for an event, and its lead over the Gregorian year in December. Bikram
# Sambat starts in 2050, so that the Gregorian years before it are unambiguous.
_YEARS_BY_CALENDAR = {ETHIOPIAN: (1972, -7), BIKRAM_SAMBAT: (2050, 57)}
_MIN_CURRENT_YEAR = 2027
_MAX_CALENDAR_YEAR = 2100


class TimeParser(TimeKernel):
    """Parse times, treating one without a UTC offset as local time.

    `day_first` disambiguates dates such as 01/02/2024. A two-digit year is never interpreted as
    later than `today`, which defaults to the system date.
    """

    def __init__(
        self, timezone: str, day_first: bool | None = None, today: date | None = None
    ) -> None:
        self._day_first = day_first
        self._today = today
        self._epoch_days: dict[str, int] = {}
        zone: tzinfo = UTC
        if timezone != "UTC":
            from zoneinfo import ZoneInfo

            try:
                zone = ZoneInfo(timezone)
            except (KeyError, ValueError, OSError):
                raise BundleError(f"unknown time zone {timezone!r}; is tzdata installed?") from None
        super().__init__(zone)

    def _to_local_seconds(self, timestamp: datetime) -> int:
        if timestamp.tzinfo is not None:
            timestamp = timestamp.astimezone(self.timezone)
        day = timestamp.toordinal() - 719_163
        return (
            day * SECONDS_PER_DAY + timestamp.hour * 3600 + timestamp.minute * 60 + timestamp.second
        )

    def parse_other_time(self, time: object) -> int:
        try:
            seconds = self._to_local_seconds(
                time if isinstance(time, datetime) else self._parse_datetime(str(time))
            )
        except (ValueError, OverflowError, OSError):
            seconds = 0
        if not VALID_RANGE[0] <= seconds < VALID_RANGE[1]:
            message = f"{str(time)[:40]!r} is not a date or time from 1980 on, such as 2024-03-31"
            if re.fullmatch(_SERIAL_DATE_PATTERN, str(time).strip()):
                message += "; if it is a spreadsheet's day number, format the column as dates"
            raise make_input_error("not_a_time", message, "time")
        return seconds

    def to_iso_format(self, time: object) -> str:
        """Format `time` as an ISO date, or as a time in whole seconds with any UTC offset.

        Reject the same values as `parse_time`.
        """
        self.parse_time(time)
        if not isinstance(time, date):
            text = str(time)
            timestamp = self._parse_datetime(text)
            is_midnight = timestamp == datetime(timestamp.year, timestamp.month, timestamp.day)
            time = (
                timestamp.date() if is_midnight and not re.search(r":|\dT\d", text) else timestamp
            )
        return (
            time.isoformat(timespec="seconds") if isinstance(time, datetime) else time.isoformat()
        )

    def _parse_datetime(self, text: str) -> datetime:
        text = text.strip()
        if text[4:5] != "-" and re.fullmatch(r"\d{9,}(\.\d*)?|\d(\.\d+)?[eE]\+?\d+", text):
            unix_seconds = float(text)
            for _ in ("milli", "micro", "nano"):
                unix_seconds /= 1000 if unix_seconds >= 1e11 else 1
            return datetime.fromtimestamp(unix_seconds // 1, UTC)
        return self._parse_written_datetime(text)

    def _parse_written_datetime(self, text: str) -> datetime:
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            return self._parse_non_iso_datetime(text)

    def _parse_non_iso_datetime(self, text: str) -> datetime:
        match = re.fullmatch(_TIME_PATTERN, normalize_text(text[:_MAX_LENGTH]))
        if not match:
            raise ValueError(text)
        date_text, hour, minute, second, meridiem, offset = match.groups()
        if (epoch_day := self._epoch_days.get(date_text)) is None:
            if len(self._epoch_days) >= _MAX_CACHED_DATES:
                self._epoch_days.clear()
            epoch_day = self._epoch_days[date_text] = self._parse_date(date_text, text)
        hours = int(hour or 0) % 12 + 12 * (meridiem == "pm") if meridiem else int(hour or 0)
        timestamp = (EPOCH + timedelta(epoch_day)).replace(
            hour=hours, minute=int(minute or 0), second=int(second or 0)
        )
        suffix = "Z" if offset and offset.isalpha() else offset
        return datetime.fromisoformat(timestamp.isoformat() + suffix) if suffix else timestamp

    def _parse_date(self, date_text: str, time_text: str) -> int:
        """Return the epoch day of `date_text`, the Gregorian date in `time_text`."""
        is_year_short = not re.search(r"\d{4}", date_text)
        valid_range = _SHORT_YEAR_RANGE if is_year_short else _VALID_DAYS
        epoch_day = self._parse_date_in(GREGORIAN, valid_range, date_text, time_text)
        # Allow one day of tolerance for a time zone further east.
        if is_year_short and (to_date(epoch_day) - (self._today or date.today())).days > 1:
            year = to_date(epoch_day).year
            message = f"{time_text!r} would be in the future as {year}; write it as YYYY-MM-DD"
            raise make_input_error("ambiguous_date", message, "time")
        return epoch_day

    def _parse_date_in(
        self, calendar: str, valid_range: tuple[int, int], date_text: str, time_text: str
    ) -> int:
        from ..inputs.dates import DateError, parse_date_text

        try:
            epoch_day, remainder = parse_date_text(
                date_text, calendar, self._day_first, valid_range
            )
        except DateError as error:
            if error.key != "ambiguous_date":
                raise
            message = f"{time_text!r} could have the day or the month first; write it as YYYY-MM-DD"
            raise make_input_error("ambiguous_date", message, "time") from None
        if remainder:
            raise ValueError(time_text)
        return epoch_day


class CalendarTimeParser(TimeParser):
    """A `TimeParser` for text in the Ethiopian or Bikram Sambat `calendar`.

    Date objects and Unix times have no calendar. Text is Gregorian if no event in `calendar` can have
    its year, so that the times which a device records itself stay readable.
    """

    def __init__(self, timezone: str, calendar: str, day_first: bool | None = None) -> None:
        super().__init__(timezone, day_first)
        self._calendar = calendar

    def parse_time(self, time: object) -> int:
        return self.parse_other_time(time) if isinstance(time, str) else super().parse_time(time)

    def parse_times(self, times: Sequence[Any]) -> Any:
        return array("q", map(self.parse_time, times))

    def _parse_written_datetime(self, text: str) -> datetime:
        return self._parse_non_iso_datetime(text)

    def _parse_date(self, date_text: str, time_text: str) -> int:
        years = get_event_years(self._calendar)
        first_day = max(to_epoch_day(years[0], 1, 1, self._calendar), _VALID_DAYS[0])
        last_day = to_epoch_day(years[-1] + 1, 1, 1, self._calendar) - 1
        with suppress(ValueError):
            if not _has_gregorian_month(date_text):
                return self._parse_date_in(
                    self._calendar, (first_day, last_day), date_text, time_text
                )
        epoch_day = super()._parse_date(date_text, time_text)
        if to_date(epoch_day).year in years:
            # A spreadsheet program rewrites the month 11 as "Nov", whatever its calendar.
            message = f"{time_text!r} is not a date in the {self._calendar} calendar; write it as YYYY-MM-DD"
            raise make_input_error("not_a_time", message, "time")
        return epoch_day


def _has_gregorian_month(date_text: str) -> bool:
    from ..inputs.month_names import MONTHS_BY_NAME

    words = re.findall(r"[^\d\s,/.-]+", date_text)
    return any(MONTHS_BY_NAME[word][0] == GREGORIAN for word in words if word in MONTHS_BY_NAME)


def create_time_parser(config: StoredEvents, day_first: bool | None = None) -> TimeParser:
    """Return the parser for the time zone and the calendar of `config`."""
    if "calendar" in config:
        return CalendarTimeParser(config["timezone"], config["calendar"], day_first)
    return TimeParser(config["timezone"], day_first)


def get_event_years(calendar: str) -> range:
    """Return the years that an event can have in the non-Gregorian `calendar`: up to that of December."""
    first_year, year_offset = _YEARS_BY_CALENDAR[calendar]
    # A system date before `_MIN_CURRENT_YEAR` is an unset clock.
    current_year = max(date.today().year, _MIN_CURRENT_YEAR)
    return range(first_year, min(current_year + year_offset + 1, _MAX_CALENDAR_YEAR))


def infer_day_first(times: Iterable[str], calendar: str | None = None) -> bool | None:
    """Infer whether dates such as 01/02/2024 in `times` put the day first, or return None."""
    match_date = re.compile(r"\s*(\d{1,2})[-/](\d{1,2})[-/]\d{2,4}").match
    pairs = {match.groups() for match in map(match_date, times) if match}
    month_count = 13 if calendar == ETHIOPIAN else 12
    has_day_first, has_day_second = (
        any(int(pair[index]) > month_count for pair in pairs) for index in (0, 1)
    )
    if has_day_first and has_day_second:
        message = "some dates in the log start with the day, and others with the month"
        raise make_input_error("ambiguous_date", message, "time")
    return None if has_day_first == has_day_second else has_day_first


def to_date(epoch_day: int) -> date:
    return (EPOCH + timedelta(epoch_day)).date()
