"""Compile an expression to the postfix steps stored in a bundle, without using `eval`."""

import ast
import math
import operator
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from pocketcare import Field
from pocketcare.errors import format_suggestion
from pocketcare.inputs import (
    MAX_STEPS,
    NUMBER,
    TRUTH,
    CategoryIndex,
    Expression,
    PostfixTokens,
    normalize_category,
    normalize_text,
    parse_number,
    suggest_category,
)

from ..errors import SpecError

MAX_CHARACTERS = 10_000
# The field type of a score's boolean intermediate variable, which is stored as 1 or 0.
CONDITION = "condition"

_ARITHMETIC_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_ORDERING_OPERATORS = {
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
}
_FUNCTIONS = ("log", "exp", "logistic", "min", "max", "abs", "blank", "field", "days_between")
_BOOLEAN_LABELS = ("no", "yes")
_HINTS = {
    ast.BitAnd: "write `and`",
    ast.BitOr: "write `or`",
    ast.BitXor: "write ** for a power",
    ast.Is: "write == or blank(x)",
    ast.IsNot: "write != or not blank(x)",
}


class _ParseResult(NamedTuple):
    steps: PostfixTokens
    kind: str

    @property
    def numeric_steps(self) -> PostfixTokens:
        """Return the steps, with a conversion to 1 or 0 appended if the result is boolean."""
        return self.steps if self.kind == NUMBER else [*self.steps, "number"]


class _ExpressionError(Exception):
    """Raised for an invalid expression. The message follows "<key> cannot be used: "."""


def parse_expression(
    expression_text: str, input_fields: Sequence[Field], spec_key: str, result_type: str = TRUTH
) -> PostfixTokens:
    """Compile `expression_text` to postfix steps that evaluate to `result_type`.

    Names, types and categories are validated against `input_fields`, and the size is limited.
    `spec_key` is the expression's path in the spec, used in error messages.
    """
    with _report_errors(spec_key):
        parser = _Parser(input_fields)
        tree = parse_syntax_tree(expression_text)
        steps = parser.parse_condition(tree) if result_type == TRUTH else parser.parse_number(tree)
        Expression(steps, input_fields, result_type)
    return steps


def parse_formula(formula: str, input_fields: Sequence[Field], target: Field) -> PostfixTokens:
    """Compile `formula` to steps that give the encoded value of the derived field `target`."""
    with _report_errors(f"features.{target.name}.formula"):
        parser = _Parser(input_fields)
        tree = parse_syntax_tree(formula)
        steps = parser.parse_category(tree, target) if target.values else parser.parse_number(tree)
        Expression(steps, input_fields, NUMBER)
    return steps


def list_expression_names(expression_text: str, spec_key: str) -> list[str]:
    """Return the feature names in `expression_text`, as it spells them."""
    with _report_errors(spec_key):
        nodes = list(ast.walk(parse_syntax_tree(expression_text)))
    function_nodes = {node.func for node in nodes if isinstance(node, ast.Call)}
    names = (_get_field_name(node) for node in nodes if node not in function_nodes)
    return [name for name in names if name is not None]


def list_result_labels(formula: str) -> list[str]:
    """Return the categories that the syntactically valid `formula` can give, in written order."""
    labels: list[str] = []
    pending_nodes = [parse_syntax_tree(formula)]
    while pending_nodes:
        match pending_nodes.pop():
            case ast.IfExp(_, true_branch, false_branch):
                pending_nodes += false_branch, true_branch
            case ast.Constant(str(label)):
                labels.append(label)
            case _:
                labels += _BOOLEAN_LABELS
    return list({normalize_category(label): label for label in labels}.values())


def _get_field_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name) | ast.Call(ast.Name("field"), [ast.Constant(str(name))], []):
            return name
    return None


