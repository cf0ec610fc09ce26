"""Quarantine unusable files by renaming them, and list them for later recovery."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

from ..errors import StorageError
from ..utils.atomic import rename_path_durably

_QUARANTINE_MARKER = ".aside-"


def quarantine_path(path: str | os.PathLike[str]) -> Path:
    """Rename the file or directory `path` to an unused name in its parent; return the new path."""
    path = Path(path)
    timestamp = time.strftime("%Y%m%d-%H%M%S")
    candidate_paths = (
        path.with_name(f"{path.stem}{_QUARANTINE_MARKER}{timestamp}-{number}{path.suffix}")
        for number in count(1)
    )
    try:
        target_path = next(candidate for candidate in candidate_paths if not candidate.exists())
        # Move SQLite's rollback journal too, or it would be applied to the new database.
        with suppress(FileNotFoundError):
            Path(f"{path}-journal").rename(f"{target_path}-journal")
        rename_path_durably(path, target_path)
    except OSError as error:
        raise StorageError(f"cannot rename {path}: {error.strerror or error}") from error
    return target_path


def list_quarantined_paths(directory: str | os.PathLike[str]) -> list[Path]:
    """Return the quarantined paths in `directory`, sorted, without SQLite's rollback journals."""
    paths = Path(directory).glob(f"*{_QUARANTINE_MARKER}*")
    return sorted(path for path in paths if "-journal" not in path.suffix)
