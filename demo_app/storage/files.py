"""Read, write and remove the app's small files. Failures raise `OSError`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pocketcare


def write_file(path: Path, content: bytes) -> None:
    with _unwrap_storage_error(), pocketcare.write_atomically(path, remove_stale=True) as new_path:
        _remove_legacy_temporary_file(path)
        new_path.write_bytes(content)


def remove_file(path: Path) -> None:
    _remove_legacy_temporary_file(path)
    with _unwrap_storage_error():
        pocketcare.remove_file(path)


def write_json(path: Path, value: object) -> None:
    write_file(path, json.dumps(value).encode())


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, or {} if the file is missing or corrupt.

    Use it only for data whose loss the app tolerates.
    """
    try:
        value = json.loads(path.read_bytes())
    except OSError, ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _remove_legacy_temporary_file(path: Path) -> None:
    # A data directory from release 0.2.0 may hold this file, with plaintext answers, after a crash.
    path.with_name(f"{path.name}.part").unlink(missing_ok=True)


@contextmanager
def _unwrap_storage_error() -> Iterator[None]:
    """Raise the `OSError` that caused a `StorageError`, which callers catch and screens show."""
    try:
        yield
    except pocketcare.StorageError as error:
        raise error.__cause__ or error from None
