"""Test that sampling preserves a rare outcome, and that valid ranges preserve a column's sign."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import pocketcare
from pocketcare_export.data.cohort import Cohort
from pocketcare_export.data.table_dataset import load_dataset
from pocketcare_export.evaluation.baselines import run_regression_baselines
from pocketcare_export.findings import Findings
from pocketcare_export.spec.schema import parse_spec
from pocketcare_export.spec.teachers import LocalSettings
from pocketcare_export.teachers.local import selection
from pocketcare_export.teachers.neural import ensemble
from pocketcare_export.teachers.neural.mlp import fit_mlp
from pocketcare_export.teachers.refitting import BootstrapRefits
from pocketcare_export.teachers.teacher import Teacher
from support.factories import make_patient_spec, simulate_patients


def simulate_large_cohort(row_count, event_count, seed=0):
    """Return a cohort sorted by outcome, in which the first two of three columns are informative."""
    rng = np.random.default_rng(seed)
    y = 1 * (np.arange(row_count) >= row_count - event_count)
    x = rng.normal(size=(row_count, 3)) + np.outer(y, [1.2, 1, 0])
    field = pocketcare.Field(
        "", "number", seen=(-4, 4), range=(-20, 20), resolution=0.01, fallback=0
    )
    fields = tuple(field._replace(name=name) for name in "abc")
    return Cohort(fields, ("0", "1"), (1,), x, y, np.arange(row_count), np.arange(row_count))


@pytest.mark.parametrize(("event_count", "min_class_count"), [(60, 60), (1000, 150), (199_940, 60)])
def test_all_samplers_preserve_rare_outcome(event_count, min_class_count):
    cohort = simulate_large_cohort(200_000, event_count)
    for sample in (
        cohort.sample_rows(5000),
        cohort.limit_rows(5000),
        cohort.sample_enriched_rows(5000),
    ):
        assert np.bincount(sample.y).min() >= min_class_count
    assert cohort.sample_rows(5000).y.mean() == pytest.approx(cohort.y.mean(), rel=0.2)
    assert len(cohort.sample_enriched_rows(5000)) == 5000


def test_common_outcome_does_not_enlarge_sample():
    cohort = simulate_large_cohort(50_000, 10_000)
    assert len(cohort.limit_rows(5000)) == 5000
    np.testing.assert_array_equal(cohort.sample_enriched_rows(5000).x, cohort.sample_rows(5000).x)


def test_local_teacher_selects_informative_features_and_is_calibrated():
    cohort = simulate_large_cohort(200_000, 60)
    test_cohort = simulate_large_cohort(20_000, 1000, seed=1)
    teacher = selection.fit_teacher(
        cohort, LocalSettings(models=["logistic"], repeats=5, jobs=1), 0
    )
    cohort, test_cohort = (rows.select_fields(teacher.features) for rows in (cohort, test_cohort))
    assert roc_auc_score(test_cohort.y, teacher.predict(test_cohort.x)[:, 1]) > 0.84
    assert teacher.predict(cohort.x)[:, 1].sum() == pytest.approx(60, rel=0.1)


def test_refits_and_baseline_preserve_rare_outcome_prevalence():
    cohort = simulate_large_cohort(200_000, 60)
    samples = []
    assert BootstrapRefits(
        Teacher("", expit, lambda rows, _: samples.append(rows) or expit), cohort, 2, 0
    ).tuning_predictors
    assert [rows.y.sum() > 40 and rows.y.mean() < 0.0005 for rows in samples] == [True] * 2
    risk = run_regression_baselines(cohort, cohort)["logistic regression"][:, 1]
    assert risk.sum() == pytest.approx(60, rel=0.05)
    assert roc_auc_score(cohort.y, risk) > 0.8


@pytest.mark.parametrize("event_count", [60, 6000])
def test_network_calibration_sample_contains_rare_outcome(monkeypatch, event_count):
    cohort = simulate_large_cohort(60_000, event_count)
    label_batches = []
    original_calibrate = ensemble.fit_calibration
    monkeypatch.setattr(ensemble, "_train_ensemble_members", lambda *_: None)
    monkeypatch.setattr(
        ensemble,
        "fit_calibration",
        lambda scores, y: label_batches.append(y) or original_calibrate(scores, y),
    )
    fit_mlp(cohort, 0)
    assert label_batches[0].sum() >= 60
    assert label_batches[0].mean() == pytest.approx(event_count / 60_000, rel=0.1)


@pytest.mark.parametrize(
    ("center", "outlier", "feature", "value", "is_rejected"),
    [
        (70, 70, {}, -50, True),
        (70, 0, {}, -0.5, True),
        (-90, -90, {}, 50, True),
        (70, 70, {}, 0, False),
        (70, -3, {"missing": []}, -2, False),
        (15, 15, {}, -20, False),
        (70, 70, {"range": [-60, 200]}, -50, False),
    ],
)
def test_range_rejects_opposite_sign_for_column_far_from_zero(
    center, outlier, feature, value, is_rejected
):
    table = simulate_patients(400).assign(
        weight=np.random.default_rng(0).uniform(-15, 15, 400).round(1) + center
    )
    table.loc[0, "weight"] = outlier
    spec = make_patient_spec(
        features={"weight": {"type": "number", **feature}, "age": {"type": "integer"}}
    )
    low, high = load_dataset(parse_spec(spec), table, None, Findings()).teaching.fields[0].range
    assert (not low <= value <= high) == is_rejected


def test_latitude_range_may_cross_equator():
    rng = np.random.default_rng(0)
    features = {"home": {"type": "place", "columns": ["lat", "lon"]}}
    table = simulate_patients(400).assign(
        lat=rng.uniform(0.5, 1.5, 400), lon=rng.uniform(34, 35, 400)
    )
    dataset = load_dataset(
        parse_spec(make_patient_spec(features=features)), table, None, Findings()
    )
    assert dataset.teaching.inputs[0].range[0] < -1
