"""Test metrics, verdict, intervals and report summary with the default folds and refits."""

import json
import pickle
import re
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import pocketcare
from examples.simulated_learners import simulate_learners
from pocketcare.bundle.archive import read_bundle
from pocketcare.cli import main as device_main
from pocketcare_export import CheckError, SpecError
from pocketcare_export.cli import main as export_main
from pocketcare_export.distillation import conversion
from pocketcare_export.pipelines.build import train_teacher, trained
from pocketcare_export.teachers.teacher import Teacher
from support.factories import (
    build_test_bundle,
    copy_bundle_with_version,
    make_churn_spec,
    make_patient_spec,
    make_survival_spec,
    simulate_patients,
    simulate_survival_patients,
)
from support.released import FIXTURES, PERSON

NUMERIC_FEATURES = ["age", "systolic", "temperature"]


def make_default_spec(**overrides):
    return make_patient_spec(teacher="logistic", folds=5, advice={}) | overrides


def make_numeric_spec(**overrides):
    return (
        make_default_spec(features={name: {"type": "number"} for name in NUMERIC_FEATURES})
        | overrides
    )


def shuffle_outcome(table):
    return table.assign(died=np.random.default_rng(1).permutation(table.died))


@pytest.fixture(scope="module")
def default_build(tmp_path_factory):
    return build_test_bundle(
        tmp_path_factory.mktemp("sound"), make_default_spec(), simulate_patients(700), report=True
    )


def test_cross_validation_scores_and_trains_on_all_rows(default_build):
    path, results = default_build
    model = pocketcare.load(path)
    new_table = simulate_patients(5000, seed=3)
    assert results["scored_by"] == "cross-validation"
    assert results["rows"]["teaching"] == results["rows"]["test"] == 700
    low, high = results["intervals"]["auc"]
    assert low < roc_auc_score(new_table.died, model.predict_many(new_table, "collect").risk) < high
    assert results["verdict"] == model.verdict == "pass"


def test_cross_validation_has_no_person_leakage(tmp_path, monkeypatch):
    original_fit = train_teacher._fit_teacher
    fold_sizes = []

    def fit_with_leakage_check(spec, cohort):
        teacher = original_fit(spec, cohort)
        training_keys = set(cohort.x[:, 2].tolist())

        def predict_and_check(x):
            fold_sizes.append(len(x))
            assert not training_keys & set(x[:, 2].tolist())
            return teacher.predict(x)

        return teacher if len(cohort) == 600 else Teacher("instrumented", predict_and_check)

    monkeypatch.setattr(train_teacher, "_fit_teacher", fit_with_leakage_check)
    people = simulate_patients(200).assign(id=range(200), temperature=np.arange(200) / 100 + 36)
    visits = pd.concat([people.assign(age=people.age + visit) for visit in range(3)])
    build_test_bundle(tmp_path, make_numeric_spec(person="id", advice={"refits": 0}), visits)
    assert (len(fold_sizes), sum(fold_sizes)) == (5, 600)


def test_cross_validated_threshold_rule_holds_on_new_rows(tmp_path):
    outcome = {"column": "died", "bad": [1], "max_false_negative_rate": 0.2}
    spec = make_numeric_spec(outcome=outcome)
    new_table = simulate_patients(6000, seed=5)
    sensitivities = []
    # One training table gives the sensitivity a standard error of about 0.02, so average three.
    for seed in range(3):
        path, results = build_test_bundle(tmp_path, spec, simulate_patients(1500, seed))
        assert results["rows"]["teaching"] == 1500
        assert results["sensitivity"] == pytest.approx(0.8, abs=0.04)
        is_high = pocketcare.load(path).predict_many(new_table).high
        sensitivities.append(is_high[new_table.died == 1].mean())
    assert np.mean(sensitivities) == pytest.approx(0.8, abs=0.04)


def test_large_table_or_zero_folds_uses_20_percent_holdout(tmp_path):
    for spec, row_count in ((make_numeric_spec(), 6000), (make_numeric_spec(folds=0), 500)):
        results = build_test_bundle(tmp_path, spec, simulate_patients(row_count))[1]
        assert (results["scored_by"], results["rows"]["test"]) == (
            "hold-out",
            pytest.approx(row_count / 5, rel=0.02),
        )
    with pytest.raises(SpecError, match=r"folds.*at least 3"):
        build_test_bundle(tmp_path, make_numeric_spec(folds=1), simulate_patients())


