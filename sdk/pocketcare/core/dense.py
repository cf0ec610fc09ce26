"""Dense layers in float32. Rows are contiguous, and padded to whole panels of outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cython
from cython import Py_ssize_t, address, cast, declare, p_float, pointer, sizeof
from cython.cimports.libc.math import INFINITY
from cython.cimports.libc.string import memcpy
from cython.cimports.pocketcare.core.memory import Arena, create_array
from cython.cimports.pocketcare.core.structs import (
    CHUNK_ROWS,
    PANEL_WIDTH,
    TILE_ROWS,
    DenseLayer,
    Term,
)


class Mlp:
    """Dense `layers` with a ReLU between each pair, for rows of `input_count` inputs.

    Each layer is (weights [inputs * outputs], scale [outputs], bias [outputs]). With no layer, the
    outputs are the inputs. `input_width` and `output_width` are the padded row lengths.
    """

    input_count: Py_ssize_t
    input_width: Py_ssize_t
    output_count: Py_ssize_t
    output_width: Py_ssize_t
    layer_count: Py_ssize_t
    # The number of floats in the `scratch` of `run_chunk`.
    scratch_size: Py_ssize_t
    _arena: Arena
    _layers: pointer[DenseLayer]

    def __init__(self, input_count: Py_ssize_t, layers: Sequence[Sequence[Any]]) -> None:
        self._arena = Arena()
        self.layer_count = len(layers)
        self._layers = cast(
            pointer[DenseLayer], self._arena.allocate(self.layer_count, sizeof(DenseLayer))
        )
        self.input_count = self.output_count = input_count
        self.input_width = self.output_width = pad_to_panels(input_count)
        for index in range(self.layer_count):
            weights, scale, bias = layers[index]
            layer = load_layer(self._arena, self.output_count, weights, scale, bias)
            self._layers[index] = layer
            self.output_count = layer.output_count
            self.output_width = layer.width
            self.scratch_size = max(self.scratch_size, 2 * CHUNK_ROWS * layer.width)

    def run_chunk(self, inputs: p_float, row_count: Py_ssize_t, scratch: p_float) -> p_float:
        """Return the outputs for `row_count` rows of `inputs`, which has room for `CHUNK_ROWS`."""
        stride = self.input_width
        for index in range(self.layer_count):
            outputs = scratch + index % 2 * (self.scratch_size // 2)
            is_last: cython.bint = index == self.layer_count - 1
            apply_layer(
                self._layers + index,
                inputs,
                stride,
                row_count,
                -INFINITY if is_last else 0,
                outputs,
            )
            inputs = outputs
            stride = self._layers[index].width
        return inputs

    def get_layer(self, index: Py_ssize_t) -> tuple[Any, Any]:
        """Return the weights [inputs, outputs] and bias [outputs] of layer `index` as arrays."""
        layer = self._layers[cast(Py_ssize_t, range(self.layer_count)[index])]
        return (
            copy_unpadded(layer.weights, layer.input_count, layer.output_count, layer.width),
            copy_unpadded(layer.bias, 1, layer.output_count, layer.width)[0],
        )


def pad_to_panels(count: Py_ssize_t) -> Py_ssize_t:
    return (count + PANEL_WIDTH - 1) // PANEL_WIDTH * PANEL_WIDTH


def load_layer(
    arena: Arena, input_count: Py_ssize_t, weights: Any, scale: Any, bias: Any
) -> DenseLayer:
    """Dequantize `weights` by each output's `scale` into a padded layer in `arena`."""
    layer = declare(DenseLayer)
    layer.input_count = input_count
    layer.output_count = len(bias)
    layer.width = pad_to_panels(layer.output_count)
    if input_count < 1 or layer.output_count < 1:
        raise ValueError("a layer needs inputs and outputs")
    scratch = Arena()
    values = scratch.copy_doubles(weights, input_count * len(bias))
    scales = scratch.copy_doubles(scale, layer.output_count)
    biases = scratch.copy_doubles(bias, layer.output_count)
    layer.weights = arena.allocate_floats(input_count * layer.width)
    layer.bias = arena.allocate_floats(layer.width)
    for output in range(layer.output_count):
        layer.bias[output] = biases[output]
    for index in range(input_count):
        for output in range(layer.output_count):
            value = values[index * layer.output_count + output]
            layer.weights[index * layer.width + output] = value * scales[output]
    return layer


