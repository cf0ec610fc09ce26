import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomlkit
from distributed import LocalCluster
from sklearn.metrics import roc_auc_score

import pocketcare
from pocketcare_export import CheckError, DataError, ExportError, SpecError, build
from pocketcare_export.bundling.prototypes import find_elbow, select_mmd_prototypes
from pocketcare_export.distillation import search
from pocketcare_export.distillation.search import StudentSize
from pocketcare_export.evaluation import parity_checks
from pocketcare_export.pipelines.build import write_outputs
from support.factories import (
    build_test_bundle,
    make_churn_spec,
    make_patient_spec,
    make_survival_spec,
    simulate_patients,
    simulate_survival_patients,
)
from support.released import PERSON


@pytest.mark.parametrize(("teacher", "fixture"), [("sep", "net_path"), ("xgboost", "trees_path")])
def test_build_is_byte_identical_for_file_and_dataframe(tmp_path, request, teacher, fixture):
    simulate_patients().to_csv(
        data_path := tmp_path / "data.csv", sep=";", decimal=",", index=False
    )
    path, _ = build_test_bundle(tmp_path, make_patient_spec(teacher=teacher), data_path)
    assert path.read_bytes() == request.getfixturevalue(fixture).read_bytes()


def test_metrics_match_bundled_model_on_test_table(tmp_path):
    test_table = simulate_patients(500, seed=9)
    path, metrics = build_test_bundle(
        tmp_path,
        make_patient_spec(form="net", xgboost={"depth": 1, "rounds": 150}, max_risk_error=0.06),
        simulate_patients(),
        test=test_table,
    )
    model = pocketcare.load(path)
    assert metrics["auc"] == pytest.approx(
        roc_auc_score(test_table.died, model.predict_many(test_table).risk)
    )
    assert model.metrics["auc"] == metrics["auc"] > 0.75
    assert model._bundle.arrays["net.0.weights"].dtype == np.int8


@pytest.mark.parametrize("rule", ["max_false_positive_rate", "max_false_negative_rate"])
def test_threshold_rule_holds_on_new_rows(tmp_path, rule):
    spec = make_patient_spec(outcome={"column": "died", "bad": [1], rule: 0.1})
    model = pocketcare.load(build_test_bundle(tmp_path, spec, simulate_patients(6000))[0])
    new_table = simulate_patients(6000, seed=1)
    is_misclassified = model.predict_many(new_table).high != new_table.died
    assert is_misclassified[new_table.died == ("negative" in rule)].mean() == pytest.approx(
        0.1, abs=0.035
    )