def test_user_model_is_scored_on_all_rows_without_interval(tmp_path):
    table = simulate_patients(500)
    training_table = simulate_patients(500, seed=2)
    user_model = LogisticRegression(max_iter=1000).fit(
        training_table[NUMERIC_FEATURES], training_table.died
    )
    path, results = build_test_bundle(tmp_path, make_numeric_spec(), table, teacher=user_model)
    assert results["auc"] == pytest.approx(
        roc_auc_score(table.died, user_model.predict_proba(table[NUMERIC_FEATURES])[:, 1])
    )
    model = pocketcare.load(path)
    assert (model.verdict, model.predict(PERSON).interval, model.predict_many(table).interval) == (
        "check",
        None,
        None,
    )


def test_verdict_is_stop_for_underestimated_risk(tmp_path):
    table = simulate_patients(2500)
    undersampled_table = table[(table.died == 0) | (table.index % 4 == 0)]
    results = build_test_bundle(
        tmp_path, make_numeric_spec(), undersampled_table, test=simulate_patients(900, seed=4)
    )[1]
    assert results["verdict"] == "stop"
    assert results["intervals"]["observed_expected"][0] > 1.5


def test_signing_stop_verdict_bundle_requires_recorded_override(tmp_path, capsys):
    path, results = build_test_bundle(
        tmp_path, make_numeric_spec(), shuffle_outcome(simulate_patients(400))
    )
    assert results["verdict"] == "stop"
    assert "Verdict: stop (chance" in capsys.readouterr().err
    export_main(["keygen", str(tmp_path / "k")])
    sign_command = ["sign", str(path), "--key", str(tmp_path / "k.key")]
    original_bytes = path.read_bytes()
    assert export_main(sign_command) == 2
    assert "--anyway" in capsys.readouterr().err
    assert path.read_bytes() == original_bytes
    assert export_main([*sign_command, "--anyway"]) == 0
    device_main(["inspect", str(path)])
    assert re.search(r"verdict: stop \(chance.*signed with --anyway", capsys.readouterr().out)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["signer.json"] = members["signer.json"].replace(b', "anyway": true', b"")
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    with pytest.raises(pocketcare.BundleError, match="changed after it was signed"):
        pocketcare.load(path)


def test_verdict_is_stop_for_leakage_and_not_pass_for_small_sample(tmp_path):
    table = simulate_patients(400)
    leaky_table = table.assign(temperature=table.temperature + 3 * table.died)
    assert build_test_bundle(tmp_path, make_numeric_spec(), leaky_table)[1]["verdict"] == "stop"
    results = build_test_bundle(
        tmp_path, make_default_spec(advice={"refits": 0}), simulate_patients(70)
    )[1]
    assert results["verdict"] != "pass"
    assert {"few_events", "few_test_events"} <= {finding["code"] for finding in results["findings"]}


@pytest.mark.parametrize(
    ("select_missing", "code"),
    [
        (lambda rows: (rows.age > 75) & (rows.index % 2 == 0), "no_outcome_differs"),
        (lambda rows: (rows.smoker == "yes") & (rows.index % 4 == 0), "no_outcome_differs"),
        (lambda rows: rows.index % 3 == 0, "many_without_outcome"),
        (lambda rows: rows.index % 10 == 0, None),
    ],
)
def test_missing_outcome_patterns_are_reported(tmp_path, select_missing, code):
    table = simulate_patients(900)
    spec = make_default_spec(advice={"refits": 0, "margin": 0})
    results = build_test_bundle(
        tmp_path, spec, table.assign(died=table.died.mask(select_missing(table)))
    )[1]
    finding_codes = {finding["code"] for finding in results["findings"]}
    assert finding_codes & {"no_outcome_differs", "many_without_outcome"} == (
        {code} if code else set()
    )


def test_intervals_match_analytic_logistic_regression_intervals(tmp_path):
    import statsmodels.api as sm

    table = simulate_patients(800)
    new_table = simulate_patients(300, seed=6)
    path, _ = build_test_bundle(tmp_path, make_numeric_spec(advice={"refits": 60}), table)
    fit = sm.Logit(table.died, sm.add_constant(table[NUMERIC_FEATURES])).fit(disp=False)
    expected = fit.get_prediction(sm.add_constant(new_table[NUMERIC_FEATURES])).conf_int(alpha=0.1)
    ratios = np.diff(pocketcare.load(path).predict_many(new_table).interval) / np.diff(expected)
    assert np.quantile(ratios, [0.05, 0.95]) == pytest.approx(1, abs=0.25)


