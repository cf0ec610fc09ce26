"""Parse one export file into validated records."""

import csv
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from pocketcare import InputError
from pocketcare.errors import MALFORMED_DATA_ERRORS
from pocketcare.events import LogRows, TimeParser, deduplicate_events, infer_day_first
from pocketcare.inputs import normalize_text
from pocketcare.storage import ERASED_KEY, EVENT_COLUMNS, EXPORT_FORMAT, LegacyIdGenerator
from pocketcare.tabular import MAX_LINE_CHARACTERS, TableReader

from .records import Envelope, Event, Header, to_unix_seconds

_COLUMNS = (*EVENT_COLUMNS, ERASED_KEY)
_LEGACY_COLUMNS = EVENT_COLUMNS[:4]
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".xlsx")
_SNIFF_SIZE_BYTES = 1 << 16


@dataclass(eq=False)
class DeviceExport:
    """Metadata of one export from one device. `device` is "" if unknown.

    A concatenated file contains several exports.
    """

    path: Path
    device: str = ""
    export_time: datetime | None = None
    erased_fingerprints: list[str] = field(default_factory=list)
    # For a file from `Store.export`: the number of declared lines that have not been read.
    remaining_line_count: int = 0
    is_damaged: bool = False
    last_record_time: datetime | None = None

    @property
    def observation_end(self) -> datetime | None:
        """Return the end of the observation window, or None if it is unknown.

        A corrupt file may have been truncated, so its window ends no later than its last record.
        """
        if self.export_time and not self.is_damaged and not self.remaining_line_count:
            return self.export_time
        return (
            min(self.export_time, self.last_record_time, key=to_unix_seconds)
            if self.export_time and self.last_record_time
            else None
        )


