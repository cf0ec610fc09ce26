"""Test k-anonymity: each exported summary and rate must cover at least 10 people.

People are counted independently of the export package.
"""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pocketcare
from examples.simulated_learners import simulate_learners
from pocketcare_export import DataError
from pocketcare_export.bundling import prototypes
from pocketcare_export.data.churn.activity_dataset import load_activity_dataset
from pocketcare_export.data.subgroups import get_subgroups
from pocketcare_export.data.table_dataset import load_dataset
from pocketcare_export.distillation.student import StudentBasis
from pocketcare_export.evaluation.held_out import HeldOutPredictions
from pocketcare_export.evaluation.metrics import compute_metrics
from pocketcare_export.evaluation.subgroup_metrics import compute_group_scores
from pocketcare_export.findings import Findings
from pocketcare_export.privacy import compute_anonymous_range
from pocketcare_export.recourse.margins import MarginResult
from pocketcare_export.spec.schema import parse_spec
from pocketcare_export.teachers.estimators.binning import Binning
from support.factories import (
    build_test_bundle,
    make_churn_spec,
    make_patient_spec,
    simulate_patients,
)

FEATURES = {
    "even": {"type": "number"},
    "skewed": {"type": "number"},
    "home": {"type": "place", "columns": ["lat", "lon"]},
}


