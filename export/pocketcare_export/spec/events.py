"""Schema of the spec's `[events]` and `[actions.KIND]` tables, for a churn outcome."""

from typing import Annotated, Any

from pydantic import Field

from pocketcare.bundle import MAX_PER_DAY

from .validation import Calendar, Column, PositiveFloat, SpecTable


class EventColumns(SpecTable):
    user: Column
    time: Column
    kind: Column | None = None
    count: Column | None = None
    timezone: str = "UTC"
    calendar: Calendar | None = None

    @property
    def columns(self) -> dict[str, str | None]:
        return {"learner": self.user, "time": self.time, "kind": self.kind, "count": self.count}

    def to_time_config(self) -> dict[str, Any]:
        """Return the keys of a bundle's `activity` section that say how times are parsed."""
        is_gregorian = self.calendar in (None, "gregorian")
        return {"timezone": self.timezone} | ({} if is_gregorian else {"calendar": self.calendar})


class Action(SpecTable):
    # No plan reads this. It is stored because released devices reject a manifest without it.
    max_per_day: Annotated[int, Field(ge=1, le=MAX_PER_DAY)] = 1
    cost: PositiveFloat = 1.0
