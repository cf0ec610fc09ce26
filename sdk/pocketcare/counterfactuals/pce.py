"""Prototype-guided counterfactuals (PCE): the SpaCE method's Algorithm 1, corrected."""

from __future__ import annotations

import numpy as np

from ..inference.quartiles import compute_quartile_bins
from .distance import Distance


class PrototypeRanking:
    """Rank prototypes for a row by mismatches on fixed columns, then by distance.

    A fixed category matches if it is equal, and a fixed number if it is in the same quartile.
    """

    def __init__(self, distance: Distance, prototypes: np.ndarray, quartiles: np.ndarray) -> None:
        self._distance = distance
        self._prototypes = prototypes
        self._quartiles = quartiles
        self._bins = compute_quartile_bins(prototypes, quartiles)

    def rank_prototypes(self, input_row: np.ndarray, is_fixed: np.ndarray) -> np.ndarray:
        mismatch_counts = (
            (self._bins != compute_quartile_bins(input_row, self._quartiles)) & is_fixed
        ).sum(1)
        return np.lexsort(
            (
                self._distance.compute_pairwise_distances(input_row[None], self._prototypes)[0],
                mismatch_counts,
            )
        )
