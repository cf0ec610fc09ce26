"""Test that the meaning of each outcome value is declared, never inferred."""

import io
import tomllib

import numpy as np
import pandas as pd
import pytest

from pocketcare_export import DataError, ExportError
from pocketcare_export.cli import main
from pocketcare_export.data.table_dataset import load_dataset
from pocketcare_export.findings import Findings
from pocketcare_export.pipelines.init.draft import draft_spec
from pocketcare_export.spec.schema import parse_spec
from support.factories import (
    make_patient_spec,
    make_survival_spec,
    simulate_patients,
    simulate_survival_patients,
)

TABLE = simulate_patients(400)[["age", "systolic", "died"]]
FEATURES = {"age": {"type": "integer"}, "systolic": {"type": "integer"}}


def recode_outcome(column, bad_value, good_value):
    return TABLE.drop(columns="died").assign(
        **{column: np.where(TABLE.died, bad_value, good_value)}
    )


def load_cohort(spec, table):
    dataset = load_dataset(parse_spec(spec), table, None, Findings())
    return dataset.train.concatenate_rows(dataset.validation, dataset.test)


def make_spec(**outcome):
    return make_patient_spec(features=FEATURES, outcome={"threshold": 0.3} | outcome)


@pytest.fixture
def write_csv(tmp_path):
    def write_table(table):
        table.to_csv(path := tmp_path / "data.csv", index=False)
        return path

    return write_table


@pytest.mark.parametrize(
    ("column", "bad_value", "good_value"),
    [
        ("desenlace", "fallecido", "alta"),
        ("alive_at_discharge", "no", "yes"),
        ("outcome", "0", "1"),
        ("no_death", "0", "1"),
        ("died", "2", "1"),
    ],
)
def test_draft_requires_declared_bad_class(write_csv, column, bad_value, good_value):
    path = write_csv(recode_outcome(column, bad_value, good_value))
    with pytest.raises(ExportError, match="bad"):
        load_cohort(tomllib.loads(draft_spec(path, column)), path)
    cohort = load_cohort(tomllib.loads(draft_spec(path, column, bad=[bad_value])), path)
    assert cohort.is_bad.sum() == TABLE.died.sum()


@pytest.mark.parametrize(
    ("column", "bad_value", "good_value"), [("died", 1, 0), ("Maternal Death", "Yes", "No")]
)
def test_draft_marks_yes_as_bad_for_adverse_event_column(write_csv, column, bad_value, good_value):
    path = write_csv(recode_outcome(column, bad_value, good_value))
    assert (
        load_cohort(tomllib.loads(draft_spec(path, column)), path).is_bad.sum() == TABLE.died.sum()
    )


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


def test_init_prompts_for_each_outcome_value_on_tty(write_csv, monkeypatch, tmp_path):
    table = recode_outcome("status", "dead", "home")
    table.loc[::5, "status"] = "moved"
    command = ["init", str(write_csv(table)), "--outcome", "status", "-o", str(tmp_path / "s.toml")]
    monkeypatch.setattr("sys.stderr", prompts := FakeTerminal())
    monkeypatch.setattr("sys.stdin", FakeTerminal("b\n"))
    assert main(command) == 2
    assert not (tmp_path / "s.toml").exists()
    # Empty input has no default, so the prompt is repeated.
    monkeypatch.setattr("sys.stdin", FakeTerminal("\nb\ngood\nM\n"))
    assert main(command) == 0
    assert "Is status = 'moved' bad, good or missing?" in prompts.getvalue()
    cohort = load_cohort(tomllib.loads((tmp_path / "s.toml").read_text()), table)
    assert (len(cohort), cohort.is_bad.sum()) == (320, (table.status == "dead").sum())


def test_draft_and_errors_omit_rare_outcome_value(write_csv):
    table = recode_outcome("status", "dead", "home")
    table.loc[7, "status"] = "Amina ran off"
    path = write_csv(table)
    assert "Amina" not in draft_spec(path, "status", bad=["dead"])
    with pytest.raises(DataError, match=r"--bad must be among the values of status: dead, home$"):
        draft_spec(path, "status", bad=["ded"])


