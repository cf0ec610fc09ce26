import math
from types import SimpleNamespace

import numpy as np
import pytest

from device.core.assertions import assert_batch_invariant
from device.core.factories import (
    LOCATION,
    MAX_ROWS,
    NET_FIELDS,
    load_forest,
    load_net,
    make_forest,
    make_head,
    make_net,
)
from device.core.oracles import heads as head_oracle
from device.core.oracles import search as oracle
from pocketcare.core.branch_and_bound import BranchAndBound
from pocketcare.core.distance import DistanceKernel
from pocketcare.core.enumeration import enumerate_states
from pocketcare.core.local_search import LocalSearch
from pocketcare.core.moves import MoveTable
from pocketcare.core.problem import SearchProblem
from pocketcare.core.tree_variants import TreeVariants
from pocketcare.core.variants import NetVariants, Variants
from pocketcare.counterfactuals.solver import Solver

COLUMN_COUNT = 7
UNLIMITED_WORK = 1 << 28
# Targets are at least this far from every score, so that rounding cannot change a result.
SCORE_TOLERANCE = 1e-4
TREE_TYPES = ["boosted trees", "large trees", "forest"]
MODEL_TYPES = [*TREE_TYPES, "multiclass trees", "net", "multiclass net", "full rows"]


def make_feature(rng, column, values):
    can_increase, can_decrease = [(True, True), (True, True), (True, False), (False, True)][
        rng.integers(4)
    ]
    return SimpleNamespace(
        column=column,
        moves=[(value, can_increase, can_decrease, True) for value in sorted(values)],
        can_prune_dominated=rng.random() < 0.7,
        min_change=0.01,
        max_change=rng.choice([1.5, math.inf]),
        unit_cost=rng.uniform(0.5, 2),
        max_cost=rng.choice([0.7, math.inf, math.inf]),
    )


def make_model(rng, model_type):
    """Return a model, a head, a subclass of `Variants`, and the thresholds or knots by column."""
    is_multiclass = model_type.startswith("multiclass")
    head = make_head("softmax", 3, [2], [0]) if is_multiclass else make_head(bad=[rng.integers(2)])
    if model_type.endswith("net"):
        fields = (*NET_FIELDS, LOCATION)
        arrays = make_net(rng, fields, [19, head.score_count], 4)
        knots = np.split(arrays["knots"], arrays["knot_starts"][1:-1])
        return load_net(arrays, fields), head, NetVariants, knots
    leaf_counts = [400, 1, 150] if model_type == "large trees" else rng.integers(1, 16, 11)
    if model_type == "forest":
        head = make_head("identity")
    arrays = make_forest(rng, [6, 300, 9, 0, 20, 3, 3], leaf_counts, head.score_count)
    arrays["values"] *= 0.3
    if model_type == "forest":
        arrays["values"] = rng.dirichlet([1, 1], len(arrays["values"])) / len(leaf_counts)
        arrays["bias"][:] = 0
    thresholds = np.split(arrays["cuts"], arrays["cut_starts"][1:-1])
    variants_type = Variants if model_type == "full rows" else TreeVariants
    return load_forest(arrays), head, variants_type, thresholds


class SearchCase:
    """A random problem, and the row, cost and full-row score of each of its feasible states."""

    def __init__(self, model_type, seed, move_counts=(5, 6, 4, 3)):
        rng = self.rng = np.random.default_rng(seed)
        model, self.head, variants_type, thresholds = make_model(rng, model_type)
        features = [
            make_feature(
                rng,
                column,
                rng.choice([*thresholds[column], *rng.normal(size=count)], count, replace=False),
            )
            for column, count in zip([0, 1, 2, 4], move_counts, strict=False)
        ]
        self.problem = SearchProblem(
            variants_type(model, self.head, MoveTable(features, COLUMN_COUNT)),
            None,
            [],
            DistanceKernel([1.0] * COLUMN_COUNT, [math.inf] * COLUMN_COUNT),
            np.empty((0, COLUMN_COUNT)),
            0,
        )
        max_changes = 4 - seed % 3
        # A problem is reused, so the first row must leave no trace.
        for row in rng.normal(0, 0.7, (2, COLUMN_COUNT)).tolist():
            row[5] = math.nan
            self.problem.set_input(row, row)
            self.problem.set_start(row, [], max_changes, False)
        self.states, self.rows, costs = zip(
            *oracle.list_states(features, row, max_changes), strict=True
        )
        self.costs = np.array(costs)
        outputs = self.head.compute_outputs(model.score_batch(self.rows))
        target_classes = [0] if self.head.has_target_classes else []
        self.scores = np.array(
            [
                head_oracle.compute_objective(item, self.head.adverse_classes, target_classes, 0.5)
                for item in outputs
            ]
        )
        self.search = LocalSearch(self.problem)

    def list_targets(self, scores, max_count):
        """Return target scores between `scores`, and one that is below them all."""
        scores = np.sort(scores)
        midpoints = (scores[1:] + scores[:-1])[np.diff(scores) > 2 * SCORE_TOLERANCE] / 2
        return [scores[0] - 1, *midpoints[:1], *self.rng.permutation(midpoints)[:max_count]]

    def start_search(self, target_score):
        self.search.reset_lowest_state()
        self.search.start(target_score)

    def assert_optimal(self, target_score, state_mask=True):
        """Assert that the search has the best of the states in `state_mask`."""
        search = self.search
        costs = self.costs[state_mask & (self.scores < target_score)]
        assert search.best_cost == pytest.approx(costs.min(initial=math.inf))
        if len(costs):
            index = self.states.index(search.best_state)
            assert self.scores[index] < target_score
            assert self.costs[index] == pytest.approx(search.best_cost)
        else:
            lowest_score = pytest.approx(self.scores[state_mask].min(), abs=SCORE_TOLERANCE)
            assert search.lowest_score == lowest_score
            assert self.scores[self.states.index(search.lowest_state)] == lowest_score


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_state_rows_and_scores_match_full_rows(model_type):
    case = SearchCase(model_type, 0)
    np.testing.assert_array_equal(list(map(case.problem.to_row, case.states)), case.rows)
    scores = list(map(case.problem.score_state, case.states))
    np.testing.assert_allclose(scores, case.scores, rtol=0, atol=1e-5)


