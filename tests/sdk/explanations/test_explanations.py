import itertools
import math

import numpy as np
import pandas as pd
import pytest
import shap
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

import pocketcare
from examples.simulated_learners import simulate_learners
from pocketcare.counterfactuals.analysis import find_counterfactuals
from pocketcare.explanations import explainer
from pocketcare.explanations.gradient_shap import GradientShap
from pocketcare.explanations.tree_lime import TreeLime
from pocketcare_export.bundling.shapley_budget import estimate_permutation_shapley
from support.factories import (
    build_test_bundle,
    copy_bundle_with_version,
    group_events_by_learner,
    make_patient_spec,
    make_random_problem,
    simulate_patients,
)
from support.released import FIXTURES, PERSON


def compute_risks(model, x):
    return model._scorer.head.compute_risk(model._scorer.predict_outputs(x))


def get_contributions(explanation):
    return np.array(list(explanation.contributions.values()))


def compute_exact_shapley(model, row):
    x = np.array(model._encoder.encode_row(row)[0])
    field_count = len(model.fields)
    coalition_masks = np.array(list(itertools.product([False, True], repeat=field_count)))
    column_masks = coalition_masks[:, model._encoder.field_indexes]
    coalition_values = np.mean(
        [
            compute_risks(model, np.where(column_masks, x, background_row))
            for background_row in model._bundle.arrays["background"]
        ],
        0,
    )
    weights = np.array(
        [
            1 / (field_count * math.comb(field_count - 1, min(size, field_count - 1)))
            for size in coalition_masks.sum(1)
        ]
    )
    return np.array(
        [
            weights[~has_field] @ (coalition_values[has_field] - coalition_values[~has_field])
            for has_field in coalition_masks.T
        ]
    )


@pytest.mark.parametrize(
    "teacher",
    [
        XGBClassifier(n_estimators=40, max_depth=5, base_score=0.2),
        LGBMClassifier(n_estimators=30, verbose=-1),
        RandomForestClassifier(40, min_samples_leaf=3, random_state=0),
    ],
    ids=lambda teacher: type(teacher).__name__,
)
def test_tree_shapley_matches_shap_package(tmp_path, teacher):
    table = simulate_patients()
    names = ["age", "systolic", "temperature", "lactate"]
    spec = make_patient_spec(
        features={name: {"type": "number"} for name in names}, allow_small_leaves=True
    )
    model = pocketcare.load(
        build_test_bundle(tmp_path, spec, table, teacher=teacher.fit(table[names], table.died))[0]
    )
    explainer = shap.TreeExplainer(teacher)
    expected = explainer.shap_values(table[names][:40])
    expected = expected[..., 1] if expected.ndim == 3 else expected
    explanations = [model.explain(row) for row in table[:40].to_dict("records")]
    np.testing.assert_allclose(
        [get_contributions(explanation) for explanation in explanations], expected, atol=1e-4
    )
    assert explanations[0].baseline == pytest.approx(
        np.ravel(explainer.expected_value)[-1], abs=1e-4
    )


def test_shapley_values_sum_to_prediction(model):
    for row in simulate_patients(30, seed=6).to_dict("records"):
        explanation = model.explain(row)
        risk = model.predict(row).risk
        expected_score = math.log(risk / (1 - risk)) if explanation.scale == "log-odds" else risk
        assert explanation.score == pytest.approx(expected_score, abs=1e-5)
        assert explanation.baseline + get_contributions(explanation).sum() == pytest.approx(
            explanation.score, abs=1e-9
        )


def test_contribution_sign_follows_adverse_class(tmp_path):
    spec = make_patient_spec(outcome={"column": "died", "bad": [0], "threshold": 0.5})
    del spec["features"]["systolic"]["effect"]
    model = pocketcare.load(build_test_bundle(tmp_path, spec, simulate_patients())[0])
    assert model.explain(PERSON).contributions["systolic"] < 0


@pytest.mark.parametrize(("actionable_count", "max_error"), [(1, 1e-4), (6, 1e-4), (12, 0.05)])
def test_net_shapley_matches_brute_force(actionable_count, max_error):
    model, _, rows = make_random_problem(
        1, "net", feature_count_range=(actionable_count, actionable_count + 1)
    )
    exact_values = np.array([compute_exact_shapley(model, row) for row in rows[:5]])
    estimates = np.array([get_contributions(model.explain(row)) for row in rows[:5]])
    assert np.mean(abs(estimates - exact_values).sum(1) / abs(exact_values).sum(1)) < max_error


