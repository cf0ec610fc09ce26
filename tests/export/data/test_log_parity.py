"""Test that the SDK and export derive the same events and observation windows from one log."""

import numpy as np
import pandas as pd
import pytest

from pocketcare.events.history import EventReader
from pocketcare.events.logs import read_log
from pocketcare.events.timestamps import to_date
from pocketcare_export.data.churn.event_log import open_event_log
from pocketcare_export.findings import Findings
from pocketcare_export.spec.schema import parse_spec
from support.factories import make_churn_spec

FIRST_DAY = 20_000
LAST_DAY = FIRST_DAY + 119
DEVICE_COUNT = 5
LEARNERS_PER_DEVICE = 12
CONFIG = {"timezone": "UTC", "has_clock": True, "kinds": ["quiz", "video"], "other_kinds": []}


def format_time(day, hour=9):
    return f"{to_date(int(day))}T{hour:02}:00:00"


def simulate_device(rng, device, export_day):
    """Return one device's events up to `export_day`, in logging order. A third of learners churn."""
    events = []
    for index in range(LEARNERS_PER_DEVICE):
        last_day = export_day if index % 3 else rng.integers(FIRST_DAY + 30, export_day)
        days = np.arange(FIRST_DAY, last_day + 1)
        events += [
            {
                "learner": f"d{device}-{index}",
                "time": format_time(day, rng.integers(24)),
                "kind": rng.choice(CONFIG["kinds"]),
                "count": rng.integers(1, 4),
            }
            for day in days[(rng.random(len(days)) < 0.4) | (days == last_day)]
        ]
    log = pd.DataFrame(events).sort_values("time", kind="stable", ignore_index=True)
    return log.assign(event_id=log.index, device=device, watched_until=format_time(export_day, 23))


