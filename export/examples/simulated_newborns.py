"""Simulate a newborn unit's register, with a row for each review of a baby.

Run `python export/examples/simulated_newborns.py newborns.csv`. No row describes a real baby.
"""

import sys

import numpy as np
import pandas as pd

_REVIEW_DAYS = (0, 3, 7)
_LAST_DATE = pd.Timestamp("2025-12-31")


def simulate_newborns(baby_count: int = 1500, seed: int = 0) -> pd.DataFrame:
    """Return the reviews of `baby_count` babies. Sick or small babies die sooner and go home later."""
    rng = np.random.default_rng(seed)
    gestation_days = rng.integers(27 * 7, 41 * 7, baby_count)
    weight = (gestation_days * 25 - 3800 + rng.normal(0, 250, baby_count)).clip(600).round(-1)
    illness = rng.normal(size=baby_count)
    has_convulsions = rng.random(baby_count) < 0.1
    facility = rng.integers(12, size=baby_count)
    severity = 0.7 * illness - (weight - 2100) / 900 + 1.2 * has_convulsions
    death_days = rng.exponential(120 * np.exp(-severity - rng.normal(0, 0.15, 12)[facility]))
    discharge_days = rng.exponential(11 * np.exp(0.4 * severity))
    admission_date = _LAST_DATE - pd.to_timedelta(rng.integers(1, 365, baby_count), "D")
    stay_days = np.stack([(_LAST_DATE - admission_date).days, death_days, discharge_days])
    babies = pd.DataFrame(
        {
            "baby_id": [f"B{index:05}" for index in range(baby_count)],
            "facility": [f"F{index:02}" for index in facility],
            "birth_date": admission_date - pd.to_timedelta(rng.integers(0, 4, baby_count), "D"),
            "gestation": [f"{days // 7}+{days % 7}" for days in gestation_days],
            "birth_weight": weight.astype(int),
            "convulsions": np.where(has_convulsions, "true", ""),
            "status": np.array(["in_hospital", "died", "discharged"])[stay_days.argmin(0)],
            "status_date": admission_date + pd.to_timedelta(np.ceil(stay_days.min(0)), "D"),
        }
    )
    reviews = []
    for day in _REVIEW_DAYS:
        crp = np.exp(2.2 + 0.9 * illness + rng.normal(0, 0.3, baby_count)).round(1)
        review = babies.assign(
            visit_date=admission_date + pd.Timedelta(days=day),
            temperature=(36.7 - 0.4 * illness + rng.normal(0, 0.3, baby_count)).round(1),
            crp=np.where(crp < 5, "<5", crp.astype(str)),
        )
        reviews.append(review[review.visit_date < review.status_date])
    return pd.concat(reviews).sort_values(["baby_id", "visit_date"], ignore_index=True)


if __name__ == "__main__":
    simulate_newborns().to_csv(sys.argv[1], index=False)
