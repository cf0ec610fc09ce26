"""Convert encoded rows to a standardized design matrix without missing values."""

import numpy as np

from pocketcare import Field
from pocketcare.inputs import map_columns_to_fields

from .cohort import Cohort
from .columns import get_monotone_constraint, is_ordered
from .rare_categories import RareCategoryMapping


def get_clipping_range(field: Field) -> tuple[float, float]:
    """Return the bounds to which the built-in models clip `field`.

    For a number, this is the observed range extended by half its width on each side.
    """
    if field.values:
        return 0, len(field.values) - 1
    margin = (field.seen[1] - field.seen[0]) / 2
    return max(field.seen[0] - margin, field.range[0]), min(field.seen[1] + margin, field.range[1])


class DesignMatrix:
    """Standardize numbers, one-hot encode categories and add missing-value indicators.

    `columns`, `field_indexes` and `directions` give each output's encoded column, field and
    monotone constraint. `is_indicator` marks the binary outputs.
    """

    def __init__(self, cohort: Cohort) -> None:
        self.inputs = cohort.inputs
        self._category_mapping = RareCategoryMapping(cohort)
        self._bounds = np.array([get_clipping_range(field) for field in self.inputs]).T
        clipped_x = np.ma.masked_invalid(np.clip(cohort.x, *self._bounds))
        self.center = clipped_x.mean(0).filled(0)
        std = clipped_x.std(0).filled(0)
        # The lower bound prevents a near-zero scale for a nearly constant column.
        self.scale = np.maximum(std, [field.span / 20 for field in self.inputs])
        layout = []
        for column_index, field in enumerate(self.inputs):
            if is_ordered(field):
                layout.append((column_index, get_monotone_constraint(field), False))
            else:
                layout += [(column_index, 0, True)] * self._category_mapping.count_categories(
                    column_index
                )
            if field.fallback is None:
                layout.append((column_index, 0, True))
        self.columns, self.directions, indicator_mask = np.array(layout).T
        self.is_indicator = indicator_mask.astype(bool)
        self.field_indexes = np.array(map_columns_to_fields(cohort.fields))[self.columns]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        clipped_x = np.clip(x, *self._bounds)
        blocks = []
        for column_index, field in enumerate(self.inputs):
            is_missing = np.isnan(x[:, column_index, None])
            if is_ordered(field):
                levels = self._category_mapping.map_levels(
                    column_index, clipped_x[:, column_index]
                )[:, None]
                blocks.append(
                    np.nan_to_num((levels - self.center[column_index]) / self.scale[column_index])
                )
            else:
                blocks.append(
                    self._category_mapping.encode_one_hot(column_index, x[:, column_index])
                )
            if field.fallback is None:
                blocks.append(is_missing)
        return np.concatenate(blocks, 1, dtype=float)
