"""Benchmark the conditional survival forest against ranger and scikit-survival.

Also compare one node's split statistic with R's maxstat package.
"""

import shutil
import subprocess
import time
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split
from sksurv.ensemble import RandomSurvivalForest
from sksurv.util import Surv

from examples.cohorts import load_survset_table
from pocketcare_export.survival import ConditionalSurvivalForest
from pocketcare_export.survival.follow_up import FollowUp
from pocketcare_export.survival.maxstat import compute_logrank_scores, find_best_split
from pocketcare_export.survival.metrics import compute_concordance_index

from .harness import BENCH_DIRECTORY
from .quality import build_model, disable_refits, run_in_parallel
from .tables import (
    format_duration,
    format_with_maximum,
    format_with_minimum,
    print_table,
    print_target,
)
from .workloads import TABLES, infer_feature_specs

TREE_COUNT = 200
MIN_SAMPLES_SPLIT = 16
SAMPLE_FRACTION = 0.632
TIME_POINT_COUNT = 50
ROUND_COUNT = 3
COHORTS = ("support2", "flchain", "rott2")
METHODOLOGY = f"""### Survival forests

Each forest fits the same rows on one thread, and they take turns for {ROUND_COUNT} rounds. All have
{TREE_COUNT} trees, each on {SAMPLE_FRACTION:.1%} of the rows (scikit-survival draws with
replacement), and test as many features at a node.
The first three split a node of {MIN_SAMPLES_SPLIT} rows or more, and have no least
size for a leaf, which Debian's ranger cannot be given. The peers keep a curve at every distinct
time and we at {TIME_POINT_COUNT}, so those three get training times that are rounded up to
{TIME_POINT_COUNT} quantiles.
We still cut a feature at 255 values at most, where the peers try each. "Our defaults" has leaves of
15 rows and the true times, and the last forest shows what the true times cost ranger. C is on the
other 30% of the rows, at their true times. The bundles are built with `refits = 0`.

In the check of one node, the p-values for age differ because R's normal tail underflows there."""
# ranger splits a node of more than min.node.size rows.
_RANGER_SCRIPT = """
train <- read.csv("train.csv"); test <- read.csv("test.csv")
x <- as.matrix(train[names(test)]); y <- survival::Surv(train$time, train$event)
grow <- function(trees) ranger::ranger(x = x, y = y, num.trees = trees, splitrule = "maxstat",
  mtry = {mtry}, min.node.size = {split} - 1, replace = FALSE, sample.fraction = {share},
  num.threads = 1, oob.error = FALSE, verbose = FALSE, seed = {seed})
fit <- grow(1)
seconds <- system.time(fit <- grow({trees}))[[3]]
cat(seconds, rowSums(predict(fit, test, num.threads = 1, verbose = FALSE)$chf))
"""
_MAXSTAT_SCRIPT = """
d <- read.csv("node.csv")
for (method in c("Lau92", "Lau94")) {
  test <- maxstat::maxstat.test(survival::Surv(time, event) ~ x, d, smethod = "LogRank", pmethod = method)
  cat(sprintf("%.12g", c(test$statistic, test$p.value)), "")
}
"""


def _run_r_script(script: str) -> np.ndarray:
    return np.array(
        subprocess.check_output(["Rscript", "-e", script], cwd=BENCH_DIRECTORY).split(), float
    )


def _load_table(name: str) -> tuple[pd.DataFrame, list[str], list[str]]:
    _, numbers, categories = TABLES[name]
    numbers = [f"num_{column}" for column in numbers.split()]
    categories = [f"fac_{column}" for column in categories.split()]
    return (
        load_survset_table(name)[[*numbers, *categories, "time", "event"]].dropna(),
        numbers,
        categories,
    )


def compare_split_statistic() -> None:
    rows = []
    (table, *_) = _load_table("whas500")
    # The two packages treat tied times differently, so ties are broken first.
    time = table.time.rank(method="first").to_numpy()
    for name in ("num_age", "num_hr", "num_sysbp"):
        pd.DataFrame({"x": table[name], "time": time, "event": table.event}).to_csv(
            BENCH_DIRECTORY / "node.csv"
        )
        r_statistic, lau92, _, lau94 = _run_r_script(_MAXSTAT_SCRIPT)
        order = time.argsort()
        scores = np.empty(len(time))
        compute_logrank_scores(order, time, table.event.to_numpy(np.int8), scores)
        bins = np.unique(table[name].to_numpy()[order], return_inverse=True)[1]
        split = find_best_split(
            np.bincount(bins) * 1.0,
            np.bincount(bins, scores),
            len(time),
            scores @ scores,
            0.1,
            1,
            0,
        )
        values = {
            "our statistic": split[1],
            "R's": r_statistic,
            "our p-value": split[2],
            "R's smaller": min(lau92, lau94),
        }
        rows.append({"feature": name[4:]} | {key: f"{value:.6g}" for key, value in values.items()})
    print_table("One node of WHAS500, against R's maxstat package", rows)


def _round_up_to_quantiles(times: pd.Series) -> np.ndarray:
    grid = np.unique(
        np.quantile(times, np.linspace(0, 1, TIME_POINT_COUNT + 1)[1:], method="inverted_cdf")
    )
    return grid[grid.searchsorted(times)]


