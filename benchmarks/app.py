"""Benchmark the app's screen and launch latency against release 0.1.0, and its memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
import pandas as pd
import tomlkit

from .harness import RELEASE_COMMIT, prepare_release_environment
from .tables import (
    format_duration,
    format_with_maximum,
    format_with_minimum,
    print_table,
    print_target,
)

ROOT = Path(__file__).parents[1]
Environment = dict[str, str]
CURRENT_ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (ROOT / "sdk", ROOT)))}
FIELD_COUNT = 40
ACTIONABLE_COUNT = 6
BUNDLE_COUNT = 5
ROUND_COUNT = 16
LAUNCH_COUNT = 9
ASSESSMENT_COUNT = 200
WARM_UP_COUNT = 20
TARGET_SPEEDUPS = {"form": 20, "result": 4, "tab": 4}
SCREEN_TITLES = {"form": f"A form of {FIELD_COUNT} fields", "result": "A result", "tab": "A tab"}
# A garbage collection is a pause if it would take 0.1 s on a phone that is 15 times slower.
GC_PAUSE_SECONDS = 0.1 / 15
BUILD_SCRIPT = """
import sys, pocketcare_export
for spec in sys.argv[2:]:
    pocketcare_export.build(spec, sys.argv[1], spec.replace(".toml", ".pcare"), report=False)
"""
# Precompile as an installer does. With PYTHONDONTWRITEBYTECODE, a checkout would recompile at every launch.
COMPILE_SCRIPT = """
import compileall, importlib.util
for spec in filter(None, map(importlib.util.find_spec, ("demo_app", "pocketcare", "pocketcare_kivy"))):
    compileall.compile_dir(spec.submodule_search_locations[0], quiet=1)
"""
METHODOLOGY = f"""
Both apps run from bytecode at 360x640 on the same {BUNDLE_COUNT} bundles, which release 0.1.0
({RELEASE_COMMIT}) builds from a simulated table of {FIELD_COUNT} numbers, with `teacher = "xgboost"` and no
refits. A screen's time is the CPU of the UI thread and the worker, from the call that a tap makes
until its work is done and it is drawn: the mean over {ROUND_COUNT} assessments of different people,
without the first, so garbage collection counts. This machine has no GPU, so Mesa's threads fill the
pixels. The target leaves those threads out on both sides, and further rows count them in. The
released form shows every question at once; today's shows a page, so the table also gives all of its
pages together. A result includes its reasons, advice and journal entry. A pause is a garbage
collection of over {format_duration(GC_PAUSE_SECONDS)}, which is a tenth of a second on a phone
15 times slower.

