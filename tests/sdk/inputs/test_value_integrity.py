"""Test that neither the container format nor fuzzy matching changes a value's meaning."""

import json
import zipfile
from types import SimpleNamespace

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pytest

import pocketcare
from pocketcare import Field, InputError, fhir
from pocketcare.cli import main
from pocketcare.inputs.fields import FieldEncoder

SPEC = {
    "name": "fever",
    "teacher": "score",
    "outcome": {"label": "admission", "threshold": 0.3},
    "score": {"risk": "logistic(-3 + 0.001 * pulse + 4 * (temperature >= 37.8))"},
    "features": {
        "pulse": {"type": "integer", "range": [30, 220]},
        "temperature": {"type": "number", "range": [30, 43], "unit": "Cel"},
        "haemoglobin": {"type": "number", "range": [2, 20], "predictor": False, "optional": True},
        "signs/drinking": {
            "type": "category",
            "values": [0, 1],
            "predictor": False,
            "optional": True,
        },
    },
    "danger": [
        {"when": "haemoglobin <= 6.9", "say": "Refer for anaemia."},
        {"when": "field('signs/drinking') == '0'", "say": "Refer for dehydration."},
    ],
}
LOW_RISK_ROW = {"pulse": 80, "temperature": 37.0, "haemoglobin": 12.0, "signs/drinking": 1}


@pytest.fixture(scope="module")
def bundle_path(cached_builder):
    return cached_builder("fever", SPEC, None)[0]


@pytest.fixture
def file_predictor(bundle_path, capsys):
    """Return a function that runs `predict` on a file and returns its levels and output.

    A rejected row's level is "refused".
    """

    def predict_levels(path):
        main(["predict", str(bundle_path), str(path), "--json"])
        output, stderr = capsys.readouterr()
        results = map(json.loads, output.splitlines())
        return [result.get("level") or "refused" for result in results], output + stderr

    return predict_levels


@pytest.mark.parametrize(
    ("input_text", "values"),
    [
        ("abnormal", ("normal", "severe")),
        ("afebrile", ("febrile", "cold")),
        ("unconscious", ("conscious", "drowsy")),
        ("not breathing", ("breathing", "gasping")),
        ("non-reactive", ("reactive", "invalid")),
        ("4+", ("+", "++", "+++")),
        ("stage iii", ("stage i", "stage ii")),
        ("grade 4", ("grade 1", "grade 2")),
        ("macrocytic", ("microcytic", "normocytic")),
        ("hypertensive", ("hypotensive", "normotensive")),
    ],
)
def test_encode_rejects_distinct_category_without_suggestion(input_text, values):
    with pytest.raises(InputError) as exc_info:
        FieldEncoder(Field("x", "category", values=values)).encode_answer(input_text)
    assert "did you mean" not in str(exc_info.value)


@pytest.mark.parametrize("input_text", ["sevre", "sevree", "severee", "sevare"])
def test_encode_rejects_typo_with_suggestion(input_text):
    with pytest.raises(InputError, match="did you mean 'severe'"):
        FieldEncoder(Field("x", "category", values=("mild", "severe"))).encode_answer(input_text)


def test_encode_rejects_boolean_for_codes_1_and_2():
    with pytest.raises(InputError):
        FieldEncoder(Field("x", "category", values=("1", "2"))).encode_answer(True)


@pytest.mark.parametrize(
    "label", ["not drinking", "unable drinking", "stopped drinking", "drinking poorly"]
)
def test_predict_rejects_choice_with_qualifier(file_predictor, tmp_path, label):
    rows = [f"80,37,12,{signs}" for signs in ("drinking", "fever", label)]
    (path := tmp_path / "rows.csv").write_text(
        "\n".join(["pulse,temperature,haemoglobin,signs", *rows])
    )
    assert file_predictor(path)[0] == ["low", "danger", "refused"]


