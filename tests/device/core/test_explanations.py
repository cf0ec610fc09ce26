from functools import cache

import numpy as np
import pytest

from device.core.assertions import assert_batch_invariant
from device.core.factories import (
    LOCATION,
    NET_FIELDS,
    load_forest,
    load_net,
    make_forest,
    make_head,
    make_net,
    make_net_rows,
    make_tree_rows,
)
from device.core.oracles import explanations as oracle
from device.core.oracles import trees as tree_oracle
from pocketcare.core.coalitions import CoalitionScorer
from pocketcare.core.tree_lime import TreeLimeKernel
from pocketcare.core.tree_shap import TreeShap
from pocketcare.inputs.fields import map_columns_to_fields


def create_tree_shap(arrays, score_weights, field_indexes):
    model = load_forest(arrays)
    return TreeShap(model, arrays["source"], arrays["cover"], score_weights, field_indexes)


@pytest.mark.parametrize(
    ("threshold_counts", "leaf_counts", "is_chain", "field_indexes"),
    [
        ([3, 3], [1], False, [0, 1]),
        ([3], [2, 1, 5], False, [0]),
        ([5, 300, 0], [7] * 9, False, [0, 1, 2]),
        ([5, 5, 5], [30, 12], False, [0, 1, 1]),
        ([9] * 4, [25], True, [0, 1, 2, 3]),
    ],
)
def test_tree_shap_matches_subset_enumeration(
    threshold_counts, leaf_counts, is_chain, field_indexes
):
    rng = np.random.default_rng(0)
    arrays = make_forest(rng, threshold_counts, leaf_counts, 2, is_chain=is_chain)
    score_weights = [1.0, -0.5]
    explainer = create_tree_shap(arrays, score_weights, field_indexes)
    x = make_tree_rows(rng, arrays, 7)
    for row, values in zip(x, explainer.explain_batch(x), strict=True):
        baseline, expected_values = oracle.compute_tree_shap(
            arrays, score_weights, field_indexes, row
        )
        assert explainer.baseline == pytest.approx(baseline)
        np.testing.assert_allclose(values, expected_values, rtol=0, atol=1e-5)
        assert explainer.explain_row(row.tolist()) == values.tolist()


def test_tree_shap_sums_to_score_at_max_depth():
    rng = np.random.default_rng(0)
    arrays = make_forest(rng, [5] * 60, [129, 129], is_chain=True)
    explainer = create_tree_shap(arrays, [1.0], list(range(60)))
    x = make_tree_rows(rng, arrays, 20)
    scores = explainer.baseline + explainer.explain_batch(x).sum(1)
    np.testing.assert_allclose(scores, load_forest(arrays).score_batch(x)[:, 0], rtol=0, atol=1e-4)


def test_tree_shap_is_batch_invariant():
    rng = np.random.default_rng(0)
    arrays = make_forest(rng, [5] * 6, [7], is_chain=True)
    explainer = create_tree_shap(arrays, [1.0], list(range(6)))
    assert_batch_invariant(explainer.explain_batch, make_tree_rows(rng, arrays))


@pytest.mark.parametrize(
    ("field_indexes", "marginal_count"), [([0, 0], 64), ([0, 1, 1], 9), ([0, 1, 2], 4)]
)
@pytest.mark.parametrize("seed", range(3))
def test_tree_lime_matches_enumeration(field_indexes, marginal_count, seed):
    rng = np.random.default_rng(seed)
    field_count = max(field_indexes) + 1
    arrays = make_forest(rng, [6, 300, 6][: len(field_indexes)], [1, 12, 20], 2)
    score_weights = [1.0, -0.5]
    row, *marginals = make_tree_rows(rng, arrays, 1 + marginal_count)
    marginals = np.array(marginals)
    is_match = rng.random((field_count, marginal_count)) < 0.4
    is_match[:, 0] = False
    is_match[0] &= seed > 0
    probabilities = rng.uniform(0.1, 0.9, field_count)

    @cache
    def score_row(mixed_row):
        return tree_oracle.score_row(arrays, mixed_row) @ score_weights

    def compute_expectation(probabilities):
        return oracle.compute_lime_expectation(
            score_row, field_indexes, row, marginals, is_match, probabilities
        )

    kernel = TreeLimeKernel(load_forest(arrays), score_weights, field_indexes, marginals)
    masks = [sum(1 << index for index in np.flatnonzero(item).tolist()) for item in is_match]
    score, gradients = kernel.explain_row(row.tolist(), masks, probabilities.tolist())
    expected_score = compute_expectation(probabilities)
    assert score == pytest.approx(expected_score)
    # The expectation is linear in each probability, so a finite difference is exact.
    expected_gradients = [
        compute_expectation(probabilities + step) - expected_score for step in np.eye(field_count)
    ]
    assert gradients == pytest.approx(expected_gradients, abs=1e-9)


@pytest.mark.parametrize("pair_count", [0, 1, 31, 33, 64, 65, 130])
@pytest.mark.parametrize("model_type", ["trees", "net", "one-layer net"])
def test_coalition_scorer_matches_full_rows(model_type, pair_count):
    rng = np.random.default_rng(pair_count)
    fields = (*NET_FIELDS, LOCATION)
    field_indexes = map_columns_to_fields(fields)
    if model_type == "trees":
        arrays = make_forest(rng, [5] * len(field_indexes), [9] * 5, 3)
        model = load_forest(arrays)
        x = make_tree_rows(rng, arrays, 6)
    else:
        arrays = make_net(rng, fields, [19, 7, 3] if model_type == "net" else [3], 5)
        model = load_net(arrays, fields)
        x = make_net_rows(rng, arrays, 6)
    head = make_head("softmax", 3, [0, 2])
    masks = rng.random((2, pair_count, len(fields))) < 0.5
    solver = rng.normal(size=(2, 2, pair_count, len(fields)))
    scorer = CoalitionScorer(model, head, field_indexes, x[1:], masks, np.moveaxis(solver, -1, 0))

    def compute_risks(rows):
        return head.convert_scores_to_risk(model.score_batch(rows))

    expected_values = oracle.regress_coalitions(
        compute_risks, field_indexes, x[0], x[1:], masks, solver
    )
    assert scorer.regress_row(x[0].tolist()) == pytest.approx(expected_values, abs=1e-4)
