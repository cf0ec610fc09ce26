"""Validate the manifest and arrays of an untrusted bundle before it is used.

Each failure raises ValueError, which `load` converts to BundleError. The limits bound the time and
memory of every later call. The core validates the indexes in the arrays as it loads them.
"""

from __future__ import annotations

from math import isnan
from typing import Any

from ..core.memory import summarize_numbers
from .archive import GENERATOR_TEST_ARRAYS, Bundle
from .arrays import ArrayMapping, Tensor, get_tensor
from .limits import (
    INTERVAL_KNOTS,
    MAX_ACTIONS,
    MAX_COLUMNS,
    MAX_FORMULA_BINDINGS,
    MAX_FORMULA_FIELDS,
    MAX_FORMULA_STEPS,
    MAX_INTERVAL_RANK,
    MAX_KNOTS,
    MAX_NODES,
    MAX_OUTPUTS,
    MAX_RULES,
    MAX_SUMMARY_ROWS,
    MAX_TREATMENTS,
    MAX_VALUES,
    MAX_WEEK_SAMPLES,
    MAX_WIDTH,
)
from .manifest import Fraction, Manifest, Number
from .schema import matches_schema

# The alternative sets of keys that an outcome and an advice rule may have.
_CLASS_KEYS = {"threshold", "column", "classes", "bad", "good"}
_SURVIVAL_KEYS = {"threshold", "horizon", "times"}
_OUTCOME_KEYS = (
    _CLASS_KEYS,
    _CLASS_KEYS | {"when"},
    _SURVIVAL_KEYS,
    _SURVIVAL_KEYS | {"time_unit"},
)
_RULE_KEYS = ({"lower", "higher", "gap"}, {"if", "then"})
_METRIC_KEYS = ("auc", "sensitivity", "specificity")
_TEXT_TABLE_SCHEMAS = {
    "labels": dict[str, str],
    "units": dict[str, str],
    "values": dict[str, dict[str, str]],
}


def get_min_coalitions(field_count: int) -> int:
    """Return the minimum coalition count for `field_count` fields.

    Fewer coalitions can leave the Shapley regression singular.
    """
    return max(128, 4 * field_count)


def get_max_coalitions(field_count: int) -> int:
    return 8 * get_min_coalitions(field_count)


def _require_condition(condition: object, item_description: str) -> None:
    if not condition:
        raise ValueError(f"invalid {item_description}")


def _check_manifest_types(manifest: dict[str, Any]) -> None:
    """Check `manifest` against `Manifest`, ignoring the top-level keys that the archive adds."""
    for key, schema in Manifest.__annotations__.items():
        if key in manifest:
            _require_condition(matches_schema(manifest[key], schema), key)
        else:
            _require_condition(key in Manifest.__optional_keys__, key)
    _require_condition(manifest["outcome"].keys() - {"origin"} in _OUTCOME_KEYS, "outcome")
    _require_condition(
        all(rule.keys() in _RULE_KEYS for rule in manifest["advice"]["rules"]), "advice"
    )
    # A rate is None if it was suppressed for k-anonymity, and an AUC if a formula was not evaluated.
    auc_schema = Fraction | None if manifest["model"]["form"] == "formula" else Fraction
    metrics = [manifest["metrics"].get(key, "absent") for key in _METRIC_KEYS]
    _require_condition(matches_schema(metrics[0], auc_schema), "metrics")
    _require_condition(matches_schema(metrics[1:], list[Fraction | None]), "metrics")
    _require_condition("en" in manifest["texts"], "texts")
    for texts in manifest["texts"].values():
        for key, text in texts.items():
            _require_condition(matches_schema(text, _TEXT_TABLE_SCHEMAS.get(key, str)), "texts")


