"""Read CSV, JSON, Excel, Parquet, SPSS and Stata files as rows of text."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from .cells import UNUSABLE_CELL, format_cells, import_library, mark_gregorian_date
from .csv_parser import Record, parse_delimited_text
from .excel import Workbook
from .json_lines import JsonLinesReader
from .options import FileMetadata, ReadOptions
from .text import (
    FilePath,
    check_encoding,
    detect_encoding,
    make_read_error,
    read_blocks,
    read_lines,
)

_SEPARATORS = ",;\t|"


class RecordSource(NamedTuple):
    """One candidate parser for a file's non-empty rows: a separator, a sheet or a typed format.

    If `is_typed`, the first record has the column names. `iter_blocks` is set for delimited text.
    """

    iter_records: Callable[[], Iterator[Record]]
    sheet: str = ""
    is_typed: bool = False
    separator: str = ""
    iter_blocks: Callable[[], Iterator[str]] | None = None
    metadata: FileMetadata = FileMetadata()


def list_record_sources(
    path: FilePath,
    encoding: str | None,
    requested_names: Collection[str] = (),
    options: ReadOptions | None = None,
) -> list[RecordSource]:
    """Return the candidate sources for `path`. `requested_names` are normalized column names."""
    options = options or ReadOptions()
    if encoding is not None:
        check_encoding(encoding)
    suffix = Path(os.fspath(path).lower().removesuffix(".gz")).suffix
    if suffix == ".parquet":
        return [RecordSource(partial(_read_parquet_records, path, options), is_typed=True)]
    if suffix in (".sav", ".zsav", ".dta"):
        from .labelled import LabelledFile

        file = LabelledFile(path, suffix == ".dta", encoding, options.declarations)
        metadata = FileMetadata(column_labels=file.column_labels)
        return [RecordSource(file.read_records, is_typed=True, metadata=metadata)]
    if suffix == ".xlsx":
        workbook = Workbook(path)
        return [
            RecordSource(partial(workbook.read_records, sheet), sheet)
            for sheet in workbook.sheet_names
        ]
    encoding = encoding or detect_encoding(path)
    iter_lines = partial(read_lines, path, encoding)
    iter_blocks = partial(read_blocks, path, encoding)
    if suffix in (".jsonl", ".ndjson", ".json"):
        from . import xapi

        if statements := xapi.open_statements(path, encoding):
            return [RecordSource(statements.read_records, is_typed=True, metadata=xapi.METADATA)]
        reader = JsonLinesReader(path, iter_lines, requested_names, options.is_log)
        return [RecordSource(reader.read_records, is_typed=True)]
    return [
        RecordSource(
            partial(parse_delimited_text, iter_lines, separator),
            separator=separator,
            iter_blocks=iter_blocks,
        )
        for separator in _SEPARATORS
    ]


def escape_duckdb_path(path: FilePath) -> str:
    """Resolve `path` and escape the glob characters `*`, `?` and `[` for DuckDB."""
    return "".join(f"[{c}]" if c in "*?[" else c for c in str(Path(path).resolve()))


@contextmanager
def propagate_interrupt() -> Iterator[None]:
    """Convert DuckDB's interrupt error back to KeyboardInterrupt."""
    try:
        yield
    except Exception as error:
        causes = (error.__cause__, error.__context__)
        if any(isinstance(cause, KeyboardInterrupt) for cause in causes) or str(error).startswith(
            ("Query interrupted", "INTERRUPT Error")
        ):
            raise KeyboardInterrupt from None
        raise


def _read_parquet_records(path: FilePath, options: ReadOptions) -> Iterator[Record]:
    duckdb = import_library("duckdb", path)
    try:
        with propagate_interrupt(), duckdb.connect() as connection:
            table = connection.read_parquet(escape_duckdb_path(path))
            yield 0, table.columns
            # Cast through VARCHAR: widening float32 39.1 directly would give 39.099998.
            columns = (
                f"#{column_number}::VARCHAR::DOUBLE"
                if str(dtype) == "FLOAT"
                else f"#{column_number}"
                for column_number, dtype in enumerate(table.dtypes, 1)
            )
            query = f"SELECT {', '.join(columns)} FROM read_parquet(?)"
            result = connection.execute(query, [escape_duckdb_path(path)])
            rows = (row for batch in iter(partial(result.fetchmany, 2048), []) for row in batch)
            if any("BLOB" in str(dtype) for dtype in table.dtypes):
                rows = (_decode_binary_value(list(row)) for row in rows)
            if any(
                declaration.calendar != "gregorian" for declaration in options.declarations.values()
            ):
                rows = (list(map(mark_gregorian_date, row)) for row in rows)
            yield from zip(count(1), map(format_cells, rows))
    except duckdb.Error as error:
        raise make_read_error(path, str(error).splitlines()[0]) from None


def _decode_binary_value(value: Any) -> Any:
    """Decode the bytes in `value`: Impala and older Hive write strings with no UTF8 annotation."""
    if type(value) is list:
        return list(map(_decode_binary_value, value))
    try:
        return value.decode() if type(value) is bytes else value
    except UnicodeError:
        return f"{UNUSABLE_CELL}its bytes are not UTF-8 text"
