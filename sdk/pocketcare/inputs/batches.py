"""Encode a batch of raw rows column by column, or row by row, with a `RowEncoder`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import InputError, make_input_error
from .fields import FieldEncoder
from .keys import match_keys
from .pairs import split_pairs
from .protocols import DictionaryEncodedColumn
from .rows import Row, RowEncoder, check_columns

Rows = Iterable[Row] | Mapping[str, Any]


def encode_column(
    encoder: FieldEncoder, column_values: Any, target: np.ndarray | None = None
) -> np.ndarray:
    """Encode each item of `column_values` with `encoder`, giving `REJECTED` for an invalid one.

    The result is written to `target`, if that is set.
    """
    target = np.empty(len(column_values)) if target is None else target
    if isinstance(column_values, DictionaryEncodedColumn):
        texts, indexes = column_values.factorize_values()
        return encode_column(encoder, texts).take(indexes, out=target)
    if not hasattr(column_values, "dtype"):
        encoder.encode_values(tuple(column_values), target)
        return target
    if isinstance(column_values, np.ndarray) and hasattr(column_values, "mask"):
        encode_column(encoder, np.asarray(column_values), target)
        target[np.ma.getmaskarray(column_values)] = encoder.blank_value
        return target
    item_type = getattr(column_values.dtype, "type", None)
    if item_type is str and getattr(column_values.dtype, "storage", None) == "pyarrow":
        # Converting pandas' Arrow strings to numpy would create a Python object for each cell.
        indexes, texts = column_values.factorize()
        return encode_column(encoder, [*texts, None]).take(indexes, out=target)
    # pandas widens a sparse float32 column that has blanks, unless its type is requested.
    values = np.asarray(column_values)
    if item_type in (np.float16, np.float32) and values.dtype == np.float64:
        values = values.astype(item_type)
    is_numeric = values.dtype.kind in "iu" or values.dtype == np.float64
    if values.dtype == object:
        encoder.encode_values(np.ascontiguousarray(values), target)
    elif is_numeric and not encoder.parses_numbers:
        encoder.encode_values(np.require(values, float, ["C", "A"]), target)
    elif is_numeric or values.dtype == bool:
        unique_values = np.unique(values)
        codes = encode_column(encoder, unique_values.tolist())
        codes.take(unique_values.searchsorted(values), out=target)
    elif values.dtype.kind == "M" and encoder.field.type == "date":
        # A list has date objects, which unlike text are always Gregorian.
        encoder.encode_values(tuple(values.astype("datetime64[D]").tolist()), target)
    else:
        # Convert through str so that float32 26.3 stays 26.3, as it does in a single row.
        values = values.astype(str) if values.dtype.kind in "fM" else values
        encoder.encode_values(tuple(values.tolist()), target)
    return target


class EncodedBatch:
    """A matrix of encoded rows, with the validation errors of rejected rows.

    `x` has missing values imputed with fallbacks; `unimputed_rows` keeps them as NaN. Each row in
    `rejected_mask` has an entry in `errors` and a valid placeholder in both matrices.
    `blank_fields` names the fields whose columns are known to be absent.
    """

    def __init__(self, encoder: RowEncoder, rows: Rows, blank_fields: Collection[str] = ()) -> None:
        self._encoder = encoder
        self._rows: list[Row] = []
        self._columns: dict[str, Any] = {}
        absent_fields = encoder.resolve_field_names(blank_fields)
        if hasattr(rows, "keys"):
            self.unimputed_rows, self.rejected_mask = self._encode_columns(rows, absent_fields)
        elif isinstance(rows, Iterable) and not isinstance(rows, str):
            self._rows = list(rows)
            if absent_fields:
                # A tick box that nobody was asked is not the value that its blank stands for.
                tick_boxes = {field.name for field in encoder.fields if field.blank is not None}
                column_names = encoder.list_columns(absent_fields - tick_boxes)
                self._rows = [_add_blank_keys(row, column_names) for row in self._rows]
            self.unimputed_rows, self.rejected_mask = encoder.encode_rows(self._rows)
        else:
            raise make_input_error(
                "not_rows", "rows are a list of dicts, a dict of columns or a DataFrame"
            )
        if self.rejected_mask.any():
            self.copy_raw_rows(self.rejected_mask)
            self.unimputed_rows[self.rejected_mask] = encoder.make_placeholder_row()

    @cached_property
    def x(self) -> np.ndarray:
        if all(field.fallback is None or not field.optional for field in self._encoder.inputs):
            return self.unimputed_rows
        return self._encoder.impute_rows(self.unimputed_rows)

    def copy_raw_rows(self, row_mask: np.ndarray) -> None:
        """Copy the input in `row_mask`: errors are formatted lazily, and the caller may mutate it."""
        self._columns = {name: copy(column) for name, column in self._columns.items()}
        for index in np.flatnonzero(row_mask).tolist() if self._rows else ():
            self._rows[index] = copy(self._rows[index])

    def get_raw_row(self, index: int) -> Row:
        """Return the unencoded input row at `index`."""
        return (
            self._rows[index]
            if self._rows
            else {name: column[index] for name, column in self._column_sequences.items()}
        )

    @cached_property
    def errors(self) -> dict[int, InputError]:
        """Return the error of each rejected row, by row index.

        Errors come lazily from the row encoder, so batch and single-row messages are identical.
        """
        errors = {}
        for index in np.flatnonzero(self.rejected_mask).tolist():
            try:
                self._encoder.encode_row(self.get_raw_row(index))
            except InputError as error:
                errors[index] = InputError(error.problems, f"row {index}")
        return errors

    @cached_property
    def _column_sequences(self) -> dict[str, Sequence[Any]]:
        return {
            name: column_values if isinstance(column_values, Sequence) else list(column_values)
            for name, column_values in self._columns.items()
        }

    def _encode_columns(
        self, table: Any, absent_fields: Collection[str]
    ) -> tuple[np.ndarray, np.ndarray]:
        encoder = self._encoder
        table = split_pairs(table, [f for f in encoder.inputs if f.pair], has_columns=True)
        keys, problems = encoder.resolve_keys(table)
        raw_columns = self._columns = {name: table[key] for name, key in keys.items()}
        row_count = _get_row_count(raw_columns or {key: table[key] for key in table})
        if problems := check_columns(encoder.fields, keys, problems, absent_fields):
            raise InputError(problems)
        x = np.empty((len(encoder.inputs), row_count))
        is_complete = np.ones(row_count, bool)
        for column, field_encoder in zip(x, encoder.field_encoders, strict=True):
            if (name := field_encoder.field.name) in raw_columns:
                encode_column(field_encoder, raw_columns[name], column)
            else:
                column[:] = np.nan
            is_complete &= np.isfinite(column)
        encoder.derive_columns(x)
        rejected_mask = ~is_complete
        rejected_mask[~is_complete] = encoder.find_invalid_rows(x.T[~is_complete])
        return x.T, rejected_mask


def _add_blank_keys(row: Row, column_names: list[str]) -> Row:
    """Return `row` with None under each of `column_names` that it lacks."""
    if not hasattr(row, "keys"):
        return row
    matched_keys, _ = match_keys(row.keys(), column_names)
    return {**row, **{name: None for name in column_names if name not in matched_keys}}


def _get_row_count(columns: Mapping[str, Any]) -> int:
    for name, column_values in columns.items():
        is_column = hasattr(column_values, "__len__") and getattr(column_values, "ndim", 1) == 1
        if not is_column or isinstance(column_values, str | Mapping):
            raise make_input_error("not_rows", f"{name} must be one column of answers", name)
    lengths = {len(column_values) for column_values in columns.values()}
    if len(lengths) > 1:
        raise make_input_error("not_rows", f"the columns differ in length: {sorted(lengths)}")
    return max(lengths, default=0)
