"""Convert a tree ensemble and its per-column preprocessing to trees over raw inputs.

The preprocessing is treated as a black box. Probing finds the column that each tree input depends
on, and bisection finds the exact raw value at which each split changes branch. This reproduces the
rounding of any scaler, imputer or encoder.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from pocketcare import Field
from pocketcare.core import MAX_DEPTH

from ...data.cohort import Cohort
from ...utils.chunks import apply_in_chunks
from ..serialized_model import SerializedModel
from .ensembles import Ensemble, Tree
from .errors import ExactConversionError

Transform = Callable[[np.ndarray], np.ndarray]

_SMALLEST_NORMAL = np.finfo(np.float32).tiny
_SIGN_BIT = np.int64(-(2**63))


class ExactTrees(NamedTuple):
    """A converted ensemble. `leaf_min_samples` is a lower bound on each leaf's training rows."""

    model: SerializedModel
    leaf_min_samples: np.ndarray


class ColumnProber:
    """Evaluate a function on a baseline row with one column varied at a time."""

    def __init__(self, cohort: Cohort, probed_function: Transform) -> None:
        self.inputs = cohort.inputs
        self._function = probed_function
        self._baseline_row = np.array([values[~np.isnan(values)][0] for values in cohort.x.T])
        self.baseline_output = probed_function(self._baseline_row[None])[0]

    def probe_values(
        self, column_indexes: np.ndarray | int, input_values: np.ndarray
    ) -> np.ndarray:
        x = np.tile(self._baseline_row, (len(input_values), 1))
        x[np.arange(len(input_values)), column_indexes] = input_values
        return apply_in_chunks(self._function, x, 20_000)

    def probe_missing_and_values(self, column_index: int, input_values: np.ndarray) -> np.ndarray:
        """Return the output with `column_index` missing, then the output for each of `input_values`."""
        fallback = self.inputs[column_index].fallback
        return self.probe_values(
            column_index, np.append(np.nan if fallback is None else fallback, input_values)
        )


def convert_tree_ensemble(ensemble: Ensemble, transform: Transform, cohort: Cohort) -> ExactTrees:
    """Convert `ensemble` to serialized trees over the encoded inputs of `cohort`.

    `transform` maps encoded rows to the ensemble's dense input, with NaN for missing values.
    """
    prober = ColumnProber(cohort, lambda x: transform(x).astype(ensemble.precision).astype(float))
    nodes, roots = _concatenate_trees(ensemble.trees)
    split_indexes = np.flatnonzero(nodes.feature >= 0)
    node_columns = np.full(len(nodes.feature), -1)
    node_columns[split_indexes] = _find_source_columns(prober)[nodes.feature[split_indexes]]
    thresholds = _find_raw_thresholds(prober, nodes, node_columns, ensemble.missing_range)

    split = np.zeros(len(node_columns), int)
    missing_goes_right = np.zeros(len(node_columns), bool)
    children = nodes.children.copy()
    subsets: dict[tuple[int, bytes], int] = {}
    for index, field in enumerate(cohort.inputs):
        bin_lower_bounds = (
            np.arange(len(field.values))
            if field.values
            else np.append(field.range[0], thresholds[index])
        )
        inputs = prober.probe_missing_and_values(index, bin_lower_bounds)
        column_nodes = np.flatnonzero(node_columns == index)
        for node_indexes in np.array_split(
            column_nodes, 1 + len(column_nodes) * len(inputs) // 4_000_000
        ):
            goes_right = _evaluate_splits(nodes, node_indexes, inputs, ensemble.missing_range)
            # If low values go right, swap the children to get a standard threshold split.
            is_swapped = goes_right[:, 1].copy()
            goes_right[is_swapped] = ~goes_right[is_swapped]
            children[node_indexes[is_swapped]] = children[node_indexes[is_swapped], ::-1]
            missing_goes_right[node_indexes] = goes_right[:, 0]
            split[node_indexes] = 1 + (~goes_right[:, 1:]).sum(1)
            for row in np.flatnonzero((goes_right[:, 1:-1] > goes_right[:, 2:]).any(1)):
                split[node_indexes[row]] = ~subsets.setdefault(
                    (index, goes_right[row].tobytes()), len(subsets)
                )
    max_bin_count = max((len(subset_mask) for _, subset_mask in subsets), default=0)
    subset_table = np.array(
        [
            np.pad(list(subset_mask), (0, max_bin_count - len(subset_mask)), "edge")
            for _, subset_mask in subsets
        ]
    )
    is_leaf = node_columns < 0
    arrays = {
        "roots": roots.astype(np.int32),
        "column": node_columns.astype(np.int16),
        "split": split.astype(np.int32),
        "blank_right": missing_goes_right.astype(np.uint8),
        "children": ((children - np.arange(len(node_columns))[:, None]) * ~is_leaf[:, None]).astype(
            np.int32
        ),
        "subsets": subset_table.reshape(len(subsets), max_bin_count).astype(np.uint8),
        "source": nodes.feature.astype(np.int32),
        "cover": nodes.cover.astype(np.float32),
        "values": nodes.values[is_leaf].astype(np.float32),
        "bias": np.asarray(ensemble.bias, float),
        "cuts": np.concatenate(thresholds),
        "float32_cuts": np.concatenate(
            [_to_float32_thresholds(column_thresholds) for column_thresholds in thresholds]
        ),
        "cut_starts": np.cumsum([0, *map(len, thresholds)]).astype(np.int32),
    }
    prefixed_arrays = {f"trees.{name}": array for name, array in arrays.items()}
    return ExactTrees(
        SerializedModel({"form": "trees", "link": ensemble.link}, prefixed_arrays),
        nodes.min_samples[is_leaf],
    )


