"""A CounteRGAN generator: one forward pass of a small network proposes a move per column."""

from __future__ import annotations

from array import array
from typing import Any

import cython
from cython import Py_ssize_t, cast, p_double, p_float
from cython.cimports.libc.math import fmax, isnan, tanhf
from cython.cimports.pocketcare.core.dense import Mlp
from cython.cimports.pocketcare.core.memory import Arena
from cython.cimports.pocketcare.core.structs import CHUNK_ROWS


class GeneratorKernel:
    """`mlp` gives a signed fraction of each column's permitted change.

    `columns` holds five rows: center, scale, lower bound, upper bound and maximum move. A fixed or
    missing column permits no change, so directions and bounds hold by construction.
    """

    _mlp: Mlp
    _arena: Arena
    _columns: p_double

    def __init__(self, mlp: Mlp, columns: Any) -> None:
        if mlp.output_count != mlp.input_count or mlp.input_count < 1:
            raise ValueError("a generator needs one output per input")
        self._mlp = mlp
        self._arena = Arena()
        self._columns = self._arena.copy_doubles(columns, 5 * mlp.input_count)

    def predict_moves(self, flat_rows: Any) -> array[float]:
        """Return the float32 moves for `flat_rows`, which has the rows' values end to end."""
        arena = Arena()
        mlp = self._mlp
        count = mlp.input_count
        row_count: Py_ssize_t = len(flat_rows) // count
        x = arena.copy_doubles(flat_rows, row_count * count)
        moves = array("f", bytes(4 * row_count * count))
        target = cast(p_float, arena.borrow(moves, 4 * row_count * count))
        inputs = arena.allocate_floats(CHUNK_ROWS * mlp.input_width)
        scratch = arena.allocate_floats(mlp.scratch_size)
        with cython.nogil:
            for chunk_index in range((row_count + CHUNK_ROWS - 1) // CHUNK_ROWS):
                start = chunk_index * CHUNK_ROWS
                chunk_rows = min(CHUNK_ROWS, row_count - start)
                for row in range(chunk_rows):
                    self._standardize_row(x + (start + row) * count, inputs + row * mlp.input_width)
                outputs = mlp.run_chunk(inputs, chunk_rows, scratch)
                for row in range(chunk_rows):
                    offset = (start + row) * count
                    self._scale_moves(x + offset, outputs + row * mlp.output_width, target + offset)
        return moves

    def _standardize_row(self, x: p_double, inputs: p_float) -> None:
        count = self._mlp.input_count
        for column in range(count):
            value = (x[column] - self._columns[column]) * self._columns[count + column]
            inputs[column] = 0.0 if isnan(value) else min(max(value, -3.0), 3.0)

    def _scale_moves(self, x: p_double, outputs: p_float, moves: p_float) -> None:
        count = self._mlp.input_count
        for column in range(count):
            fraction = tanhf(outputs[column])
            if fraction > 0:
                available_range = self._columns[3 * count + column] - x[column]
            else:
                available_range = x[column] - self._columns[2 * count + column]
            moves[column] = fraction * min(
                fmax(available_range, 0), self._columns[4 * count + column]
            )
