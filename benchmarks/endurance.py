"""Soak-test each backend with a million calls from four threads.

Report incorrect results and memory growth.
"""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pocketcare
from pocketcare.inference.backends import BACKENDS

from .quality import run_in_parallel
from .tables import format_with_maximum, print_table
from .workloads import load_workload

CALL_COUNT = 1_000_000
WARM_UP_CALL_COUNT = 112_000
THREAD_COUNT = 4
METHODOLOGY = f"""### Endurance

{THREAD_COUNT} threads share one model of WHAS500. In every 200 calls, one explains, one advises and the
rest predict. An answer is wrong if it differs at all from the one that a single thread got. Memory
is the process's resident size, from after {WARM_UP_CALL_COUNT:,} calls that fill its caches."""


def _get_resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def _run_soak_test(
    kind: str, path: Path, rows: list[dict[str, Any]], backend: str
) -> dict[str, object]:
    model = pocketcare.load(path, backend)
    expected = [(model.predict(row), model.explain(row), model.advise(row)) for row in rows]

    def count_mismatches(call_count: int) -> int:
        mismatch_count = 0
        for call_index in range(call_count):
            row_index = call_index % len(rows)
            method_index = max(call_index % 200 - 197, 0)
            mismatch_count += (model.predict, model.explain, model.advise)[method_index](
                rows[row_index]
            ) != expected[row_index][method_index]
        return mismatch_count

    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        mismatch_count = sum(
            pool.map(count_mismatches, [WARM_UP_CALL_COUNT // THREAD_COUNT] * THREAD_COUNT)
        )
        initial_megabytes = _get_resident_megabytes()
        mismatch_count += sum(
            pool.map(count_mismatches, [CALL_COUNT // THREAD_COUNT] * THREAD_COUNT)
        )
        growth = _get_resident_megabytes() - initial_megabytes
    return {
        "form": kind,
        "backend": backend,
        "wrong answers": format_with_maximum(mismatch_count, 0, ""),
        "memory growth": f"{growth:.1f} MB",
    }


def main() -> None:
    workloads = [load_workload("whas500", kind) for kind in ("net", "trees")]
    cases = [
        (current_workload.kind, current_workload.path, current_workload.rows, name)
        for current_workload in workloads
        for name in BACKENDS
    ]
    print(METHODOLOGY)
    print_table(f"{CALL_COUNT:,} calls", run_in_parallel(_run_soak_test, cases))


if __name__ == "__main__":
    main()
