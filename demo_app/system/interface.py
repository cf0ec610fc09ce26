"""Platform interface for file transfer, geolocation and lifecycle events."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kivy.clock import Clock

Problem = Literal[
    "cancelled",
    "no_app",
    "no_permission",
    "no_gps",
    "gps_off",
    "no_fix",
    "unreadable",
    "unwritable",
]


class SystemCallError(OSError):
    """Platform error with an English message and a `problem` code that the app translates."""

    def __init__(self, error_code: Problem, message: str) -> None:
        super().__init__(message)
        self.problem = error_code


ErrorCallback = Callable[[SystemCallError], object]


@dataclass(frozen=True)
class Position:
    latitude: float
    longitude: float
    accuracy_meters: float | None = None


class Folder(ABC):
    """User-selected directory. Its methods block, so call them on a worker thread."""

    name: str

    @abstractmethod
    def bundles(self) -> list[Path]:
        """Return the directory's bundles as local file paths, sorted by name."""

    @abstractmethod
    def put(self, path: Path) -> str:
        """Copy `path` here without overwriting, verify the copy, and return its file name."""


class System(ABC):
    """Asynchronous platform API: a request later calls `done` or `failed` once, on the UI thread."""

    can_share = False
    can_locate = False

    def __init__(self, scratch_directory: Path) -> None:
        self._scratch_directory = scratch_directory

    @property
    def is_away(self) -> bool:
        """Return whether the app has just opened a picker, share sheet or permission dialog."""
        return False

    @abstractmethod
    def choose_file(self, done: Callable[[Path], object], failed: ErrorCallback) -> None: ...

    @abstractmethod
    def choose_folder(self, done: Callable[[Folder], object], failed: ErrorCallback) -> None: ...

    @abstractmethod
    def share(self, path: Path, done: Callable[[None], object], failed: ErrorCallback) -> None:
        """Open the share sheet for `path`, a file in the outbox. Delivery is not reported."""

    @abstractmethod
    def locate(self, done: Callable[[Position], object], failed: ErrorCallback) -> None:
        """Request one current position, cancelling any pending request without calling back."""

    def stop_locating(self) -> None:  # noqa: B027
        """Cancel the pending position request, if any."""

    def pause(self) -> None:  # noqa: B027
        """Handle `App.on_pause`."""

    def resume(self) -> None:  # noqa: B027
        """Handle `App.on_resume`."""

    def outbox(self) -> Path:
        """Clear and return the private directory for outgoing files."""
        return recreate_directory(self._scratch_directory / "outbox")


def is_bundle_name(file_name: str) -> bool:
    # macOS writes an AppleDouble file, "._NAME", beside each file on a card.
    return file_name.lower().endswith(".pcare") and not file_name.startswith(".")


def recreate_directory(directory: Path) -> Path:
    if directory.exists():
        shutil.rmtree(directory)
    directory.mkdir(parents=True)
    return directory


def schedule_callback[Value](callback: Callable[[Value], object], value: Value) -> None:
    """Schedule `callback(value)` on the UI thread. This function is thread-safe."""
    Clock.schedule_once(lambda _seconds: callback(value))
