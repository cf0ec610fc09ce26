"""Derive fields, the outcome and synthetic rows from a spec, without data."""

import math

import numpy as np

from pocketcare import Field, InputError
from pocketcare.bundle import CLASS_SEPARATOR, MAX_FORMULA_FIELDS, MAX_VALUES, StoredOutcome
from pocketcare.errors import format_suggestion
from pocketcare.inputs import RowEncoder, normalize_value

from ....data.derived_columns import allow_derived_blanks, mark_derived_fields
from ....data.labels import find_label_indexes
from ....data.profiling import create_declared_field
from ....data.questions import create_question_fields
from ....errors import SpecError
from ....privacy import floor_to_power_of_ten, round_to_grid
from ....spec.feature import Feature
from ....spec.outcome import Outcome
from ....spec.schema import Spec
from ....spec.score import DEFAULT_OUTCOME

_OPPOSITE_LABELS = {"yes": "no", "1": "0", "true": "false", "no": "yes", "0": "1", "false": "true"}
# Without data there is no standard deviation, so the default `max_move` is this fraction of the range.
_MAX_MOVE_FRACTION = 0.1


def build_declared_fields(spec: Spec) -> tuple[Field, ...]:
    if len(spec.features) > MAX_FORMULA_FIELDS:
        raise SpecError(f"a score takes at most {MAX_FORMULA_FIELDS} features")
    fields = tuple(_build_field(name, feature) for name, feature in spec.features.items())
    fields = allow_derived_blanks(spec, fields, fields + build_source_fields(spec))
    return mark_derived_fields(spec, tuple(f._replace(blank_learned=f.optional) for f in fields))


def build_source_fields(spec: Spec) -> tuple[Field, ...]:
    """Build the non-predictor fields that the derived predictors of `spec` depend on."""
    source_names = spec.formula_graph.predictor_sources
    return tuple(
        field
        if field.type == "date"
        else _build_field(field.name, spec.questions[field.name])._replace(predictor=False)
        for field in create_question_fields(spec)
        if field.name in source_names
    )


def _build_field(feature_name: str, feature: Feature) -> Field:
    """Build the field for `feature`, with its whole declared range treated as in-distribution."""
    if feature.type == "place":
        raise SpecError(f"features.{feature_name} cannot be a place in a score: use two numbers")
    if not (feature.range or feature.values):
        missing_setting = "a range" if feature.is_numeric else "values"
        raise SpecError(
            f"features.{feature_name} needs {missing_setting}, as a score has no rows to show them"
        )
    if len(feature.values or ()) > MAX_VALUES:
        raise SpecError(f"features.{feature_name} has over {MAX_VALUES} values")
    is_optional = bool(feature.optional)
    field = create_declared_field(feature_name, feature, {feature_name: ()})
    field = field._replace(optional=is_optional)
    if field.max_move == math.inf:
        field = field._replace(max_move=None)
    if field.values:
        return field
    width = field.range[1] - field.range[0]
    resolution = 1.0 if field.type == "integer" else min(floor_to_power_of_ten(width / 100), 1.0)
    if field.type == "integer" and not all(float(end).is_integer() for end in field.range):
        raise SpecError(f"features.{feature_name}.range must be whole numbers for an integer")
    while field.change and not field.step and not _has_safe_grid_point(field, resolution):
        resolution /= 10
    if field.change and not feature.max_move:
        max_move = max(
            float(round_to_grid(_MAX_MOVE_FRACTION * width, resolution)), field.step or resolution
        )
        field = field._replace(max_move=max_move)
    return field._replace(seen=field.range, resolution=resolution)


def _has_safe_grid_point(field: Field, resolution: float) -> bool:
    """Return whether `field.safe` contains a multiple of `resolution`."""
    return resolution < 1e-12 or round_to_grid(field.safe[1], resolution, np.floor) >= field.safe[0]


