"""Test that pairs, tick boxes, dates and bounds mean the same through every interface."""

import json
import math
from datetime import date

import duckdb
import numpy as np
import pandas as pd
import pyreadstat
import pytest

import pocketcare
from pocketcare import fhir
from pocketcare.cli import main
from pocketcare.core.bounds import decode_bound
from pocketcare.inputs.quantities import parse_quantity
from support.factories import build_test_bundle

QUESTION = {"predictor": False, "optional": True}
PRESSURE = QUESTION | {"type": "integer", "pair": "bp", "range": [30, 260]}
DATE = QUESTION | {"type": "date", "calendar": "bikram_sambat"}
SPEC = {
    "name": "triage",
    "teacher": "score",
    "outcome": {"label": "illness", "threshold": 0.3},
    "score": {"risk": "logistic(0.02 * age - 3.5)"},
    "features": {
        "age": {"type": "integer", "range": [10, 60]},
        "systolic": PRESSURE | {"part": 1},
        "diastolic": PRESSURE | {"part": 2},
        "fits": QUESTION
        | {"type": "category", "values": ["no", "yes"], "blank": "no", "missing": [9, "Unsure"]},
        "birth": DATE,
        "visit": DATE,
        "age_days": {
            "type": "integer",
            "formula": "days_between(birth, visit)",
            "predictor": False,
        },
    },
    "danger": [
        {"when": "not blank(systolic) and systolic >= 160", "say": "Pressure"},
        {"when": "fits == 'yes'", "say": "Fits"},
        {"when": "not blank(age_days) and age_days < 60", "say": "Young"},
    ],
}
ROW = {"age": 25, "bp": "110/70", "fits": "no", "birth": None, "visit": None}
# These are 59 days apart, and their digits are 63 days apart in Bikram Sambat.
DATES = {"birth": date(2025, 2, 1), "visit": date(2025, 4, 1)}


@pytest.fixture(scope="module")
def bundle_path(tmp_path_factory):
    return build_test_bundle(tmp_path_factory.mktemp("triage"), SPEC, None)[0]


@pytest.fixture(scope="module")
def model(bundle_path):
    return pocketcare.load(bundle_path)


@pytest.fixture
def predict_levels(bundle_path, capsys):
    def predict_file(path):
        capsys.readouterr()
        main(["predict", str(bundle_path), str(path), "--json"])
        return [json.loads(line)["level"] for line in capsys.readouterr().out.splitlines()]

    return predict_file


def read_response(model, **answers):
    answers = {
        "age": [{"valueInteger": 25}],
        "bp": [],
        "fits": [],
        "birth": [],
        "visit": [],
    } | answers
    items = [{"linkId": name, "answer": answer} for name, answer in answers.items()]
    return fhir.answers(
        model, {"resourceType": "QuestionnaireResponse", "status": "completed", "item": items}
    )


@pytest.mark.parametrize("changes", [{"bp": "180/120"}, DATES])
def test_form_keeps_danger_sign_of_initial_answers(model, changes):
    assert model.predict(pocketcare.Filling(model, ROW | changes).answers).level == "danger"


def test_fhir_reads_pair(model):
    assert model.predict(read_response(model)).level == "low"
    assert model.predict(read_response(model, bp=[{"valueString": "180/120"}])).level == "danger"


def test_unknown_tick_box_stays_unknown_when_cleaned(model):
    assert model.predict(model.cleaned(ROW | {"fits": 9})).level == "unsure"


