"""Tests of censored values, such as "<50", against evaluation at the values that they allow."""

import math
import operator
import random

import numpy as np
import pytest

from pocketcare import Field
from pocketcare.core.bounds import decode_bound, encode_bound, is_bound
from pocketcare.inputs import FALSE, NUMBER, TRUE, UNKNOWN, Expression

COMPARE = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
FIELDS = (Field("a", "number"), Field("b", "number", range=(0, 100)), Field("c", "integer"))
A, B, C = (["field", field.name] for field in FIELDS)


def test_encode_bound_round_trips_and_satisfies_itself():
    rng = random.Random(0)
    limits = [rng.randint(-9_999_999, 9_999_999) / 10 ** rng.randint(0, 12) for _ in range(3000)]
    for limit in [0.0, 1.0, -1.0, 64.0, 100.0, 0.001, 1e12, *limits]:
        assert not is_bound(limit)
        for symbol, compare in COMPARE.items():
            value = encode_bound(symbol, limit)
            assert decode_bound(value) == (symbol, limit)
            assert compare(value, limit)
            assert compare(np.float32(value), np.float32(limit))
            assert value == pytest.approx(limit, rel=1.01e-4)


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        ([A, 100.0, "<"], TRUE),
        ([A, 50.0, "<"], TRUE),
        ([A, 50.0, ">="], FALSE),
        ([A, 50.0, "=="], FALSE),
        ([A, 20.0, "<"], UNKNOWN),
        ([A, 49.999, "<"], UNKNOWN),
        ([A, "blank"], FALSE),
        ([A, 1000.0, "/", 0.05, "<"], TRUE),
        ([A, 20.0, "<", A, 100.0, "<", "or"], TRUE),
        ([A, 20.0, "<", 4.0, 3.0, "if", 3.0, ">="], TRUE),
        ([A, 20.0, "<", 4.0, 3.0, "if", 4.0, ">="], UNKNOWN),
        ([B, 0.0, ">="], TRUE),
        ([A, 0.0, ">="], UNKNOWN),
        ([C, 49.0, "<="], TRUE),
        ([A, 49.0, "<="], UNKNOWN),
    ],
)
def test_expression_decides_what_bound_allows(tokens, expected):
    assert Expression(tokens, FIELDS).evaluate_row([encode_bound("<", 50)] * 3) == expected


def test_numeric_result_is_a_bound_again():
    row = [encode_bound("<", 50), 4.0, math.nan]

    def evaluate_tokens(*tokens):
        return decode_bound(Expression(list(tokens), FIELDS, NUMBER).evaluate_row(row))

    assert evaluate_tokens(A, B, "/") == ("<", 12.5)
    assert evaluate_tokens(100.0, A, "-") == (">", 50)
    assert evaluate_tokens(A, 60.0, "max") == ("", 60)
    assert math.isnan(evaluate_tokens(A, C, "+")[1])


def draw_number_tokens(rng, depth):
    if not depth:
        return [rng.choice([A, B, C, float(rng.randint(-3, 6)), 0.5])]
    left, right, third = (draw_number_tokens(rng, rng.randrange(depth)) for _ in range(3))
    return rng.choice(
        [
            [*left, rng.choice(["negative", "abs", "log", "exp", "logistic"])],
            [*left, *right, rng.choice(["+", "-", "*", "/", "**", "min", "max"])],
            [*left, *right, rng.choice(["+", "-", "*", "/", "**", "min", "max"])],
            [*left, *right, rng.choice([*COMPARE, "=="]), *third, *left, "if"],
        ]
    )


def test_decided_comparison_holds_for_every_allowed_value():
    rng = random.Random(0)
    grid = np.arange(-48, 49) / 4
    decided_count = 0
    for _ in range(3000):
        row = []
        columns = []
        for field in FIELDS:
            symbol = rng.choice([*COMPARE, ""])
            limit = float(rng.randint(1 if field.name == "b" else -4, 6))
            values = grid[COMPARE.get(symbol, operator.eq)(grid, limit) & (grid >= field.range[0])]
            values = values[values % 1 == 0] if field.type == "integer" else values
            row.append(encode_bound(symbol, limit) if symbol else limit)
            columns.append(rng.choices(values.tolist(), k=40))
        tokens = [*draw_number_tokens(rng, 3), float(rng.randint(-3, 6)), rng.choice([*COMPARE])]
        expression = Expression(tokens, FIELDS)
        truth = expression.evaluate_row(row)
        assert expression.evaluate_batch(np.array([[1.0] * 3, row]))[1] == truth
        if truth != UNKNOWN:
            decided_count += 1
            assert 1 - truth not in expression.evaluate_batch(np.array(columns).T), (tokens, row)
    assert decided_count > 1000
