"""Desktop implementation of `System`: local directories, Kivy's file chooser, and no GPS."""

import os
from collections.abc import Callable
from itertools import count
from pathlib import Path

from .interface import (
    ErrorCallback,
    Folder,
    Position,
    System,
    SystemCallError,
    is_bundle_name,
    schedule_callback,
)


class Desktop(System):
    """Implement `System` for a laptop or single-board computer.

    If set, `transfer_directory` is used without opening a chooser, and `position` is the computer's
    fixed location.
    """

    def __init__(
        self,
        data_directory: Path,
        transfer_directory: Path | None = None,
        position: Position | None = None,
    ) -> None:
        super().__init__(data_directory)
        self._transfer_directory = transfer_directory
        self._position = position
        self.can_locate = position is not None

    def choose_file(self, done: Callable[[Path], object], failed: ErrorCallback) -> None:
        self._open_chooser(done, failed, is_directory_mode=False)

    def choose_folder(self, done: Callable[[Folder], object], failed: ErrorCallback) -> None:
        if self._transfer_directory is None:
            self._open_chooser(
                lambda path: done(LocalDirectory(path)), failed, is_directory_mode=True
            )
        elif self._transfer_directory.is_dir():
            schedule_callback(done, LocalDirectory(self._transfer_directory))
        else:
            schedule_callback(
                failed, SystemCallError("unreadable", f"{self._transfer_directory} is not there")
            )

    def share(self, path: Path, done: Callable[[None], object], failed: ErrorCallback) -> None:
        schedule_callback(failed, SystemCallError("no_app", "this computer has no share sheet"))

    def locate(self, done: Callable[[Position], object], failed: ErrorCallback) -> None:
        if self._position:
            schedule_callback(done, self._position)
        else:
            schedule_callback(failed, SystemCallError("no_gps", "this computer has no GPS"))

    def _open_chooser(
        self, on_done: Callable[[Path], object], on_error: ErrorCallback, is_directory_mode: bool
    ) -> None:
        # Import lazily: Kivy's file chooser is slow to import and rarely used.
        from .chooser import FileChooserDialog

        initial_directory = (
            self._transfer_directory
            if self._transfer_directory and self._transfer_directory.is_dir()
            else Path.home()
        )
        FileChooserDialog(initial_directory, is_directory_mode, on_done, on_error).open(
            animation=False
        )


class LocalDirectory(Folder):
    def __init__(self, path: Path) -> None:
        self._path = path
        self.name = str(path)

    def bundles(self) -> list[Path]:
        try:
            return sorted(path for path in self._path.iterdir() if _is_bundle_file(path))
        except OSError as error:
            raise SystemCallError("unreadable", f"cannot read {self.name}: {error}") from error

    def put(self, path: Path) -> str:
        content = path.read_bytes()
        # Write under a temporary name, so that removing the card leaves no partial export.
        temporary_path = self._path / f".{path.name}.part"
        try:
            with temporary_path.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if temporary_path.read_bytes() != content:
                raise OSError("the copy differs from the file")
            return temporary_path.rename(self._find_unused_path(path)).name
        except OSError as error:
            if os.path.exists(temporary_path):
                temporary_path.unlink()
            raise SystemCallError("unwritable", f"cannot write to {self.name}: {error}") from error

    def _find_unused_path(self, path: Path) -> Path:
        suffixes = (f" ({number})" if number else "" for number in count())
        candidates = (self._path / f"{path.stem}{suffix}{path.suffix}" for suffix in suffixes)
        return next(candidate for candidate in candidates if not candidate.exists())


def _is_bundle_file(path: Path) -> bool:
    return is_bundle_name(path.name) and path.is_file()
