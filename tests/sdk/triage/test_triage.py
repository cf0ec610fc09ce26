"""Test danger signs, checks, bands and advice limits, from the spec to every output."""

import csv
import io
import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pytest

import pocketcare
from pocketcare import InputError, cli, fhir
from pocketcare.bundle.archive import read_bundle
from pocketcare_export import DataError, SpecError
from pocketcare_export.bundling import signing
from pocketcare_export.spec.schema import parse_spec
from support.clinical_rules import (
    BLEEDING_MESSAGE,
    HIGH_RISK_ROW,
    LOW_RISK_ROW,
    REFER_MESSAGE,
    SWAPPED_MESSAGE,
    make_spec_with_rules,
    make_spec_without_rules,
    simulate_pressure_table,
)
from support.factories import build_test_bundle, make_survival_spec, simulate_survival_patients
from support.released import FIXTURES


def test_danger_sign_overrides_low_risk(model_with_rules):
    low_result = model_with_rules.predict(LOW_RISK_ROW)
    danger_result = model_with_rules.predict(LOW_RISK_ROW | {"bleeding": "Yes"})
    assert (low_result.level, low_result.high, low_result.dangers) == ("low", False, ())
    assert (danger_result.level, danger_result.high, danger_result.dangers, danger_result.band) == (
        "danger",
        True,
        (BLEEDING_MESSAGE,),
        None,
    )
    assert danger_result.risk == low_result.risk
    assert model_with_rules.predict(LOW_RISK_ROW | {"bleeding": "yes"}, language="fr").dangers == (
        "Transférez.",
    )
    for method in (model_with_rules.advise, model_with_rules.treatments):
        result = method(HIGH_RISK_ROW | {"systolic": 200})
        assert (result.status, result.options, result.dangers) == ("refer", (), (REFER_MESSAGE,))


@pytest.mark.parametrize(
    "row",
    [
        {"Systolic": "200"},
        LOW_RISK_ROW | {"systolic": 320},
        LOW_RISK_ROW | {"systolic": 200.5},
        LOW_RISK_ROW | {"systolic": 200, "age": "old"},
        LOW_RISK_ROW | {"systolic": 80, "diastolic": 120},
    ],
)
def test_danger_sign_triggers_on_incomplete_or_invalid_row(model_with_rules, row):
    assert model_with_rules.dangers(row) == (REFER_MESSAGE,)
    with pytest.raises(InputError, match=REFER_MESSAGE) as exc_info:
        model_with_rules.predict(row)
    assert pickle.loads(pickle.dumps(exc_info.value)).dangers == (REFER_MESSAGE,)
    assert model_with_rules.predict_many([row], errors="collect").level.tolist() == ["danger"]


def test_level_is_unsure_when_danger_sign_is_unknown(model_with_rules):
    result = model_with_rules.predict(LOW_RISK_ROW | {"lactate": None})
    assert (result.level, result.high, result.band) == ("unsure", False, None)
    assert [warning[:2] for warning in result.warnings] == [("lactate", "danger_unknown")]
    assert model_with_rules.advise(LOW_RISK_ROW | {"lactate": None}).status == "unsure"
    assert model_with_rules.predict(HIGH_RISK_ROW | {"lactate": None}).level == "high"


def test_rule_evaluates_missing_value_before_imputation(tmp_path):
    spec = make_spec_without_rules(danger=[{"when": "diastolic > 120", "say": REFER_MESSAGE}])
    spec["features"]["diastolic"]["optional"] = True
    model = pocketcare.load(build_test_bundle(tmp_path, spec, simulate_pressure_table(400))[0])
    row = LOW_RISK_ROW | {"diastolic": ""}
    assert model.predict(row).level == model.predict_many(pd.DataFrame([row])).level[0] == "unsure"
    assert model.explain(row).sentences["diastolic"].startswith("Diastolic is blank.")


def test_failed_check_rejects_row_in_every_method(model_with_rules):
    for method in (
        model_with_rules.predict,
        model_with_rules.explain,
        model_with_rules.advise,
        model_with_rules.treatments,
        model_with_rules.cleaned,
    ):
        with pytest.raises(InputError, match=SWAPPED_MESSAGE):
            method(LOW_RISK_ROW | {"systolic": 70})
    with pytest.raises(InputError, match=f"row 1: {SWAPPED_MESSAGE}"):
        model_with_rules.predict_many(pd.DataFrame([LOW_RISK_ROW, LOW_RISK_ROW | {"systolic": 70}]))


