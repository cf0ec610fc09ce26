"""Utilities for model quality benchmarks, which measure no time and can run in parallel."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import pandas as pd
from tqdm import tqdm

import pocketcare

from .harness import build_bundle
from .workloads import infer_feature_specs


def run_in_parallel[Result](
    function: Callable[..., Result], cases: Iterable[tuple[Any, ...]]
) -> list[Result]:
    """Return `function(*case)` for each of `cases`, in order, using one process per core."""
    cases = list(cases)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(os.cpu_count(), context, _limit_to_one_core) as pool:
        results = pool.map(function, *zip(*cases, strict=True))
        return list(tqdm(results, function.__name__, len(cases), file=sys.stderr, mininterval=30))


def _limit_to_one_core() -> None:
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"


def build_model(spec: dict[str, Any], data: Any, **options: Any) -> tuple[pocketcare.Model, Any]:
    """Build and load a bundle under a per-process file name; return the model and metrics."""
    path, metrics = build_bundle(multiprocessing.current_process().name, spec, data, **options)
    return pocketcare.load(path), metrics


def disable_refits(spec: dict[str, Any]) -> dict[str, Any]:
    """Return `spec` with `advice.refits` set to 0.

    Refits only determine intervals and the advice margin. They affect no risk, level or score.
    """
    return spec | {"advice": spec.get("advice", {}) | {"refits": 0}}


def create_permissive_spec(
    table: pd.DataFrame, numbers: list[str], categories: list[str]
) -> dict[str, Any]:
    """Create a spec that accepts every row of `table`, so all models score the same rows."""
    features = infer_feature_specs(table, numbers, categories)
    for name, feature in features.items():
        observed_values = table[name].dropna()
        feature |= {"optional": len(observed_values) < len(table), "missing": []}
        if name in numbers:
            feature["range"] = [observed_values.min().item(), observed_values.max().item()]
        else:
            feature["values"] = sorted(observed_values.unique())
    threshold = round(float((table.event > 0).mean()), 2)
    outcome = {"column": "event", "bad": [1], "threshold": threshold}
    return {"name": "benchmark", "outcome": outcome, "features": features}
