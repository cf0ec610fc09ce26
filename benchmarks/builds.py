"""Measure build CPU time and memory: against past releases, with many categories, and `make demo`."""

import compileall
import os
import subprocess
import sys
from typing import Any

import numpy as np
import pandas as pd
import tomlkit

import pocketcare
import pocketcare_export
from examples.cohorts import binarize_outcome, load_framingham_cohort, load_survset_table

from .harness import BASELINE_COMMIT, BENCH_DIRECTORY, prepare_release_environment
from .tables import (
    format_duration,
    format_with_maximum,
    format_with_minimum,
    print_table,
    print_target,
)
from .target_rows import print_speedup_target

# The specs below use only keys that both releases accept.
_SAFE_RANGES = {"systolic": [110, 140], "cholesterol": [150, 220], "bmi": [20, 27]}
# Each command's target speedup over `BASELINE_COMMIT`, and its number of timed runs.
_INIT = "`init` on 1,000 rows"
_DEFAULT_BUILD = "A default build of 1,000 rows, with its report"
_SEP_BUILD = "A `sep` build of 3,000 rows, with advice"
_TARGETS_AND_RUN_COUNTS = {_INIT: (3, 7), _DEFAULT_BUILD: (2, 3), _SEP_BUILD: (3, 2)}


def measure_resource_usage(
    *arguments: object, environment: dict[str, str] | None = None
) -> tuple[float, float]:
    """Return a command's CPU seconds, including workers, and its largest process's peak MB."""
    argv = [sys.executable, "-m", *map(str, arguments)]
    devnull = subprocess.DEVNULL
    process = subprocess.Popen(argv, env=environment, stdin=devnull, stdout=devnull, stderr=devnull)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(argv)} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def prepare_build_command(table: pd.DataFrame, spec: dict[str, Any], *options: str) -> list[object]:
    BENCH_DIRECTORY.mkdir(parents=True, exist_ok=True)
    table.to_csv(data_path := BENCH_DIRECTORY / "builds.csv", index=False)
    (spec_path := BENCH_DIRECTORY / "builds.toml").write_text(
        tomlkit.dumps({"name": "builds"} | spec)
    )
    bundle_path = BENCH_DIRECTORY / "builds.pcare"
    return [
        "pocketcare_export.cli",
        "build",
        spec_path,
        "--data",
        data_path,
        "-o",
        bundle_path,
        *options,
    ]


def load_framingham_workload() -> tuple[pd.DataFrame, dict[str, Any]]:
    features: dict[str, Any] = {"age": {"type": "number"}, "sex": {"type": "category"}}
    for name, safe_range in _SAFE_RANGES.items():
        features[name] = {"type": "number", "change": "down", "safe": safe_range}
    outcome = {"column": "heart_disease", "bad": [1], "threshold": 0.35}
    return load_framingham_cohort(), {"outcome": outcome, "features": features}


def load_flchain_workload() -> tuple[pd.DataFrame, dict[str, Any]]:
    features = {
        "num_age": {"type": "number"},
        "fac_sex": {"type": "category"},
        "fac_mgus": {"type": "category"},
        "num_creatinine": {"type": "number", "optional": True},
        "num_kappa": {"type": "number", "change": "down", "safe": [0.5, 1.9]},
        "num_lambda": {"type": "number", "change": "down", "safe": [0.6, 2.6]},
    }
    table = binarize_outcome(load_survset_table("flchain"), 3650)[[*features, "event"]]
    outcome = {"column": "event", "bad": [1], "threshold": 0.3}
    return table, {"outcome": outcome, "features": features}


def _prepare_command(operation: str, table: pd.DataFrame, spec: dict[str, Any]) -> list[object]:
    if operation == _SEP_BUILD:
        return prepare_build_command(table.sample(3000, random_state=0), spec | {"teacher": "sep"})
    sample = table.sample(1000, random_state=0)
    if operation == _DEFAULT_BUILD:
        return prepare_build_command(sample, spec)
    sample.to_csv(data_path := BENCH_DIRECTORY / "init.csv", index=False)
    outcome_column = spec["outcome"]["column"]
    return ["pocketcare_export.cli", "init", data_path, "--outcome", outcome_column, "--bad", 1]


