"""Compute k-anonymous summaries, each based on at least `MIN_GROUP_SIZE` people."""

import math
from itertools import pairwise

import numpy as np

from pocketcare import Field

from .utils.visits import compute_person_extremes, compute_person_quantiles

MIN_GROUP_SIZE = 10


def count_people(person_ids: np.ndarray) -> int:
    return len(np.unique(person_ids))


def has_min_group_size(person_ids: np.ndarray) -> bool:
    """Return whether `person_ids` contains at least `MIN_GROUP_SIZE` distinct people."""
    # Fast path: a prefix usually suffices, which avoids sorting the whole array.
    return (
        count_people(person_ids[: 20 * MIN_GROUP_SIZE]) >= MIN_GROUP_SIZE
        or count_people(person_ids) >= MIN_GROUP_SIZE
    )


def is_k_anonymous_split(person_ids: np.ndarray, row_mask: np.ndarray) -> bool:
    """Return whether `row_mask` and its complement each select `MIN_GROUP_SIZE` people.

    Both must, since a published fraction and a total disclose both counts.
    """
    return has_min_group_size(person_ids[row_mask]) and has_min_group_size(person_ids[~row_mask])


def compute_anonymous_range(
    column_values: np.ndarray, person_ids: np.ndarray
) -> tuple[float, float] | None:
    """Return the range of `column_values` without the `MIN_GROUP_SIZE` - 1 people at each end.

    `person_ids` identifies each value's person. NaN is ignored. Return None if fewer than
    `MIN_GROUP_SIZE` people have a value.
    """
    minima, maxima = compute_person_extremes(column_values, person_ids)
    if len(minima) < MIN_GROUP_SIZE:
        return None
    low = float(minima[MIN_GROUP_SIZE - 1])
    high = float(maxima[-MIN_GROUP_SIZE])
    if low > high:
        # The bounds cross in a small sample, so use the median for both.
        low = high = float(np.median(compute_person_quantiles(column_values, person_ids)))
    return low, high


def floor_to_power_of_ten(value: float) -> float:
    return 10.0 ** math.floor(math.log10(value) + 1e-9)


def round_to_grid(
    values: np.ndarray | float, grid_step: float, rounding_function: np.ufunc = np.rint
) -> np.ndarray:
    """Round `values` to multiples of `grid_step`, giving 0.3 rather than 0.30000000000000004."""
    step_counts = rounding_function(np.round(np.divide(values, grid_step), 6))
    return np.round(step_counts * grid_step, max(0, 2 - math.floor(math.log10(grid_step)))) + 0.0


def coarsen_values(field: Field, field_values: np.ndarray | float) -> np.ndarray:
    """Round `field_values` to the resolution of `field` and clip them to its observed range."""
    if field.values:
        return np.asarray(field_values)
    return np.clip(round_to_grid(field_values, field.resolution), *field.seen)


def compute_anonymous_thresholds(
    field: Field, column_values: np.ndarray, person_ids: np.ndarray, max_bins: int
) -> np.ndarray:
    """Return rounded quantiles that split `column_values` into at most `max_bins` bins.

    Each bin has at least `MIN_GROUP_SIZE` people. A value equal to a threshold is in the upper bin.
    """
    order = np.argsort(column_values)[: np.count_nonzero(~np.isnan(column_values))]
    column_values = column_values[order]
    person_ids = person_ids[order]
    quantiles = np.quantile(np.append(column_values, field.seen), np.linspace(0, 1, max_bins)[1:-1])
    candidates = np.unique([*coarsen_values(field, quantiles), field.seen[1]])
    thresholds = []
    start = 0
    for threshold, end in zip(candidates, column_values.searchsorted(candidates), strict=True):
        if has_min_group_size(person_ids[start:end]) and has_min_group_size(person_ids[end:]):
            thresholds.append(threshold)
            start = end
    return np.array(thresholds, float)


def assign_anonymous_bins(
    row_values: np.ndarray, person_ids: np.ndarray, max_bins: int = 10
) -> np.ndarray:
    """Assign `row_values` to at most `max_bins` ordered quantile bins.

    Each bin has at least `MIN_GROUP_SIZE` distinct `person_ids`. Every index is -1 if there are too
    few people for one bin.
    """
    for bin_count in range(min(max_bins, count_people(person_ids) // MIN_GROUP_SIZE), 0, -1):
        edges = np.quantile(row_values, np.linspace(0, 1, bin_count + 1)[1:-1], method="lower")
        bins = np.unique(np.unique(edges).searchsorted(row_values), return_inverse=True)[1]
        if all(
            count_people(person_ids[bins == index]) >= MIN_GROUP_SIZE
            for index in range(bins.max() + 1)
        ):
            return bins
    return np.full(len(row_values), -1)


def compute_anonymous_histogram(row_values: np.ndarray, person_ids: np.ndarray) -> dict[str, float]:
    """Return the fraction of `row_values` in each bin, starting from zero.

    Bins are merged until each has at least `MIN_GROUP_SIZE` distinct `person_ids`.
    """
    upper_bound = (compute_anonymous_range(row_values, person_ids) or (0, 0))[1]
    edges = [0.0]
    for edge in np.arange(1, 9) * float(f"{upper_bound / 8:.1g}"):
        masks = ((edges[-1] <= row_values) & (row_values < edge), row_values >= edge)
        if min(count_people(person_ids[mask]) for mask in masks) >= MIN_GROUP_SIZE:
            edges.append(float(edge))
    bin_labels = [
        *(f"{low:g} to {high:g}" for low, high in pairwise(edges)),
        f"{edges[-1]:g} or more",
    ]
    return dict(
        zip(
            bin_labels,
            (np.histogram(row_values, [*edges, np.inf])[0] / len(row_values)).tolist(),
            strict=True,
        )
    )
