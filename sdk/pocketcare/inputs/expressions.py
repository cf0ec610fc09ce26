"""Type-check and compile the expressions of formulas, danger signs, checks and treatments.

The export package parses them. A bundle stores each syntax tree as postfix tokens: a number,
["field", name], ["is", name, categories], or the name of an operation on the preceding values.
"""

from __future__ import annotations

import math
from array import array
from collections.abc import Sequence
from typing import Any

from ..core.expressions import Program
from .fields import Field

FALSE = 0.0
UNKNOWN = 0.5
TRUE = 1.0
NUMBER = "number"
TRUTH = "truth"
MAX_STEPS = 2000
MAX_DEPTH = 100
COMPARISONS = ("<", "<=", ">", ">=", "==")

PostfixTokens = list[Any]

# The operand types and the result type of each operation.
_SIGNATURES: dict[str, tuple[tuple[str, ...], str]] = {
    **dict.fromkeys(("+", "-", "*", "/", "**", "min", "max"), ((NUMBER, NUMBER), NUMBER)),
    **dict.fromkeys(("negative", "abs", "log", "exp", "logistic"), ((NUMBER,), NUMBER)),
    **dict.fromkeys(COMPARISONS, ((NUMBER, NUMBER), TRUTH)),
    **dict.fromkeys(("and", "or"), ((TRUTH, TRUTH), TRUTH)),
    "blank": ((NUMBER,), TRUTH),
    "not": ((TRUTH,), TRUTH),
    "number": ((TRUTH,), NUMBER),
    "if": ((TRUTH, NUMBER, NUMBER), NUMBER),
}


def count_operands(token: Any) -> int:
    return len(_SIGNATURES[token][0]) if type(token) is str else 0


class Expression(Program):
    """A compiled postfix expression over `input_fields`; malformed `tokens` raise ValueError.

    `columns` has the indexes of the fields that it reads.
    """

    def __init__(
        self, tokens: PostfixTokens, input_fields: Sequence[Field], result_type: str = TRUTH
    ) -> None:
        if not 0 < len(tokens) <= MAX_STEPS:
            raise ValueError(f"an expression must have 1 to {MAX_STEPS} steps")
        column_indexes = {field.name: index for index, field in enumerate(input_fields)}
        instructions = [_compile_token(token, input_fields, column_indexes) for token in tokens]
        _check_types(tokens, result_type)
        _alias_float32_thresholds(instructions)
        self.columns = list(
            dict.fromkeys(column_indexes[token[1]] for token in tokens if type(token) is list)
        )
        super().__init__(instructions, max(self.columns, default=-1) + 1)


def _compile_token(
    token: Any, input_fields: Sequence[Field], column_indexes: dict[str, int]
) -> tuple[str, int, list[float]]:
    match token:
        case str():
            if token not in _SIGNATURES:
                raise ValueError(f"{token[:40]!r} is not an operation")
            return token, 0, []
        case float() if math.isfinite(token):
            return "constant", 0, [token]
        case ["field", str(name)] if name in column_indexes:
            field = input_fields[column_indexes[name]]
            return "field", column_indexes[name], [*field.range, float(field.type == "integer")]
        case ["is", str(name), list(values)] if name in column_indexes:
            categories = input_fields[column_indexes[name]].values
            return "is", column_indexes[name], list(set(map(categories.index, values)))
    raise ValueError(f"{str(token)[:60]} is not a number, a field or an operation")


def find_float32_alias(threshold: float) -> float | None:
    """Return the float32 that stands for the short decimal `threshold`, if they differ.

    pandas widens a float32 39.1 to 39.099998474121094, which must still satisfy `>= 39.1`.
    """
    alias = array("f", [threshold])[0]
    is_alias = alias != threshold == float(f"{alias:.6g}") and not alias.is_integer()
    return alias if is_alias else None


def _alias_float32_thresholds(instructions: list[tuple[str, int, list[float]]]) -> None:
    """Where `instructions` compare a field with a constant, read the constant's alias as itself."""
    for index, (operation, _, _) in enumerate(instructions):
        operands = instructions[index - 2 : index] if operation in COMPARISONS else []
        constants = {kind: values for kind, _, values in operands}
        if constants.keys() == {"field", "constant"}:
            (threshold,) = constants["constant"]
            if (alias := find_float32_alias(threshold)) is not None:
                constants["field"] += alias, threshold


def _check_types(tokens: PostfixTokens, expected_type: str) -> None:
    types: list[str] = []
    depths: list[int] = []
    for token in tokens:
        if type(token) is not str:
            types.append(TRUTH if type(token) is list and token[0] == "is" else NUMBER)
            depths.append(1)
            continue
        operand_types, result_type = _SIGNATURES[token]
        operands = slice(-len(operand_types), None)
        if tuple(types[operands]) != operand_types:
            raise ValueError(f"{token!r} needs {' and '.join(operand_types)}")
        types[operands] = [result_type]
        depths[operands] = [1 + max(depths[operands])]
        if depths[-1] > MAX_DEPTH:
            raise ValueError(f"an expression is nested more than {MAX_DEPTH} deep")
    if types != [expected_type]:
        raise ValueError(f"an expression must give one {expected_type}")
