"""Compute a bundle's derived features for a table of local records."""

from typing import Any

import numpy as np

from pocketcare import Field
from pocketcare.bundle import Bundle
from pocketcare.inputs import RowEncoder
from pocketcare.model import create_assessor, create_scorer

from ...data.derived_columns import decode_derived_columns, encode_table
from ...spec.feature import Feature
from ...spec.schema import Spec


def replace_derived_features(bundle: Bundle, spec: Spec) -> Spec:
    """Return the reconstructed `spec` with each derived predictor replaced by its sources."""
    if "derived" not in bundle.manifest:
        return spec
    encoder = _create_encoder(bundle)
    derived_columns = [i for i, f in enumerate(encoder.inputs) if f.derived and f.predictor]
    features = {
        field.name: spec.features[field.name]
        for field in encoder.fields
        if field.predictor and not field.derived
    }
    for column in encoder.resolve_sources(derived_columns):
        field = encoder.inputs[column]
        features.setdefault(field.name, _to_source_feature(field))
    return spec.model_copy(update={"features": features})


def _to_source_feature(field: Field) -> Feature:
    # The bundle's field is already validated.
    keys = Feature.model_fields.keys() & set(Field._fields) - {"values", "missing", "safe"}
    return Feature.model_construct(
        **{key: getattr(field, key) for key in keys},
        values=list(field.values) or None,
        missing=list(field.missing) or None,
    ).model_copy(update={"range": None} if field.values else {})


def compute_derived_columns(bundle: Bundle, columns: dict[str, Any]) -> dict[str, Any]:
    """Return the raw `columns`, with each derived feature whose sources they have, and no other."""
    if "derived" not in bundle.manifest:
        return columns
    encoder = _create_encoder(bundle)
    blank_column = np.full(len(next(iter(columns.values()))), None)
    x = encode_table(encoder, dict.fromkeys(encoder.asked_indexes, blank_column) | columns)
    derived_columns = decode_derived_columns(encoder, x)
    result = {name: column for name, column in columns.items() if name not in derived_columns}
    for name, column in derived_columns.items():
        sources = encoder.resolve_sources([encoder.column_indexes[name]])
        if all(encoder.inputs[source].name in columns for source in sources):
            result[name] = column
    return result


def _create_encoder(bundle: Bundle) -> RowEncoder:
    return create_assessor(bundle, create_scorer(bundle)).encoder
