"""Test expressions against Python's `eval`, in scalar and batch form, and invalid syntax."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pocketcare
from pocketcare import BundleError, Field
from pocketcare.inputs.expressions import FALSE, NUMBER, TRUE, TRUTH, UNKNOWN, Expression
from pocketcare_export import SpecError
from pocketcare_export.spec.expressions import parse_expression
from support.factories import copy_bundle_with_version

FIELDS = (
    Field("a", "number"),
    Field("b", "number"),
    Field("signs/c", "integer"),
    Field("colour", "category", values=("red", "green", "blue")),
    Field("grade", "ordinal", values=("1", "2", "3")),
)
CONSTANTS = st.sampled_from(["0", "1", "2", "3", "0.5", "2.5"])


def create_template_strategy(templates, **operand_strategies):
    return st.builds(
        lambda template, **operands: f"({template.format(**operands)})",
        st.sampled_from(templates),
        **operand_strategies,
    )


def create_expression_strategies(depth):
    """Return strategies for numeric and boolean expressions nested up to `depth` levels."""
    numeric_strategy = CONSTANTS | st.sampled_from(["a", "b", "field('signs/c')"])
    boolean_strategy = st.sampled_from(
        [
            "(colour == 'red')",
            "('blue' != colour)",
            "(colour in ['red', 'blue'])",
            "(grade >= 2)",
            "(2 > grade)",
            "(grade not in (1, 3))",
            "True",
        ]
    )
    for _ in range(depth):
        operands = {
            "x": numeric_strategy,
            "y": numeric_strategy,
            "z": numeric_strategy,
            "p": boolean_strategy,
            "q": boolean_strategy,
            "r": boolean_strategy,
        }
        arithmetic_templates = [
            "{x} + {y}",
            "{x} - {y}",
            "{x} * {y}",
            "{x} / {y}",
            "{x} ** {y}",
            "-{x}",
            "abs({x})",
            "log({x})",
            "exp({x})",
            "logistic({x})",
            "min({x}, {y}, {z})",
            "max({x}, {y})",
            "{x} if {p} else {y}",
            "{x} * {p}",
        ]
        boolean_templates = [
            "{x} < {y}",
            "{x} >= {y}",
            "{x} == {y}",
            "{x} != {y}",
            "{x} < {y} <= {z}",
            "{x} > 1",
            "{x} in [1, {y}]",
            "not {p}",
            "{p} and {q}",
            "{p} or {q} or {r}",
            "{p} if {q} else {r}",
        ]
        numeric_strategy = numeric_strategy | create_template_strategy(
            arithmetic_templates, **operands
        )
        boolean_strategy = boolean_strategy | create_template_strategy(
            boolean_templates, **operands
        )
    return numeric_strategy, boolean_strategy


NUMERIC_EXPRESSIONS, BOOLEAN_EXPRESSIONS = create_expression_strategies(3)
CASES = st.tuples(NUMERIC_EXPRESSIONS, st.just(NUMBER)) | st.tuples(
    BOOLEAN_EXPRESSIONS, st.just(TRUTH)
)
GRID = [*itertools.product([-2.0, 0.0, 1.0, 2.5], [0.5, 1.0, 3.0], [0, 2], [0, 1, 2], [0, 1, 2])]


def compile_expression(text, kind=TRUTH):
    return Expression(parse_expression(text, FIELDS, "rule", kind), FIELDS, kind)


def evaluate_with_python(text, row):
    variables = {
        "a": row[0],
        "b": row[1],
        "field": lambda name: float(row[2]),
        "colour": FIELDS[3].values[row[3]],
        "grade": row[4] + 1,
    }
    functions = {"log": math.log, "exp": math.exp, "logistic": lambda x: 1 / (1 + math.exp(-x))}
    return eval(text, functions | variables)


@given(CASES)
def test_expression_matches_python_eval(case):
    text, kind = case
    expression = compile_expression(text, kind)
    for row in GRID[::5]:
        try:
            expected = evaluate_with_python(text, row)
        except ArithmeticError, ValueError, TypeError:
            continue
        result = expression.evaluate_row(list(row))
        if isinstance(expected, complex):
            continue
        # Python short-circuits `and` and `if`, so it can skip an undefined operand.
        if math.isnan(result) or (kind == TRUTH and result == UNKNOWN):
            assert any(operator in text for operator in ("/ ", "**", "log(", "exp"))
        else:
            assert result == pytest.approx(
                expected * (TRUE if kind == TRUTH else 1), rel=1e-9, abs=1e-12
            )


@given(CASES, st.integers(0, 100))
def test_batch_evaluation_matches_scalar_with_missing_values(case, seed):
    expression = compile_expression(*case)
    x = np.array(GRID[seed % 7 :: 7], float)
    x[np.random.default_rng(seed).random(x.shape) < 0.15] = np.nan
    np.testing.assert_allclose(
        expression.evaluate_batch(x),
        [expression.evaluate_row(row) for row in x.tolist()],
        1e-9,
        1e-12,
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a > 1", UNKNOWN),
        ("a != 1", UNKNOWN),
        ("not a > 1", UNKNOWN),
        ("colour != 'red'", UNKNOWN),
        ("a > 1 and b > 5", FALSE),
        ("a > 1 and b < 5", UNKNOWN),
        ("a > 1 or b < 5", TRUE),
        ("a > 1 or b > 5", UNKNOWN),
        ("min(a, b) < 5", UNKNOWN),
        ("max(b, a) > 0", UNKNOWN),
        ("a ** 0 == 1", UNKNOWN),
        ("(a > 1) + 1 > 0", UNKNOWN),
        ("(1 if a > 0 else 2) > 0", UNKNOWN),
        ("1 / (b - 2) > 0", UNKNOWN),
        ("log(-b) < 0", UNKNOWN),
        ("blank(a) and blank(colour) and not blank(b)", TRUE),
        ("not blank(a) and a > 1", FALSE),
    ],
)
def test_missing_value_follows_three_valued_logic(text, expected):
    assert compile_expression(text).evaluate_row([math.nan, 2.0, 0, math.nan, 0]) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').system('true') > 0", "is not part of the language"),
        ("open('x') > 0", "no function 'open'"),
        ("a.real > 0", "a.real is not part"),
        ("[a][0] > 0", r"\[a\]\[0\] is not part"),
        ("(lambda: 1) > 0", "lambda: 1 is not part"),
        ("a % 2 == 0", "a % 2 is not part"),
        ("(a > 1) & (b > 1)", "write `and`"),
        ("a is None", "blank"),
        ("a = 1", "Compare with =="),
        ("aa > 1", "no feature 'aa': did you mean 'a'"),
        ("colour == red", "value in quotes"),
        ("colour == 'gren'", "did you mean 'green'"),
        ("colour > 'red'", "has no order"),
        ("colour", "colour is a category"),
        ("2 * grade > 1", "grade is a category"),
        ("a == 'red'", "only be compared with a category"),
        ("a + 1", "where a condition is needed"),
        ("a > 1e999", "not part"),
        ("min(a) > 0", "two numbers or more"),
        pytest.param("a" + " + a" * 150 + " > 0", "nested more than 100 deep", id="deep"),
        pytest.param("-" * 5000 + "a > 0", "nested too deep", id="very deep"),
        pytest.param(" or ".join(["a>1"] * 900), "2000 steps", id="long"),
        pytest.param("a > 1" + " " * 20_000, "10,000 characters", id="very long"),
        pytest.param("(0<" * 60 + "a" + "<1)" * 60, "2000 steps", id="doubling"),
    ],
)
def test_parse_expression_rejects_unsupported_syntax(text, message):
    with pytest.raises(SpecError, match=f"rule cannot be used: .*{message}"):
        compile_expression(text)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([["field", "age"], "eval"], "'eval' is not an operation"),
        ([["field", "height"], 1.0, ">"], "height.* is not a number, a field"),
        ([["is", "smoker", ["maybe"]]], "inconsistent"),
        ([["field", "age"], 10**400, ">"], "is not a number"),
        ([["field", "age"], "and"], "'and' needs truth and truth"),
        ([["field", "age"]], "must give one truth"),
        ([], "1 to 2000 steps"),
        ([["field", "age"], *["abs"] * 200, "blank"], "nested more than 100"),
        ([1.0] * 5000, "1 to 2000 steps"),
    ],
)
@pytest.mark.parametrize("section", ["danger", "checks", "treatments"])
def test_load_rejects_malformed_expression(trees_path, tmp_path, steps, message, section):
    text = {"en": "text"}
    rule = {"steps": steps, "text": "", "say": text}
    if section == "treatments":
        rule = {
            "name": "",
            "text": "",
            "label": text,
            "source": text,
            "when": steps,
            "risk_ratio": 0.5,
            "changes": {},
            "acts_on": [],
            "excludes": [],
        }
    with pytest.raises(BundleError, match=message):
        pocketcare.load(copy_bundle_with_version(trees_path, tmp_path, 1, **{section: [rule]}))
