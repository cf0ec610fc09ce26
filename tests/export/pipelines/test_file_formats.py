"""Each format gives the results of a plain CSV file with the same data, in every command."""

import json
import tomllib
import zipfile
from datetime import date, datetime, timedelta
from unittest.mock import patch

import nepali_datetime
import numpy as np
import pandas as pd
import pyreadstat
import pytest

import pocketcare
import pocketcare_export
from pocketcare.cli import main
from pocketcare.events import create_time_parser, detect_calendar
from pocketcare_export.distillation import search
from pocketcare_export.errors import DataError
from pocketcare_export.pipelines.init.draft import draft_spec
from pocketcare_export.pipelines.init.markup import strip_markup

TABLE_SPEC = """
name = "cohort"
teacher = "logistic"
folds = 0
advice = { refits = 0 }
outcome = { column = "died", bad = ["yes"], threshold = 0.3 }
features.age = { type = "integer" }
features.smoker = { type = "category" }
"""
JOIN = 'join = { predictor_events = ["baseline"], outcome_events = ["exit"] }\n'
LOG_SPEC = """
name = "course"
teacher = "survival-forest"
folds = 0
max_risk_error = 0.5
survival-forest = { trees = 4, jobs = 1 }
advice = { refits = 0 }
outcome = { churn_gap = 14, horizon = 14, threshold = 0.3 }
[events]
user = "learner"
time = "time"
kind = "kind"
"""
FIRST_DAY = date(2024, 7, 8)
AS_OF = "2024-09-20"


def build_bundle(directory, spec_text, data):
    (directory / "spec.toml").write_text(spec_text)
    path = directory / "model.pcare"
    # These tests compare models, and ignore how well a student matches its teacher.
    student_size = search.STUDENT_SIZES[0]._replace(row_count=1000, step_count=50)
    with patch.object(search, "STUDENT_SIZES", (student_size,)):
        pocketcare_export.build(directory / "spec.toml", data, path, report=False)
    return path


def predict_risks(capsys, *arguments):
    capsys.readouterr()
    assert main(["predict", *map(str, arguments), "--json"]) == 0
    return [json.loads(line)["risk"] for line in capsys.readouterr().out.splitlines()]


def read_capabilities(bundle_path):
    return json.loads(zipfile.ZipFile(bundle_path).read("manifest.json"))["requires"]


@pytest.fixture(scope="module")
def patients():
    rng = np.random.default_rng(0)
    age = rng.integers(18, 80, 400)
    is_smoker = rng.random(400) < 0.4
    is_dead = rng.random(400) < age / 200 + 0.3 * is_smoker
    labels = np.array(["no", "yes"])
    return pd.DataFrame({"age": age, "smoker": labels[1 * is_smoker], "died": labels[1 * is_dead]})


@pytest.fixture(scope="module")
def patients_bundle(tmp_path_factory, patients):
    return build_bundle(tmp_path_factory.mktemp("patients"), TABLE_SPEC, patients)


def write_labelled_file(patients, path):
    codes = patients.assign(
        **{name: patients[name].map({"no": 1, "yes": 2}) for name in ("smoker", "died")}
    )
    write_file = pyreadstat.write_sav if path.suffix == ".sav" else pyreadstat.write_dta
    labels = {name: {1: "no", 2: "yes"} for name in ("smoker", "died")}
    write_file(codes, path, column_labels={"age": "Age in years"}, variable_value_labels=labels)


def write_dhis2_export(patients, path):
    events = patients.assign(event=[f"e{index}" for index in patients.index], status="COMPLETED")
    events.melt(["event", "status"], var_name="dataElement").to_csv(path, index=False)


def write_redcap_export(patients, path):
    baseline = patients[["age", "smoker"]].assign(redcap_event_name="baseline_arm_1")
    # These answers state the outcome, so reading them would change the model.
    later = patients[["died"]].assign(smoker=patients.died, redcap_event_name="exit_arm_1")
    rows = pd.concat([baseline, later]).convert_dtypes().sort_index(kind="stable")
    rows[["redcap_event_name", *patients]].to_csv(path, index_label="record_id")


