"""Flag a row whose bounds, such as "<500", allow both a low and a high risk."""

from __future__ import annotations

import cython
from cython import Py_ssize_t, address, bint, cast, declare, p_double, pointer
from cython.cimports.libc.math import fmax, fmin, isfinite
from cython.cimports.pocketcare.core.bounds import BoundKind, get_kind, has_tag, is_bound
from cython.cimports.pocketcare.core.columns import ColumnEncoder
from cython.cimports.pocketcare.core.findings import add_finding
from cython.cimports.pocketcare.core.memory import Arena
from cython.cimports.pocketcare.core.out_of_distribution import OodKernel
from cython.cimports.pocketcare.core.rows import RowKernel
from cython.cimports.pocketcare.core.scorer import ScoringKernel
from cython.cimports.pocketcare.core.structs import Decision, FindingKind, Level, ScoringBuffers

_STEP_COUNT = declare(Py_ssize_t, 32)


class BoundScreen:
    """Score the values that a bound allows, of those valid for `encoder` and plausible to `detector`."""

    _scorer: ScoringKernel
    _arena: Arena
    _lows: p_double
    _highs: p_double

    def __init__(self, encoder: RowKernel, scorer: ScoringKernel, detector: OodKernel) -> None:
        count = scorer.model.column_count
        if not detector.column_count == count <= encoder.column_count:
            raise ValueError("the encoder, the scorer and the detector must share their columns")
        self._scorer = scorer
        self._arena = Arena()
        self._lows = self._arena.allocate_doubles(count)
        self._highs = self._arena.allocate_doubles(count)
        for index in range(count):
            column = detector._columns + index
            column_encoder = cast(ColumnEncoder, encoder._encoders[index])
            low = column.plausible[0] if isfinite(column.plausible[0]) else column.seen[0]
            high = column.plausible[1] if isfinite(column.plausible[1]) else column.seen[1]
            self._lows[index] = fmax(low, column_encoder._low)
            if column.seen[0] >= 0:
                self._lows[index] = fmax(self._lows[index], 0.0)
            self._highs[index] = fmin(high, column_encoder._high)

    def flag_block(
        self,
        x: p_double,
        row_count: Py_ssize_t,
        decisions: pointer[Decision],
        buffers: pointer[ScoringBuffers],
    ) -> cython.int:
        """Add a finding to `decisions` for each such row of the imputed block `x`; none stays low."""
        column_count = self._scorer.model.column_count
        if not has_tag(x, column_count * row_count):
            return 0
        for row in range(row_count):
            decision = decisions + row
            for column in range(column_count):
                buffers.x[column] = x[column * row_count + row]
            if self._can_cross(decision.risk, buffers):
                decision.level = Level.UNSURE if decision.level == Level.LOW else decision.level
                for column in range(column_count):
                    if is_bound(x[column * row_count + row]):
                        add_finding(address(decision.findings), FindingKind.OPEN_BOUND, column)
        return 0

    def _can_cross(self, risk: float, buffers: pointer[ScoringBuffers]) -> bint:
        """Return whether the bounds in the row `buffers.x` can move `risk` across the threshold.

        This is one pass of coordinate search: each bound keeps the value that came closest.
        """
        threshold = self._scorer.head.threshold
        is_low: bint = risk < threshold
        for column in range(self._scorer.model.column_count):
            best_value = buffers.x[column]
            kind = get_kind(best_value)
            if kind == BoundKind.EXACT:
                continue
            low = fmin(self._lows[column], best_value)
            high = fmax(self._highs[column], best_value)
            if kind != BoundKind.UNLIMITED:
                low = low if kind <= BoundKind.AT_MOST else best_value
                high = best_value if kind <= BoundKind.AT_MOST else high
            for step in range(_STEP_COUNT + 1):
                buffers.x[column] = low + (high - low) * step / _STEP_COUNT
                self._scorer.predict_block(buffers.x, 1, buffers)
                if self._scorer.model.is_risk_undefined(0, 1, buffers.scratch):
                    continue
                new_risk = self._scorer.head.get_risk(buffers.outputs)
                if (new_risk < threshold) != is_low:
                    return True
                if new_risk > risk if is_low else new_risk < risk:
                    risk = new_risk
                    best_value = buffers.x[column]
            buffers.x[column] = best_value
        return False
