"""Define plan feasibility: at least 10 of the 100 nearest retained learners completed it."""

import numpy as np

from pocketcare.events import EventReader
from pocketcare.inference import Scorer
from pocketcare.plans import (
    ActionSet,
    count_covering_weeks,
    enumerate_action_counts,
    summarize_week,
)

from ...data.churn.activity_dataset import ActivityCohort, compute_activity_features
from ...privacy import count_people

NEIGHBOR_COUNT = 100
MIN_SUPPORT = 10
_MAX_ROWS = 20_000
_BLOCK_SIZE = 256
# Rows of one learner are similar, so extra rows are required to find enough distinct learners.
_INITIAL_CANDIDATE_COUNT = 6 * NEIGHBOR_COUNT


def extract_weekly_activity(
    cohort: ActivityCohort, row_indexes: np.ndarray, is_next_week: bool
) -> np.ndarray:
    """Return the activity in the week that ends on the day of each of `row_indexes`.

    If `is_next_week` is true, return the activity in the following week instead.
    """
    plan_days = cohort.activity["plan_days"]
    metric_indexes = ActionSet(
        EventReader(cohort.activity), cohort.activity["actions"]
    ).metric_indexes
    weeks = [
        summarize_week(
            cohort.histories[cohort.person[row_index]],
            cohort.day[row_index] + is_next_week * plan_days,
            plan_days,
            metric_indexes,
        )
        for row_index in row_indexes.tolist()
    ]
    return np.array(weeks, np.int8).reshape(len(row_indexes), len(metric_indexes) + 1)


def compute_inactive_features(cohort: ActivityCohort, row_indexes: np.ndarray) -> np.ndarray:
    """Compute the features of `row_indexes` after `plan_days` days of inactivity."""
    plan_days = cohort.activity["plan_days"]
    windows = [
        (cohort.get_history(row_index), cohort.day[row_index] + plan_days)
        for row_index in row_indexes.tolist()
    ]
    return compute_activity_features(windows, cohort.activity)


def sample_high_risk_rows(cohort: ActivityCohort, scorer: Scorer, sample_size: int) -> np.ndarray:
    """Return the indexes, among `sample_size` random rows, that are high risk after inactivity."""
    row_indexes = np.random.default_rng(0).permutation(len(cohort))[:sample_size]
    return row_indexes[scorer.is_high_risk(compute_inactive_features(cohort, row_indexes))]


class RetainedLearners:
    """Nearest-neighbor index of rows with no churn within the horizon, and their next weeks.

    Distance is Euclidean over the standardized log1p of all features.
    """

    def __init__(self, cohort: ActivityCohort) -> None:
        retained_indexes = np.flatnonzero(~cohort.is_bad & (cohort.weights > 0))
        row_indexes = np.random.default_rng(0).permutation(retained_indexes)[:_MAX_ROWS]
        log_features = np.log1p(cohort.x)
        self._center = log_features.mean(0)
        self._users = cohort.users
        # Floor the standard deviation, so that a near-constant feature cannot dominate the distance.
        self.scale = 1 / np.maximum(log_features.std(0), 0.05)
        self._points = self.standardize_features(cohort.x[row_indexes])
        self._person_ids = cohort.person[row_indexes]
        self._next_weeks = extract_weekly_activity(cohort, row_indexes, is_next_week=True)
        self.person_count = count_people(self._person_ids)
        self.action_mixes = enumerate_action_counts(
            len(cohort.activity["actions"]), cohort.activity["plan_days"]
        )

    def standardize_features(self, x: np.ndarray) -> np.ndarray:
        return ((np.log1p(x) - self._center) * self.scale).astype(np.float32)

    def find_neighbor_weeks(self, cohort: ActivityCohort, row_indexes: np.ndarray) -> np.ndarray:
        """Return the next week of each nearest neighbor of the rows of `cohort` in `row_indexes`.

        The result has shape [rows, `NEIGHBOR_COUNT`, actions + 1], and is zero-padded if there are
        fewer neighbors. Neighbors are distinct learners other than the row's own.
        """
        weeks = np.zeros((len(row_indexes), NEIGHBOR_COUNT, self._next_weeks.shape[1]), np.int8)
        # Splits of one log share the `users` list. A separate test log has different users.
        query_person_ids = (
            cohort.person[row_indexes]
            if cohort.users is self._users
            else np.full(len(row_indexes), -1)
        )
        squared_norms = np.square(self._points).sum(1)
        for start in range(0, len(row_indexes), _BLOCK_SIZE):
            block_distances = (
                squared_norms
                - 2
                * self.standardize_features(cohort.x[row_indexes[start : start + _BLOCK_SIZE]])
                @ self._points.T
            )
            for index, distances in enumerate(block_distances, start):
                neighbor_indexes = self._find_nearest_learners(distances, query_person_ids[index])
                weeks[index, : len(neighbor_indexes)] = self._next_weeks[neighbor_indexes]
        return weeks

    def count_support(self, neighbor_weeks: np.ndarray) -> np.ndarray:
        """Count the `neighbor_weeks` that contain each of `action_mixes`, shape [rows, mixes]."""
        support_counts = [
            count_covering_weeks(row_weeks, self.action_mixes) for row_weeks in neighbor_weeks
        ]
        return np.array(support_counts, np.int16).reshape(
            len(neighbor_weeks), len(self.action_mixes)
        )

    def _find_nearest_learners(self, distances: np.ndarray, excluded_person_id: int) -> np.ndarray:
        candidate_count = _INITIAL_CANDIDATE_COUNT
        while True:
            row_indexes = distances.argpartition(min(candidate_count, len(distances)) - 1)[
                :candidate_count
            ]
            row_indexes = row_indexes[distances[row_indexes].argsort()]
            row_indexes = row_indexes[self._person_ids[row_indexes] != excluded_person_id]
            first_indexes = np.unique(self._person_ids[row_indexes], return_index=True)[1]
            if len(first_indexes) >= NEIGHBOR_COUNT or candidate_count >= len(distances):
                return row_indexes[np.sort(first_indexes)[:NEIGHBOR_COUNT]]
            candidate_count *= 4
