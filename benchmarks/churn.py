"""Benchmark churn on the learners logs: accuracy, log defects and on-device latency."""

import contextlib
import io
import os
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import pocketcare
from examples.cohorts import get_public_data_path
from pocketcare_export.data.churn.activity_dataset import ActivityCohort, load_activity_dataset
from pocketcare_export.evaluation import metrics
from pocketcare_export.evaluation.baselines import run_regression_baselines
from pocketcare_export.findings import Findings
from pocketcare_export.spec.schema import parse_spec
from pocketcare_export.spec.teachers import SurvivalForestSettings
from pocketcare_export.teachers import survival_forest

from .harness import build_bundle, load_example_spec, time_runners
from .tables import format_duration, format_with_maximum, print_table, print_target

LIFETIME_DAYS = 90
TREE_COUNT = 20
DEVICE_COUNT = 100
MAX_RISK_SHIFT = 0.02


def get_log_paths() -> tuple[os.PathLike[str], os.PathLike[str]]:
    return get_public_data_path("learners_2013.csv.gz"), get_public_data_path(
        "learners_2014.csv.gz"
    )


def group_events_by_learner() -> dict[str, list[dict[str, object]]]:
    """Return the events of each test-log learner who is absent from the training log."""
    train, test = map(pd.read_csv, get_log_paths())
    test = test[~test.learner.isin(train.learner)].rename(
        columns={"date": "time", "activity": "kind", "clicks": "count"}
    )
    return {
        name: events[["time", "kind", "count"]].to_dict("records")
        for name, events in test.groupby("learner")
    }


def _load_dataset(data: Any, test: Any, findings: Findings) -> Any:
    with contextlib.redirect_stderr(io.StringIO()):
        return load_activity_dataset(
            parse_spec(load_example_spec("learners")), data, test, findings
        )


def _predict_forest_curves(train: ActivityCohort, x: np.ndarray) -> np.ndarray:
    return survival_forest.fit_teacher(train, SurvivalForestSettings(trees=TREE_COUNT), 0).predict(
        x
    )


def benchmark_accuracy(train: ActivityCohort, test: ActivityCohort) -> pocketcare.Model:
    """Fit every model on `train`, score it on `test`, and return the loaded bundle."""
    path, results = build_bundle(
        "learners", load_example_spec("learners"), get_log_paths()[0], test=get_log_paths()[1]
    )
    model = pocketcare.load(path)
    columns = {field.name: values for field, values in zip(test.fields, test.x.T, strict=True)}
    curves = {
        "the bundle": model.predict_many(columns).survival,
        f"a forest of {TREE_COUNT} trees": _predict_forest_curves(train, test.x),
    } | run_regression_baselines(train, test)

    # The paper's label is positive if the first and last active days are at least 90 days apart.
    remaining_days = LIFETIME_DAYS - columns["days_since_first"]
    is_labeled = (remaining_days > 0) & ((test.y == 1) | (test.time > remaining_days))
    reaches_lifetime = (test.time > remaining_days)[is_labeled]
    rows = []
    for name, model_curves in curves.items():
        probabilities = [
            np.interp(days, test.times, curve)
            for days, curve in zip(
                remaining_days[is_labeled], model_curves[is_labeled], strict=True
            )
        ]
        scores = metrics.compute_metrics(
            test, model_curves, test.compute_risk(model_curves) >= model.threshold
        )
        rows.append(
            {
                "model": name,
                "C-index": scores["c_index"],
                "integrated Brier": scores["integrated_brier"],
                "90-day AUC": scores["auc"],
                f"lifetime accuracy (always yes: {reaches_lifetime.mean():.3f})": np.mean(
                    (np.array(probabilities) >= 0.5) == reaches_lifetime
                ),
            }
        )
    print_table("Trained on learners 2013, tested on learners 2014", rows)
    row = {
        "features": len(test.fields),
        "student error (0.015)": format_with_maximum(
            round(results["fidelity"]["mean_error"], 4), 0.015, ""
        ),
        "C-index loss (0.005)": format_with_maximum(
            round(results["fidelity"]["auc_loss"], 4), 0.005, ""
        ),
        "bundle (500 KB)": format_with_maximum(results["bytes"] / 1000, 500, " KB"),
        "build, with no report": format_duration(results["seconds"]),
    }
    print_table("The learners bundle", [row])
    kilobytes = results["bytes"] / 1000
    print_target("A churn bundle", "500 KB", f"{kilobytes:.0f} KB", kilobytes <= 500)
    return model