@pytest.mark.parametrize(
    ("change", "level"), [({"temperature": 37.8}, "high"), ({"haemoglobin": 6.9}, "danger")]
)
def test_float32_input_preserves_boundary_value(
    bundle_path, file_predictor, tmp_path, change, level
):
    table = pd.DataFrame([LOW_RISK_ROW | change]).astype(dict.fromkeys(change, np.float32))
    assert table[list(change)].to_numpy(float).item() != next(iter(change.values()))
    duckdb.from_df(table).write_parquet(str(path := tmp_path / "rows.parquet"))
    assert file_predictor(path)[0] == [level]
    assert list(pocketcare.load(bundle_path).predict_many(table).level) == [level]


@pytest.mark.parametrize("formula", ["=69/10", "=A2/20"])
def test_predict_rejects_formula_without_cached_value(file_predictor, tmp_path, formula):
    workbook = openpyxl.Workbook()
    for row in (
        LOW_RISK_ROW.keys(),
        (LOW_RISK_ROW | {"haemoglobin": formula}).values(),
        LOW_RISK_ROW.values(),
    ):
        workbook.active.append(list(row))
    workbook.save(path := tmp_path / "rows.xlsx")
    levels, output = file_predictor(path)
    assert levels == ["refused", "low"]
    assert "formula" in output


@pytest.mark.parametrize("member", ["xl/sharedStrings.xml", "xl/worksheets/sheet1.xml"])
def test_predict_rejects_workbook_with_oversized_cell(file_predictor, tmp_path, member):
    with zipfile.ZipFile(path := tmp_path / "rows.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(member, f"<t>{'x' * 3_000_000}</t>")
    assert "a cell of over 1 MB" in file_predictor(path)[1]


def test_json_lines_rejects_renamed_key_and_accepts_omitted_key(file_predictor, tmp_path):
    partial_row = {key: value for key, value in LOW_RISK_ROW.items() if key != "haemoglobin"}
    rows = [row | {"id": 1} for row in (LOW_RISK_ROW, partial_row, partial_row | {"hb": 5})]
    rows.append(rows[-1] | {"signs/drinking": 0})
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    levels, output = file_predictor(path)
    assert levels == ["low", "unsure", "refused", "danger"]
    assert "'hb'" in output


def make_response(answer, **group_fields):
    item = {"linkId": "x", "answer": [answer]}
    group = {"linkId": "group", "item": [item]} | group_fields
    return {"resourceType": "QuestionnaireResponse", "status": "completed", "item": [group]}


@pytest.mark.parametrize("unit", ["[degF]", "mmol/L"])
def test_fhir_rejects_undeclared_unit(unit):
    model = SimpleNamespace(inputs=[Field("x", "number")], dangers=lambda row: ())
    with pytest.raises(InputError, match="declares no unit"):
        fhir.answers(model, make_response({"valueQuantity": {"value": 5, "code": unit}}))
    assert fhir.answers(model, make_response({"valueQuantity": {"value": 5, "code": "1"}})) == {
        "x": 5
    }


def test_fhir_rejects_modifier_extension_and_implicit_rules():
    model = SimpleNamespace(inputs=[Field("x", "number")], dangers=lambda row: ())
    for response in (
        make_response({"valueDecimal": 5}, modifierExtension=[{"url": "urn:example:negated"}]),
        make_response({"valueDecimal": 5}) | {"implicitRules": "urn:example:rules"},
    ):
        with pytest.raises(InputError, match="modifier"):
            fhir.answers(model, response)


def test_numeric_field_rejects_coding_and_boolean():
    field = Field("x", "number", unit="g/dL")
    model = SimpleNamespace(inputs=[field], dangers=lambda row: ())
    with pytest.raises(InputError, match="not a code"):
        fhir.answers(model, make_response({"valueCoding": {"code": "12", "display": "Not done"}}))
    with pytest.raises(InputError, match="number"):
        FieldEncoder(field).encode_answer(True)
