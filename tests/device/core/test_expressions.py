import numpy as np
import pytest

from device.core.assertions import assert_batch_invariant
from device.core.factories import (
    MAX_ROWS,
    NON_FINITE_VALUES,
    compile_instructions,
    make_expression,
)
from device.core.oracles.expressions import evaluate_expression, evaluate_formula
from pocketcare.core.expressions import Program
from pocketcare.core.models import FormulaKernel

VALUES = [0.0, 1.0, 2.0, 3.0, -1.0, 0.5, np.nextafter(1, 2), -2.5, 1e200, *NON_FINITE_VALUES]


@pytest.mark.parametrize("is_truth", [False, True])
@pytest.mark.parametrize("depth", [1, 2, 4])
def test_program_matches_oracle(is_truth, depth):
    rng = np.random.default_rng(depth)
    for _ in range(100):
        expression = make_expression(rng, 3, is_truth, depth)
        program = Program(compile_instructions(expression), 3)
        rows = rng.choice(VALUES, (40, 3)).tolist()
        values = [evaluate_expression(expression, row) for row in rows]
        unknown_value = 0.5 if is_truth else np.nan
        expected_values = [unknown_value if value is None else value for value in values]
        for actual_values in (program.evaluate_batch(rows), list(map(program.evaluate_row, rows))):
            assert np.array_equal(actual_values, expected_values, equal_nan=True), expression


@pytest.mark.parametrize("seed", range(5))
def test_program_is_batch_invariant(seed):
    rng = np.random.default_rng(seed)
    program = Program(compile_instructions(make_expression(rng, 3, depth=6)), 3)

    def evaluate_batch(x):
        # The sign of a NaN is unspecified.
        return np.nan_to_num(program.evaluate_batch(x), nan=-7)

    assert_batch_invariant(evaluate_batch, rng.choice(VALUES, (MAX_ROWS, 3)))


@pytest.mark.parametrize("seed", range(12))
def test_formula_matches_oracle(seed):
    rng = np.random.default_rng(seed)
    expressions = [make_expression(rng, 3 + index, depth=2) for index in range(seed % 4)]
    last_column = 2 + len(expressions)
    expressions.append(
        ("*", ("field", last_column), ("logistic", make_expression(rng, 3, depth=1)))
    )
    programs = [
        Program(compile_instructions(expression), 3 + index)
        for index, expression in enumerate(expressions)
    ]
    model = FormulaKernel(programs, 3)
    x = rng.choice(VALUES, (MAX_ROWS, 3))
    risks = [evaluate_formula(expressions, row) for row in x.tolist()]
    assert model.find_undefined_risks(x).tolist() == [risk is None for risk in risks]
    expected_scores = [[0, 1] if risk is None else [1 - risk, risk] for risk in risks]
    assert model.score_batch(x).tolist() == expected_scores
    assert_batch_invariant(model.score_batch, x)


def test_formula_clips_only_rounding_error():
    model = FormulaKernel([Program([("field", 0, [])], 1)], 1)
    x = np.array([[-2e-6], [-1e-6], [0.3], [1 + 1e-6], [1 + 2e-6]])
    assert model.score_batch(x)[:, 1].tolist() == [1, 0, 0.3, 1, 1]
    assert model.find_undefined_risks(x).tolist() == [True, False, False, False, True]
