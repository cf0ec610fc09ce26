"""Detect that devices were exported on different days, in a log without export dates."""

from collections.abc import Sequence

import numpy as np
from scipy.special import xlogy

# A learner is regular on a day that is at least their 4th active day in 14. Regular learners rarely
# churn, so truncation by an export is detectable.
_REGULAR_DAYS = 4
_WINDOW_DAYS = 14
# Log-likelihood ratios required to detect a change point, and to move it earlier.
_STRONG_LOG_RATIO = 12.0
_WEAK_LOG_RATIO = 2.5
_MIN_RATE_RATIO = 2.5
# A course ends over several weeks and reduces the remaining learners' activity; exports do not.
_COURSE_END_DAYS = 56
_MIN_ACTIVITY_RATIO = 0.9


def estimate_first_export_day(active_days: Sequence[np.ndarray], end_day: int) -> int | None:
    """Return the last day before the dropout rate of regular learners increased.

    `active_days` has one sorted array per learner, and `end_day` is the log's last day. Return None
    unless staggered exports explain the increase.
    """
    start_day = min(int(days[0]) for days in active_days)
    stop_day = end_day - _WINDOW_DAYS
    if stop_day - start_day < 2 * _WINDOW_DAYS:
        return None
    regular_counts, dropout_counts = np.zeros((2, stop_day - start_day))
    for days in active_days:
        later_days = days[_REGULAR_DAYS - 1 :]
        regular_days = later_days[
            (later_days - days[: len(later_days)] < _WINDOW_DAYS) & (later_days < stop_day)
        ]
        regular_counts[regular_days - start_day] += 1
        dropout_counts[regular_days[regular_days == days[-1]] - start_day] += 1
    # Reserve the start of the log for estimating the baseline dropout rate.
    min_index = int(regular_counts.cumsum().searchsorted(regular_counts.sum() / 4))
    change_point = _find_change_point(
        regular_counts, dropout_counts, min_index, _STRONG_LOG_RATIO, _MIN_RATE_RATIO
    )
    if change_point is None:
        return None
    while earlier_change_point := _find_change_point(
        regular_counts[:change_point],
        dropout_counts[:change_point],
        min_index,
        _STRONG_LOG_RATIO,
        _MIN_RATE_RATIO,
    ):
        change_point = earlier_change_point
    is_late = end_day - start_day - change_point <= _COURSE_END_DAYS
    if is_late and (
        not _has_user_count_halved(active_days, start_day + change_point, end_day)
        or _has_activity_declined(active_days, start_day + change_point, end_day)
    ):
        return None
    while earlier_change_point := _find_change_point(
        regular_counts[:change_point], dropout_counts[:change_point], min_index, _WEAK_LOG_RATIO, 1
    ):
        change_point = earlier_change_point
    return start_day + change_point - 1


def _find_change_point(
    regular_counts: np.ndarray,
    dropout_counts: np.ndarray,
    min_index: int,
    min_log_ratio: float,
    min_rate_ratio: float,
) -> int | None:
    """Return the maximum-likelihood index at which the dropout rate increases, or None.

    The rate must increase by more than `min_rate_ratio`, with a log-likelihood ratio of at least
    `min_log_ratio`.
    """
    days_before = regular_counts.cumsum()[:-1]
    dropouts_before = dropout_counts.cumsum()[:-1]
    days_after = regular_counts.sum() - days_before
    dropouts_after = dropout_counts.sum() - dropouts_before

    def compute_log_likelihood(event_counts: np.ndarray, exposure_days: np.ndarray) -> np.ndarray:
        return xlogy(event_counts, event_counts / np.maximum(exposure_days, 1))

    log_ratios = compute_log_likelihood(dropouts_before, days_before) + compute_log_likelihood(
        dropouts_after, days_after
    )
    log_ratios -= compute_log_likelihood(dropout_counts.sum(), regular_counts.sum())
    log_ratios[dropouts_after * days_before <= min_rate_ratio * dropouts_before * days_after] = 0
    log_ratios[:min_index] = 0
    return (
        int(log_ratios.argmax()) + 1
        if len(log_ratios) and log_ratios.max() >= min_log_ratio
        else None
    )


def _has_user_count_halved(
    active_days: Sequence[np.ndarray], change_day: int, end_day: int
) -> bool:
    """Return whether the last week has under half the learners of the week before `change_day`.

    Near `end_day`, a pause is indistinguishable from dropout, but it is offset by other learners
    who resume.
    """
    week_edges = (change_day - 7, change_day, end_day - 6, end_day + 1)
    count_before, _, final_count = (
        np.diff([days.searchsorted(week_edges) for days in active_days]) > 0
    ).sum(0)
    return bool(2 * final_count < count_before)


def _has_activity_declined(
    active_days: Sequence[np.ndarray], change_day: int, end_day: int
) -> bool:
    """Return whether activity in the `_WINDOW_DAYS` up to `end_day` is lower than before
    `change_day`.

    Only the learners in `active_days` who are active in that window are counted.
    """
    observed_days = expected_days = 0.0
    window_start = end_day - _WINDOW_DAYS
    for days in active_days:
        baseline_days = min(change_day - days[0] - 1, 2 * _WINDOW_DAYS)
        if baseline_days >= _WINDOW_DAYS and days[-1] > window_start:
            # Exclude the last day, which is active by definition.
            edges = days.searchsorted(
                (
                    change_day - baseline_days,
                    change_day,
                    window_start,
                    last_day := min(days[-1], end_day),
                )
            )
            observed_days += edges[3] - edges[2]
            expected_days += (edges[1] - edges[0]) / baseline_days * (last_day - window_start)
    return observed_days < _MIN_ACTIVITY_RATIO * expected_days - 2 * np.sqrt(expected_days)