def insert_skewed_events(rng, log):
    """Insert, mid-log, events that are years early, years late, and months early out of order."""
    skewed_events = log.sample(3, random_state=rng).assign(
        time=[format_time(FIRST_DAY + offset) for offset in (-5000, 4000, -rng.integers(60, 300))],
        event_id=[-1, -2, -3],
    )
    return pd.concat([log[: len(log) // 2], skewed_events, log[len(log) // 2 :]])


def read_with_export(path):
    """Return the histories, the last observed dates and the findings."""
    findings = Findings(quiet=True)
    columns = {"user": "learner", "time": "time", "kind": "kind", "count": "count"}
    spec = parse_spec(make_churn_spec(events=columns))
    with open_event_log(path, spec.events, findings, skip_bad_rows=True) as log:
        histories = log.read_histories(CONFIG)
    end_dates = {name: to_date(day) for name, day in log.end_days.items()}
    return to_lists(histories), end_dates, findings


def read_with_sdk(path, as_of=LAST_DAY):
    """Return the histories, the last observed dates that the SDK defines, and the warnings."""
    learners, warnings = read_log({"activity": CONFIG}, path, to_date(as_of))
    histories = {
        name: EventReader(CONFIG).read_events(learner.events, as_of)[0]
        for name, learner in learners.items()
    }
    end_dates = {
        name: learner.watched_until for name, learner in learners.items() if learner.watched_until
    }
    return to_lists(histories), end_dates, warnings


def to_lists(histories):
    return {name: (days.tolist(), counts.tolist()) for name, (days, counts) in histories.items()}


def aggregate_log(log):
    return to_lists(
        {
            name: EventReader(CONFIG).read_events(events[["time", "kind", "count"]], LAST_DAY)[0]
            for name, events in log.groupby("learner")
        }
    )


def write_files(path, logs):
    path.write_text("".join(log.to_csv(index=False) for log in logs))
    return path


@pytest.fixture
def clean_events():
    rng = np.random.default_rng(0)
    logs = [simulate_device(rng, device, LAST_DAY) for device in range(DEVICE_COUNT)]
    return pd.concat(logs, ignore_index=True)[["learner", "time", "kind", "count"]]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("duplicate_evidence", ["event_id", "header", "replay"])
@pytest.mark.parametrize("end_evidence", ["watched_until", "device"])
def test_sdk_and_export_recover_simulated_events_and_end_dates(
    tmp_path, seed, duplicate_evidence, end_evidence
):
    rng = np.random.default_rng(seed)
    export_days = [LAST_DAY, LAST_DAY, *(LAST_DAY - rng.integers(10, 60, DEVICE_COUNT - 2))]
    device_logs = [simulate_device(rng, device, day) for device, day in enumerate(export_days)]
    columns = ["learner", "time", "kind", "count", end_evidence]
    if duplicate_evidence == "event_id":
        columns.append("event_id")
    files = []
    for device_log in device_logs:
        export = insert_skewed_events(rng, device_log)[columns]
        files += [export[: rng.integers(len(export) // 3, len(export))], export]
    path = write_files(
        tmp_path / "log.csv", files if duplicate_evidence == "header" else [pd.concat(files)]
    )

    export_histories, export_ends, _ = read_with_export(path)
    sdk_histories, sdk_ends, _ = read_with_sdk(path)

    true_log = pd.concat(device_logs)
    assert sdk_histories == export_histories == aggregate_log(true_log)
    true_ends = {
        name: to_date(int(export_days[device]))
        for name, device in zip(true_log.learner, true_log.device, strict=True)
    }
    assert sdk_ends == {
        name: end_date
        for name, end_date in true_ends.items()
        if end_evidence == "watched_until" or end_date < to_date(LAST_DAY)
    }
    assert export_ends == true_ends


def test_sdk_and_export_find_same_log_end(tmp_path, clean_events):
    path = write_files(tmp_path / "log.csv", [clean_events])
    assert read_with_sdk(path, LAST_DAY + 30)[1] == read_with_export(path)[1]


def test_one_early_file_is_censored_without_change_point(tmp_path):
    rng = np.random.default_rng(0)
    export_days = [LAST_DAY - 10, *[LAST_DAY] * (DEVICE_COUNT - 1)]
    logs = [simulate_device(rng, device, day) for device, day in enumerate(export_days)]
    path = write_files(
        tmp_path / "log.csv", [log[["learner", "time", "kind", "count"]] for log in logs]
    )
    expected = dict.fromkeys(logs[0].learner, to_date(export_days[0]))
    _, end_dates, findings = read_with_export(path)
    assert read_with_sdk(path)[1] == expected
    assert {name: end for name, end in end_dates.items() if end < to_date(LAST_DAY)} == expected
    assert findings.codes == {"staggered_exports"}


def test_monthly_files_are_not_treated_as_devices(tmp_path, clean_events):
    months = [events for _, events in clean_events.groupby(clean_events.time.str[:7])]
    path = write_files(tmp_path / "log.csv", months)
    assert not read_with_sdk(path)[1]
    assert set(read_with_export(path)[1].values()) == {to_date(LAST_DAY)}


def test_valid_events_are_kept_when_most_of_learner_days_are_skewed(tmp_path, clean_events):
    times = [format_time(FIRST_DAY + offset) for offset in (5, 6, *range(4000, 4010))]
    events = pd.DataFrame({"learner": "skewed", "time": times, "kind": "quiz", "count": 2})
    path = write_files(tmp_path / "log.csv", [pd.concat([clean_events, events])])
    export_histories, _, findings = read_with_export(path)
    sdk_histories, _, warnings = read_with_sdk(path)
    assert sdk_histories == export_histories == aggregate_log(pd.concat([clean_events, events[:2]]))
    assert findings.messages[0].startswith("20 events")
    assert warnings[0].message.startswith("20 events")


def test_zero_counts_do_not_extend_observation_window(tmp_path, clean_events):
    zero_counts = pd.concat(
        clean_events.drop_duplicates("learner").assign(time=format_time(day), count=0)
        for day in range(LAST_DAY + 1, LAST_DAY + 31)
    )
    path = write_files(tmp_path / "log.csv", [pd.concat([clean_events, zero_counts])])
    assert read_with_sdk(path, LAST_DAY + 30)[:2] == read_with_export(path)[:2]


def test_invalid_event_is_skipped_in_log_with_counts(tmp_path, clean_events):
    log = pd.concat([clean_events, clean_events[:1].assign(time="soon")])
    path = write_files(tmp_path / "log.csv", [log])
    assert read_with_sdk(path)[0] == read_with_export(path)[0] == aggregate_log(clean_events)
