"""Detect a table's separator or sheet, and its header row below any title rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import count, islice
from typing import NamedTuple

from ..inputs.parsing import normalize_text
from .cells import check_column_count, normalize_header
from .dhis2 import SIGNATURE as DHIS2_SIGNATURE
from .formats import RecordSource
from .text import FilePath, make_read_error

_MAX_HEADER_SEARCH_ROWS = 60
# A name in one column of this many distinct rows is a value, as in a long-format table.
_MIN_VALUE_ROWS = 4


class _HeaderRank(NamedTuple):
    """Sort key for header candidates, with the most significant criterion first."""

    is_export: bool
    match_count: int
    has_words: bool
    has_common_width: bool
    nonempty_count: int


class Header(NamedTuple):
    """A header candidate. `row_index` counts the non-empty rows of `source` above it."""

    source: RecordSource
    row_index: int
    cells: list[str]
    rank: _HeaderRank


def find_header(
    path: FilePath, record_sources: list[RecordSource], requested_names: set[str]
) -> Header:
    """Return the header in `record_sources` that matches the most `requested_names`.

    Among ties, select the first row with at least two thirds of the best candidate's non-empty cell
    count.
    """
    candidates = [
        header
        for record_source in record_sources
        for header in _iter_header_candidates(path, record_source, requested_names)
    ]
    if not candidates:
        raise make_read_error(path, "it has no rows")
    best_header = max(candidates, key=lambda candidate: candidate.rank)
    tied_candidates = [header for header in candidates if header.rank[:2] == best_header.rank[:2]]
    sheets = list(dict.fromkeys(header.source.sheet for header in tied_candidates))
    if len(sheets) > 1 and best_header.rank.match_count > 1:
        cause = f"the sheets {sheets[0]!r} and {sheets[1]!r} both have its columns; keep one"
        raise make_read_error(path, cause)
    # A header can have fewer non-empty cells than the data, as with an unnamed index column.
    selected_header = next(
        header
        for header in tied_candidates
        if header.source is best_header.source
        and _has_same_width(header.cells, best_header.cells)
        and 3 * header.rank.nonempty_count >= 2 * best_header.rank.nonempty_count
    )
    # If no name matched, a data row could be selected in place of an unparsable header.
    for line, cells in islice(
        selected_header.source.iter_records(),
        0 if best_header.rank.match_count else selected_header.row_index,
    ):
        if isinstance(cells, str):
            raise make_read_error(path, f"line {line} {cells}")
    return selected_header


def group_column_indexes(header: list[str]) -> dict[str, list[int]]:
    """Map each non-empty name in `header` to its column indexes."""
    indexes_by_name: dict[str, list[int]] = {}
    for index, name in enumerate(map(str.strip, header)):
        if name:
            indexes_by_name.setdefault(name, []).append(index)
    return indexes_by_name


def deduplicate_names(
    indexes_by_name: dict[str, list[int]], required_names: Collection[str]
) -> dict[str, int]:
    """Map a unique name to each column index; one in `required_names` maps to its first column.

    Every other duplicate name is numbered, so that a spec can select any of its columns.
    """
    names: dict[int, str] = {}
    for name, indexes in indexes_by_name.items():
        if len(indexes) == 1 or name in required_names:
            names[indexes[0]] = name
        else:
            numbered_names = (f"{name} ({number})" for number in count(1))
            unused_names = (
                candidate for candidate in numbered_names if candidate not in indexes_by_name
            )
            names.update(zip(indexes, unused_names, strict=False))
    return {names[index]: index for index in sorted(names)}


def _has_same_width(first_row: list[str], second_row: list[str]) -> bool:
    """Return whether `first_row` and `second_row` have equal width, ignoring one trailing separator."""
    shorter_row, longer_row = sorted((first_row, second_row), key=len)
    return longer_row[len(shorter_row) :] in ([], [""])


def _iter_header_candidates(
    path: FilePath, record_source: RecordSource, requested_names: set[str]
) -> Iterator[Header]:
    leading_rows = []
    width_counts = Counter[int]()
    for _, cells in islice(
        record_source.iter_records(), 1 if record_source.is_typed else _MAX_HEADER_SEARCH_ROWS
    ):
        if type(cells) is list:
            check_column_count(path, len(cells))
            width_counts[len(cells)] += 1
        leading_rows.append(cells)
    distinct_rows = {tuple(cells) for cells in leading_rows if type(cells) is list}
    row_counts = Counter(
        indexed_cell for cells in distinct_rows for indexed_cell in enumerate(cells)
    )
    for row_index, cells in enumerate(leading_rows):
        if type(cells) is list:
            nonempty_cells = [normalize_text(cell) for cell in cells if cell.strip()]
            names = [
                normalize_text(cell)
                for index, cell in enumerate(cells)
                if cell.strip() and (not row_index or row_counts[index, cell] < _MIN_VALUE_ROWS)
            ]
            # Survey exports name columns "group/question" or "group/question/choice".
            suffixes = {
                "/".join(name.rsplit("/", 2)[-part_count:])
                for name in names
                for part_count in (1, 2)
            }
            suffixes.update(name.rpartition(".")[2] for name in names)
            match_count = len(requested_names & {*names, *suffixes})
            has_words = sum(any(map(str.isalpha, cell)) for cell in nonempty_cells) > 1
            rank = _HeaderRank(
                DHIS2_SIGNATURE.issubset(map(normalize_header, names)),
                match_count,
                has_words,
                width_counts[len(cells)] > 1,
                len(nonempty_cells),
            )
            yield Header(record_source, row_index, cells, rank)
