"""Match the spec's features to a user model's columns."""

import re
from collections.abc import Sequence
from typing import Any

from pocketcare.errors import format_suggestion
from pocketcare.inputs import normalize_text

from ...errors import SpecError
from .adapters import InputSignature

# Maps each feature name to the model's column label, in the model's column order.
ColumnMapping = dict[str, Any]


def match_columns(
    signature: InputSignature,
    feature_names: Sequence[str],
    teacher_columns: Sequence[str] | None,
    selects_columns: bool,
) -> ColumnMapping:
    """Map `feature_names` to the column labels in `signature`, using `teacher_columns` if given.

    If `selects_columns` is true, columns in `signature` that match no feature are allowed.
    """
    column_names = signature.column_names
    feature_by_name = {
        name: _find_feature(name, feature_names, signature.rewrites_names)
        for name in column_names or ()
    }
    if teacher_columns is not None:
        _validate_teacher_columns(
            teacher_columns, feature_names, signature.column_count, feature_by_name
        )
        labels = column_names or (
            teacher_columns if signature.column_count is None else range(len(teacher_columns))
        )
        return dict(zip(teacher_columns, labels, strict=True))
    if signature.column_count == len(feature_names) == 1 and not column_names:
        return {feature_names[0]: 0}
    if column_names is None:
        if signature.column_count is None:
            return {feature: feature for feature in feature_names}
        raise create_column_order_error("does not know the names of its columns")
    columns = {feature: name for name, feature in feature_by_name.items() if feature is not None}
    if len(columns) < len(column_names) and not (selects_columns and columns):
        unmatched_names = [name for name in column_names if name not in columns.values()]
        raise create_column_order_error(
            f"takes {', '.join(map(repr, unmatched_names[:5]))}, which cannot be matched to the spec's "
            "features. Add any that the spec lacks. If they are there under other names"
        )
    return columns


def create_column_order_error(reason: str) -> SpecError:
    return SpecError(
        f"your model {reason}: list the features in the order that it was fitted on, as "
        'teacher_columns = ["first", "second", ...] at the top of the spec'
    )


def _find_feature(column_name: str, feature_names: Sequence[str], is_rewritten: bool) -> str | None:
    """Return the unique entry of `feature_names` that matches `column_name`, or None."""

    def sanitize_name(raw_name: str) -> str:
        return re.sub(r"\W", "_", raw_name)

    if not is_rewritten and column_name in feature_names:
        return column_name
    normalize_name = sanitize_name if is_rewritten else str
    matches = [
        feature
        for feature in feature_names
        if normalize_name(feature) == normalize_name(column_name)
    ]
    matches = matches or [
        candidate
        for candidate in feature_names
        if normalize_text(normalize_name(candidate)) == normalize_text(normalize_name(column_name))
    ]
    return matches[0] if len(matches) == 1 else None


def _validate_teacher_columns(
    teacher_columns: Sequence[str],
    feature_names: Sequence[str],
    column_count: int | None,
    feature_by_name: dict[str, str | None],
) -> None:
    for index, name in enumerate(teacher_columns):
        if name not in feature_names:
            raise SpecError(
                f"teacher_columns names {name!r}, not a feature: {format_suggestion(name, feature_names)}"
            )
        if name in teacher_columns[:index]:
            raise SpecError(f"teacher_columns names {name!r} twice")
    if not teacher_columns or column_count not in (None, 0, len(teacher_columns)):
        raise SpecError(
            f"teacher_columns lists {len(teacher_columns)} features, but your model takes "
            f"{column_count or 'some'}"
        )
    for name, (label, feature) in zip(teacher_columns, feature_by_name.items(), strict=False):
        if feature not in (None, name):
            raise SpecError(
                f"teacher_columns has {name!r} where your model says that it takes {label!r}"
            )
