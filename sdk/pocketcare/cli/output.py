"""Write command results as JSON, CSV or human-readable text."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from ..errors import InputError
from ..inputs.parsing import escape_formula
from ..utils.serialization import sanitize_text, to_json_value

# Prefix of a result's continuation lines in text output.
INDENT = "\n" + " " * 14

_match_safe_cells = re.compile(r"(?:,\w[\w./: -]*)*").fullmatch


class RowMetadata(NamedTuple):
    """A batch's row numbers, source line numbers and columns of passthrough cells."""

    row_numbers: range
    line_numbers: Sequence[int]
    passthrough_cells: Sequence[list[str]]


class Layout(NamedTuple):
    """The formatters of one result type: text lines, and one or more CSV rows.

    `get_error_cells` returns the columns and JSON keys of a rejected row, so that it never appears
    low-risk.
    """

    header: str
    format_lines: Callable[[Any], list[str]]
    columns: list[str]
    format_cells: Callable[[Any], list[list[object]]]
    get_error_cells: Callable[[InputError], dict[str, object]]
    to_record: Callable[[Any], dict[str, Any]] = to_json_value


class ResultWriter:
    """Print results and their passthrough cells as "json", "csv" or human-readable text."""

    def __init__(
        self,
        output_format: str | None,
        layout: Layout,
        passthrough_names: Sequence[str],
        nest_passthrough: bool = True,
    ) -> None:
        self.output_format = output_format
        self.layout = layout
        self.passthrough_names = passthrough_names
        self._nest_passthrough = nest_passthrough
        self.result_count = 0

    def write_result(self, result: Any, line_number: int, passthrough_cells: Sequence[str]) -> None:
        """Print `result`, which may be an InputError, with `line_number` and `passthrough_cells`."""
        self.write_formatted_results(
            [self.format_result(result, self.result_count + 1, line_number, passthrough_cells)]
        )

    def write_formatted_results(self, formatted_results: Sequence[str]) -> None:
        """Print `formatted_results`, which has one string per result and no trailing newlines."""
        if not self.result_count and self.output_format == "csv":
            print(format_csv_row(self._build_csv_header()))
        elif not self.result_count and self.output_format is None:
            print(f"{'row':>5}  {'line':>5}  {self.layout.header}")
        self.result_count += len(formatted_results)
        sys.stdout.write("\n".join(formatted_results) + "\n")

    def format_result(
        self, result: Any, row_number: int, line_number: int, passthrough_cells: Sequence[str]
    ) -> str:
        if self.output_format == "json":
            return json.dumps(self._build_record(result, line_number, passthrough_cells))
        if self.output_format == "csv":
            rows, message_cells = _format_result_cells(result, self.layout)
            return "\n".join(
                format_csv_row((row_number, *row, line_number, *passthrough_cells, *message_cells))
                for row in rows
            )
        first_line, *other_lines = _format_result_lines(result, self.layout)
        first_line += "".join(
            f"  {name}: {cell}"
            for name, cell in zip(self.passthrough_names, passthrough_cells, strict=True)
        )
        return f"{row_number:>5}  {line_number:>5}  " + INDENT.join(
            map(sanitize_text, [first_line, *other_lines])
        )

    def format_csv_rows(self, columns: Iterable[Iterable[str]], metadata: RowMetadata) -> list[str]:
        """Format results that have no warnings from `columns` of CSV-escaped cells."""
        numbers = map(str, metadata.row_numbers)
        lines = map(str, metadata.line_numbers)
        cells = zip(
            numbers,
            *columns,
            lines,
            *map(_format_csv_column, metadata.passthrough_cells),
            repeat(","),
            strict=False,
        )
        return list(map(",".join, cells))

    def format_json_rows(
        self, template: str, columns: Iterable[Iterable[str]], metadata: RowMetadata
    ) -> list[str]:
        """Format JSON rows from `template`, which has a result's keys and a %s for each of `columns`."""
        passthrough_template = ", ".join(
            json.dumps(name).replace("%", "%%") + ": %s" for name in self.passthrough_names
        )
        template = (
            "{"
            + template
            + ', "line": %d'
            + (f', "keep": {{{passthrough_template}}}' if passthrough_template else "")
            + "}"
        )
        cells = (map(json.dumps, column) for column in metadata.passthrough_cells)
        return list(
            map(template.__mod__, zip(*columns, metadata.line_numbers, *cells, strict=True))
        )

    def _build_record(
        self, result: Any, line_number: int, passthrough_cells: Sequence[str]
    ) -> dict[str, Any]:
        if isinstance(result, InputError):
            record = to_json_value(result) | self.layout.get_error_cells(result)
        else:
            record = self.layout.to_record(result)
        cells = dict(zip(self.passthrough_names, passthrough_cells, strict=True))
        return (
            record
            | {"line": line_number}
            | ({"keep": cells} if cells and self._nest_passthrough else cells)
        )

    def _build_csv_header(self) -> list[str]:
        """Return the header, renaming an input column that collides: `risk` becomes `file risk`."""
        header = ["row", *self.layout.columns, "warnings", "error"]
        for name in ("line", *self.passthrough_names):
            while name in header:
                name = f"file {name}"
            header.insert(-2, name)
        return header


def format_csv_row(cells: Iterable[object]) -> str:
    return ",".join(map(format_csv_cell, cells))


def format_csv_cell(cell: object) -> str:
    if not isinstance(cell, str):
        return "" if cell is None else str(cell)
    cell = cell if cell.isalnum() or not cell else str(escape_formula(cell))
    return '"' + cell.replace('"', '""') + '"' if "," in cell or '"' in cell else cell


def _format_csv_column(cells: list[str]) -> Iterable[str]:
    text = ",".join(["", *cells])
    return (
        cells
        if text.count(",") == len(cells) and _match_safe_cells(text)
        else map(format_csv_cell, cells)
    )


def _format_result_cells(result: Any, layout: Layout) -> tuple[list[list[object]], list[str]]:
    """Return the CSV rows of `result`, and the warning and error cells appended to each."""
    if isinstance(result, InputError):
        error_cells = layout.get_error_cells(result) | {"danger signs": " ".join(result.dangers)}
        return [[error_cells.get(name, "") for name in layout.columns]], ["", str(result)]
    return layout.format_cells(result), [
        "; ".join(warning.message for warning in result.warnings),
        "",
    ]


def _format_result_lines(result: Any, layout: Layout) -> list[str]:
    if isinstance(result, InputError):
        return [f"{'DANGER, and ' if result.dangers else ''}refused: {result}"]
    return layout.format_lines(result) + [
        f"warning: {warning.message}" for warning in result.warnings
    ]
