import signal
import sys
from datetime import UTC

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from examples.simulated_learners import simulate_learners
from pocketcare.events.history import History
from pocketcare.events.timestamps import to_date
from pocketcare_export import ExportError
from pocketcare_export.data.churn import event_log, labels
from pocketcare_export.data.churn.activity_dataset import load_activity_dataset
from pocketcare_export.findings import Findings
from pocketcare_export.spec.schema import parse_spec
from support.factories import group_events_by_learner, make_churn_spec


def load_churn_dataset(data, test=None, **overrides):
    return load_activity_dataset(parse_spec(make_churn_spec(**overrides)), data, test, Findings())


@given(st.sets(st.integers(0, 60), min_size=1, max_size=15), st.integers(1, 12), st.integers(1, 20))
def test_churn_labels_match_definition(active_days, gap, horizon):
    days = np.array(sorted(active_days))
    end_day = 60
    dates = labels.find_days_at_risk(days, gap, end_day)
    assert dates.tolist() == [
        day for day in range(end_day - gap + 1) if active_days & set(range(day - gap + 1, day + 1))
    ]
    for as_of, time, event in zip(
        dates, *labels.compute_time_to_churn(days, dates, gap, end_day), strict=True
    ):
        current_day = max(day for day in active_days if day <= as_of)
        last_active_day = min(
            day
            for day in active_days
            if day >= current_day and not active_days & set(range(day + 1, day + gap + 1))
        )
        assert event == (last_active_day + gap <= end_day)
        if event:
            assert (time <= horizon) == (last_active_day < as_of + horizon)
        else:
            assert time == end_day - gap - as_of + 1


def test_automatic_gap_is_minimum_satisfying_both_limits():
    rng = np.random.default_rng(0)
    days = [np.unique(rng.geometric(0.25, rng.integers(1, 30)).cumsum()) for _ in range(200)]
    histories = [History(active_days, np.ones((len(active_days), 1))) for active_days in days]

    def satisfies_limits(gap, max_return_rate, max_activity_share):
        gap_indexes = [np.flatnonzero(np.diff(active_days) > gap) for active_days in days]
        later_day_count = sum(
            len(active_days) - 1 - indexes[0]
            for active_days, indexes in zip(days, gap_indexes, strict=True)
            if len(indexes)
        )
        return_rate = np.mean([len(indexes) > 0 for indexes in gap_indexes])
        return return_rate <= max_return_rate and later_day_count <= max_activity_share * sum(
            map(len, days)
        )

    for limits in ((0.2, 0.9), (0.9, 0.02)):
        expected = next(gap for gap in range(1, 99) if satisfies_limits(gap, *limits))
        assert labels.select_churn_gap(histories, 1000, *limits) == expected


def test_training_and_device_features_are_equal(churn_model, learner_log):
    cohort = load_churn_dataset(learner_log).test
    events = group_events_by_learner(learner_log)
    for row_index in range(0, len(cohort), 5):
        learner_events = events[cohort.users[cohort.person[row_index]].upper()]
        assert (
            list(churn_model.features(learner_events, to_date(int(cohort.day[row_index]))).values())
            == cohort.x[row_index].tolist()
        )


def test_split_groups_dates_by_user_and_excludes_dates_past_gap(learner_log):
    dataset = load_churn_dataset(learner_log)
    split_people = [
        set(split.person) for split in (dataset.train, dataset.validation, dataset.test)
    ]
    assert sum(map(len, split_people)) == len(set.union(*split_people))
    assert len(dataset.train) > 5 * len(split_people[0])
    idle_days = dataset.train.x[
        :, [field.name for field in dataset.train.fields].index("events_days_since")
    ]
    assert set(idle_days) == set(range(21))


@pytest.fixture(scope="module")
def small_log():
    return simulate_learners(120, 120)


def get_utc_times(log):
    return log.time.dt.tz_localize("Asia/Yangon").dt.tz_convert(UTC)


LOG_WRITERS = {
    "shuffled": lambda log, path: log.sample(frac=1).to_csv(path, index=False),
    "gzip": lambda log, path: log.to_csv(path, index=False, sep=";"),
    "unix": lambda log, path: log.assign(
        time=get_utc_times(log).dt.as_unit("s").astype("int64")
    ).to_csv(path, index=False),
    "milliseconds": lambda log, path: log.assign(
        time=get_utc_times(log).dt.as_unit("ms").astype("int64")
    ).to_csv(path, index=False),
    "offsets": lambda log, path: log.assign(time=get_utc_times(log)).to_csv(path, index=False),
    "day first": lambda log, path: log.to_csv(path, index=False, date_format="%d/%m/%Y %H:%M:%S"),
    "month first": lambda log, path: log.to_csv(
        path, index=False, date_format="%m/%d/%y %I:%M:%S %p"
    ),
    "headers": lambda log, path: log.rename(columns=str.upper).to_csv(path, index=False),
    "title": lambda log, path: path.write_text(
        "Événements\n\n" + log.to_csv(index=False).replace("\n", "\r\n \n", 50), "utf-16"
    ),
    "full stops": lambda log, path: log.assign(
        kind=log.kind.where(np.arange(len(log)) % 9 > 0, log.kind.str.title() + ".")
    ).to_csv(path, index=False),
    "parquet": lambda log, path: event_log.duckdb.from_df(
        log.assign(time=get_utc_times(log))
    ).write_parquet(str(path)),
}


