"""Lower a formula to a computation graph.

Runtimes handle NaN differently, so no value holds one: a separate mask marks unknown rows. Runtimes
also use float32, so each value's constant offset is kept in float64 until it is needed. The large
terms of a Cox equation then cancel at export time, not on the device.
"""

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from pocketcare import Field
from pocketcare.bundle import StoredModel
from pocketcare.core import RISK_TOLERANCE
from pocketcare.inputs import COMPARISONS, NUMBER, Expression, PostfixTokens

from ..device_models.expression_tree import ExpressionTree, build_expression_tree
from ..device_models.graph import Graph, Value

_MIN_MAGNITUDE = 1e-37
_MAX_MAGNITUDE = 1e37
_MAX_EXPONENT = 85.0
_MAX_UNROLLED_POWER = 16


class _Term(NamedTuple):
    """The value `offset + variable`. A boolean is 1 or 0.

    `log_scale` is a typical magnitude, by which the value is divided before a logarithm.
    """

    offset: float = 0.0
    variable: Value | None = None
    unknown_mask: Value | None = None
    log_scale: float = 1.0
    # Whether `variable` is small relative to `offset`, as in a multiple of a logarithm.
    is_centered: bool = False


def lower_formula(
    graph: Graph, x: Value, model_description: StoredModel, fields: tuple[Field, ...]
) -> Value:
    """Add the formula in `model_description` to `graph`, and return the scores [1 - risk, risk].

    The risk is 1 where it is undefined or a required input in `x` is missing.
    """
    lowering = _FormulaLowering(graph, x, fields)
    for part in model_description["let"]:
        lowering.terms_by_name[part["name"]] = lowering.lower_tree(
            build_expression_tree(part["steps"])
        )
    term = lowering.lower_tree(build_expression_tree(model_description["risk"]))
    risk = lowering.materialize_term(term)
    failures = [
        lowering.invert_mask(lowering.emit_greater_equal(risk, -RISK_TOLERANCE)),
        lowering.invert_mask(lowering.emit_less_equal(risk, 1 + RISK_TOLERANCE)),
        graph.add_dense_layer(
            lowering.missing_mask, np.array([[not field.optional] for field in fields], float)
        ),
    ]
    failure_mask = lowering.merge_masks(term.unknown_mask, *failures)
    assert failure_mask is not None
    risk = graph.add_elementwise_op(
        "min",
        graph.add_binary_op("max", graph.add_elementwise_op("fill_blank", risk, 1), failure_mask),
        1,
    )
    return graph.add_concat(lowering.invert_mask(risk), risk)