@pytest.mark.parametrize("codes", [["-7", "-8"], ["3"], ["transferred out", "defaulted"]])
def test_extra_outcome_values_must_be_declared(codes):
    table = TABLE.astype({"died": str})
    table.loc[::3, "died"] = np.resize(codes, len(table[::3]))
    with pytest.raises(DataError, match=codes[0]):
        load_cohort(make_spec(column="died", bad=[1]), table)
    cohort = load_cohort(make_spec(column="died", bad=[1], missing=codes), table)
    assert len(cohort) == np.count_nonzero(TABLE.index % 3)
    cohort = load_cohort(make_spec(column="died", bad=[1], values=[0, 1, *codes]), table)
    assert (len(cohort), cohort.is_bad.sum()) == (400, (table.died == "1").sum())


@pytest.mark.parametrize("column", ["alive", "Censored", "event_free", "en_vie", "hai", "status"])
def test_ambiguous_event_column_requires_declared_bad_value(column):
    table = simulate_survival_patients(400)
    table[column] = 1 - table.died
    outcome = {"time": "days", "event": column, "horizon": 365, "threshold": 0.3}
    with pytest.raises(DataError, match=r"bad = \[0\]"):
        load_cohort(make_survival_spec(outcome=outcome), table)
    cohort = load_cohort(make_survival_spec(outcome=outcome | {"bad": [0]}), table)
    assert cohort.is_bad.sum() == load_cohort(make_survival_spec(), table).is_bad.sum()


@pytest.mark.parametrize(
    ("mean", "deviation", "sentinel", "limits"),
    [(11, 1.5, 0, [3, 20]), (11, 1.5, 88, [3, 20]), (3000, 400, 0, [400, 6000])],
)
def test_numeric_outcome_with_repeated_outlier_is_rejected(mean, deviation, sentinel, limits):
    values = np.random.default_rng(0).normal(mean, deviation, 400).round(1)
    values[::8] = sentinel
    table = TABLE.assign(measure=values)
    outcome = {"column": "measure", "when": f"measure < {mean}"}
    for options in ({}, {"range": limits}):
        with pytest.raises(DataError, match="measure"):
            load_cohort(make_spec(**outcome | options), table)
    assert len(load_cohort(make_spec(**outcome, missing=[sentinel]), table)) == 350


@pytest.mark.parametrize(
    "column",
    ["Length of stay", "months_to_death", "seguimiento_dias", "days_in_hospital", "durée_séjour"],
)
def test_draft_excludes_outcome_dependent_duration(write_csv, column):
    durations = np.random.default_rng(0).integers(1, 60, 400)
    table = TABLE.assign(**{column: durations, "days_of_fever": durations[::-1]})
    features = tomllib.loads(draft_spec(write_csv(table), "died"))["features"]
    assert list(features) == ["age", "systolic", "days_of_fever"]


@pytest.mark.parametrize("outcome", [0, 1])
def test_draft_excludes_column_present_for_one_outcome_only(write_csv, outcome):
    values = pd.Series(np.random.default_rng(0).integers(1, 60, 400))
    table = TABLE.assign(q17=values.where((TABLE.died == outcome) & (values > 30)))
    assert "q17" not in tomllib.loads(draft_spec(write_csv(table), "died"))["features"]


@pytest.mark.parametrize("dependency_type", ["group", "calculation"])
def test_draft_excludes_outcome_dependent_question(write_csv, tmp_path, dependency_type):
    rows = [{"type": "integer", "name": name, "label": name.title()} for name in TABLE.columns] + {
        "group": [
            {"type": "begin group", "name": "review", "label": "Review", "relevant": "${died} = 1"},
            {"type": "integer", "name": "q17", "label": "Hours"},
            {"type": "end group"},
        ],
        "calculation": [
            {"type": "calculate", "name": "weight", "calculation": "${died} * 2"},
            {"type": "integer", "name": "q17", "label": "Hours", "relevant": "${weight} >= 0"},
        ],
    }[dependency_type]
    pd.DataFrame(rows).to_excel(
        form_path := tmp_path / "form.xlsx", sheet_name="survey", index=False
    )
    table = TABLE.assign(q17=np.random.default_rng(0).integers(1, 60, 400))
    draft = draft_spec(write_csv(table), "died", form_path)
    assert list(tomllib.loads(draft)["features"]) == ["age", "systolic"]
    assert "only once died is known" in draft