@pytest.mark.parametrize(
    ("name", "write_file"),
    [
        ("data.sav", write_labelled_file),
        ("data.dta", write_labelled_file),
        ("dhis2.csv", write_dhis2_export),
        ("redcap.csv", write_redcap_export),
    ],
)
def test_table_format_gives_the_results_of_a_plain_table(
    tmp_path, capsys, patients, patients_bundle, name, write_file
):
    write_file(patients, path := tmp_path / name)
    is_joined = name == "redcap.csv"
    draft = tomllib.loads(draft_spec(path, "died", bad=["yes"]))
    assert list(draft["features"]) == ["age", "smoker"]
    assert draft.get("join") == (tomllib.loads(JOIN)["join"] if is_joined else None)
    assert ("label" in draft["features"]["age"]) == (write_file is write_labelled_file)

    bundle_path = build_bundle(tmp_path, TABLE_SPEC + (JOIN if is_joined else ""), path)
    assert ("join" in read_capabilities(bundle_path)) == is_joined
    expected_risks = pocketcare.load(patients_bundle).predict_many(patients[["age", "smoker"]]).risk
    assert predict_risks(capsys, bundle_path, path) == pytest.approx(expected_risks, abs=1e-6)

    results = pocketcare_export.evaluate(bundle_path, path)
    assert results == pocketcare_export.evaluate(bundle_path, patients)


def test_spec_with_codes_reads_a_labelled_file(tmp_path, capsys, patients, patients_bundle):
    write_labelled_file(patients, path := tmp_path / "data.sav")
    spec_text = TABLE_SPEC.replace('"yes"', "2").replace(
        '"category"', '"category", values = [1, 2]'
    )
    bundle_path = build_bundle(tmp_path, spec_text, path)
    assert pocketcare.load(bundle_path).fields[1].values == ("1", "2")
    expected_risks = predict_risks(capsys, patients_bundle, path)
    assert predict_risks(capsys, bundle_path, path) == pytest.approx(expected_risks, abs=1e-6)


def test_undeclared_join_stops_each_command_until_it_is_named(
    tmp_path, capsys, patients, patients_bundle
):
    write_redcap_export(patients, path := tmp_path / "redcap.csv")
    for data in (path, pd.read_csv(path)):
        with pytest.raises(DataError, match=r'\[join\]\npredictor_events = \["baseline"\]'):
            build_bundle(tmp_path, TABLE_SPEC, data)
    with pytest.raises(DataError, match="--predictor-event"):
        pocketcare_export.evaluate(patients_bundle, path)
    results = pocketcare_export.evaluate(patients_bundle, path, {"predictor_events": ["baseline"]})
    assert results == pocketcare_export.evaluate(patients_bundle, patients)
    assert main(["predict", str(patients_bundle), str(path)]) == 2
    assert len(predict_risks(capsys, patients_bundle, path, "--predictor-event", "baseline")) == 400


@pytest.fixture(scope="module")
def events():
    rng = np.random.default_rng(0)
    start = datetime.combine(FIRST_DAY, datetime.min.time())
    rows = [
        (f"user{index:03}", start + timedelta(day, minutes=int(rng.integers(1400))), kind)
        for index in range(100)
        for day in range(index % 30, min(index % 30 + int(rng.exponential(45)) + 3, 120))
        for kind in ("attempted", "passed")
        if rng.random() < 0.3
    ]
    return pd.DataFrame(rows, columns=["learner", "time", "kind"]).sort_values(["learner", "time"])


@pytest.fixture(scope="module")
def events_bundle(tmp_path_factory, events):
    return build_bundle(tmp_path_factory.mktemp("events"), LOG_SPEC, events)


def format_ethiopian_date(time):
    """Format `time` as day/month/year. The year 2016 began on 12 September 2023, and had 365 days."""
    year_offset, day_index = divmod((time.date() - date(2023, 9, 12)).days, 365)
    return f"{day_index % 30 + 1}/{day_index // 30 + 1}/{2016 + year_offset}"


def format_nepali_date(time):
    return nepali_datetime.date.from_datetime_date(time.date()).isoformat()


