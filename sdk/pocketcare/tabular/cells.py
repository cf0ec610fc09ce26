"""Limits and cell formatting shared by the readers of typed formats."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import date
from importlib import import_module
from typing import Any

from ..errors import format_install_hint
from ..inputs.parsing import AMBIGUOUS_NUMBER_PATTERN, normalize_category, normalize_text
from .text import FilePath, make_read_error

# The column limit of a spreadsheet.
MAX_COLUMNS = 1 << 14
MAX_CELLS = 100_000_000
# Prefix of a cell whose value is unknown and must not be parsed as blank. The cause follows it.
UNUSABLE_CELL = "#unusable: "
is_ambiguous_number = re.compile(AMBIGUOUS_NUMBER_PATTERN).fullmatch


class CellParseError(str):
    """A parse error limited to one cell, so danger signs can still be evaluated on its row."""


def check_column_count(path: FilePath, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise make_read_error(path, f"it has more than {MAX_COLUMNS:,} columns")


def format_cells(cell_values: Iterable[object]) -> list[str]:
    return [value if type(value) is str else _format_cell(value) for value in cell_values]


def _format_cell(cell_value: object) -> str:
    """Format `cell_value`, appending a zero if its decimal point could be a thousands separator."""
    text = "" if cell_value is None else str(cell_value)
    return text + "0" if is_ambiguous_number(text) else text


def mark_gregorian_date(cell_value: object) -> object:
    """Return a date as text that names its era, so that it is not read in another calendar."""
    return f"{cell_value:%Y-%m-%d} AD" if isinstance(cell_value, date) else cell_value


def normalize_header(column_name: str) -> str:
    """Return one key for "dataElement", "Data Element" and "data_element"."""
    return re.sub(r"[ _-]", "", normalize_text(column_name))


def is_same_value(first_cell: str, second_cell: str) -> bool:
    return first_cell == second_cell or (
        normalize_category(first_cell) == normalize_category(second_cell)
    )


def import_library(module_name: str, path: FilePath) -> Any:
    try:
        return import_module(module_name)
    except ImportError:
        raise make_read_error(
            path, f"{format_install_hint(module_name, 'export')}, or save it as CSV"
        ) from None
