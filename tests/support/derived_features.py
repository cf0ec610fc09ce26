"""A simulated table of clinic visits whose risk depends on derived features, and its spec."""

import numpy as np
import pandas as pd

AGE_DANGER = "A young infant with a fever: refer."
BMI_DANGER = "Severe thinness: refer."


def simulate_visits(row_count=700, seed=0):
    """Return visits with a `risk` that is logistic in the BMI, the age in days and smoking."""
    rng = np.random.default_rng(seed)
    height = rng.normal(1.65, 0.08, row_count).round(2)
    weight = (rng.normal(27, 4, row_count).clip(17, 42) * height**2).round(1)
    age_days = rng.integers(0, 3000, row_count)
    visit_date = np.datetime64("2023-01-01") + rng.integers(0, 700, row_count)
    is_smoker = rng.random(row_count) < 0.4
    log_odds = 0.35 * (weight / height**2 - 28) - (age_days - 1500) / 1200 + is_smoker - 1
    risk = 1 / (1 + np.exp(-log_odds))
    return pd.DataFrame(
        {
            "weight": weight,
            "height": height,
            "birth_date": (visit_date - age_days).astype(str),
            "visit_date": visit_date.astype(str),
            "smoker": np.where(is_smoker, "yes", "no"),
            "ill": np.where(rng.random(row_count) < risk, "yes", "no"),
            "risk": risk,
        }
    )


def make_visit_spec(features=(), **overrides):
    """Return the spec of `simulate_visits`. Each entry of `features` updates one feature's keys."""
    defaults = {
        "bmi": {
            "type": "number",
            "formula": "weight / height ** 2",
            "range": [10, 70],
            "effect": "raises",
        },
        "age_days": {
            "type": "integer",
            "formula": "days_between(birth_date, visit_date)",
            "range": [0, 4000],
        },
        "smoker": {"type": "category", "values": ["no", "yes"], "change": "down"},
        "weight": {
            "type": "number",
            "unit": "kg",
            "predictor": False,
            "range": [20, 200],
            "change": "down",
            "safe": [40, 120],
            "step": 0.5,
        },
        "height": {"type": "number", "unit": "m", "predictor": False, "range": [0, 2.5]},
        "birth_date": {"type": "date", "predictor": False},
        "visit_date": {"type": "date", "predictor": False, "default": "today"},
        "fever": {"type": "category", "values": ["no", "yes"], "predictor": False},
        "is_young": {"type": "category", "formula": "age_days < 60", "predictor": False},
    }
    features = dict(features)
    return {
        "name": "visits",
        "teacher": "logistic",
        "folds": 0,
        "advice": {"refits": 2, "margin": 0.1},
        "outcome": {"column": "ill", "bad": ["yes"], "threshold": 0.4},
        "features": {
            name: defaults.get(name, {}) | features.get(name, {}) for name in defaults | features
        },
        "danger": [
            {"when": "is_young == 'yes' and fever == 'yes'", "say": AGE_DANGER},
            {"when": "bmi < 16", "say": BMI_DANGER},
        ],
        "treatments": {
            "diet": {"label": "Diet", "source": "a trial", "changes": {"weight": "weight - 5"}}
        },
    } | overrides
