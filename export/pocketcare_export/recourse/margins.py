"""Calibrate the log-odds margin at which advice stays valid on the teacher and its refits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pocketcare.inference import Scorer, to_log_odds

from ..data.cohort import Predictor
from ..privacy import MIN_GROUP_SIZE

MIN_TEACHER_VALIDITY = 0.98
MIN_REFIT_VALIDITY = 0.90
_MARGIN_GRID = np.round(np.arange(0, 4, 0.05), 2)
MAX_PEOPLE = 200
_MIN_OPTION_COUNT = 10


@dataclass(frozen=True)
class MarginResult:
    """Validity, under other models, of the first option of each person who reaches a margin."""

    person_count: int
    is_valid_on_teacher: np.ndarray
    is_valid_after_refit: np.ndarray

    @property
    def meets_targets(self) -> bool:
        """Return whether `MIN_TEACHER_VALIDITY` and `MIN_REFIT_VALIDITY` are met with 95%
        confidence.

        The confidence bound is required for the margin to generalize to new people.
        """
        return _compute_lower_bound(self.is_valid_on_teacher[None]) >= MIN_TEACHER_VALIDITY and (
            not len(self.is_valid_after_refit)
            or _compute_lower_bound(self.is_valid_after_refit) >= MIN_REFIT_VALIDITY
        )

    def compute_metrics(self) -> dict[str, float | int | None]:
        """Return the counts and validity rates; None for groups smaller than `MIN_GROUP_SIZE`."""
        has_enough_people = self.person_count >= MIN_GROUP_SIZE
        has_enough_options = len(self.is_valid_on_teacher) >= MIN_GROUP_SIZE
        has_refits = has_enough_options and self.is_valid_after_refit.size
        return {
            "high_risk_people": self.person_count if has_enough_people else None,
            "robust_options": len(self.is_valid_on_teacher) if has_enough_options else None,
            "refits": len(self.is_valid_after_refit),
            "reach_margin": len(self.is_valid_on_teacher) / self.person_count
            if has_enough_people
            else None,
            "holds_on_teacher": float(self.is_valid_on_teacher.mean())
            if has_enough_options
            else None,
            "holds_after_refit": float(self.is_valid_after_refit.mean()) if has_refits else None,
        }


def _compute_lower_bound(is_valid: np.ndarray) -> float:
    """Return a one-sided 95% confidence bound on the mean of `is_valid`, shape [models, people].

    The variance includes both axes.
    """
    variance = sum(is_valid.mean(1 - axis).var() / is_valid.shape[axis] for axis in (0, 1))
    return float(is_valid.mean() - 1.645 * np.sqrt(variance))


def bisect_margin(
    evaluate_margin: Callable[[float], MarginResult], log_odds_disagreement: float
) -> float:
    """Binary-search `_MARGIN_GRID` for the smallest margin that meets the validity targets.

    If `evaluate_margin` finds fewer than `_MIN_OPTION_COUNT` options, a margin is accepted if it is
    at least `log_odds_disagreement`.
    """
    low_index = 0
    high_index = len(_MARGIN_GRID) - 1
    while low_index < high_index:
        middle_index = (low_index + high_index) // 2
        margin = float(_MARGIN_GRID[middle_index])
        result = evaluate_margin(margin)
        # With too few options to estimate validity, fall back on the model disagreement.
        if (
            result.meets_targets
            if len(result.is_valid_on_teacher) >= _MIN_OPTION_COUNT
            else margin >= log_odds_disagreement
        ):
            high_index = middle_index
        else:
            low_index = middle_index + 1
    return float(_MARGIN_GRID[low_index])


def compute_log_odds_disagreement(
    scorer: Scorer, x: np.ndarray, teacher: Predictor, refitted_models: Sequence[Predictor]
) -> float:
    """Return how far `teacher` and `refitted_models` exceed the log-odds of `scorer` on `x`.

    The result is the larger of the two differences, each at the quantile of its validity target.
    """
    device_log_odds, *other_log_odds = (
        to_log_odds(scorer.head.compute_risk(predict(x)))
        for predict in (scorer.predict_outputs, teacher, *refitted_models)
    )
    differences = np.array(other_log_odds) - device_log_odds
    refit_quantile = np.quantile(differences[1:], MIN_REFIT_VALIDITY) if refitted_models else 0
    return float(max(np.quantile(differences[0], MIN_TEACHER_VALIDITY), refit_quantile))
