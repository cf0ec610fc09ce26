"""Merge rare categories, so that no model parameter depends on under `MIN_GROUP_SIZE` people."""

from itertools import groupby

import numpy as np

from pocketcare import Field

from ..privacy import has_min_group_size
from .cohort import Cohort
from .columns import is_ordered


class RareCategoryMapping:
    """Map each rare category in encoded rows to a replacement category.

    Rare categories are merged if together they have `MIN_GROUP_SIZE` people, and otherwise map to
    the most frequent category. Ordered categories merge only with adjacent ones. The outcome is not
    used.
    """

    def __init__(self, cohort: Cohort) -> None:
        self._inputs = cohort.inputs
        self._codes = {
            column_index: _build_code_mapping(field, cohort.x[:, column_index], cohort.person)
            for column_index, field in enumerate(self._inputs)
            if field.values
        }
        self._merged_codes = {
            column_index: np.unique(codes) for column_index, codes in self._codes.items()
        }

    def count_categories(self, column_index: int) -> int:
        """Return the number of categories in column `column_index` after merging."""
        return len(self._merged_codes[column_index])

    def encode_one_hot(self, column_index: int, column_values: np.ndarray) -> np.ndarray:
        """One-hot encode the `column_values` of `column_index` as [rows, merged categories].

        The row of a missing value is all False.
        """
        codes = self._codes[column_index][np.nan_to_num(column_values).astype(int)]
        return (codes[:, None] == self._merged_codes[column_index]) & ~np.isnan(column_values)[
            :, None
        ]

    def map_levels(self, column_index: int, column_values: np.ndarray) -> np.ndarray:
        """Map the numeric or ordinal `column_values` of `column_index` to their merged levels.

        Fractional levels, which a generator can produce, are interpolated.
        """
        if not self._inputs[column_index].rare:
            return column_values
        codes = self._codes[column_index]
        return np.where(
            np.isnan(column_values), np.nan, np.interp(column_values, range(len(codes)), codes)
        )


def _build_code_mapping(
    field: Field, column_values: np.ndarray, person_ids: np.ndarray
) -> np.ndarray:
    codes = np.arange(len(field.values))
    is_rare = np.isin(field.values, field.rare)
    rare_codes = codes[is_rare]
    common_codes = codes[~is_rare]
    if not len(rare_codes):
        return codes
    is_rare_row = np.isin(column_values, rare_codes)
    rare_values = column_values[is_rare_row]
    rare_person_ids = person_ids[is_rare_row]
    if not is_ordered(field):
        mode_code = max(common_codes, key=lambda code: np.count_nonzero(column_values == code))
        codes[rare_codes] = rare_codes[0] if has_min_group_size(rare_person_ids) else mode_code
        return codes
    codes[rare_codes] = common_codes[abs(rare_codes[:, None] - common_codes).argmin(1)]
    for run in (
        list(run) for is_rare_run, run in groupby(range(len(codes)), is_rare.item) if is_rare_run
    ):
        start = 0
        for end in range(1, len(run) + 1):
            if has_min_group_size(rare_person_ids[np.isin(rare_values, run[start:end])]):
                # The remaining levels join this group unless they reach MIN_GROUP_SIZE themselves.
                codes[run[start:]] = run[(start + end) // 2]
                start = end
    return codes
