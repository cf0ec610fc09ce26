"""Test that no bundle contains the unique extreme values or location of a canary person."""

import json
import re
import tomllib
import zipfile

import numpy as np
import onnx
import pandas as pd
import pytest
from ai_edge_litert import schema_py_generated as schema
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pocketcare
from examples.simulated_learners import simulate_learners
from pocketcare_export.data.table_dataset import load_dataset
from pocketcare_export.findings import Findings
from pocketcare_export.pipelines.init.draft import draft_spec
from pocketcare_export.spec.schema import parse_spec
from support.factories import build_test_bundle, make_churn_spec, simulate_patients

CANARY_VALUES = {
    "systolic": 31337,
    "temperature": 777.123,
    "lactate": 4321.75,
    "lat": 61.4321,
    "lon": 147.8765,
}


def make_user_pipeline(model):
    numeric_transformer = make_pipeline(SimpleImputer(), StandardScaler())
    return make_pipeline(make_column_transformer((numeric_transformer, list(CANARY_VALUES))), model)


# Enable cross-validation and confidence intervals. The slower teachers omit them.
DEFAULTS = {"folds": 5, "advice": {}}
TEACHERS = {
    "auto": {"teacher": "auto", "max_risk_error": 0.1},
    "auto regression": {"teacher": "auto", "auto": {"models": ["regression"]}, **DEFAULTS},
    "auto boosting": {"teacher": "auto", "form": "trees", **DEFAULTS},
    "sep": {"teacher": "sep"},
    "xgboost": {"teacher": "xgboost"},
    "tabnet": {"teacher": "tabnet", "tabnet": {"trials": 1}, "max_risk_error": 0.1},
    **{
        f"local {kind}": {
            "teacher": "local",
            "local": {
                "repeats": 1,
                "models": [kind],
                "jobs": 1,
                "keep": ["place", "systolic", "temperature", "lactate"],
            },
        }
        for kind in ("logistic", "forest", "mlp")
    },
    "survival-forest": {
        "teacher": "survival-forest",
        "outcome": {"time": "days", "event": "died", "horizon": 300, "threshold": 0.3},
    },
    "generator": {"teacher": "sep", "generator": True, "max_risk_error": 0.1},
    "own forest": make_user_pipeline(
        RandomForestClassifier(10, min_samples_leaf=10, random_state=0)
    ),
    "own logistic": make_user_pipeline(LogisticRegression()),
}


@pytest.fixture(scope="module")
def canary_data(tmp_path_factory):
    """Return the table, and a draft spec whose seed puts the canary row in the training split."""
    rng = np.random.default_rng(0)
    table = simulate_patients(600)
    table = table.assign(
        lat=rng.normal(-0.5, 0.1, 600).round(4), lon=rng.normal(34.8, 0.1, 600).round(4)
    )
    table.loc[0, list(CANARY_VALUES)] = list(CANARY_VALUES.values())
    table.to_csv(path := tmp_path_factory.mktemp("planted") / "table.csv", index=False)
    draft = draft_spec(path, "died")
    assert not find_canary_values(np.array(re.findall(r"\d+\.?\d*", draft), float))
    for seed in range(20):
        spec = tomllib.loads(draft) | {"seed": seed, "folds": 0, "advice": {"refits": 0}}
        if (load_dataset(parse_spec(spec), table, None, Findings()).train.x == 31337).any():
            return table, spec
    raise AssertionError("no seed in range(20) puts the canary row in the training split")


def extract_bundle_numbers(path):
    """Return every number in the bundle at `path`, decoding each member by its format."""
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(files.pop("manifest.json"))
    data = files.pop("arrays.bin")
    index = manifest.pop("arrays")
    arrays = [
        np.frombuffer(data, entry["dtype"], int(np.prod(entry["shape"])), entry["offset"])
        for entry in index.values()
    ]
    del manifest["checksums"]
    arrays.append(np.array(re.findall(r"\d+\.?\d*(?:e-?\d+)?", json.dumps(manifest)), float))
    for name in [name for name in files if name.endswith(".onnx")]:
        graph = onnx.load_from_string(files.pop(name)).graph
        arrays += [onnx.numpy_helper.to_array(tensor).ravel() for tensor in graph.initializer]
        arrays += [
            np.array(attribute.floats) for node in graph.node for attribute in node.attribute
        ]
    for name in [name for name in files if name.endswith(".tflite")]:
        model = schema.ModelT.InitFromPackedBuf(files.pop(name), 0)
        float_tensors = [
            tensor
            for tensor in model.subgraphs[0].tensors
            if tensor.buffer and tensor.type == schema.TensorType.FLOAT32
        ]
        arrays += [model.buffers[tensor.buffer].data.view(np.float32) for tensor in float_tensors]
    assert not files
    return np.concatenate([numbers.astype(float) for numbers in arrays])


def find_canary_values(numbers):
    return [
        name for name, value in CANARY_VALUES.items() if np.isclose(abs(numbers), value, 1e-5).any()
    ]


@pytest.mark.parametrize("name", TEACHERS)
@pytest.mark.usefixtures("fast_distillation")
def test_bundle_excludes_canary_values(tmp_path, canary_data, name):
    (table, spec) = canary_data
    teacher = TEACHERS[name]
    if name == "generator":
        actionable_feature = {"type": "integer", "change": "down", "safe": [110, 150]}
        spec = spec | {"features": spec["features"] | {"systolic": actionable_feature}}
    if isinstance(teacher, dict):
        table = table.assign(days=[CANARY_VALUES["systolic"], *range(1, len(table))])
        path, _ = build_test_bundle(tmp_path, spec | teacher, table)
    else:
        path, _ = build_test_bundle(tmp_path, spec, table, teacher=teacher.fit(table, table.died))
    assert not find_canary_values(extract_bundle_numbers(path))
    model = pocketcare.load(path)
    real_rows = {
        np.array(model._encoder.encode_row(row)[0], float).tobytes()
        for row in table.to_dict("records")
    }
    for array_name in ("prototypes", "background", "marginals", "self_test.inputs"):
        rows = model._bundle.arrays[array_name]
        assert len(rows)
        assert np.nanmax(abs(rows)) < 300
        assert not real_rows & {row.tobytes() for row in rows}


def test_canary_search_detects_declared_value(tmp_path, canary_data):
    table, spec = canary_data
    features = spec["features"] | {
        "lactate": {"type": "number", "range": [0, CANARY_VALUES["lactate"]]}
    }
    path, _ = build_test_bundle(
        tmp_path, spec | {"teacher": "xgboost", "features": features}, table
    )
    assert find_canary_values(extract_bundle_numbers(path)) == ["lactate"]


@pytest.mark.usefixtures("fast_distillation")
def test_bundle_excludes_canary_event_counts_and_kinds(tmp_path):
    log = simulate_learners(200, 150).assign(count=1)
    days = pd.date_range("2025-01-10", periods=100)
    canary_logs = [
        pd.DataFrame({"learner": name, "time": days, "kind": f"secret {name}", "count": 31337})
        for name in "ab"
    ]
    spec = make_churn_spec(actions={}, max_risk_error=0.1)
    spec["events"]["count"] = "count"
    path, _ = build_test_bundle(tmp_path, spec, pd.concat([log, *canary_logs]))
    numbers = abs(extract_bundle_numbers(path))
    assert not ((numbers > 30_000) & (numbers < 1e9)).any()
    assert "secret" not in json.dumps(pocketcare.load(path)._bundle.manifest)
