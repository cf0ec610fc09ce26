import json
from datetime import datetime, time, timedelta

import pandas as pd
import pytest

from pocketcare import InputError
from support.factories import simulate_learner_cases

DAY = timedelta(1)


def predict_risk(model, events, day):
    return model.predict(model.features(events, day)).risk


def make_event(day, kind, hour=15):
    return {"time": datetime.combine(day, time(hour)), "kind": kind}


@pytest.fixture(scope="module")
def events_and_plan(churn_model):
    """Return a learner's events and a plan with steps on more than one day."""
    return next(
        (events, plan)
        for events, as_of in simulate_learner_cases()
        for plan in churn_model.plan(events, as_of).options
        if len({step["time"] for step in plan.steps}) > 1
    )


def test_progress_tracks_plan_daily_until_completion(churn_model, events_and_plan):
    events, plan = events_and_plan
    expected_steps = [(step["time"].date(), step["kind"]) for step in plan.steps]
    days = sorted({day for day, _ in expected_steps})
    for today in (
        plan.until - days_ago * DAY for days_ago in reversed(range(churn_model.plan_days + 1))
    ):
        progress_before = churn_model.progress(events, today, plan.kept)
        assert [(step.day, step.kind) for step in progress_before.steps] == expected_steps
        assert [(step.day, step.kind) for step in progress_before.due] == [
            s for s in expected_steps if s[0] == today
        ]
        assert (
            (progress_before.status == "due")
            == (today in days)
            == progress_before.text.endswith("today.")
        )
        events = events + [make_event(today, step.kind) for step in progress_before.due]
        progress_after = churn_model.progress(events, today, plan.kept)
        assert progress_after.status == ("done" if today >= days[-1] else "rest")
        assert (progress_after.days_done, progress_after.days_asked) == (
            sum(d <= today for d in days),
            len(days),
        )
        assert (progress_after.kept, progress_after.renewed) == (plan.kept, "")
    assert progress_after.summary == f"Days done: {len(days)} of {len(days)}"
    final_progress = churn_model.progress(events, plan.until + DAY, plan.kept)
    assert final_progress.renewed == "ended"
    assert final_progress.kept != plan.kept


def test_progress_completes_only_steps_of_event_day(churn_model, events_and_plan):
    events, plan = events_and_plan
    today = plan.steps[0]["time"].date()
    new_events = [make_event(today, kind) for kind in churn_model.actions] * 10
    progress = churn_model.progress(events + new_events, today, plan.kept)
    assert (progress.status, progress.days_done) == ("rest", 1)
    assert [step.done for step in progress.steps] == [s.day == today for s in progress.steps]


def test_progress_renews_plan_once_after_missed_day(churn_model, events_and_plan):
    events, plan = events_and_plan
    today = plan.steps[0]["time"].date() + DAY
    progress = churn_model.progress(events, today, plan.kept)
    assert (progress.renewed, progress.days_done) == ("missed", 0)
    assert progress.notice == "A day was missed, so here is a new plan."
    assert progress.steps[0].day >= today
    repeated_progress = churn_model.progress(events, today, progress.kept)
    assert (repeated_progress.steps, repeated_progress.plan, repeated_progress.notice) == (
        progress.steps,
        progress.plan,
        "",
    )


def test_remaining_plan_risk_matches_replay_and_text(churn_model, events_and_plan):
    events, plan = events_and_plan
    today = plan.steps[0]["time"].date()
    # Use the same hour as the plan's events, so that both fall in one session.
    events = [*events, make_event(today, "procedure", hour=8)]
    remaining_plan = churn_model.progress(events, today, plan.kept).plan
    assert remaining_plan.steps == plan.steps
    assert remaining_plan.risk == predict_risk(
        churn_model, events + remaining_plan.events, plan.until
    )
    format_percent = churn_model.phrases().percent
    assert (
        f"now is {format_percent(predict_risk(churn_model, events, today))}" in remaining_plan.text
    )
    assert (
        f"instead of {format_percent(predict_risk(churn_model, events, plan.until))}"
        in remaining_plan.text
    )
    for container in (iter(events), pd.DataFrame(events)):
        assert churn_model.progress(container, today, plan.kept).plan == remaining_plan


def test_progress_replaces_invalid_stored_plan(churn_model, events_and_plan):
    events, plan = events_and_plan
    today = plan.until - churn_model.plan_days * DAY
    (as_of, days) = json.loads(plan.kept)
    expected = churn_model.progress(events, today)
    invalid_plans = [
        [as_of + 9, days],
        [as_of, days[1:]],
        [as_of, [["dance"]] * 5],
        [str(as_of), days],
        7,
    ]
    for stored_plan in ("", "{", "[" * 5000, *map(json.dumps, invalid_plans)):
        assert churn_model.progress(events, today, stored_plan) == expected
    assert churn_model.progress(events, today, json.dumps([-(10**30), days])).renewed == "ended"
    kind = plan.steps[0]["kind"]
    assert kind not in [
        s.kind for s in churn_model.progress(events, today, plan.kept, [kind]).steps
    ]
    with pytest.raises(InputError, match="kept must be"):
        churn_model.progress(events, today, plan)


def test_progress_reports_status_when_no_plan_exists(churn_model):
    today = datetime(2025, 5, 1).date()
    locked_progress = churn_model.progress([], today, locked=list(churn_model.actions))
    assert (locked_progress.status, locked_progress.kept, locked_progress.warnings[0].code) == (
        "none",
        "",
        "no_history",
    )
    daily_events = [make_event(today - days_ago * DAY, "quiz") for days_ago in reversed(range(60))]
    active_progress = churn_model.progress(daily_events, today)
    assert (active_progress.status, active_progress.text) == (
        "not_needed",
        "No plan is needed. Keep going.",
    )


def test_progress_is_due_today_for_high_risk_learner(churn_model):
    statuses = [churn_model.progress([], datetime(2025, 5, 1).date()).status]
    for events, as_of in simulate_learner_cases():
        if churn_model.predict(churn_model.features(events, as_of)).high:
            past_events = [e for e in events if e["time"].date() <= as_of]
            today = as_of + DAY
            for launch_events in ([], [make_event(today, "opened the app")]):
                statuses.append(churn_model.progress(past_events + launch_events, today).status)
    assert len(statuses) > 20
    assert set(statuses) == {"due"}
