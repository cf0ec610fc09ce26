"""Select the smallest sampling budget that gives accurate on-device Shapley values."""

import numpy as np

from pocketcare.bundle import ShapleyBudget, get_max_coalitions, get_min_coalitions
from pocketcare.explanations import (
    create_shapley_estimator,
    get_additive_trees,
    get_differentiable_net,
)
from pocketcare.inference import Scorer

_MAX_ERROR = 0.04
_SAMPLE_ROW_COUNT = 24
_SLOPE_COALITIONS = (32, 64, 128)
# Up to this field count, KernelSHAP's minimum budget costs no more than the gradient method.
_MAX_KERNEL_ONLY_FIELDS = 32


def select_shapley_budget(scorer: Scorer, background: np.ndarray, x: np.ndarray) -> ShapleyBudget:
    """Return the smallest budget whose relative Shapley error is at most `_MAX_ERROR`.

    The error is measured on a sample of `x`, against `background`. The result holds `coalitions`,
    plus `slope_coalitions` if the gradient method is selected. If no candidate is accurate enough,
    return the most accurate one.
    """
    field_count = len(scorer.fields)
    min_coalition_count = get_min_coalitions(field_count)
    if 2**field_count <= min_coalition_count or get_additive_trees(scorer):
        return {"coalitions": min_coalition_count}
    x = np.random.default_rng(0).permutation(x)[:_SAMPLE_ROW_COUNT]
    risks = scorer.predict_risk(x)
    reference = np.array([estimate_permutation_shapley(scorer, background, row) for row in x])
    budgets: list[ShapleyBudget] = [
        {"coalitions": min_coalition_count * multiplier} for multiplier in (1, 2, 3, 4, 6)
    ]
    if get_differentiable_net(scorer) and field_count > _MAX_KERNEL_ONLY_FIELDS:
        budgets[:0] = [
            {"coalitions": min_coalition_count, "slope_coalitions": count}
            for count in _SLOPE_COALITIONS
        ]

    def compute_relative_error(budget: ShapleyBudget) -> float:
        estimates = np.array(
            list(
                map(
                    create_shapley_estimator(scorer, background, budget),
                    x.tolist(),
                    risks,
                    strict=True,
                )
            )
        )
        return np.mean(abs(estimates - reference).sum(1) / (abs(reference).sum(1) + 1e-12))

    budgets.append({"coalitions": get_max_coalitions(field_count)})
    errors = []
    for budget in budgets:
        errors.append(compute_relative_error(budget))
        if errors[-1] <= _MAX_ERROR:
            break
    return budgets[int(np.argmin(errors))]


def estimate_permutation_shapley(
    scorer: Scorer, background: np.ndarray, x: np.ndarray
) -> np.ndarray:
    """Estimate the Shapley values of row `x`, to within 2%, by antithetic permutation sampling."""
    rng = np.random.default_rng(0)
    field_count = len(scorer.fields)
    totals = np.zeros(field_count)
    pair_count = max(48, 4096 // field_count)
    for background_row in background:
        permutations = rng.random((pair_count, field_count)).argsort(1)
        permutations = np.concatenate([permutations, permutations[:, ::-1]]).T
        scores = _score_permutation_steps(scorer, background_row, x, permutations)
        risks = scorer.head.convert_scores_to_risk(scores).reshape(field_count + 1, -1)
        totals += np.bincount(permutations.ravel(), np.diff(risks, axis=0).ravel())
    return totals / (2 * pair_count * len(background))


def _score_permutation_steps(
    scorer: Scorer, start_row: np.ndarray, end_row: np.ndarray, permutations: np.ndarray
) -> np.ndarray:
    """Score the rows on the way from `start_row` to `end_row`, which change one field at a time.

    `permutations` [fields, paths] has each path's order. The result is [steps * paths, scores].
    """
    if net := get_differentiable_net(scorer):
        start_parts, end_parts = net.compute_parts([start_row, end_row])
        sums = np.empty((len(permutations) + 1, permutations.shape[1], start_parts.shape[1]), "f4")
        sums[0] = start_parts.sum(0)
        for step, field_indexes in enumerate(permutations):
            np.add(sums[step], (end_parts - start_parts)[field_indexes], sums[step + 1])
        return net.score_part_sums(sums.reshape(-1, sums.shape[2]))
    change_steps = permutations.argsort(0)[scorer.encoder.field_indexes]
    return np.concatenate(
        [
            scorer.device_model.score_batch(
                np.where(change_steps < step, end_row[:, None], start_row[:, None]).T
            )
            for step in range(len(permutations) + 1)
        ]
    )
