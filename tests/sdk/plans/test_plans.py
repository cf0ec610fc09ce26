import itertools
from collections import Counter
from copy import deepcopy
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

import pocketcare
from pocketcare import BundleError, InputError
from pocketcare.bundle.archive import read_bundle
from pocketcare.events.history import EventReader
from pocketcare.i18n.phrases import Phrases
from pocketcare.inference.backends import BACKENDS
from pocketcare.plans.formatting import describe_plan
from pocketcare.plans.schedules import IDLE_DAYS, ActionSet, simulate_features
from pocketcare.plans.weeks import build_schedules, count_covering_weeks, enumerate_action_counts
from pocketcare_export.bundling.packing import pack_bundle
from support.factories import simulate_learner_cases

COSTS = {"quiz": 1, "video": 0.5}
PLAN_DAYS = 5
CHURN_GAP_DAYS = 21
FORMAT_1_BUNDLE = Path(__file__).parents[2] / "fixtures" / "format-1" / "churn.pcare"


@pytest.fixture(scope="module")
def learners():
    return simulate_learner_cases()


def predict_risk(model, events, day):
    return model.predict(model.features(events, day)).risk


def load_edited_bundle(path, edit):
    bundle = read_bundle(path)
    edit(bundle)
    return pocketcare.load(pack_bundle(bundle))


def get_step_dates(plan):
    return [step["time"].date() for step in plan.steps]


def count_plan_activity(plan):
    """Return the quiz count, video count and active day count of `plan`."""
    kind_counts = Counter(step["kind"] for step in plan.steps)
    return [kind_counts["quiz"], kind_counts["video"], len(set(get_step_dates(plan)))]


def generate_weeks(model, events, as_of):
    """Return the generated weeks for `events`, and the minimum fraction for feasibility."""
    history, day, _ = model._activity_encoder.read_history(events, as_of)
    estimator = model._planner.optimizer._feasibility
    return estimator.generate_weeks(
        history, day, model._activity_encoder.compute_feature_values(history, day)
    ), estimator.min_score


def test_plan_risk_equals_replayed_risk(churn_model, learners):
    statuses = Counter()
    for events, as_of in learners:
        plans = churn_model.plan(events, as_of)
        until = as_of + timedelta(PLAN_DAYS)
        statuses[plans.status] += 1
        assert plans.risk == predict_risk(churn_model, events, until)
        assert plans.risk_now == predict_risk(churn_model, events, as_of)
        assert (plans.status == "not_needed") == (plans.risk < churn_model.threshold)
        for plan in plans.options:
            completed_events = events + plan.events
            assert (plan.until, plan.risk) == (
                until,
                predict_risk(churn_model, completed_events, until),
            )
            assert plan.risk < plans.risk
            assert (plan.risk < churn_model.threshold) == (plans.status == "found")
            later_risk = predict_risk(churn_model, completed_events, until + timedelta(IDLE_DAYS))
            assert not plan.robust or max(later_risk, plan.risk) < churn_model.threshold
            assert plan.effort == sum(COSTS[step["kind"]] for step in plan.steps)
            assert all(step in plan.events for step in plan.steps)
            assert all(as_of < day <= until for day in get_step_dates(plan))
        weeks = [np.array(count_plan_activity(plan)[:2]) for plan in plans.options]
        assert not any((a <= b).all() for a, b in itertools.combinations(weeks, 2))
    assert min(statuses["found"], statuses["not_needed"], statuses["partial"]) >= 5


@pytest.mark.parametrize("has_clock", [False, True])
def test_actions_include_co_occurring_events_and_share_one_session(has_clock):
    kinds = {"kinds": ["home", "quiz", "video"], "other_kinds": []}
    reader = EventReader({"timezone": "UTC", "has_clock": has_clock, **kinds})
    co_occurring_events = {
        "quiz": {"events": 9, "events[home]": 2, "events[quiz]": 4},
        "video": {"events": 3, "events[home]": 1, "events[video]": 1},
    }
    if has_clock:
        co_occurring_events["quiz"]["minutes"] = 7
    actions = ActionSet(
        reader,
        {
            k: {"max_per_day": 1, "cost": 1, "brings": co_occurring_events[k]}
            for k in co_occurring_events
        },
    )
    expected = [[0, 0, 0, 0, 0, 0], [9, 2, 4, 0, 1, 7], [3, 1, 0, 1, 1, 0], [9, 2, 4, 1, 1, 7]]
    assert actions.daily_counts.tolist() == [row[: len(reader.metrics)] for row in expected]
    steps, _ = actions.build_events([0, 3], 20_000)
    assert [(step["kind"], step["count"]) for step in steps] == [("quiz", 1), ("video", 1)]


