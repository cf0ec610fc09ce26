"""Lower a serialized model, with its input encoding and link function, to a graph."""

from typing import NamedTuple

import numpy as np

from pocketcare import Field
from pocketcare.bundle import Arrays
from pocketcare.core import MIN_PROBABILITY
from pocketcare.inputs import flatten_fields

from ..data.columns import get_location_columns
from ..device_models.graph import Graph, ThresholdTrees, Value
from ..device_models.links import LINKS
from ..device_models.serialized_model import SerializedModel
from .formula import lower_formula

# Greater in magnitude than every input and split threshold.
_SENTINEL_MAGNITUDE = 3e38


def build_model_graph(model: SerializedModel, fields: tuple[Field, ...]) -> Graph:
    inputs = flatten_fields(fields)
    link = LINKS[model.description["link"]]
    graph = Graph("answers", len(inputs), link.output_name)
    x = graph.input
    if any(field.wraps for field in inputs):
        is_west = graph.add_elementwise_op(
            "at_least", graph.add_elementwise_op("mul", x, -1), 1e-30
        )
        x = graph.add_binary_op(
            "add",
            x,
            graph.add_elementwise_op("mul", is_west, [360 * field.wraps for field in inputs]),
        )
    fallback_values = np.array([field.fallback for field in inputs], float)
    if model.form == "net":
        scores = _lower_network(graph, x, fallback_values, model, fields)
    elif model.form == "formula":
        scores = lower_formula(graph, x, model.description, fields)
    else:
        scores = _lower_trees(graph, x, fallback_values, model.arrays)
    if calibration := model.description.get("calibration"):
        log_probabilities = graph.add_elementwise_op(
            "log", graph.add_elementwise_op("max", scores, MIN_PROBABILITY)
        )
        scores = graph.add_elementwise_op(
            "add",
            graph.add_elementwise_op("mul", log_probabilities, calibration["slope"]),
            calibration["shifts"],
        )
    link.add_to_graph(graph, scores)
    return graph


def _lower_network(
    graph: Graph,
    x: Value,
    fallback_values: np.ndarray,
    model: SerializedModel,
    fields: tuple[Field, ...],
) -> Value:
    arrays = dict(model.arrays)
    hidden, arrays["net.0.weights"], arrays["net.0.bias"] = _lower_ramps(
        graph, x, fallback_values, arrays, fields
    )
    if "net.centre" in arrays:
        columns = [
            column
            for _, axes in get_location_columns(fields)
            for column in range(axes.start, axes.stop)
        ]
        offsets = graph.add_elementwise_op(
            "add", graph.add_gather(x, columns), -arrays["net.centre"]
        )
        missing_offsets = np.nan_to_num(
            fallback_values[columns].astype(np.float32) - arrays["net.centre"]
        )
        offsets = graph.add_elementwise_op("fill_blank", offsets, missing_offsets)
        angles = graph.add_dense_layer(
            offsets, arrays["net.frequencies"], bias=arrays["net.phases"]
        )
        hidden = graph.add_concat(hidden, graph.add_elementwise_op("sin", angles))
    return add_dense_layers(graph, hidden, arrays, "net", model.description["layers"])


def _lower_ramps(
    graph: Graph, x: Value, fallback_values: np.ndarray, arrays: Arrays, fields: tuple[Field, ...]
) -> tuple[Value, np.ndarray, np.ndarray]:
    """Add a piecewise-linear ramp of `x` per knot to `graph`; return the ramps, weights and bias.

    Ramps are 0 at their column's anchor knot. An exact network's tables in `arrays` span the full
    valid range, so they are anchored in the observed range to avoid catastrophic cancellation in
    float32.
    """
    knots = arrays["net.knots"].astype(float)
    starts = arrays["net.knot_starts"]
    weights = arrays["net.0.weights"].copy()
    bias = arrays["net.0.bias"].astype(float)
    first_indexes = starts[:-1]
    columns = np.repeat(np.arange(x.width), np.diff(starts))
    anchor_indexes = first_indexes.copy()
    for column, field in enumerate(flatten_fields(fields)):
        first_index = first_indexes[column]
        if weights.dtype != np.int8:
            anchor_indexes[column] += np.count_nonzero(
                knots[columns == column] < np.float32(field.seen[0])
            )
            weights[first_index] = weights[first_index : anchor_indexes[column] + 1].sum(0)
        bias += weights[first_index] * arrays["net.0.scale"]
    is_below_anchor = np.arange(len(knots)) <= anchor_indexes[columns]
    origins = np.where(is_below_anchor, knots, np.roll(knots, 1))
    knot_spacings = knots - np.roll(knots, 1)
    # A column's first ramp is -1 for a missing value. It reads a copy of the input in which NaN is
    # replaced by a large negative sentinel.
    origins[first_indexes] = -1e19
    knot_spacings[first_indexes] = 1
    columns[first_indexes] = x.width + np.arange(x.width)
    anchor_filled = graph.add_elementwise_op(
        "fill_blank", x, np.where(np.isnan(fallback_values), knots[anchor_indexes], fallback_values)
    )
    sentinel_filled = graph.add_elementwise_op(
        "fill_blank", x, np.nan_to_num(fallback_values, nan=-1e20)
    )
    ramps = graph.add_gather(graph.add_concat(anchor_filled, sentinel_filled), columns)
    ramps = graph.add_elementwise_op(
        "mul", graph.add_elementwise_op("add", ramps, -origins), 1 / knot_spacings
    )
    return (
        graph.add_elementwise_op(
            "min", graph.add_elementwise_op("max", ramps, -1.0 * is_below_anchor), ~is_below_anchor
        ),
        weights,
        bias,
    )


