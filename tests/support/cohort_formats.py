"""Write a simulated cohort in the notations and file formats that programmes use."""

from datetime import date, timedelta
from pathlib import Path

import duckdb
import nepali_datetime
import numpy as np
import pandas as pd
import pyreadstat
from convertdate import coptic

FILE_FORMATS = ("csv", "csv.gz", "semicolon.csv", "tsv", "jsonl", "xlsx", "parquet")
REGISTRY_FORMATS = ("sav", "dta", "dhis2.csv", "redcap.csv")
CALENDARS = ("gregorian", "ethiopian", "bikram_sambat")
NOTATIONS = ("pair", "bound", "tick box", "weeks and days", "grade", "named unit")
_ETHIOPIAN_YEAR_OFFSET = 276


def format_date(day, calendar):
    parts = day.year, day.month, day.day
    if calendar == "ethiopian":
        year, month, day_number = coptic.from_gregorian(*parts)
        parts = year + _ETHIOPIAN_YEAR_OFFSET, month, day_number
    elif calendar == "bikram_sambat":
        converted_date = nepali_datetime.date.from_datetime_date(day)
        parts = converted_date.year, converted_date.month, converted_date.day
    return "{}-{:02}-{:02}".format(*parts)


def add_dates(people, calendar, rng):
    """Return `people` with a date of birth and of the visit, which together give `age`."""
    visits = [date(2024, 1, 1) + timedelta(int(day)) for day in rng.integers(366, size=len(people))]
    births = [
        visit - timedelta(int(365.25 * age)) for visit, age in zip(visits, people.age, strict=True)
    ]
    return people.assign(
        birth_date=[format_date(day, calendar) for day in births],
        visit_date=[format_date(day, calendar) for day in visits],
    )


def apply_notations(rows, notations, rng):
    """Return `rows` with some true values written as `notations` say. Each keeps its meaning."""
    rows = rows.copy()
    is_other_spelling = rng.random(len(rows)) < 0.4
    if "pair" in notations:
        rows["bp"] = rows.systolic.astype(str) + "/" + rows.diastolic.astype(str)
    if "bound" in notations:
        rows["lactate"] = rows.lactate.astype(object).mask(rows.lactate < 1.2, "<1.2")
    if "tick box" in notations:
        rows["smoker"] = np.where(rows.smoker == "yes", "true", "")
    if "weeks and days" in notations:
        rows["gestation"] = [f"{days // 7}+{days % 7}" for days in rows.gestation]
    if "grade" in notations:
        rows["protein"] = [
            "nil" if not grade else f"{grade}+" if is_digit else "+" * grade
            for grade, is_digit in zip(rows.protein, is_other_spelling, strict=True)
        ]
    if "named unit" in notations:
        rows["temperature"] = [
            f"{value * 1.8 + 32:.1f} F" if is_fahrenheit else f"{value} C"
            for value, is_fahrenheit in zip(rows.temperature, is_other_spelling, strict=True)
        ]
    return rows


def save_table(table, file_format, directory, outcome_columns=()):
    """Write `table`. A REDCap export has `outcome_columns` in a later event than the rest."""
    path = Path(directory, f"cohort.{file_format}")
    match file_format:
        case "semicolon.csv":
            table.to_csv(path, index=False, sep=";", decimal=",")
        case "jsonl":
            table.to_json(path, orient="records", lines=True)
        case "xlsx":
            table.to_excel(path, index=False)
        case "parquet":
            float32_table = table.astype(dict.fromkeys(table.select_dtypes(float), "float32"))
            duckdb.from_df(_convert_mixed_columns(float32_table)).write_parquet(str(path))
        case "sav" | "dta":
            _save_labeled_table(_convert_mixed_columns(table), path)
        case "dhis2.csv":
            events = table.astype(object).assign(
                event=[f"ev{index:09}" for index in range(len(table))]
            )
            values = events.melt("event", var_name="dataElement").dropna().query("value != ''")
            values.sort_values("event", kind="stable").to_csv(path, index=False)
        case "redcap.csv":
            records = table.astype(object).set_axis(
                pd.RangeIndex(1, len(table) + 1, name="record_id")
            )
            events = {
                "baseline_arm_1": records.drop(columns=list(outcome_columns)),
                "followup_arm_1": records[list(outcome_columns)],
            }
            pd.concat(events, names=["redcap_event_name"]).swaplevel().sort_index().to_csv(path)
        case _:
            table.to_csv(path, index=False, sep="\t" if file_format == "tsv" else ",")
    return path


def _convert_mixed_columns(table):
    """Return `table` with text in every cell of a column that mixes text and numbers."""
    return table.apply(
        lambda column: column.fillna("").astype(str) if column.dtype == object else column
    )


def _save_labeled_table(table, path):
    """Write SPSS or Stata, with `ward` as labeled codes."""
    labels = {}
    if "ward" in table:
        codes, names = pd.factorize(table.ward, sort=True)
        table = table.assign(ward=codes + 1)
        labels = {"ward": dict(enumerate(names, 1))}
    write = pyreadstat.write_sav if path.suffix == ".sav" else pyreadstat.write_dta
    write(table, str(path), variable_value_labels=labels)
