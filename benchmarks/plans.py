"""Benchmark plans on two real event logs.

Cover feasibility, risk reduction, predicted plan risk, exhaustive search, ablation and latency.
"""

import contextlib
import io
import itertools
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import sem

import pocketcare
from examples.cohorts import get_public_data_path
from pocketcare.events.timestamps import to_date
from pocketcare.inputs.ids import normalize_id
from pocketcare.plans.feasibility import FeasibilityModel, HistoryFeasibility, project_features
from pocketcare.plans.optimizer import TARGET_RISK_REDUCTION, PlanOptimizer
from pocketcare.plans.schedules import IDLE_DAYS, simulate_features
from pocketcare.plans.weeks import count_covering_weeks
from pocketcare_export.data.churn.activity_dataset import ActivityCohort, load_activity_dataset
from pocketcare_export.data.dataset import Dataset
from pocketcare_export.findings import Findings
from pocketcare_export.recourse.plans import week_generator
from pocketcare_export.recourse.plans.cooccurrence import add_cooccurring_events
from pocketcare_export.recourse.plans.plan_evaluation import (
    compute_reduction_and_feasibility,
    optimize_plan,
)
from pocketcare_export.recourse.plans.retained_learners import (
    MIN_SUPPORT,
    RetainedLearners,
    sample_high_risk_rows,
)
from pocketcare_export.spec.schema import parse_spec

from . import plan_baselines
from .harness import build_bundle, load_example_spec
from .plan_speed import PlanInput, time_both_versions
from .tables import (
    format_duration,
    format_with_maximum,
    format_with_minimum,
    print_table,
    print_target,
)

LOGS = {
    "learners": ("learners_2013.csv.gz", "learners_2014.csv.gz"),
    "mobile_game": ("mobile_game_events.csv.gz", None),
}
CASE_COUNT = 1500
SEARCHED_CASE_COUNT = 300
TIMED_CASE_COUNT = 150
# Exhaustive search enumerates schedules of up to MAX_STEPS steps. Longer ones are rarely feasible.
MAX_STEPS = 6
METHODOLOGY = """
A case is a held-out learner, on a day when they had not left and an idle week would put them at high
risk. `learners` trains on 2013 and is tested on 2014. The generator's settings were chosen on other days of
2014, and nothing was tuned on `mobile_game`. Truly within reach means that 10 of the 100 most similar
training learners who stayed did as much. Exhaustive search has that true reach, which the device lacks.
The test of the promise is not a trial: those learners chose to be active, and many did more than was asked.
On `mobile_game`, nearly everyone stops, and even those who stay seldom play on more than a day or two of the
next week. What is within reach there cuts the risk by about a tenth; asking more would leave reach.
"""
ABLATION_METHODOLOGY = """
Each judge of reach knows the same about a learner, and has its cut set on the validation rows by the same
rule. Since a stricter cut trades gain for reach, the last column moves each cut until 95% of plans are within
reach. A difference is paired, with its 95% interval. That column is blank where four steps of the cut do not
get there.
"""


class Experiment(NamedTuple):
    name: str
    path: Path
    model: pocketcare.Model
    results: dict[str, Any]
    dataset: Dataset[ActivityCohort]
    retained_learners: RetainedLearners
    row_indexes: np.ndarray
    cases: list[PlanInput]


def prepare_experiment(name: str) -> Experiment:
    spec = load_example_spec(name) | {"generator": name == "learners"}
    train, test = (file and get_public_data_path(file) for file in LOGS[name])
    path, results = build_bundle(f"plans-{name}", spec, train, test=test)
    with contextlib.redirect_stderr(io.StringIO()):
        dataset = add_cooccurring_events(
            load_activity_dataset(parse_spec(spec), train, test, Findings())
        )
    model = pocketcare.load(path, "numpy")
    # Use the end of the sample, because the hyperparameters were tuned on its start.
    row_indexes = sample_high_risk_rows(dataset.test, model._scorer, len(dataset.test))[
        -CASE_COUNT:
    ]
    cases = _extract_plan_inputs(test or train, spec["events"], dataset.test, row_indexes)
    return Experiment(
        name, path, model, results, dataset, RetainedLearners(dataset.teaching), row_indexes, cases
    )


