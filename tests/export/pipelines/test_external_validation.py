"""Test `evaluate` and `recalibrate` against independent reference calculations."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import brier_score_loss, roc_auc_score
from sksurv.metrics import brier_score, concordance_index_censored, cumulative_dynamic_auc
from sksurv.nonparametric import kaplan_meier_estimator
from sksurv.util import Surv

import pocketcare
from examples.simulated_learners import simulate_learners
from pocketcare.bundle.archive import read_bundle
from pocketcare_export import DataError, ExportError, SpecError, evaluate, recalibrate
from pocketcare_export.bundling import signing
from pocketcare_export.cli import main
from support.factories import (
    build_test_bundle,
    make_patient_spec,
    simulate_patients,
    simulate_survival_patients,
)
from support.released import FIXTURES, PERSON

NUMERIC_FEATURES = ["age", "systolic", "temperature"]


def get_finding_codes(results):
    return {finding["code"] for finding in results["findings"]}


def predict_risks(path, table):
    return pocketcare.load(path).predict_many(table, "collect").risk


def simulate_recalibrated_table(path, row_count, seed, intercept=0.0, slope=1.0):
    """Simulate patients whose true log-odds are `intercept + slope *` the bundle's log-odds."""
    rng = np.random.default_rng(seed)
    # Some format 1 bundles also require these columns.
    table = simulate_patients(row_count, seed).assign(
        shift=rng.choice([-1.5, 0, 1.5], row_count), lat=-0.5, lon=34.8
    )
    table = table[~np.isnan(predict_risks(path, table))]
    risk = expit(intercept + slope * logit(predict_risks(path, table).clip(1e-5, 1 - 1e-5)))
    return table.assign(died=1 * (np.random.default_rng(seed + 999).random(len(table)) < risk))


@pytest.fixture(scope="module")
def logistic_path(tmp_path_factory):
    spec = make_patient_spec(teacher="logistic", folds=5, advice={})
    return build_test_bundle(tmp_path_factory.mktemp("logistic"), spec, simulate_patients(1500))[0]


@pytest.fixture(scope="module")
def forest_path(tmp_path_factory):
    table = simulate_patients(1500)
    forest = RandomForestClassifier(15, min_samples_leaf=40, random_state=0).fit(
        table[NUMERIC_FEATURES], table.died
    )
    features = {name: make_patient_spec()["features"][name] for name in NUMERIC_FEATURES}
    return build_test_bundle(
        tmp_path_factory.mktemp("forest"),
        make_patient_spec(features=features),
        table,
        teacher=forest,
    )[0]


def test_classification_metrics_match_sklearn_and_statsmodels(trees_path, logistic_path):
    table = simulate_patients(900, seed=7).assign(site=["north", "south", "North "] * 300)
    results = evaluate(trees_path, table, by="site", against=logistic_path)
    risk = predict_risks(trees_path, table)
    comparison_risk = predict_risks(logistic_path, table)
    slope = sm.Logit(table.died, sm.add_constant(logit(risk))).fit(disp=False).params.iloc[1]
    assert results["auc"] == pytest.approx(roc_auc_score(table.died, risk))
    assert results["brier"] == pytest.approx(brier_score_loss(table.died, risk))
    assert results["observed_expected"] == pytest.approx(table.died.sum() / risk.sum(), abs=1e-3)
    assert results["slope"] == pytest.approx(slope, abs=1e-3)
    is_south = table.site == "south"
    assert [group["rows"] for group in results["by"]] == [600, 300]
    assert results["by"][1]["auc"]["value"] == pytest.approx(
        roc_auc_score(table.died[is_south], risk[is_south])
    )
    auc_difference = results["against"]["auc"]
    assert auc_difference["value"] == pytest.approx(
        results["auc"] - roc_auc_score(table.died, comparison_risk)
    )
    assert (
        auc_difference["high"] - auc_difference["low"] < np.ptp(results["intervals"]["auc"]) * 0.7
    )


def test_survival_metrics_match_sksurv(survival_path):
    table = simulate_survival_patients(900, seed=7)
    results = evaluate(survival_path, table)
    risk = predict_risks(survival_path, table)
    labels = Surv.from_arrays(table.died == 1, table.days)
    times, curve = kaplan_meier_estimator(table.died == 1, table.days)
    assert results["auc"] == pytest.approx(
        cumulative_dynamic_auc(labels, labels, risk, 365)[0][0], abs=2e-3
    )
    assert results["brier"] == pytest.approx(
        brier_score(labels, labels, 1 - risk, 365)[1][0], abs=1e-3
    )
    assert results["c_index"] == pytest.approx(
        concordance_index_censored(table.died == 1, table.days, risk)[0]
    )
    assert results["observed_expected"] == pytest.approx(
        (1 - curve[times <= 365][-1]) / risk.mean(), abs=3e-3
    )


