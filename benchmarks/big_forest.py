"""Benchmark a scikit-learn random forest against release 0.1.0.

The forest has 300 deep trees and 11 actionable features.
"""

import compileall
import json
import math
import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tomlkit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder

import pocketcare

from .harness import BENCH_DIRECTORY, RELEASE_COMMIT, prepare_release_environment
from .tables import (
    format_duration,
    format_with_maximum,
    format_with_minimum,
    print_table,
    print_target,
)
from .workloads import infer_feature_specs, load_cohort

ROOT = Path(__file__).parents[1]
OUTPUT_DIRECTORY = BENCH_DIRECTORY / "big-forest"
TREE_COUNT = 300
TEST_ROW_COUNT = 60
PERSON_COUNT = 12
ROUND_COUNT = 2
Row = dict[str, Any]

METHODOLOGY = """
The forest has {trees} trees and {leaves:,} leaves of at least 5 people, from {rows:,} rows of
SUPPORT2. All 11 numbers are levers, over their whole range, so that neither side must first step
towards `safe`. This checkout and the release, {release}, each build their own bundle once. They
then take {rounds} turns each, in fresh processes on the built-in backend, to explain and to advise the same
{people} people, with the default three options. An option is valid if scikit-learn's forest puts it
below the threshold. Cost is that of each person's first option, summed over the people for whom
both have a valid one.

These settings are not the defaults. Moves have no limit, as in the release. The margin is fixed at
0.1, there are no refits and no report, and the test table has {test_rows} rows, because the
release's build advises people many times to choose and test a margin, at the speed below. So the
build's ratio grows with the test table. A default build also refits the forest 32 times, which
takes as long in both.

A lever's whole range is scored from one walk of the trees, and reasons take one pass over their
edges. The release makes LIME tables on its first call, so its later calls can be faster.
"""


class Installation(NamedTuple):
    """The environment that imports one PocketCare version, and the bundle that it builds."""

    environment: dict[str, str]
    bundle_path: Path

    def run_worker(self, operation: str, input_path: Path) -> Row:
        worker_path = Path(__file__).with_name("forest_worker.py")
        process = subprocess.run(
            [sys.executable, "-P", worker_path, operation, self.bundle_path, input_path],
            env=self.environment,
            capture_output=True,
            text=True,
            check=False,
        )
        if process.returncode:
            raise SystemExit(f"{self.bundle_path}: failed to {operation}:\n{process.stderr}")
        return json.loads(process.stdout.splitlines()[-1])


def _render_spec(
    table: pd.DataFrame, numbers: list[str], categories: list[str], action_overrides: Row
) -> str:
    features = infer_feature_specs(table, numbers, categories)
    for name in numbers:
        safe_range = [table[name].min().item(), table[name].max().item()]
        features[name] |= {"change": "any", "safe": safe_range} | action_overrides
    outcome = {"column": "event", "bad": [1], "threshold": 0.5}
    advice = {"margin": 0.1, "refits": 0}
    spec = {"name": "forest", "outcome": outcome, "features": features, "advice": advice}
    return tomlkit.dumps(spec | {"allow_small_leaves": True})


def _save_pickle(name: str, value: object) -> Path:
    (path := OUTPUT_DIRECTORY / f"{name}.pickle").write_bytes(pickle.dumps(value))
    return path


def _evaluate_options(
    forest: Pipeline, model: pocketcare.Model, people: list[Row], changes: list[list[Row]]
) -> tuple[np.ndarray, int]:
    """Return each person's first-option cost (NaN if invalid) and the valid option count."""
    spans = {field.name: field.span for field in model.fields}
    costs = np.full(len(people), np.nan)
    valid_count = 0
    for index, (person, options) in enumerate(zip(people, changes, strict=True)):
        if options:
            risks = forest.predict_proba(pd.DataFrame([person | option for option in options]))
            valid_count += int((risks[:, 1] < 0.5).sum())
            if risks[0, 1] < 0.5:
                costs[index] = sum(
                    abs(new_value - person[k]) / spans[k] for k, new_value in options[0].items()
                )
    return costs, valid_count


def _compare_times(
    operation: str, current_seconds: float, release_seconds: float, target: float | None = None
) -> Row:
    speedup = release_seconds / current_seconds
    if target:
        print_target(
            f"A forest of 300 deep trees: {operation}",
            f"{target}x {RELEASE_COMMIT}",
            f"{speedup:.3g}x",
            speedup >= target,
        )
    return {
        "work": operation,
        "ours": format_duration(current_seconds),
        RELEASE_COMMIT: format_duration(release_seconds),
        "speed": format_with_minimum(speedup, target or 0),
        "target": f"{target}x" if target else "",
    }


