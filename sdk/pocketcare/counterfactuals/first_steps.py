"""Compute mandatory initial moves for values that are far outside a field's `safe` range."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from ..inputs.fields import Field
from .action_space import compute_multiples, compute_step_bounds

# Without `max_move`, a value is far outside at this fraction of the seen range: about one standard deviation.
_FAR_RANGE_FRACTION = 0.25
_MAX_ATTEMPTS = 64


class FirstStep(NamedTuple):
    """A new `value` for `column`. `uses_max_move` means that it exhausts the field's `max_move`."""

    column: int
    value: float
    uses_max_move: bool


class FirstStepPlanner:
    def __init__(self, fields: Sequence[Field], column_indexes: Sequence[int]) -> None:
        self._numeric_features = []
        for field, column in zip(fields, column_indexes, strict=True):
            if not field.values:
                step, min_multiple, max_multiple = compute_step_bounds(field)
                safe_min, safe_max = compute_multiples(
                    np.array([min_multiple, max_multiple]), step
                ).tolist()
                max_distance = (field.max_move or _FAR_RANGE_FRACTION * field.span) + 1e-9
                self._numeric_features.append(
                    (column, field, step, safe_min, safe_max, max_distance)
                )

    def find_steps(self, unimputed_row: Sequence[float]) -> list[FirstStep]:
        """Return the first steps for `unimputed_row`, by descending distance from the `safe` range."""
        ranked_steps = []
        for column, field, step, safe_min, safe_max, max_distance in self._numeric_features:
            value = unimputed_row[column]
            if value > safe_max + max_distance and field.change != "up":
                direction = -1
                target = safe_max
            elif value < safe_min - max_distance and field.change != "down":
                direction = 1
                target = safe_min
            else:
                continue
            relative_distance = abs(target - value) / max_distance
            if field.max_move:
                step_count = direction * math.floor((direction * value + max_distance) / step)
                target = float(compute_multiples(np.array(step_count), step))
            if direction * (target - value) >= min(field.resolution, step) / 2:
                ranked_steps.append(
                    (relative_distance, FirstStep(column, target, bool(field.max_move)))
                )
        return [first_step for _, first_step in sorted(ranked_steps, reverse=True)]


def apply_first_steps(
    input_row: list[float],
    first_steps: list[FirstStep],
    permits_row: Callable[[list[float]], bool],
) -> tuple[list[float], list[FirstStep]]:
    """Apply to `input_row` the largest subset of `first_steps` that passes `permits_row`.

    At most `_MAX_ATTEMPTS` subsets are tried. Return the updated row and the subset.
    """
    subsets = (
        subset
        for subset_size in range(len(first_steps), 0, -1)
        for subset in combinations(first_steps, subset_size)
    )
    for subset in islice(subsets, _MAX_ATTEMPTS):
        updated_row = input_row.copy()
        for step in subset:
            updated_row[step.column] = step.value
        if permits_row(updated_row):
            return updated_row, list(subset)
    return input_row, []
