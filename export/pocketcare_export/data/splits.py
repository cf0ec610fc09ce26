"""Group related rows, and create stratified splits that keep each group intact."""

from typing import Any

import numpy as np
import pandas as pd

from pocketcare.inputs import normalize_id

from ..utils.statistics import label_connected_components
from .cohort import Cohort

_MIN_UNITS_TO_STRATIFY = 50


def factorize_rows(x: np.ndarray) -> np.ndarray:
    """Return an integer id for each row of `x`, shared by equal rows."""
    return pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(x), index=False))[0]


def group_duplicate_rows(x: np.ndarray) -> np.ndarray:
    """Return an id for each row of `x`, shared by duplicate records.

    With a few low-cardinality features, different people can be equal by chance. If permuting each
    column shows that this is common, every row gets a unique id.
    """
    shuffled_distinct_count = factorize_rows(np.random.default_rng(0).permuted(x, axis=0)).max() + 1
    return factorize_rows(x) if 2 * shuffled_distinct_count >= len(x) else np.arange(len(x))


def factorize_ids(column: Any) -> np.ndarray:
    """Return an integer id for each value of `column`, or -1 for a missing value."""
    codes, raw_ids = pd.factorize(np.asarray(column, object), use_na_sentinel=False)
    return pd.factorize(np.array([normalize_id(raw_id) or None for raw_id in raw_ids], object))[0][
        codes
    ]


def fill_missing_ids(ids: np.ndarray) -> np.ndarray:
    """Replace each negative value in `ids` with a new unique id."""
    return np.where(ids < 0, ids.max(initial=0) + 1 + np.arange(len(ids)), ids)


def merge_groups(*group_id_arrays: np.ndarray) -> np.ndarray:
    """Label the connected components of rows linked by a shared id in any of `group_id_arrays`."""
    offsets = np.cumsum([0, *(codes.max() + 1 for codes in group_id_arrays)])
    targets = np.concatenate(
        [codes + offset for codes, offset in zip(group_id_arrays, offsets, strict=False)]
    )
    sources = np.tile(group_id_arrays[0], len(group_id_arrays))
    return label_connected_components(offsets[-1], sources, targets)[group_id_arrays[0]]


def assign_split_positions(unit_ids: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """Return a position in [0, 1) per row, constant within `unit_ids` and uniform per class of `y`.

    Any interval of positions is then a stratified sample of whole units. With fewer than
    `_MIN_UNITS_TO_STRATIFY` units, `y` is ignored. A unit's stratum is the rarest class among its
    rows.
    """
    rng = np.random.default_rng(seed)
    distinct_ids, unit_indexes = np.unique(unit_ids, return_inverse=True)
    strata = np.zeros(len(distinct_ids), y.dtype)
    if len(distinct_ids) >= _MIN_UNITS_TO_STRATIFY:
        classes, class_counts = np.unique(y, return_counts=True)
        for class_code in classes[np.argsort(-class_counts, kind="stable")]:
            strata[unit_indexes[y == class_code]] = class_code
    positions = np.empty(len(distinct_ids))
    for stratum in np.unique(strata):
        members = rng.permutation(np.flatnonzero(strata == stratum))
        positions[members] = (np.arange(len(members)) + 0.5) / len(members)
    return positions[unit_indexes]


def assign_folds(unit_ids: np.ndarray, y: np.ndarray, fold_count: int, seed: int) -> np.ndarray:
    """Return each row's fold index, stratified by `y` and grouped by `unit_ids`.

    With fewer units than `fold_count`, rows are assigned individually.
    """
    if len(np.unique(unit_ids)) < fold_count:
        unit_ids = np.arange(len(unit_ids))
    return (assign_split_positions(unit_ids, y, seed) * fold_count).astype(int)


def make_cv_splits(cohort: Cohort, seed: int, fold_count: int = 5) -> list[tuple[Cohort, Cohort]]:
    """Split `cohort` into `fold_count` cross-validation pairs of (training, held-out) cohorts."""
    fold_ids = assign_folds(cohort.unit, cohort.y, fold_count, seed)
    return [
        (cohort.select_rows(fold_ids != fold_index), cohort.select_rows(fold_ids == fold_index))
        for fold_index in range(fold_count)
    ]
