"""Paths of the released fixtures, and an input row that their bundles accept."""

from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
RELEASED = FIXTURES.parent / "release-0.1.0"
ROOT = Path(__file__).parents[2]
PERSON = {
    "age": 70,
    "systolic": 170,
    "temperature": 37.2,
    "lactate": 2.5,
    "smoker": "yes",
    "cancer": "no",
    "stage": 2,
}


def get_stored_answer(model, row):
    """Return the parts of the prediction for `row` that a fixture stores."""
    result = model.predict(row)
    return {
        "risk": result.risk,
        "level": result.level,
        "dangers": list(result.dangers),
        "band": result.band and result.band.label,
        "interval": result.interval and list(result.interval),
        "treated": [treated.risk for treated in model.treatments(row).options],
    }
