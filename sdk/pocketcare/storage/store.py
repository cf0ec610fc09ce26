"""On-device store of learners' events and an encrypted, write-only journal of assessments."""

from __future__ import annotations

import csv
import json
import os
import re
import sqlite3
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from numbers import Integral
from pathlib import Path
from typing import Any

from ..bundle.keys import Key, import_nacl, parse_key
from ..errors import StorageError, make_input_error
from ..events.timestamps import TimeParser
from ..events.types import Day
from ..inputs.rows import Row
from ..model import Model
from ..utils.atomic import write_atomically
from . import journal
from .database import Database
from .exports import (
    ERASED_KEY,
    EVENT_COLUMNS,
    EXPORT_FORMAT,
    compute_fingerprint,
    normalize_timestamp,
)
from .journal import JournalEntry
from .learners import (
    find_learner_id,
    get_or_create_learner,
    make_unknown_learner_error,
    normalize_learner_name,
)
from .store_schema import APPLICATION_ID, MIGRATIONS

# Payloads are padded to a multiple of this, so that the ciphertext length does not leak the answers.
_PADDING_BYTES = 2048
# Model name for a reference to an entry that is not in this store. `collect` resolves it from that entry.
_UNKNOWN_MODEL = "?"
_SELECT_ENTRIES_SQL = "SELECT model, version, time, sealed, id, kind, digest, replaces FROM journal"


@dataclass(frozen=True)
class Exported:
    """An export's path and record counts. An assessment and its corrections count once."""

    path: Path
    assessments: int
    outcomes: int
    events: int
    learners: int
    erased: int