@pytest.mark.parametrize("model_kind", ["net", "trees"])
def test_permutation_shapley_matches_brute_force(model_kind):
    model, _, rows = make_random_problem(2, model_kind, feature_count_range=(9, 10))
    exact_values = compute_exact_shapley(model, rows[0])
    estimate = estimate_permutation_shapley(
        model._scorer,
        model._bundle.summaries.background,
        np.array(model._encoder.encode_row(rows[0])[0]),
    )
    assert abs(estimate - exact_values).sum() < 0.02 * abs(exact_values).sum()


@pytest.mark.parametrize("name", ["net", "net-place-classes", "logistic", "survival"])
def test_gradients_match_finite_differences(name):
    model = pocketcare.load(FIXTURES / f"{name}.pcare")
    net = model._scorer.device_model
    head = model._scorer.head
    estimator = GradientShap(net, head, model._bundle.arrays["background"], 2)
    preactivations = net.compute_parts(model._bundle.arrays["marginals"]).sum(1, dtype=float)

    def compute_float64_risks(activations):
        for weights, bias in map(net.mlp.get_layer, range(net.mlp.layer_count)):
            activations = np.maximum(activations, 0) @ weights + bias
        return head.convert_scores_to_risk(activations)

    risks = compute_float64_risks(preactivations)
    np.testing.assert_allclose(
        risks, head.convert_scores_to_risk(net.score_part_sums(preactivations)), atol=1e-5
    )
    perturbations = 1e-6 * np.eye(preactivations.shape[1])
    expected = [
        (compute_float64_risks(preactivations + step) - risks) / 1e-6 for step in perturbations
    ]
    np.testing.assert_allclose(
        estimator._compute_gradients(preactivations), np.transpose(expected), atol=1e-4
    )


def test_gradient_shapley_approximates_reference_for_many_fields(churn_model):
    assert "slope_coalitions" in churn_model._bundle.manifest
    errors = []
    for events in group_events_by_learner(simulate_learners(12, 100, seed=5)).values():
        row = churn_model.features(events, events[-1]["time"])
        explanation = churn_model.explain(row)
        reference_values = estimate_permutation_shapley(
            churn_model._scorer,
            churn_model._bundle.summaries.background,
            np.array([*row.values()]),
        )
        assert explanation.baseline + get_contributions(explanation).sum() == pytest.approx(
            explanation.score
        )
        errors.append(
            abs(get_contributions(explanation) - reference_values).sum()
            / abs(reference_values).sum()
        )
    assert np.mean(errors) < 0.05


def test_multiclass_booster_shapley_uses_background_rows(tmp_path):
    table = simulate_patients().assign(died=lambda rows: rows.died * rows.stage.clip(1, 2))
    spec = make_patient_spec(outcome={"column": "died", "bad": [1, 2], "threshold": 0.3})
    model = pocketcare.load(build_test_bundle(tmp_path, spec, table)[0])
    assert model.explain(PERSON).scale == "probability"
    np.testing.assert_allclose(
        get_contributions(model.explain(PERSON)), compute_exact_shapley(model, PERSON), atol=1e-5
    )


def fit_lime_by_sampling(model, row):
    """Fit LIME's weighted regression on samples; return the weights, then the intercept."""
    rng = np.random.default_rng(0)
    arrays = model._bundle.arrays
    x = np.array(model._encoder.encode_row(row)[0])
    samples = np.stack([rng.choice(column, 200_000) for column in arrays["marginals"].T], 1)
    is_same_bin = np.stack(
        [
            sampled_values == value
            if np.isnan(edges[0])
            else np.isnan(sampled_values)
            if np.isnan(value)
            else (edges.searchsorted(sampled_values) == edges.searchsorted(value))
            & ~np.isnan(sampled_values)
            for sampled_values, value, edges in zip(samples.T, x, arrays["quartiles"], strict=True)
        ],
        1,
    )
    sqrt_weights = np.exp(-(~is_same_bin).sum(1) / (0.75**2 * len(x)) / 4)[:, None]
    return np.linalg.lstsq(
        sqrt_weights * np.c_[is_same_bin, np.ones(len(is_same_bin))],
        sqrt_weights[:, 0] * compute_risks(model, samples),
    )[0]


