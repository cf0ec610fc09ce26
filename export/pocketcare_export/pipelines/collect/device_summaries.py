"""Summarize the record counts and the latest export time of each device."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from .clock_eras import ClockEras
from .export_reader import DeviceExport
from .records import to_unix_seconds


@dataclass
class DeviceSummary:
    """One row of devices.csv.

    `device` is "" for records found only in files from release 0.1.0, which have no device ID.
    """

    device: str
    last_heard: str = ""
    exports: int = 0
    assessments: int = 0
    outcomes: int = 0
    learners: int = 0
    events: int = 0
    damaged_exports: int = 0
    wrong_clock: bool = False


def get_latest_observation_end(exports: Iterable[DeviceExport], eras: ClockEras) -> datetime | None:
    times = [time for export in exports if (time := export.observation_end)]
    return max(times, key=lambda time: eras.get_sort_key(to_unix_seconds(time)), default=None)


def group_exports_by_device(exports: Iterable[DeviceExport]) -> dict[str, list[DeviceExport]]:
    exports_by_device = defaultdict(list)
    for export in exports:
        exports_by_device[export.device].append(export)
    return exports_by_device


def summarize_devices(
    exports: Iterable[DeviceExport], time_ranges: dict[str, tuple[float, float]], eras: ClockEras
) -> dict[str, DeviceSummary]:
    devices = {}
    for device_id, device_exports in group_exports_by_device(exports).items():
        export_timestamps = {
            export.export_time: to_unix_seconds(export.export_time)
            for export in device_exports
            if export.export_time
        }
        last_export_time = max(
            export_timestamps,
            key=lambda time: eras.get_sort_key(export_timestamps[time]),
            default=None,
        )
        devices[device_id] = DeviceSummary(
            device_id,
            last_export_time.isoformat() if last_export_time else "",
            len(export_timestamps) or len(device_exports),
            damaged_exports=sum(
                export.is_damaged or export.remaining_line_count > 0 for export in device_exports
            ),
            wrong_clock=any(
                map(eras.get_era, [*export_timestamps.values(), *time_ranges.get(device_id, ())])
            ),
        )
    return devices