def test_evaluate_and_recalibrate_accept_event_log(churn_build, tmp_path):
    log = simulate_learners(200, 200, seed=5)
    assert evaluate(churn_build[0], log)["auc"] == pytest.approx(churn_build[1]["auc"], abs=0.1)
    renamed_log = log.rename(columns={"learner": "who"})
    assert (
        recalibrate(churn_build[0], renamed_log, tmp_path / "new.pcare", {"user": "who"})["version"]
        == 2
    )


def test_format_1_bundle_requires_only_unstored_column_names(tmp_path):
    passed_count = 0
    for path in FIXTURES.glob("*.pcare"):
        model = pocketcare.load(path)
        if model.times and not model.takes_events:
            with pytest.raises(SpecError, match="--time COLUMN --event COLUMN"):
                evaluate(path, simulate_survival_patients(500, 3))
            results = evaluate(
                path, simulate_survival_patients(500, 3), {"time": "days", "event": "died"}
            )
        elif not model.times:
            table = simulate_recalibrated_table(path, 900, 3, 1.0)
            output_path = tmp_path / "new.pcare"
            results = recalibrate(path, table, output_path)
            assert read_bundle(output_path).format == 2
            assert predict_risks(output_path, table).mean() == pytest.approx(
                table.died.mean(), abs=0.01
            )
        else:
            continue
        passed_count += results["auc"] > 0.6
    assert passed_count == 7


@pytest.mark.parametrize(
    ("transform", "code"),
    [
        (lambda rows: rows.assign(temperature=rows.temperature * 1.8 + 32), "unit_change"),
        (lambda rows: rows.assign(lactate=rows.lactate * 9), "unit_change"),
        (lambda rows: rows.assign(age=rows.age * 12), "unit_change"),
        (lambda rows: rows.assign(systolic=rows.systolic + 12), "drift"),
        (lambda rows: rows[rows.age > 50], "risk_drift"),
        (lambda rows: rows.assign(smoker=np.where(rows.index % 2, "no", rows.smoker)), "drift"),
        (lambda rows: rows.assign(lactate=rows.lactate.mask(rows.index % 3 == 0)), "drift"),
        (lambda rows: rows.assign(cancer=rows.cancer.replace("yes", "oui")), "many_refused"),
        (
            lambda rows: rows.assign(systolic=rows.systolic.mask(rows.index % 30 == 0, 999)),
            "unknown_mark",
        ),
    ],
)
def test_evaluate_detects_input_drift_without_outcomes(logistic_path, transform, code):
    results = evaluate(
        logistic_path, transform(simulate_patients(900, seed=8)).drop(columns="died")
    )
    assert {code, "not_tested_locally"} <= get_finding_codes(results)
    assert (results["auc"], results["verdict"]) == (
        None,
        "stop" if code == "unit_change" else "check",
    )


def test_evaluate_reports_no_drift_for_same_population(logistic_path):
    code_sets = [
        get_finding_codes(
            evaluate(logistic_path, simulate_patients(300, seed).drop(columns="died"))
        )
        for seed in range(1, 21)
    ]
    assert code_sets.count({"not_tested_locally"}) >= 19


def test_evaluate_requires_explicit_mapping_for_recoded_outcome(logistic_path):
    table = simulate_patients(400, seed=2)
    labeled_table = table.assign(status=table.died.map({0: "alive", 1: "dead"})).drop(
        columns="died"
    )
    with pytest.raises(ExportError, match="status"):
        evaluate(logistic_path, labeled_table, "status")
    with pytest.raises(DataError, match="no column 'died'"):
        evaluate(logistic_path, labeled_table, "died")
    with pytest.raises(DataError, match="died has '2', which the bundle does not know"):
        evaluate(logistic_path, table.assign(died=table.died + 1))
    results = evaluate(logistic_path, labeled_table, {"column": "status", "bad": ["dead"]})
    assert results["auc"] == evaluate(logistic_path, table)["auc"]


