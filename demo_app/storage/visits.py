"""Save completed assessments and their follow-up data."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from pocketcare import PocketCareError, RecoveringDatabase, is_case_open

from .drafts import Draft, DraftStore
from .patients import Patient, PatientList, Visit, generate_id

if TYPE_CHECKING:
    from pocketcare import Model, Store


class PatientVisit(NamedTuple):
    """Pair of a visit and its patient (None without the list), with any save error message."""

    visit: Visit
    patient: Patient | None
    save_error: str = ""

    def to_correction_draft(self) -> Draft:
        visit = self.visit
        model_reference = {"model": visit.model, "version": visit.version}
        form_state = model_reference | {"answers": visit.answers, "units": visit.units}
        return Draft(visit.model, form_state, self.patient, visit.id, visit.entry, visit.acted)


class VisitRecorder:
    """Write visits to the journal and the patient list.

    `is_collection_enabled` is True only if the store has a key to encrypt answers and outcomes. If
    `store` is None, as in trial mode, no assessment is recorded.
    """

    def __init__(
        self,
        store: RecoveringDatabase[Store] | None,
        patient_list: PatientList,
        draft_store: DraftStore,
        is_collection_enabled: bool,
    ) -> None:
        self.is_collection_enabled = is_collection_enabled
        self._store = store
        self._patients = patient_list
        self._drafts = draft_store

    def save_visit(
        self, draft: Draft, model: Model, record: dict[str, Any], result: object
    ) -> PatientVisit:
        """Save the assessment in `draft`, and delete the draft only if every write succeeded.

        `record` comes from `RiskView.record_of`. Storage errors are returned in `save_error` and
        not raised, so that a full disk does not hide the result.
        """
        patient = draft.patient and (self._patients.get_patient(draft.patient.id) or draft.patient)
        existing_visit = patient.get_visit(draft.visit) if patient else None
        timestamp = datetime.now().astimezone().isoformat(timespec="seconds")
        visit = replace(
            existing_visit or Visit(draft.visit, model.name, 0, timestamp, {}, "", draft.replaces),
            version=model.version,
            digest=model.digest,
            acted=draft.acted,
            case=existing_visit.case if existing_visit else _resolve_case_id(patient, model),
            **record,
        )
        save_error = ""
        try:
            visit = replace(visit, entry=self._write_journal_entry(model, visit, result))
        except (PocketCareError, OSError) as error:
            save_error = str(error)
        try:
            patient = patient and self._patients.save_patient(patient.merge_visits(visit))
            if not save_error:
                self._drafts.remove_draft()
        except OSError as error:
            save_error = str(error)
        return PatientVisit(visit, patient, save_error)

    def record_action_taken(self, patient_visit: PatientVisit, acted: bool) -> PatientVisit:
        """Record `acted`: whether the result of `patient_visit` led to referral or treatment."""
        if self._store and self.is_collection_enabled and (entry := patient_visit.visit.entry):
            self._store.run_operation(lambda store: store.record_acted(entry, acted))
        return self._update_visits(
            patient_visit, lambda visit: visit.id == patient_visit.visit.id, acted=acted
        )

    def record_outcome(
        self,
        patient_visit: PatientVisit,
        model: Model,
        outcome: str,
        time_to_event: str | None = None,
    ) -> PatientVisit:
        """Record `outcome` for every visit in the same case as `patient_visit`."""
        case = patient_visit.visit.case
        if self._store and self.is_collection_enabled:
            self._store.run_operation(
                lambda store: store.record_outcome(model, case, outcome, time=time_to_event)
            )
        unit = model.outcome_fields[-1].unit
        changes = {"outcome": outcome, "outcome_time": time_to_event, "outcome_unit": unit}
        return self._update_visits(patient_visit, lambda visit: visit.case == case, **changes)

    def _write_journal_entry(self, model: Model, visit: Visit, result: object) -> str | None:
        if self._store is None:
            return None
        return self._store.run_operation(
            lambda store: store.record(
                model, visit.answers, result, visit.case, visit.entry, acted=visit.acted
            )
        )

    def _update_visits(
        self, patient_visit: PatientVisit, predicate: Callable[[Visit], bool], **changes: Any
    ) -> PatientVisit:
        patient = patient_visit.patient and self._patients.get_patient(patient_visit.patient.id)
        if patient:
            updated_visits = [
                replace(visit, **changes) for visit in patient.visits if predicate(visit)
            ]
            patient = self._patients.save_patient(patient.merge_visits(*updated_visits))
        return PatientVisit(
            replace(patient_visit.visit, **changes),
            patient or patient_visit.patient,
            patient_visit.save_error,
        )


def _resolve_case_id(patient: Patient | None, model: Model) -> str | None:
    """Return the ID of `patient`'s open case for `model`, or a new ID."""
    if patient is None:
        return None
    last_visit = next(
        (visit for visit in reversed(patient.visits) if visit.model == model.name), None
    )
    if last_visit is None or last_visit.case is None:
        return generate_id()
    first_visit_time = datetime.fromisoformat(patient.get_case_visits(last_visit.case)[0].time)
    has_outcome = last_visit.outcome is not None
    if is_case_open(first_visit_time, model.follow_up_days, has_outcome=has_outcome):
        return last_visit.case
    return generate_id()
