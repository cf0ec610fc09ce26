"""Verify released bundles, risks against x86, advice validity and scores on both boards."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.tables import print_table
from examples.cohorts import SPECS_DIRECTORY
from pocketcare_export import build

from .bundles import prepare_bundles
from .targets import BOARDS, ROOT, WORK_DIRECTORY, Target, prepare_boards

CHECK_SCRIPT = ROOT / "arm" / "check_answers.py"
MAX_ERROR = 1e-4
SCORE_NAMES = ("minipiers", "pooled_cohort", "crb65")
MAX_SCORE_ERROR = 1e-5


def report_results(title: str, results: dict[str, dict[str, Any]]) -> None:
    rows = [
        {
            "where": environment,
            "numpy": result["numpy"],
            "bundles": result["bundles"],
            "largest risk error (1e-4)": f"{result['largest_error']:.1g}",
            "valid options": f"{result['options'] - result['invalid_options']} of {result['options']}",
        }
        for environment, result in results.items()
    ]
    print_table(title, rows)
    if not all(
        result["largest_error"] <= MAX_ERROR and result["options"] and not result["invalid_options"]
        for result in results.values()
    ):
        raise SystemExit("The answers differ from x86's.")


def _run_on_boards(script: Path, directory: Path) -> dict[str, dict[str, Any]]:
    """Run `script` on each board and backend, and return its parsed JSON output."""

    def run_script(target: Target, backend: str) -> tuple[str, dict[str, Any]]:
        return f"{target.cpu}, {backend}", json.loads(
            target.run_python(script, directory, backend).stdout
        )

    with ThreadPoolExecutor(2) as pool:
        futures = [
            pool.submit(run_script, target, backend)
            for target in BOARDS
            for backend in target.backends
        ]
        return dict(future.result() for future in futures)


def check_fixtures() -> None:
    results = _run_on_boards(CHECK_SCRIPT.with_name("check_fixtures.py"), ROOT / "tests/fixtures")
    rows = [
        {
            "where": environment,
            "bundles": result["bundles"],
            "largest risk error (1e-4)": f"{result['largest_error']:.1g}",
            "equal levels": f"{result['levels'] - result['wrong_levels']} of {result['levels']}",
        }
        for environment, result in results.items()
    ]
    print_table("Released bundles on emulated boards, against their stored results", rows)
    if not all(
        result["largest_error"] <= MAX_ERROR and result["levels"] and not result["wrong_levels"]
        for result in results.values()
    ):
        raise SystemExit("A released bundle differs from its stored results.")


def check_scores() -> None:
    directory = WORK_DIRECTORY / "scores"
    rows = []
    errors = []
    for name in SCORE_NAMES:
        build(SPECS_DIRECTORY / f"{name}.toml", None, directory / f"{name}.pcare", report=False)
    for environment, max_errors in _run_on_boards(
        CHECK_SCRIPT.with_name("check_scores.py"), directory
    ).items():
        rows.append(
            {"where": environment} | {name: f"{max_errors[name]:.1e}" for name in SCORE_NAMES}
        )
        errors += max_errors.values()
    print_table("Published scores: the largest error on 100,000 people (1e-5)", rows)
    if not all(error <= MAX_SCORE_ERROR for error in errors):
        raise SystemExit("A published score differs from its independent calculation.")


def main() -> None:
    prepare_boards()
    check_fixtures()
    report_results(
        "Answers on emulated boards, against x86", _run_on_boards(CHECK_SCRIPT, prepare_bundles())
    )
    check_scores()


if __name__ == "__main__":
    main()