@pytest.mark.parametrize("fixture_name", ["logistic_path", "trees_path", "net_path", "forest_path"])
def test_recalibration_matches_statsmodels_and_updates_all_outputs(request, fixture_name, tmp_path):
    path = request.getfixturevalue(fixture_name)
    output_path = tmp_path / "new.pcare"
    table, new_table = (simulate_recalibrated_table(path, 2000, seed, -1.2, 0.6) for seed in (1, 2))
    assert evaluate(path, table)["verdict"] == "stop"
    results = recalibrate(path, table, output_path)
    design_matrix = sm.add_constant(logit(predict_risks(path, table).clip(1e-5, 1 - 1e-5)))
    fit = sm.Logit(table.died, design_matrix).fit(disp=False)
    assert (results["change"], results["version"]) == ("slope", 2)
    for backend in ("numpy", "onnx", "tflite"):
        actual = pocketcare.load(output_path, backend).predict_many(table).risk
        assert actual == pytest.approx(fit.predict(design_matrix), abs=1e-3)
    assert 0.8 < evaluate(output_path, new_table)["observed_expected"] < 1.25
    model = pocketcare.load(output_path)
    high_risk_row = PERSON | {"age": 88, "systolic": 185, "lactate": 4}
    explanation = model.explain(high_risk_row)
    risk = model.predict(high_risk_row).risk
    total = explanation.baseline + sum(explanation.contributions.values())
    assert (expit(total) if explanation.scale == "log-odds" else total) == pytest.approx(
        risk, abs=1e-4
    )
    options = model.advise(high_risk_row).options
    assert options
    assert all(
        model.predict(high_risk_row | option.changes).risk == option.risk < risk
        for option in options
    )
    levels = [
        pocketcare.load(model_path).predict_many(table).level for model_path in (path, output_path)
    ]
    assert (
        results["level_changes"]["high to low"]
        == ((levels[0] == "high") & (levels[1] == "low")).sum()
    )


@pytest.mark.parametrize("fixture_name", ["logistic_path", "forest_path"])
def test_second_recalibration_composes_with_first(request, fixture_name, tmp_path):
    path = request.getfixturevalue(fixture_name)
    (first_path, second_path) = (tmp_path / "2.pcare", tmp_path / "3.pcare")
    recalibrate(path, simulate_recalibrated_table(path, 1500, 1, -1.5, 0.6), first_path)
    recalibrate(first_path, simulate_recalibrated_table(path, 4000, 2), second_path)
    table = simulate_patients(300)
    model = pocketcare.load(second_path)
    assert predict_risks(second_path, table) == pytest.approx(predict_risks(path, table), abs=0.05)
    assert model.card["lineage"].count("checked on") == 2


def test_recalibration_removes_signature_and_shifts_intervals(logistic_path, tmp_path):
    signed_path = tmp_path / "signed.pcare"
    signed_path.write_bytes(logistic_path.read_bytes())
    signing.generate_key_pair(tmp_path / "k", "signing")
    signing.sign_bundle(signed_path, tmp_path / "k.key")
    results = recalibrate(
        signed_path, simulate_recalibrated_table(signed_path, 600, 1, -2), tmp_path / "new.pcare"
    )
    old_model = pocketcare.load(signed_path)
    new_model = pocketcare.load(tmp_path / "new.pcare")
    assert (results["change"], new_model.signature, new_model.verdict) == (
        "intercept",
        "none",
        results["verdict"],
    )
    assert old_model.digest[:12] in new_model.card["lineage"]
    old_prediction = old_model.predict(PERSON)
    new_prediction = new_model.predict(PERSON)
    assert (
        new_prediction.interval[0]
        < new_prediction.risk
        < new_prediction.interval[1]
        < old_prediction.interval[0]
    )
    assert np.ptp(logit(new_prediction.interval)) > np.ptp(logit(old_prediction.interval))


def test_recalibration_updates_entire_survival_curve(survival_path, tmp_path):
    table, new_table = (simulate_survival_patients(1500, seed) for seed in (1, 2))
    table, new_table = (rows.assign(days=np.ceil(rows.days / 2.5)) for rows in (table, new_table))
    assert evaluate(survival_path, new_table)["verdict"] == "stop"
    recalibrate(survival_path, table, output_path := tmp_path / "new.pcare")
    model = pocketcare.load(output_path, "tflite")
    times, curve = kaplan_meier_estimator(new_table.died == 1, new_table.days)
    for time, mean in zip(
        model.times, model.predict_many(new_table, "collect").survival.mean(0), strict=True
    ):
        assert time > 365 or mean == pytest.approx(curve[times <= time][-1], abs=0.05)


@pytest.mark.parametrize("visit_count", [1, 5])
def test_recalibrate_keeps_calibrated_model_with_repeated_people(
    logistic_path, tmp_path, visit_count
):
    changes = []
    for seed in range(10):
        table = simulate_recalibrated_table(logistic_path, 300, seed)
        table = pd.concat([table.assign(patient_id=table.index)] * visit_count)
        changes.append(recalibrate(logistic_path, table, tmp_path / "new.pcare")["change"])
    assert changes.count("none") >= 9


def test_recalibrate_rejects_unusable_data_without_writing(logistic_path, tmp_path):
    table = simulate_patients(600, seed=3)
    output_path = tmp_path / "new.pcare"
    for rows, message in (
        (table.assign(lactate=table.lactate * 9), "another unit"),
        (table.assign(died=1 - table.died), "hardly follow"),
        (table.assign(died=table.died * (table.index < 12)), "needs 10 people"),
    ):
        with pytest.raises(DataError, match=message):
            recalibrate(logistic_path, rows, output_path)
    with pytest.raises(ExportError, match="would overwrite"):
        recalibrate(logistic_path, table, logistic_path)
    assert not output_path.exists()


