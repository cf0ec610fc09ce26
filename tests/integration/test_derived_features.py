"""Derived features on the device: values, errors, blanks, advice, forms and forged bundles."""

import csv
import io
import json
import math
import pickle
import zipfile
from datetime import date, timedelta
from itertools import product

import numpy as np
import pandas as pd
import pytest

import pocketcare
from pocketcare import BundleError, Filling, InputError, fhir
from pocketcare.bundle import read_bundle
from pocketcare.cli import main
from pocketcare_export.bundling.packing import pack_bundle
from support.derived_features import AGE_DANGER, BMI_DANGER, make_visit_spec, simulate_visits
from support.factories import build_test_bundle

ROW = {
    "smoker": "yes",
    "weight": 88.0,
    "height": 1.65,
    "birth_date": "2021-01-01",
    "visit_date": "2024-01-01",
    "fever": "no",
}


@pytest.fixture(scope="module")
def bundle_path(tmp_path_factory):
    table = simulate_visits().drop(columns="risk")
    return build_test_bundle(tmp_path_factory.mktemp("derived"), make_visit_spec(), table)[0]


@pytest.fixture(scope="module")
def model(bundle_path):
    return pocketcare.load(bundle_path)


@pytest.fixture(scope="module")
def tree_model(tmp_path_factory):
    """Return trees for which `weight` is also a predictor, and `height` is optional."""
    spec = make_visit_spec(
        {
            "weight": {"predictor": True, "effect": "raises"},
            "height": {"optional": True},
            "birth_date": {"calendar": "ethiopian", "range": ["2000-01-01", "2030-01-01"]},
        },
        teacher="xgboost",
        xgboost={"depth": 3, "rounds": 30},
    )
    table = simulate_visits().drop(columns="risk")
    table["birth_date"] = pd.to_datetime(table["birth_date"])
    return pocketcare.load(build_test_bundle(tmp_path_factory.mktemp("trees"), spec, table)[0])


def list_new_rows(row_count):
    table = simulate_visits(row_count, seed=1).drop(columns=["ill", "risk"]).assign(fever="no")
    table["birth_date"] = [date.fromisoformat(text) for text in table["birth_date"]]
    return table.to_dict("records")


def get_error(model, **changes):
    with pytest.raises(InputError) as error_info:
        model.predict(ROW | changes)
    return error_info.value


def list_fields(problems, code):
    return sorted(problem.field for problem in problems if problem.code == code)


def test_predict_recovers_simulated_risk_and_derived_values(model):
    table = simulate_visits(300, seed=1).assign(fever="no")
    predictions = model.predict_many(table)
    assert abs(predictions.risk - table["risk"]).mean() < 0.04
    ages = (pd.to_datetime(table["visit_date"]) - pd.to_datetime(table["birth_date"])).dt.days
    assert predictions.derived == {
        "bmi": pytest.approx((table["weight"] / table["height"] ** 2).tolist(), rel=1e-11),
        "age_days": ages.tolist(),
        "is_young": ["yes" if age < 60 else "no" for age in ages],
    }
    rows = table.to_dict("records")
    assert model.predict_many(rows).derived == predictions.derived
    for index, row in enumerate(rows[:20]):
        assert model.predict(row).derived == predictions[index].derived
    assert pickle.loads(pickle.dumps(predictions[0])).derived == predictions[0].derived


def test_predict_ignores_keys_of_derived_features(model):
    expected = model.predict(ROW)
    row = ROW | {"bmi": 18, "Age_Days": "unreadable", "is_young": "yes"}
    assert model.predict(row) == expected
    assert model.predict_many(pd.DataFrame([row]))[0].derived == expected.derived


def test_derived_value_at_a_threshold_has_no_rounding_error(model):
    assert 40.96 / 1.6**2 < 16
    prediction = model.predict(ROW | {"weight": 40.96, "height": 1.6})
    assert prediction.derived["bmi"] == 16
    assert not prediction.dangers


@pytest.mark.parametrize(
    ("changes", "code", "fields"),
    [
        ({"height": 0}, "derived_undefined", ["height", "weight"]),
        ({"height": 0.5}, "out_of_range", ["height", "weight"]),
        ({"birth_date": "2024-01-02"}, "out_of_range", ["birth_date", "visit_date"]),
        ({"height": None}, "required", ["height"]),
        ({"visit_date": None}, "required", ["visit_date"]),
        ({"height": "tall"}, "not_a_number", ["height"]),
    ],
)
def test_invalid_derived_value_names_asked_fields(model, changes, code, fields):
    error = get_error(model, **changes)
    assert list_fields(error.problems, code) == fields
    assert {problem.field for problem in error.problems} == set(fields)
    predictions = model.predict_many(pd.DataFrame([ROW, ROW | changes]), errors="collect")
    assert predictions.level[1] == "refused"
    assert predictions.errors[1].problems == error.problems
    assert predictions.derived["bmi"][1] is None


