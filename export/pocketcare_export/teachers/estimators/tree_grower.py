"""Fit and evaluate one multi-output tree, for gradient boosting and extra trees.

Library trees count rows rather than people, and do not support opposite monotone constraints across
outputs. Thresholds are random, which is more accurate on small tables and smoother to distill.
"""

from typing import NamedTuple

import numpy as np

from ...privacy import MIN_GROUP_SIZE
from ...utils.jit import jit_compile

# Column indexes of `BinnedTree.nodes`. A leaf is its own left child, with a threshold that no bin exceeds.
COLUMN, THRESHOLD, SHIFT, LEFT, ROW_COUNT = range(5)
_MAX_BIN = 255


class BinnedData(NamedTuple):
    """Binned training data. `bins` has shape [columns, rows], with 0 for a missing value.

    `monotone_constraints` has shape [columns, outputs]: 1 for increasing, -1 for decreasing, 0 for
    none.
    """

    bins: np.ndarray
    person_ids: np.ndarray
    monotone_constraints: np.ndarray


class TreeParams(NamedTuple):
    """Tree hyperparameters.

    Each node evaluates `max_features` columns, each at one random threshold. `l2_penalty` shrinks
    the values of small leaves.
    """

    max_depth: int
    max_features: int
    l2_penalty: float


class BinnedTree(NamedTuple):
    """A tree in which a row goes right if its bin minus `SHIFT` exceeds `THRESHOLD`.

    With a shift of 1, the missing-value bin 0 wraps around to `_MAX_BIN`.
    """

    nodes: np.ndarray
    values: np.ndarray
    depth: int


@jit_compile
def _compute_split_gain(
    left_sums: np.ndarray,
    total_sums: np.ndarray,
    monotone_constraints: np.ndarray,
    params: TreeParams,
) -> float:
    """Return the gain of a split. An output that violates its monotone constraint adds no gain.

    `left_sums` and `total_sums` hold each output's negative gradient, each output's Hessian, then
    the row count.
    """
    if min(left_sums[-1], total_sums[-1] - left_sums[-1]) < MIN_GROUP_SIZE:
        return 0.0
    gain = 0.0
    output_count = len(monotone_constraints)
    for output_index in range(output_count):
        gradient = total_sums[output_index]
        hessian = total_sums[output_count + output_index] + 2 * params.l2_penalty
        left_gradient = left_sums[output_index]
        left_hessian = left_sums[output_count + output_index] + params.l2_penalty
        value_difference = (gradient - left_gradient) / (
            hessian - left_hessian
        ) - left_gradient / left_hessian
        if value_difference * monotone_constraints[output_index] >= 0:
            gain += (
                value_difference
                * value_difference
                * left_hessian
                * (hessian - left_hessian)
                / hessian
            )
    return gain


@jit_compile
def _is_k_anonymous_split(
    bin_indexes: np.ndarray,
    person_ids: np.ndarray,
    row_indexes: np.ndarray,
    threshold: int,
    bin_shift: int,
) -> bool:
    """Return whether each side of the split has at least `MIN_GROUP_SIZE` distinct `person_ids`.

    The scan of `row_indexes` exits as soon as both sides reach that count.
    """
    seen_ids = np.empty((2, MIN_GROUP_SIZE), np.int64)
    person_counts = np.zeros(2, np.int64)
    for row_index in row_indexes:
        side = np.int64(_is_right_branch(bin_indexes[row_index], threshold, bin_shift))
        is_new = person_counts[side] < MIN_GROUP_SIZE
        for index in range(person_counts[side] if is_new else 0):
            is_new &= seen_ids[side, index] != person_ids[row_index]
        if is_new:
            seen_ids[side, person_counts[side]] = person_ids[row_index]
            person_counts[side] += 1
            if person_counts[0] + person_counts[1] == 2 * MIN_GROUP_SIZE:
                return True
    return False


