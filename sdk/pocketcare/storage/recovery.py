"""Quarantine and recreate a corrupt store or library database."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from ..errors import DamagedFileError
from .quarantine import quarantine_path

_DatabaseT = TypeVar("_DatabaseT")
_ResultT = TypeVar("_ResultT")


class RecoveringDatabase(Generic[_DatabaseT]):
    """Open a `Store` or `Library` lazily, and quarantine and recreate it if it is corrupt.

    `path` is the SQLite file that `opener` opens: for a library, `models.db` in its directory. A
    database that is busy, full or of a newer schema version is not quarantined. Not thread-safe.
    """

    def __init__(self, path: str | os.PathLike[str], opener: Callable[[], _DatabaseT]) -> None:
        self._path = Path(path)
        self._opener = opener
        self._database: _DatabaseT | None = None
        self.quarantine_count = 0

    def run_operation(self, operation: Callable[[_DatabaseT], _ResultT]) -> _ResultT:
        """Return `operation(database)`, retrying once on a new database if the file is corrupt.

        `operation` must use no other database: any `DamagedFileError` is attributed to this one.
        """
        try:
            return operation(self._get_database())
        except DamagedFileError:
            self._database = None
            # A library's directory, passed as `path` by mistake, must not be renamed.
            if not self._path.is_file():
                raise
            quarantine_path(self._path)
            self.quarantine_count += 1
            return operation(self._get_database())

    def _get_database(self) -> _DatabaseT:
        if self._database is None:
            self._database = self._opener()
        return self._database
