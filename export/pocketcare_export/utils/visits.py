"""Summarize and sample tables in which a person may have several rows.

`person_ids` holds one non-negative integer per row. No result depends on the order of a person's
rows, and a person with many rows has the same total weight as a person with one.
"""

import numpy as np


def compute_visit_weights(person_ids: np.ndarray) -> np.ndarray:
    """Return a weight for each row, such that the weights of each person's rows sum to 1."""
    return 1 / np.bincount(person_ids)[person_ids]


def compute_person_extremes(
    column_values: np.ndarray, person_ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each person's minimum and maximum of `column_values`, both in ascending order.

    People with only NaN are omitted.
    """
    minima, maxima = np.full((2, person_ids.max(initial=0) + 1), np.nan)
    np.fmin.at(minima, person_ids, column_values)
    np.fmax.at(maxima, person_ids, column_values)
    has_value = ~np.isnan(minima)
    return np.sort(minima[has_value]), np.sort(maxima[has_value])


def compute_person_quantiles(
    column_values: np.ndarray, person_ids: np.ndarray, *, use_means: bool = False
) -> np.ndarray:
    """Return the distribution of `column_values` as one ascending value per person, ignoring NaN.

    The weighted, sorted values are divided into intervals of weight 1. The result holds the median
    of each interval, or its mean if `use_means`. A person then has a weight of at most 1/k in the
    mean of any k results. If each person has one row, the result is the sorted values.
    """
    is_present = ~np.isnan(column_values)
    values = column_values[is_present]
    weights = compute_visit_weights(person_ids[is_present])
    person_count = round(weights.sum())
    if person_count == len(values):
        return np.sort(values)
    order = np.lexsort((weights, values))
    cumulative_weights = weights[order].cumsum()
    if not use_means:
        return values[order[cumulative_weights.searchsorted(np.arange(person_count) + 0.5)]]
    cumulative_sums = (weights * values)[order].cumsum()
    return np.diff(
        np.interp(
            np.arange(person_count + 1), np.r_[0, cumulative_weights], np.r_[0, cumulative_sums]
        )
    )


def get_distinct_person_values(column_values: np.ndarray, person_ids: np.ndarray) -> np.ndarray:
    """Return `column_values` with each value once for each person who has it. NaN is kept."""
    order = np.lexsort((column_values, person_ids))
    is_new = np.ones(len(order), bool)
    is_new[1:] = (np.diff(person_ids[order]) != 0) | (np.diff(column_values[order]) != 0)
    return column_values[order[is_new]]


def sample_visit_indexes(
    x: np.ndarray, person_ids: np.ndarray, rows_per_person: int = 1, seed: int = 0
) -> np.ndarray:
    """Return the indexes of up to `rows_per_person` uniformly sampled rows of `x` for each person.

    The indexes are in ascending order of `person_ids`.
    """
    row_counts = np.bincount(person_ids)
    if row_counts.max(initial=0) <= 1:
        return person_ids.argsort()
    # Sort by content first, so that the random keys do not depend on the order of the rows.
    row_bytes = np.ascontiguousarray(x).view(f"V{x.itemsize * x.shape[1]}").ravel()
    order = row_bytes.argsort()
    order = order[person_ids[order].argsort(kind="stable")]
    order = order[np.lexsort((np.random.default_rng(seed).random(len(order)), person_ids[order]))]
    ranks = np.arange(len(order)) - (row_counts.cumsum() - row_counts)[person_ids[order]]
    return order[ranks < rows_per_person]