def test_plan_is_feasible_under_generated_weeks_or_warns(churn_model, learners):
    checked_count = 0
    for case in learners:
        plans = churn_model.plan(*case)
        (weeks, min_fraction) = generate_weeks(churn_model, *case)
        has_warning = "beyond_reach" in [warning.code for warning in plans.warnings]
        for plan in plans.options:
            checked_count += 1
            assert (
                (weeks >= count_plan_activity(plan)).all(1).mean() >= min_fraction
            ) != has_warning
    assert checked_count > 40


def test_plan_has_one_action_and_warns_when_nothing_is_feasible(churn_build, learners):
    model = load_edited_bundle(
        churn_build[0], lambda bundle: bundle.manifest["weeks"].update(least=1)
    )
    results = [plans for case in learners[:40] if (plans := model.plan(*case)).options]
    assert len(results) > 5
    for plans in results:
        assert [len(plan.steps) for plan in plans.options] == [1]
        assert "beyond_reach" in [warning.code for warning in plans.warnings]


def test_first_plan_effort_is_near_exhaustive_search_minimum(churn_model, learners):
    schedules = np.array(
        list(itertools.product(itertools.product((0, 1), repeat=2), repeat=PLAN_DAYS))
    )
    required_counts = np.c_[schedules.sum(1), schedules.any(2).sum(1)]
    added_activity = churn_model._planner.actions.to_daily_counts(schedules).transpose(1, 0, 2)
    actual_efforts = []
    min_efforts = []
    for events, as_of in learners:
        plans = churn_model.plan(events, as_of, k=1, margin=0)
        if plans.status == "not_needed" or (as_of - events[-1]["time"].date()).days >= PLAN_DAYS:
            continue
        weeks, min_fraction = generate_weeks(churn_model, events, as_of)
        is_valid = (
            (weeks[:, None] >= required_counts).all(2).mean(0) >= min_fraction
        ) & schedules.any((1, 2))
        history, day, _ = churn_model._activity_encoder.read_history(events, as_of)
        for idle_days in (0, IDLE_DAYS):
            is_valid &= ~churn_model._scorer.is_high_risk(
                simulate_features(history, day, added_activity, idle_days, 90)
            )
        if is_valid.any():
            min_efforts.append((schedules[is_valid].sum(1) @ [1, 0.5]).min())
            actual_efforts.append(plans.options[0].effort if plans.options[0].robust else np.nan)
    is_solved = ~np.isnan(actual_efforts)
    assert len(is_solved) >= 8
    assert is_solved.mean() >= 0.85
    assert np.mean(np.divide(actual_efforts, min_efforts)[is_solved]) <= 1.05


@pytest.mark.parametrize("churn_gap", [CHURN_GAP_DAYS, 3])
def test_plan_for_inactive_learner_starts_with_one_step_within_churn_gap(
    churn_build, learners, churn_gap
):
    model = load_edited_bundle(
        churn_build[0], lambda bundle: bundle.manifest["activity"].update(churn_gap=churn_gap)
    )
    near_churn_count = 0
    for events, as_of in learners:
        last_active_date = events[-1]["time"].date()
        for plan in model.plan(events, as_of).options:
            days = get_step_dates(plan)
            if (as_of - last_active_date).days >= churn_gap:
                assert days[0] == as_of + timedelta(1)
            else:
                near_churn_count += (as_of - last_active_date).days + PLAN_DAYS > churn_gap
                assert (days[0] - last_active_date).days <= churn_gap
            assert max(np.diff([*days, plan.until + timedelta(1)])).days <= churn_gap
            assert (as_of - last_active_date).days < PLAN_DAYS or days.count(days[0]) == 1
    assert near_churn_count >= 5


@pytest.mark.parametrize(
    ("kind_count", "day_count"), [(1, 1), (1, 28), (2, 5), (3, 7), (8, 7), (3, 2)]
)
def test_schedule_layout_preserves_action_mix(kind_count, day_count):
    mixes = enumerate_action_counts(kind_count, day_count)
    schedules = build_schedules(mixes, day_count)[..., None] >> np.arange(kind_count) & 1
    weeks = np.concatenate([schedules.sum(2), schedules.any(3).sum(2)[..., None]], -1)
    assert (weeks == mixes[:, None]).all()
    assert len(np.unique(mixes, axis=0)) == len(mixes) >= kind_count
    sampled_weeks = weeks[::3, 0].astype(np.int8)
    expected = [sum(all(week >= mix) for week in sampled_weeks) for mix in mixes[:40]]
    assert count_covering_weeks(sampled_weeks, mixes[:40]).tolist() == expected


