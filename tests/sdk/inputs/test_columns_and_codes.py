"""Test category codes, missing-value sentinels, and missing or duplicate columns.

Single-row and batch input must give the same result.
"""

import pickle
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest

import pocketcare
from pocketcare import Field, InputError
from pocketcare.inputs.batches import EncodedBatch
from pocketcare.inputs.rows import RowEncoder
from support.factories import build_test_bundle, make_patient_spec, simulate_patients
from support.released import FIXTURES, PERSON


def encode_in_all_containers(field, answer):
    """Encode `answer` in each container type and assert that the results are equal.

    Return the encoded value, or None if it is rejected.
    """
    reader = RowEncoder((field,), 1)
    results = []
    repeated_answers = [answer] * 600
    for rows in (
        [{"x": answer}],
        {"x": [answer]},
        {"x": np.array(repeated_answers)},
        pd.DataFrame({"x": repeated_answers}),
    ):
        batch = EncodedBatch(reader, rows)
        results.append(None if batch.rejected_mask[0] else str(batch.x[0, 0]))
    assert len(set(results)) == 1
    return results[0] and float(results[0])


@pytest.mark.parametrize("answer", [True, np.True_])
@pytest.mark.parametrize(
    ("field", "expected"),
    [
        (Field("x", "category", values=("1", "2")), None),
        (Field("x", "ordinal", values=("0", "1", "2")), None),
        (Field("x", "integer", unit="days", range=(0, 9), seen=(0, 9)), None),
        (Field("x", "number", unit="kg", range=(0, 9), seen=(0, 9)), None),
        (Field("x", "category", values=("0", "1")), 1),
        (Field("x", "category", values=("true", "false")), 0),
        (Field("x", "integer", range=(0, 1), seen=(0, 1)), 1),
        (Field("x", "number", range=(0, 1), seen=(0, 1)), 1),
    ],
)
def test_boolean_is_accepted_only_by_yes_no_or_unitless_field(field, answer, expected):
    assert encode_in_all_containers(field, answer) == expected
    encoder = RowEncoder((field,), 0)
    is_rejected = expected is None
    for column, expected_mask in (
        ([1, answer], [False, is_rejected]),
        ([answer, 1], [is_rejected, False]),
    ):
        assert EncodedBatch(encoder, {"x": column}).rejected_mask.tolist() == expected_mask


@pytest.mark.parametrize(
    ("high_risk_code", "low_risk_code"),
    [
        ("0389", "389"),
        ("1.10", "1.1"),
        ("250.00", "250"),
        ("1240751000000100001", "1240751000000100002"),
    ],
)
def test_build_keeps_numerically_equal_codes_distinct(tmp_path, high_risk_code, low_risk_code):
    table = simulate_patients(600)
    table["code"] = np.where(
        table.died, high_risk_code, np.where(table.stage > 1, low_risk_code, "V70")
    )
    table.loc[::3, "code"] = table.code[::-3].to_numpy()
    table.to_csv(tmp_path / "table.csv", index=False)
    spec = make_patient_spec(features={"age": {"type": "integer"}, "code": {"type": "category"}})
    model = pocketcare.load(build_test_bundle(tmp_path, spec, tmp_path / "table.csv")[0])
    assert set(model.fields[1].values) == {high_risk_code, low_risk_code, "V70"}
    high_risk, low_risk = model.predict_many(
        {"age": [60, 60], "code": [high_risk_code, low_risk_code]}
    ).risk
    assert high_risk > low_risk + 0.2


@pytest.mark.parametrize(
    ("values", "answer", "code"),
    [
        (("01", "02"), 2, 1),
        (("1", "2"), "02", 1),
        (("1", "2"), 2.0, 1),
        (("0.5", "1.5"), "1,50", 1),
        (("0389", "389"), 389, 1),
        (("389", "V70"), "0389", None),
        (("01", "001"), 1, None),
        (("1240751000000100001", "1240751000000100002"), 1240751000000100002, 1),
        (("1240751000000100", "V70"), "1240751000000104", None),
    ],
)
def test_reformatted_code_matches_only_when_unambiguous(values, answer, code):
    assert encode_in_all_containers(Field("x", "category", values=values), answer) == code


