"""Tell the file readers what a spec declares about a table's columns and events."""

from pocketcare import Field
from pocketcare.tabular import ColumnDeclaration, JoinRequest, ReadOptions

from ..spec.outcome import Outcome
from ..spec.schema import Spec

_OUTCOME_VALUE_KEYS = ("values", "bad", "good", "censored", "competing")
# The keys that name a column of numbers or dates.
_NUMERIC_OUTCOME_KEYS = ("time", "entry", "start", "end")


def get_read_options(spec: Spec, is_training: bool = False) -> ReadOptions:
    """Return the options that read a table for `spec`. `is_training` validates its `[join]`."""
    declarations = _get_outcome_declarations(spec.outcome)
    features = spec.features | spec.questions
    for name, feature in features.items():
        is_numeric = feature.type not in ("category", "ordinal")
        declaration = ColumnDeclaration(
            is_numeric,
            feature.values or (),
            feature.missing,
            feature.blank is not None,
            feature.calendar,
        )
        declarations |= dict.fromkeys(feature.columns or [name], declaration)
    join_request = JoinRequest(
        spec.join.to_event_join() if spec.join else None,
        [*spec.outcome.required_columns, *filter(None, [spec.outcome.end])],
        None if spec.outcome.end else spec.outcome.time,
        is_training,
    )
    pair_fields = tuple(
        Field(
            name, feature.type, missing=tuple(feature.missing or ()), **feature.parsing_attributes
        )
        for name, feature in features.items()
        if feature.pair
    )
    return ReadOptions(declarations, join_request, pair_fields=pair_fields)


def _get_outcome_declarations(outcome: Outcome) -> dict[str, ColumnDeclaration]:
    keys = outcome.model_dump(exclude_none=True)
    declarations = {
        keys[key]: ColumnDeclaration(
            True, missing=outcome.missing_time, calendar=outcome.calendar or "gregorian"
        )
        for key in _NUMERIC_OUTCOME_KEYS
        if keys.get(key)
    }
    values = [value for key in _OUTCOME_VALUE_KEYS for value in keys.get(key, ())]
    if name := outcome.column or outcome.event:
        declarations[name] = ColumnDeclaration(outcome.is_numeric, values, outcome.missing)
    return declarations
