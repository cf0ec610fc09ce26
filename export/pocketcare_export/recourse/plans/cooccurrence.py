"""Estimate the events that co-occur with each action on the same day in an event log."""

from dataclasses import replace

import numpy as np

from pocketcare.bundle import MAX_CO_OCCURRING_COUNT, StoredAction, StoredActivity
from pocketcare.events import EventReader
from pocketcare.plans import ActionSet

from ...data.churn.activity_dataset import ActivityCohort
from ...data.dataset import Dataset
from ...privacy import MIN_GROUP_SIZE, count_people

_COUNT_QUANTILE = 0.25


def add_cooccurring_events(dataset: Dataset[ActivityCohort]) -> Dataset[ActivityCohort]:
    activity: StoredActivity = {
        **dataset.teaching.activity,
        "actions": _estimate_action_counts(dataset.teaching),
    }
    return dataset.map_splits(lambda rows: replace(rows, activity=activity))


def _estimate_action_counts(cohort: ActivityCohort) -> dict[str, StoredAction]:
    reader = EventReader(cohort.activity)
    stored_actions = cohort.activity["actions"]
    metric_indexes = ActionSet(reader, stored_actions).metric_indexes
    daily_counts = [cohort.histories[person_ids].counts for person_ids in np.unique(cohort.person)]
    counts = np.concatenate(daily_counts)
    person_ids = np.repeat(np.arange(len(daily_counts)), [*map(len, daily_counts)])
    actions: dict[str, StoredAction] = {}
    for (event_kind, action), metric_index in zip(
        stored_actions.items(), metric_indexes, strict=True
    ):
        has_action = counts[:, metric_index] > 0
        quartiles = _compute_lower_quartiles(counts[has_action], person_ids[has_action]).tolist()
        # Other actions are excluded: a plan must request each action explicitly.
        cooccurring_counts = {
            name: quartiles[index]
            for index, name in enumerate(reader.metrics)
            if quartiles[index]
            and (index == metric_index or index not in metric_indexes)
            and name != "sessions"
        }
        actions[event_kind] = {**action, "brings": cooccurring_counts}
    return actions


def _compute_lower_quartiles(daily_counts: np.ndarray, person_ids: np.ndarray) -> np.ndarray:
    """Return the lower quartile of each column of `daily_counts`, shape [days, metrics].

    Return zeros if `person_ids` has fewer than `MIN_GROUP_SIZE` distinct values. Learners are
    weighted equally, so that the most active ones do not determine the counts for those at risk of
    churn.
    """
    if count_people(person_ids) < MIN_GROUP_SIZE:
        return np.zeros(daily_counts.shape[1], int)
    weights = 1 / np.bincount(person_ids)[person_ids]
    order = daily_counts.argsort(0)
    quantile_indexes = (weights[order].cumsum(0) >= _COUNT_QUANTILE * weights.sum()).argmax(0)
    quartiles = np.take_along_axis(daily_counts, order, 0)[
        quantile_indexes, np.arange(len(quantile_indexes))
    ]
    return np.minimum(quartiles, MAX_CO_OCCURRING_COUNT).astype(int)
