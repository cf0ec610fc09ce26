"""Check predictions and advice on the target, and print one line of JSON.

Usage: python check_answers.py DIRECTORY BACKEND
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

import pocketcare


def _validate_options(model: pocketcare.Model, case: dict[str, Any]) -> list[bool]:
    """Rescore each option for `case`, and return whether its risk and status match."""
    if model.takes_events:
        advice: Any = model.plan(case["events"], case["as_of"])
        rows = [model.features(case["events"] + plan.events, plan.until) for plan in advice.options]
    else:
        advice = model.advise(case["row"])
        rows = [case["row"] | option.changes for option in advice.options]
    results = zip(map(model.predict, rows), advice.options, strict=True)
    return [
        prediction.risk == option.risk and prediction.high == (advice.status == "partial")
        for prediction, option in results
    ]


def check_bundles(directory: Path, backend: str) -> dict[str, Any]:
    expected = json.loads((directory / "answers.json").read_text())
    errors = []
    validity_flags = []
    for name, cases in expected.items():
        model = pocketcare.load(directory / f"{name}.pcare", backend)
        rows = [case.get("row") or model.features(case["events"], case["as_of"]) for case in cases]
        risks = [[model.predict(row).risk for row in rows], model.predict_many(rows).risk]
        errors.append(abs(np.array(risks) - [case["risk"] for case in cases]).max())
        explanation = model.explain(rows[0])
        total = explanation.baseline + sum(explanation.contributions.values())
        errors.append(
            abs(
                (1 / (1 + np.exp(-total)) if explanation.scale == "log-odds" else total)
                - cases[0]["risk"]
            )
        )
        validity_flags += [
            is_valid for case in cases for is_valid in _validate_options(model, case)
        ]
    return {
        "numpy": np.__version__,
        "bundles": len(expected),
        "largest_error": float(np.max(errors)),
        "options": len(validity_flags),
        "invalid_options": validity_flags.count(False),
    }


if __name__ == "__main__":
    print(json.dumps(check_bundles(Path(sys.argv[1]), sys.argv[2])))