def test_plan_ignores_future_events_and_excludes_locked_actions(churn_model, learners):
    events, as_of = next(case for case in learners if churn_model.plan(*case).status == "found")
    future_events = [{"time": as_of + timedelta(2), "kind": "quiz"}]
    assert churn_model.plan(events + future_events, as_of) == churn_model.plan(events, as_of)
    plans = churn_model.plan(events, as_of, locked=["Video"])
    assert {step["kind"] for plan in plans.options for step in plan.steps} == {"quiz"}
    assert "video" not in {event["kind"] for plan in plans.options for event in plan.events}
    assert churn_model.plan(events, as_of, locked=list(COSTS)).status == "none"
    with pytest.raises(InputError, match="did you mean 'video'"):
        churn_model.plan(events, as_of, locked=["vidoe"])


def test_partial_plan_text_reports_risk_reduction(churn_build, learners):
    model = load_edited_bundle(
        churn_build[0], lambda bundle: bundle.manifest["outcome"].update(threshold=1e-6)
    )
    plans = model.plan(*learners[0])
    plan = plans.options[0]
    format_percent = model.phrases().percent
    assert (plans.status, plan.robust) == ("partial", False)
    assert plan.text.splitlines()[1:] == [
        f"The model would then predict a risk of {format_percent(plan.risk)} at the end of the plan, "
        f"instead of {format_percent(plans.risk)} after doing nothing.",
        f"The risk now is {format_percent(predict_risk(model, *learners[0]))}.",
        "This is a first step: the risk would still be high.",
    ]


@pytest.mark.parametrize(
    ("language", "texts", "day_count", "expected"),
    [
        ("en", {}, 7, "One quiz on Tuesday and one on Friday; one video on Friday."),
        ("en", {}, 14, "One quiz on Tuesday 4 and one on Friday 7; one video on Friday 7."),
        ("fr", {}, 7, "Quiz une fois mardi et une fois vendredi; video une fois vendredi."),
        (
            "ru",
            {"labels": {"quiz": "тест", "video": "видео"}},
            7,
            "Тест — один раз во вторник и один раз в пятницу; видео — один раз в пятницу.",
        ),
        (
            "xx",
            {
                "action_once": "{action}*{count} @{days}",
                "action_daily": "{action}*{count} @@{days}",
            },
            7,
            "Quiz*1 @@2 and 5; video*1 @5.",
        ),
    ],
)
def test_plan_text_formats_steps_by_weekday(language, texts, day_count, expected):
    schedule = [[], ["quiz"], [], [], ["quiz", "video"], *[[]] * (day_count - 5)]
    sunday = (date(2025, 3, 2) - date(1970, 1, 1)).days
    phrases = Phrases({"en": {}, language: texts}, language)
    assert (
        describe_plan(phrases, schedule, sunday, 0.5, 0.6, 0.3, False).splitlines()[0] == expected
    )


@pytest.mark.parametrize("backend", BACKENDS)
def test_int8_week_generator_matches_numpy_on_every_backend(churn_build, learners, backend):
    model, numpy_model = (pocketcare.load(churn_build[0], name) for name in (backend, "numpy"))
    assert model._bundle.arrays["weeks.0.weights"].dtype == np.int8
    actual, expected = (
        np.array([generate_weeks(current_model, *case)[0] for case in learners[:30]])
        for current_model in (model, numpy_model)
    )
    assert np.mean(actual == expected) > 0.999
    assert 0 == actual.min() < actual.max() <= PLAN_DAYS
    for events, as_of in learners[:30]:
        for plan in model.plan(events, as_of).options:
            assert plan.risk == predict_risk(model, events + plan.events, plan.until)


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("weeks.2.bias", lambda array: array + np.float32(0.5), "self-test"),
        ("weeks.axes", lambda array: array[1:], "weeks.axes"),
        ("weeks.noise", lambda array: array.repeat(5, 0), "weeks.noise"),
    ],
)
def test_load_rejects_corrupt_week_generator(churn_build, name, corrupt, message):
    with pytest.raises(BundleError, match=message):
        load_edited_bundle(
            churn_build[0],
            lambda bundle: bundle.arrays.update({name: corrupt(bundle.arrays[name])}),
        )


def test_format_1_plan_is_limited_by_recent_activity_and_warns():
    bundle = read_bundle(FORMAT_1_BUNDLE)
    manifest = deepcopy(bundle.manifest)
    manifest["outcome"]["threshold"] = 1e-6
    model = pocketcare.Model(bundle._replace(manifest=manifest))
    today = datetime(2025, 6, 1, 10)
    for day_offsets, max_steps in (([10], 1), ([8, 7, 6], 3)):
        events = [{"time": today - timedelta(days_ago), "kind": "quiz"} for days_ago in day_offsets]
        plans = model.plan(events, today.date())
        assert [warning.code for warning in plans.warnings] == ["reach_unknown"]
        assert min(2, max_steps) <= len(plans.options[0].steps) <= max_steps
        for plan in plans.options:
            assert plan.events == plan.steps
            assert plan.risk == predict_risk(model, events + plan.events, plan.until) < plans.risk
