"""Compile the formulas of derived fields, and trace a derived value back to the asked fields."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import isinf, isnan, nan
from typing import Any

from ..core.bounds import is_bound
from ..core.derivation import DerivationKernel
from ..errors import Problem
from .expressions import NUMBER, Expression, PostfixTokens
from .fields import Field
from .problems import make_problem


def list_field_names(tokens: PostfixTokens) -> list[str]:
    """Return the names of the fields that the expression `tokens` reads, without duplicates."""
    return list(dict.fromkeys(token[1] for token in tokens if type(token) is list))


class Derivation(DerivationKernel):
    """The `formulas` of the derived fields in `input_fields`, in evaluation order.

    Each formula has a `name` and `steps`. A malformed, missing or misordered one raises ValueError.
    `sources` maps each derived column to the asked columns that it depends on.
    """

    def __init__(self, input_fields: Sequence[Field], formulas: Sequence[Any]) -> None:
        self._fields = input_fields
        self._formulas = formulas
        derived_columns = {f.name: column for column, f in enumerate(input_fields) if f.derived}
        if sorted(formula["name"] for formula in formulas) != sorted(derived_columns):
            raise ValueError("each derived field must have exactly one formula")
        self.sources: dict[int, list[int]] = {}
        self._direct_inputs: dict[int, list[int]] = {}
        programs = []
        for formula in formulas:
            column = derived_columns[formula["name"]]
            program = Expression(formula["steps"], input_fields, NUMBER)
            sources = self.resolve_sources(program.columns)
            if not sources or any(input_fields[source].derived for source in sources):
                raise ValueError("a formula must read asked fields or earlier derived fields")
            self.sources[column] = sources
            self._direct_inputs[column] = program.columns
            programs.append(program)
        # A model would score an undecided category as a blank, which says nothing of the bound.
        model_columns = {column for column in self.sources if input_fields[column].predictor}
        for column, inputs in reversed(self._direct_inputs.items()):
            model_columns.update(inputs if column in model_columns else ())
        targets = [
            self._describe_target(column, formula["steps"], column not in model_columns)
            for column, formula in zip(self.sources, formulas, strict=True)
        ]
        super().__init__(programs, targets, len(input_fields))

    def __reduce__(self) -> tuple[Any, ...]:
        return Derivation, (self._fields, self._formulas)

    def _describe_target(
        self, column: int, tokens: PostfixTokens, allows_undecided: bool
    ) -> tuple[Any, ...]:
        field = self._fields[column]
        low, high = (0, len(field.values) - 1) if field.values else field.range
        # A formula that tests `blank(x)` defines its value for a blank x.
        tested_names = {
            token[1]
            for token, next_token in pairwise(tokens)
            if type(token) is list and next_token == "blank"
        }
        inputs = self._direct_inputs[column]
        tested_columns = [index for index in inputs if self._fields[index].name in tested_names]
        propagating_columns = [index for index in inputs if index not in tested_columns]
        return column, low, high, field.type, allows_undecided, propagating_columns, tested_columns

    def resolve_sources(self, columns: Iterable[int]) -> list[int]:
        """Return `columns` with each derived one replaced by its sources, without duplicates."""
        return list(
            dict.fromkeys(
                source for column in columns for source in self.sources.get(column, [column])
            )
        )

    def find_blank_sources(self, columns: Iterable[int], row: Sequence[float]) -> list[int]:
        """Return the asked columns of `row` that leave one of `columns` NaN: blanks, or bounds."""
        blank_columns = dict.fromkeys(column for column in columns if isnan(row[column]))
        for column, inputs in reversed(self._direct_inputs.items()):
            if column in blank_columns:
                blank_columns |= dict.fromkeys(
                    index for index in inputs if isnan(row[index]) or is_bound(row[index])
                )
        return [column for column in blank_columns if column not in self.sources]

    def list_problems(self, derived_row: list[float]) -> list[Problem]:
        """Return one problem per source of each invalid value that has valid inputs.

        `derived_row` is a result of `derive_row` with `is_strict`.
        """
        unbounded_row = self.derive_row([nan if isinf(v) else v for v in derived_row], False)
        problems = []
        for column, inputs in self._direct_inputs.items():
            if not isinf(derived_row[column]) or any(isinf(derived_row[i]) for i in inputs):
                continue
            derived_field = self._fields[column]
            key = "derived_undefined"
            params: dict[str, Any] = {"derived": derived_field}
            if not (isnan(value := unbounded_row[column]) or derived_field.values):
                key = "derived_out_of_range"
                low, high = derived_field.range
                # Show few digits, unless the rounded value would be in range.
                rounded_value = round(value, 2)
                value = value if low <= rounded_value <= high else rounded_value
                params |= {"value": value, "low": low, "high": high}
            problems += [
                make_problem(key, field.name, field=field, **params)
                for field in map(self._fields.__getitem__, self.sources[column])
            ]
        return problems
