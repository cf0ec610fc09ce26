"""Index unquoted delimited text as bytes, avoiding the cost of one string per cell."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

# Cells are compared as 8-byte integer words, up to this many per cell.
_MAX_WORDS = 8
_PREFIX_MASKS = np.array([256**count - 1 for count in range(9)], "<u8")
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_SLOT_BITS = 17


class ByteGrid:
    """Byte offsets of the cells of `text`.

    `columns` is valid only if `is_regular`, which means that each line has `column_count` cells.
    """

    def __init__(self, text: str, separator: str, column_count: int) -> None:
        self._text = text
        self._separator = separator
        self.column_count = column_count
        self.encoded_text = text.encode() + bytes(8 * _MAX_WORDS)
        codes = np.frombuffer(self.encoded_text, np.uint8)
        is_newline = codes == ord("\n")
        ends = np.flatnonzero(is_newline | (codes == ord(separator)))
        self.row_count = int(np.count_nonzero(is_newline))
        self.is_regular = (
            len(ends) == self.row_count * column_count
            and is_newline[ends[column_count - 1 :: column_count]].all()
        )
        self.starts = np.append(0, ends[:-1] + 1)
        self.ends = ends

    @property
    def columns(self) -> list[GridColumn]:
        return [GridColumn(self, index) for index in range(self.column_count)]

    @cached_property
    def cells(self) -> list[str]:
        return self._text[:-1].replace("\n", self._separator).split(self._separator)


class GridColumn(Sequence[str]):
    def __init__(self, grid: ByteGrid, column_index: int) -> None:
        self._grid = grid
        self._cell_slice = slice(column_index, None, grid.column_count)
        self._starts = grid.starts[self._cell_slice]
        self._ends = grid.ends[self._cell_slice]

    def __len__(self) -> int:
        return self._grid.row_count

    def __getitem__(self, row_index: Any) -> Any:
        return self._grid.encoded_text[self._starts[row_index] : self._ends[row_index]].decode()

    def __iter__(self) -> Iterator[str]:
        return iter(self._grid.cells[self._cell_slice])

    def factorize_values(self) -> tuple[list[str], np.ndarray]:
        """Dictionary-encode the column: return a list of strings and each row's index into it.

        The list can have duplicates, after a hash collision or if a cell exceeds `_MAX_WORDS`
        words.
        """
        row_indexes = np.arange(len(self))
        lengths = self._ends - self._starts
        word_count = max(1, -(-int(lengths.max()) // 8))
        if word_count > _MAX_WORDS:
            return list(self), row_indexes
        encoded_text = self._grid.encoded_text
        word_view = np.ndarray(len(encoded_text) - 7, "<u8", encoded_text, strides=(1,))
        words = np.empty((word_count, len(self)), "<u8")
        hashes = np.zeros(len(self), np.uint64)
        for index, word in enumerate(words):
            mask = _PREFIX_MASKS.take(lengths - 8 * index, mode="clip")
            np.bitwise_and(word_view[self._starts + 8 * index], mask, word)
            hashes = (hashes + word) * _HASH_MULTIPLIER
        # One row represents each hash slot. A colliding row with another value represents itself.
        slots = (hashes >> np.uint64(64 - _SLOT_BITS)).astype(np.intp)
        slot_rows = np.empty(1 << _SLOT_BITS, np.intp)
        slot_rows[slots] = row_indexes
        representatives = slot_rows[slots]
        representatives = np.where(
            (words.take(representatives, 1) == words).all(0), representatives, row_indexes
        )
        unique_rows = np.flatnonzero(representatives == row_indexes)
        row_indexes[unique_rows] = np.arange(len(unique_rows))
        texts = words.T[unique_rows].copy().view(f"S{8 * word_count}").ravel().tolist()
        return b"\n".join(texts).decode().split("\n"), row_indexes[representatives]
