"""The candidate moves of a counterfactual search. A state has one move index per feature."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cython import Py_ssize_t, cast, p_int, pointer, sizeof
from cython.cimports.pocketcare.core.memory import Arena
from cython.cimports.pocketcare.core.structs import Feature, Move


class MoveTable:
    """The moves of `features`, in rows of `column_count` columns.

    Each feature has the attributes of the struct `Feature`, and `moves`: (value, can_increase,
    can_decrease, is_coarse) in ascending order of value. `noop_state` changes nothing.
    """

    column_count: Py_ssize_t
    feature_count: Py_ssize_t
    move_count: Py_ssize_t
    noop_state: tuple[int, ...]
    features: pointer[Feature]
    moves: pointer[Move]
    # The moves that are tried first, of which each feature's begin at its `coarse_starts` entry.
    coarse_moves: p_int
    coarse_starts: p_int
    _arena: Arena

    def __init__(self, features: Sequence[Any], column_count: Py_ssize_t) -> None:
        arena = self._arena = Arena()
        self.column_count = column_count
        self.feature_count = len(features)
        self.move_count = sum([1 + len(source.moves) for source in features])
        self.features = cast(pointer[Feature], arena.allocate(len(features), sizeof(Feature)))
        self.moves = cast(pointer[Move], arena.allocate(self.move_count, sizeof(Move)))
        columns = arena.copy_indexes(
            [item.column for item in features], len(features), column_count
        )
        self.coarse_moves = arena.allocate_ints(self.move_count)
        self.coarse_starts = arena.allocate_ints(self.feature_count + 1)
        coarse_count: Py_ssize_t = 0
        move: Py_ssize_t = 0
        for index in range(self.feature_count):
            source = features[index]
            self.features[index] = Feature(
                columns[index],
                move,
                move + 1 + len(source.moves),
                source.can_prune_dominated,
                source.min_change,
                source.max_change,
                source.unit_cost,
                source.max_cost,
            )
            for value, can_increase, can_decrease, is_coarse in [(0, 0, 0, 1), *source.moves]:
                self.moves[move] = Move(value, index, can_increase, can_decrease)
                self.coarse_moves[coarse_count] = move
                coarse_count += bool(is_coarse)
                move += 1
            self.coarse_starts[index + 1] = coarse_count
        self.noop_state = tuple([self.features[f].first_move for f in range(self.feature_count)])

    def read_state(self, state: Any, target: p_int) -> None:
        """Copy the sequence `state` to `target`, checking that each move is its feature's."""
        if len(state) != self.feature_count:
            raise ValueError(f"expected {self.feature_count} moves, got {len(state)}")
        for index in range(self.feature_count):
            target[index] = state[index]
            if (
                not self.features[index].first_move
                <= target[index]
                < self.features[index].stop_move
            ):
                raise ValueError(f"move {target[index]} is not one of feature {index}")

    def to_tuple(self, state: p_int) -> tuple[int, ...]:
        return tuple([state[index] for index in range(self.feature_count)])

    def count_changes(self, state: p_int) -> Py_ssize_t:
        count: Py_ssize_t = 0
        for index in range(self.feature_count):
            count += state[index] != self.features[index].first_move
        return count
