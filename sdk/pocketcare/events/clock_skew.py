"""Detect the dates of a whole log that are affected by clock skew. All are days since 1970.

`pocketcare.core.event_skew` detects the outliers within one learner's events.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from ..core.event_skew import MAX_GAP_DAYS, MIN_SKEW_DAYS

_WEEK_DAYS = 7
# Maximum fraction of a log's active days that can be attributed to clock skew.
_MAX_SKEWED_FRACTION = 0.05
# Minimum number of learners needed to validate a log's date range.
MIN_LEARNER_COUNT = 20
# Fewer learners than this may return after a gap by chance.
_MIN_RETURNING_LEARNERS = 5
# A log starts or ends where its daily learner count changes by this ratio, relative to the adjacent
# window inside the log.
_BOUNDARY_RATIO = 8
_WINDOW_DAYS = 14


def estimate_log_span(active_days: Collection[np.ndarray]) -> tuple[int, int]:
    """Estimate a log's first and last day of recording from each learner's `active_days`."""
    first_day, learner_counts = _count_daily_learners(active_days)
    if len(active_days) < MIN_LEARNER_COUNT:
        return first_day, first_day + len(learner_counts) - 1
    start_day, end_day = _find_main_period(active_days, first_day, learner_counts)
    learner_counts = learner_counts[start_day - first_day : end_day - first_day + 1]
    return (
        start_day + _count_trailing_outlier_days(learner_counts[::-1], MIN_SKEW_DAYS),
        end_day - _count_trailing_outlier_days(learner_counts, MIN_SKEW_DAYS),
    )


def _find_main_period(
    active_days: Collection[np.ndarray], first_day: int, learner_counts: np.ndarray
) -> tuple[int, int]:
    """Return the log's first and last day, without the periods that a clock jump explains.

    `learner_counts` has the number of active learners on each day from `first_day`. These periods
    may exceed `_MAX_SKEWED_FRACTION`, because one device can hold much of a log.
    """
    days = first_day + np.flatnonzero(learner_counts)
    periods = np.split(days, np.flatnonzero(np.diff(days) > MAX_GAP_DAYS) + 1)
    days = max(reversed(periods), key=lambda period: learner_counts[period - first_day].sum())
    cumulative_counts = learner_counts[days - first_day].cumsum()
    for index in np.flatnonzero(np.diff(days) > MIN_SKEW_DAYS).tolist():
        # `_count_trailing_outlier_days` excludes a smaller tail without further evidence.
        tail_fraction = 1 - cumulative_counts[index] / cumulative_counts[-1]
        if _MAX_SKEWED_FRACTION < tail_fraction < 0.5 and _is_forward_jump(
            active_days, days[0], days[index]
        ):
            return int(days[0]), int(days[index])
    return int(days[0]), int(days[-1])


def _is_forward_jump(active_days: Collection[np.ndarray], start_day: int, gap_day: int) -> bool:
    """Return whether a clock jump, not a pause, explains the activity after the gap at `gap_day`.

    After a pause of the whole programme, the returning learners were active until the gap. After a
    jump, they stopped at least `_WEEK_DAYS` earlier, while learners on other devices continued.
    """
    returning_last_days: list[int] = []
    other_last_days: list[int] = []
    for days in active_days:
        if len(earlier_days := days[is_in_span(days, (start_day, gap_day))]):
            last_days = returning_last_days if days[-1] > gap_day else other_last_days
            last_days.append(earlier_days[-1])
    if len(returning_last_days) < _MIN_RETURNING_LEARNERS:
        return False
    # The 90th percentile tolerates a few learners with an isolated wrong date.
    jump_day = sorted(returning_last_days)[int(0.9 * (len(returning_last_days) - 1))]
    continuing_count = np.count_nonzero(np.array(other_last_days) >= jump_day + _WEEK_DAYS)
    return bool(2 * continuing_count >= len(returning_last_days))


def estimate_last_logged_day(active_days: Collection[np.ndarray]) -> int:
    """Estimate a log's last day from each learner's `active_days`.

    Unlike `estimate_log_span`, this excludes a sparse tail as short as `_WEEK_DAYS`.
    """
    first_day, learner_counts = _count_daily_learners(active_days)
    has_enough_learners = len(active_days) >= MIN_LEARNER_COUNT
    return (
        first_day
        + len(learner_counts)
        - 1
        - (_count_trailing_outlier_days(learner_counts, _WEEK_DAYS) if has_enough_learners else 0)
    )


def _count_daily_learners(active_days: Collection[np.ndarray]) -> tuple[int, np.ndarray]:
    days = np.concatenate(list(active_days))
    return int(days.min()), np.bincount(days - days.min())


def _count_trailing_outlier_days(learner_counts: np.ndarray, min_tail_days: int) -> int:
    """Count the trailing days of `learner_counts` that are attributed to clock skew.

    They follow a gap of over `MIN_SKEW_DAYS`, or form a sparse tail of at least `min_tail_days`.
    """
    active_indexes = np.flatnonzero(learner_counts)
    is_tail = (
        learner_counts[active_indexes].cumsum() >= (1 - _MAX_SKEWED_FRACTION) * learner_counts.sum()
    )
    last_index = int(
        active_indexes[
            np.append(is_tail[:-1] & (np.diff(active_indexes) > MIN_SKEW_DAYS), True).argmax()
        ]
    )
    suffix_max = np.maximum.accumulate(learner_counts[last_index::-1])[::-1]
    for day_index in active_indexes[
        is_tail & (active_indexes + min_tail_days <= last_index)
    ].tolist():
        if (
            learner_counts[max(day_index - _WINDOW_DAYS, 0) : day_index + 1].max()
            >= _BOUNDARY_RATIO * suffix_max[day_index + 1]
        ):
            return len(learner_counts) - 1 - day_index
    return len(learner_counts) - 1 - last_index


def estimate_max_export_day(export_days: Collection[Collection[int]], last_event_day: int) -> int:
    """Return an upper bound on the day of any export.

    `export_days` has each learner's reported export days, and `last_event_day` is the log's last
    event.
    """
    last_export_days = sorted(max(days) for days in export_days if days)
    # A programme may export long after the last activity, but then it does so for most devices.
    median_day = (
        last_export_days[len(last_export_days) // 2] if last_export_days else last_event_day
    )
    return (
        max(
            last_event_day,
            median_day if median_day <= last_event_day + MAX_GAP_DAYS else last_event_day,
        )
        + MIN_SKEW_DAYS
    )


def validate_export_days(
    active_days: np.ndarray,
    export_days: Collection[int],
    log_span: tuple[int, int],
    max_export_day: int,
) -> tuple[int | None, tuple[int, int]]:
    """Return the latest valid day in `export_days`, or None, and the valid range of event days.

    A valid export day is between the median of the sorted `active_days` and `max_export_day`. The
    range is `log_span`, truncated at that day. Both comparisons have one day of tolerance for time
    zones.
    """
    if not export_days:
        return None, log_span
    first_day, last_day = log_span
    valid_days = active_days[is_in_span(active_days, log_span)]
    median_day = valid_days[len(valid_days) // 2] if len(valid_days) else first_day
    export_day = max(
        (day for day in export_days if median_day - 1 <= day <= max_export_day), default=None
    )
    if export_day is None:
        return None, log_span
    return export_day, (first_day, min(last_day, export_day + 1))


def is_in_span(days: np.ndarray, day_range: tuple[int, int]) -> np.ndarray:
    """Return a mask of the `days` within `day_range`, including both ends."""
    return (days >= day_range[0]) & (days <= day_range[1])
