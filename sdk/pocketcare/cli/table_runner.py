"""Run a command on each row of a table file and print the results."""

from __future__ import annotations

import argparse
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ..errors import InputError, Problem, format_suggestion, make_input_error
from ..inputs.keys import find_duplicate_keys, match_keys
from ..inputs.pairs import find_pair_keys
from ..inputs.rows import Row, RowEncoder, check_columns
from ..model import Model
from ..utils.serialization import sanitize_text
from . import output

if TYPE_CHECKING:
    from ..tabular.options import ReadOptions
    from ..tabular.reader import TextTable
    from .batches import BatchResults

EXIT_BAD_INPUT = 2
# With fewer rows, batching saves less time than its imports take.
_MIN_BATCH_ROWS = 1000
_BATCH_CELL_COUNT = 100_000

RowHandler = Callable[[Row], Any]
# Takes a dict of columns of raw input values.
BatchHandler = Callable[[dict[str, Any]], "BatchResults"]


def process_table(
    args: argparse.Namespace,
    model: Model,
    handle_row: RowHandler,
    layout: output.Layout,
    handle_batch: BatchHandler | None = None,
) -> int:
    """Print a result for each row of `args.file`, and return the exit status.

    An invalid row is reported at its position in the output and makes the status nonzero.
    """
    from ..tabular.reader import TableReader

    if args.column:
        raise make_input_error("argument", "--column is for a log, which needs --as-of DATE")
    field_names = [field.name for field in model.inputs]
    field_names += dict.fromkeys(field.pair for field in model.inputs if field.pair)
    passthrough_names = list(dict.fromkeys(args.keep))
    table_reader = TableReader(
        args.file, field_names, args.encoding, passthrough_names, _get_read_options(args, model)
    )
    processor = _RowProcessor(
        args,
        model,
        table_reader.column_names,
        handle_row,
        output.ResultWriter(args.format, layout, passthrough_names),
    )
    # Duplicate columns for one field may conflict in some rows, and only those rows are rejected.
    if handle_batch is None or not processor.columns_by_key.keys() <= set(field_names):
        for table in table_reader.iter_chunks():
            processor.write_rows(table)
        return processor.exit_status
    batch_size = max(_MIN_BATCH_ROWS, _BATCH_CELL_COUNT // len(field_names))
    for table in _merge_chunks(
        table_reader.iter_chunks(is_packed=True),
        {*processor.columns_by_key.values(), *processor.passthrough_columns},
        batch_size,
    ):
        if processor.writer.result_count + len(table.line_numbers) < _MIN_BATCH_ROWS:
            processor.write_rows(table)
        else:
            processor.write_batch(table, handle_batch)
    return processor.exit_status


def add_join_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that replace a bundle's `[join]` table to `parser`."""
    for name, help_text in (
        (
            "predictor",
            "in a longitudinal export, an event with predictors; give them in time order",
        ),
        ("assessment", "a predictor event at which to predict; the default is the last"),
    ):
        parser.add_argument(
            f"--{name}-event",
            dest=f"{name}_events",
            action="append",
            metavar="NAME",
            help=help_text,
        )
    parser.add_argument("--instance", choices=("first", "last"), help="of a repeating event")


def _get_read_options(args: argparse.Namespace, model: Model) -> ReadOptions:
    from ..tabular.options import ColumnDeclaration, EventJoin, JoinRequest, ReadOptions

    declarations = {field.name: ColumnDeclaration.from_field(field) for field in model.inputs}
    # Options that name other events leave none of the bundle's.
    keys: dict[str, Any] = (
        {} if args.predictor_events else {**model._bundle.manifest.get("join", {})}
    )
    keys |= {key: value for key in EventJoin._fields if (value := getattr(args, key, None))}
    predictor_events = keys.get("predictor_events", ())
    if keys and not (
        predictor_events and set(keys.get("assessment_events", ())) <= set(predictor_events)
    ):
        raise make_input_error("argument", "give each assessment event with --predictor-event too")
    return ReadOptions(declarations, JoinRequest(EventJoin(**keys) if keys else None))


class _RowProcessor:
    """Print the results for a file's chunks. `columns_by_key` maps each row key to its column."""

    def __init__(
        self,
        args: argparse.Namespace,
        model: Model,
        header: Sequence[str],
        handle_row: RowHandler,
        writer: output.ResultWriter,
    ) -> None:
        self._file = args.file
        self._handle_row = handle_row
        self.writer = writer
        self.columns_by_key, self._missing_inputs = _map_input_columns(args, model, header)
        self.passthrough_columns = [
            _find_passthrough_column(name, header) for name in writer.passthrough_names
        ]
        self._has_danger_signs = bool(model._assessor.rules.danger_sign_inputs)
        self._model = model
        self._language = args.language
        self.exit_status = 0

    def write_rows(self, table: TextTable) -> None:
        for row_index, line_number in enumerate(table.line_numbers):
            self.writer.write_result(
                self._process_row(table, row_index),
                line_number,
                self._get_passthrough_cells(table, row_index),
            )

    def write_batch(self, table: TextTable, handle_batch: BatchHandler) -> None:
        """Process `table` as a batch. Rerun each rejected row alone, so that its error is identical."""
        import numpy as np

        writer = self.writer
        row_count = len(table.line_numbers)
        columns: dict[str, Any] = {
            key: table.columns[name] for key, name in self.columns_by_key.items()
        }
        results = handle_batch(
            columns | dict.fromkeys(self._missing_inputs, np.full(row_count, np.nan))
        )
        predictions = results.predictions
        row_numbers = range(writer.result_count + 1, writer.result_count + 1 + row_count)
        rejected_indexes = set(np.flatnonzero(np.isnan(predictions.risk)).tolist())
        rejected_indexes |= {
            bisect_left(table.line_numbers, line_number) for line_number in table.parse_errors
        }
        passthrough_cells = [list(table.columns[name]) for name in self.passthrough_columns]
        texts = results.format_rows(
            writer, output.RowMetadata(row_numbers, table.line_numbers, passthrough_cells)
        )
        individual_indexes = (
            sorted({*rejected_indexes, *predictions.warnings, *predictions.dangers})
            if texts
            else range(row_count)
        )
        texts = texts or [""] * row_count
        for row_index in individual_indexes:
            result = (
                self._process_row(table, row_index)
                if row_index in rejected_indexes
                else results.get_result(row_index)
            )
            texts[row_index] = writer.format_result(
                result,
                row_numbers[row_index],
                table.line_numbers[row_index],
                self._get_passthrough_cells(table, row_index),
            )
        writer.write_formatted_results(texts)

    def _get_passthrough_cells(self, table: TextTable, row_index: int) -> list[str]:
        return [table.columns[name][row_index] for name in self.passthrough_columns]

    def _process_row(self, table: TextTable, row_index: int) -> Any:
        line_number = table.line_numbers[row_index]
        try:
            answers = {
                key: table.columns[name][row_index] for key, name in self.columns_by_key.items()
            }
            if parse_error := table.parse_errors.get(line_number):
                raise self._make_row_error(parse_error, answers)
            return self._handle_row({**answers, **self._missing_inputs})
        except InputError as error:
            if error.problems[0].code == "argument":
                raise
            print(sanitize_text(f"{self._file}, line {line_number}: {error}"), file=sys.stderr)
            self.exit_status = EXIT_BAD_INPUT
            return error

    def _make_row_error(self, parse_error: str, answers: dict[str, Any]) -> InputError:
        from ..tabular.cells import CellParseError

        if isinstance(parse_error, CellParseError):
            problem = Problem(None, "unreadable_row", f"this row {parse_error}")
            return InputError(
                [problem], dangers=self._model.dangers(answers, language=self._language)
            )
        suffix = "; its danger signs were not checked" if self._has_danger_signs else ""
        return make_input_error("unreadable_row", f"this row {parse_error}{suffix}")


def _merge_chunks(
    chunks: Iterable[TextTable], column_names: set[str], batch_size: int
) -> Iterator[TextTable]:
    """Merge short `chunks` into batches of about `batch_size` rows, with only `column_names`.

    A chunk of at least `_MIN_BATCH_ROWS` rows is yielded unchanged.
    """
    from ..tabular.reader import TextTable

    batch = None
    for table in chunks:
        if len(table.line_numbers) >= _MIN_BATCH_ROWS:
            yield from filter(None, (batch, table))
            batch = None
            continue
        batch = batch or TextTable({name: [] for name in column_names}, [])
        batch.line_numbers.extend(table.line_numbers)
        batch.parse_errors.update(table.parse_errors)
        for name, cells in batch.columns.items():
            cells += table.columns[name]
        if len(batch.line_numbers) >= batch_size:
            yield batch
            batch = None
    if batch:
        yield batch


def _map_input_columns(
    args: argparse.Namespace, model: Model, header: Sequence[str]
) -> tuple[dict[str, str], dict[str, None]]:
    """Return the column of `header` for each row key, and None for each field without a column."""
    encoder = RowEncoder(model.fields, max_blanks=0)
    keys, problems = match_keys(header, encoder.column_indexes)
    if model.takes_events and not keys:
        message = "a churn model's table holds features, not events: for a log, add --as-of DATE"
        raise make_input_error("not_rows", message)
    pair_fields = [field for field in model.inputs if field.pair]
    pair_keys = find_pair_keys(header, pair_fields)
    answered_names = {*keys, *pair_keys}
    problems = [problem for problem in problems if problem.field not in pair_keys]
    if problems := check_columns(
        model.fields, answered_names, problems, encoder.resolve_field_names(args.blank)
    ):
        cli_problems = (
            problem._replace(message=problem.message.replace("in `blank`", "with --blank"))
            for problem in problems
        )
        raise InputError(cli_problems, args.file)
    missing_inputs = {name: None for name in encoder.column_indexes if name not in answered_names}
    # Pass duplicate columns to the model, which rejects any row in which they conflict.
    duplicates = find_duplicate_keys(header, keys)
    keys = {key if name in duplicates.values() else name: key for name, key in keys.items()}
    keys |= {
        str(field.pair): pair_keys[field.name] for field in pair_fields if field.name in pair_keys
    }
    return keys | {key: key for key in duplicates}, missing_inputs


def _find_passthrough_column(column_name: str, header: Sequence[str]) -> str:
    matches, _ = match_keys(header, [column_name])
    if column_name not in matches:
        raise make_input_error(
            "argument",
            f"there is no column {column_name!r} to keep: {format_suggestion(column_name, header)}",
        )
    return str(matches[column_name])
