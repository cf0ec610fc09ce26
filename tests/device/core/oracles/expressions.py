"""Evaluate a syntax tree recursively. An undefined number and an unknown truth value are None."""

import math
import operator

_FUNCTIONS = {
    "negative": operator.neg,
    "abs": abs,
    "logistic": lambda value: (1 + math.tanh(value / 2)) / 2,
    "not": operator.not_,
    "number": float,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "min": min,
    "max": max,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
}
# These are undefined unless their result is finite.
_PARTIAL_FUNCTIONS = {"log": math.log, "exp": math.exp, "/": operator.truediv, "**": math.pow}


def evaluate_expression(expression, row):
    """Return a float, a bool or None for `row`, a list of floats."""
    name, *operands = expression
    if name == "constant":
        return operands[0]
    if name in ("field", "is"):
        value = row[operands[0]]
        return None if math.isnan(value) else value if name == "field" else value in operands[1]
    values = [evaluate_expression(operand, row) for operand in operands]
    if name == "blank":
        return values[0] is None
    if name == "if":
        return None if values[0] is None else values[1] if values[0] else values[2]
    if name in ("and", "or"):
        deciding_value = name == "or"
        if deciding_value in values:
            return deciding_value
        return None if None in values else not deciding_value
    if None in values or (name == "**" and not all(map(math.isfinite, values))):
        return None
    if name in _FUNCTIONS:
        result = _FUNCTIONS[name](*values)
        return None if math.isnan(result) else result
    try:
        result = _PARTIAL_FUNCTIONS[name](*values)
    except (ArithmeticError, ValueError):
        return None
    return result if math.isfinite(result) else None


def evaluate_formula(expressions, row):
    """Return the risk, which is the last of `expressions`, or None if it is undefined."""
    row = list(row)
    for expression in expressions:
        value = evaluate_expression(expression, row)
        row.append(math.nan if value is None else value)
    return min(max(row[-1], 0), 1) if -1e-6 <= row[-1] <= 1 + 1e-6 else None
