"""Evaluate plans on held-out rows: feasibility, risk reduction and observed churn."""

from dataclasses import replace
from typing import Any

import numpy as np

from pocketcare.inference import Scorer
from pocketcare.plans import (
    TARGET_RISK_REDUCTION,
    OptimizationResult,
    PlanOptimizer,
    count_covering_weeks,
)

from ...data.churn.activity_dataset import ActivityCohort
from ...privacy import count_people, has_min_group_size, is_k_anonymous_split
from .retained_learners import (
    MIN_SUPPORT,
    RetainedLearners,
    extract_weekly_activity,
    sample_high_risk_rows,
)

_MAX_EVALUATION_ROWS = 1500
_MAX_CANDIDATE_ROWS = 15_000
_BOOTSTRAP_SAMPLE_COUNT = 400


def optimize_plan(
    optimizer: PlanOptimizer, cohort: ActivityCohort, row_index: int, margin: float
) -> OptimizationResult:
    """Run `optimizer` for row `row_index` of `cohort`, requesting only the first option."""
    history = cohort.get_history(row_index)
    day = int(cohort.day[row_index])
    return optimizer.optimize_schedules(history, day, cohort.x[row_index].tolist(), 1, margin)


def evaluate_plans(
    optimizer: PlanOptimizer,
    scorer: Scorer,
    retained_learners: RetainedLearners,
    test_cohort: ActivityCohort,
    margin: float,
) -> dict[str, Any]:
    """Return the plan metrics on `test_cohort`; None for groups smaller than `MIN_GROUP_SIZE`."""
    row_indexes = sample_high_risk_rows(test_cohort, scorer, _MAX_CANDIDATE_ROWS)
    return {
        **compute_plan_metrics(
            optimizer, retained_learners, test_cohort, row_indexes[:_MAX_EVALUATION_ROWS], margin
        ),
        "promise": evaluate_plan_calibration(optimizer, test_cohort, row_indexes, margin),
    }


def compute_plan_metrics(
    optimizer: PlanOptimizer,
    retained_learners: RetainedLearners,
    cohort: ActivityCohort,
    row_indexes: np.ndarray,
    margin: float,
) -> dict[str, Any]:
    """Compute the risk reduction and feasibility of the first plan for each of `row_indexes`."""
    risk_reductions, is_feasible = compute_reduction_and_feasibility(
        optimizer,
        retained_learners.find_neighbor_weeks(cohort, row_indexes),
        cohort,
        row_indexes,
        margin,
    )
    has_plan = risk_reductions > 0
    is_disclosable = has_min_group_size(cohort.person[row_indexes])
    return {
        "cases": len(row_indexes) if is_disclosable else None,
        "cut_by_a_fifth": float(np.mean(risk_reductions >= TARGET_RISK_REDUCTION))
        if is_disclosable
        else None,
        "mean_cut": float(risk_reductions.mean()) if is_disclosable else None,
        "within_reach": float(is_feasible[has_plan].mean())
        if has_min_group_size(cohort.person[row_indexes[has_plan]])
        else None,
    }


def compute_reduction_and_feasibility(
    optimizer: PlanOptimizer,
    neighbor_weeks: np.ndarray,
    cohort: ActivityCohort,
    row_indexes: np.ndarray,
    margin: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the relative risk reduction and feasibility of the plan for each of `row_indexes`.

    A plan is feasible if at least `MIN_SUPPORT` of the row's `neighbor_weeks` contain its actions.
    """
    risk_reductions = np.zeros(len(row_indexes))
    is_feasible = np.zeros(len(row_indexes), bool)
    for index, weeks in enumerate(neighbor_weeks):
        plan_result = optimize_plan(optimizer, cohort, row_indexes[index], margin)
        for choice in plan_result.choices:
            risk_reductions[index] = 1 - choice.risk / plan_result.risk
            is_feasible[index] = (
                count_covering_weeks(weeks, choice.action_counts[None])[0] >= MIN_SUPPORT
            )
    return risk_reductions, is_feasible


def evaluate_plan_calibration(
    optimizer: PlanOptimizer, cohort: ActivityCohort, row_indexes: np.ndarray, margin: float
) -> dict[str, Any] | None:
    """Compare predicted plan risk with observed churn for the adherent rows in `row_indexes`.

    A row is adherent if its next week in `cohort` contains at least the planned actions, on any
    days. Time is measured from the end of the plan, as for the predicted risk. Churn during the
    plan is counted as an event at time 1. Return None if the outcomes are not k-anonymous.
    """
    plan_days = cohort.activity["plan_days"]
    predicted_risks = {}
    row_indexes = row_indexes[(cohort.y[row_indexes] == 1) | (cohort.time[row_indexes] > plan_days)]
    for row_index, week in zip(
        row_indexes.tolist(),
        extract_weekly_activity(cohort, row_indexes, is_next_week=True),
        strict=True,
    ):
        choices = optimize_plan(optimizer, cohort, row_index, margin).choices if week.any() else []
        if choices and (week >= choices[0].action_counts).all():
            predicted_risks[row_index] = choices[0].risk
    adherent_rows = cohort.select_rows(np.array(list(predicted_risks), int))
    adherent_rows = replace(adherent_rows, time=np.maximum(adherent_rows.time - plan_days, 1))
    if not is_k_anonymous_split(adherent_rows.person, adherent_rows.is_bad):
        return None
    return {
        "cases": len(adherent_rows),
        "people": count_people(adherent_rows.person),
        "promised": float(np.mean(list(predicted_risks.values()))),
        "stopped": adherent_rows.prevalence,
        "interval": _bootstrap_churn_interval(adherent_rows),
    }


def _bootstrap_churn_interval(adherent_rows: ActivityCohort) -> list[float]:
    """Return a 95% confidence interval for the churn rate of `adherent_rows`.

    The cluster bootstrap draws `_BOOTSTRAP_SAMPLE_COUNT` samples of learners.
    """
    person_indexes = np.unique(adherent_rows.person, return_inverse=True)[1]
    weights = adherent_rows.weights
    churn_weights = np.bincount(person_indexes, weights * adherent_rows.is_bad)
    total_weights = np.bincount(person_indexes, weights)
    sample_indexes = np.random.default_rng(0).integers(
        len(total_weights), size=(_BOOTSTRAP_SAMPLE_COUNT, len(total_weights))
    )
    return np.quantile(
        churn_weights[sample_indexes].sum(1) / total_weights[sample_indexes].sum(1), (0.025, 0.975)
    ).tolist()
