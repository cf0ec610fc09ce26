"""KernelSHAP against a background summary, with a precomputed regression.

Coalitions are fixed, paired with their complements and stratified by size. Each background row has
its own sample, so that sampling errors average out. Export selects the number of coalitions for the
model. With seven fields or fewer, the values are exact.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from ..core.coalitions import CoalitionScorer
from ..inference.scorer import Scorer

_MAX_DESIGN_VALUES = 1 << 20


class KernelShap:
    def __init__(self, scorer: Scorer, background_rows: np.ndarray, coalition_count: int) -> None:
        row_count = len(background_rows)
        field_count = len(scorer.fields)
        background_risks = scorer.head.convert_scores_to_risk(
            scorer.device_model.score_batch(background_rows)
        )
        self.baseline = float(background_risks.mean())
        # Use RandomState because numpy guarantees that its stream is stable.
        rng = np.random.RandomState(0)
        # Each background row has its own design matrix. For a large model, rows share them.
        design_count = row_count
        while (
            design_count % 2 == 0
            and design_count * coalition_count * field_count > _MAX_DESIGN_VALUES
        ):
            design_count //= 2
        designs = [
            _build_design_matrices(field_count, coalition_count // 2, rng)
            for _ in range(design_count)
        ]
        masks, solvers = map(np.array, zip(*designs, strict=True))
        self._coalition_scorer = CoalitionScorer(
            scorer.device_model,
            scorer.head,
            scorer.encoder.field_indexes,
            background_rows,
            masks,
            solvers[..., :-1].transpose(1, 0, 2) / row_count,
        )
        self._risk_coefficients = solvers[..., -1].mean(0).tolist()
        self._constants = (
            background_risks.reshape(-1, design_count).sum(0) @ solvers.sum(2) / row_count
        ).tolist()

    def __call__(self, encoded_row: Sequence[float], risk: float) -> list[float]:
        """Return each field's Shapley value for `encoded_row`. They sum to `risk - baseline`."""
        terms = zip(
            self._coalition_scorer.regress_row(encoded_row),
            self._risk_coefficients,
            self._constants,
            strict=True,
        )
        return [value + coefficient * risk - constant for value, coefficient, constant in terms]


def _build_design_matrices(
    field_count: int, pair_count: int, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Sample about `pair_count` complementary pairs of coalitions of `field_count` fields.

    Return the first masks [pairs, fields] and the weighted least squares solution matrix, which
    maps the coalitions' gains, followed by the full coalition's gain, to Shapley values.
    """
    is_exact = 2 ** (field_count - 1) <= pair_count
    coalition_sizes = range(1, field_count // 2 + 1)
    # The total Shapley kernel weight of each coalition size and its complement.
    kernel_weights = [
        (1 if 2 * size == field_count else 2) / (size * (field_count - size))
        for size in coalition_sizes
    ]
    mask_blocks = [np.zeros((0, field_count), bool)]
    row_weights = []
    for index, size in enumerate(coalition_sizes):
        max_pair_count = math.comb(field_count, size) // (2 if 2 * size == field_count else 1)
        sample_count = max(
            1, round(pair_count * kernel_weights[index] / sum(kernel_weights[index:]))
        )
        if max_pair_count <= sample_count or is_exact:
            field_indexes = np.array(list(combinations(range(field_count), size))[:max_pair_count])
        else:
            field_indexes = rng.rand(sample_count, field_count).argsort(1)[:, :size]
        mask_blocks.append((field_indexes[:, :, None] == np.arange(field_count)).any(1))
        row_weights += [kernel_weights[index] / len(field_indexes)] * len(field_indexes)
        pair_count -= len(field_indexes)
    half_masks = np.concatenate(mask_blocks)
    coalition_masks = np.concatenate([half_masks, ~half_masks]).astype(np.float32)
    weighted_masks = coalition_masks.T * np.array(row_weights * 2)
    # Weighted least squares, with a Lagrange multiplier for the sum (efficiency) constraint.
    system = np.ones((field_count + 1, field_count + 1))
    system[:-1, :-1] = weighted_masks @ coalition_masks
    system[-1, -1] = 0
    targets = np.zeros((field_count + 1, len(coalition_masks) + 1))
    targets[:-1, :-1] = weighted_masks
    targets[-1, -1] = 1
    return half_masks, np.linalg.solve(system, targets)[:-1]
