"""Test that statistics cover all of a person's visits, in any order, and weight people equally."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import pocketcare
from pocketcare.inference import Scorer
from pocketcare_export import evaluate
from pocketcare_export.bundling import prototypes
from pocketcare_export.bundling.bundle_draft import _compute_quartiles
from pocketcare_export.bundling.out_of_distribution import fit_ood_config
from pocketcare_export.data.cohort import Cohort
from pocketcare_export.data.splits import assign_split_positions
from pocketcare_export.evaluation import drift
from pocketcare_export.evaluation.validity_checks import check_data_validity
from pocketcare_export.privacy import compute_anonymous_range
from pocketcare_export.teachers.user_model.privacy_checks import _has_extreme_threshold
from pocketcare_export.utils.visits import compute_person_quantiles, sample_visit_indexes
from support.factories import build_test_bundle

NUMERIC_NAMES = ("weeks", "weight", "booking_weight", "fundal_height")
SPEC = {
    "name": "antenatal",
    "teacher": "logistic",
    "person": "mother",
    "folds": 0,
    "outcome": {"column": "complication", "bad": [1], "threshold": 0.3},
    "features": {name: {"type": "number"} for name in NUMERIC_NAMES}
    | {"visit_type": {"type": "category", "values": ["booking", "review"]}},
    "advice": {"refits": 0},
}


def simulate_visits(seed, person_count=300):
    """Simulate 1 to 6 visits per person. Each feature but `booking_weight` changes after the first."""
    rng = np.random.default_rng(seed)
    visit_counts = rng.integers(1, 7, person_count)
    person_ids = np.arange(person_count).repeat(visit_counts)
    visit_indexes = np.concatenate([np.arange(count) for count in visit_counts])
    row_count = len(person_ids)
    weeks = 12 + 5 * visit_indexes + rng.normal(0, 1.5, person_count)[person_ids]
    booking_weights = rng.normal(56, 7, person_count)[person_ids]
    heights = weeks + rng.normal(0, 2, row_count)
    return pd.DataFrame(
        {
            "mother": person_ids,
            "weeks": weeks,
            "weight": booking_weights + visit_indexes * rng.normal(1, 1.5, row_count),
            "booking_weight": booking_weights,
            "fundal_height": np.where(visit_indexes > 0, heights, np.nan),
            "visit_type": np.where(visit_indexes > 0, "review", "booking"),
            "complication": 1 * (rng.random(row_count) < expit(0.12 * (weeks - 28))),
        }
    ).round(1)


def create_cohort(fields, table):
    x = np.column_stack([table[list(NUMERIC_NAMES)], table.visit_type == "review"]).astype(float)
    person_ids = table.mother.to_numpy()
    labels = table.complication.to_numpy()
    return Cohort(fields, ("0", "1"), (1,), x, labels, person_ids, person_ids)


@pytest.fixture(scope="module")
def bundle_path(tmp_path_factory):
    return build_test_bundle(tmp_path_factory.mktemp("visits"), SPEC, simulate_visits(0))[0]


@pytest.fixture(scope="module")
def scorer(bundle_path) -> Scorer:
    return pocketcare.load(bundle_path)._scorer


def compute_statistics(scorer, cohort):
    rng = np.random.default_rng(0)
    marginals = prototypes.sample_marginals(cohort, 64, rng)
    positions = assign_split_positions(cohort.unit, cohort.y, 0)
    drifts = drift.compute_input_drift(cohort.inputs, marginals, 300, cohort.x, cohort.person)
    return {
        "marginals": marginals,
        "prototypes": prototypes.select_prototypes(cohort, scorer.is_high_risk, rng),
        "quartiles": _compute_quartiles(cohort),
        "ood": fit_ood_config(scorer, cohort, marginals),
        "ranges": [compute_anonymous_range(values, cohort.person) for values in cohort.x.T],
        "split_positions": dict(zip(cohort.person, positions, strict=True)),
        "findings": list(check_data_validity(cohort)),
        "drift": drifts,
    }


@pytest.mark.parametrize(("seed", "person_count"), [(0, 60), (1, 150), (2, 300)])
def test_statistics_are_invariant_to_visit_order(scorer, seed, person_count):
    cohort = create_cohort(scorer.fields, simulate_visits(seed, person_count))
    expected = compute_statistics(scorer, cohort)
    reversed_order = np.lexsort((-np.arange(len(cohort)), cohort.person))
    for order in (reversed_order, np.random.default_rng(seed).permutation(len(cohort))):
        np.testing.assert_equal(compute_statistics(scorer, cohort.select_rows(order)), expected)


def test_marginals_match_person_weighted_moments_despite_outlying_person(scorer):
    table = simulate_visits(1)
    outlier_rows = table.iloc[[0] * 900].assign(mother=300, weight=90.0, weeks=40.0)
    table = pd.concat([table, outlier_rows])
    cohort = create_cohort(scorer.fields, table)
    marginals = prototypes.sample_marginals(cohort, 64, np.random.default_rng(0))
    person_rows = pd.DataFrame(cohort.x).groupby(cohort.person)
    np.testing.assert_allclose(np.nanmean(marginals, 0), person_rows.mean().mean(), rtol=0.03)
    blank_rate = table.fundal_height.isna().groupby(table.mother).mean().mean()
    assert np.isnan(marginals[:, 3]).mean() == pytest.approx(blank_rate, abs=1 / 64)
    assert _compute_quartiles(cohort)[1, 2] < 66


@pytest.mark.parametrize("seed", range(3))
def test_person_quantiles_match_table_with_equalized_visit_counts(seed):
    rng = np.random.default_rng(seed)
    visit_counts = rng.choice([1, 2, 3, 6], 40)
    person_ids = np.arange(40).repeat(visit_counts)
    values = rng.normal(size=len(person_ids))
    intervals = np.sort(values.repeat(6 // visit_counts[person_ids])).reshape(40, 6)
    means = compute_person_quantiles(values, person_ids, use_means=True)
    np.testing.assert_allclose(means, intervals.mean(1), atol=1e-9)
    medians = compute_person_quantiles(values, person_ids)
    assert ((intervals[:, 2] <= medians) & (medians <= intervals[:, 3])).all()


def test_sample_visit_indexes_is_uniform_over_visits():
    x = np.tile([0.0, 1.0, 1.0, 2.0], 4000)[:, None]
    person_ids = np.arange(4000).repeat(4)
    indexes = sample_visit_indexes(x, person_ids)
    assert person_ids[indexes].tolist() == list(range(4000))
    frequencies = np.bincount(x[indexes, 0].astype(int)) / 4000
    np.testing.assert_allclose(frequencies, [0.25, 0.5, 0.25], atol=0.03)


def test_order_constraint_requires_all_visits_to_satisfy_it(scorer):
    cohort = create_cohort(scorer.fields, simulate_visits(0))
    marginals = prototypes.sample_marginals(cohort, 64, np.random.default_rng(0))
    assert not [
        pair for pair in fit_ood_config(scorer, cohort, marginals)["orders"] if "weight" in pair
    ]
    cohort.x[:, 1] = np.maximum(cohort.x[:, 1], cohort.x[:, 2])
    orders = fit_ood_config(scorer, cohort, marginals)["orders"]
    assert [pair for pair in orders if "weight" in pair] == [("booking_weight", "weight", True)]


def test_follow_up_visits_are_rarely_unsure(bundle_path):
    table = simulate_visits(1).query("visit_type == 'review'")
    results = pocketcare.load(bundle_path).predict_many(table[list(SPEC["features"])])
    assert np.mean(np.asarray(results.level) == "unsure") < 0.03


def test_copy_of_one_persons_later_visits_is_identifying(scorer):
    table = simulate_visits(0)
    cohort = create_cohort(scorer.fields, pd.concat([table, table.iloc[[-1] * 20].assign(weeks=3)]))
    assert prototypes.find_identifying_rows(cohort.x[-1:], cohort).all()


@pytest.mark.parametrize(("person_count", "is_extreme"), [(2, True), (3, False)])
def test_extreme_threshold_counts_people_over_all_visits(scorer, person_count, is_extreme):
    table = simulate_visits(0)
    later_rows = table.iloc[[0] * 30].assign(mother=np.arange(30) % person_count, weeks=60)
    cohort = create_cohort(scorer.fields, pd.concat([table, later_rows]))
    assert _has_extreme_threshold(np.array([55.0]), [cohort], 0) == is_extreme


def test_informative_missingness_in_later_visits_is_reported(scorer):
    cohort = create_cohort(scorer.fields, simulate_visits(0))
    is_blanked = cohort.is_bad & (cohort.x[:, 4] == 1) & (cohort.person % 2 == 0)
    x = cohort.x.copy()
    x[is_blanked, 1] = np.nan
    assert (
        "weight (100% when blank"
        in dict(check_data_validity(replace(cohort, x=x)))["telling_blanks"]
    )


def test_drift_test_keeps_false_alarm_rate_and_power(scorer):
    false_alarm_count = 0
    detection_count = 0
    for seed in range(100):
        train = create_cohort(scorer.fields, simulate_visits(seed, 150))
        local = create_cohort(scorer.fields, simulate_visits(1000 + seed, 60))
        local = local.select_rows(np.r_[np.arange(len(local)), np.zeros(300, int)])
        marginals = prototypes.sample_marginals(train, 64, np.random.default_rng(0))
        unshifted, shifted = (
            drift.compute_input_drift(train.inputs, marginals, 150, x, local.person)
            for x in (local.x, local.x + np.array([0, 7, 0, 0, 0]))
        )
        false_alarm_count += any(item.is_notable for item in unshifted)
        detection_count += shifted[1].is_notable
    assert false_alarm_count <= 3
    assert detection_count >= 90


def test_risk_drift_is_not_decided_by_one_person():
    metrics = {"share_high": 0.2, "rows": {"test": 500}, "people": {"test": 500}}
    person_ids = np.r_[np.arange(500), np.full(900, 500)]
    is_high_risk = person_ids % 5 == 0
    assert not list(
        drift.detect_risk_drift(metrics, is_high_risk, person_ids, np.ones(len(person_ids)))
    )
    assert list(
        drift.detect_risk_drift(metrics, person_ids % 2 == 1, person_ids, np.ones(len(person_ids)))
    )


def test_evaluate_reports_no_drift_in_either_row_order(bundle_path):
    assert pocketcare.load(bundle_path).metrics["people"]["teaching"] == pytest.approx(240, abs=2)
    table = simulate_visits(2)
    results = [evaluate(bundle_path, rows) for rows in (table, table.iloc[::-1])]
    assert results[0]["drift"] == results[1]["drift"]
    codes = {finding["code"] for result in results for finding in result["findings"]}
    assert not codes & {"drift", "risk_drift", "unit_change"}
