"""Find the leaves that a row can reach with moves that cost less than a bound.

The features that have an affordable move are the steps of a branch and bound.
"""

from __future__ import annotations

from collections.abc import Sequence

from cython import Py_ssize_t, bint, cast, declare, p_double, p_int, pointer, schar, sizeof
from cython.cimports.libc.math import INFINITY
from cython.cimports.pocketcare.core.memory import Arena
from cython.cimports.pocketcare.core.moves import MoveTable
from cython.cimports.pocketcare.core.structs import ReachableSplit, ReachableTree
from cython.cimports.pocketcare.core.tree_variants import TreeVariants

_MAX_TREE_LEAVES = declare(Py_ssize_t, 1024)
_MAX_LEAVES = declare(Py_ssize_t, 1 << 14)
_MAX_LEAF_COSTS = declare(Py_ssize_t, 1 << 20)


class ReachableLeaves:
    """The reachable leaves of the trees of `variants`, valued by `score_weights`.

    `trees` has those with several such leaves, and `constant` sums the others and the bias.
    """

    variants: TreeVariants
    table: MoveTable
    max_leaves: Py_ssize_t
    step_count: Py_ssize_t
    tree_count: Py_ssize_t
    constant: float
    step_features: p_int
    # Each feature's step, or -1.
    feature_steps: p_int
    trees: pointer[ReachableTree]
    splits: pointer[ReachableSplit]
    leaf_values: p_double
    # [leaves, steps]: a lower bound on the cost of each step's move.
    leaf_costs: p_double
    _arena: Arena
    _forest_values: p_double
    _leaf_count: Py_ssize_t
    _split_count: Py_ssize_t
    _max_leaf_count: Py_ssize_t
    _last_step: Py_ssize_t
    _cost_bound: float
    _costs: p_double
    _path_costs: p_double
    # Per move: the least cost among the feature's moves up to it, and from it.
    _prefix_costs: p_double
    _suffix_costs: p_double

    def __init__(self, variants: TreeVariants, score_weights: Sequence[float]) -> None:
        self.variants = variants
        table = self.table = variants.table
        arena = self._arena = Arena()
        forest = variants.forest
        max_leaves = min(
            forest.leaf_count, _MAX_LEAVES, _MAX_LEAF_COSTS // max(table.feature_count, 1)
        )
        self.max_leaves = max_leaves
        self._forest_values = forest.weigh_leaves(arena, score_weights)
        self.step_features = arena.allocate_ints(table.feature_count)
        self.feature_steps = arena.allocate_ints(table.feature_count)
        self.trees = cast(pointer[ReachableTree], arena.allocate(max_leaves, sizeof(ReachableTree)))
        self.splits = cast(
            pointer[ReachableSplit], arena.allocate(max_leaves, sizeof(ReachableSplit))
        )
        self.leaf_values = arena.allocate_doubles(max_leaves)
        self.leaf_costs = arena.allocate_doubles(max_leaves * table.feature_count)
        self._path_costs = arena.allocate_doubles(table.feature_count)
        self._prefix_costs = arena.allocate_doubles(table.move_count + 1)
        self._suffix_costs = arena.allocate_doubles(table.move_count + 1)

    def collect(
        self,
        base_state: p_int,
        features: p_int,
        feature_count: Py_ssize_t,
        costs: p_double,
        cost_bound: float,
        leaf_limit: Py_ssize_t,
    ) -> bint:
        """Collect the leaves that moves of `features`, with `costs`, can reach from `base_state`.

        Return False if there are more than `leaf_limit`, or than fit.
        """
        self.variants.encode_state(base_state)
        self._costs = costs
        self._cost_bound = cost_bound
        self._select_steps(features, feature_count)
        self.constant = self._forest_values[self.variants.forest.leaf_count]
        self.tree_count = self._leaf_count = self._split_count = 0
        for root in range(self.variants.forest.tree_count):
            tree = ReachableTree(self._leaf_count, 0, self._split_count, 0, 0)
            self._last_step = 0
            self._max_leaf_count = min(
                leaf_limit, self.max_leaves, self._leaf_count + _MAX_TREE_LEAVES
            )
            if not self._visit_node(root, 0):
                return False
            tree.leaf_count = self._leaf_count - tree.first_leaf
            tree.stop_split = self._split_count
            tree.last_step = self._last_step
            if tree.leaf_count == 1:
                self._leaf_count -= 1
                self.constant += self.leaf_values[self._leaf_count]
            else:
                self.trees[self.tree_count] = tree
                self.tree_count += 1
        return True

    def _select_steps(self, features: p_int, feature_count: Py_ssize_t) -> None:
        self.step_count = 0
        for index in range(self.table.feature_count):
            self.feature_steps[index] = -1
        for position in range(feature_count):
            index = features[position]
            feature = self.table.features[index]
            minimum: float = INFINITY
            self._prefix_costs[feature.first_move] = minimum
            for move in range(feature.first_move + 1, feature.stop_move):
                minimum = min(minimum, self._costs[move])
                self._prefix_costs[move] = minimum
            minimum = INFINITY
            # This index is the next feature's no-op, which has no suffix of its own.
            self._suffix_costs[feature.stop_move] = minimum
            for move in range(feature.stop_move - 1, feature.first_move, -1):
                minimum = min(minimum, self._costs[move])
                self._suffix_costs[move] = minimum
            if minimum < self._cost_bound:
                self.feature_steps[index] = self.step_count
                self.step_features[self.step_count] = index
                self._path_costs[self.step_count] = 0
                self.step_count += 1

    def _visit_node(self, index: Py_ssize_t, cost: float) -> bint:
        """Add the leaves below node `index`, which costs at least `cost` to reach, in preorder."""
        while True:
            node = self.variants.nodes[index]
            if node.child == index:
                return self._add_leaf(index)
            is_right: bint = self.variants.state_codes[node.test >> 8] > cast(schar, node.test)
            step = self.feature_steps[node.feature] if node.feature >= 0 else -1
            if step >= 0:
                paid = self._path_costs[step]
                price = max(paid, self._get_crossing_cost(index, is_right))
                if cost - paid + price < self._cost_bound:
                    break
            index = node.child + is_right
        # The row's own side comes first.
        split = ReachableSplit(index, self._leaf_count, 0, 0)
        if not self._visit_node(node.child + is_right, cost):
            return False
        split.middle = self._leaf_count
        self._path_costs[step] = price
        if not self._visit_node(node.child + 1 - is_right, cost - paid + price):
            return False
        self._path_costs[step] = paid
        split.stop = self._leaf_count
        self.splits[self._split_count] = split
        self._split_count += 1
        self._last_step = max(self._last_step, step)
        return True

    def _get_crossing_cost(self, index: Py_ssize_t, is_right: bint) -> float:
        """Return the least cost of a move that leaves the side `is_right` of the split `index`."""
        node = self.variants.nodes[index]
        if node.first_right_move >= 0:
            if is_right:
                return self._prefix_costs[node.first_right_move - 1]
            return self._suffix_costs[node.first_right_move]
        feature = self.table.features[node.feature]
        minimum: float = INFINITY
        for move in range(feature.first_move + 1, feature.stop_move):
            if self._costs[move] < minimum and self.variants.is_right_move(index, move) != is_right:
                minimum = self._costs[move]
        return minimum

    def _add_leaf(self, index: Py_ssize_t) -> bint:
        if self._leaf_count >= self._max_leaf_count:
            return False
        self.leaf_values[self._leaf_count] = self._forest_values[self.variants.forest.leaves[index]]
        costs = self.leaf_costs + self._leaf_count * self.step_count
        for step in range(self.step_count):
            costs[step] = self._path_costs[step]
        self._leaf_count += 1
        return True
