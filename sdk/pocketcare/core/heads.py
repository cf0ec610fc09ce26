"""Convert a device model's scores to outputs and a risk.

The outputs are class probabilities or a survival curve, as in the model files.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import cython
from cython import Py_ssize_t, bint, cast, declare, p_double, p_int
from cython.cimports.libc.math import exp, log
from cython.cimports.pocketcare.core.memory import Arena, create_array
from cython.cimports.pocketcare.core.structs import MAX_OUTPUTS, Link, Quantity

MAX_LOG_HAZARD = 4.0
MIN_RISK = 1e-9
# A forest can output probability 0, whose log is -inf regardless of the calibration.
MIN_PROBABILITY = 1e-5
_MAX_LOG_HAZARD = declare(cython.double, MAX_LOG_HAZARD)
_MIN_RISK = declare(cython.double, MIN_RISK)
_MIN_PROBABILITY = declare(cython.double, MIN_PROBABILITY)
_LINKS = {
    "identity": Link.IDENTITY_LINK,
    "logistic": Link.LOGISTIC_LINK,
    "softmax": Link.SOFTMAX_LINK,
    "hazard": Link.HAZARD_LINK,
}


class HeadKernel:
    """Apply `link` to get `output_count` outputs, after any `calibration` of the log-scores.

    The risk is the sum of the outputs at `risk_indexes` or, for a survival curve, its complement. A
    counterfactual must make one of `target_classes` the most probable, unless there is none.
    """

    score_count: Py_ssize_t
    output_count: Py_ssize_t
    threshold: float
    threshold_log_odds: float
    has_target_classes: bint
    _link: Link
    # Whether the log-odds of the risk is the only score times `_sign`.
    _is_binary: bint
    _sign: float
    _arena: Arena
    _risk_indexes: p_int
    _risk_index_count: Py_ssize_t
    _is_target: p_int
    _slope: float
    _shifts: p_double

    def __init__(
        self,
        link: str,
        output_count: Py_ssize_t,
        calibration: Mapping[str, Any] | None = None,
        risk_indexes: Sequence[int] = (0,),
        target_classes: Sequence[int] = (),
        threshold: float = 0.5,
    ) -> None:
        self._link = _LINKS[link]
        if not 0 < output_count <= MAX_OUTPUTS or (link == "logistic" and output_count != 2):
            raise ValueError(f"the link {link!r} cannot have {output_count} outputs")
        if not risk_indexes or (calibration and link != "softmax"):
            raise ValueError("a head needs an adverse outcome, and a softmax to be calibrated")
        self.output_count = output_count
        self.score_count = 1 if link == "logistic" else output_count
        self.threshold = threshold
        self.threshold_log_odds = to_log_odds(threshold)
        arena = self._arena = Arena()
        self._risk_index_count = len(risk_indexes)
        self._risk_indexes = arena.copy_indexes(risk_indexes, len(risk_indexes), output_count)
        self._is_binary = link == "logistic" and len(risk_indexes) == 1
        self._sign = 1 if risk_indexes[0] else -1
        self.has_target_classes = len(target_classes) > 0
        self._is_target = arena.copy_ints(
            [index in target_classes for index in range(output_count)], output_count
        )
        if calibration:
            self._slope = calibration["slope"]
            self._shifts = arena.copy_doubles(calibration["shifts"], output_count)

    def _calibrate_score(self, scores: p_double, index: Py_ssize_t) -> float:
        if not self._shifts:
            return scores[index]
        return self._slope * log(max(scores[index], _MIN_PROBABILITY)) + self._shifts[index]

    def apply_link(self, scores: p_double, outputs: p_double) -> None:
        """Write the outputs for one row of `scores` to `outputs`."""
        total = 0.0
        if self._link == Link.LOGISTIC_LINK:
            outputs[1] = _to_probability(scores[0])
            outputs[0] = 1 - outputs[1]
        elif self._link == Link.IDENTITY_LINK:
            for index in range(self.output_count):
                outputs[index] = scores[index]
        elif self._link == Link.HAZARD_LINK:
            for index in range(self.output_count):
                total += _to_hazard(scores[index])
                outputs[index] = exp(-total)
        else:
            for index in range(self.output_count):
                outputs[index] = self._calibrate_score(scores, index)
            max_score = outputs[0]
            for index in range(self.output_count):
                max_score = max(max_score, outputs[index])
            for index in range(self.output_count):
                outputs[index] = exp(outputs[index] - max_score)
                total += outputs[index]
            for index in range(self.output_count):
                outputs[index] /= total

    def get_risk(self, outputs: p_double) -> float:
        total = 0.0
        for index in range(self._risk_index_count):
            total += outputs[self._risk_indexes[index]]
        return 1 - total if self._link == Link.HAZARD_LINK else total

    def convert_to_risk(self, scores: p_double) -> float:
        if self._link == Link.HAZARD_LINK:
            # The curve after the horizon is not needed.
            total = 0.0
            for index in range(self._risk_indexes[0] + 1):
                total += _to_hazard(scores[index])
            return 1 - exp(-total)
        outputs = declare(cython.double[MAX_OUTPUTS])
        self.apply_link(scores, outputs)
        return self.get_risk(outputs)

    def add_risks(self, scores: p_double, row_count: Py_ssize_t, sums: p_double) -> None:
        """Add the risk of each row of `scores` [rows, scores] to its entry in `sums`."""
        if self._is_binary:
            for row in range(row_count):
                sums[row] += _to_probability(self._sign * scores[row])
            return
        for row in range(row_count):
            sums[row] += self.convert_to_risk(scores + row * self.score_count)

    def convert_to_log_odds(self, scores: p_double) -> float:
        if self._is_binary:
            return self._sign * scores[0]
        return to_log_odds(self.convert_to_risk(scores))

    def compute_objective(self, scores: p_double) -> float:
        """Return the log-odds of the risk, raised above the threshold's if no target class leads."""
        log_odds = self.convert_to_log_odds(scores)
        if not self.has_target_classes:
            return log_odds
        outputs = declare(cython.double[MAX_OUTPUTS])
        self.apply_link(scores, outputs)
        shortfall = self._compute_shortfall(outputs)
        return max(log_odds, self.threshold_log_odds) + shortfall if shortfall > 0 else log_odds

    def _compute_shortfall(self, outputs: p_double) -> float:
        """Return the maximum probability in `outputs` minus the maximum of the target classes."""
        max_output = 0.0
        max_target = 0.0
        for index in range(self.output_count):
            max_output = max(max_output, outputs[index])
            if self._is_target[index]:
                max_target = max(max_target, outputs[index])
        return max_output - max_target

    def is_desired_outcome(self, outputs: Sequence[float]) -> bool:
        """Return whether `outputs` has a low risk and, if any is set, a leading target class."""
        arena = Arena()
        values = arena.copy_doubles(outputs, self.output_count)
        return self.get_risk(values) < self.threshold and not (
            self.has_target_classes and self._compute_shortfall(values) > 0
        )

    def calibrate_scores(self, scores: Any) -> Any:
        """Return `scores` [rows, scores] as they enter the link."""
        return self._map_rows(
            scores, self.score_count, self.score_count, Quantity.CALIBRATED_SCORES
        )

    def compute_outputs(self, scores: Any) -> Any:
        """Map `scores` [rows, scores] to outputs [rows, outputs]."""
        return self._map_rows(scores, self.score_count, self.output_count, Quantity.OUTPUTS)

    def compute_risk(self, outputs: Any) -> Any:
        """Map `outputs` [rows, outputs] to risks [rows]."""
        return self._map_rows(outputs, self.output_count, 1, Quantity.RISK_OF_OUTPUTS).ravel()

    def convert_scores_to_risk(self, scores: Any) -> Any:
        return self._map_rows(scores, self.score_count, 1, Quantity.RISK).ravel()

    def compute_log_odds(self, scores: Any) -> Any:
        return self._map_rows(scores, self.score_count, 1, Quantity.LOG_ODDS).ravel()

    def _map_rows(
        self, rows: Any, input_width: Py_ssize_t, width: Py_ssize_t, quantity: Quantity
    ) -> Any:
        """Compute `quantity`, which has `width` columns, for each of `rows`."""
        arena = Arena()
        matrix = arena.borrow_matrix(rows, input_width)
        results = create_array((matrix.row_count, width), "f8")
        target = cast(p_double, arena.borrow(results, 8 * matrix.row_count * width))
        values = declare(cython.double[MAX_OUTPUTS])
        with cython.nogil:
            for row in range(matrix.row_count):
                for index in range(input_width):
                    values[index] = matrix.data[
                        row * matrix.row_stride + index * matrix.column_stride
                    ]
                if quantity == Quantity.OUTPUTS:
                    self.apply_link(values, target + row * width)
                elif quantity == Quantity.RISK:
                    target[row] = self.convert_to_risk(values)
                elif quantity == Quantity.RISK_OF_OUTPUTS:
                    target[row] = self.get_risk(values)
                elif quantity == Quantity.LOG_ODDS:
                    target[row] = self.convert_to_log_odds(values)
                else:
                    for index in range(width):
                        target[row * width + index] = self._calibrate_score(values, index)
        return results


