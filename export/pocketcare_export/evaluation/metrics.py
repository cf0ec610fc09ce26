"""Compute classification metrics and select the decision threshold."""

import numpy as np
from sklearn.metrics import average_precision_score, brier_score_loss, f1_score

from ..data.cohort import Cohort
from ..errors import DataError
from ..privacy import has_min_group_size, is_k_anonymous_split
from ..spec.outcome import Outcome
from ..utils.statistics import compute_roc_auc
from .confidence_intervals import Estimate, estimate_proportion

RATE_NAMES = ("sensitivity", "specificity", "ppv", "npv")


def compute_metrics(
    cohort: Cohort, outputs: np.ndarray, is_high: np.ndarray
) -> dict[str, float | None]:
    """Compute the metrics of `outputs` and the classification `is_high` on `cohort`.

    A metric that would disclose fewer than `MIN_GROUP_SIZE` people is None. For a survival outcome,
    metrics are evaluated at the horizon and weighted for censoring.
    """
    risk = np.clip(cohort.compute_risk(outputs), 0, 1)
    is_bad = cohort.is_bad
    weights = cohort.weights
    disclosed_rates = estimate_rates(cohort, is_high)
    metrics: dict[str, float | None] = {
        "auc": compute_auc(cohort, outputs),
        "pr_auc": None,
        "brier": float(brier_score_loss(is_bad, risk, sample_weight=weights)),
        "f1": None,
        **{
            name: disclosed_rates[name].value if name in disclosed_rates else None
            for name in RATE_NAMES
        },
        "share_high": None,
    }
    is_exact = len(disclosed_rates) == len(RATE_NAMES)
    if has_min_class_sizes(cohort):
        metrics["pr_auc"] = float(average_precision_score(is_bad, risk, sample_weight=weights))
    if is_exact:
        metrics["f1"] = float(f1_score(is_bad, is_high, sample_weight=weights))
    if is_k_anonymous_split(cohort.person, is_high):
        share_high = cohort.compute_population_mean(is_high)
        metrics["share_high"] = share_high if is_exact else round(share_high, 2)
    return metrics | cohort.compute_curve_metrics(outputs)


def estimate_rates(cohort: Cohort, is_high: np.ndarray) -> dict[str, Estimate]:
    """Estimate each rate in `RATE_NAMES` for the classification `is_high` of `cohort`.

    A rate that would disclose fewer than `MIN_GROUP_SIZE` people is omitted.
    """
    is_bad, is_negative = get_class_masks(cohort)
    has_outcome = is_bad | is_negative
    masks_by_rate = {
        "sensitivity": (is_high, is_bad),
        "specificity": (~is_high, is_negative),
        "ppv": (is_bad, is_high & has_outcome),
        "npv": (is_negative, ~is_high & has_outcome),
    }
    disclosed_rates = {
        name: estimate
        for name, (numerator_mask, denominator_mask) in masks_by_rate.items()
        if is_k_anonymous_split(cohort.person[denominator_mask], numerator_mask[denominator_mask])
        and (estimate := estimate_proportion(cohort, numerator_mask, denominator_mask))
    }
    if len(disclosed_rates) == len(masks_by_rate):
        return disclosed_rates
    # Round, because an exact fraction reveals its counts and hence the suppressed one.
    return {
        name: Estimate(*(round(value, 2) for value in values))
        for name, values in disclosed_rates.items()
    }


def compute_auc(cohort: Cohort, outputs: np.ndarray) -> float:
    risk = np.clip(cohort.compute_risk(outputs), 0, 1)
    return compute_roc_auc(cohort.is_bad, risk, cohort.weights)


def get_class_masks(cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
    """Return row masks for the positive class and for the uncensored negative class."""
    return cohort.is_bad, ~cohort.is_bad & (cohort.weights > 0)


def has_min_class_sizes(cohort: Cohort) -> bool:
    return all(
        has_min_group_size(cohort.person[class_mask]) for class_mask in get_class_masks(cohort)
    )


def select_threshold(outcome: Outcome, validation_cohort: Cohort, risk: np.ndarray) -> float:
    """Return `outcome.threshold` if set, or else select one from `risk` on `validation_cohort`.

    The selected threshold is the one closest to `outcome.max_false_negative_rate` or
    `outcome.max_false_positive_rate` that does not exceed that rate. It is the midpoint of two
    adjacent risks, so backend rounding cannot change a row's classification.
    """
    if outcome.threshold is not None:
        return outcome.threshold
    unique_risks = np.unique(np.concatenate([[0, 1], risk]))
    candidates = ((unique_risks[1:] + unique_risks[:-1]) / 2)[np.diff(unique_risks) > 1e-7]
    limits_false_negatives = outcome.max_false_negative_rate is not None
    class_mask = validation_cohort.is_bad == limits_false_negatives
    order = risk[class_mask].argsort()
    cumulative_weights = np.append(0, validation_cohort.weights[class_mask][order].cumsum())
    fraction_below = (
        cumulative_weights[risk[class_mask][order].searchsorted(candidates)]
        / cumulative_weights[-1]
    )
    max_error_rate = (
        outcome.max_false_negative_rate or outcome.max_false_positive_rate or 0
    ) + 1e-12
    feasible_thresholds = (
        candidates[fraction_below <= max_error_rate][::-1]
        if limits_false_negatives
        else candidates[1 - fraction_below <= max_error_rate]
    )
    if not len(feasible_thresholds):
        raise DataError("no threshold keeps the spec's limit on the validation rows")
    return float(feasible_thresholds[0])
