"""Encode a table's outcome as a class, or as an event indicator and a follow-up time."""

from typing import Any

import numpy as np

from pocketcare import Field
from pocketcare.bundle import CENSORED, CLASS_SEPARATOR
from pocketcare.inputs import (
    NO_ALIASES,
    YES_ALIASES,
    FieldEncoder,
    are_yes_no_aliases,
    encode_column,
)

from ..errors import DataError
from ..spec.outcome import Outcome
from .labels import find_label_indexes, get_distinct_labels
from .outcome_condition import evaluate_outcome_condition
from .outcome_declaration import check_declared_values

MAX_CLASSES = 20
_CONDITION_CLASSES = ("no", "yes")


def get_outcome_classes(
    outcome: Outcome, columns: dict[str, Any]
) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """Return the class labels of `outcome` and the indexes of the bad ones.

    For a survival outcome, these are the values of the event column, merged by `FollowUp` status.
    """
    if outcome.when:
        return _CONDITION_CLASSES, (1,)
    name = str(outcome.column or outcome.event)
    classes = (
        get_distinct_labels(outcome.values)
        if outcome.values
        else get_distinct_labels(columns[name], outcome.missing or ())
    )
    if outcome.event and not outcome.bad:
        if not are_yes_no_aliases(classes):
            raise DataError(
                f"{name} is not 0 or 1, so say which values are the event, as outcome.bad"
            )
        return (CLASS_SEPARATOR.join(NO_ALIASES), CLASS_SEPARATOR.join(YES_ALIASES)), (1,)
    check_class_count(name, classes)
    bad_codes = find_label_indexes(outcome.bad or (), classes, "outcome.bad")
    if len(bad_codes) == len(classes):
        raise DataError("outcome.bad names every class, so everyone's risk would be 1")
    check_declared_values(outcome, classes)
    if not (outcome.binary or outcome.event):
        return classes, tuple(bad_codes)
    competing_codes = find_label_indexes(outcome.competing or (), classes, "outcome.competing")
    other_codes = [code for code in range(len(classes)) if code not in bad_codes + competing_codes]
    code_groups = (other_codes, bad_codes, competing_codes)[: 3 if competing_codes else 2]
    return tuple(
        CLASS_SEPARATOR.join(classes[code] for code in codes) or CENSORED for codes in code_groups
    ), (1,)


def check_class_count(column_name: str, classes: tuple[str, ...]) -> None:
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise DataError(
            f"an outcome needs 2 to {MAX_CLASSES} classes, and {column_name} has {len(classes)}"
        )


def read_outcomes(
    outcome: Outcome, columns: dict[str, Any], classes: tuple[str, ...]
) -> np.ndarray:
    """Encode `outcome` from `columns` as an array of shape [rows, 2].

    Each row holds an index into `classes` and the follow-up time, which is 0 if `outcome.time` is
    unset. A missing value is NaN, and an unparsable one is `REJECTED`.
    """
    if outcome.when:
        y = evaluate_outcome_condition(outcome, columns[str(outcome.column)])
        return np.stack([y, np.zeros(len(y))], 1)
    is_merged = outcome.binary or bool(outcome.event)
    class_labels = [
        class_name.split(CLASS_SEPARATOR) if is_merged else [class_name] for class_name in classes
    ]
    labels = tuple(label for group in class_labels for label in group)
    y = encode_column(
        FieldEncoder(Field("", "category", values=labels, missing=tuple(outcome.missing or ()))),
        columns[outcome.column or str(outcome.event)],
    )
    group_ends = np.cumsum([len(group) for group in class_labels])
    y = np.where(np.isfinite(y), group_ends.searchsorted(y, "right"), y)
    if not outcome.time:
        return np.stack([y, np.zeros(len(y))], 1)
    field = Field("", "number", range=(0, 1e15), missing=tuple(outcome.missing_time or ()))
    time = encode_column(FieldEncoder(field), columns[outcome.time])
    return np.stack([y, time], 1)
