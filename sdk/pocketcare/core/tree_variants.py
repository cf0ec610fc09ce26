"""Score all neighbors of a state in one walk of the trees.

A sweep varies one feature over a range of moves. It shares the state's path, and diverges only at
splits on its own feature. Each leaf that it reaches changes the scores of a run of moves, so running
sums of those changes give every move's scores.
"""

from __future__ import annotations

import cython
from cython import Py_ssize_t, bint, cast, declare, p_double, p_int, p_schar, pointer, schar, sizeof
from cython.cimports.libc.string import memset
from cython.cimports.pocketcare.core.forest import Forest
from cython.cimports.pocketcare.core.heads import HeadKernel
from cython.cimports.pocketcare.core.moves import MoveTable
from cython.cimports.pocketcare.core.structs import MAX_OUTPUTS, MAX_TREE_DEPTH, SweepNode
from cython.cimports.pocketcare.core.trees import TreeEnsembleModel
from cython.cimports.pocketcare.core.variants import Variants

# The traversal steps for one row of a small model.
_REFERENCE_STEPS = 500


class TreeVariants(Variants):
    forest: Forest
    nodes: pointer[SweepNode]
    state_codes: p_schar
    # Per move: itself, or for a no-op, a move in the same bin if there is one.
    _sweep_moves: p_int
    _trees: TreeEnsembleModel
    _move_bins: p_int
    # Per feature: the range of its sweep, and the last tree in which it diverged, plus 1.
    _first_moves: p_int
    _last_moves: p_int
    _last_trees: p_int
    # [moves + 1, scores]: the differences between the changes of consecutive moves.
    _changes: p_double

    def __init__(self, trees: TreeEnsembleModel, head: HeadKernel, table: MoveTable) -> None:
        super().__init__(trees, head, table)
        self._trees = trees
        forest = self.forest = trees.forest
        arena = self.arena
        self.relative_cost += (
            sum([forest.depths[t] for t in range(forest.tree_count)]) // _REFERENCE_STEPS
        )
        self.state_codes = cast(p_schar, arena.allocate(forest.code_count, 1))
        self._first_moves = arena.allocate_ints(table.feature_count)
        self._last_moves = arena.allocate_ints(table.feature_count)
        self._last_trees = arena.allocate_ints(table.feature_count)
        self._changes = arena.allocate_doubles((table.move_count + 1) * forest.score_count)
        self._sweep_moves = arena.copy_ints(list(range(table.move_count)), table.move_count)
        self._move_bins = arena.allocate_ints(table.move_count)
        for move in range(table.move_count):
            column = table.features[table.moves[move].feature].column
            value = cython.address(table.moves[move].value)
            forest.binner.compute_bins(column, value, 1, self._move_bins + move)
        column_features = arena.copy_ints([-1] * table.column_count, table.column_count)
        for feature in range(table.feature_count):
            column_features[table.features[feature].column] = feature
        self.nodes = cast(pointer[SweepNode], arena.allocate(forest.node_count, sizeof(SweepNode)))
        for node in range(forest.node_count):
            self.nodes[node] = SweepNode(
                forest.nodes[node].child, forest.nodes[node].test, -1, forest.leaves[node]
            )
            if forest.leaves[node] < 0 and column_features[forest.get_column(node)] >= 0:
                self._load_split(node, column_features[forest.get_column(node)])

    def _load_split(self, node: Py_ssize_t, feature: Py_ssize_t) -> None:
        self.nodes[node].feature = feature
        if self.forest.codes[self.nodes[node].test >> 8].subset:
            return
        start = self.table.features[feature].first_move + 1
        stop = self.table.features[feature].stop_move
        while start < stop:
            middle = (start + stop) // 2
            if self.forest.is_right_branch(node, self._move_bins[middle]):
                stop = middle
            else:
                start = middle + 1
        self.nodes[node].first_right_move = start

    def load_row(self) -> None:
        for index in range(self.table.feature_count):
            feature = self.table.features[index]
            noop = feature.first_move
            self.forest.binner.compute_bins(
                feature.column, self.row + feature.column, 1, self._move_bins + noop
            )
            self._sweep_moves[noop] = noop
            for move in range(noop + 1, feature.stop_move):
                if self._move_bins[move] == self._move_bins[noop]:
                    self._sweep_moves[noop] = move

    def encode_state(self, state: p_int) -> None:
        """Set `state_codes` to the codes of the row for `state`."""
        self.fill_block(state, self._block, 1)
        self._trees.encode_block(self._block, 1, self.state_codes, 1)

    def is_right_move(self, node: Py_ssize_t, move: Py_ssize_t) -> bint:
        """Return whether `move`, which is not a no-op, goes right at the split `node`."""
        if self.nodes[node].first_right_move >= 0:
            return move >= self.nodes[node].first_right_move
        return self.forest.is_right_branch(node, self._move_bins[move])

    def score_neighbors(
        self, state: p_int, moves: p_int, count: Py_ssize_t, results: p_double
    ) -> None:
        """Score the neighbors of `state` for `moves`."""
        features = self.table.features
        score_count = self.forest.score_count
        for feature in range(self.table.feature_count):
            self._first_moves[feature] = self.table.move_count
            self._last_moves[feature] = -1
            self._last_trees[feature] = 0
        for index in range(count):
            move = self._sweep_moves[moves[index]]
            feature = self.table.moves[move].feature
            if move != features[feature].first_move and moves[index] != state[feature]:
                self._first_moves[feature] = min(self._first_moves[feature], move)
                self._last_moves[feature] = max(self._last_moves[feature], move)
        for feature in range(self.table.feature_count):
            if self._last_moves[feature] >= 0:
                length = self._last_moves[feature] - self._first_moves[feature] + 2
                changes = self._changes + self._first_moves[feature] * score_count
                memset(changes, 0, 8 * length * score_count)
        self.encode_state(state)
        state_scores = declare(cython.double[MAX_OUTPUTS])
        for score in range(score_count):
            state_scores[score] = self.forest.bias[score]
        for tree in range(self.forest.tree_count):
            leaf = self._sweep_tree(tree)
            for score in range(score_count):
                state_scores[score] += self.forest.values[score * self.forest.leaf_count + leaf]
        for feature in range(self.table.feature_count):
            for move in range(self._first_moves[feature], self._last_moves[feature] + 1):
                changes = self._changes + move * score_count
                previous: p_double = changes - score_count
                if move == self._first_moves[feature]:
                    previous = state_scores
                for score in range(score_count):
                    changes[score] += previous[score]
        for index in range(count):
            move = self._sweep_moves[moves[index]]
            feature = self.table.moves[move].feature
            if moves[index] == state[feature]:
                results[index] = self.head.compute_objective(state_scores)
            elif move == features[feature].first_move:
                # This no-op has no position in the sweep.
                Variants.score_neighbors(self, state, moves + index, 1, results + index)
            else:
                results[index] = self.head.compute_objective(self._changes + move * score_count)

    def _sweep_tree(self, tree: Py_ssize_t) -> Py_ssize_t:
        """Add the changes of every sweep in `tree`, and return the state's own leaf."""
        forks = declare(cython.int[MAX_TREE_DEPTH])
        fork_count: Py_ssize_t = 0
        index = tree
        node = self.nodes[index]
        while node.child != index:
            is_right: bint = self.state_codes[node.test >> 8] > cast(schar, node.test)
            if node.feature >= 0:
                diverges: bint = (
                    self._first_moves[node.feature] < node.first_right_move
                    if is_right
                    else self._last_moves[node.feature] >= node.first_right_move
                )
                diverges |= node.first_right_move < 0
                diverges &= self._last_moves[node.feature] >= 0
                diverges &= self._last_trees[node.feature] != tree + 1
                forks[fork_count] = index
                fork_count += diverges
                self._last_trees[node.feature] = (
                    tree + 1 if diverges else self._last_trees[node.feature]
                )
            index = node.child + is_right
            node = self.nodes[index]
        leaf = node.first_right_move
        for fork in range(fork_count):
            feature = self.nodes[forks[fork]].feature
            self._sweep_subtree(
                forks[fork], feature, self._first_moves[feature], self._last_moves[feature], leaf
            )
        return leaf

    def _sweep_subtree(
        self,
        index: Py_ssize_t,
        feature: Py_ssize_t,
        first_move: Py_ssize_t,
        last_move: Py_ssize_t,
        state_leaf: Py_ssize_t,
    ) -> None:
        """Follow a run of moves from node `index`, and add each leaf's change from `state_leaf`."""
        node = self.nodes[index]
        while node.child != index:
            is_right: bint = self.state_codes[node.test >> 8] > cast(schar, node.test)
            if node.feature == feature and node.first_right_move >= 0:
                if first_move < node.first_right_move <= last_move:
                    stop = node.first_right_move
                    self._sweep_subtree(node.child, feature, first_move, stop - 1, state_leaf)
                    first_move = stop
                is_right = first_move >= node.first_right_move
            elif node.feature == feature:
                is_right = self.is_right_move(index, first_move)
                for move in range(first_move + 1, last_move + 1):
                    if self.is_right_move(index, move) != is_right:
                        child = node.child + is_right
                        self._sweep_subtree(child, feature, first_move, move - 1, state_leaf)
                        first_move = move
                        is_right = not is_right
            index = node.child + is_right
            node = self.nodes[index]
        score_count = self.forest.score_count
        for score in range(score_count):
            values = self.forest.values + score * self.forest.leaf_count
            change = values[node.first_right_move] - values[state_leaf]
            self._changes[first_move * score_count + score] += change
            self._changes[(last_move + 1) * score_count + score] -= change
