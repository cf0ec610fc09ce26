"""Compute the minimum sample size for a prediction model (Riley et al., 2019)."""

import math
from typing import NamedTuple

import numpy as np
from sklearn.metrics import log_loss

from ..data.cohort import Cohort
from ..privacy import count_people
from ..utils.statistics import compute_effective_size

_SHRINKAGE = 0.9
_OPTIMISM = 0.05
_PRECISION = 0.05
# Fraction of the maximum R squared. At zero, the required sample size would be infinite.
_MIN_RELATIVE_R_SQUARED = 0.05


class SampleSize(NamedTuple):
    people: int
    needed: int
    parameters: int


def compute_min_sample_size(parameter_count: int, prevalence: float, r_squared: float) -> int:
    """Return the largest sample size of Riley's three criteria. `r_squared` is Cox-Snell."""
    max_r_squared = 1 - (prevalence**prevalence * (1 - prevalence) ** (1 - prevalence)) ** 2
    r_squared = min(max(r_squared, _MIN_RELATIVE_R_SQUARED * max_r_squared), max_r_squared)
    shrinkages = _SHRINKAGE, r_squared / (r_squared + _OPTIMISM * max_r_squared)
    shrinkage_sizes = [
        parameter_count / ((shrinkage - 1) * math.log(1 - r_squared / shrinkage))
        for shrinkage in shrinkages
    ]
    return math.ceil(
        max(*shrinkage_sizes, (1.96 / _PRECISION) ** 2 * prevalence * (1 - prevalence))
    )


def assess_sample_size(
    train_cohort: Cohort, test_cohort: Cohort, recalibrated_risk: np.ndarray
) -> SampleSize:
    """Compare the size of `train_cohort` with Riley's minimum sample size.

    R squared is estimated from `recalibrated_risk`, the recalibrated held-out risks for
    `test_cohort`.
    """
    prevalence = test_cohort.prevalence
    null_loss, model_loss = (
        log_loss(test_cohort.is_bad, risk, sample_weight=test_cohort.weights)
        for risk in (np.full(len(test_cohort), prevalence), recalibrated_risk)
    )
    parameter_count = sum(
        max(len(field.values) - len(field.rare) - 1, 1) for field in train_cohort.inputs
    )
    required_count = compute_min_sample_size(
        parameter_count, prevalence, 1 - math.exp(2 * (model_loss - null_loss))
    )
    if train_cohort.sampling_weight is not None:
        # Information depends on the effective count of the rarer outcome, which weights change.
        is_rarer = train_cohort.is_bad == (prevalence < 0.5)
        weights = train_cohort.weights[is_rarer]
        equivalent_count = compute_effective_size(weights) / min(prevalence, 1 - prevalence)
        required_count = math.ceil(required_count * len(train_cohort) / equivalent_count)
    return SampleSize(
        count_people(train_cohort.person), int(float(f"{required_count:.2g}")), parameter_count
    )
