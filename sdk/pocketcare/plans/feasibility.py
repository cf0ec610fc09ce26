"""Estimate which action counts are feasible for a learner, without other learners' rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

import numpy as np

from ..events.history import History
from ..events.reader import ActivityEncoder
from .schedules import ActionSet
from .weeks import count_covering_weeks, summarize_week

if TYPE_CHECKING:
    from ..bundle.arrays import ArrayMapping
    from ..inference.generator import Generator

_HISTORY_WEEK_COUNT = 4


class FeasibilityModel(Protocol):
    """Action counts are feasible if they score at least `min_score`.

    `warning_codes` are phrase keys.
    """

    min_score: float
    warning_codes: tuple[str, ...]

    def score_action_counts(
        self, action_counts: np.ndarray, history: History, day: int, feature_row: list[float]
    ) -> np.ndarray:
        """Return a feasibility score for each row of `action_counts` [candidates, kinds + 1].

        The learner is described by `history`, and by `feature_row` on `day`.
        """


class GeneratorFeasibility:
    """Estimate feasibility by generating similar retained learners' weeks from the last week."""

    warning_codes: tuple[str, ...] = ()

    def __init__(
        self,
        activity_encoder: ActivityEncoder,
        generator: Generator,
        arrays: ArrayMapping,
        min_score: float,
    ) -> None:
        self.min_score = min_score
        self._generator = generator
        self._plan_days = activity_encoder.plan_days
        self._metric_indexes = ActionSet(
            activity_encoder.event_reader, activity_encoder.actions
        ).metric_indexes
        self._principal_axes = arrays["weeks.axes"].astype(float)
        self._noise = arrays["weeks.noise"]

    def generate_weeks(self, history: History, day: int, feature_row: list[float]) -> np.ndarray:
        last_week = summarize_week(history, day, self._plan_days, self._metric_indexes)
        rows = build_generator_inputs(
            last_week, project_features(np.array(feature_row), self._principal_axes), self._noise
        )
        return np.rint(self._generator(rows)[:, : len(last_week)]).astype(np.int8)

    def score_action_counts(
        self, action_counts: np.ndarray, history: History, day: int, feature_row: list[float]
    ) -> np.ndarray:
        return count_covering_weeks(
            self.generate_weeks(history, day, feature_row), action_counts
        ) / len(self._noise)


class HistoryFeasibility:
    """Fallback without a generator.

    Allow a single action, or action counts that the learner reached in one of the last
    `_HISTORY_WEEK_COUNT` weeks.
    """

    min_score = 1 / _HISTORY_WEEK_COUNT
    warning_codes: tuple[str, ...] = ("reach_unknown",)

    def __init__(self, activity_encoder: ActivityEncoder) -> None:
        self._plan_days = activity_encoder.plan_days
        self._metric_indexes = ActionSet(
            activity_encoder.event_reader, activity_encoder.actions
        ).metric_indexes

    def score_action_counts(
        self, action_counts: np.ndarray, history: History, day: int, feature_row: list[float]
    ) -> np.ndarray:
        end_days = (day - self._plan_days * index for index in range(_HISTORY_WEEK_COUNT))
        weeks = np.array(
            [
                summarize_week(history, end_day, self._plan_days, self._metric_indexes)
                for end_day in end_days
            ]
        )
        is_single = action_counts[:, :-1].sum(1) == 1
        return np.maximum(
            count_covering_weeks(weeks, action_counts) / _HISTORY_WEEK_COUNT,
            is_single * self.min_score,
        )


def project_features(x: np.ndarray, principal_axes: np.ndarray) -> np.ndarray:
    """Project the log-transformed features `x` onto `principal_axes`."""
    return np.log1p(x) @ principal_axes


def build_generator_inputs(
    last_week: np.ndarray, components: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """Concatenate `last_week`, `components` and each `noise` sample into [..., samples, columns]."""
    conditions = np.concatenate([last_week, components], -1)
    rows = np.empty(
        (*conditions.shape[:-1], len(noise), conditions.shape[-1] + noise.shape[1]), np.float32
    )
    rows[..., : conditions.shape[-1]] = conditions[..., None, :]
    rows[..., conditions.shape[-1] :] = noise
    return rows
