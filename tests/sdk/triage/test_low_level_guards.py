"""Test that every input path returns "low" only when the training data supports it."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import pocketcare
from pocketcare import BundleError, InputError, Library, Store, fhir
from pocketcare_export.cli import main
from support.factories import build_test_bundle, copy_bundle_with_version, make_patient_spec

LOW_RISK_ROW = {
    "age": 5,
    "stools": 0,
    "depth": -20,
    "sign": "none",
    "lactate": 1.0,
    "smear": "negative",
}
STOP_VERDICT = {"level": "stop", "findings": []}


def simulate_children(row_count=1500):
    """Simulate informative missingness: only the higher-risk half has the two lab results.

    A model therefore learns that a missing value indicates low risk.
    """
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": rng.integers(0, 60, row_count),
            "stools": rng.geometric(0.3, row_count) - 1,
            "depth": -rng.integers(0, 40, row_count),
            "sign": rng.choice(["none", "cough"], row_count).astype(object),
            "lactate": rng.uniform(0.5, 8, row_count).round(1),
            "smear": rng.choice(["negative", "positive"], row_count).astype(object),
        }
    )
    is_tested = rng.random(row_count) < 0.5
    table["died"] = 1 * (rng.random(row_count) < expit(0.07 * table.age - 5.5 + 2.5 * is_tested))
    table.loc[~is_tested, ["lactate", "smear"]] = None
    table.loc[:3, "sign"] = "convulsions"
    return table


@pytest.fixture(scope="module", params=["logistic", "xgboost"])
def bundle_path(request, cached_builder):
    features = {name: {"type": "integer"} for name in ("age", "stools", "depth")} | {
        "sign": {"type": "category", "values": ["none", "cough", "convulsions", "coma"]},
        "lactate": {"type": "number"},
        "smear": {"type": "category"},
    }
    spec = make_patient_spec(teacher=request.param, features=features)
    spec |= {"xgboost": {"depth": 2, "rounds": 80}} if request.param == "xgboost" else {}
    return cached_builder(f"children-{request.param}", spec, simulate_children())[0]


@pytest.fixture
def model(bundle_path):
    return pocketcare.load(bundle_path)


def get_levels(model, row):
    """Return the set of levels for `row` as a single row, a record batch and a column batch."""
    columns = {name: [value] for name, value in row.items()}
    batch_levels = (model.predict_many(rows).level[0] for rows in ([row], columns))
    return {model.predict(row).level, *batch_levels}


@pytest.mark.parametrize(
    "change", [{"sign": "convulsions"}, {"sign": "coma"}, {"age": -1}, {"stools": -1}, {"depth": 1}]
)
def test_level_is_unsure_for_rare_category_or_unseen_numeric_sign(model, change):
    assert get_levels(model, LOW_RISK_ROW) == {"low"}
    assert get_levels(model, LOW_RISK_ROW | change) == {"unsure"}


def test_level_is_unsure_when_missing_values_mask_high_risk(model):
    masked_count = 0
    for age in range(0, 60, 3):
        incomplete_row = LOW_RISK_ROW | {"age": age, "lactate": None, "smear": None}
        complete_rows = [
            incomplete_row | {"lactate": lactate, "smear": smear}
            for lactate in range(1, 8)
            for smear in ("negative", "positive")
        ]
        is_high = model.predict_many(complete_rows).high
        if is_high.all() and not model.predict(incomplete_row).high:
            masked_count += 1
            assert get_levels(model, incomplete_row) == {"unsure"}
            assert "blank_hides_risk" in [
                warning.code for warning in model.predict(incomplete_row).warnings
            ]
        elif not is_high.any():
            assert get_levels(model, incomplete_row) == {"low"}
    assert masked_count


@pytest.mark.parametrize(("name", "alias"), [("lactate", "lac_mmol"), ("smear", "frottis")])
def test_model_rejects_missing_key_with_unknown_key(model, name, alias):
    partial_row = {key: value for key, value in LOW_RISK_ROW.items() if key != name}
    renamed_row = partial_row | {alias: LOW_RISK_ROW[name]}
    response = {
        "resourceType": "QuestionnaireResponse",
        "status": "completed",
        "item": [
            {"linkId": key, "answer": [{"valueString": str(renamed_row[key])}]}
            for key in renamed_row
        ],
    }
    for call in (
        lambda: model.predict(renamed_row),
        lambda: model.explain(renamed_row),
        lambda: model.advise(renamed_row),
        lambda: model.predict_many([LOW_RISK_ROW, renamed_row]),
        lambda: model.predict_many(pd.DataFrame([renamed_row])),
        lambda: model.predict(fhir.answers(model, response)),
    ):
        with pytest.raises(InputError, match=name):
            call()
    expected = model.predict(partial_row).risk
    assert model.predict(renamed_row | {name: None}).risk == expected
    assert model.predict(fhir.answers(model, response, blank=[name])).risk == expected


def test_stop_verdict_suppresses_low_level_until_signer_overrides(bundle_path, tmp_path):
    path = copy_bundle_with_version(bundle_path, tmp_path, 2, verdict=STOP_VERDICT)
    assert get_levels(pocketcare.load(path), LOW_RISK_ROW) == {"unsure"}
    assert get_levels(pocketcare.load(path), LOW_RISK_ROW | {"age": 59}) == {"high"}
    with pytest.raises(BundleError, match="stop"):
        Library(tmp_path / "open", allow_unsigned=True).install(path)

    assert main(["keygen", str(tmp_path / "key")]) == 0
    assert main(["sign", str(path), "--key", str(tmp_path / "key.key"), "--anyway"]) == 0
    library = Library(tmp_path / "device", [(tmp_path / "key.pub").read_text()])
    assert get_levels(library.load(library.install(path).name), LOW_RISK_ROW) == {"low"}


def test_library_rejects_install_without_trusted_keys_by_default(bundle_path, tmp_path):
    with pytest.raises(BundleError, match="trusted_keys"):
        Library(tmp_path).install(bundle_path)
    assert Library(tmp_path).models() == ()


def test_store_rejects_record_without_journal_key_by_default(model, tmp_path):
    with pytest.raises(InputError, match="journal_key"):
        Store(tmp_path / "store.db").record(model, LOW_RISK_ROW, model.predict(LOW_RISK_ROW))
    store = Store(tmp_path / "store.db", keep_answers=False)
    store.record(model, LOW_RISK_ROW, model.predict(LOW_RISK_ROW))
    store.export_journal(tmp_path / "journal.jsonl")
    assert len((tmp_path / "journal.jsonl").read_text().splitlines()) == 1


@pytest.mark.parametrize("rare_count", [3, 6])
def test_level_is_unsure_for_pooled_other_category(tmp_path, rare_count):
    table = simulate_children()
    table.loc[: 7 * rare_count - 1, "sign"] = [
        f"sign {index // 7}" for index in range(7 * rare_count)
    ]
    features = {"age": {"type": "integer"}, "sign": {"type": "category"}}
    path, _ = build_test_bundle(
        tmp_path, make_patient_spec(teacher="logistic", features=features), table
    )
    assert get_levels(pocketcare.load(path), {"age": 5, "sign": "other"}) == {"unsure"}
