"""Test the derivation kernel against plain Python arithmetic, for one row and for blocks."""

import math

import numpy as np
import pytest

from pocketcare import Field
from pocketcare.inputs.derivation import Derivation

FIELDS = (
    Field("first", "number"),
    Field("second", "number"),
    Field("ratio", "number", range=(-5, 5), derived=True),
    Field("whole", "integer", derived=True),
)
FORMULAS = [
    {"name": "ratio", "steps": [["field", "first"], ["field", "second"], "/"]},
    {"name": "whole", "steps": [["field", "ratio"], 3.0, "*"]},
]


def derive_expected(first, second):
    if math.isnan(first) or math.isnan(second):
        return [math.nan, math.nan]
    if second == 0 or abs(first / second) > 5:
        return [math.inf, math.inf]
    return [first / second, math.floor(3 * first / second)]


@pytest.mark.parametrize("row_count", [1, 128, 300])
def test_derived_columns_match_oracle(row_count):
    rng = np.random.default_rng(row_count)
    rows = np.zeros((row_count, len(FIELDS)))
    rows[:, 0] = rng.choice([*range(-12, 13), math.nan], row_count)
    rows[:, 1] = rng.choice([-8, -2, 0, 1, 4, 5, math.nan], row_count)
    expected = [derive_expected(*row[:2]) for row in rows]
    derivation = Derivation(FIELDS, FORMULAS)
    np.testing.assert_allclose(derivation.derive_rows(rows, True)[:, 2:], expected)
    np.testing.assert_allclose(
        [derivation.derive_row(row, True)[2:] for row in rows.tolist()], expected
    )


def test_derivation_rejects_formula_that_reads_a_later_one():
    with pytest.raises(ValueError, match="earlier derived"):
        Derivation(FIELDS, FORMULAS[::-1])