def test_invalid_derived_value_keeps_danger_signs(model):
    assert get_error(model, birth_date="2024-01-02", fever="yes").dangers == (AGE_DANGER,)
    assert get_error(model, weight=20, height=2).dangers == (BMI_DANGER,)
    assert get_error(model, birth_date="2023-12-25", fever="yes", height=0).dangers == (AGE_DANGER,)
    assert list_fields(get_error(model, height=0).problems, "danger_unknown") == [
        "height",
        "weight",
    ]
    assert model.dangers({"weight": "40", "height": "1.7"}) == (BMI_DANGER,)


def test_blank_source_gives_blank_value_and_is_never_low(tree_model):
    row = ROW | {"smoker": "no", "weight": 55, "birth_date": "2010-01-01"}
    assert tree_model.predict(row).level == "low"
    prediction = tree_model.predict(row | {"height": None})
    assert prediction.derived["bmi"] is None
    assert prediction.level != "low"
    assert {warning.field for warning in prediction.warnings} == {"height"}
    rows = [other_row | {"height": None} for other_row in list_new_rows(100)]
    warnings = sum(tree_model.predict_many(rows).warnings.values(), ())
    assert {warning.field for warning in warnings if warning.code.startswith("blank")} == {"height"}


def test_bound_in_a_source_gives_a_bound(model):
    assert model.dangers(ROW | {"weight": "<40"}) == (BMI_DANGER,)
    prediction = model.predict(ROW | {"weight": "<64", "height": 1.6, "smoker": "no"})
    assert prediction.derived["bmi"] == "<25"
    assert prediction.level == "unsure"
    assert list_fields(prediction.warnings, "danger_unknown") == ["weight"]


@pytest.mark.parametrize("method", ["best", "pce"])
@pytest.mark.parametrize("model_name", ["model", "tree_model"])
def test_option_risk_equals_predict_on_changed_answers(request, model_name, method):
    model = request.getfixturevalue(model_name)
    weight_change_count = 0
    for row in list_new_rows(120):
        for option in (*model.advise(row, method=method).options, *model.treatments(row).options):
            prediction = model.predict(row | option.changes)
            assert option.changes.keys() <= {"weight", "smoker"}
            assert option.risk == prediction.risk
            assert not prediction.dangers or model.predict(row).dangers
            weight_change_count += "weight" in option.changes
    assert weight_change_count > 50


def test_advice_cost_equals_brute_force_minimum(model):
    weight = next(field for field in model.fields if field.name == "weight")
    max_risk = 1 / (1 + math.exp(0.1) * (1 - model.threshold) / model.threshold)
    compared_count = 0
    for row in list_new_rows(60):
        if model.predict(row).level != "high" or row["weight"] > 120:
            continue
        grid = np.arange(40, row["weight"], 0.5)
        weights = [row["weight"], *grid[row["weight"] - grid <= weight.max_move + 1e-9]]
        costs = [
            (row["weight"] - value) / weight.span + (smoker != row["smoker"])
            for value, smoker in product(weights, {"no", row["smoker"]})
            if model.predict(row | {"weight": value, "smoker": smoker}).risk < max_risk
        ]
        options = [option for option in model.advise(row, guided=False).options if option.robust]
        assert bool(options) == bool(costs)
        if costs:
            assert options[0].cost == pytest.approx(min(costs))
            compared_count += 1
    assert compared_count > 10


@pytest.mark.parametrize("constraint", ["danger", "checks", "range"])
def test_advice_keeps_derived_values_within_the_rules(bundle_path, model, constraint):
    assert model.advise(ROW).options[0].changes["weight"] / 1.65**2 < 31
    bundle = read_bundle(bundle_path)
    if constraint == "range":
        steps = [["field", "bmi"], 31.0, "-"]
        field = {"name": "excess", "type": "number", "range": [0, 50], "seen": [0, 50]}
        bundle.manifest["questions"].append(field | {"derived": True, "predictor": False})
        bundle.manifest["derived"].append({"name": "excess", "steps": steps, "text": ""})
    else:
        steps = [["field", "bmi"], 31.0, "<" if constraint == "danger" else ">="]
        bundle.manifest[constraint] = [{"steps": steps, "text": "", "say": {"en": "No."}}]
    options = pocketcare.load(pack_bundle(bundle)).advise(ROW).options
    assert any("weight" in option.changes for option in options)
    assert all(option.changes.get("weight", 88) / 1.65**2 >= 31 for option in options)


@pytest.mark.parametrize("locked_name", ["weight", "bmi"])
def test_advice_keeps_locked_source(model, locked_name):
    options = model.advise(ROW, locked=[locked_name]).options
    assert [option.changes for option in options] == [{"smoker": "no"}]


