"""Encrypted patient list, with each patient's visits, answers and outcomes."""

import os
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from .auth.vault import Vault
from .names import normalize_name

_RECORD_PREFIX = "patient-"


def generate_id() -> str:
    return os.urandom(16).hex()


@dataclass(frozen=True)
class Visit:
    """Record of one assessment.

    `entry` is its journal entry ID. Visits that await the same outcome share a `case`. `units`,
    `step` and `summary` are snapshots from the time of the visit, because the model may be updated.
    """

    id: str
    model: str
    version: int
    time: str
    answers: dict[str, Any]
    level: str
    entry: str | None = None
    case: str | None = None
    acted: bool | None = None
    outcome: str | None = None
    outcome_time: str | None = None
    outcome_unit: str = ""
    digest: str | None = None
    units: dict[str, str] = field(default_factory=dict)
    step: str = ""
    summary: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Patient:
    """Patient record, with `visits` in chronological order.

    `note`, such as a village or clinic number, distinguishes patients with the same name.
    """

    name: str
    note: str = ""
    id: str = field(default_factory=generate_id)
    visits: tuple[Visit, ...] = ()

    @cached_property
    def search_text(self) -> str:
        return normalize_name(f"{self.name} {self.note}")

    def get_visit(self, visit_id: str) -> Visit | None:
        return next((visit for visit in self.visits if visit.id == visit_id), None)

    def get_case_visits(self, case_id: str | None) -> list[Visit]:
        return [visit for visit in self.visits if visit.case == case_id]

    def merge_visits(self, *updated_visits: Visit) -> Patient:
        """Return a copy with `updated_visits` added, replacing visits that have the same ID."""
        visits_by_id = {visit.id: visit for visit in (*self.visits, *updated_visits)}
        return replace(self, visits=tuple(visits_by_id.values()))


class PatientList:
    """Cache patients in memory while the vault is open.

    Each patient has a separate file, so a corrupt file affects only one patient.
    """

    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._patients = dict[str, Patient]()
        self.unreadable_count = 0

    def load_patients(self) -> None:
        patients = []
        self.unreadable_count = 0
        for name in self._vault.list_record_names():
            if name.startswith(_RECORD_PREFIX):
                try:
                    record = self._vault.read_record(name)
                except OSError:
                    self.unreadable_count += 1
                else:
                    visits = tuple(Visit(**visit) for visit in record.pop("visits"))
                    patients.append(Patient(**record, visits=visits))
        self._patients = {patient.id: patient for patient in patients}

    def clear_cache(self) -> None:
        self._patients = {}

    def get_patient(self, patient_id: str) -> Patient | None:
        return self._patients.get(patient_id)

    def search_patients(self, query: str = "") -> list[Patient]:
        """Return patients whose name or note contains every term of `query`, latest visit first."""
        terms = normalize_name(query).split()
        matches = (
            patient
            for patient in self._patients.values()
            if all(term in patient.search_text for term in terms)
        )
        return sorted(
            matches,
            key=lambda patient: patient.visits[-1].time if patient.visits else "",
            reverse=True,
        )

    def save_patient(self, patient: Patient) -> Patient:
        self._vault.write_record(_RECORD_PREFIX + patient.id, asdict(patient))
        self._patients[patient.id] = patient
        return patient

    def remove_patient(self, patient: Patient) -> None:
        self._vault.remove_record(_RECORD_PREFIX + patient.id)
        self._patients.pop(patient.id, None)
