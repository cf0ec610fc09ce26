"""Score tree ensembles exactly: by traversal for a few rows, and by a node scan for many.

Both find the same leaves and add them in the same order, so their scores are identical.
"""

from __future__ import annotations

from typing import Any

import cython
from cython import (
    Py_ssize_t,
    address,
    bint,
    cast,
    declare,
    p_double,
    p_int,
    p_schar,
    p_uchar,
    p_void,
    schar,
)
from cython.cimports.pocketcare.core.forest import Forest
from cython.cimports.pocketcare.core.memory import Arena, create_array, load_block
from cython.cimports.pocketcare.core.models import DeviceModel
from cython.cimports.pocketcare.core.structs import BLOCK_ROWS, GROUP_LEAVES, GROUP_TREES

# Scanning a split for a whole block takes about as long as this many traversal steps.
_STEPS_PER_SCANNED_SPLIT = declare(Py_ssize_t, 4)
# Shallower trees are traversed to their full depth, since an early exit is mispredicted.
_MIN_EARLY_EXIT_DEPTH = declare(Py_ssize_t, 8)


class TreeEnsembleModel(DeviceModel):
    """Boosted or bagged trees. The scores are the sum of one leaf per tree and the bias."""

    forest: Forest
    # Blocks with at least this many rows are scanned.
    min_scan_rows: Py_ssize_t
    # The indexes of each column's codes start at `_code_starts[column]` in `_column_codes`.
    _code_starts: p_int
    _column_codes: p_int
    _group_depths: p_int

    def __init__(self, forest: Forest) -> None:
        arena = self.arena = Arena()
        self.forest = forest
        self.column_count = forest.binner.column_count
        self.score_count = forest.score_count
        column_codes: list[list[int]] = [[] for _ in range(self.column_count)]
        for code in range(forest.code_count):
            column_codes[forest.codes[code].column].append(code)
        self._code_starts = arena.allocate_ints(self.column_count + 1)
        for column in range(self.column_count):
            self._code_starts[column + 1] = self._code_starts[column] + len(column_codes[column])
        self._column_codes = arena.copy_ints(
            [index for indexes in column_codes for index in indexes], forest.code_count
        )
        self._group_depths = arena.allocate_ints(forest.tree_count // GROUP_TREES)
        step_count: Py_ssize_t = 1
        for tree in range(forest.tree_count):
            group = tree // GROUP_TREES
            self._group_depths[group] = max(self._group_depths[group], forest.depths[tree])
            step_count += forest.depths[tree]
        self.min_scan_rows = BLOCK_ROWS + 1
        if forest.max_tree_leaves <= 256:
            self.min_scan_rows = 2 + _STEPS_PER_SCANNED_SPLIT * forest.leaf_count // step_count

    def allocate_scratch(self, arena: Arena, max_rows: Py_ssize_t) -> p_void:
        """Allocate the codes of a block. A leaf reads code 0, even if there is no split."""
        stride = BLOCK_ROWS if max_rows >= self.min_scan_rows else max(max_rows, 1)
        return arena.allocate(max(self.forest.code_count, 1), stride)

    def encode_block(
        self, x: p_double, row_count: Py_ssize_t, codes: p_schar, stride: Py_ssize_t
    ) -> None:
        """Write each code of the block `x` to `codes[code * stride + row]`."""
        bins = declare(cython.int[BLOCK_ROWS])
        for column in range(self.column_count):
            if self._code_starts[column] == self._code_starts[column + 1]:
                continue
            self.forest.binner.compute_bins(column, x + column * row_count, row_count, bins)
            for index in range(self._code_starts[column], self._code_starts[column + 1]):
                code = self._column_codes[index]
                self.forest.encode_bins(code, bins, row_count, codes + code * stride)

    def score_block(
        self, x: p_double, row_count: Py_ssize_t, scores: p_double, scratch: p_void
    ) -> None:
        codes = cast(p_schar, scratch)
        uses_scan: bint = row_count >= self.min_scan_rows
        self.encode_block(x, row_count, codes, BLOCK_ROWS if uses_scan else row_count)
        for row in range(row_count):
            for score in range(self.score_count):
                scores[row * self.score_count + score] = self.forest.bias[score]
        leaves = declare(cython.int[GROUP_TREES])
        for group_index in range(self.forest.tree_count // GROUP_TREES):
            first_tree = group_index * GROUP_TREES
            if uses_scan:
                self._scan_group(first_tree, codes, row_count, scores)
                continue
            for row in range(row_count):
                self.traverse_group(first_tree, codes + row, row_count, leaves)
                for score in range(self.score_count):
                    values = self.forest.values + score * self.forest.leaf_count
                    scores[row * self.score_count + score] += _sum_four(
                        values[leaves[0]], values[leaves[1]], values[leaves[2]], values[leaves[3]]
                    ) + _sum_four(
                        values[leaves[4]], values[leaves[5]], values[leaves[6]], values[leaves[7]]
                    )

    def traverse_group(
        self, first_tree: Py_ssize_t, codes: p_schar, stride: Py_ssize_t, leaves: p_int
    ) -> None:
        """Write one row's leaf in each of `GROUP_TREES` trees to `leaves`, one level at a time."""
        nodes = self.forest.nodes
        current = declare(cython.int[GROUP_TREES])
        for member in range(GROUP_TREES):
            current[member] = first_tree + member
        for level in range(self._group_depths[first_tree // GROUP_TREES]):
            has_moved: cython.int = 0
            for member in range(GROUP_TREES):
                node = nodes[current[member]]
                has_moved |= node.child ^ current[member]
                is_right: bint = codes[(node.test >> 8) * stride] > cast(schar, node.test)
                current[member] = node.child + is_right
            if level >= _MIN_EARLY_EXIT_DEPTH and not has_moved:
                break
        for member in range(GROUP_TREES):
            leaves[member] = self.forest.leaves[current[member]]

    def _scan_group(
        self, first_tree: Py_ssize_t, codes: p_schar, row_count: Py_ssize_t, scores: p_double
    ) -> None:
        """Add `GROUP_TREES` trees to `scores`."""
        leaves = declare(cython.uchar[GROUP_LEAVES])
        for member in range(GROUP_TREES):
            self._scan_tree(first_tree + member, codes, leaves + member * BLOCK_ROWS)
        starts = self.forest.first_leaves + first_tree
        score_count = self.score_count
        for score in range(score_count):
            values = self.forest.values + score * self.forest.leaf_count
            for row in range(row_count):
                scores[row * score_count + score] += _sum_scanned_leaves(
                    values, starts, leaves + row
                ) + _sum_scanned_leaves(values, starts + 4, leaves + 4 * BLOCK_ROWS + row)

    def _scan_tree(self, tree: Py_ssize_t, codes: p_schar, target: p_uchar) -> None:
        """Visit every split of `tree` in preorder, for a whole block and without a branch.

        `leaves[row]` is the first leaf of the subtree that the row has reached, so a row is at a
        split if it has that split's first leaf.
        """
        leaves = declare(cython.schar[BLOCK_ROWS])
        for row in range(BLOCK_ROWS):
            leaves[row] = 0
        # A tree has one split fewer than it has leaves.
        first_leaves = self.forest.first_leaves
        steps = self.forest.scan_steps
        for index in range(first_leaves[tree] - tree, first_leaves[tree + 1] - tree - 1):
            step = steps[index]
            values = codes + cast(Py_ssize_t, step.code_index) * BLOCK_ROWS
            for row in range(BLOCK_ROWS):
                is_right: schar = -cast(schar, values[row] > step.threshold)
                is_here: schar = -cast(schar, leaves[row] == step.first_leaf)
                leaves[row] += step.left_leaf_count & is_right & is_here
        for row in range(BLOCK_ROWS):
            target[row] = leaves[row]

    def find_leaves(self, x: Any) -> Any:
        """Return the row in "trees.values" that each row of `x` reaches, as [rows, trees].

        The trees that pad the last group have -1.
        """
        arena = Arena()
        forest = self.forest
        matrix = arena.borrow_matrix(x, self.column_count)
        indexes = create_array((matrix.row_count, forest.tree_count), "i4")
        target = cast(p_int, arena.borrow(indexes, 4 * matrix.row_count * forest.tree_count))
        values = arena.allocate_doubles(self.column_count)
        codes = cast(p_schar, self.allocate_scratch(arena, 1))
        with cython.nogil:
            for row in range(matrix.row_count):
                load_block(address(matrix), row, 1, values)
                self.encode_block(values, 1, codes, 1)
                leaves = target + row * forest.tree_count
                for group_index in range(forest.tree_count // GROUP_TREES):
                    first_tree = group_index * GROUP_TREES
                    self.traverse_group(first_tree, codes, 1, leaves + first_tree)
                for tree in range(forest.tree_count):
                    leaves[tree] = forest.stored_leaves[leaves[tree]]
        return indexes

    def compute_bins(self, x: Any) -> Any:
        """Map `x` [rows, columns] to bin indexes of the same shape."""
        arena = Arena()
        matrix = arena.borrow_matrix(x, self.column_count)
        bins = create_array((self.column_count, matrix.row_count), "i4")
        target = cast(p_int, arena.borrow(bins, 4 * self.column_count * matrix.row_count))
        block = arena.allocate_doubles(self.column_count * BLOCK_ROWS)
        with cython.nogil:
            for block_index in range((matrix.row_count + BLOCK_ROWS - 1) // BLOCK_ROWS):
                start = block_index * BLOCK_ROWS
                row_count = min(BLOCK_ROWS, matrix.row_count - start)
                load_block(address(matrix), start, row_count, block)
                for column in range(self.column_count):
                    self.forest.binner.compute_bins(
                        column,
                        block + column * row_count,
                        row_count,
                        target + column * matrix.row_count + start,
                    )
        return bins.T

    def get_split_thresholds(self, column_index: int) -> list[float]:
        return self.forest.binner.get_thresholds(column_index)


def _sum_four(first: float, second: float, third: float, fourth: float) -> float:
    return (first + second) + (third + fourth)


def _sum_scanned_leaves(values: p_double, starts: p_int, leaves: p_uchar) -> float:
    """Sum one row's leaves in four trees, whose `values` begin at `starts`."""
    return _sum_four(
        (values + starts[0])[leaves[0]],
        (values + starts[1])[leaves[BLOCK_ROWS]],
        (values + starts[2])[leaves[2 * BLOCK_ROWS]],
        (values + starts[3])[leaves[3 * BLOCK_ROWS]],
    )
