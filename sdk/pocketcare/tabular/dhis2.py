"""Pivot DHIS2's event export, which has one row per data value, to one row per event."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from ..inputs.parsing import normalize_text
from .cells import MAX_CELLS, UNUSABLE_CELL, check_column_count, is_same_value, normalize_header
from .csv_parser import Record
from .longitudinal import LongitudinalTable, Visit
from .options import FileMetadata
from .text import FilePath, make_read_error

SIGNATURE = frozenset({"event", "dataelement", "value"})
# These describe one data value. DHIS2 spells one of them "createAtDataValue".
_VALUE_COLUMNS = frozenset(
    {"dataelement", "value", "storedby", "providedelsewhere", "storedbydatavalue"}
    | {"createatdatavalue", "createdatdatavalue", "updatedatdatavalue"}
)
# Each column's name in the events API, and in the tracker API that replaced it.
_RENAMED_COLUMNS = (
    ("eventDate", "occurredAt"),
    ("dueDate", "scheduledAt"),
    ("completedDate", "completedAt"),
    ("lastUpdated", "updatedAt"),
    ("trackedEntityInstance", "trackedEntity"),
)
_PERSON_COLUMNS = ("trackedentity", "trackedentityinstance", "enrollment")
_DATE_COLUMNS = ("occurredat", "eventdate")
_PENDING_STATUSES = ("schedule", "overdue", "skipped")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNKNOWN_TIME = datetime.min.replace(tzinfo=UTC)


@dataclass
class _Event:
    """One version of an event. `cells` are the columns that all of its rows repeat."""

    line_number: int
    updated_at: datetime
    cells: list[str]
    values: dict[str, str] = field(default_factory=dict)


def pivot_events(
    path: FilePath,
    header: list[str],
    records: Iterable[Record],
    requested_names: Collection[str],
    tick_boxes: Collection[str],
) -> tuple[list[str], list[Record], FileMetadata]:
    """Return the header, rows and metadata of `records` with one column per data element.

    Deleted events are omitted. Of several versions of an event, the last updated is kept.
    `requested_names` are normalized. DHIS2 exports no row for an unticked box, so each of `tick_boxes`
    gets a column if another requested data element is present.
    """
    indexes = {normalize_header(name): index for index, name in enumerate(header) if name.strip()}
    event_indexes = [index for key, index in indexes.items() if key not in _VALUE_COLUMNS]
    events: dict[str, _Event] = {}
    deleted_ids = set()
    element_names: dict[str, None] = {}
    rows: list[Record] = []

    def get_cell(cells: list[str], *keys: str) -> str:
        return next((cells[indexes[key]].strip() for key in keys if key in indexes), "")

    for line_number, cells in records:
        if isinstance(cells, str):
            rows.append((line_number, cells))
            continue
        event_id = get_cell(cells, "event")
        element_name = get_cell(cells, "dataelement")
        if not event_id:
            if element_name:
                rows.append((line_number, "has a dataElement but no event"))
            continue
        if get_cell(cells, "deleted").lower() in ("true", "1"):
            deleted_ids.add(event_id)
        updated_at = _parse_time(get_cell(cells, "updatedat", "lastupdated"))
        event = events.get(event_id)
        is_comparable = event is not None and _UNKNOWN_TIME not in (updated_at, event.updated_at)
        if event is None or (is_comparable and updated_at > event.updated_at):
            event_cells = [cells[index] for index in event_indexes]
            event = events[event_id] = _Event(line_number, updated_at, event_cells)
        elif is_comparable and updated_at < event.updated_at:
            continue
        for position, index in enumerate(event_indexes):
            if cells[index] != event.cells[position]:
                event.cells[position] = _merge_cells(event.cells[position], cells[index])
        if element_name:
            element_names[element_name] = None
            value = cells[indexes["value"]]
            event.values[element_name] = _merge_cells(event.values.get(element_name, value), value)
    element_keys = set(map(normalize_text, element_names))
    if not element_keys.isdisjoint(requested_names):
        element_names |= dict.fromkeys(
            name for name in tick_boxes if normalize_text(name) not in element_keys
        )
    names = [_rename_column(header[index].strip(), requested_names) for index in event_indexes]
    check_column_count(path, len(names) + len(element_names))
    if len(events) * len(element_names) > MAX_CELLS:
        raise make_read_error(path, f"it has more than {MAX_CELLS:,} cells with one row per event")
    status_index = _find_index(names, ["status"])
    for event_id, event in events.items():
        status = "" if status_index is None else normalize_text(event.cells[status_index])
        if event_id not in deleted_ids and (event.values or status not in _PENDING_STATUSES):
            values = [event.values.get(name, "") for name in element_names]
            rows.append((event.line_number, event.cells + values))
    rows.sort(key=lambda record: record[0])
    return [*names, *element_names], rows, _describe_columns(names, rows)


def _describe_columns(event_names: list[str], rows: list[Record]) -> FileMetadata:
    def find_populated_column(keys: Iterable[str]) -> str | None:
        for key in keys:
            index = _find_index(event_names, [key])
            if index is not None and any(type(cells) is list and cells[index] for _, cells in rows):
                return event_names[index]
        return None

    person_column = find_populated_column(_PERSON_COLUMNS)
    log_columns = {
        "learner": person_column,
        "time": find_populated_column(_DATE_COLUMNS),
        "kind": find_populated_column(["programstage"]),
    }
    return FileMetadata(
        system_columns=[
            name for name in event_names if normalize_text(name) not in ("latitude", "longitude")
        ],
        person_column=person_column,
        log_columns={key: name for key, name in log_columns.items() if name},
    )


def group_stages(
    header: list[str], rows: list[Record], metadata: FileMetadata
) -> LongitudinalTable | None:
    """Return the pivoted `rows` as visits of enrollments, or None without several program stages."""
    record_index = _find_index(header, reversed(_PERSON_COLUMNS))
    stage_index = _find_index(header, ["programstage"])
    date_index = _find_index(header, _DATE_COLUMNS)
    if record_index is None or stage_index is None:
        return None
    date_cells = {
        line_number: "" if date_index is None else cells[date_index].strip()
        for line_number, cells in rows
        if type(cells) is list
    }
    times = _parse_event_dates(set(date_cells.values()) - {""})
    visits = []
    for line_number, cells in rows:
        if type(cells) is list:
            time = (times or {}).get(date_cells[line_number], _UNKNOWN_TIME)
            day = None if time == _UNKNOWN_TIME else time.toordinal()
            stage = cells[stage_index].strip()
            # An event without an enrollment is a record by itself.
            record = cells[record_index].strip() or f"line {line_number}"
            order = None if day is None else time.timestamp()
            visits.append(Visit(line_number, cells, record, stage, stage, order, day))
    if len({visit.event for visit in visits}) < 2:
        return None
    system_indexes = {index for index, name in enumerate(header) if name in metadata.system_columns}
    errors = [record for record in rows if type(record[1]) is not list]
    return LongitudinalTable("DHIS2", header, visits, errors, system_indexes, {}, times is None)


def _parse_event_dates(texts: set[str]) -> dict[str, datetime] | None:
    """Parse each of `texts`, or return None unless they have one reading.

    A spreadsheet program rewrites DHIS2's ISO dates with the day or the month first.
    """
    from ..inputs.dates import parse_date_text

    iso_times = {text: _parse_time(text) for text in texts}
    readings = []
    for day_first in (True, False):
        with suppress(ValueError):
            times = iso_times | {
                text: _EPOCH + timedelta(parse_date_text(text, day_first=day_first)[0])
                for text, time in iso_times.items()
                if time == _UNKNOWN_TIME
            }
            readings.append(times)
    return readings[0] if readings and readings[0] == readings[-1] else None


def _find_index(header: list[str], keys: Iterable[str]) -> int | None:
    """Return the index in `header` of the first of the normalized `keys` that it has, or None."""
    names = list(map(normalize_header, header))
    return next((names.index(key) for key in keys if key in names), None)


def _rename_column(name: str, requested_names: Collection[str]) -> str:
    """Return the name of the column `name` in the other API, if only that one is requested."""
    for pair in _RENAMED_COLUMNS:
        for own_name, other_name in (pair, pair[::-1]):
            is_alias = normalize_header(name) == own_name.lower() not in requested_names
            if is_alias and other_name.lower() in requested_names:
                return other_name
    return name


def _merge_cells(first_cell: str, second_cell: str) -> str:
    if is_same_value(first_cell, second_cell):
        return first_cell
    return f"{UNUSABLE_CELL}its event has two values, and no updatedAt shows which is later"


def _parse_time(text: str) -> datetime:
    with suppress(ValueError):
        time = datetime.fromisoformat(text.strip())
        return time if time.tzinfo else time.replace(tzinfo=UTC)
    return _UNKNOWN_TIME
