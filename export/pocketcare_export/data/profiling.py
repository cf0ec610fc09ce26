"""Build the bundle's fields from the spec's features and the statistics of the data."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pocketcare import Field
from pocketcare.bundle import MAX_VALUES
from pocketcare.core import replace_bounds_with_limits
from pocketcare.inputs import map_columns_to_fields

from ..errors import DataError
from ..privacy import (
    MIN_GROUP_SIZE,
    coarsen_values,
    compute_anonymous_range,
    count_people,
    floor_to_power_of_ten,
    round_to_grid,
)
from ..spec.feature import Feature
from ..spec.schema import Spec
from ..utils.visits import compute_person_quantiles, get_distinct_person_values
from .cohort import Cohort
from .labels import find_label_indexes, get_distinct_labels

_RANGE_MARGIN_WIDTHS = 5
# As a fraction of the width of the observed range.
_NEAR_ZERO_FRACTION = 0.1
_MIN_RESOLUTION_DEGREES = 0.01
_COORDINATE_RANGES = ((-90.0, 90.0), (-180.0, 180.0))


def is_serial_id(column_values: np.ndarray) -> bool:
    """Return whether `column_values` are unique, nearly consecutive integers, as serial ids are."""
    is_integer = len(column_values) >= 2 * MIN_GROUP_SIZE and bool((column_values % 1 == 0).all())
    return is_integer and np.ptp(column_values) < 2 * len(column_values) == 2 * len(
        np.unique(column_values)
    )


def create_declared_field(field_name: str, feature: Feature, columns: dict[str, Any]) -> Field:
    """Create the field `field_name` that `feature` declares, without training statistics.

    If a categorical `feature` lists no values, its categories are read from `columns`.
    """
    sentinels = tuple(feature.missing or ())
    field = Field(
        field_name,
        feature.type,
        feature.label,
        feature.unit,
        optional=True,
        missing=sentinels,
        **feature.parsing_attributes,
    )
    if feature.columns:
        axes = zip(feature.columns, _COORDINATE_RANGES, strict=True)
        return field._replace(
            axes=tuple(
                Field(key, "number", optional=True, range=bounds, missing=sentinels)
                for key, bounds in axes
            )
        )
    field = field._replace(
        **{key: getattr(feature, key) for key in ("effect", "change", "step", "max_move", "cost")}
    )
    if feature.is_numeric or feature.type == "date":
        return field._replace(range=feature.range or (-1e15, 1e15), safe=tuple(feature.safe or ()))
    values = tuple(feature.values or get_distinct_labels(columns[field_name], sentinels))
    if not values:
        raise DataError(f"{field_name} is blank in every row; remove it from the spec")
    if len(values) > MAX_VALUES:
        raise DataError(f"{field_name} has {len(values)} categories, and the limit is {MAX_VALUES}")
    safe_codes = find_label_indexes(feature.safe or (), values, f"features.{field_name}.safe")
    return field._replace(values=values, safe=tuple(values[code] for code in safe_codes))


def profile_cohort(spec: Spec, cohort: Cohort, is_training: np.ndarray) -> Cohort:
    """Return `cohort` with each field profiled on the rows where `is_training`."""
    field_indexes = map_columns_to_fields(cohort.fields)
    fields = []
    x = cohort.x.copy()
    for index, field in enumerate(cohort.fields):
        field_columns = x[:, field_indexes.index(index) :][:, : len(field.inputs)]
        field_columns[np.isnan(field_columns).any(1)] = np.nan
        feature = spec.features[field.name]
        if (
            feature.is_numeric
            and not feature.range
            and is_serial_id(get_distinct_person_values(field_columns[:, 0], cohort.person))
        ):
            raise DataError(
                f"{field.name} looks like an id, since it numbers the people: remove it from the "
                "spec, or give its range if it is a measurement"
            )
        field = _unwrap_longitudes(field, field_columns)
        field = profile_field(field, feature, field_columns, cohort.person, is_training)
        fields.append(_resolve_max_move(field, field_columns[is_training, 0]))
    return replace(cohort, fields=tuple(fields), x=x)


def impute_fallbacks(cohort: Cohort, accepts_missing_mask: Sequence[bool]) -> Cohort:
    """Impute missing values in the columns of `cohort` where `accepts_missing_mask` is False.

    Only those columns keep their fallback value.
    """
    resolved_inputs = {
        field.name: field._replace(fallback=None)
        if accepts_missing
        else field._replace(blank_learned=False)
        for field, accepts_missing in zip(cohort.inputs, accepts_missing_mask, strict=True)
    }
    fields = tuple(
        field._replace(axes=tuple(resolved_inputs[name] for name in field.columns))
        if field.axes
        else resolved_inputs[field.name]
        for field in cohort.fields
    )
    fallbacks = np.array([field.fallback for field in resolved_inputs.values()], float)
    return replace(cohort, fields=fields, x=np.where(np.isnan(cohort.x), fallbacks, cohort.x))


def profile_field(
    field: Field, feature: Feature, x: np.ndarray, person_ids: np.ndarray, is_training: np.ndarray
) -> Field:
    """Return `field` with statistics computed from `x`.

    The valid range and `optional` use every row; other statistics use the rows where `is_training`.
    """
    is_missing = np.isnan(x).any(1)
    is_optional = (
        count_people(person_ids[is_missing]) >= MIN_GROUP_SIZE
        if feature.optional is None
        else feature.optional
    )
    is_blank_learned = (
        is_optional and count_people(person_ids[is_missing & is_training]) >= MIN_GROUP_SIZE
    )
    inputs = []
    for column, values in zip(field.inputs, x.T, strict=True):
        column = column._replace(optional=is_optional, blank_learned=is_blank_learned)
        if column.values:
            column = _profile_categories(
                column, feature, values[is_training], person_ids[is_training]
            )
        else:
            column = _profile_numbers(
                column, bool(field.axes), values[is_training], person_ids[is_training]
            )
            column = (
                column if feature.range else _infer_valid_range(column, bool(field.axes), values)
            )
        inputs.append(column)
    if not field.axes:
        return inputs[0]
    return field._replace(optional=is_optional, blank_learned=is_blank_learned, axes=tuple(inputs))


def _profile_categories(
    field: Field, feature: Feature, codes: np.ndarray, person_ids: np.ndarray
) -> Field:
    person_counts = np.array(
        [count_people(person_ids[codes == code]) for code in range(len(field.values))]
    )
    if person_counts.max() < MIN_GROUP_SIZE or (
        not feature.values and 2 * person_counts[person_counts < 3].sum() > person_counts.sum()
    ):
        raise DataError(
            f"too few people share the values of {field.name}: if it is an id or free text, "
            "remove it from the spec"
        )
    rare_values = tuple(
        value
        for value, person_count in zip(field.values, person_counts, strict=True)
        if person_count < MIN_GROUP_SIZE
    )
    return field._replace(rare=rare_values, fallback=float(person_counts.argmax()))


def _profile_numbers(
    field: Field, is_location: bool, column_values: np.ndarray, person_ids: np.ndarray
) -> Field:
    bounds = compute_anonymous_range(column_values, person_ids)
    if bounds is None:
        raise DataError(
            f"fewer than {MIN_GROUP_SIZE} people in training gave {field.name}; remove it"
        )
    present_values = column_values[~np.isnan(column_values)]
    # A bound's substitute has more digits than the column records.
    replace_bounds_with_limits(present_values)
    magnitude = floor_to_power_of_ten((bounds[1] - bounds[0]) or abs(bounds[0]) or 1)
    if is_location:
        grid_step = resolution = max(magnitude / 10, _MIN_RESOLUTION_DEGREES)
    else:
        resolution = (
            1.0 if field.type == "integer" else _infer_resolution(present_values, magnitude)
        )
        grid_step = max(magnitude / 100, resolution)
    low = float(round_to_grid(bounds[0], grid_step, np.floor))
    high = float(round_to_grid(bounds[1], grid_step, np.ceil))
    field = field._replace(
        seen=(max(low, field.range[0]), min(high, field.range[1])), resolution=resolution
    )
    if field.change and not field.step:
        # Refine the resolution until the safe range contains a grid point.
        while round_to_grid(field.safe[1], resolution, np.floor) < field.safe[0]:
            resolution /= 10
        field = field._replace(resolution=resolution)
    return field._replace(
        fallback=float(
            coarsen_values(field, np.median(compute_person_quantiles(column_values, person_ids)))
        )
    )


def _infer_resolution(column_values: np.ndarray, magnitude: float) -> float:
    """Return the decimal precision of `column_values`, down to `magnitude / 1000`."""
    resolution = min(1.0, magnitude)
    while (
        resolution > magnitude / 999
        and np.isclose(round_to_grid(column_values, resolution), column_values, 1e-6).mean() < 0.95
    ):
        resolution = floor_to_power_of_ten(resolution / 10)
    return resolution


def _infer_valid_range(field: Field, is_location: bool, column_values: np.ndarray) -> Field:
    """Return `field` with a valid range that extends the observed range to cover `column_values`.

    The margin doubles until every value fits, so it does not disclose the most extreme one.
    """
    low, high = field.seen
    margin = _RANGE_MARGIN_WIDTHS * ((high - low) or max(abs(low), 1))
    while np.nanmin(column_values) < low - margin or np.nanmax(column_values) > high + margin:
        margin *= 2
    lower_bound = low - margin
    upper_bound = high + margin
    zero_tolerance = _NEAR_ZERO_FRACTION * (high - low)
    # A column bounded away from zero keeps its sign. Coordinates may cross zero.
    if not is_location and low > zero_tolerance and np.nanmin(column_values) >= 0:
        lower_bound = max(lower_bound, 0)
    if not is_location and high < -zero_tolerance and np.nanmax(column_values) <= 0:
        upper_bound = min(upper_bound, 0)
    bounds = [lower_bound, upper_bound, *field.safe]
    limits = np.clip([min(bounds), max(bounds)], *field.range)
    return field._replace(range=(float(f"{limits[0]:.12g}"), float(f"{limits[1]:.12g}")))


def _unwrap_longitudes(field: Field, x: np.ndarray) -> Field:
    """Map longitudes to [0, 360) if the locations span the antimeridian.

    Modify `x` in place and return the updated `field`.
    """
    longitudes = x[~np.isnan(x[:, -1]), -1]
    if not field.axes or not len(longitudes) or np.ptp(longitudes % 360) + 90 > np.ptp(longitudes):
        return field
    x[:, 1] %= 360
    return field._replace(axes=(field.axes[0], field.axes[1]._replace(wraps=True, range=(0, 360))))


def _resolve_max_move(field: Field, column_values: np.ndarray) -> Field:
    """Return `field` with `max_move` defaulting to one standard deviation of `column_values`.

    Few people achieve a larger change.
    """
    if field.max_move == math.inf:
        return field._replace(max_move=None)
    if field.max_move or field.values or not field.change:
        return field
    std = float(np.nanstd(column_values.clip(*field.seen)))
    rounded_std = float(
        round_to_grid(std, max(field.resolution, floor_to_power_of_ten(std or 1) / 10), np.floor)
    )
    return field._replace(max_move=max(rounded_std, field.step or field.resolution))
