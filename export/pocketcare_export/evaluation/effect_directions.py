"""Warn when the data or the model contradicts a field's declared `effect` or `change`."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from pocketcare import Field

from ..data.cohort import Cohort, Predictor
from ..data.columns import get_monotone_constraint
from ..data.design_matrix import DesignMatrix
from ..findings import Findings

_MAX_ROWS = 20_000
_MIN_RISK_DIFFERENCE = 0.002


def _get_expected_direction(field: Field) -> tuple[int, str]:
    """Return the expected sign of the effect of `field` on risk, and the spec key that sets it."""
    if field.effect:
        return get_monotone_constraint(field), f'effect = "{field.effect}"'
    sign = 0 if field.computed else {"down": 1, "up": -1}.get(field.change or "", 0)
    return sign, f'change = "{field.change}"'


def check_effect_directions(cohort: Cohort, predict: Predictor, findings: Findings) -> None:
    expected_effects = [
        (index, input_field, *_get_expected_direction(input_field))
        for index, input_field in enumerate(cohort.inputs)
        if _get_expected_direction(input_field)[0]
    ]
    if not expected_effects:
        return
    rng = np.random.default_rng(0)
    cohort = cohort.sample_rows(_MAX_ROWS)
    z_scores = _compute_adjusted_z_scores(
        cohort, [column_index for column_index, *_ in expected_effects]
    )
    for (column_index, field, sign, spec_key), z_score in zip(
        expected_effects, z_scores, strict=True
    ):
        direction_text = "lower" if sign > 0 else "higher"
        if sign * z_score < -2:
            findings.add_finding(
                "contrary_data",
                f"in the data, higher {field.name} goes with a {direction_text} risk, against {spec_key}. "
                "Look for confounding.",
            )
        if field.effect and {"down": 1, "up": -1}.get(field.change or "") == -sign:
            findings.add_finding(
                "useless_change",
                f'{field.name} has {spec_key}, so change = "{field.change}" can never help.',
            )
        risk_changes = sign * _sample_risk_changes(cohort, predict, column_index, rng)
        violation_rate = (
            float((risk_changes < -_MIN_RISK_DIFFERENCE).mean()) if len(risk_changes) else 0.0
        )
        if violation_rate > (0.01 if field.effect else 0.5):
            findings.add_finding(
                "contrary_model",
                f"in the model, higher {field.name} gives a {direction_text} risk for "
                f"{violation_rate:.0%} of people, "
                f"against {spec_key}.",
            )


def _compute_adjusted_z_scores(cohort: Cohort, column_indexes: list[int]) -> np.ndarray:
    """Return the Wald z-scores of `column_indexes` in a logistic regression on all fields."""
    design_matrix = DesignMatrix(cohort)
    standardized_columns = np.nan_to_num((cohort.x - design_matrix.center) / design_matrix.scale)[
        :, column_indexes
    ].clip(-5, 5)
    covariates = design_matrix(cohort.x)[:, ~np.isin(design_matrix.columns, column_indexes)]
    missing_indicators = np.isnan(cohort.x[:, column_indexes])
    x = np.column_stack(
        [standardized_columns, covariates, missing_indicators, np.ones(len(cohort))]
    )
    model = LogisticRegression(max_iter=1000, fit_intercept=False).fit(
        x, cohort.is_bad, cohort.weights
    )
    probabilities = model.predict_proba(x)[:, 1]
    covariance = np.linalg.inv(
        (x.T * (probabilities * (1 - probabilities))) @ x + np.eye(x.shape[1])
    )
    return (model.coef_[0] / np.sqrt(covariance.diagonal()))[: len(column_indexes)]


def _sample_risk_changes(
    cohort: Cohort, predict: Predictor, column_index: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample the change in risk when `column_index` increases and all other inputs are fixed.

    Each sample moves from the lower to the higher of two observed values.
    """
    observed_values = cohort.x[~np.isnan(cohort.x[:, column_index]), column_index]
    pairs = np.sort(rng.choice(observed_values, (20_000, 2)), 1)
    pairs = pairs[pairs[:, 0] < pairs[:, 1]][:500]
    if not len(pairs):
        return np.zeros(0)
    x = cohort.x[rng.integers(len(cohort), size=len(pairs))].repeat(2, 0)
    x[:, column_index] = pairs.ravel()
    return np.diff(cohort.compute_risk(predict(x)).reshape(-1, 2))[:, 0]
