"""Validate a build's reported AUC, verdict and risk intervals on small subsamples."""

import sys
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from .quality import build_model, create_permissive_spec, disable_refits, run_in_parallel
from .tables import format_with_maximum, print_table
from .workloads import load_cohort

SAMPLE_SIZE = 400
SAMPLE_COUNT = 30
PERMUTATION_COUNT = 20
REFERENCE_COUNT = 20
TEST_ROW_COUNT = 2500
METHODOLOGY = f"""### Scores and intervals

Each table gives {SAMPLE_COUNT} samples of {SAMPLE_SIZE} rows, which may overlap, built with the default
settings. {PERMUTATION_COUNT} are built again with the outcome shuffled. The spec takes its ranges and
threshold from the whole table, so that no row is refused. The true AUC is the shipped bundle's on
{TEST_ROW_COUNT:,} other rows. "A hold-out" is the same build with `folds = 0`, against its own bundle.
Those and the shuffled builds have `refits = 0`. A person is covered if their interval holds the
mean risk from {REFERENCE_COUNT} other samples' bundles, so an interval is judged as a range for the model's
estimate, not for the true risk."""


class BuildResult(NamedTuple):
    """A build's reported metrics, and its bundle's AUC, risks and intervals on test rows."""

    metrics: dict[str, Any]
    auc: float
    risk: np.ndarray
    interval: np.ndarray | None


def _build_and_evaluate(
    spec: dict[str, Any], train: pd.DataFrame, test: pd.DataFrame
) -> BuildResult:
    model, metrics = build_model(spec, train)
    results = model.predict_many(test)
    return BuildResult(
        metrics, roc_auc_score(test.event, results.risk), results.risk, results.interval
    )


def _summarize_auc_error(
    builds: list[BuildResult], holdout_builds: list[BuildResult]
) -> dict[str, object]:
    errors, holdout_errors = (
        np.array([result.metrics["auc"] - result.auc for result in build_group])
        for build_group in (builds, holdout_builds)
    )
    losses = [b.metrics["fidelity"]["auc_loss"] for b in builds if "Distil" in b.metrics["route"]]
    return {
        "true AUC": np.mean([result.auc for result in builds]),
        "mean error": abs(errors).mean(),
        "a hold-out's": abs(holdout_errors).mean(),
        "ratio (0.7)": format_with_maximum(
            abs(errors).mean() / abs(holdout_errors).mean(), 0.7, ""
        ),
        "upward bias (0.01)": format_with_maximum(round(errors.mean(), 3), 0.01, ""),
        "AUC lost to distilling": f"{np.mean(losses):.4f} in {len(losses)} builds"
        if losses
        else "",
    }


def _summarize_verdicts(
    builds: list[BuildResult], permuted_builds: list[BuildResult]
) -> dict[str, object]:
    real_verdicts, permuted_verdicts = (
        [result.metrics["verdict"] for result in build_group]
        for build_group in (builds, permuted_builds)
    )
    auc = np.mean([result.metrics["auc"] for result in permuted_builds])
    return {
        "pass, check": f"{real_verdicts.count('pass')}, {real_verdicts.count('check')}",
        "stop (5%)": format_with_maximum(
            100 * real_verdicts.count("stop") / len(real_verdicts), 5, "%"
        ),
        "shuffled: mean AUC (0.45 to 0.53)": f"{auc:.3f}"
        + ("" if 0.45 <= auc <= 0.53 else " **missed**"),
        "pass (0)": format_with_maximum(permuted_verdicts.count("pass"), 0, ""),
        "check, stop": f"{permuted_verdicts.count('check')}, {permuted_verdicts.count('stop')}",
    }


def _summarize_coverage(builds: list[BuildResult]) -> dict[str, object]:
    coverages = []
    for index, result in enumerate(builds):
        reference_builds = (builds[index + 1 :] + builds[:index])[:REFERENCE_COUNT]
        mean_risk = np.mean([reference.risk for reference in reference_builds], 0)
        (low, high) = result.interval.T
        coverages.append(100 * np.mean((low <= mean_risk) & (mean_risk <= high)))
    mean_coverage = np.mean(coverages)
    return {
        "people covered (80 to 95%)": f"{mean_coverage:.1f}%"
        + ("" if 80 <= mean_coverage <= 95 else " **missed**"),
        "by sample": f"{min(coverages):.0f} to {max(coverages):.0f}%",
        "median width": f"{100 * np.median([np.diff(result.interval) for result in builds]):.0f} points",
    }


def main(names: list[str]) -> None:
    scores = []
    verdicts = []
    intervals = []
    for name in names:
        table, numbers, categories = load_cohort(name)
        spec = create_permissive_spec(table, numbers, categories)
        test = table.sample(TEST_ROW_COUNT, random_state=0)
        samples = [
            table.drop(test.index).sample(SAMPLE_SIZE, random_state=seed)
            for seed in range(SAMPLE_COUNT)
        ]
        no_refit_spec = disable_refits(spec)
        rng = np.random.default_rng(0)
        permuted_samples = [
            subsample.assign(event=rng.permutation(subsample.event))
            for subsample in samples[:PERMUTATION_COUNT]
        ]
        cases = [
            *((spec, sample, test) for sample in samples),
            *((no_refit_spec | {"folds": 0}, sample, test) for sample in samples),
            *((no_refit_spec, sample, test) for sample in permuted_samples),
        ]
        results = run_in_parallel(_build_and_evaluate, cases)
        builds = results[:SAMPLE_COUNT]
        holdout_builds = results[SAMPLE_COUNT:-PERMUTATION_COUNT]
        permuted_builds = results[-PERMUTATION_COUNT:]
        scores.append({"data": name} | _summarize_auc_error(builds, holdout_builds))
        verdicts.append({"data": name} | _summarize_verdicts(builds, permuted_builds))
        intervals.append({"data": name} | _summarize_coverage(builds))
    print(METHODOLOGY)
    print_table("The reported AUC, against the bundle's on new rows", scores)
    print_table("Verdicts", verdicts)
    print_table("Each person's 90% interval", intervals)


if __name__ == "__main__":
    main(sys.argv[1:] or ["support2"])
