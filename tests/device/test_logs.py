"""Test multi-learner event logs and clock-skew handling in the SDK."""

import json
from collections import namedtuple
from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pocketcare
from pocketcare.cli import main
from pocketcare.events.logs import read_log
from support.released import FIXTURES

BUNDLE = FIXTURES / "churn.pcare"
TODAY = date(2026, 3, 1)
ParsedLearner = namedtuple("ParsedLearner", "events watched_until line")


@pytest.fixture(scope="module")
def released_churn_model():
    return pocketcare.load(BUNDLE)


def make_events(*days_ago):
    return [
        {"time": f"{TODAY - timedelta(day_offset)}T10:00:00", "kind": "quiz"}
        for day_offset in days_ago
    ]


def make_log_rows(learner, learner_events, **extra_columns):
    return [{"learner": learner, **event, **extra_columns} for event in learner_events]


def to_csv(log):
    return "".join(",".join(row) + "\n" for row in [log[0], *(row.values() for row in log)])


def parse_log(model, log, **options):
    log = read_log(model._bundle.manifest, log, TODAY, **options)
    learners = {
        name: ParsedLearner(learner.events, learner.watched_until, learner.line)
        for name, learner in log.learners.items()
    }
    return learners, [warning.code for warning in log.warnings]


BASELINE_EVENTS = make_events(*range(40, 0, -3))


@pytest.mark.parametrize(
    ("days_ago", "insert_index"),
    [(9000, 0), (9000, 14), (500, 0), (150, 5), (150, 14), (-4000, 0), (-150, 5), (-150, 14)],
)
def test_features_exclude_clock_skewed_events_with_warning(
    released_churn_model, days_ago, insert_index
):
    logged_events = (
        BASELINE_EVENTS[:insert_index]
        + make_events(days_ago, days_ago - 1)
        + BASELINE_EVENTS[insert_index:]
    )
    row = released_churn_model.features(logged_events, TODAY)
    assert row == released_churn_model.features(BASELINE_EVENTS, TODAY)
    for result in (
        released_churn_model.predict(row),
        released_churn_model.plan(logged_events, TODAY, 1),
    ):
        (warning,) = (warning for warning in result.warnings if warning.code == "wrong_clock")
        assert ": 2." in warning.message


@pytest.mark.parametrize(
    "logged_events",
    [
        make_events(200, 199) + BASELINE_EVENTS,
        (make_events(200, 199) + BASELINE_EVENTS)[::-1],
        BASELINE_EVENTS + make_events(*range(200, 150, -3)),
        make_events(*range(800, 700, -3)) + BASELINE_EVENTS,
        BASELINE_EVENTS + make_events(*range(-1, -200, -5)),
    ],
    ids=["a pause", "newest first", "files out of order", "back after years", "a replay"],
)
def test_features_keep_events_around_inactivity_gaps(released_churn_model, logged_events):
    row = released_churn_model.features(logged_events, TODAY)
    assert row["events_total"] == sum(event["time"] < "2026-03-02" for event in logged_events)
    assert not row.warnings


@given(
    st.lists(st.integers(0, 6), min_size=1, max_size=12),
    st.lists(st.integers(1, 12), max_size=3),
    st.booleans(),
)
def test_read_log_deduplicates_concatenated_exports(
    tmp_path_factory, released_churn_model, days_ago, export_lengths, has_ids
):
    learner_events = make_events(*sorted(days_ago, reverse=True))
    log = make_log_rows("A", learner_events)
    log = [row | {"event_id": f"e{n}"} for n, row in enumerate(log)] if has_ids else log
    path = tmp_path_factory.getbasetemp() / "joined.csv"
    path.write_text(
        "".join(to_csv(log[:length]) for length in [*export_lengths[:2], 12, *export_lengths[2:]])
    )
    learners, warning_codes = parse_log(released_churn_model, path)
    assert (learners["A"].events, warning_codes) == (
        learner_events,
        ["repeated_events"] if export_lengths else [],
    )


def test_read_log_keeps_equal_rows_unless_ids_match(released_churn_model):
    duplicate_events = make_events(2, 2, 1, 1)
    assert parse_log(released_churn_model, make_log_rows("A", duplicate_events)) == (
        {"A": (duplicate_events, None, 1)},
        [],
    )
    assert (
        parse_log(released_churn_model, make_log_rows("A", duplicate_events, event_id=""))[0][
            "A"
        ].events
        == duplicate_events
    )
    assert parse_log(released_churn_model, make_log_rows("A", make_events(1, 1), event_id="x"))[0][
        "A"
    ].events == make_events(1)
    # An id that repeats across days identifies an event type, not an event.
    assert (
        parse_log(released_churn_model, make_log_rows("A", BASELINE_EVENTS, event_id="17"))[0][
            "A"
        ].events
        == BASELINE_EVENTS
    )


