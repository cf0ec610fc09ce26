"""Serialize a plan as JSON for an app to save: days and kinds, without risks or messages."""

from __future__ import annotations

import json
from typing import NamedTuple

from ..errors import MALFORMED_DATA_ERRORS
from .schedules import ActionSet


class SavedPlan(NamedTuple):
    """A `schedule` that starts on the day after `as_of`."""

    as_of: int
    schedule: list[int]

    def to_json(self, action_set: ActionSet) -> str:
        return json.dumps([self.as_of, [*map(action_set.decode_kinds, self.schedule)]])


def parse_saved_plan(
    serialized_plan: str, action_set: ActionSet, plan_days: int
) -> SavedPlan | None:
    """Parse `serialized_plan`, or return None if it is invalid for `action_set` and `plan_days`."""
    bit_by_kind = dict(zip(action_set.kinds, action_set.bits.tolist(), strict=True))
    try:
        as_of, kinds_by_day = json.loads(serialized_plan)
        schedule = [sum({bit_by_kind[kind] for kind in kinds}) for kinds in kinds_by_day]
    except MALFORMED_DATA_ERRORS:
        return None
    is_valid = type(as_of) is int and len(schedule) == plan_days and any(schedule)
    return SavedPlan(as_of, schedule) if is_valid else None
