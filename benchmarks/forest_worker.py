"""Build or time the large forest with the PocketCare version on the import path.

`big_forest` runs this script in a new process and parses its stdout. Only the public API is used.
"""

import json
import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def _time_call(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    start_time = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start_time, result


def time_build(bundle_path: Path, inputs: dict[str, Any]) -> dict[str, Any]:
    from pocketcare_export import build

    options = {"teacher": inputs["forest"], "test": inputs["test"], "report": False}
    return {
        "build": _time_call(
            build, bundle_path.with_suffix(".toml"), inputs["train"], bundle_path, **options
        )[0]
    }


def time_inference(bundle_path: Path, people: list[dict[str, Any]]) -> dict[str, Any]:
    import pocketcare

    timings: dict[str, Any] = {}
    for method in ("lime", "shapley"):
        timings["load"], model = _time_call(pocketcare.load, bundle_path, "numpy")
        timings[f"first {method}"] = _time_call(model.explain, people[0], method)[0]
        timings[f"next {method}"] = _time_call(model.explain, people[1], method)[0]
    seconds, advice = zip(*(_time_call(model.advise, person) for person in people), strict=True)
    changes = [[option.changes for option in person_advice.options] for person_advice in advice]
    return timings | {"advice": seconds, "changes": changes}


if __name__ == "__main__":
    operation, bundle, inputs = sys.argv[1:]
    payload = pickle.loads(Path(inputs).read_bytes())
    print(
        json.dumps(
            {"build": time_build, "answer": time_inference}[operation](Path(bundle), payload)
        )
    )
