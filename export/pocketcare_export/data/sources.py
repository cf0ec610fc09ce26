"""Read a file or a DataFrame as raw columns."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress, count
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from pocketcare.errors import format_suggestion
from pocketcare.inputs import (
    MISSING_TOKENS,
    find_duplicate_keys,
    match_keys,
    normalize_category,
    normalize_text,
    split_pairs,
)
from pocketcare.tabular import (
    FileMetadata,
    FilePath,
    ReadOptions,
    RecordSource,
    TableReader,
    format_cells,
    is_convertible,
)

from ..errors import DataError, reraise_as

type Data = FilePath | pd.DataFrame


@dataclass(frozen=True)
class RawTable:
    """A table's raw columns, with the row label and row names used in error messages."""

    columns: dict[str, Any]
    row_label: str
    row_names: Sequence[object]
    metadata: FileMetadata = field(default_factory=FileMetadata)

    def find_repeated_person_column(self) -> str | None:
        """Return the column that the file's format defines as the person, if an id repeats in it."""
        ids = list(filter(None, self.columns.get(self.metadata.person_column or "", ())))
        return self.metadata.person_column if len(set(ids)) < len(ids) else None

    def format_location(self, row_index: int) -> str:
        return f"{self.row_label} {self.row_names[row_index]}"

    def select_rows(self, row_mask: np.ndarray) -> RawTable:
        """Return the rows where `row_mask` is True, preserving their row names."""

        def filter_column(column: Any) -> Any:
            return (
                column[row_mask]
                if hasattr(column, "dtype")
                else list(compress(column, row_mask.tolist()))
            )

        columns = {name: filter_column(column) for name, column in self.columns.items()}
        return replace(self, columns=columns, row_names=filter_column(self.row_names))

    def select_columns(self, column_names: Collection[str]) -> RawTable:
        selected_columns = {
            name: column for name, column in self.columns.items() if name in column_names
        }
        return replace(self, columns=selected_columns)


@reraise_as(DataError)
def read_raw_table(
    table_source: Data | RawTable,
    required_names: Sequence[str],
    keep_other_columns: bool = False,
    encoding: str | None = None,
    optional_names: Sequence[str] = (),
    outcome_names: Collection[str] = (),
    options: ReadOptions | None = None,
) -> RawTable:
    """Read `table_source`, renaming matched columns to `required_names` and `optional_names`.

    As on the device, columns whose names differ only in case must have equal values. For
    `outcome_names`, which the device never reads, an exact name match takes precedence. Without
    `options`, a longitudinal export is not joined.
    """
    requested_names = [*required_names, *optional_names]
    pair_fields = options.pair_fields if options else ()
    source_names = [*requested_names, *(str(pair_field.pair) for pair_field in pair_fields)]
    if isinstance(table_source, RawTable):
        raw_table = table_source
    elif isinstance(table_source, pd.DataFrame) and (source := convert_dataframe(table_source)):
        reader = TableReader("the DataFrame", source_names, options=options, source=source)
        table = reader.read_all_rows()
        row_names = table_source.index[np.array(table.line_numbers) - 1]
        raw_table = RawTable(dict(table.columns), "row", row_names, reader.metadata)
    elif isinstance(table_source, pd.DataFrame):
        raw_table = _read_dataframe(table_source, source_names)
    elif isinstance(table_source, str | PathLike):
        reader = TableReader(table_source, source_names, encoding, options=options)
        table = reader.read_all_rows()
        raw_table = RawTable(dict(table.columns), "line", table.line_numbers, reader.metadata)
    else:
        raise DataError(f"data must be a path or a DataFrame, not {type(table_source).__name__}")
    columns = split_pairs(raw_table.columns, pair_fields, has_columns=True)
    raw_table = replace(raw_table, columns=dict(columns))
    keys = match_keys(raw_table.columns, requested_names)[0]
    duplicate_keys = find_duplicate_keys(raw_table.columns, keys)
    distinct_keys = {
        key for key, name in duplicate_keys.items() if name in outcome_names and keys[name] == name
    }
    for key, name in (
        duplicate for duplicate in duplicate_keys.items() if duplicate[0] not in distinct_keys
    ):
        conflict_message = f"the columns {keys[name]!r} and {key!r} both stand for {name}"
        _require_equal_columns(
            raw_table, raw_table.columns[keys[name]], raw_table.columns[key], conflict_message
        )
    header = [key for key in raw_table.columns if key not in duplicate_keys]
    names_by_key = {
        key: name for name, key in (keys | find_columns(header, required_names)).items()
    }
    kept_keys = (
        key
        for key in (*header, *sorted(distinct_keys))
        if keep_other_columns or key in names_by_key
    )
    return replace(
        raw_table, columns={names_by_key.get(key, key): raw_table.columns[key] for key in kept_keys}
    )


def convert_dataframe(dataframe: pd.DataFrame) -> RecordSource | None:
    """Return `dataframe` as rows of text if it holds a DHIS2, REDCap or Moodle export, or None."""
    header = list(map(str, dataframe.columns))
    if not is_convertible(header):
        return None
    # pandas reads a column of integers with blanks as floats.
    values = dataframe.convert_dtypes().astype(object).where(dataframe.notna(), None)
    rows = list(map(format_cells, values.itertuples(index=False, name=None)))
    return RecordSource(lambda: chain([(0, header)], zip(count(1), rows)), is_typed=True)


def _read_dataframe(dataframe: pd.DataFrame, requested_names: Sequence[str]) -> RawTable:
    raw_table = RawTable({}, "row", dataframe.index)
    normalized_names = set(map(normalize_text, requested_names))
    for label, column in dataframe.items():
        existing_column = raw_table.columns.setdefault(name := str(label), column)
        if existing_column is not column and normalize_text(name) in normalized_names:
            _require_equal_columns(
                raw_table, existing_column, column, f"two columns are named {name!r}"
            )
    return raw_table


def _require_equal_columns(
    raw_table: RawTable, first_column: Any, second_column: Any, conflict_message: str
) -> None:
    def normalize_cell(cell: object) -> str:
        return "" if (key := normalize_category(cell)) in MISSING_TOKENS else key

    for row_index, (first_cell, second_cell) in enumerate(
        zip(first_column, second_column, strict=True)
    ):
        if str(first_cell) != str(second_cell) and normalize_cell(first_cell) != normalize_cell(
            second_cell
        ):
            raise DataError(
                f"{conflict_message}, and differ on {raw_table.format_location(row_index)}; keep one"
            )


def find_columns(header: Collection[str], required_names: Sequence[str]) -> dict[str, str]:
    """Map each of `required_names` to its name in `header`, or raise `DataError`."""
    keys, problems = match_keys(header, required_names)
    missing_column_errors = [
        f"the table has no column {name!r}: {format_suggestion(name, header)}"
        for name in required_names
        if name not in keys
    ]
    for key, name in find_duplicate_keys(header, keys).items():
        raise DataError(f"the columns {keys[name]!r} and {key!r} both stand for {name}; keep one")
    if missing_column_errors or problems:
        raise DataError(
            "\n".join(missing_column_errors or [problem.message for problem in problems])
        )
    return keys
