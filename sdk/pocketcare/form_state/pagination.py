"""Paginate questions for a small screen, and select each one's keyboard type."""

from __future__ import annotations

from ..inputs.fields import Field

_ROWS_PER_PAGE = 3
_CHOICES_PER_ROW = 3


def paginate_fields(fields: tuple[Field, ...]) -> tuple[tuple[Field, ...], ...]:
    """Split `fields` into short pages, preserving their order."""
    pages: list[list[Field]] = []
    remaining_rows = 0
    for field in fields:
        if _count_field_rows(field) > remaining_rows:
            pages.append([])
            remaining_rows = _ROWS_PER_PAGE
        pages[-1].append(field)
        remaining_rows -= _count_field_rows(field)
    return tuple(map(tuple, pages))


def _count_field_rows(field: Field) -> int:
    if field.axes:
        return _ROWS_PER_PAGE
    return min(1 + max(len(field.values) - 1, 0) // _CHOICES_PER_ROW, _ROWS_PER_PAGE)


def get_keyboard_type(field: Field) -> str:
    """Return the keyboard type for `field`.

    "digits" has no decimal separator or minus sign, so it is only for non-negative integers.
    """
    if field.values:
        return "text"
    return "digits" if field.type == "integer" and field.range[0] >= 0 else "decimal"
