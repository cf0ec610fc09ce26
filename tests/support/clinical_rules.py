"""Simulated patients with blood pressures, and specs with and without clinical rules."""

import numpy as np

from support.factories import make_patient_spec, simulate_patients

REFER_MESSAGE = "Refer today."
BLEEDING_MESSAGE = "Refer now."
SWAPPED_MESSAGE = "Are they swapped?"
LOW_RISK_ROW = {
    "age": 34,
    "systolic": 118,
    "diastolic": 76,
    "lactate": 1.5,
    "smoker": "no",
    "bleeding": "no",
}
HIGH_RISK_ROW = LOW_RISK_ROW | {
    "age": 72,
    "systolic": 165,
    "diastolic": 100,
    "lactate": 3.0,
    "smoker": "yes",
}


def simulate_pressure_table(row_count=1200, seed=0):
    rows = simulate_patients(row_count, seed)
    noise = np.random.default_rng(seed).normal(0, 5, row_count)
    return rows.assign(diastolic=(0.55 * rows.systolic + 10 + noise).round().astype(int))


def make_spec_without_rules(**overrides):
    features = {
        name: make_patient_spec()["features"][name] for name in ("age", "systolic", "lactate")
    }
    features["systolic"] |= {"label": "upper pressure", "range": [50, 300]}
    features["diastolic"] = {"type": "integer", "unit": "mmHg"}
    features["smoker"] = {
        "type": "category",
        "values": ["no", "yes"],
        "effect": "raises",
        "change": "down",
    }
    return make_patient_spec(features=features, xgboost={"depth": 2, "rounds": 120}) | overrides


def make_spec_with_rules():
    spec = make_spec_without_rules(
        danger=[
            {
                "when": "systolic >= 190 or (systolic < 135 and diastolic > 105)",
                "say": REFER_MESSAGE,
            },
            {"when": "bleeding == 'yes'", "say": {"en": BLEEDING_MESSAGE, "fr": "Transférez."}},
            {"when": "lactate > 9", "say": "Shock."},
        ],
        checks=[{"require": "diastolic < systolic", "say": SWAPPED_MESSAGE}],
        bands=[
            {"from": 0.3, "label": "raised", "say": "Treat."},
            {"from": 0.1, "label": "moderate", "say": "Review."},
        ],
        treatments={
            "statin": {
                "label": "Statin",
                "when": "age >= 40",
                "risk_ratio": 0.75,
                "source": "a trial",
            },
            "aspirin": {
                "label": "Aspirin",
                "when": "lactate < 5",
                "risk_ratio": 0.9,
                "source": "a trial",
                "excludes": "statin",
            },
            "tablet": {
                "label": "Tablet",
                "changes": {"systolic": "0.8 * systolic"},
                "source": "a guide",
            },
            "salt": {
                "label": "Less salt",
                "risk_ratio": 0.95,
                "acts_on": ["systolic"],
                "source": "a trial",
            },
            "quit": {
                "label": "Quit",
                "when": "smoker == 'yes'",
                "changes": {"smoker": "'no'"},
                "source": "a guide",
            },
        },
        texts={"fr": {"labels": {"systolic": "tension"}, "values": {"bleeding": {"yes": "oui"}}}},
    )
    spec["features"]["bleeding"] = {"type": "category", "values": ["no", "yes"], "predictor": False}
    return spec
