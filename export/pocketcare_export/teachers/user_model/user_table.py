"""Load the user's table both as pandas parses it and as the device encodes it."""

import io
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pocketcare import Field
from pocketcare.inputs import FieldEncoder, encode_column, match_keys

from ...data.sources import Data, RawTable
from .categories import CategoryVocabulary, extract_vocabularies, has_dtype_metadata
from .columns import ColumnMapping


@dataclass(frozen=True)
class UserTable:
    """The user's table as a DataFrame, `frame`, and as device-encoded rows, `x`.

    `frame` has the model's column labels and bypasses the device encoding. `is_parseable` marks
    rows whose numbers pandas can parse. `na_category_features` lists features with a category that
    pandas parses as NA, where the model does not record whether it was fitted on the text or on NA.
    """

    frame: pd.DataFrame
    x: np.ndarray
    vocabularies: dict[Any, CategoryVocabulary]
    is_parseable: np.ndarray
    na_category_features: list[str]
    raw_table: RawTable


def read_user_table(
    data_source: Data,
    raw_table: RawTable,
    input_fields: tuple[Field, ...],
    column_mapping: ColumnMapping,
    model: Any,
) -> UserTable:
    x = np.column_stack(
        [
            encode_column(FieldEncoder(field), raw_table.columns[field.name])
            for field in input_fields
        ]
    )
    frame = _load_table_with_pandas(data_source, raw_table, list(column_mapping)).set_axis(
        list(column_mapping.values()), axis=1
    )
    vocabularies = extract_vocabularies(model, frame)
    is_parseable = np.ones(len(x), bool)
    na_category_features = []
    for field, codes in zip(input_fields, x.T, strict=True):
        if field.name not in column_mapping:
            continue
        label = column_mapping[field.name]
        column = frame[label]
        if isinstance(column.dtype, pd.CategoricalDtype) and has_dtype_metadata(model):
            column = column.astype(object).infer_objects()
        if label in vocabularies:
            column = _resolve_categories(
                raw_table.columns[field.name], column, codes, vocabularies[label]
            )
        elif not field.values:
            if pd.api.types.is_string_dtype(column.dtype):
                column = pd.to_numeric(column, errors="coerce")
            is_parseable &= column.notna().to_numpy() | np.isnan(codes)
        elif (column.isna().to_numpy() & np.isfinite(codes)).any():
            na_category_features.append(field.name)
        frame[label] = column
    return UserTable(frame, x, vocabularies, is_parseable, na_category_features, raw_table)


def _load_table_with_pandas(
    data_source: Data, raw_table: RawTable, column_names: list[str]
) -> pd.DataFrame:
    """Load `column_names` from `data_source` with pandas, with one row per row of `raw_table`."""
    table = (
        data_source
        if isinstance(data_source, pd.DataFrame)
        else _read_table_file(Path(data_source))
    )
    keys = match_keys(table.columns, column_names)[0]
    # A joined export can have as many rows as its file, with other cells.
    has_same_rows = len(table) == len(raw_table.row_names) and not raw_table.metadata.event_names
    if len(keys) == len(column_names) and has_same_rows:
        return table[[keys[name] for name in column_names]].reset_index(drop=True)
    # pandas cannot parse this file with default options, so use the cells of `raw_table`.
    cells = pd.DataFrame({name: raw_table.columns[name] for name in column_names}).reset_index(
        drop=True
    )
    return cells if isinstance(data_source, pd.DataFrame) else parse_cells_with_pandas(cells)


def _read_table_file(path: Path) -> pd.DataFrame:
    with suppress(ValueError, ImportError), warnings.catch_warnings(action="ignore"):
        if path.suffix.lower() == ".parquet":
            return pd.read_parquet(path)
        if path.suffix.lower() == ".xlsx":
            return pd.read_excel(path)
        return _read_csv(path)
    return pd.DataFrame()


def _read_csv(csv_source: Any) -> pd.DataFrame:
    return pd.read_csv(csv_source, low_memory=False)


def parse_cells_with_pandas(cells: pd.DataFrame) -> pd.DataFrame:
    """Apply the type inference of `pd.read_csv` to `cells` through a CSV round trip."""
    # Writing the index prevents an all-blank row from being skipped.
    return _read_csv(io.StringIO(cells.to_csv())).iloc[:, 1:].set_axis(cells.columns, axis=1)


def _resolve_categories(
    raw_cells: Any,
    parsed_column: pd.Series,
    encoded_values: np.ndarray,
    vocabulary: CategoryVocabulary,
) -> pd.Series:
    """Map `raw_cells` to the values in `vocabulary`.

    `vocabulary` determines how the column was parsed for training, such as all as text, or with
    `None` preserved.
    """
    raw_cells = np.asarray(raw_cells, object)
    parsed_values = parsed_column.to_numpy(object)
    # Include the type in the key, because an encoder distinguishes None from NaN.
    cell_codes = pd.factorize(np.array([f"{type(cell)}{cell}" for cell in raw_cells], object))[0]
    values = []
    for row_index in np.unique(cell_codes, return_index=True)[1]:
        value = vocabulary.resolve_value(raw_cells[row_index], parsed_values[row_index])
        is_sentinel = (
            np.isnan(encoded_values[row_index]) and vocabulary.values and not pd.isna(value)
        )
        values.append(np.nan if is_sentinel and not vocabulary.has_value(value) else value)
    return create_typed_series(
        np.array(values, object)[cell_codes], parsed_column.dtype, vocabulary
    )


def create_typed_series(
    column_values: np.ndarray, dtype: Any, vocabulary: CategoryVocabulary | None
) -> pd.Series:
    """Convert `column_values` to a Series of the dtype that `vocabulary` requires, else of `dtype`."""
    column = pd.Series(column_values, dtype=object)
    if vocabulary and vocabulary.is_native:
        dtype = pd.CategoricalDtype(vocabulary.values)
    elif vocabulary and not _is_compatible_categorical(dtype, vocabulary):
        dtype = None if vocabulary.values else object
    if isinstance(dtype, pd.CategoricalDtype):
        return column.where(column.isin(dtype.categories)).astype(dtype)
    if isinstance(dtype, pd.api.extensions.ExtensionDtype):
        return column.astype(dtype)
    return (
        column
        if (vocabulary and vocabulary.is_object) or dtype in (object,)
        else column.infer_objects()
    )


def _is_compatible_categorical(dtype: Any, vocabulary: CategoryVocabulary) -> bool:
    """Return whether `dtype` is categorical and contains every value of `vocabulary`.

    Such a dtype is preserved, because a refit may select columns by dtype.
    """
    if not isinstance(dtype, pd.CategoricalDtype):
        return False
    return bool(vocabulary.values) and set(vocabulary.values) <= set(dtype.categories)
