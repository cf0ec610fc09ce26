"""Recalibrate a serialized model's intercept and slope, in its weights where possible."""

from copy import copy
from typing import NamedTuple

import numpy as np

from pocketcare.bundle import StoredCalibration
from pocketcare.core import MIN_PROBABILITY
from pocketcare.inference import ClassificationHead, Head, apply_link

from .serialized_model import SerializedModel


class CalibrationUpdate(NamedTuple):
    """An intercept and slope on the class log-odds, or on the mean-centered log hazard."""

    intercept: float = 0.0
    slope: float = 1.0


class Recalibration:
    """Apply a `CalibrationUpdate` to a fixed set of scores, or to a serialized model."""

    def __init__(self, head: Head, scores: np.ndarray) -> None:
        self._head = head
        self._link = "softmax" if head.link == "identity" else head.link
        if head.link == "identity":
            scores = np.log(np.maximum(scores, MIN_PROBABILITY))
        self._scores = np.asarray(scores, float)
        self._risk_direction = np.ones(scores.shape[1])
        self._center = np.zeros(scores.shape[1])
        if not isinstance(head, ClassificationHead):
            # Scaling uncentered scores would also change the shape of the baseline hazard.
            self._center = self._scores.mean(0)
        elif head.link == "logistic":
            self._risk_direction *= head.sign
        else:
            self._risk_direction = np.isin(np.arange(scores.shape[1]), head.adverse_classes).astype(
                float
            )

    def select_rows(self, row_indexes: np.ndarray) -> Recalibration:
        subset = copy(self)
        subset._scores = self._scores[row_indexes]
        return subset

    def _compute_shifts(self, update: CalibrationUpdate) -> np.ndarray:
        return update.intercept * self._risk_direction + (1 - update.slope) * self._center

    def compute_outputs(self, update: CalibrationUpdate) -> np.ndarray:
        return apply_link(self._link, update.slope * self._scores + self._compute_shifts(update))

    def compute_risk(self, update: CalibrationUpdate) -> np.ndarray:
        return self._head.compute_risk(self.compute_outputs(update))

    def apply_update(self, model: SerializedModel, update: CalibrationUpdate) -> SerializedModel:
        if update == CalibrationUpdate():
            return model
        description = model.description.copy()
        arrays = dict(model.arrays)
        shifts = self._compute_shifts(update)
        slope = update.slope
        if description["link"] == "identity" or "calibration" in description:
            previous_calibration = description.get(
                "calibration", StoredCalibration(slope=1.0, shifts=[0.0])
            )
            description["link"] = "softmax"
            description["calibration"] = {
                "slope": slope * previous_calibration["slope"],
                "shifts": (slope * np.array(previous_calibration["shifts"]) + shifts).tolist(),
            }
            return SerializedModel(description, arrays)
        last_layer = f"net.{description.get('layers', 1) - 1}"
        scale_key, bias_key = (
            (f"{last_layer}.scale", f"{last_layer}.bias")
            if model.form == "net"
            else ("trees.values", "trees.bias")
        )
        arrays[scale_key] = (slope * arrays[scale_key]).astype(arrays[scale_key].dtype)
        arrays[bias_key] = (slope * arrays[bias_key] + shifts).astype(arrays[bias_key].dtype)
        return SerializedModel(description, arrays)
