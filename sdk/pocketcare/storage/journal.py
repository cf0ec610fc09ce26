"""Journal entries, and the encrypted payload of each entry kind."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from ..bundle.outcomes import BINARY_LABELS, CENSORED
from ..errors import InputError, make_input_error
from ..inputs.field_units import list_units
from ..inputs.fields import Field, FieldEncoder
from ..inputs.ids import normalize_id
from ..inputs.keys import match_keys
from ..inputs.parsing import normalize_value
from ..inputs.rows import Row
from ..model import Model
from ..utils.serialization import to_json_value

_MAX_CASE_ID_LENGTH = 200
_BOOLEAN_ALIASES = {"0": "no", "false": "no", "1": "yes", "true": "yes"}


@dataclass(frozen=True)
class JournalEntry:
    """One journal entry. `kind` is "assessment", "outcome" or "acted".

    Entries from release 0.1.0 have no `digest`.
    """

    model: str
    version: int
    time: str
    sealed: bytes | None
    id: str
    kind: str
    digest: str | None
    replaces: str | None


def build_assessment_payload(
    model: Model, row: Row, assessment_result: object, case_id: object, was_acted_on: bool | None
) -> dict[str, Any]:
    row = model._assessor.encoder.split_pairs(row)
    keys, _ = match_keys(row.keys(), [field.name for field in model.inputs])
    payload = {
        "answers": {name: row[key] for name, key in keys.items()},
        "dangers": model.dangers(row),
        "result": to_json_value(assessment_result),
        "case": None if case_id is None or not str(case_id).strip() else normalize_case_id(case_id),
        "acted": was_acted_on,
        "units": list_units(model.inputs),
        **_get_outcome_metadata(model),
    }
    try:
        prediction = model.predict(row)
    except InputError:
        return payload | {"level": "danger" if payload["dangers"] else "refused"}
    return payload | {
        "read": model.cleaned(row),
        "risk": prediction.risk,
        "level": prediction.level,
    }


def build_outcome_payload(
    model: Model, case_id: object, outcome_value: object, follow_up_time: object
) -> dict[str, Any]:
    fields = model.outcome_fields
    if not fields:
        raise make_input_error(
            "argument", f"{model.name} is a churn model, whose log is its outcome"
        )
    if (follow_up_time is None) != (len(fields) == 1):
        requirement = "needs" if follow_up_time is None else "takes no"
        raise make_input_error(
            "argument", f"an outcome of {model.name} {requirement} time=", "time"
        )
    censored_values = (
        model._bundle.manifest.get("records", {}).get("outcome", {}).get("censored", ())
    )
    if normalize_value(outcome_value) in map(normalize_value, censored_values):
        outcome_value = CENSORED
    outcome_values = {
        field.name: parse_outcome(field, raw_value)
        for field, raw_value in zip(fields, (outcome_value, follow_up_time), strict=False)
    }
    return {
        "case": normalize_case_id(case_id),
        "outcome": outcome_values,
        **_get_outcome_metadata(model),
    }


def parse_outcome(field: Field, raw_value: object) -> object:
    """Parse `raw_value` into the representation of `field` in the model's training table."""
    if field.type == "text":
        value = str(raw_value).strip() if normalize_id(raw_value) else None
    else:
        if field.values == BINARY_LABELS:
            raw_value = _BOOLEAN_ALIASES.get(normalize_value(raw_value), raw_value)
        code = FieldEncoder(field).encode_answer(raw_value)
        value = None if math.isnan(code) else field.decode_value(code)  # type: ignore[assignment]
    if value is None:
        message = f"{field.name} is blank: record an outcome only once it is known"
        raise make_input_error("argument", message, field.name)
    return value


def normalize_case_id(case_id: object) -> str:
    text = " ".join(str(case_id).split())
    if not normalize_id(case_id) or len(text) > _MAX_CASE_ID_LENGTH:
        raise make_input_error(
            "argument",
            f"a case has 1 to {_MAX_CASE_ID_LENGTH} characters, and is no blank such as NA",
        )
    return text


def _get_outcome_metadata(model: Model) -> dict[str, Any]:
    """Return the outcome definition of `model`, so that `collect` does not need the bundle."""
    return {
        "outcome_fields": [field.to_json() for field in model.outcome_fields],
        "bad": model.bad_outcomes,
        "follow_up_days": model.follow_up_days,
    }
