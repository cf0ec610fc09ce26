"""Benchmark counterfactual advice against treecf, NICE and DiCE."""

import contextlib
import io
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import dice_ml
import numpy as np
import pandas as pd
import treecf
from nice import NICE
from raiutils.exceptions import UserConfigValidationException
from scipy.spatial import distance as spatial

from pocketcare.counterfactuals.distance import Distance

from .tables import (
    format_duration,
    format_with_maximum,
    format_with_minimum,
    print_table,
    print_target,
)
from .target_rows import format_ratio_range
from .workloads import TABLES, Workload, load_workload

PERSON_COUNT = 40
ROUND_COUNT = 3
Row = dict[str, Any]

METHODOLOGY = f"""
Each comparison advises up to {PERSON_COUNT} held-out people whom the bundle and its teacher both call
high risk. We and the peer take {ROUND_COUNT} turns each, and a person's time is the median. One judge
serves both sides: an option is valid if the teacher, the scikit-learn pipeline, puts it below the
threshold. Distance is L1, scaled by each feature's range, over the valid options of people whom
both solved. Peers get the teacher as bare numpy where they can take it, which is their fastest
case. Against treecf and DiCE, age and the categories are locked, except in the row with 11 levers;
NICE takes no constraints, so there nothing is.

These settings are not our defaults, and each lifts a constraint that the peers lack:
`guided=False`, `max_move = inf`, and `refits = 0`, so that the margin is chosen to hold on the
teacher alone. treecf runs its exact search on our grid, with its warm start or without, whichever
was faster on a few people. It has a budget, so it can end dearer than we do.

On nets we search the student, with a margin that aims to hold on the teacher for 98% of people,
while NICE and DiCE ask the teacher itself. So we can solve one fewer, and the margin lengthens our
moves. With no limit on a move, a net's further options also go far beyond the data, where the student
follows its teacher less well than the margin allows for. With the default `max_move` and `guided`, 92%
or more were valid, in a trial on these tables.
"""


class Solver(NamedTuple):
    """A counterfactual method under test. Only `solve` is timed.

    `encode_options` converts an input row and its `solve` result to one encoded row per option.
    """

    solve: Callable[[Row], Any]
    encode_options: Callable[[Row, Any], np.ndarray] = lambda _, rows: rows


class SolverRun(NamedTuple):
    """Per-person latencies in seconds, solver results, and valid options as encoded rows."""

    seconds: np.ndarray
    results: list[Any]
    valid_options: list[np.ndarray]
    returned_count: int

    @property
    def solved_count(self) -> int:
        return sum(len(options) > 0 for options in self.valid_options)

    @property
    def valid_count(self) -> int:
        return sum(map(len, self.valid_options))


class Comparison(NamedTuple):
    """A result table row and the metrics that are compared with the targets."""

    row: Row
    speedup: float
    meets_speed_target: bool
    distance_ratio: float
    solved_difference: int


def _select_high_risk_rows(workload: Workload) -> list[Row]:
    is_high_risk = workload.model.predict_many(workload.rows).high & (
        workload.predict_proba(workload.encode_rows(workload.rows))[:, 1] > 0.5
    )
    return [workload.rows[index] for index in np.flatnonzero(is_high_risk)[:PERSON_COUNT]]


def _time_solvers(
    workload: Workload, rows: list[Row], *solvers: Solver, round_count: int = ROUND_COUNT
) -> list[SolverRun]:
    """Time `solvers` on `rows` in `round_count` interleaved rounds, after one warm-up call."""
    seconds = np.zeros((len(solvers), round_count, len(rows)))
    results = [rows.copy() for _ in solvers]
    for solver in solvers:
        solver.solve(rows[0])
    for round_index, solver_index in product(range(round_count), range(len(solvers))):
        for index, row in enumerate(rows):
            start_time = time.perf_counter()
            results[solver_index][index] = solvers[solver_index].solve(row)
            seconds[solver_index, round_index, index] = time.perf_counter() - start_time
    runs = []
    for solver, times, solver_results in zip(solvers, seconds, results, strict=True):
        options = list(map(solver.encode_options, rows, solver_results, strict=True))
        valid_options = [x[workload.predict_proba(x)[:, 1] < 0.5] if len(x) else x for x in options]
        runs.append(
            SolverRun(np.median(times, 0), solver_results, valid_options, sum(map(len, options)))
        )
    return runs