def test_row_interval_matches_batch_and_is_picklable(default_build):
    model = pocketcare.load(default_build[0])
    rows = [PERSON, PERSON | {"lactate": None}, PERSON | {"age": 999}]
    predictions = model.predict_many(rows, "collect")
    for row, bounds in zip(rows[:2], predictions.interval, strict=False):
        result = model.predict(row)
        assert "interval" not in vars(result)
        pickled_result = pickle.dumps(result)
        assert len(pickled_result) < 1000
        assert (
            pickle.loads(pickled_result).interval
            == result.interval
            == pytest.approx(bounds, abs=1e-5)
        )
        assert result.interval[0] < result.risk < result.interval[1]
    assert np.isnan(predictions.interval[2]).all()


def test_cli_prints_intervals_with_interval_option(default_build, tmp_path, capsys):
    pd.DataFrame([PERSON]).to_csv(tmp_path / "people.csv", index=False)
    command = ["predict", str(default_build[0]), str(tmp_path / "people.csv"), "--interval"]
    low, high = pocketcare.load(default_build[0]).predict(PERSON).interval
    for option, expected in (("--json", f"[{low}, {high}]"), ("--csv", f"{low},{high}")):
        device_main([*command, option])
        assert expected in capsys.readouterr().out


def test_format_1_has_no_verdict_and_truncated_interval_is_rejected(default_build, tmp_path):
    old_model = pocketcare.load(min(FIXTURES.glob("*.pcare")))
    assert (old_model.verdict, old_model.predict(old_model.made_up_rows()[0]).interval) == (
        None,
        None,
    )
    truncated_arrays = {"interval": read_bundle(default_build[0]).arrays["interval"][1:]}
    with pytest.raises(pocketcare.BundleError, match="interval"):
        pocketcare.load(copy_bundle_with_version(default_build[0], tmp_path, 2, truncated_arrays))


def test_rare_category_shares_interval_term(tmp_path):
    table = simulate_patients(500)
    table.loc[:1, "cancer"] = "unusual"
    features = {"cancer": {"type": "category", "values": ["no", "yes", "metastatic", "unusual"]}}
    path, _ = build_test_bundle(
        tmp_path, make_default_spec(features=features | {"age": {"type": "number"}}), table
    )
    terms = read_bundle(path).arrays["interval"]
    assert terms[3].tolist() == terms[0].tolist() != terms[1].tolist()


def test_report_summary_is_non_technical_and_consistent(default_build):
    path, results = default_build
    summary_html, annex_html = (
        path.with_suffix(".html").read_text(encoding="utf-8").split(">Annex<")
    )
    assert not re.search("teacher|student|log-odds|AUC", summary_html)
    assert "Threshold: it" not in annex_html
    report = json.loads(path.with_suffix(".report.json").read_text())
    positives, true_positives, false_negatives, false_positives, true_negatives = (
        float(line.split()[0]) for line in report["hundred_people"]
    )
    assert positives == pytest.approx(100 * simulate_patients(700).died.mean(), abs=0.5)
    assert true_positives + false_negatives + false_positives + true_negatives == pytest.approx(
        100, abs=2
    )
    assert true_positives / (true_positives + false_negatives) == pytest.approx(
        results["sensitivity"], abs=0.03
    )
    titles = {item["title"] for section in report["sections"] for item in section["items"]}
    assert {"systolic", "lactate", "smoker", "Choosing the threshold", "Calibration"} <= titles


def test_survival_is_cross_validated_with_intervals(tmp_path):
    spec = make_survival_spec(
        teacher="auto", auto={"models": ["regression"]}, folds=5, advice={"refits": 8}
    )
    path, results = build_test_bundle(tmp_path, spec, simulate_survival_patients(700))
    assert (
        results["intervals"]["observed_expected"][0]
        < 1
        < results["intervals"]["observed_expected"][1]
    )
    result = pocketcare.load(path).predict(PERSON)
    assert result.interval[0] < result.risk < result.interval[1]


