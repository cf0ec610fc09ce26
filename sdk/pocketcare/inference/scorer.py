"""Score encoded rows. Explanations, counterfactuals and plans use a model through `Scorer`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..bundle.archive import Bundle, check_self_test
from ..bundle.arrays import ArrayMapping, get_tensor
from ..core.scorer import ScoringKernel
from ..inputs.rows import RowEncoder
from .heads import load_head
from .models import load_device_model

if TYPE_CHECKING:
    import numpy as np

    from ..bundle.manifest import StoredModel, StoredOutcome
    from ..core.intervals import IntervalEstimator


class Scorer:
    """`encoder` encodes rows, `device_model` scores them, and `head` gives the risk."""

    # The released name of the built-in backend.
    backend = "numpy"

    def __init__(
        self,
        encoder: RowEncoder,
        config: StoredModel,
        arrays: ArrayMapping,
        outcome_config: StoredOutcome,
    ) -> None:
        self.encoder = encoder
        self.fields = encoder.fields
        self.arrays = arrays
        self.head = load_head(outcome_config, config)
        self.device_model = load_device_model(config, arrays, encoder.fields)
        self.threshold = self.head.threshold
        self.is_calibrated = "calibration" in config
        self.kernel = ScoringKernel(self.device_model, self.head)

    def predict_row_risk(self, encoded_row: Sequence[float]) -> float:
        return self.kernel.predict_rows(encoded_row)[1][0]

    def predict_outputs(self, x: np.ndarray) -> np.ndarray:
        """Return class probabilities or a survival curve per row of `x`, as the model files do."""
        return self.kernel.predict_outputs(x)

    def predict_risk(self, x: np.ndarray) -> np.ndarray:
        return self.head.compute_risk(self.predict_outputs(x))

    @cached_property
    def interval_estimator(self) -> IntervalEstimator | None:
        return None

    def compute_row_interval(
        self, encoded_row: Sequence[float], risk: float
    ) -> tuple[float, float] | None:
        estimator = self.interval_estimator
        return estimator.compute_row_interval(encoded_row, risk) if estimator else None

    def is_high_risk(self, x: np.ndarray) -> np.ndarray:
        return self.predict_risk(x) >= self.threshold


class BundleScorer(Scorer):
    """A `Scorer` that runs on `backend` after it passes the bundle's self-test."""

    def __init__(self, encoder: RowEncoder, bundle: Bundle, backend: str) -> None:
        manifest = bundle.manifest
        super().__init__(encoder, manifest["model"], bundle.arrays, manifest["outcome"])
        self._bundle = bundle
        if backend not in ("auto", self.backend):
            from .backends import create_model_runtime

            self.backend = backend
            runtime = create_model_runtime(backend, bundle, self.device_model)
            self.kernel = ScoringKernel(self.device_model, self.head, runtime)
        inputs, expected_outputs = (
            get_tensor(bundle.arrays, f"self_test.{name}").values for name in ("inputs", "outputs")
        )
        check_self_test(self.kernel.predict_rows(inputs)[0], expected_outputs, self.backend)

    def __reduce__(self) -> tuple[Any, ...]:
        return BundleScorer, (self.encoder, self._bundle, self.backend)

    @cached_property
    def interval_estimator(self) -> IntervalEstimator | None:
        from ..core.intervals import IntervalEstimator
        from .intervals import IntervalBasis

        if (config := self._bundle.manifest.get("interval")) is None:
            return None
        deviations = get_tensor(self.arrays, "interval").values
        basis = IntervalBasis(self.encoder.inputs)
        return IntervalEstimator(basis, deviations, config["scale"], config["floor"])
