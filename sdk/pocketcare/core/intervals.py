"""Evaluate piecewise-linear functions of a row's columns, and the confidence intervals they give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cython
from cython import Py_ssize_t, address, cast, p_double, p_int
from cython.cimports.libc.math import exp, isnan, sqrt
from cython.cimports.pocketcare.core.heads import to_log_odds
from cython.cimports.pocketcare.core.memory import Arena, create_array, load_block


class BasisKernel:
    """A basis of evenly spaced knots: per column, `knot_counts` of them, then a term for a blank."""

    column_count: Py_ssize_t
    term_count: Py_ssize_t
    _arena: Arena
    _knot_counts: p_int
    _first_knots: p_double
    _spacings: p_double

    def __init__(
        self, knot_counts: Sequence[int], first_knots: Sequence[float], spacings: Sequence[float]
    ) -> None:
        if min(knot_counts) < 1:
            raise ValueError("each column needs a knot")
        arena = self._arena = Arena()
        count = self.column_count = len(knot_counts)
        self.term_count = sum(knot_counts) + count
        self._knot_counts = arena.copy_ints(knot_counts, count)
        self._first_knots = arena.copy_doubles(first_knots, count)
        self._spacings = arena.copy_doubles(spacings, count)

    def locate_row(self, row: p_double, indexes: p_int, weights: p_double) -> None:
        """Write each column's lower term to `indexes` and `weights`, and then each upper term."""
        offset: Py_ssize_t = 0
        for column in range(self.column_count):
            knot_count = self._knot_counts[column]
            position = (row[column] - self._first_knots[column]) / self._spacings[column]
            position = min(position, knot_count - 1.0) if position > 0 else 0.0
            position = knot_count if isnan(row[column]) else position
            lower = cast(Py_ssize_t, position)
            indexes[column] = offset + lower
            weights[column] = 1 - (position - lower)
            indexes[self.column_count + column] = offset + lower + (position > lower)
            weights[self.column_count + column] = position - lower
            offset += knot_count + 1

    def compute_terms(self, x: Any) -> tuple[Any, Any]:
        """Return the term indexes and interpolation weights of `x`, each [rows, 2 * columns]."""
        arena = Arena()
        matrix = arena.borrow_matrix(x, self.column_count)
        width = 2 * self.column_count
        term_indexes = create_array((matrix.row_count, width), "i4")
        term_weights = create_array((matrix.row_count, width), "f8")
        indexes = cast(p_int, arena.borrow(term_indexes, 4 * matrix.row_count * width))
        weights = cast(p_double, arena.borrow(term_weights, 8 * matrix.row_count * width))
        values = arena.allocate_doubles(self.column_count)
        for row in range(matrix.row_count):
            load_block(address(matrix), row, 1, values)
            self.locate_row(values, indexes + row * width, weights + row * width)
        return term_indexes, term_weights


class IntervalEstimator:
    """`deviations` [terms of `basis`, rank], times `scale`, are deviations in log-odds.

    An interval's half-width combines a row's deviations with `min_half_width` in quadrature.
    """

    _basis: BasisKernel
    _arena: Arena
    _deviations: p_double
    _rank: Py_ssize_t
    _scale: float
    _min_half_width: float

    def __init__(
        self, basis: BasisKernel, deviations: Any, scale: float, min_half_width: float
    ) -> None:
        self._basis = basis
        self._arena = Arena()
        self._rank = len(deviations) // basis.term_count
        self._deviations = self._arena.copy_doubles(deviations, self._rank * basis.term_count)
        self._scale = scale
        self._min_half_width = min_half_width

    def _compute_bounds(
        self, indexes: p_int, weights: p_double, risk: float, bounds: p_double
    ) -> None:
        variance = self._min_half_width * self._min_half_width
        for component in range(self._rank):
            deviation = 0.0
            for term in range(2 * self._basis.column_count):
                deviation += (
                    weights[term] * self._deviations[indexes[term] * self._rank + component]
                )
            variance += deviation * deviation * self._scale * self._scale
        low = 1 / (1 + exp(sqrt(variance) - to_log_odds(risk)))
        high = 1 / (1 + exp(-sqrt(variance) - to_log_odds(risk)))
        bounds[0] = low if low < risk else risk
        bounds[1] = high if high > risk else risk

    def compute_row_interval(
        self, encoded_row: Sequence[float], risk: float
    ) -> tuple[float, float]:
        arena = Arena()
        count = self._basis.column_count
        indexes = arena.allocate_ints(2 * count)
        weights = arena.allocate_doubles(2 * count)
        bounds = arena.allocate_doubles(2)
        self._basis.locate_row(arena.copy_doubles(encoded_row[:count], count), indexes, weights)
        self._compute_bounds(indexes, weights, risk, bounds)
        return bounds[0], bounds[1]

    def compute_intervals(self, x: Any, risks: Any) -> Any:
        """Return intervals [rows, 2] around `risks`; a NaN risk gives NaN bounds."""
        arena = Arena()
        count = self._basis.column_count
        matrix = arena.borrow_matrix(x, count)
        risk_values = arena.copy_doubles(risks, matrix.row_count)
        intervals = create_array((matrix.row_count, 2), "f8")
        bounds = cast(p_double, arena.borrow(intervals, 16 * matrix.row_count))
        values = arena.allocate_doubles(count)
        indexes = arena.allocate_ints(2 * count)
        weights = arena.allocate_doubles(2 * count)
        with cython.nogil:
            for row in range(matrix.row_count):
                load_block(address(matrix), row, 1, values)
                self._basis.locate_row(values, indexes, weights)
                self._compute_bounds(indexes, weights, risk_values[row], bounds + 2 * row)
        return intervals
