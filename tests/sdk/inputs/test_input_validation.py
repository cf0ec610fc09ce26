import math
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pocketcare import Field, InputError
from pocketcare.inputs.parsing import (
    AmbiguousNumberError,
    normalize_category,
    normalize_text,
    parse_number,
)
from pocketcare.inputs.rows import RowEncoder
from support.factories import simulate_patients
from support.released import PERSON


def get_problem_codes(model, row):
    with pytest.raises(InputError) as exc_info:
        model.predict(row)
    return [(problem.field, problem.code) for problem in exc_info.value.problems]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("37,5", 37.5),
        ("1.250", 1.25),
        ("0,250", 0.25),
        ("1,250.5", 1250.5),
        ("1.250,5", 1250.5),
        ("1 250", 1250),
        ("1,250,000", 1_250_000),
        ("\u22123,5", -3.5),
        ("\uff13\uff17\uff0e\uff12", 37.2),
        ("\u200e37", 37),
        ("1250,125", 1250.125),
        ("\u0663\u0667", 37),
    ],
)
def test_number_parser_accepts_locale_formats(text, expected):
    assert parse_number(normalize_text(text)) == expected


@pytest.mark.parametrize("text", ["1_000", "inf", "1,2,3", "12 kg", "1e999", "1.2.3", "10\u00b2"])
def test_number_parser_rejects_invalid_text(text):
    with pytest.raises(ValueError, match=r"."):
        parse_number(normalize_text(text))


def test_number_parser_rejects_ambiguous_comma(model):
    with pytest.raises(AmbiguousNumberError):
        parse_number("1,250")
    assert get_problem_codes(model, PERSON | {"lactate": "1,250"}) == [
        ("lactate", "ambiguous_number")
    ]


def test_predict_normalizes_keys_and_values(model):
    raw_row = {
        " Age": "70",
        "SYSTOLIC": np.int64(170),
        "temperature": "37,2",
        "lactate": np.float32(2.5),
        "smoker": " Yes ",
        "cancer": "NO",
        "stage": "2.0",
        "notes": "ignored",
    }
    assert model.predict(raw_row) == model.predict(PERSON)


@pytest.mark.parametrize(
    ("input_text", "expected"),
    [
        ("N\u2019Djamena", "n'djamena"),
        ("18\u201324", "18-24"),
        ("\uff4e\uff4f", "no"),
        ("No.", "no"),
    ],
)
def test_category_key_normalizes_typographic_variants(input_text, expected):
    assert normalize_category(input_text) == expected


@pytest.mark.parametrize("sentinel", ["N.A.", "Missing", "unknown"])
def test_predict_treats_sentinel_text_as_missing_number(model, sentinel):
    assert model.predict(PERSON | {"lactate": sentinel}) == model.predict(
        PERSON | {"lactate": None}
    )


def test_predict_treats_numeric_and_text_category_codes_equally(model):
    risks = {model.predict(PERSON | {"stage": stage}).risk for stage in (1, 1.0, "1", " 1.0")}
    assert len(risks) == 1


def test_predict_matches_categories_case_insensitively(model):
    risks = [
        model.predict(PERSON | {"cancer": label}).risk
        for label in ("Metastatic", "metastatic", "no")
    ]
    assert risks[0] == risks[1] > risks[2]


@pytest.mark.parametrize(
    ("name", "value"), [("temperature", 98.6), ("age", 999), ("age", math.inf)]
)
def test_predict_rejects_out_of_range_value(model, name, value):
    assert get_problem_codes(model, PERSON | {name: value}) == [(name, "out_of_range")]


def test_predict_rejects_unknown_category_with_suggestion(model):
    with pytest.raises(InputError, match="did you mean 'metastatic'"):
        model.predict(PERSON | {"cancer": "metastatik"})


def test_predict_warns_outside_training_range(model):
    assert model.predict(PERSON).warnings == ()
    (warning,) = model.predict(PERSON | {"age": 105}).warnings
    assert (warning.field, warning.code) == ("age", "outside_seen_range")


@pytest.mark.parametrize("missing_value", [None, math.nan, "", " NA ", "n/a", pd.NA])
def test_predict_does_not_warn_for_missing_value_seen_in_training(model, missing_value):
    expected = model.predict({key: value for key, value in PERSON.items() if key != "lactate"})
    assert model.predict(PERSON | {"lactate": missing_value}) == expected
    assert expected.warnings == ()


