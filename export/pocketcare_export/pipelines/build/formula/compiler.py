"""Compile a score's source text to a serialized formula."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np

from pocketcare import Field
from pocketcare.bundle import MAX_FORMULA_STEPS, StoredBinding, StoredModel
from pocketcare.inputs import COMPARISONS, NUMBER, Expression, PostfixTokens, normalize_text

from ....device_models.expression_tree import ExpressionTree, build_expression_tree
from ....errors import SpecError
from ....spec.expressions import CONDITION, parse_expression
from ....spec.score import ScoreSettings

# Relative to the largest term in a comparison. It is at least 8 float32 ULPs.
_RELATIVE_TOLERANCE = 1e-6
_ADDITIVE_OPERATORS = ("+", "-", "negative", "abs", "min", "max", *COMPARISONS)
_NEAREST_ROWS = 50


def compile_score(
    score_settings: ScoreSettings,
    fields: tuple[Field, ...],
    x: np.ndarray,
    source_names: Collection[str] = (),
) -> StoredModel:
    """Compile `score_settings` to a formula model over `fields`.

    `x` holds rows that cover the declared ranges, and is used to estimate each term's magnitude.
    The score may use one of `source_names` only through a derived feature.
    """
    compiler = _ScoreCompiler(fields, x)
    bindings = [compiler.compile_binding(name, text) for name, text in score_settings.let.items()]
    risk = compiler.compile_expression(score_settings.risk, "score.risk")
    all_steps = [
        step for steps in (risk, *(binding["steps"] for binding in bindings)) for step in steps
    ]
    if len(all_steps) > MAX_FORMULA_STEPS:
        raise SpecError(f"score has over {MAX_FORMULA_STEPS:,} steps")
    referenced_names = {step[1] for step in all_steps if isinstance(step, list)}
    for name in score_settings.let:
        if name not in referenced_names:
            raise SpecError(f"score.let.{name} is never used: add it to the risk, or remove it")
    for field in fields:
        if field.name not in referenced_names and field.name not in source_names:
            raise SpecError(
                f"the score never uses {field.name}: add it to the formula, or if only the rules "
                "read it, give it predictor = false"
            )
    return {"form": "formula", "link": "identity", "let": bindings, "risk": risk}


class _ScoreCompiler:
    def __init__(self, fields: tuple[Field, ...], x: np.ndarray) -> None:
        self._scope_fields = list(fields)
        self._x = x
        self._bindings = dict[str, ExpressionTree]()

    def compile_binding(self, binding_name: str, expression_text: str) -> StoredBinding:
        if not binding_name.isidentifier() or normalize_text(binding_name) in {
            normalize_text(field.name) for field in self._scope_fields
        }:
            raise SpecError(
                f"score.let.{binding_name} needs a name that is one word, and is not taken"
            )
        steps = self.compile_expression(expression_text, f"score.let.{binding_name}")
        field_type = "number"
        with suppress(SpecError):
            parse_expression(expression_text, self._scope_fields, "")
            field_type = CONDITION
        self._bindings[binding_name] = build_expression_tree(steps)
        self._x = np.c_[self._x, self._evaluate_tree(self._bindings[binding_name])]
        self._scope_fields.append(Field(binding_name, field_type))
        return {"name": binding_name, "steps": steps}

    def compile_expression(self, expression_text: str, spec_key: str) -> PostfixTokens:
        tree = build_expression_tree(
            parse_expression(expression_text, self._scope_fields, spec_key, NUMBER)
        )
        try:
            steps = self._add_comparison_tolerance(tree).steps
            Expression(steps, self._scope_fields, NUMBER)
        except ValueError as error:
            raise SpecError(
                f"{spec_key} cannot be used: {error}. Split it with score.let"
            ) from None
        return steps

    def _evaluate_tree(self, tree: ExpressionTree) -> np.ndarray:
        return Expression(tree.steps, self._scope_fields, NUMBER).evaluate_batch(self._x)

    def _add_comparison_tolerance(self, tree: ExpressionTree) -> ExpressionTree:
        """Rewrite comparisons of computed values in `tree` to treat rounding error as equality.

        Otherwise `0.1 + 0.2 > 0.3` would be true on one backend, and false on another or in exact
        arithmetic.
        """
        tree = ExpressionTree(tree.step, tuple(map(self._add_comparison_tolerance, tree.operands)))
        if tree.step == "negative" and type(tree.operands[0].step) is float:
            return ExpressionTree(-tree.operands[0].step)
        if tree.step not in COMPARISONS or self._is_direct_comparison(tree):
            return tree
        difference = ExpressionTree("-", tree.operands)
        nearest_indexes = abs(self._evaluate_tree(difference)).argsort(kind="stable")[
            :_NEAREST_ROWS
        ]
        tolerance = float(
            f"{_RELATIVE_TOLERANCE * self._compute_max_magnitude(tree, nearest_indexes):.2g}"
        )
        if tree.step == "==":
            return ExpressionTree(
                "<=", (ExpressionTree("abs", (difference,)), ExpressionTree(tolerance))
            )
        return ExpressionTree(
            tree.step,
            (difference, ExpressionTree(-tolerance if tree.step in (">=", "<") else tolerance)),
        )

    def _is_direct_comparison(self, comparison: ExpressionTree) -> bool:
        """Return whether `comparison` compares an input with a constant or another input."""
        steps = [operand.step for operand in comparison.operands]
        input_steps = [
            step for step in steps if type(step) is list and step[1] not in self._bindings
        ]
        return len(input_steps) == 2 or (bool(input_steps) and float in map(type, steps))

    def _compute_max_magnitude(self, tree: ExpressionTree, row_indexes: np.ndarray) -> float:
        """Return the largest magnitude of any additive term of `tree` over `row_indexes`."""
        if type(tree.step) is list and tree.step[1] in self._bindings:
            tree = self._bindings[tree.step[1]]
        if tree.step in _ADDITIVE_OPERATORS:
            return max(
                self._compute_max_magnitude(operand, row_indexes) for operand in tree.operands
            )
        magnitudes = abs(self._evaluate_tree(tree)[row_indexes])
        return float(magnitudes[np.isfinite(magnitudes)].max(initial=0))
