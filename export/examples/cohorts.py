"""Load cohorts from the SurvSet package and locate public data files in POCKETCARE_DATA."""

import os
from pathlib import Path

import pandas as pd
from SurvSet.data import SurvLoader

SPECS_DIRECTORY = Path(__file__).parent
_FRAMINGHAM_HORIZON_DAYS = 7305  # 20 years


def get_public_data_path(file_name: str) -> Path:
    path = Path(os.environ.get("POCKETCARE_DATA", ""), file_name)
    if not path.exists():
        raise SystemExit(
            f"Set POCKETCARE_DATA to a directory that contains {file_name}; see docs/examples.md."
        )
    return path


def load_survset_table(dataset_name: str) -> pd.DataFrame:
    """Load the SurvSet table `dataset_name`.

    Its columns are `time`, `event`, and features prefixed with `num_` or `fac_`.
    """
    table = SurvLoader().load_dataset(dataset_name)["df"].drop(columns="pid")
    return table.astype({column: str for column in table if column.startswith("fac_")})


def binarize_outcome(table: pd.DataFrame, horizon: float) -> pd.DataFrame:
    """Recode `event` as "occurred by `horizon`" and drop rows censored before `horizon`."""
    has_event = (table.event == 1) & (table.time <= horizon)
    uncensored_rows = table.assign(event=has_event.astype(int))[has_event | (table.time >= horizon)]
    return uncensored_rows.drop(columns="time").reset_index(drop=True)


def load_framingham_cohort() -> pd.DataFrame:
    column_names = {
        "num_age": "age",
        "fac_sex": "sex",
        "num_sbp": "systolic",
        "num_dbp": "diastolic",
        "num_scl": "cholesterol",
        "num_bmi": "bmi",
        "event": "heart_disease",
    }
    table = binarize_outcome(load_survset_table("Framingham"), _FRAMINGHAM_HORIZON_DAYS)[
        list(column_names)
    ].rename(columns=column_names)
    return table.assign(sex=table.sex.map({"1": "male", "2": "female"}))
