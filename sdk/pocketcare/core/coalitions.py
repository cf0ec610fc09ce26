"""Score coalitions: mixtures of an explained row's fields with those of a background row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cython
from cython import Py_ssize_t, address, cast, declare, p_double, p_float, p_int, pointer, sizeof
from cython.cimports.libc.math import INFINITY
from cython.cimports.pocketcare.core.dense import apply_layer, copy_padded
from cython.cimports.pocketcare.core.heads import HeadKernel
from cython.cimports.pocketcare.core.memory import Arena, list_doubles
from cython.cimports.pocketcare.core.models import DeviceModel
from cython.cimports.pocketcare.core.nets import NetModel
from cython.cimports.pocketcare.core.structs import (
    BLOCK_ROWS,
    CHUNK_ROWS,
    PANEL_WIDTH,
    DenseLayer,
    Term,
)


class CoalitionScorer:
    """Regress the risks of fixed coalitions, each paired with its complement, on their fields.

    `masks` [designs, pairs, fields] has the first coalition of each pair. Background row `i` of
    `background` uses design `i % designs`. `solver` [fields, designs, 2, pairs] maps the risks of
    the first coalitions and of their complements to one value per field.
    """

    _model: DeviceModel
    _net: NetModel | None
    _head: HeadKernel
    _arena: Arena
    _field_indexes: p_int
    _field_count: Py_ssize_t
    _design_count: Py_ssize_t
    _pair_count: Py_ssize_t
    _background_count: Py_ssize_t
    _masks: p_float
    _solver: p_double
    _background: p_double
    _background_parts: p_float

    def __init__(
        self,
        model: DeviceModel,
        head: HeadKernel,
        field_indexes: Sequence[int],
        background: Any,
        masks: Any,
        solver: Any,
    ) -> None:
        self._model = model
        self._head = head
        arena = self._arena = Arena()
        self._design_count, self._pair_count, self._field_count = masks.shape
        if not self._design_count or model.score_count != head.score_count:
            raise ValueError("expected a design, and a head for the model's scores")
        self._field_indexes = arena.copy_indexes(
            field_indexes, model.column_count, self._field_count
        )
        self._masks = copy_padded(arena, masks.reshape(-1, self._field_count), self._field_count)
        self._solver = arena.copy_doubles(solver.ravel(), 2 * masks.size)
        self._background_count = len(background)
        self._background = arena.copy_doubles(
            background.ravel(), self._background_count * model.column_count
        )
        if isinstance(model, NetModel):
            net = self._net = cast(NetModel, model)
            parts = net.compute_parts(background).reshape(len(background) * self._field_count, -1)
            self._background_parts = copy_padded(arena, parts, net.width)

    def regress_row(self, encoded_row: Sequence[float]) -> list[float]:
        """Return the product of `solver` and the coalitions' risks, summed over the background."""
        arena = Arena()
        row = arena.copy_doubles(encoded_row, self._model.column_count)
        # By design, side and pair, as in `solver`.
        risks = arena.allocate_doubles(2 * self._design_count * self._pair_count)
        if self._net is None:
            self._score_mixed_rows(arena, row, risks)
        else:
            self._score_mixed_parts(arena, self._net, row, risks)
        values = arena.allocate_doubles(self._field_count)
        count = 2 * self._design_count * self._pair_count
        for field in range(self._field_count):
            values[field] = _sum_products(risks, self._solver + field * count, count)
        return list_doubles(values, self._field_count)

    def _score_mixed_rows(self, arena: Arena, row: p_double, risks: p_double) -> None:
        column_count = self._model.column_count
        block = arena.allocate_doubles(column_count * BLOCK_ROWS)
        scores = arena.allocate_doubles(self._model.score_count * BLOCK_ROWS)
        scratch = self._model.allocate_scratch(arena, BLOCK_ROWS)
        pair_count = self._pair_count
        with cython.nogil:
            for index in range(self._background_count):
                background = self._background + index * column_count
                design = index % self._design_count
                masks = self._masks + design * pair_count * self._field_count
                for block_index in range((2 * pair_count + BLOCK_ROWS - 1) // BLOCK_ROWS):
                    start = block_index * BLOCK_ROWS
                    count = min(BLOCK_ROWS, 2 * pair_count - start)
                    for position in range(count):
                        side: Py_ssize_t = start + position >= pair_count
                        mask = masks + (start + position - side * pair_count) * self._field_count
                        for column in range(column_count):
                            source = (
                                row if mask[self._field_indexes[column]] != side else background
                            )
                            block[column * count + position] = source[column]
                    self._model.score_block(block, count, scores, scratch)
                    self._head.add_risks(scores, count, risks + 2 * design * pair_count + start)

    def _score_mixed_parts(
        self, arena: Arena, net: NetModel, row: p_double, risks: p_double
    ) -> None:
        """Score a net. A coalition's first layer is its mask times the differences of the parts."""
        width = net.width
        field_count = self._field_count
        row_parts = arena.allocate_floats(field_count * width)
        terms = cast(pointer[Term], arena.allocate(net.max_term_count, sizeof(Term)))
        layer = DenseLayer(
            field_count,
            width,
            width,
            arena.allocate_floats(field_count * width),
            arena.allocate_floats(width),
        )
        # The sum of the first layers of any coalition and its complement.
        pair_sum = arena.allocate_floats(width)
        sums = arena.allocate_floats(CHUNK_ROWS * width)
        complement_sums = arena.allocate_floats(CHUNK_ROWS * width)
        scores = arena.allocate_doubles(CHUNK_ROWS * net.score_count)
        scratch = arena.allocate_floats(net.mlp.scratch_size)
        pair_count = self._pair_count
        with cython.nogil:
            for field in range(field_count):
                net.embed_rows(row, 1, 1, field, terms, row_parts + field * width)
            for index in range(self._background_count):
                background_parts = self._background_parts + index * field_count * width
                _subtract_parts(row_parts, background_parts, address(layer), pair_sum)
                design = index % self._design_count
                for chunk_index in range((pair_count + CHUNK_ROWS - 1) // CHUNK_ROWS):
                    start = chunk_index * CHUNK_ROWS
                    count = min(CHUNK_ROWS, pair_count - start)
                    masks = self._masks + (design * pair_count + start) * field_count
                    apply_layer(address(layer), masks, field_count, count, -INFINITY, sums)
                    for position in range(count):
                        offset = position * width
                        for unit in range(width):
                            complement_sums[offset + unit] = pair_sum[unit] - sums[offset + unit]
                    target = risks + 2 * design * pair_count + start
                    net.score_sums(sums, count, scores, scratch)
                    self._head.add_risks(scores, count, target)
                    net.score_sums(complement_sums, count, scores, scratch)
                    self._head.add_risks(scores, count, target + pair_count)


def _sum_products(first: p_double, second: p_double, count: Py_ssize_t) -> float:
    sums = declare(cython.double[PANEL_WIDTH])
    for lane in range(PANEL_WIDTH):
        sums[lane] = 0
    for index in range(count // PANEL_WIDTH):
        for lane in range(PANEL_WIDTH):
            sums[lane] += first[index * PANEL_WIDTH + lane] * second[index * PANEL_WIDTH + lane]
    total = 0.0
    for index in range(count - count % PANEL_WIDTH, count):
        total += first[index] * second[index]
    for lane in range(PANEL_WIDTH):
        total += sums[lane]
    return total


def _subtract_parts(
    row_parts: p_float, background_parts: p_float, layer: pointer[DenseLayer], pair_sum: p_float
) -> None:
    """Set the weights of `layer` to the parts' differences, and its bias to the background's sum."""
    width = layer.width
    bias = layer.bias
    weights = layer.weights
    for unit in range(width):
        bias[unit] = 0
        pair_sum[unit] = 0
    for index in range(layer.input_count * width):
        weights[index] = row_parts[index] - background_parts[index]
    for field in range(layer.input_count):
        for unit in range(width):
            bias[unit] += background_parts[field * width + unit]
        for unit in range(width):
            pair_sum[unit] += weights[field * width + unit]
    for unit in range(width):
        pair_sum[unit] += 2 * bias[unit]