class _FormulaLowering:
    def __init__(self, graph: Graph, x: Value, fields: tuple[Field, ...]) -> None:
        self._graph = graph
        self._fields = {field.name: field for field in fields}
        self.missing_mask = self.invert_mask(self.emit_greater_equal(x, -_MAX_MAGNITUDE))
        filled_inputs = graph.add_elementwise_op("fill_blank", x, np.zeros(x.width))
        self._zero = graph.add_elementwise_op("mul", graph.add_gather(self.missing_mask, [0]), 0)
        self.terms_by_name = {
            field.name: _Term(
                0.0,
                graph.add_gather(filled_inputs, [column]),
                graph.add_gather(self.missing_mask, [column]) if field.optional else None,
                1.0 if field.values else max(sum(field.range) / 2, 0) or 1.0,
            )
            for column, field in enumerate(fields)
        }
        self._term_cache: dict[str, _Term] = {}

    def lower_tree(self, tree: ExpressionTree) -> _Term:
        """Lower `tree` to a term, with common subexpression elimination."""
        if (key := repr(tree)) not in self._term_cache:
            self._term_cache[key] = self._lower_token(
                tree.step, [self.lower_tree(operand) for operand in tree.operands]
            )
        return self._term_cache[key]

    def _lower_token(self, token: Any, operands: list[_Term]) -> _Term:
        match token:
            case float():
                return _Term(token)
            case ["field", name]:
                return self.terms_by_name[name]
            case ["is", name, values]:
                code = self.terms_by_name[name]
                codes = map(self._fields[name].values.index, values)
                matches = [
                    self._lower_comparison("==", code, _Term(float(category_code)))
                    for category_code in codes
                ]
                return _Term(0.0, self.merge_masks(*matches), code.unknown_mask)
            case "number":
                return operands[0]
            case "blank":
                return _Term(0.0, operands[0].unknown_mask)
            case "and" | "or":
                return self._lower_boolean_operator(token, *operands)
            case "if":
                return self._lower_conditional(*operands)
        result = self._lower_operator(token, operands)
        unknown_mask = self.merge_masks(
            result.unknown_mask, *(term.unknown_mask for term in operands)
        )
        return result._replace(unknown_mask=unknown_mask)

    def _lower_operator(self, operator: str, operands: list[_Term]) -> _Term:
        graph = self._graph
        left_term = operands[0]
        right_term = operands[-1]
        if operator in COMPARISONS:
            return _Term(0.0, self._lower_comparison(operator, left_term, right_term))
        if operator == "not":
            return _Term(0.0, self.invert_mask(self.materialize_term(left_term)))
        if not any(term.variable for term in operands):
            tokens: PostfixTokens = [*(term.offset for term in operands), operator]
            constant = Expression(tokens, (), NUMBER).evaluate_row([])
            return _Term(constant) if math.isfinite(constant) else self._create_unknown_term()
        match operator:
            case "+":
                return self._add_terms(left_term, right_term)
            case "-":
                return self._add_terms(left_term, self._scale_term(right_term, -1))
            case "negative":
                return self._scale_term(left_term, -1)
            case "*":
                return self._multiply_terms(left_term, right_term)
            case "/":
                return self._divide_terms(left_term, right_term)
            case "**":
                return self._lower_power(left_term, right_term)
            case "log":
                return self._lower_log(left_term)
            case "exp":
                return self._lower_exp(left_term)
            case "abs":
                value = self.materialize_term(left_term)
                return _Term(
                    0.0,
                    graph.add_binary_op("max", value, graph.add_elementwise_op("mul", value, -1)),
                )
            case "logistic":
                negative_exp = self.materialize_term(
                    self._lower_exp(self._scale_term(left_term, -1))
                )
                numerator = self.materialize_term(_Term(1.0))
                return _Term(
                    0.0,
                    graph.add_binary_op(
                        "div", numerator, graph.add_elementwise_op("add", negative_exp, 1)
                    ),
                )
        return _Term(
            0.0,
            graph.add_binary_op(
                operator, self.materialize_term(left_term), self.materialize_term(right_term)
            ),
        )

    def materialize_term(self, term: _Term) -> Value:
        """Return `term.offset + term.variable` as one graph value."""
        variable = term.variable or self._zero
        return (
            self._graph.add_elementwise_op("add", variable, term.offset)
            if term.offset
            else variable
        )

    def invert_mask(self, mask: Value) -> Value:
        return self._graph.add_elementwise_op(
            "add", self._graph.add_elementwise_op("mul", mask, -1), 1
        )

    def emit_greater_equal(self, value: Value, bound: float) -> Value:
        return self._graph.add_elementwise_op("at_least", value, bound)

    def emit_less_equal(self, value: Value, bound: float) -> Value:
        return self.emit_greater_equal(self._graph.add_elementwise_op("mul", value, -1), -bound)

    def merge_masks(self, *masks: Value | None) -> Value | None:
        """Return the logical OR of the `masks` that are not None, or None if there are none."""
        return self._reduce_values("max", list(dict.fromkeys(masks)))

    def _reduce_values(self, operator: str, optional_operands: list[Value | None]) -> Value | None:
        operands = [value for value in optional_operands if value]
        return (
            reduce(lambda a, b: self._graph.add_binary_op(operator, a, b), operands)
            if operands
            else None
        )

    def _create_unknown_term(self) -> _Term:
        return _Term(0.0, None, self.materialize_term(_Term(1.0)))

    def _scale_term(self, term: _Term, factor: float) -> _Term:
        variable = term.variable if factor else None
        if variable and factor != 1:
            variable = self._graph.add_elementwise_op("mul", variable, factor)
        return _Term(term.offset * factor, variable, is_centered=term.is_centered)

    def _add_terms(self, left_term: _Term, right_term: _Term) -> _Term:
        variable = self._reduce_values("add", [left_term.variable, right_term.variable])
        return _Term(left_term.offset + right_term.offset, variable)

    def _multiply_terms(self, left_term: _Term, right_term: _Term) -> _Term:
        if left_term.variable and right_term.variable:
            # Expanding (age - 60) ** 2 would create large terms that cancel in float32.
            left_term, right_term = (
                term if term.is_centered else _Term(0.0, self.materialize_term(term))
                for term in (left_term, right_term)
            )
        partial_products = [self._scale_term(left_term, right_term.offset).variable]
        partial_products.append(self._scale_term(right_term, left_term.offset).variable)
        if left_term.variable and right_term.variable:
            partial_products.append(
                self._graph.add_binary_op("mul", left_term.variable, right_term.variable)
            )
        offset = left_term.offset * right_term.offset
        is_centered = left_term.is_centered or right_term.is_centered
        return _Term(offset, self._reduce_values("add", partial_products), is_centered=is_centered)

    def _divide_terms(self, left_term: _Term, right_term: _Term) -> _Term:
        if not right_term.variable:
            return (
                self._scale_term(left_term, 1 / right_term.offset)
                if right_term.offset
                else self._create_unknown_term()
            )
        is_zero = self._lower_comparison("==", right_term, _Term())
        divisor = self._graph.add_binary_op("add", self.materialize_term(right_term), is_zero)
        return _Term(
            0.0,
            self._graph.add_binary_op("div", self.materialize_term(left_term), divisor),
            is_zero,
        )

    def _lower_log(self, term: _Term) -> _Term:
        if not term.variable:
            return self._lower_operator("log", [term])
        value = self.materialize_term(term)
        ratio = self._graph.add_elementwise_op(
            "max", self._graph.add_elementwise_op("div", value, term.log_scale), _MIN_MAGNITUDE
        )
        variable = self._graph.add_elementwise_op("log", ratio)
        unknown_mask = self.emit_less_equal(value, 0)
        return _Term(math.log(term.log_scale), variable, unknown_mask, is_centered=True)

    def _lower_exp(self, term: _Term) -> _Term:
        clipped_exponent = self._graph.add_elementwise_op(
            "min", self.materialize_term(term), _MAX_EXPONENT
        )
        return _Term(0.0, self._graph.add_elementwise_op("exp", clipped_exponent))

    def _lower_power(self, base: _Term, exponent: _Term) -> _Term:
        abs_exponent = abs(exponent.offset)
        if (
            not exponent.variable
            and abs_exponent.is_integer()
            and abs_exponent <= _MAX_UNROLLED_POWER
        ):
            power = reduce(self._multiply_terms, [base] * int(abs_exponent), _Term(1.0))
            return power if exponent.offset >= 0 else self._divide_terms(_Term(1.0), power)
        power = self._lower_exp(self._multiply_terms(self._lower_log(base), exponent))
        if not base.variable and base.offset > 0:
            return power
        is_zero = self._lower_comparison("==", base, _Term())
        is_zero_result, is_infinite = (
            self._graph.add_binary_op(
                "mul", is_zero, self._lower_comparison(sign, exponent, _Term())
            )
            for sign in "><"
        )
        value = self._graph.add_binary_op(
            "mul", self.materialize_term(power), self.invert_mask(is_zero_result)
        )
        return _Term(
            0.0, value, self.merge_masks(is_infinite, self._lower_comparison("<", base, _Term()))
        )

    def _lower_comparison(self, operator: str, left_term: _Term, right_term: _Term) -> Value:
        if right_term.variable:
            left_term = self._add_terms(left_term, self._scale_term(right_term, -1))
            right_term = _Term()
        value = left_term.variable or self._zero
        bound = right_term.offset - left_term.offset
        if operator == "==":
            return self._graph.add_binary_op(
                "min", self.emit_greater_equal(value, bound), self.emit_less_equal(value, bound)
            )
        result_mask = (
            self.emit_greater_equal(value, bound)
            if operator in (">=", "<")
            else self.emit_less_equal(value, bound)
        )
        return result_mask if "=" in operator else self.invert_mask(result_mask)

    def _lower_boolean_operator(self, operator: str, left_term: _Term, right_term: _Term) -> _Term:
        """Lower `operator` ("and" or "or") on `left_term` and `right_term` in three-valued logic.

        The result is unknown if it differs between treating unknown operands as false and as true.
        """
        graph = self._graph
        graph_operator = "min" if operator == "and" else "max"
        if not (left_term.unknown_mask or right_term.unknown_mask):
            return _Term(
                0.0,
                graph.add_binary_op(
                    graph_operator,
                    self.materialize_term(left_term),
                    self.materialize_term(right_term),
                ),
            )
        pairs = [
            (self.materialize_term(term), term.unknown_mask or self._zero)
            for term in (left_term, right_term)
        ]
        lower_bound = graph.add_binary_op(
            graph_operator,
            *(graph.add_binary_op("min", value, self.invert_mask(mask)) for value, mask in pairs),
        )
        upper_bound = graph.add_binary_op(
            graph_operator, *(graph.add_binary_op("max", value, mask) for value, mask in pairs)
        )
        return _Term(
            0.0, lower_bound, graph.add_binary_op("min", upper_bound, self.invert_mask(lower_bound))
        )

    def _lower_conditional(self, condition: _Term, true_term: _Term, false_term: _Term) -> _Term:
        graph = self._graph
        condition_mask = self.materialize_term(condition)
        are_constants = not (
            true_term.variable
            or false_term.variable
            or true_term.unknown_mask
            or false_term.unknown_mask
        )
        if (
            are_constants
            and abs(difference := true_term.offset - false_term.offset) < abs(false_term.offset) / 2
        ):
            return _Term(
                false_term.offset,
                graph.add_elementwise_op("mul", condition_mask, difference),
                condition.unknown_mask,
                is_centered=True,
            )
        values: list[Value | None] = []
        unknown_masks = [condition.unknown_mask]
        for branch_mask, branch in (
            (condition_mask, true_term),
            (self.invert_mask(condition_mask), false_term),
        ):
            # Infinity times zero is NaN, which would propagate into the selected branch.
            finite_value = graph.add_elementwise_op(
                "max",
                graph.add_elementwise_op("min", self.materialize_term(branch), _MAX_MAGNITUDE),
                -_MAX_MAGNITUDE,
            )
            values.append(graph.add_binary_op("mul", branch_mask, finite_value))
            unknown_masks.append(
                branch.unknown_mask and graph.add_binary_op("mul", branch_mask, branch.unknown_mask)
            )
        return _Term(0.0, self._reduce_values("add", values), self.merge_masks(*unknown_masks))
