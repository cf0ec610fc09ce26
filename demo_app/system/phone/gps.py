"""Request one new GPS fix. The last known location is not used, because it may be stale."""

from collections.abc import Callable
from functools import partial
from typing import Any

from android.permissions import check_permission, request_permissions
from jnius import JavaException, PythonJavaClass, java_method
from kivy.clock import Clock

from ..interface import ErrorCallback, Position, SystemCallError, schedule_callback
from .java import Looper

_FINE_PERMISSION = "android.permission.ACCESS_FINE_LOCATION"
# From Android 12, a request for the fine permission alone is ignored.
_COARSE_PERMISSION = "android.permission.ACCESS_COARSE_LOCATION"
_PROVIDER = "gps"
# Without assisted GPS, the time to first fix can exceed one minute.
FIX_TIMEOUT_SECONDS = 120

LocationResult = Position | SystemCallError


class Gps:
    def __init__(self, activity: Any) -> None:
        self._manager = activity.getSystemService("location")
        self.is_available = activity.getPackageManager().hasSystemFeature(
            "android.hardware.location.gps"
        )
        self.is_requesting_permission = False
        self._is_paused = False
        self._pending_callbacks: tuple[Callable[[Position], object], ErrorCallback] | None = None
        self._timer: Any = None
        # Hold a reference: Java's does not prevent garbage collection of the Python object.
        self._listener = _LocationListener(partial(schedule_callback, self._complete_request))

    def request_position(
        self, on_done: Callable[[Position], object], on_error: ErrorCallback
    ) -> None:
        self.cancel_request()
        if not self.is_available:
            return schedule_callback(on_error, SystemCallError("no_gps", "this phone has no GPS"))
        self._pending_callbacks = on_done, on_error
        if check_permission(_FINE_PERMISSION):
            self._start_listening()
        elif not self.is_requesting_permission:
            self.is_requesting_permission = True
            request_permissions(
                [_FINE_PERMISSION, _COARSE_PERMISSION],
                lambda *_result: schedule_callback(self._on_permission_result, None),
            )

    def cancel_request(self) -> None:
        self._stop_listening()
        self._pending_callbacks = None

    def pause_updates(self) -> None:
        """Stop location updates while the app is paused, to save battery."""
        self._is_paused = True
        self._stop_listening()

    def resume_updates(self) -> None:
        self._is_paused = False
        if not self.is_requesting_permission:
            self._start_listening()

    def _on_permission_result(self, _result: None) -> None:
        self.is_requesting_permission = False
        self._start_listening()

    def _start_listening(self) -> None:
        if self._pending_callbacks is None or self._is_paused or self._timer is not None:
            return
        timeout_error = SystemCallError("no_fix", "the GPS found no position")
        self._timer = Clock.schedule_once(
            lambda _seconds: self._complete_request(timeout_error), FIX_TIMEOUT_SECONDS
        )
        if not check_permission(_FINE_PERMISSION):
            permission_error = SystemCallError(
                "no_permission", "the app may not use the precise location"
            )
            return schedule_callback(self._complete_request, permission_error)
        if not self._manager.isProviderEnabled(_PROVIDER):
            return schedule_callback(self._complete_request, _make_gps_off_error())
        try:
            self._manager.requestLocationUpdates(
                _PROVIDER, 1000, 0.0, self._listener, Looper.getMainLooper()
            )
        except JavaException as error:
            schedule_callback(
                self._complete_request,
                SystemCallError("no_gps", f"the GPS cannot be used: {error}"),
            )

    def _stop_listening(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
            self._manager.removeUpdates(self._listener)

    def _complete_request(self, result: LocationResult) -> None:
        if self._pending_callbacks is None or self._timer is None:
            return
        on_done, on_error = self._pending_callbacks
        self.cancel_request()
        if isinstance(result, Position):
            on_done(result)
        else:
            on_error(result)


def _make_gps_off_error() -> SystemCallError:
    return SystemCallError("gps_off", "location is turned off")


class _LocationListener(PythonJavaClass):
    """Implement every LocationListener method, since pyjnius ignores Java's default methods."""

    __javainterfaces__ = ("android/location/LocationListener",)

    def __init__(self, callback: Callable[[LocationResult], object]) -> None:
        super().__init__()
        self._callback = callback

    @java_method("(Landroid/location/Location;)V", name="onLocationChanged")
    def on_location(self, location: Any) -> None:
        accuracy_meters = location.getAccuracy() if location.hasAccuracy() else None
        self._callback(Position(location.getLatitude(), location.getLongitude(), accuracy_meters))

    # Android 12 and later call this overload.
    @java_method("(Ljava/util/List;)V", name="onLocationChanged")
    def on_locations(self, locations: Any) -> None:
        self.on_location(locations.get(locations.size() - 1))

    @java_method("(Ljava/lang/String;)V", name="onProviderDisabled")
    def on_provider_disabled(self, _provider: str) -> None:
        self._callback(_make_gps_off_error())

    @java_method("(Ljava/lang/String;)V", name="onProviderEnabled")
    def on_provider_enabled(self, _provider: str) -> None:
        pass

    @java_method("(Ljava/lang/String;ILandroid/os/Bundle;)V", name="onStatusChanged")
    def on_status_changed(self, _provider: str, _status: int, _extras: Any) -> None:
        pass

    @java_method("(I)V", name="onFlushComplete")
    def on_flush_complete(self, _request_code: int) -> None:
        pass
