"""The base class of device models, and the model of a published score."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cython
from cython import Py_ssize_t, address, bint, cast, declare, p_double, p_void
from cython.cimports.libc.string import memcpy
from cython.cimports.pocketcare.core.expressions import Program, ProgramList
from cython.cimports.pocketcare.core.memory import Arena, create_array, load_block
from cython.cimports.pocketcare.core.structs import BLOCK_ROWS

# Rounding error may put a risk this far outside [0, 1].
RISK_TOLERANCE = 1e-6
_RISK_TOLERANCE = declare(cython.double, RISK_TOLERANCE)


class DeviceModel:
    """Map encoded rows of `column_count` columns to `score_count` raw scores.

    A model is immutable. Each caller passes its own scratch memory, so threads can share a model.
    """

    column_count: Py_ssize_t
    score_count: Py_ssize_t
    arena: Arena

    def allocate_scratch(self, arena: Arena, max_rows: Py_ssize_t) -> p_void:
        """Allocate in `arena` the scratch memory for blocks of up to `max_rows` rows."""
        raise NotImplementedError

    def score_block(
        self, x: p_double, row_count: Py_ssize_t, scores: p_double, scratch: p_void
    ) -> None:
        """Score the block `x` into `scores` [rows, scores]."""

    def is_risk_undefined(self, row: Py_ssize_t, row_count: Py_ssize_t, scratch: p_void) -> bint:
        """Return whether `row` has no risk, in the block that was last scored with `scratch`."""
        return False

    def score_batch(self, x: Any) -> Any:
        """Map `x` [rows, columns] to raw scores [rows, scores]."""
        arena = Arena()
        matrix = arena.borrow_matrix(x, self.column_count)
        max_rows = min(BLOCK_ROWS, matrix.row_count)
        scores = create_array((matrix.row_count, self.score_count), "f8")
        target = cast(p_double, arena.borrow(scores, 8 * matrix.row_count * self.score_count))
        block = arena.allocate_doubles(self.column_count * max_rows)
        scratch = self.allocate_scratch(arena, max_rows)
        with cython.nogil:
            for block_index in range((matrix.row_count + BLOCK_ROWS - 1) // BLOCK_ROWS):
                start = block_index * BLOCK_ROWS
                row_count = min(BLOCK_ROWS, matrix.row_count - start)
                load_block(address(matrix), start, row_count, block)
                self.score_block(block, row_count, target + start * self.score_count, scratch)
        return scores

    def get_split_thresholds(self, column_index: int) -> list[float] | None:
        """Return the values of `column_index` at which the scores can change; None if anywhere."""
        return None


class FormulaKernel(DeviceModel):
    """Evaluate `programs` in order, appending each result to the row; the last is the risk.

    The scores are (1 - risk, risk). An undefined risk is scored as 1.
    """

    _programs: ProgramList

    def __init__(self, programs: Sequence[Program], column_count: Py_ssize_t) -> None:
        if not programs or column_count < 0:
            raise ValueError("a formula needs a program for its risk")
        self._programs = ProgramList(programs, column_count + len(programs) - 1)
        self.column_count = column_count
        self.score_count = 2

    def allocate_scratch(self, arena: Arena, max_rows: Py_ssize_t) -> p_void:
        width = self.column_count + self._programs.count + self._programs.stack_depth
        return arena.allocate_doubles(width * max_rows)

    def score_block(
        self, x: p_double, row_count: Py_ssize_t, scores: p_double, scratch: p_void
    ) -> None:
        table = cast(p_double, scratch)
        memcpy(table, x, 8 * self.column_count * row_count)
        # A program's stack starts at its own column, where its result remains.
        for index in range(self._programs.count):
            stack = table + (self.column_count + index) * row_count
            self._programs.evaluate_block(index, table, row_count, stack)
        for row in range(row_count):
            risk = self._get_unclipped_risk(row, row_count, scratch)
            risk = min(max(risk, 0.0), 1.0) if _is_valid_risk(risk) else 1.0
            scores[2 * row] = 1 - risk
            scores[2 * row + 1] = risk

    def is_risk_undefined(self, row: Py_ssize_t, row_count: Py_ssize_t, scratch: p_void) -> bint:
        return not _is_valid_risk(self._get_unclipped_risk(row, row_count, scratch))

    def _get_unclipped_risk(self, row: Py_ssize_t, row_count: Py_ssize_t, scratch: p_void) -> float:
        column = self.column_count + self._programs.count - 1
        return cast(p_double, scratch)[column * row_count + row]

    def find_undefined_risks(self, x: Any) -> Any:
        """Return a mask of the rows of `x` [rows, columns] that have no risk."""
        arena = Arena()
        matrix = arena.borrow_matrix(x, self.column_count)
        undefined_mask = create_array(matrix.row_count, "?")
        is_undefined = cast(cython.p_uchar, arena.borrow(undefined_mask, matrix.row_count))
        block = arena.allocate_doubles(self.column_count * BLOCK_ROWS)
        scores = arena.allocate_doubles(2 * BLOCK_ROWS)
        scratch = self.allocate_scratch(arena, BLOCK_ROWS)
        with cython.nogil:
            for block_index in range((matrix.row_count + BLOCK_ROWS - 1) // BLOCK_ROWS):
                start = block_index * BLOCK_ROWS
                row_count = min(BLOCK_ROWS, matrix.row_count - start)
                load_block(address(matrix), start, row_count, block)
                self.score_block(block, row_count, scores, scratch)
                for row in range(row_count):
                    is_undefined[start + row] = self.is_risk_undefined(row, row_count, scratch)
        return undefined_mask


def _is_valid_risk(risk: float) -> bint:
    return -_RISK_TOLERANCE <= risk <= 1 + _RISK_TOLERANCE
