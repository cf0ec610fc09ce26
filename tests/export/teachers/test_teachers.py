import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import brentq
from sklearn.metrics import roc_auc_score

import pocketcare
from pocketcare_export import ExportError
from pocketcare_export.data.design_matrix import DesignMatrix
from pocketcare_export.data.table_dataset import load_dataset
from pocketcare_export.findings import Findings
from pocketcare_export.spec.schema import parse_spec
from pocketcare_export.teachers import registry
from pocketcare_export.teachers.neural import location_encoders
from pocketcare_export.teachers.neural.rebalancing import resample_smote_enn
from pocketcare_export.teachers.neural.tabnet_network import compute_entmax, compute_sparsemax
from support.factories import (
    build_test_bundle,
    declare_classes,
    make_patient_spec,
    simulate_patients,
)

FAST_TEACHER_SETTINGS = {
    "sep": {"teacher": "sep"},
    "xgboost": {"teacher": "xgboost"},
    "tabnet": {"teacher": "tabnet", "tabnet": {"trials": 1}},
    **{
        f"local {kind}": {
            "teacher": "local",
            "local": {"repeats": 2, "models": [kind], "jobs": 1, "keep": ["age"]},
        }
        for kind in ("logistic", "forest", "mlp")
    },
}


def fit_teacher(table, **overrides):
    spec = parse_spec(declare_classes(make_patient_spec(**overrides), table))
    dataset = load_dataset(spec, table, None, Findings())
    teacher = registry.fit_teacher(spec.teacher, dataset.teaching, spec.settings, 0)
    return teacher, dataset.select_fields(teacher.features) if teacher.features else dataset


@pytest.mark.parametrize(
    "overrides",
    [
        *FAST_TEACHER_SETTINGS.values(),
        FAST_TEACHER_SETTINGS["tabnet"] | {"tabnet": {"trials": 2, "smote_enn": True}},
    ],
)
def test_teachers_are_discriminative_and_calibrated(overrides):
    teacher, dataset = fit_teacher(simulate_patients(2000), **overrides)
    risk = teacher.predict(dataset.test.x)[:, 1]
    assert roc_auc_score(dataset.test.y, risk) > 0.75
    for half_mask in (risk < np.median(risk), risk >= np.median(risk)):
        assert risk[half_mask].mean() == pytest.approx(dataset.test.y[half_mask].mean(), abs=0.08)


@pytest.mark.parametrize(
    ("name", "class_count"),
    [
        (name, n)
        for name in FAST_TEACHER_SETTINGS
        for n in (2, 3)
        if (name, n) != ("local forest", 3)
    ],
)
def test_teachers_satisfy_monotone_constraint_that_data_contradicts(name, class_count):
    table = simulate_patients(600)
    table["died"] = np.where(table.age < 35, 1, table.died * table.stage.clip(1, class_count - 1))
    features = make_patient_spec()["features"] | {"age": {"type": "integer", "effect": "lowers"}}
    teacher, dataset = fit_teacher(table, features=features, **FAST_TEACHER_SETTINGS[name])
    x = dataset.test.x.repeat(14, 0)
    x[:, 0] = np.tile(np.arange(20, 90, 5), len(dataset.test))
    risk_differences = np.diff(dataset.test.compute_risk(teacher.predict(x)).reshape(-1, 14))
    assert risk_differences.max() <= 1e-6
    assert risk_differences.min() < -0.005


def test_student_satisfies_monotone_constraints_after_quantization(net_path):
    model = pocketcare.load(net_path)
    table = simulate_patients(200, seed=8)
    risks = [model.predict_many(table.assign(systolic=value)).risk for value in range(40, 260, 3)]
    assert np.diff(risks, axis=0).min() >= -1e-9


def simulate_location_table(row_count=1500):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"lat": rng.uniform(-2, 1, row_count), "lon": rng.uniform(34, 37, row_count)}
    ).round(3)
    is_in_hotspot = np.hypot(table.lat + 0.5, table.lon - 35.5) < 1
    features = {"home": {"type": "place", "columns": ["lat", "lon"]}}
    return table.assign(
        died=1 * (rng.random(row_count) < np.where(is_in_hotspot, 0.8, 0.1))
    ), features


needs_geoclip = pytest.mark.skipif(not find_spec("geoclip"), reason="the geoclip wheel is absent")


@pytest.mark.parametrize("encoder", ["fourier", pytest.param("geoclip", marks=needs_geoclip)])
def test_sep_detects_spatial_hotspot(encoder):
    table, features = simulate_location_table()
    teacher, dataset = fit_teacher(
        table, teacher="sep", features=features, sep={"encoder": encoder}
    )
    test_cohort = dataset.test
    oracle_auc = roc_auc_score(test_cohort.y, np.hypot(*(test_cohort.x - [-0.5, 35.5]).T) < 1)
    assert roc_auc_score(test_cohort.y, teacher.predict(test_cohort.x)[:, 1]) > oracle_auc - 0.03