def write_statements(events, path):
    statements = [
        {
            "actor": {"mbox": f"mailto:{learner}"},
            "verb": {"id": f"http://adlnet.gov/expapi/verbs/{kind}"},
            "timestamp": f"{time.isoformat()}Z",
        }
        for learner, time, kind in events.itertuples(index=False)
    ]
    path.write_text(json.dumps({"statements": statements}))


def write_moodle_log(events, path):
    log = events.rename(columns={"learner": "User full name", "time": "Time", "kind": "Event name"})
    log["Description"] = "The user with id '1" + events.learner.str[4:] + "' viewed it."
    log = log.sort_values("Time", ascending=False)
    log.to_csv(path, index=False, date_format="%d/%m/%y, %H:%M:%S")


@pytest.mark.parametrize(
    ("name", "write_file", "expected_columns"),
    [
        ("log.json", write_statements, ["actor", "timestamp", "verb"]),
        ("log.csv", write_moodle_log, ["User full name", "Time", "Event name"]),
    ],
)
def test_log_format_gives_the_results_of_a_plain_log(
    tmp_path, capsys, events, events_bundle, name, write_file, expected_columns
):
    write_file(events, path := tmp_path / name)
    events.to_csv(plain_path := tmp_path / "plain.csv", index=False)
    draft = tomllib.loads(draft_spec(path, None))
    assert draft["outcome"] == tomllib.loads(draft_spec(plain_path, None))["outcome"]
    columns = {key: draft["events"][key] for key in ("user", "time", "kind")}
    assert list(columns.values()) == expected_columns
    risks, expected_risks = (
        sorted(predict_risks(capsys, events_bundle, log, "--as-of", AS_OF))
        for log in (path, plain_path)
    )
    assert risks == expected_risks
    results = pocketcare_export.evaluate(events_bundle, path, columns)
    assert results == pocketcare_export.evaluate(events_bundle, events)


@pytest.mark.parametrize(
    ("calendar", "format_date", "as_of"),
    [
        ("ethiopian", format_ethiopian_date, "2017-01-10"),
        ("bikram_sambat", format_nepali_date, "2081-06-04"),
    ],
)
def test_log_in_another_calendar_gives_the_results_of_a_gregorian_log(
    tmp_path, capsys, events, events_bundle, calendar, format_date, as_of
):
    times = [f"{format_date(time)} {time:%H:%M}" for time in events.time]
    events.assign(time=times).to_csv(path := tmp_path / "log.csv", index=False)
    events.to_csv(plain_path := tmp_path / "plain.csv", index=False)
    draft = tomllib.loads(draft_spec(path, None))
    assert draft["events"]["calendar"] == calendar
    assert "skip_bad_rows" not in draft
    with pytest.raises(DataError, match=f'calendar = "{calendar}"'):
        build_bundle(tmp_path, "skip_bad_rows = true" + LOG_SPEC, path)
    assert main(["predict", str(events_bundle), str(path), "--as-of", AS_OF]) == 2
    assert calendar in capsys.readouterr().err

    bundle_path = build_bundle(tmp_path, f'{LOG_SPEC}calendar = "{calendar}"', path)
    assert "log_calendar" in read_capabilities(bundle_path)
    assert "log_calendar" not in read_capabilities(events_bundle)
    expected_risks = predict_risks(capsys, events_bundle, plain_path, "--as-of", AS_OF)
    assert predict_risks(capsys, bundle_path, path, "--as-of", as_of) == expected_risks


@pytest.mark.parametrize(
    ("calendar", "time", "expected"),
    [
        ("ethiopian", "2016-13-05", "2024-09-10"),
        ("ethiopian", "2017-01-01T23:30:00-03:00", "2024-09-12T02:30"),
        ("ethiopian", "23 Yekatit 2016", "2024-03-02"),
        ("ethiopian", date(2016, 3, 1), "2016-03-01"),
        ("ethiopian", "1456790400", "2016-03-01"),
        ("bikram_sambat", "2081-02-32 10:00", "2024-06-14T10:00"),
        ("bikram_sambat", "२०८१/०१/०१", "2024-04-13"),
        ("bikram_sambat", "2024-06-14T10:00:00", "2024-06-14T10:00"),
    ],
)
def test_time_in_a_calendar_is_converted(calendar, time, expected):
    seconds = create_time_parser({"timezone": "UTC", "calendar": calendar}).parse_time(time)
    assert datetime(1970, 1, 1) + timedelta(seconds=seconds) == datetime.fromisoformat(expected)


