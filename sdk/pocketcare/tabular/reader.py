"""Read tabular files as text columns, for both the SDK and the export package."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from ..inputs.parsing import normalize_category, normalize_text
from .cells import MAX_CELLS, UNUSABLE_CELL, CellParseError
from .decimals import DecimalNormalizer, has_only_decimal_points
from .exports import convert_export
from .formats import RecordSource, list_record_sources
from .header import deduplicate_names, find_header, group_column_indexes
from .odk import SurveyColumnMapper
from .options import ReadOptions
from .raw_chunks import RawChunkReader
from .table import TextTable
from .text import FilePath, make_read_error

_PACKED_BLOCKS = 32
_MAX_INTERNED_CELLS = 100_000


class TableReader:
    """Read a table in chunks, in constant memory. `requested_columns` helps locate the header.

    Columns with duplicate names are numbered, as `note (1)` and `note (2)`. If the name is
    requested they are merged, and a row in which they differ is a parse error. `verbatim_columns`
    are also requested, but their decimal separators are not normalized. `source` replaces the
    file's rows, and `path` then only names them in messages.
    """

    def __init__(
        self,
        path: FilePath,
        requested_columns: Collection[str] = (),
        encoding: str | None = None,
        verbatim_columns: Collection[str] = (),
        options: ReadOptions | None = None,
        source: RecordSource | None = None,
    ) -> None:
        options = options or ReadOptions()
        self._path = path
        self._requested_names = {
            normalize_text(name) for name in (*requested_columns, *verbatim_columns)
        }
        self._verbatim_names = set(map(normalize_text, verbatim_columns)) - set(
            map(normalize_text, requested_columns)
        )
        sources = (
            [source]
            if source
            else list_record_sources(path, encoding, self._requested_names, options)
        )
        predictor_names = self._requested_names - self._verbatim_names
        self._header = find_header(path, sources, self._requested_names)
        self._raw_reader = RawChunkReader(self._header)
        self.repeated_header_lines = self._raw_reader.repeated_header_lines
        if converted_source := convert_export(
            path, self._raw_reader, self._requested_names, options, predictor_names
        ):
            self._header = find_header(path, [converted_source], self._requested_names)
            self._raw_reader = RawChunkReader(self._header)
        self.metadata = self._header.source.metadata
        indexes_by_name = group_column_indexes(self._header.cells)
        self._survey = SurveyColumnMapper(
            path, indexes_by_name, requested_columns, verbatim_columns, self._iter_column_cells
        )
        matched_names = {
            name for name in indexes_by_name if normalize_text(name) in self._requested_names
        }
        required_names = matched_names | self._survey.required_columns
        self._column_indexes = deduplicate_names(indexes_by_name, required_names)
        self._duplicate_columns = [
            (name, duplicate_index)
            for name in sorted(required_names)
            for duplicate_index in indexes_by_name[name][1:]
        ]
        replaced_names = self._survey.renamed_columns - matched_names
        self.column_names = [
            name
            for name in (*self._column_indexes, *self._survey.sources)
            if name not in replaced_names
        ]

    def _is_column_requested(self, column_name: str) -> bool:
        return not self._requested_names or normalize_text(column_name) in self._requested_names

    def _iter_column_cells(self, column_name: str) -> Iterator[str]:
        return (cell for table in self._iter_source_chunks() for cell in table.columns[column_name])

    def _iter_source_chunks(self, is_packed: bool = False) -> Iterator[TextTable]:
        """Yield chunks with the columns of the file itself, before survey columns are derived."""
        for line_numbers, columns_by_index, parse_errors in self._raw_reader.iter_chunks(
            _PACKED_BLOCKS if is_packed else 1
        ):
            columns = {
                name: columns_by_index[index] for name, index in self._column_indexes.items()
            }
            columns = (
                columns if is_packed else {name: list(cells) for name, cells in columns.items()}
            )
            for name, duplicate_index in self._duplicate_columns:
                for line_number, cell, duplicate_cell in zip(
                    line_numbers, columns[name], columns_by_index[duplicate_index], strict=True
                ):
                    if cell != duplicate_cell and normalize_category(cell) != normalize_category(
                        duplicate_cell
                    ):
                        location = (
                            f"columns {self._column_indexes[name] + 1} and {duplicate_index + 1}"
                        )
                        parse_errors[line_number] = (
                            f"differs in {location}, which are both named {name!r}"
                        )
            yield TextTable(columns, list(line_numbers), parse_errors)

    def _iter_derived_chunks(self, is_packed: bool = False) -> Iterator[TextTable]:
        for table in self._iter_source_chunks(is_packed):
            self._survey.derive_columns(table)
            if self._header.source.sheet or self._header.source.is_typed:
                self._reject_unusable_cells(table)
            columns = {name: table.columns[name] for name in self.column_names}
            yield TextTable(columns, table.line_numbers, table.parse_errors)

    def _reject_unusable_cells(self, table: TextTable) -> None:
        for name, cells in table.columns.items():
            if name in self._survey.required_columns or self._is_column_requested(name):
                for line_number, cell in zip(table.line_numbers, cells, strict=True):
                    if cell.startswith(UNUSABLE_CELL):
                        cause = cell.removeprefix(UNUSABLE_CELL)
                        table.parse_errors.setdefault(
                            line_number, CellParseError(f"has no value for {name!r}: {cause}")
                        )

    def iter_chunks(self, is_packed: bool = False) -> Iterator[TextTable]:
        """Yield the table in chunks, with ambiguous decimal separators normalized.

        If `is_packed`, a chunk may span up to `_PACKED_BLOCKS` blocks, and its columns may be
        sequences other than lists.
        """
        row_count = 0
        normalizer = DecimalNormalizer(self._iter_derived_chunks)
        names_to_normalize = [
            name for name in self.column_names if normalize_text(name) not in self._verbatim_names
        ]
        source = self._header.source
        if (
            names_to_normalize
            and source.iter_blocks
            and has_only_decimal_points(source.iter_blocks(), source.separator)
        ):
            names_to_normalize = []
        for table in self._iter_derived_chunks(is_packed and not names_to_normalize):
            for name in names_to_normalize:
                parse_errors = normalizer.normalize_column(
                    name, table.columns[name], table.line_numbers
                )
                if parse_errors and self._is_column_requested(name):
                    table.parse_errors.update(parse_errors)
            row_count += len(table.line_numbers)
            yield table
        if not row_count:
            raise make_read_error(self._path, "it has no rows below a header")

    def iter_valid_chunks(self) -> Iterator[TextTable]:
        """Yield chunks as `iter_chunks` does, but raise InputError at the first parse error."""
        for table in self.iter_chunks():
            for line_number, parse_error in sorted(table.parse_errors.items()):
                raise make_read_error(self._path, f"line {line_number} {parse_error}")
            yield table

    def read_all_rows(self) -> TextTable:
        """Read the whole table into one `TextTable`; raise InputError for an unparsable row."""
        result = TextTable({name: [] for name in self.column_names}, [])
        interned_cells: dict[str, str] = {}
        for table in self.iter_valid_chunks():
            result.line_numbers.extend(table.line_numbers)
            if len(result.line_numbers) * len(self.column_names) > MAX_CELLS:
                raise make_read_error(self._path, f"it has more than {MAX_CELLS:,} cells")
            # Intern equal cells, which accounts for most of the memory saved on a large table.
            if len(interned_cells) > _MAX_INTERNED_CELLS:
                interned_cells.clear()
            for name, cells in table.columns.items():
                result.columns[name] += map(interned_cells.setdefault, cells, cells)
        return result


def read_table(
    path: FilePath, requested_columns: Collection[str] = (), encoding: str | None = None
) -> TextTable:
    """Read all of `path` into one `TextTable`; raise InputError for an unparsable row."""
    return TableReader(path, requested_columns, encoding).read_all_rows()
