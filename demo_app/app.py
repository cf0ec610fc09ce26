"""Application entry class: tab navigation, language selection and lifecycle events."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from kivy.app import App
from kivy.clock import Clock
from kivy.core.window import Window

from pocketcare import InputError
from pocketcare_kivy import use_fonts, worker

from . import i18n
from .config import Programme
from .i18n import _
from .screens.assessment.flow import AssessmentFlow
from .storage.device import DeviceStorage
from .system import Desktop, System
from .ui.formatting import format_error
from .ui.shell import Shell
from .ui.widget_specs import WidgetSpec, make_button, make_item, make_note

if TYPE_CHECKING:
    from .screens.learning.flow import LearningFlow
    from .screens.supervisor.flow import SupervisorFlow

_BACK_KEY_CODE = 27
# Allows a phone call, or a blood pressure measurement with the screen off.
LOCK_TIMEOUT_SECONDS = 300


class FieldApp(App):
    """Host the health worker, learner and supervisor screens.

    Keys come from the constructor's arguments, never from `bundle_directory`.
    """

    title = "PocketCare"

    def __init__(
        self,
        bundle_directory: Path | None = None,
        data_directory: Path | None = None,
        trusted_keys: list[bytes] | None = None,
        journal_key: bytes | None = None,
        language: str | None = None,
        *,
        programme: Programme | None = None,
        system: System | None = None,
    ) -> None:
        super().__init__()
        programme = programme or Programme()
        if trusted_keys is not None:
            programme = replace(
                programme, trusted_keys=[*trusted_keys, *(programme.trusted_keys or ())]
            )
        self.programme = replace(programme, journal_key=journal_key or programme.journal_key)
        self.programme.validate_keys()
        self._trial_directory = None
        if self.programme.is_trial:
            # The library and the learner store need files, which are deleted on exit.
            self._trial_directory = TemporaryDirectory(prefix="pocketcare-trial-")
            data_directory = Path(self._trial_directory.name)
        self.bundle_directory = bundle_directory
        self.data_directory = data_directory or Path(self.user_data_dir)
        self.system = system or Desktop(self.data_directory, bundle_directory)
        self.device = DeviceStorage(self.data_directory, self.programme)
        self.language = language or self.device.load_language() or programme.language or "en"
        self.current_tab = "assess"
        self._paused_at = 0.0

    def build(self) -> Shell:
        Window.bind(on_keyboard=self._handle_key)
        self._load_fonts()
        self._set_language(self.language)
        self.shell = Shell(self.open_tab, self.programme.is_trial)
        worker.failed = lambda error: self.shell.show_warning(format_error(error))
        self.assessment_flow = AssessmentFlow(
            self.shell,
            self.device,
            self.system,
            partial(self.open_tab, "assess"),
            self._make_footnotes,
        )
        self.open_tab("assess")
        # Start after the first frame: on a single core, the worker would delay it.
        startup_steps = self.device.iter_startup_steps(self.bundle_directory)
        Clock.schedule_once(
            lambda _seconds: Clock.schedule_once(lambda _s: self._run_startup_step(startup_steps))
        )
        return self.shell

    def open_tab(self, tab_name: str) -> None:
        tabs = {"assess": (_("Assess"), "clipboard")}
        if self.programme.patient_list:
            tabs["patients"] = (_("Patients"), "people")
        tabs |= {"learn": (_("Learn"), "book"), "supervise": (_("Supervisor"), "lock")}
        self.current_tab = tab_name
        self.shell.tab_bar.set(tabs, tab_name)
        match tab_name:
            case "assess":
                self.assessment_flow.show_models(self.language)
            case "patients":
                self.assessment_flow.open_patient_list()
            case "learn":
                self.learning_flow.open_learner_list()
            case _:
                self.supervisor_flow.prompt_pin()

    @cached_property
    def learning_flow(self) -> LearningFlow:
        from .screens.learning.flow import LearningFlow

        return LearningFlow(self.shell, self.device)

    @cached_property
    def supervisor_flow(self) -> SupervisorFlow:
        from .screens.supervisor.flow import SupervisorFlow

        return SupervisorFlow(
            self.shell, self.device, self.system, self.assessment_flow.lock_patient_list
        )

    def on_pause(self) -> bool:
        # Android may kill a paused app without notice, so flush the draft now.
        worker.finish()
        self._paused_at = time.time()
        if self.current_tab == "supervise" and not self.system.is_away:
            self.shell.close_dialogs()
            self.open_tab("supervise")
        self.system.pause()
        return True

    def on_resume(self) -> None:
        # Use the wall clock: the monotonic clock stops while the device sleeps.
        if abs(time.time() - self._paused_at) >= LOCK_TIMEOUT_SECONDS:
            was_open = self.device.vault.is_open
            self.assessment_flow.lock_patient_list()
            if (was_open and self.current_tab != "learn") or self.current_tab == "supervise":
                self.shell.close_dialogs()
                self.open_tab(self.current_tab)
        self.system.resume()

    def on_stop(self) -> None:
        Window.unbind(on_keyboard=self._handle_key)
        worker.finish()
        if self._trial_directory:
            self._trial_directory.cleanup()

    def _run_startup_step(self, startup_steps: Iterator[None]) -> None:
        def on_step_done(is_exhausted: bool | None) -> None:
            if not is_exhausted:
                self._run_startup_step(startup_steps)
                return
            self.assessment_flow.is_starting = False
            if self.shell.is_sheet_visible("assess"):
                self.open_tab("assess")
            Clock.schedule_once(lambda _seconds: self.assessment_flow.preload_views())

        worker.run(partial(next, startup_steps, True), on_step_done)

    def _handle_key(self, _window: object, key_code: int, *_args: object) -> bool:
        """Handle the Back key; return False on the first screen, so that Kivy exits the app."""
        if key_code != _BACK_KEY_CODE:
            return False
        if self.shell.go_back():
            return True
        if self.current_tab == "assess":
            return False
        self.open_tab("assess")
        return True

    def _load_fonts(self) -> None:
        try:
            use_fonts(self.programme.fonts)
        except InputError as error:
            self.device.error_messages.append(str(error))

    def _set_language(self, language: str) -> None:
        try:
            i18n.set_language(language, self.programme.catalogues)
        except (OSError, ValueError) as error:
            self.device.error_messages.append(str(error))
            i18n.set_language(language := "en")
        self.language = language

    def _get_language_names(self) -> dict[str, str]:
        """Map language codes to display names, including codes that only a bundle supports."""
        model_languages = {
            code: code for model in self.device.models.summaries for code in model.outcomes
        }
        app_languages = i18n.LANGUAGES | self.programme.languages
        return app_languages | {code: code for code in model_languages if code not in app_languages}

    def _make_footnotes(self) -> list[WidgetSpec]:
        language_name = self._get_language_names().get(self.language, self.language)
        label = _("Language: {name}", name=language_name)
        return [make_button(label, self._show_language_picker, "quiet", "globe")]

    def _show_language_picker(self) -> None:
        def select_language(language: str) -> None:
            self._set_language(language)
            worker.run(partial(self.device.save_language, language))
            self.open_tab("assess")

        language_items = [
            make_item(
                name,
                partial(select_language, code),
                icon="tick" if code == self.language else "globe",
            )
            for code, name in self._get_language_names().items()
        ]
        widget_specs = [*language_items, make_note(_("The translations are machine-made."))]
        self.shell.show_sheet(
            "language", _("Language"), widget_specs, on_back=partial(self.open_tab, "assess")
        )
