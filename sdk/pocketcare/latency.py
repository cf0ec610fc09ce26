"""Measure a model's latency on this device, using only its bundle."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import date, timedelta
from itertools import cycle
from typing import Any

import numpy as np

from .model import Model

OPERATIONS = ("predict", "explain", "advise", "plan")
_MIN_CALL_COUNT = 5
_REFERENCE_DATE = date(2025, 6, 1)


def build_workloads(model: Model) -> dict[str, tuple[Callable[[Any], object], list[Any]]]:
    """Map each operation that `model` supports to its callable and synthetic inputs."""
    if model.takes_events:
        kinds = list(model.actions) or [""]
        histories = [
            [
                {
                    "time": f"{_REFERENCE_DATE - timedelta(day)}T10:00:00",
                    "kind": kinds[day % len(kinds)],
                }
                for day in range(idle_days, 180, interval_days)
            ]
            for idle_days in (0, 5, 12)
            for interval_days in (1, 3, 9)
        ]
        workloads: dict[str, tuple[Callable[[Any], object], list[Any]]] = {
            "predict": (
                lambda events: model.predict(model.features(events, _REFERENCE_DATE)),
                histories,
            ),
            "explain": (
                model.explain,
                [model.features(events, _REFERENCE_DATE) for events in histories],
            ),
        }
        if model.actions and not model.is_stopped:
            at_risk_histories = [
                events
                for events in histories
                if model.plan(events, _REFERENCE_DATE).status != "not_needed"
            ]
            workloads["plan"] = (
                lambda events: model.plan(events, _REFERENCE_DATE),
                at_risk_histories or histories,
            )
        return workloads
    rows = model.made_up_rows()
    workloads = {"predict": (model.predict, rows), "explain": (model.explain, rows)}
    if any(field.change for field in model.fields):
        workloads["advise"] = (
            model.advise,
            [row for row in rows if model.predict(row).high] or rows,
        )
    return workloads


def speed_test(model: Model, seconds: float = 0.5) -> dict[str, dict[str, float]]:
    """Time each operation for `seconds`; return its p50, p95 and p99 latency in milliseconds."""
    results = {}
    for name, (operation, inputs) in build_workloads(model).items():
        operation(inputs[0])  # warm-up: the first call builds lookup tables
        latencies_ms: list[float] = []
        input_cycle = cycle(inputs)
        deadline = time.perf_counter() + seconds
        while (start := time.perf_counter()) < deadline or len(latencies_ms) < _MIN_CALL_COUNT:
            operation(next(input_cycle))
            latencies_ms.append(1000 * (time.perf_counter() - start))
        results[name] = {
            f"p{percentile}": float(np.percentile(latencies_ms, percentile))
            for percentile in (50, 95, 99)
        }
    return results
