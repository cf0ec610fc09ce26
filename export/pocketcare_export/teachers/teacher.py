"""The interface that export requires of every source model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..data.cohort import Predictor
from ..device_models.serialized_model import SerializedModel

# Hyperparameters are tuned on a sample of at most this many rows. The final fit uses every row.
MAX_TUNING_ROWS = 10_000


@dataclass(frozen=True)
class Teacher:
    """A fitted model over encoded rows.

    `refit` trains on other rows with the same hyperparameters, or returns None. If
    `refits_in_parallel`, it and its result are pickled between processes. `exact_model` is an
    equivalent serialized model; if there is none, `distillation_reason` says why. `features` names
    the input fields of `predict`, `refit` and `exact_model` if the teacher dropped some.
    `target_error` is the student's target mean risk error. The report plots `details` and the
    latent coordinates from `embed_rows`. `held_out_outputs` holds the out-of-fold predictions for
    the training rows, if fitting produced them.
    """

    name: str
    predict: Predictor
    refit: Callable[[Any, int], Predictor | None] | None = None
    exact_model: SerializedModel | None = None
    distillation_reason: str = "it has no exact device form"
    features: tuple[str, ...] | None = None
    refits_in_parallel: bool = False
    target_error: float = 0.01
    embed_rows: Predictor | None = None
    held_out_outputs: np.ndarray | None = None
    details: dict[str, Any] = field(default_factory=dict)