def validate_bundle(bundle: Bundle) -> None:
    """Raise ValueError unless `bundle` matches the manifest schema and the array limits."""
    # Typed as Any until it has been validated as a `Manifest`.
    manifest: Any = bundle.manifest
    arrays = bundle.arrays
    _check_manifest_types(manifest)
    columns = [column for field in manifest["fields"] for column in _validate_field(field)]
    name_sets = [{field["name"] for field in group} for group in (columns, manifest["fields"])]
    _require_condition(
        0 < len(name_sets[0]) == len(columns) <= MAX_COLUMNS
        and len(name_sets[1]) == len(manifest["fields"]),
        "names",
    )
    field_count = len(manifest["fields"])
    _require_condition(
        get_min_coalitions(field_count)
        <= manifest["coalitions"]
        <= get_max_coalitions(field_count),
        "coalitions",
    )

    outcome = manifest["outcome"]
    labels = outcome.get("classes") or outcome.get("times") or []
    _require_condition(
        0 < len(set(labels)) == len(labels) <= MAX_OUTPUTS and outcome.get("bad", True), "outcome"
    )
    is_logistic = manifest["model"]["link"] == "logistic"
    _require_condition(len(labels) == 2 or not is_logistic, "link")
    score_count = 1 if is_logistic else len(labels)
    if calibration := manifest["model"].get("calibration"):
        is_softmax = manifest["model"]["link"] == "softmax"
        _require_condition(is_softmax and len(calibration["shifts"]) == score_count, "calibration")

    for name in ("self_test.inputs", "prototypes", "background", "marginals"):
        _check_rows(arrays, name, columns)
    test_row_count = get_tensor(arrays, "self_test.inputs").shape[0]
    _check_array(arrays, "self_test.outputs", "f", test_row_count, len(labels))
    quartiles = _check_array(arrays, "quartiles", "f", len(columns), 3, require_finite=False)
    _require_condition(
        list(map(isnan, quartiles.values))
        == ["values" in column for column in columns for _ in range(3)],
        "quartiles",
    )
    if manifest["model"]["form"] == "net":
        _check_net(arrays, manifest, len(columns), score_count)
    elif manifest["model"]["form"] == "formula":
        _check_formula(manifest, name_sets[0], score_count)
    else:
        _check_trees(arrays, len(columns), score_count)
    if "generator" in manifest:
        _check_generator(arrays, "generator", manifest["generator"]["layers"], len(columns))
    if "weeks" in manifest:
        _check_week_generator(arrays, manifest, len(columns))
    if "interval" in manifest:
        term_count = sum(
            (len(column.get("values", ())) or INTERVAL_KNOTS) + 1 for column in columns
        )
        _check_array(arrays, "interval", "i", term_count, range(1, MAX_INTERVAL_RANK + 1))
    _check_triage_config(manifest, name_sets[0] | name_sets[1], len(columns))
    if activity := manifest.get("activity"):
        _require_condition(len(activity["actions"]) <= MAX_ACTIONS, "actions")
        _require_condition(
            all(field["type"] == "number" for field in manifest["fields"]), "activity fields"
        )


def _check_triage_config(
    manifest: dict[str, Any], reserved_names: set[str], column_count: int
) -> None:
    questions = [
        column for field in manifest.get("questions", ()) for column in _validate_field(field)
    ]
    _require_condition(
        len({question["name"] for question in questions} - reserved_names) == len(questions),
        "questions",
    )
    _require_condition(
        all(question.get("predictor") is False for question in questions), "questions"
    )
    _require_condition(not any("fallback" in question for question in questions), "questions")
    _check_derived_fields(manifest, questions)
    _require_condition(not any("predictor" in field for field in manifest["fields"]), "fields")
    for name in ("danger", "checks", "bands", "treatments"):
        rules = manifest.get(name, ())
        _require_condition(
            len(rules) <= (MAX_TREATMENTS if name == "treatments" else MAX_RULES),
            f"number of {name}",
        )
        _require_condition(
            all(rule.get(key, True) for rule in rules for key in ("say", "label", "source")), name
        )
    band_starts = [band["start"] for band in manifest.get("bands", ())]
    _require_condition(band_starts == sorted(band_starts), "bands")
    if ood_config := manifest.get("familiar"):
        pairs = [column[key] for column in ood_config["columns"] for key in ("usual", "slopes")]
        _require_condition(list(map(len, pairs)) == [2] * 2 * column_count, "familiar")
    _require_condition(
        "activity" not in manifest or not manifest.keys() & {"questions", "treatments", "derived"},
        "activity",
    )


def _check_derived_fields(manifest: dict[str, Any], questions: list[dict[str, Any]]) -> None:
    """Check the attributes of derived fields. `Derivation` validates the formulas as it loads."""
    formulas = manifest.get("derived", ())
    fields = [*manifest["fields"], *questions]
    axes = [axis for field in fields for axis in field.get("axes", ())]
    derived_fields = [field for field in fields + axes if field.get("derived")]
    _require_condition(
        len(derived_fields) == len(formulas) <= MAX_FORMULA_BINDINGS
        and bool(formulas) == ("derived" in manifest)
        and sum(len(formula["steps"]) for formula in formulas) <= MAX_FORMULA_STEPS
        and not any("derived" in axis for axis in axes),
        "derived",
    )
    _require_condition(
        not any(f["type"] in ("date", "place") or "change" in f for f in derived_fields), "derived"
    )
    # Advice may change a question only through a formula.
    source_names = [
        step[1:2] for formula in formulas for step in formula["steps"] if type(step) is list
    ]
    _require_condition(
        all([question["name"]] in source_names for question in questions if "change" in question),
        "questions",
    )


