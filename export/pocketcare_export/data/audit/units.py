"""Detect a column whose values are in two units, such as grams and kilograms."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pocketcare.inputs import normalize_text

from ...privacy import MIN_GROUP_SIZE
from .factorized_column import FactorizedColumn
from .issues import AuditIssue, ColumnRole
from .sentinels import count_non_sentinel_numbers

_MIN_SCALE_RATIO = 100
# Metric prefixes, and the mass-to-molar conversion factors of glucose and creatinine.
_UNIT_FACTORS = (10, 18, 88.4, 100, 1000)
# Two groups of people can differ by these factors too, so they need a matching name or unit.
_FACTORS_BY_NAME = {
    r"\w*weight|wt|bwt?|poids|kg|lbs?": (2.2,),
    r"\w*height|length|ht|taille|circumference|muac|cm": (2.54, 39.4),
    r"gestation\w*|ga": (7,),
    r"\w*cholesterol|chol|[hl]dl": (38.7,),
    r"calcium": (4,),
    r"glucose|glyc\w+|sugar|bili\w*": (18,),
    r"creat\w*": (88.4,),
    r"urea|bun": (2.8, 6),
    r"pa?c?o2|kpa": (7.5,),
}
# These three are differences of natural logarithms.
_MIN_UNIT_GAP = 0.6
_UNIT_TOLERANCE = 0.25
_STRICT_UNIT_TOLERANCE = 0.15
_MAX_SPREAD_RATIO = 3
# The density halfway between two clusters, relative to that at the smaller one's median.
_MAX_VALLEY_DENSITY = 0.1
_MAX_NAMED_VALLEY_DENSITY = 0.5
_BODY_CELSIUS = (30, 43)
_BODY_FAHRENHEIT = (90, 109.4)
_MIN_TEMPERATURE_ROWS = 3


class _Clusters(NamedTuple):
    """Two clusters of logarithms: the `distance` between their medians, and the valley there."""

    distance: float
    is_separated: bool
    valley_count: float
    peak_count: float
    min_distinct_count: int

    def has_valley(self, max_density: float) -> bool:
        noise = np.sqrt(self.peak_count + self.valley_count)
        return bool(
            self.valley_count <= max_density * self.peak_count
            and self.peak_count - self.valley_count > 3 * noise
        )


def find_unit_issues(
    column: FactorizedColumn, role: ColumnRole, likely_sentinels: Sequence[str]
) -> Iterator[AuditIssue]:
    """Yield an issue if `column` mixes two units, unless `role` declares `missing = []`.

    `likely_sentinels` and the declared sentinels are ignored. A feature's `range` also settles it.
    """
    is_feature = role.kind == "number" and not role.range
    if role.missing == () or not (is_feature or role.kind == "measure"):
        return
    values, counts = count_non_sentinel_numbers(column, [*likely_sentinels, *(role.missing or ())])
    evidence = _describe_two_units(
        values, counts, f"{column.normalized_name} {normalize_text(role.unit)}"
    )
    if role.kind == "measure" and _has_two_scales(values):
        evidence = f"some values are {_MIN_SCALE_RATIO} times the rest"
    if not evidence:
        return
    remedy = (
        f"Convert them; or give a unit under [{role.spec_section}], and write the other unit in its "
        "cells; or put a range there that holds both, if all are real."
        if is_feature
        else "Convert them, or put missing = [] under [outcome] if all are real."
    )
    message = f"{column.name} seems to be in two units, as {evidence}. {remedy}"
    yield AuditIssue("mixed_units", column.name, message, "stop")


def _describe_two_units(values: np.ndarray, counts: np.ndarray, name: str) -> str | None:
    """Return the evidence that the sorted `values`, with row `counts`, have two units, or None."""
    if _has_two_temperature_scales(values, counts):
        return "some values fit °C and the rest °F"
    # Values that cross zero have wide gaps in their logarithms by chance.
    if np.count_nonzero(values < 0) >= MIN_GROUP_SIZE:
        return None
    named_factors = [
        factor
        for pattern, factors in _FACTORS_BY_NAME.items()
        if re.search(rf"\b({pattern})\b", name)
        for factor in factors
    ]
    for clusters in _list_clusters(np.log(values[values > 0]), counts[values > 0]):
        candidates = []
        if clusters.is_separated or clusters.has_valley(_MAX_VALLEY_DENSITY):
            # A cluster of few distinct values is weaker evidence.
            is_coarse = clusters.min_distinct_count < MIN_GROUP_SIZE
            tolerance = _STRICT_UNIT_TOLERANCE if is_coarse else _UNIT_TOLERANCE
            candidates += [(factor, tolerance) for factor in _UNIT_FACTORS]
        if clusters.is_separated or clusters.has_valley(_MAX_NAMED_VALLEY_DENSITY):
            candidates += [(factor, _STRICT_UNIT_TOLERANCE) for factor in named_factors]
        for factor, tolerance in sorted(
            candidates, key=lambda item: abs(clusters.distance - np.log(item[0]))
        ):
            if abs(clusters.distance - np.log(factor)) < tolerance:
                return f"some values are {factor:g} times the rest"
    return None


def _has_two_temperature_scales(values: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether nearly all `values` are body temperatures, some in °C and some in °F."""
    masks = [(low <= values) & (values <= high) for low, high in (_BODY_CELSIUS, _BODY_FAHRENHEIT)]
    row_counts = [counts[mask].sum() for mask in masks]
    return bool(
        min(row_counts) >= _MIN_TEMPERATURE_ROWS
        and sum(row_counts) >= 0.97 * counts.sum()
        and min(np.count_nonzero(mask) for mask in masks) >= 2
        and counts[(values > _BODY_CELSIUS[1]) & (values < _BODY_FAHRENHEIT[0])].sum()
        < min(row_counts) / 2
    )


