"""Detect leakage, informative missingness and other threats to the validity of metrics."""

from collections.abc import Collection, Iterator

import numpy as np
from scipy.stats import fisher_exact

from ..data.audit.leakage import find_leakage, sample_rows_by_outcome
from ..data.cohort import Cohort
from ..findings import Finding
from ..privacy import has_min_group_size, is_k_anonymous_split
from ..utils.visits import compute_visit_weights
from .confidence_intervals import estimate_proportion
from .held_out import HeldOutPredictions

_MAX_LEVEL_FRACTIONS = {"refused": 0.05, "unsure": 0.1}
_AUC_TOLERANCE = 0.005


def check_data_validity(
    cohort: Cohort, exempt_field_names: Collection[str] = ()
) -> Iterator[Finding]:
    cohort = cohort.select_rows(cohort.weights > 0)
    yield from _check_leakage(
        cohort.select_rows(sample_rows_by_outcome(cohort.is_bad)), exempt_field_names
    )
    yield from _check_informative_missingness(cohort)


def _check_leakage(cohort: Cohort, exempt_field_names: Collection[str]) -> Iterator[Finding]:
    for field, column_values in zip(cohort.inputs, cohort.x.T, strict=True):
        if field.name in exempt_field_names:
            continue
        for issue in find_leakage(field.name, column_values, cohort.is_bad, bool(field.values)):
            yield Finding(issue.code, issue.message)


def _check_informative_missingness(cohort: Cohort) -> Iterator[Finding]:
    """Yield a finding if the outcome rate differs between the rows with and without a value.

    Each person has a total weight of 1, so that repeated visits do not inflate the significance.
    """
    descriptions = []
    is_bad = cohort.is_bad
    weights = compute_visit_weights(cohort.person)
    for field, is_missing in zip(cohort.inputs, np.isnan(cohort.x).T, strict=True):
        if not is_k_anonymous_split(cohort.person, is_missing):
            continue
        contingency_table = np.bincount(2 * is_missing + is_bad, weights, 4).reshape(2, 2).round(6)
        present_rate, missing_rate = contingency_table[:, 1] / contingency_table.sum(1)
        if (
            abs(missing_rate - present_rate) >= 0.05
            and fisher_exact(contingency_table.round().astype(int)).pvalue < 0.001
        ):
            descriptions.append(
                f"{field.name} ({missing_rate:.0%} when blank, {present_rate:.0%} when given)"
            )
    if descriptions:
        yield Finding(
            "telling_blanks",
            f"a blank predicts the outcome in {', '.join(descriptions)}. A test may be missing "
            "because care had "
            "stopped, which will not hold where the model is used.",
        )


def check_baseline_aucs(baseline_aucs: dict[str, float], model_auc: float) -> Iterator[Finding]:
    for name, auc in baseline_aucs.items():
        if auc >= model_auc - _AUC_TOLERANCE:
            yield Finding(
                "baseline_as_good",
                f"a simple baseline does as well: {name} has an AUC of {auc:.3f}, and this "
                f"model {model_auc:.3f}.",
            )


def check_level_fraction(
    level: str, level_mask: np.ndarray, person_ids: np.ndarray
) -> Iterator[Finding]:
    """Yield a finding if the mean of `level_mask` exceeds `_MAX_LEVEL_FRACTIONS[level]`.

    `level` is "refused" or "unsure". The selected `person_ids` must include at least
    `MIN_GROUP_SIZE` people.
    """
    if level_mask.mean() > _MAX_LEVEL_FRACTIONS[level] and has_min_group_size(
        person_ids[level_mask]
    ):
        message = f"{level_mask.mean():.0%} of the test rows are {level}."
        yield Finding(f"many_{level}", f"{message} `pocketcare predict` gives each one's cause.")


def check_error_limits(
    held_out: HeldOutPredictions, error_rate_limits: dict[str, float]
) -> Iterator[Finding]:
    """Yield a finding for each of `error_rate_limits` that `held_out` significantly exceeds.

    `error_rate_limits` contains the spec's `max_false_negative_rate` or `max_false_positive_rate`,
    if set.
    """
    cohort = held_out.rows
    is_high = held_out.is_high
    for key, max_rate in error_rate_limits.items():
        class_mask = cohort.is_bad == (key == "max_false_negative_rate")
        rate = estimate_proportion(cohort, is_high != cohort.is_bad, class_mask)
        if rate and rate.low > max_rate:
            yield Finding(
                "error_limit_missed",
                f"{key} is {max_rate:g}, and on the test rows that rate is about {rate.value:.1f}.",
            )
