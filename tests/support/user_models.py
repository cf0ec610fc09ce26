"""Run a build only until the user model becomes a teacher, so that tests skip distillation."""

from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from pocketcare.inputs.batches import encode_column
from pocketcare.inputs.fields import FieldEncoder
from pocketcare_export.teachers.user_model.model import UserModel, UserSurvivalModel
from support.factories import build_test_bundle

FEATURE_TYPES = {
    "age": "integer",
    "sbp": "number",
    "hb": "number",
    "ward": "category",
    "drinks": "category",
}
NUMERIC_FEATURES = ["sbp", "hb", "age"]


def simulate_admissions(row_count=500, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "age": rng.integers(25, 85, row_count),
            "sbp": rng.normal(140, 18, row_count).round(1),
            "hb": rng.normal(11, 1.6, row_count).round(2),
            "ward": rng.choice([30, 10, 20], row_count),
            "drinks": rng.choice(["Daily", "Never", "Weekly"], row_count),
        }
    )
    log_odds = 0.04 * (rows.age + rows.sbp - 195) - 0.5 * (rows.hb - 11) + 1.2 * (rows.ward == 20)
    log_odds += 1.0 * (rows.drinks == "Daily") - 0.8 * (rows.drinks == "Never") - 1
    return rows.assign(died=1 * (rng.random(row_count) < expit(log_odds)))


def make_admission_spec(names=FEATURE_TYPES, **overrides):
    features = {name: {"type": FEATURE_TYPES.get(name, "number")} for name in names}
    return {
        "name": "admissions",
        "outcome": {"column": "died", "bad": [1], "threshold": 0.3},
        "features": features | overrides.pop("features", {}),
        "advice": {"refits": 0},
    } | overrides


def write_csv(directory, rows, **options):
    rows.to_csv(path := directory / "rows.csv", index=False, **options)
    return path


@dataclass
class CapturedTeacher(Exception):
    teacher: Any
    cohort: Any
    findings: Any

    def predict_outputs(self, rows):
        """Return the exact conversion's outputs for `rows` if it exists, else the teacher's."""
        x = np.column_stack(
            [encode_column(FieldEncoder(field), rows[field.name]) for field in self.cohort.inputs]
        )
        exact_model = self.teacher.exact_model
        return (
            exact_model.compute_outputs(self.cohort.fields, x)
            if exact_model
            else self.teacher.predict(x)
        )

    def assert_predictions_match(self, rows, expected):
        outputs = self.predict_outputs(rows)
        actual = outputs if np.ndim(expected) == 2 else self.cohort.compute_risk(outputs)
        np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=0)


def capture_teacher(directory, spec, data, model):
    model_class = UserSurvivalModel if "horizon" in spec["outcome"] else UserModel
    make_teacher = model_class.build_teacher

    def raise_captured_teacher(self, dataset, findings):
        raise CapturedTeacher(make_teacher(self, dataset, findings), dataset.teaching, findings)

    with (
        patch.object(model_class, "build_teacher", raise_captured_teacher),
        pytest.raises(CapturedTeacher) as exception_info,
    ):
        build_test_bundle(directory, spec, data, teacher=model)
    return exception_info.value