def _validate_field(field: dict[str, Any]) -> list[dict[str, Any]]:
    """Validate the serialized `field` and return its columns: two for a location, else one."""
    subject = f"field {field['name'][:60]!r}"
    axes = field.get("axes", [])
    _require_condition(len(axes) == (2 if field["type"] == "place" else 0), subject)
    _require_condition(
        all(axis["type"] == "number" and "change" not in axis for axis in axes), subject
    )
    _require_condition(not axes or not field.keys() & {"values", "change"}, subject)
    for column in axes or [field]:
        _check_parsing_attributes(column, subject)
        if column["type"] in ("category", "ordinal"):
            codes = range(len(column.get("values", ())))
            _require_condition(
                0 < len(codes) <= MAX_VALUES and column.get("fallback", 0) in codes, subject
            )
            _require_condition("wraps" not in column and "seen" not in column, subject)
            continue
        _require_condition(
            "values" not in column
            and all(len(column.get(key, ())) == 2 for key in ("range", "seen")),
            subject,
        )
        _require_condition(
            column["range"][0] <= column["seen"][0] <= column["seen"][1] <= column["range"][1],
            subject,
        )
        if "change" in column:
            _require_condition(
                matches_schema(column.get("safe"), tuple[Number, Number]),
                subject,
            )
            _require_condition(
                column["range"][0] <= column["safe"][0] <= column["safe"][1] <= column["range"][1],
                subject,
            )
    return axes or [field]


def _check_parsing_attributes(column: dict[str, Any], subject: str) -> None:
    if column["type"] == "date":
        from ..inputs.calendars import get_supported_range

        first_day, last_day = get_supported_range(column.get("calendar", "gregorian"))
        _require_condition(
            column.get("predictor") is False
            and "change" not in column
            and all(first_day <= day <= last_day for day in column.get("range", ())),
            subject,
        )
    else:
        _require_condition(not column.keys() & {"calendar", "default", "date_order"}, subject)
    if column.keys() & {"pair", "part"}:
        is_numeric = column["type"] in ("number", "integer")
        _require_condition(is_numeric and column.keys() >= {"pair", "part"}, subject)
    _require_condition(
        "blank" not in column or column["blank"] in column.get("values", ()), subject
    )


def _check_array(
    arrays: ArrayMapping,
    array_name: str,
    dtype_kinds: str,
    *expected_shape: int | range,
    require_finite: bool = True,
) -> Tensor:
    """Return `arrays[array_name]` after validating its dtype kind, shape and finiteness.

    A range in `expected_shape` gives the allowed sizes of that axis.
    """
    array = get_tensor(arrays, array_name)
    _require_condition(
        array.dtype[1] in dtype_kinds and len(array.shape) == len(expected_shape), array_name
    )
    axis_sizes = zip(array.shape, expected_shape, strict=True)
    _require_condition(
        all(
            size in allowed_sizes if type(allowed_sizes) is range else size == allowed_sizes
            for size, allowed_sizes in axis_sizes
        ),
        f"shape of {array_name}",
    )
    _require_condition(
        not require_finite or array.dtype[1] != "f" or summarize_numbers(array.values)[2],
        f"value in {array_name}",
    )
    return array


def _check_rows(arrays: ArrayMapping, array_name: str, columns: list[dict[str, Any]]) -> None:
    allowed_row_counts = range(
        array_name != "prototypes", MAX_SUMMARY_ROWS if array_name == "prototypes" else 129
    )
    rows = _check_array(
        arrays, array_name, "f", allowed_row_counts, len(columns), require_finite=False
    )
    for index, column in enumerate(columns):
        low, high = column["range"] if "values" not in column else (0, len(column["values"]) - 1)
        minimum, maximum, _ = summarize_numbers(rows.values[index :: len(columns)].tolist())
        _require_condition(minimum >= low and maximum <= high, f"value in {array_name}")