@pytest.mark.usefixtures("fast_distillation")
def test_churn_report_includes_recency_baseline(tmp_path):
    spec = make_churn_spec(teacher="auto", auto={"models": ["regression"]}, folds=3, actions={})
    path, results = build_test_bundle(tmp_path, spec, simulate_learners(70, 150), report=True)
    assert results["scored_by"] == "cross-validation"
    assert "days since last use" in path.with_suffix(".html").read_text(encoding="utf-8")


def test_build_rejects_low_fidelity_final_student(tmp_path, monkeypatch):
    original_train = conversion.train_student

    def train_on_reversed_targets(size, teacher, *args):
        return original_train(
            size._replace(row_count=2000, step_count=300), lambda x: teacher(x[::-1]), *args
        )

    monkeypatch.setattr(conversion, "train_student", train_on_reversed_targets)
    spec = make_numeric_spec(teacher="auto", auto={"models": ["forest"]}, max_risk_error=0.05)
    with pytest.raises(CheckError, match="student of all rows"):
        build_test_bundle(tmp_path, spec, simulate_patients(400))


def test_fidelity_uses_final_student_when_split_teacher_is_constant(tmp_path, monkeypatch):
    original_convert = conversion.convert_teacher

    def convert_with_constant_refit(spec, teacher, dataset):
        def predict_near_constant(x):
            return 0.5 + (teacher.predict(x) - 0.5) / 1000

        return original_convert(
            spec, replace(teacher, refit=lambda *_: predict_near_constant), dataset
        )

    monkeypatch.setattr(trained, "convert_teacher", convert_with_constant_refit)
    spec = make_numeric_spec(teacher="auto", auto={"models": ["forest"]})
    fidelity = build_test_bundle(tmp_path, spec, simulate_patients(400))[1]["fidelity"]
    # The training-split student is within 1e-4 of its near-constant teacher, which does not bound
    # the final student's error.
    assert 1e-3 < fidelity["mean_error"] <= fidelity["limit"] <= 0.025


def get_finding_codes(results):
    return {finding["code"] for finding in results["findings"]}


def test_missed_error_limit_and_high_unsure_rate_are_reported(tmp_path):
    table = simulate_patients(3000)
    new_table = simulate_patients(3000, seed=1)
    outcome = {"column": "died", "bad": [1], "max_false_negative_rate": 0.1}
    spec = make_numeric_spec(outcome=outcome, advice={"refits": 0})
    spec["features"]["age"]["range"] = [18, 110]
    results = build_test_bundle(
        tmp_path, spec, table[table.age > 65], test=new_table[new_table.age < 50]
    )[1]
    assert {"error_limit_missed", "many_unsure"} <= get_finding_codes(results)


def test_site_heterogeneity_is_reported_without_deflating_auc(tmp_path):
    rng = np.random.default_rng(0)
    table = simulate_patients(1000).assign(site=np.arange(1000) % 5)
    log_odds = 0.03 * (table.systolic - 140) + 0.6 * (table.site - 2) - 0.8
    table["died"] = 1 * (rng.logistic(size=1000) < log_odds)
    results = build_test_bundle(
        tmp_path, make_numeric_spec(group="site", advice={"refits": 0}), table
    )[1]
    assert results["auc"] == pytest.approx(roc_auc_score(table.died, table.systolic), abs=0.03)
    assert (results["verdict"], "group_miscalibrated" in get_finding_codes(results)) == (
        "check",
        True,
    )


def test_subgroup_with_inverted_ranking_is_reported(tmp_path):
    rng = np.random.default_rng(0)
    table = simulate_patients(1200)
    sign = np.where(table.cancer == "yes", -1, 1)
    table["died"] = 1 * (rng.logistic(size=1200) < 0.05 * sign * (table.systolic - 140))
    features = {
        "systolic": {"type": "number"},
        "age": {"type": "number"},
        "cancer": {"type": "category"},
    }
    results = build_test_bundle(
        tmp_path, make_default_spec(features=features, advice={"refits": 0}), table
    )[1]
    assert "group_backwards" in get_finding_codes(results)


def test_known_beforehand_suppresses_leakage_finding(tmp_path):
    table = simulate_patients(400)
    spec = make_numeric_spec(advice={"refits": 0})
    spec["features"]["temperature"]["known_beforehand"] = True
    results = build_test_bundle(
        tmp_path, spec, table.assign(temperature=table.temperature + 1.7 * table.died)
    )[1]
    assert results["auc"] > 0.96
    assert "leak" not in get_finding_codes(results)
