import json
from types import SimpleNamespace

import pytest
from fhir.resources.R4B.questionnaireresponse import QuestionnaireResponse
from fhir.resources.R4B.riskassessment import RiskAssessment

from pocketcare import Field, InputError, fhir
from support.released import PERSON

UCUM_SYSTEM = "http://unitsofmeasure.org"


def make_response(**changes):
    answers = {
        "age": {"valueInteger": 70},
        "systolic": {
            "valueQuantity": {"value": 170, "code": "mm[Hg]", "system": "http://unitsofmeasure.org"}
        },
        "temperature": {"valueDecimal": 37.2},
        "lactate": {"valueString": "2,5"},
        "cancer": {"valueCoding": {"code": "373067005", "display": "No"}},
        "stage": {"valueCoding": {"code": "2"}},
        "name": {"valueString": "not asked for"},
    } | changes
    items = [{"linkId": name, "answer": [answer]} for name, answer in answers.items() if answer]
    nested_item = {"linkId": "Smoker", "answer": [{"valueBoolean": True, "item": items[:2]}]}
    return {
        "resourceType": "QuestionnaireResponse",
        "status": "completed",
        "item": [{"linkId": "group", "item": items[2:]}, nested_item],
    }


def test_response_prediction_matches_row_prediction(model):
    QuestionnaireResponse.model_validate(make_response())
    assert model.predict(fhir.answers(model, make_response())) == model.predict(PERSON)


@pytest.mark.parametrize(
    ("resource", "message"),
    [
        (
            make_response(systolic={"valueQuantity": {"value": 22, "unit": "kg"}}),
            "must be in mmHg",
        ),
        (
            make_response(lactate={"valueQuantity": {"value": 2, "comparator": "ad"}}),
            "no comparator other",
        ),
        (make_response(smoker={"valueBoolean": False}), "several answers"),
        (make_response(lactate=None, lactat={"valueDecimal": 2}), "did you mean 'lactate'"),
        (make_response() | {"status": "entered-in-error"}, "not a valid"),
        (make_response() | {"item": [3]}, "not a valid"),
        ({"resourceType": "Patient"}, "not a valid"),
    ],
)
def test_answers_rejects_invalid_response(model, resource, message):
    with pytest.raises(InputError, match=message):
        model.predict(fhir.answers(model, resource))


@pytest.mark.parametrize("row", [PERSON, PERSON | {"age": 35, "systolic": 110, "smoker": "no"}])
def test_risk_assessment_conforms_to_schema(model, row):
    prediction = model.predict(row)
    resource = fhir.risk_assessment(model, prediction, "Patient/1", model.advise(row))
    assessment = RiskAssessment.model_validate_json(json.dumps(resource))
    assert assessment.prediction[0].probabilityDecimal is None
    for bound in (
        assessment.prediction[0].probabilityRange.low,
        assessment.prediction[0].probabilityRange.high,
    ):
        assert (bound.system, bound.code) == (UCUM_SYSTEM, "%")
        assert float(bound.value) / 100 == pytest.approx(prediction.risk, abs=1e-6)
    assert assessment.prediction[0].qualitativeRisk.coding[0].code == (
        "high" if prediction.high else "low"
    )
    assert (assessment.mitigation is None, assessment.note is None) == (
        not prediction.high,
        not prediction.warnings,
    )


def parse_items(fields, items, status="completed"):
    """Return the row that `fhir.answers` parses from `items` for a stub model with `fields`."""
    response_items = [{"linkId": link_id, "answer": answers} for link_id, answers in items.items()]
    resource = {"resourceType": "QuestionnaireResponse", "status": status, "item": response_items}
    return fhir.answers(SimpleNamespace(inputs=fields, dangers=lambda row: ()), resource)


def parse_quantity(unit, /, **quantity):
    field = Field("x", "number", unit=unit)
    return parse_items(
        [field], {"x": [{"valueQuantity": {"value": 60, "system": UCUM_SYSTEM} | quantity}]}
    )


