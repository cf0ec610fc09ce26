"""Benchmark single-row, 100,000-row and cold-start prediction from raw answers."""

import compileall
import multiprocessing
import os
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import pocketcare

from .harness import BENCH_DIRECTORY, time_runners
from .prediction_peers import Row, compile_row_expression, create_batch_peers, create_row_peers
from .tables import (
    format_duration,
    format_with_maximum,
    format_with_minimum,
    print_table,
    print_target,
)
from .target_rows import format_ratio_range, print_speedup_target
from .workloads import TABLES, Workload, load_workload

_PEAK_MEMORY_SCRIPT = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
BATCH_SIZE = 100_000
COLD_START_COUNT = 15

# Seconds by runner name, of which ours is "ours".
Times = dict[str, float]

METHODOLOGY = """
The teachers are scikit-learn Pipelines that end in XGBoost (100 trees of depth 4, or 500 of depth 6
for "large trees") or a 32-16 MLP, which we distil. We check the input and decide a level, for one row
with two danger signs; the peers return a bare probability. All take equal turns on the same rows, from
raw answers: a dict for one person, and a DataFrame for many. Each peer gets one matrix, from
straight-line Python or the least numpy. LiteRT and onnxruntime run the bundle's own model files,
XGBoost and tl2cgen the teacher's trees, and "bare MLP" is the teacher's three Gemm nodes on
onnxruntime. Peers keep their AVX2 code in the run without ours. A start is a new process, without
`site`, that imports, loads and answers once.

pandas stores text as Python objects, or as Arrow strings if pyarrow is installed. One table uses the
second, where factorizing each text column takes about a third of our time.

A start misses its target because most of it is the standard library's imports: `zipfile` takes about
a sixth, and `typing` and `json` about as much together. `hashlib`'s OpenSSL is 4.7 MB of the memory.
For one row on a net, about half of the time is the interpreter reading the dict and making the result.
On this machine a ratio can move by a quarter between runs, so one near its target falls on either side.
"""


def _time_single_row(workload: Workload) -> Times:
    peers = create_row_peers(workload)
    rows = workload.rows[:1000]
    for peer in peers.values():
        risks = [np.ravel(peer(row))[-1] for row in rows]
        assert np.median(abs(risks - workload.model.predict_many(rows).risk)) < 0.02
    return time_runners(
        {"ours": pocketcare.load(workload.path_with_signs).predict} | peers, rows, 15
    )


def _time_batch(name: str, kind: str, string_storage: str = "python") -> Times:
    workload = load_workload(name, kind)
    frame = pd.DataFrame(workload.rows).sample(BATCH_SIZE, replace=True, random_state=0)
    string_dtype = pd.StringDtype(string_storage, np.nan)
    frame = frame.astype(dict.fromkeys(frame.select_dtypes("str"), string_dtype))
    peers = create_batch_peers(workload)
    for peer in peers.values():
        assert np.median(abs(peer(frame) - workload.model.predict_many(frame).risk)) < 0.02
    return time_runners({"ours": workload.model.predict_many} | peers, [frame], 5)


def _get_speedup(times: Times, *peer_names: str) -> float:
    """Return our speedup over the fastest of `peer_names` that is in `times`."""
    return min(times[name] for name in peer_names if name in times) / times["ours"]


def _print_times(
    title: str,
    workloads: list[Workload],
    all_times: list[Times],
    targets: dict[str, tuple[float, tuple[str, ...]]],
) -> None:
    """Print `all_times` with a ratio for each of `targets`: (speedup or 0, peer names) by label."""
    names = dict.fromkeys(name for times in all_times for name in times)
    rows: list[Row] = [
        {"data": workload.title, "form": workload.kind}
        | {name: format_duration(times[name]) if name in times else "" for name in names}
        | {
            f"against {label}": format_with_minimum(_get_speedup(times, *peer_names), target)
            for label, (target, peer_names) in targets.items()
        }
        for workload, times in zip(workloads, all_times, strict=True)
    ]
    print_table(title, rows)
    for label, (target, peer_names) in targets.items():
        if target:
            speedups = [_get_speedup(times, *peer_names) for times in all_times]
            print_speedup_target(title, label, target, speedups)


