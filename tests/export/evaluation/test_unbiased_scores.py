"""Test that reported metrics and thresholds generalize to new people."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import pocketcare
from pocketcare_export import CheckError, DataError, recalibrate
from pocketcare_export.data.table_dataset import load_dataset
from pocketcare_export.findings import Findings
from pocketcare_export.spec.schema import parse_spec
from support.factories import build_test_bundle, make_patient_spec, simulate_patients

MARKERS = [f"marker_{index}" for index in range(8)]


def simulate_visits(person_count, visit_count=1, seed=0, intercept=-0.5):
    """Simulate `visit_count` rows per person, with a shared outcome and noisy marker values."""
    rng = np.random.default_rng(seed)
    markers = rng.normal(size=(person_count, len(MARKERS)))
    died = rng.random(person_count) < expit(intercept + markers[:, 0] + markers[:, 1] / 2)
    person_ids = np.arange(person_count).repeat(visit_count)
    noise = rng.normal(0, 0.1, (len(person_ids), len(MARKERS)))
    table = pd.DataFrame((markers[person_ids] + noise).round(2), columns=MARKERS)
    return table.assign(died=died[person_ids].astype(int), namba=person_ids)


def make_spec(**overrides):
    features = {name: {"type": "number", "range": [-9, 9]} for name in MARKERS}
    return make_patient_spec(teacher="logistic", features=features) | overrides


def make_user_model_spec(**overrides):
    return {key: value for key, value in make_spec(**overrides).items() if key != "teacher"}


def load_table(spec, table):
    return load_dataset(parse_spec(spec), table, None, Findings())


@pytest.mark.parametrize(("person_count", "visit_count"), [(60, 20), (50, 50), (400, 2), (150, 5)])
def test_repeated_people_are_detected_by_row_similarity(person_count, visit_count):
    table = simulate_visits(person_count, visit_count)
    with pytest.raises(DataError, match='person = "namba"'):
        load_table(make_spec(), table)
    with pytest.raises(DataError, match="one person's visits"):
        load_table(make_spec(), table.drop(columns="namba"))
    dataset = load_table(make_spec(person="namba"), table)
    assert not set(dataset.train.person) & set(dataset.test.person)


@pytest.mark.parametrize("seed", range(5))
def test_independent_rows_are_not_detected_as_repeated_people(seed):
    table = simulate_visits(600, seed=seed)
    table["namba"] = np.random.default_rng(seed).integers(0, 60, 600)
    assert len(load_table(make_spec(), table).train)


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(15, min_samples_leaf=10, bootstrap=False, random_state=0),
        DecisionTreeClassifier(min_samples_leaf=10, random_state=0),
    ],
    ids=["forest", "tree"],
)
def test_user_model_is_scored_and_thresholded_out_of_sample(tmp_path, estimator):
    table = simulate_visits(500).drop(columns="namba")
    new_table = simulate_visits(4000, seed=1)
    estimator.fit(table[MARKERS], table.died)
    outcome = {"column": "died", "bad": [1], "max_false_negative_rate": 0.15}
    spec = make_user_model_spec(outcome=outcome, folds=5)
    path, metrics = build_test_bundle(tmp_path, spec, table, teacher=estimator)
    sensitivity = (
        pocketcare.load(path).predict_many(new_table[new_table.died == 1][MARKERS]).high.mean()
    )
    assert sensitivity > 0.78
    assert metrics["sensitivity"] < sensitivity + 0.05


@pytest.mark.parametrize("visit_count", [4, 12])
def test_leaf_size_counts_distinct_people(tmp_path, visit_count):
    table = simulate_visits(120, visit_count)
    tree = DecisionTreeClassifier(min_samples_leaf=12, random_state=0).fit(
        table[MARKERS], table.died
    )
    assert table.groupby(tree.apply(table[MARKERS])).namba.nunique().min() < 10
    with pytest.raises(CheckError, match="under 10 people"):
        build_test_bundle(tmp_path, make_user_model_spec(person="namba"), table, teacher=tree)


@pytest.mark.parametrize(("district_count", "failing_district"), [(16, "d15"), (30, "d21")])
def test_failing_subgroup_is_reported_among_many_subgroups(
    tmp_path, district_count, failing_district
):
    table = simulate_visits(150 * district_count).drop(columns="namba")
    table["district"] = [f"d{index % district_count:02}" for index in table.index]
    is_failing = table.district == failing_district
    table.loc[is_failing, "died"] = 1 * (table.marker_0 < 0)
    spec = make_spec(folds=5)
    spec["features"] = {name: spec["features"][name] for name in MARKERS[:2]}
    spec["features"]["district"] = {"type": "category"}
    _, metrics = build_test_bundle(tmp_path, spec, table)
    messages = {finding["code"]: finding["message"] for finding in metrics["findings"]}
    assert f"district = {failing_district}:" in messages["group_backwards"]
    assert messages["group_backwards"].count("district = ") == 1
    scores = [score for score in metrics["by"] if score["column"] == "district"]
    assert len(scores) == district_count
    assert all(score["sensitivity"] or score["sensitivity_range"] for score in scores)


@pytest.mark.parametrize("intercept", [-1.3, -2.2])
def test_recalibrate_counts_new_false_negatives(tmp_path, intercept):
    path, _ = build_test_bundle(tmp_path, make_spec(), simulate_visits(1000))
    site_table = simulate_visits(1500, seed=1, intercept=intercept)
    metrics = recalibrate(path, site_table, updated_path := tmp_path / "local.pcare")
    cases = site_table[site_table.died == 1][MARKERS]
    was_high, is_high = (
        pocketcare.load(model_path).predict_many(cases).high for model_path in (path, updated_path)
    )
    assert metrics["newly_missed"] == np.count_nonzero(was_high & ~is_high) > 10
    assert "sensitivity_loss" in [finding["code"] for finding in metrics["findings"]]


def test_auto_teacher_verdict_is_stop_for_random_outcome(tmp_path):
    table = simulate_patients(300)[["age", "systolic"]]
    table["died"] = 1 * (np.random.default_rng(3).random(300) < 0.4)
    features = {name: {"type": "integer"} for name in ("age", "systolic")}
    path, metrics = build_test_bundle(
        tmp_path, make_patient_spec(teacher="auto", features=features), table
    )
    assert metrics["verdict"] == "stop"
    risks = pocketcare.load(path).predict_many(table[list(features)]).risk
    assert risks.mean() == pytest.approx(0.4, abs=0.07)


def test_verdict_is_not_pass_for_near_perfect_model(tmp_path):
    table = simulate_visits(600).drop(columns="namba")
    table[MARKERS] += 1.5 * table[["died"]].to_numpy()
    _, metrics = build_test_bundle(tmp_path, make_spec(), table)
    assert "near_perfect" in [finding["code"] for finding in metrics["findings"]]
    assert metrics["verdict"] != "pass"
