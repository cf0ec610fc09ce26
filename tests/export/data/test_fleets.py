"""Test simulated event logs with staggered exports, duplicate events and clock skew."""

import tomllib

import numpy as np
import pandas as pd
import pytest

from examples.simulated_learners import START_TIME, simulate_learners
from pocketcare_export import ExportError
from pocketcare_export.data.churn.activity_dataset import load_activity_dataset
from pocketcare_export.data.churn.event_log import open_event_log
from pocketcare_export.findings import Findings
from pocketcare_export.pipelines.init.draft import draft_spec
from pocketcare_export.spec.schema import parse_spec
from pocketcare_export.spec.teachers import SurvivalForestSettings
from pocketcare_export.teachers import survival_forest
from support.factories import make_churn_spec

DAY_COUNT = 240
DEVICE_COUNT = 100
ACTIVITY_CONFIG = {"timezone": "UTC", "has_clock": False, "kinds": [], "other_kinds": []}


def to_timedelta(day_count):
    return pd.to_timedelta(day_count, "D")


def simulate_daily_log(learner_count, seed=0):
    """Simulate a log with at most one event per learner per day, which suffices for churn."""
    log = simulate_learners(learner_count, DAY_COUNT, seed)
    return log.assign(time=log.time.dt.normalize()).drop_duplicates(["learner", "time"])


def get_device_ids(log):
    return log.learner.str[1:].astype(int) % DEVICE_COUNT


def stagger_exports(log):
    export_times = START_TIME + to_timedelta(
        DAY_COUNT - 1 - get_device_ids(log) * 90 // (DEVICE_COUNT - 1)
    )
    return log.assign(watched_until=export_times, device=get_device_ids(log))[
        log.time <= export_times
    ]


def duplicate_events(log):
    return pd.concat([log[log.time < START_TIME + to_timedelta(200)], log])


def apply_clock_skew(log, skew_days):
    """Shift the timestamps of one device in 100 by `skew_days`."""
    offsets = to_timedelta((get_device_ids(log) == 7) * skew_days)
    return log.assign(**{key: log[key] + offsets for key in {"time", "watched_until"} & {*log}})


def load_churn_dataset(data, findings, **overrides):
    return load_activity_dataset(parse_spec(make_churn_spec(**overrides)), data, None, findings)


def summarize_log(data, skip_bad_rows=False):
    """Return event totals and last observed days (since `START`) per learner, and the findings."""
    findings = Findings(quiet=True)
    with open_event_log(
        data, parse_spec(make_churn_spec()).events, findings, None, skip_bad_rows
    ) as log:
        totals = {
            user: history.counts[:, 0].sum()
            for user, history in log.read_histories(ACTIVITY_CONFIG).items()
        }
    end_days = {
        user: end - (START_TIME - pd.Timestamp(0)).days for user, end in log.end_days.items()
    }
    return totals, end_days, findings


@pytest.fixture(scope="module")
def fleet():
    """Return a clean log, `compute_mean_risk`, and its result for that log.

    `compute_mean_risk` trains on a log and returns the mean risk of separate learners.
    """
    log = simulate_daily_log(1000)
    evaluation_cohort = load_churn_dataset(simulate_daily_log(200, seed=1), Findings()).teaching

    def compute_mean_risk(data, findings):
        cohort = load_churn_dataset(data, findings).teaching
        forest = survival_forest.fit_teacher(cohort, SurvivalForestSettings(trees=8, jobs=1), 0)
        return cohort.compute_risk(forest.predict(evaluation_cohort.x)).mean()

    baseline_risk = compute_mean_risk(log, findings := Findings())
    assert not findings
    return log, compute_mean_risk, baseline_risk


FLEET_SCENARIOS = {
    "spread over 90 days": (stagger_exports, set()),
    "spread, and not said": (lambda log: stagger_exports(log)[[*log]], {"staggered_exports"}),
    "doubled": (duplicate_events, {"repeated_events"}),
    "years fast": (lambda log: apply_clock_skew(stagger_exports(log), 4000), {"wrong_clock"}),
    "months fast": (lambda log: apply_clock_skew(log, 100), {"wrong_clock"}),
}


