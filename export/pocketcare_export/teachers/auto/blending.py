"""Fit blending weights on several models' out-of-fold predictions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from ..estimators.likelihood import Likelihood

# Penalties, in summed log loss, for unequal weights and for a total weight other than 1.
# Unregularized weights would overfit a few hundred rows; with thousands, the data dominates.
_WEIGHT_VARIANCE_PENALTY = 15.0
_SLOPE_PENALTY = 15.0
_OFFSET_PENALTY = 1.0


@dataclass(frozen=True)
class Blend:
    """A linear blend of models, whose `weights` sum to the calibration slope.

    The weights are non-negative, which preserves monotone constraints.
    """

    weights: np.ndarray
    offsets: np.ndarray

    def __call__(
        self, likelihood: Likelihood, outputs_by_model: Sequence[np.ndarray]
    ) -> np.ndarray:
        """Blend `outputs_by_model`, one array per model, on the link scale of `likelihood`."""
        link_values = np.stack(
            [likelihood.to_link_scale(model_outputs) for model_outputs in outputs_by_model], -1
        )
        return likelihood.from_link_scale(link_values @ self.weights + self.offsets)


def fit_blend(likelihood: Likelihood, held_out_outputs: Sequence[np.ndarray]) -> Blend:
    link_values = np.stack([likelihood.to_link_scale(outputs) for outputs in held_out_outputs], -1)
    model_count = len(held_out_outputs)
    centers = link_values.mean(0)

    def build_blend(theta: np.ndarray) -> Blend:
        """Build the blend for the parameter vector `theta`.

        The weights scale scores about their mean, so they change neither it nor the baseline
        curve's shape.
        """
        weights = theta[:model_count]
        normalized_weights = (weights + 1e-9) / (weights + 1e-9).sum()
        return Blend(
            weights,
            centers @ (normalized_weights - weights) + theta[model_count:] @ likelihood.loadings,
        )

    def compute_loss(theta: np.ndarray) -> float:
        weights = theta[:model_count]
        candidate_blend = build_blend(theta)
        outputs = likelihood.from_link_scale(link_values @ weights + candidate_blend.offsets)
        penalty = (
            _WEIGHT_VARIANCE_PENALTY * model_count * weights.var()
            + _SLOPE_PENALTY * (weights.sum() - 1) ** 2
        )
        penalty += _OFFSET_PENALTY * (theta[model_count:] ** 2).sum()
        return (likelihood.compute_row_losses(outputs).sum() + penalty / 2) / len(
            link_values
        ) ** 0.5

    initial_theta = np.append(
        np.full(model_count, 1 / model_count), np.zeros(len(likelihood.loadings))
    )
    bounds = [(0, None)] * model_count + [(None, None)] * len(likelihood.loadings)
    return build_blend(
        minimize(
            compute_loss, initial_theta, bounds=bounds, options={"maxiter": 40, "ftol": 1e-7}
        ).x
    )