@contextmanager
def _report_errors(spec_key: str) -> Iterator[None]:
    try:
        yield
    except (_ExpressionError, ValueError) as error:
        raise SpecError(f"{spec_key} cannot be used: {error}") from None
    except RecursionError, MemoryError:
        raise SpecError(f"{spec_key} cannot be used: it is nested too deep") from None


def parse_syntax_tree(expression_text: str) -> ast.expr:
    if len(expression_text) > MAX_CHARACTERS:
        raise _ExpressionError(f"it has over {MAX_CHARACTERS:,} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            # The parentheses allow a multi-line expression.
            return ast.parse(f"({expression_text}\n)", mode="eval").body
    except SyntaxError as error:
        hint = "Compare with ==, and quote categories, as in smoker == 'yes'"
        hint += ". Write a name with a space or a slash, or one such as lambda, as field('lambda')"
        raise _ExpressionError(
            f"{expression_text[:80]!a} is not an expression ({error.msg}). {hint}"
        ) from None


class _Parser:
    def __init__(self, input_fields: Sequence[Field]) -> None:
        self._fields = {normalize_text(field.name): field for field in input_fields}

    def parse_condition(self, node: ast.expr) -> PostfixTokens:
        if (field := self._resolve_field(node)) and field.values:
            raise _ExpressionError(
                f"{field.name} is a category: write {field.name} == {field.values[-1]!r}"
            )
        steps, kind = self._parse_node(node)
        if kind != TRUTH:
            raise _ExpressionError(f"{_format_node(node)} is a number, where a condition is needed")
        return steps

    def parse_number(self, node: ast.expr) -> PostfixTokens:
        return self._parse_node(node).numeric_steps

    def parse_category(self, node: ast.expr, target: Field) -> PostfixTokens:
        """Parse a quoted value of `target`, a condition, or a conditional of those, as its code."""
        match node:
            case ast.IfExp(test, true_branch, false_branch):
                return [
                    *self.parse_condition(test),
                    *self.parse_category(true_branch, target),
                    *self.parse_category(false_branch, target),
                    "if",
                ]
            case ast.Constant(value) if not isinstance(value, bool):
                return [float(_resolve_category_code(target, node, is_ordered=False))]
        condition = self.parse_condition(node)
        no_code, yes_code = map(CategoryIndex(target.values).find_code, _BOOLEAN_LABELS)
        if no_code is None or yes_code is None:
            raise _ExpressionError(
                f"a condition gives 'no' or 'yes', and the values of {target.name} lack them. "
                f"Write, say, {target.values[-1]!r} if {_format_node(node)} else {target.values[0]!r}"
            )
        return [*condition, float(yes_code), float(no_code), "if"]

    def _parse_date(self, node: ast.expr) -> PostfixTokens:
        if not self._is_date(node):
            raise _ExpressionError(f'{_format_node(node)} is not a feature with type = "date"')
        return [["field", self._fields[normalize_text(str(_get_field_name(node)))].name]]

    def _is_date(self, node: ast.expr) -> bool:
        return (field := self._resolve_field(node)) is not None and field.type == "date"

    def _parse_node(self, node: ast.expr) -> _ParseResult:
        if field := self._resolve_field(node):
            if field.type == "date":
                raise _ExpressionError(
                    f"{field.name} is a date: compare it with another date, or write "
                    "days_between(earlier, later)"
                )
            if field.values:
                raise _ExpressionError(
                    f"{field.name} is a category, so compare it with one of its values"
                )
            if field.type == CONDITION:
                return _ParseResult([["field", field.name], 0.5, ">"], TRUTH)
            return _ParseResult([["field", field.name]], NUMBER)
        match node:
            case ast.Constant(bool(value)):
                return _ParseResult([float(value), 1.0, "=="], TRUTH)
            case ast.Constant(int(value) | float(value)) if abs(value) < 1e300:
                return _ParseResult([float(value)], NUMBER)
            case ast.Constant(str(value)):
                raise _ExpressionError(f"{value[:40]!r} can only be compared with a category")
            case ast.UnaryOp(ast.Not(), operand):
                return _ParseResult([*self.parse_condition(operand), "not"], TRUTH)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as operator_node, operand):
                return _ParseResult(
                    self.parse_number(operand)
                    + (["negative"] if isinstance(operator_node, ast.USub) else []),
                    NUMBER,
                )
            case ast.BinOp(left, operator_node, right) if (
                type(operator_node) in _ARITHMETIC_OPERATORS
            ):
                return _ParseResult(
                    [
                        *self.parse_number(left),
                        *self.parse_number(right),
                        _ARITHMETIC_OPERATORS[type(operator_node)],
                    ],
                    NUMBER,
                )
            case ast.BoolOp(boolean_operator, values):
                return _ParseResult(
                    _combine_operands(
                        list(map(self.parse_condition, values)),
                        type(boolean_operator).__name__.lower(),
                    ),
                    TRUTH,
                )
            case ast.Compare(left, operator_nodes, comparators):
                pairs = zip([left, *comparators], operator_nodes, comparators, strict=False)
                return _ParseResult(
                    _combine_operands([self._parse_comparison(*pair) for pair in pairs], "and"),
                    TRUTH,
                )
            case ast.IfExp(test, true_branch, false_branch):
                branches = self._parse_node(true_branch), self._parse_node(false_branch)
                steps = [
                    *self.parse_condition(test),
                    *branches[0].numeric_steps,
                    *branches[1].numeric_steps,
                    "if",
                ]
                is_boolean = branches[0].kind == TRUTH == branches[1].kind
                return (
                    _ParseResult([*steps, 1.0, "=="], TRUTH)
                    if is_boolean
                    else _ParseResult(steps, NUMBER)
                )
            case ast.Call(ast.Name(name), arguments, []):
                return self._parse_call(name, arguments)
        raise _make_unsupported_error(node, getattr(node, "op", None))

    def _resolve_field(self, node: ast.expr) -> Field | None:
        if (name := _get_field_name(node)) is None:
            return None
        if normalize_text(name) not in self._fields:
            hint = format_suggestion(name, [field.name for field in self._fields.values()])
            raise _ExpressionError(f"there is no feature {name[:60]!r}: {hint}")
        return self._fields[normalize_text(name)]

    def _parse_call(self, function_name: str, arguments: list[ast.expr]) -> _ParseResult:
        if function_name not in _FUNCTIONS:
            raise _ExpressionError(
                f"there is no function {function_name[:60]!r}: {format_suggestion(function_name, _FUNCTIONS)}"
            )
        if function_name == "days_between":
            if len(arguments) != 2:
                raise _ExpressionError("days_between takes two dates: the earlier, then the later")
            earlier, later = map(self._parse_date, arguments)
            return _ParseResult([*later, *earlier, "-"], NUMBER)
        if function_name in ("min", "max"):
            if len(arguments) < 2:
                raise _ExpressionError(f"{function_name} takes two numbers or more")
            return _ParseResult(
                _combine_operands(list(map(self.parse_number, arguments)), function_name), NUMBER
            )
        if len(arguments) != 1 or function_name == "field":
            raise _ExpressionError(
                f"{function_name} takes one {'name, in quotes' if function_name == 'field' else 'value'}"
            )
        if function_name != "blank":
            return _ParseResult([*self.parse_number(arguments[0]), function_name], NUMBER)
        field = self._resolve_field(arguments[0])
        return _ParseResult(
            [
                *([["field", field.name]] if field else self.parse_number(arguments[0])),
                function_name,
            ],
            TRUTH,
        )

    def _parse_comparison(
        self, left_operand: ast.expr, operator_node: ast.cmpop, right_operand: ast.expr
    ) -> PostfixTokens:
        if isinstance(operator_node, ast.NotEq | ast.NotIn):
            return [
                *self._parse_comparison(
                    left_operand,
                    ast.Eq() if isinstance(operator_node, ast.NotEq) else ast.In(),
                    right_operand,
                ),
                "not",
            ]
        if isinstance(operator_node, ast.In):
            if not (
                isinstance(right_operand, ast.List | ast.Tuple | ast.Set) and right_operand.elts
            ):
                raise _ExpressionError("`in` needs a list in square brackets")
            if len(right_operand.elts) * len(ast.unparse(left_operand)) > MAX_CHARACTERS:
                raise _ExpressionError(f"it has over {MAX_STEPS} steps")
            return _combine_operands(
                [
                    self._parse_comparison(left_operand, ast.Eq(), item)
                    for item in right_operand.elts
                ],
                "or",
            )
        if not isinstance(operator_node, ast.Eq) and type(operator_node) not in _ORDERING_OPERATORS:
            raise _make_unsupported_error(
                ast.Compare(left_operand, [operator_node], [right_operand]), operator_node
            )
        symbol, compare = _ORDERING_OPERATORS.get(type(operator_node), ("==", operator.eq))
        if (field := self._resolve_field(left_operand)) and field.values:
            code = _resolve_category_code(field, right_operand, is_ordered=symbol != "==")
            return [
                [
                    "is",
                    field.name,
                    [label for index, label in enumerate(field.values) if compare(index, code)],
                ]
            ]
        if (field := self._resolve_field(right_operand)) and field.values:
            code = _resolve_category_code(field, left_operand, is_ordered=symbol != "==")
            return [
                [
                    "is",
                    field.name,
                    [label for index, label in enumerate(field.values) if compare(code, index)],
                ]
            ]
        has_date = self._is_date(left_operand) or self._is_date(right_operand)
        parse_operand = self._parse_date if has_date else self.parse_number
        return [*parse_operand(left_operand), *parse_operand(right_operand), symbol]


