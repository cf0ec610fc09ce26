"""Time `plan(k=3)` against release 0.1.0 with the same network and learners.

When run as a script, time the version on the import path.
"""

import pickle
import subprocess
import sys
import time
from copy import deepcopy
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

import pocketcare

PlanInput = tuple[list[dict[str, Any]], date]
_ROUND_COUNT = 3


def _write_format_1_bundle(model: pocketcare.Model, path: Path) -> None:
    """Write `model` to `path` in format 1, with release 0.1.0's `max_per_day` of 3.

    The network, prototypes and feature generator are unchanged.
    """
    from pocketcare_export.bundling.packing import pack_bundle

    bundle = model._bundle
    manifest: Any = deepcopy(bundle.manifest)
    for key in ("format", "requires", "weeks", "slope_coalitions"):
        manifest.pop(key, None)
    manifest["outcome"].pop("time_unit", None)
    manifest["activity"]["actions"] = {
        kind: {"max_per_day": 3, "cost": 1} for kind in model.actions
    }
    path.write_bytes(pack_bundle(bundle._replace(manifest=manifest, format=1)))


def time_both_versions(
    model: pocketcare.Model, path: Path, cases: list[PlanInput]
) -> dict[str, np.ndarray]:
    """Return each version's median plan seconds, prediction seconds and option count."""
    from .harness import prepare_release_environment

    format_1_path = path.with_name("plans-format-1.pcare")
    cases_path = path.with_name("plans-cases.pickle")
    _write_format_1_bundle(model, format_1_path)
    cases_path.write_bytes(pickle.dumps(cases))
    versions = {
        "now": (path, None),
        "release 0.1.0": (format_1_path, prepare_release_environment()),
    }
    measurements: dict[str, list[list[float]]] = {name: [] for name in versions}
    for _ in range(_ROUND_COUNT):
        for name, (bundle_path, environment) in versions.items():
            command = [sys.executable, "-P", __file__, bundle_path, cases_path]
            measurements[name].append(
                [*map(float, subprocess.check_output(command, env=environment).split())]
            )
    return {name: np.median(round_results, 0) for name, round_results in measurements.items()}


def _time_imported_version(bundle_path: str, cases_path: str) -> None:
    model = pocketcare.load(bundle_path, "numpy")
    cases = pickle.loads(Path(cases_path).read_bytes())
    mean_option_count = np.mean([len(model.plan(*case).options) for case in cases])
    for runner in (model.plan, lambda *case: model.predict(model.features(*case))):
        start_time = time.process_time()
        for case in cases * 2:
            runner(*case)
        print((time.process_time() - start_time) / len(cases) / 2)
    print(mean_option_count)


if __name__ == "__main__":
    _time_imported_version(*sys.argv[1:])