def _extract_plan_inputs(
    file: Any, column_names: dict[str, str], cohort: ActivityCohort, row_indexes: np.ndarray
) -> list[PlanInput]:
    """Return the raw events that the device would hold, and the date, for each of `row_indexes`."""
    log = pd.read_csv(file, dtype={column_names["user"]: str}).rename(
        columns={v: k for k, v in column_names.items()}
    )
    times = pd.to_datetime(log.time, unit="s" if log.time.dtype.kind in "if" else None)
    log = log.assign(day=times).dropna(subset="user").sort_values("day", kind="stable")
    user_keys = {user: normalize_id(user) for user in log.user.unique()}
    events_by_user = log.groupby(log.user.map(user_keys))
    cases = []
    for row_index in row_indexes:
        events = events_by_user.get_group(cohort.users[cohort.person[row_index]])
        as_of = to_date(int(cohort.day[row_index]))
        past_events = events[events.day < pd.Timestamp(as_of) + pd.Timedelta(days=1)]
        cases.append(
            (past_events[[key for key in column_names if key != "user"]].to_dict("records"), as_of)
        )
    return cases


def _get_step_date(step: dict[str, Any]) -> date:
    return pd.Timestamp(step["time"]).date()


def evaluate_public_api(experiment: Experiment) -> dict[str, object]:
    """Evaluate all three options of `model.plan`, called with raw events."""
    model = experiment.model
    replay_matches = []
    feasibility_flags = []
    risk_reductions = []
    success_flags = []
    neighbor_weeks = experiment.retained_learners.find_neighbor_weeks(
        experiment.dataset.test, experiment.row_indexes
    )
    for (events, as_of), neighbors in zip(experiment.cases, neighbor_weeks, strict=True):
        plans = model.plan(events, as_of)
        risk_reductions.append(1 - plans.options[0].risk / plans.risk if plans.options else 0)
        success_flags.append(plans.status == "found")
        for plan in plans.options:
            replay_matches.append(
                model.predict(model.features(events + plan.events, plan.until)).risk == plan.risk
            )
            kinds = [step["kind"] for step in plan.steps]
            required_counts = [
                *map(kinds.count, model.actions),
                len({*map(_get_step_date, plan.steps)}),
            ]
            feasibility_flags.append((neighbors >= required_counts).all(1).sum() >= MIN_SUPPORT)
    return {
        "log": experiment.name,
        "cases": len(risk_reductions),
        "plans that replay exactly": f"{sum(replay_matches)} of {len(replay_matches)}",
        "first plan cuts a fifth (90%)": format_with_minimum(
            100 * np.mean(np.array(risk_reductions) >= TARGET_RISK_REDUCTION), 90, "%"
        ),
        "median cut": f"{np.median(risk_reductions):.0%}",
        "crosses the threshold": f"{np.mean(success_flags):.0%}",
        "plans truly within reach (92%)": format_with_minimum(
            100 * np.mean(feasibility_flags), 92, "%"
        ),
    }


def summarize_plan_risk(experiment: Experiment) -> dict[str, object]:
    """Return the build report's predicted and observed risk for completed plans."""
    plan_risk = experiment.results["advice"]["promise"] or {"cases": 0, "interval": [np.nan] * 2}
    low, high = plan_risk["interval"]
    return {
        "log": experiment.name,
        "cases who did their plan (500)": f"{plan_risk['cases']}"
        + (" **missed**" if plan_risk["cases"] < 500 else ""),
        "learners": plan_risk.get("people", ""),
        "promised": f"{plan_risk.get('promised', np.nan):.1%}",
        "stopped": f"{plan_risk.get('stopped', np.nan):.1%} ({low:.1%} to {high:.1%})"
        + ("" if low <= plan_risk.get("promised", np.nan) else " **missed**"),
    }


def _enumerate_schedules(day_count: int, action_count: int) -> np.ndarray:
    one_hot_steps = np.eye(day_count * action_count, dtype=np.int8)
    schedule_groups = (
        one_hot_steps[
            np.array([*itertools.combinations(range(len(one_hot_steps)), step_count)])
        ].sum(1, dtype=np.int8)
        for step_count in range(1, min(MAX_STEPS, len(one_hot_steps)) + 1)
    )
    return np.concatenate([*schedule_groups]).reshape(-1, day_count, action_count)