class ExportReader:
    """Read the records of one file, each paired with the export that contains it.

    After iteration, `parse_errors` maps line numbers to messages; key 0 denotes the whole file.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._derived_ids = LegacyIdGenerator()
        self.exports: dict[tuple[str, datetime | None], DeviceExport] = {}
        self.parse_errors: dict[int, str] = {}
        self.is_truncated = False

    def read_records(self) -> Iterator[tuple[DeviceExport, Envelope | Event]]:
        try:
            with self.path.open("rb") as file:
                prefix = file.read(_SNIFF_SIZE_BYTES).removeprefix(b"\xef\xbb\xbf")
            if any(key in prefix for key in (b'"sealed": ', b'"watched_until": ', b'"event_id": ')):
                yield from self._read_json_lines()
            elif prefix.startswith(",".join(_LEGACY_COLUMNS).encode()):
                yield from self._parse_event_rows(self._read_device_csv())
            elif prefix and self.path.suffix.lower() in _TABLE_SUFFIXES:
                yield from self._parse_event_rows(self._read_resaved_table())
            elif prefix or self.path.suffix.lower() != ".jsonl":
                self.parse_errors[0] = "it is not an export"
        except (OSError, InputError) as error:
            self.parse_errors[0] = str(error)
        for export in self.exports.values():
            export.is_damaged = bool(self.parse_errors)
            if export.remaining_line_count and not self.parse_errors:
                self.is_truncated = True

    def _get_or_create_export(self, device_id: str, export_time: datetime | None) -> DeviceExport:
        if (device_id, export_time) not in self.exports:
            self.exports[device_id, export_time] = DeviceExport(self.path, device_id, export_time)
        return self.exports[device_id, export_time]

    def _read_json_lines(self) -> Iterator[tuple[DeviceExport, Envelope | Event]]:
        current_export = None
        with self.path.open("rb") as file:
            for line_number, line in enumerate(
                iter(lambda: file.readline(MAX_LINE_CHARACTERS), b""), 1
            ):
                if not line.strip():
                    continue
                try:
                    record, record_time = self._parse_record(json.loads(line))
                except (*MALFORMED_DATA_ERRORS, InputError):
                    self.parse_errors[line_number] = "it is damaged"
                    continue
                if isinstance(record, Header):
                    if record.format > EXPORT_FORMAT:
                        self.parse_errors[line_number] = (
                            "it is from a later release: update PocketCare"
                        )
                        return
                    current_export = self._get_or_create_export(record.device, record.watched_until)
                    current_export.erased_fingerprints = record.erased
                    current_export.remaining_line_count = record.lines
                    continue
                if isinstance(record, Envelope) and record.device:
                    export = self._get_or_create_export(record.device, record.watched_until)
                elif current_export and current_export.remaining_line_count:
                    export = current_export
                    current_export.remaining_line_count = current_export.remaining_line_count - 1
                else:
                    export = self._get_or_create_export("", None)
                export.last_record_time = record_time
                yield export, record

    def _parse_record(self, document: Any) -> tuple[Header | Envelope | Event, datetime]:
        if "format" in document:
            header = Header.model_validate(document)
            return header, header.watched_until
        if "learner" in document:
            event = Event.model_validate(document)
            if not event.event_id:
                raise ValueError("event_id must not be empty")
            return event, datetime.fromisoformat(event.time)
        envelope = Envelope.model_validate(document)
        if not envelope.id:
            ciphertext = bytes.fromhex(document["sealed"] or "")
            envelope.id = self._derived_ids.derive_entry_id(
                envelope.model, envelope.version, document["time"], ciphertext
            )
        return envelope, envelope.time

    def _read_device_csv(self) -> LogRows:
        """Read an unmodified device CSV line by line, so that corruption affects only one row.

        A device terminates every line and never writes a line break inside a cell.
        """
        rows = LogRows("line")
        header = list[str](_LEGACY_COLUMNS)
        valid_rows: dict[int, list[str]] = {}

        def flush_rows() -> None:
            cells_by_column = dict(
                zip(header, zip(*valid_rows.values(), strict=True), strict=False)
            )
            rows.add_rows(_normalize_columns(cells_by_column, len(valid_rows)), list(valid_rows))
            valid_rows.clear()

        with self.path.open(encoding="utf-8", errors="replace") as file:
            for line_number, line in enumerate(file, 1):
                row: list[str] = []
                with suppress(csv.Error):
                    row = next(csv.reader([line.lstrip("\ufeff")]), [])
                if tuple(row[:4]) == _LEGACY_COLUMNS:
                    flush_rows()
                    header = row
                    rows.header_lines.append(line_number)
                # In the 0.1.0 format, a truncated last cell would silently change the event count.
                elif len(row) == len(header) and (line[-1] == "\n" or ERASED_KEY in header):
                    if any(row):
                        valid_rows[line_number] = row
                elif line.strip():
                    self.parse_errors[line_number] = "it is damaged"
        flush_rows()
        return rows

    def _read_resaved_table(self) -> LogRows:
        """Read an export that another program, such as a spreadsheet, has saved again."""
        rows = LogRows("line")
        table_reader = TableReader(self.path, verbatim_columns=_COLUMNS)
        if not set(_LEGACY_COLUMNS) <= set(map(normalize_text, table_reader.column_names)):
            self.parse_errors[0] = "it is not an export"
            return rows
        for table in table_reader.iter_chunks():
            self.parse_errors |= {
                line: f"it {message}" for line, message in table.parse_errors.items()
            }
            cells_by_column = {normalize_text(name): cells for name, cells in table.columns.items()}
            rows.add_rows(
                _normalize_columns(cells_by_column, len(table.line_numbers)), table.line_numbers
            )
        rows.header_lines = sorted(table_reader.repeated_header_lines)
        return rows

    def _parse_event_rows(self, rows: LogRows) -> Iterator[tuple[DeviceExport, Event]]:
        times = (time for columns in rows.learners.values() for time in columns["time"])
        time_parser = TimeParser("UTC", infer_day_first(times))
        last_line_numbers: dict[DeviceExport, int] = {}
        for learner, columns in rows.learners.items():
            if not any(columns["event_id"]):
                # Omitting `event_id` makes deduplication look for concatenated exports.
                columns_without_id = {
                    name: cells for name, cells in columns.items() if name != "event_id"
                }
                columns = dict(deduplicate_events(columns_without_id, rows.header_lines))  # type: ignore[arg-type]
            for cells in zip(*columns.values(), strict=True):
                row: dict[str, Any] = dict(zip(columns, cells, strict=True)) | {"learner": learner}
                try:
                    export, event = self._parse_event_row(row, time_parser)
                except InputError as error:
                    self.parse_errors[row["line"]] = str(error)
                except MALFORMED_DATA_ERRORS:
                    self.parse_errors.setdefault(row["line"], "it is damaged")
                else:
                    if event and row["line"] > last_line_numbers.get(export, 0):
                        last_line_numbers[export] = row["line"]
                        export.last_record_time = datetime.fromisoformat(event.time)
                    yield from [(export, event)] if event else ()

    def _parse_event_row(
        self, row: dict[str, Any], time_parser: TimeParser
    ) -> tuple[DeviceExport, Event | None]:
        export_time_text = row["watched_until"]
        export_time = (
            datetime.fromisoformat(time_parser.to_iso_format(export_time_text))
            if export_time_text
            else None
        )
        export = self._get_or_create_export(row["device"], export_time)
        export.erased_fingerprints += row[ERASED_KEY].split()
        if row[ERASED_KEY] and not row["time"]:
            return export, None
        event = Event.model_validate(row | {"time": time_parser.to_iso_format(row["time"])})
        if not event.event_id:
            event.event_id = self._derived_ids.derive_event_id(
                event.learner, event.time, event.kind, event.count
            )
        return export, event


def _normalize_columns(cells_by_column: dict[str, Any], row_count: int) -> dict[str, list[str]]:
    columns = {
        name: [cell.strip() for cell in cells_by_column.get(name, [""] * row_count)]
        for name in _COLUMNS
    }
    # A row with an empty `learner` may still contain erasure fingerprints.
    columns["learner"] = [name or "(none)" for name in columns["learner"]]
    return columns
