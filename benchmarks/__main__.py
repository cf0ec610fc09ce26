"""Run the named benchmarks, or all runnable ones, and write the results to the docs.

With no names, skip those that completed with the same code digest, so an interrupted run resumes.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from hashlib import sha256
from pathlib import Path

from pocketcare.utils.atomic import write_atomically

from .tables import format_markdown_table

ROOT = Path(__file__).parents[1]
RESULTS_PAGE = ROOT / "docs" / "benchmarks.md"
CHECKPOINT_PATH = ROOT / "build" / "bench" / "finished.json"
DATA_ENV_VAR = "POCKETCARE_DATA"
# Module name -> the environment variable or executable that it requires.
MODULE_REQUIREMENTS = {
    "benchmarks.prediction": None,
    "benchmarks.command_line": None,
    "benchmarks.advice": None,
    "benchmarks.big_forest": None,
    "benchmarks.reasons": None,
    "benchmarks.workflows": None,
    "benchmarks.builds": None,
    "benchmarks.app": "xvfb-run",
    "benchmarks.churn": DATA_ENV_VAR,
    "benchmarks.field": DATA_ENV_VAR,
    "benchmarks.plans": DATA_ENV_VAR,
    "benchmarks.sizes": None,
    "benchmarks.scale": None,
    "benchmarks.forest": "Rscript",
    "arm.answers": "qemu-aarch64",
    "arm.instructions": "qemu-aarch64",
    "arm.compat": "micromamba",
    "benchmarks.robustness": None,
    "benchmarks.endurance": None,
    "benchmarks.unsure": None,
    "benchmarks.cohorts": None,
    "benchmarks.study_designs": None,
    "benchmarks.belief": None,
    "benchmarks.new_place": None,
    "benchmarks.spatial": DATA_ENV_VAR,
    "benchmarks.small_cohorts": DATA_ENV_VAR,
    "benchmarks.small_tables": DATA_ENV_VAR,
    "benchmarks.teachers": DATA_ENV_VAR,
}


def _replace_section(page: str, name: str, text: str) -> str:
    section_pattern = re.compile(rf"(?<=<!-- {re.escape(name)} -->).*?(?=<!-- end -->)", re.DOTALL)
    page, replacement_count = section_pattern.subn(lambda _: f"\n{text.strip()}\n", page, 1)
    if not replacement_count:
        raise SystemExit(f"{RESULTS_PAGE.name} has no marker comment for {name}.")
    return page


def publish_results(module: str, tables: str) -> None:
    page = _replace_section(RESULTS_PAGE.read_text(encoding="utf-8"), module, tables)
    targets = [
        {
            "work": operation,
            "target": target,
            "measured": measurement,
            "": "met" if is_met else "**missed**",
        }
        for operation, target, measurement, is_met in map(
            json.loads, re.findall("<!-- target (.*) -->", page)
        )
    ]
    with write_atomically(RESULTS_PAGE) as temporary_path:
        temporary_path.write_text(
            _replace_section(page, "targets", format_markdown_table(targets)), encoding="utf-8"
        )


def compute_code_digest(module: str) -> str:
    """Return the SHA-256 of the product source, the example specs and `module` itself."""
    files = [ROOT / f"{module.replace('.', '/')}.py"]
    for directory in ("sdk", "export", "demo_app"):
        files += sorted(
            p for p in (ROOT / directory).rglob("*") if p.suffix in (".py", ".kv", ".toml")
        )
    return sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def run_benchmark(module: str) -> None:
    xvfb_prefix = ["xvfb-run", "-a"] if MODULE_REQUIREMENTS[module] == "xvfb-run" else []
    tables = subprocess.check_output([*xvfb_prefix, sys.executable, "-m", module], text=True)
    print(tables)
    publish_results(module, tables)


def main(names: list[str]) -> None:
    modules_by_name = {module.split(".")[1]: module for module in MODULE_REQUIREMENTS}
    if unknown_names := set(names) - modules_by_name.keys():
        raise SystemExit(
            f"There is no benchmark {min(unknown_names)}. There are: {', '.join(modules_by_name)}."
        )
    checkpoint = json.loads(CHECKPOINT_PATH.read_text()) if CHECKPOINT_PATH.exists() else {}
    failed_modules = []
    for module in (modules_by_name[name] for name in names or modules_by_name):
        requirement = MODULE_REQUIREMENTS[module]
        digest = compute_code_digest(module)
        start_time = time.monotonic()
        if requirement and not (os.environ.get(requirement) or shutil.which(requirement)):
            print(f"\nSkipped {module}, which needs {requirement}.")
        elif names or checkpoint.get(module, {}).get("code") != digest:
            print(f"\nRunning {module}...", flush=True)
            try:
                run_benchmark(module)
            except subprocess.CalledProcessError:
                failed_modules.append(module)
                continue
            checkpoint[module] = {"code": digest, "seconds": round(time.monotonic() - start_time)}
            with write_atomically(CHECKPOINT_PATH) as temporary_path:
                temporary_path.write_text(json.dumps(checkpoint, indent=1))
    minutes = sum(entry["seconds"] for entry in checkpoint.values()) / 60
    print(
        f"\n{len(checkpoint)} of {len(MODULE_REQUIREMENTS)} have run, in {minutes:.0f} minutes together."
    )
    if failed_modules:
        raise SystemExit(f"These failed: {', '.join(failed_modules)}.")


if __name__ == "__main__":
    main(sys.argv[1:])
