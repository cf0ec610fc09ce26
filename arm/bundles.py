"""Test bundles for other runtimes, with this machine's predictions as expected values."""

import json
import shutil
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import pocketcare
from benchmarks.harness import BENCH_DIRECTORY, build_bundle, is_up_to_date, load_example_spec
from examples.simulated_learners import simulate_learners

from .targets import ROOT, WORK_DIRECTORY

_FORMAT_1_DIRECTORY = ROOT / "tests" / "fixtures" / "format-1"
_FORMAT_2_DIRECTORY = _FORMAT_1_DIRECTORY.with_name("format-2")
_NEW_IN_FORMAT_2 = ("rules", "formula", "recalibrated")
CHURN_BUNDLE = "churn-with-weeks"


def prepare_bundles() -> Path:
    """Return a directory of the fixture bundles and a new churn bundle with a plan generator."""
    directory = shutil.copytree(_FORMAT_1_DIRECTORY, WORK_DIRECTORY / "bundles", dirs_exist_ok=True)
    if not is_up_to_date(path := BENCH_DIRECTORY / f"{CHURN_BUNDLE}.pcare"):
        build_bundle(
            CHURN_BUNDLE, load_example_spec("birth_attendants"), simulate_learners(400, 220)
        )
    model = pocketcare.load(shutil.copy(path, directory), "numpy")
    expected = json.loads((directory / "answers.json").read_text())
    cases = []
    for name in _NEW_IN_FORMAT_2:
        shutil.copy(_FORMAT_2_DIRECTORY / f"{name}.pcare", directory)
        expected[name] = json.loads((_FORMAT_2_DIRECTORY / "answers.json").read_text())[name]
    for learner_index, (_, log) in enumerate(simulate_learners(20, 100, seed=1).groupby("learner")):
        events: Any = log.astype({"time": str})[["time", "kind"]].to_dict("records")
        as_of = str(date.fromisoformat(events[-1]["time"][:10]) + timedelta(learner_index))
        risk = model.predict(model.features(events, as_of)).risk
        cases.append({"events": events, "as_of": as_of, "risk": risk})
    (directory / "answers.json").write_text(json.dumps(expected | {CHURN_BUNDLE: cases}))
    return directory
