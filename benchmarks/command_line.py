"""Benchmark `pocketcare predict` and `explain` against pandas and XGBoost scripts.

Each measurement is one single-threaded process on a large file, from startup to the output file, in
interleaved rounds. The scripts validate no input and assign no level. The baseline is the faster of
the bundle's source pipeline and an equally sized booster with native categorical support.
"""

import csv
import io
import os
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone

from .harness import BENCH_DIRECTORY, measure_command, time_runners
from .tables import format_duration, format_with_minimum, print_table, print_target
from .workloads import Workload, load_workload

ROW_COUNT = 300_000
ROUND_COUNT = 3
TARGET_SPEEDUP = 1.5
TABLE_PATH, PIPELINE_PATH, BOOSTER_PATH = (
    BENCH_DIRECTORY / f"command.{suffix}" for suffix in ("csv", "pickle", "json")
)
_CLI_ARGUMENTS = ["-m", "pocketcare.cli"]


def _resample_rows(workload: Workload, row_count: int) -> pd.DataFrame:
    """Sample `row_count` test rows with replacement.

    Non-integer columns are jittered, because duplicate values would favor PocketCare.
    """
    rows = pd.DataFrame(workload.rows).sample(row_count, replace=True, random_state=0)
    rng = np.random.default_rng(0)
    for name in workload.numbers:
        if (rows[name] % 1).any():
            rows[name] = (rows[name] * rng.uniform(0.98, 1.02, row_count)).round(2)
    return rows


def _create_baseline_scripts(workload: Workload) -> dict[str, list[str]]:
    PIPELINE_PATH.write_bytes(pickle.dumps(workload.pipeline))
    categories = dict.fromkeys(workload.categories, "category")
    booster = clone(workload.pipeline[-1]).set_params(enable_categorical=True)
    # XGBoost requires the category types that it was trained on, and `read_csv` infers them.
    training_csv = workload.train[workload.columns].to_csv(index=False)
    features = pd.read_csv(io.StringIO(training_csv), dtype=categories)
    booster.fit(features, workload.train.event).save_model(BOOSTER_PATH)
    format_preamble = (
        "import pickle, sys, pandas, xgboost\nrows = pandas.read_csv({!r}, dtype={})\n".format
    )
    booster_setup = (
        f"{format_preamble(str(TABLE_PATH), categories)}model = "
        f"xgboost.Booster(model_file={str(BOOSTER_PATH)!r})\n"
    )
    pipeline_setup = format_preamble(str(TABLE_PATH), dict.fromkeys(categories, "str"))
    pipeline_setup += f"model = pickle.load(open({str(PIPELINE_PATH)!r}, 'rb'))\n"
    scripts = {
        "pipeline": (pipeline_setup, "model.predict_proba(rows)[:, 1]"),
        "booster": (booster_setup, "model.inplace_predict(rows)"),
        "contributions": (
            booster_setup,
            "model.predict(xgboost.DMatrix(rows, enable_categorical=True), pred_contribs=True)",
        ),
    }
    return {
        name: ["-c", f"{setup}pandas.DataFrame({expression}).to_csv(sys.stdout)"]
        for name, (setup, expression) in scripts.items()
    }


def _get_output_path(name: str) -> Path:
    return BENCH_DIRECTORY / f"command-{name}.out"


def _run_command(name: str, arguments: list[str], _: object) -> None:
    # Disable PYTHONUNBUFFERED: it would slow the scripts, which write one row at a time.
    environment = os.environ | {
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "PYTHONUNBUFFERED": "",
    }
    with _get_output_path(name).open("wb") as file:
        subprocess.run([sys.executable, *arguments], stdout=file, env=environment, check=True)


def _time_commands(
    commands: dict[str, list[str]], round_count: int = ROUND_COUNT
) -> dict[str, float]:
    return time_runners(
        {name: partial(_run_command, name, arguments) for name, arguments in commands.items()},
        [None],
        round_count,
    )


