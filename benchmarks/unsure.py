"""Measure unsure and warning rates on held-out rows, for 500-row models without rules."""

from typing import Any

import numpy as np
import pandas as pd

import pocketcare
from examples.cohorts import binarize_outcome, load_framingham_cohort, load_survset_table

from .quality import build_model, disable_refits, run_in_parallel
from .tables import format_with_maximum, print_table

SAMPLE_SIZE = 500
SAMPLE_COUNT = 3
# Table name -> horizon. The last three were not used to tune the out-of-distribution constants.
HORIZONS = {
    "support2": 180,
    "flchain": 3650,
    "rott2": 96,
    "TRACE": 3,
    "nwtco": 1500,
    "dataDIVAT1": 700,
}
UNTUNED_TABLES = list(HORIZONS)[3:]
METHODOLOGY = """### Unsure

The specs have no rules and no ranges, list every category of the table, and have `refits = 0`.
"Unsure" and "warned" are shares of the people who were not refused. The unseen tables played no
part in choosing [what makes a result unsure](rules.md#unsure). A build whose verdict is
"stop" cannot be installed, and calls nobody low, so it is measured as signed with `--anyway`.
The limit on warnings is missed on SUPPORT2, which has many rare categories and blanks: a rare
category always gets a warning, and so does a blank that hides a high risk."""
TYPICAL_ROW = {
    "age": 34,
    "sex": "female",
    "systolic": 115,
    "diastolic": 75,
    "cholesterol": 170,
    "bmi": 22,
}
IMPLAUSIBLE_CHANGES = {
    "290/80": {"systolic": 290, "diastolic": 80},
    "95/110": {"systolic": 95, "diastolic": 110},
    "BMI 9": {"bmi": 9},
}


def _build_model(table: pd.DataFrame, outcome: str, train: pd.DataFrame) -> pocketcare.Model:
    features: dict[str, dict[str, Any]] = {}
    for name, column in table.drop(columns=outcome).items():
        is_category = name.startswith("fac_") or name == "sex"
        features[name] = {"type": "category" if is_category else "number"}
        features[name]["optional"] = bool(column.isna().any())
        if is_category:
            features[name]["values"] = sorted(column.dropna().unique())
    threshold = round(float(train[outcome].mean()), 2)
    spec = {
        "name": "unsure",
        "outcome": {"column": outcome, "bad": [1], "threshold": threshold},
        "features": features,
    }
    return build_model(disable_refits(spec), train, test=table.drop(train.index))[0]


def _measure_rates(name: str, table: pd.DataFrame, outcome: str) -> dict[str, object]:
    unsure_rates = []
    warning_rates = []
    rejection_rates = []
    stopped_count = 0
    for seed in range(SAMPLE_COUNT):
        train = table.sample(SAMPLE_SIZE, random_state=seed)
        model = _build_model(table, outcome, train)
        stopped_count += model.verdict == "stop"
        results = model.predict_many(table.drop(train.index), "collect")
        scored_count = np.count_nonzero(results.level != "refused")
        unsure_rates.append(100 * np.count_nonzero(results.level == "unsure") / scored_count)
        warning_rates.append(100 * len(results.warnings) / scored_count)
        rejection_rates.append(100 * np.mean(results.level == "refused"))
    return {
        "data": name + (" (unseen)" if name in UNTUNED_TABLES else ""),
        "features": table.shape[1] - 1,
        "unsure (5%)": format_with_maximum(np.mean(unsure_rates), 5, "%"),
        "at worst": f"{max(unsure_rates):.1f}%",
        "warned (6%)": format_with_maximum(np.mean(warning_rates), 6, "%"),
        "at worst ": f"{max(warning_rates):.1f}%",
        "refused": f"{np.mean(rejection_rates):.2f}%",
        "stopped builds": stopped_count,
    }


def _predict_level(model: pocketcare.Model, changes: dict[str, int]) -> str:
    try:
        return model.predict(TYPICAL_ROW | changes).level
    except pocketcare.InputError:
        return "refused"


def main() -> None:
    framingham_table = load_framingham_cohort()
    tables = [("Framingham", framingham_table, "heart_disease")]
    for name, horizon in HORIZONS.items():
        # Drop flchain's `fac_chapter`: it is the cause of death, so it leaks the outcome.
        table = binarize_outcome(load_survset_table(name), horizon).drop(
            columns="fac_chapter", errors="ignore"
        )
        tables.append((name, table, "event"))
    rows = run_in_parallel(_measure_rates, tables)
    print(METHODOLOGY)
    print_table(
        f"Held-out people, in the mean of {SAMPLE_COUNT} samples of {SAMPLE_SIZE} rows", rows
    )
    levels = []
    for size in (SAMPLE_SIZE, 3000):
        model = _build_model(
            framingham_table, "heart_disease", framingham_table.sample(size, random_state=0)
        )
        cases = {"115/75": {}} | IMPLAUSIBLE_CHANGES
        levels.append(
            {"rows": size} | {name: _predict_level(model, x) for name, x in cases.items()}
        )
    print_table("Framingham: a woman of 34", levels)


if __name__ == "__main__":
    main()
