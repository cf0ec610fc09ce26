"""Path-dependent TreeSHAP (Lundberg et al., 2020), in time linear in the number of edges.

The splits on an absent input route a row in proportion to their training weight, and those on a
present input route it by its value. A Shapley value is the integral of the expected score's
gradient as all inputs move from absent to present. That gradient is a polynomial, so Gauss-Legendre
quadrature with a few points is exact. Each SIMD lane is one pair of a row and a point.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cython
from cython import (
    Py_ssize_t,
    address,
    cast,
    declare,
    p_double,
    p_int,
    p_schar,
    pointer,
    sizeof,
)
from cython.cimports.libc.math import M_PI, cos
from cython.cimports.libc.string import memset
from cython.cimports.pocketcare.core.forest import Forest
from cython.cimports.pocketcare.core.memory import Arena, create_array, list_doubles, load_block
from cython.cimports.pocketcare.core.structs import (
    MAX_TREE_DEPTH,
    SHAP_LANES,
    Matrix,
    ShapEdge,
    ShapPass,
    ShapSplit,
)
from cython.cimports.pocketcare.core.trees import TreeEnsembleModel

# Probabilities are used as divisors, so they must be positive.
_MIN_PROBABILITY = declare(cython.double, 1e-20)


class TreeShap:
    """Exact Shapley values of the sum of the scores of `model`, weighted by `score_weights`.

    `sources` and `covers` are the stored "trees.source" and "trees.cover". `field_indexes` has the
    field of each column. `baseline` is the expected score.
    """

    baseline: float
    _model: TreeEnsembleModel
    _forest: Forest
    _arena: Arena
    _field_count: Py_ssize_t
    _field_indexes: p_int
    _sources: p_int
    _covers: p_double
    _leaf_values: p_double
    _splits: pointer[ShapSplit]
    _split_count: Py_ssize_t
    # The index in `_splits` of each tree's root, or -1 for a tree that is one leaf.
    _roots: p_int
    _point_count: Py_ssize_t
    _points: p_double
    _point_weights: p_double

    def __init__(
        self,
        model: TreeEnsembleModel,
        sources: Any,
        covers: Any,
        score_weights: Sequence[float],
        field_indexes: Sequence[int],
    ) -> None:
        self._model = model
        forest = self._forest = model.forest
        arena = self._arena = Arena()
        self._field_count = max(field_indexes) + 1
        self._field_indexes = arena.copy_indexes(
            field_indexes, model.column_count, self._field_count
        )
        scratch = Arena()
        self._sources = scratch.copy_ints(sources, forest.stored_node_count)
        self._covers = scratch.copy_doubles(covers, forest.stored_node_count)
        self._leaf_values = forest.weigh_leaves(scratch, score_weights)
        self.baseline = self._leaf_values[forest.leaf_count]
        self._splits = cast(
            pointer[ShapSplit], arena.allocate(forest.leaf_count, sizeof(ShapSplit))
        )
        self._roots = arena.allocate_ints(forest.tree_count)
        path_sources = scratch.allocate_ints(MAX_TREE_DEPTH + 2)
        path_covers = scratch.allocate_doubles(MAX_TREE_DEPTH + 2)
        path_covers[0] = 1
        self._point_count = 1
        for tree in range(forest.tree_count):
            self._roots[tree] = self._split_count if forest.leaves[tree] < 0 else -1
            self.baseline += self._load_subtree(tree, 0, 0, path_sources, path_covers)
        self._points = arena.allocate_doubles(self._point_count)
        self._point_weights = arena.allocate_doubles(self._point_count)
        _compute_quadrature(self._point_count, self._points, self._point_weights)

    def _load_subtree(
        self,
        node: Py_ssize_t,
        depth: Py_ssize_t,
        input_count: Py_ssize_t,
        path_sources: p_int,
        path_covers: p_double,
    ) -> float:
        """Add the splits from `node` in preorder, and return the subtree's expected value.

        The edges to `node`, at depths 1 to `depth`, test `input_count` distinct inputs.
        """
        if self._forest.leaves[node] >= 0:
            # A polynomial's degree is one less than the number of inputs on the way to a leaf.
            self._point_count = max(self._point_count, (input_count + 1) // 2)
            return self._leaf_values[self._forest.leaves[node]]
        stored = self._forest.stored_nodes[node]
        split = self._splits + self._split_count
        self._split_count += 1
        test = self._forest.nodes[node].test
        split.code_offset = (test >> 8) * SHAP_LANES
        split.threshold = cast(cython.schar, test) + 0.5
        split.field = self._field_indexes[self._forest.get_column(node)]
        split.ancestor_depth = depth
        while split.ancestor_depth and path_sources[split.ancestor_depth] != self._sources[stored]:
            split.ancestor_depth -= 1
        path_sources[depth + 1] = self._sources[stored]
        input_count += split.ancestor_depth == 0
        expected_value = 0.0
        for side in range(2):
            child = self._forest.nodes[node].child + side
            cover = self._covers[self._forest.stored_nodes[child]]
            fraction = cover / max(self._covers[stored], _MIN_PROBABILITY)
            path_covers[depth + 1] = max(
                fraction * path_covers[split.ancestor_depth], _MIN_PROBABILITY
            )
            split.covers[side] = path_covers[depth + 1]
            split.children[side] = self._split_count if self._forest.leaves[child] < 0 else -1
            value = self._load_subtree(child, depth + 1, input_count, path_sources, path_covers)
            split.values[side] = value
            expected_value += fraction * value
        return expected_value

    def _visit_split(
        self, state: pointer[ShapPass], split: pointer[ShapSplit], parent: pointer[ShapEdge]
    ) -> None:
        """Add the gradient terms of the edges below `split`, and set `parent.total`.

        An edge's probability is that its input sends the row to it, which replaces the probability
        of the input's previous edge. Its `weight` is the probability of reaching it, and its `total`
        the expected score of its subtree, times that.
        """
        ancestor = state.edges + split.ancestor_depth
        edge = parent + 1
        # Local arrays cannot alias the pointers, so each loop over the lanes is one vector operation.
        follows = declare(cython.float[SHAP_LANES])
        inverses = declare(cython.float[SHAP_LANES])
        slopes = declare(cython.float[SHAP_LANES])
        weights = declare(cython.float[SHAP_LANES])
        terms = declare(cython.float[SHAP_LANES])
        totals = declare(cython.float[SHAP_LANES])
        gradients = declare(cython.float[SHAP_LANES])
        zero: cython.float = 0
        one: cython.float = 1
        threshold: cython.float = split.threshold
        codes = state.codes + split.code_offset
        for lane in range(SHAP_LANES):
            totals[lane] = zero
            gradients[lane] = zero
        for side in range(2):
            cover: cython.float = split.covers[side]
            value: cython.float = split.values[side]
            sign: cython.float = 2 * side - 1
            for lane in range(SHAP_LANES):
                followed: cython.float = ancestor.follows[lane]
                follows[lane] = followed if sign * (codes[lane] - threshold) > zero else zero
            for lane in range(SHAP_LANES):
                probability: cython.float = cover + state.points[lane] * (follows[lane] - cover)
                inverses[lane] = one / probability
                slopes[lane] = (follows[lane] - cover) * inverses[lane]
                weights[lane] = (
                    parent.weight[lane] * ancestor.inverse_probability[lane] * probability
                )
                terms[lane] = weights[lane] * value
            if split.children[side] >= 0:
                _copy_lanes(follows, edge.follows)
                _copy_lanes(inverses, edge.inverse_probability)
                _copy_lanes(slopes, edge.slope)
                _copy_lanes(weights, edge.weight)
                self._visit_split(state, self._splits + split.children[side], edge)
                _copy_lanes(edge.total, terms)
            for lane in range(SHAP_LANES):
                totals[lane] += terms[lane]
                gradients[lane] += terms[lane] * (slopes[lane] - ancestor.slope[lane])
        target = state.gradients + split.field * SHAP_LANES
        for lane in range(SHAP_LANES):
            gradients[lane] += target[lane]
        _copy_lanes(gradients, target)
        _copy_lanes(totals, parent.total)

    def _explain_matrix(self, arena: Arena, matrix: pointer[Matrix], values: p_double) -> None:
        """Write the Shapley values of the rows of `matrix` to `values` [rows, fields]."""
        code_count = self._forest.code_count
        state = declare(ShapPass)
        state.codes = arena.allocate_floats(code_count * SHAP_LANES)
        state.gradients = arena.allocate_floats(self._field_count * SHAP_LANES)
        state.edges = cast(
            pointer[ShapEdge], arena.allocate(self._forest.max_depth + 1, sizeof(ShapEdge))
        )
        for lane in range(SHAP_LANES):
            state.edges.follows[lane] = 1
            state.edges.inverse_probability[lane] = 1
            state.edges.weight[lane] = 1
        row_values = arena.allocate_doubles(matrix.column_count)
        row_codes = cast(p_schar, arena.allocate(code_count, 1))
        pair_count = matrix.row_count * self._point_count
        with cython.nogil:
            memset(values, 0, 8 * matrix.row_count * self._field_count)
            for pass_index in range((pair_count + SHAP_LANES - 1) // SHAP_LANES):
                first_pair = pass_index * SHAP_LANES
                lane_count = min(SHAP_LANES, pair_count - first_pair)
                for lane in range(SHAP_LANES):
                    pair = first_pair + min(lane, lane_count - 1)
                    state.points[lane] = self._points[pair % self._point_count]
                    if lane < lane_count and pair % self._point_count == 0:
                        load_block(matrix, pair // self._point_count, 1, row_values)
                        self._model.encode_block(row_values, 1, row_codes, 1)
                    for code in range(code_count):
                        state.codes[code * SHAP_LANES + lane] = row_codes[code]
                memset(state.gradients, 0, 4 * self._field_count * SHAP_LANES)
                for tree in range(self._forest.tree_count):
                    if self._roots[tree] >= 0:
                        self._visit_split(
                            address(state), self._splits + self._roots[tree], state.edges
                        )
                for lane in range(lane_count):
                    pair = first_pair + lane
                    target = values + pair // self._point_count * self._field_count
                    weight = self._point_weights[pair % self._point_count]
                    for field in range(self._field_count):
                        target[field] += weight * state.gradients[field * SHAP_LANES + lane]

    def explain_row(self, encoded_row: Sequence[float]) -> list[float]:
        """Return the Shapley value of each field."""
        arena = Arena()
        column_count = self._model.column_count
        matrix = Matrix(arena.copy_doubles(encoded_row, column_count), 1, column_count, 0, 1)
        values = arena.allocate_doubles(self._field_count)
        self._explain_matrix(arena, address(matrix), values)
        return list_doubles(values, self._field_count)

    def explain_batch(self, x: Any) -> Any:
        """Map `x` [rows, columns] to Shapley values [rows, fields]."""
        arena = Arena()
        matrix = arena.borrow_matrix(x, self._model.column_count)
        values = create_array((matrix.row_count, self._field_count), "f8")
        target = cast(p_double, arena.borrow(values, 8 * matrix.row_count * self._field_count))
        self._explain_matrix(arena, address(matrix), target)
        return values


def _copy_lanes(source: cython.p_float, target: cython.p_float) -> None:
    for lane in range(SHAP_LANES):
        target[lane] = source[lane]


def _compute_quadrature(count: Py_ssize_t, points: p_double, weights: p_double) -> None:
    """Compute `count` Gauss-Legendre `points` and `weights` on [0, 1], by Newton's method."""
    for index in range(count):
        root = cos(M_PI * (index + 0.75) / (count + 0.5))
        derivative = 1.0
        for _ in range(8):
            value = 1.0
            previous = 0.0
            for degree in range(count):
                earlier = previous
                previous = value
                value = ((2 * degree + 1) * root * previous - degree * earlier) / (degree + 1)
            derivative = count * (root * value - previous) / (root * root - 1)
            root -= value / derivative
        points[index] = (1 - root) / 2
        weights[index] = 1 / ((1 - root * root) * derivative * derivative)
