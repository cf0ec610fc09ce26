"""Schema migrations for the store. The list is append-only."""

from __future__ import annotations

import sqlite3
import uuid

from .database import Migrations
from .exports import LegacyIdGenerator

APPLICATION_ID = 0x50435354


def _assign_ids(connection: sqlite3.Connection) -> None:
    connection.execute("INSERT INTO device VALUES (?)", (f"D-{uuid.uuid4().hex}",))
    id_generator = LegacyIdGenerator()
    for table, columns, derive_id in (
        ("events", "learner, time, kind, count", id_generator.derive_event_id),
        ("journal", "model, version, time, sealed", id_generator.derive_entry_id),
    ):
        rows = connection.execute(f"SELECT rowid, {columns} FROM {table} ORDER BY rowid")
        updates = [(derive_id(*contents), rowid) for rowid, *contents in rows]
        connection.executemany(f"UPDATE {table} SET id = ? WHERE rowid = ?", updates)


MIGRATIONS: Migrations = (
    (
        "CREATE TABLE learners (id TEXT PRIMARY KEY, name TEXT NOT NULL UNIQUE)",
        "CREATE TABLE events (learner TEXT NOT NULL REFERENCES learners ON DELETE CASCADE, "
        "time TEXT NOT NULL, kind TEXT NOT NULL, count INTEGER NOT NULL)",
        "CREATE INDEX events_by_learner ON events (learner)",
        "CREATE TABLE journal (model TEXT NOT NULL, version INTEGER NOT NULL, time TEXT "
        "NOT NULL, sealed BLOB)",
    ),
    (
        "CREATE TABLE device (id TEXT NOT NULL)",
        "CREATE TABLE erased (fingerprint TEXT PRIMARY KEY)",
        "CREATE TABLE plans (learner TEXT PRIMARY KEY REFERENCES learners ON DELETE CASCADE, "
        "text TEXT NOT NULL)",
        "ALTER TABLE events ADD COLUMN id TEXT",
        "ALTER TABLE journal ADD COLUMN id TEXT",
        "ALTER TABLE journal ADD COLUMN kind TEXT NOT NULL DEFAULT 'assessment'",
        "ALTER TABLE journal ADD COLUMN digest TEXT",
        "ALTER TABLE journal ADD COLUMN replaces TEXT",
        _assign_ids,
        "CREATE INDEX journal_by_id ON journal (id)",
    ),
)
