from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pocketcare import InputError
from pocketcare.events.timestamps import EPOCH, TimeParser

START = datetime(2025, 1, 1)
AS_OF = date(2025, 5, 1)
EVENTS = st.lists(
    st.fixed_dictionaries(
        {
            "time": st.builds(
                lambda d, m: START + timedelta(d, minutes=m),
                st.integers(0, 150),
                st.integers(0, 1439),
            ),
            "kind": st.sampled_from(["quiz", "video", "never seen"]),
            "count": st.integers(0, 300),
        }
    ),
    max_size=40,
)


@pytest.mark.parametrize(
    "time",
    [
        datetime(2025, 3, 14, 21, 5),
        datetime(2025, 3, 14, 14, 35, tzinfo=UTC),
        np.datetime64("2025-03-14T21:05"),
        1741962900,
        1741962900.4,
        "1741962900000",
        "2025-03-14 21:05:00",
        "2025-03-14T14:35:00Z",
        "2025-03-14T15:35+01",
        "2025/03/14 21:05",
        "14/03/2025 21:05",
        "3/14/25 9:05 PM",
        "14.03.2025 21:05:00",
        "14 Mar 2025 21:05",
        "March 14, 2025 21:05",
        "Fri, 14 Mar 2025 14:35:00 GMT",
    ],
)
def test_clock_parses_equivalent_timestamp_formats(time):
    (seconds,) = TimeParser("Asia/Yangon").parse_times([time])
    assert EPOCH + timedelta(seconds=int(seconds)) == datetime(2025, 3, 14, 21, 5)


def test_clock_applies_daylight_saving_to_unix_times():
    unix_times = list(range(1743290000, 1743300000, 600))
    clock = TimeParser("Europe/Madrid")
    expected = [
        datetime.fromtimestamp(timestamp, clock.timezone).replace(tzinfo=None)
        for timestamp in unix_times
    ]
    assert [
        EPOCH + timedelta(seconds=timestamp) for timestamp in clock.parse_times(unix_times).tolist()
    ] == expected


@pytest.mark.parametrize(
    "time", ["01/02/2025", "soon", None, 0, 12.5, "2025-13-01", [1], "", float("nan")]
)
def test_features_rejects_invalid_timestamp(churn_model, time):
    with pytest.raises(InputError):
        churn_model.features([{"time": "2025-01-01"}, {"time": time}], AS_OF)


@pytest.mark.parametrize(
    "events", ["log.csv", None, [1], [{"tme": "2025-01-01"}], [{"time": AS_OF, "count": -1}]]
)
def test_features_rejects_malformed_events(churn_model, events):
    with pytest.raises(InputError):
        churn_model.features(events, AS_OF)


@given(EVENTS)
def test_features_match_reference_counts(churn_model, events):
    # An event logged months out of order is excluded as a clock error, which test_logs.py covers.
    events = sorted(events, key=lambda event: event["time"])
    row = churn_model.features(events, AS_OF)
    events_by_age = [
        ((AS_OF - event["time"].date()).days, event) for event in events if event["count"]
    ]
    events_by_age = [(age, event) for age, event in events_by_age if age >= 0]
    for metric, kinds in (("events", ("quiz", "video", "never seen")), ("events[quiz]", ("quiz",))):
        daily_counts = [
            sum(
                event["count"]
                for age, event in events_by_age
                if age == day and event["kind"] in kinds
            )
            for day in range(90)
        ]
        for window_days in (3, 7, 14, 30, 90):
            assert row[f"{metric}_{window_days}d"] == sum(daily_counts[:window_days])
            assert row[f"{metric}_max_{window_days}d"] == max(daily_counts[:window_days])
            assert row[f"{metric}_active_days_{window_days}d"] == np.count_nonzero(
                daily_counts[:window_days]
            )
        assert row[f"{metric}_days_since"] == next(
            (day for day, count in enumerate(daily_counts) if count), 90
        )
    assert row["days_since_first"] == max((age for age, _ in events_by_age), default=0)
    assert row["events_total"] == sum(event["count"] for _, event in events_by_age)
    assert row["active_days_total"] == len({age for age, _ in events_by_age})


@given(EVENTS, st.randoms())
def test_features_ignore_order_and_future_events(churn_model, events, random):
    past_events = [event for event in events if event["time"].date() <= AS_OF]
    random.shuffle(events)
    assert churn_model.features(events, AS_OF) == churn_model.features(past_events, AS_OF)


def test_features_include_entire_local_as_of_day(churn_model):
    times = ["2025-05-01T17:29:59Z", "2025-05-01T17:30:00Z"]
    assert [
        churn_model.features([{"time": time}], "2025-05-01")["events_today"] for time in times
    ] == [1, 0]


def test_features_count_sessions_and_minutes(churn_model):
    times = [
        "04-30 23:55",
        "05-01 00:05",
        "05-01 09:00",
        "05-01 09:20",
        "05-01 09:45",
        "05-01 10:20",
    ]
    row = churn_model.features([{"time": f"2025-{time}"} for time in times], AS_OF)
    assert (row["sessions_today"], row["minutes_today"], row["sessions_3d"]) == (3, 45, 4)


def test_features_normalize_event_keys_and_kinds(churn_model):
    normalized_events = [
        {"time": "2025-04-30", "kind": "quiz", "count": 1},
        {"time": "2025-04-29", "kind": "video", "count": 2},
    ]
    raw_events = [
        {"Time": date(2025, 4, 30), "kind": " QUIZ", "id": 7},
        {"time": "2025-04-29", "kind": "Video", "count": "2"},
    ]
    assert churn_model.features(iter(raw_events), AS_OF) == churn_model.features(
        normalized_events, AS_OF
    )


@pytest.mark.parametrize(
    ("events", "expected_codes"),
    [
        ([], ["no_history"]),
        ([{"time": "2025-06-01"}], ["no_history"]),
        ([{"time": "2025-04-11", "kind": "quiz"}], []),
        ([{"time": "2025-04-10", "kind": "quiz"}], ["already_churned"]),
        ([{"time": "2025-04-30", "kind": "podcast"}], ["unknown_kind"]),
        ([{"time": "2025-04-30", "kind": "quiz", "count": 10**9}], []),
    ],
)
def test_predict_accepts_computed_features_with_warnings(churn_model, events, expected_codes):
    row = churn_model.features(events, AS_OF)
    result = churn_model.predict(row)
    batch_result = churn_model.predict_many({name: [row[name]] for name in row})
    assert [warning.code for warning in result.warnings] == expected_codes
    assert result.risk == pytest.approx(batch_result.risk[0], abs=1e-6)


def test_features_rejects_non_churn_model(model):
    with pytest.raises(InputError, match="not a churn model"):
        model.features([], AS_OF)


@pytest.mark.parametrize(
    ("text", "expected_iso"),
    [
        ("31/12/99", "1999-12-31"),
        ("14 Mar 80", "1980-03-14"),
        ("3/14/25 0:00", "2025-03-14T00:00:00"),
    ],
)
def test_clock_resolves_two_digit_year_to_past(text, expected_iso):
    assert TimeParser("UTC", today=AS_OF).to_iso_format(text) == expected_iso


@pytest.mark.parametrize("text", ["31/12/25", "14 Mar 68", "31.12.79 10:00"])
def test_clock_rejects_two_digit_year_in_future(text):
    with pytest.raises(InputError, match="in the future"):
        TimeParser("UTC", today=AS_OF).parse_times([text])
