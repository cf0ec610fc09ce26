"""Test the auto teacher and ridge regression against other libraries and brute force."""

import json
import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sksurv.linear_model import CoxPHSurvivalAnalysis

import pocketcare
from examples.simulated_learners import simulate_learners
from pocketcare_export import SpecError
from pocketcare_export.data.churn.activity_dataset import load_activity_dataset
from pocketcare_export.data.table_dataset import load_dataset
from pocketcare_export.findings import Findings
from pocketcare_export.pipelines.init.draft import draft_spec
from pocketcare_export.spec.schema import parse_spec
from pocketcare_export.teachers import registry
from pocketcare_export.teachers.auto.blending import fit_blend
from pocketcare_export.teachers.estimators import cross_validation
from pocketcare_export.teachers.estimators.basis import SplineBasis
from pocketcare_export.teachers.estimators.likelihood import ClassLikelihood
from pocketcare_export.teachers.estimators.regression import tune_ridge_regression
from pocketcare_export.teachers.estimators.tree_grower import (
    BinnedData,
    TreeParams,
    add_leaf_values,
    grow_tree,
)
from support.factories import (
    build_test_bundle,
    declare_classes,
    make_churn_spec,
    make_patient_spec,
    make_survival_spec,
    simulate_patients,
    simulate_survival_patients,
)

NUMERIC_FEATURES = {name: {"type": "number"} for name in "abc"}


def fit_teacher(table, spec_factory=make_patient_spec, seed=0, **overrides):
    spec = parse_spec(declare_classes(spec_factory(**{"teacher": "auto"} | overrides), table))
    cohort = load_dataset(spec, table, None, Findings()).teaching
    return registry.fit_teacher(spec.teacher, cohort, spec.settings, seed), cohort


