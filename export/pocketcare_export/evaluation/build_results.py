"""Dataclasses for the results of a build."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..device_models.serialized_model import SerializedModel
from ..privacy import count_people
from .model_evaluation import ModelEvaluation
from .parity_checks import Fidelity


@dataclass(frozen=True)
class Conversion:
    """Result of converting a teacher to a device model.

    `route_description` is a sentence. `teacher_risk` and `device_risk` are computed on the test
    rows.
    """

    device: SerializedModel
    route_description: str
    fidelity: Fidelity
    teacher_risk: np.ndarray
    device_risk: np.ndarray

    def compute_flip_rate(self, threshold: float) -> float:
        """Return the fraction of test rows that the two models classify differently at `threshold`."""
        return float(np.mean((self.teacher_risk >= threshold) != (self.device_risk >= threshold)))


@dataclass(frozen=True)
class RecourseResults:
    """Recourse metrics: `rates` measures advice validity; `training` and `audit`, the generator."""

    rates: dict[str, Any] | None = None
    training: dict[str, Any] | None = None
    audit: dict[str, Any] | None = None


@dataclass(frozen=True)
class BuildResults:
    """Results of every build stage. `row_counts` and `person_counts` are by dataset split."""

    row_counts: dict[str, int]
    person_counts: dict[str, int]
    conversion: Conversion
    evaluation: ModelEvaluation
    recourse: RecourseResults

    @property
    def metrics(self) -> dict[str, Any]:
        """Return the metrics in the format of the bundle manifest."""
        held_out = self.evaluation.held_out
        rates = self.recourse.rates
        flip_rate = self.conversion.compute_flip_rate(held_out.threshold)
        return {
            "rows": self.row_counts | {"test": len(held_out.rows)},
            "people": self.person_counts | {"test": count_people(held_out.rows.person)},
            **self.evaluation.metrics,
            "fidelity": self.conversion.fidelity._asdict() | {"decisions_flipped": flip_rate},
            **({"advice": rates} if rates else {}),
            "may_be_in_sample": held_out.method == "all rows",
        }


@dataclass(frozen=True)
class BundleFileStats:
    """Bundle size in bytes, and the maximum error of each backend relative to numpy."""

    bytes: int
    backend_error: dict[str, float]