class Store:
    """A store whose journal encrypts answers and results with the public `journal_key`.

    With `keep_answers=False`, it records only that an assessment was made, and needs no key.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        journal_key: Key | None = None,
        keep_answers: bool = True,
    ) -> None:
        self._keep_answers = keep_answers
        self._sealed_box = None
        if journal_key is not None:
            nacl_public = import_nacl("public")
            self._sealed_box = nacl_public.SealedBox(
                nacl_public.PublicKey(parse_key(journal_key, "journal-public"))
            )
        self._path = Path(path)
        self._database = Database(self._path, APPLICATION_ID, MIGRATIONS)
        with self._database.open_transaction(writable=False) as connection:
            self.device: str = connection.execute("SELECT max(id) FROM device").fetchone()[0]

    def check(self) -> None:
        """Read the whole database, and raise `DamagedFileError` if it is corrupt."""
        self._database.check_integrity()

    def add_learner(self, learner: str) -> None:
        with self._database.open_transaction() as connection:
            get_or_create_learner(connection, learner)

    def learners(self) -> dict[str, str]:
        """Map each learner's name to the random ID that replaces it in exports."""
        with self._database.open_transaction(writable=False) as connection:
            return dict(connection.execute("SELECT name, id FROM learners ORDER BY name"))

    def log(
        self, learner: str, kind: str = "event", time: Day | None = None, count: int = 1
    ) -> None:
        """Store an event durably. `time` defaults to the current local time."""
        if not (isinstance(kind, str) and kind[:1].isalnum() and kind.isprintable()):
            raise make_input_error(
                "argument", f"a kind is text that starts with a letter or a digit, not {kind!r}"
            )
        if not (isinstance(count, Integral) and 1 <= int(count) <= 10**9):
            raise make_input_error(
                "argument", f"count must be a whole number from 1 up, not {count!r}"
            )
        # Validate on write: one unparsable time would make the learner's whole history unreadable.
        event = (
            TimeParser("UTC").to_iso_format(datetime.now() if time is None else time),
            kind,
            int(count),
        )
        with self._database.open_transaction() as connection:
            row = (get_or_create_learner(connection, learner), *event, uuid.uuid4().hex)
            connection.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?)", row)

    def events(self, learner: str) -> list[dict[str, Any]]:
        """Return the events of `learner` in logging order, for `Model.features` and `Model.plan`."""
        query = "SELECT time, kind, count FROM events WHERE learner = ? ORDER BY rowid"
        with self._database.open_transaction(writable=False) as connection:
            rows = connection.execute(
                query, (find_learner_id(connection, normalize_learner_name(learner)),)
            )
            return [
                {"time": normalize_timestamp(time), "kind": kind, "count": count}
                for time, kind, count in rows
            ]

    def keep_plan(self, learner: str, text: str) -> None:
        """Store `text` as the current plan of `learner`, replacing any other. It is never exported."""
        with self._database.open_transaction() as connection:
            row = (get_or_create_learner(connection, learner), str(text))
            connection.execute("INSERT OR REPLACE INTO plans VALUES (?, ?)", row)

    def kept_plan(self, learner: str) -> str:
        """Return the stored plan of `learner`, or "" if there is none."""
        query = "SELECT ifnull(max(text), '') FROM plans WHERE learner = ?"
        with self._database.open_transaction(writable=False) as connection:
            learner_id = find_learner_id(connection, normalize_learner_name(learner))
            return connection.execute(query, (learner_id,)).fetchone()[0]

    def erase(self, learner: str) -> None:
        """Delete `learner` and their events, locally and at the next collection.

        Raise InputError with the code `unknown_learner` if no learner has that name.
        """
        name = normalize_learner_name(learner)
        with self._database.open_transaction() as connection:
            if not (learner_id := find_learner_id(connection, name)):
                raise make_unknown_learner_error(connection, name)
            connection.execute("DELETE FROM learners WHERE id = ?", (learner_id,))
            connection.execute(
                "INSERT OR IGNORE INTO erased VALUES (?)", (compute_fingerprint(learner_id),)
            )

    def record(
        self,
        model: Model,
        answers: Row | None = None,
        result: object = None,
        case: object = None,
        replaces: str | None = None,
        *,
        acted: bool | None = None,
    ) -> str:
        """Record an assessment and return its ID. Requires a journal key or `keep_answers=False`.

        `case` is the programme's patient reference, on which outcomes are joined. A correction
        passes the original entry's ID as `replaces`, and inherits its time and, if `case` is
        omitted, its case.
        """
        if self._keep_answers and not self._sealed_box:
            raise make_input_error(
                "argument",
                "the answers cannot be kept without a journal_key: give the store one, or "
                "keep_answers=False to note only that an assessment was made",
            )
        if (
            replaces is not None
            and (replaced_entry := self._find_assessment(replaces))
            and replaced_entry.model != model.name
        ):
            raise make_input_error(
                "argument", "a correction must be of the same model as its entry"
            )
        if acted is not None:
            acted = _validate_acted_flag(acted)
        row = {} if answers is None else answers
        payload = (
            journal.build_assessment_payload(model, row, result, case, acted)
            if self._keep_answers
            else None
        )
        return self._append_entry(
            "assessment", model.name, model.version, model.digest, payload, replaces
        )

    def record_acted(self, entry: str, acted: bool = True) -> str:
        """Record in `acted` whether the assessment with ID `entry` changed the patient's care.

        A later record for the same `entry` supersedes this one.
        """
        self._require_journal_key()
        payload = {"about": entry, "acted": _validate_acted_flag(acted)}
        if not (assessment_entry := self._find_assessment(entry)):
            return self._append_entry("acted", _UNKNOWN_MODEL, 0, None, payload)
        return self._append_entry(
            "acted",
            assessment_entry.model,
            assessment_entry.version,
            assessment_entry.digest,
            payload,
        )

    def record_outcome(
        self, model: Model, case: object, outcome: object, *, time: object = None
    ) -> str:
        """Record the `outcome` of `case`, which any device may have assessed. A later record
        corrects it.

        A survival model also requires `time` since the case's last assessment, in the model's time
        unit.
        """
        self._require_journal_key()
        payload = journal.build_outcome_payload(model, case, outcome, time)
        return self._append_entry("outcome", model.name, model.version, model.digest, payload)

    def journal(self) -> list[JournalEntry]:
        with self._database.open_transaction(writable=False) as connection:
            return list(_iter_entries(connection))

    def export(self, folder: str | os.PathLike[str]) -> Exported:
        """Write the journal and events to a new file in `folder`, for `pocketcare-export collect`."""
        if not Path(folder).is_dir():
            raise StorageError(f"cannot write to {folder}: there is no such folder")
        name = f"{self.device[:10]}-{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}.jsonl"
        path = Path(folder, name)
        now = _get_timestamp()
        with self._database.open_transaction(writable=False) as connection:
            (entry_count,) = connection.execute("SELECT count(*) FROM journal").fetchone()
            cursor = connection.execute("SELECT count(*), count(DISTINCT learner) FROM events")
            (event_count, learner_count) = cursor.fetchone()
            erased_fingerprints = _list_erased_fingerprints(connection)
            header = {"format": EXPORT_FORMAT, "device": self.device, "watched_until": now}
            header |= {"lines": entry_count + event_count, ERASED_KEY: erased_fingerprints}
            events = (
                dict(zip(EVENT_COLUMNS, row, strict=False)) for row in _iter_events(connection)
            )
            _write_json_lines(path, chain([header], _iter_journal_records(connection, {}), events))
            query = "SELECT kind, count(*) FROM journal WHERE replaces IS NULL GROUP BY kind"
            counts_by_kind = Counter(dict(connection.execute(query).fetchall()))
        return Exported(
            path,
            counts_by_kind["assessment"],
            counts_by_kind["outcome"],
            event_count,
            learner_count,
            len(erased_fingerprints),
        )

    def export_events(self, path: str | os.PathLike[str]) -> None:
        """Write the events to `path` as CSV for `collect` or `build`, with learner IDs instead of names."""
        with (
            self._database.open_transaction(writable=False) as connection,
            write_atomically(self._validate_export_path(path)) as temporary_path,
            temporary_path.open("w", encoding="utf-8", newline="") as file,
        ):
            writer = csv.writer(file)
            device_columns = (self.device, _get_timestamp())
            writer.writerow((*EVENT_COLUMNS, ERASED_KEY))
            rows = _iter_events(connection)
            erased_fingerprints = " ".join(_list_erased_fingerprints(connection))
            # The first row holds the erasures, even if there are no events.
            if (first_row := next(rows, None)) or erased_fingerprints:
                writer.writerow((*(first_row or [""] * 5), *device_columns, erased_fingerprints))
            writer.writerows((*row, *device_columns, "") for row in rows)

    def export_journal(self, path: str | os.PathLike[str]) -> None:
        """Write the journal to `path` as JSON Lines, for `collect` or `open-journal`."""
        device_metadata = {"device": self.device, "watched_until": _get_timestamp()}
        with self._database.open_transaction(writable=False) as connection:
            _write_json_lines(
                self._validate_export_path(path), _iter_journal_records(connection, device_metadata)
            )

    def _append_entry(
        self,
        entry_kind: str,
        model_name: str,
        model_version: int,
        model_digest: str | None,
        payload: dict[str, Any] | None,
        replaced_entry_id: str | None = None,
    ) -> str:
        entry_id = uuid.uuid4().hex
        entry: dict[str, Any] = {
            "model": model_name,
            "version": model_version,
            "time": _get_timestamp(),
            "id": entry_id,
        }
        entry |= {"kind": entry_kind, "digest": model_digest, "replaces": replaced_entry_id}
        with self._database.open_transaction() as connection:
            ciphertext = None
            if self._sealed_box and payload:
                # The ciphertext is authenticated, so it repeats the plaintext columns to detect
                # corruption. `number` is a sequence number that clock skew cannot affect.
                (last_rowid,) = connection.execute(
                    "SELECT ifnull(max(rowid), 0) FROM journal"
                ).fetchone()
                origin = {"device": self.device, "number": last_rowid + 1}
                plaintext = json.dumps(entry | origin | payload, default=str).encode()
                ciphertext = self._sealed_box.encrypt(
                    plaintext + b" " * (-len(plaintext) % _PADDING_BYTES)
                )
            connection.execute(
                "INSERT INTO journal VALUES "
                "(:model, :version, :time, :sealed, :id, :kind, :digest, :replaces)",
                entry | {"sealed": ciphertext},
            )
        return entry_id

    def _find_assessment(self, entry_id: object) -> JournalEntry | None:
        """Return the assessment `entry_id`, or None if it is not in this store.

        It may have been lost with a corrupt store, possibly after it was collected.
        """
        with self._database.open_transaction(writable=False) as connection:
            row = connection.execute(
                f"{_SELECT_ENTRIES_SQL} WHERE id = ?", (str(entry_id),)
            ).fetchone()
        journal_entry = row and JournalEntry(*row)
        if not re.fullmatch("[0-9a-f]{32}", str(entry_id)) or (
            journal_entry and journal_entry.kind != "assessment"
        ):
            raise make_input_error(
                "unknown_entry", f"{str(entry_id)[:40]!r} is not an id that record returned"
            )
        return journal_entry

    def _require_journal_key(self) -> None:
        if not self._sealed_box:
            raise make_input_error(
                "argument", "this is about a patient, so the store needs a journal_key"
            )

    def _validate_export_path(self, path: str | os.PathLike[str]) -> Path:
        if Path(path).resolve() == self._path.resolve():
            raise make_input_error("argument", "an export cannot replace the store itself")
        return Path(path)


