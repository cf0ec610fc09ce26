"""Validate that the spec declares the meaning of every outcome value."""

import json
import re
from collections.abc import Collection, Sequence

from pocketcare.bundle import CENSORED
from pocketcare.errors import format_choices
from pocketcare.inputs import CategoryIndex, are_yes_no_aliases, normalize_value

from ..errors import DataError
from ..spec.outcome import Outcome
from .audit.factorized_column import normalize_column_name

_EVENT = (
    r"died|dead|death|deaths|deceased|mortality|expired|stillbirth|stillborn|relapsed?|recurrence"
    r"|readmitted|readmission|complications?"
)
_QUALIFIER = (
    r"is|has|had|any|in|at|by|within|before|hospital|maternal|neonatal|infant|child|patient|all"
    r"|cause|discharge|icu|(\d+ ?)?(hours?|days?|weeks?|months?|years?)|\d+[hdwmy]?"
)
# The values of an event column that mean no more than that the event was not observed.
_NO_EVENT = r"0|n|no|false|none|no event|event free|alive|living|censor\w*|still .*|ongoing"
_EVENT_NAME = rf"(({_QUALIFIER}) )*({_EVENT})( ({_QUALIFIER}|{_EVENT}|event))*"


def is_event_name(column_name: str) -> bool:
    """Return whether all of `column_name` denotes an adverse event, so that "yes" is bad."""
    return bool(re.fullmatch(_EVENT_NAME, normalize_column_name(column_name)))


def is_implied_censoring(label: str, labels: Collection[str]) -> bool:
    """Return whether `label`, the only other value among `labels`, just negates the event."""
    return are_yes_no_aliases(labels) or bool(re.fullmatch(_NO_EVENT, normalize_value(label)))


def check_event_name(outcome: Outcome) -> None:
    """Raise `DataError` if `outcome.bad` is unset and the event column's name is ambiguous."""
    name = outcome.event
    if (
        name
        and not outcome.bad
        and normalize_column_name(name) != "event"
        and not is_event_name(name)
    ):
        raise DataError(
            f"the name {name} does not show whether 1 or yes is the event. Say which value is, as "
            "bad = [0] or bad = [1] under [outcome]"
        )


def check_declared_values(outcome: Outcome, labels: Sequence[str]) -> None:
    """Raise `DataError` if any of `labels` is undeclared and would default to a good outcome.

    One label may be undeclared if `outcome` lists no good value, since it must then be the good
    one. For a survival outcome it could be a competing event, so `is_implied_censoring` must hold.
    """
    declared_categories = CategoryIndex(outcome.declared_values)
    undeclared_labels = [
        label
        for label in labels
        if declared_categories.find_code(label) is None
        and not (outcome.event and label == CENSORED)
    ]
    if not undeclared_labels:
        return
    is_implied = len(undeclared_labels) == 1 and not (
        outcome.good or outcome.censored or outcome.competing
    )
    if is_implied and (not outcome.event or is_implied_censoring(undeclared_labels[0], labels)):
        return
    remedy = f"If none is either, put values = {json.dumps(list(labels)[:20], ensure_ascii=False)}"
    if outcome.event:
        remedy = (
            "List as competing each value after which the event cannot happen, such as a discharge or "
            "another cause of death, and as censored each that only ends the follow-up"
        )
    raise DataError(
        f"{outcome.columns[0]} has "
        f"{format_choices([repr(label[:40]) for label in undeclared_labels])}, which the "
        "spec does not account for. Under [outcome], list each bad outcome as bad, and each "
        f"value that means no known outcome as missing. {remedy}"
    )
