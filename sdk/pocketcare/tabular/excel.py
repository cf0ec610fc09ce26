"""Read Excel worksheets as rows of text."""

from __future__ import annotations

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ..errors import MALFORMED_DATA_ERRORS
from .cells import MAX_COLUMNS, UNUSABLE_CELL, format_cells, import_library
from .csv_parser import Record
from .text import FilePath, make_read_error, open_binary_file

_UNCACHED_FORMULA = (
    f"{UNUSABLE_CELL}its formula has no saved value; open the workbook in a spreadsheet program, "
    "and save it"
)
_MAX_SHEET_ROWS = 1 << 20
_MAX_WORKBOOK_BYTES = 1 << 30
# Excel allows 32,767 characters in a cell, so every block of this size has a tag.
_BLOCK_BYTES = 1 << 20
_FORMULA_TAG = rb"[<:]f[ >/]"
_CALCULATE_ON_LOAD = rb"""fullCalcOnLoad=["'](1|true)"""
_OVERLAP_BYTES = 32


class Workbook:
    """An .xlsx file, validated against size limits once. `sheet_names` lists its visible sheets."""

    def __init__(self, path: FilePath) -> None:
        self._path = path
        self._has_formulas = False
        self._is_uncalculated = False
        with self._convert_parse_errors(), open_binary_file(path) as file:
            self._scan_members(zipfile.ZipFile(file))
        with self._open_workbook(data_only=True) as workbook:
            self.sheet_names = [
                sheet.title for sheet in workbook.worksheets if sheet.sheet_state == "visible"
            ]

    def read_records(self, sheet_name: str) -> Iterator[Record]:
        with self._open_workbook(data_only=True) as workbook:
            # Some writers understate the sheet dimensions, which would silently truncate the table.
            column_count = min(workbook[sheet_name].max_column or 0, MAX_COLUMNS)
            workbook[sheet_name].reset_dimensions()
            rows = (
                self._mark_uncached_formulas(workbook[sheet_name])
                if self._has_formulas
                else workbook[sheet_name].iter_rows(values_only=True)
            )
            for line_number, cells in enumerate(map(format_cells, rows), 1):
                if line_number > _MAX_SHEET_ROWS:
                    raise ValueError(f"a sheet has more than {_MAX_SHEET_ROWS:,} rows")
                if any(map(str.strip, cells)):
                    yield line_number, cells + [""] * (column_count - len(cells))

    def _scan_members(self, archive: zipfile.ZipFile) -> None:
        if sum(member.file_size for member in archive.infolist()) > _MAX_WORKBOOK_BYTES:
            raise make_read_error(self._path, "it unpacks to over 1 GB; save it as CSV")
        for name in (name for name in archive.namelist() if name.endswith(".xml")):
            with archive.open(name) as member:
                text = b""
                for block in iter(partial(member.read, _BLOCK_BYTES), b""):
                    if len(block) == _BLOCK_BYTES and b"<" not in block:
                        raise make_read_error(self._path, "it has a cell of over 1 MB")
                    text = text[-_OVERLAP_BYTES:] + block
                    if name.endswith("workbook.xml"):
                        self._is_uncalculated |= bool(re.search(_CALCULATE_ON_LOAD, text))
                    elif not self._has_formulas:
                        self._has_formulas = bool(re.search(_FORMULA_TAG, text))

    def _mark_uncached_formulas(self, worksheet: Any) -> Iterator[list[object]]:
        """Yield each row of `worksheet`, with `_UNCACHED_FORMULA` for formulas that have no cached
        result.

        `worksheet` must have been opened with `data_only=True`.
        """
        with self._open_workbook(data_only=False) as workbook:
            workbook[worksheet.title].reset_dimensions()
            for values, formulas in zip(
                worksheet.iter_rows(), workbook[worksheet.title].iter_rows(), strict=True
            ):
                yield [
                    _UNCACHED_FORMULA
                    if formula.data_type == "f" and self._is_formula_uncached(cell)
                    else cell.value
                    for cell, formula in zip(values, formulas, strict=True)
                ]

    def _is_formula_uncached(self, cell: Any) -> bool:
        """Return whether the formula `cell` has no cached result.

        openpyxl stores no result and XlsxWriter stores 0. An empty string is a valid result.
        """
        if cell.value is None:
            return cell.data_type != "str"
        return self._is_uncalculated and cell.value == 0

    @contextmanager
    def _open_workbook(self, data_only: bool) -> Iterator[Any]:
        with self._convert_parse_errors(), open_binary_file(self._path) as file:
            openpyxl = import_library("openpyxl", self._path)
            yield openpyxl.load_workbook(file, read_only=True, data_only=data_only)

    @contextmanager
    def _convert_parse_errors(self) -> Iterator[None]:
        try:
            yield
        except (
            zipfile.BadZipFile,
            zlib.error,
            SyntaxError,
            RuntimeError,
            *MALFORMED_DATA_ERRORS,
        ) as error:
            raise make_read_error(self._path, f"it is not an Excel workbook ({error})") from None
