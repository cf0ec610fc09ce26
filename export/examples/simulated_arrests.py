"""Simulate a cohort of out-of-hospital cardiac arrests. Every row is synthetic."""

import numpy as np
import pandas as pd
from scipy.special import softmax

# Synthetic towns: latitude, longitude, standard deviation in degrees, and effect on survival.
_TOWNS = np.array(
    [
        [33.7, -84.4, 0.25, 0.5],
        [32.1, -81.3, 0.15, 0.2],
        [32.6, -83.6, 0.3, -0.6],
        [31.3, -84.1, 0.4, 0],
    ]
)


def simulate_arrests(row_count: int = 5000, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)

    def sample_categories(category_weights: dict[str, float]) -> np.ndarray:
        return rng.choice(list(category_weights), row_count, p=list(category_weights.values()))

    town = _TOWNS[rng.choice(len(_TOWNS), row_count, p=[0.45, 0.15, 0.2, 0.2])]
    offset = rng.normal(size=(row_count, 2)) * town[:, 2:3]
    witness = sample_categories(
        {"nobody": 0.45, "family": 0.3, "passer-by": 0.15, "health worker": 0.1}
    )
    has_cpr = rng.random(row_count) < np.where(witness == "nobody", 0.3, 0.6)
    provider = sample_categories(
        {"lay person": 0.55, "first responder": 0.3, "health worker": 0.15}
    )
    table = pd.DataFrame(
        {
            "latitude": (town[:, 0] + offset[:, 0]).round(4),
            "longitude": (town[:, 1] + offset[:, 1]).round(4),
            "age": rng.normal(63, 16, row_count).clip(1, 102).astype(int),
            "gender": sample_categories({"female": 0.4, "male": 0.6}),
            "race": sample_categories({"Asian": 0.04, "Black": 0.38, "other": 0.08, "White": 0.5}),
            "etiology": sample_categories(
                {"cardiac": 0.7, "respiratory": 0.15, "overdose": 0.09, "trauma": 0.06}
            ),
            "location_type": sample_categories(
                {"home": 0.7, "care home": 0.12, "street": 0.1, "work": 0.08}
            ),
            "acuity": sample_categories({"lower": 0.08, "emergent": 0.17, "critical": 0.75}),
            "witness": witness,
            "cpr": np.where(has_cpr, "yes", "no"),
            "cpr_provider": np.where(has_cpr, provider, "nobody"),
            "cpr_type": np.where(
                has_cpr,
                sample_categories({"compressions": 0.6, "compressions and breaths": 0.4}),
                "none",
            ),
            "aed": np.where(has_cpr & (rng.random(row_count) < 0.3), "yes", "no"),
            "response_minutes": (3 + rng.gamma(2, 2, row_count) + 12 * np.hypot(*offset.T)).astype(
                int
            ),
        }
    )
    survival_score = (
        town[:, 3]
        - 0.025 * (table.age - 63)
        - 0.09 * (table.response_minutes - 10)
        + 0.6 * (witness != "nobody")
        + has_cpr * np.where(provider == "lay person", 0.6, 0.9)
        + 0.2 * (table.cpr_type == "compressions and breaths")
        + 0.9 * (table.aed == "yes") * (table.etiology == "cardiac")
        - 1.0 * (table.etiology == "trauma")
        - 0.7 * (table.acuity == "critical")
        + 0.3 * table.location_type.isin(["street", "work"])
    ).to_numpy()
    probabilities = softmax(
        np.stack([0 * survival_score, 0.5 * survival_score - 0.9, survival_score - 1.2], 1), axis=1
    )
    outcome_indexes = (rng.random((row_count, 1)) > probabilities.cumsum(1)[:, :2]).sum(1)
    return table.assign(
        outcome=np.array(["expired", "ongoing resuscitation", "survived"])[outcome_indexes]
    )
