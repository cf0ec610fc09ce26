"""Supervisor screens that transfer bundles and records and report the result."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ...i18n import _
from ...storage import transfer
from ...storage.device import DeviceStorage
from ...storage.models import UpdateResult, format_model_title
from ...system import Folder, System, SystemCallError
from ...ui.formatting import format_error
from ...ui.shell import Shell
from ...ui.widget_specs import (
    Callback,
    WidgetSpec,
    make_alert,
    make_button,
    make_card,
    make_heading,
    make_note,
    make_text,
)

if TYPE_CHECKING:
    from pocketcare import Exported, Installed


class TransferScreens:
    def __init__(
        self, shell: Shell, device: DeviceStorage, system: System, on_back: Callback
    ) -> None:
        self._shell = shell
        self._device = device
        self._system = system
        self._on_back = on_back

    def sync_models_and_records(self) -> None:
        show_report = partial(self._show_report, _("Update and collect"))

        def start_transfer(directory: Folder) -> None:
            show_report([make_text(_("Working. Leave the card in place."))])
            prior_quarantine_count = self._device.store.quarantine_count
            job = partial(transfer.sync_models_and_records, self._device, self._system, directory)
            self._shell.run_job(
                job,
                lambda transfer_result: show_report(
                    self._describe_transfer(transfer_result, prior_quarantine_count)
                ),
            )

        def on_error(error: SystemCallError) -> None:
            if error.problem != "cancelled":
                show_report(
                    [
                        make_alert(_("Nothing was saved, and nothing was updated.")),
                        make_text(format_error(error)),
                    ]
                )

        guard_callback = self._shell.guard_callback
        self._system.choose_folder(guard_callback(start_transfer), guard_callback(on_error))

    def share_records(self) -> None:
        def open_share_sheet(export_result: Exported) -> None:
            # The share sheet does not report whether the file was sent.
            delivery_warning = make_alert(
                _("Offered to another app. Check there that it was sent.")
            )
            widget_specs = [delivery_warning, make_card(*_describe_export(export_result))]
            self._system.share(
                export_result.path,
                self._shell.guard_callback(
                    lambda _none: self._show_report(_("Share the records"), widget_specs)
                ),
                partial(show_error_unless_cancelled, self._shell),
            )

        self._shell.run_job(
            partial(transfer.export_records, self._device, self._system), open_share_sheet
        )

    def show_quarantined_file(self, path: Path) -> None:
        def copy_file(directory: Folder) -> None:
            def on_saved(file_name: str) -> None:
                self._show_report(
                    _("Damaged file"), _describe_saved_file(file_name, directory.name)
                )

            self._shell.run_job(partial(directory.put, path), on_saved, on_error)

        def choose_directory() -> None:
            self._system.choose_folder(self._shell.guard_callback(copy_file), on_error)

        on_error = partial(show_error_unless_cancelled, self._shell)
        explanation = _(
            "This file could not be read, so the app began a new one. What it held is in no "
            "collection from now on, but a technician may rescue it. It can hold learners' names."
        )
        footer = [make_button(_("Copy it to a card"), choose_directory)]
        self._shell.show_sheet(
            "rescue",
            _("Damaged file"),
            [make_text(explanation), make_note(path.name)],
            footer,
            self._on_back,
        )

    def _describe_transfer(
        self, transfer_result: transfer.TransferResult, prior_quarantine_count: int
    ) -> list[WidgetSpec]:
        if isinstance(transfer_result.export_result, Exception):
            export_specs = [
                make_alert(_("The records were NOT saved.")),
                make_text(format_error(transfer_result.export_result)),
            ]
        else:
            export_specs = [
                *_describe_saved_file(
                    transfer_result.saved_file_name, transfer_result.directory_name
                ),
                *_describe_export(transfer_result.export_result),
            ]
        if self._device.store.quarantine_count > prior_quarantine_count:
            export_specs.insert(
                0,
                make_alert(_("The records were damaged and set aside. They are not in this file.")),
            )
        if isinstance(transfer_result.update_result, Exception):
            update_specs = [
                make_alert(
                    _("Nothing was changed: {why}", why=format_error(transfer_result.update_result))
                )
            ]
        else:
            update_specs = _describe_update(transfer_result.update_result)
        return [
            make_heading(_("Records")),
            make_card(*export_specs),
            make_heading(_("Models")),
            make_card(*update_specs),
        ]

    def _show_report(self, title: str, widget_specs: list[WidgetSpec]) -> None:
        self._shell.show_sheet("moved", title, widget_specs, on_back=self._on_back)


def make_version_notice(model: Installed) -> WidgetSpec:
    message = _(
        "{name} is now at version {number}.",
        name=format_model_title(model.name),
        number=model.version,
    )
    return make_text(message, bold=True, icon="tick")


def show_error_unless_cancelled(shell: Shell, error: Exception) -> None:
    if getattr(error, "problem", "") != "cancelled":
        shell.show_warning(format_error(error))


def _describe_saved_file(file_name: str, directory_name: str) -> list[WidgetSpec]:
    destination_label = make_text(_("As {file} in {folder}", file=file_name, folder=directory_name))
    return [make_text(_("Saved"), bold=True, icon="tick"), destination_label]


def _describe_export(export_result: Exported) -> list[WidgetSpec]:
    return [
        make_text(_("Assessments: {count}", count=export_result.assessments)),
        make_text(_("Outcomes: {count}", count=export_result.outcomes)),
        make_text(_("Learners: {count}", count=export_result.learners)),
        make_text(_("Learning events: {count}", count=export_result.events)),
        make_text(
            _("Erased learners: {count}", count=export_result.erased)
            if export_result.erased
            else ""
        ),
    ]


def _describe_update(update_result: UpdateResult) -> list[WidgetSpec]:
    return [
        *(
            [*map(make_version_notice, update_result.installed)]
            or [make_text(_("No new model was installed."))]
        ),
        *(
            make_alert(f"{name}: {message}")
            for name, message in update_result.rejected_files.items()
        ),
        *(
            make_note(_("{file} is older than the version in use.", file=name))
            for name in update_result.older_files
        ),
    ]