@pytest.mark.parametrize("name", FLEET_SCENARIOS)
def test_fleet_log_matches_clean_log_mean_risk(fleet, name):
    (log, compute_mean_risk, baseline_risk) = fleet
    (transform_log, expected_codes) = FLEET_SCENARIOS[name]
    assert compute_mean_risk(transform_log(log), findings := Findings()) == pytest.approx(
        baseline_risk, abs=0.02
    )
    assert findings.codes == expected_codes


@pytest.fixture(scope="module")
def event_log():
    return simulate_daily_log(100).reset_index(drop=True)


def test_observation_window_ends_at_latest_export(event_log):
    early_export = event_log[event_log.time < START_TIME + to_timedelta(100)].assign(
        watched_until=START_TIME + to_timedelta(100)
    )
    _, end_days, _ = summarize_log(
        pd.concat([stagger_exports(event_log), early_export]).rename(
            columns={"watched_until": "Watched Until"}
        )
    )
    assert end_days == {user: DAY_COUNT - 1 - int(user[1:]) * 90 // 99 for user in end_days}


@pytest.mark.parametrize(
    "watched_until", ["2000-01-01T09:00:00", "2037-01-01T09:00:00", "1970-01-01"]
)
def test_learner_with_invalid_watched_until_is_excluded(event_log, watched_until):
    exported_log = stagger_exports(event_log).astype({"watched_until": str})
    exported_log.loc[exported_log.learner == "L00007", "watched_until"] = watched_until
    totals, _, findings = summarize_log(exported_log)
    assert set(totals) == set(exported_log.learner.str.lower()) - {"l00007"}
    assert findings.codes == {"wrong_clock"}
    with pytest.raises(ExportError, match="watched_until cannot be right"):
        summarize_log(exported_log.assign(watched_until=watched_until))


def test_observation_window_is_inferred_from_device_activity(fleet):
    exported_log = stagger_exports(fleet[0])
    _, end_days, _ = summarize_log(exported_log.drop(columns="watched_until"))
    expected_end_days = (
        exported_log.groupby(exported_log.learner.str.lower()).watched_until.max() - START_TIME
    ).dt.days
    assert (pd.Series(end_days) - expected_end_days).abs().median() <= 1


def test_outlier_timestamps_do_not_change_totals_or_end_days(event_log):
    outliers = event_log.drop_duplicates("learner")[:10]
    outliers = outliers.assign(
        time=START_TIME + to_timedelta([4000, -9000, 330, 330, 330, 330, 900, 4000, 500, -200])
    )
    *actual, findings = summarize_log(pd.concat([outliers, event_log]))
    assert actual == [*summarize_log(event_log)[:2]]
    assert findings.messages[0].startswith("10 events")


def test_clock_skew_of_weeks_does_not_extend_observation_window(fleet):
    log = fleet[0]
    _, end_days, _ = summarize_log(
        log.assign(time=log.time + to_timedelta((get_device_ids(log) < 4) * 30))
    )
    assert set(end_days.values()) == {DAY_COUNT - 1}


@pytest.mark.parametrize("has_ids", [False, True])
@pytest.mark.parametrize("read_as_frame", [False, True])
def test_concatenated_exports_are_deduplicated_keeping_equal_events(
    tmp_path, event_log, has_ids, read_as_frame
):
    true_log = pd.concat([event_log, event_log[::4]]).sort_values("time", kind="stable")
    true_log = true_log.assign(event_id=np.arange(len(true_log))) if has_ids else true_log
    exports = [
        true_log[true_log.time < START_TIME + to_timedelta(end_day)]
        for end_day in (90, DAY_COUNT, 150)
    ]
    (path := tmp_path / "joined.csv").write_text(
        "".join(export.to_csv(index=False) for export in exports)
    )
    totals, _, findings = summarize_log(pd.read_csv(path) if read_as_frame else path)
    assert totals == true_log.learner.str.lower().value_counts().to_dict()
    assert findings.codes == {"repeated_events"}
    assert summarize_log(pd.concat(exports))[0] == totals
    assert summarize_log(true_log.sample(frac=1, random_state=0))[::2] == (totals, [])


def test_skip_bad_rows_excludes_and_counts_invalid_events(tmp_path, event_log):
    lines = event_log.to_csv(index=False).splitlines()
    lines[5:5] = ["L00001,1970-01-01 00:02:00,quiz", "L00001,soon,quiz", "L00001,2025-02-01,a,b"]
    (path := tmp_path / "log.csv").write_text("\n".join(lines))
    totals, _, findings = summarize_log(path, skip_bad_rows=True)
    assert totals == summarize_log(event_log)[0]
    assert findings.messages == ["3 events cannot be read and are left out, first on line 6."]
    invalid_log = event_log.astype({"time": str}).replace(
        {"time": {str(event_log.time[9].date()): "soon"}}
    )
    with pytest.raises(ExportError, match="skip_bad_rows"):
        load_churn_dataset(invalid_log, Findings())
    load_churn_dataset(invalid_log, findings := Findings(), skip_bad_rows=True)
    assert "rows_left_out" in findings.codes


def test_init_drafts_loadable_churn_spec(tmp_path, event_log):
    names = {"learner": "Student ID", "time": "Date", "kind": "Activity"}
    rare_event = event_log[:1].assign(kind="quizz by Amina")
    pd.concat([event_log, rare_event]).rename(columns=names).to_csv(
        path := tmp_path / "app.csv", index=False
    )
    text = draft_spec(path, None)
    spec = parse_spec(
        tomllib.loads(text.replace("# [actions", "[actions").replace("# max_", "max_"))
    )
    assert (spec.events.user, spec.events.time, spec.events.kind) == (*names.values(),)
    assert ("quiz" in spec.actions, "Amina" in text) == (True, False)
    cohort = load_activity_dataset(spec, path, None, Findings()).teaching
    assert spec.outcome.threshold == pytest.approx(cohort.is_bad.mean(), abs=0.06)


@pytest.mark.parametrize("columns", [["patient", "date"], ["age", "died"]])
def test_init_requires_outcome_for_non_log_table(tmp_path, columns):
    table = pd.DataFrame([(row, "2025-01-01") for row in range(99)], columns=columns)
    table.to_csv(path := tmp_path / "table.csv", index=False)
    with pytest.raises(ExportError, match="--outcome"):
        draft_spec(path, None)


@pytest.mark.parametrize("skew_days", [-9000, 365, 4000])
@pytest.mark.parametrize("device_count", [20, 40])
def test_clock_jump_on_large_device_group_is_excluded(fleet, skew_days, device_count):
    log = fleet[0]
    is_skewed = (get_device_ids(log) < device_count) & (log.time > START_TIME + to_timedelta(150))
    assert is_skewed.mean() > 0.05
    log = log.assign(device=get_device_ids(log) < device_count)
    totals, end_days, findings = summarize_log(
        log.assign(time=log.time + to_timedelta(is_skewed * skew_days))
    )
    assert (totals, end_days) == summarize_log(log[~is_skewed])[:2]
    assert findings.messages[0].startswith(f"{is_skewed.sum()} events")
    assert max(end_days.values()) == DAY_COUNT - 1


@pytest.mark.parametrize("returning_device_count", [20, DEVICE_COUNT])
def test_programme_pause_is_not_clock_jump(fleet, returning_device_count):
    log = fleet[0]
    is_after_pause = log.time > START_TIME + to_timedelta(130)
    log = log.assign(time=log.time + to_timedelta(is_after_pause * 300))
    log = log[~is_after_pause | (get_device_ids(log) < returning_device_count)]
    totals, _, findings = summarize_log(log)
    assert "wrong_clock" not in findings.codes
    assert sum(totals.values()) == len(log)