def compare_exhaustive_search(experiment: Experiment) -> dict[str, object]:
    """Compare plan effort with the minimum found by exhaustive search.

    The optimum must be robust and feasible, with no inactive period longer than the churn gap.
    """
    model = experiment.model
    test = experiment.dataset.test
    row_indexes = experiment.row_indexes[:SEARCHED_CASE_COUNT]
    optimizer = model._planner.optimizer
    activity = model._activity_encoder
    schedules = _enumerate_schedules(model.plan_days, len(model.actions))
    mixes, mix_indexes = np.unique(
        np.c_[schedules.sum(1), schedules.any(2).sum(1)], axis=0, return_inverse=True
    )
    efforts = schedules.sum(1) @ optimizer.actions.costs
    effort_pairs = []
    for row_index, neighbors in zip(
        row_indexes,
        experiment.retained_learners.find_neighbor_weeks(test, row_indexes),
        strict=True,
    ):
        history = test.get_history(row_index)
        day = int(test.day[row_index])
        is_feasible = (count_covering_weeks(neighbors, mixes) >= MIN_SUPPORT)[mix_indexes]
        for effort in np.unique(efforts[is_feasible]):
            candidates = schedules[is_feasible & (efforts == effort)]
            added_activity = optimizer.actions.to_daily_counts(candidates).transpose(1, 0, 2)
            scores = [
                model._scorer.head.compute_log_odds(
                    model._scorer.device_model.score_batch(
                        simulate_features(
                            history, day, added_activity, idle_days, activity.window_length
                        )
                    )
                )
                for idle_days in (0, IDLE_DAYS)
            ]
            robust_schedules = candidates[optimizer.is_robust(*scores, model._margin)]
            active_day_lists = (
                [history.days[-1] - day - 1, *np.flatnonzero(s.any(1)), len(s)]
                for s in robust_schedules
            )
            if any(np.diff(days).max() <= activity.churn_gap for days in active_day_lists):
                sdk_result = [
                    c
                    for c in optimize_plan(optimizer, test, row_index, model._margin).choices
                    if c.robust
                ]
                effort_pairs.append(
                    (
                        sdk_result[0].action_counts[:-1] @ optimizer.actions.costs
                        if sdk_result
                        else np.nan,
                        effort,
                    )
                )
                break
    ratios = np.array([sdk_result / min_effort for sdk_result, min_effort in effort_pairs])
    solved_ratios = ratios[~np.isnan(ratios)]
    return {
        "log": experiment.name,
        "solved by exhaustive search": f"{len(ratios)} of {len(row_indexes)}",
        "of those, by ours": len(solved_ratios),
        "effort over the least (1.05x)": format_with_maximum(solved_ratios.mean(), 1.05)
        if len(solved_ratios)
        else "none",
    }


def _fit_feasibility_estimators(experiment: Experiment) -> dict[str, FeasibilityModel]:
    model = experiment.model
    train = experiment.dataset.train
    days = experiment.model.plan_days
    training_data = week_generator.build_training_data(
        train, model._scorer, experiment.retained_learners
    )
    prototypes = project_features(model._bundle.summaries.prototypes, training_data.projection)
    baselines = {
        "classifier of reach": plan_baselines.fit_feasibility_classifier(training_data),
        "table for 256 prototypes": plan_baselines.fit_lookup_table(
            training_data, plan_baselines.compute_centroids(training_data, 256)
        ),
        f"table for the bundle's {len(prototypes)}": plan_baselines.fit_lookup_table(
            training_data, prototypes
        ),
    }
    estimators: dict[str, FeasibilityModel] = {
        "generator (ships)": week_generator.create_feasibility_model(train, model._bundle.arrays)
    }
    for name, estimate_feasibility in baselines.items():
        estimators[name] = plan_baselines.BaselineEstimator(
            estimate_feasibility,
            training_data.projection,
            days,
            model._planner.actions.metric_indexes,
        )
    variants: dict[str, Any] = {
        "generator, no discriminator": {"is_adversarial": False},
        "generator, discriminator only": {"feasibility_weight": 0},
    }
    for name, settings in variants.items():
        with contextlib.redirect_stderr(io.StringIO()):
            net = week_generator.train_week_generator(
                training_data, experiment.retained_learners.action_mixes, days, 0, **settings
            )
        estimators[name] = week_generator.create_feasibility_model(train, net.arrays)
    for estimator in estimators.values():
        estimator.min_score = week_generator.calibrate_support_threshold(
            estimator, experiment.dataset.validation, model._scorer, experiment.retained_learners
        )
    return estimators | {"own last four weeks": HistoryFeasibility(model._activity_encoder)}


