"""Detect drift between new input data and the training summaries stored in a bundle."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import norm

from pocketcare import Field

from ..findings import Finding
from ..privacy import (
    MIN_GROUP_SIZE,
    count_people,
    has_min_group_size,
    is_k_anonymous_split,
    round_to_grid,
)
from ..utils.visits import compute_person_quantiles, compute_visit_weights

# In standard deviations. In a large table, even a negligible shift is significant.
_MIN_EFFECT_SIZE = 0.25
# Family-wise, across all inputs.
_SIGNIFICANCE_LEVEL = 0.01
# Approximate resolution of a proportion in a bundle's summaries.
_SUMMARY_RESOLUTION = 1 / 64


class Drift(NamedTuple):
    """Drift in a numeric field, or in the proportion of the category named by `what`.

    `shift` is the change in the mean or the proportion, in standard deviations.
    """

    field: str
    what: str
    before: float
    now: float
    shift: float
    is_notable: bool


def compute_min_shift(test_count: int, reference_count: float, current_count: float) -> float:
    """Return the smallest notable shift, in standard deviations.

    `reference_count` and `current_count` are the sample sizes. `_SIGNIFICANCE_LEVEL` is
    Bonferroni-corrected for `test_count` tests, and the result is at least `_MIN_EFFECT_SIZE`.
    """
    return max(
        _MIN_EFFECT_SIZE,
        norm.isf(_SIGNIFICANCE_LEVEL / (2 * test_count))
        * np.sqrt(1 / reference_count + 1 / current_count),
    )


def compute_input_drift(
    input_fields: Sequence[Field],
    marginals: np.ndarray,
    training_person_count: int,
    x: np.ndarray,
    person_ids: np.ndarray,
) -> list[Drift]:
    """Return the largest shift of each of `input_fields` in `x` relative to `marginals`.

    `x` has shape [rows, inputs], with infinity for an unparsable value. As in `marginals`, each of
    `person_ids` has the same total weight. The sample size is the number of people, which is
    conservative however strongly a person's visits are correlated.
    """
    test_count = sum(len(field.values) or 1 for field in input_fields)
    drifts = []
    for field, reference_values, current_values in zip(input_fields, marginals.T, x.T, strict=True):
        is_parsed = ~np.isinf(current_values)
        parsed_person_count = count_people(person_ids[is_parsed])
        field_drifts = []
        for statistic, reference_value, current_value, shift, person_count in _iter_field_shifts(
            field, reference_values, current_values[is_parsed], person_ids[is_parsed]
        ):
            is_notable = abs(shift) > compute_min_shift(
                test_count,
                max(training_person_count * person_count // parsed_person_count, 1),
                person_count,
            )
            field_drifts.append(
                Drift(
                    field.name,
                    statistic,
                    reference_value,
                    current_value,
                    round(shift, 2),
                    bool(is_notable),
                )
            )
        if field_drifts:
            drifts.append(max(field_drifts, key=lambda drift: (drift.is_notable, abs(drift.shift))))
    return drifts


def _iter_field_shifts(
    field: Field, reference_values: np.ndarray, current_values: np.ndarray, person_ids: np.ndarray
) -> Iterator[tuple[str, float, float, float, int]]:
    """Yield (statistic, reference value, current value, shift, person count) for `field`."""
    is_reference_missing = np.isnan(reference_values)
    is_missing = np.isnan(current_values)
    if has_min_group_size(person_ids[is_missing]) or (
        is_reference_missing.any() and has_min_group_size(person_ids)
    ):
        comparison = _compare_proportions(is_reference_missing, is_missing, person_ids)
        yield "blank", *comparison, count_people(person_ids)
    reference_values = reference_values[~is_reference_missing]
    current_values = current_values[~is_missing]
    person_ids = person_ids[~is_missing]
    person_count = count_people(person_ids)
    if person_count < MIN_GROUP_SIZE or not len(reference_values):
        return
    if not field.values:
        # Summaries are clipped to the training range; clipping here also limits the effect of outliers.
        standard_deviation = max(float(reference_values.std()), field.resolution / 2)
        current_mean = np.average(
            current_values.clip(*field.seen), weights=compute_visit_weights(person_ids)
        )
        shift = float(current_mean - reference_values.mean()) / standard_deviation
        current_median = np.median(compute_person_quantiles(current_values, person_ids))
        medians = round_to_grid(
            np.array([np.median(reference_values), current_median]), field.resolution
        ).tolist()
        yield "median", medians[0], medians[1], shift, person_count
        return
    # Summaries map rare categories to the mode.
    rare_codes = np.flatnonzero(np.isin(field.values, field.rare))
    current_values = np.where(
        np.isin(current_values, rare_codes),
        np.bincount(reference_values.astype(int)).argmax(),
        current_values,
    )
    for code, label in enumerate(field.values):
        if code not in rare_codes:
            yield (
                label,
                *_compare_proportions(reference_values == code, current_values == code, person_ids),
                person_count,
            )


def _compare_proportions(
    reference_mask: np.ndarray, current_mask: np.ndarray, person_ids: np.ndarray
) -> tuple[float, float, float]:
    """Return the means of `reference_mask` and `current_mask`, and the standardized shift.

    The mean of `current_mask` is rounded to 0 or 1 if it selects or omits fewer than
    `MIN_GROUP_SIZE` of `person_ids`.
    """
    reference_rate = float(reference_mask.mean())
    current_rate = float(np.average(current_mask, weights=compute_visit_weights(person_ids)))
    disclosed_rate = (
        current_rate if is_k_anonymous_split(person_ids, current_mask) else round(current_rate)
    )
    return (
        round(reference_rate, 2),
        round(disclosed_rate, 2),
        compute_proportion_shift(reference_rate, current_rate, _SUMMARY_RESOLUTION),
    )


def compute_proportion_shift(
    reference_rate: float, current_rate: float, resolution: float
) -> float:
    pooled_rate = min(max((reference_rate + current_rate) / 2, 0.05), 0.95)
    return float(
        np.sign(current_rate - reference_rate)
        * max(abs(current_rate - reference_rate) - resolution, 0)
        / np.sqrt(pooled_rate * (1 - pooled_rate))
    )


def detect_unit_changes(
    input_fields: Sequence[Field], x: np.ndarray, person_ids: np.ndarray
) -> Iterator[Finding]:
    for field, values in zip(input_fields, x.T, strict=True):
        values = compute_person_quantiles(np.where(np.isinf(values), np.nan, values), person_ids)
        if field.values or field.computed or len(values) < MIN_GROUP_SIZE:
            continue
        low, high = field.seen
        # Severe illness also exceeds the training range, so require most values or a distant median.
        quartiles = np.quantile(values, (0.25, 0.5, 0.75))
        is_median_outlying = not low - field.span / 2 <= quartiles[1] <= high + field.span / 2
        if is_median_outlying or quartiles[2] < low or quartiles[0] > high:
            yield Finding(
                "unit_change",
                f"{field.name} is typically {quartiles[1]:.2g} here, and the model knows {low:g} to "
                f"{high:g} {field.unit}".rstrip()
                + ". It is in another unit, or these are very different people.",
            )


def iter_drift_findings(drifts: list[Drift]) -> Iterator[Finding]:
    notable_drifts = sorted(
        (drift for drift in drifts if drift.is_notable), key=lambda item: -abs(item.shift)
    )
    if notable_drifts:
        drifts_text = "; ".join(
            f"{item.field} ({format_drift(item)})" for item in notable_drifts[:5]
        )
        suffix = f"; and {len(notable_drifts) - 5} more" if len(notable_drifts) > 5 else ""
        yield Finding(
            "drift", f"these people differ from those that it learned from: {drifts_text}{suffix}."
        )


def format_drift(drift: Drift) -> str:
    if drift.what == "median":
        return f"median {drift.now:g}, was {drift.before:g}"
    return f"{drift.what}: {drift.now:.0%}, was {drift.before:.0%}"


def estimate_reference_size(
    metrics: dict[str, Any], split_name: str, person_ids: np.ndarray
) -> int:
    """Return the number of people in the split `split_name` of the build, or 0 if it has no rows.

    If `metrics` has only row counts, assume as many rows per person as in `person_ids`.
    """
    if person_count := metrics.get("people", {}).get(split_name):
        return person_count
    row_count = metrics.get("rows", {}).get(split_name)
    return max(row_count * count_people(person_ids) // len(person_ids), 1) if row_count else 0


def detect_risk_drift(
    metrics: dict[str, Any],
    is_high_risk: np.ndarray,
    person_ids: np.ndarray,
    sample_weights: np.ndarray,
) -> Iterator[Finding]:
    """Yield a finding if the mean of `is_high_risk` has shifted from `metrics["share_high"]`.

    Both are fractions of rows, weighted by `sample_weights`.
    `person_ids` must have at least `MIN_GROUP_SIZE` people, and none
    has more weight than the person with the `MIN_GROUP_SIZE`-th most rows.
    """
    row_counts = np.bincount(person_ids)
    person_weights = np.minimum(row_counts, np.sort(row_counts)[-MIN_GROUP_SIZE])
    weights = sample_weights * person_weights[person_ids] / row_counts[person_ids]
    person_weights = np.bincount(person_ids, weights)
    reference_rate = metrics.get("share_high")
    current_rate = float(np.average(is_high_risk, weights=weights))
    reference_size = estimate_reference_size(metrics, "test", person_ids)
    if reference_rate is not None and reference_size:
        # Kish's design effect for unequal weights and numbers of visits, which is assumed for both samples.
        design_effect = (
            count_people(person_ids) * np.square(person_weights).sum() / person_weights.sum() ** 2
        )
        min_shift = compute_min_shift(
            1, reference_size / design_effect, count_people(person_ids) / design_effect
        )
        if abs(compute_proportion_shift(reference_rate, current_rate, 0.02)) > min_shift:
            direction = "more" if current_rate > reference_rate else "fewer"
            yield Finding(
                "risk_drift",
                f"it flags far {direction} people here than the {reference_rate:.0%} of its test.",
            )
