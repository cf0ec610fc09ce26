"""Build four bundles, then run each through the on-device API."""

from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path

from joblib import Parallel, delayed

import pocketcare
import pocketcare_export
from pocketcare.counterfactuals.results import Advice
from pocketcare.plans.results import Plans

from .cohorts import SPECS_DIRECTORY, load_framingham_cohort
from .simulated_arrests import simulate_arrests
from .simulated_learners import simulate_learners

OUTPUT_DIRECTORY = Path("build/demo")
TABLE_LOADERS: dict[str, Callable[[], object]] = {
    "cardiac_arrest": simulate_arrests,
    "birth_attendants": simulate_learners,
    "framingham": load_framingham_cohort,
    "pooled_cohort": lambda: None,  # A published score requires no training data.
}
EXAMPLE_PATIENTS = {
    "framingham": {
        "age": 54,
        "sex": "male",
        "systolic": 156,
        "diastolic": 94,
        "cholesterol": 250,
        "bmi": 29.5,
    },
    "pooled_cohort": {
        "sex": "male",
        "race": "white",
        "age": 52,
        "cholesterol": 230,
        "hdl": 45,
        "systolic": 140,
        "treated": "no",
        "smoker": "yes",
        "diabetes": "no",
    },
    "cardiac_arrest": {
        "latitude": 33.75,
        "longitude": -84.39,
        "age": 61,
        "gender": "male",
        "race": "Black",
        "etiology": "cardiac",
        "location_type": "home",
        "acuity": "critical",
        "witness": "family",
        "cpr": "no",
        "cpr_provider": "nobody",
        "cpr_type": "none",
        "aed": "no",
        "response_minutes": 14,
    },
}


def _build_example(example_name: str) -> None:
    pocketcare_export.build(
        SPECS_DIRECTORY / f"{example_name}.toml",
        TABLE_LOADERS[example_name](),
        OUTPUT_DIRECTORY / f"{example_name}.pcare",
    )


def _format_bullet(text: str) -> str:
    return "  - " + text.replace("\n", "\n    ")


def _print_advice(advice: Advice | Plans) -> None:
    print(
        f"  Advice: {advice.status}",
        *(_format_bullet(option.text) for option in advice.options),
        sep="\n",
    )
    print(f"  {advice.caveat}")


def main() -> None:
    Parallel(-1)(delayed(_build_example)(name) for name in TABLE_LOADERS)
    for name, patient in EXAMPLE_PATIENTS.items():
        model = pocketcare.load(OUTPUT_DIRECTORY / f"{name}.pcare")
        result = model.predict(patient)
        print(f"\n{model.name}, for a made-up person: {patient}")
        print(f"  Risk: {result.risk:.1%}, which is {result.level}")
        print("  Main reasons:", *model.explain(patient).reasons[:3], sep="\n    ")
        _print_advice(model.advise(patient))
        for treatment in model.treatments(patient).options:
            print(_format_bullet(treatment.text))
    model = pocketcare.load(OUTPUT_DIRECTORY / "birth_attendants.pcare")
    today = date(2025, 3, 1)
    events = [
        {"time": f"{today - timedelta(days_ago)}T19:30", "kind": "video"}
        for days_ago in (4, 9, 12, 13)
    ]
    print(f"\n{model.name}, for a made-up learner who watched four videos in two weeks")
    print(f"  Risk of stopping: {model.predict(model.features(events, today)).risk:.1%}")
    _print_advice(model.plan(events, today))
    print(f"\nThe bundles and their reports are in {OUTPUT_DIRECTORY}.")


if __name__ == "__main__":
    main()