def test_predict_imputes_and_warns_for_missing_value_unseen_in_training(model):
    result = model.predict(PERSON | {"temperature": None})
    assert [warning.code for warning in result.warnings] == ["blank_fallback"]
    fallback = model.fields[2].fallback
    assert fallback == pytest.approx(simulate_patients().temperature.median(), abs=0.11)
    assert result.risk == model.predict(PERSON | {"temperature": fallback}).risk


def test_input_error_lists_every_problem(model):
    row = PERSON | {"age": None, "systolic": 120.5, "smoker": "maybe", "lactat": 2}
    del row["lactate"]
    assert set(get_problem_codes(model, row)) == {
        ("age", "required"),
        ("systolic", "not_an_integer"),
        ("smoker", "unknown_category"),
        ("lactate", "misspelt_key"),
    }


def test_input_error_is_picklable(model):
    error = model.predict_many([{}], errors="collect").errors[0]
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_declared_category_takes_precedence_over_sentinel():
    reader = RowEncoder((Field("region", "category", optional=True, values=("NA", "EU")),), 1)
    assert reader.encode_row({"region": "na"})[0] == [0]
    assert math.isnan(reader.encode_row({"region": math.nan})[0][0])


def test_row_reader_rejects_too_many_missing_values():
    reader = RowEncoder(tuple(Field(name, "number", optional=True) for name in "abcd"), 2)
    assert reader.encode_row({"a": 1, "b": 2})[0][:2] == [1, 2]
    with pytest.raises(InputError, match="3 answers are blank"):
        reader.encode_row({"a": 1})


def test_predict_many_matches_predict_for_every_container(model):
    table = simulate_patients(3000, seed=1)
    row_predictions = [model.predict(row) for row in table.to_dict("records")]
    containers = (
        table,
        table.to_dict("list"),
        table.to_dict("records"),
        table.astype(str),
        table.convert_dtypes(),
    )
    for rows in containers:
        result = model.predict_many(rows)
        np.testing.assert_allclose(
            result.risk, [prediction.risk for prediction in row_predictions], atol=2e-6
        )
        assert result.warnings == {
            i: prediction.warnings
            for i, prediction in enumerate(row_predictions)
            if prediction.warnings
        }


def test_predict_many_encodes_rare_value_late_in_column(model):
    table = pd.DataFrame([PERSON] * 2000)
    table.loc[1500, "cancer"] = "Metastatic"
    table.loc[1600, "cancer"] = "unheard of"
    result = model.predict_many(table, errors="collect")
    assert result.risk[1500] > result.risk[0]
    assert list(result.errors) == [1600]


ANSWER_STRATEGY = st.one_of(
    st.none(),
    st.booleans(),
    st.floats(),
    st.integers(-5, 200),
    st.integers(),
    st.text(max_size=6),
    st.sampled_from(["yes", "NO", "37,5", "1,250", "NA", "2", [1], {"a": 1}]),
)


@given(
    st.lists(
        st.dictionaries(st.sampled_from(list(PERSON)), ANSWER_STRATEGY, max_size=2),
        min_size=1,
        max_size=5,
    )
)
def test_column_validation_matches_row_validation(model, edits):
    rows = [PERSON | edit for edit in edits]
    batch = model.predict_many(
        {name: [row[name] for row in rows] for name in PERSON}, errors="collect"
    )
    for index, row in enumerate(rows):
        if index in batch.errors:
            assert get_problem_codes(model, row) == [
                problem[:2] for problem in batch.errors[index].problems
            ]
            assert np.isnan(batch.risk[index])
        else:
            assert batch.risk[index] == pytest.approx(model.predict(row).risk, abs=1e-9)


def test_predict_many_error_includes_row_index(model):
    with pytest.raises(InputError, match="row 1: age"):
        model.predict_many([PERSON, PERSON | {"age": 999}])


def test_predict_many_rejects_misspelled_column(model):
    with pytest.raises(InputError, match="did you mean 'lactate'"):
        model.predict_many(simulate_patients(5).rename(columns={"lactate": "lactat"}))


def test_predict_many_returns_empty_result_for_empty_input(model):
    assert len(model.predict_many([])) == len(model.predict_many(simulate_patients(5)[:0])) == 0


@pytest.mark.parametrize(
    "rows", [PERSON, "rows.csv", 3, {"age": [1], "stage": [1, 2]}, [[70, 170]]]
)
def test_predict_many_rejects_non_batch_input(model, rows):
    with pytest.raises(InputError):
        model.predict_many(rows)