def _create_sdk_solver(
    workload: Workload, k: int, locked_fields: list[str], method: str = "best"
) -> Solver:
    return Solver(
        lambda row: workload.model.advise(row, k, method, locked=locked_fields, guided=False),
        lambda row, advice: workload.encode_rows(
            [row | option.changes for option in advice.options]
        ),
    )


def _create_treecf_solver(workload: Workload, rows: list[Row], locked_fields: list[str]) -> Solver:
    mean, scale = (
        getattr(workload.pipeline[0].named_transformers_["numbers"], attribute)
        for attribute in ("mean_", "scale_")
    )
    column_count = workload.preprocess_matrix(workload.encode_rows(rows[:1])).shape[1]
    mutable_fields = {
        i: f for i, f in enumerate(workload.model.fields) if f.name not in locked_fields
    }
    constraints = [treecf.Freeze(f"f{i}") for i in range(column_count) if i not in mutable_fields]
    constraints += [
        treecf.Range(f"f{i}", *(np.array(f.safe) - mean[i]) / scale[i])
        for i, f in mutable_fields.items()
    ]
    explainer = treecf.Explainer(
        workload.pipeline[-1],
        constraints=constraints,
        normalizers=np.array(
            [
                mutable_fields[i].span / scale[i] if i in mutable_fields else 1
                for i in range(column_count)
            ]
        ),
        value_policy={
            f"f{i}": treecf.Grid(f.resolution / scale[i], -mean[i] / scale[i])
            for i, f in mutable_fields.items()
        },
    )
    target = treecf.Target.probability(op="<=", value=0.5)

    def find_counterfactual(row: Row, warm_start: bool) -> np.ndarray:
        x = workload.encode_rows([row])
        result = explainer.explain(
            workload.preprocess_matrix(x)[0], target, "exact", seed=0, warm_start=warm_start
        )
        if isinstance(result, treecf.Infeasible):
            return x[:0]
        x[0, : len(mean)] = (result.x_cf[: len(mean)] * scale + mean).round(6)
        return x

    solvers = [
        Solver(partial(find_counterfactual, warm_start=use_warm_start))
        for use_warm_start in (True, False)
    ]
    pilot_runs = _time_solvers(workload, rows[:5], *solvers, round_count=1)
    return solvers[int(np.argmin([np.median(pilot_run.seconds) for pilot_run in pilot_runs]))]


def _create_nice_solver(workload: Workload) -> Solver:
    x = workload.encode_rows(workload.train[workload.columns].to_dict("records"))
    category_indexes = list(range(len(workload.numbers), x.shape[1]))
    outcomes = workload.train.event.to_numpy()
    explainer = NICE(
        workload.predict_proba, x, category_indexes, y_train=outcomes, optimization="proximity"
    )
    return Solver(lambda row: explainer.explain(workload.encode_rows([row])))


def _create_dice_solver(workload: Workload, locked_fields: list[str]) -> Solver:
    """Create a DiCE solver that uses the "random" method, which is its fastest."""

    class Classifier:
        def predict_proba(self, frame: pd.DataFrame) -> np.ndarray:
            return workload.predict_proba(frame.to_numpy())

    def to_frame(rows: list[Row]) -> pd.DataFrame:
        return pd.DataFrame(workload.encode_rows(rows), columns=workload.columns).astype(
            dict.fromkeys(workload.categories, int)
        )

    train = to_frame(workload.train[workload.columns].to_dict("records")).assign(
        event=workload.train.event.to_numpy()
    )
    data = dice_ml.Data(dataframe=train, continuous_features=workload.numbers, outcome_name="event")
    explainer = dice_ml.Dice(data, dice_ml.Model(Classifier(), backend="sklearn"), method="random")
    permitted_ranges = {
        field.name: list(field.safe)
        for field in workload.model.fields
        if field.name not in locked_fields
    }

    def find_counterfactuals(row: Row) -> np.ndarray:
        with contextlib.suppress(UserConfigValidationException):
            result = explainer.generate_counterfactuals(
                to_frame([row]),
                5,
                desired_class=0,
                features_to_vary=list(permitted_ranges),
                permitted_range=permitted_ranges,
                random_seed=0,
            )
            return result.cf_examples_list[0].final_cfs_df[workload.columns].to_numpy(float)
        return np.zeros((0, len(workload.columns)))

    return Solver(find_counterfactuals)


