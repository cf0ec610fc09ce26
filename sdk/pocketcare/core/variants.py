"""Score variants of one row, which differ in their actionable features.

A score is the head's objective. An instance holds scratch memory, so it serves one thread at a time.
"""

from __future__ import annotations

from cython import Py_ssize_t, cast, p_double, p_float, p_int, p_void, pointer, sizeof
from cython.cimports.libc.string import memcpy
from cython.cimports.pocketcare.core.heads import HeadKernel
from cython.cimports.pocketcare.core.memory import Arena
from cython.cimports.pocketcare.core.models import DeviceModel
from cython.cimports.pocketcare.core.moves import MoveTable
from cython.cimports.pocketcare.core.nets import NetModel
from cython.cimports.pocketcare.core.structs import CHUNK_ROWS, Term


class Variants:
    """Score any `model` by building each variant's row.

    `relative_cost` is the approximate time to score one state, relative to a small model.
    """

    table: MoveTable
    head: HeadKernel
    relative_cost: Py_ssize_t
    arena: Arena
    row: p_double
    _model: DeviceModel
    _block: p_double
    _scores: p_double
    _scratch: p_void

    def __init__(self, model: DeviceModel, head: HeadKernel, table: MoveTable) -> None:
        if model.column_count != table.column_count or model.score_count != head.score_count:
            raise ValueError("the model, the head and the moves must have matching shapes")
        self.table = table
        self.head = head
        self.relative_cost = 1
        self._model = model
        arena = self.arena = Arena()
        self.row = arena.allocate_doubles(model.column_count)
        self._block = arena.allocate_doubles(model.column_count * CHUNK_ROWS)
        self._scores = arena.allocate_doubles(model.score_count * CHUNK_ROWS)
        self._scratch = model.allocate_scratch(arena, CHUNK_ROWS)

    def load_row(self) -> None:
        """Prepare to score variants of `row`, which the caller has just set."""

    def fill_block(self, state: p_int, block: p_double, stride: Py_ssize_t) -> None:
        """Write the row for `state` to `block`, with its columns `stride` apart."""
        for column in range(self.table.column_count):
            block[column * stride] = self.row[column]
        for feature in range(self.table.feature_count):
            if state[feature] != self.table.features[feature].first_move:
                column = self.table.features[feature].column
                block[column * stride] = self.table.moves[state[feature]].value

    def score_states(self, states: p_int, count: Py_ssize_t, results: p_double) -> None:
        """Score `states` [count, features]."""
        for chunk_index in range((count + CHUNK_ROWS - 1) // CHUNK_ROWS):
            start = chunk_index * CHUNK_ROWS
            size = min(CHUNK_ROWS, count - start)
            for index in range(size):
                state = states + (start + index) * self.table.feature_count
                self.fill_block(state, self._block + index, size)
            self._model.score_block(self._block, size, self._scores, self._scratch)
            self.convert_scores(size, results + start)

    def score_neighbors(
        self, state: p_int, moves: p_int, count: Py_ssize_t, results: p_double
    ) -> None:
        """Score `state` with each of `moves` replacing the move of its feature."""
        for chunk_index in range((count + CHUNK_ROWS - 1) // CHUNK_ROWS):
            start = chunk_index * CHUNK_ROWS
            size = min(CHUNK_ROWS, count - start)
            for index in range(size):
                self.fill_block(state, self._block + index, size)
                move = moves[start + index]
                feature = self.table.features + self.table.moves[move].feature
                self._block[feature.column * size + index] = (
                    self.row[feature.column]
                    if move == feature.first_move
                    else self.table.moves[move].value
                )
            self._model.score_block(self._block, size, self._scores, self._scratch)
            self.convert_scores(size, results + start)

    def convert_scores(self, count: Py_ssize_t, results: p_double) -> None:
        for index in range(count):
            results[index] = self.head.compute_objective(
                self._scores + index * self.head.score_count
            )


class NetVariants(Variants):
    """Score a net from each move's part, so that a variant skips the embedding."""

    _net: NetModel
    _move_parts: p_float
    _fixed_sum: p_float
    _state_sum: p_float
    _sums: p_float
    _mlp_scratch: p_float
    _terms: pointer[Term]

    def __init__(self, net: NetModel, head: HeadKernel, table: MoveTable) -> None:
        super().__init__(net, head, table)
        self._net = net
        arena = self.arena
        self._move_parts = arena.allocate_floats(table.move_count * net.width)
        self._fixed_sum = arena.allocate_floats(net.width)
        self._state_sum = arena.allocate_floats(net.width)
        self._sums = arena.allocate_floats(CHUNK_ROWS * net.width)
        self._mlp_scratch = arena.allocate_floats(net.mlp.scratch_size)
        self._terms = cast(pointer[Term], arena.allocate(net.max_term_count, sizeof(Term)))
        for move in range(table.move_count):
            self.row[table.features[table.moves[move].feature].column] = table.moves[move].value
            self._embed_move(move)

    def _embed_move(self, move: Py_ssize_t) -> p_float:
        """Compute and return the part of `move`, from the value in `row`."""
        column = self.table.features[self.table.moves[move].feature].column
        part = self._move_parts + move * self._net.width
        self._net.embed_rows(self.row, 1, 1, self._net.field_indexes[column], self._terms, part)
        return part

    def load_row(self) -> None:
        self._net.embed_rows(self.row, 1, 1, -1, self._terms, self._fixed_sum)
        for feature in range(self.table.feature_count):
            part = self._embed_move(self.table.features[feature].first_move)
            for unit in range(self._net.width):
                self._fixed_sum[unit] -= part[unit]

    def _sum_parts(self, state: p_int, target: p_float) -> None:
        width = self._net.width
        memcpy(target, self._fixed_sum, 4 * width)
        for feature in range(self.table.feature_count):
            part = self._move_parts + state[feature] * width
            for unit in range(width):
                target[unit] += part[unit]

    def score_states(self, states: p_int, count: Py_ssize_t, results: p_double) -> None:
        for chunk_index in range((count + CHUNK_ROWS - 1) // CHUNK_ROWS):
            start = chunk_index * CHUNK_ROWS
            size = min(CHUNK_ROWS, count - start)
            for index in range(size):
                state = states + (start + index) * self.table.feature_count
                self._sum_parts(state, self._sums + index * self._net.width)
            self._net.score_sums(self._sums, size, self._scores, self._mlp_scratch)
            self.convert_scores(size, results + start)

    def score_neighbors(
        self, state: p_int, moves: p_int, count: Py_ssize_t, results: p_double
    ) -> None:
        width = self._net.width
        state_sum = self._state_sum
        self._sum_parts(state, state_sum)
        for chunk_index in range((count + CHUNK_ROWS - 1) // CHUNK_ROWS):
            start = chunk_index * CHUNK_ROWS
            size = min(CHUNK_ROWS, count - start)
            for index in range(size):
                move = moves[start + index]
                old_part = self._move_parts + state[self.table.moves[move].feature] * width
                new_part = self._move_parts + move * width
                target = self._sums + index * width
                for unit in range(width):
                    target[unit] = state_sum[unit] - old_part[unit] + new_part[unit]
            self._net.score_sums(self._sums, size, self._scores, self._mlp_scratch)
            self.convert_scores(size, results + start)
