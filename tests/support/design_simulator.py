"""Simulate studies with a known risk: clusters, visits, weights, competing events and delayed entry."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from pocketcare import Field
from pocketcare_export.data.cohort import Cohort, SurvivalCohort
from pocketcare_export.evaluation import confidence_intervals

HORIZON = 5.0
THRESHOLD = 0.3
STATUS_LABELS = np.array(["censored", "death", "discharged"])


@dataclass(frozen=True)
class Design:
    """A study design. A cluster or a person with visits shares an unmeasured risk factor."""

    person_count: int = 1200
    cluster_count: int = 0
    visit_count: int = 1
    # "survey" samples by a predictor and an unmeasured factor, and "case-control" by the outcome.
    sampling: str | None = None
    has_competing: bool = False
    has_entry: bool = False

    @property
    def is_survival(self):
        return self.has_competing or self.has_entry


def draw_study(design, rng):
    """Return the rows of `draw_population` that a study with `design` would observe."""
    table = draw_population(design, rng).drop(columns="is_bad")
    if design.sampling:
        draws = rng.random(design.person_count)[table.patient_id]
        table = table[draws < 1 / table.sampling_weight]
    return table[table.time > table.entry] if design.has_entry else table


def draw_population(design, rng):
    """Return rows with their true outcome `is_bad`, and the `risk` of an oracle model."""
    person_count = design.person_count
    cluster_count = design.cluster_count or person_count
    cluster_sizes = rng.uniform(0.4, 1.6, cluster_count)
    village = np.arange(person_count)
    if design.cluster_count:
        village = rng.choice(cluster_count, person_count, p=cluster_sizes / cluster_sizes.sum())
    person = np.repeat(np.arange(person_count), design.visit_count)
    village = village[person]
    row_count = len(person)
    marker = 0.8 * rng.normal(size=person_count)[person] + 0.6 * rng.normal(size=row_count)
    latent = np.zeros(row_count)
    if design.cluster_count:
        marker += 0.3 * rng.normal(size=cluster_count)[village]
        latent += 0.5 * rng.normal(size=cluster_count)[village]
    if design.visit_count > 1:
        latent += 0.8 * rng.normal(size=person_count)[person]
    is_remote = (rng.random(person_count) < 0.3)[person]
    if design.sampling == "survey":
        latent += 0.9 * (is_remote - 0.3)
    table = pd.DataFrame(
        {
            "patient_id": person,
            "village": village,
            "marker": marker.round(2),
            "smoker": rng.choice(["no", "yes"], person_count)[person],
        }
    )
    score = table.marker.to_numpy() + 0.5 * (table.smoker == "yes").to_numpy()
    if design.is_survival:
        table = _add_follow_up(table, design, 0.07 * np.exp(0.7 * score + latent), rng)
    else:
        table["risk"] = expit(score - 1.6)
        table["is_bad"] = rng.random(row_count) < expit(score - 1.6 + latent)
        table["status"] = STATUS_LABELS[table.is_bad.astype(int)]
    if design.sampling:
        is_oversampled = is_remote if design.sampling == "survey" else table.status == "death"
        table["sampling_weight"] = np.where(is_oversampled, 1.0, 4.0)
    return table


def _add_follow_up(table, design, hazard, rng):
    competing_hazard = (
        0.25 * np.exp(-0.3 * table.marker.to_numpy()) if design.has_competing else 1e-9
    )
    total_hazard = hazard + competing_hazard
    event_time = rng.exponential(1 / total_hazard)
    status = np.where(rng.random(len(table)) < hazard / total_hazard, 1, 2)
    entry = np.zeros(len(table))
    if design.has_entry:
        entry = rng.uniform(-1, 4, len(table)).clip(0).round(3)
        table["entry"] = entry
    censoring_time = rng.uniform(2, 14, len(table))
    return table.assign(
        risk=hazard / total_hazard * -np.expm1(-total_hazard * HORIZON),
        time=np.ceil(1000 * np.minimum(event_time, censoring_time)) / 1000,
        status=STATUS_LABELS[np.where(event_time <= censoring_time, status, 0)],
        is_bad=(event_time <= HORIZON) & (status == 1),
    )


def make_spec(design, **overrides):
    outcome = {"column": "status", "bad": ["death"], "threshold": THRESHOLD}
    if design.is_survival:
        outcome = {"event": "status", "time": "time", "horizon": HORIZON, "time_unit": "years"}
        outcome |= {"bad": ["death"], "censored": ["censored"], "threshold": THRESHOLD}
        outcome |= {"competing": ["discharged"]} if design.has_competing else {}
        outcome |= {"entry": "entry"} if design.has_entry else {}
    spec = {"name": "study", "person": "patient_id", "outcome": outcome, "advice": {"refits": 0}}
    spec |= {"group": "village"} if design.cluster_count else {}
    spec |= {"weight": "sampling_weight"} if design.sampling else {}
    features = {"marker": {"type": "number"}, "smoker": {"type": "category"}}
    return spec | {"features": features} | overrides


def create_cohort(design, table):
    status = pd.Index(STATUS_LABELS).get_indexer(table.status)
    arrays = (
        table[["marker"]].to_numpy(),
        status,
        table.patient_id.to_numpy(),
        table.village.to_numpy(),
    )
    arguments = (Field("marker", "number"),), ("no", "yes"), (1,), *arrays
    weights = table.sampling_weight.to_numpy() if design.sampling else None
    if not design.is_survival:
        return Cohort(*arguments, sampling_weight=weights)
    entry = table.entry.to_numpy() if design.has_entry else None
    follow_up = table.time.to_numpy(), HORIZON, (HORIZON,)
    return SurvivalCohort(*arguments, *follow_up, entry=entry, sampling_weight=weights)


def compute_true_metrics(design, row_count):
    """Return the metrics of `risk` on about `row_count` fully observed rows."""
    person_count = row_count // design.visit_count
    population = replace(
        design, person_count=person_count, cluster_count=design.cluster_count and person_count // 4
    )
    table = draw_population(population, np.random.default_rng(0))
    subgroup = table[table.smoker == "yes"]
    log_odds = logit(table[["risk"]].clip(1e-4, 1 - 1e-4))
    return {
        "AUC": roc_auc_score(table.is_bad, table.risk),
        "Brier score": ((table.risk - table.is_bad) ** 2).mean(),
        "O/E": table.is_bad.mean() / table.risk.mean(),
        "slope": LogisticRegression(C=1e9).fit(log_odds, table.is_bad).coef_.item(),
        "sensitivity": (table.risk[table.is_bad] >= THRESHOLD).mean(),
        "subgroup AUC": roc_auc_score(subgroup.is_bad, subgroup.risk),
        "subgroup O/E": subgroup.is_bad.mean() / subgroup.risk.mean(),
    }


def estimate_metrics(design, table, has_bootstrap):
    """Return the product's estimates for `table`, with the keys of `compute_true_metrics`."""
    cohort = create_cohort(design, table)
    risk = table.risk.to_numpy()
    is_smoker = (table.smoker == "yes").to_numpy()
    subgroup = cohort.select_rows(is_smoker), risk[is_smoker]
    estimates = {
        "O/E": confidence_intervals.estimate_observed_expected_ratio(cohort, risk),
        "slope": confidence_intervals.estimate_calibration_slope(cohort, risk)[0],
        "sensitivity": confidence_intervals.estimate_proportion(
            cohort, risk >= THRESHOLD, cohort.is_bad
        ),
        "subgroup AUC": confidence_intervals.estimate_auc(*subgroup),
        "subgroup O/E": confidence_intervals.estimate_observed_expected_ratio(*subgroup),
    }
    if has_bootstrap:
        estimates = confidence_intervals.estimate_ranking_metrics(cohort, risk) | estimates
        del estimates["PR-AUC"]
    return estimates


def measure_coverage(design, study_count, population_size=1_000_000, has_bootstrap=True):
    """Return the share of `study_count` studies in which each 95% interval holds the truth."""
    truths = compute_true_metrics(design, population_size)
    rng = np.random.default_rng(1)
    results = [
        {
            name: estimate.low <= truths[name] <= estimate.high
            for name, estimate in estimate_metrics(
                design, draw_study(design, rng), has_bootstrap
            ).items()
        }
        for _ in range(study_count)
    ]
    return pd.DataFrame(results).mean().to_dict()