def run_ablation(experiment: Experiment) -> list[dict[str, object]]:
    neighbor_weeks = experiment.retained_learners.find_neighbor_weeks(
        experiment.dataset.test, experiment.row_indexes
    )

    def evaluate_estimator(estimator: FeasibilityModel) -> tuple[np.ndarray, float]:
        optimizer = PlanOptimizer(
            experiment.model._scorer, experiment.model._activity_encoder, estimator
        )
        risk_reductions, is_feasible = compute_reduction_and_feasibility(
            optimizer,
            neighbor_weeks,
            experiment.dataset.test,
            experiment.row_indexes,
            experiment.model._margin,
        )
        return risk_reductions, is_feasible[risk_reductions > 0].mean()

    def interpolate_reduction_at_95(
        estimator: FeasibilityModel, risk_reductions: np.ndarray, feasible_fraction: float
    ) -> str:
        step = -1 / 64 if feasible_fraction > 0.95 else 1 / 64
        for _ in range(0 if isinstance(estimator, HistoryFeasibility) else 4):
            estimator.min_score += step
            previous_point = (feasible_fraction, risk_reductions.mean())
            (risk_reductions, feasible_fraction) = evaluate_estimator(estimator)
            if (feasible_fraction > 0.95) != (step < 0):
                feasible_fractions, mean_reductions = zip(
                    *sorted([previous_point, (feasible_fraction, risk_reductions.mean())]),
                    strict=True,
                )
                return f"{np.interp(0.95, feasible_fractions, mean_reductions):.1%}"
        return ""

    table = []
    reference_reductions = None
    for name, estimator in _fit_feasibility_estimators(experiment).items():
        risk_reductions, feasible_fraction = evaluate_estimator(estimator)
        reference_reductions = (
            risk_reductions if reference_reductions is None else reference_reductions
        )
        differences = 100 * (risk_reductions - reference_reductions)
        table.append(
            {
                "judge of reach": name,
                "first plans within reach": f"{feasible_fraction:.1%}",
                "cut a fifth": f"{np.mean(risk_reductions >= TARGET_RISK_REDUCTION):.1%}",
                "mean cut": f"{risk_reductions.mean():.1%}",
                "points over the generator": f"{differences.mean():+.2f} ± {1.96 * sem(differences):.2f}",
                "mean cut at 95% reach": interpolate_reduction_at_95(
                    estimator, risk_reductions, feasible_fraction
                ),
            }
        )
    return table


def benchmark_latency(experiment: Experiment) -> None:
    timings = time_both_versions(
        experiment.model, experiment.path, experiment.cases[:TIMED_CASE_COUNT]
    )
    rows: list[dict[str, object]] = [
        {
            "": name,
            "plan(k=3)": format_duration(plan_seconds),
            "options returned": f"{option_count:.1f}",
            "features and prediction": format_duration(prediction_seconds),
        }
        for name, (plan_seconds, prediction_seconds, option_count) in timings.items()
    ]
    print_table(f"Three plans, on the same net and {TIMED_CASE_COUNT} cases", rows)
    speedup = timings["release 0.1.0"][0] / timings["now"][0]
    print_target("Three plans", "3x release 0.1.0", f"{speedup:.1f}x", speedup >= 3)


def print_recourse_audit(experiment: Experiment) -> None:
    methods = experiment.results["audit"]["methods"]
    rows = [
        {
            "method": name,
            "successful": f"{method['successful']:.0%}",
            "mean cost of success": f"{method['mean_cost_of_success'] or np.nan:.0f}",
            "told from real rows": f"{method['discriminator_accuracy']:.0%}",
            "time": format_duration(method["seconds"]),
        }
        for name, method in methods.items()
    ]
    print_table("The recourse paper's audit, with `generator = true`", rows)
    print(
        "\n`gan` and `rgd` move derived features, which nobody can do. `plans` stay within reach."
    )
    speedup = methods["rgd"]["seconds"] / methods["gan"]["seconds"]
    print_target("The generator of moves", "100x RGD", f"{speedup:.0f}x", speedup >= 100)


def print_report(experiments: list[Experiment]) -> None:
    print(METHODOLOGY)
    print_table("Plans within reach", [*map(evaluate_public_api, experiments)])
    print_table("Learners who happened to do their plan", [*map(summarize_plan_risk, experiments)])
    print_table("Plans against exhaustive search", [*map(compare_exhaustive_search, experiments)])
    for experiment in experiments:
        print_table(f"Who judges reach: {experiment.name}", run_ablation(experiment))
    print(ABLATION_METHODOLOGY)
    benchmark_latency(experiments[0])
    print_recourse_audit(experiments[0])


if __name__ == "__main__":
    print_report([*map(prepare_experiment, LOGS)])
