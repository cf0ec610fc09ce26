"""Model censoring that depends on the features, which would bias marginal censoring weights."""

from dataclasses import replace

import numpy as np

from ..findings import Finding
from ..privacy import MIN_GROUP_SIZE
from ..survival.follow_up import CENSORING, EVENT, FollowUp
from .cohort import Cohort, SurvivalCohort

_SIGNIFICANCE_LEVEL = 0.01
_MAX_FITTED_ROWS = 20_000
_MAX_INDICATOR_COUNT = 20
_L2_PENALTY = 5.0
_MIN_FOLLOW_UP_PROBABILITY = 0.05
_MAX_SPARSE_SHARE = 0.03


def add_censoring_model[Kind: Cohort](cohort: Kind) -> Kind:
    """Return `cohort` with each row's relative hazard of censoring before the horizon.

    It comes from Cox regression on the features, and is left unset unless one of them is associated
    with censoring at `_SIGNIFICANCE_LEVEL`, after Bonferroni's correction.
    """
    if not isinstance(cohort, SurvivalCohort):
        return cohort
    is_censored = (cohort.y == CENSORING) & (cohort.time < cohort.horizon)
    if is_censored.sum() < 3 * MIN_GROUP_SIZE:
        return cohort
    from scipy.special import ndtri

    from ..survival.cox import compute_score_statistics, fit_cox

    x = _standardize_features(cohort)
    rows = np.random.default_rng(0).permutation(len(cohort))[:_MAX_FITTED_ROWS]
    follow_up = FollowUp(
        np.minimum(cohort.time, cohort.horizon)[rows],
        EVENT * is_censored[rows],
        cohort.follow_up.entry[rows],
        cohort.sample_weights[rows],
    )
    statistics = compute_score_statistics(x[rows], follow_up, cohort.person[rows])
    if abs(statistics).max() < -ndtri(_SIGNIFICANCE_LEVEL / 2 / x.shape[1]):
        return cohort
    coefficients, _ = fit_cox(x[rows], follow_up, EVENT, _L2_PENALTY)
    return replace(cohort, censoring_hazard=np.exp((x @ coefficients).clip(-10, 10)))


def detect_sparse_follow_up(cohort: Cohort) -> Finding | None:
    """Return a finding if some kinds of people are almost never followed to the horizon.

    No weights can make up for them, so scores and calibration are then unreliable.
    """
    if not isinstance(cohort, SurvivalCohort) or cohort.censoring_hazard is None:
        return None
    probabilities = cohort.follow_up.compute_follow_up_probabilities(cohort.horizon)
    if (share := np.mean(probabilities < _MIN_FOLLOW_UP_PROBABILITY)) < _MAX_SPARSE_SHARE:
        return None
    return Finding(
        "sparse_follow_up",
        f"censoring depends on the features, and {share:.0%} of the rows are of a kind that is almost "
        "never followed to the horizon. Scores and calibration at the horizon are then unreliable.",
    )


def _standardize_features(cohort: Cohort) -> np.ndarray:
    """Return standardized numbers, and indicators of blanks and of the commonest categories."""
    columns = []
    for field, values in zip(cohort.inputs, cohort.x.T, strict=True):
        is_missing = np.isnan(values)
        if field.values:
            counts = np.bincount(values[~is_missing].astype(int))
            columns += [values == code for code in np.argsort(-counts)[:_MAX_INDICATOR_COUNT]]
        elif not is_missing.all():
            low, median, high = np.nanquantile(values, (0.005, 0.5, 0.995))
            columns.append(np.where(is_missing, median, values.clip(low, high)))
        columns += [is_missing] if is_missing.any() else []
    x = np.column_stack(columns).astype(float)
    return (x - x.mean(0)) / np.maximum(x.std(0), 1e-9)
