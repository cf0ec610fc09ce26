import numpy as np
import pytest

from device.core.factories import make_forest
from device.core.forgery import (
    load_forged_bundle,
    load_without_self_test,
    pack_bundle,
    serialize_arrays,
    unpack_fixture,
)
from pocketcare import BundleError

INT32_MAX = 2**31 - 1


def unpack_trees(leaf_counts=(2, 2, 3)):
    """Return a bundle whose trees start at nodes 0, 3 and 6, with a subset split at node 3."""
    manifest, arrays = unpack_fixture("trees")
    threshold_counts = [3] * (len(arrays["trees.cut_starts"]) - 1)
    forest = make_forest(np.random.default_rng(0), threshold_counts, leaf_counts, 1, 0, True)
    forest["float32_cuts"] = forest["cuts"].astype("f4")
    forest["subsets"] = np.array([[0, 1, 0, 1, 0]], "u1")
    forest["column"][[0, 3]] = [0, 1]
    forest["split"][3] = -1
    return manifest, arrays | {f"trees.{name}": values for name, values in forest.items()}


def unpack_by_array_name(array_name):
    if array_name.startswith("trees"):
        return unpack_trees()
    return unpack_fixture("net" if array_name.startswith("generator") else "net-place-classes")


@pytest.mark.parametrize("array_name", ["trees", "net", "generator"])
def test_unedited_bundle_loads(array_name):
    load_forged_bundle(*unpack_by_array_name(array_name))


FORGED_ITEMS = {
    "node is its own child": ("trees.children", (0, 0), 0),
    "child is an earlier node": ("trees.children", (3, 1), -3),
    "child is before the array": ("trees.children", (0, 0), -1),
    "child is after the array": ("trees.children", (6, 1), 5),
    "child index overflows": ("trees.children", (6, 1), INT32_MAX),
    "siblings are one node": ("trees.children", (0, 1), 1),
    "trees share a leaf": ("trees.children", (0, 1), 4),
    "child is a root": ("trees.children", (0, 1), 3),
    "root is repeated": ("trees.roots", 1, 0),
    "root is negative": ("trees.roots", 0, -1),
    "root is after the array": ("trees.roots", 2, 11),
    "nodes are unreachable": ("trees.column", 6, -1),
    "leaf has a column": ("trees.column", 1, 0),
    "column is out of range": ("trees.column", 0, 1000),
    "column overflows": ("trees.column", 0, INT32_MAX),
    "subset is out of range": ("trees.split", 3, -2),
    "subset overflows": ("trees.split", 3, -INT32_MAX - 1),
    "columns share a subset": ("trees.split", 0, -1),
    "thresholds are unsorted": ("trees.cuts", 0, 99),
    "threshold is NaN": ("trees.cuts", 1, np.nan),
    "threshold is infinite": ("trees.cuts", 2, np.inf),
    "threshold offset is negative": ("trees.cut_starts", 0, -1),
    "threshold offsets decrease": ("trees.cut_starts", 2, 2),
    "threshold offset is out of range": ("trees.cut_starts", -1, 1000),
    "leaf value is NaN": ("trees.values", 0, np.nan),
    "knots are unsorted": ("net.knots", 0, 1e9),
    "knot is NaN": ("net.knots", 1, np.nan),
    "first knot is skipped": ("net.knot_starts", 0, 1),
    "column has no knot": ("net.knot_starts", 1, 0),
    "knot offset is negative": ("net.knot_starts", 1, -1),
    "knot offset is out of range": ("net.knot_starts", 1, 30_000),
    "last knot offset is out of range": ("net.knot_starts", -1, 30_000),
    "scale is infinite": ("net.0.scale", 0, np.inf),
}


@pytest.mark.parametrize(("array_name", "index", "value"), FORGED_ITEMS.values(), ids=FORGED_ITEMS)
def test_load_rejects_forged_item(array_name, index, value):
    manifest, arrays = unpack_by_array_name(array_name)
    arrays[array_name][index] = value
    with pytest.raises(BundleError):
        load_forged_bundle(manifest, arrays)


@pytest.mark.parametrize("prefix", ["trees.", "net.", "generator."])
def test_load_rejects_each_truncated_array(prefix):
    manifest, arrays = unpack_by_array_name(prefix)
    for name, values in arrays.items():
        for axis in range(values.ndim if name.startswith(prefix) else 0):
            with pytest.raises(BundleError):
                load_forged_bundle(manifest, arrays | {name: np.delete(values, -1, axis)})


@pytest.mark.parametrize("split", [0, 6, INT32_MAX])
def test_split_outside_bins_sends_every_value_one_way(split):
    manifest, arrays = unpack_trees()
    arrays["trees.split"][0] = split
    trees = load_forged_bundle(manifest, arrays)._scorer.device_model
    x = np.tile([[-np.inf], [0], [np.inf]], trees.column_count)
    assert trees.find_leaves(x)[:, 0].tolist() == [int(split == 0)] * 3


def test_load_rejects_tree_over_max_depth():
    load_forged_bundle(*unpack_trees([2, 2, 129]))
    with pytest.raises(BundleError, match="depth"):
        load_forged_bundle(*unpack_trees([2, 2, 130]))


@pytest.mark.parametrize(
    "entry",
    [
        {"offset": -8},
        {"offset": 10**9},
        {"offset": 2**64},
        {"offset": 0.0},
        {"shape": [-1]},
        {"shape": [2**32, 2**32]},
        {"dtype": "|O"},
        {"dtype": ">f8"},
    ],
    ids=str,
)
def test_load_rejects_forged_array_entry(entry):
    manifest, arrays = unpack_trees()
    array_bytes = serialize_arrays(manifest, arrays)
    manifest["arrays"]["trees.cuts"] |= entry
    with pytest.raises(BundleError, match="malformed"):
        load_without_self_test(pack_bundle(manifest, array_bytes))


def test_load_rejects_overlapping_arrays():
    manifest, arrays = unpack_trees()
    array_bytes = serialize_arrays(manifest, arrays)
    manifest["arrays"]["alias"] = manifest["arrays"]["trees.cuts"]
    with pytest.raises(BundleError, match="beyond"):
        load_without_self_test(pack_bundle(manifest, array_bytes))


def test_load_rejects_truncated_array_bytes():
    manifest, arrays = unpack_trees()
    with pytest.raises(BundleError, match="beyond"):
        load_without_self_test(pack_bundle(manifest, serialize_arrays(manifest, arrays)[:-1]))


def test_load_rejects_shape_with_many_dimensions():
    manifest, arrays = unpack_trees()
    array_bytes = serialize_arrays(manifest, arrays)
    manifest["arrays"]["trees.cuts"]["shape"] = [9] * 1000
    with pytest.raises(BundleError, match="dimensions"):
        load_without_self_test(pack_bundle(manifest, array_bytes))