def simulate_visit_cohort(seed, person_count=120):
    """Return a cohort with constant values per person, in which a few people have most rows."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "even": rng.uniform(100, 900, person_count).round(2),
            "skewed": rng.lognormal(3, 1, person_count).round(2),
            "lat": rng.uniform(-20, 20, person_count).round(3),
            "lon": rng.uniform(0, 40, person_count).round(3),
            "died": rng.integers(2, size=person_count),
            "patient": range(person_count),
        }
    )
    table = table.loc[
        np.arange(person_count).repeat(np.where(rng.random(person_count) < 0.1, 30, 1))
    ]
    spec = parse_spec(make_patient_spec(features=FEATURES, person="patient"))
    return load_dataset(spec, table, None, Findings()).teaching


def compute_min_group_size(cohort, group_labels):
    return pd.Series(cohort.person).groupby(group_labels).nunique().min()


@pytest.mark.parametrize("seed", range(4))
def test_ranges_thresholds_and_knots_have_ten_people_per_side(seed):
    cohort = simulate_visit_cohort(seed)
    bins = Binning(cohort)(cohort.x)
    basis = StudentBasis(cohort, 32)
    for column_index, (field, values) in enumerate(zip(cohort.inputs, cohort.x.T, strict=True)):
        # The range bounds are rounded outward by less than `step`.
        step = max(field.span / 100, field.resolution)
        assert len(set(cohort.person[values < field.seen[0] + step])) >= 10
        assert len(set(cohort.person[values > field.seen[1] - step])) >= 10
        assert len(set(bins[:, column_index])) > 2
        assert compute_min_group_size(cohort, bins[:, column_index]) >= 10
        # The uniform knots depend only on `field.seen`.
        knots = basis.knots[column_index]
        uniform_knots = np.linspace(*field.seen, 17 if column_index < 2 else 2)
        interior_knots = knots[(uniform_knots[0] < knots) & (knots < uniform_knots[-1])]
        data_knots = interior_knots[abs(interior_knots[:, None] - uniform_knots).min(1) > 1e-4]
        assert compute_min_group_size(cohort, data_knots.searchsorted(values + 1e-4)) >= 10


@pytest.mark.parametrize("person_count", [10, 13, 18])
def test_small_sample_range_excludes_extreme_values(person_count):
    low, high = compute_anonymous_range(np.arange(float(person_count)), np.arange(person_count))
    assert 4 <= low <= high <= person_count - 5


def make_indicator_cohort(person_count=60):
    """Return a cohort with one indicator column per person, so a mean identifies its members."""
    cohort = simulate_visit_cohort(0)
    field = pocketcare.Field("", "number", seen=(0, 1), range=(0, 1), resolution=1e-6, fallback=0)
    fields = tuple(field._replace(name=str(index)) for index in range(person_count))
    person_ids = np.arange(person_count).repeat(3)
    return replace(
        cohort,
        fields=fields,
        x=np.eye(person_count)[person_ids],
        y=person_ids % 2,
        person=person_ids,
        unit=person_ids,
    )


def test_prototypes_average_disjoint_groups_of_ten_people(monkeypatch):
    cohort = make_indicator_cohort()
    monkeypatch.setattr(prototypes, "sample_independent_rows", lambda *_: cohort.x[:0])
    monkeypatch.setattr(prototypes, "find_elbow", len)
    monkeypatch.setattr(
        prototypes, "find_identifying_rows", lambda rows, _: np.zeros(len(rows), bool)
    )
    rows = prototypes.select_prototypes(
        cohort, lambda x: x[:, :25].any(1), np.random.default_rng(0)
    )
    assert len(rows) > 1
    assert (rows > 0).sum(1).min() >= 10
    assert (rows > 0).sum(0).max() == 1


@pytest.mark.parametrize(
    ("match_count", "is_dropped"), [(0, False), (1, True), (9, True), (10, False)]
)
def test_synthetic_row_matching_under_ten_people_is_dropped(match_count, is_dropped):
    cohort = make_indicator_cohort()
    cohort.x[cohort.person < match_count] = 0.5
    assert prototypes.find_identifying_rows(np.full((1, 60), 0.5), cohort)[0] == is_dropped


def test_prototypes_exclude_chance_copies_of_real_rows(monkeypatch):
    cohort = make_indicator_cohort()
    monkeypatch.setattr(prototypes, "sample_independent_rows", lambda *_: cohort.x[::3])
    monkeypatch.setattr(prototypes, "find_elbow", len)
    rows = prototypes.select_prototypes(
        cohort, lambda x: x[:, :25].any(1), np.random.default_rng(0)
    )
    assert rows.max() < 1


@pytest.mark.parametrize("row_count", [16, 64])
def test_person_weight_in_marginal_is_at_most_one_tenth(row_count):
    rows = prototypes.sample_marginals(make_indicator_cohort(), row_count, np.random.default_rng(0))
    assert 0 < rows.max() <= 0.1 + 1e-9


@pytest.mark.parametrize("seed", range(3))
def test_marginal_location_represents_ten_people(seed):
    cohort = simulate_visit_cohort(seed)
    locations = prototypes.sample_marginals(cohort, 64, np.random.default_rng(0))[:, 2:]
    assert 1 < len(np.unique(locations, axis=0)) <= len(set(cohort.person)) / 10


def test_summaries_exclude_rare_blanks_and_categories():
    cohort = simulate_visit_cohort(0)
    rng = np.random.default_rng(0)
    is_rare = np.isin(cohort.person, np.unique(cohort.person)[:9])
    job_field = pocketcare.Field("job", "category", values=("a", "chief"), rare=("chief",))
    fields = (*cohort.fields, job_field, job_field._replace(name="stage", type="ordinal"))
    # A user model may accept rare missing values, which then remain in the rows.
    x = np.column_stack([np.where(is_rare[:, None], np.nan, cohort.x), is_rare, is_rare])
    cohort = replace(cohort, fields=fields, x=x)
    prototype_rows = prototypes.select_prototypes(cohort, lambda x: x[:, 0] > 500, rng)
    rows = np.concatenate([prototype_rows, prototypes.sample_marginals(cohort, 64, rng)])
    assert not np.isnan(rows).any()
    assert not rows[:, -2:].any()


@pytest.mark.parametrize(
    ("cell_counts", "rows_per_person", "suppressed_names"),
    [
        ((10, 10, 10, 10), 1, set()),
        ((2, 1, 30, 70), 1, {"sensitivity", "ppv", "npv", "f1", "pr_auc"}),
        ((2, 1, 30, 70), 12, {"sensitivity", "ppv", "npv", "f1", "pr_auc"}),
        ((40, 9, 30, 70), 1, {"sensitivity", "npv", "f1"}),
        ((40, 20, 9, 70), 1, {"specificity", "ppv", "f1"}),
        ((4, 20, 5, 70), 1, {"sensitivity", "specificity", "ppv", "f1", "share_high"}),
    ],
)
def test_rate_is_suppressed_for_small_confusion_cell(
    cell_counts, rows_per_person, suppressed_names
):
    """Check suppression for `cell_counts`, the numbers of people in (TP, FN, FP, TN)."""
    cell_indexes = np.arange(4).repeat(cell_counts).repeat(rows_per_person)
    person_ids = np.arange(len(cell_indexes)) // rows_per_person
    risk = np.where(cell_indexes % 2, 0.1, 0.9)
    cohort = replace(
        make_indicator_cohort(), y=1 * (cell_indexes < 2), person=person_ids, unit=person_ids
    )
    metrics = compute_metrics(cohort, np.stack([1 - risk, risk], 1), risk >= 0.5)
    assert {name for name, value in metrics.items() if value is None} == suppressed_names
    if suppressed_names and metrics["share_high"]:
        assert metrics["share_high"] == round(
            (cell_counts[0] + cell_counts[2]) / sum(cell_counts), 2
        )


def test_advice_rates_require_ten_people():
    small_metrics = MarginResult(9, np.ones(9), np.ones((3, 9))).compute_metrics()
    assert small_metrics.pop("refits") == 3
    assert set(small_metrics.values()) == {None}
    assert (
        MarginResult(20, np.ones(9), np.ones((3, 9))).compute_metrics()["holds_on_teacher"] is None
    )
    assert None not in MarginResult(10, np.ones(10), np.ones((3, 10))).compute_metrics().values()


@pytest.mark.parametrize(("case_count", "expected_labels"), [(3, ["a"]), (10, ["a", "b", "c"])])
def test_subgroup_suppression_prevents_differencing(case_count, expected_labels):
    labels = np.repeat(["a", "b", "c"], [60, 50, 40])
    y = np.concatenate([np.arange(110) % 2, np.arange(40) < case_count])
    cohort = replace(
        make_indicator_cohort(), x=y[:, None], y=y, person=np.arange(150), unit=np.arange(150)
    )
    risk = np.random.default_rng(0).random(150)
    held_out = HeldOutPredictions(
        "all rows", cohort, np.stack([1 - risk, risk], 1), risk >= 0.5, 0.5
    )
    subgroup_scores = compute_group_scores(held_out, {"district": labels})
    assert [
        score.label for score in subgroup_scores if score.observed is not None
    ] == expected_labels


def make_small_spec():
    features = {name: {"type": "integer"} for name in ("age", "systolic")}
    return make_patient_spec(features=features, xgboost={"depth": 2, "rounds": 20})


def test_rates_from_three_cases_are_suppressed_in_all_outputs(tmp_path):
    test_table = simulate_patients(300, seed=1)
    test_table = pd.concat([test_table[test_table.died == 1][:3], test_table[test_table.died == 0]])
    path, results = build_test_bundle(
        tmp_path, make_small_spec(), simulate_patients(400), test=test_table, report=True
    )
    for metrics in (results, pocketcare.load(path).metrics):
        assert [metrics[name] for name in ("sensitivity", "f1", "pr_auc")] == [None] * 3
        assert 0 < metrics["specificity"] < 1
    report = json.loads(path.with_suffix(".report.json").read_text())
    items = {item["title"]: item for section in report["sections"] for item in section["items"]}
    confusion = items["At the threshold of 30.0%"]
    for text in (
        " ".join(report["hundred_people"]),
        confusion["note"],
        path.with_suffix(".html").read_text("utf-8"),
    ):
        assert "flagged under 10 of the people who had the outcome" in text
    assert all(isinstance(cell, str) for row in confusion["rows"] for cell in row)
    assert not {"ROC curve", "Precision and recall", "Calibration", "Decision curve"} & set(items)
    assert "PR-AUC" not in items["Scores"]["header"]
    assert items["Rows"]["rows"][-1][-1] == "under 10"


def test_test_table_requires_ten_people(tmp_path):
    test_table = simulate_patients(9, seed=1).assign(died=np.arange(9) % 2)
    with pytest.raises(DataError, match="test data needs 10 people"):
        build_test_bundle(tmp_path, make_small_spec(), simulate_patients(400), test=test_table)


@pytest.mark.parametrize("first_id", [9007199254740993, 1234567890123456, 10**19])
def test_subgroups_join_correctly_on_long_user_ids(tmp_path, first_id):
    log = simulate_learners(60, 120)
    ids = {name: str(first_id + index) for index, name in enumerate(log.learner.unique())}
    regions = {user: ["north", "south", "east"][int(user) % 3] for user in ids.values()}
    users = pd.DataFrame({"learner": list(regions), "region": list(regions.values())})
    users[::-1].to_csv(tmp_path / "users.csv", index=False)
    log.assign(learner=log.learner.map(ids)).to_csv(tmp_path / "log.csv", index=False)
    spec = parse_spec(make_churn_spec())
    test_cohort = load_activity_dataset(spec, tmp_path / "log.csv", None, Findings()).test
    expected = [regions[test_cohort.users[person_index]] for person_index in test_cohort.person]
    for table in (tmp_path / "users.csv", users.assign(learner=users.learner.map(int))):
        assert get_subgroups(test_cohort, spec, table)["region"].tolist() == expected
