"""Parse delimited text in blocks of lines, with no per-row Python code for a regular block."""

from __future__ import annotations

import csv
import io
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from .csv_parser import Record, create_csv_reader, parse_delimited_text


class RegularSegment(NamedTuple):
    """Consecutive lines that are each one complete row, with no empty row or repeated header."""

    lines: range
    columns: Sequence[Sequence[str]]


def iter_segments(
    text_blocks: Iterator[str],
    separator: str,
    header: list[str],
    skip_row_count: int,
    blocks_per_segment: int,
) -> Iterator[RegularSegment | Iterator[Record]]:
    """Yield the records of `text_blocks` in segments, omitting the first `skip_row_count` rows.

    A segment is a `RegularSegment` of up to `blocks_per_segment` blocks, or an iterator of
    `parse_delimited_text` records. Exhaust each segment before requesting the next.
    """
    next_line = 1
    pending_blocks = deque(islice(text_blocks, 1))

    def iter_remaining_lines() -> Iterator[str]:
        nonlocal next_line
        for block in chain(
            (pending_blocks.popleft() for _ in range(len(pending_blocks))), text_blocks
        ):
            next_line += block.count("\n") + (block[-1:] not in ("\n", ""))
            yield from io.StringIO(block)

    def iter_records() -> Iterator[Record]:
        """Yield records until one ends at a block boundary; a quoted cell can span blocks."""
        width, title_count = (len(header), 0) if next_line > 1 else (0, skip_row_count)
        for line_number, cells in islice(
            parse_delimited_text(iter_remaining_lines, separator, next_line, width),
            title_count,
            None,
        ):
            yield line_number, cells
            if line_number == next_line - 1 and type(cells) is list and len(cells) == len(header):
                return

    yield iter_records()
    while True:
        block_count = 1
        if not pending_blocks:
            pending_blocks.extend(islice(text_blocks, blocks_per_segment))
            block_count = len(pending_blocks)
        if not pending_blocks:
            return
        if columns := _parse_regular_block(
            "".join(islice(pending_blocks, block_count)), separator, header
        ):
            next_line += len(columns[0])
            yield RegularSegment(range(next_line - len(columns[0]), next_line), columns)
            for _ in range(block_count):
                pending_blocks.popleft()
        elif block_count == 1:
            yield iter_records()


def _parse_regular_block(
    block_text: str, separator: str, header: list[str]
) -> Sequence[Sequence[str]] | None:
    """Return the columns of `block_text`, or None unless every line is one complete row."""
    if (
        not block_text.endswith("\n")
        or "\0" in block_text
        or _may_contain_header(block_text, header)
    ):
        return None
    if '"' not in block_text:
        # A file of one block never gets here, so it needs no numpy.
        import numpy as np

        from .grid import ByteGrid

        grid = ByteGrid(block_text, separator, len(header))
        if not grid.is_regular or (grid.ends - grid.starts).max() > csv.field_size_limit():
            return None
        first_bytes = np.frombuffer(grid.encoded_text, np.uint8)[grid.starts].reshape(
            grid.row_count, -1
        )
        # Match the csv reader, which skips leading spaces and whitespace-only rows.
        is_visible = (
            (first_bytes > ord(" ")) & (first_bytes < 128) & (first_bytes != ord(separator))
        )
        if not (first_bytes == ord(" ")).any() and is_visible.any(1).all():
            return grid.columns
    try:
        rows = list(create_csv_reader(io.StringIO(block_text), separator, strict=True))
    except csv.Error:
        return None
    if len(rows) != block_text.count("\n") or set(map(len, rows)) != {len(header)}:
        return None
    return list(zip(*rows, strict=True)) if all(map(str.strip, map("".join, rows))) else None


def _may_contain_header(block_text: str, header: list[str]) -> bool:
    """Return whether `block_text` may contain `header`; false positives are possible."""
    return all(part in block_text for name in header for part in name.split('"'))