def _check_layers(
    arrays: ArrayMapping, prefix: str, layer_count: int, input_width: int, output_width: int
) -> None:
    for layer_index in range(layer_count):
        width = output_width if layer_index == layer_count - 1 else range(1, MAX_WIDTH + 1)
        input_width = _check_array(
            arrays, f"{prefix}.{layer_index}.weights", "if", input_width, width
        ).shape[1]
        for parameter in ("scale", "bias"):
            _check_array(arrays, f"{prefix}.{layer_index}.{parameter}", "f", input_width)


def _check_generator(
    arrays: ArrayMapping, generator_name: str, layer_count: int, column_count: int
) -> None:
    inputs_name, outputs_name = GENERATOR_TEST_ARRAYS[generator_name]
    _check_array(arrays, f"{generator_name}.columns", "f", 5, column_count)
    test_inputs = _check_array(
        arrays, inputs_name, "f", range(1, MAX_SUMMARY_ROWS), column_count, require_finite=False
    )
    _check_array(arrays, outputs_name, "f", *test_inputs.shape)
    _check_layers(arrays, generator_name, layer_count, column_count, column_count)


def _check_week_generator(
    arrays: ArrayMapping, manifest: dict[str, Any], column_count: int
) -> None:
    action_count = len(manifest.get("activity", {}).get("actions", ()))
    allowed_widths = range(1, MAX_WIDTH + 1)
    _require_condition(action_count, "weeks")
    axes = _check_array(arrays, "weeks.axes", "f", column_count, allowed_widths)
    noise = _check_array(arrays, "weeks.noise", "f", range(1, MAX_WEEK_SAMPLES + 1), allowed_widths)
    width = action_count + 1 + axes.shape[1] + noise.shape[1]
    _check_generator(arrays, "weeks", manifest["weeks"]["layers"], width)


def _check_net(
    arrays: ArrayMapping, manifest: dict[str, Any], column_count: int, score_count: int
) -> None:
    (basis_size,) = _check_array(arrays, "net.knots", "f", range(MAX_KNOTS + 1)).shape
    _check_array(arrays, "net.knot_starts", "i", column_count + 1)
    if "net.phases" in arrays:
        coordinate_count = 2 * (column_count - len(manifest["fields"]))
        (frequency_count,) = _check_array(arrays, "net.phases", "f", range(1, MAX_COLUMNS)).shape
        _check_array(arrays, "net.centre", "f", coordinate_count)
        _check_array(arrays, "net.frequencies", "f", coordinate_count, frequency_count)
        basis_size += frequency_count
    _check_layers(arrays, "net", manifest["model"]["layers"], basis_size, score_count)


def _check_formula(manifest: dict[str, Any], column_names: set[str], score_count: int) -> None:
    model = manifest["model"]
    bindings = manifest["model"]["let"]
    _require_condition(
        model["link"] == ("softmax" if "calibration" in model else "identity") and score_count == 2,
        "link",
    )
    _require_condition(
        len(manifest["fields"]) == len(column_names) <= MAX_FORMULA_FIELDS, "formula"
    )
    _require_condition(
        len({binding["name"] for binding in bindings} - column_names)
        == len(bindings)
        <= MAX_FORMULA_BINDINGS,
        "let",
    )
    _require_condition(
        len(model["risk"]) + sum(len(binding["steps"]) for binding in bindings)
        <= MAX_FORMULA_STEPS,
        "risk",
    )


def _check_trees(arrays: ArrayMapping, column_count: int, score_count: int) -> None:
    (node_count,) = _check_array(arrays, "trees.column", "i", range(1, MAX_NODES + 1)).shape
    _check_array(arrays, "trees.roots", "i", range(1, node_count + 1))
    for name, dtype_kinds in (
        ("split", "i"),
        ("blank_right", "u"),
        ("source", "i"),
        ("cover", "f"),
    ):
        _check_array(arrays, f"trees.{name}", dtype_kinds, node_count)
    _check_array(arrays, "trees.children", "i", node_count, 2)
    _check_array(arrays, "trees.values", "f", range(node_count + 1), score_count)
    _check_array(arrays, "trees.bias", "f", score_count)
    _check_array(
        arrays, "trees.subsets", "u", range(node_count + 1), range(node_count + 2 + MAX_VALUES)
    )
    (threshold_count,) = _check_array(arrays, "trees.cuts", "f", range(3 * MAX_NODES)).shape
    _check_array(arrays, "trees.float32_cuts", "f", threshold_count)
    _check_array(arrays, "trees.cut_starts", "i", column_count + 1)