@pytest.mark.parametrize("move_counts", [(5, 6, 4, 3), (2, 70)], ids=["4 features", "3 chunks"])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_neighbor_scores_match_full_rows(model_type, seed, move_counts):
    case = SearchCase(model_type, seed, move_counts)
    states = np.array(case.states)
    for index in [0, *case.rng.integers(len(states), size=4)]:
        is_neighbor = (states != states[index]).sum(1) <= 1
        # Every search starts by considering the no-op state.
        is_neighbor[0] = True
        for target_score in case.list_targets(case.scores[is_neighbor], 8):
            case.start_search(target_score)
            case.search.expand_neighbors([case.states[index]])
            case.assert_optimal(target_score, is_neighbor)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("model_type", TREE_TYPES)
def test_branch_and_bound_matches_brute_force(model_type, seed):
    case = SearchCase(model_type, seed)
    solver = BranchAndBound(case.search, case.head.risk_weights, case.head.link == "logistic")
    for target_score in case.list_targets(case.scores[case.scores <= case.scores[0]], 10):
        case.start_search(target_score)
        # A known solution limits the budget, and so the leaves that are reachable.
        if case.rng.random() < 0.5:
            case.search.expand_neighbors([case.states[case.scores.argmin()]])
        assert solver.run(case.rng.permutation(4).tolist(), case.states[0], UNLIMITED_WORK)
        case.assert_optimal(target_score)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("model_type", TREE_TYPES)
def test_branch_and_bound_with_held_features_matches_brute_force(model_type, seed):
    case = SearchCase(model_type, seed)
    solver = BranchAndBound(case.search, case.head.risk_weights, case.head.link == "logistic")
    states = np.array(case.states)
    for index in case.rng.integers(len(states), size=4):
        features = case.rng.permutation(4)
        is_held = (states == states[index])[:, features[2:]].all(1)
        is_held[0] = True
        for target_score in case.list_targets(case.scores[is_held], 4):
            case.start_search(target_score)
            assert solver.run(features[:2].tolist(), case.states[index], UNLIMITED_WORK)
            case.assert_optimal(target_score, is_held)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_enumeration_matches_brute_force(model_type, seed):
    case = SearchCase(model_type, seed)
    for target_score in case.list_targets(case.scores, 5):
        case.start_search(target_score)
        assert enumerate_states(case.search, UNLIMITED_WORK)
        case.assert_optimal(target_score)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_solver_options_are_valid_and_optimal_if_proved(model_type, seed):
    case = SearchCase(model_type, seed)
    solver = Solver(case.problem, case.head, False)
    for target_score in case.list_targets(case.scores[case.scores <= case.scores[0]], 5):
        solver.search.reset_lowest_state()
        states, is_proved = solver.find_options(target_score, 3)
        indexes = list(map(case.states.index, states))
        assert all(case.scores[indexes] < target_score)
        if is_proved:
            min_cost = case.costs[case.scores < target_score].min(initial=math.inf)
            assert (case.costs[indexes[0]] if states else math.inf) == pytest.approx(min_cost)


def test_distances_match_oracle():
    rng = np.random.default_rng(0)
    limits = ([0.5, 1.0, 3.0], [math.inf, 1.0, 2.0])
    x = rng.choice([0, 1, 2.5, -7, np.nan], (MAX_ROWS, 3))
    kernel = DistanceKernel(*limits)
    expected_distances = [[oracle.measure_distance(*limits, a, b) for b in x[:20]] for a in x]
    assert kernel.compute_pairwise_distances(x, x[:20]).tolist() == expected_distances
    assert_batch_invariant(lambda rows: kernel.compute_pairwise_distances(rows, x[:3]), x)
    assert_batch_invariant(lambda rows: kernel.compute_pairwise_distances(x[:3], rows).T, x)