def _resolve_category_code(field: Field, node: ast.expr, is_ordered: bool) -> int:
    if is_ordered and field.type != "ordinal" and not _are_ascending_numbers(field.values):
        raise _ExpressionError(f"{field.name} has no order: make it an ordinal, or use `in`")
    try:
        value = ast.literal_eval(node)
    except ValueError, TypeError:
        example = f"{field.name} == {field.values[-1]!r}"
        raise _ExpressionError(
            f"compare {field.name} with a value in quotes, as in {example}"
        ) from None
    if (code := CategoryIndex(field.values).find_code(value)) is None:
        raise _ExpressionError(
            f"{field.name} has no value {_format_node(node)}: {suggest_category(str(value), field.values)}"
        )
    return code


def _are_ascending_numbers(category_labels: Sequence[str]) -> bool:
    """Return whether `category_labels` all parse as numbers and are in ascending order."""
    try:
        numbers = list(map(parse_number, category_labels))
    except ValueError:
        return False
    return numbers == sorted(numbers)


def _combine_operands(operands: list[PostfixTokens], operation: str) -> PostfixTokens:
    """Combine `operands` with `operation` as a balanced tree, to limit the nesting depth."""
    if sum(map(len, operands)) > MAX_STEPS:
        raise _ExpressionError(f"it has over {MAX_STEPS} steps")
    if len(operands) == 1:
        return operands[0]
    midpoint = math.ceil(len(operands) / 2)
    return [
        *_combine_operands(operands[:midpoint], operation),
        *_combine_operands(operands[midpoint:], operation),
        operation,
    ]


def _format_node(node: ast.AST) -> str:
    return ast.unparse(node)[:60]


def _make_unsupported_error(node: ast.AST, operator_node: object) -> _ExpressionError:
    hint = next(
        (f"; {text}" for node_type, text in _HINTS.items() if isinstance(operator_node, node_type)),
        "",
    )
    return _ExpressionError(f"{_format_node(node)} is not part of the language{hint}")
