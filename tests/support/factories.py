"""Factories for simulated tables, specs and models that are fast enough for property tests."""

import itertools
import json
import math
import re
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import tomlkit
from scipy.special import expit
from xgboost import XGBClassifier

import pocketcare
from examples.simulated_learners import simulate_learners
from pocketcare.bundle.archive import read_bundle
from pocketcare_export import build
from pocketcare_export.bundling.assembly import assemble_bundle
from pocketcare_export.bundling.bundle_draft import create_bundle_draft, create_trained_model_card
from pocketcare_export.bundling.packing import pack_bundle
from pocketcare_export.data.table_dataset import load_dataset
from pocketcare_export.device_models.converters.ensembles import read_ensemble
from pocketcare_export.device_models.converters.trees import convert_tree_ensemble
from pocketcare_export.device_models.net_weights import NetWeights, serialize_net
from pocketcare_export.findings import Findings
from pocketcare_export.spec.schema import parse_spec
from support.released import RELEASED, ROOT

# Default keys that `built` adds to a spec. The `fast_distillation` fixture sets one.
SPEC_DEFAULTS = {}


def simulate_patients(row_count=1200, seed=0):
    """Simulate `row_count` patients with a binary outcome `died`."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.integers(25, 90, row_count),
            "systolic": rng.normal(140, 22, row_count).round().astype(int),
            "temperature": rng.normal(37, 0.6, row_count).round(1),
            "lactate": rng.gamma(3, 0.8, row_count).round(2),
            "smoker": rng.choice(["no", "yes"], row_count),
            "cancer": rng.choice(["no", "yes", "metastatic"], row_count, p=[0.6, 0.25, 0.15]),
            "stage": rng.integers(1, 4, row_count),
        }
    )
    log_odds = (
        0.04 * (table.age - 60)
        + 0.045 * (table.systolic - 140)
        + 0.35 * (table.lactate - 2.4)
        + 1.0 * (table.smoker == "yes")
        + 1.0 * (table.cancer == "metastatic")
        - 1.3
    )
    table["died"] = (rng.random(row_count) < expit(log_odds)).astype(int)
    table.loc[rng.random(row_count) < 0.12, "lactate"] = np.nan
    return table


def make_patient_spec(**overrides):
    """Return the spec for the `patients` table, updated with `overrides`."""
    action_keys = {"change": "down", "safe": [110, 150], "step": 5}
    return {
        "name": "simulated-patients",
        "teacher": "xgboost",
        "outcome": {"column": "died", "bad": [1], "threshold": 0.3},
        "features": {
            "age": {"type": "integer", "range": [18, 110], "unit": "years"},
            "systolic": {"type": "integer", "unit": "mmHg", "effect": "raises", **action_keys},
            "temperature": {"type": "number", "unit": "C", "optional": True},
            "lactate": {"type": "number", "change": "down", "safe": [0.5, 2], "step": 0.1},
            "smoker": {"type": "category", "values": ["no", "yes"], "change": "down"},
            "cancer": {"type": "category"},
            "stage": {"type": "ordinal", "values": [1, 2, 3]},
        },
        # Skip refits and cross-validation for speed. test_scoring.py covers the defaults.
        "advice": {"refits": 0},
        "folds": 0,
    } | overrides


def simulate_survival_patients(row_count=1500, seed=0):
    """Simulate right-censored survival data: `died` is the event indicator and `days` the time."""
    rng = np.random.default_rng(seed)
    table = simulate_patients(row_count, seed)
    log_hazard = (
        0.02 * (table.age - 60) + 0.025 * (table.systolic - 140) + 0.6 * (table.smoker == "yes")
    )
    event_days = rng.exponential(1400 * np.exp(-log_hazard))
    censoring_days = rng.uniform(100, 2000, row_count)
    return table.assign(
        days=np.ceil(np.minimum(event_days, censoring_days)),
        died=1 * (event_days <= censoring_days),
    )


def make_survival_spec(**overrides):
    """Return the spec for `simulate_survival_patients`, updated with `overrides`."""
    outcome = {"time": "days", "event": "died", "horizon": 365, "threshold": 0.3}
    return make_patient_spec(teacher="survival-forest", outcome=outcome) | overrides


def make_churn_spec(**overrides):
    """Return the spec for a simulated event log, updated with `overrides`."""
    return {
        "name": "simulated-learners",
        "teacher": "survival-forest",
        "outcome": {"churn_gap": 21, "horizon": 30, "threshold": 0.4},
        "events": {"user": "learner", "time": "time", "kind": "kind", "timezone": "Asia/Yangon"},
        "actions": {"quiz": {"max_per_day": 1}, "video": {"max_per_day": 2, "cost": 0.5}},
        "plan_days": 5,
        "advice": {"refits": 0},
        "folds": 0,
    } | overrides


def simulate_learner_cases():
    """Return (events, as-of date) pairs for new learners, 0 to 28 days after the last event."""
    rng = np.random.default_rng(0)
    cases = []
    for events in group_events_by_learner(simulate_learners(120, 150, seed=5)).values():
        offset = timedelta(int(rng.choice([0, 1, 2, 4, 7, 12, 17, 19, 20, 28])))
        last_event_date = events[rng.integers(len(events))]["time"].date()
        cases.append(
            (
                [event for event in events if event["time"].date() <= last_event_date],
                last_event_date + offset,
            )
        )
    return cases


def group_events_by_learner(log):
    return {
        name: events[["time", "kind"]].to_dict("records") for name, events in log.groupby("learner")
    }


def read_doc_examples(manual_version, page):
    """Return the (language, code) blocks of `page`. `manual_version` is "today" or "released"."""
    if manual_version == "released":
        return json.loads((RELEASED / "examples.json").read_text(encoding="utf-8"))[page]
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def build_test_bundle(directory, spec, data, **options):
    """Build `spec` in `directory` through the public API. Return the bundle path and metrics."""
    spec_path = Path(directory, "spec.toml")
    bundle_path = Path(directory, "model.pcare")
    spec_path.write_text(tomlkit.dumps(SPEC_DEFAULTS | spec), encoding="utf-8")
    return bundle_path, build(spec_path, data, bundle_path, **{"report": False} | options)


def copy_bundle_with_version(path, directory, version, arrays=(), **manifest_overrides):
    """Copy the bundle at `path` into `directory` with a new `version`, and return the copy's path."""
    bundle = read_bundle(path)
    copy_path = Path(directory, f"version-{version}.pcare")
    bundle.arrays.update(arrays)
    bundle.manifest.update(manifest_overrides, version=version)
    copy_path.write_bytes(pack_bundle(bundle))
    return copy_path