def test_distillation_retries_with_larger_student(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(
        search, "STUDENT_SIZES", (StudentSize((2, 2), 2, 1, 500, 20), *search.STUDENT_SIZES)
    )
    _, metrics = build_test_bundle(tmp_path, make_patient_spec(teacher="sep"), simulate_patients())
    assert capsys.readouterr().err.count("Student") == 2
    assert metrics["fidelity"]["mean_error"] < 0.01


def test_build_rejects_low_fidelity_student_and_keeps_old_bundle(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "STUDENT_SIZES", (StudentSize((2, 2), 2, 1, 500, 20),))
    (tmp_path / "model.pcare").write_bytes(b"the old bundle")
    with pytest.raises(CheckError, match="max_risk_error"):
        build_test_bundle(tmp_path, make_patient_spec(form="net"), simulate_patients())
    assert (tmp_path / "model.pcare").read_bytes() == b"the old bundle"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.pcare", "spec.toml"]


def test_build_rejects_backend_mismatch(tmp_path, monkeypatch):
    monkeypatch.setattr(parity_checks, "MAX_BACKEND_ERROR", 1e-12)
    with pytest.raises(CheckError, match="backend differs"):
        build_test_bundle(tmp_path, make_patient_spec(), simulate_patients())
    assert not (tmp_path / "model.pcare").exists()


@pytest.mark.parametrize("spec", [make_patient_spec(), make_churn_spec()], ids=["table", "log"])
def test_build_raises_export_error_for_unreadable_file(tmp_path, spec):
    with pytest.raises(DataError, match=r"cannot read .*absent\.csv"):
        build_test_bundle(tmp_path, spec, tmp_path / "absent.csv")
    with pytest.raises(SpecError, match=r"cannot read .*absent\.toml"):
        build(tmp_path / "absent.toml", simulate_patients(), tmp_path / "model.pcare")


def test_build_rejects_output_path_equal_to_data_path(tmp_path):
    simulate_patients().to_csv(tmp_path / "model.pcare", index=False)
    with pytest.raises(ExportError, match="would overwrite"):
        build_test_bundle(tmp_path, make_patient_spec(), tmp_path / "model.pcare")


@pytest.mark.parametrize("output_name", ["directory", "spec.toml/model.pcare"])
def test_build_rejects_unwritable_output_path_before_training(tmp_path, capsys, output_name):
    (tmp_path / "directory").mkdir()
    (tmp_path / "spec.toml").write_text(tomlkit.dumps(make_patient_spec()))
    with pytest.raises(pocketcare.StorageError, match="cannot write"):
        build(tmp_path / "spec.toml", simulate_patients(), tmp_path / output_name)
    assert "Training" not in capsys.readouterr().err


def test_calibrated_margin_holds_on_external_refits(tmp_path):
    table = simulate_patients(2000)
    spec = make_patient_spec(advice={})
    path, metrics = build_test_bundle(tmp_path, spec, table)
    model = pocketcare.load(path)
    rows = simulate_patients(600, seed=3).to_dict("records")
    refitted_models = [
        pocketcare.load(
            build_test_bundle(
                tmp_path, make_patient_spec(), table.sample(frac=1, replace=True, random_state=seed)
            )[0]
        )
        for seed in range(6)
    ]

    def compute_validity_rate(margin):
        row_options = [(row, model.advise(row, k=1, margin=margin).options) for row in rows]
        counterfactual_rows = [
            row | options[0].changes
            for row, options in row_options
            if options and options[0].robust
        ]
        return np.mean(
            [
                ~refitted_model.predict_many(counterfactual_rows).high
                for refitted_model in refitted_models
            ]
        )

    assert 0 < metrics["advice"]["margin"] < 1.5
    assert compute_validity_rate(0) < 0.75 < 0.85 < compute_validity_rate(None)


@pytest.mark.usefixtures("fast_distillation")
def test_refit_validity_is_none_for_non_refittable_teacher(tmp_path, capsys):
    def predict_risk(frame):
        return 1 / (1 + np.exp((140 - frame.systolic) / 20))

    _, metrics = build_test_bundle(
        tmp_path, make_patient_spec(advice={}), simulate_patients(), teacher=predict_risk
    )
    assert metrics["advice"]["holds_after_refit"] is None
    assert metrics["advice"]["holds_on_teacher"] >= 0.95
    assert "after refitting: not measured" in capsys.readouterr().err


def read_report_files(directory):
    return {
        path.name: path.read_bytes()
        for path in (directory / "model.html", directory / "model.report.json")
        if path.exists()
    }


@pytest.fixture
def rebuild(tmp_path):
    """Return a function that builds version 2 over an existing bundle and its report."""
    (tmp_path / "model.pcare").write_bytes(b"the old bundle")
    for name in ("model.html", "model.report.json"):
        (tmp_path / name).write_bytes(b"the old report")
    return partial(build_test_bundle, tmp_path, make_small_spec(version=2), simulate_patients(300))


def make_small_spec(**overrides):
    features = {name: {"type": "integer"} for name in ("age", "systolic")}
    return make_patient_spec(features=features, xgboost={"depth": 2, "rounds": 10}) | overrides


def test_build_without_report_keeps_findings_and_removes_old_report(tmp_path, rebuild):
    report_metrics = rebuild(report=True)[1]
    assert json.loads(read_report_files(tmp_path)["model.report.json"])["version"] == 2
    assert rebuild(report=False)[1]["findings"] == report_metrics["findings"]
    assert "baseline_as_good" in {finding["code"] for finding in report_metrics["findings"]}
    assert not read_report_files(tmp_path)


@pytest.mark.parametrize(
    ("failing_step", "is_replaced", "report_count"),
    [("model.pcare", False, 0), ("model.html", True, 0), ("drawing", False, 2)],
)
def test_interrupted_build_leaves_no_stale_report(
    tmp_path, monkeypatch, rebuild, failing_step, is_replaced, report_count
):
    original_replace = Path.replace

    def run_step(name, result):
        if name == failing_step:
            raise OSError(28, "No space left on device")
        return result

    monkeypatch.setattr(
        Path, "replace", lambda path, target: original_replace(path, run_step(target.name, target))
    )
    monkeypatch.setattr(
        write_outputs, "build_report", lambda *_: run_step("drawing", ("new", "new"))
    )
    with pytest.raises(pocketcare.StorageError, match="No space"):
        rebuild(report=True)
    assert ((tmp_path / "model.pcare").read_bytes() != b"the old bundle") == is_replaced
    assert list(read_report_files(tmp_path).values()) == [b"the old report"] * report_count


@pytest.mark.parametrize("teacher", ["sep", "xgboost"])
@pytest.mark.usefixtures("fast_distillation")
def test_build_supports_locations_across_antimeridian_with_blanks(tmp_path, teacher):
    rng = np.random.default_rng(0)
    longitude_offset = rng.uniform(-1, 1, 1500)
    table = pd.DataFrame(
        {"lat": rng.uniform(-18, -16, 1500), "lon": (longitude_offset + 360) % 360 - 180}
    )
    table["died"] = 1 * (rng.random(1500) < np.where(abs(longitude_offset) < 0.4, 0.8, 0.1))
    table["age"] = rng.uniform(20, 80, 1500)
    table.loc[:60, ["lat", "lon"]] = np.nan
    spec = make_patient_spec(
        teacher=teacher,
        features={"home": {"type": "place", "columns": ["lat", "lon"]}, "age": {"type": "number"}},
    )
    model = pocketcare.load(build_test_bundle(tmp_path, spec, table)[0])
    risk = model.predict_many(
        {"lat": [-17] * 4 + [None], "lon": [179.1, 179.9, -179.9, -179.1, None], "age": [50] * 5}
    ).risk
    assert min(risk[1:3]) > 0.6 > risk[4] > 0.25 > max(risk[[0, 3]])
    assert list(model.explain({"lat": -17, "lon": 179.9, "age": 50}, "lime").contributions) == [
        "home",
        "age",
    ]
    for row in ({"lat": -17, "lon": None}, {"lat": 179.9, "lon": -17}):
        with pytest.raises(pocketcare.InputError):
            model.predict(row | {"age": 50})


def test_greedy_mmd_matches_brute_force():
    points = np.random.default_rng(0).normal(size=(40, 2))
    kernel = np.exp(-((points[:, None] - points) ** 2).sum(2))

    def compute_mmd(indexes):
        return kernel[np.ix_(indexes, indexes)].mean() - 2 * kernel[indexes].mean() + kernel.mean()

    order, curve = select_mmd_prototypes(kernel, 8)
    for size in range(8):
        min_mmd = min(
            compute_mmd([*order[:size], candidate_index])
            for candidate_index in range(40)
            if candidate_index not in order[:size]
        )
        assert curve[size] == pytest.approx(min_mmd) == compute_mmd(order[: size + 1])
    assert find_elbow(np.array([10, 6, 2, 1.9, 1.8, 1.7, 1.6])) == 3


@pytest.mark.parametrize("teacher", ["sep", "xgboost"])
@pytest.mark.usefixtures("fast_distillation")
def test_build_handles_constant_columns_and_blank_outcomes(tmp_path, teacher):
    table = simulate_patients().assign(temperature=37.0, cancer="no")
    table.loc[::10, "died"] = np.nan
    path, metrics = build_test_bundle(tmp_path, make_patient_spec(teacher=teacher), table)
    assert metrics["auc"] > 0.7
    assert "120 rows have no outcome and are left out." in metrics["warnings"]
    assert (
        pocketcare.load(path).predict(PERSON | {"temperature": 39.5}).warnings[0].field
        == "temperature"
    )


@pytest.mark.usefixtures("fast_distillation")
def test_build_is_byte_identical_on_dask_cluster(tmp_path):
    local_settings = {"repeats": 3, "models": ["logistic", "xgboost"], "jobs": 2}
    cases = [
        (
            make_patient_spec(teacher="tabnet", tabnet={"trials": 2}, max_risk_error=0.1),
            simulate_patients(300),
        ),
        (make_patient_spec(teacher="local", local=local_settings), simulate_patients(300)),
        (
            make_survival_spec(**{"survival-forest": {"trees": 20}}),
            simulate_survival_patients(600),
        ),
    ]
    with LocalCluster(
        host="127.0.0.1", n_workers=1, threads_per_worker=2, dashboard_address=None
    ) as cluster:
        for spec, table in cases:
            expected_bytes = build_test_bundle(tmp_path, spec, table)[0].read_bytes()
            task_count = cluster.scheduler.n_tasks
            assert (
                build_test_bundle(tmp_path, spec, table, scheduler=cluster.scheduler_address)[
                    0
                ].read_bytes()
                == expected_bytes
            )
            assert cluster.scheduler.n_tasks > task_count