def _compute_paired_distances(
    workload: Workload, rows: list[Row], runs: Sequence[SolverRun], distance_function: Any
) -> np.ndarray:
    """Return each method's mean option distance, with shape [people solved by both, 2]."""
    option_groups = zip(
        workload.encode_rows(rows), *(run.valid_options for run in runs), strict=True
    )
    return np.array(
        [
            [distance_function(x[None], options).mean() for options in pair]
            for x, *pair in option_groups
            if all(map(len, pair))
        ]
    )


def _compare_runs(
    workload: Workload,
    rows: list[Row],
    runs: Sequence[SolverRun],
    target_speedup: float,
    max_distance_ratio: float,
    per_option: bool = False,
) -> Comparison:
    sdk_run, baseline_run = runs
    sdk_distance, baseline_distance = _compute_paired_distances(
        workload, rows, runs, Distance(workload.model.fields).compute_pairwise_distances
    ).mean(0)
    medians = [float(np.median(run.seconds)) for run in runs]
    seconds_per_option = [run.seconds.sum() / run.valid_count for run in runs]
    speedup = (
        seconds_per_option[1] / seconds_per_option[0] if per_option else medians[1] / medians[0]
    )
    row = {
        "data": workload.title,
        "form": workload.kind,
        "median person, ours and peer's": ", ".join(map(format_duration, medians)),
        "each valid option": ", ".join(map(format_duration, seconds_per_option)),
        "speed, by " + ("option" if per_option else "person"): format_with_minimum(
            speedup, target_speedup
        ),
        "target": f"{target_speedup:g}x",
        "L1": f"{sdk_distance:.3f}, {baseline_distance:.3f}",
        f"distance ({max_distance_ratio:g}x)": format_with_maximum(
            sdk_distance / baseline_distance, max_distance_ratio
        ),
        "valid options": ", ".join(f"{run.valid_count} of {run.returned_count}" for run in runs),
        "solved": f"{sdk_run.solved_count}, {baseline_run.solved_count} of {len(rows)}"
        + (" **missed**" if sdk_run.solved_count < baseline_run.solved_count else ""),
    }
    return Comparison(
        row,
        speedup,
        speedup >= target_speedup,
        sdk_distance / baseline_distance,
        sdk_run.solved_count - baseline_run.solved_count,
    )


def _compare_with_treecf(
    workload: Workload, rows: list[Row], locked_fields: list[str]
) -> Comparison:
    sdk_run, baseline_run = runs = _time_solvers(
        workload,
        rows,
        _create_sdk_solver(workload, 1, locked_fields),
        _create_treecf_solver(workload, rows, locked_fields),
    )
    comparison = _compare_runs(
        workload, rows, runs, 20 if np.median(baseline_run.seconds) > 0.01 else 5, 1.01
    )
    comparison.row["levers"] = len(workload.columns) - len(locked_fields)
    comparison.row["optimal"] = sum(o.optimal for advice in sdk_run.results for o in advice.options)
    return comparison


