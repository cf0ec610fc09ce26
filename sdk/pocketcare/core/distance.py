"""Range-scaled L1 distance between encoded rows."""

from __future__ import annotations

from typing import Any

import cython
from cython import Py_ssize_t, address, cast, p_double
from cython.cimports.libc.math import fabs, isnan
from cython.cimports.pocketcare.core.memory import Arena, create_array, load_block


class DistanceKernel:
    """Sum the columns' differences, each times its `scales` entry and at most its `max_distances`.

    A missing and a present value are 1 apart.
    """

    column_count: Py_ssize_t
    _arena: Arena
    _scales: p_double
    _max_distances: p_double

    def __init__(self, scales: list[float], max_distances: list[float]) -> None:
        self.column_count = len(scales)
        self._arena = Arena()
        self._scales = self._arena.copy_doubles(scales, self.column_count)
        self._max_distances = self._arena.copy_doubles(max_distances, self.column_count)

    def measure(self, first: p_double, second: p_double) -> float:
        total = 0.0
        for column in range(self.column_count):
            difference = fabs(first[column] - second[column]) * self._scales[column]
            if isnan(difference):
                total += 0.0 if isnan(first[column]) and isnan(second[column]) else 1.0
            else:
                total += min(difference, self._max_distances[column])
        return total

    def compute_pairwise_distances(self, rows: Any, other_rows: Any) -> Any:
        """Return the distance matrix of shape [rows, other_rows]."""
        arena = Arena()
        count = self.column_count
        matrix = arena.borrow_matrix(rows, count)
        others = arena.borrow_matrix(other_rows, count)
        distances = create_array((matrix.row_count, others.row_count), "f8")
        target = cast(p_double, arena.borrow(distances, 8 * len(rows) * len(other_rows)))
        values = arena.allocate_doubles(count)
        other_values = arena.allocate_doubles(others.row_count * count)
        with cython.nogil:
            for other in range(others.row_count):
                load_block(address(others), other, 1, other_values + other * count)
            for row in range(matrix.row_count):
                load_block(address(matrix), row, 1, values)
                for other in range(others.row_count):
                    distance = self.measure(values, other_values + other * count)
                    target[row * others.row_count + other] = distance
        return distances