@needs_geoclip
def test_geoclip_embedding_matches_upstream_implementation(monkeypatch):
    # geoclip decorates its functions with TorchScript's compiler, which torch has removed.
    monkeypatch.setattr(torch.jit, "script", lambda function: function, raising=False)
    # A stub package avoids importing torchvision and transformers.
    package = ModuleType("bare_geoclip")
    package.__path__ = [f"{find_spec('geoclip').submodule_search_locations[0]}/model"]
    monkeypatch.setitem(sys.modules, package.__name__, package)
    encoder = import_module("bare_geoclip.location_encoder").LocationEncoder()
    points = np.array([[-0.45, 34.7], [33.7, -84.4], [61.2, 147.9]])
    expected = encoder(torch.tensor(points).float()).detach().numpy()
    actual = location_encoders.compute_geoclip_embedding(points)
    np.testing.assert_allclose(actual, expected, atol=1e-3 * abs(expected).max())


def test_missing_geoclip_error_includes_install_command(monkeypatch):
    location_encoders.load_geoclip_weights.cache_clear()
    monkeypatch.setitem(sys.modules, "geoclip", None)
    with pytest.raises(ExportError, match="pip install --no-deps geoclip"):
        fit_teacher(simulate_patients(), teacher="sep", sep={"encoder": "geoclip"})


@pytest.mark.parametrize(("function", "power"), [(compute_sparsemax, 1), (compute_entmax, 2)])
def test_sparsemax_and_entmax_match_root_finding(function, power):
    scores = np.random.default_rng(0).normal(size=(50, 7)) * np.geomspace(0.01, 30, 50)[:, None]
    for row, actual in zip(scores / power, function(torch.tensor(scores)).numpy(), strict=True):
        threshold = brentq(
            lambda t, row=row: ((row - t).clip(0) ** power).sum() - 1, row.max() - 2, row.max()
        )
        np.testing.assert_allclose(actual, (row - threshold).clip(0) ** power, atol=1e-6)
    assert torch.autograd.gradcheck(
        function, torch.tensor(scores[20:30], requires_grad=True), atol=1e-4
    )


def test_tabnet_masks_rank_informative_feature_first():
    table = simulate_patients(1500).assign(died=lambda rows: 1 * (rows.age > 60))
    teacher, _ = fit_teacher(table, **FAST_TEACHER_SETTINGS["tabnet"])
    importance = teacher.details["importance"]
    assert max(importance, key=importance.get) == "age"
    for mask in (importance, *teacher.details["step_masks"]):
        assert sum(mask.values()) == pytest.approx(1, abs=1e-3)


def test_smote_enn_balances_classes_and_preserves_categories():
    cohort = load_dataset(
        parse_spec(make_patient_spec()), simulate_patients(), None, Findings()
    ).train
    x, y = resample_smote_enn(cohort, DesignMatrix(cohort), 0)
    assert y.mean() > 0.45 > cohort.y.mean()
    assert set(x[:, 4:].ravel()) == {0, 1, 2}
    assert np.isnan(x[:, 3]).any()


@pytest.mark.usefixtures("fast_distillation")
def test_local_teacher_bundle_has_only_selected_features(tmp_path):
    rng = np.random.default_rng(0)
    table = simulate_patients()
    noise = {f"noise{index}": rng.normal(size=len(table)).round(2) for index in range(10)}
    features = make_patient_spec()["features"] | {name: {"type": "number"} for name in noise}
    spec = make_patient_spec(teacher="local", features=features, local={"repeats": 5, "jobs": 1})
    path, metrics = build_test_bundle(tmp_path, spec, table.assign(**noise))
    field_names = {field.name for field in pocketcare.load(path).fields}
    assert {"age", "systolic"} <= field_names <= set(table)
    assert metrics["teacher"]["share_kept"]["systolic"] == 1
    assert set(metrics["teacher"]["log_loss_by_model"]) == {"logistic", "xgboost", "forest", "mlp"}
    assert pocketcare.load(path, "tflite").predict(table.iloc[0][list(field_names)]).risk > 0
    parallel_metrics = build_test_bundle(
        tmp_path, spec | {"local": {"repeats": 5, "jobs": 2}}, table.assign(**noise)
    )[1]
    assert parallel_metrics["teacher"] == metrics["teacher"]


@pytest.mark.parametrize("teacher", ["sep", "xgboost"])
@pytest.mark.usefixtures("fast_distillation")
def test_shuffled_outcomes_score_no_better_than_chance(tmp_path, teacher):
    table = simulate_patients(3000).assign(
        died=lambda rows: np.random.default_rng(0).permutation(rows.died)
    )
    assert build_test_bundle(tmp_path, make_patient_spec(teacher=teacher), table)[1][
        "auc"
    ] == pytest.approx(0.5, abs=0.07)
