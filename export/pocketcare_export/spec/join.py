"""Schema of the spec's `[join]` table, for a longitudinal REDCap or DHIS2 export."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from pocketcare.tabular import EventJoin

from .validation import Labels, NormalizeText, SpecTable, require_condition


class JoinSettings(SpecTable):
    predictor_events: Labels
    assessment_events: Labels | None = None
    outcome_events: Labels | None = None
    instance: Annotated[Literal["first", "last"], NormalizeText] | None = None

    def to_event_join(self) -> EventJoin:
        return EventJoin(**self.model_dump(exclude_none=True))

    @model_validator(mode="after")
    def _validate_assessment_events(self) -> Self:
        for name in self.assessment_events or ():
            require_condition(
                name in self.predictor_events,
                "assessment_events",
                f"has {name!r}, which must be in predictor_events too",
            )
        return self
