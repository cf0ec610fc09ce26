"""Test the fitting and evaluation of plans against simple reference implementations."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sksurv.nonparametric import kaplan_meier_estimator

import pocketcare
from examples.simulated_learners import simulate_learners
from pocketcare_export.data.churn.activity_dataset import load_activity_dataset
from pocketcare_export.evaluation.build_results import RecourseResults
from pocketcare_export.findings import Findings
from pocketcare_export.recourse import prepare_recourse
from pocketcare_export.recourse.plans import plan_evaluation
from pocketcare_export.recourse.plans.cooccurrence import add_cooccurring_events
from pocketcare_export.recourse.plans.retained_learners import (
    RetainedLearners,
    sample_high_risk_rows,
)
from pocketcare_export.report.recourse_sections import build_advice_section
from pocketcare_export.spec.schema import parse_spec
from support.factories import make_churn_spec


def load_churn_dataset(log, **overrides):
    return add_cooccurring_events(
        load_activity_dataset(parse_spec(make_churn_spec(**overrides)), log, None, Findings())
    )


@pytest.fixture(scope="module")
def dataset(learner_log):
    return load_churn_dataset(learner_log)


def count_next_week_days(learner_events, cohort, row_index):
    """Count the days with a quiz, a video, and either, in the 5 days after row `row_index`.

    The counts come from the raw log in `learner_events`.
    """
    start = pd.Timestamp(int(cohort.day[row_index]) + 1, unit="D")
    events = learner_events[cohort.users[cohort.person[row_index]].upper()]
    week_events = [
        (time.day, kind) for time, kind in events if start <= time < start + pd.Timedelta(days=5)
    ]
    quiz_days, video_days = (
        {day for day, event_kind in week_events if event_kind == kind} for kind in ("quiz", "video")
    )
    return len(quiz_days), len(video_days), len(quiz_days | video_days)


@pytest.fixture(scope="module")
def learner_events(learner_log):
    return {
        name: list(zip(events.time, events.kind, strict=True))
        for name, events in learner_log.groupby("learner")
    }


def test_co_occurring_events_are_robust_to_highly_active_learners():
    log = simulate_learners(120, 120).assign(count=1)
    quizzes = (
        log[log.kind == "quiz"].assign(day=log.time.dt.date).drop_duplicates(["learner", "day"])
    )
    is_highly_active = quizzes.groupby("learner").day.transform("size") >= 7
    assert (
        is_highly_active.mean()
        > 0.75
        > quizzes.learner[is_highly_active].nunique() / quizzes.learner.nunique()
    )
    home_events = quizzes.assign(kind="home", count=np.where(is_highly_active, 40, 3))
    videos = quizzes.assign(kind="video")
    events = make_churn_spec()["events"] | {"count": "count"}
    log = pd.concat([log, home_events, videos]).drop(columns="day")
    co_occurring_counts = load_churn_dataset(log, events=events).test.activity["actions"]["quiz"][
        "brings"
    ]
    assert (co_occurring_counts["events[home]"], co_occurring_counts["events[quiz]"]) == (3, 1)
    assert "events[video]" not in co_occurring_counts


def test_action_with_under_ten_learners_has_no_co_occurring_events(dataset):
    cohort = dataset.teaching
    small_cohort = cohort.select_rows(np.isin(cohort.person, np.unique(cohort.person)[:9]))
    actions = add_cooccurring_events(replace(dataset, teaching=small_cohort)).train.activity[
        "actions"
    ]
    assert [action["brings"] for action in actions.values()] == [{}, {}]


def test_neighbors_are_100_other_retained_learners(dataset, learner_events):
    cohort = dataset.teaching
    retained_learners = RetainedLearners(dataset.teaching)
    log_features = np.log1p(cohort.x)
    table = pd.DataFrame({"person": cohort.person})[cohort.time > cohort.horizon]
    for row_index in range(0, len(cohort), len(cohort) // 5):
        table["far"] = (
            ((log_features - log_features[row_index]) * retained_learners.scale) ** 2
        ).sum(1)[table.index]
        candidates = table[table.person != cohort.person[row_index]].sort_values("far")
        weeks = [
            count_next_week_days(learner_events, cohort, neighbor_index)
            for neighbor_index in candidates.drop_duplicates("person").index[:100]
        ]
        actual = retained_learners.find_neighbor_weeks(cohort, np.array([row_index]))[0]
        # Distance ties may be broken in either order.
        np.testing.assert_allclose(actual.mean(0), np.mean(weeks, 0), atol=0.05)


def test_predicted_plan_risk_is_validated_on_adherent_learners(
    dataset, churn_model, learner_events
):
    cohort = dataset.teaching
    optimizer = churn_model._planner.optimizer
    row_indexes = sample_high_risk_rows(cohort, churn_model._scorer, 1500)
    validation = plan_evaluation.evaluate_plan_calibration(optimizer, cohort, row_indexes, 0.1)
    adherent_risks = {}
    for row_index in row_indexes[(cohort.y[row_indexes] == 1) | (cohort.time[row_indexes] > 5)]:
        for choice in plan_evaluation.optimize_plan(optimizer, cohort, row_index, 0.1).choices:
            if (
                count_next_week_days(learner_events, cohort, row_index) >= choice.action_counts
            ).all():
                adherent_risks[row_index] = choice.risk
    adherent_cohort = cohort.select_rows(np.array(list(adherent_risks)))
    times, survival = kaplan_meier_estimator(
        adherent_cohort.y == 1, np.maximum(adherent_cohort.time - 5, 1)
    )
    assert validation["cases"] == len(adherent_risks) > 50
    assert validation["promised"] == pytest.approx(np.mean(list(adherent_risks.values())))
    assert validation["stopped"] == pytest.approx(1 - survival[times <= 30][-1], abs=0.01)
    assert validation["interval"][0] < validation["stopped"] < validation["interval"][1]
    small_group_indexes = row_indexes[
        np.isin(
            cohort.person[row_indexes],
            np.unique(adherent_cohort.person[adherent_cohort.is_bad])[:9],
        )
    ]
    assert (
        plan_evaluation.evaluate_plan_calibration(optimizer, cohort, small_group_indexes, 0.1)
        is None
    )


@pytest.mark.parametrize(
    ("lower_bound", "expected_codes"), [(0.29, set()), (0.31, {"plans_overpromise"})]
)
def test_underestimated_plan_risk_is_reported(lower_bound, expected_codes):
    findings = Findings()
    prepare_recourse._check_plan_calibration(
        {"promised": 0.3, "stopped": 0.4, "interval": [lower_bound, 0.5]}, findings
    )
    assert findings.codes == expected_codes


def test_build_reports_plan_metrics_as_observational(churn_build, dataset):
    path, metrics = churn_build
    rates = metrics["advice"]
    model = pocketcare.load(path)
    assert rates["within_reach"] >= 0.92
    assert rates["holds_on_teacher"] >= 0.95
    assert metrics["c_index"] > 0.7
    assert path.stat().st_size < 500_000
    validation = {
        "cases": 80,
        "people": 50,
        "promised": 0.4,
        "stopped": 0.3,
        "interval": [0.2, 0.45],
    }
    recourse = RecourseResults(rates | {"promise": validation})
    report_inputs = SimpleNamespace(
        dataset=dataset,
        model=model,
        bundle=model._bundle,
        results=SimpleNamespace(recourse=recourse),
    )
    table = next(
        item for item in build_advice_section(report_inputs).items if "happened" in item.title
    )
    assert [cell_text for _, cell_text in table.rows] == [
        "80, of 50 learners",
        "40%",
        "30% (20% to 45%)",
    ]
    assert table.note.startswith("This is not a trial.")
    assert "fitted on" not in table.note


def test_generator_is_trained_on_request_and_audited_by_subgroup(churn_build):
    assert parse_spec(make_churn_spec()).generator_variants == []
    methods = churn_build[1]["audit"]["methods"]
    assert set(methods) == {"gan", "rgd", "plans"}
    for name, method in methods.items():
        # Plans are limited to feasible activity, so they often cannot cross the threshold in one week.
        assert method["successful"] > (0.1 if name == "plans" else 0.5)
        assert set(method["by_subgroup"]) == {"region = north", "region = south"}
        assert sum(method["cost_by_outcome"]["succeeded"]["histogram"].values()) == pytest.approx(1)


def test_feasibility_model_is_omitted_with_too_few_retained_learners(dataset):
    cohort = dataset.teaching
    findings = Findings()
    small_cohort = cohort.select_rows(
        np.isin(cohort.person, np.unique(cohort.person[cohort.time > cohort.horizon])[:19])
    )
    generators, feasibility = prepare_recourse._build_feasibility_model(
        None, dataset, RetainedLearners(small_cohort), 0, findings
    )
    assert (generators, feasibility.warning_codes, findings.codes) == (
        [],
        ("reach_unknown",),
        {"no_generator"},
    )