def _measure_cold_start(workload: Workload) -> dict[str, np.ndarray]:
    """Return the median seconds and peak megabytes of each program."""
    model_path = BENCH_DIRECTORY / "start.tflite"
    model_path.write_bytes(workload.model._bundle.files["model.tflite"])
    row = workload.rows[0]
    programs = {
        "ours": f"import pocketcare; pocketcare.load({str(workload.path_with_signs)!r}).predict({row})",
        "LiteRT": f"""
import numpy as np
from ai_edge_litert.interpreter import Interpreter
row = {row}
model = Interpreter({str(model_path)!r}, num_threads=1)
model.allocate_tensors()
x = np.array([{compile_row_expression(workload)}], np.float32)
model.set_tensor(model.get_input_details()[0]["index"], x)
model.invoke()
model.get_tensor(model.get_output_details()[0]["index"])""",
    }
    # pip precompiles what it installs, and adds no import hook as an editable install does.
    compileall.compile_dir(pocketcare.__path__[0], quiet=1)
    paths = [str(Path(pocketcare.__path__[0]).parent), sysconfig.get_path("purelib")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in programs}
    for _ in range(COLD_START_COUNT):
        for name, program in programs.items():
            command = [sys.executable, "-S", "-c", f"{program}\n{_PEAK_MEMORY_SCRIPT}"]
            start_time = time.perf_counter()
            output = subprocess.check_output(command, env=environment, stderr=subprocess.DEVNULL)
            runs[name].append((time.perf_counter() - start_time, int(output) * 1024 / 1e6))
    return {name: np.median(measurements, 0) for name, measurements in runs.items()}


def _print_cold_starts(workloads: list[Workload]) -> None:
    rows = []
    speedups = []
    memory_ratios = []
    for workload in workloads:
        medians = _measure_cold_start(workload)
        speedups.append(medians["LiteRT"][0] / medians["ours"][0])
        memory_ratios.append(medians["ours"][1] / medians["LiteRT"][1])
        rows.append(
            {"data": workload.title, "form": workload.kind}
            | {name: f"{format_duration(s)}, {size:.1f} MB" for name, (s, size) in medians.items()}
            | {
                "speed (2x)": format_with_minimum(speedups[-1], 2),
                "memory (0.6x)": format_with_maximum(memory_ratios[-1], 0.6),
            }
        )
    print_table(title := "Start to first answer", rows)
    print_speedup_target(title, "LiteRT", 2, speedups)
    measurement = format_ratio_range(memory_ratios)
    print_target(f"{title}: memory", "0.6x LiteRT's", measurement, max(memory_ratios) <= 0.6)


def main(names: list[str]) -> None:
    print(METHODOLOGY)
    nets, trees = ([load_workload(name, kind) for name in names] for kind in ("net", "trees"))
    _print_times(
        "One prediction, with its level",
        nets + trees,
        list(map(_time_single_row, nets + trees)),
        {
            "onnxruntime and tl2cgen": (5, ("onnxruntime", "bare MLP", "tl2cgen")),
            "LiteRT": (2, ("LiteRT",)),
        },
    )
    _print_times(
        f"{BATCH_SIZE:,} predictions, nets",
        nets,
        [_time_batch(workload.name, workload.kind) for workload in nets],
        {"onnxruntime on our file": (5, ("onnxruntime",)), "the bare MLP": (0, ("bare MLP",))},
    )
    trees.append(load_workload(names[-1], "large trees"))
    keys = [(workload.name, workload.kind) for workload in trees]
    peer_names = ("onnxruntime", "XGBoost", "tl2cgen")
    title = f"{BATCH_SIZE:,} predictions, trees"
    times = [_time_batch(*key) for key in keys]
    _print_times(title, trees, times, {"the fastest peer": (4, peer_names)})
    with (
        patch.dict(os.environ, POCKETCARE_DISABLE_AVX2="1"),
        multiprocessing.get_context("spawn").Pool(1) as pool,
    ):
        times = pool.starmap(_time_batch, keys)
    _print_times(f"{title}, without AVX2", trees, times, {"the fastest peer": (3, peer_names)})
    times = [_time_batch(*key, "pyarrow") for key in keys]
    _print_times(f"{title}, Arrow strings", trees, times, {"the fastest peer": (4, peer_names)})
    _print_cold_starts([nets[0], trees[0], nets[-1], trees[-2]])


if __name__ == "__main__":
    main(sys.argv[1:] or list(TABLES))
