"""Screens for patient search, patient details and visit history."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from pocketcare_kivy import Alert, Entry, confirm, level_name

from ...i18n import _
from ...storage.models import format_model_title
from ...storage.names import collapse_whitespace
from ...storage.patients import Patient, PatientList, Visit
from ...storage.visits import PatientVisit
from ...ui.formatting import format_timestamp, join_details
from ...ui.shell import Shell
from ...ui.widget_specs import (
    Callback,
    WidgetSpec,
    WidgetSpecs,
    make_alert,
    make_button,
    make_heading,
    make_item,
    make_note,
    make_text,
)

_MAX_SEARCH_RESULTS = 15
PatientCallback = Callable[[Patient], object]


class PatientScreenCallbacks(NamedTuple):
    """Callbacks from `PatientScreens` to `AssessmentFlow`."""

    make_model_items: Callable[[Patient], list[WidgetSpec]]
    open_visit: Callable[[PatientVisit, Callback], object]
    change_passcode: Callback
    lock_patient_list: Callback
    on_removed: PatientCallback


class PatientScreens:
    def __init__(
        self, shell: Shell, patient_list: PatientList, callbacks: PatientScreenCallbacks
    ) -> None:
        self._shell = shell
        self._patients = patient_list
        self._callbacks = callbacks
        self._search_entry, self._name_entry, self._note_entry = (Entry() for _n in range(3))
        self._error_label = Alert()
        self._on_query_changed: Callback = lambda: None
        self._search_entry.bind(text=lambda *_text: self._on_query_changed())

    def open_patient_list(self) -> None:
        def show_results() -> None:
            unreadable_count = self._patients.unreadable_count
            widget_specs = [
                make_alert(_("Damaged records: {count}", count=unreadable_count))
                if unreadable_count
                else None,
                *self._make_search_results(self._open_patient),
                make_button(_("Lock the list"), self._callbacks.lock_patient_list, "quiet", "lock"),
                make_button(
                    _("Change the passcode"), self._callbacks.change_passcode, "quiet", "edit"
                ),
            ]
            self._shell.show_sheet("search", _("Patients"), widget_specs)

        self._start_search(show_results)

    def select_patient(
        self, on_select: Callable[[Patient | None], object], on_back: Callback
    ) -> None:
        def add_patient() -> None:
            self._edit_patient(
                Patient(self._search_entry.text), on_select, show_results, _("Start")
            )

        def show_results() -> None:
            footer = [
                make_button(_("No name"), partial(on_select, None)),
                make_button(_("New patient"), add_patient, "primary"),
            ]
            self._shell.show_sheet(
                "search", _("Who is it?"), self._make_search_results(on_select), footer, on_back
            )

        self._start_search(show_results)

    def _start_search(self, show_results: Callback) -> None:
        self._on_query_changed = lambda: None
        self._search_entry.reset_text()
        self._search_entry.hint_text = _("Search by name")
        self._on_query_changed = show_results
        show_results()

    def _make_search_results(self, on_select: PatientCallback) -> WidgetSpecs:
        def make_patient_item(patient: Patient) -> WidgetSpec:
            last_visit = patient.visits[-1]
            detail = join_details(
                patient.note, format_timestamp(last_visit.time), level_name(last_visit.level)
            )
            return make_item(patient.name, partial(on_select, patient), detail, "person")

        matches = self._patients.search_patients(self._search_entry.text)
        widget_specs = [self._search_entry, *map(make_patient_item, matches[:_MAX_SEARCH_RESULTS])]
        if len(matches) > _MAX_SEARCH_RESULTS:
            widget_specs.append(
                make_note(
                    _("{count} more. Type to find them.", count=len(matches) - _MAX_SEARCH_RESULTS)
                )
            )
        elif self._search_entry.text and not matches:
            widget_specs.append(make_note(_("Nobody was found.")))
        return widget_specs

    def _open_patient(self, selected_patient: Patient) -> None:
        patient = self._patients.get_patient(selected_patient.id) or selected_patient
        reopen_patient = partial(self._open_patient, patient)

        def make_visit_item(visit: Visit) -> WidgetSpec:
            outcome = _("Outcome recorded") if visit.outcome is not None else ""
            return make_item(
                format_timestamp(visit.time),
                partial(self._callbacks.open_visit, PatientVisit(visit, patient), reopen_patient),
                join_details(format_model_title(visit.model), level_name(visit.level), outcome),
                "clipboard",
            )

        def save_patient(updated_patient: Patient) -> None:
            self._shell.run_job(
                partial(self._patients.save_patient, updated_patient), self._open_patient
            )

        def show_models() -> None:
            model_items = self._callbacks.make_model_items(patient)
            self._shell.show_sheet(
                "assess again", patient.name, model_items, on_back=reopen_patient
            )

        edit_name = partial(self._edit_patient, patient, save_patient, reopen_patient, _("Save"))
        widget_specs = [
            make_text(patient.note),
            make_heading(_("Visits")),
            *map(make_visit_item, reversed(patient.visits)),
            make_button(_("Correct the name"), edit_name, "quiet", "edit"),
            make_button(
                _("Remove from the list"), partial(self._confirm_removal, patient), "quiet", "trash"
            ),
        ]
        footer = [make_button(_("New assessment"), show_models, "primary", "plus")]
        self._shell.show_sheet(
            "patient", patient.name, widget_specs, footer, self.open_patient_list
        )

    def _edit_patient(
        self, patient: Patient, on_submit: PatientCallback, on_back: Callback, submit_label: str
    ) -> None:
        def submit_patient() -> None:
            if name := collapse_whitespace(self._name_entry.text):
                on_submit(
                    replace(patient, name=name, note=collapse_whitespace(self._note_entry.text))
                )
            else:
                self._error_label.text = _("A name is needed.")

        self._name_entry.reset_text(patient.name)
        self._note_entry.reset_text(patient.note)
        self._error_label.text = ""
        widget_specs = [
            make_text(_("Name")),
            self._name_entry,
            self._error_label,
            make_text(_("Village or clinic number, optional")),
            self._note_entry,
        ]
        title = patient.name if patient.visits else _("New patient")
        self._shell.show_sheet(
            "name",
            title,
            widget_specs,
            [make_button(submit_label, submit_patient, "primary")],
            on_back,
        )

    def _confirm_removal(self, patient: Patient) -> None:
        def remove_patient() -> None:
            self._callbacks.on_removed(patient)
            self._shell.run_job(
                partial(self._patients.remove_patient, patient),
                lambda _none: self.open_patient_list(),
            )

        question = _(
            "Remove {name} and all their visits? This cannot be undone.", name=patient.name
        )
        confirm(question, _("Remove"), remove_patient)
