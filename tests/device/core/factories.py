"""Random models as the arrays of docs/bundle.md, and inputs that exercise their edge cases."""

from itertools import accumulate

import numpy as np

from pocketcare.core.forest import Forest
from pocketcare.core.trees import TreeEnsembleModel
from pocketcare.inference.heads import ClassificationHead
from pocketcare.inference.models import load_device_model
from pocketcare.inputs.fields import Field, flatten_fields

# Two blocks and one row.
MAX_ROWS = 257
NON_FINITE_VALUES = [np.nan, np.inf, -np.inf]
NET_FIELDS = (
    Field("category", "category", values=("a", "b", "c", "d")),
    Field("number", "number"),
    Field("imputed", "number", optional=True, fallback=0.0),
    Field("constant", "category", values=("a",)),
    Field("other_number", "number"),
)
LOCATION = Field("home", "place", axes=(Field("latitude", "number"), Field("longitude", "number")))


def make_forest(rng, threshold_counts, leaf_counts, score_count=1, subset_rate=0.2, is_chain=False):
    """Return the "trees.*" arrays, without that prefix, of one tree per item of `leaf_counts`.

    With `is_chain`, each split has a leaf as one of its children.
    """
    thresholds = [np.sort(rng.normal(size=count)) for count in threshold_counts]
    subset_width = max(threshold_counts) + 2
    nodes = []
    subsets = []

    def add_subtree(leaf_count):
        index = len(nodes)
        node = {"column": -1, "split": 0, "blank_right": 0, "source": -1, "children": [0, 0]}
        nodes.append(node)
        node["cover"] = float(rng.integers(1, 20))
        if leaf_count == 1:
            return index
        column = node["column"] = int(rng.integers(len(thresholds)))
        node["source"] = 2 * column + int(rng.integers(2))
        node["split"] = int(rng.integers(1, threshold_counts[column] + 3))
        node["blank_right"] = int(rng.integers(2))
        if rng.random() < subset_rate:
            node["split"] = ~len(subsets)
            subsets.append(rng.integers(2, size=subset_width))
            node["blank_right"] = subsets[-1][0]
        left_count = rng.choice([1, leaf_count - 1]) if is_chain else rng.integers(1, leaf_count)
        children = [add_subtree(left_count), add_subtree(leaf_count - left_count)]
        node["children"] = [child - index for child in children]
        node["cover"] = sum(nodes[child]["cover"] for child in children)
        return index

    roots = [add_subtree(leaf_count) for leaf_count in leaf_counts]
    dtypes = {"cover": "f8", "blank_right": "u1"}
    return {
        **{key: np.array([node[key] for node in nodes], dtypes.get(key, "i4")) for key in nodes[0]},
        "roots": np.array(roots, "i4"),
        "subsets": np.array(subsets, "u1").reshape(-1, subset_width),
        "cuts": np.concatenate(thresholds),
        "cut_starts": np.array([0, *accumulate(threshold_counts)], "i4"),
        "values": rng.normal(size=(sum(leaf_counts), score_count)),
        "bias": rng.normal(size=score_count),
    }


def load_forest(arrays):
    flat_arrays = {name: values.ravel() for name, values in arrays.items()}
    return TreeEnsembleModel(Forest(flat_arrays, arrays["subsets"].shape[1]))


def make_layers(rng, widths):
    """Return the int8 weights, scale and bias of a layer between each two of `widths`."""
    return [
        (
            rng.integers(-127, 128, (input_count, output_count)).astype("i1"),
            (rng.uniform(0.5, 2, output_count) / 127 / input_count**0.5).astype("f4"),
            rng.normal(0, 0.3, output_count).astype("f4"),
        )
        for input_count, output_count in zip(widths, widths[1:], strict=False)  # noqa: RUF007
    ]


