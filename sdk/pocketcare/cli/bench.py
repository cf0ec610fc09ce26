"""Implement `pocketcare bench`: benchmark each installed backend in a separate process."""

from __future__ import annotations

import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

from ..errors import BundleError, check_choice, make_input_error
from ..inference.backends import BACKENDS
from ..latency import OPERATIONS, build_workloads, speed_test
from ..model import load

BUDGET_NAMES = ("start", "memory", *OPERATIONS)
_COLD_START_RUNS = 3
_PACKAGES = ("pocketcare", "numpy", "onnxruntime", "ai-edge-litert", "tflite-runtime")
_COLD_START_SCRIPT = """
import json, sys, time, pocketcare
pocketcare.load(sys.argv[1], sys.argv[2]).predict(json.loads(sys.argv[3]))
print(time.time())
"""


def parse_budgets(budget_arguments: Iterable[str]) -> dict[str, float]:
    budgets = {}
    for name, _, limit in (text.partition("=") for text in budget_arguments):
        check_choice("budget", name, BUDGET_NAMES)
        if not limit.replace(".", "", 1).isdecimal():
            raise make_input_error("argument", f"a budget is written {name}=NUMBER")
        budgets[name] = float(limit)
    return budgets


def run_benchmark(
    bundle_path: str, backend: str, duration_seconds: float, budgets: dict[str, float]
) -> dict[str, Any]:
    """Benchmark the bundle at `bundle_path` and compare the measurements with `budgets`.

    If `backend` is "auto", unavailable backends are skipped and listed under "skipped".
    """
    model = load(bundle_path)
    workloads = build_workloads(model)
    for name in budgets.keys() - {"start", "memory", *workloads}:
        raise make_input_error(
            "argument", f"this bundle does not {name}, so that budget cannot be checked"
        )
    row_json = json.dumps(workloads["explain"][1][0])
    results = {}
    skipped = {}
    for name in BACKENDS if backend == "auto" else [backend]:
        try:
            load(bundle_path, name)
        except BundleError as error:
            if backend != "auto":
                raise
            skipped[name] = str(error)
            continue
        print(f"Timing {name}...", file=sys.stderr)
        results[name] = _measure_backend(bundle_path, name, row_json, duration_seconds)
    violations = [
        f"{name}: {key} takes {_get_measurement(timings, key):.3g}, over its budget of {limit:g}"
        for name, timings in results.items()
        for key, limit in budgets.items()
        if _get_measurement(timings, key) > limit
    ]
    metadata_fields = {"model": model.name, "version": model.version, "device": _get_device_info()}
    return metadata_fields | {"backends": results, "skipped": skipped, "over_budget": violations}


def _measure_backend(
    bundle_path: str, backend: str, row_json: str, duration_seconds: float
) -> dict[str, Any]:
    start_durations = []
    for _ in range(_COLD_START_RUNS):
        launch_time = time.time()
        start_durations.append(
            float(_run_python_subprocess("-c", _COLD_START_SCRIPT, bundle_path, backend, row_json))
            - launch_time
        )
    timings = json.loads(
        _run_python_subprocess("-m", __name__, bundle_path, backend, str(duration_seconds))
    )
    return {"start_ms": 1000 * sorted(start_durations)[_COLD_START_RUNS // 2], **timings}


def _get_measurement(measurements: dict[str, Any], budget_name: str) -> float:
    if budget_name in OPERATIONS:
        return measurements[budget_name]["p95"]
    return measurements["start_ms" if budget_name == "start" else "peak_mb"]


def _run_python_subprocess(*arguments: str) -> str:
    # An app may vendor the SDK in a directory that is not on a new process's import path.
    directories = filter(None, (str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")))
    environment = {"PYTHONPATH": os.pathsep.join(directories), "OPENBLAS_NUM_THREADS": "1"}
    process = subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True
    )
    if process.returncode:
        raise BundleError(f"the timing run failed: {process.stderr.strip()[-300:]}")
    return process.stdout


def _read_system_property(path: str, *property_names: str) -> str | None:
    lines = Path(path).read_text().splitlines() if Path(path).exists() else []
    properties = {
        key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)
    }
    return next((properties[key] for key in property_names if key in properties), None)


def _get_device_info() -> dict[str, Any]:
    installed_versions = {
        name: [distribution.version for distribution in metadata.distributions(name=name)]
        for name in _PACKAGES
    }
    return {
        "name": _read_system_property("/proc/cpuinfo", "Model", "Hardware", "model name")
        or platform.processor(),
        "machine": platform.machine(),
        "system": f"{platform.system()} {platform.release()}",
        "python": platform.python_version(),
        **{name: versions[0] for name, versions in installed_versions.items() if versions},
    }


def get_peak_megabytes() -> float:
    """Return the peak resident memory in MB, or NaN if unavailable, as on macOS and Windows."""
    peak = _read_system_property("/proc/self/status", "VmHWM")
    return int(peak.split()[0]) * 1024 / 1e6 if peak else float("nan")


def format_benchmark(benchmark_results: dict[str, Any]) -> str:
    device = ", ".join(f"{key} {value}" for key, value in benchmark_results["device"].items())
    lines = [f"{benchmark_results['model']}, version {benchmark_results['version']}", device]
    for name, timings in benchmark_results["backends"].items():
        lines += [
            "",
            f"{name}: cold start {timings['start_ms']:.0f} ms, peak memory {timings['peak_mb']:.0f} MB",
        ]
        lines.append(f"  {'ms':<8}{'p50':>10}{'p95':>10}{'p99':>10}")
        lines += [
            f"  {operation:<8}" + "".join(f"{ms:>10.3f}" for ms in timings[operation].values())
            for operation in OPERATIONS
            if operation in timings
        ]
    return "\n".join(
        [*lines, *(f"\nNot timed: {reason}" for reason in benchmark_results["skipped"].values())]
    )


if __name__ == "__main__":
    timings = speed_test(load(sys.argv[1], sys.argv[2]), float(sys.argv[3]))
    print(json.dumps({"peak_mb": get_peak_megabytes(), **timings}))