def make_random_problem(seed, model_type, feature_count_range=(2, 5), value_count_range=(3, 8)):
    """Return a random model, its spec with random constraints, and its high-risk rows."""
    rng = np.random.default_rng(seed)
    table = {"fixed": rng.normal(size=400).round(2)}
    features = {"fixed": {"type": "number"}}
    for index in range(rng.integers(*feature_count_range)):
        name = f"lever{index}"
        table[name], features[name] = _make_actionable_feature(
            rng, int(rng.integers(*value_count_range))
        )
    table = pd.DataFrame(table)
    rules = _make_random_rules(rng, features)
    codes = table.apply(
        lambda value_count_range: (
            pd.factorize(value_count_range, sort=True)[0] / value_count_range.nunique() - 0.5
        )
    )
    hidden = np.tanh(codes.to_numpy() @ rng.normal(size=(codes.shape[1], 5)) * 2)
    table["y"] = (
        hidden @ rng.normal(size=5) + rng.normal(size=400) * 0.3
    ).argsort().argsort() // 200
    document = {
        "name": "random",
        "outcome": {"column": "y", "bad": [1], "threshold": 0.5},
        "features": features,
        "advice": {"rules": rules} | ({"max_changes": 2} if rng.random() < 0.25 else {}),
    }
    spec = parse_spec(document)
    dataset = load_dataset(spec, table, None, Findings())
    cohort = dataset.teaching
    serialized_model = (
        make_random_net(cohort, rng) if model_type == "net" else _fit_tree_model(cohort, seed)
    )
    risk = cohort.compute_risk(serialized_model.compute_outputs(cohort.fields, cohort.x))
    threshold = float(np.quantile(risk, rng.uniform(0.2, 0.6))) + 1e-4
    model = pocketcare.Model(
        assemble_bundle(
            spec,
            create_bundle_draft(spec, serialized_model, dataset, threshold, {}),
            create_trained_model_card(spec, "random", cohort),
            {},
            dataset.validation.x,
        )
    )
    rows = [model._encoder.decode_row(row) for row in cohort.x[risk >= threshold].tolist()]
    return model, document, rows


def _make_actionable_feature(rng, value_count):
    change = str(rng.choice(["up", "down", "any", "any"]))
    feature = {"change": change, "cost": float(rng.choice([1, 1, 0.5, 3]))}
    if rng.random() < 0.3:
        names = [f"v{code}" for code in range(min(value_count, 5))]
        feature_type = str(rng.choice(["category", "ordinal"]))
        return rng.choice(names, 400), feature | {
            "type": feature_type,
            "values": names,
            "safe": names,
        }
    step = float(rng.choice([0.1, 0.25, 1, 5]))
    low = step * int(rng.integers(0, 5))
    column = (low + step * rng.uniform(-0.7, value_count - 0.3, 400)).round(2)
    column[rng.random(400) < rng.choice([0, 0.1])] = np.nan
    feature |= {
        "type": "number",
        "step": step,
        "safe": [low, round(low + step * (value_count - 1), 6)],
    }
    return column, feature | {
        "max_move": step * value_count / 2 if rng.random() < 0.3 else math.inf
    }


