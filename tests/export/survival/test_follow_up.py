"""Test the estimators for competing events, delayed entry and weights against independent ones."""

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter, KaplanMeierFitter
from statsmodels.duration.survfunc import CumIncidenceRight

from pocketcare_export.survival import ConditionalSurvivalForest
from pocketcare_export.survival.cox import fit_predict_cox
from pocketcare_export.survival.follow_up import FollowUp
from pocketcare_export.survival.metrics import compute_concordance_index
from support.design_simulator import HORIZON, Design, create_cohort, draw_population, draw_study

TIMES = np.array([2.0, 5, 9])


def draw_follow_up(seed, row_count=150):
    """Return tied times, statuses, entry times and weights."""
    rng = np.random.default_rng(seed)
    entry = rng.integers(-4, 5, row_count).clip(0).astype(float)
    time = entry + rng.integers(1, 12, row_count)
    return time, rng.integers(3, size=row_count), entry, rng.uniform(0.3, 3, row_count)


@pytest.mark.parametrize("seed", range(3))
def test_incidence_matches_weighted_aalen_johansen(seed):
    time, status, _, weights = draw_follow_up(seed)
    reference = CumIncidenceRight(time, status, freq_weights=weights)
    expected = reference.cinc[0][reference.times.searchsorted(TIMES, "right") - 1]
    np.testing.assert_allclose(
        FollowUp(time, status, None, weights).estimate_incidence(TIMES), expected
    )


@pytest.mark.parametrize("seed", range(3))
def test_incidence_matches_left_truncated_kaplan_meier(seed):
    time, status, entry, _ = draw_follow_up(seed)
    expected = 1 - KaplanMeierFitter().fit(time, status == 1, entry=entry).predict(TIMES)
    np.testing.assert_allclose(
        FollowUp(time, status == 1, entry).estimate_incidence(TIMES), expected
    )


@pytest.mark.parametrize("seed", range(3))
def test_outcome_weights_reproduce_incidence(seed):
    follow_up = FollowUp(*draw_follow_up(seed))
    weights = follow_up.compute_outcome_weights(5)
    assert weights.mean() == pytest.approx(1)
    assert np.mean(weights * follow_up.find_events(5)) == pytest.approx(
        follow_up.estimate_incidence(TIMES)[1]
    )


def test_influence_matches_finite_differences():
    time, status, entry, weights = draw_follow_up(0)
    follow_up = FollowUp(time, status, entry, weights)
    incidence = follow_up.estimate_incidence(TIMES)[1]
    contributions = (
        follow_up.compute_outcome_weights(5) * (follow_up.find_events(5) - incidence) / len(time)
    )
    expected = [
        (
            FollowUp(time, status, entry, weights * (1 + 1e-6 * step)).estimate_incidence(TIMES)[1]
            - incidence
        )
        / 1e-6
        for step in np.eye(len(time))
    ]
    np.testing.assert_allclose(follow_up.compute_influence(5, contributions), expected, atol=1e-7)


def test_lone_early_event_does_not_end_survival():
    follow_up = FollowUp(
        np.array([1.0, *[9] * 20]), np.array([1, *[0] * 20]), np.array([0.0, *[2] * 20])
    )
    assert follow_up.estimate_incidence(TIMES)[1] < 0.5


@pytest.mark.parametrize("seed", range(3))
def test_concordance_matches_brute_force(seed):
    time, status, entry, weights = draw_follow_up(seed)
    risk = np.random.default_rng(seed).integers(8, size=len(time))
    event_time = time[:, None]
    is_comparable = (time > event_time) | (status == 2) | ((time == event_time) & (status == 0))
    pairs = np.outer(weights * (status == 1), weights) * is_comparable * (entry < event_time)
    expected = (pairs * (np.sign(risk[:, None] - risk) + 1) / 2).sum() / pairs.sum()
    assert compute_concordance_index(FollowUp(time, status, entry, weights), risk) == pytest.approx(
        expected
    )


def test_cox_matches_lifelines_with_entry_and_weights():
    design = Design(900, sampling="survey", has_entry=True)
    table = draw_study(design, np.random.default_rng(0))
    frame = table[["marker", "time", "entry", "sampling_weight"]].assign(
        died=table.status == "death"
    )
    reference = CoxPHFitter().fit(
        frame, "time", "died", entry_col="entry", weights_col="sampling_weight"
    )
    x = np.array([[0.0], [1.0]])
    curves = fit_predict_cox(
        table[["marker"]].to_numpy(), create_cohort(design, table).follow_up, x, TIMES, 0
    )
    assert np.log(np.log(curves[1]) / np.log(curves[0])) == pytest.approx(
        [reference.params_.item()] * 3, abs=0.01
    )


def test_cause_specific_cox_recovers_true_incidence():
    design = Design(8000, has_competing=True, has_entry=True)
    table = draw_study(design, np.random.default_rng(0))
    x = np.column_stack([table.marker, table.smoker == "yes"])
    curves = fit_predict_cox(
        x, create_cohort(design, table).follow_up, x[:500], np.array([HORIZON])
    )
    assert abs(1 - curves[:, 0] - table.risk[:500]).mean() < 0.015


@pytest.mark.parametrize(
    "design",
    [
        Design(3000, has_competing=True),
        Design(3000, has_entry=True),
        Design(7000, sampling="case-control", has_competing=True),
    ],
)
def test_forest_recovers_true_mean_risk(design):
    table = draw_study(design, np.random.default_rng(0))
    population = draw_population(design, np.random.default_rng(1))
    forest = ConditionalSurvivalForest(30, times=np.arange(0.5, 5.1, 0.5), random_state=0).fit(
        table[["marker"]],
        np.column_stack([table.status == "death", table.time]),
        table.get("sampling_weight"),
        entry=table.get("entry"),
        competing=table.status == "discharged",
    )
    risk = pd.Series(1 - forest.predict_survival(population[["marker"]])[:, -1])
    assert risk.mean() == pytest.approx(population.risk.mean(), abs=0.025)
    assert risk.corr(population.risk) > 0.85


def test_forest_rejects_entry_after_exit():
    with pytest.raises(ValueError, match="entry must not exceed time"):
        ConditionalSurvivalForest().fit([[0], [1]], [[1, 2], [0, 3]], entry=[3, 0])
