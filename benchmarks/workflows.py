"""Benchmark the API calls and commands around prediction, on small and large inputs."""

import contextlib
import io
import shutil
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pocketcare
from examples.simulated_learners import simulate_learners
from pocketcare_export import recalibrate
from pocketcare_export.bundling import signing

from .harness import BENCH_DIRECTORY, build_bundle, load_example_spec, measure_command, time_runners
from .tables import format_duration, print_table

OUTPUT_DIRECTORY = BENCH_DIRECTORY / "workflows"
FEATURE_COUNTS = (8, 80)
ROW_COUNTS = (1000, 100_000)
LEARNER_COUNTS = (100, 5000)
PERSON_COUNT = 30
MAX_TREATMENTS = 10
SDK_CLI = "pocketcare.cli"
EXPORT_CLI = "pocketcare_export.cli"
METHODOLOGY = f"""### Rules, checks and logs

These have no peer, and nothing was tuned on their simulated inputs. The models have the default
teacher, and a danger sign, a check and a treatment (ten at most) for every four features. A call's time
is the median of rounds over {PERSON_COUNT} people. A command's is one whole process, to 50 ms,
with its peak memory."""


def _simulate_table(feature_count: int, row_count: int, seed: int) -> pd.DataFrame:
    """Simulate a table whose mortality increases with `seed`, so recalibration is needed."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, feature_count))
    died = x @ (1 / np.arange(1, feature_count + 1)) + seed + rng.logistic(size=row_count) > 1
    return pd.DataFrame((50 + 10 * x).round(1)).add_prefix("x").assign(died=1 * died)


def _build_rule_bundle(feature_count: int) -> Path:
    names = [f"x{column}" for column in range(feature_count)]
    rule_field_pairs = list(pairwise(names))[::4]
    features: dict[str, Any] = {name: {"type": "number", "range": [0, 120]} for name in names}
    for name in names[:3]:
        features[name] |= {"change": "down", "safe": [30, 60], "step": 1}
    spec = {
        "name": "workflows",
        "outcome": {"column": "died", "bad": [1], "threshold": 0.3},
        "features": features,
        "danger": [
            {"when": f"{a} > 80 and {b} > 50", "say": "Refer."} for a, b in rule_field_pairs
        ],
        "checks": [
            {"require": f"{a} + {b} < 200", "say": "Measure again."} for a, b in rule_field_pairs
        ],
        "treatments": {
            a: {"label": a, "when": f"{a} > 45", "risk_ratio": 0.9, "source": "simulated"}
            for a, _ in rule_field_pairs[:MAX_TREATMENTS]
        },
    }
    return build_bundle(
        f"workflows-{feature_count}", spec, _simulate_table(feature_count, 1000, 0)
    )[0]


def _time_api_calls(title: str, path: Path) -> dict[str, object]:
    model = pocketcare.load(path)
    store = pocketcare.Store(
        OUTPUT_DIRECTORY / f"{path.stem}.db", (OUTPUT_DIRECTORY / "journal.pub").read_text()
    )
    calls: dict[str, Callable[[Any], object]] = {
        "predict": model.predict,
        "with its interval": lambda row: model.predict(row).interval,
        "dangers": model.dangers,
        "worded reasons": lambda row: model.explain(row).reasons,
        "advise": model.advise,
        "treatments": model.treatments,
        "a sealed entry": lambda row: store.record(model, row, model.predict(row)),
    }
    seconds = time_runners(calls, model.made_up_rows()[-PERSON_COUNT:], 5)
    return {"model": title} | {
        name: format_duration(elapsed_seconds) for name, elapsed_seconds in seconds.items()
    }


def _time_command(*arguments: object) -> str:
    seconds, peak_bytes = measure_command(*arguments)
    return f"{format_duration(seconds)}, {peak_bytes / 1e6:.0f} MB"


def _time_table_commands(path: Path, feature_count: int, row_count: int) -> dict[str, object]:
    _simulate_table(feature_count, row_count, 1).to_csv(
        table_path := OUTPUT_DIRECTORY / "table.csv", index=False
    )
    spec_path = OUTPUT_DIRECTORY / f"draft-{feature_count}-{row_count}.toml"
    return {
        "table": f"{row_count:,} rows of {feature_count}",
        "init": _time_command(EXPORT_CLI, "init", table_path, "--outcome", "died", "-o", spec_path),
        "evaluate": _time_command(
            EXPORT_CLI, "evaluate", path, "--data", table_path, "-o", OUTPUT_DIRECTORY / "page.html"
        ),
        "recalibrate": _time_command(
            EXPORT_CLI,
            "recalibrate",
            path,
            "--data",
            table_path,
            "-o",
            OUTPUT_DIRECTORY / "next.pcare",
        ),
        "predict --interval": _time_command(
            SDK_CLI, "predict", path, table_path, "--interval", "--csv"
        ),
    }


def _time_log_commands(path: Path, learner_count: int) -> dict[str, object]:
    log = simulate_learners(learner_count, 200, seed=7)
    log.to_csv(log_path := OUTPUT_DIRECTORY / "log.csv", index=False)
    date_option = ("--as-of", log.time.max().date())
    return {
        "log": f"{learner_count:,} learners, {len(log):,} events",
        "init": _time_command(
            EXPORT_CLI, "init", log_path, "-o", OUTPUT_DIRECTORY / f"draft-{learner_count}.toml"
        ),
        "evaluate": _time_command(EXPORT_CLI, "evaluate", path, "--data", log_path),
        "calls": _time_command(SDK_CLI, "calls", path, log_path, *date_option),
        "plan": _time_command(SDK_CLI, "plan", path, log_path, *date_option),
    }


def main() -> None:
    shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
    OUTPUT_DIRECTORY.mkdir(parents=True)
    small_bundle, large_bundle = map(_build_rule_bundle, FEATURE_COUNTS)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        signing.generate_key_pair(OUTPUT_DIRECTORY / "journal", "journal")
        recalibrate(
            small_bundle,
            _simulate_table(FEATURE_COUNTS[0], 1000, 1),
            recalibrated_bundle := OUTPUT_DIRECTORY / "mended.pcare",
        )
    models = {
        f"{FEATURE_COUNTS[0]} features": small_bundle,
        "the same, recalibrated": recalibrated_bundle,
        f"{FEATURE_COUNTS[1]} features": large_bundle,
        "the Pooled Cohort Equations": build_bundle(
            "pooled", load_example_spec("pooled_cohort"), None
        )[0],
    }
    print(METHODOLOGY)
    print_table("Calls for one person", [_time_api_calls(*pair) for pair in models.items()])
    tables = [
        (small_bundle, FEATURE_COUNTS[0], ROW_COUNTS[0]),
        (small_bundle, FEATURE_COUNTS[0], ROW_COUNTS[1]),
    ]
    tables.append((large_bundle, FEATURE_COUNTS[1], ROW_COUNTS[1] // 10))
    print_table("Commands on a table", [_time_table_commands(*case) for case in tables])
    churn_bundle = Path(__file__).parents[1] / "tests" / "fixtures" / "format-2" / "churn.pcare"
    print_table(
        "Commands on a log", [_time_log_commands(churn_bundle, count) for count in LEARNER_COUNTS]
    )
    shutil.rmtree(OUTPUT_DIRECTORY)


if __name__ == "__main__":
    main()
