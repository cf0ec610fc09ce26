"""Run the newborn tutorial, and compare its model with an independent estimate."""

import re
import shlex
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from lifelines import KaplanMeierFitter
from statsmodels.duration.survfunc import CumIncidenceRight

import pocketcare
from examples.simulated_newborns import simulate_newborns
from pocketcare.storage.journal import build_outcome_payload
from pocketcare_export import DataError, evaluate
from pocketcare_export.cli import main
from pocketcare_export.data.table_dataset import load_dataset
from pocketcare_export.findings import Findings
from pocketcare_export.spec.schema import parse_spec
from support.factories import read_doc_examples


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """Return the tutorial's table, bundle path and final result. Its teacher is a quicker one."""
    directory = tmp_path_factory.mktemp("newborns")
    namespace = {}
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        simulate_newborns().to_csv("newborns.csv", index=False)
        spec_path = Path("newborns.toml")
        for language, text in read_doc_examples("today", "docs/tutorial-newborns.md"):
            if language == "toml":
                spec = spec_path.read_text().replace('teacher = "auto"', 'auto.models = ["linear"]')
                for header in re.findall(r"\[features\.\w+\]", text):
                    spec = re.sub(rf"{re.escape(header)}\n(.+\n)+", "", spec)
                spec_path.write_text(spec + text)
            elif language == "python":
                exec(text, namespace)
            elif text.startswith("pocketcare-export"):
                assert main(shlex.split(text)[1:]) == 0
    return (
        pd.read_csv(directory / "newborns.csv"),
        directory / "newborns.pcare",
        namespace["result"],
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning:statsmodels")
def test_tutorial_risk_matches_aalen_johansen(tutorial):
    table, path, result = tutorial
    days = (pd.to_datetime(table.status_date) - pd.to_datetime(table.visit_date)).dt.days
    status = table.status.map({"in_hospital": 0, "died": 1, "discharged": 2})
    reference = CumIncidenceRight(days, status)
    incidence = reference.cinc[0][reference.times <= 28][-1]
    risk = pd.Series(pocketcare.load(path).predict_many(table, "collect").risk)
    assert risk.mean() == pytest.approx(incidence, abs=0.01)
    assert 1 - KaplanMeierFitter().fit(days, status == 1).predict(28) > 1.5 * incidence
    assert result.derived == {"age_days": 3}


def test_evaluate_takes_dates_or_the_computed_time(tutorial):
    path = tutorial[1]
    table = simulate_newborns(600, seed=1)
    metrics = evaluate(path, table)
    assert metrics["observed_expected"] == pytest.approx(1, abs=0.25)
    days = (table.pop("status_date") - table.visit_date).dt.days
    assert evaluate(path, table.assign(follow_up_days=days))["auc"] == metrics["auc"]
    assert pocketcare.load(path).outcome_fields[1].name == "follow_up_days"


@pytest.mark.parametrize(
    ("end", "cause"), [("", "last date"), ("2020-01-01", "is before"), ("soon", "not a date")]
)
def test_evaluate_rejects_unusable_end_date(tutorial, end, cause):
    table = tutorial[0].copy()
    table.loc[5, "status_date"] = end
    with pytest.raises(DataError, match=cause):
        evaluate(tutorial[1], table)


def test_device_accepts_declared_censored_value(tutorial):
    payload = build_outcome_payload(pocketcare.load(tutorial[1]), "1", "In_Hospital", 3)
    assert payload["outcome"] == {"status": "censored", "follow_up_days": 3}


def test_build_notices_later_date_of_entry(tutorial):
    spec = tomllib.loads(tutorial[1].with_suffix(".toml").read_text())
    spec["outcome"]["start"] = "birth_date"
    with pytest.raises(DataError, match="visit_date looks like a time of delayed entry"):
        load_dataset(parse_spec(spec), tutorial[0], None, Findings())
