"""Estimate metrics with 95% confidence intervals, allowing for clusters, visits and weights."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from ..data.cohort import Cohort
from ..privacy import count_people
from ..utils.statistics import compute_roc_auc
from .cluster_variance import Z_95, estimate_variance, find_clusters

_BOOTSTRAP_SAMPLE_COUNT = 300
_MIN_RISK = 1e-4


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.2f} to {self.high:.2f})"

    def is_outside_range(self, low: float, high: float) -> bool:
        """Return whether the confidence interval is entirely below `low` or above `high`."""
        return self.high < low or self.low > high


def bootstrap_metrics(test_cohort: Cohort, risk: np.ndarray) -> np.ndarray:
    """Return the AUC, PR-AUC and Brier score of `risk` under a cluster bootstrap.

    The result has shape [replicates, 3]. Row 0 is computed on `test_cohort` without resampling.
    Replicates are spread out to allow for a small number of clusters.
    """
    ranks = np.unique(-risk, return_inverse=True)[1]
    weights = test_cohort.weights
    clusters = find_clusters(test_cohort, weights)
    cluster_indexes = clusters.indexes
    is_bad = test_cohort.is_bad
    cluster_count = cluster_indexes.max() + 1
    rng = np.random.default_rng(0)
    replicates = []
    for replicate_index in range(_BOOTSTRAP_SAMPLE_COUNT + 1):
        sample_weights = (
            weights
            * np.bincount(rng.integers(cluster_count, size=cluster_count), minlength=cluster_count)[
                cluster_indexes
            ]
            if replicate_index
            else weights
        )
        positives = np.bincount(ranks, sample_weights * is_bad)
        negatives = np.bincount(ranks, sample_weights * ~is_bad)
        if positives.sum() and negatives.sum():
            true_positives = positives.cumsum()
            auc = negatives @ (true_positives - positives / 2) / (positives.sum() * negatives.sum())
            precision = (
                positives
                @ (true_positives / np.maximum(true_positives + negatives.cumsum(), 1e-12))
                / positives.sum()
            )
            replicates.append(
                (auc, precision, np.average((risk - is_bad) ** 2, weights=sample_weights))
            )
    values = np.array(replicates)
    inflation = clusters.compute_t_inflation(Z_95) * np.sqrt(1 + 1 / clusters.degrees_of_freedom)
    return (values[0] + inflation * (values - values[0])).clip(0, 1)


def estimate_ranking_metrics(test_cohort: Cohort, risk: np.ndarray) -> dict[str, Estimate]:
    replicates = bootstrap_metrics(test_cohort, risk)
    auc, precision, brier = np.vstack(
        [replicates[0], np.quantile(replicates, (0.025, 0.975), 0)]
    ).T.tolist()
    # The bootstrap interval has zero width when a few cases all rank first, so widen it.
    case_count = count_people(test_cohort.person[test_cohort.is_bad])
    return {
        "AUC": _merge_intervals(Estimate(*auc), estimate_auc(test_cohort, risk)),
        "PR-AUC": _merge_intervals(
            Estimate(*precision), _compute_wilson_interval(precision[0], case_count)
        ),
        "Brier score": Estimate(*brier),
    }


def estimate_auc(test_cohort: Cohort, risk: np.ndarray, z_score: float = Z_95) -> Estimate:
    """Estimate the AUC of `risk` with an analytic interval, which is faster than a bootstrap.

    The class sizes in Newcombe's interval are divided by the design effect of DeLong's variance.
    """
    weights = test_cohort.weights
    class_masks = [test_cohort.is_bad & (weights > 0), ~test_cohort.is_bad & (weights > 0)]
    auc = compute_roc_auc(test_cohort.is_bad, risk, weights)
    ranks = np.unique(risk, return_inverse=True)[1]
    case_weights, control_weights = (weights * mask / (weights @ mask) for mask in class_masks)
    case_shares, control_shares = (np.bincount(ranks, w) for w in (case_weights, control_weights))
    placements = np.where(
        class_masks[0],
        (control_shares.cumsum() - control_shares / 2)[ranks],
        1 - (case_shares.cumsum() - case_shares / 2)[ranks],
    )
    row_weights = case_weights + control_weights
    simple_variance = sum(placements[mask].var() / mask.sum() for mask in class_masks)
    if simple_variance < 1e-12:
        counts = [float(count_people(test_cohort.person[mask])) for mask in class_masks]
    else:
        influences = test_cohort.compute_influence(row_weights * (placements - auc))
        variance = estimate_variance(test_cohort, influences, row_weights, z_score)
        counts = [max(mask.sum() * simple_variance / variance, 1) for mask in class_masks]
    return _compute_newcombe_interval(auc, counts[0], counts[1], z_score)


def _merge_intervals(primary_estimate: Estimate, secondary_estimate: Estimate) -> Estimate:
    return Estimate(
        primary_estimate.value,
        min(primary_estimate.low, secondary_estimate.low),
        max(primary_estimate.high, secondary_estimate.high),
    )


def _compute_newcombe_interval(
    auc: float, case_count: float, control_count: float, z_score: float = Z_95
) -> Estimate:
    """Return the confidence interval of `auc` from `case_count` and `control_count`.

    This is method 5 of Newcombe (2006).
    """
    auc_grid = np.linspace(0, 1, 2001)
    size_term = (case_count + control_count) / 2 - 1
    variance_factor = 1 + size_term * ((1 - auc_grid) / (2 - auc_grid) + auc_grid / (1 + auc_grid))
    compatible_aucs = auc_grid[
        (auc - auc_grid) ** 2
        <= z_score**2 * auc_grid * (1 - auc_grid) * variance_factor / (case_count * control_count)
    ]
    return Estimate(
        auc, float(compatible_aucs.min(initial=auc)), float(compatible_aucs.max(initial=auc))
    )


def _compute_wilson_interval(
    proportion: float, sample_size: float, z_score: float = Z_95
) -> Estimate:
    shrinkage = z_score**2 / sample_size
    center = (proportion + shrinkage / 2) / (1 + shrinkage)
    half_width = np.sqrt(shrinkage * max(proportion * (1 - proportion), 0) + shrinkage**2 / 4) / (
        1 + shrinkage
    )
    return Estimate(
        proportion, max(float(center - half_width), 0.0), min(float(center + half_width), 1.0)
    )


def estimate_proportion(
    test_cohort: Cohort,
    numerator_mask: np.ndarray,
    denominator_mask: np.ndarray,
    z_score: float = Z_95,
) -> Estimate | None:
    """Estimate the weighted proportion of `denominator_mask` rows that are in `numerator_mask`.

    Return None if the denominator has zero weight.
    """
    weights = test_cohort.weights * denominator_mask
    if not weights.any():
        return None
    return _estimate_share(test_cohort, numerator_mask, weights / weights.sum(), z_score)


def _estimate_share(
    test_cohort: Cohort,
    row_mask: np.ndarray,
    weights: np.ndarray,
    z_score: float,
    relative_influences: np.ndarray | float = 0.0,
) -> Estimate:
    """Estimate the share of the normalized `weights` in `row_mask`, with a Wilson interval.

    If the share will be divided by a statistic, `relative_influences` are those on its logarithm.
    """
    proportion = float(weights @ row_mask)
    binomial_variance = proportion * (1 - proportion)
    if binomial_variance < 1e-12:
        person_indexes = np.unique(test_cohort.person, return_inverse=True)[1]
        sample_size = 1 / float((np.bincount(person_indexes, weights) ** 2).sum())
    else:
        influences = test_cohort.compute_influence(weights * (row_mask - proportion))
        influences = influences - proportion * relative_influences
        variance = estimate_variance(test_cohort, influences, weights, z_score)
        sample_size = binomial_variance / max(variance, 1e-15)
    return _compute_wilson_interval(proportion, sample_size, z_score)


def estimate_observed_expected_ratio(
    test_cohort: Cohort, risk: np.ndarray, z_score: float = Z_95
) -> Estimate:
    weights = test_cohort.weights / test_cohort.weights.sum()
    expected_rate = max(test_cohort.compute_population_mean(risk), 1e-9)
    observed_rate = _estimate_share(
        test_cohort,
        test_cohort.is_bad,
        weights,
        z_score,
        test_cohort.compute_mean_influence(risk) / expected_rate,
    )
    return Estimate(*(value / expected_rate for value in observed_rate))


def estimate_calibration_slope(
    test_cohort: Cohort, risk: np.ndarray
) -> tuple[Estimate | None, np.ndarray]:
    """Return the calibration slope of `risk` and the logistically recalibrated risks.

    The slope is None if `risk` is constant.
    """
    logits = logit(risk.clip(_MIN_RISK, 1 - _MIN_RISK))
    is_bad = test_cohort.is_bad
    weights = test_cohort.weights
    scale = logits[weights > 0].std()
    if scale < 1e-6:
        return None, np.full(len(test_cohort), np.average(is_bad, weights=weights))
    design_matrix = np.column_stack([np.ones(len(test_cohort)), (logits - logits.mean()) / scale])
    model = LogisticRegression(C=1e4, solver="newton-cholesky", fit_intercept=False, tol=1e-9)
    coefficients = model.fit(design_matrix, is_bad, weights).coef_[0]
    recalibrated_risk = expit(design_matrix @ coefficients)
    information = design_matrix.T @ (
        design_matrix * (weights * recalibrated_risk * (1 - recalibrated_risk))[:, None]
    )
    covariance = np.linalg.inv(information + 1e-4 * np.eye(2))
    influences = test_cohort.compute_influence(
        design_matrix @ covariance[1] * weights * (is_bad - recalibrated_risk)
    )
    variance = estimate_variance(test_cohort, influences, weights)
    if test_cohort.sampling_weight is None:
        # The sandwich estimate is too small if the classes are nearly separated.
        variance = max(variance, covariance[1, 1])
    slope = coefficients[1] / scale
    half_width = Z_95 * np.sqrt(variance) / scale
    return Estimate(
        float(slope), float(slope - half_width), float(slope + half_width)
    ), recalibrated_risk


def estimate_net_benefit(
    test_cohort: Cohort, is_high_risk: np.ndarray, threshold: float
) -> dict[str, Estimate]:
    """Estimate the net benefit of `is_high_risk` relative to flagging "nobody" and "everyone".

    The odds of `threshold` weight the false positives. The unit is true positives per person.
    """
    odds = threshold / max(1 - threshold, 1e-9)
    utilities = np.where(test_cohort.is_bad, 1, -odds)
    weights = test_cohort.weights / test_cohort.weights.sum()
    # Add one pseudo-observation per class, so that the variance is positive if no row is flagged.
    min_variance = (1 + odds**2) / len(np.unique(test_cohort.person)) ** 2
    benefits = {}
    for strategy, gains in (
        ("nobody", utilities * is_high_risk),
        ("everyone", -utilities * ~is_high_risk),
    ):
        value = float(weights @ gains)
        influences = test_cohort.compute_influence(weights * (gains - value))
        variance = estimate_variance(test_cohort, influences, weights) + min_variance
        half_width = Z_95 * float(np.sqrt(variance))
        benefits[strategy] = Estimate(value, value - half_width, value + half_width)
    return benefits
