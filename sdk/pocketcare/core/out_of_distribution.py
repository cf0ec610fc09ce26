"""Detect out-of-distribution values and bound their possible effect on the risk."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import cython
from cython import (
    Py_ssize_t,
    address,
    bint,
    cast,
    p_double,
    p_int,
    p_uchar,
    pointer,
    sizeof,
)
from cython.cimports.libc.math import isnan
from cython.cimports.pocketcare.core.findings import add_finding
from cython.cimports.pocketcare.core.heads import to_log_odds
from cython.cimports.pocketcare.core.memory import Arena, create_array, load_block
from cython.cimports.pocketcare.core.structs import FindingKind, Findings, OodColumn


class OodKernel:
    """Flag a row that is outside the training distribution.

    It has an implausible number or a rare category, violates one of `orders`, or has rare values
    whose combined effect could move the risk across `threshold`. Each of `columns` has the members
    of `OodColumn`, and each of `orders` is (lower column, higher column, whether they may be equal).
    With `always_warns`, a blank that training did not teach is always a finding.
    """

    column_count: Py_ssize_t
    order_count: Py_ssize_t
    _arena: Arena
    _columns: pointer[OodColumn]
    _orders: p_int
    _threshold_log_odds: float
    _always_warns: bint

    def __init__(
        self,
        columns: Sequence[Mapping[str, Any]],
        orders: Sequence[tuple[int, int, bool]],
        threshold: float,
        always_warns: bint,
    ) -> None:
        arena = self._arena = Arena()
        self.column_count = len(columns)
        self._columns = cast(pointer[OodColumn], arena.allocate(len(columns), sizeof(OodColumn)))
        for index in range(self.column_count):
            config = columns[index]
            column = self._columns + index
            column.is_blank_learned = config["is_blank_learned"]
            column.default_effect = config["default_effect"]
            column.category_count = len(config["is_rare"]) if any(config["is_rare"]) else 0
            if column.category_count:
                column.is_rare = arena.copy_ints(config["is_rare"], column.category_count)
            for tail in range(2):
                column.seen[tail] = config["seen"][tail]
                column.plausible[tail] = config["plausible"][tail]
                column.slopes[tail] = config["slopes"][tail]
                column.curvatures[tail] = config["curvatures"][tail]
        self.order_count = len(orders)
        self._orders = arena.copy_indexes(
            [item for order in orders for item in order], 3 * len(orders), self.column_count
        )
        self._threshold_log_odds = to_log_odds(threshold)
        self._always_warns = always_warns

    def screen_block(self, x: p_double, row_count: Py_ssize_t, counts: p_double) -> None:
        """Set `counts[row]` to 0 if `check_row` would find nothing in that row of the block `x`."""
        for row in range(row_count):
            counts[row] = 0
        for index in range(self.column_count):
            column = self._columns[index]
            values = x + index * row_count
            if column.category_count:
                for row in range(row_count):
                    counts[row] += _is_rare(address(column), values[row])
            else:
                for row in range(row_count):
                    counts[row] += 0.0 if _is_seen(address(column), values[row]) else 1.0
        for order in range(self.order_count):
            for row in range(row_count):
                counts[row] += self._is_order_violated(order, x + row, row_count)

    def check_row(
        self, x: p_double, stride: Py_ssize_t, risk: float, findings: pointer[Findings]
    ) -> bint:
        """Return whether the row `x` is flagged, and add to `findings` what is relevant to `risk`."""
        is_flagged: bint = False
        for order in range(self.order_count):
            if self._is_order_violated(order, x, stride):
                add_finding(findings, FindingKind.UNUSUAL_ORDER, order)
                is_flagged = True
        squared_effect = 0.0
        first_rare = self.column_count
        stop_rare: Py_ssize_t = 0
        for index in range(self.column_count):
            if _is_rare(self._columns + index, x[index * stride]):
                first_rare = min(first_rare, index)
                stop_rare = index + 1
                effect = _estimate_effect(self._columns + index, x[index * stride])
                squared_effect += effect * effect
        distance = to_log_odds(risk) - self._threshold_log_odds
        could_cross: bint = squared_effect > distance * distance
        for index in range(first_rare, stop_rare):
            column = self._columns + index
            value = x[index * stride]
            if not _is_rare(column, value):
                continue
            if _is_outlier(column, value):
                add_finding(findings, FindingKind.OUTLIER, index)
                is_flagged = True
            elif (self._always_warns and isnan(value)) or (
                could_cross and _estimate_effect(column, value) != 0
            ):
                add_finding(findings, FindingKind.RARE_VALUE, index)
        return is_flagged or could_cross

    def violates_any_order(self, row: p_double) -> bint:
        for order in range(self.order_count):  # noqa: SIM110
            if self._is_order_violated(order, row, 1):
                return True
        return False

    def _is_order_violated(self, order: Py_ssize_t, x: p_double, stride: Py_ssize_t) -> bint:
        lower = x[self._orders[3 * order] * stride]
        higher = x[self._orders[3 * order + 1] * stride]
        return lower > higher if self._orders[3 * order + 2] else lower >= higher

    def check_batch(self, unimputed_rows: Any, risks: Any) -> Any:
        """Return a mask of the flagged rows of `unimputed_rows` [rows, columns], given `risks`."""
        arena = Arena()
        matrix = arena.borrow_matrix(unimputed_rows, self.column_count)
        risk_values = arena.copy_doubles(risks, matrix.row_count)
        flagged_mask = create_array(matrix.row_count, "?")
        is_flagged = cast(p_uchar, arena.borrow(flagged_mask, matrix.row_count))
        values = arena.allocate_doubles(self.column_count)
        findings = Findings(cython.NULL, 0)
        with cython.nogil:
            for row in range(matrix.row_count):
                load_block(address(matrix), row, 1, values)
                is_flagged[row] = self.check_row(values, 1, risk_values[row], address(findings))
        return flagged_mask


def _is_seen(column: pointer[OodColumn], value: float) -> bint:
    return (value >= column.seen[0]) & (value <= column.seen[1])


def _is_rare(column: pointer[OodColumn], value: float) -> bint:
    """Return whether `value` was rare or absent in training."""
    if not _is_seen(column, value):
        return not (isnan(value) and column.is_blank_learned)
    if column.category_count and 0 <= value < column.category_count:
        return column.is_rare[cast(Py_ssize_t, value)]
    return False


def _is_outlier(column: pointer[OodColumn], value: float) -> bint:
    """Return whether the rare `value` is a category or an implausible number."""
    if column.category_count:
        return not isnan(value)
    return value < column.plausible[0] or value > column.plausible[1]


def _estimate_effect(column: pointer[OodColumn], value: float) -> float:
    """Estimate the log-odds that the rare `value` may add to the prediction.

    The estimate is quadratic in the distance beyond the training range, and `default_effect` for a
    category or a blank.
    """
    if column.category_count or isnan(value):
        return column.default_effect
    tail: Py_ssize_t = value > column.seen[1]
    distance = abs(value - column.seen[tail])
    return (column.slopes[tail] + column.curvatures[tail] * distance) * distance
