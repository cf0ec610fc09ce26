"""Compute a table's derived features with the device's code, and profile their sources."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pocketcare import Field
from pocketcare.bundle import MAX_FORMULA_STEPS, StoredDerivation
from pocketcare.inputs import Derivation, RowEncoder, encode_column, flatten_fields

from ..errors import SpecError
from ..privacy import MIN_GROUP_SIZE, count_people
from ..spec.expressions import parse_formula
from ..spec.schema import Spec
from . import profiling
from .cohort import Cohort
from .questions import create_question_fields
from .sources import RawTable


def compile_formulas(spec: Spec, input_fields: Sequence[Field]) -> list[StoredDerivation]:
    """Compile the formula of each derived field in `input_fields`, in evaluation order."""
    derived_fields = {field.name: field for field in input_fields if field.derived}
    features = spec.features | spec.questions
    formulas: list[StoredDerivation] = []
    for name in filter(derived_fields.__contains__, spec.formula_graph.inputs):
        text = str(features[name].formula)
        steps = parse_formula(text, input_fields, derived_fields[name])
        formulas.append({"name": name, "steps": steps, "text": " ".join(text.split())})
    if sum(len(formula["steps"]) for formula in formulas) > MAX_FORMULA_STEPS:
        raise SpecError(f"the features' formulas have over {MAX_FORMULA_STEPS:,} steps in total")
    return formulas


def create_table_encoder(
    spec: Spec,
    predictors: tuple[Field, ...],
    max_blanks: int,
    source_fields: Sequence[Field] = (),
) -> RowEncoder:
    """Return an encoder of `predictors`, followed by the questions that a table determines.

    Those are the sources of derived predictors, and the derived questions that need nothing else.
    A question has the attributes of its entry in `source_fields`, or else accepts blanks.
    """
    table_features = spec.table_features
    graph = spec.formula_graph
    known_fields = {field.name: field for field in source_fields}
    questions = tuple(
        known_fields.get(field.name, field._replace(optional=True))
        for field in create_question_fields(spec)
        if field.name in table_features
        or (field.derived and table_features.keys() >= set(graph.list_sources([field.name])))
    )
    fields = mark_derived_fields(spec, predictors) + questions
    inputs = flatten_fields(fields)
    formulas = compile_formulas(spec, inputs)
    return RowEncoder(fields, max_blanks, (), Derivation(inputs, formulas) if formulas else None)


def mark_derived_fields(spec: Spec, predictors: tuple[Field, ...]) -> tuple[Field, ...]:
    return tuple(
        field._replace(derived=spec.features[field.name].formula is not None)
        for field in predictors
    )


def encode_table(encoder: RowEncoder, columns: Mapping[str, Any]) -> np.ndarray:
    """Return the raw `columns` encoded as [rows, columns], with `REJECTED` for invalid values."""
    asked_columns = {
        index: encode_column(encoder.field_encoders[index], columns[name])
        for name, index in encoder.asked_indexes.items()
    }
    blank_column = np.full(len(next(iter(asked_columns.values()))), np.nan)
    x = np.column_stack(
        [asked_columns.get(index, blank_column) for index in range(len(encoder.inputs))]
    )
    encoder.derive_columns(x.T)
    return x


def decode_derived_columns(encoder: RowEncoder, x: np.ndarray) -> dict[str, list[Any]]:
    """Return each derived column of `x` as a raw column, which is blank where it is invalid."""
    return {
        field.name: list(
            map(field.decode_value, np.where(np.isinf(values), np.nan, values).tolist())
        )
        for field, values in zip(encoder.inputs, x.T, strict=True)
        if field.derived
    }


def create_declared_encoder(spec: Spec, columns: Mapping[str, Any]) -> RowEncoder:
    """Return the encoder of a training table with the raw `columns`, before any profiling."""
    predictors = tuple(
        profiling.create_declared_field(
            name, feature, {name: ()} if feature.formula else dict(columns)
        )
        for name, feature in spec.features.items()
    )
    return create_table_encoder(spec, predictors, len(predictors))


def add_derived_columns(spec: Spec, table: RawTable) -> RawTable:
    """Return `table` with a computed column for each derived predictor."""
    if not spec.formula_graph.predictor_sources:
        return table
    encoder = create_declared_encoder(spec, table.columns)
    derived_columns = decode_derived_columns(encoder, encode_table(encoder, table.columns))
    return replace(table, columns=table.columns | derived_columns)


def separate_sources(spec: Spec, cohort: Cohort) -> Cohort:
    """Return `cohort`, which has a table encoder's columns, with only the predictors in `x`."""
    source_names = spec.formula_graph.predictor_sources
    columns = [index for index, field in enumerate(cohort.inputs) if field.name in source_names]
    if columns:
        source_fields = tuple(cohort.inputs[index] for index in columns)
        cohort = replace(cohort, source_fields=source_fields, source_x=cohort.x[:, columns])
    if len(cohort.fields) == len(spec.features):
        return cohort
    return cohort.select_fields(spec.features)


def profile_sources(spec: Spec, cohort: Cohort, is_training: np.ndarray) -> Cohort:
    """Profile the non-predictor sources of `cohort`, whose predictors are already profiled.

    A derived predictor becomes optional if one of its sources is.
    """
    if cohort.source_x is None:
        return cohort
    predictors = {field.name: field for field in cohort.fields}
    source_fields = tuple(
        predictors.get(field.name) or _profile_question(spec, cohort, field, values, is_training)
        for field, values in zip(cohort.source_fields, cohort.source_x.T, strict=True)
    )
    fields = allow_derived_blanks(spec, cohort.fields, source_fields)
    return replace(cohort, fields=fields, source_fields=source_fields)


def allow_derived_blanks(
    spec: Spec, predictors: tuple[Field, ...], source_fields: Sequence[Field]
) -> tuple[Field, ...]:
    """Make each derived one of `predictors` optional if a source is, unless `spec` says otherwise."""
    optional_names = {field.name for field in source_fields if field.optional}
    graph = spec.formula_graph
    return tuple(
        field._replace(optional=True)
        if spec.features[field.name].optional is None
        and optional_names.intersection(graph.list_sources([field.name]))
        else field
        for field in predictors
    )


def _profile_question(
    spec: Spec, cohort: Cohort, field: Field, values: np.ndarray, is_training: np.ndarray
) -> Field:
    feature = spec.questions[field.name]
    if field.type == "date":
        has_blanks = count_people(cohort.person[np.isnan(values)]) >= MIN_GROUP_SIZE
        return field._replace(optional=has_blanks if feature.optional is None else feature.optional)
    (profiled_field,) = profiling.profile_cohort(
        spec.model_copy(update={"features": {field.name: feature}}),
        replace(cohort, fields=(field,), x=values[:, None]),
        is_training,
    ).fields
    return profiled_field._replace(fallback=None, blank_learned=False)