@pytest.mark.parametrize("name", LOG_WRITERS)
def test_log_parses_identically_in_every_format(tmp_path, monkeypatch, small_log, name):
    monkeypatch.setattr(event_log, "_CHUNKS_PER_INSERT", 2)
    path = tmp_path / {"gzip": "it's [a] log.csv.gz", "parquet": "log.parquet"}.get(name, "log.csv")
    LOG_WRITERS[name](small_log, path)
    expected = load_churn_dataset(small_log).teaching
    actual = load_churn_dataset(path).teaching
    np.testing.assert_array_equal(actual.x, expected.x)
    np.testing.assert_array_equal(actual.time, expected.time)


@pytest.mark.parametrize(
    ("time", "message"), [("soon", "'soon' is not"), ("45758.5", "'45758.5' .* spreadsheet")]
)
def test_invalid_event_error_reports_line_number(tmp_path, small_log, time, message):
    log = small_log.astype({"time": str}).reset_index(drop=True)
    log.loc[1000, "time"] = time
    log.to_csv(path := tmp_path / "log.csv", index=False)
    with pytest.raises(ExportError, match=f"^line 1002: {message}"):
        load_churn_dataset(path)
    with pytest.raises(ExportError, match=f"^event 1001: {message}"):
        load_churn_dataset(log)


@pytest.mark.parametrize("notes", [{50: '"feels dizzy'}, {50: '"', 60: '"'}, {50: '"', 51: '"'}])
def test_unbalanced_quote_error_reports_line_number(tmp_path, small_log, notes):
    header, *rows = small_log[:200].to_csv(index=False).splitlines()
    lines = [f"{row},{notes.get(line_number, 'ok')}" for line_number, row in enumerate(rows, 2)]
    (path := tmp_path / "log.csv").write_text("\n".join([f"{header},note", *lines]))
    with pytest.raises(ExportError, match="line 50 has a stray quote"):
        load_churn_dataset(path)


def test_open_log_uses_specified_encoding(tmp_path, small_log):
    small_log.assign(kind="łączenie").to_csv(path := tmp_path / "log.csv", encoding="cp1250")
    with event_log.open_event_log(
        path, parse_spec(make_churn_spec()).events, Findings(), "cp1250"
    ) as log:
        assert list(log.count_users_by_kind()) == ["łączenie"]


@pytest.mark.skipif(sys.platform == "win32", reason="requires signal.setitimer")
def test_interrupted_query_raises_keyboard_interrupt(small_log):
    def run_long_query():
        with event_log.open_event_log(
            small_log, parse_spec(make_churn_spec()).events, Findings()
        ) as log:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
            log._connection.execute("SELECT sum(hash(range)) FROM range(400000000)").fetchall()

    previous_handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_long_query()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous_handler)


def test_misspelled_event_kind_is_reported(small_log, capsys):
    load_churn_dataset(pd.concat([small_log, small_log[:1].assign(kind="vidéo")]))
    assert "misspelling of 'video'" in capsys.readouterr().err


def test_outlier_timestamp_does_not_change_censoring_rate(small_log):
    outlier_event = small_log[:1].assign(time=pd.Timestamp("2030-01-01"))
    censoring_rates = [
        1 - load_churn_dataset(log).teaching.y.mean()
        for log in (small_log, pd.concat([small_log, outlier_event]))
    ]
    assert censoring_rates[1] == pytest.approx(censoring_rates[0], abs=0.03)


def test_test_split_excludes_users_in_both_logs(learner_log):
    learner_numbers = learner_log.learner.str[1:].astype(int)
    dataset = load_churn_dataset(
        learner_log[learner_numbers < 250], learner_log[learner_numbers >= 200]
    )
    assert min(dataset.test.users) == "l00250"


@pytest.mark.parametrize(
    ("edit", "overrides", "message"),
    [
        (lambda log: log.assign(time="soon"), {}, "'soon' is not a date"),
        (lambda log: log.assign(time="01/02/2025"), {}, "day or the month first"),
        (lambda log: log.drop(columns="kind"), {}, "no column 'kind'"),
        (lambda log: log[:0], {}, "no events"),
        (lambda log: log, {"actions": {"quizz": {}}}, "did you mean 'quiz'"),
        (
            lambda log: log,
            {"outcome": {"churn_gap": 200, "horizon": 9, "threshold": 0.5}},
            "too short",
        ),
        (lambda log: log, {"teacher": "sep"}, "take survival-forest"),
    ],
)
def test_invalid_logs_are_rejected(small_log, edit, overrides, message):
    with pytest.raises(ExportError, match=message):
        load_churn_dataset(edit(small_log), **overrides)
