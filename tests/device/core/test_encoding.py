import math
from collections import OrderedDict, defaultdict
from types import MappingProxyType

import numpy as np
import pytest

from device.core.assertions import assert_batch_invariant
from device.core.factories import MAX_ROWS
from device.core.oracles import encoding as oracle
from pocketcare.inputs.batches import EncodedBatch, encode_column
from pocketcare.inputs.fields import Field, FieldEncoder
from pocketcare.inputs.rows import RowEncoder

AXES = (
    Field("latitude", "number", optional=True, range=(-90, 90)),
    Field("longitude", "number", optional=True, range=(0, 360), wraps=True),
)
FIELDS = (
    Field("age", "integer", range=(0, 120), missing=("99", "-1")),
    Field("weight", "number", unit="kg", optional=True, range=(0.5, 200), fallback=60.0),
    Field("home", "place", optional=True, axes=AXES),
    Field("color", "category", optional=True, values=("red", "blue"), missing=("refused",)),
    Field("pulse", "number", optional=True, fallback=70.0, blank_learned=True),
    Field("rash", "number", optional=True, predictor=False),
)
ENCODER = RowEncoder(FIELDS, 1)
NUMBERS = [0, 1, -1, 2.5, 0.5, 99, 120, 121, -180, -180.5, 360, 1e15, 10**15, 10**40]
NUMBERS += [math.nextafter(0.5, 0), math.nextafter(120, 121), math.nan, math.inf, -math.inf]
ANSWERS = [*NUMBERS, *map(float, NUMBERS), *map(str, NUMBERS), *map(np.float64, NUMBERS)]
ANSWERS += [None, True, False, "", " 7 ", "99.0", "1e1", "1.2.3", "1-", "red", " Blue"]


def assert_encoded_equal(actual, expected):
    np.testing.assert_array_equal(actual, np.array(expected, float))


@pytest.mark.parametrize(
    "text", ["-0", "007", "5.", "-.5", "999999999999999", ".00000000000001", "9007199254740993"]
)
def test_plain_decimal_equals_float(text):
    assert FieldEncoder(Field("x", "number")).encode_value(text).hex() == float(text).hex()


def test_random_decimals_of_every_length_equal_float():
    rng = np.random.default_rng(0)
    texts = []
    for digits in rng.integers(10, size=(3000, 19)).astype(str).tolist():
        digits = digits[: rng.integers(1, 20)]
        digits.insert(rng.integers(len(digits) + 1), ".")
        texts.append("".join(["-" if rng.integers(2) else "", *digits]))
    actual_values = encode_column(FieldEncoder(Field("x", "number")), texts)
    assert actual_values.tolist() == list(map(float, texts))


@pytest.mark.parametrize("field", ENCODER.inputs, ids=lambda field: field.name)
def test_answers_match_oracle_in_every_container(field):
    indexes = np.random.default_rng(0).integers(len(ANSWERS), size=1000)
    answers = ANSWERS + [ANSWERS[index] for index in indexes]
    expected_values = [oracle.encode_answer(field, answer) for answer in answers]
    encoder = FieldEncoder(field)
    assert_encoded_equal(list(map(encoder.encode_value, answers)), expected_values)
    object_array = np.array(answers, object)
    for column in (answers, object_array, object_array.repeat(2)[::2]):
        for column_encoder in (encoder, FieldEncoder(field)):
            assert_encoded_equal(encode_column(column_encoder, column), expected_values)
    for column in (np.array(NUMBERS, float)[::-1], np.arange(-2, 125), np.array([True, False])):
        expected_values = [oracle.encode_answer(field, answer) for answer in column.tolist()]
        assert_encoded_equal(encode_column(encoder, column), expected_values)


def test_caches_are_correct_beyond_their_capacity():
    field = Field("code", "category", values=tuple(f"code{index}" for index in range(250)))
    answers = [" " * padding + value for padding in range(6) for value in field.values] * 2
    expected_values = [oracle.encode_answer(field, answer) for answer in answers]
    encoder = FieldEncoder(field)
    assert_encoded_equal(encode_column(encoder, answers), expected_values)
    assert_encoded_equal(list(map(encoder.encode_value, answers)), expected_values)


def test_cache_distinguishes_equal_answers_of_different_types():
    encoder = FieldEncoder(Field("code", "category", values=("2", "1", "true")))
    assert encode_column(encoder, [1, True, 1.0, "1", True, 1]).tolist() == [1, 2, 1, 1, 2, 1]


def test_unhashable_answer_is_rejected():
    assert FieldEncoder(FIELDS[0]).encode_value([1]) == math.inf


@pytest.fixture(scope="module")
def table():
    """Return rows of answers, their expected encoding, and a mask of the valid ones."""
    rng = np.random.default_rng(0)
    valid_answers = [30, "70.5", -1.5, -170, "blue", 80.0, 1]
    rows = []
    for _ in range(MAX_ROWS):
        answers = [
            answer if draw < 0.8 else None if draw < 0.95 else ANSWERS[rng.integers(len(ANSWERS))]
            for answer, draw in zip(valid_answers, rng.random(7), strict=True)
        ]
        if rng.random() < 0.3:
            answers[2:4] = [None, None]
        rows.append(dict(zip(ENCODER.column_indexes, answers, strict=True)))
    x = [list(map(oracle.encode_answer, ENCODER.inputs, row.values())) for row in rows]
    return rows, np.array(x), np.array([oracle.is_valid_row(FIELDS, 1, row) for row in x])


ROW_CONVERTERS = {
    "dict": dict,
    "subclass": OrderedDict,
    "defaultdict": lambda row: defaultdict(int, row),
    "mapping": MappingProxyType,
    "absent keys": lambda row: {key: value for key, value in row.items() if value is not None},
    "extra key": lambda row: row | {"visit_id": 3},
    "uppercase keys": lambda row: {key.upper(): value for key, value in row.items()},
}


@pytest.mark.parametrize("convert_row", ROW_CONVERTERS.values(), ids=ROW_CONVERTERS)
def test_rows_match_oracle(table, convert_row):
    rows, x, valid_mask = table
    for row, values, is_valid in zip(rows, x, valid_mask, strict=True):
        result = ENCODER.try_encode_row(convert_row(row))
        assert (result is not None) == is_valid, row
        if is_valid:
            expected_rows = [oracle.impute_row(ENCODER.inputs, values), values]
            assert np.array_equal(result, expected_rows, equal_nan=True), row


def test_batches_of_every_size_match_oracle(table):
    rows, x, valid_mask = table
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    for count in range(MAX_ROWS + 1):
        for source in (rows[:count], {name: column[:count] for name, column in columns.items()}):
            batch = EncodedBatch(ENCODER, source)
            mask = valid_mask[:count]
            assert np.array_equal(batch.rejected_mask, ~mask)
            assert np.array_equal(batch.unimputed_rows[mask], x[:count][mask], equal_nan=True)


def test_blank_rules_and_imputation_are_batch_invariant(table):
    _, x, _ = table
    assert_encoded_equal(
        ENCODER.impute_rows(x), [oracle.impute_row(ENCODER.inputs, row) for row in x]
    )
    assert_batch_invariant(ENCODER.impute_rows, x)
    assert_batch_invariant(ENCODER.find_invalid_rows, x)
