"""Infer the end of a device's or log's observation window when `watched_until` is missing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from .cleaning import Observation

_WINDOW_DAYS = 14
# Shorter inactivity, such as a long weekend, is not evidence that observation ended.
_MIN_INACTIVE_DAYS = 4
# A group with fewer learners, or fewer expected active days, may become inactive by chance.
_MIN_LEARNER_COUNT = 5
_MIN_EXPECTED_ACTIVE_DAYS = 8
# Tolerate this fraction of activity after the end, such as events from a fast clock.
_MAX_RESIDUAL_FRACTION = 0.15


def detect_device_end_days(observations: Mapping[str, Observation], today: int) -> dict[str, int]:
    """Map each learner in `observations` to their device's last active day, if before `today`.

    Only devices whose activity ended are included. Learners with an `export_day` are ignored, and
    those with an unknown device form one group.
    """
    learner_ids_by_device = defaultdict(list)
    for learner_id, observation in observations.items():
        if observation.export_day is None and len(observation.active_days):
            learner_ids_by_device[observation.device].append(learner_id)
    end_days: dict[str, int] = {}
    for learner_ids in learner_ids_by_device.values():
        end_day = detect_observation_end(
            [observations[learner_id].active_days for learner_id in learner_ids], today
        )
        if end_day is not None:
            end_days |= dict.fromkeys(learner_ids, end_day)
    return end_days


def detect_observation_end(active_days: Collection[np.ndarray], today: int) -> int | None:
    """Return the day after which `active_days` drop to near zero until `today`, or None.

    `active_days` has one array of day numbers per learner. Activity after that day may be at most
    `_MAX_RESIDUAL_FRACTION` of the expected activity.
    """
    days = np.concatenate([np.zeros(0, int), *active_days])
    if len(active_days) < _MIN_LEARNER_COUNT or not (days <= today).any():
        return None
    first_day = int(days.min())
    # Include days after `today`: in a retrospective query, they show that inactivity was temporary.
    counts = np.bincount(days - first_day, minlength=today - first_day + 1)
    cumulative_counts = np.append(0, counts.cumsum())
    candidates = np.flatnonzero(counts[: max(today - first_day + 1 - _MIN_INACTIVE_DAYS, 0)])
    count_before = (
        cumulative_counts[candidates + 1]
        - cumulative_counts[np.maximum(candidates + 1 - _WINDOW_DAYS, 0)]
    )
    expected = count_before / _WINDOW_DAYS * np.minimum(len(counts) - 1 - candidates, _WINDOW_DAYS)
    count_after = (
        cumulative_counts[np.minimum(candidates + 1 + _WINDOW_DAYS, len(counts))]
        - cumulative_counts[candidates + 1]
    )
    is_dropoff = (expected >= _MIN_EXPECTED_ACTIVE_DAYS) & (
        count_after <= _MAX_RESIDUAL_FRACTION * expected
    )
    is_dropoff &= (
        cumulative_counts[-1] - cumulative_counts[candidates + 1]
        <= _MAX_RESIDUAL_FRACTION * count_before * 2
    )
    if not is_dropoff.any():
        return None
    # The day before a drop-off can also match. The true end has close to the typical daily count.
    is_typical_day = is_dropoff & (
        counts[candidates] >= _MAX_RESIDUAL_FRACTION * count_before / _WINDOW_DAYS
    )
    dropoffs = candidates[is_typical_day if is_typical_day.any() else is_dropoff]
    end_day = first_day + int(dropoffs[dropoffs <= dropoffs[0] + _WINDOW_DAYS][-1])
    recent_learner_count = sum(
        ((learner_days > end_day - _WINDOW_DAYS) & (learner_days <= end_day)).any()
        for learner_days in active_days
    )
    return end_day if recent_learner_count >= _MIN_LEARNER_COUNT else None
