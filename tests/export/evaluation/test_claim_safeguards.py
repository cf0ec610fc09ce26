"""Test that advice, explanations, scores and the report make no unsupported claims."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import pocketcare
from pocketcare_export import CheckError, SpecError, build
from pocketcare_export.spec.schema import parse_spec
from support.factories import build_test_bundle, make_patient_spec, simulate_patients
from support.released import ROOT

SCORE_FEATURES = {
    "pulse": {"type": "integer", "range": [30, 220]},
    "temperature": {"type": "number", "range": [30, 43]},
}


def build_score(directory, points, **score_overrides):
    spec = {
        "name": "score",
        "teacher": "score",
        "outcome": {"label": "death", "threshold": 0.3},
        "features": SCORE_FEATURES,
        "score": {"risk": f"logistic(0.01 * pulse + 0.01 * temperature - 4 + ({points}))"}
        | score_overrides,
    }
    path, metrics = build_test_bundle(directory, spec, None)
    return pocketcare.load(path), metrics


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        ("1 if pulse > 90 else 3 if pulse > 130 else 0", "unreachable"),
        ("1 if temperature < 36 else 2 if temperature <= 35 else 0", "unreachable"),
        ("2 if pulse > 300 else 0", "unreachable"),
        ("(91 <= pulse < 110) + 2 * (pulse > 110)", "gap .* pulse = 110"),
        ("(pulse <= 50) + (91 <= pulse < 110) + 2 * (pulse > 110)", "gap .* pulse = 110"),
        ("(91 <= pulse <= 110) + 2 * (111 <= pulse <= 180)", "gap .* pulse = 181"),
        ("2 * (40 <= pulse <= 50) + 0 * (51 <= pulse <= 90) + (pulse > 90)", "gap .* pulse = 39"),
        ("(38.1 <= temperature <= 39) + 2 * (temperature >= 39.1)", "gap .* temperature = 39.05"),
    ],
)
def test_build_rejects_score_with_unreachable_branch_or_gap(tmp_path, points, cause):
    with pytest.raises(CheckError, match=cause):
        build_score(tmp_path, points)


@pytest.mark.parametrize(
    "points",
    [
        "3 if pulse > 130 else 1 if pulse > 90 else 0",
        "(91 <= pulse <= 110) + 2 * (pulse >= 111)",
        "(91 <= pulse <= 110) + 2 * (pulse >= 111) + (pulse <= 50)",
    ],
)
def test_build_accepts_score_with_implicit_normal_range(tmp_path, points):
    model, _ = build_score(tmp_path, points)
    assert model.predict({"pulse": 70, "temperature": 37}).risk == pytest.approx(expit(-2.93))


@pytest.mark.parametrize("reference", [{}, {"pulse": 70}])
def test_score_has_no_explanations_without_reference_row(tmp_path, reference):
    row = {"pulse": 120, "temperature": 37}
    model, metrics = build_score(tmp_path, "0", reference=reference)
    assert "no_reference" in [finding["code"] for finding in metrics["findings"]]
    assert (model.has_reasons, model.explain(row).sentences) == (False, {})
    model, _ = build_score(tmp_path, "0", reference={"pulse": 70, "temperature": 37})
    assert "goes with a higher risk" in model.explain(row).sentences["pulse"]


@pytest.mark.parametrize("values", [["no", "yes"], ["home", "clinic", "hospital"]])
def test_spec_requires_safe_values_for_actionable_category(values):
    spec = make_patient_spec(
        features={"care": {"type": "category", "values": values, "change": "any"}}
    )
    with pytest.raises(SpecError, match=r"care\.safe"):
        parse_spec(spec)
    spec["features"]["care"]["safe"] = values[1:]
    assert parse_spec(spec).features["care"].safe


@pytest.mark.parametrize(
    ("names", "labels", "has_baseline"),
    [(["wood", "charcoal", "gas"], ["no", "yes"], False), (["fuel_2", "fuel_3"], ["0", "1"], True)],
)
def test_advice_keeps_dummy_columns_exclusive(tmp_path, names, labels, has_baseline):
    rng = np.random.default_rng(0)
    level = rng.integers(0, 3, 600)
    age = rng.integers(20, 80, 600)
    table = pd.DataFrame(np.take(labels, np.eye(3, dtype=int)[level, -len(names) :]), columns=names)
    table["age"] = age
    died = 1 * (rng.random(600) < expit(0.08 * (age - 50) + 1 - level))
    dummy_feature = {"type": "category", "values": labels, "change": "any", "safe": labels}
    features = dict.fromkeys(names, dummy_feature) | {"age": {"type": "integer"}}
    spec = make_patient_spec(teacher="logistic", features=features)
    model = pocketcare.load(build_test_bundle(tmp_path, spec, table.assign(died=died))[0])
    active_counts = {
        sum((row | option.changes)[name] == labels[1] for name in names)
        for row in table.head(150).to_dict("records")
        for option in model.advise(row).options
    }
    assert {1} <= active_counts <= ({0, 1} if has_baseline else {1})


def test_minipiers_covers_all_who_referral_criteria(tmp_path):
    """Check ANC.DT.17: refer at 160/110 mmHg, or at 140/90 with protein 2+ or a pre-eclampsia symptom."""
    build(ROOT / "export/examples/minipiers.toml", None, tmp_path / "model.pcare", report=False)
    model = pocketcare.load(tmp_path / "model.pcare")
    symptoms = ["headache", "chest_pain", "other_symptoms"]
    healthy_row = dict.fromkeys([*symptoms, "bleeding", "fits"], "no") | {
        "multiparous": "yes",
        "weeks": 39,
    }
    for systolic, diastolic, protein, symptom in itertools.product(
        (120, 140, 160), (80, 90, 110), ("under 2+", "2+", "4+"), (None, *symptoms)
    ):
        row = healthy_row | {"systolic": systolic, "diastolic": diastolic, "protein": protein}
        row |= {symptom: "yes"} if symptom else {}
        is_severe = systolic >= 160 or diastolic >= 110
        is_raised = systolic >= 140 or diastolic >= 90
        if is_severe or (is_raised and (symptom or protein != "under 2+")):
            assert model.predict(row).level == "danger", row
    assert (
        model.predict(
            row | healthy_row | {"systolic": 140, "diastolic": 90, "protein": "under 2+"}
        ).level
        == "low"
    )


@pytest.mark.parametrize("condition", ["age > 50 and fits == 'yes'", "age > 80 or fits == 'yes'"])
def test_report_does_not_count_danger_sign_with_absent_column(tmp_path, condition):
    fits_feature = {
        "type": "category",
        "values": ["no", "yes"],
        "predictor": False,
        "optional": True,
    }
    spec = make_patient_spec(
        teacher="logistic",
        features={"age": {"type": "integer"}, "fits": fits_feature},
        danger=[{"when": condition, "say": "Refer now."}],
    )
    path, _ = build_test_bundle(tmp_path, spec, simulate_patients(300), report=True)
    report = path.with_suffix(".html").read_text(encoding="utf-8")
    assert re.search(r"Refer now\.</td>\s*<td[^>]*>cannot be counted without fits<", report)
