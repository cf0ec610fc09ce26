"""Build a synthetic model with a location, a high-cardinality category and numeric fields."""

import numpy as np

from support.factories import build_test_bundle, make_patient_spec, simulate_patients

VILLAGES = [f"village {number}" for number in range(14)]


def build_long_form_bundle(directory, extra_field_count=3):
    rng = np.random.default_rng(0)
    table = simulate_patients(400)
    numeric_columns = [f"test_{index}" for index in range(extra_field_count)]
    table = table.assign(
        latitude=rng.normal(-0.1, 0.2, 400).round(4),
        longitude=rng.normal(34.7, 0.2, 400).round(4),
        village=rng.choice(VILLAGES, 400),
        **{name: rng.normal(50, 9, 400).round(1) for name in numeric_columns},
    )
    features = {
        "home": {"type": "place", "columns": ["latitude", "longitude"]},
        "village": {"type": "category", "values": VILLAGES, "label": "[b]village[/b] &bl;"},
        **make_patient_spec()["features"],
        **{name: {"type": "number", "optional": True} for name in numeric_columns},
    }
    spec = make_patient_spec(
        name="long-form", features=features, xgboost={"depth": 2, "rounds": 20}
    )
    return build_test_bundle(directory, spec, table)[0]
