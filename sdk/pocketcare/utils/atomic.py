"""Atomic, durable file writes, renames and removals."""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ..errors import StorageError

# Errors with which Windows and some SD card and network file systems reject fsync on a directory.
_SYNC_UNSUPPORTED_ERRNOS = {
    errno.EACCES,
    errno.EPERM,
    errno.EINVAL,
    errno.EBADF,
    errno.ENOSYS,
    errno.ENOTSUP,
    errno.EOPNOTSUPP,
}


@contextmanager
def write_atomically(path: str | os.PathLike[str], *, remove_stale: bool = False) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path` if the block raises no exception.

    The temporary path is in an owner-only directory, which remains only if the process is killed.
    `remove_stale` first deletes such directories for `path`, so it requires a single writer.
    """
    path = Path(path)
    try:
        if path.is_dir():
            raise IsADirectoryError(0, "it is a folder")
        create_directory(path.parent)
        if remove_stale:
            _remove_temporary_directories(path)
        with TemporaryDirectory(dir=path.parent, prefix=_get_temporary_prefix(path)) as directory:
            temporary_path = Path(directory, path.name)
            yield temporary_path
            _sync_path(temporary_path, os.O_RDWR)
            temporary_path.replace(path)
        # The rename is not durable until the directory is synced: removing the storage device would
        # lose it.
        if not _sync_directory(path.parent):
            _sync_path(path, os.O_RDWR)  # best-effort fallback without directory fsync
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror or error}") from error


def remove_file(path: str | os.PathLike[str]) -> None:
    """Durably delete `path`, if it exists, and the temporary files of interrupted writes to it."""
    path = Path(path)
    try:
        if _remove_temporary_directories(path) or os.path.lexists(path):
            path.unlink(missing_ok=True)
            _sync_directory(path.parent)
    except OSError as error:
        raise StorageError(f"cannot remove {path}: {error.strerror or error}") from error


def rename_path_durably(path: Path, target_path: Path) -> None:
    """Rename `path` to `target_path` in the same directory, and sync that directory."""
    path.rename(target_path)
    _sync_directory(path.parent)


def create_directory(directory: Path) -> None:
    """Create `directory` and its parents, syncing each so that it survives power loss."""
    missing_directories = [
        ancestor for ancestor in (directory, *directory.parents) if not ancestor.exists()
    ]
    directory.mkdir(parents=True, exist_ok=True)
    for ancestor in missing_directories:
        _sync_directory(ancestor.parent)


def _sync_directory(directory: Path) -> bool:
    """Call fsync on `directory`, and return False if the file system does not support that."""
    try:
        _sync_path(directory, os.O_RDONLY)
    except OSError as error:
        if error.errno not in _SYNC_UNSUPPORTED_ERRNOS:
            raise
        return False
    return True


def _get_temporary_prefix(path: Path) -> str:
    # A digest identifies the target within the file name length limit, and needs no glob escaping.
    return f".pocketcare-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:12]}-"


def _remove_temporary_directories(path: Path) -> bool:
    """Delete the temporary directories of writes to `path`, and return whether there were any."""
    directories = list(path.parent.glob(f"{_get_temporary_prefix(path)}*"))
    for directory in directories:
        shutil.rmtree(directory)
    return bool(directories)


def _sync_path(path: Path, open_flags: int) -> None:
    descriptor = os.open(path, open_flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
