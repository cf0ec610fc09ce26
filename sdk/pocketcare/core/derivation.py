"""Compute the derived columns of encoded rows: the one implementation, for training too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cython
from cython import Py_ssize_t, address, bint, cast, declare, p_double, pointer, sizeof
from cython.cimports.libc.math import INFINITY, NAN, fabs, floor, isinf, isnan, rint
from cython.cimports.pocketcare.core.bounds import floor_bound, is_bound
from cython.cimports.pocketcare.core.derivation import DerivedColumn
from cython.cimports.pocketcare.core.expressions import Program, ProgramList
from cython.cimports.pocketcare.core.memory import Arena, create_array, list_doubles, load_block
from cython.cimports.pocketcare.core.structs import BLOCK_ROWS


class DerivationKernel:
    """Evaluate `programs` in order, each into one of the `column_count` columns of a row.

    Each of `targets` is (column, low, high, type, allows_undecided, propagating columns, other
    columns). The last two are the columns that the program reads, by whether a blank there may make
    the result blank.

    With `is_strict`, a result is infinity if it is undefined, is outside [low, high], or has an
    invalid input. Otherwise an undefined result is NaN, and the range is not applied.
    """

    column_count: Py_ssize_t
    _programs: ProgramList
    _arena: Arena
    _columns: pointer[DerivedColumn]

    def __init__(
        self, programs: Sequence[Program], targets: Sequence[Any], column_count: Py_ssize_t
    ) -> None:
        self.column_count = column_count
        self._programs = ProgramList(programs, column_count)
        # `derive_in_place` has a stack of this size.
        if self._programs.stack_depth > 512 or len(targets) != self._programs.count:
            raise ValueError("each program needs a target, and a stack of at most 512 values")
        arena = self._arena = Arena()
        self._columns = cast(
            pointer[DerivedColumn], arena.allocate(self._programs.count, sizeof(DerivedColumn))
        )
        for index in range(self._programs.count):
            column, low, high, field_type, allows_undecided = targets[index][:5]
            propagating_columns, other_columns = targets[index][5:]
            inputs = [*propagating_columns, *other_columns]
            target = self._columns + index
            target.column = arena.copy_indexes([column], 1, column_count)[0]
            target.low = low
            target.high = high
            target.is_integer = field_type != "number"
            target.is_category = field_type in ("category", "ordinal")
            target.allows_undecided = target.is_category and allows_undecided
            target.inputs = arena.copy_indexes(inputs, len(inputs), column_count)
            target.input_count = len(inputs)
            target.propagating_count = min(len(propagating_columns), target.input_count)

    def derive_block(
        self, x: p_double, row_count: Py_ssize_t, stack: p_double, is_strict: bint
    ) -> None:
        """Overwrite the derived columns of the block `x`."""
        for index in range(self._programs.count):
            target = self._columns + index
            self._programs.evaluate_block(index, x, row_count, stack)
            for row in range(row_count):
                value = _convert_result(target, stack[row])
                if is_strict:
                    value = _validate_result(target, value, x + row, row_count)
                x[target.column * row_count + row] = value

    def derive_in_place(self, row: p_double) -> None:
        stack = declare(cython.double[512])
        self.derive_block(row, 1, stack, True)

    def derive_row(self, unimputed_row: Sequence[float], is_strict: bint) -> list[float]:
        arena = Arena()
        row = arena.copy_doubles(unimputed_row, self.column_count)
        self.derive_block(row, 1, arena.allocate_doubles(self._programs.stack_depth), is_strict)
        return list_doubles(row, self.column_count)

    def derive_rows(self, unimputed_rows: Any, is_strict: bint) -> Any:
        """Return a copy of `unimputed_rows` [rows, columns] with its derived columns computed."""
        arena = Arena()
        matrix = arena.borrow_matrix(unimputed_rows, self.column_count)
        total = matrix.row_count
        columns = create_array((self.column_count, total), "f8")
        values = cast(p_double, arena.borrow(columns, 8 * self.column_count * total))
        block = arena.allocate_doubles(self.column_count * BLOCK_ROWS)
        stack = arena.allocate_doubles(self._programs.stack_depth * BLOCK_ROWS)
        with cython.nogil:
            for block_index in range((total + BLOCK_ROWS - 1) // BLOCK_ROWS):
                start = block_index * BLOCK_ROWS
                row_count = min(BLOCK_ROWS, total - start)
                load_block(address(matrix), start, row_count, block)
                self.derive_block(block, row_count, stack, is_strict)
                for column in range(self.column_count):
                    for row in range(row_count):
                        values[column * total + start + row] = block[column * row_count + row]
        return columns.T


def _convert_result(target: pointer[DerivedColumn], value: float) -> float:
    """Convert a program's result to the type of `target`. A category that bounds leave open is NaN."""
    if is_bound(value):
        return NAN if target.is_category else floor_bound(value) if target.is_integer else value
    return floor(_round_digits(value)) if target.is_integer else _round_digits(value)


def _round_digits(value: float) -> float:
    """Round `value` to 12 significant digits and at most 12 decimals, keeping all integer digits.

    This removes floating-point error, so that 72.25 / 1.7 ** 2 compares equal to 25.
    """
    scale = 1e12
    limit = 1.0
    while fabs(value) >= limit and scale > 1:
        scale /= 10
        limit *= 10
    # Adding zero converts -0.0 to 0.0.
    return rint(value * scale) / scale + 0.0


def _validate_result(
    target: pointer[DerivedColumn], value: float, row: p_double, stride: Py_ssize_t
) -> float:
    """Return `value`, or infinity if it is invalid for `target`, whose inputs are in `row`."""
    is_unknown: bint = False
    for index in range(target.input_count):
        input_value = row[target.inputs[index] * stride]
        if isinf(input_value):
            return INFINITY
        if isnan(value):
            is_unknown |= index < target.propagating_count and isnan(input_value) != 0
            is_unknown |= target.allows_undecided and is_bound(input_value)
    if isnan(value):
        return value if is_unknown else INFINITY
    return value if target.low <= value <= target.high else INFINITY