def apply_layer(
    layer: pointer[DenseLayer],
    inputs: p_float,
    stride: Py_ssize_t,
    row_count: Py_ssize_t,
    lower_bound: cython.float,
    outputs: p_float,
) -> None:
    """Compute max(`inputs` @ weights + bias, `lower_bound`) into `outputs`.

    `stride` is the row length of `inputs`. Both buffers need room for whole tiles of rows. A row's
    result does not depend on its position.
    """
    sums0 = declare(cython.float[PANEL_WIDTH])
    sums1 = declare(cython.float[PANEL_WIDTH])
    sums2 = declare(cython.float[PANEL_WIDTH])
    sums3 = declare(cython.float[PANEL_WIDTH])
    width = layer.width
    for tile_index in range((row_count + TILE_ROWS - 1) // TILE_ROWS):
        row = tile_index * TILE_ROWS
        source = inputs + row * stride
        for panel_index in range(width // PANEL_WIDTH):
            start = panel_index * PANEL_WIDTH
            _copy_panel(layer.bias + start, sums0)
            _copy_panel(layer.bias + start, sums1)
            _copy_panel(layer.bias + start, sums2)
            _copy_panel(layer.bias + start, sums3)
            weights = layer.weights + start
            for index in range(layer.input_count):
                _add_scaled_panel(weights, source[index], sums0)
                _add_scaled_panel(weights, source[stride + index], sums1)
                _add_scaled_panel(weights, source[2 * stride + index], sums2)
                _add_scaled_panel(weights, source[3 * stride + index], sums3)
                weights += width
            target = outputs + row * width + start
            _clamp_panel(sums0, lower_bound, target)
            _clamp_panel(sums1, lower_bound, target + width)
            _clamp_panel(sums2, lower_bound, target + 2 * width)
            _clamp_panel(sums3, lower_bound, target + 3 * width)


def sum_terms(
    table: p_float, width: Py_ssize_t, terms: pointer[Term], term_count: Py_ssize_t, target: p_float
) -> None:
    """Write the weighted sum of the rows of `table` in `terms` to `target`, of length `width`."""
    even_sums = declare(cython.float[PANEL_WIDTH])
    odd_sums = declare(cython.float[PANEL_WIDTH])
    for panel_index in range(width // PANEL_WIDTH):
        start = panel_index * PANEL_WIDTH
        for lane in range(PANEL_WIDTH):
            even_sums[lane] = 0
            odd_sums[lane] = 0
        panel = table + start
        for index in range(0, term_count - 1, 2):
            _add_scaled_panel(panel + terms[index].offset, terms[index].weight, even_sums)
            _add_scaled_panel(panel + terms[index + 1].offset, terms[index + 1].weight, odd_sums)
        if term_count % 2:
            last = terms + term_count - 1
            _add_scaled_panel(panel + last.offset, last.weight, even_sums)
        _add_scaled_panel(odd_sums, 1, even_sums)
        _copy_panel(even_sums, target + start)


def _copy_panel(source: p_float, target: p_float) -> None:
    for lane in range(PANEL_WIDTH):
        target[lane] = source[lane]


def _add_scaled_panel(source: p_float, factor: cython.float, sums: p_float) -> None:
    for lane in range(PANEL_WIDTH):
        sums[lane] += factor * source[lane]


def _clamp_panel(source: p_float, lower_bound: cython.float, target: p_float) -> None:
    for lane in range(PANEL_WIDTH):
        target[lane] = lower_bound if source[lane] < lower_bound else source[lane]


def copy_unpadded(
    values: p_float, row_count: Py_ssize_t, column_count: Py_ssize_t, width: Py_ssize_t
) -> Any:
    """Return `values`, whose rows have length `width`, as an array [row_count, column_count]."""
    arena = Arena()
    array = create_array((row_count, column_count), "f4")
    target = cast(p_float, arena.borrow(array, 4 * row_count * column_count))
    for row in range(row_count):
        memcpy(target + row * column_count, values + row * width, 4 * column_count)
    return array


def copy_padded(arena: Arena, array: Any, width: Py_ssize_t) -> p_float:
    """Copy the 2-D `array` into `arena` as float32, in rows of `width` and whole chunks of rows."""
    row_count: Py_ssize_t
    column_count: Py_ssize_t
    row_count, column_count = array.shape
    if column_count > width:
        raise ValueError(f"expected at most {width} columns, got {column_count}")
    scratch = Arena()
    contiguous = array.astype("f4", order="C", copy=False)
    source = cast(p_float, scratch.borrow(contiguous, 4 * row_count * column_count))
    target = arena.allocate_floats((row_count + CHUNK_ROWS) * width)
    for row in range(row_count):
        memcpy(target + row * width, source + row * column_count, 4 * column_count)
    return target


def multiply_matrices(left: Any, right: Any) -> Any:
    """Return the float32 product of the 2-D arrays `left` and `right`, which needs no BLAS."""
    if left.ndim != 2 or right.ndim != 2 or left.shape[1] != right.shape[0]:
        raise ValueError(f"cannot multiply the shapes {left.shape} and {right.shape}")
    arena = Arena()
    row_count: Py_ssize_t = left.shape[0]
    layer = declare(DenseLayer)
    layer.input_count, layer.output_count = right.shape
    layer.width = pad_to_panels(layer.output_count)
    layer.weights = copy_padded(arena, right, layer.width)
    layer.bias = arena.allocate_floats(layer.width)
    inputs = copy_padded(arena, left, layer.input_count)
    outputs = arena.allocate_floats((row_count + TILE_ROWS) * layer.width)
    with cython.nogil:
        apply_layer(address(layer), inputs, layer.input_count, row_count, -INFINITY, outputs)
    return copy_unpadded(outputs, row_count, layer.output_count, layer.width)
