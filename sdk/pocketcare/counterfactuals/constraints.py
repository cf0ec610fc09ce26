"""Constraints between fields that counterfactuals must satisfy."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..inputs.expressions import Expression, PostfixTokens
from ..inputs.fields import Field

if TYPE_CHECKING:
    from ..bundle.manifest import StoredRule


def compile_violation(config: StoredRule, input_fields: tuple[Field, ...]) -> Expression:
    """Return the condition under which a row violates `config`. A missing value never does.

    `config` is an implication between categories, or an ordering of two numeric fields.
    """
    if "lower" in config:
        min_gap = float(max(config["gap"] - 1e-9, 0))
        difference = [["field", config["higher"]], ["field", config["lower"]], "-"]
        return Expression([*difference, min_gap, "<="], input_fields)
    antecedents = [[["is", name, labels]] for name, labels in config["if"].items()]
    failures = [[["is", name, labels], "not"] for name, labels in config["then"].items()]
    return Expression(_join_terms([*antecedents, _join_terms(failures, "or")], "and"), input_fields)


def _join_terms(terms: list[PostfixTokens], operator: str) -> PostfixTokens:
    """Join `terms` with `operator` in a balanced tree, which keeps the expression shallow."""
    if len(terms) < 2:
        return terms[0]
    middle = len(terms) // 2
    return [
        *_join_terms(terms[:middle], operator),
        *_join_terms(terms[middle:], operator),
        operator,
    ]
