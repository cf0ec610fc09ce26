"""Grow and traverse one tree of the conditional survival forest."""

from typing import NamedTuple

import numpy as np

from .life_table import compute_martingale_residuals, estimate_actuarial_curves
from .maxstat import (
    compute_logrank_scores,
    compute_min_adjusted_p_value,
    find_best_split,
    jit_compile,
)


class SurvivalData(NamedTuple):
    """Training rows sorted by time.

    `bins` has shape [features, rows]. `grid_indexes` counts the grid times before each row's time.
    The last three arrays are a weighted life table, and are empty for plain right-censored data.
    """

    bins: np.ndarray
    time: np.ndarray
    event: np.ndarray
    grid_indexes: np.ndarray
    grid_size: int
    events: np.ndarray
    exposure: np.ndarray
    pooled_hazards: np.ndarray


class TreeParams(NamedTuple):
    mtry: int
    min_leaf: int
    min_split: int
    alpha: float
    minprop: float
    monotone_constraints: np.ndarray
    monotone_step: int


class SurvivalTree(NamedTuple):
    """A fitted tree, with a `hazard` and a `survival` curve per leaf.

    A row of `nodes` is (feature, last left bin, left child) for a split, or (-1, 0, leaf index).
    """

    nodes: np.ndarray
    hazard: np.ndarray
    survival: np.ndarray


@jit_compile
def _estimate_leaf_curves(
    survival_data: SurvivalData,
    row_indexes: np.ndarray,
    hazard_curve: np.ndarray,
    survival_curve: np.ndarray,
) -> None:
    """Write the Nelson-Aalen estimate to `hazard_curve` and the Kaplan-Meier one to `survival_curve`."""
    if len(survival_data.events):
        estimate_actuarial_curves(
            row_indexes,
            survival_data.events,
            survival_data.exposure,
            survival_data.pooled_hazards,
            hazard_curve,
            survival_curve,
        )
        return
    cumulative_hazard = 0.0
    survival_probability = 1.0
    start = 0
    grid_index = 0
    while start < len(row_indexes):
        while grid_index < survival_data.grid_indexes[row_indexes[start]]:
            hazard_curve[grid_index] = cumulative_hazard
            survival_curve[grid_index] = survival_probability
            grid_index += 1
        stop = start
        event_count = 0
        while (
            stop < len(row_indexes)
            and survival_data.time[row_indexes[stop]] == survival_data.time[row_indexes[start]]
        ):
            event_count += survival_data.event[row_indexes[stop]]
            stop += 1
        cumulative_hazard += event_count / (len(row_indexes) - start)
        survival_probability *= 1 - event_count / (len(row_indexes) - start)
        start = stop
    hazard_curve[grid_index:] = cumulative_hazard
    survival_curve[grid_index:] = survival_probability


