"""Benchmark export, the API and the CLI across model sizes, on simulated data."""

import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

import pocketcare

from .harness import BENCH_DIRECTORY, build_bundle, time_runners
from .tables import format_duration, print_table, print_target

ACTIONABLE_COUNT = 12
ROW_COUNT = 6000


def _create_booster(tree_count: int, max_depth: int) -> XGBClassifier:
    return XGBClassifier(
        n_estimators=tree_count, max_depth=max_depth, learning_rate=0.03, max_bin=64
    )


# (feature count, title, teacher), where a teacher of None means SEP.
MODEL_CONFIGS = (
    *((feature_count, "SEP", None) for feature_count in (5, 30, 200)),
    (5, "50 trees of depth 3", _create_booster(50, 3)),
    (40, "300 trees of depth 6", _create_booster(300, 6)),
    (200, "1000 trees of depth 12", _create_booster(1000, 12)),
    (20, "a forest of 300", RandomForestClassifier(300, min_samples_leaf=3, random_state=0)),
)


def _simulate_table(feature_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(feature_count)
    x = rng.normal(size=(ROW_COUNT, feature_count)).round(2)
    score = (
        x @ (1 / np.arange(1, feature_count + 1))
        + 0.5 * x[:, 0] * x[:, 1]
        + rng.logistic(size=len(x))
    )
    return pd.DataFrame(x).add_prefix("x").assign(y=1 * (score > 1))


def _time_single_call(function: Callable[[], object]) -> str:
    start_time = time.perf_counter()
    function()
    return format_duration(time.perf_counter() - start_time)


def _benchmark_model(
    feature_count: int, title: str, teacher: Any
) -> tuple[dict[str, object], dict[str, object]]:
    table = _simulate_table(feature_count)
    x = table.drop(columns="y")
    action_spec = {"change": "any", "safe": [-2, 2], "step": 0.05}
    spec = {
        "name": "sizes",
        "teacher": "sep",
        "outcome": {"column": "y", "bad": [1], "threshold": 0.4},
        "features": {
            name: {"type": "number"} | (action_spec if i < ACTIONABLE_COUNT else {})
            for i, name in enumerate(x)
        },
        "advice": {"refits": 0},
    }
    if teacher is not None:
        teacher.fit(x, table.y)
        spec["allow_small_leaves"] = True
    path, metrics = build_bundle("sizes", spec, table, teacher=teacher, report=True)
    model = pocketcare.load(path)
    rows = x[:200][model.predict_many(x[:200]).high][:20].to_dict("records")
    name = {"model": f"{feature_count} features, {title}"}
    calls = {
        "predict": model.predict,
        "Shapley": model.explain,
        "LIME": lambda row: model.explain(row, "lime"),
        "advise": model.advise,
    }
    first_call_times = {
        operation: _time_single_call(lambda call=call: call(rows[0]))
        for operation, call in calls.items()
    }
    api_cells = {
        operation: f"{format_duration(seconds)} ({first_call_times[operation]})"
        for operation, seconds in time_runners(calls, rows, 3).items()
    }
    batch_rows = x.sample(10_000, replace=True, random_state=0)
    batch_cells = {"10,000 rows": _time_single_call(lambda: model.predict_many(batch_rows))}
    batch_rows.to_csv(BENCH_DIRECTORY / "rows.csv", index=False)
    command = [
        sys.executable,
        "-m",
        "pocketcare.cli",
        "predict",
        path,
        BENCH_DIRECTORY / "rows.csv",
    ]
    export_cells = {
        "build": format_duration(metrics["seconds"]),
        "bundle": f"{metrics['bytes'] / 1000:.0f} KB",
        "load": _time_single_call(lambda: pocketcare.load(path)),
        "CLI, 10,000 rows": _time_single_call(
            lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        ),
    }
    if (feature_count, teacher) == (30, None):
        is_met = metrics["bytes"] <= 150_000
        print_target("A net bundle of 30 features", "150 KB", export_cells["bundle"], is_met)
    return name | {"auto picks": model.backend} | api_cells | batch_cells, name | export_cells


if __name__ == "__main__":
    api_rows, other_rows = zip(*(_benchmark_model(*size) for size in MODEL_CONFIGS), strict=True)
    print(
        f"\nEach has {ROW_COUNT:,} simulated rows, up to {ACTIONABLE_COUNT} levers, a report and no refits."
    )
    print_table("The API, by model size (and each first call)", api_rows)
    print_table("Export and the CLI, by model size", other_rows)
