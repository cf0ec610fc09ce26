"""Benchmark Shapley values and LIME against the shap and lime packages."""

import math
import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
import shap
import xgboost
from lime.lime_tabular import LimeTabularExplainer

from .harness import time_runners
from .tables import format_duration, format_with_maximum, format_with_minimum, print_table
from .target_rows import print_speedup_target
from .workloads import TABLES, Workload, load_workload

EXACT_ROW_COUNT = 12
BATCH_SIZE = 5000
# A result table row and the speedup over the baseline, which is 0 if the error exceeds its limit.
Measurement = tuple[dict[str, object], float]

METHODOLOGY = f"""
We and each peer take equal turns on the same held-out rows, from raw answers, with our default
settings. Peers get the teacher as bare numpy, or as the booster. On nets, each side's error is
against the exact Shapley values of the model that it explains (ours the student, shap's the
teacher), over the same 16 background rows and {EXACT_ROW_COUNT} people. shap runs at the fewest
samples that keep its own error within 5%. LIME is the lime package at its default 5,000 samples; we
give the limit of that sampling.

On nets, over half of a call is the net's own float32 arithmetic on 16 background rows by 128 to 768
coalitions; a bundle may not ask for fewer than 128. SUPPORT2's student is 96 by 48, nine times the
MLP that shap explains. Estimates from the net's slopes had about four times the permitted error with
17 fields, and estimating in log-odds lessened the error by only a tenth.
"""


def _compute_contributions(
    workload: Workload, row: dict[str, object], method: str = "shapley"
) -> np.ndarray:
    return np.array(list(workload.model.explain(row, method).contributions.values()))


def _sum_by_field(workload: Workload, values: np.ndarray) -> np.ndarray:
    """Sum a baseline's per-column `values` over each field's one-hot columns."""
    widths = [1] * len(workload.numbers) + [
        workload.train[name].nunique() for name in workload.categories
    ]
    return np.add.reduceat(values, np.cumsum([0, *widths[:-1]]), -1)


def _format_exact_comparison(
    baseline_name: str, times: dict[str, float], target_speedup: float, max_error: float
) -> Measurement:
    speedup = times["peer"] / times["ours"]
    return {
        "ours": format_duration(times["ours"]),
        baseline_name: format_duration(times["peer"]),
        f"speed ({target_speedup:g}x)": format_with_minimum(speedup, target_speedup),
        "largest difference (1e-4)": format_with_maximum(max_error, 1e-4, ""),
    }, speedup * (max_error <= 1e-4)


def _benchmark_tree_shap(workload: Workload) -> Measurement:
    explainer = shap.TreeExplainer(workload.pipeline[-1])
    rows = workload.rows[:100]

    def explain_with_shap(row: dict[str, object]) -> np.ndarray:
        return explainer.shap_values(
            workload.preprocess_matrix(workload.encode_rows([row])), check_additivity=False
        )[0]

    max_error = max(
        abs(
            _sum_by_field(workload, explain_with_shap(row)) - _compute_contributions(workload, row)
        ).max()
        for row in rows
    )
    times = time_runners(
        {"ours": workload.model.explain, "peer": explain_with_shap}, rows, round_count=15
    )
    return _format_exact_comparison("TreeExplainer", times, 4, max_error)


def _benchmark_batch_tree_shap(workload: Workload) -> Measurement:
    frame = pd.DataFrame(workload.rows).sample(BATCH_SIZE, replace=True, random_state=0)
    booster = workload.pipeline[-1].get_booster()

    def explain_with_xgboost(rows: pd.DataFrame) -> np.ndarray:
        matrix = xgboost.DMatrix(workload.preprocess_frame(rows), nthread=1)
        return _sum_by_field(workload, booster.predict(matrix, pred_contribs=True)[:, :-1])

    sdk_values = np.transpose(list(workload.model.explain_many(frame).contributions.values()))
    times = time_runners(
        {"ours": workload.model.explain_many, "peer": explain_with_xgboost}, [frame], round_count=5
    )
    return _format_exact_comparison(
        "pred_contribs", times, 5, abs(sdk_values - explain_with_xgboost(frame)).max()
    )


def _compute_exact_shapley(
    predict_proba: object, x: np.ndarray, background: np.ndarray
) -> np.ndarray:
    """Compute the Shapley values of row `x` over `background` by enumerating all coalitions."""
    field_count = len(x)
    coalition_masks = (np.arange(2**field_count)[:, None] >> np.arange(field_count)) & 1 > 0
    coalition_values = np.mean(
        [predict_proba(np.where(coalition_masks, x, row))[:, 1] for row in background], 0
    )
    weights = np.array(
        [1 / (field_count * math.comb(field_count - 1, size)) for size in range(field_count)]
    )
    excluding_coalitions = [
        np.flatnonzero(~coalition_masks[:, field_index]) for field_index in range(field_count)
    ]
    return np.array(
        [
            weights[coalition_masks[coalition_indexes].sum(1)]
            @ (coalition_values[coalition_indexes + 2**f] - coalition_values[coalition_indexes])
            for f, coalition_indexes in enumerate(excluding_coalitions)
        ]
    )