def test_lime_matches_sampled_weighted_regression(model):
    explanation = model.explain(PERSON, "lime")
    coefficients = fit_lime_by_sampling(model, PERSON)
    np.testing.assert_allclose(
        [*get_contributions(explanation), explanation.baseline], coefficients, atol=0.01
    )


def test_lime_formats_conditions(model):
    conditions = model.explain(PERSON | {"lactate": None, "temperature": None}, "lime").conditions
    upper_quartile = model._bundle.arrays["quartiles"][1, 2]
    assert conditions["systolic"] == f"systolic > {upper_quartile:g} mmHg"
    assert (conditions["smoker"], conditions["lactate"]) == ("smoker = yes", "lactate is blank")


@pytest.mark.parametrize("method", ["shapley", "lime"])
def test_explain_is_deterministic_across_calls_and_loads(bundle_path, model, method):
    expected = model.explain(PERSON, method)
    model.explain(PERSON | {"age": 30}, method)
    assert (
        expected
        == model.explain(PERSON, method)
        == pocketcare.load(bundle_path).explain(PERSON, method)
    )


def test_analyse_matches_published_equations(model):
    x = np.array([model._encoder.encode_row(PERSON)[0]])
    (rows,) = find_counterfactuals(model._scorer, model._bundle.summaries, x, 5, ["cancer"])
    examples = pd.DataFrame([model._encoder.decode_row(row) for row in rows.tolist()])
    assert not model.predict_many(examples).high.any()
    analysis = model.analyse([PERSON])
    get_quartile = model._bundle.arrays["quartiles"][0].searchsorted
    assert analysis.importance["cancer"] == 0
    assert analysis.importance["smoker"] == pytest.approx((examples.smoker != "yes").mean())
    assert analysis.importance["age"] == pytest.approx(
        (abs(get_quartile(examples.age) - get_quartile(70)) > 1).mean()
    )
    assert analysis.value_importance["stage"]["3"] == pytest.approx((examples.stage == "3").mean())
    assert analysis.coefficient["age"] == pytest.approx(np.sign(examples.age - 70).mean())
    assert "not advice" in analysis.note


def test_group_analysis_equals_mean_of_row_analyses(model):
    rows = simulate_patients(40, seed=7).to_dict("records")
    group_analysis = model.analyse(rows)
    row_analyses = [model.analyse([row]) for row in rows]
    expected = np.mean(
        [analysis.coefficient["systolic"] for analysis in row_analyses if analysis.people]
    )
    assert group_analysis.coefficient["systolic"] == pytest.approx(expected)
    assert expected < -0.3


@pytest.mark.parametrize("method", ["shapley", "lime"])
def test_explain_many_matches_explain(model, method):
    rows = simulate_patients(70, seed=8).drop(columns="died")
    rows.loc[3, "age"] = 500
    with pytest.raises(pocketcare.InputError, match="row 3"):
        model.explain_many(rows, method)
    explanations = model.explain_many(rows, method, errors="collect")
    assert (len(explanations), list(explanations.errors)) == (70, [3])
    assert np.isnan(
        [
            explanations.score[3],
            *(contributions[3] for contributions in explanations.contributions.values()),
        ]
    ).all()
    with pytest.raises(pocketcare.InputError, match="age"):
        explanations[3]
    for index, row in rows.drop(3).iterrows():
        expected = model.explain(dict(row), method)
        actual = explanations[index]
        contributions = {name: column[index] for name, column in explanations.contributions.items()}
        assert (
            actual.contributions == contributions == pytest.approx(expected.contributions, abs=1e-5)
        )
        assert (actual.baseline, actual.score) == pytest.approx(
            (expected.baseline, expected.score), abs=1e-5
        )
        for name in ("scale", "conditions", "warnings", "dangers", "sentences"):
            assert getattr(actual, name) == getattr(expected, name)
    assert len(model.explain_many([], method).contributions["age"]) == 0


@pytest.mark.parametrize("changes", [{}, {"lactate": None, "cancer": "yes", "age": 30}])
def test_tree_lime_matches_sampled_regression_for_large_forest(forest_path, monkeypatch, changes):
    monkeypatch.setattr(explainer, "_MAX_SAMPLED_LIME_LEAVES", 0)
    forest_model = pocketcare.load(forest_path, "numpy")
    explanation = forest_model.explain(PERSON | changes, "lime")
    monkeypatch.undo()
    assert isinstance(forest_model._explainer._lime, TreeLime)
    coefficients = fit_lime_by_sampling(pocketcare.load(forest_path), PERSON | changes)
    np.testing.assert_allclose(
        [*get_contributions(explanation), explanation.baseline], coefficients, atol=0.003
    )


