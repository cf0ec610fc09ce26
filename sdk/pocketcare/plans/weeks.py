"""Count vectors of observed and planned activity. A week is `plan_days` long.

Each vector is a row of integers: the number of days with each kind of action, then with any action.
`week_counts` holds observed vectors, and `action_counts` those that a plan may request.
"""

from __future__ import annotations

from itertools import combinations_with_replacement

import numpy as np

from ..events.history import History

_MAX_COUNT_VECTORS = 400
# Position of each step within its interval of days: start, middle or end.
_STEP_OFFSETS = (0, 0.5, 0.999)


def summarize_week(
    history: History, end_day: int, plan_days: int, metric_indexes: list[int]
) -> np.ndarray:
    """Return the count vector of the `plan_days` days that end on `end_day`."""
    start, stop = history.days.searchsorted((end_day - plan_days, end_day), "right").tolist()
    is_done = history.counts[start:stop].take(metric_indexes, 1) > 0
    return np.array([*is_done.sum(0).tolist(), np.count_nonzero(is_done.any(1))], np.int8)


def enumerate_action_counts(kind_count: int, plan_days: int) -> np.ndarray:
    """Enumerate up to `_MAX_COUNT_VECTORS` count vectors, in ascending order of step count.

    The result has shape [vectors, `kind_count` + 1], and no count of days exceeds `plan_days`.
    Vectors that differ only in their number of active days are adjacent, in ascending order of it.
    """
    action_counts: list[list[int]] = []
    for step_count in range(1, kind_count * plan_days + 1):
        count_vectors = (
            [combination.count(kind) for kind in range(kind_count)]
            for combination in combinations_with_replacement(range(kind_count), step_count)
        )
        new_vectors = [
            [*kind_counts, active_day_count]
            for kind_counts in count_vectors
            for active_day_count in range(max(kind_counts), min(step_count, plan_days) + 1)
        ]
        if len(action_counts) + len(new_vectors) > _MAX_COUNT_VECTORS:
            break
        action_counts += new_vectors
    return np.array(action_counts, np.int8)


def count_covering_weeks(week_counts: np.ndarray, action_counts: np.ndarray) -> np.ndarray:
    """Count, per row of `action_counts`, the rows of `week_counts` that are >= it in every column."""
    week_counts = np.ascontiguousarray(week_counts.T)
    action_counts = np.ascontiguousarray(action_counts.T)
    return np.logical_and.reduce(week_counts[:, :, None] >= action_counts[:, None]).sum(
        0, dtype=np.int16
    )


def build_schedules(action_counts: np.ndarray, plan_days: int) -> np.ndarray:
    """Return evenly spaced schedules for each row of `action_counts`.

    The result has shape [vectors, offsets, `plan_days`], with the earliest of `_STEP_OFFSETS`
    first.
    """
    schedules = np.zeros((len(action_counts), len(_STEP_OFFSETS), plan_days), np.intp)
    for count_vector, offset_schedules in zip(action_counts.tolist(), schedules, strict=True):
        *kind_counts, active_day_count = count_vector
        steps = [1 << kind for kind, count in enumerate(kind_counts) for _ in range(count)]
        # Assign round-robin from the last day backwards, so that the first day has the fewest actions.
        action_masks = [
            sum(steps[index::active_day_count]) for index in reversed(range(active_day_count))
        ]
        for offset, schedule in zip(_STEP_OFFSETS, offset_schedules, strict=True):
            schedule[
                [
                    int(plan_days * (index + offset) / active_day_count)
                    for index in range(active_day_count)
                ]
            ] = action_masks
    return schedules