def _concatenate_trees(trees: list[Tree]) -> tuple[Tree, np.ndarray]:
    """Concatenate the reachable nodes of `trees`, and return them with the root indexes.

    Pruning can leave unreachable nodes, which are dropped.
    """
    reachable_by_tree = [_find_reachable_nodes(tree) for tree in trees]
    starts = np.cumsum([0, *map(len, reachable_by_tree)])
    children = []
    categories = dict[int, Any]()
    for tree, reachable_indexes, start in zip(trees, reachable_by_tree, starts, strict=False):
        new_indexes = np.full(len(tree.feature) + 1, -1)
        new_indexes[reachable_indexes] = start + np.arange(len(reachable_indexes))
        children.append(new_indexes[tree.children[reachable_indexes]])
        categories |= {new_indexes[node]: codes for node, codes in tree.categories.items()}
    arrays = {
        name: np.concatenate(
            [
                getattr(tree, name)[reachable_indexes]
                for tree, reachable_indexes in zip(trees, reachable_by_tree, strict=True)
            ]
        )
        for name in ("feature", "threshold", "blank_right", "values", "cover", "min_samples")
    }
    return Tree(**arrays, children=np.concatenate(children), categories=categories), starts[:-1]


def _find_reachable_nodes(tree: Tree) -> np.ndarray:
    levels = [np.zeros(1, int)]
    while len(splits := levels[-1][tree.feature[levels[-1]] >= 0]):
        levels.append(tree.children[splits].ravel())
    if len(levels) > MAX_DEPTH:
        raise ExactConversionError(f"one of its trees is deeper than {MAX_DEPTH}")
    return np.concatenate(levels)


def generate_probe_values(field: Field) -> np.ndarray:
    if field.values:
        return np.arange(len(field.values), dtype=float)
    values = np.concatenate([field.range, np.linspace(*field.seen, 17)])
    return np.unique(np.trunc(values) if field.type == "integer" else values)


def _find_source_columns(prober: ColumnProber) -> np.ndarray:
    """Return the index of the column that each output of `prober` depends on, or 0 if it is constant."""
    dependency_mask = np.array(
        [
            ~np.isclose(
                prober.probe_missing_and_values(column_index, generate_probe_values(field)),
                prober.baseline_output,
                0,
                0,
                True,
            ).all(0)
            for column_index, field in enumerate(prober.inputs)
        ]
    )
    if (dependency_mask.sum(0) > 1).any():
        raise ExactConversionError("a step before its trees mixes columns")
    return dependency_mask.argmax(0)