def _time_forests(name: str) -> pd.DataFrame:
    """Return each forest's median fit time in seconds and mean C-index on table `name`."""
    table, _, categories = _load_table(name)
    encoded_table = pd.get_dummies(table, columns=categories, drop_first=True, dtype=int)
    train, test = train_test_split(encoded_table, test_size=0.3, random_state=0)
    x, x_test = (partition.drop(columns=["time", "event"]) for partition in (train, test))
    rounded_times = _round_up_to_quantiles(train.time)
    mtry = int(np.ceil(np.sqrt(x.shape[1])))
    x_test.to_csv(BENCH_DIRECTORY / "test.csv", index=False)

    def fit_ranger(event_times: Any, seed: int) -> tuple[float, np.ndarray]:
        train.assign(time=event_times).to_csv(BENCH_DIRECTORY / "train.csv", index=False)
        output = _run_r_script(
            _RANGER_SCRIPT.format(
                mtry=mtry,
                split=MIN_SAMPLES_SPLIT,
                share=SAMPLE_FRACTION,
                trees=TREE_COUNT,
                seed=seed,
            )
        )
        return output[0], output[1:]

    def fit_forest(
        forest_class: Any, event_times: Any, seed: int, **params: Any
    ) -> tuple[float, np.ndarray]:
        forest = forest_class(
            TREE_COUNT, max_features=mtry, max_samples=SAMPLE_FRACTION, random_state=seed, **params
        )
        y = Surv.from_arrays(train.event, event_times)
        start_time = time.perf_counter()
        forest.fit(x, y)
        return time.perf_counter() - start_time, forest.predict(x_test)

    shared_params = {"min_samples_leaf": 1, "min_samples_split": MIN_SAMPLES_SPLIT}
    forests = {
        "ours": partial(
            fit_forest,
            ConditionalSurvivalForest,
            rounded_times,
            times=np.unique(rounded_times),
            **shared_params,
        ),
        "ranger": partial(fit_ranger, rounded_times),
        "scikit-survival": partial(
            fit_forest, RandomSurvivalForest, rounded_times, **shared_params
        ),
        "our defaults": partial(fit_forest, ConditionalSurvivalForest, train.time),
        "ranger, true times": partial(fit_ranger, train.time),
    }
    forests["ours"](0)  # Warm-up: load the compiled code.
    measurements = []
    for seed in range(1, ROUND_COUNT + 1):
        for forest, fit_and_predict in forests.items():
            seconds, risk = fit_and_predict(seed)
            score = compute_concordance_index(
                FollowUp(test.time.to_numpy(), test.event.to_numpy()), risk
            )
            measurements.append({"forest": forest, "seconds": seconds, "C": score})
    return (
        pd.DataFrame(measurements)
        .groupby("forest", sort=False)
        .agg({"seconds": "median", "C": "mean"})
    )


def _compute_bundle_metrics(name: str) -> dict[str, Any]:
    table, numbers, categories = _load_table(name)
    spec = {
        "name": name,
        "teacher": "survival-forest",
        "outcome": {"time": "time", "event": "event", "horizon": TABLES[name][0], "threshold": 0.5},
        "features": infer_feature_specs(table, numbers, categories),
    }
    return build_model(disable_refits(spec), table)[1]


def main() -> None:
    if not shutil.which("Rscript"):
        raise SystemExit("This needs R: apt-get install r-cran-{ranger,maxstat,survival}")
    BENCH_DIRECTORY.mkdir(parents=True, exist_ok=True)
    print(METHODOLOGY)
    compare_split_statistic()
    rows = []
    speedups = []
    errors = []
    for name, metrics in zip(
        COHORTS, run_in_parallel(_compute_bundle_metrics, zip(COHORTS)), strict=True
    ):
        results = _time_forests(name)
        speedups.append(results.seconds["ranger"] / results.seconds["ours"])
        errors.append(metrics["fidelity"]["mean_error"])
        c_index_gain = round(results.C["ours"] - results.C["ranger"], 4)
        rows.append(
            {
                "data": name,
                **{
                    key: f"{format_duration(result.seconds)}, C {result.C:.3f}"
                    for key, result in results.iterrows()
                },
                "speed over ranger (5x)": format_with_minimum(speedups[-1], 5),
                "C over ranger (-0.005)": format_with_minimum(c_index_gain, -0.005, ""),
                "student error (0.015)": format_with_maximum(round(errors[-1], 4), 0.015, ""),
                "bundle (150 KB)": format_with_maximum(metrics["bytes"] / 1000, 150, " KB"),
            }
        )
    print_table(f"Survival forests of {TREE_COUNT} trees", rows)
    measurement = f"{min(speedups):.3g}x to {max(speedups):.3g}x"
    print_target("A survival forest's fit", "5x ranger", measurement, min(speedups) >= 5)
    operation = "A survival forest's student: mean risk error"
    max_error = max(errors)
    print_target(operation, "at most 0.015", f"{max_error:.4f} at worst", max_error <= 0.015)


if __name__ == "__main__":
    main()
