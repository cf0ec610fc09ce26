"""Convert lookup tables over binned columns to trees."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...data.cohort import Cohort
from ..links import select_link
from ..serialized_model import SerializedModel
from .ensembles import Ensemble, Tree
from .trees import (
    ColumnProber,
    compute_midpoint,
    convert_tree_ensemble,
    generate_probe_values,
    toggle_ordered_bits,
)

_MAX_STEPS = 256
# Rounding error can differ between rows that have the same score.
_SCORE_TOLERANCE = 1e-11
# TreeSHAP divides by each node's cover, including that of an empty node.
_MIN_COVER = 1e-3


class TableAxis(NamedTuple):
    """A lookup table axis: one entry for a missing value, then one per bin between `thresholds`."""

    feature: int
    thresholds: np.ndarray


def convert_table_to_tree(
    axes: Sequence[TableAxis], scores: np.ndarray, cover: np.ndarray, min_samples: int = 0
) -> Tree:
    """Build a balanced tree that looks up `scores`, of shape [*axes, outputs].

    A region of equal scores becomes one leaf.
    """
    regions = [tuple(slice(0, size) for size in cover.shape)]
    node_records = []
    values = []
    cover = np.maximum(cover, _MIN_COVER)
    for region in regions:
        region_scores = scores[region].reshape(-1, scores.shape[-1])
        values.append(region_scores[0])
        if (region_scores == region_scores[0]).all():
            node_records.append((-1, 0.0, False, -1, cover[region].sum()))
            continue
        axis_index = next(
            axis_index for axis_index, span in enumerate(region) if span.stop - span.start > 1
        )
        start = region[axis_index].start
        stop = region[axis_index].stop
        if start == 0:  # the threshold is infinite, so only NaN goes right
            threshold = np.inf
            child_slices = (slice(1, stop), slice(0, 1))
        else:
            middle = (start + stop) // 2
            threshold = axes[axis_index].thresholds[middle - 2]
            child_slices = (slice(start, middle), slice(middle, stop))
        node_records.append(
            (axes[axis_index].feature, threshold, start == 0, len(regions), cover[region].sum())
        )
        regions += [
            (*region[:axis_index], child_slice, *region[axis_index + 1 :])
            for child_slice in child_slices
        ]
    features, thresholds, missing_goes_right, left_child_indexes, covers = map(
        np.array, zip(*node_records, strict=True)
    )
    children = left_child_indexes[:, None] + (0, 1)
    node_min_samples = np.full(len(node_records), min_samples)
    return Tree(
        features,
        thresholds,
        missing_goes_right,
        children,
        np.array(values),
        covers,
        node_min_samples,
    )


def find_step_thresholds(
    prober: ColumnProber, column_index: int, observed_values: np.ndarray
) -> np.ndarray | None:
    """Return the lower bound of each step in the term of `column_index`, found by bisection.

    The search starts from a grid that includes a sample of `observed_values`. Return None if the
    term has more than `_MAX_STEPS` steps, as any continuous term does.
    """
    unique_values = np.unique(observed_values[~np.isnan(observed_values)])
    grid = np.union1d(
        generate_probe_values(prober.inputs[column_index]),
        unique_values[:: 1 + len(unique_values) // 2000],
    )
    ordered_bits = toggle_ordered_bits((grid + 0.0).view(np.int64))
    low = ordered_bits[:-1]
    high = ordered_bits[1:]
    while len(low):
        scores = prober.probe_values(
            column_index, toggle_ordered_bits(np.append(low, high)).view(float)
        )
        has_step = ~(abs(scores[: len(low)] - scores[len(low) :]) <= _SCORE_TOLERANCE).all(1)
        low = low[has_step]
        high = high[has_step]
        if len(low) > _MAX_STEPS:
            return None
        if not (is_wide := high - 1 > low).any():
            break
        middle = compute_midpoint(low, high)
        low = np.append(np.where(is_wide, middle, low), low[is_wide])
        high = np.append(high, middle[is_wide])
    return np.sort(toggle_ordered_bits(high).view(float))


def convert_step_model(
    prober: ColumnProber, step_thresholds: Mapping[int, np.ndarray], cohort: Cohort
) -> SerializedModel:
    """Convert an additive model of step functions to one tree per column.

    `step_thresholds` must have an entry for every numeric column.
    """
    trees = []
    for column_index, field in enumerate(cohort.inputs):
        bin_lower_bounds = (
            generate_probe_values(field)
            if field.values
            else np.append(field.range[0], step_thresholds[column_index])
        )
        values = cohort.x[:, column_index]
        bins = np.where(np.isnan(values), 0, bin_lower_bounds.searchsorted(values, "right"))
        cover = np.bincount(bins, minlength=len(bin_lower_bounds) + 1)
        scores = (
            prober.probe_missing_and_values(column_index, bin_lower_bounds) - prober.baseline_output
        )
        trees.append(
            convert_table_to_tree([TableAxis(column_index, bin_lower_bounds[1:])], scores, cover)
        )
    ensemble = Ensemble(
        trees, prober.baseline_output, select_link(len(prober.baseline_output)), np.float64
    )
    return convert_tree_ensemble(ensemble, lambda x: x, cohort).model
