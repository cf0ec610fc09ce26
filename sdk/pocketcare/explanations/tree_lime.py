"""LIME for a large forest, computed from its structure instead of from scored samples."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..core.tree_lime import MAX_MARGINAL_ROWS, TreeLimeKernel
from ..core.trees import TreeEnsembleModel
from .lime import Discretizer

# The frequency assigned to a bin that is absent from the marginals.
_RARE_BIN_FREQUENCY = 1e-6


class TreeLime:
    """`score_weights` maps the scores of `trees` to the risk."""

    def __init__(
        self,
        trees: TreeEnsembleModel,
        score_weights: list[float],
        field_indexes: list[int],
        marginals: np.ndarray,
        discretizer: Discretizer,
    ) -> None:
        self._kernel = TreeLimeKernel(trees, score_weights, field_indexes, marginals)
        self._discretizer = discretizer
        self._bins = discretizer.marginal_bins[:MAX_MARGINAL_ROWS]
        self._row_bits = np.uint64(1) << np.arange(len(self._bins), dtype=np.uint64)

    def __call__(self, encoded_row: Sequence[float]) -> tuple[float, np.ndarray]:
        """Return the intercept and each field's weight for `encoded_row`."""
        x = np.array(encoded_row)
        is_same_bin = (self._bins == self._discretizer.discretize_rows(x)).T
        frequencies = is_same_bin.mean(1)
        match_probabilities = self._discretizer.reweight_frequencies(
            np.maximum(frequencies, _RARE_BIN_FREQUENCY)
        )
        expected_risk, gradients = self._kernel.explain_row(
            encoded_row,
            (is_same_bin * self._row_bits).sum(1).tolist(),
            match_probabilities.tolist(),
        )
        # If every marginal row is in the bin of `x`, there is no contrast and the weight is zero.
        weights = np.where(frequencies < 1, gradients, 0)
        return expected_risk - float(weights @ match_probabilities), weights