def benchmark_predict(workload: Workload, row_count: int) -> tuple[dict[str, object], float]:
    _resample_rows(workload, row_count).to_csv(TABLE_PATH, index=False)
    scripts = _create_baseline_scripts(workload)
    cli_arguments = [
        *_CLI_ARGUMENTS,
        "predict",
        str(workload.path_with_signs),
        str(TABLE_PATH),
        "--csv",
    ]
    times = _time_commands(
        {"ours": cli_arguments} | {name: scripts[name] for name in ("pipeline", "booster")}
    )
    risks = pd.read_csv(_get_output_path("ours")).risk
    baseline_risks = pd.read_csv(_get_output_path("pipeline"))["0"]
    speedup = min(times["pipeline"], times["booster"]) / times["ours"]
    return {
        "table": workload.title,
        "columns": len(workload.columns),
        **{name: format_duration(seconds) for name, seconds in times.items()},
        f"speed ({TARGET_SPEEDUP}x)": format_with_minimum(speedup, TARGET_SPEEDUP),
        "answers: ours, theirs": f"{risks.count():,}, {baseline_risks.count():,}",
        "largest difference": f"{(risks - baseline_risks).abs().max():.0e}",
    }, speedup


def benchmark_output_formats(workload: Workload, row_count: int) -> None:
    """Time each output format and input size once, with a resolution of 50 ms."""
    rows = _resample_rows(workload, row_count)
    result_rows = []
    for output_format, size, quoting, options in (
        ("CSV", row_count // 10, csv.QUOTE_MINIMAL, ["--csv"]),
        ("CSV", row_count, csv.QUOTE_MINIMAL, ["--csv"]),
        ("JSON", row_count, csv.QUOTE_MINIMAL, ["--json"]),
        ("text", row_count, csv.QUOTE_MINIMAL, []),
        ("CSV, from a file with quotes", row_count, csv.QUOTE_NONNUMERIC, ["--csv"]),
    ):
        if "--csv" in options:
            rows[:size].to_csv(TABLE_PATH, index=False, quoting=quoting)
        seconds, peak_bytes = measure_command(
            _CLI_ARGUMENTS[1], "predict", workload.path_with_signs, TABLE_PATH, *options
        )
        memory = f"{peak_bytes / 1e6:.0f} MB"
        result_rows.append(
            {
                "output": output_format,
                "rows": f"{size:,}",
                "time": format_duration(seconds),
                "peak memory": memory,
            }
        )
    print_table(f"Other forms and sizes, on {workload.name}", result_rows)


def benchmark_explain(workload: Workload, row_count: int) -> None:
    _resample_rows(workload, row_count).to_csv(TABLE_PATH, index=False)
    cli_arguments = [
        *_CLI_ARGUMENTS,
        "explain",
        str(workload.path_with_signs),
        str(TABLE_PATH),
        "--csv",
    ]
    times = _time_commands(
        {"ours": cli_arguments, "script": _create_baseline_scripts(workload)["contributions"]},
        round_count=1,
    )
    row = {name: format_duration(seconds) for name, seconds in times.items()}
    print_table(
        f"`pocketcare explain --csv`, {row_count:,} rows of {workload.name}, against `pred_contribs`",
        [row | {"speed": f"{times['script'] / times['ours']:.1f}x"}],
    )


def main(row_count: int = ROW_COUNT) -> None:
    BENCH_DIRECTORY.mkdir(parents=True, exist_ok=True)
    workloads = [load_workload(name, "trees") for name in ("support2", "flchain")]
    rows, speedups = zip(
        *(benchmark_predict(current_workload, row_count) for current_workload in workloads),
        strict=True,
    )
    print_table(
        f"`pocketcare predict --csv`, {row_count:,} resampled rows, with two danger signs", rows
    )
    print_target(
        f"`pocketcare predict`, {row_count:,} rows",
        f"{TARGET_SPEEDUP}x a pandas and XGBoost script",
        f"{min(speedups):.2f}x to {max(speedups):.2f}x",
        min(speedups) >= TARGET_SPEEDUP,
    )
    benchmark_output_formats(workloads[0], row_count)
    benchmark_explain(workloads[0], row_count // 15)
    for path in BENCH_DIRECTORY.glob("command[.-]*"):
        path.unlink()


if __name__ == "__main__":
    main()