def build_declared_outcome(outcome: Outcome) -> StoredOutcome:
    if outcome.threshold is None:
        raise SpecError("outcome.threshold is required for a score: there are no rows to choose it")
    if outcome.column == DEFAULT_OUTCOME["column"] and not outcome.label:
        raise SpecError("outcome.label is required for a score: what is it the risk of?")
    classes = ["no", "yes"] if outcome.when else _build_binary_classes(outcome)
    stored_outcome: StoredOutcome = {
        "column": str(outcome.column),
        "classes": classes,
        "bad": classes[1:],
        "good": [],
        "threshold": outcome.threshold,
    }
    if outcome.when:
        stored_outcome["when"] = outcome.when
    return stored_outcome


def _build_binary_classes(outcome: Outcome) -> list[str]:
    """Return the [good, bad] class labels, merging multiple values as `binary` does."""
    bad_labels = outcome.bad or []
    values = tuple(outcome.values or ())
    if not values and len(bad_labels) == 1 and normalize_value(bad_labels[0]) in _OPPOSITE_LABELS:
        return [_OPPOSITE_LABELS[normalize_value(bad_labels[0])], bad_labels[0]]
    codes = find_label_indexes(bad_labels, values, "outcome.bad") if values else []
    if len(codes) == len(values):
        raise SpecError(f"outcome.values must list all that {outcome.column} can be, good and bad")
    return [
        CLASS_SEPARATOR.join(
            value for code, value in enumerate(values) if (code in codes) == is_bad
        )
        for is_bad in (False, True)
    ]


def encode_answers(encoder: RowEncoder, answers: dict[str, str], spec_key: str) -> list[float]:
    """Encode `answers` with `encoder`, or raise a SpecError that names `spec_key`."""
    for name in sorted(answers.keys() - encoder.column_indexes.keys()):
        raise SpecError(
            f"{spec_key} names no predictor {name!r}: {format_suggestion(name, encoder.column_indexes)}"
        )
    try:
        return encoder.encode_row(answers)[0]
    except InputError as error:
        raise SpecError(f"{spec_key} cannot be used: {error}") from None


def encode_reference_row(encoder: RowEncoder, answers: dict[str, str]) -> list[float]:
    """Encode `answers`. A missing answer gets a placeholder, which no explanation uses."""
    placeholders = {
        field.name: field.values[0]
        if field.values
        else str(float(round_to_grid(sum(field.range) / 2, field.resolution)))
        for field in encoder.inputs
    }
    return encode_answers(encoder, placeholders | answers, "score.reference")


def sample_uniform_rows(
    fields: tuple[Field, ...], row_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample `row_count` rows uniformly over the fields' ranges, rounded to their resolution."""
    columns = [
        rng.integers(len(field.values), size=row_count)
        if field.values
        else round_to_grid(rng.uniform(*field.range, row_count), field.resolution).clip(
            *field.range
        )
        for field in fields
    ]
    return np.array(columns, float).T


def sample_boundary_rows(
    fields: tuple[Field, ...],
    column_thresholds: list[tuple[int, float]],
    row_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Sample `row_count` rows that progress from uniform values to corner cases.

    Later rows have more values at a range limit, at zero or at one of `column_thresholds`, which
    holds (column index, threshold) pairs. Optional fields also get missing values (NaN).
    """
    x = sample_uniform_rows(fields, row_count, rng)
    boundary_probability = np.linspace(0, 1.5, row_count)
    for column, field in enumerate(fields):
        boundary_values = [*range(len(field.values))] or [*field.range]
        if not field.values:
            bounds = [
                0.0,
                *(
                    bound
                    for threshold_column, bound in column_thresholds
                    if threshold_column == column
                ),
            ]
            neighbors = np.add.outer(bounds, np.array([-1, 0, 1]) * field.resolution).ravel()
            neighbors = neighbors.round() if field.type == "integer" else neighbors
            valid_neighbors = neighbors[
                (neighbors >= field.range[0]) & (neighbors <= field.range[1])
            ].tolist()
            boundary_values = boundary_values * max(len(valid_neighbors) // 2, 1) + valid_neighbors
        is_selected = rng.random(row_count) < boundary_probability
        x[is_selected, column] = rng.choice(np.array(boundary_values, float), is_selected.sum())
        if not field.values:
            x[-row_count // 4 :, column] = rng.choice(field.range, len(x[-row_count // 4 :]))
        if field.optional:
            x[rng.random(row_count) < 0.2, column] = np.nan
    return x