def benchmark_commands() -> list[dict[str, object]]:
    """Time each command in a new process, alternating with `BASELINE_COMMIT`, on one core."""
    baseline_environment = prepare_release_environment(BASELINE_COMMIT)
    source_directories = baseline_environment["PYTHONPATH"].split(os.pathsep)
    for directory in (*source_directories, *pocketcare.__path__, *pocketcare_export.__path__):
        compileall.compile_dir(directory, quiet=2)
    environments = [
        environment | {"LOKY_MAX_CPU_COUNT": "1"}
        for environment in (baseline_environment, dict(os.environ))
    ]
    workloads = {"Framingham": load_framingham_workload(), "FLCHAIN": load_flchain_workload()}
    rows: list[dict[str, object]] = []
    for operation, (target_speedup, run_count) in _TARGETS_AND_RUN_COUNTS.items():
        speedups = []
        for table_name, (table, spec) in workloads.items():
            arguments = _prepare_command(operation, table, spec)
            seconds_by_run = [
                [measure_resource_usage(*arguments, environment=each)[0] for each in environments]
                for _ in range(run_count)
            ]
            # The minimum excludes a first run that fills numba's cache.
            baseline_seconds, current_seconds = np.min(seconds_by_run, 0).tolist()
            speedups.append(baseline_seconds / current_seconds)
            rows.append(
                {
                    "work": operation,
                    "table": table_name,
                    BASELINE_COMMIT: format_duration(baseline_seconds),
                    "now": format_duration(current_seconds),
                    "speedup": format_with_minimum(speedups[-1], target_speedup),
                }
            )
        print_speedup_target(operation, BASELINE_COMMIT, target_speedup, speedups)
    return rows


def benchmark_default_build() -> dict[str, object]:
    table, spec = load_framingham_workload()
    table = table.sample(1000, random_state=0)
    # Release 0.1.0 requires `teacher`, and its `init` command writes "sep".
    release_seconds = measure_resource_usage(
        *prepare_build_command(table, spec | {"teacher": "sep"}),
        environment=prepare_release_environment(),
    )[0]
    current_seconds = measure_resource_usage(*prepare_build_command(table, spec))[0]
    measurement = f"{current_seconds / release_seconds:.2f}x its CPU time"
    print_target(
        "A default build of 1,000 rows",
        "no slower than 0.1.0",
        measurement,
        current_seconds <= release_seconds,
    )
    return {
        "work": "1,000 rows of Framingham, with advice and a report: SEP then, `auto` now",
        "0.1.0": format_duration(release_seconds),
        "now": format_duration(current_seconds),
    }


def benchmark_high_cardinality() -> list[dict[str, object]]:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(250, size=(10_000, 10))).add_prefix("c").map("v{}".format)
    features = {name: {"type": "category"} for name in table} | {"x": {"type": "number"}}
    table["x"] = rng.normal(size=len(table)).round(2)
    table["died"] = 1 * (2 * table.x + rng.logistic(size=len(table)) > 1)
    outcome = {"column": "died", "bad": [1], "threshold": 0.3}
    spec = {"outcome": outcome, "features": features}
    small_model_spec = spec | {"teacher": "xgboost", "xgboost": {"depth": 2, "rounds": 5}}
    arguments = prepare_build_command(table, small_model_spec, "--no-report")
    release_megabytes = measure_resource_usage(
        *arguments, environment=prepare_release_environment()
    )[1]
    current_megabytes = measure_resource_usage(*arguments)[1]
    print_target(
        "Ten columns of 250 categories",
        "900 MB",
        f"{current_megabytes:.0f} MB",
        current_megabytes <= 900,
    )
    auto_megabytes = measure_resource_usage(
        *prepare_build_command(table, spec | {"advice": {"refits": 0}}, "--no-report")
    )[1]
    return [
        {
            "work": "Ten simulated columns of 250 categories, 10,000 rows, five small trees",
            "0.1.0": f"{release_megabytes:.0f} MB",
            "now": format_with_maximum(current_megabytes, 900, " MB"),
        },
        {
            "work": "The same with `auto` and no refits",
            "0.1.0": "",
            "now": f"{auto_megabytes:.0f} MB",
        },
    ]


def benchmark_demo() -> dict[str, object]:
    seconds, _ = measure_resource_usage("examples.demo")
    print_target("`make demo`", "3 minutes of CPU", format_duration(seconds), seconds <= 180)
    return {
        "work": "`make demo`, after installing",
        "0.1.0": "",
        "now": format_with_maximum(seconds, 180, " s"),
    }


if __name__ == "__main__":
    print("Each is one run of the command. Times are CPU times, and memory is the peak.")
    print_table(
        "Builds", [benchmark_default_build(), *benchmark_high_cardinality(), benchmark_demo()]
    )
    print("\nEach is the least CPU time of several runs. Nothing was tuned on FLCHAIN.")
    print_table("Export commands", benchmark_commands())
