"""Result screen for new and past visits, with inputs for `Visit.acted` and `Visit.outcome`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from pocketcare import Model
from pocketcare_kivy import Alert, Choice, Item, Note, RiskView, Text, worker

from ...i18n import _
from ...storage.device import DeviceStorage
from ...storage.drafts import Draft
from ...storage.models import format_model_title
from ...storage.visits import PatientVisit
from ...ui.formatting import format_timestamp, join_details
from ...ui.shell import Shell
from ...ui.widget_specs import Callback
from .outcome import OutcomeScreen, format_outcome


@dataclass
class _ScreenState:
    """State of the displayed result.

    `patient_visit` is set on the worker thread, so jobs that read it are queued after the save job.
    """

    model: Model
    title: str
    on_back: Callback
    patient_visit: PatientVisit | None = None


class ResultScreen:
    def __init__(
        self,
        shell: Shell,
        device: DeviceStorage,
        start_correction: Callable[[PatientVisit], object],
        start_assessment: Callable[[str], object],
        on_visit_updated: Callable[[PatientVisit], object],
    ) -> None:
        self._shell = shell
        self._device = device
        self._on_visit_updated = on_visit_updated
        self.view = RiskView(
            change=lambda: self._call_after_save(start_correction),
            finish=lambda: self._call_after_save(
                lambda patient_visit: start_assessment(patient_visit.visit.model)
            ),
            assessed=lambda answers, result: self._save_result(answers, result),
        )
        self._save_result: Callable[[dict[str, Any], Any], object] = lambda _answers, _result: None
        self._save_error_label = Alert()
        self._history_label = Note()
        self._acted_prompt = Text()
        self._acted_choice = Choice({}, changed=self._record_action_taken)
        self._outcome_item = Item(
            "", lambda: self._call_after_save(self._prompt_outcome), icon="plus"
        )

    def show_new_result(
        self,
        draft: Draft,
        model: Model,
        answers: dict[str, Any],
        on_saved: Callable[[PatientVisit], object],
        on_back: Callback,
    ) -> None:
        state = _ScreenState(
            model, draft.patient.name if draft.patient else format_model_title(model.name), on_back
        )

        def save_visit(submitted_answers: dict[str, Any], result: Any) -> PatientVisit:
            record = RiskView.record_of(model, submitted_answers, result)
            state.patient_visit = self._device.visits.save_visit(draft, model, record, result)
            return state.patient_visit

        def on_save_done(patient_visit: PatientVisit) -> None:
            on_saved(patient_visit)
            if state is self._state:
                self._update_save_error(patient_visit)

        self._save_result = lambda submitted_answers, result: worker.run(
            partial(save_visit, submitted_answers, result), on_save_done
        )
        self.view.show(answers, model)
        self._render_state(state, is_in_patient_list=draft.patient is not None)
        self._set_action_taken_choice(draft.acted)

    def show_past_result(self, patient_visit: PatientVisit, on_back: Callback) -> None:
        def on_model_loaded(model: Model) -> None:
            title = (
                patient_visit.patient.name
                if patient_visit.patient
                else format_model_title(model.name)
            )
            if patient_visit.visit.digest == model.digest:
                self.view.show(patient_visit.visit.answers, model, is_new=False)
            else:
                self.view.show_recorded(vars(patient_visit.visit), model)
            self._render_state(
                _ScreenState(model, title, on_back, patient_visit),
                is_in_patient_list=patient_visit.patient is not None,
            )

        self._shell.run_job(
            partial(self._device.models.load_model, patient_visit.visit.model), on_model_loaded
        )

    def _render_state(self, screen_state: _ScreenState, is_in_patient_list: bool) -> None:
        self._state = screen_state
        patient_visit = screen_state.patient_visit
        self._update_save_error(patient_visit)
        self._history_label.text = (
            _format_visit_history(patient_visit, screen_state.model) if patient_visit else ""
        )
        self._acted_prompt.text = _("Did you refer or treat because of this result?")
        self._set_action_taken_choice(patient_visit.visit.acted if patient_visit else None)
        extra_widgets = [self._save_error_label, self._history_label]
        if is_in_patient_list or self._device.visits.is_collection_enabled:
            extra_widgets += [self._acted_prompt, self._acted_choice]
        if patient_visit and is_in_patient_list and screen_state.model.outcome_fields:
            self._outcome_item.text = _("Outcome")
            self._outcome_item.detail = format_outcome(
                patient_visit.visit, screen_state.model
            ) or _("Not known yet")
            extra_widgets.append(self._outcome_item)
        self.view.extras.show(extra_widgets)
        self._shell.show_screen(self.view, screen_state.title, screen_state.on_back)

    def _set_action_taken_choice(self, is_action_taken: bool | None) -> None:
        value = {True: "yes", False: "no", None: None}[is_action_taken]
        self._acted_choice.set({"yes": _("Yes"), "no": _("No")}, value)

    def _update_save_error(self, patient_visit: PatientVisit | None) -> None:
        self._save_error_label.text = (
            _(
                "This assessment is not saved. Tell your supervisor: {why}",
                why=patient_visit.save_error,
            )
            if patient_visit and patient_visit.save_error
            else ""
        )

    def _call_after_save(self, callback: Callable[[PatientVisit], object]) -> None:
        state = self._state
        self._shell.run_job(
            lambda: state.patient_visit,
            lambda patient_visit: patient_visit and callback(patient_visit),
        )

    def _update_visit(
        self,
        update_function: Callable[[PatientVisit], PatientVisit],
        on_done: Callback,
        on_error: Callable[[Exception], object],
    ) -> None:
        state = self._state

        def apply_update() -> None:
            state.patient_visit = state.patient_visit and update_function(state.patient_visit)

        def on_updated(_none: None) -> None:
            if state.patient_visit:
                self._on_visit_updated(state.patient_visit)
            on_done()

        worker.run(apply_update, on_updated, on_error)

    def _record_action_taken(self, selected_value: str | None) -> None:
        def on_error(error: Exception) -> None:
            self._set_action_taken_choice(
                self._state.patient_visit.visit.acted if self._state.patient_visit else None
            )
            self._shell.show_warning(_("That is not saved: {why}", why=error))

        record_acted = partial(
            self._device.visits.record_action_taken, acted=selected_value == "yes"
        )
        self._update_visit(record_acted, lambda: None, on_error)

    def _prompt_outcome(self, patient_visit: PatientVisit) -> None:
        state = self._state
        visits = self._device.visits
        on_back = partial(self._render_state, state, is_in_patient_list=True)

        def on_saved() -> None:
            if self._shell.is_sheet_visible("outcome"):
                on_back()

        def save_outcome(outcome: str, time_to_event: str | None = None) -> None:
            record_outcome = partial(
                visits.record_outcome,
                model=state.model,
                outcome=outcome,
                time_to_event=time_to_event,
            )
            self._update_visit(record_outcome, on_saved, self._outcome_screen.show_save_error)

        self._outcome_screen.prompt_outcome(
            patient_visit, state.model, visits.is_collection_enabled, save_outcome, on_back
        )

    @cached_property
    def _outcome_screen(self) -> OutcomeScreen:
        return OutcomeScreen(self._shell)


def _format_visit_history(patient_visit: PatientVisit, model: Model) -> str:
    visit = patient_visit.visit
    if visit.digest == model.digest:
        return join_details(format_timestamp(visit.time), format_model_title(visit.model))
    return _(
        "{time}: the result of that day, from version {version} of the model.",
        time=format_timestamp(visit.time),
        version=visit.version,
    )
