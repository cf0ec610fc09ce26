"""Supervisor navigation: PIN prompt and menu."""

from functools import partial

from pocketcare import list_quarantined_paths
from pocketcare_kivy import confirm, worker

from ...config import MIN_PIN_DIGITS, is_valid_pin
from ...i18n import _
from ...storage.device import DeviceStorage
from ...system import System
from ...ui.secret_screen import SecretPrompt, SecretScreen
from ...ui.shell import Shell
from ...ui.widget_specs import (
    Callback,
    WidgetSpec,
    make_alert,
    make_button,
    make_item,
    make_note,
    make_text,
)
from .learners import LearnerScreens
from .models import ModelScreens
from .transfer_screens import TransferScreens


class SupervisorFlow:
    def __init__(
        self, shell: Shell, device: DeviceStorage, system: System, lock_patient_list: Callback
    ) -> None:
        self._shell = shell
        self._device = device
        self._system = system
        self._lock_patient_list = lock_patient_list
        self._pin_screen = SecretScreen(shell, "digits")
        self._model_screens = ModelScreens(shell, device.models, system, self._open_menu)
        self._learner_screens = LearnerScreens(shell, device, system, self._open_menu)
        self._transfer_screens = TransferScreens(shell, device, system, self._open_menu)

    def prompt_pin(self) -> None:
        """Prompt for the PIN, or for a new one if none is set, each time the tab is opened."""
        if self._device.pin.is_set():
            self._pin_screen.prompt_secret(
                self._make_pin_prompt(_("Type the supervisor's PIN."), is_new=False)
            )
        else:
            self._prompt_new_pin(None)

    def _prompt_new_pin(self, on_back: Callback | None) -> None:
        prompt = _("Choose the supervisor's PIN, of {count} digits or more.", count=MIN_PIN_DIGITS)
        warning = make_note(_("Only the supervisor should do this. Keep the PIN somewhere safe."))
        self._pin_screen.prompt_secret(
            self._make_pin_prompt(prompt, is_new=True), [warning], on_back
        )

    def _make_pin_prompt(self, prompt_text: str, is_new: bool) -> SecretPrompt:
        def validate_pin(pin: str) -> str:
            return (
                "" if is_valid_pin(pin) else _("Use at least {count} digits.", count=MIN_PIN_DIGITS)
            )

        pin = self._device.pin
        return SecretPrompt(
            _("Supervisor"),
            prompt_text,
            pin.set_pin if is_new else pin.verify_pin,
            lambda _none: self._open_menu(),
            validate_pin if is_new else None,
        )

    def _open_menu(self) -> None:
        self._shell.run_job(self._read_notices, self._show_menu)

    def _read_notices(self) -> list[WidgetSpec]:
        device = self._device
        model_errors = device.models.startup_update.rejected_files | device.models.load_errors
        return [
            *map(make_alert, device.error_messages),
            *(make_alert(f"{name}: {message}") for name, message in model_errors.items()),
            *(
                make_item(
                    _("A damaged file was set aside"),
                    partial(self._transfer_screens.show_quarantined_file, path),
                    path.name,
                    "warning",
                )
                for path in list_quarantined_paths(device.data_directory)
                if path.is_file()
            ),
        ]

    def _show_menu(self, notices: list[WidgetSpec]) -> None:
        device = self._device
        widget_specs = [
            make_button(
                _("Update and collect"),
                self._transfer_screens.sync_models_and_records,
                "primary",
                "swap",
            ),
            *notices,
            make_item(_("Call list"), self._learner_screens.open_call_list, icon="phone"),
            make_item(_("Models"), self._model_screens.open_model_list, icon="clipboard"),
            make_item(_("Learners"), self._learner_screens.open_learner_list, icon="people"),
        ]
        if self._system.can_share:
            widget_specs.append(
                make_item(_("Share the records"), self._transfer_screens.share_records, icon="swap")
            )
        if device.programme.patient_list and device.vault.is_initialized():
            widget_specs.append(
                make_item(_("Forgotten passcode"), self._show_list_reset, icon="lock")
            )
        if device.pin.can_change:
            change_pin = partial(self._prompt_new_pin, self._open_menu)
            widget_specs.append(make_item(_("Change the PIN"), change_pin, icon="edit"))
        self._shell.show_sheet("supervisor", _("Supervisor"), widget_specs)

    def _show_list_reset(self) -> None:
        def reset_patient_list() -> None:
            self._lock_patient_list()
            worker.run(self._device.vault.quarantine_records, lambda _none: self._open_menu())

        explanation = _(
            "Nobody can open the patient list without its passcode. You can start an empty one. "
            "The old list stays on the phone, encrypted, and the records for the programme are "
            "not touched."
        )
        confirm_reset = partial(
            confirm, _("Start an empty patient list?"), _("Start"), reset_patient_list
        )
        footer = [make_button(_("Start an empty list"), confirm_reset, "danger")]
        self._shell.show_sheet(
            "new list", _("Forgotten passcode"), [make_text(explanation)], footer, self._open_menu
        )
