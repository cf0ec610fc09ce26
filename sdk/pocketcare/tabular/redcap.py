"""Read REDCap's export of a project with events or repeating instruments as visits."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from ..inputs.ids import normalize_id
from ..inputs.parsing import normalize_text
from .cells import normalize_header
from .csv_parser import Record
from .longitudinal import LongitudinalTable, Visit

# The name of the rows that hold the non-repeating instruments, in a project without events.
MAIN_EVENT = "main"
_RECORD_PATTERN = r"(record|study)id"
_SYSTEM_PATTERN = r"redcap_\w+|data access group|survey (identifier|timestamp)|\w+_timestamp"
_STATUS_PATTERN = r"\w+_complete|complete\?"
_CHECKBOX_PATTERN = r".+___\w+|.+\(choice=.*\)"
_ARM_PATTERN = r"(?i)_arm_\d+$| \(arm \d+: .*\)$"


class Layout(NamedTuple):
    """The indexes of the columns that identify a row."""

    record: int
    event: int | None
    instrument: int | None
    instance: int | None


def find_layout(header: list[str]) -> Layout | None:
    """Return the layout of `header`, with raw names or labels, or None if it is not longitudinal."""
    names = list(map(normalize_header, header))

    def find_index(*keys: str) -> int | None:
        return next((names.index(key) for key in keys if key in names), None)

    record = next(
        (index for index, name in enumerate(names) if re.fullmatch(_RECORD_PATTERN, name)), None
    )
    instrument = find_index("redcaprepeatinstrument", "repeatinstrument")
    instance = find_index("redcaprepeatinstance", "repeatinstance")
    event = find_index("redcapeventname")
    # Other tables have an "Event Name" too.
    if event is None and (record is not None or instance is not None or "complete?" in names):
        event = find_index("eventname")
        # REDCap writes the label, not "event_name".
        event = event if event is not None and " " in header[event].strip() else None
    if event is None and (instrument is None or instance is None):
        return None
    # REDCap writes the record's id first, whatever its name.
    first_index = min(index for index in (event, instrument, instance) if index is not None)
    if first_index == 1 or (record is None and first_index):
        record = first_index - 1
    return None if record is None else Layout(record, event, instrument, instance)


def group_visits(header: list[str], records: Iterable[Record], layout: Layout) -> LongitudinalTable:
    """Return the `records` below `header` as visits, each named for its event and instrument."""
    names = list(map(normalize_text, header))
    system_indexes = {index for index in layout if index is not None}
    system_indexes |= {
        index
        for index, name in enumerate(names)
        if re.fullmatch(f"{_SYSTEM_PATTERN}|{_STATUS_PATTERN}", name)
    }
    instruments = _split_instruments(names, system_indexes)
    checkbox_indexes = {
        index for index, name in enumerate(names) if re.fullmatch(_CHECKBOX_PATTERN, name)
    }
    checkbox_instruments = [
        (status_index, indexes)
        for status_index, indexes in instruments.items()
        if not checkbox_indexes.isdisjoint(indexes)
    ]
    visits = []
    errors: list[Record] = []
    for line_number, cells in records:
        if isinstance(cells, str):
            errors.append((line_number, cells))
            continue
        record, event, instrument, instance = (
            "" if index is None else cells[index].strip() for index in layout
        )
        if not (normalize_id(record) and (event or layout.event is None)):
            # A total or a note has neither, and is not an error.
            if event or sum(map(bool, cells)) > max(2, len(cells) / 2):
                errors.append((line_number, "has no record id or no event name"))
            continue
        for status_index, indexes in checkbox_instruments:
            _clear_unanswered_checkboxes(cells, status_index, indexes, checkbox_indexes)
        event_name, full_name = (
            "/".join(filter(None, (name, instrument))) or MAIN_EVENT
            for name in (re.sub(_ARM_PATTERN, "", event), event)
        )
        order = int(key) if (key := normalize_id(instance)).isdecimal() else 0
        visits.append(Visit(line_number, cells, normalize_id(record), event_name, full_name, order))
    status_indexes = {
        index: status_index
        for status_index, indexes in instruments.items()
        if status_index is not None
        for index in indexes
    }
    return LongitudinalTable("REDCap", header, visits, errors, system_indexes, status_indexes)


def _split_instruments(names: list[str], system_indexes: set[int]) -> dict[int | None, list[int]]:
    """Map the index of the status column that ends each instrument to the indexes of its fields.

    The fields after the last status column are under None.
    """
    instruments: dict[int | None, list[int]] = {}
    indexes: list[int] = []
    for index, name in enumerate(names):
        if re.fullmatch(_STATUS_PATTERN, name):
            instruments[index] = indexes
            indexes = []
        elif index not in system_indexes:
            indexes.append(index)
    return instruments | {None: indexes}


def _clear_unanswered_checkboxes(
    cells: list[str], status_index: int | None, indexes: list[int], checkbox_indexes: set[int]
) -> None:
    """Blank the `indexes` of an instrument that nobody filled in: REDCap exports 0 for its boxes."""
    status = "" if status_index is None else cells[status_index].strip().lower()
    if status in ("", "0", "incomplete") and all(
        cells[index].strip().lower()
        in (("", "0", "unchecked") if index in checkbox_indexes else ("",))
        for index in indexes
    ):
        for index in indexes:
            cells[index] = ""
