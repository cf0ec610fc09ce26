"""Compare each released bundle with its stored results, and print one line of JSON.

Usage: python check_fixtures.py FIXTURES_DIRECTORY BACKEND
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

import pocketcare

# Enough rows for several blocks, so that the vectorized kernels run.
MIN_BATCH_ROWS = 300
# Each release's signed.pcare is a signed copy of this bundle.
UNSIGNED_BUNDLES = {
    "release-0.1.0": ("format-1", "logistic"),
    "release-0.2.0": ("format-2", "rules"),
}


def list_bundles(directory: Path) -> list[tuple[Path, list[dict[str, Any]]]]:
    """Return the path and the stored cases of each bundle in `directory`."""
    answers = {
        path.parent.name: json.loads(path.read_text()) for path in directory.glob("*/answers.json")
    }
    bundles = []
    for path in sorted(directory.glob("*/*.pcare")):
        format_name, name = UNSIGNED_BUNDLES.get(path.parent.name, (path.parent.name, path.stem))
        bundles.append((path, answers[format_name][name]))
    return bundles


def check_fixtures(directory: Path, backend: str) -> dict[str, Any]:
    bundles = list_bundles(directory)
    errors = []
    level_matches = []
    for path, cases in bundles:
        model = pocketcare.load(path, backend)
        rows = [case.get("row") or model.features(case["events"], case["as_of"]) for case in cases]
        repeat_count = MIN_BATCH_ROWS // len(rows) + 1
        batch = model.predict_many(rows * repeat_count)
        results = [*map(model.predict, rows), *(batch[index] for index in range(len(batch)))]
        for result, case in zip(results, cases * (repeat_count + 1), strict=True):
            errors.append(abs(result.risk - case["risk"]))
            # Format 1 stores no levels.
            if "level" in case:
                level_matches.append(result.level == case["level"])
    return {
        "bundles": len(bundles),
        "largest_error": float(np.max(errors)),
        "levels": len(level_matches),
        "wrong_levels": level_matches.count(False),
    }


if __name__ == "__main__":
    print(json.dumps(check_fixtures(Path(sys.argv[1]), sys.argv[2])))