def _list_clusters(log_values: np.ndarray, counts: np.ndarray) -> Iterator[_Clusters]:
    """Yield the splits of the sorted `log_values` into two clusters of similar spread.

    One is at the widest gap, and one at Otsu's threshold, for clusters whose tails overlap.
    """
    min_size = MIN_GROUP_SIZE // 2
    sizes = np.arange(min_size, len(log_values) - min_size + 1)
    lower_counts = np.cumsum(counts)[sizes - 1]
    upper_counts = counts.sum() - lower_counts
    if not (is_large := np.minimum(lower_counts, upper_counts) >= MIN_GROUP_SIZE).any():
        return
    gaps = np.diff(log_values)[sizes - 1] * is_large
    deviations = np.cumsum(counts * (log_values - np.average(log_values, weights=counts)))[
        sizes - 1
    ]
    between_variances = deviations**2 / (lower_counts * upper_counts) * is_large
    for index in dict.fromkeys((gaps.argmax(), between_variances.argmax())):
        quartiles = np.array(
            [
                np.quantile(
                    log_values[part], (0.25, 0.5, 0.75), weights=counts[part], method="inverted_cdf"
                )
                for part in (slice(sizes[index]), slice(sizes[index], None))
            ]
        )
        spreads = quartiles[:, 2] - quartiles[:, 0]
        if not 0 < spreads.max() <= _MAX_SPREAD_RATIO * spreads.min():
            continue
        medians = quartiles[:, 1]
        distance = medians[1] - medians[0]
        valley_count, *peak_counts = (
            counts[abs(log_values - center) <= distance / 10].sum()
            for center in (medians.mean(), *medians)
        )
        yield _Clusters(
            distance,
            gaps[index] >= _MIN_UNIT_GAP,
            valley_count,
            min(peak_counts),
            min(sizes[index], len(log_values) - sizes[index]),
        )


def _has_two_scales(values: np.ndarray) -> bool:
    """Return whether two adjacent positive, sorted `values` differ by `_MIN_SCALE_RATIO` times."""
    values = values[values > 0]
    return bool((values[1:] >= _MIN_SCALE_RATIO * values[:-1])[1:-1].any())
