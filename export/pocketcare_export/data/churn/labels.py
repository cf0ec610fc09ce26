"""Compute time-to-churn labels for each day on which a user is at risk."""

from collections.abc import Collection

import numpy as np

from pocketcare.bundle import MAX_CHURN_GAP
from pocketcare.events import History, estimate_last_logged_day

from ...errors import DataError
from ...privacy import MIN_GROUP_SIZE


def estimate_log_end(histories: Collection[History]) -> int:
    """Estimate the last day of logging in `histories`, ignoring outliers caused by clock skew."""
    active_days = [history.days for history in histories]
    last_days = np.sort([days[-1] for days in active_days])
    return min(
        int(last_days[-min(MIN_GROUP_SIZE, 1 + len(last_days) // 20)]),
        estimate_last_logged_day(active_days),
    )


def find_days_at_risk(active_days: np.ndarray, churn_gap: int, end_day: int) -> np.ndarray:
    """Return the days on which a user with `active_days` is at risk of churn.

    On those days the user has been inactive for fewer than `churn_gap` days, and at least
    `churn_gap` days remain until `end_day`.
    """
    candidate_days = np.arange(
        active_days[0], min(active_days[-1] + churn_gap, end_day - churn_gap + 1)
    )
    return candidate_days[
        candidate_days - active_days[active_days.searchsorted(candidate_days, "right") - 1]
        < churn_gap
    ]


def compute_time_to_churn(
    active_days: np.ndarray, prediction_days: np.ndarray, churn_gap: int, end_day: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the time to churn in days from each of `prediction_days`, and the event indicator.

    Churn occurs just after the last of `active_days` before `churn_gap` inactive days. The time is
    at least 1, so churn by the horizon means a last active day before the prediction day plus the
    horizon. Churn is unobservable in the `churn_gap` days up to `end_day`, so users are censored at
    the start of that period. Censoring at a user's own last event would be informative censoring.
    """
    last_active_days = active_days[np.append(np.diff(active_days) > churn_gap, True)]
    last_active_day = last_active_days[
        last_active_days.searchsorted(
            active_days[active_days.searchsorted(prediction_days, "right") - 1]
        )
    ]
    return np.maximum(
        np.minimum(last_active_day, end_day - churn_gap) - prediction_days, 0
    ) + 1, last_active_day <= end_day - churn_gap


def select_churn_gap(
    histories: Collection[History],
    end_days: np.ndarray | int,
    max_returning_share: float,
    max_returning_activity: float,
) -> int:
    """Return the shortest inactivity gap, in days, that satisfies both return limits.

    `max_returning_share` limits the fraction of churned users who return, and
    `max_returning_activity` the fraction of all events that follow a return.
    """
    gaps = np.arange(1, MAX_CHURN_GAP + 1)
    churned_counts, returned_counts, events_after_return, total_events = (
        *np.zeros((3, len(gaps))),
        0.0,
    )
    for (days, counts), end_day in zip(
        histories, np.broadcast_to(end_days, len(histories)), strict=True
    ):
        longest_gaps = np.maximum.accumulate(np.append(np.diff(days) - 1, end_day - days[-1]))
        first_gap_indexes = longest_gaps.searchsorted(gaps)
        remaining_events = counts[:, 0].sum(dtype=float) - np.append(
            counts[:, 0].cumsum(dtype=float), 0
        )
        has_returned = first_gap_indexes < len(days) - 1
        churned_counts += first_gap_indexes < len(days)
        returned_counts += has_returned
        events_after_return += remaining_events[first_gap_indexes] * has_returned
        total_events += remaining_events[-1]
    is_acceptable = (
        (churned_counts >= MIN_GROUP_SIZE)
        & (returned_counts <= max_returning_share * churned_counts)
        & (events_after_return <= max_returning_activity * total_events)
    )
    if not is_acceptable.any():
        raise DataError("no churn gap keeps the limits on returning users; give churn_gap in days")
    return int(gaps[is_acceptable.argmax()])
