"""Pool rare categories, keeping their labels out of the bundle unless the spec lists them.

A value shared by fewer than `MIN_GROUP_SIZE` people may be a name or a note. Its rows are recoded
as "other", which is also what a health worker enters for such a person. The device rejects the
original value as an unknown category.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pocketcare import Field
from pocketcare.inputs import (
    REJECTED,
    CategoryIndex,
    FieldEncoder,
    encode_column,
    map_columns_to_fields,
    normalize_value,
)

from ..findings import Findings
from ..privacy import MIN_GROUP_SIZE
from ..spec.schema import Spec
from .cohort import Cohort
from .dataset import Dataset

_OTHER_LABEL = "other"
# The rare label of a boolean pair is implied by the common one, so suppression adds no privacy.
_BOOLEAN_LABEL_SETS = ({"no", "yes"}, {"n", "y"}, {"false", "true"}, {"0", "1"})


def pool_rare_categories(spec: Spec, dataset: Dataset, findings: Findings) -> Dataset:
    """Return `dataset` with each suppressed category recoded as "other"."""
    fields = []
    for field in dataset.teaching.fields:
        if suppressed_values := _get_suppressed_values(spec, field):
            field = _pool_field_values(field, suppressed_values)
            findings.add_finding(
                "rare_values_pooled",
                f"values of {field.name} that under {MIN_GROUP_SIZE} people share stay out of the bundle, "
                "since they could identify someone. Their rows count as "
                f"{_get_other_label(field)!r}, and the "
                f"device takes that answer for them. To ship them, list features.{field.name}.values.",
            )
        fields.append(field)
    return dataset.map_splits(lambda cohort: _recode_cohort(cohort, tuple(fields)))


def recode_for_user_model(spec: Spec, cohort: Cohort) -> Cohort:
    """Recode `cohort` as `pool_rare_categories` does, using labels known to the user model.

    If the table has no "other" category, the most frequent category's label is substituted.
    """
    pooled_fields = [
        _pool_field_values(field, _get_suppressed_values(spec, field)) for field in cohort.fields
    ]
    relabeled_fields = tuple(
        field._replace(
            values=tuple(
                value
                if value in original_field.values
                else str(original_field.decode_value(original_field.fallback or 0))
                for value in field.values
            )
        )
        for original_field, field in zip(cohort.fields, pooled_fields, strict=True)
    )
    return replace(_recode_cohort(cohort, tuple(pooled_fields)), fields=relabeled_fields)


def pool_unseen_categories(
    spec: Spec, fields: tuple[Field, ...], columns: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the test `columns` with categories unseen in training mapped to a pooled value.

    Excluding those rows would bias the test set toward common categories.
    """
    columns = dict(columns)
    for field in fields:
        if suppressed_values := _get_suppressed_values(spec, field):
            is_unseen = encode_column(FieldEncoder(field), columns[field.name]) == REJECTED
            columns[field.name] = np.where(
                is_unseen, suppressed_values[0], np.asarray(columns[field.name], object)
            )
    return columns


def _get_suppressed_values(spec: Spec, field: Field) -> tuple[str, ...]:
    if not field.rare or spec.features[field.name].values:
        return ()
    if set(map(normalize_value, field.values)) in _BOOLEAN_LABEL_SETS:
        return ()
    categories = CategoryIndex(field.values)
    referenced_codes = {
        categories.find_code(label) for label in _iter_referenced_labels(spec, field)
    }
    return tuple(value for value in field.rare if field.values.index(value) not in referenced_codes)


def _iter_referenced_labels(spec: Spec, field: Field) -> Iterator[object]:
    yield from field.safe
    for rule in spec.advice.rules:
        for conditions in (rule.when or {}, rule.then or {}):
            yield from conditions.get(field.name, ())
    for texts in spec.texts.values():
        yield from texts.get("values", {}).get(field.name, ())


def _get_other_label(field: Field) -> str:
    """Return the label of the pooled category, using the spelling in `field` if it has one."""
    name = (
        f"{_OTHER_LABEL} value"
        if _OTHER_LABEL in map(normalize_value, field.missing)
        else _OTHER_LABEL
    )
    return next((value for value in field.values if normalize_value(value) == name), name)


def _pool_field_values(field: Field, suppressed_values: tuple[str, ...]) -> Field:
    if not suppressed_values:
        return field
    other_label = _get_other_label(field)
    kept_values = tuple(value for value in field.values if value not in suppressed_values)
    values = kept_values if other_label in kept_values else (*kept_values, other_label)
    rare_values = tuple(value for value in field.rare if value not in suppressed_values)
    # The pooled category is rare at any size: its mean risk does not apply to individual values.
    if other_label not in kept_values:
        rare_values += (other_label,)
    fallback_label = None if field.fallback is None else str(field.decode_value(field.fallback))
    return field._replace(
        values=values,
        rare=rare_values,
        fallback=None if fallback_label is None else float(values.index(fallback_label)),
    )


def _get_column_views(cohort: Cohort) -> list[np.ndarray]:
    """Return a view of each field's first column in `cohort.x`."""
    field_indexes = map_columns_to_fields(cohort.fields)
    return [cohort.x[:, field_indexes.index(index)] for index in range(len(cohort.fields))]


def _recode_cohort(cohort: Cohort, fields: tuple[Field, ...]) -> Cohort:
    if fields == cohort.fields:
        return cohort
    recoded_cohort = replace(cohort, fields=fields, x=cohort.x.copy())
    for original_field, field, column_values in zip(
        cohort.fields, fields, _get_column_views(recoded_cohort), strict=True
    ):
        if original_field.values != field.values:
            pooled_labels = (
                value if value in field.values else _get_other_label(field)
                for value in original_field.values
            )
            codes = np.array([*map(field.values.index, pooled_labels), np.nan])
            column_values[:] = codes[np.nan_to_num(column_values, nan=-1).astype(int)]
    return recoded_cohort
