import re
from datetime import date, timedelta

import pandas as pd
import pytest

import pocketcare
from pocketcare import InputError
from support.factories import group_events_by_learner
from support.released import FIXTURES

CHURN_GAP_DAYS = 21


@pytest.fixture(scope="module")
def log_and_date(learner_log):
    """Return the events of 100 learners and an as-of date before the end of the log."""
    selected_events = learner_log[learner_log.learner.isin(learner_log.learner.unique()[:100])]
    days = pd.to_datetime(selected_events.time).dt.date
    return selected_events.assign(day=days), days.min() + timedelta(150)


def test_calls_ranks_active_learners_by_risk(churn_model, log_and_date, tmp_path):
    events, today = log_and_date
    last_active_days = events[events.day <= today].groupby("learner").day.max()
    idle_days = {name: (today - day).days for name, day in last_active_days.items()}
    risks = {
        name: churn_model.predict(churn_model.features(learner_events, today)).risk
        for name, learner_events in group_events_by_learner(events).items()
        if idle_days.get(name, CHURN_GAP_DAYS) < CHURN_GAP_DAYS
    }
    events.drop(columns="day").to_csv(tmp_path / "log.csv", index=False)
    call_list = pocketcare.calls(churn_model, tmp_path / "log.csv", today, top=10)
    assert [call.risk for call in call_list.calls] == sorted(risks.values(), reverse=True)[:10]
    assert {call.learner for call in call_list.left} == idle_days.keys() - risks.keys() != set()
    assert all(
        call.days_away == idle_days[call.learner] for call in call_list.calls + call_list.left
    )
    assert call_list == pocketcare.calls(
        churn_model, group_events_by_learner(events), today, top=10
    )


def test_call_reason_matches_event_log(churn_model, log_and_date):
    events, today = log_and_date
    call_list = pocketcare.calls(churn_model, events.drop(columns="day"), today, top=15)
    for call in call_list.calls:
        days = events[(events.learner == call.learner) & (events.day <= today)].day.unique()
        day_offsets = [(today - day).days for day in days]
        valid_sentences = {
            f"Away for {min(day_offsets)} days.",
            f"Active on {len(day_offsets)} of the {max(day_offsets) + 1} days since starting.",
            *(
                f"Active on {sum(offset < n for offset in day_offsets)} of the last {n} days."
                for n in (14, 30)
            ),
            *["Has only just started."] * (day_offsets == [0]),
        }
        assert set(re.split(r"(?<=\.) ", call.reason)) <= valid_sentences


def test_calls_ignores_days_after_observation_window(churn_model, log_and_date):
    events, today = log_and_date
    events = events[events.day <= today].drop(columns="day")
    expected = pocketcare.calls(churn_model, events, today, top=5)
    for rows in (events, events.assign(watched_until=str(today))):
        later_call_list = pocketcare.calls(churn_model, rows, today + timedelta(40), top=5)
        assert [call[:3] for call in later_call_list.calls] == [call[:3] for call in expected.calls]
        assert later_call_list.calls[0].reason.endswith(f"Nothing is known after {today}.")


@pytest.mark.parametrize("delay_days", [0, 6, 30])
def test_calls_reports_no_false_churn_for_early_export_or_outlier_date(
    churn_model, learner_log, delay_days
):
    events = learner_log.assign(day=pd.to_datetime(learner_log.time).dt.date)
    today = events.day.min() + timedelta(150)
    events = events[events.day <= today].assign(device=lambda rows: rows.learner.factorize()[0] % 3)
    truncated_events = events[(events.device > 0) | (events.day <= today - timedelta(15))]
    outlier_event = (
        truncated_events[truncated_events.device > 0]
        .tail(1)
        .assign(time=pd.Timestamp(today + timedelta(delay_days)))
    )
    truncated_events = pd.concat([truncated_events, outlier_event]).drop(columns="day")
    expected = pocketcare.calls(churn_model, events.drop(columns="day"), today)
    call_list = pocketcare.calls(churn_model, truncated_events, today + timedelta(delay_days))
    assert {call.learner for call in call_list.left} <= {call.learner for call in expected.left}
    codes = [[warning.code for warning in result.warnings] for result in (expected, call_list)]
    assert ["log_ended" in warning_codes for warning_codes in codes] == [False, True]


def test_calls_accepts_event_mapping_with_released_bundle():
    model = pocketcare.load(FIXTURES / "churn.pcare")
    today = date(2025, 6, 1)
    log = {"new": [], "gone": [{"time": "2025-01-01"}], "here": [{"time": "2025-05-27"}]}
    call_list = pocketcare.calls(model, log, today)
    assert ([call.learner for call in call_list.calls], call_list.not_started) == (
        ["here"],
        ("new",),
    )
    assert [call[2:4] for call in call_list.left] == [(151, "Last active on 2025-01-01.")]
    with pytest.raises(InputError, match="top must be"):
        pocketcare.calls(model, log, today, top=0)
    with pytest.raises(InputError, match="not a churn model"):
        pocketcare.calls(pocketcare.load(FIXTURES / "net.pcare"), log, today)