def make_net(rng, fields, widths, wave_count=0):
    """Return the "net.*" arrays, without that prefix, with a list of "layers" of `widths`."""
    knots = [
        np.arange(len(column.values)) if column.values else rng.normal(size=rng.integers(1, 12))
        for column in flatten_fields(fields)
    ]
    arrays = {
        "knots": np.concatenate(list(map(np.sort, knots))).astype("f4"),
        "knot_starts": np.array([0, *accumulate(map(len, knots))], "i4"),
    }
    if wave_count:
        location_count = len(knots) - len(fields)
        # Each Fourier feature depends on one location.
        is_used = np.arange(2 * location_count)[:, None] // 2 == rng.integers(
            location_count, size=wave_count
        )
        arrays["centre"] = rng.normal(size=2 * location_count).astype("f4")
        arrays["frequencies"] = (rng.normal(size=is_used.shape) * is_used).astype("f4")
        arrays["phases"] = rng.uniform(0, 6, wave_count).astype("f4")
    return arrays | {"layers": make_layers(rng, [len(arrays["knots"]) + wave_count, *widths])}


def load_net(arrays, fields):
    stored_arrays = {f"net.{name}": values for name, values in arrays.items() if name != "layers"}
    for index, layer in enumerate(arrays["layers"]):
        for key, values in zip(("weights", "scale", "bias"), layer, strict=True):
            stored_arrays[f"net.{index}.{key}"] = values
    config = {"form": "net", "layers": len(arrays["layers"])}
    return load_device_model(config, stored_arrays, fields)


def make_head(link="logistic", class_count=2, bad=(1,), good=(), threshold=0.5):
    outcome = {"classes": range(class_count), "bad": bad, "good": good, "threshold": threshold}
    return ClassificationHead(outcome, {"link": link})


def make_rows(rng, thresholds, starts, row_count=MAX_ROWS, special_values=NON_FINITE_VALUES):
    """Return rows with values at, next to and between `thresholds`, and `special_values`."""
    x = rng.normal(0, 1.5, (row_count, len(starts) - 1))
    for column, values in enumerate(x.T):
        exact = thresholds[starts[column] : starts[column + 1]].astype(float)
        candidates = np.concatenate([exact, np.nextafter(exact, 9), np.nextafter(exact, -9), [0]])
        is_near = rng.random(row_count) < 0.6
        values[is_near] = rng.choice(candidates, is_near.sum())
        is_special = rng.random(row_count) < 0.15
        values[is_special] = rng.choice(special_values, is_special.sum())
    return x


def make_tree_rows(rng, arrays, row_count=MAX_ROWS):
    return make_rows(rng, arrays["cuts"], arrays["cut_starts"], row_count)


def make_net_rows(rng, arrays, row_count=MAX_ROWS):
    # The sine of an infinite coordinate is undefined.
    special_values = [np.nan] if "phases" in arrays else NON_FINITE_VALUES
    return make_rows(rng, arrays["knots"], arrays["knot_starts"], row_count, special_values)


def make_expression(rng, column_count, is_truth=False, depth=4):
    """Return a well-typed syntax tree: (operation, *operands), with Python values at its leaves."""

    def make_operands(*truth_flags):
        return [make_expression(rng, column_count, flag, depth - 1) for flag in truth_flags]

    def pick_name(names):
        return str(rng.choice(names.split()))

    column = int(rng.integers(column_count))
    kind = rng.integers(6) if depth else 0
    if is_truth:
        if kind == 0:
            return "is", column, rng.choice(4, rng.integers(4), replace=False).tolist()
        if kind == 1:
            name = pick_name("not blank")
            return name, *make_operands(name == "not")
        if kind == 2:
            return pick_name("and or"), *make_operands(True, True)
        return pick_name("< <= > >= =="), *make_operands(False, False)
    if kind == 0:
        constant = float(rng.choice([0, 1, -1, 2, 0.5, 3, 800]))
        return ("field", column) if rng.random() < 0.7 else ("constant", constant)
    if kind == 1:
        return pick_name("negative abs log exp logistic"), *make_operands(False)
    if kind == 2 and rng.random() < 0.3:
        return "number", *make_operands(True)
    if kind == 2:
        return "if", *make_operands(True, False, False)
    return pick_name("+ - * / ** min max"), *make_operands(False, False)


def compile_instructions(expression):
    """Return the postfix instructions of `Program` for the syntax tree `expression`."""
    name, *operands = expression
    if name == "constant":
        return [(name, 0, operands)]
    if name in ("field", "is"):
        return [(name, operands[0], operands[1] if name == "is" else [])]
    return [
        *(item for operand in operands for item in compile_instructions(operand)),
        (name, 0, []),
    ]