def _find_raw_thresholds(
    prober: ColumnProber,
    nodes: Tree,
    node_columns: np.ndarray,
    missing_range: tuple[float, float] | None,
) -> list[np.ndarray]:
    """Return, per column, the lowest raw value at which each split in `nodes` changes branch.

    `node_columns` holds each node's column index, or -1 for a leaf. The bounds of `missing_range`
    also become thresholds.
    """
    is_numeric = np.array([not field.values for field in prober.inputs])
    conditions = np.stack([node_columns, nodes.feature, nodes.threshold], 1)[
        (node_columns >= 0) & is_numeric[node_columns]
    ]
    if missing_range:
        edges = (missing_range[0], np.nextafter(missing_range[1], np.inf))
        conditions = np.concatenate(
            [conditions, *(np.c_[conditions[:, :2], [edge] * len(conditions)] for edge in edges)]
        )
    conditions = np.unique(conditions, axis=0)
    column_indexes, features = conditions[:, :2].T.astype(int)

    def is_right_branch(ordered_bits: np.ndarray) -> np.ndarray:
        outputs = prober.probe_values(column_indexes, toggle_ordered_bits(ordered_bits).view(float))
        return outputs[np.arange(len(conditions)), features] >= conditions[:, 2]

    crossing_values = np.zeros(0)
    changes_branch = np.zeros(0, bool)
    if len(conditions):
        limits = np.array([field.range for field in prober.inputs], float)[column_indexes]
        low, high = toggle_ordered_bits(limits.view(np.int64)).T
        starts_right = is_right_branch(low)
        changes_branch = starts_right != is_right_branch(high)
        while (high - 1 > low).any():
            middle = compute_midpoint(low, high)
            has_crossed = is_right_branch(middle) != starts_right
            low = np.where(has_crossed, low, middle)
            high = np.where(has_crossed, middle, high)
        crossing_values = toggle_ordered_bits(high).view(float)
    return [
        np.arange(len(field.values) - 1) + 0.5
        if field.values
        else _normalize_thresholds(
            field, crossing_values[changes_branch & (column_indexes == index)]
        )
        for index, field in enumerate(prober.inputs)
    ]


def toggle_ordered_bits(bits: np.ndarray) -> np.ndarray:
    """Convert `bits` between float64 bit patterns and integers that sort in the floats' order.

    The function is its own inverse.
    """
    return np.where(bits < 0, _SIGN_BIT - bits, bits)


def compute_midpoint(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the integer midpoint of `low` and `high` without overflow."""
    return (low >> 1) + (high >> 1) + (low & high & 1)


def _normalize_thresholds(field: Field, thresholds: np.ndarray) -> np.ndarray:
    thresholds = np.ceil(thresholds) if field.type == "integer" else thresholds
    # Some runtimes flush denormals to zero, also in NumPy, which would move a denormal threshold.
    smallest_normal = np.finfo(float).tiny
    return np.unique(
        np.where(abs(thresholds) < smallest_normal, smallest_normal * (thresholds > 0), thresholds)
    )


def _evaluate_splits(
    nodes: Tree,
    node_indexes: np.ndarray,
    tree_inputs: np.ndarray,
    missing_range: tuple[float, float] | None,
) -> np.ndarray:
    """Return a mask of shape [nodes, bins], true where `node_indexes` send `tree_inputs` right.

    `tree_inputs` has shape [bins, features]. NaN and values in `missing_range` follow
    `nodes.blank_right`.
    """
    values = tree_inputs.T[nodes.feature[node_indexes]]
    goes_right = values >= nodes.threshold[node_indexes, None]
    for row, node in enumerate(node_indexes.tolist() if nodes.categories else ()):
        if node in nodes.categories:
            codes, codes_go_right = nodes.categories[node]
            goes_right[row] = np.isin(values[row], codes) == codes_go_right
    is_missing = np.isnan(values) | (
        (missing_range[0] <= values) & (values <= missing_range[1]) if missing_range else False
    )
    return np.where(is_missing, nodes.blank_right[node_indexes, None], goes_right)


def _to_float32_thresholds(thresholds: np.ndarray) -> np.ndarray:
    """Round `thresholds` to float32 so that inputs of up to 6 digits take the same branch.

    The ONNX and TFLite files use the result.
    """
    rounded = thresholds.astype(np.float32)
    decimal_values = rounded.astype(str).astype(float)
    rounded = np.where(
        decimal_values < thresholds, np.nextafter(rounded, np.float32(np.inf)), rounded
    )
    is_denormal = abs(rounded) < _SMALLEST_NORMAL
    rounded[is_denormal] = _SMALLEST_NORMAL * (rounded[is_denormal] > 0)
    # Every bin needs a distinct float32 value to represent it.
    for previous_index, index in pairwise(range(len(rounded))):
        if rounded[index] <= rounded[previous_index]:
            rounded[index] = np.nextafter(rounded[previous_index], np.float32(np.inf))
            rounded[index] = _SMALLEST_NORMAL if rounded[previous_index] == 0 else rounded[index]
    return rounded