def main(tree_count: int) -> None:
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    table, numbers, categories = load_cohort("support2")
    train, test = train_test_split(table, test_size=0.3, random_state=0, stratify=table.event)
    preprocessor = make_column_transformer(
        ("passthrough", numbers), (OneHotEncoder(), categories), sparse_threshold=0
    )
    forest = make_pipeline(
        preprocessor, RandomForestClassifier(tree_count, min_samples_leaf=5, random_state=0)
    )
    forest.fit(train[numbers + categories], train.event)

    current_environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(ROOT / "sdk"), str(ROOT / "export")])
    }
    installations = [
        Installation(current_environment, OUTPUT_DIRECTORY / "ours.pcare"),
        Installation(prepare_release_environment(), OUTPUT_DIRECTORY / "released.pcare"),
    ]
    for installation, action_overrides in zip(
        installations, ({"max_move": math.inf}, {}), strict=True
    ):
        sdk_directory = installation.environment["PYTHONPATH"].split(os.pathsep)[0]
        compileall.compile_dir(sdk_directory, quiet=1)  # as pip would
        spec = _render_spec(table, numbers, categories, action_overrides)
        installation.bundle_path.with_suffix(".toml").write_text(spec, encoding="utf-8")
    input_path = _save_pickle(
        "build", {"forest": forest, "train": train, "test": test[:TEST_ROW_COUNT]}
    )
    build_seconds = [
        installation.run_worker("build", input_path)["build"] for installation in installations
    ]

    model = pocketcare.load(installations[0].bundle_path)
    holdout_rows = test[TEST_ROW_COUNT:][numbers + categories]
    is_high = model.predict_many(holdout_rows, errors="collect").level == "high"
    people = holdout_rows[is_high][:PERSON_COUNT].to_dict("records")
    round_results = [
        [
            installation.run_worker("answer", _save_pickle("people", people))
            for installation in installations
        ]
        for _ in range(ROUND_COUNT)
    ]

    def compute_median_seconds(operation: str) -> np.ndarray:
        return np.median(
            [[result[operation] for result in round_result] for round_result in round_results], 0
        )

    leaf_count = sum(tree.get_n_leaves() for tree in forest[-1].estimators_)
    counts = {
        "rows": len(train),
        "rounds": ROUND_COUNT,
        "people": len(people),
        "test_rows": TEST_ROW_COUNT,
    }
    print(METHODOLOGY.format(trees=tree_count, leaves=leaf_count, release=RELEASE_COMMIT, **counts))
    evaluations = [
        _evaluate_options(forest, model, people, result["changes"]) for result in round_results[0]
    ]
    (current_costs, current_valid_count), (release_costs, release_valid_count) = evaluations
    seconds_per_option = compute_median_seconds("advice").sum(1) / [
        current_valid_count,
        release_valid_count,
    ]
    rows = [
        _compare_times("advice, per valid option", *seconds_per_option, 30),
        _compare_times(
            "advice, the median person", *np.median(compute_median_seconds("advice"), 1)
        ),
        _compare_times("first LIME call", *compute_median_seconds("first lime"), 100),
        _compare_times("next LIME call", *compute_median_seconds("next lime")),
        _compare_times("first Shapley call", *compute_median_seconds("first shapley"), 5),
        _compare_times("next Shapley call", *compute_median_seconds("next shapley")),
        _compare_times("load", *compute_median_seconds("load")),
        _compare_times("build", *build_seconds, 4),
    ]
    print_table("A large forest: time", rows)

    is_solved_by_both = ~np.isnan(current_costs + release_costs)
    cost_ratio = current_costs[is_solved_by_both].sum() / release_costs[is_solved_by_both].sum()
    solved_counts = [int((~np.isnan(costs)).sum()) for costs, _ in evaluations]
    returned_counts = [sum(map(len, result["changes"])) for result in round_results[0]]
    quality = {
        "solved, ours and the release's": f"{solved_counts[0]}, {solved_counts[1]} of {len(people)}",
        "our valid options": f"{current_valid_count} of {returned_counts[0]}",
        "the release's": f"{release_valid_count} of {returned_counts[1]}",
        "cost (1.15x)": format_with_maximum(cost_ratio, 1.15),
    }
    print_table("A large forest: advice", [quality])
    print_target(
        "A forest of 300 deep trees: the cost of advice",
        f"at most 1.15x {RELEASE_COMMIT}'s",
        f"{cost_ratio:.2f}x, solving {solved_counts[0]} against {solved_counts[1]}",
        cost_ratio <= 1.15 and solved_counts[0] >= solved_counts[1],
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else TREE_COUNT)