def test_todays_gregorian_date_is_not_read_as_ethiopian():
    parser = create_time_parser({"timezone": "UTC", "calendar": "ethiopian"})
    assert parser.parse_time(date.today().isoformat()) == parser.parse_time(date.today())
    for text in ("2016-12-31", "1 Nov 2016"):
        with pytest.raises(pocketcare.InputError):
            parser.parse_time(text)


def test_calendar_is_detected_from_missing_days_but_not_from_a_typo():
    days = [date(2016, 3, 1) + timedelta(offset) for offset in range(120)]
    assert detect_calendar({str(day): 20 for day in days} | {"2016-02-30": 3}) is None
    assert detect_calendar({str(day): 20 for day in days if day.day != 31}) == "ethiopian"
    assert detect_calendar({str(day): 20 for day in days if day.weekday() < 5}) is None


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("## **Age** of ${name}", "Age of …"),
        ('<span style="color:red">_Weight_</span><br/>in kg', "Weight in kg"),
        ("See [the chart](https://example.org) &amp; *ask*", "See the chart & ask"),
        ("BMI in kg/m<sup>2</sup>", "BMI in kg/m^2"),
        ("# of visits", "# of visits"),
        ("weight_for_age <50 or >90, 2 * 3 * 4", "weight_for_age <50 or >90, 2 * 3 * 4"),
    ],
)
def test_strip_markup_keeps_only_the_text(label, expected):
    assert strip_markup(label) == expected


@pytest.mark.parametrize("system_columns", [{}, {"_uuid": "u"}])
def test_draft_of_dotted_survey_export_builds(tmp_path, patients, system_columns):
    survey = [
        ("begin_group", "visit", "Visit"),
        ("integer", "age", "**Age**"),
        ("select_multiple habits", "habits", "Habits"),
        ("end_group", "", ""),
        ("select_one yes_no", "died", "Died"),
    ]
    choices = [("yes_no", "yes", "Yes"), ("yes_no", "no", "No"), ("habits", "smoking", "Smoking")]
    choices += [("villages", "north", "North Hill"), ("villages", "north", "North Bank")]
    with pd.ExcelWriter(form_path := tmp_path / "form.xlsx") as writer:
        for name, rows, key in (("survey", survey, "type"), ("choices", choices, "list_name")):
            sheet = pd.DataFrame(rows, columns=[key, "name", "label"])
            sheet.to_excel(writer, sheet_name=name, index=False)
    columns = {"visit.age": patients.age, "visit.habits.smoking": 1 * (patients.smoker == "yes")}
    table = pd.DataFrame(columns | {"died": patients.died} | system_columns)
    table.to_csv(path := tmp_path / "data.csv", index=False)
    spec_text = draft_spec(path, "died", form_path, ["yes"]).replace('"auto"', '"logistic"')
    fields = pocketcare.load(build_bundle(tmp_path, spec_text, path)).fields
    assert [field.label for field in fields] == ["Age", "Habits: Smoking"]


def test_paired_reading_is_split_in_every_command(tmp_path, capsys, patients):
    rng = np.random.default_rng(0)
    numbers = patients.assign(systolic=90 + patients.age, diastolic=rng.integers(50, 90, 400))
    table = patients[["died"]].assign(
        bp=[f"{row.systolic}/{row.diastolic}" for row in numbers.itertuples()]
    )
    table.to_csv(path := tmp_path / "data.csv", index=False)
    spec_text = draft_spec(path, "died", bad=["yes"]).replace('"auto"', '"logistic"')
    bundle_path = build_bundle(tmp_path, spec_text, path)
    expected_risks = (
        pocketcare.load(bundle_path).predict_many(numbers[["systolic", "diastolic"]]).risk
    )
    assert predict_risks(capsys, bundle_path, path) == pytest.approx(expected_risks, abs=1e-6)
    results = pocketcare_export.evaluate(bundle_path, path)
    assert results == pocketcare_export.evaluate(
        bundle_path, numbers[["died", "systolic", "diastolic"]]
    )
