"""Test old TFLite runtimes, Android's Python version and numpy without BLAS.

Requires micromamba and a compiler.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.tables import format_duration, print_table
from benchmarks.workloads import load_workload

from .answers import CHECK_SCRIPT, MAX_ERROR, report_results
from .bundles import CHURN_BUNDLE, prepare_bundles
from .targets import ROOT

WORK_DIRECTORY = ROOT / "build" / "compat"
_NO_BLAS_FLAGS = [
    f"-Csetup-args=-D{setting}"
    for setting in ("blas=none", "lapack=none", "allow-noblas=true", "cpu-dispatch=none")
]
ENVIRONMENTS = {
    "tflite-runtime 2.8.0": ("3.9", ["tflite-runtime==2.8.0", "numpy<2"]),
    "tflite-runtime 2.14": ("3.11", ["tflite-runtime==2.14.0", "numpy<2"]),
    "Python 3.14": ("3.14", ["numpy"]),
    "Python 3.14, no BLAS": (
        "3.14",
        ["numpy==2.3.0", "--no-binary=numpy", "--no-cache-dir", *_NO_BLAS_FLAGS],
    ),
}


def prepare_environment(name: str) -> Path:
    """Create the environment `name` if necessary, and return its Python executable."""
    version, packages = ENVIRONMENTS[name]
    directory = WORK_DIRECTORY / "".join(filter(str.isalnum, name))
    if not (directory / "ready").exists():
        print(f"Making an environment: {name}.", file=sys.stderr)
        create_command = [
            "micromamba",
            "create",
            "-qy",
            "-p",
            directory,
            "-c",
            "conda-forge",
            f"python={version}",
            "pip",
        ]
        subprocess.run(create_command, check=True, stdout=sys.stderr)
        subprocess.run(
            [directory / "bin/python", "-m", "pip", "install", "-qq", *packages], check=True
        )
        (directory / "ready").touch()
    return directory / "bin/python"


def run_python(name: str, *arguments: object) -> dict:
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    return json.loads(
        subprocess.check_output([prepare_environment(name), *map(str, arguments)], env=environment)
    )


def install_sdk(name: str) -> None:
    """Build the SDK's wheel for the environment `name`, and install it there."""
    options = ["-qq", "--no-deps", "--force-reinstall", ROOT]
    subprocess.run([prepare_environment(name), "-m", "pip", "install", *options], check=True)


def main() -> None:
    old_runtimes = list(ENVIRONMENTS)[:2]
    new_runtimes = list(ENVIRONMENTS)[2:]
    directory = prepare_bundles()
    results = {
        name: run_python(name, ROOT / "arm/tflite_self_test.py", directory) for name in old_runtimes
    }
    rows = [
        {
            "runtime": name,
            "files": result["files"],
            "largest error (1e-4)": f"{result['largest_error']:.1g}",
        }
        for name, result in results.items()
    ]
    print_table("The .tflite files against their self-tests", rows)
    if not all(result["largest_error"] <= MAX_ERROR for result in results.values()):
        raise SystemExit("A .tflite file fails its self-test.")
    for name in (old_runtimes[1], *new_runtimes):
        install_sdk(name)
    sdk_results = {
        name: run_python(name, CHECK_SCRIPT, directory, "numpy") for name in new_runtimes
    }
    report_results(
        "The SDK on other runtimes",
        sdk_results
        | {old_runtimes[1]: run_python(old_runtimes[1], CHECK_SCRIPT, directory, "tflite")},
    )
    rows = []
    for path in (
        load_workload("support2", "net").path,
        load_workload("support2", "trees").path,
        directory / f"{CHURN_BUNDLE}.pcare",
    ):
        for name in new_runtimes:
            latencies = run_python(name, "-m", "pocketcare.cli.bench", path, "numpy", 1)
            medians = {
                operation: format_duration(latencies[operation]["p50"] / 1000)
                if operation in latencies
                else ""
                for operation in ("predict", "explain", "advise", "plan")
            }
            rows.append({"bundle": path.stem, "runtime": name} | medians)
    print_table("Median times with and without BLAS", rows)


if __name__ == "__main__":
    main()
