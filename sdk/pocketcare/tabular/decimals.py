"""Disambiguate numbers such as "1,250" and "1.250" from the other cells of their column.

A few inconsistent cells never determine how the majority is parsed.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from ..inputs.parsing import (
    AMBIGUOUS_NUMBER_PATTERN,
    infer_decimal_separator,
    normalize_text,
    parse_number,
)
from .cells import is_ambiguous_number
from .table import TextTable

# One in ten three-decimal cells drops a trailing zero, which reveals its separator. Typos are rarer.
_MIN_MAJORITY_RATIO = 20
# A value this many times the column's other values more likely uses the other separator.
_MAX_MAGNITUDE_RATIO = 100
_OTHER_SEPARATOR = {".": ",", ",": "."}
_may_have_ambiguous_number = re.compile(r"[.,]\d{3}\s").search
_has_ambiguous_number = re.compile(rf"\n[^\S\n]*{AMBIGUOUS_NUMBER_PATTERN}[^\S\n]*\n").search
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_may_use_commas = re.compile(r",\d|\.\d{3}\.\d").search


@dataclass
class _SeparatorStats:
    """Cell counts of one column by separator: ambiguous, proven decimal and proven thousands."""

    ambiguous_counts: Counter[str] = field(default_factory=Counter)
    decimal_counts: Counter[str] = field(default_factory=Counter)
    thousands_counts: Counter[str] = field(default_factory=Counter)
    max_magnitude: float = 0.0
    first_comma_chunk_line: int = 0

    def add_cells(self, cells: list[str], first_line: int) -> None:
        for cell, count in Counter(map(str.strip, cells)).items():
            if is_ambiguous_number(cell):
                self.ambiguous_counts[cell[-4]] += count
            elif separator := infer_decimal_separator(cell):
                self.decimal_counts[separator] += count
                if _OTHER_SEPARATOR[separator] in cell:
                    self.thousands_counts[_OTHER_SEPARATOR[separator]] += count
                self.max_magnitude = max(self.max_magnitude, _parse_magnitude(cell))
        if self.decimal_counts[","] and not self.first_comma_chunk_line:
            self.first_comma_chunk_line = first_line

    @property
    def has_commas(self) -> bool:
        return bool(self.decimal_counts[","] or self.ambiguous_counts[","])

    @cached_property
    def decimal_separator(self) -> str | None:
        """Return the decimal separator that outnumbers the other by `_MIN_MAJORITY_RATIO`, or None."""
        for separator, other_separator in _OTHER_SEPARATOR.items():
            if (
                self.decimal_counts[separator]
                > _MIN_MAJORITY_RATIO * self.decimal_counts[other_separator]
            ):
                return separator
        return None

    def is_decimal_separator(self, separator: str) -> bool:
        return (
            self.decimal_separator == separator
            and _MIN_MAJORITY_RATIO * self.decimal_counts[separator]
            >= self.ambiguous_counts[separator]
        )

    def is_thousands_separator(self, separator: str) -> bool:
        decimal = _OTHER_SEPARATOR[separator]
        has_enough_evidence = (
            self.decimal_counts[decimal] >= self.ambiguous_counts[separator]
            or self.thousands_counts[separator] > 1
        )
        return self.decimal_separator == decimal and has_enough_evidence


def has_only_decimal_points(text_blocks: Iterator[str], separator: str) -> bool:
    """Return whether `text_blocks` cannot contain decimal commas, so cells need no normalization."""
    comma_indicator = '"' if separator == "," else ","
    return not any(
        comma_indicator in block or b".000.0" in block.encode().translate(_DIGITS_TO_ZERO)
        for block in text_blocks
    )


def _has_ambiguous_cell(cells: list[str]) -> bool:
    """Return whether any of `cells` is ambiguous. This is a hot path, so cheap tests run first."""
    text = "\n".join(cells) + "\n"
    has_separators = "." in text or "," in text
    return bool(
        has_separators and _may_have_ambiguous_number(text) and _has_ambiguous_number("\n" + text)
    )


def _parse_magnitude(cell: str) -> float:
    try:
        return abs(parse_number(normalize_text(cell)))
    except ValueError:
        return 0.0


class DecimalNormalizer:
    """Normalize separators in one pass over a file, collecting column statistics lazily."""

    def __init__(self, iter_chunks: Callable[[], Iterator[TextTable]]) -> None:
        self._iter_chunks = iter_chunks
        self._first_ambiguous_lines: dict[str, int] = {}

    def normalize_column(
        self, column_name: str, cells: list[str], line_numbers: list[int]
    ) -> dict[int, str]:
        """Rewrite the resolvable ambiguous `cells` of `column_name` in place.

        Return the parse errors, keyed by the entries of `line_numbers`.
        """
        if column_name not in self._first_ambiguous_lines:
            if not _has_ambiguous_cell(cells):
                return {}
            self._first_ambiguous_lines[column_name] = line_numbers[0]
        if not self._column_stats or not (
            self._column_stats[column_name].has_commas
            or self._has_commas_in_other_columns(column_name)
        ):
            return {}
        are_commas_typos = self._are_commas_typos(column_name)
        parse_errors = {}
        for index, cell in enumerate(map(str.strip, cells)):
            if cell[-4:-3] in ".," and is_ambiguous_number(cell):
                if number := self._resolve_cell(cell, column_name):
                    cells[index] = number
                elif (
                    cell[-4] == "."
                    and not are_commas_typos
                    and self._is_point_ambiguous(column_name)
                ):
                    hint = "but decimals have commas; write it without a thousands mark"
                    parse_errors[line_numbers[index]] = f"has {column_name} {cell}, {hint}"
            elif are_commas_typos and infer_decimal_separator(cell) == ",":
                hint = "but most of its column has a point; write them all one way"
                parse_errors[line_numbers[index]] = f"has {column_name} {cell}, {hint}"
        return parse_errors

    def _resolve_cell(self, cell: str, column_name: str) -> str | None:
        stats = self._column_stats[column_name]
        separator = cell[-4]
        if stats.is_decimal_separator(separator) or (
            stats.decimal_separator == separator == ","
            and self._has_commas_in_other_columns(column_name)
        ):
            return cell.replace(separator, ".")
        integer_text = cell.replace(separator, "")
        if (
            stats.is_thousands_separator(separator)
            and _parse_magnitude(integer_text) <= _MAX_MAGNITUDE_RATIO * stats.max_magnitude
        ):
            return integer_text
        return None

    def _is_point_ambiguous(self, column_name: str) -> bool:
        return self._column_stats[
            column_name
        ].decimal_separator == "," or self._has_commas_in_other_columns(column_name)

    def _are_commas_typos(self, column_name: str) -> bool:
        """Return whether the minority of decimal commas in `column_name` can be rejected as typos.

        They cannot if one precedes the chunk of the first ambiguous cell, since it was already
        yielded.
        """
        stats = self._column_stats[column_name]
        return (
            stats.decimal_separator == ","
            and stats.decimal_counts[","] < stats.ambiguous_counts["."]
            and not stats.is_thousands_separator(".")
            and not self._has_commas_in_other_columns(column_name)
            and stats.first_comma_chunk_line >= self._first_ambiguous_lines[column_name]
        )

    def _has_commas_in_other_columns(self, column_name: str) -> bool:
        """Return whether columns besides `column_name` use decimal commas, and none uses decimal points."""
        stats = self._column_stats[column_name]
        comma_count = self._file_decimal_counts[","] - stats.decimal_counts[","]
        return not self._file_decimal_counts["."] and comma_count >= min(
            2, max(1, stats.ambiguous_counts["."])
        )

    @cached_property
    def _file_decimal_counts(self) -> Counter[str]:
        decimal_counts = Counter[str]()
        for stats in self._column_stats.values():
            decimal_counts.update(stats.decimal_counts)
        return decimal_counts

    @cached_property
    def _column_stats(self) -> dict[str, _SeparatorStats]:
        """Return separator statistics by column; empty if no number suggests decimal commas."""
        comma_columns = {
            column_name
            for table in self._iter_chunks()
            for column_name, cells in table.columns.items()
            if _may_use_commas("\n".join(cells))
        }
        stats_by_column: dict[str, _SeparatorStats] = defaultdict(_SeparatorStats)
        for table in self._iter_chunks() if comma_columns else ():
            for column_name, cells in table.columns.items():
                stats = stats_by_column[column_name]
                if column_name in comma_columns or (
                    not stats.decimal_counts["."] and "." in "".join(cells)
                ):
                    stats.add_cells(cells, table.line_numbers[0])
        return stats_by_column
