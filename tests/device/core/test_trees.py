import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from device.core.assertions import assert_batch_invariant
from device.core.factories import MAX_ROWS, load_forest, make_forest, make_tree_rows
from device.core.oracles import trees as oracle

FORESTS = {
    "no split": {"threshold_counts": [0, 3], "leaf_counts": [1, 1, 1]},
    "one tree": {"threshold_counts": [4, 0, 1], "leaf_counts": [9]},
    "whole groups": {"threshold_counts": [9] * 5, "leaf_counts": [6] * 16},
    "partial group": {"threshold_counts": [9] * 5, "leaf_counts": [1, 2, 30] * 3},
    "only subsets": {"threshold_counts": [3, 300], "leaf_counts": [8] * 7, "subset_rate": 1},
    "several outputs": {"threshold_counts": [7] * 3, "leaf_counts": [12] * 11, "score_count": 5},
    "max outputs": {"threshold_counts": [7] * 3, "leaf_counts": [4] * 3, "score_count": 64},
    "several pages": {"threshold_counts": [253, 254, 506, 507, 900], "leaf_counts": [40] * 9},
    "256 leaves": {"threshold_counts": [20] * 8, "leaf_counts": [256, 255, 129] + [8] * 6},
    "257 leaves": {"threshold_counts": [20] * 8, "leaf_counts": [257, 600, 3]},
    "max depth": {"threshold_counts": [30] * 6, "leaf_counts": [129, 2], "is_chain": True},
}


@pytest.fixture(params=FORESTS)
def forest(request):
    """Return the arrays, the model and input rows."""
    rng = np.random.default_rng(list(FORESTS).index(request.param))
    arrays = make_forest(rng, **FORESTS[request.param])
    return arrays, load_forest(arrays), make_tree_rows(rng, arrays)


def test_scores_and_leaves_match_oracle(forest):
    arrays, model, x = forest
    leaves = np.array([oracle.find_leaves(arrays, row) for row in x])
    assert model.find_leaves(x)[:, : leaves.shape[1]].tolist() == leaves.tolist()
    expected_scores = arrays["bias"] + arrays["values"][leaves].sum(1)
    np.testing.assert_allclose(model.score_batch(x), expected_scores, rtol=0, atol=1e-12)


def test_node_scan_is_bit_identical_to_traversal(forest):
    _, model, x = forest
    assert_batch_invariant(model.score_batch, x)


def test_bins_match_oracle(forest):
    arrays, model, x = forest
    assert model.compute_bins(x).tolist() == [oracle.compute_bins(arrays, row) for row in x]


def test_bins_and_leaves_are_batch_invariant():
    rng = np.random.default_rng(0)
    arrays = make_forest(rng, **FORESTS["several pages"])
    model = load_forest(arrays)
    assert_batch_invariant(model.compute_bins, make_tree_rows(rng, arrays))
    assert_batch_invariant(model.find_leaves, make_tree_rows(rng, arrays))


@pytest.mark.parametrize("leaf_count", [255, 256, 257])
def test_every_leaf_of_large_tree_is_reached(leaf_count):
    """Reach each leaf of a tree that has one per bin of its only column."""
    # The stumps make the node scan cheaper than traversal, if the largest tree allows it.
    arrays = make_forest(np.random.default_rng(0), [leaf_count - 1], [leaf_count] + [2] * 30, 1, 0)

    def count_leaves(node, first_bin):
        if arrays["column"][node] < 0:
            return 1
        left, right = node + arrays["children"][node]
        left_count = count_leaves(left, first_bin)
        arrays["split"][node] = first_bin + left_count
        return left_count + count_leaves(right, first_bin + left_count)

    count_leaves(0, 1)
    model = load_forest(arrays)
    assert (model.min_scan_rows <= 128) == (leaf_count <= 256)
    x = np.append(-np.inf, arrays["cuts"])[:, None]
    assert model.find_leaves(x)[:, 0].tolist() == list(range(leaf_count))
    expected_scores = [oracle.score_row(arrays, row) for row in x]
    np.testing.assert_allclose(model.score_batch(x), expected_scores, rtol=0, atol=1e-12)


@pytest.mark.parametrize("threshold_count", [252, 253, 254, 505, 506, 507, 760])
@pytest.mark.parametrize("blank_right", [0, 1])
def test_every_split_separates_every_bin(threshold_count, blank_right):
    splits = np.arange(1, threshold_count + 3)
    arrays = make_forest(np.random.default_rng(0), [threshold_count], [2] * len(splits), 1, 0)
    arrays["split"][::3] = splits
    arrays["blank_right"][:] = blank_right
    x = np.append([np.nan, -np.inf], arrays["cuts"])[:, None]
    is_right = np.arange(len(x))[:, None] >= splits
    is_right[0] = blank_right
    sides = load_forest(arrays).find_leaves(x)[:, : len(splits)] % 2
    np.testing.assert_array_equal(sides, is_right)


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=30),
    st.lists(st.floats(), max_size=MAX_ROWS),
)
def test_bins_match_oracle_for_extreme_and_repeated_thresholds(thresholds, values):
    thresholds = np.sort(thresholds + thresholds[:2])
    arrays = make_forest(np.random.default_rng(0), [len(thresholds)], [1]) | {"cuts": thresholds}
    with np.errstate(over="ignore", under="ignore"):
        neighbors = [np.nextafter(thresholds, direction) for direction in (-np.inf, np.inf)]
    x = np.concatenate([values, thresholds, *neighbors])[:, None]
    model = load_forest(arrays)
    assert model.compute_bins(x).tolist() == [oracle.compute_bins(arrays, row) for row in x]
    assert model.get_split_thresholds(0) == thresholds.tolist()
