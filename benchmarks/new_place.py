"""Benchmark drift detection by `evaluate`, and `recalibrate` at a new site.

Recalibration should correct a miscalibrated model and leave a calibrated one unchanged.
"""

import contextlib
import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pocketcare
from pocketcare_export import evaluate, recalibrate

from .harness import BENCH_DIRECTORY, build_bundle, time_runners
from .quality import create_permissive_spec
from .tables import format_duration, format_with_maximum, format_with_minimum, print_table
from .workloads import load_cohort

SAMPLE_COUNT = 40
SAMPLE_SIZE = 400
EVENT_COUNT = 100
ROUND_COUNT = 3
METHODOLOGY = f"""### A new place

A model of 1,000 rows, with `teacher = "logistic"`, is checked on {SAMPLE_COUNT} samples of the table's
other rows, which overlap: of {SAMPLE_SIZE} rows for drift, and with {EVENT_COUNT} outcomes for recalibrating.
The model that needs mending learned from a copy with 85% of the outcomes' rows removed. Simulated
outcomes are drawn from the model's own risks, so that it is sound. On real outcomes it need not be:
its calibration slope on all the other rows is given, and {EVENT_COUNT} outcomes often show one that is
far from 1.

For the time, a default build with its report and a recalibration take turns on the same local rows,
for {ROUND_COUNT} rounds after one that warms both up."""
# Table name -> a numeric column and the factor that converts it to another unit.
UNIT_CONVERSIONS = {"flchain": ("creatinine", 88.4), "rott2": ("age", 12)}
DRIFT_CODES = {"unit_change", "drift", "risk_drift", "many_refused", "many_unsure", "unknown_mark"}


def _find_drift_codes(path: Path, rows: pd.DataFrame) -> set[str]:
    findings = evaluate(path, rows.drop(columns="event"))["findings"]
    return {finding["code"] for finding in findings} & DRIFT_CODES


def _measure_drift_detection(
    name: str, path: Path, holdout_rows: pd.DataFrame
) -> dict[str, object]:
    samples = [holdout_rows.sample(SAMPLE_SIZE, random_state=seed) for seed in range(SAMPLE_COUNT)]
    true_negative_rate = np.mean([not _find_drift_codes(path, sample) for sample in samples])
    column, factor = UNIT_CONVERSIONS[name]
    converted_rows = samples[0].assign(**{column: samples[0][column] * factor})
    older_rows = holdout_rows[holdout_rows.age > holdout_rows.age.quantile(0.3)].sample(
        SAMPLE_SIZE, random_state=0
    )
    return {
        "quiet on fresh samples (95%)": format_with_minimum(100 * true_negative_rate, 95, "%"),
        "another unit": ", ".join(sorted(_find_drift_codes(path, converted_rows))) or "**missed**",
        "without the youngest 30%": ", ".join(sorted(_find_drift_codes(path, older_rows)))
        or "**missed**",
    }


def _sample_by_event_count(rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    shuffled_rows = rows.sample(frac=1, random_state=seed)
    return shuffled_rows[shuffled_rows.event.cumsum() <= EVENT_COUNT]


def _measure_recalibration(
    spec: dict[str, Any], train: pd.DataFrame, holdout_rows: pd.DataFrame
) -> dict[str, object]:
    """Recalibrate a model trained on `train` with 85% of the positive rows removed."""
    is_recorded = (train.event == 0) | (np.random.default_rng(0).random(len(train)) < 0.15)
    path, _ = build_bundle("elsewhere", spec | {"teacher": "logistic"}, train[is_recorded])
    initial_results = evaluate(path, holdout_rows)
    recalibrated_ratios = []
    for seed in range(SAMPLE_COUNT):
        local_rows = _sample_by_event_count(holdout_rows, seed)
        recalibrate(path, local_rows, BENCH_DIRECTORY / "mended.pcare")
        remaining_rows = holdout_rows.drop(local_rows.index)
        risk = pocketcare.load(BENCH_DIRECTORY / "mended.pcare").predict_many(remaining_rows).risk
        recalibrated_ratios.append(remaining_rows.event.sum() / risk.sum())
    return {
        "observed over expected": f"{initial_results['observed_expected']:.2f}: {initial_results['verdict']}",
        "after, on other rows": f"{min(recalibrated_ratios):.2f} to {max(recalibrated_ratios):.2f}",
        "of those, within 0.8 to 1.25": (
            f"{sum(0.8 <= ratio <= 1.25 for ratio in recalibrated_ratios)} of {SAMPLE_COUNT}"
        ),
    }


def _measure_unchanged_rate(path: Path, holdout_rows: pd.DataFrame) -> dict[str, object]:
    """Measure how often `recalibrate` leaves the model unchanged.

    Simulated outcomes are sampled from the model's risks, so it is calibrated by construction.
    """
    risk = pocketcare.load(path).predict_many(holdout_rows).risk
    unchanged_flags = {"simulated": [], "real": []}
    for seed in range(SAMPLE_COUNT):
        simulated_rows = holdout_rows.assign(
            event=1 * (np.random.default_rng(seed).random(len(risk)) < risk)
        )
        for kind, rows in (("simulated", simulated_rows), ("real", holdout_rows)):
            results = recalibrate(
                path, _sample_by_event_count(rows, seed), BENCH_DIRECTORY / "spared.pcare"
            )
            unchanged_flags[kind].append(results["change"] == "none")
    return {
        f"left alone, {kind} outcomes (90%)": format_with_minimum(100 * np.mean(flags), 90, "%")
        for kind, flags in unchanged_flags.items()
    } | {"slope on real outcomes": f"{evaluate(path, holdout_rows)['slope']:.2f}"}


def _time_recalibration(
    spec: dict[str, Any], train: pd.DataFrame, holdout_rows: pd.DataFrame
) -> dict[str, object]:
    path, _ = build_bundle("timed", spec, train)
    # Oversample positive rows so that the model needs recalibration.
    local_rows = pd.concat(
        [holdout_rows[holdout_rows.event == 1][:500], holdout_rows[holdout_rows.event == 0][:250]]
    )
    runners = {
        "build": lambda rows: build_bundle("timed-anew", spec, rows, report=True),
        "recalibrate": lambda rows: recalibrate(path, rows, BENCH_DIRECTORY / "timed-next.pcare"),
    }
    seconds = time_runners(runners, [local_rows], ROUND_COUNT)
    return {
        "rows": len(local_rows),
        **{name: format_duration(elapsed_seconds) for name, elapsed_seconds in seconds.items()},
        "ratio (0.1)": format_with_maximum(seconds["recalibrate"] / seconds["build"], 0.1, ""),
    }


def main() -> None:
    tables: dict[str, list[dict[str, object]]] = {}
    for name in UNIT_CONVERSIONS:
        table, numbers, categories = load_cohort(name)
        spec = create_permissive_spec(table, numbers, categories)
        train = table.sample(1000, random_state=0)
        holdout_rows = table.drop(train.index)
        with contextlib.redirect_stderr(io.StringIO()):
            path, _ = build_bundle("place", spec | {"teacher": "logistic"}, train)
            results = {
                "Drift": _measure_drift_detection(name, path, holdout_rows),
                "Recalibrating": _measure_recalibration(spec, train, holdout_rows)
                | _measure_unchanged_rate(path, holdout_rows),
                "Time, from Python": _time_recalibration(spec, train, holdout_rows),
            }
        for title, row in results.items():
            tables.setdefault(title, []).append({"data": name} | row)
    print(METHODOLOGY)
    for title, rows in tables.items():
        print_table(title, rows)


if __name__ == "__main__":
    main()