def test_fhir_absent_reason_is_not_an_empty_tick_box(model):
    extension = {
        "url": "http://hl7.org/fhir/StructureDefinition/data-absent-reason",
        "valueCode": "asked-unknown",
    }
    assert model.predict(read_response(model, fits=[{"extension": [extension]}])).level == "unsure"


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_missing_code_is_not_an_empty_tick_box(tmp_path, predict_levels, suffix):
    code = 9 if suffix == "sav" else "a"
    table = pd.DataFrame([ROW | {"birth": "", "visit": ""}] * 3).assign(
        fits=pd.Series([1, code, None], dtype=object)
    )
    labels = {"fits": {1: "yes", code: "Unsure"}}
    path = tmp_path / f"rows.{suffix}"
    if suffix == "sav":
        pyreadstat.write_sav(
            table, path, variable_value_labels=labels, missing_ranges={"fits": [9]}
        )
    else:
        pyreadstat.write_dta(
            table, path, variable_value_labels=labels, missing_user_values={"fits": ["a"]}
        )
    assert predict_levels(path) == ["danger", "unsure", "low"]


@pytest.mark.parametrize("suffix", ["sav", "dta", "parquet"])
def test_typed_date_cell_is_gregorian(tmp_path, predict_levels, suffix):
    writers = {
        "sav": pyreadstat.write_sav,
        "dta": pyreadstat.write_dta,
        "parquet": lambda table, path: duckdb.from_df(table).write_parquet(path),
    }
    path = tmp_path / f"rows.{suffix}"
    writers[suffix](pd.DataFrame([ROW | DATES]), str(path))
    assert predict_levels(path) == ["danger"]


def test_dhis2_export_without_ticks_is_scored(tmp_path, predict_levels):
    values = {"age": 25, "bp": "110/70", "birth": "2081-01-01", "visit": "2081-06-01"}
    table = pd.DataFrame(
        {"event": "a", "dataElement": list(values), "value": list(values.values())}
    )
    table.to_csv(tmp_path / "events.csv", index=False)
    assert predict_levels(tmp_path / "events.csv") == ["low"]


@pytest.mark.parametrize("operator", ["<", "<=", ">", ">="])
@pytest.mark.parametrize(("source_unit", "unit"), [("days", "weeks"), ("lb", "kg")])
def test_converted_integer_bound_allows_each_value_inside_it(operator, source_unit, unit):
    for limit in range(20, 60):
        bound_operator, bound = decode_bound(
            parse_quantity(f"{operator}{limit} {source_unit}", unit, True)
        )
        nearest = limit + {"<": -1e-4, ">": 1e-4}.get(operator, 0)
        assert bound_operator == f"{operator[0]}="
        assert bound == parse_quantity(f"{nearest} {source_unit}", unit, True)


@pytest.mark.parametrize("text", ["45 x 10³/µL", "45 \u00d710⁹/L"])
def test_superscript_exponent_is_read(text):
    assert math.isclose(parse_quantity(text, "10^9/L"), 45)


@pytest.mark.parametrize("formula", ["hb < 7", "is_anaemic == 'yes'"])
def test_undecided_predictor_is_not_scored_as_learned_blank(tmp_path, formula):
    rng = np.random.default_rng(0)
    hb = rng.normal(10, 2.2, 500).round(1).clip(3)
    table = pd.DataFrame(
        {
            "hb": hb,
            "age": rng.integers(15, 45, 500),
            "died": rng.binomial(1, np.where(hb < 7, 0.75, 0.07)),
        }
    )
    table.loc[:50, "hb"] = np.nan
    features = {
        "age": {"type": "integer"},
        "hb": {"type": "number", "predictor": False},
        "is_anaemic": {"type": "category", "formula": "hb < 7", "predictor": False},
        "anaemia": {"type": "category", "formula": formula},
    }
    spec = {"name": "anaemia", "teacher": "logistic", "features": features}
    spec["outcome"] = {"column": "died", "bad": [1], "threshold": 0.3}
    model = pocketcare.load(build_test_bundle(tmp_path, spec, table)[0])
    assert model.predict({"age": 25, "hb": "<7"}).level == "high"
    with pytest.raises(pocketcare.InputError) as error_info:
        model.predict({"age": 25, "hb": "<8"})
    assert error_info.value.problems[0][:2] == ("hb", "derived_undefined")
