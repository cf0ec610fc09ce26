"""Read the rows below a header as columns of equal length, setting unparsable rows aside."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from .blocks import RegularSegment, iter_segments
from .csv_parser import Record, find_ditto_error
from .header import Header

# Small enough to be freed before a garbage collection, which would take half of the run time.
_CHUNK_ROWS = 256
_CHUNK_CELLS = 50_000
# Below this count, short rows are parse errors rather than omitted trailing blanks.
_MIN_SHORT_ROWS = 3


class RawChunkReader:
    """Read the rows below `header`, by column index."""

    def __init__(self, header: Header) -> None:
        self.header = header
        # Line numbers of the repeated headers (from concatenated files) read so far.
        self.repeated_header_lines: set[int] = set()

    def iter_rows(self) -> Iterator[Record]:
        """Yield each row as a new list of the header's length, or as a parse error."""
        column_count = len(self.header.cells)
        for line_numbers, columns, parse_errors in self.iter_chunks(1):
            rows = map(list, zip(*columns[:column_count], strict=True))
            for line_number, cells in zip(line_numbers, rows, strict=True):
                yield line_number, parse_errors.get(line_number, cells)

    def _iter_segments(
        self, blocks_per_segment: int
    ) -> Iterable[RegularSegment | Iterator[Record]]:
        source, header_index, header, _ = self.header
        if source.iter_blocks:
            return iter_segments(
                source.iter_blocks(), source.separator, header, header_index + 1, blocks_per_segment
            )
        return [islice(source.iter_records(), header_index + 1, None)]

    def iter_chunks(
        self, blocks_per_segment: int
    ) -> Iterator[tuple[Sequence[int], Sequence[Any], dict[int, str]]]:
        """Yield (line numbers, columns by index, parse errors by line) for each chunk."""
        header = self.header.cells
        chunk_size = min(_CHUNK_ROWS, 1 + _CHUNK_CELLS // len(header))
        for segment in self._iter_segments(blocks_per_segment):
            if isinstance(segment, RegularSegment):
                yield segment.lines, segment.columns, {}
                continue
            while chunk := list(islice(segment, chunk_size)):
                line_numbers, rows = zip(*chunk, strict=True)
                parse_errors: dict[int, str] = {}
                is_regular = {*map(len, rows)} == {len(header)} and {*map(type, rows)} == {list}
                if not is_regular or header in rows:
                    self.repeated_header_lines.update(
                        line_number for line_number, cells in chunk if cells == header
                    )
                    line_numbers, rows = _repair_rows(
                        chunk, header, parse_errors, self._has_omitted_cell
                    )
                if rows:
                    yield line_numbers, list(zip(*rows, strict=False)), parse_errors

    def _has_omitted_cell(self, cells: list[str]) -> bool:
        """Return whether the row `cells` omits a cell, so that its values may be misaligned.

        A short row is valid in a non-delimited format, or if the file omits trailing blank cells.
        """
        is_delimited = bool(self.header.source.separator)
        return is_delimited and self._is_short_row(cells) and not self._omits_trailing_blanks

    def _is_short_row(self, cells: list[str]) -> bool:
        """Return whether `cells` has fewer cells than the header, but more than half as many.

        A row with half or fewer is treated as a note or a total.
        """
        return self._header_width / 2 < len(cells) < self._header_width

    @cached_property
    def _header_width(self) -> int:
        return max(
            column_number for column_number, name in enumerate(self.header.cells, 1) if name.strip()
        )

    @cached_property
    def _omits_trailing_blanks(self) -> bool:
        """Return whether the file omits the separators of trailing blank cells, as some writers do."""
        row_count = short_count = explicit_blank_count = 0
        for _, cells in islice(self.header.source.iter_records(), self.header.row_index + 1, None):
            if not isinstance(cells, str):
                row_count = row_count + 1
                short_count = short_count + self._is_short_row(cells)
                explicit_blank_count += (
                    len(cells) >= self._header_width and not cells[self._header_width - 1].strip()
                )
        return short_count == row_count or short_count >= max(
            _MIN_SHORT_ROWS, explicit_blank_count / 10
        )


def _repair_rows(
    chunk: list[Record],
    header: list[str],
    parse_errors: dict[int, str],
    has_omitted_cell: Callable[[list[str]], bool],
) -> tuple[Any, Any]:
    """Return the line numbers and rows of `chunk`, adding failures to `parse_errors`.

    Pads short rows, drops repeated headers and replaces unparsable rows with blanks.
    """
    line_numbers = []
    rows = []
    for line_number, cells in chunk:
        if isinstance(cells, str):
            parse_errors[line_number] = cells
            cells = []
        elif any(map(str.strip, cells[len(header) :])):
            count_message = f"has {len(cells)} cells but the header has {len(header)}"
            parse_errors[line_number] = f"{count_message}; is a separator inside a value?"
            cells = []
        elif len(cells) < len(header) and (parse_error := find_ditto_error(cells)):
            parse_errors[line_number] = parse_error
            cells = []
        elif has_omitted_cell(cells):
            count_message = f"has {len(cells)} cells but the header has {len(header)}"
            parse_errors[line_number] = f"{count_message}; is one left out, or the file cut short?"
            cells = []
        if cells != header:
            line_numbers.append(line_number)
            rows.append(cells + [""] * (len(header) - len(cells)))
    return line_numbers, rows