def test_cli_writes_report_without_overwriting_build_report(logistic_path, tmp_path, capsys):
    simulate_patients(500, seed=4).assign(site=["<b>a", "b"] * 250).to_csv(
        data_path := tmp_path / "t.csv", index=False
    )
    command = ["evaluate", str(logistic_path), "--data", str(data_path), "--by", "site"]
    assert (
        main([*command, "--against", str(logistic_path), "-o", str(tmp_path / "r.html"), "--json"])
        == 0
    )
    assert json.loads(capsys.readouterr().out)["against"]["auc"]["value"] == 0
    html = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "site = &lt;b&gt;a" in html
    assert "Drift in each answer" in html
    assert main([*command, "-o", str(logistic_path.with_suffix(".html"))]) == 2
    assert main(["recalibrate", *command[1:4], "-o", str(tmp_path / "new.pcare"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["version"] == 2


def test_evaluate_rejects_undeclared_outcome_value(logistic_path, survival_path):
    for path, table in (
        (logistic_path, simulate_patients(400)),
        (survival_path, simulate_survival_patients(400)),
    ):
        labeled_table = table.assign(
            died=table.died.map({0: "alive", 1: "dead"}).mask(table.index < 40, "Died")
        )
        with pytest.raises(DataError, match=r"'Died'.*Name each value"):
            evaluate(path, labeled_table, {"bad": ["dead"]})
        results = evaluate(
            path, labeled_table, {"bad": ["dead"], "good": ["alive"], "missing": ["Died"]}
        )
        assert results["auc"] == evaluate(path, table[40:])["auc"]


def test_recalibrate_rejects_changed_outcome_or_time_unit(survival_path, tmp_path):
    table = simulate_patients(600)
    output_path = tmp_path / "new.pcare"
    table["state"] = np.where(table.died, np.where(table.index % 2, "dead", "ill"), "well")
    for outcome, outcome_keys, message in (
        ({"column": "state", "bad": ["dead", "ill"]}, {"bad": ["dead"]}, "counts 'ill' as a bad"),
        ({"column": "died", "when": "died > 0.5"}, {"when": "died > 0.7"}, "another cut-off"),
    ):
        spec = make_patient_spec(teacher="logistic", outcome=outcome | {"threshold": 0.3})
        with pytest.raises(ExportError, match=message):
            recalibrate(
                build_test_bundle(tmp_path, spec, table)[0], table, output_path, outcome_keys
            )
    survival_table = simulate_survival_patients(600).assign(hours=lambda rows: 24 * rows.days)
    with pytest.raises(SpecError, match="seems to be in hours"):
        recalibrate(survival_path, survival_table, output_path, {"time": "hours"})
    results = recalibrate(
        survival_path, survival_table.assign(t=survival_table.days * 15), output_path, {"time": "t"}
    )
    assert "large_update" in get_finding_codes(results)


def test_recalibration_keeps_leakage_verdict(tmp_path):
    table = simulate_patients(500)
    spec = make_patient_spec(teacher="logistic")
    path, _ = build_test_bundle(
        tmp_path, spec, table.assign(temperature=table.temperature + 1.8 * table.died)
    )
    noisy_table = table.assign(temperature=table.temperature + 0.8 * table.died)
    assert recalibrate(path, noisy_table, tmp_path / "new.pcare")["verdict"] == "stop"


def test_cox_score_is_evaluated_at_specified_horizon(tmp_path):
    hazard = "exp(0.02 * (age - 60) + 0.025 * (systolic - 140) + 0.6 * (smoker == 'yes'))"
    features = {name: {"type": "number", "range": [18, 260]} for name in ("age", "systolic")}
    features["smoker"] = {"type": "category", "values": ["no", "yes"]}
    spec = {"name": "cox", "teacher": "score", "outcome": {"label": "death", "threshold": 0.3}}
    spec |= {"features": features, "score": {"risk": f"1 - exp(-365 / 1400 * {hazard})"}}
    path = build_test_bundle(tmp_path, spec, None)[0]
    outcome_keys = {"time": "days", "event": "died", "horizon": 365}
    results = evaluate(path, simulate_survival_patients(), outcome_keys, out=tmp_path / "r.html")
    assert (results["verdict"], results["observed_expected"]) == (
        "pass",
        pytest.approx(1, abs=0.08),
    )
    assert (
        recalibrate(path, simulate_survival_patients(), tmp_path / "new.pcare", outcome_keys)[
            "change"
        ]
        == "none"
    )