def test_build_reports_training_rows_that_fail_check(tmp_path):
    rows = simulate_pressure_table(300)
    rows.loc[7, "diastolic"] = 250
    with pytest.raises(
        DataError, match=r"1 rows fail the check diastolic < systolic, first on row 7"
    ):
        build_test_bundle(tmp_path, make_spec_with_rules(), rows)


def test_non_predictor_field_is_required_but_not_modeled(model_with_rules, rules_bundle_path):
    assert [field.name for field in model_with_rules.fields if not field.predictor] == ["bleeding"]
    assert "bleeding" not in model_with_rules.explain(LOW_RISK_ROW).contributions
    assert {"danger", "checks", "questions", "bands", "treatments"} <= {
        *read_bundle(rules_bundle_path).manifest["requires"]
    }
    with pytest.raises(InputError, match="bleeding is required"):
        model_with_rules.predict(LOW_RISK_ROW | {"bleeding": None})
    assert pocketcare.load(rules_bundle_path, "onnx").predict(LOW_RISK_ROW).risk == pytest.approx(
        model_with_rules.predict(LOW_RISK_ROW).risk, abs=1e-5
    )
    assert set(pocketcare.speed_test(model_with_rules, 0.001)) == {"predict", "explain", "advise"}


def test_batch_triage_matches_row_triage(model_with_rules):
    rng = np.random.default_rng(0)
    rows = simulate_pressure_table(600, seed=3)
    rows["bleeding"] = rng.choice(["no", "yes", "?"], 600, p=[0.9, 0.05, 0.05])
    rows["diastolic"] += rng.choice([0, 45, -40], 600, p=[0.8, 0.1, 0.1])
    for container in (rows, rows.to_dict("records")):
        predictions = model_with_rules.predict_many(container, errors="collect")
        for index, row in enumerate(rows.to_dict("records")):
            try:
                prediction = model_with_rules.predict(row)
                expected = (
                    prediction.level,
                    prediction.high,
                    prediction.dangers,
                    prediction.warnings,
                )
            except InputError as error:
                expected = "danger" if error.dangers else "refused", True, error.dangers, ()
            assert (
                predictions.level[index],
                predictions.high[index],
                predictions.dangers.get(index, ()),
                predictions.warnings.get(index, ()),
            ) == expected
        assert set(predictions.level) == {"danger", "refused", "high", "unsure", "low"}


def test_batch_indexing_matches_row_prediction(model_with_rules):
    rows = simulate_pressure_table(300, seed=5)
    rows["bleeding"] = np.random.default_rng(1).choice(["no", "yes", "?"], 300, p=[0.8, 0.1, 0.1])
    rows.loc[::25, "systolic"] = -1
    predictions = model_with_rules.predict_many(rows, errors="collect")
    for index, row in enumerate(rows.to_dict("records")):
        if index in predictions.errors:
            assert predictions.band[index] is None
            with pytest.raises(InputError, match=f"row {index}"):
                predictions[index]
            continue
        expected = model_with_rules.predict(row)
        actual = predictions[index - len(rows)]
        assert actual.risk == pytest.approx(expected.risk, abs=1e-6)
        assert actual[3:] == expected[3:]
        assert (actual.high, predictions.band[index]) == (expected.high, expected.band)
    assert len(set(predictions.band)) == 3
    assert predictions.errors
    with pytest.raises(IndexError):
        predictions[len(rows)]
    with pytest.raises(TypeError, match="slice"):
        predictions[:2]


@pytest.mark.parametrize("name", ["rules", "survival"])
def test_batch_indexing_gives_interval_and_survival_curve(name):
    model = pocketcare.load(FIXTURES.with_name("format-2") / f"{name}.pcare")
    rows = model.made_up_rows()[:5]
    expected = model.predict(rows[3])
    assert expected.interval or expected.survival
    predictions = model.predict_many(rows)
    lazy_result = predictions[3]
    assert (predictions.interval is None) == (expected.interval is None)
    for actual in (lazy_result, predictions[3]):
        assert actual.interval == pytest.approx(expected.interval, abs=1e-5)
        if expected.survival:
            assert actual.survival.values == pytest.approx(expected.survival.values, abs=1e-5)