@pytest.mark.parametrize("kind", ["number", "integer"])
@pytest.mark.parametrize("answer", [999, 999.0, " 999,0", 99, "99", -9, "---", "unk"])
def test_declared_sentinel_is_missing_regardless_of_range(kind, answer):
    sentinels = ("999", "99", "-9", "---", "UNK")
    field = Field("x", kind, optional=True, range=(0, 300), seen=(80, 200), missing=sentinels)
    assert np.isnan(encode_in_all_containers(field, answer))
    assert encode_in_all_containers(field, 100) == 100
    assert encode_in_all_containers(field._replace(optional=False), answer) is None


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("\u0661\u0661\u066b\u0665", 11.5),
        ("\u06f1\u066b\u06f2\u06f5\u06f0", 1.25),
        ("\u0661\u066c\u0662\u0665\u0660", 1250),
    ],
)
def test_encode_parses_arabic_separators(text, number):
    assert encode_in_all_containers(Field("x", "number"), text) == number


@pytest.mark.parametrize("to_container", [lambda rows: rows, lambda rows: rows.to_dict("list")])
@pytest.mark.parametrize("new_name", ["lac", "lactates", None])
def test_predict_many_rejects_missing_optional_column_unless_blank(model, to_container, new_name):
    table = simulate_patients(20)
    rows = to_container(
        table.rename(columns={"lactate": new_name}) if new_name else table.drop(columns="lactate")
    )
    with pytest.raises(InputError, match="lactate"):
        model.predict_many(rows, errors="collect")
    expected = model.predict_many(table.assign(lactate=np.nan)).risk
    np.testing.assert_array_equal(model.predict_many(rows, blank="Lactate").risk, expected)


def test_predict_many_rejects_required_column_in_blank(model):
    with pytest.raises(InputError, match="no column 'age'"):
        model.predict_many(
            simulate_patients(5).drop(columns="age"), errors="collect", blank=["age"]
        )


@pytest.mark.parametrize(
    ("key", "equal_value", "conflicting_value"),
    [("Age", "70", 30), (" smoker", "YES", "no"), ("LACTATE", "2,5", None)],
)
def test_predict_rejects_conflicting_duplicate_keys(model, key, equal_value, conflicting_value):
    expected = model.predict(PERSON | {"note": ""}).risk
    assert model.predict(PERSON | {key: equal_value}).risk == expected
    assert model.predict_many(pd.DataFrame([PERSON | {key: equal_value}])).risk == pytest.approx(
        [expected]
    )
    for predict in (model.predict, lambda row: model.predict_many(pd.DataFrame([row]))):
        with pytest.raises(InputError, match="both stand for"):
            predict(PERSON | {key: conflicting_value})


@pytest.mark.parametrize("to_container", [list, pd.DataFrame])
@pytest.mark.parametrize(
    "invalid_values", [{"systolic": "185/110"}, {"age": None}, {"smoker": "maybe"}]
)
def test_predict_many_flags_rejected_row_as_high(model, to_container, invalid_values):
    low_risk_row = PERSON | {"age": 30, "systolic": 110, "smoker": "no"}
    predictions = model.predict_many(
        to_container([low_risk_row, low_risk_row | invalid_values]), errors="collect"
    )
    assert (predictions.high.tolist(), list(predictions.errors)) == ([False, True], [1])


def test_predict_many_formats_only_first_error_when_raising(model, monkeypatch):
    calls = []
    original_read = RowEncoder.list_problems
    monkeypatch.setattr(
        RowEncoder, "list_problems", lambda self, row: calls.append(1) or original_read(self, row)
    )
    with pytest.raises(InputError, match="row 0"):
        model.predict_many(simulate_patients(500).assign(systolic="140/90"))
    assert len(calls) == 1


def test_feature_warnings_are_preserved_in_data_frame():
    model = pocketcare.load(FIXTURES / "churn.pcare")
    histories = [[], [{"time": "2025-01-01"}], [{"time": "2025-05-31"}]]
    rows = [model.features(events, "2025-06-01") for events in histories]
    expected = {index: model.predict(row).warnings for index, row in enumerate(rows[:2])}
    assert [warnings[0].code for warnings in expected.values()] == ["no_history", "already_churned"]
    for container in (rows, pd.DataFrame(rows), pd.DataFrame(rows).to_dict("list")):
        assert model.predict_many(container).warnings == expected


@pytest.mark.parametrize("backend", ["auto", "onnx"])
def test_model_is_picklable_after_use(trees_path, backend):
    model = pocketcare.load(trees_path, backend)
    advice = model.advise(PERSON)
    assert pickle.loads(pickle.dumps(model)).backend == model.backend
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert pool.submit(model.advise, PERSON).result() == advice


def test_advise_accepts_none_and_rejects_other_types_for_locked(model):
    assert model.advise(PERSON, locked=None) == model.advise(PERSON)
    for locked in (3, [None], [["age"]]):
        with pytest.raises(InputError, match="list of names"):
            model.advise(PERSON, locked=locked)