def test_read_log_applies_only_plausible_watched_until(released_churn_model):
    log = make_log_rows(
        "A", BASELINE_EVENTS[:-3] + make_events(1), watched_until="2026-02-20T18:00:00"
    )
    log += make_log_rows("B", BASELINE_EVENTS, watched_until="2037-01-01") + make_log_rows(
        "C", BASELINE_EVENTS, watched_until="2000-01-01"
    )
    learners, warning_codes = parse_log(released_churn_model, log)
    assert [history.watched_until for history in learners.values()] == [
        date(2026, 2, 20),
        None,
        None,
    ]
    assert [history.events for history in learners.values()] == [
        BASELINE_EVENTS[:-3],
        BASELINE_EVENTS,
        BASELINE_EVENTS,
    ]
    assert warning_codes == ["wrong_clock"] * 2


def test_read_log_skips_few_invalid_events_and_rejects_many(released_churn_model):
    invalid_rows = [{"learner": "A", "time": "soon"}]
    assert parse_log(released_churn_model, make_log_rows("A", BASELINE_EVENTS) + invalid_rows) == (
        {"A": (BASELINE_EVENTS, None, 1)},
        ["unreadable_row"],
    )
    with pytest.raises(pocketcare.InputError, match="event 15: 'soon' is not"):
        parse_log(released_churn_model, make_log_rows("A", BASELINE_EVENTS) + invalid_rows * 5)


def test_cli_scores_each_learner_as_of_export_date(capsys, tmp_path, released_churn_model):
    log = make_log_rows("=A", BASELINE_EVENTS, watched_until="") + make_log_rows(
        "007", BASELINE_EVENTS[:5], watched_until="2026-02-02"
    )
    (path := tmp_path / "log.csv").write_text(
        to_csv(log).replace("learner", "Who").replace("_until", " Until")
    )
    cases = {"=A": (BASELINE_EVENTS, "2026-03-01"), "007": (BASELINE_EVENTS[:5], "2026-02-02")}

    def run_command(command, *extra_args):
        status = main([command, str(BUNDLE), str(path), "--as-of", "2026-03-01", *extra_args])
        return status, *capsys.readouterr()

    def get_results(command, key):
        lines = run_command(command, "--json", "--column", "learner=who")[1].splitlines()
        return {row["learner"]: (row[key], row["as_of"]) for row in map(json.loads, lines)}

    def compute_expected(compute_value):
        return {
            name: (pytest.approx(compute_value(*case)), case[1]) for name, case in cases.items()
        }

    features = released_churn_model.features
    assert get_results("predict", "risk") == compute_expected(
        lambda *c: released_churn_model.predict(features(*c)).risk
    )
    assert get_results("explain", "score") == compute_expected(
        lambda *c: released_churn_model.explain(features(*c)).score
    )
    expected_plan_risks = compute_expected(lambda *case: released_churn_model.plan(*case).risk)
    assert get_results("plan", "risk") == get_results("advise", "risk") == expected_plan_risks
    assert ",'=A,2026-03-01," in run_command("plan", "--csv", "--column", "learner=who")[1]
    status, _, message = run_command("predict")
    assert (status, "no column 'learner'" in message) == (2, True)


def test_calls_command_matches_api(capsys, tmp_path, released_churn_model):
    log = (
        make_log_rows("keen", make_events(*range(40)))
        + make_log_rows("=fading", BASELINE_EVENTS[:-4])
        + make_log_rows("gone", make_events(60))
    )
    (path := tmp_path / "log.csv").write_text(to_csv(log))

    def run_command(*extra_args):
        assert (
            main(
                ["calls", str(BUNDLE), str(path), "--as-of", str(TODAY), "--top", "1", *extra_args]
            )
            == 0
        )
        return capsys.readouterr().out

    (call,) = pocketcare.calls(released_churn_model, log, TODAY, 1).calls
    json_output = json.loads(run_command("--json"))
    assert json_output["calls"] == [call._asdict() | {"as_of": str(TODAY)}]
    assert (call.learner, json_output["left"][0]["learner"]) == ("=fading", "gone")
    assert (call.reason in run_command(), "keen" in run_command()) == (True, False)
    assert "\ncall,'=fading," in run_command("--csv")


def test_predict_revalidates_mutated_feature_row(released_churn_model):
    row = released_churn_model.features(BASELINE_EVENTS, TODAY)
    assert released_churn_model.predict(row).risk == released_churn_model.predict(dict(row)).risk
    row["events_total"] = -1
    with pytest.raises(pocketcare.InputError, match="outside"):
        released_churn_model.predict(row)


@pytest.mark.parametrize("reset_count", [5, 40, 200])
def test_events_after_clock_reset_never_outvote_valid_events(released_churn_model, reset_count):
    events = BASELINE_EVENTS + make_events(*range(9000, 9000 - reset_count, -1))
    row = released_churn_model.features(events, TODAY)
    assert row == released_churn_model.features(BASELINE_EVENTS, TODAY)
    call_list = pocketcare.calls(released_churn_model, {"a": events, "b": events}, TODAY)
    assert [call.days_away for call in call_list.calls] == [1, 1]
    (warning,) = call_list.warnings
    assert (warning.code, warning.message[-6:]) == ("wrong_clock", ": a, b")
    assert f": {2 * reset_count}." in warning.message
