"""Detect target leakage, including for rare outcomes."""

from collections.abc import Iterator

import numpy as np

from ...privacy import MIN_GROUP_SIZE
from ...utils.statistics import compute_roc_auc
from .issues import AuditIssue

_LEAK_AUC = 0.95
_MAX_P_VALUE = 1e-6
_MAX_ROWS_PER_CLASS = 10_000


def sample_rows_by_outcome(
    is_bad: np.ndarray, max_rows_per_class: int = _MAX_ROWS_PER_CLASS
) -> np.ndarray:
    """Sample up to `max_rows_per_class` row indexes from each class of `is_bad`, bad first."""
    rng = np.random.default_rng(0)
    return np.concatenate(
        [
            rng.permutation(np.flatnonzero(class_mask))[:max_rows_per_class]
            for class_mask in (is_bad, ~is_bad)
        ]
    )


def find_leakage(
    column_name: str, column_values: np.ndarray, is_bad: np.ndarray, is_categorical: bool
) -> Iterator[AuditIssue]:
    """Yield an issue if the column `column_name` leaks the outcome `is_bad`.

    `column_values` holds the rows that `sample_rows_by_outcome` selected, with NaN for a missing
    value.
    """
    if min(is_bad.sum(), (~is_bad).sum()) < MIN_GROUP_SIZE / 2 or np.isnan(column_values).all():
        return
    if _is_recorded_for_one_outcome(~np.isnan(column_values), is_bad):
        message = (
            f"{column_name} is given only for people with one outcome, so it seems to be recorded after it. "
            "If it is known beforehand, give it known_beforehand = true."
        )
        yield AuditIssue("leak", column_name, message, "tell")
        return
    levels = column_values
    auc = 0.5
    if not is_categorical:
        auc += abs(
            compute_roc_auc(is_bad, np.nan_to_num(column_values, nan=np.nanmedian(column_values)))
            - 0.5
        )
        # Compute bin edges per class, or a rare class would fall into a single bin.
        values_by_class = [
            column_values[subset & ~np.isnan(column_values)] for subset in (is_bad, ~is_bad)
        ]
        edges = np.unique(
            [np.quantile(subset, np.linspace(0, 1, 9)) for subset in values_by_class if len(subset)]
        )
        bins = edges.searchsorted(column_values) + edges.searchsorted(column_values, "right")
        levels = np.where(np.isnan(column_values), np.nan, bins)
    auc = max(
        auc,
        compute_roc_auc(
            is_bad, _encode_target_out_of_fold(np.unique(levels, return_inverse=True)[1], is_bad)
        ),
    )
    if auc >= _LEAK_AUC:
        message = f"{column_name} nearly states the outcome (AUC {auc:.2f} alone)."
        yield AuditIssue(
            "leak",
            column_name,
            f"{message} If it is known beforehand, give it known_beforehand = true.",
            "tell",
        )


def _is_recorded_for_one_outcome(is_present: np.ndarray, is_bad: np.ndarray) -> bool:
    """Return whether `is_bad` is constant on the rows where `is_present`.

    The p-value of that agreement must be below `_MAX_P_VALUE`.
    """
    outcomes = is_bad[is_present]
    if len(outcomes) < 2 * MIN_GROUP_SIZE or outcomes.any() != outcomes.all():
        return False
    return bool(np.mean(is_bad == outcomes[0]) ** len(outcomes) < _MAX_P_VALUE)


def _encode_target_out_of_fold(level_codes: np.ndarray, is_bad: np.ndarray) -> np.ndarray:
    """Return the smoothed out-of-fold mean of `is_bad` for each of `level_codes`.

    Five-fold target encoding prevents rare levels from inflating the AUC.
    """
    bad_rates = np.empty(len(level_codes))
    fold_ids = np.arange(len(level_codes)) % 5
    for is_held_out in (fold_ids == index for index in range(5)):
        bad_counts, row_counts = (
            np.bincount(level_codes[~is_held_out], weights, level_codes.max() + 1)
            for weights in (is_bad[~is_held_out], None)
        )
        bad_rates[is_held_out] = ((bad_counts + is_bad.mean()) / (row_counts + 1))[
            level_codes[is_held_out]
        ]
    return bad_rates
