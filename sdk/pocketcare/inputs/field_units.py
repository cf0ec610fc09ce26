"""The units that are stored with answers, so that another model version cannot misread them."""

from __future__ import annotations

from collections.abc import Iterable

from .fields import Field


def list_units(input_fields: Iterable[Field]) -> dict[str, str]:
    """Map the names of `input_fields` to their units. A non-Gregorian calendar counts as a unit."""
    units = {
        field.name: field.unit if field.calendar == "gregorian" else field.calendar
        for field in input_fields
    }
    return {name: unit for name, unit in units.items() if unit}
