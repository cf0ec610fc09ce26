"""Output heads that convert a device model's raw scores to probabilities and a risk."""

from __future__ import annotations

from array import array
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from ..core.heads import MAX_LOG_HAZARD, MIN_RISK, HeadKernel, summarize_curve
from ..errors import Problem

if TYPE_CHECKING:
    import numpy as np

    from ..bundle.manifest import StoredCalibration, StoredModel, StoredOutcome
    from ..inputs.fields import Answer


class Survival(NamedTuple):
    """A survival curve: `values` at `times`. `median` is None if it exceeds the last time."""

    times: tuple[float, ...]
    values: tuple[float, ...]
    median: float | None
    unit: str


class Band(NamedTuple):
    """A spec-defined risk band: its `label`, and its recommended action in `say`."""

    label: str
    say: str


class _PredictionFields(NamedTuple):
    risk: float
    high: bool
    probabilities: dict[str, float]
    survival: Survival | None
    warnings: tuple[Problem, ...]
    level: str
    dangers: tuple[str, ...]
    band: Band | None


class Prediction(_PredictionFields):
    """The result for one row. `level` is, by precedence, "danger", "high", "unsure" or "low"."""

    # The function, and the encoded row's float64 bytes, from which `interval` is computed lazily.
    _interval_inputs: tuple[Callable[..., tuple[float, float] | None], bytes] | None = None

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        """Return the risk's 90% confidence interval, which covers sampling variance but not bias."""
        if self._interval_inputs is None:
            return None
        compute_interval, row_bytes = self._interval_inputs
        return compute_interval(array("d", row_bytes), self.risk)

    @cached_property
    def derived(self) -> dict[str, Answer]:
        """Return the value of each feature that has a formula, or None where it is blank."""
        # The predictor sets this attribute if the bundle has derived features.
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the computed interval, excluding the model and the input row."""
        return {"interval": self.interval, "derived": self.derived}


def to_log_odds(risk: Any) -> Any:
    """Return the finite log-odds of each value in the array `risk`."""
    import numpy as np

    risk = np.minimum(np.maximum(risk, MIN_RISK, dtype=float), 1 - MIN_RISK)
    return np.log(risk / (1 - risk))


def apply_link(
    link: str, scores: np.ndarray, calibration: StoredCalibration | None = None
) -> np.ndarray:
    """Apply `link` to `scores` [..., scores], giving the same outputs as the model files.

    "logistic" takes the log-odds of the second class, and "softmax" one score per class. "identity"
    takes probabilities, as from a forest. "hazard" returns a survival curve.
    """
    output_count = 2 if link == "logistic" else scores.shape[-1]
    head = HeadKernel(link, output_count, calibration)
    outputs = head.compute_outputs(scores.reshape(-1, scores.shape[-1]))
    return outputs.reshape(*scores.shape[:-1], output_count)


class Head(HeadKernel):
    """Base class of the output layer for classification and survival outcomes."""

    link: str
    classes: tuple[str, ...]
    times: tuple[float, ...] = ()
    time_unit = ""
    # Weights that map the scores linearly to the risk or its log-odds, if there are any.
    risk_weights: list[float] | None = None

    def compute_probabilities(self, outputs: np.ndarray) -> list[np.ndarray]:
        """Return the probabilities [rows] of each of `classes`, from `outputs` [rows, outputs]."""
        return list(outputs.T)

    def compute_risk_gradients(self, scores: np.ndarray) -> np.ndarray:
        """Return the gradient of the risk with respect to the calibrated `scores`."""
        raise NotImplementedError


class ClassificationHead(Head):
    """A head for two or more classes. The risk is the total probability of `adverse_classes`."""

    def __init__(self, outcome_config: StoredOutcome, model_config: StoredModel) -> None:
        self.link = _get_link(model_config, ("logistic", "softmax", "identity"))
        self.classes = tuple(outcome_config["classes"])
        self.adverse_classes = [self.classes.index(label) for label in outcome_config["bad"]]
        super().__init__(
            self.link,
            len(self.classes),
            model_config.get("calibration"),
            self.adverse_classes,
            [self.classes.index(label) for label in outcome_config["good"]],
            outcome_config["threshold"],
        )
        self._adverse_mask = [float(label in outcome_config["bad"]) for label in self.classes]
        # Converts a logistic score to the log-odds of the risk.
        self.sign = 1.0 if self.adverse_classes == [1] else -1.0
        self.risk_weights = {"logistic": [self.sign], "identity": self._adverse_mask}.get(self.link)

    def compute_risk_gradients(self, scores: np.ndarray) -> np.ndarray:
        if self.link == "identity":
            return 0 * scores + self._adverse_mask
        risk = self.convert_scores_to_risk(scores)[:, None]
        if self.link == "logistic":
            return risk * (1 - risk) * self.sign
        return self.compute_outputs(scores) * (self._adverse_mask - risk)


class SurvivalHead(Head):
    """A head whose scores are per-interval log hazards, so the survival curve is non-increasing."""

    classes = ("no event", "event")

    def __init__(self, outcome_config: StoredOutcome, model_config: StoredModel) -> None:
        self.link = _get_link(model_config, ("hazard",))
        self.times: tuple[float, ...] = tuple(outcome_config["times"])
        self.horizon: float = outcome_config["horizon"]
        self.time_unit = outcome_config.get("time_unit", "")
        self._horizon_index = self.times.index(self.horizon)
        super().__init__(
            self.link,
            len(self.times),
            model_config.get("calibration"),
            [self._horizon_index],
            threshold=outcome_config["threshold"],
        )

    def build_curve(self, outputs: list[float]) -> Survival:
        values, median = summarize_curve(outputs, self.times)
        return Survival(self.times, values, median, self.time_unit)

    def compute_probabilities(self, outputs: np.ndarray) -> list[np.ndarray]:
        risk = self.compute_risk(outputs)
        return [1 - risk, risk]

    def compute_risk_gradients(self, scores: np.ndarray) -> np.ndarray:
        import numpy as np

        hazards = np.exp(np.minimum(scores, MAX_LOG_HAZARD, dtype=np.float32))
        hazards[:, self._horizon_index + 1 :] = 0
        return np.exp(-hazards.sum(-1, keepdims=True)) * hazards * (scores < MAX_LOG_HAZARD)


def _get_link(model_config: StoredModel, allowed_links: tuple[str, ...]) -> str:
    if model_config["link"] not in allowed_links:
        raise ValueError(f"link must be one of {allowed_links}, got {model_config['link']!r}")
    return model_config["link"]


def load_head(outcome_config: StoredOutcome, model_config: StoredModel) -> Head:
    head_type = SurvivalHead if "horizon" in outcome_config else ClassificationHead
    return head_type(outcome_config, model_config)