def test_band_applies_at_or_above_its_threshold(model_with_rules):
    results = [
        model_with_rules.predict(row | {"bleeding": "no"})
        for row in simulate_pressure_table(200, 4).dropna().to_dict("records")
    ]
    for result in (result for result in results if result.level in ("low", "high")):
        expected = (
            ("raised", "Treat.")
            if result.risk >= 0.3
            else ("moderate", "Review.")
            if result.risk >= 0.1
            else None
        )
        assert result.band == expected
    assert len({result.band for result in results}) == 3


@pytest.mark.parametrize("method", ["best", "pce"])
def test_advice_never_triggers_danger_sign_or_fails_check(model_with_rules, method):
    rows = [
        HIGH_RISK_ROW | {"age": age, "systolic": systolic, "diastolic": diastolic}
        for age in (45, 60)
        for systolic in (140, 150)
        for diastolic in (108, 132)
    ]
    options = [
        (row, option)
        for row in rows
        for option in model_with_rules.advise(row, 5, method, 3, guided=False).options
    ]
    assert any("systolic" in option.changes for _, option in options)
    assert all(
        not model_with_rules.predict(row | option.changes).dangers for row, option in options
    )


def test_advice_moves_toward_safe_range_within_max_move(model_without_rules):
    max_move = model_without_rules.fields[1].max_move
    assert max_move == pytest.approx(simulate_pressure_table(500).systolic.std(), rel=0.15)
    advice = model_without_rules.advise(HIGH_RISK_ROW | {"systolic": 192}, k=5)
    assert advice.status == "partial"
    for option in advice.options:
        assert 192 - max_move <= option.changes["systolic"] < 192 - max_move + 5
        assert (
            option.lines[0]
            == f"Upper pressure down from 192 mmHg to {option.changes['systolic']} mmHg"
        )
        assert len(option.lines) == len(option.changes) + 2
        assert option.lines[-1].startswith("This is a first step.")
    assert [
        [*option.changes]
        for option in model_without_rules.advise(
            HIGH_RISK_ROW | {"systolic": 175}, max_changes=1
        ).options
    ] == [["systolic"]]
    assert all(
        "systolic" not in option.changes
        for option in model_without_rules.advise(
            HIGH_RISK_ROW | {"systolic": 192}, locked="systolic"
        ).options
    )


def test_infinite_max_move_disables_limit(tmp_path):
    spec = make_spec_without_rules()
    spec["features"]["systolic"]["max_move"] = float("inf")
    advice = pocketcare.load(
        build_test_bundle(tmp_path, spec, simulate_pressure_table(500))[0]
    ).advise(HIGH_RISK_ROW | {"systolic": 192})
    assert all(option.changes["systolic"] <= 150 for option in advice.options or [None])


def test_reasons_include_input_values_and_sort_by_magnitude(model_with_rules):
    explanation = model_with_rules.explain(LOW_RISK_ROW)
    assert len(explanation.reasons) == 5
    assert "Smoker: no. This goes with a lower risk." in explanation.reasons
    assert "Upper pressure: 118 mmHg. This goes with a lower risk." in explanation.reasons
    magnitudes = [abs(explanation.contributions[name]) for name in explanation.sentences]
    assert magnitudes == sorted(magnitudes, reverse=True)
    assert (
        model_with_rules.explain(HIGH_RISK_ROW, language="fr").sentences["age"]
        == "Age : 72 ans. Cela est associé à un risque plus élevé."
    )


def test_input_error_uses_localized_field_label(model_with_rules):
    for language, message in (
        ("en", "upper pressure: 20 is outside 50 to 300 mmHg"),
        ("fr", "tension : 20 n'est pas entre 50 et 300 mmHg"),
    ):
        with pytest.raises(InputError) as exc_info:
            model_with_rules.predict(LOW_RISK_ROW | {"systolic": 20}, language=language)
        assert exc_info.value.problems == (("systolic", "out_of_range", message),)


