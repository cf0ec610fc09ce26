"""Estimate Shapley values of a network with many fields from its gradients.

A Shapley value is a field's mean marginal contribution over coalitions of uniformly distributed
size (Owen, 1972). With many fields most contributions are small, so each is close to the risk's
gradient times the field's part, and one backward pass gives them all. The few largest are then
evaluated directly. Export validates the result against true Shapley values before it selects this
method.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..core.dense import multiply_matrices
from ..core.nets import NetModel
from ..inference.heads import Head

_MIN_DIRECT_FIELD_COUNT = 4


class GradientShap:
    def __init__(
        self,
        network: NetModel,
        head: Head,
        background_rows: np.ndarray,
        coalition_count: int,
    ) -> None:
        self._network = network
        self._head = head
        # More coalitions reduce only the variance, so a larger budget also evaluates more fields.
        self._direct_count = max(_MIN_DIRECT_FIELD_COUNT, coalition_count // 16)
        self._background = network.compute_parts(background_rows)
        row_count, field_count, _ = self._background.shape
        background_sums = self._background.sum(1)
        self.baseline = float(self._compute_risks(background_sums).mean(dtype=float))
        # Use RandomState because numpy guarantees that its stream is stable.
        rng = np.random.RandomState(0)
        pair_count = coalition_count // 2
        inclusion_probabilities = (
            np.arange(pair_count) + (rng.permutation(row_count)[:, None] + 0.5) / row_count
        ) / (2 * pair_count)
        half_masks = (
            rng.rand(row_count, pair_count, field_count) < inclusion_probabilities[..., None]
        )
        coalition_masks = np.concatenate([half_masks, ~half_masks], 1).astype(np.float32)
        self._nonmember_sums = background_sums[:, None] - np.array(
            list(map(multiply_matrices, coalition_masks, self._background))
        )
        self._layers = list(map(network.mlp.get_layer, range(network.mlp.layer_count)))
        self._coalition_masks = coalition_masks.reshape(-1, field_count)

    def _compute_risks(self, combined_parts: np.ndarray) -> np.ndarray:
        flat_parts = combined_parts.reshape(-1, combined_parts.shape[-1])
        return self._head.convert_scores_to_risk(self._network.score_part_sums(flat_parts)).reshape(
            combined_parts.shape[:-1]
        )

    def _compute_gradients(self, activations: np.ndarray) -> np.ndarray:
        """Return the gradient of the risk with respect to `activations`, the sums of parts."""
        active_masks = []
        for weights, bias in self._layers:
            active_masks.append(activations > 0)
            activations = multiply_matrices(activations * active_masks[-1], weights) + bias
        gradients = self._head.compute_risk_gradients(activations)
        for weights, _ in reversed(self._layers):
            gradients = multiply_matrices(gradients, weights.T) * active_masks.pop()
        return gradients

    def __call__(self, encoded_row: Sequence[float], risk: float) -> list[float]:
        """Return each field's Shapley value for `encoded_row`. They sum to `risk - baseline`."""
        row_parts = self._network.compute_parts([encoded_row])[0]
        shape = self._nonmember_sums.shape
        combined_parts = (
            multiply_matrices(self._coalition_masks, row_parts).reshape(shape)
            + self._nonmember_sums
        )
        gradients = self._compute_gradients(combined_parts.reshape(-1, shape[2]))
        differences = row_parts - self._background
        row_values = np.einsum("bfw,bw->bf", differences, gradients.reshape(shape).mean(1))
        values = row_values.mean(0, dtype=float)

        top_indexes = (-abs(row_values).sum(0)).argsort(kind="stable")[: self._direct_count]
        toggle_signs = 1 - 2 * self._coalition_masks[:, top_indexes].T.reshape(-1, *shape[:2])
        toggled_parts = (
            combined_parts
            + toggle_signs[..., None] * differences[:, top_indexes].transpose(1, 0, 2)[:, :, None]
        )
        values[top_indexes] = (
            (self._compute_risks(toggled_parts) - self._compute_risks(combined_parts))
            * toggle_signs
        ).mean((1, 2))

        # Distribute the residual proportionally, so that a field with no effect stays at zero.
        magnitudes = abs(values) if values.any() else np.ones(len(values))
        residual = risk - self.baseline - values.sum()
        return (values + residual * magnitudes / magnitudes.sum()).tolist()
