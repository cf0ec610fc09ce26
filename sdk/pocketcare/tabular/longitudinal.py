"""The rows of a longitudinal export, and the events at which each column is recorded."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import compress, pairwise
from typing import NamedTuple

from ..inputs.parsing import normalize_text
from .csv_parser import Record


class Visit(NamedTuple):
    """One row: a `record` at an `event`, which is a REDCap event or a DHIS2 program stage.

    `full_event` includes any arm. `order` sorts the instances of an event, and `day` is the ordinal
    of the visit's date. Either is None if it is unknown.
    """

    line_number: int
    cells: list[str]
    record: str
    event: str
    full_event: str
    order: float | None
    day: int | None = None


@lru_cache(1024)
def normalize_event(event_name: str) -> str:
    """Return one key for an event's unique name and its label, as "visit_1" and "Visit 1"."""
    return re.sub(r"[^\w/]+", "_", normalize_text(event_name)).strip("_")


@dataclass
class LongitudinalTable:
    """The `visits` and unreadable rows of an export by `system_name`.

    `system_indexes` are the columns that the system fills in. `status_indexes` maps a column to
    another that is filled in at each event which asks for it.
    """

    system_name: str
    header: list[str]
    visits: list[Visit]
    errors: list[Record]
    system_indexes: set[int]
    status_indexes: Mapping[int, int]
    has_unreadable_dates: bool = False

    @cached_property
    def visits_by_record(self) -> dict[str, list[Visit]]:
        visits_by_record: dict[str, list[Visit]] = {}
        for visit in self.visits:
            visits_by_record.setdefault(visit.record, []).append(visit)
        return visits_by_record

    @cached_property
    def event_names(self) -> dict[str, str]:
        """Map each event's key to its name, in the events' usual order within a record."""
        names: dict[str, str] = {}
        scores = Counter[str]()
        counts = Counter[str]()
        for visits in self.visits_by_record.values():
            dated_visits = sorted(visits, key=lambda visit: visit.day or 0)
            for position, name in enumerate(dict.fromkeys(visit.event for visit in dated_visits)):
                names.setdefault(key := normalize_event(name), name)
                scores[key] += position
                counts[key] += 1
        return {key: names[key] for key in sorted(names, key=lambda key: scores[key] / counts[key])}

    @cached_property
    def repeating_events(self) -> set[str]:
        """Return the keys of the events that some record has several instances of."""
        instances = {
            (visit.record, normalize_event(visit.event), visit.order) for visit in self.visits
        }
        counts = Counter((record, key) for record, key, _ in instances)
        return {key for (_, key), instance_count in counts.items() if instance_count > 1}

    @cached_property
    def events_by_column(self) -> list[set[str]]:
        """Return, for each column, the keys of the events that record it."""
        column_indexes = range(len(self.header))
        indexes_by_event: dict[str, set[int]] = {key: set() for key in self.event_names}
        for visit in self.visits:
            indexes_by_event[normalize_event(visit.event)].update(
                compress(column_indexes, map(str.strip, visit.cells))
            )
        events = [
            {key for key, indexes in indexes_by_event.items() if index in indexes}
            for index in column_indexes
        ]
        for index, status_index in self.status_indexes.items():
            if events[index] and events[index] <= events[status_index]:
                events[index] = events[status_index]
        return events

    def find_events(self, column_indexes: Iterable[int]) -> list[str]:
        """Return the keys of the events that record any of `column_indexes`, in order."""
        keys = set[str]().union(*(self.events_by_column[index] for index in column_indexes))
        return [key for key in self.event_names if key in keys]

    def is_record_attribute(self, column_index: int) -> bool:
        """Return whether the column at `column_index` is the same in all the rows of each record."""
        return len(self.events_by_column[column_index]) == len(self.event_names) and all(
            first.cells[column_index] == second.cells[column_index]
            for visits in self.visits_by_record.values()
            for first, second in pairwise(visits)
        )
