"""Test that array containers neither hide a blank nor move a value across a rule's threshold."""

import pickle

import numpy as np
import pandas as pd
import pytest

import pocketcare
from pocketcare import Field
from pocketcare.inputs import FALSE, TRUE, Expression, FieldEncoder, encode_column
from support.released import FIXTURES

TEMPERATURE = pocketcare.Field("temperature", "number")


@pytest.mark.parametrize("dtype", [float, np.float32, int, object, str])
def test_encode_column_reads_masked_cell_as_blank(dtype):
    values = np.ma.array(np.array([37, 38]).astype(dtype), mask=[True, False])
    np.testing.assert_array_equal(encode_column(FieldEncoder(TEMPERATURE), values), [np.nan, 38])


@pytest.mark.parametrize("dtype", ["float32", "Float32", pd.SparseDtype("float32")])
def test_encode_column_keeps_decimal_value_of_float32_beside_blank(dtype):
    values = pd.Series(np.array([39.1, np.nan], np.float32)).astype(dtype)
    np.testing.assert_array_equal(encode_column(FieldEncoder(TEMPERATURE), values), [39.1, np.nan])


@pytest.mark.parametrize("threshold", [39.1, 38.7, 0.3, -2.2])
@pytest.mark.parametrize(
    ("operation", "expected"),
    [(">=", TRUE), ("<=", TRUE), ("==", TRUE), ("<", FALSE), (">", FALSE)],
)
def test_widened_float32_equals_its_threshold(threshold, operation, expected):
    row = [float(np.float32(threshold))]
    assert row != [threshold]
    for operands in ([["field", "temperature"], threshold], [threshold, ["field", "temperature"]]):
        assert Expression([*operands, operation], [TEMPERATURE]).evaluate_row(row) == expected


@pytest.mark.parametrize(("threshold", "value"), [(39.1, np.nextafter(39.1, 0)), (37.500001, 37.5)])
def test_other_value_near_threshold_stays_on_its_side(threshold, value):
    expression = Expression([["field", "temperature"], threshold, ">="], [TEMPERATURE])
    assert expression.evaluate_row([float(value)]) == FALSE


@pytest.mark.parametrize("name", ["rules", "trees", "survival", "churn", "formula"])
def test_batch_results_are_picklable(name):
    model = pocketcare.load(FIXTURES.with_name("format-2") / f"{name}.pcare")
    rows = [*model.made_up_rows()[:5], {}]
    for results in (
        model.predict_many(rows, "collect"),
        model.explain_many(rows, errors="collect"),
    ):
        restored = pickle.loads(pickle.dumps(results))
        assert [restored[index] for index in range(5)] == [results[index] for index in range(5)]
        assert list(restored.errors) == [5]


@pytest.mark.parametrize("dtype", ["string[pyarrow]", pd.StringDtype("pyarrow", np.nan)])
def test_arrow_strings_are_encoded_like_a_list(dtype):
    encoder = FieldEncoder(Field("smoker", "category", values=("no", "yes")))
    answers = ["yes", None, " NO", "maybe", "yes"]
    np.testing.assert_array_equal(
        encode_column(encoder, pd.Series(answers, dtype=dtype)), [1, np.nan, 0, np.inf, 1]
    )
