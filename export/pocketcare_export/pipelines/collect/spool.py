"""Deduplicate records in an SQLite spool, so that memory use is independent of fleet size."""

import json
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

from pocketcare.errors import MALFORMED_DATA_ERRORS
from pocketcare.inputs import normalize_id, normalize_text, normalize_value

from ...bundling.signing import decrypt_entry
from .export_reader import DeviceExport
from .records import Entry, Envelope, Event, OutcomeField, to_unix_seconds

_SCHEMA = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -100000;
CREATE TABLE events (id TEXT PRIMARY KEY, learner, time, kind, count) WITHOUT ROWID;
CREATE TABLE entries (id TEXT UNIQUE, first_id, model, case_key, device, number, seconds, body);
"""
# The other fields of `records.Entry` are required once per model or not at all.
_STORED_FIELDS = {
    "time",
    "version",
    "digest",
    "kind",
    "case",
    "acted",
    "read",
    "risk",
    "level",
    "outcome",
}

Record = dict[str, Any]


class ModelSchema:
    """Feature columns from all versions of a model, and its latest outcome definition."""

    def __init__(self) -> None:
        self._feature_sort_keys: dict[str, tuple[int, int]] = {}
        self._latest_version = -1
        self._units: dict[str, dict[int, str]] = defaultdict(dict)
        self.outcome_fields: tuple[OutcomeField, ...] = ()
        self.follow_up_days: float | None = None
        self._bad_values: dict[int, set[str]] = {}

    def add_entry(self, entry: Entry) -> None:
        for index, name in enumerate(entry.read or entry.answers):
            sort_key = (-entry.version, index)
            self._feature_sort_keys[name] = min(
                self._feature_sort_keys.get(name, sort_key), sort_key
            )
        for name, unit in entry.units.items():
            self._units[name][entry.version] = unit
        if entry.outcome_fields and entry.version > self._latest_version:
            self._latest_version = entry.version
            self.outcome_fields = entry.outcome_fields
            self.follow_up_days = entry.follow_up_days
        if entry.bad:
            self._bad_values[entry.version] = set(map(normalize_value, entry.bad))

    @property
    def recoded_versions(self) -> set[int]:
        """Return the versions with a bad outcome value that the latest version does not list.

        Outcome codes from these versions are ambiguous.
        """
        values_by_version = self._bad_values
        return {
            version
            for version, bad_values in values_by_version.items()
            if bad_values - values_by_version[max(values_by_version)]
        }

    @cached_property
    def legacy_unit_columns(self) -> dict[int, dict[str, str]]:
        """Map each version to separate column names for answers whose unit has since changed."""
        column_names: dict[int, dict[str, str]] = defaultdict(dict)
        for name, units in self._units.items():
            for version, unit in units.items():
                if normalize_text(unit) != normalize_text(units[max(units)]):
                    column_names[version][name] = f"{name} ({unit})"
        return dict(column_names)

    @property
    def feature_names(self) -> list[str]:
        legacy_columns = {
            name for names in self.legacy_unit_columns.values() for name in names.values()
        }
        return sorted(
            self._feature_sort_keys, key=lambda name: (self._feature_sort_keys[name], name)
        ) + sorted(legacy_columns)

    def get_answers(self, visit: Record) -> Record:
        column_names = self.legacy_unit_columns.get(visit["version"], {})
        return {column_names.get(name, name): answer for name, answer in visit["read"].items()}


class Spool:
    """Disk-backed store of deduplicated events and journal entries.

    `decryptors` decrypt sealed entries. Add every record and call `finalize_journal` before
    reading.
    """

    def __init__(self, path: Path, decryptors: Sequence[Any]) -> None:
        self.db = sqlite3.connect(path)
        self._decryptors = decryptors
        self.db.executescript(_SCHEMA)
        self.models: dict[str, ModelSchema] = defaultdict(ModelSchema)
        self.exports_by_learner: dict[str, set[DeviceExport]] = defaultdict(set)
        self.journal_exports: set[DeviceExport] = set()
        # Entry ID to device ID, for entries that are not yet decrypted and for those with no answers.
        self.undecrypted_entries: dict[str, str] = {}
        self.answerless_entries: dict[str, str] = {}
        self._parent_ids: dict[str, str] = {}
        self.duplicate_counts = Counter[str]()
        # Up to two distinct outcome values per device.
        self.outcomes_by_device: dict[str, set[object]] = defaultdict(set)

    def add_record(self, export: DeviceExport, record: Envelope | Event) -> None:
        if isinstance(record, Event):
            self.exports_by_learner[record.learner].add(export)
            row = (record.event_id, record.learner, record.time, record.kind, record.count)
            cursor = self.db.execute("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?, ?)", row)
            self.duplicate_counts["events"] += not cursor.rowcount
        else:
            self.journal_exports.add(export)
            self._add_entry(export.device, record)

    def _add_entry(self, device_id: str, envelope: Envelope) -> None:
        entry_id = str(envelope.id)
        existing_row = self.db.execute(
            "SELECT device FROM entries WHERE id = ?", (entry_id,)
        ).fetchone()
        if existing_row:
            self.duplicate_counts["entries"] += 1
            if device_id and not existing_row[0]:
                self.db.execute("UPDATE entries SET device = ? WHERE id = ?", (device_id, entry_id))
        elif not envelope.sealed:
            self.answerless_entries[entry_id] = device_id or self.answerless_entries.get(
                entry_id, ""
            )
        elif entry := self._decrypt_entry(envelope):
            self.undecrypted_entries.pop(entry_id, None)
            self._insert_entry(entry, entry.device or device_id)
        else:
            self.undecrypted_entries[entry_id] = device_id
            if envelope.replaces:
                self._parent_ids.setdefault(entry_id, envelope.replaces)

    def _decrypt_entry(self, envelope: Envelope) -> Entry | None:
        try:
            contents = decrypt_entry(self._decryptors, str(envelope.sealed))
            entry = None if contents is None else Entry.model_validate(vars(envelope) | contents)
            return entry if entry and entry.id else None
        except MALFORMED_DATA_ERRORS:
            return None

    def _insert_entry(self, entry: Entry, device_id: str) -> None:
        if entry.kind == "assessment" and not entry.answers:
            self.answerless_entries[str(entry.id)] = device_id
            return
        if parent_id := entry.replaces or entry.about:
            self._parent_ids[str(entry.id)] = parent_id
        if entry.kind != "acted":
            self.models[entry.model].add_entry(entry)
        if entry.outcome and len(self.outcomes_by_device[device_id]) < 2:
            self.outcomes_by_device[device_id].add(next(iter(entry.outcome.values())))
        body = {key: getattr(entry, key) for key in _STORED_FIELDS} | {
            "time": entry.time.isoformat()
        }
        body |= {"read": entry.read or entry.answers, "follow_up_days": entry.follow_up_days}
        body["is_bad"] = next(iter(entry.outcome.values()), None) in entry.bad
        row = (entry.id, entry.id, entry.model, normalize_id(entry.case), device_id, entry.number)
        self.db.execute(
            "INSERT OR IGNORE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (*row, to_unix_seconds(entry.time), json.dumps(body)),
        )

    def finalize_journal(self) -> None:
        """Link each correction and "acted" entry to its root assessment, and build the indexes."""
        root_ids: dict[str, str] = {}
        for entry_id in self._parent_ids:
            chain: set[str] = set()
            while (
                entry_id in self._parent_ids and entry_id not in root_ids and entry_id not in chain
            ):
                chain.add(entry_id)
                entry_id = self._parent_ids[entry_id]
            root_ids |= dict.fromkeys(chain, root_ids.get(entry_id, entry_id))
        update_sql = "UPDATE entries SET first_id = ? WHERE id = ?"
        self.db.executemany(
            update_sql, ((root_id, entry_id) for entry_id, root_id in root_ids.items())
        )
        self.db.execute("CREATE INDEX by_first ON entries (first_id, number)")
        self.db.execute(
            "UPDATE entries SET model = ifnull((SELECT model FROM entries AS first "
            "WHERE first.id = entries.first_id), model) WHERE first_id != id"
        )
        self.db.execute("CREATE INDEX by_device ON entries (device, number)")
        self.db.executemany(
            "UPDATE entries SET case_key = ifnull((SELECT case_key FROM entries WHERE first_id = ?1 "
            "AND case_key != '' ORDER BY number DESC LIMIT 1), '') WHERE first_id = ?1",
            ((root_id,) for root_id in set(root_ids.values())),
        )
        self.db.execute("CREATE INDEX by_case ON entries (model, case_key, first_id, number)")

    @property
    def superseded_ids(self) -> set[str]:
        """Return the IDs of entries whose correction could not be decrypted."""
        return {
            self._parent_ids[entry_id]
            for entry_id in self.undecrypted_entries
            if entry_id in self._parent_ids
        }

    def iter_cases(
        self, model_name: str, shared_only: bool = False
    ) -> Iterator[tuple[str, list[Record]]]:
        """Yield (case key, entries) for `model_name`. An assessment with no case ID is one case.

        With `shared_only`, yield only the cases that have entries from more than one device.
        """
        shared_filter = (
            "AND case_key IN (SELECT case_key FROM entries WHERE model = ?1 AND case_key != '' "
            "GROUP BY case_key HAVING min(device) != max(device))"
            if shared_only
            else ""
        )
        rows = self.db.execute(
            "SELECT case_key, first_id, id, device, number, seconds, body FROM entries "
            f"WHERE model = ?1 {shared_filter} ORDER BY case_key, first_id, number",
            (model_name,),
        )
        column_names = ("first_id", "id", "device", "number", "seconds")
        for (case_key, _), case_rows in groupby(rows, lambda row: (row[0], row[0] or row[1])):
            yield (
                case_key,
                [
                    dict(zip(column_names, row[1:], strict=False)) | json.loads(row[-1])
                    for row in case_rows
                ],
            )

    def partition_cases_by_device(self, model_name: str) -> None:
        self.db.execute(
            "UPDATE entries SET case_key = device || ' ' || case_key, body = json_set(body, '$.case', "
            "substr(device, 1, 10) || ' ' || json_extract(body, '$.case')) "
            "WHERE model = ? AND case_key != ''",
            (model_name,),
        )

    def get_time_ranges(self) -> dict[str, tuple[float, float]]:
        """Map each device to its earliest and latest entry timestamp, in Unix seconds."""
        rows = self.db.execute("SELECT device, min(seconds), max(seconds) FROM entries GROUP BY 1")
        return {device: (min_time, max_time) for device, min_time, max_time in rows}

    def find_next_timestamp(
        self, device_id: str, sequence_number: int, time_bounds: tuple[float, float]
    ) -> float | None:
        """Return the first timestamp of `device_id` after `sequence_number` within `time_bounds`."""
        row = self.db.execute(
            "SELECT seconds FROM entries WHERE device = ? AND number > ? AND seconds BETWEEN ? AND ? "
            "ORDER BY number LIMIT 1",
            (device_id, sequence_number, *time_bounds),
        ).fetchone()
        return row and row[0]

    def iter_events(self) -> Iterator[tuple[str, str, str, int, str]]:
        return self.db.execute(
            "SELECT learner, time, kind, count, id FROM events ORDER BY learner, time, id"
        )
