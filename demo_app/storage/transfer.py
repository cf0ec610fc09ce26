"""Install models from a directory and export the records to it."""

from typing import TYPE_CHECKING, NamedTuple

from pocketcare import PocketCareError

from .device import DeviceStorage
from .models import UpdateResult

if TYPE_CHECKING:
    from pocketcare import Exported

    from ..system import Folder, System


class TransferResult(NamedTuple):
    """Result of `sync_models_and_records`.

    `update_result` and `export_result` each hold the exception if that step failed.
    `saved_file_name` is set only if the copy was verified by reading it back.
    """

    update_result: UpdateResult | Exception
    export_result: Exported | Exception
    saved_file_name: str
    directory_name: str


def export_records(device: DeviceStorage, system: System) -> Exported:
    return device.store.run_operation(lambda store: store.export(system.outbox()))


def sync_models_and_records(
    device: DeviceStorage, system: System, directory: Folder
) -> TransferResult:
    """Install the bundles in `directory`, then export the records of `device` to it.

    Either step may fail independently of the other.
    """
    update_result: UpdateResult | Exception
    try:
        update_result = device.models.install_new_bundles(directory.bundles())
    except (PocketCareError, OSError) as error:
        update_result = error
    try:
        export_result = export_records(device, system)
        return TransferResult(
            update_result, export_result, directory.put(export_result.path), directory.name
        )
    except (PocketCareError, OSError) as error:
        return TransferResult(update_result, error, "", directory.name)
