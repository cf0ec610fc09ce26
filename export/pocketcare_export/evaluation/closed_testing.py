"""Select the simplest recalibration by closed testing (Vergouwe et al., 2017)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.stats import f as f_distribution

from ..data.cohort import Cohort
from ..device_models.recalibration import CalibrationUpdate
from .cluster_variance import find_clusters

UPDATE_TYPES = ("none", "intercept", "slope")
_SIGNIFICANCE_LEVEL = 0.05
_MIN_RISK = 1e-6
_FINITE_DIFFERENCE_STEP = 1e-4
_PARAMETER_BOUNDS = [(-20, 20), (0.01, 10)]


class ClosedTestResult(NamedTuple):
    """Selected recalibration. `update_type` is one of `UPDATE_TYPES`.

    `standard_error` approximates the uncertainty that the update adds, in log-odds.
    """

    update_type: str
    update: CalibrationUpdate
    standard_error: float


def run_closed_test(
    cohort: Cohort, predict_updated_risk: Callable[[CalibrationUpdate], np.ndarray]
) -> ClosedTestResult:
    """Select the simplest calibration update that fits `cohort`, by likelihood-ratio tests.

    An intercept-and-slope update is tested against no update, then against an intercept only, at
    `_SIGNIFICANCE_LEVEL`. `predict_updated_risk` returns each row's risk under an update.
    """
    is_bad = cohort.is_bad
    weights = cohort.weights

    def compute_risk(parameters: np.ndarray) -> np.ndarray:
        return predict_updated_risk(CalibrationUpdate(*parameters)).clip(_MIN_RISK, 1 - _MIN_RISK)

    def compute_deviance(parameters: np.ndarray) -> float:
        risk_values = compute_risk(parameters)
        return -2 * float(weights @ np.log(np.where(is_bad, risk_values, 1 - risk_values)))

    def fit_parameters(initial_parameters: list[float]) -> np.ndarray:
        bounds = _PARAMETER_BOUNDS[: len(initial_parameters)]
        return minimize(
            lambda parameters: compute_deviance(parameters) / len(cohort),
            initial_parameters,
            bounds=bounds,
            tol=1e-12,
        ).x

    intercept = fit_parameters([0.0])
    full_parameters = fit_parameters([intercept[0], 1.0])
    design_effect = _compute_design_effect(cohort, compute_risk, full_parameters)
    risk_values = compute_risk(full_parameters)
    standard_error = float(np.sqrt(design_effect / (weights @ (risk_values * (1 - risk_values)))))
    degrees_of_freedom = find_clusters(cohort, weights).degrees_of_freedom
    for update_type, null_parameters in zip(UPDATE_TYPES, (np.zeros(0), intercept), strict=False):
        statistic = (
            compute_deviance(null_parameters) - compute_deviance(full_parameters)
        ) / design_effect
        parameter_count = 2 - len(null_parameters)
        p_value = f_distribution.sf(
            statistic / parameter_count, parameter_count, degrees_of_freedom
        )
        if p_value >= _SIGNIFICANCE_LEVEL:
            return ClosedTestResult(
                update_type,
                CalibrationUpdate(*null_parameters.tolist()),
                standard_error * len(null_parameters),
            )
    return ClosedTestResult(
        "slope", CalibrationUpdate(*full_parameters.tolist()), standard_error * np.sqrt(2)
    )


def _compute_design_effect(
    cohort: Cohort, compute_risk: Callable[[np.ndarray], np.ndarray], parameters: np.ndarray
) -> float:
    """Return the Rao-Scott correction for the likelihood-ratio statistic at `parameters`.

    It accounts for clusters, visits and weights, and is never below that for independent rows.
    """
    weights = cohort.weights
    clusters = find_clusters(cohort, weights)
    if len(clusters.shares) == len(cohort) and np.allclose(weights, 1):
        return 1.0
    risk_values = compute_risk(parameters)
    jacobian = np.column_stack(
        [
            (compute_risk(parameters + step) - risk_values) / _FINITE_DIFFERENCE_STEP
            for step in _FINITE_DIFFERENCE_STEP * np.eye(2)
        ]
    )
    weighted_jacobian = jacobian * (weights / (risk_values * (1 - risk_values)))[:, None]
    row_scores = np.array(
        [
            cohort.compute_influence(column * (cohort.is_bad - risk_values))
            for column in weighted_jacobian.T
        ]
    )
    cluster_scores = np.array([clusters.sum_influences(scores) for scores in row_scores])
    covariance = np.linalg.pinv(jacobian.T @ weighted_jacobian)
    return max(
        1e-6,
        *(
            float(np.trace(covariance @ scores @ scores.T)) / 2
            for scores in (row_scores, cluster_scores)
        ),
    )
