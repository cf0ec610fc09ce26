import math

import numpy as np
import pytest
from lifelines import CoxPHFitter
from lifelines.statistics import logrank_test
from scipy.stats import false_discovery_control, norm
from sklearn.base import clone
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import brier_score, concordance_index_censored
from sksurv.nonparametric import kaplan_meier_estimator, nelson_aalen_estimator
from sksurv.util import Surv

import pocketcare
from pocketcare.inference.backends import BACKENDS
from pocketcare_export import ExportError
from pocketcare_export.survival import ConditionalSurvivalForest
from pocketcare_export.survival.follow_up import FollowUp
from pocketcare_export.survival.maxstat import (
    compute_logrank_scores,
    compute_min_adjusted_p_value,
    find_best_split,
)
from pocketcare_export.survival.metrics import compute_brier_scores, compute_concordance_index
from support.factories import build_test_bundle, make_survival_spec, simulate_survival_patients
from support.released import PERSON


def simulate_survival_data(seed, row_count=120, has_ties=False):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 4)).round(1)
    time = rng.exponential(10 * np.exp(-x[:, 0] * rng.uniform(0, 1)))
    return x, rng.random(row_count) < 0.7, np.ceil(time) if has_ties else time


def compute_reference_maxstat(x, event, time, minprop=0.1):
    """Return the best threshold, maxstat statistic and p-value, computed from their definitions."""
    n = len(x)
    hazard = [
        sum(1 / (time >= t).sum() for t in time[event & (time <= row_time)]) for row_time in time
    ]
    scores = event - np.array(hazard)
    thresholds = [
        threshold
        for threshold in np.unique(x)
        if int(n * minprop) <= (x <= threshold).sum() <= int(n * (1 - minprop))
    ]
    left_counts = np.array([(x <= threshold).sum() for threshold in thresholds])
    variance = (
        left_counts * (n - left_counts) / (n * (n - 1)) * ((scores - scores.mean()) ** 2).sum()
    )
    statistics = abs(
        np.array([scores[x <= threshold].sum() for threshold in thresholds])
        - left_counts * scores.mean()
    ) / np.sqrt(variance)
    b = statistics.max()
    t = np.sqrt(
        1 - left_counts[:-1] * (n - left_counts[1:]) / ((n - left_counts[:-1]) * left_counts[1:])
    )
    lau92 = 4 * norm.pdf(b) / b + norm.pdf(b) * (b - 1 / b) * math.log(
        (1 - minprop) ** 2 / minprop**2
    )
    lau94 = (
        2 * norm.sf(b) + (math.exp(-(b**2) / 2) / math.pi * (t - (b**2 / 4 - 1) * t**3 / 6)).sum()
    )
    return thresholds[statistics.argmax()], b, min(lau92 if b >= 1 else 1, lau94, 1)


def compute_kernel_maxstat(x, event, time):
    order = time.argsort()
    scores = np.empty(len(x))
    compute_logrank_scores(order, time, event.astype(np.int8), scores)
    values, bins = np.unique(x[order], return_inverse=True)
    split_index, statistic, p_value = find_best_split(
        np.bincount(bins) * 1.0, np.bincount(bins, scores), len(x), scores @ scores, 0.1, 1, 0
    )
    return values[split_index], statistic, p_value