A launch is the wall time from starting Python to the first frame that lists the models, with the
data folder as the last run left it: the median of {LAUNCH_COUNT}, in turns. Today's app lists them from
a note, and loads numpy and the models after that frame; a form that is asked for sooner waits for
its model.
"""


def run_python(environment: Environment, *arguments: object) -> str:
    kivy_variables = {"KIVY_NO_ARGS": "1", "KIVY_NO_FILELOG": "1"}
    argv = [sys.executable, "-P", *map(str, arguments)]
    process = subprocess.run(argv, env=environment | kivy_variables, capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(process.stderr[-3000:])
    return process.stdout


def run_probe(environment: Environment, *arguments: object) -> Any:
    return json.loads(run_python(environment, Path(__file__).with_name("app_probe.py"), *arguments))


def build_bundles(bundle_directory: Path, release_environment: Environment) -> None:
    """Build the bundles with release 0.1.0, which cannot read the current format."""
    bundle_directory.mkdir()
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(2000, FIELD_COUNT)).round(2)).add_prefix("x")
    score = x @ (1 / np.arange(1, FIELD_COUNT + 1)) + rng.logistic(size=len(x))
    x.assign(y=1 * (score > 1)).to_csv(bundle_directory / "table.csv", index=False)
    clipped_rows = x.clip(-2, 2)[:ASSESSMENT_COUNT]
    (bundle_directory / "rows.json").write_text(json.dumps(clipped_rows.to_dict("records")))
    action_spec = {"change": "any", "safe": [-2, 2], "step": 0.05}
    features = {
        name: {"type": "number"} | (action_spec if i < ACTIONABLE_COUNT else {})
        for i, name in enumerate(x)
    }
    for bundle_index in range(BUNDLE_COUNT):
        spec = {
            "name": f"model-{bundle_index}",
            "teacher": "xgboost",
            "outcome": {"column": "y", "bad": [1], "threshold": 0.3},
            "features": features,
            "advice": {"refits": 0},
        }
        (bundle_directory / f"{bundle_index}.toml").write_text(tomlkit.dumps(spec))
    run_python(
        release_environment,
        "-c",
        BUILD_SCRIPT,
        bundle_directory / "table.csv",
        *bundle_directory.glob("*.toml"),
    )


def compute_warm_mean(seconds: list[float]) -> float:
    """Return the mean of `seconds` without the first (cold) measurement."""
    return mean(seconds[1:])


def benchmark_screens(
    directory: Path, release_environment: Environment, bundle_directory: Path
) -> None:
    release_times, current_times = (
        run_probe(
            environment,
            "screens",
            name,
            bundle_directory,
            directory / f"screens-{name}",
            "model-0",
            ROUND_COUNT,
        )
        for name, environment in (
            ("released", release_environment),
            ("current", CURRENT_ENVIRONMENT),
        )
    )
    speedups = {
        screen: compute_warm_mean(release_times[screen]) / compute_warm_mean(current_times[screen])
        for screen in TARGET_SPEEDUPS
    }

    def format_row(
        title: str,
        release_seconds: float,
        current_seconds: float,
        target_speedup: float | None = None,
    ) -> dict[str, object]:
        speedup = format_with_minimum(release_seconds / current_seconds, target_speedup or 0)
        return {
            "Screen": title,
            "0.1.0": format_duration(release_seconds),
            "Today": format_duration(current_seconds),
            "Faster": speedup,
        }

    all_pages_seconds = (
        compute_warm_mean(current_times["page"]) * len(current_times["page"]) / ROUND_COUNT
    )
    rows = [
        format_row(
            SCREEN_TITLES[screen],
            compute_warm_mean(release_times[screen]),
            compute_warm_mean(current_times[screen]),
            TARGET_SPEEDUPS[screen],
        )
        for screen in TARGET_SPEEDUPS
    ]
    rows.append(
        format_row(
            "The form with all of its pages",
            compute_warm_mean(release_times["form"]),
            compute_warm_mean(current_times["form"]) + all_pages_seconds,
        )
    )
    rows += [
        format_row(
            f"{SCREEN_TITLES[screen]}, the first time",
            release_times[screen][0],
            current_times[screen][0],
        )
        for screen in TARGET_SPEEDUPS
    ]
    rows += [
        format_row(
            f"{SCREEN_TITLES[screen]}, with Mesa's threads",
            *(compute_warm_mean(t[f"{screen}, drawn"]) for t in (release_times, current_times)),
        )
        for screen in TARGET_SPEEDUPS
    ]
    max_gc_seconds = [
        max(times["collection"], default=1e-6) for times in (release_times, current_times)
    ]
    rows.append(format_row("The longest garbage collection", *max_gc_seconds))
    print_table("Screens", rows)
    pause_count = sum(seconds > GC_PAUSE_SECONDS for seconds in current_times["collection"])
    print_target(
        "App: a 40-field form / a result / a tab",
        "20x / 4x / 4x release 0.1.0, with no pause for garbage collection",
        " / ".join(f"{ratio:.1f}x" for ratio in speedups.values()) + f", with {pause_count} pauses",
        all(speedups[screen] >= TARGET_SPEEDUPS[screen] for screen in TARGET_SPEEDUPS)
        and not pause_count,
    )


def benchmark_launch(
    directory: Path, release_environment: Environment, bundle_directory: Path
) -> None:
    apps = {
        "An empty Kivy app": (CURRENT_ENVIRONMENT,),
        "0.1.0": (release_environment, bundle_directory, directory / "screens-released"),
        "Today": (CURRENT_ENVIRONMENT, bundle_directory, directory / "screens-current"),
    }
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in apps}
    for _ in range(LAUNCH_COUNT):
        for name, (environment, *arguments) in apps.items():
            runs[name].append(run_probe(environment, "launch", time.time(), *arguments))
    times = {
        name: {key: median(run[key] for run in runs[name]) for key in runs[name][0]}
        for name in apps
    }
    ratios = {name: times[name]["listed"] / times["An empty Kivy app"]["listed"] for name in apps}
    rows = [
        {
            "App": name,
            "First screen": format_duration(times[name]["listed"]),
            "Its CPU": format_duration(times[name]["cpu"]),
            "Against the empty app": format_with_maximum(
                ratios[name], 1.25 if name == "Today" else np.inf
            ),
            "Every model loaded": format_duration(times[name]["loaded"])
            if len(apps[name]) > 1
            else "",
        }
        for name in apps
    ]
    print_table(f"Launch, with {BUNDLE_COUNT} bundles", rows)
    ratio = ratios["Today"]
    print_target(
        "App: launch, five bundles", "1.25x an empty Kivy app", f"{ratio:.2f}x", ratio <= 1.25
    )


def benchmark_memory(directory: Path, bundle_directory: Path) -> None:
    memory_samples = run_probe(
        CURRENT_ENVIRONMENT,
        "memory",
        bundle_directory,
        directory / "memory",
        "model-0",
        ASSESSMENT_COUNT,
    )
    rows = [
        {
            "After": count,
            "Resident memory": f"{memory_samples[count - 1][0] / 1e6:.1f} MB",
            "Objects": memory_samples[count - 1][1],
        }
        for count in (1, WARM_UP_COUNT, ASSESSMENT_COUNT // 2, ASSESSMENT_COUNT)
    ]
    print_table(f"Memory over {ASSESSMENT_COUNT} assessments of {FIELD_COUNT} fields", rows)
    growth = memory_samples[-1][0] / memory_samples[WARM_UP_COUNT - 1][0] - 1
    print_target(
        f"App: memory over {ASSESSMENT_COUNT} assessments",
        f"flat: under 2% more than after {WARM_UP_COUNT}",
        f"{growth:+.1%}",
        growth < 0.02,
    )


def main() -> None:
    print(METHODOLOGY)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        release_environment = prepare_release_environment()
        bundle_directory = directory / "card"
        build_bundles(bundle_directory, release_environment)
        for environment in (release_environment, CURRENT_ENVIRONMENT):
            run_python(environment, "-c", COMPILE_SCRIPT)
        benchmark_screens(directory, release_environment, bundle_directory)
        benchmark_launch(directory, release_environment, bundle_directory)
        benchmark_memory(directory, bundle_directory)


if __name__ == "__main__":
    main()