@jit_compile
def _choose_split(
    binned_data: BinnedData,
    row_indexes: np.ndarray,
    row_statistics: np.ndarray,
    total_sums: np.ndarray,
    params: TreeParams,
    column_indexes: np.ndarray,
    best_left_sums: np.ndarray,
) -> tuple[int, int, int]:
    """Return the best (column, threshold, shift) for `row_indexes`; the column is -1 if none.

    The statistics of the left child are written to `best_left_sums`.
    """
    best_split = (-1, 0, 0)
    best_gain = 1e-12
    evaluated_count = 0
    left_sums = np.empty(len(total_sums))
    missing_sums = np.empty(len(total_sums))
    # A column with no valid split, like most of thousands of rare indicators, does not count toward
    # `max_features`.
    for draw_index in range(min(len(column_indexes), 4 * params.max_features)):
        swap_index = np.random.randint(draw_index, len(column_indexes))
        column_indexes[draw_index], column_indexes[swap_index] = (
            column_indexes[swap_index],
            column_indexes[draw_index],
        )
        column = column_indexes[draw_index]
        low = _MAX_BIN
        high = 0
        missing_count = 0
        bins = binned_data.bins[column]
        for row_index in row_indexes:
            bin_index = int(bins[row_index])
            low = min(low, bin_index if bin_index else _MAX_BIN)
            high = max(high, bin_index)
            missing_count = missing_count + (bin_index == 0)
        # A threshold at the highest bin separates missing values from all other values.
        max_threshold = high if missing_count else high - 1
        if low > max_threshold:
            continue
        threshold = np.random.randint(low, max_threshold + 1)
        _sum_left_statistics(threshold, bins, row_indexes, row_statistics, left_sums)
        if missing_count:
            _sum_left_statistics(0, bins, row_indexes, row_statistics, missing_sums)
        evaluated_count += (
            min(left_sums[-1], total_sums[-1] - left_sums[-1] + missing_count) >= MIN_GROUP_SIZE
        )
        for shift in range(2 if missing_count else 1):
            for statistic_index in range(len(total_sums) if shift else 0):
                left_sums[statistic_index] -= missing_sums[statistic_index]
            gain = _compute_split_gain(
                left_sums, total_sums, binned_data.monotone_constraints[column], params
            )
            if gain > best_gain and _is_k_anonymous_split(
                bins, binned_data.person_ids, row_indexes, threshold - shift, shift
            ):
                best_split = (column, threshold - shift, shift)
                best_gain = gain
                for statistic_index in range(len(total_sums)):
                    best_left_sums[statistic_index] = left_sums[statistic_index]
        if evaluated_count == params.max_features:
            break
    return best_split


@jit_compile
def _sum_left_statistics(
    threshold: int,
    bin_indexes: np.ndarray,
    row_indexes: np.ndarray,
    row_statistics: np.ndarray,
    left_sums: np.ndarray,
) -> None:
    """Write to `left_sums` the statistics of the rows whose bin is at most `threshold`.

    One pass per output accumulates all three sums, because each alone waits on addition latency.
    """
    output_count = len(row_statistics) // 2
    for output_index in range(output_count):
        gradient_sum = 0.0
        hessian_sum = 0.0
        row_count = 0
        for row_index in row_indexes:
            is_left = bin_indexes[row_index] <= threshold
            gradient_sum += row_statistics[output_index, row_index] * is_left
            hessian_sum += row_statistics[output_count + output_index, row_index] * is_left
            row_count += is_left
        left_sums[output_index] = gradient_sum
        left_sums[output_count + output_index] = hessian_sum
        left_sums[-1] = row_count


@jit_compile
def _is_right_branch(bin_index: int, threshold: int, bin_shift: int) -> bool:
    return bool((np.int64(bin_index) - bin_shift) & _MAX_BIN > threshold)


