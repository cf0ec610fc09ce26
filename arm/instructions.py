"""Count guest instructions per call under qemu, on the numpy backend.

These are instruction counts, not device timings.
"""

import json
import re
import subprocess
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.tables import print_table, print_target
from benchmarks.workloads import load_workload

from .bundles import prepare_bundles
from .targets import A53, BOARDS, ROOT, WORK_DIRECTORY, Target, prepare_boards

BUDGETS = {"predict": 25e3, "explain": 8e6, "advise": 8e6, "plan": 15e6}
# A churn prediction includes parsing the learner's events.
CHURN_PREDICTION_BUDGET = 350e3
PLUGIN_PATH = WORK_DIRECTORY / "count.so"
METHOD_TEXT = """
The first four bundles are those of the advice benchmark, with their high-risk people. The rest are
simulated, with made-up people; `rules`, `formula`, `recalibrated` and `churn-with-weeks` are of
format 2. A churn `predict` starts from about 60 events. Each count is the median of up to 15 calls
of a wheel that clang cross-built. The targets are for the Cortex-A53.
"""


def _count_instructions(
    bundles: list[Path], target: Target
) -> Mapping[str, Mapping[str, list[int]]]:
    """Return each call's instruction count on `target`, by bundle and operation."""
    process = target.run_python(ROOT / "arm/count_calls.py", *bundles, plugin=PLUGIN_PATH)
    totals = np.array(re.findall(r"instructions (\d+)", process.stderr), int)
    counts = defaultdict(lambda: defaultdict(list))
    for line, count in zip(process.stdout.splitlines(), totals[1::2] - totals[::2], strict=True):
        path, operation = line.split("\t")
        counts[Path(path).stem][operation].append(count)
    return counts


def main() -> None:
    workloads = [
        load_workload(name, kind) for name in ("support2", "whas500") for kind in ("net", "trees")
    ]
    for item in workloads:
        item.path.with_suffix(".json").write_text(
            json.dumps([row for row in item.rows if item.model.predict(row).high])
        )
    bundles = [*(item.path for item in workloads), *sorted(prepare_bundles().glob("*.pcare"))]
    prepare_boards()
    subprocess.run(["cc", "-shared", "-fPIC", "-o", PLUGIN_PATH, ROOT / "arm/count.c"], check=True)
    with ThreadPoolExecutor() as pool:
        board_counts = list(pool.map(partial(_count_instructions, bundles), BOARDS))
    print(METHOD_TEXT)
    for target, counts in zip(BOARDS, board_counts, strict=True):
        rows = [
            {"bundle": name}
            | {
                item: _format_cell(
                    by_operation[item], _get_budget(name, item) if target is A53 else np.inf
                )
                for item in BUDGETS
            }
            for name, by_operation in counts.items()
        ]
        print_table(f"Median guest instructions a call, emulated {target.cpu}", rows)
        if target is A53:
            _print_targets(counts)


def _get_budget(bundle: str, operation: str) -> float:
    return (
        CHURN_PREDICTION_BUDGET
        if operation == "predict" and bundle.startswith("churn")
        else BUDGETS[operation]
    )


def _print_targets(counts: Mapping[str, Mapping[str, list[int]]]) -> None:
    """Print the highest median instruction count for each budget."""
    worst_counts: dict[tuple[str, float], list[int]] = {}
    for bundle, by_operation in counts.items():
        for operation, call_counts in by_operation.items():
            if call_counts:
                key = operation, _get_budget(bundle, operation)
                worst_counts[key] = max(
                    worst_counts.get(key, call_counts), call_counts, key=np.median
                )
    for (operation, budget), call_counts in worst_counts.items():
        title = f"Cortex-A53 instructions: {operation}" + (
            " churn" if budget == CHURN_PREDICTION_BUDGET else ""
        )
        budget_text, measured_text = (
            _format_cell(values, np.inf) for values in ([int(budget)], call_counts)
        )
        print_target(
            title, budget_text, f"at most {measured_text}", np.median(call_counts) <= budget
        )


def _format_cell(counts: list[int], budget: float) -> str:
    if not counts:
        return ""
    count = np.median(counts)
    return (f"{count / 1e6:.1f}M" if count >= 1e6 else f"{count / 1e3:.0f}k") + (
        " **missed**" if count > budget else ""
    )


if __name__ == "__main__":
    main()