@jit_compile
def _choose_split(
    survival_data: SurvivalData,
    row_indexes: np.ndarray,
    params: TreeParams,
    feature_indexes: np.ndarray,
    score_buffer: np.ndarray,
    histogram: np.ndarray,
) -> tuple[int, int]:
    """Return the feature index and bin of the most significant split of `row_indexes`.

    `params.mtry` features are tested. Return (-1, 0) if the smallest adjusted p-value exceeds
    `params.alpha`.
    """
    if len(survival_data.events):
        compute_martingale_residuals(
            row_indexes, survival_data.events, survival_data.exposure, score_buffer
        )
    else:
        compute_logrank_scores(row_indexes, survival_data.time, survival_data.event, score_buffer)
    sum_of_squares = 0.0
    for index in range(len(row_indexes)):  # the scores already sum to zero
        sum_of_squares += score_buffer[index] ** 2
    if sum_of_squares < 1e-12:
        return -1, 0
    bin_counts = histogram[0]
    bin_score_sums = histogram[1]
    p_values = np.empty(params.mtry)
    tested_count = 0
    best_feature = -1
    best_bin = 0
    best_p_value = 2.0
    best_statistic = 0.0
    for draw_index in range(params.mtry):
        swap_index = np.random.randint(draw_index, len(feature_indexes))
        feature_indexes[draw_index], feature_indexes[swap_index] = (
            feature_indexes[swap_index],
            feature_indexes[draw_index],
        )
        bins = survival_data.bins[feature_indexes[draw_index]]
        low = len(bin_counts)
        high = 0
        for index in range(len(row_indexes)):
            bin_index = bins[row_indexes[index]]
            bin_counts[bin_index] += 1
            bin_score_sums[bin_index] += score_buffer[index]
            low = min(low, bin_index)
            high = max(high, bin_index)
        threshold_bin, statistic, p_value = find_best_split(
            bin_counts[low:high],
            bin_score_sums[low:high],
            len(row_indexes),
            sum_of_squares,
            params.minprop,
            params.min_leaf,
            params.monotone_constraints[feature_indexes[draw_index]],
        )
        bin_counts[low : high + 1] = 0
        bin_score_sums[low : high + 1] = 0
        if threshold_bin >= 0:
            p_values[tested_count] = p_value
            tested_count += 1
            # A large statistic's p-value underflows to zero, so the statistic breaks ties.
            if p_value < best_p_value or (p_value == best_p_value and statistic > best_statistic):
                best_feature = feature_indexes[draw_index]
                best_bin = low + threshold_bin
                best_p_value = p_value
                best_statistic = statistic
    return (
        (best_feature, best_bin)
        if compute_min_adjusted_p_value(p_values[:tested_count]) <= params.alpha
        else (-1, 0)
    )


@jit_compile
def grow_tree(
    survival_data: SurvivalData, params: TreeParams, bin_count: int, sample_size: int, seed: int
) -> SurvivalTree:
    """Grow a tree on `sample_size` rows sampled without replacement.

    The rows of each node remain sorted by time.
    """
    np.random.seed(seed)
    row_indexes = np.empty(sample_size, np.int32)
    sampled_count = 0
    for row_index in range(len(survival_data.time)):
        if np.random.random() * (len(survival_data.time) - row_index) < sample_size - sampled_count:
            row_indexes[sampled_count] = row_index
            sampled_count += 1
    max_leaves = sample_size // params.min_leaf + 1
    nodes = np.zeros((2 * max_leaves, 3), np.int32)
    row_ranges = np.zeros((2 * max_leaves, 2), np.int64)
    hazard = np.empty((max_leaves, survival_data.grid_size), np.float32)
    survival = np.empty_like(hazard)
    feature_indexes = np.arange(len(survival_data.bins))
    scores = np.empty(sample_size)
    buffer = np.empty(sample_size, np.int32)
    histogram = np.zeros((2, bin_count))
    row_ranges[0, 1] = sample_size
    node_index = 0
    node_count = 1
    leaf_count = 0
    while node_index < node_count:
        start = row_ranges[node_index, 0]
        stop = row_ranges[node_index, 1]
        node_row_indexes = row_indexes[start:stop]
        feature = -1
        threshold_bin = 0
        if len(node_row_indexes) >= max(params.min_split, 2 * params.min_leaf):
            feature, threshold_bin = _choose_split(
                survival_data, node_row_indexes, params, feature_indexes, scores, histogram
            )
        if feature < 0:
            _estimate_leaf_curves(
                survival_data, node_row_indexes, hazard[leaf_count], survival[leaf_count]
            )
            nodes[node_index, 0] = -1
            nodes[node_index, 2] = leaf_count
            leaf_count += 1
        else:
            middle = start + _partition_rows(
                node_row_indexes, survival_data.bins[feature], threshold_bin, buffer
            )
            nodes[node_index, 0] = feature
            nodes[node_index, 1] = threshold_bin
            nodes[node_index, 2] = node_count
            for child, child_start, child_stop in (
                (node_count, start, middle),
                (node_count + 1, middle, stop),
            ):
                row_ranges[child, 0] = child_start
                row_ranges[child, 1] = child_stop
            node_count += 2
        node_index += 1
    if params.monotone_constraints.any():
        _enforce_monotonicity(nodes[:node_count], row_ranges, survival, params)
    return SurvivalTree(
        nodes[:node_count].copy(), hazard[:leaf_count].copy(), survival[:leaf_count].copy()
    )