@pytest.mark.parametrize(
    ("unit", "code", "text"),
    [
        ("years", "a", "yr"),
        ("°F", "[degF]", "F"),
        ("C", "Cel", "degrees"),
        ("bpm", "/min", "beats/minute"),
        ("bpm", "{beats}/min", ""),
        ("kg/m²", "kg/m2", ""),
        ("µmol/l", "umol/L", ""),
        ("10^9/L", "10*9/L", ""),
        ("IU/L", "[iU]/L", ""),
        ("score", "{score}", ""),
        ("years", "", "Years"),
    ],
)
def test_answers_matches_unit_by_ucum_code(unit, code, text):
    assert parse_quantity(unit, code=code, unit=text) == {"x": 60}


@pytest.mark.parametrize(
    ("unit", "code"),
    [
        ("mg/dL", "mmol/L"),
        ("mU/L", "MU/L"),
        ("min", "/min"),
        ("m", "mo"),
    ],
)
def test_answers_prefers_ucum_code_over_unit_text(unit, code):
    with pytest.raises(InputError, match="must be in"):
        parse_quantity(unit, code=code, unit=unit)


def test_answers_uses_unit_text_for_non_ucum_system():
    snomed = {"system": "http://snomed.info/sct", "code": "258707000"}
    assert parse_quantity("years", unit="year", **snomed) == {"x": 60}
    assert parse_quantity("years", unit="month", **snomed) == {"x": 5}


@pytest.mark.parametrize(
    ("unit", "quantity", "expected_answer"),
    [
        ("years", {"code": "mo", "unit": "years"}, 5),
        ("°F", {"code": "Cel"}, 140),
        ("°C", {"code": "[degF]", "value": 100.4}, 38),
        ("kg", {"code": "kg", "comparator": "<"}, "<60"),
        ("kg", {"code": "g", "comparator": ">="}, ">=0.06"),
    ],
)
def test_answers_converts_units_and_keeps_bounds(unit, quantity, expected_answer):
    assert parse_quantity(unit, **quantity) == {"x": expected_answer}


@pytest.mark.parametrize("status", ["in-progress", "stopped", "draft"])
def test_answers_rejects_incomplete_response(status):
    assert parse_items([], {}, "amended") == {}
    with pytest.raises(InputError, match="only a completed one"):
        parse_items([], {}, status)


SIGN_FIELDS = [
    Field("signs/fever", "category", "Hot body", values=("0", "1")),
    Field("signs/rash", "category", values=("no", "yes")),
]


def make_coding(code, **extra_fields):
    return {"valueCoding": {"code": code, **extra_fields}}


@pytest.mark.parametrize(
    ("choices", "expected"),
    [
        ([make_coding("fever"), make_coding("cough")], (True, "no")),
        ([make_coding("cough")], (False, "no")),
        ([make_coding("386661006", display="Fever"), make_coding("RASH")], (True, "yes")),
        ([{"valueString": "Hot body"}], (True, "no")),
        ([make_coding("rash", display="Fever")], (False, "yes")),
    ],
)
def test_answers_maps_multi_select_choices_to_fields(choices, expected):
    assert parse_items(SIGN_FIELDS, {"signs": choices}) == dict(
        zip(("signs/fever", "signs/rash"), expected, strict=True)
    )


@pytest.mark.parametrize(
    "items",
    [
        {"signs": [make_coding("386661006", display="Pyrexia")]},
        {"signs": [{"valueString": "fever,cough"}, make_coding("rash")]},
        {"signs": [{"valueString": "Fièvre"}]},
        {"signs": [make_coding("fever")], "signs/fever": [{"valueBoolean": False}]},
        {"signs/fever": [{"valueBoolean": "false"}]},
    ],
)
def test_answers_rejects_ambiguous_multi_select_choice(items):
    with pytest.raises(InputError):
        parse_items(SIGN_FIELDS, items)


def test_answers_parses_booleans_and_empty_multi_select():
    assert parse_items(SIGN_FIELDS, {"signs": []}) == {"signs/fever": None, "signs/rash": None}
    nested_item = {"linkId": "rash", "answer": [{"valueBoolean": True}]}
    assert parse_items(SIGN_FIELDS, {"signs": [{"item": [nested_item]}]}) == {
        "signs/rash": "yes",
        "signs/fever": None,
    }
    letter_field = Field("x", "category", values=("N", "Y"))
    assert parse_items([letter_field], {"x": [{"valueBoolean": False}]}) == {"x": "n"}
    with pytest.raises(InputError, match="takes a number"):
        parse_items([Field("x", "integer", seen=(0, 9))], {"x": [{"valueBoolean": True}]})