def test_tree_lime_weights_value_absent_from_marginals(forest_path, monkeypatch):
    row = PERSON | {"temperature": None}
    expected = pocketcare.load(forest_path).explain(row, "lime")
    monkeypatch.setattr(explainer, "_MAX_SAMPLED_LIME_LEAVES", 0)
    forest_model = pocketcare.load(forest_path, "numpy")
    assert not np.isnan(forest_model._bundle.summaries.marginals[:, 2]).any()
    weights = forest_model.explain(row, "lime").contributions
    assert weights == pytest.approx(expected.contributions, abs=0.01)
    assert weights["temperature"] > 0.02


def test_lime_samples_forest_with_too_many_subsets_for_tree_lime(forest_path, tmp_path):
    """Append zero-valued stumps with one subset each, for which tree LIME would need 78 MiB."""
    stump_count = 40_000
    model = pocketcare.load(forest_path, "numpy")
    arrays = model._bundle.arrays
    stump_indexes = np.arange(stump_count)
    splits = np.zeros((stump_count, 3), int)
    splits[:, 0] = ~(len(arrays["trees.subsets"]) + stump_indexes)
    column_index = [field.name for field in model.fields].index("smoker")
    stump_arrays = {
        "trees.roots": len(arrays["trees.column"]) + 3 * stump_indexes,
        "trees.column": np.tile([column_index, -1, -1], stump_count),
        "trees.children": np.tile([[1, 2], [0, 0], [0, 0]], (stump_count, 1)),
        "trees.split": splits.ravel(),
        "trees.blank_right": np.zeros(3 * stump_count),
        "trees.source": np.zeros(3 * stump_count),
        "trees.cover": np.tile([2, 1, 1], stump_count),
        "trees.subsets": np.zeros((stump_count, np.shape(arrays["trees.subsets"])[1])),
        "trees.values": np.zeros((2 * stump_count, len(arrays["trees.bias"]))),
    }
    forged_arrays = {
        name: np.concatenate([arrays[name], values.astype(np.asarray(arrays[name]).dtype)])
        for name, values in stump_arrays.items()
    }
    forged_path = copy_bundle_with_version(forest_path, tmp_path, 2, forged_arrays)
    forged_model = pocketcare.load(forged_path, "numpy")
    assert not isinstance(forged_model._explainer._lime, TreeLime)
    expected = model.explain(PERSON, "lime").contributions
    assert forged_model.explain(PERSON, "lime").contributions == pytest.approx(expected, abs=1e-6)


@pytest.fixture(scope="module")
def forest_path(tmp_path_factory):
    """Return a forest bundle with categorical subset splits and a rare missing value.

    The missing value is too rare to appear in the marginals.
    """
    table = simulate_patients()
    table.loc[table.index[table.died == 1][:8], "temperature"] = np.nan
    preprocessor = make_column_transformer(
        (OneHotEncoder(), ["smoker", "cancer"]), remainder="passthrough"
    )
    forest = make_pipeline(
        preprocessor, RandomForestClassifier(8, min_samples_leaf=5, random_state=0)
    )
    forest.fit(table.drop(columns="died"), table.died)
    spec = make_patient_spec(advice={"refits": 0, "margin": 0}, allow_small_leaves=True)
    del spec["features"]["systolic"]["effect"]
    return build_test_bundle(tmp_path_factory.mktemp("forest"), spec, table, teacher=forest)[0]


def test_explain_returns_zero_contributions_for_unsplit_trees(tmp_path, monkeypatch):
    table = simulate_patients(300)
    names = ["age", "systolic"]
    spec = make_patient_spec(features={name: {"type": "number"} for name in names})
    forest = RandomForestClassifier(3, min_samples_leaf=300).fit(table[names], table.died)
    path = build_test_bundle(tmp_path, spec, table, teacher=forest)[0]
    monkeypatch.setattr(explainer, "_MAX_SAMPLED_LIME_LEAVES", -1)
    model = pocketcare.load(path, "numpy")
    for method in ("shapley", "lime"):
        explanation = model.explain(PERSON, method)
        assert not get_contributions(explanation).any()
        assert explanation.baseline == pytest.approx(model.predict(PERSON).risk)
