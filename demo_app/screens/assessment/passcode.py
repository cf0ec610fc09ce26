"""Screens that set, prompt for and change the patient list's passcode."""

from collections.abc import Callable

from ...i18n import _
from ...storage.auth.vault import MIN_PASSCODE_LENGTH
from ...storage.device import DeviceStorage
from ...storage.drafts import Draft
from ...ui.secret_screen import SecretPrompt, SecretScreen
from ...ui.shell import Shell
from ...ui.widget_specs import Callback, make_button, make_note


class PasscodeScreen:
    def __init__(self, shell: Shell, device: DeviceStorage) -> None:
        self._device = device
        self._screen = SecretScreen(shell, "text")

    def prompt_passcode(
        self,
        restore_draft: Callable[[Draft | None], object],
        on_done: Callback,
        on_skip: Callback | None,
        on_back: Callback | None,
    ) -> None:
        """Prompt for the passcode, or for a new one if the vault does not exist.

        `restore_draft` receives the decrypted draft. If `on_skip` is set, a button calls it to
        bypass the patient list, so that a forgotten passcode never blocks an assessment.
        """
        is_new = not self._device.vault.is_initialized()
        secret_prompt = SecretPrompt(
            _("Patient list"),
            _("Choose a passcode for the patient list.") if is_new else _("Type the passcode."),
            # Restore the draft even after navigation, or the next draft would overwrite it.
            lambda passcode: restore_draft(self._device.unlock_patient_list(passcode, is_new)),
            lambda _result: on_done(),
            _validate_passcode if is_new else None,
        )
        extra_specs = [
            make_note(
                _get_passcode_hint() if is_new else _("If it is forgotten, ask your supervisor.")
            )
        ]
        if on_skip:
            extra_specs += [
                make_button(_("Assess without the list"), on_skip),
                make_note(_("The answers are then lost if the app closes before the result.")),
            ]
        self._screen.prompt_secret(secret_prompt, extra_specs, on_back)

    def change_passcode(self, on_back: Callback) -> None:
        secret_prompt = SecretPrompt(
            _("Patient list"),
            _("Choose a passcode for the patient list."),
            self._device.vault.change_passcode,
            lambda _result: on_back(),
            _validate_passcode,
        )
        self._screen.prompt_secret(secret_prompt, [make_note(_get_passcode_hint())], on_back)


def _get_passcode_hint() -> str:
    return _(
        "Use four or more unrelated words: a thief's computer can guess a short passcode. "
        "Nobody can open the list without it."
    )


def _validate_passcode(passcode: str) -> str:
    is_short = len(passcode) < MIN_PASSCODE_LENGTH
    return _("Use at least {count} characters.", count=MIN_PASSCODE_LENGTH) if is_short else ""
