"""Convert between calendar dates and epoch days, which count from 1970-01-01."""

from __future__ import annotations

from datetime import date

GREGORIAN = "gregorian"
ETHIOPIAN = "ethiopian"
BIKRAM_SAMBAT = "bikram_sambat"
CALENDARS = (GREGORIAN, ETHIOPIAN, BIKRAM_SAMBAT)

_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
# The first day of the Ethiopian year 0. Every fourth year, from year 3, has a leap day.
_ETHIOPIAN_ORIGIN = -716_732
_DAYS_PER_LEAP_CYCLE = 1461


def to_epoch_day(year: int, month: int, day: int, calendar: str = GREGORIAN) -> int:
    """Return the epoch day of a date in `calendar`, or raise ValueError if it does not exist."""
    if calendar == ETHIOPIAN:
        epoch_day = _ETHIOPIAN_ORIGIN + 365 * year + year // 4 + 30 * (month - 1) + day - 1
        if from_epoch_day(epoch_day, calendar) != (year, month, day):
            raise ValueError(f"{year}-{month}-{day} is not an Ethiopian date")
        return epoch_day
    if calendar == BIKRAM_SAMBAT:
        import nepali_datetime

        gregorian_date: date = nepali_datetime.date(year, month, day).to_datetime_date()
        return gregorian_date.toordinal() - _EPOCH_ORDINAL
    return date(year, month, day).toordinal() - _EPOCH_ORDINAL


def from_epoch_day(epoch_day: int, calendar: str = GREGORIAN) -> tuple[int, int, int]:
    """Return the year, month and day of `epoch_day` in `calendar`."""
    if calendar == ETHIOPIAN:
        day_count = epoch_day - _ETHIOPIAN_ORIGIN
        year = (4 * day_count + 3) // _DAYS_PER_LEAP_CYCLE
        month_index, day_index = divmod(day_count - 365 * year - year // 4, 30)
        return year, month_index + 1, day_index + 1
    calendar_date = date.fromordinal(epoch_day + _EPOCH_ORDINAL)
    if calendar == BIKRAM_SAMBAT:
        import nepali_datetime

        calendar_date = nepali_datetime.date.from_datetime_date(calendar_date)
    return calendar_date.year, calendar_date.month, calendar_date.day


def format_date(epoch_day: float, calendar: str = GREGORIAN) -> str:
    """Format `epoch_day` as YYYY-MM-DD in `calendar`."""
    year, month, day = from_epoch_day(int(epoch_day), calendar)
    return f"{year:04}-{month:02}-{day:02}"


def get_today() -> int:
    """Return the epoch day of the system's local date."""
    return date.today().toordinal() - _EPOCH_ORDINAL


def get_supported_range(calendar: str) -> tuple[int, int]:
    """Return the first and last epoch day that a field in `calendar` can hold."""
    if calendar == BIKRAM_SAMBAT:
        # Its month lengths are tabulated, for the years 1975 to 2100.
        return to_epoch_day(1918, 4, 13), to_epoch_day(2044, 4, 12)
    # Databases and spreadsheets write a missing date as a day in 1900.
    return to_epoch_day(1901, 1, 1), to_epoch_day(2099, 12, 31)
