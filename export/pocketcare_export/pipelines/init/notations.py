"""Propose the features that a column's notation implies: two from a pair, and one from two dates."""

import re
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from pocketcare import Field
from pocketcare.inputs import (
    FieldEncoder,
    encode_column,
    get_supported_range,
    normalize_text,
    parse_quantity,
    split_pair,
    split_pairs,
)

from ...data.audit.calendars import count_unreadable_dates, list_date_formats
from ...data.audit.factorized_column import FactorizedColumn, normalize_column_name
from ...data.sources import RawTable
from .toml_writer import format_field_reference

type FeatureTables = dict[str, dict[str, Any]]

_SAMPLE_SIZE = 200
_MIN_READABLE_FRACTION = 0.95
_PRESSURE_NAME = r"\b(bp|nibp|ta|pa|pressure|tension|presi[oó]n|pression)\b"
_SYSTOLIC_MEDIANS = (50, 220)
_DIASTOLIC_MEDIANS = (25, 130)
_PART_NAMES = ("systolic", "diastolic")
# The feature that each kind of earlier date gives, with the date of the visit.
_START_DATE_NAMES = {
    "age_days": r"\b(dob|birth ?(date|day)|date of birth|naissance)\b",
    "gestation_days": r"\b(lmp|lnmp|last menstrua\w+|ddr)\b",
}
_VISIT_DATE_NAME = (
    r"^date$|\b(visit\w*|assessment|admission|admit\w*|encounter|enrol\w+|exam\w*|consultation"
    r"|screening|event date)\b"
)


def declare_notations(table: RawTable, features: FeatureTables) -> tuple[RawTable, FeatureTables]:
    """Return `table` with its blood pressures split, and `features` with the keys that they need.

    A date of birth or of a last period, with the date of a visit, also gives a derived feature.
    """
    names = [
        name for name, keys in features.items() if name in table.columns and "values" not in keys
    ]
    taken_names = set(map(normalize_text, table.columns))
    replacements: dict[str, FeatureTables] = {}
    for name in names:
        if not _is_blood_pressure(name, table.columns[name]):
            continue
        prefix = f"{name}_" if taken_names.intersection(_PART_NAMES) else ""
        fields = [
            Field(prefix + part_name, "number", pair=name, part=part)
            for part, part_name in enumerate(_PART_NAMES, 1)
        ]
        if taken_names.isdisjoint(part_names := [normalize_text(field.name) for field in fields]):
            taken_names.update(part_names)
            table = replace(table, columns=dict(split_pairs(table.columns, fields, True)))
            replacements[name] = {
                field.name: {"pair": name, "part": field.part} for field in fields
            }
    declared_features: FeatureTables = {}
    for name, keys in features.items():
        declared_features |= replacements.get(name, {name: keys})
    date_names = [name for name in names if name not in replacements]
    return table, declared_features | _declare_dates(table, date_names, taken_names)


def _is_blood_pressure(column_name: str, cells: Any) -> bool:
    if getattr(getattr(cells, "dtype", None), "kind", "O") != "O":
        return False
    texts = [str(cell) for cell in cells[:: len(cells) // (10 * _SAMPLE_SIZE) + 1]]
    texts = [text for text in texts if re.search(r"\d", text)][:_SAMPLE_SIZE]
    readings = []
    for first, second in filter(None, map(split_pair, texts)):
        try:
            readings.append((parse_quantity(first, "mmHg"), parse_quantity(second, "mmHg")))
        except ValueError:
            continue
    if len(readings) <= len(texts) / 2:
        return False
    systolic, diastolic = np.array(readings).T
    is_typical = (
        _SYSTOLIC_MEDIANS[0] <= np.median(systolic) <= _SYSTOLIC_MEDIANS[1]
        and _DIASTOLIC_MEDIANS[0] <= np.median(diastolic) <= _DIASTOLIC_MEDIANS[1]
    )
    has_name = bool(re.search(_PRESSURE_NAME, normalize_column_name(column_name)))
    return bool((is_typical or has_name) and (systolic > diastolic).mean() > 0.8)


def _declare_dates(
    table: RawTable, column_names: list[str], taken_names: set[str]
) -> FeatureTables:
    def find_dates(pattern: str) -> list[tuple[Field, np.ndarray]]:
        names = [name for name in column_names if re.search(pattern, normalize_column_name(name))]
        return list(filter(None, (read_dates(name, table.columns[name]) for name in names)))

    features: FeatureTables = {}
    for name, pattern in _START_DATE_NAMES.items():
        if name in taken_names or not (starts := find_dates(pattern)):
            continue
        for (start, start_days), (visit, visit_days) in product(
            starts, find_dates(_VISIT_DATE_NAME)
        ):
            is_dated = np.isfinite(start_days) & np.isfinite(visit_days)
            day_counts = visit_days[is_dated] - start_days[is_dated]
            if day_counts.any() and (day_counts >= 0).mean() >= _MIN_READABLE_FRACTION:
                arguments = ", ".join(map(format_field_reference, (start.name, visit.name)))
                features[start.name] = _get_date_keys(start)
                features[visit.name] = _get_date_keys(visit)
                features[name] = {"type": "integer", "formula": f"days_between({arguments})"}
                break
    return features


def read_dates(column_name: str, cells: Any) -> tuple[Field, np.ndarray] | None:
    """Return the field that reads `cells` best, and their epoch days; None if that is ambiguous."""
    column = FactorizedColumn(column_name, cells)
    default = Field(column_name, "date", range=get_supported_range("gregorian"))
    counts = {field: count_unreadable_dates(column, field) for field in list_date_formats(default)}
    field = min(counts, key=counts.__getitem__)
    if field.date_order:
        other_order = "mdy" if field.date_order == "dmy" else "dmy"
        if counts[field._replace(date_order=other_order)] == counts[field]:
            return None
    days = encode_column(FieldEncoder(field), column.raw_values)[column.codes]
    is_readable = np.isfinite(days).sum() > _MIN_READABLE_FRACTION * (~np.isnan(days)).sum()
    return (field, days) if is_readable else None


def _get_date_keys(field: Field) -> dict[str, Any]:
    order = {"date_order": field.date_order} if field.date_order else {}
    return {"type": "date", "calendar": field.calendar, **order, "predictor": False}
