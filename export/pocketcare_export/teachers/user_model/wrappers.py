"""Unwrap scikit-learn pipelines and meta-estimators."""

from typing import Any, NamedTuple

from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV


class ModelComponents(NamedTuple):
    """A model's preprocessing `steps`, final `estimator` and wrapper settings.

    For a calibration that averages several models, these describe the first model.
    """

    steps: list[Any]
    estimator: Any
    calibrations: list[Any]
    threshold: float | None
    is_frozen: bool

    @property
    def input_step(self) -> Any:
        """Return the first step, which receives the user's columns."""
        return self.steps[0] if self.steps else self.estimator


def unwrap_model(model: Any) -> ModelComponents:
    steps = []
    calibrations = []
    threshold = None
    is_frozen = False
    while True:
        if isinstance(model, FrozenEstimator):
            model = model.estimator
            is_frozen = True
        elif isinstance(model, FixedThresholdClassifier | TunedThresholdClassifierCV):
            threshold = _get_probability_threshold(model)
            model = getattr(model, "estimator_", model.estimator)
        elif isinstance(model, CalibratedClassifierCV) and hasattr(model, "classes_"):
            calibrations.append(model)
            model = model.calibrated_classifiers_[0].estimator
        elif hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        elif hasattr(model, "steps"):
            steps += flatten_transformers(step for _, step in model.steps[:-1])
            model = model.steps[-1][1]
        else:
            return ModelComponents(steps, model, calibrations, threshold, is_frozen)


def flatten_transformers(pipeline_steps: Any) -> list[Any]:
    """Flatten nested pipelines in `pipeline_steps`, omitting steps with no `transform` method."""
    flat_steps = []
    for step in pipeline_steps:
        if hasattr(step, "steps"):
            flat_steps += flatten_transformers(inner_step for _, inner_step in step.steps)
        elif hasattr(step, "transform"):
            flat_steps.append(step)
    return flat_steps


def get_library_name(model: Any) -> str:
    return type(model).__module__.split(".")[0]


def _get_probability_threshold(wrapper: Any) -> float | None:
    threshold = getattr(wrapper, "best_threshold_", getattr(wrapper, "threshold", None))
    is_probability = wrapper.response_method != "decision_function"
    return float(threshold) if is_probability and isinstance(threshold, float) else None