@pytest.mark.parametrize("has_ties", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_maxstat_statistic_and_p_value_match_reference(seed, has_ties):
    x, event, time = simulate_survival_data(seed, has_ties=has_ties)
    assert compute_kernel_maxstat(x[:, 0], event, time) == pytest.approx(
        compute_reference_maxstat(x[:, 0], event, time)
    )


def test_maxstat_equals_log_rank_for_single_threshold():
    x, event, time = simulate_survival_data(3, 3000, has_ties=True)
    group_mask = x[:, 1] + 0.1 * x[:, 0] > 0
    expected = logrank_test(
        time[group_mask], time[~group_mask], event[group_mask], event[~group_mask]
    ).test_statistic
    assert compute_kernel_maxstat(group_mask * 1, event, time)[1] ** 2 == pytest.approx(
        expected, rel=0.05
    )


def test_p_value_adjustment_matches_benjamini_hochberg():
    for p_values in np.random.default_rng(0).random((20, 5)).round(1):
        assert compute_min_adjusted_p_value(p_values) == pytest.approx(
            false_discovery_control(p_values).min()
        )


def test_stump_matches_reference_split_and_leaf_estimators():
    x, event, time = simulate_survival_data(1, 300, has_ties=True)
    settings = {
        "max_samples": 1,
        "max_features": 4,
        "min_samples_split": 300,
        "min_samples_leaf": 1,
    }
    forest = ConditionalSurvivalForest(1, **settings, times=[1, 4, 9]).fit(x, np.c_[event, time])
    is_left = x[:, 0] <= compute_reference_maxstat(x[:, 0], event, time)[0]
    for leaf_mask in (is_left, ~is_left):
        for estimator, predict in (
            (nelson_aalen_estimator, forest.predict_cumulative_hazard),
            (kaplan_meier_estimator, forest.predict_survival),
        ):
            times, values = estimator(event[leaf_mask], time[leaf_mask])
            expected = values[times.searchsorted(forest.times_, "right") - 1]
            np.testing.assert_allclose(
                predict(x[leaf_mask]), [expected] * leaf_mask.sum(), atol=1e-6
            )


def test_split_selection_on_noise_is_unbiased_by_cardinality():
    rng = np.random.default_rng(0)
    root_features = []
    for _ in range(300):
        x = np.c_[rng.integers(2, size=200), rng.normal(size=200)]
        y = np.c_[np.ones(200), rng.exponential(size=200)]
        root_features.append(
            ConditionalSurvivalForest(1, random_state=0).fit(x, y).trees_[0].nodes[0, 0]
        )
    unsplit_rate, binary_rate, continuous_rate = np.bincount(np.add(root_features, 1)) / len(
        root_features
    )
    assert unsplit_rate > 0.4
    assert continuous_rate < 1.3 * binary_rate


def test_forest_supports_sklearn_estimator_api():
    (x, event, time) = simulate_survival_data(4, 800)
    (new_x, *new_y) = simulate_survival_data(4, 900)
    x[::9, 1] = np.nan
    forest = ConditionalSurvivalForest(50, times=12, random_state=0).fit(
        x, Surv.from_arrays(event, time)
    )
    curves = forest.predict_survival(new_x)
    y = np.column_stack(new_y)
    assert curves.shape == (900, 12)
    assert (np.diff(curves) <= 0).all()
    assert forest.score(new_x, y) == pytest.approx(
        concordance_index_censored(*new_y, forest.predict(new_x))[0]
    )
    importance = forest.permutation_importance(new_x, y)
    assert importance[0] > 0.05 > abs(importance[1:]).max()
    cloned_forest = clone(forest).set_params(n_jobs=2).fit(x, np.c_[event, time])
    np.testing.assert_array_equal(cloned_forest.predict_survival(new_x), curves)
    with pytest.raises(ValueError, match="an event, 0 or 1, and then a time"):
        forest.fit(x, np.c_[time, event])


@pytest.mark.parametrize("direction", [1, -1])
def test_forest_satisfies_monotone_constraint(direction):
    x, event, time = simulate_survival_data(5, 600)
    time *= np.exp(np.sin(3 * x[:, 1]))
    settings = {"times": [2, 5, 9], "monotonic_cst": [0, direction, 0, 0], "monotonic_time": 5}
    forest = ConditionalSurvivalForest(30, **settings, random_state=0).fit(x, np.c_[event, time])
    curves = np.array(
        [
            forest.predict_survival(np.where([0, 1, 0, 0], value, x))
            for value in np.arange(-3, 3, 0.1)
        ]
    )
    risk_increments = -direction * np.diff(curves[:, :, 1], axis=0)
    assert risk_increments.min() > -1e-6
    assert risk_increments.max() > 0.01
    assert (np.diff(curves) <= 1e-6).all()


def test_scores_match_scikit_survival():
    x, event, time = simulate_survival_data(6, 400, has_ties=True)
    assert compute_concordance_index(FollowUp(time, event), x[:, 0]) == pytest.approx(
        concordance_index_censored(event, time, x[:, 0])[0]
    )
    time = time + np.random.default_rng(0).random(400)
    times = np.array([2.0, 5, 12])
    y = Surv.from_arrays(event, time)
    curves = np.exp(-times * np.exp(x[:, :1]) / 10)
    expected = brier_score(y, y, curves, times)[1]
    np.testing.assert_allclose(
        compute_brier_scores(FollowUp(time, event), times, curves), expected, rtol=1e-9
    )


@pytest.mark.parametrize("backend", BACKENDS)
def test_survival_bundle_predicts_curve_risk_and_median(survival_path, backend):
    model = pocketcare.load(survival_path, backend)
    rows = simulate_survival_patients(200, seed=1)
    predictions = model.predict_many(rows)
    medians = []
    for row, curve in zip(rows.to_dict("records"), predictions.survival, strict=True):
        result = model.predict(row)
        times, values, median, _ = result.survival
        assert values == pytest.approx(tuple(curve), abs=1e-5)
        assert (np.diff(values) <= 0).all()
        assert result.risk == 1 - values[times.index(365)] == result.probabilities["event"]
        assert (
            values[-1] > 0.5
            if median is None
            else np.interp(median, (0, *times), (1, *values)) == pytest.approx(0.5)
        )
        medians.append(median)
    assert 0 < medians.count(None) < len(medians)


def test_survival_risk_approximates_true_risk(survival_path):
    rows = simulate_survival_patients(1000, seed=2)
    log_hazard = (
        0.02 * (rows.age - 60) + 0.025 * (rows.systolic - 140) + 0.6 * (rows.smoker == "yes")
    )
    error = pocketcare.load(survival_path).predict_many(rows).risk - (
        1 - np.exp(-365 / 1400 * np.exp(log_hazard))
    )
    assert abs(error.mean()) < 0.03
    assert abs(error).mean() < 0.07


def test_survival_model_supports_advice_and_explanations(survival_path):
    model = pocketcare.load(survival_path)
    person = PERSON | {"age": 50, "systolic": 160}  # within one step of the threshold
    advice = model.advise(person)
    explanation = model.explain(person)
    assert advice.status == "found"
    assert model.predict(person | advice.options[0].changes).risk == advice.options[0].risk < 0.3
    assert explanation.baseline + sum(explanation.contributions.values()) == pytest.approx(
        advice.risk
    )
    contributions = model.explain(PERSON).contributions
    assert max(contributions, key=contributions.get) == "systolic"


@pytest.mark.parametrize("library", ["scikit-survival", "lifelines"])
def test_user_survival_model_is_accepted_as_teacher(tmp_path, library):
    rows = simulate_survival_patients()
    names = ["age", "systolic"]
    if library == "lifelines":
        teacher = CoxPHFitter().fit(rows[[*names, "days", "died"]], "days", "died")
        expected = 1 - teacher.predict_survival_function(rows, [365]).to_numpy()[0]
    else:
        teacher = CoxPHSurvivalAnalysis().fit(rows[names], Surv.from_arrays(rows.died, rows.days))
        expected = [1 - curve(365) for curve in teacher.predict_survival_function(rows[names])]
    path, _ = build_test_bundle(
        tmp_path, make_survival_spec(advice={"refits": 2}), rows, teacher=teacher
    )
    assert abs(pocketcare.load(path).predict_many(rows).risk - expected).mean() < 0.01


@pytest.mark.parametrize(
    ("column_overrides", "message"),
    [
        ({"died": 0}, "nobody has a bad outcome"),
        ({"days": 10}, "followed until the horizon"),
        ({"days": -1}, "days cannot be '-1'"),
        ({"died": 2}, "say which values are the event"),
    ],
)
def test_invalid_survival_data_is_rejected(tmp_path, column_overrides, message):
    with pytest.raises(ExportError, match=message):
        build_test_bundle(
            tmp_path, make_survival_spec(), simulate_survival_patients().assign(**column_overrides)
        )