def _get_timestamp() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


def _validate_acted_flag(was_acted_on: object) -> bool:
    if was_acted_on not in (True, False):
        raise make_input_error("argument", f"acted must be True or False, not {was_acted_on!r}")
    return bool(was_acted_on)


def _iter_entries(connection: sqlite3.Connection) -> Iterator[JournalEntry]:
    return (
        JournalEntry(*row) for row in connection.execute(f"{_SELECT_ENTRIES_SQL} ORDER BY rowid")
    )


def _iter_journal_records(
    connection: sqlite3.Connection, device_metadata: dict[str, str]
) -> Iterator[Any]:
    for entry in _iter_entries(connection):
        yield vars(entry) | device_metadata | {"sealed": entry.sealed and entry.sealed.hex()}


def _iter_events(connection: sqlite3.Connection) -> Iterator[tuple[Any, ...]]:
    rows = connection.execute("SELECT learner, time, kind, count, id FROM events ORDER BY rowid")
    return (
        (learner, normalize_timestamp(time), *other_columns)
        for learner, time, *other_columns in rows
    )


def _list_erased_fingerprints(connection: sqlite3.Connection) -> list[str]:
    return [digest for (digest,) in connection.execute("SELECT fingerprint FROM erased")]


def _write_json_lines(path: Path, records: Iterator[Any]) -> None:
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        file.writelines(f"{json.dumps(record)}\n" for record in records)
