"""Test whether rows with a missing outcome differ from the other rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from pocketcare import Field

from ..findings import Finding
from ..privacy import MIN_GROUP_SIZE
from ..utils.statistics import run_chi_squared_test, run_mann_whitney_test

# In standard deviations. In a large table, even a negligible effect is significant.
_MIN_EFFECT_SIZE = 0.2
_SIGNIFICANCE_LEVEL = 0.01
_MAX_UNKNOWN_FRACTION = 0.2


def check_unknown_outcomes(
    input_fields: Sequence[Field], x: np.ndarray, is_unknown: np.ndarray
) -> Iterator[Finding]:
    """Yield findings about the rows where `is_unknown`, which have no outcome.

    `x` has one column for each of `input_fields`. NaN is a missing value and infinity a rejected
    one.
    """
    unknown_count = np.count_nonzero(is_unknown)
    if not unknown_count:
        return
    yield Finding("no_outcome", f"{unknown_count} rows have no outcome and are left out.")
    differing_names = []
    for field, values in zip(input_fields, x.T, strict=True):
        is_present = np.isfinite(values)
        groups = values[is_present & is_unknown], values[is_present & ~is_unknown]
        if min(map(len, groups)) >= MIN_GROUP_SIZE and np.ptp(values[is_present]):
            direction, effect_size, p_value = (
                _compare_categories if field.values else _compare_numbers
            )(*groups)
            if effect_size >= _MIN_EFFECT_SIZE and p_value < _SIGNIFICANCE_LEVEL / len(
                input_fields
            ):
                differing_names.append(field.name + direction)
    warning = "The model may be wrong about people like them."
    if differing_names:
        message = f"those with no outcome differ from the rest in {', '.join(differing_names)}."
        yield Finding("no_outcome_differs", f"{message} {warning}")
    elif is_unknown.mean() > _MAX_UNKNOWN_FRACTION:
        message = (
            f"{is_unknown.mean():.0%} of the rows have no outcome, though their answers are usual."
        )
        yield Finding("many_without_outcome", f"{message} {warning}")


def _compare_numbers(
    unknown_group: np.ndarray, known_group: np.ndarray
) -> tuple[str, float, float]:
    """Compare `unknown_group` with `known_group` by the Mann-Whitney U test.

    Return the direction, the approximate effect size in standard deviations, and the p-value.
    """
    auc, p_value = run_mann_whitney_test(unknown_group, known_group)
    auc_excess = auc - 0.5
    return (
        " (higher)" if auc_excess > 0 else " (lower)",
        abs(auc_excess) * 2 * np.sqrt(np.pi),
        p_value,
    )


def _compare_categories(
    unknown_group: np.ndarray, known_group: np.ndarray
) -> tuple[str, float, float]:
    """Compare the category frequencies of `unknown_group` and `known_group` by a chi-squared test.

    Return an empty direction, the largest Cohen's h, and the p-value.
    """
    values = np.unique(np.concatenate([unknown_group, known_group]))
    counts = np.array(
        [
            np.bincount(values.searchsorted(group), None, len(values))
            for group in (unknown_group, known_group)
        ]
    )
    unknown_proportions, known_proportions = counts / counts.sum(1, keepdims=True)
    effect_size = (
        2
        * abs(np.arcsin(np.sqrt(unknown_proportions)) - np.arcsin(np.sqrt(known_proportions))).max()
    )
    return "", effect_size, run_chi_squared_test(counts)
