"""Reconstruct a spec from a bundle's manifest, to parse local records with."""

from collections.abc import Collection, Mapping
from typing import Any

from pocketcare import Field
from pocketcare.bundle import CLASS_SEPARATOR, Manifest
from pocketcare.tabular import EventJoin

from ...errors import SpecError
from ...spec.outcome import FOLLOW_UP_KEYS
from ...spec.schema import Spec, parse_spec

# A column name, or a mapping of [outcome] and [join] keys or, for an event log, of [events] keys.
type OutcomeOverrides = str | Mapping[str, Any] | None

_MAX_RANGE_BOUND = 1e15
_OUTCOME_KEYS = (
    "column",
    "bad",
    "good",
    "when",
    "missing",
    "time",
    "event",
    "missing_time",
    "horizon",
    "values",
    *FOLLOW_UP_KEYS,
)
_PARSING_KEYS = ("unit", "pair", "part", "blank")
_EVENT_KEYS = ("user", "time", "kind", "count", "calendar")
# These name columns of the study design. False says that the table has no such column.
DESIGN_KEYS = ("group", "person", "weight", "entry")


def reconstruct_spec(
    manifest: Manifest, outcome_overrides: OutcomeOverrides, encoding: str | None
) -> Spec:
    """Build the spec that parses local records for `manifest`, applying `outcome_overrides`."""
    stored_outcome = manifest["outcome"]
    records = manifest.get("records", {})
    is_log = "activity" in manifest
    is_survival = "horizon" in stored_outcome
    overrides = (
        {"event" if is_survival else "column": outcome_overrides}
        if isinstance(outcome_overrides, str)
        else dict(outcome_overrides or {})
    )
    join = {key: overrides.pop(key) for key in EventJoin._fields if key in overrides and not is_log}
    if "predictor_events" not in join:
        join = {**manifest.get("join", {}), **join}
    design = {} if is_log else {key: overrides.pop(key) for key in DESIGN_KEYS if key in overrides}
    if unknown_keys := overrides.keys() - set(_EVENT_KEYS if is_log else _OUTCOME_KEYS):
        allowed_keys = ", ".join(_EVENT_KEYS if is_log else _OUTCOME_KEYS + DESIGN_KEYS)
        raise SpecError(
            f"outcome cannot have {min(unknown_keys)!r} for this bundle: it takes {allowed_keys}"
        )
    document: dict[str, Any] = {"name": manifest["name"], "encoding": encoding}
    document |= {"join": join} if join else {}
    outcome = {"threshold": stored_outcome["threshold"]} | (
        {"horizon": stored_outcome["horizon"]} if is_survival else {}
    )
    if is_log:
        activity = manifest["activity"]
        events = records.get("events", {}) | overrides | {"timezone": activity["timezone"]}
        _require_keys(events, ("user", "time", "kind") if activity["kinds"] else ("user", "time"))
        outcome |= {"churn_gap": activity["churn_gap"]}
        return parse_spec(document | {"outcome": outcome, "events": events})
    defaults = _get_class_outcome_keys(manifest) | records.get("outcome", {})
    if (
        is_survival
        and overrides.get("horizon", stored_outcome["horizon"]) != stored_outcome["horizon"]
    ):
        raise SpecError(
            f"this model's horizon is {stored_outcome['horizon']:g}, and cannot be changed"
        )
    if not is_survival and overrides.keys() & {"time", "event", "horizon"}:
        # For example, a published Cox score whose horizon appears only in its label.
        _require_keys(overrides, ("time", "event", "horizon"))
        defaults = {}
        is_survival = True
    if (
        "when" in defaults
        and "when" in overrides
        and overrides.get("column", defaults["column"]) == defaults["column"]
        and overrides["when"].split() != defaults["when"].split()
    ):
        raise SpecError(
            f"this model predicts {defaults['when']}, and cannot be tested on another cut-off"
        )
    if "time" in overrides and "end" not in overrides:
        date_keys = ("start", "end", "calendar", "date_order", "time_unit")
        defaults = {key: value for key, value in defaults.items() if key not in date_keys}
    if defaults.get("competing") and "bad" in overrides and "competing" not in overrides:
        raise SpecError("this model has competing events, so with --bad give --competing too")
    if overrides.keys() & {"bad", "when"}:
        replaced_keys = ("bad", "when", "censored", "competing", "range", "values")
        defaults = {key: value for key, value in defaults.items() if key not in replaced_keys}
    elif "when" in defaults and overrides.get("column", defaults["column"]) != defaults["column"]:
        raise SpecError(
            f"this outcome is {defaults['when']}: give `when` or `bad` for the new column"
        )
    if "when" in defaults | overrides:
        defaults.pop("bad", None)
    _require_keys(defaults | overrides, ("time", "event") if is_survival else ("column",))
    features = {
        field.name: _to_feature_spec(field) for field in map(Field.from_json, manifest["fields"])
    }
    # A pair's column is split once, for its predictor and its question alike.
    features |= {
        field.name: _to_feature_spec(field) | {"predictor": False}
        for field in map(Field.from_json, manifest.get("questions", ()))
        if field.pair
    }
    merged_outcome = outcome | defaults | overrides
    design = records.get("design", {}) | design
    if (entry := design.pop("entry", None)) is not None and (entry or is_survival):
        merged_outcome["entry"] = entry
    document |= design | {"group": design.get("group") or None}
    # A spec allows `good` only for classes and advice.
    good_labels = merged_outcome.pop("good", None)
    spec = parse_spec(document | {"outcome": merged_outcome, "features": features})
    units = spec.outcome.resolved_time_unit, stored_outcome.get("time_unit")
    if (
        spec.outcome.time
        and all(units)
        and units[0] != units[1]
        and spec.outcome.time != records.get("outcome", {}).get("time")
    ):
        raise SpecError(
            f"{spec.outcome.time} seems to be in {units[0]}, and the model's times "
            f"are in {units[1]}: convert them"
        )
    labels = [
        str(label)
        for label in ([good_labels] if isinstance(good_labels, str | int) else good_labels or ())
    ]
    return spec.model_copy(update={"outcome": spec.outcome.model_copy(update={"good": labels})})


def _get_class_outcome_keys(manifest: Manifest) -> dict[str, Any]:
    stored_outcome = manifest["outcome"]
    if "column" not in stored_outcome:
        return {}
    bad_labels = [
        label
        for merged_label in stored_outcome["bad"]
        for label in merged_label.split(CLASS_SEPARATOR)
    ]
    return {"column": stored_outcome["column"], "bad": bad_labels}


def _require_keys(present_keys: Collection[str], required_keys: Collection[str]) -> None:
    if missing_keys := [key for key in required_keys if key not in present_keys]:
        options_text = " ".join(
            f"--{key} {'TIME' if key == 'horizon' else 'COLUMN'}" for key in missing_keys
        )
        raise SpecError(
            f"the bundle does not say how to read these records: give {options_text}, or those "
            "keys in `outcome`"
        )


def _to_feature_spec(field: Field) -> dict[str, Any]:
    feature: dict[str, Any] = {"type": field.type}
    if field.axes:
        feature["columns"] = list(field.columns)
    elif field.values:
        feature["values"] = list(field.values)
    else:
        feature["range"] = [
            max(field.range[0], -_MAX_RANGE_BOUND),
            min(field.range[1], _MAX_RANGE_BOUND),
        ]
    feature |= {key: value for key in _PARSING_KEYS if (value := getattr(field, key))}
    return feature | ({"missing": list(field.missing)} if field.missing else {})