def _generate_log_variants(log: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield named variants of `log` with simulated export and device clock defects."""
    device_index = pd.Series(pd.factorize(log.learner)[0] % DEVICE_COUNT, log.index)
    export_date = log.date.max() - pd.to_timedelta(device_index * 90 // (DEVICE_COUNT - 1), "D")
    staggered_log = log.assign(watched_until=export_date, device=device_index)[
        log.date <= export_date
    ]
    yield "clean", log
    yield "exports spread over 90 days", staggered_log
    yield "the same, with no column that says so", staggered_log[list(log)]
    yield "exported twice", pd.concat([log[log.date < log.date.median()], log])
    clock_skew = pd.to_timedelta((device_index == 7) * 150, "D")
    yield "1% of phones 5 months fast", log.assign(date=log.date + clock_skew)


def benchmark_log_defects() -> None:
    log = pd.read_csv(get_log_paths()[0], parse_dates=["date"]).sort_values("date", kind="stable")
    test_log = pd.read_csv(get_log_paths()[1])
    test_log = test_log[
        test_log.learner.isin(test_log.learner[~test_log.learner.isin(log.learner)].unique()[::10])
    ]
    # Truncate the log mid-course, as a health program would collect it.
    log = log[log.date < log.date.max() - pd.Timedelta(days=60)]
    rows = []
    risks = []
    for name, log_variant in _generate_log_variants(log):
        start_time = time.perf_counter()
        findings = Findings()
        dataset = _load_dataset(log_variant, test_log, findings)
        seconds = time.perf_counter() - start_time
        train = dataset.teaching
        test = dataset.test
        risks.append(float(train.compute_risk(_predict_forest_curves(train, test.x)).mean()))
        rows.append(
            {
                "log": name,
                "events": f"{len(log_variant):,}",
                "reading, to features": format_duration(seconds),
                "mean risk": risks[-1],
                f"shift ({MAX_RISK_SHIFT})": format_with_maximum(
                    round(abs(risks[-1] - risks[0]), 3), MAX_RISK_SHIFT, ""
                ),
                "findings": ", ".join(sorted(findings.codes)),
            }
        )
    print_table(
        f"Learners 2013 on {DEVICE_COUNT} simulated phones: a forest's mean risk for a tenth of 2014",
        rows,
    )
    max_shift = max(abs(risk - risks[0]) for risk in risks)
    target = f"within {MAX_RISK_SHIFT} of the clean log's"
    print_target(
        "Mean churn risk from a fleet's log",
        target,
        f"{max_shift:.3f} at worst",
        max_shift <= MAX_RISK_SHIFT,
    )


def benchmark_feature_latency(model: pocketcare.Model) -> None:
    event_lists = sorted(group_events_by_learner().values(), key=len)
    rows = []
    for percentile in (50, 95):
        events = event_lists[len(event_lists) * percentile // 100]
        arguments = events, max(event["time"] for event in events)
        row = model.features(*arguments)
        runners = {
            "alone": lambda _, row=row: model.predict(row),
            "both": lambda _, arguments=arguments: model.predict(model.features(*arguments)),
        }
        times = time_runners(runners, range(200))
        rows.append(
            {
                "learner, by percentile of events": percentile,
                "events": len(events),
                "prediction": format_duration(times["alone"]),
                "features and prediction": format_duration(times["both"]),
            }
        )
    print_table("Features on the device", rows)


def main() -> None:
    dataset = _load_dataset(*get_log_paths(), Findings())
    benchmark_feature_latency(benchmark_accuracy(dataset.teaching, dataset.test))
    benchmark_log_defects()


if __name__ == "__main__":
    main()
