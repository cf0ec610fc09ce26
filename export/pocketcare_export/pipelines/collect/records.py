"""Schemas for the lines of an export. A line that fails validation is treated as corrupt."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, Field, FiniteFloat, StrictBool, model_validator

NonEmptyString = Annotated[str, Field(min_length=1, max_length=1000)]
HexId = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
NonNegativeInteger = Annotated[int, Field(ge=0, le=10**15)]
Cell = StrictBool | int | float | str | None


class Header(BaseModel):
    """First line of a file from `Store.export`. `lines` is the number of lines that follow."""

    format: NonNegativeInteger
    device: NonEmptyString
    watched_until: AwareDatetime
    lines: NonNegativeInteger
    erased: list[HexId]


class Event(BaseModel):
    learner: Annotated[str, Field(pattern=r"^[\w-]{1,100}$")]
    time: NonEmptyString
    kind: Annotated[str, Field(pattern=r"^[^\x00-\x1f\x{fffd}]+$")]
    count: Annotated[int, Field(ge=1, le=10**9)]
    event_id: HexId | Literal[""] = ""


class Envelope(BaseModel):
    """Unencrypted fields of a journal entry. Release 0.1.0 wrote only the first four."""

    model: NonEmptyString
    version: NonNegativeInteger
    time: AwareDatetime
    sealed: str | None = None
    id: HexId | None = None
    kind: Literal["assessment", "outcome", "acted"] = "assessment"
    digest: str | None = None
    replaces: HexId | None = None
    device: str = ""
    watched_until: AwareDatetime | None = None


class OutcomeField(BaseModel, frozen=True):
    name: NonEmptyString
    type: Literal["category", "number", "text"]
    unit: str = ""
    values: tuple[str, ...] = ()


class Entry(Envelope):
    """Journal entry with its decrypted fields. `read` contains the parsed answers."""

    number: NonNegativeInteger = 0
    case: str | None = None
    about: HexId | None = None
    acted: bool | None = None
    answers: dict[str, Any] = {}
    read: dict[str, Cell] | None = None
    units: dict[str, str] = {}
    risk: FiniteFloat | None = None
    level: Literal["danger", "high", "unsure", "low", "refused", ""] = ""
    outcome: dict[str, Cell] = {}
    outcome_fields: Annotated[tuple[OutcomeField, ...], Field(max_length=2)] = ()
    bad: tuple[str, ...] = ()
    follow_up_days: FiniteFloat | None = None

    @model_validator(mode="before")
    @classmethod
    def _migrate_legacy_entry(cls, raw_entry: Any) -> Any:
        """Convert `raw_entry` from the 0.1.0 format (raw answers and an arbitrary result)."""
        if "level" in raw_entry or not isinstance(result := raw_entry.get("result") or {}, dict):
            return raw_entry
        if "problems" in result:
            return raw_entry | {"level": "refused"}
        level = "" if "high" not in result else "high" if result["high"] else "low"
        return raw_entry | {
            "level": level,
            "risk": result.get("risk"),
            "read": raw_entry.get("answers"),
        }


def to_unix_seconds(value: datetime) -> float:
    """Convert `value` to seconds since the Unix epoch.

    Unlike `datetime.timestamp`, this accepts any year and treats a naive datetime as UTC.
    """
    offset = value.utcoffset()
    local_seconds = (value.replace(tzinfo=None) - datetime(1970, 1, 1)).total_seconds()
    return local_seconds - (offset.total_seconds() if offset else 0)