def add_dense_layers(
    graph: Graph, activations: Value, arrays: Arrays, array_prefix: str, layer_count: int
) -> Value:
    for layer_index in range(layer_count):
        parameters = (
            arrays[f"{array_prefix}.{layer_index}.{part}"] for part in ("weights", "scale", "bias")
        )
        activations = graph.add_dense_layer(
            graph.add_elementwise_op("relu", activations) if layer_index else activations,
            *parameters,
        )
    return activations


class _TreeNodes(NamedTuple):
    """A bundle's tree arrays. `children` [nodes, 2] has absolute indexes, and a leaf is its own child."""

    roots: np.ndarray
    column: np.ndarray
    split: np.ndarray
    blank_right: np.ndarray
    subsets: np.ndarray
    children: np.ndarray
    depth: int


def _read_tree_nodes(arrays: Arrays) -> _TreeNodes:
    roots = arrays["trees.roots"].astype(np.intp)
    column = arrays["trees.column"].astype(np.intp)
    children = np.arange(len(column))[:, None] + arrays["trees.children"] * (column >= 0)[:, None]
    level = roots
    depth = 0
    while len(level := children[level[column[level] >= 0]].ravel()):
        depth += 1
    blank_right, subsets = (arrays[f"trees.{name}"] != 0 for name in ("blank_right", "subsets"))
    return _TreeNodes(roots, column, arrays["trees.split"], blank_right, subsets, children, depth)


def _lower_trees(graph: Graph, x: Value, fallback_values: np.ndarray, arrays: Arrays) -> Value:
    """Add the tree ensemble in `arrays` to `graph`, and return its scores.

    The trees' input concatenates `x` with NaN replaced by `-_SENTINEL_MAGNITUDE`, `x` with NaN
    replaced by `_SENTINEL_MAGNITUDE`, and an indicator for each subset split. A column with an
    entry in `fallback_values` is imputed instead.
    """
    nodes = _read_tree_nodes(arrays)
    starts = arrays["trees.cut_starts"]
    thresholds = arrays["trees.float32_cuts"]
    fill_values = fallback_values.copy()
    for index in np.flatnonzero(~np.isnan(fallback_values)):
        span = slice(starts[index], starts[index + 1])
        bin_index = arrays["trees.cuts"][span].searchsorted(fallback_values[index], "right")
        fill_values[index] = np.append(-1e35, thresholds[span])[bin_index]
    low_filled = graph.add_elementwise_op(
        "fill_blank", x, np.nan_to_num(fill_values, nan=-_SENTINEL_MAGNITUDE)
    )
    copies = [
        low_filled,
        graph.add_elementwise_op(
            "fill_blank", x, np.nan_to_num(fill_values, nan=_SENTINEL_MAGNITUDE)
        ),
    ]

    # For each column, the lowest value of bins 1 and up, then a value beyond the last bin.
    edges = np.concatenate(
        [
            [-_SENTINEL_MAGNITUDE / 2, *column_thresholds, _SENTINEL_MAGNITUDE / 2]
            for column_thresholds in np.split(thresholds, starts[1:-1])
        ]
    )
    first_edges = starts[:-1] + 2 * np.arange(x.width)
    is_subset = nodes.split < 0
    column = np.where(nodes.column < 0, 0, nodes.column + x.width * nodes.blank_right)
    threshold = edges[first_edges[nodes.column] + np.maximum(nodes.split, 1) - 1]
    if is_subset.any():
        copies.append(_lower_subset_indicators(graph, low_filled, nodes, edges, first_edges))
        column[is_subset] = 2 * x.width + ~nodes.split[is_subset]
        threshold[is_subset] = 0.5
    values = np.zeros((len(column), arrays["trees.values"].shape[1]), np.float32)
    values[nodes.column < 0] = arrays["trees.values"]
    trees = ThresholdTrees(
        nodes.roots, column, threshold.astype(np.float32), nodes.children, values, nodes.depth
    )
    return graph.add_elementwise_op(
        "add", graph.add_trees(graph.add_concat(*copies), trees), arrays["trees.bias"].astype(float)
    )


def _lower_subset_indicators(
    graph: Graph,
    imputed_inputs: Value,
    nodes: _TreeNodes,
    bin_edges: np.ndarray,
    edge_offsets: np.ndarray,
) -> Value:
    """Return an indicator of whether each row's bin is in each of `nodes.subsets`.

    It is a signed sum of step functions of `imputed_inputs` at `bin_edges`.
    """
    columns = np.zeros(len(nodes.subsets), int)
    columns[~nodes.split[nodes.split < 0]] = nodes.column[nodes.split < 0]
    transitions = np.diff(nodes.subsets.astype(np.int8), axis=1)
    subset, position = np.nonzero(transitions)
    edge_indexes, step_indexes = np.unique(
        edge_offsets[columns[subset]] + position, return_inverse=True
    )
    weights = np.zeros((len(edge_indexes), len(columns)), np.int8)
    weights[step_indexes, subset] = transitions[subset, position]
    steps = graph.add_gather(imputed_inputs, edge_offsets.searchsorted(edge_indexes, "right") - 1)
    return graph.add_dense_layer(
        graph.add_elementwise_op("at_least", steps, bin_edges[edge_indexes]),
        weights,
        1,
        nodes.subsets[:, 0],
    )