def summarize_curve(
    outputs: list[float], times: tuple[float, ...]
) -> tuple[tuple[float, ...], Any]:
    """Return the survival curve `outputs` at `times`, and its median, or None if it is later.

    The curve is a running minimum, since a runtime's rounding error could break monotonicity.
    """
    if len(outputs) != len(times):
        raise ValueError(f"expected {len(times)} outputs, got {len(outputs)}")
    values = outputs.copy()
    median = None
    previous_time = 0.0
    previous_value = 1.0
    for index, time in enumerate(times):
        value: float = values[index]
        if value > previous_value:
            values[index] = value = previous_value
        if value <= 0.5 < previous_value:
            fraction = (previous_value - 0.5) / (previous_value - value)
            median = previous_time + (time - previous_time) * fraction
        previous_time = time
        previous_value = value
    return tuple(values), median


def to_log_odds(risk: float) -> float:
    risk = _MIN_RISK if risk < _MIN_RISK else 1 - _MIN_RISK if risk > 1 - _MIN_RISK else risk
    return log(risk / (1 - risk))


def _to_probability(log_odds: float) -> float:
    return 1 / (1 + exp(-log_odds))


def _to_hazard(score: float) -> float:
    return exp(_MAX_LOG_HAZARD if score > _MAX_LOG_HAZARD else score)
