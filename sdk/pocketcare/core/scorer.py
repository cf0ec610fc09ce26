"""Compute outputs and risks from encoded rows, with a device model or a runtime."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import cython
from cython import Py_ssize_t, address, bint, cast, p_double, pointer
from cython.cimports.libc.string import memcpy
from cython.cimports.pocketcare.core.heads import HeadKernel
from cython.cimports.pocketcare.core.memory import (
    Arena,
    create_array,
    list_doubles,
    load_block,
    read_numbers,
)
from cython.cimports.pocketcare.core.models import DeviceModel, FormulaKernel
from cython.cimports.pocketcare.core.structs import BLOCK_ROWS, ScoringBuffers


class ScoringKernel:
    """`model` followed by `head`.

    If `runtime` is set, it computes the outputs instead: from rows [rows, columns], to an array
    [rows, outputs].
    """

    model: DeviceModel
    head: HeadKernel
    _runtime: Callable[[Any], Any] | None
    _uses_runtime: bint
    _is_formula: bint

    def __init__(
        self, model: DeviceModel, head: HeadKernel, runtime: Callable[[Any], Any] | None = None
    ) -> None:
        if model.score_count != head.score_count:
            raise ValueError(f"expected {head.score_count} scores, got {model.score_count}")
        if model.column_count < 1:
            raise ValueError("a model needs a column")
        self.model = model
        self.head = head
        self._runtime = runtime
        self._uses_runtime = runtime is not None
        self._is_formula = isinstance(model, FormulaKernel)

    def allocate_buffers(self, arena: Arena, max_rows: Py_ssize_t) -> ScoringBuffers:
        return ScoringBuffers(
            arena.allocate_doubles(max_rows * self.model.column_count),
            arena.allocate_doubles(max_rows * self.head.score_count),
            arena.allocate_doubles(max_rows * self.head.output_count),
            self.model.allocate_scratch(arena, max_rows),
        )

    def predict_block(
        self, x: p_double, row_count: Py_ssize_t, buffers: pointer[ScoringBuffers]
    ) -> cython.int:
        """Compute `buffers.outputs` [rows, outputs] for the block `x`."""
        # A runtime does not report which risks of a formula are undefined.
        if self._is_formula or not self._uses_runtime:
            self.model.score_block(x, row_count, buffers.scores, buffers.scratch)
        if self._uses_runtime:
            with cython.gil:
                self._call_runtime(x, row_count, buffers.outputs)
            return 0
        for row in range(row_count):
            self.head.apply_link(
                buffers.scores + row * self.head.score_count,
                buffers.outputs + row * self.head.output_count,
            )
        return 0

    def _call_runtime(self, x: p_double, row_count: Py_ssize_t, outputs: p_double) -> None:
        columns = create_array((self.model.column_count, row_count), "f8")
        arena = Arena()
        byte_count = 8 * self.model.column_count * row_count
        memcpy(arena.borrow(columns, byte_count), x, byte_count)
        assert self._runtime is not None
        read_numbers(self._runtime(columns.T).ravel(), row_count * self.head.output_count, outputs)

    def predict_rows(self, flat_rows: Sequence[float]) -> tuple[list[float], list[float]]:
        """Return the outputs, end to end, and the risks of the rows that are end to end in `flat_rows`."""
        arena = Arena()
        column_count = self.model.column_count
        row_count: Py_ssize_t = len(flat_rows) // column_count
        x = arena.copy_doubles(flat_rows, row_count * column_count)
        buffers = self.allocate_buffers(arena, 1)
        outputs: list[float] = []
        risks: list[float] = []
        for row in range(row_count):
            self.predict_block(x + row * column_count, 1, address(buffers))
            outputs += list_doubles(buffers.outputs, self.head.output_count)
            risks.append(self.head.get_risk(buffers.outputs))
        return outputs, risks

    def predict_outputs(self, x: Any) -> Any:
        """Map `x` [rows, columns] to outputs [rows, outputs]."""
        arena = Arena()
        matrix = arena.borrow_matrix(x, self.model.column_count)
        width = self.head.output_count
        outputs = create_array((matrix.row_count, width), "f8")
        target = cast(p_double, arena.borrow(outputs, 8 * matrix.row_count * width))
        buffers = self.allocate_buffers(arena, min(BLOCK_ROWS, matrix.row_count))
        with cython.nogil:
            for block_index in range((matrix.row_count + BLOCK_ROWS - 1) // BLOCK_ROWS):
                start = block_index * BLOCK_ROWS
                row_count = min(BLOCK_ROWS, matrix.row_count - start)
                load_block(address(matrix), start, row_count, buffers.x)
                self.predict_block(buffers.x, row_count, address(buffers))
                memcpy(target + start * width, buffers.outputs, 8 * row_count * width)
        return outputs
