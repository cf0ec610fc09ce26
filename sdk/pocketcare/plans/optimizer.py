"""Enumerate and score a learner's feasible schedules, and select those of minimum effort."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..counterfactuals.counterfactual_generator import MIN_IMPROVEMENT, SCORE_TOLERANCE
from ..events.history import History
from ..events.reader import ActivityEncoder
from ..inference.heads import to_log_odds
from ..inference.scorer import Scorer
from .feasibility import FeasibilityModel
from .schedules import IDLE_DAYS, ActionSet, simulate_features
from .weeks import build_schedules, enumerate_action_counts

# If no plan crosses the threshold, accept this fraction of the best gain: the rest takes much more effort.
_MIN_GAIN_FRACTION = 0.9
# A plan with this relative risk reduction is preferred to one that starts earlier.
TARGET_RISK_REDUCTION = 0.2


class ScheduleOption(NamedTuple):
    """A selected schedule. `row` has the learner's features at its end."""

    action_counts: np.ndarray
    schedule: list[int]
    row: list[float]
    risk: float
    robust: bool


class OptimizationResult(NamedTuple):
    """The selected schedules. `risk` is the risk with no activity; `warning_codes` are phrase keys."""

    status: str
    risk: float
    choices: list[ScheduleOption]
    warning_codes: tuple[str, ...] = ()


