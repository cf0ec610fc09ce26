"""Audit the generator, gradient descent and plans on test rows, as in the recourse paper."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from pocketcare.inference import Generator

from ..data.subgroups import Subgroups
from ..device_models.serialized_model import SerializedModel
from ..privacy import MIN_GROUP_SIZE, compute_anonymous_histogram, count_people
from ..utils.determinism import seed_torch
from .evaluators import RecourseEvaluator
from .gradient_descent import tune_gradient_descent
from .torch_models import RiskFunction, TorchNet, build_feature_constraints, to_tensor

_LATENCY_ROW_COUNT = 20
_TUNING_ROW_COUNT = 40


def audit_recourse(
    evaluator: RecourseEvaluator,
    generator: Generator,
    margin: float,
    predict_risk: RiskFunction,
    student: SerializedModel,
    subgroups: Subgroups,
) -> dict[str, Any]:
    """Measure the success rate, cost, realism and latency of each recourse method.

    Success is evaluated with the teacher's `predict_risk`. `subgroups` labels each test row.
    """
    scorer = evaluator.scorer
    dataset = evaluator.dataset
    test = dataset.test
    constraints = build_feature_constraints(dataset.teaching)
    row_indexes, x, denied_fraction = evaluator.sample_high_risk_rows(test)
    if count_people(test.person[row_indexes]) < MIN_GROUP_SIZE:
        return {}
    methods: dict[str, Any] = {"gan": generator}
    results: dict[str, Any] = {}
    with seed_torch(0):
        x_tuning = evaluator.sample_high_risk_rows(dataset.teaching).x[:_TUNING_ROW_COUNT]
        methods["rgd"] = tune_gradient_descent(
            TorchNet(student, test), constraints, scorer.threshold, predict_risk, x_tuning
        )
        method_outputs = {
            name: (run_method(x), _measure_latency(run_method, x[:, None]))
            for name, run_method in methods.items()
        }
    for name, run_method in evaluator.get_extra_audit_methods(margin).items():
        method_outputs[name] = (
            np.array([run_method(row_index) for row_index in row_indexes.tolist()]),
            _measure_latency(run_method, row_indexes),
        )
    low_risk_rows = constraints.standardize_features(
        to_tensor(test.x[~scorer.is_high_risk(test.x)])
    ).numpy()
    for name, (counterfactuals, latency_seconds) in method_outputs.items():
        costs = (
            constraints.compute_cost(to_tensor(counterfactuals - x).nan_to_num()).double().numpy()
        )
        is_successful = predict_risk(counterfactuals) < scorer.threshold
        person_ids = test.person[row_indexes]
        is_bad = test.is_bad[row_indexes]
        has_outcome = test.weights[row_indexes] > 0
        masks_by_group = {
            "succeeded": is_successful,
            "denied": ~is_successful,
            "truly bad": is_bad,
            "truly good": has_outcome & ~is_bad,
        }
        results[name] = {
            **_summarize_costs(is_successful, costs, person_ids),
            "successful_on_device": float(np.mean(~scorer.is_high_risk(counterfactuals))),
            "discriminator_accuracy": _compute_discriminator_accuracy(
                constraints.standardize_features(to_tensor(counterfactuals)).numpy(), low_risk_rows
            ),
            "seconds": latency_seconds,
            "cost_by_outcome": {
                group_name: {
                    "mean": float(costs[group_mask].mean()),
                    "histogram": compute_anonymous_histogram(
                        costs[group_mask], person_ids[group_mask]
                    ),
                }
                for group_name, group_mask in masks_by_group.items()
                if count_people(person_ids[group_mask]) >= MIN_GROUP_SIZE
            },
            "by_subgroup": {
                f"{column} = {label}": _summarize_costs(
                    is_successful[group_mask], costs[group_mask], person_ids[group_mask]
                )
                for column, labels in subgroups.items()
                for label in np.unique(labels[row_indexes])
                if count_people(person_ids[group_mask := labels[row_indexes] == label])
                >= MIN_GROUP_SIZE
            },
        }
    return {"share_denied": denied_fraction, "rows": len(row_indexes), "methods": results}


def _measure_latency(run_method: Callable[[Any], object], method_inputs: np.ndarray) -> float:
    """Return the mean wall-clock time of `run_method` per call, in seconds.

    It is timed on the first `_LATENCY_ROW_COUNT` of `method_inputs`, after one warm-up call.
    """
    run_method(method_inputs[0])
    start = time.perf_counter()
    for method_input in method_inputs[:_LATENCY_ROW_COUNT]:
        run_method(method_input)
    return (time.perf_counter() - start) / len(method_inputs[:_LATENCY_ROW_COUNT])


def _summarize_costs(
    is_successful: np.ndarray, costs: np.ndarray, person_ids: np.ndarray
) -> dict[str, Any]:
    """Return the mean of `is_successful`, and aggregate `costs` of successes and failures.

    A cost that describes fewer than `MIN_GROUP_SIZE` distinct `person_ids` is None.
    """
    is_disclosable = [
        count_people(person_ids[group_mask]) >= MIN_GROUP_SIZE
        for group_mask in (is_successful, ~is_successful)
    ]
    return {
        "successful": float(is_successful.mean()),
        "mean_cost_of_success": float(costs[is_successful].mean()) if is_disclosable[0] else None,
        "cumulative_cost_of_denial": float(costs[~is_successful].sum())
        if is_disclosable[1] or is_successful.all()
        else None,
    }


def _compute_discriminator_accuracy(
    counterfactuals: np.ndarray, real_rows: np.ndarray
) -> float | None:
    """Return the cross-validated accuracy of classifying `counterfactuals` against `real_rows`.

    A new discriminator is fitted, because only the GAN has one and its generator was trained
    against it.
    """
    row_count = min(len(counterfactuals), len(real_rows))
    if row_count < MIN_GROUP_SIZE:
        return None
    x = np.concatenate(
        [counterfactuals[:row_count], np.random.default_rng(0).permutation(real_rows)[:row_count]]
    )
    return float(
        cross_val_score(
            LogisticRegression(max_iter=500), x, np.arange(2 * row_count) < row_count
        ).mean()
    )
