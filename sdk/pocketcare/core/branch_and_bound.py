"""Search a tree ensemble exactly, assigning one feature at a time, depth first.

The unassigned features can reach only the leaves that fit the remaining budget, so each tree's lowest
such leaf gives a lower bound on the score. A move is also pruned as dominated if no such leaf gives
it a lower value than the next shorter move.
"""

from __future__ import annotations

from collections.abc import Sequence

import cython
from cython import Py_ssize_t, address, bint, cast, p_ulonglong
from cython.cimports.libc.math import INFINITY, exp
from cython.cimports.libc.string import memset
from cython.cimports.pocketcare.core.leaf_masks import LeafMasks
from cython.cimports.pocketcare.core.local_search import LocalSearch
from cython.cimports.pocketcare.core.memory import Arena
from cython.cimports.pocketcare.core.reachability import ReachableLeaves
from cython.cimports.pocketcare.core.tree_variants import TreeVariants

# Building the masks for a leaf takes about as long as this much work in the search.
_WORK_PER_LEAF = 64
_MIN_LEAF_LIMIT = 2048


class BranchAndBound:
    """Improve on the best state of `search`, whose model must be trees.

    `score_weights` maps their scores to the log-odds if `is_log_odds`, and otherwise to the risk.
    """

    _search: LocalSearch
    _leaves: ReachableLeaves
    _masks: LeafMasks
    _is_log_odds: bint
    _arena: Arena
    # [steps + 1, words]: the leaves that the moves before each step allow.
    _settled: p_ulonglong
    _cutoff: float
    # The cost of the moves that are not branched on, and the bound on that of the others.
    _base_cost: float
    _max_cost: float
    _remaining_work: Py_ssize_t

    def __init__(
        self, search: LocalSearch, score_weights: Sequence[float], is_log_odds: bint
    ) -> None:
        self._search = search
        variants = cast(TreeVariants, search.problem.variants, typecheck=True)
        self._leaves = ReachableLeaves(variants, score_weights)
        self._masks = LeafMasks(self._leaves)
        self._is_log_odds = is_log_odds
        self._arena = Arena()
        self._settled = cast(
            p_ulonglong,
            self._arena.allocate(search.table.feature_count + 1, 8 * max(self._masks.max_words, 1)),
        )

    def run(
        self, feature_order: Sequence[int], base_state: Sequence[int], max_work: Py_ssize_t
    ) -> bool:
        """Branch on the features in `feature_order`, with the others' moves from `base_state`.

        Return whether the search ended within `max_work`, which counts mask words.
        """
        search = self._search
        count: Py_ssize_t = len(feature_order)
        if len(set(feature_order)) != count:
            raise ValueError("feature_order must not repeat a feature")
        arena = Arena()
        order = arena.copy_indexes(feature_order, count, search.table.feature_count)
        state = search.state
        search.read_state(base_state, state)
        for index in range(count):
            state[order[index]] = search.table.features[order[index]].first_move
        self._remaining_work = max_work
        leaf_limit: Py_ssize_t = max(_MIN_LEAF_LIMIT, max_work // _WORK_PER_LEAF)
        with cython.nogil:
            self._base_cost = search.sum_costs(state)
            self._max_cost = self._sum_max_costs() + 1e-6
            self._update_cutoff()
            is_built: bint = self._max_cost <= 0 or (
                self._leaves.collect(state, order, count, search.costs, self._max_cost, leaf_limit)
                and self._masks.build(search.costs, self._max_cost)
            )
            if is_built and self._max_cost > 0:
                memset(self._settled, 255, 8 * self._masks.word_count)
                self._branch(0, 0, search.table.count_changes(state), self._leaves.constant)
        return is_built and self._remaining_work >= 0

    def _sum_max_costs(self) -> float:
        total = 0.0
        for index in range(self._search.table.feature_count):
            feature = self._search.table.features[index]
            maximum = 0.0
            for move in range(feature.first_move, feature.stop_move):
                if self._search.costs[move] < INFINITY:
                    maximum = max(maximum, self._search.costs[move])
            total += maximum
        return total

    def _update_cutoff(self) -> None:
        cutoff = self._search.get_score_cutoff()
        self._cutoff = cutoff if self._is_log_odds else 1 / (1 + exp(-cutoff))
        self._max_cost = min(self._max_cost, self._search.get_cost_bound() - self._base_cost)

    def _branch(
        self, step: Py_ssize_t, cost: float, change_count: Py_ssize_t, value: float
    ) -> None:
        """Try each move at `step`. The earlier moves have `cost`, and the trees they decide `value`."""
        state = self._search.state
        if step == self._leaves.step_count:
            score = 0.0
            self._search.problem.variants.score_states(state, 1, address(score))
            self._search.consider_exhaustively(state, self._base_cost + cost, score)
            self._remaining_work -= 4 * self._leaves.variants.forest.tree_count
            self._update_cutoff()
            return
        word_count = self._masks.word_count
        settled = self._settled + step * word_count
        start = self._masks.step_words[step]
        middle = self._masks.step_words[step + 1]
        feature = self._leaves.step_features[step]
        can_prune: bint = self._search.table.features[feature].can_prune_dominated
        noop = self._masks.step_branches[step]
        can_change: bint = change_count < self._search.problem.max_changes
        for index in range(noop, self._masks.step_branches[step + 1] if can_change else noop + 1):
            new_cost = cost + self._masks.branches[index].cost
            if not new_cost < self._max_cost or self._remaining_work < 0:
                continue
            budget = self._masks.get_budget_masks(step, self._max_cost - new_cost)
            self._remaining_work -= 4
            if can_prune and index != noop and self._masks.is_dominated(index, settled, budget):
                continue
            self._remaining_work -= word_count - start
            chosen = self._masks.branch_masks + index * word_count
            new_value = value + self._masks.sum_lowest_values(
                start, middle, settled, chosen, budget
            )
            bound = new_value + self._masks.sum_lowest_values(
                middle, word_count, settled, chosen, budget
            )
            if bound < self._cutoff:
                for word in range(middle, word_count):
                    settled[word_count + word] = settled[word] & chosen[word]
                state[feature] = self._masks.branches[index].move
                self._branch(step + 1, new_cost, change_count + (index != noop), new_value)
        state[feature] = self._masks.branches[noop].move
