"""Fuzz expressions with a grammar that includes forbidden syntax, and with text corruption."""

import json
import math
from functools import cache
from pathlib import Path

import numpy as np

import pocketcare
from fuzz.data_provider import TEMP_DIRECTORY
from pocketcare.bundle.archive import read_members
from pocketcare.inputs.expressions import NUMBER, TRUTH, Expression
from pocketcare_export import SpecError
from pocketcare_export.spec.expressions import parse_expression
from support.factories import build_test_bundle

ACTION_KEYS = {"change": "down", "safe": [110, 140]}
SPEC = {
    "name": "made-up-score",
    "teacher": "score",
    "outcome": {"label": "a made-up outcome", "threshold": 0.3},
    "features": {
        "age": {"type": "integer", "range": [0, 110]},
        "bp/upper": {"type": "number", "range": [50, 300], "effect": "raises"} | ACTION_KEYS,
        "smoker": {"type": "category", "values": ["no", "yes"]},
        "pain": {"type": "ordinal", "values": ["none", "mild", "bad"], "predictor": False},
    },
    "score": {
        "source": "made up",
        "risk": "logistic(-4 + 0.04 * age + 0.7 * (smoker == 'yes') + pressure)",
        "let": {"pressure": "2 * log(field('bp/upper') / 120) if age > 18 else 0"},
    },
    "danger": [{"when": "field('bp/upper') >= 200 or pain > 'mild'", "say": "Refer."}],
    "checks": [{"require": "age > 10 or smoker in ['no']", "say": "Is the age right?"}],
    "treatments": {
        "tablet": {
            "label": "Tablet",
            "when": "age >= 40 and not blank(pain)",
            "changes": {"bp/upper": "max(110, 0.9 * field('bp/upper'))"},
            "source": "made up",
        }
    },
}
ANSWER_ROWS = [
    {"age": 70, "bp/upper": 170, "smoker": "yes", "pain": "none"},
    {"age": 30, "bp/upper": 115, "smoker": "no", "pain": "bad"},
    {"age": 5, "bp/upper": 90, "smoker": "yes"},
]
# The same four features, encoded as expression inputs.
ENCODED_ROWS = np.array([[70, 170.5, 1, 0], [0, -3, 0, 2], [np.nan, 1e9, np.nan, 1], [np.nan] * 4])

NUMBER_TERMINALS = ["age", "field('bp/upper')", "0", "1", "-2.5", "1e299", "5e-324"]
BOOLEAN_TERMINALS = [
    "smoker == 'yes'",
    "pain >= 'mild'",
    "'no' != smoker",
    "pain in ['none', 'bad']",
    "True",
]
FORBIDDEN_SYNTAX = [
    "smoker",
    "'x'",
    "None",
    "1e999",
    "9" * 5000,
    "2j",
    "b''",
    "f'{age}'",
    "[]",
    "...",
]
FORBIDDEN_SYNTAX += [
    "age.real",
    "age[0]",
    "min(*age)",
    "abs(x=1)",
    "(a := 1)",
    "lambda: 1",
    "pain < [1]",
]
# In a production, # is a numeric nonterminal and ? is a boolean nonterminal.
PRODUCTIONS = {
    "#": [
        *(f"# {operator} #" for operator in ("+", "-", "*", "/", "**")),
        *(f"{name}(#)" for name in ("log", "exp", "logistic", "abs", "-")),
        *("min(#, #)", "max(#, #, #)", "# if ? else #", "?"),
    ],
    "?": [
        *(f"# {operator} #" for operator in ("<", "<=", ">", ">=", "==", "!=")),
        *("? and ?", "? or ?", "not ?", "# < # <= #", "# in [#, #]", "blank(#)", "? if ? else ?"),
    ],
}
# numpy and math may round these differently, and a comparison can amplify that without bound.
INEXACT_OPERATIONS = ("log", "exp", "logistic", "**")


@cache
def _build_score_bundle():
    return build_test_bundle(Path(TEMP_DIRECTORY.name), SPEC, None)[0]


@cache
def read_score_bundle_members():
    return read_members(_build_score_bundle())


@cache
def _load_fields():
    return pocketcare.load(_build_score_bundle()).fields


def _generate_expression(provider, nonterminal, depth):
    branch = provider.consume_int(32, 1)
    if branch == 31:
        return provider.pick_value(FORBIDDEN_SYNTAX)
    if branch < 8 or not depth:
        return provider.pick_value(NUMBER_TERMINALS if nonterminal == "#" else BOOLEAN_TERMINALS)
    production = provider.pick_value(PRODUCTIONS[nonterminal])
    return "".join(
        f"({_generate_expression(provider, symbol, depth - 1)})"
        if symbol in PRODUCTIONS
        else symbol
        for symbol in production
    )


def fuzz_expression_text(provider):
    """Check that an expression is rejected, or serializes and gives equal row and batch results."""
    kind, nonterminal = provider.pick_value([(TRUTH, "?"), (NUMBER, "#")])
    mutation_type = provider.consume_int(8, 1)
    text = _generate_expression(provider, nonterminal, 1 + provider.consume_int(4, 1))
    if mutation_type == 6:
        text = provider.splice_bytes(text.encode()).decode(errors="surrogateescape")
    elif mutation_type == 7:
        text = (
            provider.pick_value(["-", "not ", "age + ", "age if True else "])
            * provider.consume_int(3000)
            + text
        )
    fields = _load_fields()
    try:
        steps = parse_expression(text, fields, "when", kind)
    except SpecError:
        return
    restored_expression = Expression(json.loads(json.dumps(steps, allow_nan=False)), fields, kind)
    for row, batch_result in zip(
        ENCODED_ROWS.tolist(), restored_expression.evaluate_batch(ENCODED_ROWS), strict=True
    ):
        row_result = restored_expression.evaluate_row(row)
        is_same = row_result == batch_result or (
            math.isnan(row_result) and math.isnan(batch_result)
        )
        assert is_same or any(step in INEXACT_OPERATIONS for step in steps), (
            text,
            row,
            row_result,
            batch_result,
        )
