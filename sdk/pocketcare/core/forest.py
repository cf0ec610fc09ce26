"""Validate the node arrays of a tree ensemble, and arrange them for the kernels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import cython
from cython import Py_ssize_t, bint, cast, declare, p_double, p_int, p_uchar, pointer, sizeof
from cython.cimports.pocketcare.core.binning import Binner
from cython.cimports.pocketcare.core.memory import Arena
from cython.cimports.pocketcare.core.structs import (
    GROUP_TREES,
    MAX_OUTPUTS,
    MAX_TREE_DEPTH,
    MISSING_BIN,
    Code,
    Node,
    ScanStep,
)

MAX_DEPTH = MAX_TREE_DEPTH
# A code is -128 or 127 for a missing value, and otherwise tells this many thresholds apart.
_PAGE_BINS = declare(cython.int, 253)


class Forest:
    """Trees from `arrays`, the flat values of a bundle's "trees.*" arrays without that prefix.

    Nodes are renumbered so that siblings are adjacent, and leaves in preorder. `tree_count` is
    padded to whole groups with trees of one leaf whose values are 0.
    """

    binner: Binner
    score_count: Py_ssize_t
    tree_count: Py_ssize_t
    node_count: Py_ssize_t
    stored_node_count: Py_ssize_t
    max_depth: Py_ssize_t
    leaf_count: Py_ssize_t
    code_count: Py_ssize_t
    max_tree_leaves: Py_ssize_t
    nodes: pointer[Node]
    codes: pointer[Code]
    # Per tree. Tree `t` has the root `t`, and `first_leaves` has one more entry.
    depths: p_int
    first_leaves: p_int
    # Per node: its index in the stored arrays, and its leaf index or -1.
    stored_nodes: p_int
    leaves: p_int
    # Per split, in preorder.
    scan_steps: pointer[ScanStep]
    # Per leaf: its row in the stored values, and those values as [scores, leaves].
    stored_leaves: p_int
    values: p_double
    bias: p_double
    _arena: Arena

    def __init__(self, arrays: Mapping[str, Any], subset_width: Py_ssize_t) -> None:
        """Load `arrays`, whose "subsets" has rows of `subset_width` bins."""
        arena = self._arena = Arena()
        self.binner = Binner(arrays["cuts"], arrays["cut_starts"])
        self.score_count = len(arrays["bias"])
        stored_tree_count: Py_ssize_t = len(arrays["roots"])
        if not (
            0 < self.score_count <= MAX_OUTPUTS and 0 < stored_tree_count <= len(arrays["column"])
        ):
            raise ValueError(
                f"a forest needs a tree, a node per tree, and 1 to {MAX_OUTPUTS} scores"
            )
        self.bias = arena.copy_doubles(arrays["bias"], self.score_count)
        self.tree_count = (stored_tree_count + GROUP_TREES - 1) // GROUP_TREES * GROUP_TREES
        self.stored_node_count = len(arrays["column"])
        max_nodes = self.stored_node_count + self.tree_count - stored_tree_count
        self.nodes = cast(pointer[Node], arena.allocate(max_nodes, sizeof(Node)))
        self.depths = arena.allocate_ints(self.tree_count)
        self.first_leaves = arena.allocate_ints(self.tree_count + 1)
        self.stored_nodes = arena.allocate_ints(max_nodes)
        self.leaves = arena.allocate_ints(max_nodes)
        self.stored_leaves = arena.allocate_ints(max_nodes)
        self.scan_steps = cast(pointer[ScanStep], arena.allocate(max_nodes, sizeof(ScanStep)))
        _ForestLoader(self, arrays, subset_width).load_trees(arrays["roots"], arrays["values"])

    def is_right_branch(self, node: Py_ssize_t, bin_index: cython.int) -> bint:
        """Return whether the split at `node` sends `bin_index` of its column to the right."""
        test = self.nodes[node].test
        return encode_bin(self.codes + (test >> 8), bin_index) > cast(cython.schar, test)

    def get_column(self, node: Py_ssize_t) -> Py_ssize_t:
        return self.codes[self.nodes[node].test >> 8].column

    def encode_bins(
        self, code: Py_ssize_t, bins: p_int, count: Py_ssize_t, target: cython.p_schar
    ) -> None:
        """Write `code` for `count` `bins` of its column to `target`."""
        view = self.codes[code]
        for row in range(count):
            target[row] = encode_bin(cython.address(view), bins[row])

    def weigh_leaves(self, arena: Arena, score_weights: Any) -> p_double:
        """Return in `arena` each leaf's weighted sum of scores, then that of the bias."""
        weights = arena.copy_doubles(score_weights, self.score_count)
        sums = arena.allocate_doubles(self.leaf_count + 1)
        for score in range(self.score_count):
            for leaf in range(self.leaf_count):
                sums[leaf] += weights[score] * self.values[score * self.leaf_count + leaf]
            sums[self.leaf_count] += weights[score] * self.bias[score]
        return sums


