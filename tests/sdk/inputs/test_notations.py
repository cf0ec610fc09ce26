"""Tests of units, weeks and days, grades, pairs and tick boxes, in one answer and in a column."""

import numpy as np
import pytest

from pocketcare import Field, InputError
from pocketcare.inputs import FieldEncoder, encode_column

PAIR = {"pair": "bp", "part": 2, "unit": "mmHg"}
GRADES = ("neg", "trace", "+", "++", "+++")


def create_encoder(**attributes):
    field_type = "category" if "values" in attributes else "number"
    return FieldEncoder(Field(**{"name": "x", "type": field_type} | attributes))


@pytest.mark.parametrize(
    ("attributes", "answers", "expected"),
    [
        ({"unit": "°C"}, ["100.4 °F", "100,4F", "100.4 ℉", "38 C", "38°c", "38"], 38),
        ({"unit": "F"}, ["38 °C"], 100.4),
        ({"unit": "kg"}, ["2500 g", "2 500 g", "2500G", "2,5 KG", "2 kg 500 g", "2500 gm"], 2.5),
        ({"unit": "g"}, ["5 lb 8 oz", "5.5 lbs", "88oz"], 2494.758035),
        ({"unit": "g", "type": "integer"}, ["5.5 lb"], 2495),
        ({"unit": "cm"}, ["5 ft 4 in", "1.6256 m"], 162.56),
        ({"unit": "g/dL"}, ["110 g/L", "11 g/dl", "11 g%"], 11),
        ({"unit": "10^9/L"}, ["150000/mm3", "150 x10^3/µL", "150 10^9/L"], 150),
        ({"unit": "mmol/L"}, ["90 µmol/L"], 0.09),
        ({"unit": "%"}, ["95%", "95 %"], 95),
        ({"unit": "years", "type": "integer"}, ["23 months", "1 year 11 months"], 1),
        ({"unit": "days"}, ["34+2", "34 + 2", "34w2d", "34W 2D", "34+2/7", "34 2/7", "३४+२"], 240),
        ({"unit": "weeks"}, ["35+0", "245 days", "35w", "35+0 weeks", "35 weeks 0 days"], 35),
        ({"unit": "weeks", "type": "integer"}, ["34+6"], 34),
        ({}, ["<50", "< 50", "<50,0", "\uff1c50"], "<50"),
        ({"type": "integer", "missing": ("90",)}, ["≥90", ">= 90", "=>90"], ">=90"),
        ({"unit": "kg"}, ["<2500 g"], "<2.5"),
        ({"unit": "weeks"}, ["≤28+0"], "<=28"),
        (PAIR, ["120/80", "120 / 80 mmHg", "120\\80", "80", "-/80"], 80),
        (PAIR, ["120/-", "120/", "n/a"], None),
        ({"values": GRADES}, ["2+", "2 +", "+ +", "++"], "++"),
        ({"values": ("0", "1+", "2+")}, ["+"], "1+"),
        ({"values": ("2+", "++")}, ["++"], "++"),
        ({"values": ("no", "yes"), "blank": "no"}, ["", " ", None, np.nan, "NA", "No"], "no"),
        ({"values": ("no", "yes"), "blank": "no", "missing": ("9",)}, ["9", 9], "9"),
    ],
)
def test_encode_answer_reads_notation(attributes, answers, expected):
    encoder = create_encoder(**attributes)
    values = [encoder.encode_answer(answer) for answer in answers]
    assert list(map(encoder.field.decode_value, values)) == [expected] * len(answers)
    np.testing.assert_array_equal(encode_column(encoder, np.array(answers, object)), values)
    np.testing.assert_array_equal(list(map(encoder.encode_answer_leniently, answers)), values)


@pytest.mark.parametrize(
    ("attributes", "answer", "code"),
    [
        ({"unit": "mg/dL"}, "5 mmol/L", "wrong_unit"),
        ({"unit": "kg"}, "50 cm", "wrong_unit"),
        ({"unit": "g"}, "2,500 g", "ambiguous_number"),
        ({"unit": "kg"}, "3 kg 6.6 lb", "not_a_number"),
        ({"unit": "weeks"}, "34+7", "not_a_number"),
        ({"unit": "years"}, "5+2", "not_a_number"),
        ({}, "34+2", "not_a_number"),
        ({}, "5 lb", "not_a_number"),
        ({}, "120/80", "not_a_number"),
        ({}, "<", "not_a_number"),
        ({}, "5-10", "not_a_number"),
        ({"range": (10, 100)}, "<5", "out_of_range"),
        (PAIR, "120/80/60", "not_a_number"),
        ({"values": GRADES}, "2", "unknown_category"),
    ],
)
def test_encode_answer_rejects_doubtful_notation(attributes, answer, code):
    with pytest.raises(InputError) as error:
        create_encoder(**attributes).encode_answer(answer)
    assert error.value.problems[0].code == code


def test_lenient_encoding_keeps_bound_and_unit():
    encoder = create_encoder(unit="°C", range=(30, 43))
    assert encoder.encode_answer_leniently("113 F") == 45
    assert encoder.encode_answer_leniently("103 F!") == pytest.approx(39.444, abs=1e-3)
    assert encoder.encode_answer_leniently("39 axillary") == 39
    assert encoder.field.decode_value(encoder.encode_answer_leniently("<25")) == "<25"
    assert np.isnan(encoder.encode_answer_leniently("39 kg"))