@jit_compile
def _grow_nodes(
    binned_data: BinnedData,
    row_indexes: np.ndarray,
    row_statistics: np.ndarray,
    params: TreeParams,
    seed: int,
) -> tuple[np.ndarray, np.ndarray, int]:
    np.random.seed(seed)
    output_count = binned_data.monotone_constraints.shape[1]
    max_nodes = 2 * min(2**params.max_depth, len(row_indexes) // MIN_GROUP_SIZE + 1)
    nodes = np.zeros((max_nodes, 5), np.int32)
    values = np.zeros((max_nodes, output_count))
    starts = np.zeros(max_nodes, np.int64)
    depths = np.zeros(max_nodes, np.int64)
    totals = np.zeros((max_nodes, len(row_statistics)))
    lower_bounds = np.full((max_nodes, output_count), -np.inf)
    upper_bounds = np.full((max_nodes, output_count), np.inf)
    column_indexes = np.arange(len(binned_data.bins))
    node_index = 0
    node_count = 1
    nodes[0, ROW_COUNT] = len(row_indexes)
    for row_index in row_indexes:
        for statistic_index in range(len(row_statistics)):
            totals[0, statistic_index] += row_statistics[statistic_index, row_index]
    for output_index in range(output_count):
        values[0, output_index] = totals[0, output_index] / (
            totals[0, output_count + output_index] + params.l2_penalty
        )
    while node_index < node_count:
        node_rows = row_indexes[
            starts[node_index] : starts[node_index] + nodes[node_index, ROW_COUNT]
        ]
        column = -1
        threshold = 0
        shift = 0
        if depths[node_index] < params.max_depth and totals[node_index, -1] >= 2 * MIN_GROUP_SIZE:
            column, threshold, shift = _choose_split(
                binned_data,
                node_rows,
                row_statistics,
                totals[node_index],
                params,
                column_indexes,
                totals[node_count],
            )
        if column < 0:
            nodes[node_index, THRESHOLD] = _MAX_BIN
            nodes[node_index, LEFT] = node_index
            node_index += 1
            continue
        left_count = 0
        for index, row_index in enumerate(node_rows):
            node_rows[index] = node_rows[left_count]
            node_rows[left_count] = row_index
            left_count += not _is_right_branch(
                binned_data.bins[column, row_index], threshold, shift
            )
        left = node_count
        right = node_count + 1
        nodes[node_index, COLUMN] = column
        nodes[node_index, THRESHOLD] = threshold
        nodes[node_index, SHIFT] = shift
        nodes[node_index, LEFT] = left
        nodes[left, ROW_COUNT] = left_count
        nodes[right, ROW_COUNT] = len(node_rows) - left_count
        starts[left], starts[right] = starts[node_index], starts[node_index] + left_count
        depths[left] = depths[right] = depths[node_index] + 1
        for statistic_index in range(len(row_statistics)):
            totals[right, statistic_index] = (
                totals[node_index, statistic_index] - totals[left, statistic_index]
            )
        for output_index in range(output_count):
            lower_bound = lower_bounds[node_index, output_index]
            upper_bound = upper_bounds[node_index, output_index]
            for child in (left, right):
                hessian = totals[child, output_count + output_index] + params.l2_penalty
                values[child, output_index] = min(
                    max(totals[child, output_index] / hessian, lower_bound), upper_bound
                )
                lower_bounds[child, output_index] = lower_bound
                upper_bounds[child, output_index] = upper_bound
            # Enforce the monotone constraint by bounding the two subtrees on opposite sides of `midpoint`.
            constraint = binned_data.monotone_constraints[column, output_index]
            if constraint != 0:
                lower_child, upper_child = (left, right) if constraint > 0 else (right, left)
                midpoint = (values[left, output_index] + values[right, output_index]) / 2
                upper_bounds[lower_child, output_index] = lower_bounds[
                    upper_child, output_index
                ] = midpoint
                values[lower_child, output_index] = min(values[lower_child, output_index], midpoint)
                values[upper_child, output_index] = max(values[upper_child, output_index], midpoint)
        node_index = node_index + 1
        node_count = node_count + 2
    return nodes[:node_count].copy(), values[:node_count].copy(), depths[node_count - 1]


def grow_tree(
    binned_data: BinnedData,
    row_indexes: np.ndarray,
    negative_gradients: np.ndarray,
    hessians: np.ndarray,
    params: TreeParams,
    seed: int,
) -> BinnedTree:
    """Fit one multi-output tree to the rows in `row_indexes`.

    For each output, a leaf's value is sum(negative_gradients) / (sum(hessians) +
    params.l2_penalty).
    """
    row_indexes = row_indexes.astype(np.uint32)
    row_statistics = _scatter_row_statistics(
        row_indexes, negative_gradients, hessians, len(binned_data.person_ids)
    )
    return BinnedTree(*_grow_nodes(binned_data, row_indexes, row_statistics, params, seed))


@jit_compile
def _scatter_row_statistics(
    row_indexes: np.ndarray, negative_gradients: np.ndarray, hessians: np.ndarray, row_count: int
) -> np.ndarray:
    """Return an array of shape [statistics, `row_count`] that is defined at `row_indexes`."""
    output_count = negative_gradients.shape[1]
    row_statistics = np.empty((2 * output_count + 1, row_count))
    for output_index in range(output_count):
        for index, row_index in enumerate(row_indexes):
            row_statistics[output_index, row_index] = negative_gradients[index, output_index]
            row_statistics[output_count + output_index, row_index] = hessians[index, output_index]
            row_statistics[-1, row_index] = 1
    return row_statistics


@jit_compile
def add_leaf_values(tree: BinnedTree, bin_indexes: np.ndarray, output_sums: np.ndarray) -> None:
    """Add each row's leaf value in `tree` to `output_sums`, of shape [rows, outputs].

    `bin_indexes` has shape [columns, rows]. The traversal is branchless and advances all rows one
    level at a time.
    """
    nodes = tree.nodes
    node_indexes = np.zeros(len(output_sums), np.uint32)
    for _ in range(tree.depth):
        for row_index in range(len(node_indexes)):
            node_index = node_indexes[row_index]
            bin_index = bin_indexes[np.uint32(nodes[node_index, COLUMN]), row_index]
            node_indexes[row_index] = nodes[node_index, LEFT] + _is_right_branch(
                bin_index, nodes[node_index, THRESHOLD], nodes[node_index, SHIFT]
            )
    for output_index in range(output_sums.shape[1]):
        for row_index in range(len(node_indexes)):
            output_sums[row_index, output_index] += tree.values[
                node_indexes[row_index], output_index
            ]
