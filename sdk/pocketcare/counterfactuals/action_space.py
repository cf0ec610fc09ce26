"""The action space: the features that advice may change, and each one's candidate values."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..core.moves import MoveTable
from ..core.nets import NetModel
from ..core.tree_variants import TreeVariants
from ..core.trees import TreeEnsembleModel
from ..core.variants import NetVariants, Variants
from ..inference.scorer import Scorer
from ..inputs.fields import Field

if TYPE_CHECKING:
    from .derived_search import AnswerScorer

_MAX_VALUES = 256
_COARSE_VALUE_COUNT = 20


class _ActionableFeature(NamedTuple):
    """One feature of a `MoveTable`. `is_complete` means that no other value could score better.

    With `can_prune_dominated`, a shorter move with no higher risk is always a valid substitute.
    """

    column: int
    moves: list[tuple[float, bool, bool, bool]]
    is_complete: bool
    can_prune_dominated: bool
    min_change: float
    max_change: float
    unit_cost: float
    max_cost: float


class ActionSpace:
    """The candidate moves of the actionable fields of `scorer` that are not in `locked_field_names`.

    Rules read `constrained_columns`, so those may need a value that is not next to a split threshold.
    """

    def __init__(
        self,
        scorer: Scorer | AnswerScorer,
        constrained_columns: Collection[int],
        locked_field_names: Collection[str],
    ) -> None:
        self._scorer = scorer
        inputs = scorer.encoder.inputs
        self.columns = [
            index
            for index, field in enumerate(inputs)
            if field.change and field.name not in locked_field_names
        ]
        self.fields = [inputs[column] for column in self.columns]
        features = [
            _build_actionable_feature(scorer, column, column in constrained_columns)
            for column in self.columns
        ]
        self.is_complete = all(feature.is_complete for feature in features)
        self.has_fine_moves = not all(move[3] for feature in features for move in feature.moves)
        self._table = MoveTable(features, len(inputs))

    def create_variants(self) -> Variants:
        model = self._scorer.device_model
        if isinstance(model, NetModel):
            return NetVariants(model, self._scorer.head, self._table)
        if isinstance(model, TreeEnsembleModel):
            return TreeVariants(model, self._scorer.head, self._table)
        return Variants(model, self._scorer.head, self._table)


def _build_actionable_feature(
    scorer: Scorer | AnswerScorer, column_index: int, is_constrained: bool
) -> _ActionableFeature:
    field = scorer.encoder.inputs[column_index]
    threshold_list = scorer.device_model.get_split_thresholds(column_index)
    split_thresholds = None if threshold_list is None else np.array(threshold_list)
    values, is_complete = _build_value_grid(field, None if is_constrained else split_thresholds)
    if is_constrained and split_thresholds is not None and not is_complete:
        values = np.union1d(values, _build_value_grid(field, split_thresholds)[0])
    bins = coarse_indexes = np.arange(len(values))
    if not (field.values or is_constrained) and split_thresholds is not None:
        # The model is constant between two split thresholds, so only the nearest value in a bin matters.
        bins = split_thresholds.searchsorted(values, "right")
    elif not field.values:
        coarse_indexes = _subsample_values(coarse_indexes, _COARSE_VALUE_COUNT)
    is_coarse = np.zeros(len(values), bool)
    is_coarse[coarse_indexes] = True
    can_increase = (np.diff(bins, prepend=-1) != 0) & (field.change != "down")
    can_decrease = (np.diff(bins, append=-1) != 0) & (field.change != "up")
    move_attributes = (values, can_increase, can_decrease, is_coarse)
    return _ActionableFeature(
        column_index,
        list(zip(*(attribute.tolist() for attribute in move_attributes), strict=True)),
        is_complete,
        can_prune_dominated=not (is_constrained or scorer.head.has_target_classes),
        min_change=min(field.resolution, field.step or math.inf) / 2,
        max_change=(field.max_move or math.inf) + 1e-9,
        unit_cost=field.cost / field.span,
        max_cost=field.cost if field.type == "category" else math.inf,
    )


def _subsample_values(candidate_values: np.ndarray, max_count: int) -> np.ndarray:
    if len(candidate_values) <= max_count:
        return candidate_values
    return candidate_values[
        np.linspace(0, len(candidate_values) - 1, max_count).round().astype(int)
    ]


def compute_step_bounds(field: Field) -> tuple[float, int, int]:
    """Return a numeric `field`'s step, and the lowest and highest multiples of it within `safe`."""
    step = field.step or field.resolution
    return step, math.ceil(field.safe[0] / step - 1e-9), math.floor(field.safe[1] / step + 1e-9)


def compute_multiples(step_counts: np.ndarray, step_size: float) -> np.ndarray:
    """Return `step_counts * step_size` without rounding error: 0.3, not 0.30000000000000004."""
    return np.round(step_counts * step_size, 8 - math.floor(math.log10(step_size)))


def _build_value_grid(field: Field, split_thresholds: np.ndarray | None) -> tuple[np.ndarray, bool]:
    """Return the candidate values of `field`, and whether no other value could score better."""
    if field.values:
        allowed_values = set(field.safe or field.values) - set(field.rare)
        return np.flatnonzero([value in allowed_values for value in field.values]).astype(
            float
        ), True
    step, min_multiple, max_multiple = compute_step_bounds(field)
    if split_thresholds is None:
        step_counts = np.linspace(
            min_multiple, max_multiple, min(max_multiple - min_multiple + 1, _MAX_VALUES)
        ).round()
        return compute_multiples(step_counts, step), max_multiple - min_multiple < _MAX_VALUES
    adjacent_counts = (
        (np.round(split_thresholds / step)[:, None] + (-1, 0, 1))
        .ravel()
        .clip(min_multiple, max_multiple)
    )
    grid = compute_multiples(
        np.unique(np.append(adjacent_counts, (min_multiple, max_multiple))), step
    )
    bins = split_thresholds.searchsorted(grid, "right")
    grid = grid[(np.diff(bins, prepend=-1) != 0) | (np.diff(bins, append=-1) != 0)]
    return _subsample_values(grid, 4 * _MAX_VALUES), len(grid) <= 4 * _MAX_VALUES
