"""Compute LIME's large-sample limit for a forest from its structure, without scoring rows.

Each field routes a row independently: by the marginal rows in the explained row's bin, or by the
others. The expected score is linear in each field's mixture of the two, and the gradients are LIME's
weights. A 64-bit mask records which marginal rows reach an edge.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cython
from cython import (
    Py_ssize_t,
    address,
    bint,
    cast,
    p_double,
    p_int,
    p_schar,
    p_ulonglong,
    pointer,
    sizeof,
    ulonglong,
)
from cython.cimports.pocketcare.core.builtins import count_set_bits
from cython.cimports.pocketcare.core.forest import Forest
from cython.cimports.pocketcare.core.memory import Arena, list_doubles, load_block
from cython.cimports.pocketcare.core.structs import LimeField
from cython.cimports.pocketcare.core.trees import TreeEnsembleModel

MAX_MARGINAL_ROWS = 64


class TreeLimeKernel:
    """Explain the sum of the scores of `model`, weighted by `score_weights`.

    `marginals` has up to `MAX_MARGINAL_ROWS` rows, and `field_indexes` the field of each column.
    """

    _model: TreeEnsembleModel
    _forest: Forest
    _arena: Arena
    _field_count: Py_ssize_t
    _all_rows: ulonglong
    _leaf_values: p_double
    _code_fields: p_int
    # By code and threshold: the marginal rows that go right.
    _right_rows: p_ulonglong

    def __init__(
        self,
        model: TreeEnsembleModel,
        score_weights: Sequence[float],
        field_indexes: Sequence[int],
        marginals: Any,
    ) -> None:
        if len(field_indexes) != model.column_count:
            raise ValueError(f"expected {model.column_count} field_indexes")
        self._model = model
        forest = self._forest = model.forest
        arena = self._arena = Arena()
        self._field_count = max(field_indexes) + 1
        self._code_fields = arena.copy_indexes(
            [field_indexes[forest.codes[code].column] for code in range(forest.code_count)],
            forest.code_count,
            self._field_count,
        )
        self._leaf_values = forest.weigh_leaves(arena, score_weights)
        self._right_rows = cast(p_ulonglong, arena.allocate(forest.code_count, 256 * 8))
        scratch = Arena()
        matrix = scratch.borrow_matrix(marginals[:MAX_MARGINAL_ROWS], model.column_count)
        values = scratch.allocate_doubles(model.column_count)
        codes = cast(p_schar, scratch.allocate(forest.code_count, 1))
        for row in range(matrix.row_count):
            bit = cast(ulonglong, 1) << row
            self._all_rows |= bit
            load_block(address(matrix), row, 1, values)
            model.encode_block(values, 1, codes, 1)
            for code in range(forest.code_count):
                for threshold in range(-128, codes[code]):
                    self._right_rows[code << 8 | threshold & 255] |= bit

    def explain_row(
        self,
        encoded_row: Sequence[float],
        matching_rows: Sequence[int],
        match_probabilities: Sequence[float],
    ) -> tuple[float, list[float]]:
        """Return the expected score, and its gradient for each field.

        For each field, `matching_rows` is a mask of the marginal rows in the bin of `encoded_row`,
        which are drawn with its entry in `match_probabilities`. If there is none, the value in
        `encoded_row` is drawn instead.
        """
        if not len(matching_rows) == len(match_probabilities) == self._field_count:
            raise ValueError(f"expected a mask and a probability for {self._field_count} fields")
        arena = Arena()
        codes = cast(p_schar, arena.allocate(self._forest.code_count, 1))
        self._model.encode_block(
            arena.copy_doubles(encoded_row, self._model.column_count), 1, codes, 1
        )
        fields = cast(pointer[LimeField], arena.allocate(self._field_count, sizeof(LimeField)))
        for field in range(self._field_count):
            fields[field] = LimeField(
                self._all_rows, matching_rows[field], True, match_probabilities[field], 1, 0
            )
        gradients = arena.allocate_doubles(self._field_count)
        expected_score = self._leaf_values[self._forest.leaf_count]
        with cython.nogil:
            for tree in range(self._forest.tree_count):
                expected_score += self._visit_node(tree, 1, codes, fields, gradients)
        return expected_score, list_doubles(gradients, self._field_count)

    def _visit_node(
        self,
        node: Py_ssize_t,
        weight: float,
        codes: p_schar,
        fields: pointer[LimeField],
        gradients: p_double,
    ) -> float:
        """Return the expected score below `node`, which is reached with probability `weight`."""
        if self._forest.leaves[node] >= 0:
            return weight * self._leaf_values[self._forest.leaves[node]]
        test = self._forest.nodes[node].test
        field_index = self._code_fields[test >> 8]
        field = fields + field_index
        previous = field[0]
        match_count = count_set_bits(field.matching_rows)
        other_count = max(count_set_bits(self._all_rows) - match_count, 1)
        is_right: bint = codes[test >> 8] > cast(cython.schar, test)
        total = 0.0
        for side in range(2):
            right_rows = self._right_rows[test]
            field.path_rows = previous.path_rows & (right_rows if side else ~right_rows)
            field.follows = previous.follows and is_right == side
            match_rate: float = field.follows
            if match_count:
                match_rate = count_set_bits(field.path_rows & field.matching_rows)
                match_rate /= match_count
            other_rate: float = count_set_bits(field.path_rows & ~field.matching_rows)
            other_rate /= other_count
            probability = other_rate + (match_rate - other_rate) * field.match_probability
            if probability > 0:
                slope = (match_rate - other_rate) / probability
                field.probability = probability
                field.slope = slope
                child_weight = weight * probability / previous.probability
                child = self._forest.nodes[node].child + side
                score = self._visit_node(child, child_weight, codes, fields, gradients)
                gradients[field_index] += score * (slope - previous.slope)
                total += score
        field[0] = previous
        return total
