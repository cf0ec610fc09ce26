"""Column properties of encoded rows that estimators depend on."""

from pocketcare import Field
from pocketcare.inputs import map_columns_to_fields


def get_monotone_constraint(field: Field) -> int:
    """Return 1 if `field` is declared to raise the risk, -1 if to lower it, else 0."""
    return {"raises": 1, "lowers": -1}.get(field.effect or "", 0)


def is_ordered(field: Field) -> bool:
    return field.type != "category" or field.effect is not None


def get_location_columns(fields: tuple[Field, ...]) -> list[tuple[Field, slice]]:
    """Return each location field in `fields` with the slice of its latitude and longitude columns."""
    field_indexes = map_columns_to_fields(fields)
    return [
        (field, slice(field_indexes.index(index), field_indexes.index(index) + 2))
        for index, field in enumerate(fields)
        if field.axes
    ]
