"""Convert logistic regression to a floating-point net with no hidden layer."""

from collections.abc import Mapping

import numpy as np

from pocketcare import Field

from ...data.cohort import Cohort
from ...data.design_matrix import get_clipping_range
from ..links import select_link
from ..net_weights import NetWeights, serialize_net
from ..serialized_model import SerializedModel
from .errors import ExactConversionError
from .trees import ColumnProber, Transform

# Maximum score error, summed over columns. The probability error is at most half of it.
_MAX_CURVE_ERROR = 1.2e-5
# Half of the bundle format's limit. Each knot adds inference latency.
_MAX_KNOTS = 10_000
_PROBE_FRACTIONS = np.array([0.2, 0.5, 0.8])


def convert_linear_model(
    score_function: Transform,
    cohort: Cohort,
    knots_by_column: Mapping[int, np.ndarray] | None = None,
) -> SerializedModel:
    """Convert an additive `score_function`, which maps encoded rows to shape [rows, scores].

    A numeric column's term is linear unless `knots_by_column` has knots for it.
    """
    prober = ColumnProber(cohort, score_function)
    knots = [
        (knots_by_column or {}).get(index, _get_default_knots(field))
        for index, field in enumerate(cohort.inputs)
    ]
    tables = [
        prober.probe_missing_and_values(column_index, points) - prober.baseline_output
        for column_index, points in enumerate(knots)
    ]
    return serialize_net(
        NetWeights(knots, tables, prober.baseline_output),
        select_link(len(prober.baseline_output)),
        quantize=False,
    )


def _get_default_knots(field: Field) -> np.ndarray:
    if field.values:
        return np.arange(len(field.values), dtype=float)
    return np.unique(
        _round_to_float32(np.array([*field.range, *get_clipping_range(field), *field.seen]))
    )


def _round_to_float32(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32).astype(float)


def _round_to_field_type(field: Field, values: np.ndarray) -> np.ndarray:
    return _round_to_float32(np.rint(values) if field.type == "integer" else values)


def _compute_interpolation_errors(
    prober: ColumnProber, column_index: int, lower_bounds: np.ndarray, upper_bounds: np.ndarray
) -> np.ndarray:
    """Return the maximum linear interpolation error of the term of `column_index` per interval.

    `lower_bounds` and `upper_bounds` have shape [intervals].
    """
    probe_points = _round_to_field_type(
        prober.inputs[column_index],
        lower_bounds + _PROBE_FRACTIONS[:, None] * (upper_bounds - lower_bounds),
    ).clip(lower_bounds, upper_bounds)
    scores = prober.probe_values(
        column_index, np.concatenate([lower_bounds, upper_bounds, *probe_points])
    )
    if not np.isfinite(scores).all():
        raise ExactConversionError(
            f"it has no answer for part of the range of {prober.inputs[column_index].name}"
        )
    low_scores, high_scores, *interior_scores = scores.reshape(
        2 + len(_PROBE_FRACTIONS), len(lower_bounds), -1
    )
    interpolated_scores = low_scores + (
        (probe_points - lower_bounds) / (upper_bounds - lower_bounds)
    )[..., None] * (high_scores - low_scores)
    # Subtract the rounding noise of a float32 model, which is not nonlinearity.
    noise = 1e-7 * np.maximum(abs(low_scores), abs(high_scores))
    return (abs(interior_scores - interpolated_scores) - noise).max((0, 2))


def _get_initial_knots(field: Field) -> np.ndarray:
    return np.union1d(
        _get_default_knots(field), _round_to_field_type(field, np.linspace(*field.seen, 17))
    )


def find_nonlinear_columns(prober: ColumnProber) -> list[int]:
    """Return the indexes of the numeric columns of `prober` whose terms are nonlinear.

    A term is nonlinear if interpolation between its default knots errs by more than
    `_MAX_CURVE_ERROR`.
    """
    nonlinear_columns = []
    for column_index, field in enumerate(prober.inputs):
        if not field.values and len(knots := _get_default_knots(field)) > 1:
            errors = _compute_interpolation_errors(prober, column_index, knots[:-1], knots[1:])
            if errors.max() > _MAX_CURVE_ERROR:
                nonlinear_columns.append(column_index)
    return nonlinear_columns


def refine_knots(prober: ColumnProber, column_indexes: list[int]) -> dict[int, np.ndarray]:
    """Bisect the knot intervals of `column_indexes` until linear interpolation is accurate.

    The error summed over these columns must be at most `_MAX_CURVE_ERROR`. Raise
    `ExactConversionError` at a discontinuity, or if more than `_MAX_KNOTS` knots are required.
    """
    knots_by_column: dict[int, np.ndarray] = {}
    for column_index in column_indexes:
        field = prober.inputs[column_index]
        knots = _get_initial_knots(field)
        lower_bounds = knots[:-1]
        upper_bounds = knots[1:]
        while len(lower_bounds):
            exceeds_tolerance = _compute_interpolation_errors(
                prober, column_index, lower_bounds, upper_bounds
            ) > _MAX_CURVE_ERROR / len(column_indexes)
            lower_bounds = lower_bounds[exceeds_tolerance]
            upper_bounds = upper_bounds[exceeds_tolerance]
            midpoints = _round_to_field_type(field, (lower_bounds + upper_bounds) / 2)
            knots = np.union1d(knots, midpoints)
            if len(knots) + sum(map(len, knots_by_column.values())) > _MAX_KNOTS:
                raise ExactConversionError(f"its curves would need over {_MAX_KNOTS:,} knots")
            # A discontinuity lies between adjacent float32 values, where it cannot be probed.
            if field.type != "integer" and _are_adjacent_floats(lower_bounds, midpoints).any():
                raise ExactConversionError(
                    f"it jumps at some values of {field.name}, and is not all bins"
                )
            lower_bounds = np.append(lower_bounds, midpoints)
            upper_bounds = np.append(midpoints, upper_bounds)
            lower_bounds, upper_bounds = (
                lower_bounds[lower_bounds < upper_bounds],
                upper_bounds[lower_bounds < upper_bounds],
            )
        knots_by_column[column_index] = knots
    return knots_by_column


def _are_adjacent_floats(lower_bounds: np.ndarray, upper_bounds: np.ndarray) -> np.ndarray:
    return upper_bounds - lower_bounds <= np.spacing(abs(upper_bounds).astype(np.float32))