def encode_bin(code: pointer[Code], bin_index: cython.int) -> cython.int:
    if code.subset:
        return code.subset[bin_index] != 0
    if bin_index == MISSING_BIN:
        return code.missing_code
    offset: cython.int = bin_index - code.first_bin
    return (1 if offset < 1 else 254 if offset > 254 else offset) - 128


class _ForestLoader:
    """Copy the stored nodes into `forest`, rejecting any that do not form valid trees."""

    _forest: Forest
    _arena: Arena
    _stored_count: Py_ssize_t
    _root_count: Py_ssize_t
    _columns: p_int
    _splits: p_int
    _is_blank_right: p_int
    _children: p_int
    _is_visited: p_int
    _leaf_rows: p_int
    _subsets: p_uchar
    _subset_count: Py_ssize_t
    _subset_width: Py_ssize_t
    # A code's index plus 1, by subset and then by column, page and direction of a missing value.
    _code_ids: p_int
    _code_id_starts: p_int
    _split_count: Py_ssize_t

    def __init__(self, forest: Forest, arrays: Mapping[str, Any], subset_width: Py_ssize_t) -> None:
        self._forest = forest
        arena = self._arena = Arena()
        count = self._stored_count = len(arrays["column"])
        self._columns = arena.copy_ints(arrays["column"], count)
        self._splits = arena.copy_ints(arrays["split"], count)
        self._is_blank_right = arena.copy_ints(arrays["blank_right"], count)
        self._children = arena.copy_ints(arrays["children"], 2 * count)
        self._is_visited = arena.allocate_ints(count)
        self._leaf_rows = arena.allocate_ints(count + 1)
        for node in range(count):
            self._leaf_rows[node + 1] = self._leaf_rows[node] + (self._columns[node] < 0)
        subset_size: Py_ssize_t = len(arrays["subsets"])
        self._subset_width = subset_width
        self._subset_count = subset_size // subset_width if subset_width > 0 else 0
        self._subsets = cast(p_uchar, forest._arena.borrow(bytes(arrays["subsets"]), subset_size))
        column_count = forest.binner.column_count
        self._code_id_starts = arena.allocate_ints(column_count + 1)
        self._code_id_starts[0] = self._subset_count
        for column in range(column_count):
            page_count = forest.binner.grids[column].threshold_count // _PAGE_BINS + 1
            self._code_id_starts[column + 1] = self._code_id_starts[column] + 2 * page_count
        max_codes = self._code_id_starts[column_count]
        self._code_ids = arena.allocate_ints(max_codes)
        forest.codes = cast(pointer[Code], forest._arena.allocate(max_codes, sizeof(Code)))

    def load_trees(self, stored_roots: Any, stored_values: Any) -> None:
        forest = self._forest
        root_count = self._root_count = len(stored_roots)
        roots = self._arena.copy_indexes(stored_roots, root_count, self._stored_count)
        forest.node_count = forest.tree_count
        for tree in range(forest.tree_count):
            forest.first_leaves[tree] = forest.leaf_count
            if tree < root_count:
                self._load_node(tree, roots[tree], tree, 0)
            else:
                self._add_leaf(tree, -1, -1)
            leaf_count = forest.leaf_count - forest.first_leaves[tree]
            forest.max_depth = max(forest.max_depth, forest.depths[tree])
            forest.max_tree_leaves = max(forest.max_tree_leaves, leaf_count)
        forest.first_leaves[forest.tree_count] = forest.leaf_count
        if forest.node_count - forest.tree_count + root_count != self._stored_count:
            raise ValueError("each node must belong to a tree")
        values = self._arena.copy_doubles(
            stored_values, self._leaf_rows[self._stored_count] * forest.score_count
        )
        forest.values = forest._arena.allocate_doubles(forest.leaf_count * forest.score_count)
        for leaf in range(forest.first_leaves[root_count]):
            for score in range(forest.score_count):
                value = values[forest.stored_leaves[leaf] * forest.score_count + score]
                forest.values[score * forest.leaf_count + leaf] = value

    def _load_node(
        self, node: Py_ssize_t, stored: Py_ssize_t, tree: Py_ssize_t, depth: Py_ssize_t
    ) -> None:
        """Copy the subtree at index `stored` to `node`, which is at `depth` in `tree`."""
        if self._is_visited[stored] or depth > MAX_TREE_DEPTH:
            raise ValueError(f"the nodes must form trees of depth at most {MAX_TREE_DEPTH}")
        self._is_visited[stored] = True
        self._forest.depths[tree] = max(self._forest.depths[tree], depth)
        if self._columns[stored] < 0:
            self._add_leaf(node, stored, self._leaf_rows[stored])
            return
        forest = self._forest
        for side in range(2):
            if not 0 < self._children[2 * stored + side] < self._stored_count - stored:
                raise ValueError("trees.children must point to later nodes")
        child = forest.node_count
        forest.node_count += 2
        if forest.node_count > self._stored_count + forest.tree_count - self._root_count:
            raise ValueError("each node must have one parent")
        test = self._encode_test(stored)
        forest.nodes[node] = Node(child, test)
        forest.stored_nodes[node] = stored
        forest.leaves[node] = -1
        step = forest.scan_steps + self._split_count
        self._split_count += 1
        first_leaf = forest.leaf_count
        self._load_node(child, stored + self._children[2 * stored], tree, depth + 1)
        step.code_index = test >> 8
        step.threshold = cast(cython.schar, test)
        step.first_leaf = cast(cython.schar, first_leaf - forest.first_leaves[tree])
        step.left_leaf_count = cast(cython.schar, forest.leaf_count - first_leaf)
        self._load_node(child + 1, stored + self._children[2 * stored + 1], tree, depth + 1)

    def _add_leaf(self, node: Py_ssize_t, stored: Py_ssize_t, value_row: Py_ssize_t) -> None:
        self._forest.nodes[node] = Node(node, 127)
        self._forest.stored_nodes[node] = stored
        self._forest.leaves[node] = self._forest.leaf_count
        self._forest.stored_leaves[self._forest.leaf_count] = value_row
        self._forest.leaf_count += 1

    def _encode_test(self, stored: Py_ssize_t) -> cython.int:
        """Return the `Node.test` of the split at `stored`, adding its code if that is new."""
        forest = self._forest
        column = self._columns[stored]
        if column >= forest.binner.column_count:
            raise ValueError(f"trees.column must be below {forest.binner.column_count}")
        bin_count = forest.binner.grids[column].threshold_count + 2
        code = Code(column, 0, 127 if self._is_blank_right[stored] else -128, cython.NULL)
        split: cython.int = self._splits[stored]
        threshold: cython.int = 0
        if split < 0:
            key: Py_ssize_t = ~split
            if key >= self._subset_count or bin_count > self._subset_width:
                raise ValueError(
                    "trees.subsets must have a row for each subset split, and each bin"
                )
            code.subset = self._subsets + key * self._subset_width
        else:
            split = min(max(split, 1), bin_count)
            page = (max(split, 2) - 2) // _PAGE_BINS
            code.first_bin = page * _PAGE_BINS
            threshold = split - code.first_bin - 129
            key = self._code_id_starts[column] + 2 * page + (code.missing_code > 0)
        if not self._code_ids[key]:
            forest.codes[forest.code_count] = code
            forest.code_count += 1
            self._code_ids[key] = forest.code_count
        if forest.codes[self._code_ids[key] - 1].column != column:
            raise ValueError("each row of trees.subsets must belong to one column")
        return (self._code_ids[key] - 1) << 8 | threshold & 255