def _make_random_rules(rng, features):
    numeric_names = [name for name, feature in features.items() if "step" in feature]
    categorical_names = [name for name, feature in features.items() if "values" in feature]
    rules = []
    if len(numeric_names) > 1 and rng.random() < 0.4:
        rules.append({"lower": numeric_names[0], "higher": numeric_names[1]})
    if len(categorical_names) > 1:
        rules.append(
            {"if": {categorical_names[0]: ["v0"]}, "then": {categorical_names[1]: ["v0", "v1"]}}
        )
    return rules


def make_random_net(cohort, rng, output_count=1):
    knots = [
        np.arange(len(field.values)) if field.values else np.linspace(*field.seen, 4)
        for field in cohort.inputs
    ]
    tables = [rng.normal(size=(len(points) + 1, 8)).cumsum(0) * 0.4 for points in knots]
    layers = [
        (rng.normal(size=shape) * 0.4, rng.normal(size=shape[1]))
        for shape in ((8, 8), (8, output_count))
    ]
    link = "logistic" if output_count == 1 else "softmax"
    return serialize_net(NetWeights(knots, tables, rng.normal(size=8), layers), link, quantize=True)


def _fit_tree_model(cohort, seed):
    booster = XGBClassifier(n_estimators=20, max_depth=3, n_jobs=1, random_state=seed)
    ensemble = read_ensemble(booster.fit(cohort.x, cohort.y), cohort.x.shape[1])
    return convert_tree_ensemble(ensemble, lambda x: x, cohort).model


def list_permitted_values(feature, current_value):
    """Return every value that `feature` permits from `current_value`, independently of the SDK."""
    if "change" not in feature or current_value is None:
        return [current_value]
    if "values" in feature:
        moves = {
            value: i - feature["values"].index(current_value)
            for i, value in enumerate(feature["values"])
        }
    else:
        (low, high) = feature["safe"]
        step = feature["step"]
        step_counts = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
        moves = {
            round(step_count * step, 6): round(step_count * step - current_value, 6)
            for step_count in step_counts
        }
    direction = {"up": 1, "down": -1, "any": 0}[feature["change"]]
    max_move = feature.get("max_move", math.inf)
    return [
        current_value,
        *(
            value
            for value, move in moves.items()
            if move and move * direction >= 0 and abs(move) <= max_move
        ),
    ]


def satisfies_rules(spec, row, changes):
    changed_row = row | changes
    for rule in spec["advice"].get("rules", ()):
        if "lower" in rule:
            names = [rule["lower"], rule["higher"]]
            low, high = (changed_row[name] for name in names)
            is_violated = None not in (low, high) and (
                low >= high or high - low < rule.get("gap", 0)
            )
        else:
            names = [*rule["if"], *rule["then"]]
            is_applicable, is_satisfied = (
                all(changed_row[name] in values for name, values in rule[clause].items())
                for clause in ("if", "then")
            )
            is_violated = is_applicable and not is_satisfied
        if is_violated and changes.keys() & names:
            return False
    return len(changes) <= spec["advice"].get("max_changes", math.inf)


def compute_cost(model, spec, row, changes):
    total_cost = 0
    for name, new_value in changes.items():
        feature = spec["features"][name]
        if feature["type"] == "category":
            distance = 1
        elif feature["type"] == "ordinal":
            values = feature["values"]
            distance = abs(values.index(new_value) - values.index(row[name])) / (len(values) - 1)
        else:
            low, high = next(field.seen for field in model.fields if field.name == name)
            distance = abs(new_value - row[name]) / (high - low)
        total_cost += distance * feature.get("cost", 1)
    return total_cost


def enumerate_counterfactuals(model, spec, row):
    """Return every permitted set of changes to `row`, and the predicted risk of each."""
    grids = [
        list_permitted_values(spec["features"].get(name, {}), current_value)
        for name, current_value in row.items()
    ]
    change_sets = [
        {
            name: new_value
            for name, new_value in zip(row, values, strict=True)
            if new_value != row[name]
        }
        for values in itertools.product(*grids)
    ]
    change_sets = [changes for changes in change_sets if satisfies_rules(spec, row, changes)]
    return change_sets, model.predict_many([row | changes for changes in change_sets]).risk


def declare_classes(spec, table):
    """Return `spec` with the classes of `table.died` declared, if there are more than two."""
    if "column" not in spec["outcome"] or isinstance(table, Path) or table.died.nunique() <= 2:
        return spec
    return spec | {"outcome": spec["outcome"] | {"values": sorted(table.died.unique().tolist())}}
