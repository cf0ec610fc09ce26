"""Validate a published score without patient data."""

import numpy as np

from pocketcare.core import RISK_TOLERANCE
from pocketcare.inference import FormulaModel
from pocketcare.inputs import RowEncoder

from ....errors import CheckError
from ....findings import Findings
from ....spec.score import ScoreSettings
from .declarations import encode_answers

_SEARCH_ROW_COUNT = 500


def check_examples(
    score_settings: ScoreSettings, formula: FormulaModel, encoder: RowEncoder
) -> list[float]:
    """Return the risk that `formula` gives for each of `score_settings.examples`.

    Raise CheckError if one differs from the expected risk by more than its tolerance.
    """
    risks = []
    for index, example in enumerate(score_settings.examples):
        key = f"score.examples.{index}"
        expression_values = formula.evaluate_expressions(
            np.array([encode_answers(encoder, example.answers, key)], float)
        )[0]
        if not abs(expression_values[-1] - float(example.probability)) <= example.tolerance + 1e-12:
            raise CheckError(
                f"{key} should give {example.risk}, and the formula gives {expression_values[-1]:.5g}"
                f"{_format_bindings(score_settings, expression_values)}. Check each coefficient, "
                "sign and unit against the paper"
            )
        risks.append(float(expression_values[-1]))
    return risks


def check_risk_range(
    score_settings: ScoreSettings, formula: FormulaModel, encoder: RowEncoder, x: np.ndarray
) -> None:
    x = np.concatenate([x, [_find_extreme_row(formula, x, direction) for direction in (1, -1)]])
    invalid_rows = x[formula.find_undefined_risks(x)]
    if not len(invalid_rows):
        return
    row = invalid_rows[np.isnan(invalid_rows).sum(1).argmin()]
    expression_values = formula.evaluate_expressions(row[None])[0]
    hint = (
        "Say what a blank counts as, as in `0 if blank(x) else x`, or make the answer required"
        if np.isnan(row).any()
        else "Correct the formula, narrow a range, or limit a value with min and max"
    )
    raise CheckError(
        f"score.risk must be from 0 to 1, and is {_format_value(expression_values[-1])} for "
        f"{encoder.decode_row(row.tolist())}{_format_bindings(score_settings, expression_values)}. {hint}"
    )


def _find_extreme_row(formula: FormulaModel, x: np.ndarray, direction: int) -> np.ndarray:
    """Maximize `direction * risk` by coordinate ascent from the most extreme sampled row of `x`.

    Random sampling alone rarely reaches the corners of the input space.
    """

    def select_extreme_row(rows: np.ndarray) -> np.ndarray:
        return rows[
            np.nan_to_num(
                direction * formula.evaluate_expressions(rows)[:, -1], nan=np.inf
            ).argmax()
        ]

    sample_rows = x[:: len(x) // _SEARCH_ROW_COUNT]
    row = select_extreme_row(sample_rows)
    for column in [*range(x.shape[1])] * 2:
        rows = np.tile(row, (1 + len(sample_rows), 1))
        rows[1:, column] = sample_rows[:, column]
        row = select_extreme_row(rows)
    return row


def check_declared_effects(
    formula: FormulaModel, encoder: RowEncoder, x: np.ndarray, findings: Findings
) -> None:
    """Add a finding for each field whose declared `effect` the formula violates on `x`.

    A published formula is exported unchanged, so a monotone constraint can be checked but not
    enforced.
    """
    risk = formula.score_batch(x)[:, 1]
    for column, field in enumerate(encoder.inputs):
        if field.effect:
            perturbed_rows = x.copy()
            perturbed_rows[:, column] = np.roll(x[:, column], 1)
            direction = np.sign(perturbed_rows[:, column] - x[:, column])
            risk_change = (formula.score_batch(perturbed_rows)[:, 1] - risk) * direction
            if (risk_change * (1 if field.effect == "raises" else -1) < -RISK_TOLERANCE).any():
                findings.add_finding(
                    "contrary_model",
                    f"the spec says that {field.name} {field.effect} the risk, but for some people "
                    "in the declared ranges the formula has it the other way.",
                )


def _format_value(value: float) -> str:
    return "undefined" if np.isnan(value) else f"{value:.5g}"


def _format_bindings(score_settings: ScoreSettings, expression_values: np.ndarray) -> str:
    bindings = zip(
        score_settings.let, expression_values[-1 - len(score_settings.let) : -1], strict=True
    )
    text = ", ".join(f"{name} = {_format_value(value)}" for name, value in bindings)
    return f", where {text}" if text else ""