def test_cli_output_includes_danger_signs(rules_bundle_path, tmp_path, capsys):
    rows = [
        LOW_RISK_ROW,
        LOW_RISK_ROW | {"bleeding": "yes"},
        LOW_RISK_ROW | {"bleeding": "yes", "age": ""},
        LOW_RISK_ROW | {"age": ""},
    ]
    pd.DataFrame(rows).to_csv(file := tmp_path / "rows.csv", index=False)
    for command, format_flags in itertools.product(
        ("predict", "explain", "advise", "treatments"), ([], ["--json"], ["--csv"])
    ):
        assert cli.main([command, str(rules_bundle_path), str(file), *format_flags]) == 2
        output = capsys.readouterr().out
        assert output.count(BLEEDING_MESSAGE) >= 2
        if command == "predict" and format_flags:
            records = (
                csv.DictReader(io.StringIO(output))
                if "--csv" in format_flags
                else map(json.loads, output.splitlines())
            )
            assert [record["level"] for record in records] == ["low", "danger", "danger", "refused"]


def test_fhir_journal_and_report_include_danger_signs(
    model_with_rules, rules_bundle_path, tmp_path
):
    row = LOW_RISK_ROW | {"bleeding": "yes"}
    for result in (
        model_with_rules.predict(row),
        model_with_rules.predict_many([row | {"age": ""}], "collect").errors[0],
    ):
        resource = fhir.risk_assessment(model_with_rules, result, "Patient/1")
        assert (
            resource["mitigation"],
            resource["prediction"][0]["qualitativeRisk"]["coding"][0]["code"],
        ) == (BLEEDING_MESSAGE, "high")
    unsure_resource = fhir.risk_assessment(
        model_with_rules, model_with_rules.predict(LOW_RISK_ROW | {"lactate": None}), "Patient/1"
    )
    assert unsure_resource["prediction"][0]["qualitativeRisk"] == {"text": "unsure"}
    signing.generate_key_pair(tmp_path / "j", "journal")
    store = pocketcare.Store(tmp_path / "store.db", (tmp_path / "j.pub").read_text())
    store.record(model_with_rules, row, model_with_rules.predict(row))
    store.record(model_with_rules, {"bleeding": "yes"})
    store.export_journal(tmp_path / "journal")
    complete_entry, incomplete_entry = signing.decrypt_journal(
        tmp_path / "journal", tmp_path / "j.key"
    )
    assert (complete_entry["result"]["level"], incomplete_entry["dangers"]) == (
        "danger",
        [BLEEDING_MESSAGE],
    )
    report_html = rules_bundle_path.with_suffix(".html").read_text(encoding="utf-8")
    assert all(
        text in report_html
        for text in (REFER_MESSAGE, "systolic &gt;= 190", "Less salt; risk ratio 0.95")
    )


@pytest.mark.parametrize(
    ("condition", "column"),
    [
        ("weight < 2500", lambda rows: 3100 - 900 * rows.died + rows.age),
        (
            "weight in ['Low', 'very low']",
            lambda rows: np.where(rows.died, np.where(rows.stage > 1, "low", "very low"), "normal"),
        ),
    ],
)
def test_condition_outcome_matches_class_outcome(tmp_path, model_without_rules, condition, column):
    spec = make_spec_without_rules(
        outcome={"column": "weight", "when": condition, "threshold": 0.3}
    )
    model = pocketcare.load(
        build_test_bundle(
            tmp_path, spec, simulate_pressure_table(500).assign(weight=column).drop(columns="died")
        )[0]
    )
    assert (
        model.predict(HIGH_RISK_ROW).probabilities["yes"]
        == model_without_rules.predict(HIGH_RISK_ROW).risk
    )
    assert model.card["outcome"] == condition


@pytest.mark.parametrize(
    ("time_column", "declared_unit", "expected_unit"),
    [("days", "", "days"), ("fu_months", "", "months"), ("t", "weeks", "weeks"), ("t", "", "")],
)
def test_time_unit_is_declared_or_inferred_from_column_name(
    time_column, declared_unit, expected_unit
):
    outcome = make_survival_spec()["outcome"] | {"time": time_column, "time_unit": declared_unit}
    assert (
        parse_spec(make_survival_spec(outcome=outcome)).outcome.resolved_time_unit == expected_unit
    )


