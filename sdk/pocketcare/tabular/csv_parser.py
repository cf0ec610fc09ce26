"""Parse delimited text, confining the error from an unmatched quote to its own line."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, islice, tee
from typing import Any

from ..inputs.parsing import NUMERIC_MISSING_TOKENS, normalize_text

# A line number, and either its cells or a parse error message.
Record = tuple[int, Any]

_has_digit = re.compile(r"\d").search
_is_between_ditto_marks = re.compile(r" *([,;\t|])(.*\1)? *").fullmatch


def parse_delimited_text(
    iter_lines: Callable[[], Iterator[str]],
    separator: str,
    line_number: int = 1,
    column_count: int = 0,
) -> Iterator[Record]:
    """Yield a record for each non-empty row of `iter_lines()`, split at `separator`.

    To resume within a file, pass the first `line_number` and the `column_count` of the previous
    row.
    """
    input_lines = iter_lines()
    retry_lines = list[str]()
    while True:
        parser_lines, raw_lines = tee(chain(retry_lines, input_lines))
        reader = create_csv_reader(parser_lines, separator, strict=True)
        line_offset = line_number - 1
        try:
            for cells in reader:
                first_line = next(raw_lines)
                end_line = line_offset + reader.line_num
                if end_line > line_number:
                    record_lines = [first_line, *islice(raw_lines, end_line - line_number)]
                    if _are_separate_rows(record_lines, separator, {column_count, len(cells)}):
                        break
                if cells and (cells[0].strip() or any(map(str.strip, cells))):
                    column_count = len(cells)
                    yield line_number, cells
                line_number = end_line + 1
            else:
                return
        except csv.Error:  # an unclosed quote, or one that closes within a cell
            record_lines = list(islice(raw_lines, line_offset + reader.line_num - line_number + 1))
        # The last line may start a valid multiline cell. Retrying only that line keeps the time linear.
        retry_lines = [record_lines.pop()] if len(record_lines) > 1 else []
        for text in record_lines:
            cells = _parse_single_line(text, separator)
            if isinstance(cells, str) or any(map(str.strip, cells)):
                yield line_number, cells
            line_number += 1


def find_ditto_error(cells: list[str]) -> str | None:
    """Return a parse error if two ditto marks were parsed as quotes and merged some `cells`."""
    for column, cell in enumerate(cells, 1):
        if _is_between_ditto_marks(cell):
            return _format_quote_error(column)
    return None


def _format_quote_error(column_number: int) -> str:
    return (
        f"has a stray quote in column {column_number}; remove it, or write out what it stands for"
    )


def create_csv_reader(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _parse_single_line(line_text: str, separator: str) -> Any:
    """Return the cells of `line_text`, or a parse error message."""
    reader = create_csv_reader([line_text, "\n"], separator)
    try:
        cells = next(reader)
    except csv.Error as error:
        return f"cannot be read ({error})"
    if reader.line_num > 1:
        return _format_quote_error(len(cells))
    # Quotes within free text are accepted unless they enclose a separator.
    separator_columns = [column for column, cell in enumerate(cells, 1) if separator in cell]
    try:
        if separator_columns:
            next(
                create_csv_reader(
                    [re.sub(rf'" +(?={re.escape(separator)}|$)', '"', line_text)], separator, True
                )
            )
    except csv.Error:
        return _format_quote_error(separator_columns[0])
    return cells


def _are_separate_rows(
    record_lines: list[str], separator: str, column_counts: Collection[int]
) -> bool:
    """Return whether `record_lines` are separate rows that two unmatched quotes merged.

    Only lines whose cell count is in `column_counts` are compared.
    """
    quoted_cell_pattern = re.compile(rf'(?<![^{separator}]) *"(?:[^"]|"")*"(?![^{separator}\n])')
    split_lines = (
        quoted_cell_pattern.sub(lambda cell: cell[0].replace(separator, " "), text).split(separator)
        for text in record_lines
    )
    rows = [cells for cells in split_lines if len(cells) > 1 and len(cells) in column_counts]
    return any(_has_same_numeric_columns(rows[0], row) for row in rows[1:])


def _has_same_numeric_columns(first_row: list[str], second_row: list[str]) -> bool:
    """Return whether `first_row` and `second_row` have digits in mostly the same columns.

    This distinguishes table rows from free text that contains separators.
    """
    numeric_counts = Counter[int]()
    for pair in zip(map(normalize_text, first_row), map(normalize_text, second_row), strict=False):
        if pair == ('"', '"'):
            return True
        if not any(cell in NUMERIC_MISSING_TOKENS or cell.count('"') % 2 for cell in pair):
            numeric_counts[sum(bool(_has_digit(cell)) for cell in pair)] += 1
    mismatch_count = numeric_counts[1]
    match_count = numeric_counts[2]
    return not mismatch_count or match_count > mismatch_count
