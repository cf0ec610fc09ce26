"""Non-predictor fields, which clinical rules and formulas read."""

from collections.abc import Iterator

import numpy as np

from pocketcare import Field
from pocketcare.inputs import FALSE, Expression, flatten_fields, to_epoch_day

from ..spec.expressions import parse_expression
from ..spec.feature import Feature
from ..spec.schema import Spec
from .profiling import create_declared_field

# A date's `seen` bounds the dates of synthetic rows, which must stay valid on a device.
_MAX_SYNTHETIC_DATE = to_epoch_day(2026, 1, 1)
_MIN_SYNTHETIC_VISIT_DATE = to_epoch_day(1980, 1, 1)


def create_question_fields(spec: Spec) -> tuple[Field, ...]:
    return tuple(_create_question_field(name, feature) for name, feature in spec.questions.items())


def _create_question_field(field_name: str, feature: Feature) -> Field:
    is_derived = feature.formula is not None
    field = create_declared_field(field_name, feature, {field_name: ()})._replace(
        # A derived value is required through its sources, unless the spec says otherwise.
        optional=is_derived if feature.optional is None else feature.optional,
        predictor=False,
        derived=is_derived,
    )
    if field.values:
        return field
    low, high = field.range
    if field.type == "date" and low < _MAX_SYNTHETIC_DATE:
        high = min(high, _MAX_SYNTHETIC_DATE)
        low = min(max(low, _MIN_SYNTHETIC_VISIT_DATE), high) if field.default else low
    return field._replace(seen=(low, high))


def pad_question_columns(x: np.ndarray, column_count: int) -> np.ndarray:
    return np.pad(x, ((0, 0), (0, column_count - x.shape[1])), constant_values=np.nan)


def evaluate_checks(
    spec: Spec, fields: tuple[Field, ...], x: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the expression of each of `spec.checks` and a mask of the rows of `x` that fail it."""
    field_names = {field.name for field in fields}
    absent_questions = [f for f in create_question_fields(spec) if f.name not in field_names]
    inputs = flatten_fields((*fields, *absent_questions))
    for check_index, check in enumerate(spec.checks):
        steps = parse_expression(check.require, inputs, f"checks.{check_index}.require")
        yield (
            check.require,
            Expression(steps, inputs).evaluate_batch(pad_question_columns(x, len(inputs))) == FALSE,
        )