def _print_comparisons(
    operation: str,
    baseline_name: str,
    speed_target: str,
    max_distance_ratio: float,
    comparisons: list[Comparison],
) -> None:
    print_table(
        f"{operation}, against {baseline_name}", [comparison.row for comparison in comparisons]
    )
    _, speedups, speed_target_flags, distance_ratios, solved_differences = zip(
        *comparisons, strict=True
    )
    print_target(
        f"{operation}: speed", speed_target, format_ratio_range(speedups), all(speed_target_flags)
    )
    target = f"at most {max_distance_ratio:g}x {baseline_name}'s"
    print_target(
        f"{operation}: distance",
        target,
        format_ratio_range(distance_ratios),
        max(distance_ratios) <= max_distance_ratio,
    )
    max_shortfall = -min(solved_differences)
    solved_summary = (
        f"up to {max_shortfall} fewer of {PERSON_COUNT}" if max_shortfall > 0 else "as many or more"
    )
    print_target(
        f"{operation}: people solved",
        f"as many as {baseline_name}",
        solved_summary,
        max_shortfall <= 0,
    )


def _compute_study_distances(
    workload: Workload, rows: list[Row], pce_run: SolverRun, dice_run: SolverRun
) -> list[Row]:
    """Compute the SpaCE study's three distances on standardized and one-hot columns."""
    table = []
    for name, metric in (
        ("Euclidean", "euclidean"),
        ("Manhattan", "cityblock"),
        ("cosine", "cosine"),
    ):
        pairs = _compute_paired_distances(
            workload,
            rows,
            (pce_run, dice_run),
            lambda a, b, m=metric: spatial.cdist(
                workload.preprocess_matrix(a), workload.preprocess_matrix(b), m
            ),
        )
        if len(pairs):
            table.append(
                {
                    "data": workload.title,
                    "people": len(pairs),
                    "distance": name,
                    "PCE mean": pairs[:, 0].mean(),
                    "DiCE mean": pairs[:, 1].mean(),
                    "relative": (pairs[:, 0] / pairs[:, 1]).mean(),
                    "share closer": (pairs[:, 0] < pairs[:, 1]).mean(),
                }
            )
    return table


def main(names: list[str]) -> None:
    warnings.simplefilter("ignore")
    tree_comparisons = []
    net_comparisons = []
    dice_comparisons = []
    study_rows = []
    for name in names:
        for kind in ("trees", "net"):
            current_workload = load_workload(name, kind)
            rows = _select_high_risk_rows(current_workload)
            locked_fields = ["age", *current_workload.categories]
            if kind == "trees":
                tree_comparisons.append(_compare_with_treecf(current_workload, rows, locked_fields))
                if len(current_workload.numbers) >= 11:
                    tree_comparisons.append(
                        _compare_with_treecf(current_workload, rows, current_workload.categories)
                    )
            else:
                runs = _time_solvers(
                    current_workload,
                    rows,
                    _create_sdk_solver(current_workload, 1, []),
                    _create_nice_solver(current_workload),
                )
                net_comparisons.append(_compare_runs(current_workload, rows, runs, 3, 0.7))
            with (
                contextlib.redirect_stderr(io.StringIO()),
                contextlib.redirect_stdout(io.StringIO()),
            ):
                runs = _time_solvers(
                    current_workload,
                    rows,
                    _create_sdk_solver(current_workload, 5, locked_fields),
                    _create_dice_solver(current_workload, locked_fields),
                )
            dice_comparisons.append(
                _compare_runs(current_workload, rows, runs, 50, 0.5, per_option=True)
            )
            if kind == "net":
                (pce_run,) = _time_solvers(
                    current_workload,
                    rows,
                    _create_sdk_solver(current_workload, 5, locked_fields, "pce"),
                    round_count=1,
                )
                study_rows += _compute_study_distances(current_workload, rows, pce_run, runs[1])
    print(METHODOLOGY)
    speed_target = "20x treecf where it takes over 10 ms, else 5x"
    _print_comparisons("Advice on trees, k=1", "treecf", speed_target, 1.01, tree_comparisons)
    _print_comparisons("Advice on nets, k=1", "NICE", "3x NICE", 0.7, net_comparisons)
    _print_comparisons(
        "Advice, k=5", "DiCE", "50x DiCE for each valid option", 0.5, dice_comparisons
    )
    print_table("PCE against DiCE, by the SpaCE study's measures", study_rows)


if __name__ == "__main__":
    main(sys.argv[1:] or list(TABLES))
