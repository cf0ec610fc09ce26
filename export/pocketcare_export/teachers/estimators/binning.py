"""Bin the inputs of the built-in tree models so that every threshold is k-anonymous."""

import numpy as np
from scipy.sparse import csr_array, vstack

from pocketcare import Field
from pocketcare.inputs import map_columns_to_fields

from ...data.cohort import Cohort
from ...data.columns import get_monotone_constraint, is_ordered
from ...data.rare_categories import RareCategoryMapping
from ...privacy import compute_anonymous_thresholds

_BIN_COUNT = 48
# From this many indicators in one field, sparse storage saves most of the memory.
_MIN_SPARSE_INDICATORS = 16
_CHUNK_ROWS = 256


class Binning:
    """Map numeric columns to bins between rounded quantiles, and categories to indicators.

    Missing values remain NaN. `field_indexes` and `monotone_constraints` have one entry per output
    column.
    """

    def __init__(self, cohort: Cohort) -> None:
        self._rare_category_mapping = RareCategoryMapping(cohort)
        self._edges = {}
        layout = []
        for column, (field, field_index) in enumerate(
            zip(cohort.inputs, map_columns_to_fields(cohort.fields), strict=True)
        ):
            if not field.values:
                self._edges[column] = compute_anonymous_thresholds(
                    field, cohort.x[:, column], cohort.person, _BIN_COUNT
                )
            width = (
                1
                if _is_single_column(field)
                else self._rare_category_mapping.count_categories(column)
            )
            layout += [(field_index, get_monotone_constraint(field))] * width
        self._inputs = cohort.inputs
        self.field_indexes, self.monotone_constraints = np.array(layout).T
        self._is_sparse_column = (
            np.bincount(self.field_indexes)[self.field_indexes] >= _MIN_SPARSE_INDICATORS
        )

    def __call__(self, x: np.ndarray) -> np.ndarray:
        blocks = []
        for column, field in enumerate(self._inputs):
            if not field.values:
                values = self._edges[column].searchsorted(x[:, column, None], "right")
            elif _is_single_column(field):
                values = self._rare_category_mapping.map_levels(column, x[:, column])[:, None]
            else:
                values = self._rare_category_mapping.encode_one_hot(column, x[:, column])
            blocks.append(np.where(np.isnan(x[:, column, None]), np.nan, values))
        return np.concatenate(blocks, 1, dtype=np.float32)

    def encode_zeros_as_nan(self, x: np.ndarray) -> np.ndarray:
        """Bin `x`, encoding zeros as NaN and missing values as -1 in sparse fields.

        A field is sparse if it has at least `_MIN_SPARSE_INDICATORS` indicator columns.
        """
        values = self(x)
        is_sparse = self._is_sparse_column
        zero_mask = (values == 0) & is_sparse
        values[np.isnan(values) & is_sparse] = -1
        values[zero_mask] = np.nan
        return values

    def encode_sparse_matrix(self, x: np.ndarray) -> np.ndarray | csr_array:
        """Bin `x` like `encode_zeros_as_nan`, but omit NaN entries, using a sparse matrix.

        The caller must treat omitted entries as NaN. The result is dense if every field has fewer
        than `_MIN_SPARSE_INDICATORS` indicator columns.
        """
        if not self._is_sparse_column.any():
            return self(x)
        chunks = []
        for start in range(0, max(len(x), 1), _CHUNK_ROWS):
            values = self.encode_zeros_as_nan(x[start : start + _CHUNK_ROWS])
            stored_indexes = np.nonzero(~np.isnan(values))
            chunks.append(csr_array((values[stored_indexes], stored_indexes), values.shape))
        return vstack(chunks, "csr")


def _is_single_column(field: Field) -> bool:
    return is_ordered(field) or len(field.values) == 2
