"""Launch Android's picker and share sheet activities, and dispatch their results."""

import time
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from threading import Thread
from typing import Any

from android.activity import bind
from jnius import JavaException, cast

from ..interface import (
    ErrorCallback,
    Folder,
    Position,
    System,
    SystemCallError,
    recreate_directory,
    schedule_callback,
)
from .documents import DocumentDirectory, copy_document, get_display_name
from .gps import Gps
from .java import BINARY_MIME_TYPE, File, FileProvider, Intent, PythonActivity

_RESULT_OK = -1
# After this long in a picker, the device is assumed to be unattended.
_AWAY_TIMEOUT_SECONDS = 300

# Receives the activity's result intent, or None if it was cancelled.
ResultCallback = Callable[[Any], object]


class Android(System):
    can_share = True

    def __init__(self) -> None:
        self._activity = PythonActivity.mActivity
        self._resolver = self._activity.getContentResolver()
        # res/xml/shared_files.xml exposes only this directory's outbox to other apps.
        super().__init__(Path(self._activity.getCacheDir().getAbsolutePath()))
        self._gps = Gps(self._activity)
        self.can_locate = self._gps.is_available
        self._request_codes = count(1)
        self._pending_callbacks: dict[int, ResultCallback] = {}
        self._last_request_time = 0.0
        # Activity results arrive on Android's main thread, not Kivy's.
        bind(
            on_activity_result=lambda *activity_result: schedule_callback(
                self._dispatch_activity_result, activity_result
            )
        )

    @property
    def is_away(self) -> bool:
        # Use the wall clock: the monotonic clock stops while the device sleeps.
        is_recent = 0 <= time.time() - self._last_request_time < _AWAY_TIMEOUT_SECONDS
        return is_recent and (bool(self._pending_callbacks) or self._gps.is_requesting_permission)

    def choose_file(self, done: Callable[[Path], object], failed: ErrorCallback) -> None:
        def copy_to_staging_directory(uri: Any) -> Path:
            staging_directory = recreate_directory(self._scratch_directory / "chosen")
            return copy_document(
                self._resolver, uri, staging_directory, get_display_name(self._resolver, uri)
            )

        intent = Intent(Intent.ACTION_OPEN_DOCUMENT)
        intent.addCategory(Intent.CATEGORY_OPENABLE)
        intent.setType("*/*")
        self._start_activity(
            intent, partial(_read_selection_async, copy_to_staging_directory, done, failed), failed
        )

    def choose_folder(self, done: Callable[[Folder], object], failed: ErrorCallback) -> None:
        open_directory = partial(
            DocumentDirectory, self._resolver, self._scratch_directory / "inbox"
        )
        intent = Intent(Intent.ACTION_OPEN_DOCUMENT_TREE)
        self._start_activity(
            intent, partial(_read_selection_async, open_directory, done, failed), failed
        )

    def share(self, path: Path, done: Callable[[None], object], failed: ErrorCallback) -> None:
        authority = f"{self._activity.getPackageName()}.outbox"
        if not path.is_file():
            return schedule_callback(failed, SystemCallError("unreadable", f"{path} is not there"))
        try:
            uri = FileProvider.getUriForFile(self._activity, authority, File(str(path)))
        except JavaException:
            return schedule_callback(
                failed, SystemCallError("unreadable", f"{path} is not in the outbox")
            )
        intent = Intent(Intent.ACTION_SEND)
        intent.setType(BINARY_MIME_TYPE)
        intent.putExtra(Intent.EXTRA_STREAM, cast("android.os.Parcelable", uri))
        intent.addFlags(Intent.FLAG_GRANT_READ_URI_PERMISSION)
        # The share sheet's result indicates only that it closed.
        self._start_activity(Intent.createChooser(intent, None), lambda _result: done(None), failed)

    def locate(self, done: Callable[[Position], object], failed: ErrorCallback) -> None:
        self._last_request_time = time.time()
        self._gps.request_position(done, failed)

    def stop_locating(self) -> None:
        self._gps.cancel_request()

    def pause(self) -> None:
        self._gps.pause_updates()

    def resume(self) -> None:
        self._gps.resume_updates()

    def _start_activity(
        self, intent: Any, on_result: ResultCallback, on_error: ErrorCallback
    ) -> None:
        request_code = next(self._request_codes)
        self._pending_callbacks[request_code] = on_result
        self._last_request_time = time.time()
        try:
            self._activity.startActivityForResult(intent, request_code)
        except JavaException as error:
            del self._pending_callbacks[request_code]
            schedule_callback(
                on_error, SystemCallError("no_app", f"no app on this phone can do that: {error}")
            )

    def _dispatch_activity_result(self, activity_result: tuple[int, int, Any]) -> None:
        request_code, result_code, intent = activity_result
        if on_result := self._pending_callbacks.pop(request_code, None):
            on_result(intent if result_code == _RESULT_OK else None)


def _read_selection_async(
    read_uri: Callable[[Any], Any],
    on_done: Callable[[Any], object],
    on_error: ErrorCallback,
    result_intent: Any,
) -> None:
    """Call `read_uri` on the selected URI in a new thread, since removable storage is slow."""

    def read_selection() -> None:
        try:
            schedule_callback(on_done, read_uri(uri))
        except SystemCallError as error:
            schedule_callback(on_error, error)
        except OSError as error:
            schedule_callback(on_error, SystemCallError("unreadable", str(error)))

    uri = None if result_intent is None else result_intent.getData()
    if uri is None:
        on_error(SystemCallError("cancelled", "nothing was chosen"))
    else:
        Thread(target=read_selection, daemon=True).start()
