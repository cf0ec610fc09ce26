"""Screen that prompts for a PIN or passcode."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pocketcare_kivy import Alert, Entry, Note

from ..i18n import _
from ..storage.auth.rate_limiter import InvalidSecretError, RateLimitError
from .shell import Shell
from .widget_specs import Callback, WidgetSpecs, make_button, make_text


class SecretPrompt(NamedTuple):
    """Configuration of a PIN or passcode prompt.

    If `validator` is set, the user enters a new secret twice. It returns an error message, or ""
    for a valid secret.
    """

    title: str
    prompt: str
    apply_secret: Callable[[str], Any]
    on_done: Callable[[Any], object]
    validator: Callable[[str], str] | None = None


class SecretScreen:
    def __init__(self, shell: Shell, keyboard_type: str) -> None:
        self._shell = shell
        self._sheet_name = f"secret {keyboard_type}"
        self._error_label = Alert()
        self._status_label = Note()
        self._secret_entry, self._confirmation_entry = (
            Entry(keyboard=keyboard_type, password=True) for _n in range(2)
        )
        self._secret_entry.bind(on_text_validate=lambda _entry: self._handle_enter_key())
        self._confirmation_entry.bind(on_text_validate=lambda _entry: self._submit_secret())

    def prompt_secret(
        self,
        secret_prompt: SecretPrompt,
        extra_specs: WidgetSpecs = (),
        on_back: Callback | None = None,
    ) -> None:
        self._secret_prompt = secret_prompt
        self._clear_inputs()
        self._confirmation_entry.hint_text = _("Type it again")
        is_new = secret_prompt.validator is not None
        widget_specs = [
            make_text(secret_prompt.prompt),
            self._secret_entry,
            self._confirmation_entry if is_new else None,
            self._error_label,
        ]
        submit_button = make_button(
            _("Save") if is_new else _("Unlock"), self._submit_secret, "primary", "lock"
        )
        self._sheet = self._shell.show_sheet(
            self._sheet_name,
            secret_prompt.title,
            [*widget_specs, self._status_label, *extra_specs],
            [submit_button],
            on_back,
        )

    def _clear_inputs(self) -> None:
        self._secret_entry.reset_text()
        self._confirmation_entry.reset_text()
        self._error_label.text = self._status_label.text = ""

    def _handle_enter_key(self) -> None:
        if self._secret_prompt.validator:
            self._confirmation_entry.focus = True
        else:
            self._submit_secret()

    def _submit_secret(self) -> None:
        secret_prompt = self._secret_prompt
        secret = self._secret_entry.text
        confirmation = self._confirmation_entry.text
        if not secret:
            return
        # Clear immediately, so that a second tap does not count as another attempt.
        self._clear_inputs()
        error_message = secret_prompt.validator and secret_prompt.validator(secret)
        if secret_prompt.validator and not error_message and secret != confirmation:
            error_message = _("The two are not the same. Try again.")
        if error_message:
            self._show_error(error_message)
        else:
            self._status_label.text = _("Working...")  # Hashing takes 1-2 s on a low-end phone.
            self._shell.run_job(
                lambda: secret_prompt.apply_secret(secret),
                secret_prompt.on_done,
                self._on_secret_rejected,
            )

    def _on_secret_rejected(self, error: Exception) -> None:
        if isinstance(error, RateLimitError):
            self._show_error(
                _("Too many tries. Wait {seconds} seconds.", seconds=error.retry_after_seconds)
            )
        else:
            self._show_error(
                _("That is not right.") if isinstance(error, InvalidSecretError) else str(error)
            )

    def _show_error(self, message: str) -> None:
        self._error_label.text = message
        self._status_label.text = ""
        self._secret_entry.focus = True
        self._sheet.page.scroll_into_view(self._error_label)