def test_survival_prediction_includes_time_unit(survival_path):
    model = pocketcare.load(survival_path)
    assert (
        model.predict(simulate_survival_patients(1).iloc[0]).survival.unit
        == model.time_unit
        == "days"
    )


@pytest.mark.parametrize(
    ("status", "age"),
    [("in-progress", {"valueInteger": 30}), ("completed", {"valueBoolean": True})],
)
def test_rejected_fhir_response_reports_danger_signs(model_with_rules, status, age):
    items = [
        {"linkId": "bleeding", "answer": [{"valueBoolean": True}]},
        {"linkId": "age", "answer": [age]},
    ]
    with pytest.raises(InputError) as exc_info:
        fhir.answers(
            model_with_rules,
            {"resourceType": "QuestionnaireResponse", "status": status, "item": items},
        )
    assert exc_info.value.dangers == (BLEEDING_MESSAGE,)


@pytest.fixture(scope="module")
def optional_signs_model(tmp_path_factory):
    spec = make_spec_without_rules(
        danger=[
            {"when": "not blank(temp) and temp >= 39.5", "say": "Fever."},
            {"when": "not blank(spo2) and spo2 < 90", "say": "Oxygen."},
            {"when": "bleeding == 'yes'", "say": BLEEDING_MESSAGE},
        ],
        treatments={
            "tablet": {"label": "Tablet", "changes": {"systolic": "systolic - 30"}, "source": "x"}
        },
    )
    optional_feature = {"type": "number", "predictor": False, "optional": True, "range": [25, 100]}
    bleeding_feature = {"type": "category", "values": ["no", "yes"], "predictor": False}
    spec["features"] |= {
        "temp": optional_feature,
        "spo2": optional_feature,
        "bleeding": bleeding_feature,
    }
    return pocketcare.load(
        build_test_bundle(tmp_path_factory.mktemp("signs"), spec, simulate_pressure_table())[0]
    )


@pytest.mark.parametrize(
    ("answer", "sign"),
    [
        *(({key: 41}, "Fever.") for key in ("visit/temp", "temperature", "Temp (C)", "tmp")),
        ({"sp02": 70}, "Oxygen."),
        ({"spo2": "85%"}, "Oxygen."),
        ({"temp": "40,1 °C"}, "Fever."),
        *(({"bleeding": word}, BLEEDING_MESSAGE) for word in (True, 1, "Y", "yess")),
    ],
)
def test_danger_sign_triggers_on_approximate_key_or_value(optional_signs_model, answer, sign):
    explicit_blanks = {"temp": None, "spo2": None, "id": 7, "team": "a"}
    assert optional_signs_model.predict(LOW_RISK_ROW | explicit_blanks).level == "low"
    with pytest.raises(InputError) as exc_info:
        optional_signs_model.predict(LOW_RISK_ROW | answer)
    assert exc_info.value.dangers == optional_signs_model.dangers(LOW_RISK_ROW | answer) == (sign,)
    assert (
        optional_signs_model.predict_many([LOW_RISK_ROW | answer], "collect").level[0] == "danger"
    )


@pytest.mark.parametrize("answer", [{"bleeding": "oui"}, {"temp": "40/41"}])
def test_error_reports_unknown_danger_sign_for_unparsable_value(optional_signs_model, answer):
    with pytest.raises(InputError, match="a danger sign cannot be ruled out without"):
        optional_signs_model.predict(LOW_RISK_ROW | answer)


def test_parse_spec_requires_range_for_non_predictor_number():
    spec = make_spec_without_rules()
    spec["features"]["temp"] = {"type": "number", "predictor": False}
    with pytest.raises(SpecError, match="temp needs a range"):
        parse_spec(spec)


def test_treatment_change_is_clipped_to_safe_range(optional_signs_model):
    for initial_value, expected_values in ((170, [140]), (135, [110]), (105, [])):
        options = optional_signs_model.treatments(
            HIGH_RISK_ROW | {"systolic": initial_value, "diastolic": 70}
        ).options
        assert [option.changes["systolic"] for option in options] == expected_values
