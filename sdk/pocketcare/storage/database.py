"""SQLite database with atomic, durable transactions and schema migrations."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from ..errors import DamagedFileError, StorageError
from ..utils.atomic import create_directory

_TIMEOUT_SECONDS = 30
_CORRUPTION_ERROR_NAMES = ("SQLITE_CORRUPT", "SQLITE_NOTADB")

Migrations = Sequence[Sequence[str | Callable[[sqlite3.Connection], None]]]


class Database:
    """A SQLite file. `migrations` has the steps to each schema version, and is append-only."""

    def __init__(self, path: Path, application_id: int, migrations: Migrations) -> None:
        self._path = path
        with self.open_transaction(writable=False) as connection:
            if self._read_schema_version(connection, application_id, len(migrations)) == len(
                migrations
            ):
                return
        with self.open_transaction() as connection:
            for steps in migrations[
                self._read_schema_version(connection, application_id, len(migrations)) :
            ]:
                for step in steps:
                    if callable(step):
                        step(connection)
                    else:
                        connection.execute(step)
            connection.execute(f"PRAGMA application_id = {application_id}")
            connection.execute(f"PRAGMA user_version = {len(migrations)}")

    def _read_schema_version(
        self, connection: sqlite3.Connection, application_id: int, max_version: int
    ) -> int:
        query = (
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, "
            "pragma_user_version"
        )
        stored_application_id, version, table_count = connection.execute(query).fetchone()
        if table_count and stored_application_id != application_id:
            raise StorageError(f"{self._path} is another kind of database")
        if version > max_version:
            raise StorageError(
                f"{self._path} has schema {version}, and this PocketCare reads up to {max_version}"
            )
        return version

    def check_integrity(self) -> None:
        with self.open_transaction(writable=False) as connection:
            if (result := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise DamagedFileError(f"{self._path} is damaged: {result}")

    @contextmanager
    def open_transaction(self, writable: bool = True) -> Iterator[sqlite3.Connection]:
        """Yield a new connection in a transaction, which takes the write lock if `writable`.

        Safe to call from any thread or process.
        """
        try:
            if not self._path.parent.is_dir():
                create_directory(self._path.parent)
            with closing(
                sqlite3.connect(self._path, timeout=_TIMEOUT_SECONDS, isolation_level=None)
            ) as connection:
                # synchronous=EXTRA is durable across power loss, and secure_delete zeroes deleted rows.
                for pragma in ("synchronous = EXTRA", "secure_delete = ON", "foreign_keys = ON"):
                    connection.execute(f"PRAGMA {pragma}")
                connection.execute("BEGIN IMMEDIATE" if writable else "BEGIN")
                yield connection
                connection.execute("COMMIT")
        except (sqlite3.Error, OSError) as error:
            is_corrupt = getattr(error, "sqlite_errorname", "").startswith(_CORRUPTION_ERROR_NAMES)
            error_type = DamagedFileError if is_corrupt else StorageError
            raise error_type(f"cannot use {self._path}: {error}") from error
