"""Statistics that loading a table needs, in numpy alone.

Importing scipy.stats and scikit-learn takes longer than all the rest of `init`. The tests compare
each function with its counterpart in those libraries.
"""

import math
from collections.abc import Callable

import numpy as np

_MAX_NEWTON_STEPS = 100
_MAX_STEP_HALVINGS = 30
# Newton's method stops when a step would lower the summed loss by about this much.
_LOSS_TOLERANCE = 1e-8


def compute_ranks(values: np.ndarray) -> np.ndarray:
    """Return the 1-based rank of each of `values`. Ties get their mean rank."""
    _, value_indexes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[value_indexes]


def compute_roc_auc(
    is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """Return the area under the ROC curve of `scores`, or NaN if a class has no weight."""
    if not np.isfinite(scores).all():
        raise ValueError("scores must be finite, got NaN or infinity")
    score_indexes = np.unique(scores, return_inverse=True)[1]
    positives, negatives = (
        np.bincount(score_indexes, class_mask if weights is None else class_mask * weights)
        for class_mask in (is_positive, ~is_positive)
    )
    pair_weight = positives.sum() * negatives.sum()
    if not pair_weight:
        return math.nan
    return min(float(positives @ (negatives.cumsum() - negatives / 2) / pair_weight), 1.0)


def run_mann_whitney_test(
    first_sample: np.ndarray, second_sample: np.ndarray
) -> tuple[float, float]:
    """Return the AUC of `first_sample` over `second_sample`, and its two-sided p-value.

    The p-value uses the normal approximation with tie and continuity corrections, which needs about
    10 values in each sample, not all equal.
    """
    ranks = compute_ranks(np.concatenate([first_sample, second_sample]))
    pair_count = len(first_sample) * len(second_sample)
    deviation = (ranks[: len(first_sample)] - ranks.mean()).sum()
    variance = pair_count * ranks.var() / (len(ranks) - 1)
    p_value = math.erfc(max(abs(deviation) - 0.5, 0) / math.sqrt(2 * variance))
    return float(0.5 + deviation / pair_count), p_value


def run_chi_squared_test(counts: np.ndarray) -> float:
    """Return the p-value of independence in the contingency table `counts`.

    Yates's continuity correction applies to a 2 by 2 table.
    """
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    degrees_of_freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    deviations = abs(counts - expected)
    if degrees_of_freedom == 1:
        deviations = np.maximum(deviations - 0.5, 0)
    half_statistic = float((deviations**2 / expected).sum() / 2)
    if not half_statistic:
        return 1.0
    # The upper incomplete gamma function is a finite sum at integer and half-integer shapes.
    p_value = math.erfc(math.sqrt(half_statistic)) if degrees_of_freedom % 2 else 0.0
    return p_value + sum(
        math.exp((shape - 1) * math.log(half_statistic) - half_statistic - math.lgamma(shape))
        for shape in np.arange(degrees_of_freedom / 2, 0.5, -1).tolist()
    )


def label_connected_components(
    node_count: int, source_nodes: np.ndarray, target_nodes: np.ndarray
) -> np.ndarray:
    """Return each node's component index, for undirected edges `source_nodes` to `target_nodes`.

    Components are numbered in the order of their lowest node.
    """
    roots = np.arange(node_count)
    while (is_split := roots[source_nodes] != roots[target_nodes]).any():
        source_nodes = roots[source_nodes[is_split]]
        target_nodes = roots[target_nodes[is_split]]
        np.minimum.at(
            roots, np.maximum(source_nodes, target_nodes), np.minimum(source_nodes, target_nodes)
        )
        while (roots[roots] != roots).any():
            roots = roots[roots]
    return (np.cumsum(roots == np.arange(node_count)) - 1)[roots]


def fit_logistic_regression(x: np.ndarray, is_positive: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the coefficients and intercept of a logistic regression on `x`, [rows, columns].

    The coefficients have an L2 penalty of 1. The solver is truncated Newton, which forms no Hessian,
    so a step is linear in the column count.
    """
    design = np.column_stack([x, np.ones(len(x))])
    penalties = np.append(np.ones(x.shape[1]), 0)

    def compute_loss(parameters: np.ndarray) -> float:
        scores = design @ parameters
        log_loss = np.logaddexp(0, scores).sum() - scores @ is_positive
        return float(log_loss + penalties @ parameters**2 / 2)

    def multiply_hessian(vector: np.ndarray) -> np.ndarray:
        return (variances * (design @ vector)) @ design + penalties * vector

    parameters = np.zeros(design.shape[1])
    for _ in range(_MAX_NEWTON_STEPS):
        probabilities = (1 + np.tanh(design @ parameters / 2)) / 2
        variances = probabilities * (1 - probabilities)
        gradient = (probabilities - is_positive) @ design + penalties * parameters
        step = _solve_conjugate_gradient(multiply_hessian, gradient)
        if step @ gradient < _LOSS_TOLERANCE:
            break
        loss = compute_loss(parameters)
        for _ in range(_MAX_STEP_HALVINGS):
            if compute_loss(parameters - step) <= loss:
                break
            step /= 2
        parameters = parameters - step
    return parameters[:-1], float(parameters[-1])


def _solve_conjugate_gradient(
    multiply_matrix: Callable[[np.ndarray], np.ndarray], right_side: np.ndarray
) -> np.ndarray:
    """Solve a positive definite system until the residual norm is a tenth of `right_side`'s."""
    solution = np.zeros_like(right_side)
    residual = direction = right_side
    for _ in range(2 * len(right_side)):
        squared_norm = residual @ residual
        if squared_norm <= 0.01 * (right_side @ right_side):
            break
        product = multiply_matrix(direction)
        step_size = squared_norm / (direction @ product)
        solution += step_size * direction
        residual = residual - step_size * product
        direction = residual + residual @ residual / squared_norm * direction
    return solution


def compute_effective_size(weights: np.ndarray) -> float:
    """Return Kish's effective sample size of rows with these `weights`."""
    return float(weights.sum() ** 2 / (weights @ weights))