class PlanOptimizer:
    def __init__(
        self, scorer: Scorer, activity_encoder: ActivityEncoder, feasibility: FeasibilityModel
    ) -> None:
        self._scorer = scorer
        self._activity_encoder = activity_encoder
        self._feasibility = feasibility
        self._plan_days = activity_encoder.plan_days
        self._threshold_log_odds = float(to_log_odds(scorer.threshold))
        self.warning_codes = feasibility.warning_codes
        self.actions = ActionSet(activity_encoder.event_reader, activity_encoder.actions)
        self.candidate_counts = enumerate_action_counts(len(self.actions.kinds), self._plan_days)
        self._action_counts = action_counts = self.candidate_counts[:, :-1]
        self._efforts = action_counts @ self.actions.costs
        self._kind_masks = (action_counts > 0) @ self.actions.bits
        self._has_single_first_action = action_counts.sum(1) < 2 * self.candidate_counts[:, -1]
        self._has_sparser_successor = (action_counts[1:] == action_counts[:-1]).all(1)
        self._schedules = build_schedules(self.candidate_counts, self._plan_days)

    def optimize_schedules(
        self,
        history: History,
        day: int,
        feature_row: list[float],
        k: int,
        margin: float,
        locked_mask: int = 0,
        start_immediately: bool = False,
    ) -> OptimizationResult:
        """Select up to `k` schedules for a learner whose features on `day` are `feature_row`.

        `locked_mask` has a bit set for each excluded kind. With `start_immediately`, the first step
        is on the first day.
        """
        inactive_risk = self._scorer.predict_row_risk(
            self._activity_encoder.compute_feature_values(history, day + self._plan_days)
        )
        is_allowed = self._kind_masks & locked_mask == 0
        is_high = inactive_risk >= self._scorer.threshold
        if not is_high or not is_allowed.any():
            return OptimizationResult("none" if is_high else "not_needed", inactive_risk, [])
        inactive_days = (
            day - int(history.days[-1])
            if len(history.days)
            else self._activity_encoder.window_length
        )
        if inactive_days >= self._plan_days:
            is_allowed &= self._has_single_first_action
        candidate_indexes, warning_codes = self._select_feasible_candidates(
            self._feasibility.score_action_counts(self.candidate_counts, history, day, feature_row),
            is_allowed,
        )
        candidate_indexes, schedules = self._enforce_churn_gap(
            candidate_indexes, inactive_days, start_immediately
        )
        choices = self._select_best_schedules(
            history, day, candidate_indexes, schedules, inactive_risk, k, margin
        )
        successful_choices = [choice for choice in choices if choice.risk < self._scorer.threshold]
        status = "found" if successful_choices else "partial" if choices else "none"
        return OptimizationResult(
            status,
            inactive_risk,
            successful_choices or choices,
            warning_codes if choices else (),
        )

    def is_robust(
        self, end_log_odds: np.ndarray, later_log_odds: np.ndarray, margin: float
    ) -> np.ndarray:
        """Return whether `end_log_odds`, at a plan's end, is at least `margin` below the threshold.

        `later_log_odds`, after `IDLE_DAYS` more days, must also be below the threshold.
        """
        return (
            np.maximum(end_log_odds + margin, later_log_odds)
            < self._threshold_log_odds - SCORE_TOLERANCE
        )

    def _select_feasible_candidates(
        self, feasibility_scores: np.ndarray, is_allowed: np.ndarray
    ) -> tuple[np.ndarray, tuple[str, ...]]:
        is_feasible = (feasibility_scores >= self._feasibility.min_score) & is_allowed
        if not is_feasible.any():
            single_action_scores = np.where(is_allowed, feasibility_scores, -1)[
                : len(self.actions.kinds)
            ]
            return np.array([single_action_scores.argmax()]), ("beyond_reach",)
        # Prefer the same steps spread over the most feasible days: the daily effort is lower and
        # the gain higher.
        is_feasible[:-1] &= ~(is_feasible[1:] & self._has_sparser_successor)
        return is_feasible.nonzero()[0], self.warning_codes

    def _enforce_churn_gap(
        self, candidate_indexes: np.ndarray, inactive_days: int, start_immediately: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return candidate indexes and schedules in which inactivity stays below `churn_gap`.

        `candidate_indexes` index `candidate_counts`. The learner has already been inactive for
        `inactive_days`. With `start_immediately`, the first step moves to the first day.
        """
        churn_gap = self._activity_encoder.churn_gap
        schedules = self._schedules[candidate_indexes].reshape(-1, self._plan_days)
        candidate_indexes = candidate_indexes.repeat(self._schedules.shape[1])
        # For a learner who has already churned, the deadline is the first day.
        deadline_index = max(churn_gap - inactive_days, 1) - 1
        if (latest_start := 0 if start_immediately else deadline_index) < self._plan_days - 1:
            first_indexes = (schedules > 0).argmax(1)
            late_indexes = np.flatnonzero(first_indexes > latest_start)
            schedules[late_indexes, latest_start] = schedules[
                late_indexes, first_indexes[late_indexes]
            ]
            schedules[late_indexes, first_indexes[late_indexes]] = 0
        if churn_gap >= self._plan_days:
            return candidate_indexes, schedules
        day_indexes = np.arange(self._plan_days)
        last_active_indexes = np.maximum.accumulate(
            np.where(schedules > 0, day_indexes, deadline_index - churn_gap), 1
        )
        is_retained = (day_indexes - last_active_indexes < churn_gap).all(1)
        return candidate_indexes[is_retained], schedules[is_retained]

    def _select_best_schedules(
        self,
        history: History,
        day: int,
        candidate_indexes: np.ndarray,
        schedules: np.ndarray,
        inactive_risk: float,
        k: int,
        margin: float,
    ) -> list[ScheduleOption]:
        if not len(schedules):
            return []
        rows, scores = self._score_schedules(history, day, schedules, 0)
        is_robust = scores < self._threshold_log_odds - margin
        if is_robust.any():
            later_scores = self._score_schedules(history, day, schedules[is_robust], IDLE_DAYS)[1]
            is_robust[is_robust] = self.is_robust(scores[is_robust], later_scores, margin)
        is_acceptable = (
            is_robust if is_robust.any() else scores < self._threshold_log_odds - SCORE_TOLERANCE
        )
        if not is_acceptable.any():
            gains = to_log_odds(inactive_risk) - scores
            is_acceptable = gains >= max(_MIN_GAIN_FRACTION * gains.max(), MIN_IMPROVEMENT)
        # Sort by effort, then by whether TARGET_RISK_REDUCTION is met, then by start day, then by risk.
        is_small_reduction = scores > to_log_odds((1 - TARGET_RISK_REDUCTION) * inactive_risk)
        order = np.lexsort(
            (
                scores,
                (schedules > 0).argmax(1),
                is_small_reduction,
                self._efforts[candidate_indexes],
            )
        )
        choices = []
        for index in self._select_undominated_schedules(
            order[is_acceptable[order]].tolist(), candidate_indexes, k
        ):
            row = rows[index].tolist()
            action_counts = self.candidate_counts[candidate_indexes[index]]
            risk = self._scorer.predict_row_risk(row)
            choices.append(
                ScheduleOption(
                    action_counts, schedules[index].tolist(), row, risk, bool(is_robust[index])
                )
            )
        return choices

    def _score_schedules(
        self, history: History, day: int, schedules: np.ndarray, idle_days: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the features and the risk's log-odds after each of `schedules` plus `idle_days`."""
        added_counts = self.actions.daily_counts[schedules.T]
        rows = simulate_features(
            history, day, added_counts, idle_days, self._activity_encoder.window_length
        )
        return rows, self._scorer.head.compute_log_odds(self._scorer.device_model.score_batch(rows))

    def _select_undominated_schedules(
        self, sorted_indexes: list[int], candidate_indexes: np.ndarray, k: int
    ) -> list[int]:
        """Return the first `k` of `sorted_indexes` whose actions are no superset of an earlier one's."""
        selected_counts: dict[int, list[int]] = {}
        for index, action_counts in zip(
            sorted_indexes,
            self._action_counts[candidate_indexes[sorted_indexes]].tolist(),
            strict=True,
        ):
            if not any(
                all(map(int.__le__, earlier_counts, action_counts))
                for earlier_counts in selected_counts.values()
            ):
                selected_counts[index] = action_counts
                if len(selected_counts) == k:
                    break
        return list(selected_counts)
