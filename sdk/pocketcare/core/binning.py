"""Map values to bins: 0 if missing, else 1 + the count of the column's thresholds <= the value."""

from __future__ import annotations

from typing import Any

import cython
from cython import Py_ssize_t, cast, declare, p_double, p_int, pointer, sizeof
from cython.cimports.libc.math import NAN, isfinite, isnan
from cython.cimports.pocketcare.core.memory import Arena, list_doubles
from cython.cimports.pocketcare.core.structs import BinGrid

_CELLS_PER_THRESHOLD = declare(Py_ssize_t, 8)
_MAX_CELLS = declare(Py_ssize_t, 1 << 14)


class Binner:
    """The sorted `thresholds` of all columns, of which each starts at its index in `starts`."""

    column_count: Py_ssize_t
    grids: pointer[BinGrid]
    _arena: Arena

    def __init__(self, thresholds: Any, starts: Any) -> None:
        self._arena = Arena()
        self.column_count = len(starts) - 1
        self.grids = cast(
            pointer[BinGrid], self._arena.allocate(self.column_count, sizeof(BinGrid))
        )
        scratch = Arena()
        values = scratch.copy_doubles(thresholds, len(thresholds))
        offsets = scratch.copy_indexes(starts, self.column_count + 1, len(thresholds) + 1)
        for column in range(self.column_count):
            count = offsets[column + 1] - offsets[column]
            self._build_grid(self.grids + column, values + offsets[column], count)

    def _build_grid(self, grid: pointer[BinGrid], thresholds: p_double, count: Py_ssize_t) -> None:
        if count < 0:
            raise ValueError("trees.cut_starts must not decrease")
        for index in range(count):
            if not isfinite(thresholds[index]) or thresholds[index] < thresholds[max(index - 1, 0)]:
                raise ValueError("trees.cuts must be finite, and sorted within each column")
        cell_count = min(_CELLS_PER_THRESHOLD * count + 1, _MAX_CELLS)
        grid.threshold_count = count
        grid.last_cell = cell_count - 1
        if count:
            grid.origin = thresholds[0]
            grid.scale = grid.last_cell / (thresholds[count - 1] - thresholds[0])
            grid.scale = grid.scale if isfinite(grid.scale) else 0
        grid.cell_starts = self._arena.allocate_ints(cell_count + 1)
        for index in range(count):
            grid.cell_starts[_find_cell(grid, thresholds[index]) + 1] += 1
        for cell in range(cell_count):
            while 2 * grid.first_step <= grid.cell_starts[cell + 1] and grid.cell_starts[cell + 1]:
                grid.first_step = max(1, 2 * grid.first_step)
            grid.cell_starts[cell + 1] += grid.cell_starts[cell]
        # No value is >= the NaN padding, so the binary search needs no bound.
        grid.thresholds = self._arena.allocate_doubles(count + grid.first_step)
        for index in range(count + grid.first_step):
            grid.thresholds[index] = thresholds[index] if index < count else NAN

    def compute_bins(
        self, column: Py_ssize_t, values: p_double, count: Py_ssize_t, bins: p_int
    ) -> None:
        """Write the bins of `count` `values` of `column` to `bins`."""
        grid = self.grids[column]
        for row in range(count):
            bins[row] = grid.cell_starts[_find_cell(cython.address(grid), values[row])]
        step = grid.first_step
        while step:
            probes = grid.thresholds + step - 1
            for row in range(count):
                bins[row] += step & -cast(cython.int, values[row] >= probes[bins[row]])
            step >>= 1
        for row in range(count):
            bins[row] += not isnan(values[row])

    def get_thresholds(self, column_index: int) -> list[float]:
        grid = self.grids + cast(Py_ssize_t, range(self.column_count)[column_index])
        return list_doubles(grid.thresholds, grid.threshold_count)


def _find_cell(grid: pointer[BinGrid], value: float) -> cython.int:
    """Return the cell of `value`. It never decreases with `value`, so binning is exact."""
    position = (value - grid.origin) * grid.scale
    position = position if position > 0 else 0.0
    return cast(cython.int, position if position < grid.last_cell else grid.last_cell)
