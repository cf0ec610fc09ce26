"""Derived features in the spec, in builds, in published scores and in local evaluation."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import pocketcare
from pocketcare_export import DataError, SpecError, evaluate, recalibrate
from support.derived_features import make_visit_spec, simulate_visits
from support.factories import build_test_bundle, read_doc_examples
from support.phones import ExportCollector

TABLE = simulate_visits(400).drop(columns="risk")
BMI = TABLE["weight"] / TABLE["height"] ** 2


def build_model(directory, table=TABLE, features=(), build_options=(), **overrides):
    spec = make_visit_spec(features, **overrides)
    path, result = build_test_bundle(directory, spec, table, **dict(build_options))
    return pocketcare.load(path), result


def make_number(formula, **keys):
    return {"type": "number", "formula": formula, "predictor": False} | keys


@pytest.mark.parametrize(
    ("features", "overrides", "message"),
    [
        ({"a": make_number("b + weight"), "b": make_number("a")}, {}, "cycle . -> . -> ."),
        ({"a": make_number("wieght")}, {}, "no feature 'wieght'.*weight"),
        ({"a": make_number("ill == 'yes'")}, {}, "no feature 'ill'"),
        ({"a": make_number("1 + 2")}, {}, "names no feature"),
        ({"a": make_number("visit_date - birth_date")}, {}, "days_between"),
        ({"a": make_number("days_between(weight, visit_date)")}, {}, "weight is not a feature"),
        ({"a": make_number("visit_date > 5")}, {}, "5 is not a feature"),
        ({"a": make_number("weight", type="date")}, {}, "does not apply to the type date"),
        ({"is_young": {"values": ["old", "young"]}}, {}, "gives 'no' or 'yes'"),
        ({"bmi": {"change": "down", "safe": [20, 25]}}, {}, "bmi.change.*weight or height"),
        ({"fever": {"change": "down"}}, {}, "fever.change does not apply"),
        ({}, {"generator": True}, "advice changes weight"),
        (
            {},
            {"treatments": {"t": {"label": "t", "source": "s", "changes": {"bmi": "20"}}}},
            "cannot set bmi",
        ),
    ],
)
def test_build_rejects_invalid_formula(tmp_path, features, overrides, message):
    with pytest.raises(SpecError, match=message):
        build_model(tmp_path, features=features, **overrides)


def test_formula_results_have_their_declared_types(tmp_path):
    features = {
        "weeks": {"type": "integer", "formula": "age_days / 7", "predictor": False},
        "size": {
            "type": "ordinal",
            "values": ["normal", "over", "obese"],
            "formula": "'obese' if bmi >= 30 else 'over' if bmi >= 25 else 'normal'",
            "effect": "raises",
        },
        "score": make_number("(0 if blank(extra) else extra) + 1 / (height - 1.7)"),
        "extra": {"type": "number", "range": [0, 9], "predictor": False, "optional": True},
    }
    model, _ = build_model(tmp_path, features=features, build_options={"report": True})
    rows = TABLE.assign(fever="no", extra=None)
    predictions = model.predict_many(rows, errors="collect")
    assert list(predictions.errors) == np.flatnonzero(TABLE["height"] == 1.7).tolist() != []
    derived = pd.DataFrame(predictions.derived).dropna()
    assert (derived["weeks"] == derived["age_days"] // 7).all()
    sizes = pd.cut(BMI.round(9), [0, 25, 30, 99], right=False, labels=features["size"]["values"])
    assert derived["size"].tolist() == sizes[derived.index].tolist()
    assert len(derived) > 350
    assert "cannot be counted without fever" in (tmp_path / "model.html").read_text("utf-8")


def test_category_that_a_bound_leaves_open_is_blank_or_refused(tmp_path):
    features = {
        "is_heavy": {"type": "category", "formula": "weight > 80"},
        "is_tall": {"type": "category", "formula": "height > 1.7", "predictor": False},
    }
    model, _ = build_model(tmp_path, features=features, treatments={})
    row = TABLE.iloc[0].to_dict() | {"fever": "no", "weight": ">85", "height": ">1.6"}
    derived = model.predict(row).derived
    assert (derived["is_heavy"], derived["is_tall"]) == ("yes", None)
    with pytest.raises(pocketcare.InputError) as error_info:
        model.predict(row | {"weight": ">70"})
    assert error_info.value.problems[0][:2] == ("weight", "derived_undefined")


def test_build_ignores_column_of_derived_feature(tmp_path):
    expected_model, _ = build_model(tmp_path)
    model, _ = build_model(tmp_path, TABLE.assign(bmi=20.0, age_days="unknown"))
    assert model.digest == expected_model.digest


def test_build_reports_invalid_derived_value_by_its_sources(tmp_path):
    table = TABLE.copy()
    table.loc[7, "birth_date"] = "2025-06-01"
    with pytest.raises(DataError, match=r"row 7.*birth_date: age_days would be -"):
        build_model(tmp_path, table)
    _, result = build_model(tmp_path, table, skip_bad_rows=True)
    assert "rows_left_out" in [finding["code"] for finding in result["findings"]]
    _, result = build_model(tmp_path, table, blank_bad_cells=True)
    blanked = [item["message"] for item in result["findings"] if item["code"] == "cells_blanked"]
    assert [message.split()[3] for message in blanked] == ["age_days"]
    checks = [{"require": "birth_date <= visit_date", "say": "The visit precedes the birth."}]
    with pytest.raises(DataError, match="1 rows fail the check birth_date <= visit_date"):
        build_model(tmp_path, table, {"age_days": {"range": [-4000, 4000]}}, checks=checks)


def test_build_requires_source_column_despite_default(tmp_path):
    with pytest.raises(DataError, match="visit_date"):
        build_model(tmp_path, TABLE.drop(columns="visit_date"))


def test_audit_detects_leakage_through_a_formula(tmp_path):
    stays = np.where(TABLE["ill"] == "yes", 20, 1) + np.arange(len(TABLE)) % 5
    table = TABLE.assign(
        exit_date=pd.to_datetime(TABLE["visit_date"]) + pd.to_timedelta(stays, "D")
    )
    features = {
        "exit_date": {"type": "date", "predictor": False},
        "stay": {"type": "integer", "formula": "days_between(visit_date, exit_date)"},
    }
    _, result = build_model(tmp_path, table, features)
    assert result["verdict"] != "pass"
    assert any("stay" in warning for warning in result["warnings"])


def test_user_model_takes_derived_columns(tmp_path):
    ages = (pd.to_datetime(TABLE["visit_date"]) - pd.to_datetime(TABLE["birth_date"])).dt.days
    x = pd.DataFrame({"bmi": BMI, "age_days": ages})
    teacher = LogisticRegression(max_iter=1000).fit(x, TABLE["ill"])
    spec = make_visit_spec()
    del spec["features"]["smoker"]
    test_table = simulate_visits(200, seed=2)
    path, _ = build_test_bundle(tmp_path, spec, TABLE, teacher=teacher, test=test_table)
    risks = pocketcare.load(path).predict_many(TABLE.assign(fever="no")).risk
    assert risks == pytest.approx(teacher.predict_proba(x)[:, 1], abs=1e-4)


def test_feature_selection_keeps_sources_of_selected_features(tmp_path):
    rng = np.random.default_rng(0)
    table = TABLE.assign(noise=rng.normal(50, 5, len(TABLE)).round(1))
    features = {
        "height": {"predictor": True},
        "noise": {"type": "number", "predictor": False},
        "scaled_noise": {"type": "number", "formula": "noise / 10"},
    }
    settings = {"repeats": 2, "models": ["logistic"], "tolerance": 0.03, "keep": ["bmi"], "jobs": 1}
    model, _ = build_model(tmp_path, table, features, teacher="local", local=settings)
    assert not {"height", "scaled_noise"} & {field.name for field in model.predictors}
    assert "noise" not in [field.name for field in model.fields]
    derived = model.predict_many(TABLE.assign(fever="no")).derived
    assert derived["bmi"] == pytest.approx(BMI.tolist())


def test_evaluate_and_recalibrate_compute_derived_features(tmp_path):
    model, _ = build_model(tmp_path)
    table = simulate_visits(600, seed=3).drop(columns="risk")
    risks = model.predict_many(table.assign(fever="no")).risk
    is_ill = table["ill"] == "yes"
    expected_auc = (risks[is_ill][:, None] > risks[~is_ill]).mean()
    result = evaluate(tmp_path / "model.pcare", table.assign(bmi=20))
    assert result["auc"] == pytest.approx(expected_auc, abs=1e-3)
    table.loc[::3, "ill"] = "no"
    recalibrate(tmp_path / "model.pcare", table, tmp_path / "local.pcare")
    predictions = pocketcare.load(tmp_path / "local.pcare").predict_many(table.assign(fever="no"))
    assert predictions.risk.mean() == pytest.approx((table["ill"] == "yes").mean(), abs=0.02)


def test_collected_table_gives_the_recorded_risks(tmp_path):
    table = TABLE.assign(birth_date=pd.to_datetime(TABLE["birth_date"]), fever="no")
    features = {"birth_date": {"calendar": "ethiopian"}}
    model, _ = build_model(tmp_path, table, features)
    collector = ExportCollector(tmp_path)
    phone = collector.create_phone()
    rows = table[:60].to_dict("records")
    for case, row in enumerate(rows):
        phone.record(model, row, model.predict(row), case=f"C{case}")
        phone.record_outcome(model, f"C{case}", row["ill"])
    phone.export(collector.input_directory)
    collector.collect_exports()
    risks = model.predict_many(collector.read_rows("visits")).risk
    assert sorted(risks) == sorted(model.predict_many(rows).risk)
    result = evaluate(tmp_path / "model.pcare", collector.output_directory / "visits.csv")
    assert result["mean_risk"] == pytest.approx(risks.mean(), abs=1e-4)


def test_manual_example_builds(tmp_path):
    ((_, text),) = read_doc_examples("today", "docs/derived.md")
    spec = make_visit_spec(danger=[]) | tomllib.loads(text)
    model = pocketcare.load(build_test_bundle(tmp_path, spec, TABLE)[0])
    derived = model.predict(TABLE.iloc[0].to_dict() | {"weight": 45, "height": 1.6}).derived
    assert derived["is_underweight"] == "yes"


def test_published_score_reads_derived_features(tmp_path):
    dates = {"birth_date": "2020-01-01", "visit_date": "2020-04-10"}
    score = {
        "risk": "logistic(0.3 * (bmi - 30) + age_days / 1000 + (smoker == 'yes'))",
        "reference": {"bmi": 22, "smoker": "no", **dates},
        "examples": [
            {"answers": {"weight": 120, "height": 2, "smoker": "no", **dates}, "risk": "0.525"}
        ],
    }
    outcome = {"label": "illness", "threshold": 0.4}
    model, _ = build_model(
        tmp_path, None, (), {"report": True}, teacher="score", score=score, outcome=outcome
    )
    row = {"weight": 120, "height": 2, "smoker": "no", "fever": "no", **dates}
    assert model.predict(row).risk == pytest.approx(1 / (1 + np.exp(-0.1)))
    assert model.explain(row).contributions["age_days"] == pytest.approx(0)
    option = model.advise(row).options[0]
    assert list(option.changes) == ["weight"]
    assert option.risk == model.predict(row | option.changes).risk < 0.4
