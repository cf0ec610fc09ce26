"""Assessment navigation: model list, patient selection, form and result."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from pocketcare_kivy import level_name, worker

from ...i18n import _
from ...storage.device import DeviceStorage
from ...storage.drafts import Draft
from ...storage.models import ModelSummary, format_model_title
from ...storage.patients import Patient
from ...storage.visits import PatientVisit
from ...system import System
from ...ui.formatting import format_error, format_timestamp, join_details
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

if TYPE_CHECKING:
    from pocketcare import Model
    from pocketcare_kivy import FormView

    from .passcode import PasscodeScreen
    from .patients import PatientScreens
    from .result import ResultScreen


class AssessmentFlow:
    """Control the assessment screens. All except the model list are created lazily."""

    def __init__(
        self,
        shell: Shell,
        device: DeviceStorage,
        system: System,
        go_home: Callback,
        make_footnotes: Callable[[], list[WidgetSpec]],
    ) -> None:
        self._shell = shell
        self._device = device
        self._system = system
        self._go_home = go_home
        self._make_footnotes = make_footnotes
        self._language = "en"
        self.draft = device.drafts.read_draft()
        self.is_starting = True
        # Not persisted: without the patient list, no readable file holds a finished visit.
        self._last_visit: PatientVisit | None = None

    def show_models(self, language: str) -> None:
        self._language = language
        model_items = self._make_model_items(self.start_assessment)
        draft = self.draft
        last_visit = self._last_visit
        hint = _("Working...") if self.is_starting else _("No model is installed yet.")
        locked_message = _("An unfinished assessment is in the locked list.")
        self._shell.show_sheet(
            "assess",
            "PocketCare",
            [
                make_alert(_("Something needs your supervisor's attention."))
                if self._device.needs_supervisor
                else None,
                draft
                and make_item(
                    _("Continue"), self._resume_draft, _format_draft_detail(draft), "edit"
                ),
                make_item(_("Continue"), self._unlock_draft, locked_message, "lock")
                if self._device.drafts.has_locked_draft
                else None,
                *(model_items or [make_text(hint)]),
                last_visit
                and make_item(
                    _("Last result"),
                    self._open_last_result,
                    _format_visit_detail(last_visit),
                    "info",
                ),
                *self._make_footnotes(),
                make_note(_("This is not a certified medical device.")),
            ],
        )

    def preload_views(self) -> None:
        """Create the form and result views, which are slow, while the model list is displayed."""
        if any(not model.takes_events for model in self._device.models.summaries):
            _views = self.form_view, self.result_screen

    def open_patient_list(self) -> None:
        if self._device.vault.is_open:
            self.patient_screens.open_patient_list()
        else:
            self._ensure_no_draft(partial(self._prompt_passcode, self.open_patient_list, None))

    def start_assessment(self, model_name: str, patient: Patient | None = None) -> None:
        self._ensure_no_draft(partial(self._select_patient, model_name, patient))

    def lock_patient_list(self) -> None:
        """Lock the patient list and clear the draft and last visit from memory."""
        if self._device.vault.is_open:
            worker.finish()
            self._device.lock_patient_list()
            self.draft = self._last_visit = None

    def _make_model_items(self, on_select: Callable[[str], object]) -> list[WidgetSpec]:
        def make_model_item(model: ModelSummary) -> WidgetSpec:
            outcome = model.outcomes.get(self._language) or model.outcomes["en"]
            detail = _("The risk of: {outcome}", outcome=outcome)
            return make_item(
                format_model_title(model.name), partial(on_select, model.name), detail, "clipboard"
            )

        return [
            make_model_item(model)
            for model in self._device.models.summaries
            if not model.takes_events
        ]

    def _ensure_no_draft(self, callback: Callback) -> None:
        """Call `callback` if there is no draft, or after the user discards it.

        The app stores at most one draft, and never discards it without confirmation.
        """

        def discard_draft() -> None:
            self._save_draft(None)
            callback()

        def confirm_discard() -> None:
            from pocketcare_kivy import confirm

            confirm(_("Discard these answers?"), _("Discard"), discard_draft)

        if self.draft is None:
            callback()
            return
        self._shell.show_sheet(
            "unfinished",
            _("Unfinished"),
            [
                make_text(_("An assessment is not finished yet.")),
                make_text(_format_draft_detail(self.draft), bold=True),
                make_button(_("Discard it"), confirm_discard, "quiet", "trash"),
            ],
            [make_button(_("Continue"), self._resume_draft, "primary")],
            self._go_home,
        )

    def _select_patient(self, model_name: str, patient: Patient | None) -> None:
        def start_draft(selected_patient: Patient | None = None) -> None:
            draft = Draft(model_name, patient=selected_patient)
            if selected_patient and not selected_patient.visits:
                self._save_draft(draft)  # The new patient's name is not stored elsewhere yet.
            self._open_form(draft)

        if patient or not self._device.programme.patient_list:
            start_draft(patient)
        elif self._device.vault.is_open:
            self.patient_screens.select_patient(start_draft, self._go_home)
        else:
            self._prompt_passcode(
                partial(self.start_assessment, model_name), start_draft, self._go_home
            )

    def _prompt_passcode(
        self, on_done: Callback, on_skip: Callback | None, on_back: Callback | None = None
    ) -> None:
        def restore_draft(draft: Draft | None) -> None:
            self.draft = draft

        self.passcode_screen.prompt_passcode(restore_draft, on_done, on_skip, on_back)

    def _unlock_draft(self) -> None:
        def on_unlocked() -> None:
            (self._resume_draft if self.draft else self._go_home)()

        self._ensure_no_draft(partial(self._prompt_passcode, on_unlocked, None, self._go_home))

    def _resume_draft(self) -> None:
        if self.draft:
            self._open_form(self.draft)

    def _start_correction(self, patient_visit: PatientVisit) -> None:
        # A visit that failed to save still has its draft.
        if self.draft and self.draft.visit == patient_visit.visit.id:
            self._save_draft(None)
        self._ensure_no_draft(partial(self._open_form, patient_visit.to_correction_draft()))

    def _open_form(self, draft: Draft) -> None:
        def show_form(model: Model) -> None:
            if self.draft and self.draft.visit != draft.visit:
                # The list was unlocked during loading and contained another draft.
                self._ensure_no_draft(partial(self._open_form, draft))
                return
            self._form_draft = draft
            self._model = model
            last_answers = self._get_last_answers(draft.patient)
            self.form_view.start(model, draft=draft.form or None, last=last_answers)
            title = draft.patient.name if draft.patient else format_model_title(model.name)
            self._shell.show_screen(self.form_view, title, self._close_form, self._handle_back_key)

        self._shell.run_job(partial(self._device.models.load_model, draft.model), show_form)

    def _get_last_answers(self, patient: Patient | None) -> dict[str, Any]:
        """Return the answers of the last visit of `patient`, or else of `_last_visit`.

        The form uses them to suggest the previous location.
        """
        if stored_patient := patient and self._device.patients.get_patient(patient.id):
            return stored_patient.visits[-1].answers
        return self._last_visit.visit.answers if self._last_visit else {}

    def _handle_back_key(self) -> None:
        if not self.form_view.back():
            self._close_form()

    def _close_form(self) -> None:
        self._system.stop_locating()
        self._go_home()

    def _on_form_changed(self, form_state: dict[str, Any]) -> None:
        is_empty = self.form_view.filling.is_blank and not self._form_draft.patient
        self._save_draft(None if is_empty else replace(self._form_draft, form=form_state))

    def _save_draft(self, draft: Draft | None) -> None:
        def on_error(_error: Exception) -> None:
            self._shell.show_warning(
                _("These answers would be lost if the app closed. Is the phone full?")
            )

        self.draft = draft
        drafts = self._device.drafts
        worker.run(
            partial(drafts.write_draft, draft) if draft else drafts.remove_draft,
            None,
            on_error,
            "draft",
        )

    def _on_form_submitted(self, answers: dict[str, Any]) -> None:
        draft = self._form_draft

        def on_saved(patient_visit: PatientVisit) -> None:
            self._last_visit = patient_visit
            if self.draft and self.draft.visit == draft.visit:
                previous_draft = self.draft
                self.draft = None
                if patient_visit.save_error:
                    # A resubmission must replace any partially saved entry.
                    self._save_draft(replace(previous_draft, replaces=patient_visit.visit.entry))
            if self._shell.is_sheet_visible("assess"):
                self._go_home()

        self._system.stop_locating()
        self.result_screen.show_new_result(draft, self._model, answers, on_saved, self._go_home)

    def _open_last_result(self) -> None:
        if self._last_visit:
            self.result_screen.show_past_result(self._last_visit, self._go_home)

    def _on_visit_updated(self, patient_visit: PatientVisit) -> None:
        if self._last_visit and self._last_visit.visit.id == patient_visit.visit.id:
            self._last_visit = patient_visit
        if self.draft and self.draft.visit == patient_visit.visit.id:
            self._save_draft(replace(self.draft, acted=patient_visit.visit.acted))

    def _on_patient_removed(self, patient: Patient) -> None:
        if (
            self._last_visit
            and self._last_visit.patient
            and self._last_visit.patient.id == patient.id
        ):
            self._last_visit = None
        if self.draft and self.draft.patient and self.draft.patient.id == patient.id:
            self._save_draft(None)

    def _request_position(
        self, on_position: Callable[[float, float], object], on_error: Callable[[str], object]
    ) -> None:
        self._system.locate(
            lambda position: on_position(position.latitude, position.longitude),
            lambda error: on_error(format_error(error)),
        )

    @cached_property
    def form_view(self) -> FormView:
        from pocketcare_kivy import FormView

        locate = self._request_position if self._system.can_locate else None
        return FormView(done=self._on_form_submitted, changed=self._on_form_changed, locate=locate)

    @cached_property
    def result_screen(self) -> ResultScreen:
        from .result import ResultScreen

        return ResultScreen(
            self._shell,
            self._device,
            self._start_correction,
            self.start_assessment,
            self._on_visit_updated,
        )

    @cached_property
    def passcode_screen(self) -> PasscodeScreen:
        from .passcode import PasscodeScreen

        return PasscodeScreen(self._shell, self._device)

    @cached_property
    def patient_screens(self) -> PatientScreens:
        from .patients import PatientScreenCallbacks, PatientScreens

        def lock_list_and_show_home() -> None:
            self.lock_patient_list()
            self._go_home()

        callbacks = PatientScreenCallbacks(
            make_model_items=lambda patient: self._make_model_items(
                lambda model: self.start_assessment(model, patient)
            ),
            open_visit=lambda patient_visit, on_back: self.result_screen.show_past_result(
                patient_visit, on_back
            ),
            change_passcode=lambda: self.passcode_screen.change_passcode(self.open_patient_list),
            lock_patient_list=lock_list_and_show_home,
            on_removed=self._on_patient_removed,
        )
        return PatientScreens(self._shell, self._device.patients, callbacks)


def _format_draft_detail(draft: Draft) -> str:
    return join_details(
        draft.patient.name if draft.patient else "", format_model_title(draft.model)
    )


def _format_visit_detail(patient_visit: PatientVisit) -> str:
    name = patient_visit.patient.name if patient_visit.patient else ""
    return join_details(
        name, format_timestamp(patient_visit.visit.time), level_name(patient_visit.visit.level)
    )
