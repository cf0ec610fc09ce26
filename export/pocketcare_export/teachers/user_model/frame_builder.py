"""Decode encoded rows to the DataFrame schema that a user model was fitted on."""

from collections import Counter
from math import isnan
from typing import Any

import numpy as np
import pandas as pd

from pocketcare import Field
from pocketcare.inputs import CategoryIndex

from .categories import CategoryVocabulary
from .columns import ColumnMapping
from .user_table import UserTable, create_typed_series, parse_cells_with_pandas

_MAX_SAFE_INTEGER = 2**31


class FrameBuilder:
    """Build DataFrames with the column labels, category values and dtypes that the model expects."""

    def __init__(
        self,
        input_fields: tuple[Field, ...],
        column_mapping: ColumnMapping,
        table: UserTable | None,
    ) -> None:
        index_by_name = {
            field.name: column_index for column_index, field in enumerate(input_fields)
        }
        self.column_indexes = {label: index_by_name[name] for name, label in column_mapping.items()}
        self._inputs = input_fields
        self._dtypes = dict(table.frame.dtypes) if table else {}
        self._vocabularies = table.vocabularies if table else {}
        self._category_values = {
            label: _find_category_values(input_fields[column_index], label, column_index, table)
            for label, column_index in self.column_indexes.items()
            if input_fields[column_index].values
        }

    def __call__(self, x: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(
            {
                label: self._decode_column(label, self._inputs[column_index], x[:, column_index])
                for label, column_index in self.column_indexes.items()
            }
        )

    def _decode_column(
        self, column_label: Any, field: Field, column_values: np.ndarray
    ) -> pd.Series:
        dtype = self._dtypes.get(column_label)
        vocabulary = self._vocabularies.get(column_label)
        if field.values:
            codes = np.nan_to_num(column_values, nan=-1).astype(int)
            return create_typed_series(
                self._category_values[column_label][codes], dtype, vocabulary
            )
        column_values = np.where(
            field.wraps & (column_values > 180), column_values - 360, column_values
        )
        if vocabulary:
            return create_typed_series(
                _map_to_categories(column_values, vocabulary), dtype, vocabulary
            )
        return pd.Series(column_values).astype(_select_numeric_dtype(dtype, column_values))


def _map_to_categories(numeric_values: np.ndarray, vocabulary: CategoryVocabulary) -> np.ndarray:
    unique_values, inverse_indexes = np.unique(numeric_values, return_inverse=True)
    return np.array(
        [vocabulary.resolve_value(value, value) for value in unique_values.tolist()], object
    )[inverse_indexes]


def _select_numeric_dtype(dtype: Any, column_values: np.ndarray) -> Any:
    """Return a type of the same kind as `dtype` if it can represent `column_values`, else float."""
    dtype_kind = getattr(dtype, "kind", "f")
    if dtype_kind == "b" and np.isin(column_values, (0, 1)).all():
        return bool
    if (
        dtype_kind in "iu"
        and (abs(column_values) < _MAX_SAFE_INTEGER).all()
        and (column_values % 1 == 0).all()
    ):
        return np.int64
    return np.float32 if dtype == np.float32 else float


def _find_category_values(
    field: Field, column_label: Any, column_index: int, table: UserTable | None
) -> np.ndarray:
    """Return the most frequent raw value in `table` for each category code of `field`.

    The last entry is the raw value that represents a missing value.
    """
    cells = [*field.values, np.nan]
    values = [*parse_cells_with_pandas(pd.DataFrame({"": field.values}))[""], np.nan]
    if table is None:
        return np.array(values, object)
    column = table.frame[column_label].to_numpy(object)
    codes = np.nan_to_num(table.x[:, column_index], nan=-1)
    if any(isinstance(value, str) for value in column):
        values = [
            parsed_value if pd.isna(parsed_value) else cell
            for cell, parsed_value in zip(cells, values, strict=True)
        ]
    if vocabulary := table.vocabularies.get(column_label):
        values = list(map(vocabulary.resolve_value, cells, values, strict=True))
    # The category that pooled ones map to is listed twice, and both entries resolve to one code.
    canonical_codes = [*map(CategoryIndex(field.values).find_code, field.values), -1]
    for code, canonical_code in enumerate(canonical_codes):
        if len(matches := column[codes == canonical_code]):
            # Distinct NaN objects would be counted separately.
            counts = Counter(np.nan if _is_nan(value) else value for value in matches)
            values[code] = counts.most_common(1)[0][0]
    return np.array(values, object)


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and isnan(value)
