"""Utilities for timing calls and building temporary bundles."""

import contextlib
import io
import os
import shutil
import subprocess
import sys
import time
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil
import tomlkit

import pocketcare
import pocketcare_export
from examples.cohorts import SPECS_DIRECTORY
from pocketcare_export.bundling import signing

BENCH_DIRECTORY = Path("build/bench")
RELEASE_COMMIT = "f26f035"
BASELINE_COMMIT = "96edf54"


def load_example_spec(name: str) -> dict[str, Any]:
    return tomllib.loads((SPECS_DIRECTORY / f"{name}.toml").read_text(encoding="utf-8"))


def build_bundle(
    name: str, spec: dict[str, Any], data: Any, **options: Any
) -> tuple[Path, dict[str, Any]]:
    """Build a bundle with stderr suppressed and return its path and metrics.

    `metrics["seconds"]` is the build duration.
    """
    BENCH_DIRECTORY.mkdir(parents=True, exist_ok=True)
    spec_path = BENCH_DIRECTORY / f"{name}.toml"
    path = BENCH_DIRECTORY / f"{name}.pcare"
    spec_path.write_text(tomlkit.dumps(spec), encoding="utf-8")
    start_time = time.perf_counter()
    with contextlib.redirect_stderr(io.StringIO()):
        metrics = pocketcare_export.build(spec_path, data, path, **{"report": False} | options)
    seconds = time.perf_counter() - start_time
    if metrics["verdict"] == "stop":
        # A device rejects a bundle with a "stop" verdict unless the signer overrides it.
        with TemporaryDirectory() as directory:
            signing.sign_bundle(
                path, signing.generate_key_pair(Path(directory, "key"), "signing")[0], force=True
            )
    return path, metrics | {"seconds": seconds}


def is_up_to_date(bundle_path: Path) -> bool:
    """Return whether `bundle_path` is newer than all source files, and so can be reused."""
    source_directories = (*pocketcare.__path__, *pocketcare_export.__path__, Path(__file__).parent)
    source_mtime = max(
        file.stat().st_mtime
        for directory in source_directories
        for file in Path(directory).rglob("*.py")
    )
    return bundle_path.exists() and bundle_path.stat().st_mtime > source_mtime


def prepare_release_environment(commit: str = RELEASE_COMMIT) -> dict[str, str]:
    """Extract the release at `commit` and return the environment in which a subprocess imports it."""
    release_directory = (BENCH_DIRECTORY / f"release-{commit}").resolve()
    if not release_directory.exists():
        BENCH_DIRECTORY.mkdir(parents=True, exist_ok=True)
        subprocess.run(["git", "archive", "-o", f"{release_directory}.zip", commit], check=True)
        shutil.unpack_archive(f"{release_directory}.zip", release_directory)
    paths = (release_directory / "sdk", release_directory / "export", release_directory)
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PYTHONSAFEPATH": "1"}


def measure_command(module: str, *arguments: object) -> tuple[float, float]:
    """Run `module` to completion; return its seconds and its process tree's peak RSS in bytes."""
    start_time = time.perf_counter()
    peak_bytes = 0
    argv = [sys.executable, "-m", module, *map(str, arguments)]
    child = psutil.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while child.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            process_tree = [child, *child.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(process.memory_info().rss for process in process_tree))
        time.sleep(0.05)
    if child.returncode:
        raise SystemExit(f"{' '.join(argv)} failed")
    return time.perf_counter() - start_time, peak_bytes


def time_runners(
    runners: dict[str, Callable[[Any], object]], inputs: Sequence[Any], round_count: int = 7
) -> dict[str, float]:
    """Return each runner's median seconds per input over `round_count` interleaved rounds."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    for runner in runners.values():
        runner(inputs[0])
    for _ in range(round_count):
        for name, runner in runners.items():
            start_time = time.perf_counter()
            for item in inputs:
                runner(item)
            times[name].append((time.perf_counter() - start_time) / len(inputs))
    return {name: float(np.median(seconds)) for name, seconds in times.items()}
