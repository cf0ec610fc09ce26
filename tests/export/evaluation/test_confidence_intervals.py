import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from statsmodels.stats.proportion import proportion_confint

from pocketcare import Field
from pocketcare_export.data.cohort import Cohort
from pocketcare_export.evaluation import confidence_intervals
from pocketcare_export.evaluation.held_out import HeldOutPredictions
from pocketcare_export.evaluation.model_evaluation import evaluate_predictions
from pocketcare_export.evaluation.sample_size import compute_min_sample_size
from pocketcare_export.evaluation.verdict import compute_verdict


def make_cohort(is_bad, person_ids=None):
    person_ids = np.arange(len(is_bad)) if person_ids is None else person_ids
    fields = (Field("x", "number", seen=(0, 1)),)
    x = np.zeros((len(is_bad), 1))
    return Cohort(fields, ("0", "1"), (1,), x, np.asarray(is_bad, int), person_ids, person_ids)


def simulate_calibrated_cohort(row_count, seed=0):
    rng = np.random.default_rng(seed)
    risk = expit(rng.normal(-1.2, 1.1, row_count))
    return make_cohort(rng.random(row_count) < risk), risk


def compute_test_verdict(cohort, risk, threshold=0.25, is_high=None):
    is_high = risk >= threshold if is_high is None else is_high
    held_out = HeldOutPredictions(
        "test table", cohort, np.stack([1 - risk, risk], 1), is_high, threshold
    )
    return compute_verdict(evaluate_predictions(held_out, None).iter_findings())


def test_proportion_interval_matches_wilson():
    cohort, risk = simulate_calibrated_cohort(300)
    estimate = confidence_intervals.estimate_proportion(cohort, risk > 0.3, cohort.is_bad)
    expected = proportion_confint(
        (risk > 0.3)[cohort.is_bad].sum(), cohort.y.sum(), method="wilson"
    )
    assert estimate[1:] == pytest.approx(expected, abs=1e-4)


def test_calibration_slope_matches_statsmodels():
    cohort, risk = simulate_calibrated_cohort(800)
    fit = sm.Logit(cohort.y, sm.add_constant(2 * logit(risk))).fit(disp=False)
    slope, _ = confidence_intervals.estimate_calibration_slope(cohort, expit(2 * logit(risk)))
    assert slope.value == pytest.approx(fit.params[1], abs=1e-3)
    assert slope[1:] == pytest.approx(fit.conf_int()[1], abs=0.01)


def test_repeated_rows_do_not_narrow_interval():
    cohort, risk = simulate_calibrated_cohort(300)
    repeated_cohort = make_cohort(cohort.y.repeat(9), cohort.person.repeat(9))
    repeated_risk = risk.repeat(9)
    for estimator in (
        confidence_intervals.estimate_observed_expected_ratio,
        lambda cohort, risk: confidence_intervals.estimate_calibration_slope(cohort, risk)[0],
        lambda cohort, risk: confidence_intervals.estimate_ranking_metrics(cohort, risk)["AUC"],
        lambda cohort, risk: confidence_intervals.estimate_net_benefit(cohort, risk > 0.3, 0.3)[
            "nobody"
        ],
    ):
        assert estimator(repeated_cohort, repeated_risk) == pytest.approx(
            estimator(cohort, risk), abs=0.03
        )


def test_intervals_are_wide_for_few_perfectly_detected_cases():
    cohort = make_cohort(np.arange(60) < 3)
    risk = np.where(np.arange(60) < 3, 0.9, 0.1)
    assert confidence_intervals.estimate_ranking_metrics(cohort, risk)["AUC"].low < 0.8
    assert confidence_intervals.estimate_proportion(cohort, risk > 0.5, cohort.is_bad).low < 0.5
    net_benefit = confidence_intervals.estimate_net_benefit(cohort, np.zeros(60, bool), 0.5)[
        "nobody"
    ]
    assert net_benefit.low < 0 < net_benefit.high


def test_interval_coverage_is_near_95_percent():
    coverage_flags = []
    for seed in range(200):
        cohort, risk = simulate_calibrated_cohort(400, seed)
        sample_estimates = (
            confidence_intervals.estimate_observed_expected_ratio(cohort, risk),
            confidence_intervals.estimate_calibration_slope(cohort, risk)[0],
        )
        coverage_flags.append(
            [not estimate.is_outside_range(1, 1) for estimate in sample_estimates]
        )
    assert np.mean(coverage_flags, 0) == pytest.approx(0.955, abs=0.035)


def test_sample_size_matches_pmsampsize_example():
    # The example of pmsampsize's manual: 24 parameters, a prevalence of 0.174, an R squared of 0.288.
    assert compute_min_sample_size(24, 0.174, 0.288) == pytest.approx(662, abs=1)


@pytest.mark.parametrize(
    ("distort", "level", "code"),
    [
        (lambda risk: risk, "pass", None),
        (lambda risk: risk * 113 / 294, "stop", "miscalibrated"),
        (lambda risk: np.sqrt(risk), "stop", "miscalibrated"),
        (lambda risk: expit(2.5 * logit(risk) + 1.2), "stop", "overconfident"),
        (lambda risk: np.random.default_rng(0).permutation(risk), "stop", "chance"),
        (lambda risk: np.full(len(risk), risk.mean()), "stop", "chance"),
        (lambda risk: expit(0.6 * logit(risk) - 0.35), "check", "slope_in_doubt"),
    ],
)
def test_verdict_matches_risk_distortion(distort, level, code):
    cohort, risk = simulate_calibrated_cohort(1500)
    actual = compute_test_verdict(cohort, distort(risk))
    assert actual["level"] == level
    assert code in actual["findings"] if code else not actual["findings"]


def test_verdict_is_stop_for_net_harm_and_check_for_no_benefit():
    cohort, risk = simulate_calibrated_cohort(1500)
    assert compute_test_verdict(cohort, risk, 0.7, risk > 0.1) == {
        "level": "stop",
        "findings": ["net_harm"],
    }
    assert compute_test_verdict(cohort, risk, 0.001) == {
        "level": "check",
        "findings": ["no_net_benefit"],
    }


def test_false_stop_rate_is_low_for_small_calibrated_samples():
    levels = [
        compute_test_verdict(*simulate_calibrated_cohort(200, seed))["level"] for seed in range(40)
    ]
    assert levels.count("stop") <= 1