def test_prototypes_are_answers_that_give_the_stored_values(bundle_path, model, tree_model):
    derived = model.predict_many(model.prototypes).derived
    stored_rows = read_bundle(bundle_path).summaries.prototypes
    assert derived["bmi"] == pytest.approx(stored_rows[:, 0], abs=0.1)
    assert derived["age_days"] == stored_rows[:, 1].tolist()
    for candidate in (model, tree_model):
        assert len(candidate.predict_many(candidate.made_up_rows())) > 64


def test_reasons_name_derived_predictors(model):
    explanation = model.explain(ROW)
    assert list(explanation.contributions) == ["bmi", "age_days", "smoker"]
    assert model.list_sources("bmi") == ["weight", "height"]


def test_form_asks_no_derived_feature_and_fills_in_today(model):
    form = Filling(model)
    assert sorted(field.name for page in form.pages for field in page) == sorted(ROW)
    assert form.answers["visit_date"] == date.today().isoformat()
    assert form.is_blank
    for name, answer in ROW.items():
        if name != "visit_date":
            form.answer(name, answer)
    form.answer("birth_date", date.today() + timedelta(1))
    assert not any(form.forward() for _ in form.pages)
    assert list_fields(form.problems, "out_of_range") == ["birth_date", "visit_date"]
    form.answer("birth_date", date.today() - timedelta(100))
    assert form.forward()
    assert model.predict(form.answers).derived["age_days"] == 100
    assert (
        Filling.from_draft(model, Filling(model, ROW).draft).answers["visit_date"] == "2024-01-01"
    )


def test_form_asks_again_for_a_date_whose_calendar_changed(model, tree_model):
    form = Filling.from_draft(tree_model, Filling(model, ROW).draft)
    assert list(form.asked_again) == ["birth_date"]


def test_fhir_date_is_gregorian_in_any_calendar(tree_model):
    def read_answers(birth_date):
        values = {name: {"valueString": str(answer)} for name, answer in ROW.items()} | {
            "birth_date": {"valueDate": birth_date},
            "visit_date": {"valueDateTime": "2023-09-22T23:30:00+03:00"},
            "bmi": {"valueDecimal": 11},
        }
        items = [{"linkId": name, "answer": [value]} for name, value in values.items()]
        response = {"resourceType": "QuestionnaireResponse", "status": "completed", "item": items}
        return fhir.answers(tree_model, response)

    # The Ethiopian year 2016 began on 12 September 2023.
    row = read_answers("2023-09-12")
    assert row["birth_date"] == "2016-01-01"
    assert tree_model.predict(row).derived == {
        "bmi": pytest.approx(88 / 1.65**2),
        "age_days": 10,
        "is_young": "yes",
    }
    with pytest.raises(InputError) as error_info:
        read_answers("2023-09")
    assert list_fields(error_info.value.problems, "not_a_date") == ["birth_date"]


def test_cli_prints_derived_values(bundle_path, tmp_path, capsys):
    path = tmp_path / "rows.csv"
    pd.DataFrame([ROW | {"age_days": 1}] * 1200).to_csv(path, index=False)
    assert main(["predict", str(bundle_path), str(path), "--csv"]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out.lstrip("\ufeff"))))
    assert [row["derived age_days"] for row in rows] == ["1095"] * 1200


def test_bundle_requires_its_capabilities(bundle_path):
    with zipfile.ZipFile(bundle_path) as archive:
        assert {"derived", "dates"} <= set(json.loads(archive.read("manifest.json"))["requires"])


def get_entry(entries, name):
    return next(entry for entry in entries if entry["name"] == name)


@pytest.mark.parametrize(
    "forge_manifest",
    [
        lambda manifest: manifest.pop("derived"),
        lambda manifest: manifest["derived"].pop(),
        lambda manifest: manifest["derived"].reverse(),
        lambda manifest: manifest["derived"][0].update(name="weight"),
        lambda manifest: manifest["derived"][0].update(steps=[1.0]),
        lambda manifest: manifest["derived"][0].update(steps=[["field", "absent"]]),
        lambda manifest: get_entry(manifest["derived"], "bmi").update(steps=[["field", "bmi"]]),
        lambda manifest: get_entry(manifest["fields"], "bmi").update(change="down", safe=[20, 30]),
        lambda manifest: get_entry(manifest["fields"], "bmi").update(type="date"),
        lambda manifest: get_entry(manifest["questions"], "fever").update(change="down"),
        lambda manifest: get_entry(manifest["questions"], "height").update(default="today"),
        lambda manifest: get_entry(manifest["questions"], "birth_date").update(range=[-1e9, 1e9]),
        lambda manifest: manifest["treatments"][0].update(changes={"bmi": [20.0]}),
    ],
)
def test_load_rejects_forged_derived_features(bundle_path, forge_manifest):
    bundle = read_bundle(bundle_path)
    forge_manifest(bundle.manifest)
    with pytest.raises(BundleError):
        pocketcare.load(pack_bundle(bundle))
