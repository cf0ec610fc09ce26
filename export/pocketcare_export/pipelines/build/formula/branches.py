"""Detect transcription errors in a score: unreachable branches and gaps between bands."""

import ast
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

import numpy as np

from pocketcare import Field
from pocketcare.inference import FormulaModel
from pocketcare.inputs import FALSE, NUMBER, TRUE, Expression, format_number

from ....errors import CheckError, SpecError
from ....spec.expressions import CONDITION, parse_expression, parse_syntax_tree
from ....spec.score import ScoreSettings

_SAMPLE_ROWS = 20_000
_CONTEXT_ROWS = 50
_MIN_RISK_RATIO = 1.05
_MAX_COMBINATIONS = 200_000

# A node's path condition: each enclosing condition, with its required truth value.
type Path = tuple[tuple[ast.expr, bool], ...]


class _Variable(NamedTuple):
    """A numeric feature, `score.let` binding or subexpression that is compared with constants."""

    range: tuple[float, float]
    is_integer: bool


def check_branches(
    score_settings: ScoreSettings, formula: FormulaModel, fields: tuple[Field, ...], x: np.ndarray
) -> None:
    """Raise CheckError for an unreachable branch or a gap between bands in `score_settings`.

    `x` holds encoded rows that cover the declared ranges of `fields`.
    """
    scope_fields = list(fields)
    for name, text in score_settings.let.items():
        field_type = "number"
        with suppress(SpecError):
            parse_expression(text, scope_fields, "")
            field_type = CONDITION
        scope_fields.append(Field(name, field_type))
    checker = _BranchChecker(scope_fields, formula, x[:: len(x) // _SAMPLE_ROWS])
    texts = {f"score.let.{name}": text for name, text in score_settings.let.items()}
    conditions = []
    for index, (spec_key, text) in enumerate(
        (texts | {"score.risk": score_settings.risk}).items(), len(fields)
    ):
        tree = parse_syntax_tree(text)
        checker.check_branch_reachability(tree, spec_key)
        if index < len(scope_fields) and scope_fields[index].type == CONDITION:
            conditions.append(tree)
        else:
            checker.check_band_gaps([tree], spec_key)
    # Each band may be a separate `score.let` condition.
    checker.check_band_gaps(conditions, "score.let")


def _iter_nodes_with_paths(
    node: ast.AST, path_condition: Path = ()
) -> Iterator[tuple[ast.AST, Path]]:
    """Yield `node` and each descendant with its path condition, skipping a condition's operands."""
    yield node, path_condition
    if isinstance(node, ast.IfExp):
        yield from _iter_nodes_with_paths(node.test, path_condition)
        yield from _iter_nodes_with_paths(node.body, (*path_condition, (node.test, True)))
        yield from _iter_nodes_with_paths(node.orelse, (*path_condition, (node.test, False)))
    elif not _is_condition(node):
        for child in ast.iter_child_nodes(node):
            yield from _iter_nodes_with_paths(child, path_condition)


def _is_condition(node: ast.AST) -> bool:
    return isinstance(node, ast.Compare | ast.BoolOp) or isinstance(
        getattr(node, "op", None), ast.Not
    )


def _read_constants(node: ast.expr) -> list[float] | None:
    """Return the numbers in `node` if it is a literal or a list of literals, or else None."""
    try:
        value = ast.literal_eval(node)
    except ValueError:
        return None
    values = value if isinstance(value, list | tuple | set) else [value]
    return [float(number) for number in values if not isinstance(number, str)]


class _OperandSubstitution(ast.NodeTransformer):
    """Replace each operand that is compared with a constant by a name, and collect its `bounds`."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        self.bounds: dict[str, set[float]] = defaultdict(set)

    def visit_Compare(self, node: ast.Compare) -> ast.Compare:
        operands = [node.left, *node.comparators]
        constants = list(map(_read_constants, operands))
        numbers = {number for values in constants for number in values or ()}
        if constants.count(None) == 1:
            index = constants.index(None)
            text = ast.unparse(operands[index])
            self.bounds[text] |= numbers
            operands[index] = ast.Name(self.names.setdefault(text, f"_{len(self.names)}"))
        return ast.Compare(operands[0], node.ops, operands[1:])

    def rewrite_condition(self, condition: ast.expr) -> str:
        return ast.unparse(self.visit(parse_syntax_tree(ast.unparse(condition))))


class _BranchChecker:
    """Check branches over `fields`: the features (columns of `x`), then the `score.let` bindings."""

    def __init__(self, fields: Sequence[Field], formula: FormulaModel, x: np.ndarray) -> None:
        self._fields = fields
        self._formula = formula
        self._feature_count = x.shape[1]
        self._values = formula.evaluate_expressions(x)

    def check_branch_reachability(self, tree: ast.expr, spec_key: str) -> None:
        for node, path in _iter_nodes_with_paths(tree):
            if not isinstance(node, ast.IfExp):
                continue
            for truth_value in (True, False):
                if self._is_path_unreachable((*path, (node.test, truth_value))):
                    branch = "branch" if truth_value else "else after"
                    raise CheckError(
                        f"{spec_key} has an unreachable branch: nobody in the declared ranges gets to the "
                        f"{branch} `{ast.unparse(node.test)}`. Put a narrower condition before a "
                        "wider one, or remove the branch"
                    )

    def check_band_gaps(self, trees: list[ast.expr], spec_key: str) -> None:
        for (variable, _), conditions in self._group_band_conditions(trees).items():
            if gap := self._find_gap(variable, conditions):
                raise CheckError(
                    f"{spec_key} has a gap between its bands: no condition holds for {variable} = "
                    f"{format_number(gap[0])}. Correct the limits, "
                    "or if it is meant, give it a condition of its own, with 0 points"
                )

    def _evaluate_node(self, node: ast.expr) -> np.ndarray:
        steps = parse_expression(ast.unparse(node), self._fields, "", NUMBER)
        return Expression(steps, self._fields, NUMBER).evaluate_batch(self._values)

    def _find_field(self, expression_text: str) -> Field | None:
        """Return the feature or binding that `expression_text` names, or None if it names neither."""
        for field in self._fields:
            aliases = (field.name.casefold(), f"field({field.name!r})".casefold())
            if expression_text.casefold() in aliases:
                return field
        return None

    def _infer_variable_domain(self, expression_text: str) -> _Variable:
        values = self._evaluate_node(parse_syntax_tree(expression_text))
        is_integer = bool((values[~np.isnan(values)] % 1 == 0).all())
        field = self._find_field(expression_text)
        if field and field.range[1] < 1e30:
            return _Variable(field.range, field.type == "integer")
        return _Variable((-math.inf, math.inf), is_integer)

    def _list_candidate_values(self, expression_text: str, bounds: set[float]) -> np.ndarray:
        """Return sorted values of `expression_text` that cover every interval between `bounds`."""
        (low, high), is_integer = self._infer_variable_domain(expression_text)
        points = np.array(sorted(bounds | set(filter(math.isfinite, (low, high)))))
        if is_integer:
            candidates = np.floor(points)[:, None] + (-2, -1, 0, 1, 2)
        else:
            candidates = np.r_[
                points, (points[1:] + points[:-1]) / 2, points[0] - 1, points[-1] + 1
            ]
        return np.unique(candidates[(candidates >= low) & (candidates <= high)])

    def _is_path_unreachable(self, path_condition: Path) -> bool:
        """Return True only if exhaustive enumeration shows that no input meets `path_condition`."""
        if np.all(
            [
                self._evaluate_node(predicate) == truth_value
                for predicate, truth_value in path_condition
            ],
            0,
        ).any():
            return False
        substitution = _OperandSubstitution()
        texts = [substitution.rewrite_condition(predicate) for predicate, _ in path_condition]
        fields = []
        candidates = []
        for text, name in substitution.names.items():
            field = self._find_field(text)
            labels = field.values if field else ()
            fields.append(Field(name, field.type if field and labels else "number", values=labels))
            bounds = substitution.bounds[text]
            candidates.append(
                np.arange(len(labels)) if labels else self._list_candidate_values(text, bounds)
            )
        if not 0 < len(candidates) <= 30 or math.prod(map(len, candidates)) > _MAX_COMBINATIONS:
            return False
        grid = np.stack(np.meshgrid(*candidates), -1).reshape(-1, len(fields)).astype(float)
        is_possible = np.ones(len(grid), bool)
        for text, (_, truth_value) in zip(texts, path_condition, strict=True):
            # A condition that still references a feature, such as `blank(x)` or `a < b`, excludes
            # no combination.
            with suppress(SpecError):
                result = Expression(parse_expression(text, fields, ""), fields).evaluate_batch(grid)
                is_possible &= result == (TRUE if truth_value else FALSE)
        return not is_possible.any()

    def _group_band_conditions(
        self, trees: list[ast.expr]
    ) -> dict[tuple[str, frozenset[str]], list[ast.expr]]:
        """Group the conditions in `trees` by variable and by the conditions on other variables."""
        bands = defaultdict(list)
        for node, path in (pair for tree in trees for pair in _iter_nodes_with_paths(tree)):
            if not (isinstance(node, ast.expr) and _is_condition(node)):
                continue
            is_conjunction = isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And)
            terms_by_variable = defaultdict(list)
            for term in node.values if is_conjunction else [node]:  # type: ignore[attr-defined]
                terms_by_variable[self._get_single_variable(term)].append(term)
            for variable in filter(None, terms_by_variable):
                other_terms = [
                    term
                    for name, terms in terms_by_variable.items()
                    if name != variable
                    for term in terms
                ]
                context = {ast.unparse(term) for term in other_terms}
                context |= {
                    f"{truth_value} {ast.unparse(predicate)}"
                    for predicate, truth_value in path
                    if self._get_single_variable(predicate) != variable
                }
                terms = terms_by_variable[variable]
                band = terms[0] if len(terms) == 1 else ast.BoolOp(ast.And(), terms)
                bands[variable, frozenset(context)].append(band)
        return bands

    def _get_single_variable(self, condition: ast.expr) -> str | None:
        """Return the numeric variable that `condition` compares with constants, if it is the only one."""
        substitution = _OperandSubstitution()
        text = substitution.rewrite_condition(condition)
        if len(substitution.names) != 1:
            return None
        ((variable, name),) = substitution.names.items()
        field = self._find_field(variable)
        with suppress(SpecError):
            parse_expression(text, [Field(name, "number")], "")
            return None if field and field.values else variable
        return None

    def _find_gap(self, variable: str, conditions: list[ast.expr]) -> list[float] | None:
        """Return the values of an uncovered interval between two bands of `variable`, or None.

        A score may leave its normal range uncovered. An interval is therefore a gap only if its
        width is the precision of the bounds, or if another interval is also uncovered.
        """
        if len(conditions) < 2:
            return None
        substitution = _OperandSubstitution()
        text = " or ".join(
            f"({substitution.rewrite_condition(condition)})" for condition in conditions
        )
        bounds = substitution.bounds[variable]
        values = self._list_candidate_values(variable, bounds)
        (low, _), is_integer = self._infer_variable_domain(variable)
        if is_integer and low == -math.inf:
            # A sum of points may not take every integer value.
            values = np.intersect1d(values, self._evaluate_node(parse_syntax_tree(variable)))
        elif not is_integer and "==" in text:
            return None
        fields = [Field(substitution.names[variable], "number")]
        truth_values = Expression(parse_expression(text, fields, ""), fields).evaluate_batch(
            values[:, None]
        )
        pairs = zip((truth_values == TRUE).tolist(), values.tolist(), strict=True)
        runs = [
            (is_covered, [value for _, value in run])
            for is_covered, run in groupby(pairs, key=lambda pair: pair[0])
        ]
        uncovered_count = sum(not is_covered for is_covered, _ in runs)
        bound_precision = 10.0 ** -max(
            len(format_number(bound).partition(".")[2]) for bound in bounds
        )
        gaps = []
        for (_, lower_run), (is_covered, gap), (_, upper_run) in zip(
            runs, runs[1:], runs[2:], strict=False
        ):
            is_open_interval = lower_run[-1] in bounds and upper_run[0] in bounds
            is_narrow = len(gap) == 1 and (
                is_integer
                or gap[0] in bounds
                or (is_open_interval and upper_run[0] - lower_run[-1] <= 1.001 * bound_precision)
            )
            if not is_covered and (is_narrow or uncovered_count > 1):
                gaps.append((not is_narrow, gap))
        return min(gaps)[1] if gaps else self._find_uncovered_extreme(variable, values, runs)

    def _find_uncovered_extreme(
        self,
        variable: str,
        candidate_values: np.ndarray,
        coverage_runs: list[tuple[bool, list[float]]],
    ) -> list[float] | None:
        """Return the values at an uncovered end of the range of `variable`, or None.

        An end counts only if the risk increases toward it and then decreases at it. `coverage_runs`
        partitions `candidate_values` into consecutive (is_covered, values) pairs.
        """
        field = self._find_field(variable)
        if (
            field is None
            or field not in self._fields[: self._feature_count]
            or len(coverage_runs) < 2
        ):
            return None
        column = self._fields.index(field)
        rows = np.repeat(
            self._values[:_CONTEXT_ROWS, : self._feature_count], len(candidate_values), 0
        )
        rows[:, column] = np.resize(candidate_values, len(rows))
        risks = np.nansum(
            self._formula.evaluate_expressions(rows)[:, -1].reshape(-1, len(candidate_values)), 0
        )
        for step in (1, -1):
            (is_covered, extreme_values), (_, covered_values) = coverage_runs[::step][:2]
            inward_risks = risks[::step][
                len(extreme_values) - 1 : len(extreme_values) + len(covered_values)
            ]
            if (
                not is_covered
                and inward_risks[1] > max(inward_risks[0], inward_risks[1:].min()) * _MIN_RISK_RATIO
            ):
                return extreme_values[::-step]
        return None
