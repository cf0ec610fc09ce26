"""Forge bundles that get past the checksums and the self-test, so that they reach the kernels."""

from contextlib import suppress

import numpy as np

import pocketcare
from device.core.factories import make_forest, make_net
from device.core.forgery import (
    CASES,
    load_without_self_test,
    pack_bundle,
    serialize_arrays,
    unpack_fixture,
)
from fuzz.data_provider import FuzzDataProvider
from pocketcare import PocketCareError
from pocketcare.cli.inspect import format_summary, summarize_bundle
from pocketcare.inputs.fields import Field, flatten_fields

# One block and two rows.
BATCH_ROWS = 130
# The kernels use these arrays as indexes, so they get half of the mutations.
INDEX_ARRAY_SUFFIXES = (".roots", ".column", ".children", ".split", "_starts")
DTYPES = ["|i1", "|u1", "<i2", "<i4", "<f4", "<f8"]
EDGE_INTEGERS = [0, 1, 2, -1, -2, 127, 128, 253, 254, 255, 256, 32767, 2**31 - 1, -(2**31)]
EDGE_FLOATS = [0, 1, -1, 0.5, 1e-45, 5e-324, 1e9, 3e38, -3e38, 1e308, -1e308, np.nan, np.inf]


def exercise_model(model, case, explanation_methods=("shapley", "lime")):
    """Call every method of `model` that applies to `case`, even if an earlier one rejects it."""

    def call_method(method, /, *arguments, **options):
        with suppress(PocketCareError):
            return method(*arguments, **options)

    call_method(lambda: format_summary(summarize_bundle(model, model._bundle)))
    if "row" in case:
        row = case["row"]
        call_method(model.dangers, row)
        call_method(model.treatments, row)
        call_method(model.analyse, [row])
        for method in ("best", "pce", "gan"):
            call_method(model.advise, row, method=method)
    else:
        call_method(model.plan, case["events"], case["as_of"])
        row = call_method(model.features, case["events"], case["as_of"]) or {}
    call_method(lambda: pocketcare.fhir.risk_assessment(model, model.predict(row), "Patient/1"))
    call_method(model.explain_many, [row])
    for method in explanation_methods:
        call_method(model.explain, row, method)
    other_rows = model.prototypes[:7]
    rows = ([row, *other_rows] * BATCH_ROWS)[:BATCH_ROWS]
    call_method(model.predict_many, rows, "collect")
    columns = {key: [item.get(key) for item in rows] for key in row}
    call_method(model.predict_many, columns, "collect")


def mutate_array(provider, arrays):
    """Change the items, the length or the dtype of one of `arrays`."""
    index_names = [name for name in arrays if name.endswith(INDEX_ARRAY_SUFFIXES)]
    name = provider.pick_value(
        index_names if index_names and provider.consume_int(2, 1) else arrays
    )
    values = arrays[name]
    mutation_type = provider.consume_int(8, 1)
    if mutation_type == 0 or not values.size:
        shape = list(values.shape)
        axis = provider.consume_int(values.ndim, 1)
        shape[axis] = max(shape[axis] + provider.consume_int(9, 1) - 4, 0)
        arrays[name] = np.resize(values, shape)
        return
    if mutation_type == 1:
        arrays[name] = values.astype(provider.pick_value(DTYPES))
        return
    if provider.consume_int(2, 1):
        values = arrays[name] = values.astype(
            {"f": "<f8", "i": "<i4", "u": "|u1"}[values.dtype.kind]
        )
    index = provider.consume_int(values.size)
    edge_values = EDGE_FLOATS if values.dtype.kind == "f" else EDGE_INTEGERS
    value = np.array(provider.pick_value(edge_values)).astype(values.dtype)
    if mutation_type == 2:
        values.flat[index : index + provider.consume_int(values.size)] = value
    elif mutation_type == 3:
        values *= value
    elif mutation_type == 4:
        values.flat[index] = values.flat[provider.consume_int(values.size)]
    elif mutation_type == 5:
        values.flat[index] += np.array(provider.consume_int(9, 1) - 4).astype(values.dtype)
    else:
        values.flat[index] = value


def replace_model(provider, manifest, arrays):
    """Replace the device model with a valid random one, whose sizes no fixture has."""
    rng = np.random.default_rng(provider.consume_int(1 << 16))
    fields = tuple(map(Field.from_json, manifest["fields"]))
    columns = flatten_fields(fields)
    config = manifest["model"]
    score_count = 1 if config["link"] == "logistic" else arrays["self_test.outputs"].shape[1]
    for name in [name for name in arrays if name.startswith(("net.", "trees."))]:
        del arrays[name]
    if provider.consume_int(3, 1) == 0:
        widths = rng.choice([1, 15, 16, 17, 33], provider.consume_int(3, 1)).tolist()
        net = make_net(rng, fields, [*widths, score_count], 3 * (len(columns) - len(fields)))
        layers = net.pop("layers")
        for index, layer in enumerate(layers):
            net |= zip(
                (f"{index}.{key}" for key in ("weights", "scale", "bias")), layer, strict=True
            )
        config |= {"form": "net", "layers": len(layers)}
        arrays |= {f"net.{name}": values for name, values in net.items()}
        return
    threshold_counts = rng.choice([0, 1, 9, 9, 253, 254, 507], len(columns)).tolist()
    is_chain = provider.consume_int(4, 1) == 0
    max_leaves = provider.pick_value([1, 2, 9, 64, 65, 129] + ([] if is_chain else [256, 257]))
    leaf_counts = [max_leaves, *rng.integers(1, 20, provider.consume_int(18, 1))]
    forest = make_forest(rng, threshold_counts, leaf_counts, score_count, 0.1, is_chain)
    if not len(forest["subsets"]):
        forest["subsets"] = np.zeros((0, 0), "u1")
    column_cuts = np.split(forest["cuts"], forest["cut_starts"][1:-1])
    for column, cuts in zip(columns, column_cuts, strict=True):
        low, high = (0, len(column.values)) if column.values else column.seen
        cuts[:] = np.sort(rng.uniform(low, high, len(cuts)))
    forest["float32_cuts"] = forest["cuts"].astype("f4")
    config["form"] = "trees"
    arrays |= {f"trees.{name}": values for name, values in forest.items()}


def fuzz_bundle(data):
    provider = FuzzDataProvider(data)
    name = provider.pick_value(CASES)
    # Advice needs a high risk.
    case = provider.pick_value(sorted(CASES[name], key=lambda case: -case["risk"])[:8])
    # LIME's first call scores thousands of rows, which takes longer than all other calls together.
    explanation_methods = ["shapley"] if provider.consume_int(8, 1) < 7 else ["shapley", "lime"]
    manifest, arrays = unpack_fixture(name)
    if provider.consume_int(3, 1) == 0:
        replace_model(provider, manifest, arrays)
    with np.errstate(all="ignore"):
        for _ in range(provider.pick_value([0, 1, 1, 2, 3])):
            mutate_array(provider, arrays)
    array_bytes = serialize_arrays(manifest, arrays)
    for _ in range(provider.pick_value([0, 0, 0, 1, 1, 2])):
        provider.mutate_document(manifest)
    content = bytearray(pack_bundle(manifest, array_bytes))
    if provider.consume_int(16, 1) == 15:
        content[provider.consume_int(200) - 140] = provider.consume_int(256, 1)
    try:
        model = load_without_self_test(bytes(content))
    except PocketCareError:
        return
    exercise_model(model, case, explanation_methods)