@jit_compile
def _partition_rows(
    row_indexes: np.ndarray, bin_indexes: np.ndarray, threshold_bin: int, index_buffer: np.ndarray
) -> int:
    left_count = right_count = 0
    for row_index in row_indexes:
        is_left = bin_indexes[row_index] <= threshold_bin
        row_indexes[left_count] = row_index
        index_buffer[right_count] = row_index
        left_count += is_left
        right_count += not is_left
    for index in range(right_count):
        row_indexes[left_count + index] = index_buffer[index]
    return left_count


@jit_compile
def _enforce_monotonicity(
    nodes: np.ndarray, row_ranges: np.ndarray, survival_curves: np.ndarray, params: TreeParams
) -> None:
    """Enforce `params.monotone_constraints` on `survival_curves` in place, from the root down.

    At each constrained split, both children are clipped at a common bound that preserves total
    survival, which keeps the forest calibrated. Each leaf's curve is then rescaled to its new value
    and remains non-increasing.
    """
    grid_index = params.monotone_step
    values = np.empty(row_ranges[0, 1])
    for node_index in np.flatnonzero(nodes[:, 0] < 0):
        values[row_ranges[node_index, 0] : row_ranges[node_index, 1]] = survival_curves[
            nodes[node_index, 2], grid_index
        ]
    for node_index in np.flatnonzero(nodes[:, 0] >= 0):
        constraint = params.monotone_constraints[nodes[node_index, 0]]
        left_child = nodes[node_index, 2]
        low_risk_child, high_risk_child = (
            (left_child, left_child + 1) if constraint > 0 else (left_child + 1, left_child)
        )
        low_risk_values = values[row_ranges[low_risk_child, 0] : row_ranges[low_risk_child, 1]]
        high_risk_values = values[row_ranges[high_risk_child, 0] : row_ranges[high_risk_child, 1]]
        if constraint and low_risk_values.min() < high_risk_values.max():
            low = low_risk_values.min()
            high = high_risk_values.max()
            for _ in range(12):
                bound = (low + high) / 2
                is_bound_too_high = (
                    np.maximum(bound - low_risk_values, 0).sum()
                    > np.maximum(high_risk_values - bound, 0).sum()
                )
                low, high = (low, bound) if is_bound_too_high else (bound, high)
            np.maximum(low_risk_values, low, low_risk_values)
            np.minimum(high_risk_values, low, high_risk_values)
    for node_index in np.flatnonzero(nodes[:, 0] < 0):
        curve = survival_curves[nodes[node_index, 2]]
        new_value = values[row_ranges[node_index, 0]]
        old_value = curve[grid_index]
        for index in range(len(curve) if new_value != old_value else 0):
            lowered_value = curve[index] * new_value / old_value
            raised_value = 1 - (1 - curve[index]) * (1 - new_value) / (1 - old_value)
            curve[index] = lowered_value if new_value < old_value else raised_value


@jit_compile
def accumulate_leaf_curves(
    nodes: np.ndarray, leaf_curves: np.ndarray, bin_indexes: np.ndarray, curve_sums: np.ndarray
) -> None:
    """Add each row's entry of `leaf_curves` to `curve_sums`.

    `bin_indexes` has shape [rows, features].
    """
    for row_index in range(len(bin_indexes)):
        node_index = 0
        while nodes[node_index, 0] >= 0:
            node_index = nodes[node_index, 2] + (
                bin_indexes[row_index, nodes[node_index, 0]] > nodes[node_index, 1]
            )
        leaf_index = nodes[node_index, 2]
        for grid_index in range(leaf_curves.shape[1]):
            curve_sums[row_index, grid_index] += leaf_curves[leaf_index, grid_index]
