"""Bitmasks of the reachable leaves, with each tree's leaves in ascending order of value.

A tree has one or more 64-bit words. The AND of one mask per step leaves one bit in each tree, as in
QuickScorer (Lucchese et al., 2015). Trees are ordered by the last step that they depend on.
"""

from __future__ import annotations

import cython
from cython import (
    Py_ssize_t,
    bint,
    cast,
    declare,
    p_double,
    p_int,
    p_ulonglong,
    pointer,
    sizeof,
    ulonglong,
)
from cython.cimports.libc.string import memset
from cython.cimports.pocketcare.core.builtins import count_trailing_zeros
from cython.cimports.pocketcare.core.memory import Arena
from cython.cimports.pocketcare.core.reachability import ReachableLeaves
from cython.cimports.pocketcare.core.structs import BUDGET_LEVELS, Branch, ReachableTree

_MAX_TABLE_WORDS = declare(Py_ssize_t, 1 << 20)


class LeafMasks:
    leaves: ReachableLeaves
    max_words: Py_ssize_t
    word_count: Py_ssize_t
    # Each step's branches, and the trees that end at it, begin at these indexes.
    step_branches: p_int
    step_words: p_int
    branches: pointer[Branch]
    # [branches, words]: the leaves that each move allows.
    branch_masks: p_ulonglong
    _arena: Arena
    _capacity: Py_ssize_t
    _level_scale: float
    # [steps, levels, words]: the leaves that the later steps can reach within a budget.
    _budget_masks: p_ulonglong
    _changed_words: p_int
    # Per word: the end of its tree, and the value of each of its bits.
    _tree_stops: p_int
    _values: p_double
    _has_long_tree: bint
    _ranks: p_int
    _prefix_masks: p_ulonglong

    def __init__(self, leaves: ReachableLeaves) -> None:
        self.leaves = leaves
        table = leaves.table
        arena = self._arena = Arena()
        # A tree has at least two leaves, and 64 in each word but its last.
        self.max_words = min(leaves.variants.forest.tree_count, leaves.max_leaves // 2)
        self.max_words += leaves.max_leaves // 64
        row_count = max(table.move_count, table.feature_count * (BUDGET_LEVELS + 1))
        self._capacity = min(cast(cython.longlong, row_count) * self.max_words, _MAX_TABLE_WORDS)
        self.step_branches = arena.allocate_ints(table.feature_count + 1)
        self.step_words = arena.allocate_ints(table.feature_count + 1)
        self.branches = cast(pointer[Branch], arena.allocate(table.move_count, sizeof(Branch)))
        self.branch_masks = cast(p_ulonglong, arena.allocate(self._capacity, 8))
        self._budget_masks = cast(p_ulonglong, arena.allocate(self._capacity, 8))
        self._changed_words = arena.allocate_ints(self._capacity)
        self._tree_stops = arena.allocate_ints(self.max_words)
        self._values = arena.allocate_doubles(64 * self.max_words)
        self._ranks = arena.allocate_ints(leaves.max_leaves)
        self._prefix_masks = cast(p_ulonglong, arena.allocate(leaves.max_leaves + 1, 8))

    def build(self, costs: p_double, cost_bound: float) -> bint:
        """Build the masks of the collected leaves; return False if they do not fit."""
        step_count = self.leaves.step_count
        branch_count = self._list_branches(costs, cost_bound)
        self.word_count = 0
        for index in range(self.leaves.tree_count):
            self.word_count += (self.leaves.trees[index].leaf_count + 63) // 64
        word_count = self.word_count
        self._has_long_tree = word_count > self.leaves.tree_count
        level_count = step_count * (BUDGET_LEVELS + 1)
        if cast(cython.longlong, max(branch_count, level_count)) * word_count > self._capacity:
            return False
        self._level_scale = BUDGET_LEVELS / cost_bound
        memset(self.branch_masks, 255, 8 * branch_count * word_count)
        memset(self._budget_masks, 0, 8 * level_count * word_count)
        word: Py_ssize_t = 0
        for step in range(step_count):
            self.step_words[step] = word
            for index in range(self.leaves.tree_count):
                if self.leaves.trees[index].last_step == step:
                    word = self._add_tree(self.leaves.trees + index, word)
        self.step_words[step_count] = word
        for step in range(step_count):
            masks = self._budget_masks + step * (BUDGET_LEVELS + 1) * word_count
            for _ in range(BUDGET_LEVELS):
                for index in range(self.step_words[step], word_count):
                    masks[word_count + index] |= masks[index]
                masks += word_count
        self._list_changed_words()
        return True

    def _list_branches(self, costs: p_double, cost_bound: float) -> Py_ssize_t:
        """List each step's no-op, then its affordable moves outward in each direction."""
        count: Py_ssize_t = 0
        for step in range(self.leaves.step_count):
            feature = self.leaves.table.features[self.leaves.step_features[step]]
            current_value = self.leaves.variants.row[feature.column]
            noop = self.step_branches[step] = count
            self.branches[count] = Branch(0, feature.first_move, -1, 0, 0)
            count += 1
            for is_up in range(2):
                shorter = noop
                for offset in range(1, feature.stop_move - feature.first_move):
                    move = feature.first_move + offset if is_up else feature.stop_move - offset
                    is_above: bint = self.leaves.table.moves[move].value > current_value
                    if costs[move] < cost_bound and is_above == is_up:
                        self.branches[count] = Branch(costs[move], move, shorter, 0, 0)
                        shorter = count
                        count += 1
        self.step_branches[self.leaves.step_count] = count
        return count

    def _add_tree(self, tree: pointer[ReachableTree], first_word: Py_ssize_t) -> Py_ssize_t:
        """Add `tree` from `first_word`, and return the end of its words."""
        values = self.leaves.leaf_values + tree.first_leaf
        stop_word = first_word + (tree.leaf_count + 63) // 64
        for leaf in range(tree.leaf_count):
            rank: Py_ssize_t = 0
            for other in range(leaf):
                rank += not values[other] > values[leaf]
            for other in range(leaf + 1, tree.leaf_count):
                rank += values[other] < values[leaf]
            self._ranks[leaf] = rank
            self._values[64 * first_word + rank] = values[leaf]
            self._add_leaf_budgets(
                tree, leaf, first_word + rank // 64, cast(ulonglong, 1) << rank % 64
            )
        for word in range(first_word, stop_word):
            self._tree_stops[word] = stop_word
            prefixes = self._prefix_masks
            for leaf in range(tree.leaf_count):
                is_here: ulonglong = first_word + self._ranks[leaf] // 64 == word
                prefixes[leaf + 1] = prefixes[leaf] | is_here << self._ranks[leaf] % 64
            for index in range(tree.first_split, tree.stop_split):
                split = self.leaves.splits[index]
                middle = prefixes[split.middle - tree.first_leaf]
                own_side = middle ^ prefixes[split.start - tree.first_leaf]
                other_side = middle ^ prefixes[split.stop - tree.first_leaf]
                self._add_split(split.node, word, own_side, other_side)
        return stop_word

    def _add_leaf_budgets(
        self, tree: pointer[ReachableTree], leaf: Py_ssize_t, word: Py_ssize_t, bit: ulonglong
    ) -> None:
        """Set `bit` at the lowest budget level with which the later steps can reach `leaf`."""
        costs = self.leaves.leaf_costs + (tree.first_leaf + leaf) * self.leaves.step_count
        later_cost = 0.0
        for step in range(tree.last_step, -1, -1):
            self.get_budget_masks(step, later_cost)[word] |= bit
            later_cost += costs[step]

    def _add_split(
        self, index: Py_ssize_t, word: Py_ssize_t, own_side: ulonglong, other_side: ulonglong
    ) -> None:
        """Remove from each branch of the split at node `index` the side that it does not take."""
        node = self.leaves.variants.nodes[index]
        step = self.leaves.feature_steps[node.feature]
        is_own_right: bint = self.leaves.variants.state_codes[node.test >> 8] > cast(
            cython.schar, node.test
        )
        word_count = self.word_count
        masks = self.branch_masks + word
        masks[self.step_branches[step] * word_count] &= ~other_side
        for branch in range(self.step_branches[step] + 1, self.step_branches[step + 1]):
            move = self.branches[branch].move
            is_right: bint = move >= node.first_right_move
            if node.first_right_move < 0:
                is_right = self.leaves.variants.is_right_move(index, move)
            masks[branch * word_count] &= ~(other_side if is_right == is_own_right else own_side)

    def _list_changed_words(self) -> None:
        count: Py_ssize_t = 0
        for step in range(self.leaves.step_count):
            for index in range(self.step_branches[step] + 1, self.step_branches[step + 1]):
                branch = self.branches + index
                masks = self.branch_masks + index * self.word_count
                shorter_masks = self.branch_masks + branch.shorter * self.word_count
                branch.first_change = count
                for word in range(self.step_words[step], self.word_count):
                    self._changed_words[count] = word
                    count += masks[word] != shorter_masks[word]
                branch.stop_change = count

    def get_budget_masks(self, step: Py_ssize_t, budget: float) -> p_ulonglong:
        """Return masks that include the leaves that the steps after `step` reach within `budget`."""
        position = budget * self._level_scale
        level = cast(Py_ssize_t, position) if 0 <= position < BUDGET_LEVELS else BUDGET_LEVELS
        return self._budget_masks + (step * (BUDGET_LEVELS + 1) + level) * self.word_count

    def is_dominated(self, index: Py_ssize_t, settled: p_ulonglong, budget: p_ulonglong) -> bint:
        """Return whether no tree can have a lower value with branch `index` than with its shorter one.

        Only the leaves in both `settled` and `budget` count.
        """
        branch = self.branches[index]
        masks = self.branch_masks + index * self.word_count
        shorter_masks = self.branch_masks + branch.shorter * self.word_count
        for change in range(branch.first_change, branch.stop_change):
            word = self._changed_words[change]
            reachable = settled[word] & budget[word]
            gained = reachable & masks[word] & ~shorter_masks[word]
            lost = reachable & shorter_masks[word] & ~masks[word]
            # The XOR has the bits up to the lowest gained leaf.
            if gained and (self._has_long_tree or lost > gained ^ (gained - 1)):
                return False
        return True

    def sum_lowest_values(
        self,
        start: Py_ssize_t,
        stop: Py_ssize_t,
        settled: p_ulonglong,
        chosen: p_ulonglong,
        budget: p_ulonglong,
    ) -> float:
        """Sum each tree's lowest value in all three masks, over the words from `start` to `stop`.

        The leaf that the row reaches with no later change is always in the masks.
        """
        last_bit = cast(ulonglong, 1) << 63
        values = self._values
        total = 0.0
        if not self._has_long_tree:
            other_total = 0.0
            for word in range(start, stop):
                mask = settled[word] & chosen[word] & budget[word] | last_bit
                # Two alternating sums halve the latency of the additions.
                total, other_total = (
                    other_total + values[64 * word + count_trailing_zeros(mask)],
                    total,
                )
            return total + other_total
        while start < stop:
            word = start
            start = self._tree_stops[word]
            while word + 1 < start and not settled[word] & chosen[word] & budget[word]:
                word += 1
            mask = settled[word] & chosen[word] & budget[word] | last_bit
            total += values[64 * word + count_trailing_zeros(mask)]
        return total