def _compute_l1_error_percent(estimates: list[np.ndarray], exact_values: list[np.ndarray]) -> float:
    return 100 * float(
        np.mean(abs(np.subtract(estimates, exact_values)).sum(1) / np.abs(exact_values).sum(1))
    )


def _benchmark_kernel_shap(workload: Workload) -> Measurement:
    background = workload.model._bundle.arrays["background"]
    rows = workload.rows[:EXACT_ROW_COUNT]
    explainer = shap.KernelExplainer(lambda x: workload.predict_proba(x)[:, 1], background)

    def explain_with_shap(row: dict[str, object], samples: int) -> np.ndarray:
        return explainer.shap_values(
            workload.encode_rows([row])[0], nsamples=samples, l1_reg=False, silent=True
        )

    x = workload.encode_rows(rows)
    sdk_error = _compute_l1_error_percent(
        [_compute_contributions(workload, row) for row in rows],
        [
            _compute_exact_shapley(workload.model._scorer.predict_outputs, person, background)
            for person in x
        ],
    )
    exact_values = [
        _compute_exact_shapley(workload.predict_proba, person, background) for person in x
    ]
    for samples in (32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 2048):
        np.random.seed(0)  # noqa: NPY002  shap draws from numpy's global stream.
        if (
            baseline_error := _compute_l1_error_percent(
                [explain_with_shap(row, samples) for row in rows], exact_values
            )
        ) <= 5:
            break
    runners = {"ours": workload.model.explain, "peer": partial(explain_with_shap, samples=samples)}
    times = time_runners(runners, workload.rows[:20], round_count=5)
    speedup = times["peer"] / times["ours"]
    return {
        "ours": format_duration(times["ours"]),
        "our mean L1 error (5%)": format_with_maximum(round(sdk_error, 2), 5, "%"),
        "KernelExplainer": format_duration(times["peer"]),
        "its samples and error": f"{samples}, {baseline_error:.1f}%",
        "speed (20x)": format_with_minimum(speedup, 20),
    }, speedup * (sdk_error <= 5)


def _benchmark_lime(workload: Workload) -> Measurement:
    x = workload.encode_rows(workload.train[workload.columns].to_dict("records"))
    rows = workload.rows[:10]
    category_indexes = list(range(len(workload.numbers), x.shape[1]))
    explainer = LimeTabularExplainer(
        x, categorical_features=category_indexes, feature_selection="none", random_state=0
    )

    def explain_with_lime(row: dict[str, object]) -> np.ndarray:
        explanation = explainer.explain_instance(
            workload.encode_rows([row])[0], workload.predict_proba, num_features=x.shape[1]
        )
        return np.array([weight for _, weight in sorted(explanation.as_map()[1])])

    def compute_top_five_stability(reruns: list[np.ndarray]) -> float:
        top_five_sets = [frozenset(np.argsort(-abs(weights))[:5]) for weights in reruns]
        return max(map(top_five_sets.count, top_five_sets)) / len(top_five_sets)

    baseline_weights = [[explain_with_lime(row) for _ in range(10)] for row in rows]
    sdk_weights = [
        [_compute_contributions(workload, row, "lime") for _ in range(10)] for row in rows
    ]
    times = time_runners(
        {"ours": partial(workload.model.explain, method="lime"), "peer": explain_with_lime}, rows
    )
    return {
        "ours": format_duration(times["ours"]),
        "lime": format_duration(times["peer"]),
        "speed (20x)": format_with_minimum(times["peer"] / times["ours"], 20),
        "same top five, ours and lime's": ", ".join(
            f"{np.mean([compute_top_five_stability(reruns) for reruns in method_weights]):.0%}"
            for method_weights in (sdk_weights, baseline_weights)
        ),
        "mean gap to lime's mean": abs(
            np.mean(baseline_weights, 1) - np.mean(sdk_weights, 1)
        ).mean(),
    }, times["peer"] / times["ours"]


def main(names: list[str]) -> None:
    warnings.simplefilter("ignore")
    print(METHODOLOGY)
    for title, baseline_name, target_speedup, run_benchmark, kinds in (
        ("Shapley on trees, one row", "shap", 4, _benchmark_tree_shap, ["trees"]),
        (
            f"Shapley on trees, {BATCH_SIZE:,} rows",
            "XGBoost",
            5,
            _benchmark_batch_tree_shap,
            ["trees"],
        ),
        ("Shapley on nets, at 5% error", "shap", 20, _benchmark_kernel_shap, ["net"]),
        ("LIME", "lime", 20, _benchmark_lime, ["trees", "net"]),
    ):
        workloads = [load_workload(name, kind) for name in names for kind in kinds]
        rows, speedups = zip(*map(run_benchmark, workloads), strict=True)
        labels = [
            {"data": current_workload.title, "form": current_workload.kind}
            for current_workload in workloads
        ]
        print_table(title, [label | row for label, row in zip(labels, rows, strict=True)])
        print_speedup_target(title, baseline_name, target_speedup, speedups)


if __name__ == "__main__":
    main(sys.argv[1:] or list(TABLES))