def simulate_table(score_function, row_count, seed=0):
    """Simulate three numeric features and an outcome with true risk `expit(score_function(table))`."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(row_count, 3)).round(2), columns=[*NUMERIC_FEATURES])
    risk = expit(score_function(table))
    return table.assign(risk=risk, died=1 * (rng.random(row_count) < risk))


def compute_interaction_score(table):
    return table.a * table.b + 0.7 * table.c


def assign_outcome_classes(table, class_count):
    """Assign outcome classes in which young people die, contrary to the declared effect."""
    died = np.where(table.age < 35, 1, table.died * table.stage.clip(1, class_count - 1))
    return table.assign(died=died)


@pytest.mark.parametrize("class_count", [2, 3])
def test_logistic_teacher_matches_sklearn_ridge(class_count):
    features = {name: {"type": "number"} for name in ("age", "systolic", "temperature")}
    table = assign_outcome_classes(simulate_patients(900), class_count)
    teacher, cohort = fit_teacher(
        table, teacher="logistic", logistic={"penalty": 20}, features=features
    )
    x = (cohort.x - cohort.x.mean(0)) / cohort.x.std(0)
    expected = LogisticRegression(C=1 / 20, tol=1e-8).fit(x, cohort.y).predict_proba(x)
    np.testing.assert_allclose(teacher.predict(cohort.x), expected, atol=2e-3)
    np.testing.assert_allclose(
        teacher.exact_model.compute_outputs(cohort.fields, cohort.x), expected, atol=2e-3
    )


def test_survival_regression_matches_sksurv_cox():
    features = {name: {"type": "number"} for name in ("age", "systolic")}
    spec = parse_spec(make_survival_spec(features=features))
    cohort = load_dataset(spec, simulate_survival_patients(3000), None, Findings()).teaching
    fitted_model = tune_ridge_regression(cohort, cross_validation.Folds(cohort, 0), 1.0).fit_model(
        cohort, 0
    )
    cox_model = CoxPHSurvivalAnalysis().fit(cohort.x, cohort.labels)
    expected = [
        curve(cohort.times) for curve in cox_model.predict_survival_function(cohort.x[:100])
    ]
    assert abs(fitted_model.predict(cohort.x[:100]) - expected).mean() < 0.01


@pytest.mark.parametrize(
    ("score_function", "is_additive"),
    [
        (lambda table: table.a - table.b, True),
        (lambda table: abs(table.a) + table.b - 1, True),
        (compute_interaction_score, False),
    ],
)
def test_auto_approximates_true_risk_and_selects_regression_if_additive(
    score_function, is_additive
):
    test_table = simulate_table(score_function, 5000, seed=9)
    selected_models = []
    for seed in range(3):
        teacher, _ = fit_teacher(
            simulate_table(score_function, 1500, seed), features=NUMERIC_FEATURES
        )
        details = json.loads(json.dumps(teacher.details))
        risk = teacher.predict(test_table[[*NUMERIC_FEATURES]].to_numpy())[:, 1]
        assert log_loss(test_table.died, risk) < log_loss(test_table.died, test_table.risk) + 0.025
        assert (teacher.exact_model is None) == (details["model"] == "blend")
        assert sum(details["weights"].values()) == pytest.approx(1)
        assert [*details["log_loss_by_model"]] == ["regression", "boosting", "forest", "blend"]
        selected_models.append(details["model"])
    assert selected_models.count("regression") in ((2, 3) if is_additive else (0,))


@pytest.mark.parametrize(
    ("model", "outcome"),
    [
        *((model, n) for model in ("regression", "boosting") for n in (2, 3)),
        ("regression", "time"),
        ("linear", "time"),
    ],
)
def test_exact_model_matches_teacher_on_synthetic_rows(model, outcome):
    spec_factory = make_survival_spec if outcome == "time" else make_patient_spec
    table = (
        simulate_survival_patients(600)
        if outcome == "time"
        else assign_outcome_classes(simulate_patients(600), outcome)
    )
    teacher, cohort = fit_teacher(table, spec_factory, auto={"models": [model]})
    x = cohort.generate_synthetic_rows(4000, np.random.default_rng(0))
    assert np.isnan(x).any()
    np.testing.assert_allclose(
        teacher.exact_model.compute_outputs(cohort.fields, x), teacher.predict(x), atol=1e-5
    )


@pytest.mark.parametrize("models", [["regression"], ["boosting"], ["forest"], None])
@pytest.mark.parametrize("outcome", [2, 3, "time"])
def test_models_satisfy_monotone_constraints_that_data_contradicts(models, outcome):
    spec_factory = make_survival_spec
    table = simulate_survival_patients(500)
    if outcome != "time":
        spec_factory = make_patient_spec
        table = assign_outcome_classes(simulate_patients(500), outcome)
    table.loc[::9, "age"] = np.nan
    features = make_patient_spec()["features"] | {
        "age": {"type": "number", "effect": "lowers"},
        "smoker": {"type": "category", "values": ["no", "yes"], "effect": "lowers"},
    }
    teacher, cohort = fit_teacher(table, spec_factory, features=features, auto={"models": models})

    def compute_risk_differences(column_index, values):
        x = cohort.x.repeat(len(values), 0)
        x[:, column_index] = np.tile(values, len(cohort))
        return np.diff(cohort.compute_risk(teacher.predict(x)).reshape(len(cohort), -1))

    assert compute_risk_differences(0, range(20, 90, 5)).max() <= 1e-6
    assert compute_risk_differences(4, [0, 1]).max() <= 1e-6
    assert compute_risk_differences(1, range(90, 200, 10)).min() >= -1e-6
    assert compute_risk_differences(1, [110, 170]).mean() > 0.05


@pytest.mark.parametrize("seed", range(3))
def test_leaves_have_ten_people_with_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    person_ids = np.arange(200).repeat(rng.choice([1, 1, 25], 200))
    bins = np.ascontiguousarray(rng.integers(30, size=(4, 200), dtype=np.uint8)[:, person_ids])
    negative_gradients = rng.normal(size=(200, 1))[person_ids]
    row_indexes = np.arange(len(person_ids))
    data = BinnedData(bins, person_ids, np.zeros((4, 1), int))
    tree = grow_tree(
        data,
        row_indexes,
        negative_gradients,
        np.ones_like(negative_gradients),
        TreeParams(10, 4, 0.5),
        seed,
    )
    leaf_values = np.zeros_like(negative_gradients)
    add_leaf_values(tree, bins, leaf_values)
    leaf_groups = pd.DataFrame({"person": person_ids, "pull": negative_gradients[:, 0]}).groupby(
        leaf_values[:, 0]
    )
    assert leaf_groups.ngroups > 8
    assert leaf_groups.person.nunique().min() >= 10
    means = leaf_groups.pull.sum() / (leaf_groups.size() + 0.5)
    np.testing.assert_allclose(means, means.index)


def test_knot_intervals_contain_ten_people():
    table = simulate_table(compute_interaction_score, 70).assign(patient=range(70))
    table = table.loc[table.index.repeat(np.where(table.index % 8, 1, 30))]
    _, cohort = fit_teacher(table, features=NUMERIC_FEATURES, person="patient", teacher="logistic")
    knots = SplineBasis(cohort, is_nonlinear=True).knots
    assert len(knots) == 3
    for column_index, column_knots in knots.items():
        interval_indexes = column_knots[1:-1].searchsorted(cohort.x[:, column_index] + 1e-4)
        assert pd.Series(cohort.person).groupby(interval_indexes).nunique().min() >= 10


def test_auto_does_not_overfit_noise_with_repeated_people():
    table = simulate_table(lambda table: 0 * table.a, 300).assign(patient=range(300))
    teacher, _ = fit_teacher(
        table.loc[table.index.repeat(6)], features=NUMERIC_FEATURES, person="patient"
    )
    assert min(teacher.details["log_loss_by_model"].values()) > 0.675


@pytest.mark.parametrize(("row_count", "low", "high"), [(20, 0.75, 1), (20_000, 0.47, 0.53)])
def test_calibration_shrinks_correction_for_small_samples(row_count, low, high):
    """Calibrate scores whose log-odds are twice the true values."""
    _, cohort = fit_teacher(
        simulate_table(compute_interaction_score, 100),
        features=NUMERIC_FEATURES,
        teacher="logistic",
    )
    table = simulate_table(lambda table: table.a, row_count)
    calibration_cohort = replace(cohort, y=table.died.to_numpy())
    outputs = expit(np.outer(table.a, [-2, 2]))
    assert low < fit_blend(ClassLikelihood(calibration_cohort), [outputs]).weights[0] < high


def test_auto_is_silent_and_deterministic_on_degenerate_sample(capfd):
    """Fit on a sample that lacks one class, one category and all values of one column."""
    _, cohort = fit_teacher(assign_outcome_classes(simulate_patients(400), 3), teacher="logistic")
    sample = cohort.select_rows((cohort.y < 2) & (cohort.x[:, 5] > 0)).draw_bootstrap_sample(
        np.random.default_rng(0)
    )
    sample.x[:, 3] = np.nan
    capfd.readouterr()
    for models in (None, ["regression"], ["boosting"], ["forest"]):
        settings = parse_spec(make_patient_spec(teacher="auto", auto={"models": models})).settings
        first_teacher, second_teacher = (
            registry.fit_teacher("auto", sample, settings, 3) for _ in range(2)
        )
        outputs = first_teacher.predict(cohort.x)
        assert outputs.tobytes() == second_teacher.predict(cohort.x).tobytes()
        assert outputs[:, 2].mean() < 0.02
        np.testing.assert_allclose(first_teacher.refit(sample, 3)(cohort.x), outputs)
        assert first_teacher.refit(cohort, 3)(cohort.x)[:, 2].mean() > 0.05
    assert capfd.readouterr() == ("", "")


def test_auto_tunes_on_sample_and_fits_all_rows_of_large_table(monkeypatch):
    monkeypatch.setattr(cross_validation, "MAX_TUNING_ROWS", 500)
    teacher, cohort = fit_teacher(
        simulate_table(compute_interaction_score, 6000), features=NUMERIC_FEATURES
    )
    assert teacher.details["held_out_rows"] < 1100
    np.testing.assert_array_equal(teacher.predict(cohort.x), teacher.refit(cohort, 0)(cohort.x))


def test_logistic_teacher_fits_high_cardinality_category():
    table = simulate_table(compute_interaction_score, 2500).assign(ward=np.arange(2500) % 60)
    table["died"] = 1 * (np.random.default_rng(1).random(2500) < 0.15 + 0.7 * (table.ward % 2))
    features = {"a": {"type": "number"}, "ward": {"type": "category"}}
    teacher, cohort = fit_teacher(table, features=features, teacher="logistic")
    assert cohort.compute_discrimination(teacher.predict(cohort.x)[:, 1]) > 0.83


def test_auto_includes_sep_for_location_feature():
    table = simulate_table(lambda table: 3 * np.sin(2 * table.a) * np.sin(2 * table.b), 500)
    features = {"home": {"type": "place", "columns": ["a", "b"]}, "c": {"type": "number"}}
    teacher, _ = fit_teacher(table, features=features)
    assert teacher.details["log_loss_by_model"]["sep"] < 0.68
    assert teacher.details["weights"]["sep"] > 0.1


def test_churn_curves_are_non_increasing_and_discriminative():
    spec = parse_spec(make_churn_spec(teacher="auto", actions={}))
    dataset = load_activity_dataset(spec, simulate_learners(120, 150), None, Findings())
    teacher = registry.fit_teacher("auto", dataset.teaching, spec.settings, 0)
    test_cohort = dataset.test
    curves = teacher.predict(test_cohort.x)
    assert np.diff(curves, prepend=1).max() <= 0
    assert test_cohort.compute_discrimination(test_cohort.compute_risk(curves)) > 0.65


@pytest.mark.parametrize(("overrides", "candidate_count"), [({}, 3), ({"form": "trees"}, 1)])
def test_build_defaults_to_auto_teacher(tmp_path, overrides, candidate_count):
    spec = make_patient_spec(features=NUMERIC_FEATURES, **overrides)
    del spec["teacher"]
    path, results = build_test_bundle(
        tmp_path, spec, simulate_table(compute_interaction_score, 1500)
    )
    assert len(results["teacher"]["weights"]) == candidate_count
    assert "exactly, in the trees form" in results["route"]
    high_risk, low_risk = (
        pocketcare.load(path).predict_many({"a": [1.2, -1.2], "b": [1.2] * 2, "c": [0, 0]}).risk
    )
    assert high_risk > low_risk + 0.2


def test_init_drafts_auto_teacher(tmp_path):
    simulate_patients(200).to_csv(tmp_path / "table.csv", index=False)
    assert tomllib.loads(draft_spec(tmp_path / "table.csv", "died"))["teacher"] == "auto"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"teacher": "logistic"}, "auto takes any outcome"),
        ({"teacher": "auto", "auto": {"models": ["forest", "sep"]}}, "cannot have sep"),
    ],
)
def test_spec_rejects_classifiers_for_survival_outcome(overrides, message):
    with pytest.raises(SpecError, match=message):
        parse_spec(make_survival_spec(**overrides))
