"""Persist the single unfinished assessment."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from . import files
from .auth.vault import CorruptVaultError, Vault
from .patients import Patient, generate_id

_RECORD_NAME = "draft"


@dataclass(frozen=True)
class Draft:
    """State of an unfinished assessment.

    `form` is the serialized form state, and `replaces` the ID of the journal entry that a
    correction supersedes. The `visit` ID is assigned at creation, so that a resubmission creates no
    second visit.
    """

    model: str
    form: dict[str, Any] = field(default_factory=dict)
    patient: Patient | None = None
    visit: str = field(default_factory=generate_id)
    replaces: str | None = None
    acted: bool | None = None


class DraftStore:
    """Store the draft: encrypted if there is a `vault`, and not at all while it is locked."""

    def __init__(self, data_directory: Path, vault: Vault | None, is_enabled: bool = True) -> None:
        self._is_enabled = is_enabled
        self._plaintext_path = data_directory / "draft.json"
        self._vault = vault

    @property
    def has_locked_draft(self) -> bool:
        vault = self._vault
        return vault is not None and not vault.is_open and vault.has_record(_RECORD_NAME)

    def read_draft(self) -> Draft | None:
        if self._vault is None:
            return _parse_draft(files.read_json(self._plaintext_path))
        if not self._vault.is_open:
            return None
        # Migrate a plaintext draft written before `patient_list` was enabled.
        if plaintext_draft := _parse_draft(files.read_json(self._plaintext_path)):
            self.write_draft(plaintext_draft)
        files.remove_file(self._plaintext_path)
        try:
            return _parse_draft(self._vault.read_record(_RECORD_NAME))
        except FileNotFoundError, CorruptVaultError:
            return None

    def write_draft(self, draft: Draft) -> None:
        if not self._is_enabled:
            return
        patient = draft.patient and Patient(
            draft.patient.name, draft.patient.note, draft.patient.id
        )
        record = vars(draft) | {"patient": patient and asdict(patient)}
        if self._vault is None:
            files.write_json(self._plaintext_path, record)
        elif self._vault.is_open:
            self._vault.write_record(_RECORD_NAME, record)

    def remove_draft(self) -> None:
        if self._vault is None:
            files.remove_file(self._plaintext_path)
        elif self._vault.is_open:
            self._vault.remove_record(_RECORD_NAME)


def _parse_draft(record: dict[str, Any]) -> Draft | None:
    try:
        patient = record["patient"]
        record["patient"] = patient and Patient(patient["name"], patient["note"], patient["id"])
        return Draft(**record)
    except LookupError, TypeError:
        return None
