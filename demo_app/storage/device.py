"""Facade over the persistent state in one data directory."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pocketcare import PocketCareError, RecoveringDatabase

from ..config import Programme
from . import files
from .auth.pin import SupervisorPin
from .auth.vault import Vault
from .drafts import Draft, DraftStore
from .learners import LearnerStore
from .models import ModelRegistry
from .patients import PatientList
from .visits import VisitRecorder

if TYPE_CHECKING:
    from pocketcare import Store


class DeviceStorage:
    """Group the app's stores. Construction reads a few small files and opens no database."""

    def __init__(self, data_directory: Path, programme: Programme) -> None:
        def open_store() -> Store:
            from pocketcare import Store

            return Store(data_directory / "store.db", programme.journal_key, programme.keep_answers)

        self.data_directory = data_directory
        self.programme = programme
        self.store = RecoveringDatabase(data_directory / "store.db", open_store)
        self.models = ModelRegistry(
            data_directory, programme.trusted_keys, programme.allow_unsigned or programme.is_trial
        )
        self.learners = LearnerStore(data_directory, self.store)
        self.pin = SupervisorPin(data_directory, programme.supervisor_pin)
        self.vault = Vault(data_directory / "patients")
        self.patients = PatientList(self.vault)
        vault = self.vault if programme.patient_list else None
        self.drafts = DraftStore(data_directory, vault, is_enabled=not programme.is_trial)
        is_collection_enabled = programme.journal_key is not None and programme.keep_answers
        store = None if programme.is_trial else self.store
        self.visits = VisitRecorder(store, self.patients, self.drafts, is_collection_enabled)
        self.error_messages: list[str] = []

    def iter_startup_steps(self, bundle_directory: Path | None) -> Iterator[None]:
        """Install the bundles in `bundle_directory` and check the store, yielding between steps.

        Short steps let user-initiated jobs run in between. An error is appended to `error_messages`
        and does not stop the store check.
        """
        try:
            yield from self.models.iter_startup_steps(bundle_directory)
        except (PocketCareError, OSError) as error:
            self.error_messages.append(str(error))
        try:
            # Check now: records written to a corrupt store would be quarantined with it.
            self.store.run_operation(lambda store: store.check())
        except (PocketCareError, OSError) as error:
            self.error_messages.append(str(error))

    @property
    def needs_supervisor(self) -> bool:
        quarantine_count = self.store.quarantine_count or self.models.library.quarantine_count
        return bool(
            quarantine_count
            or self.error_messages
            or self.models.load_errors
            or self.models.startup_update.rejected_files
        )

    def unlock_patient_list(self, passcode: str, is_new: bool = False) -> Draft | None:
        if is_new:
            self.vault.create_key(passcode)
        else:
            self.vault.unlock_vault(passcode)
        self.patients.load_patients()
        return self.drafts.read_draft()

    def lock_patient_list(self) -> None:
        self.vault.clear_key()
        self.patients.clear_cache()

    def load_language(self) -> str:
        with suppress(OSError, ValueError):
            code = (self.data_directory / "language").read_text(encoding="ascii")
            return code if re.fullmatch(r"[\w-]{2,12}", code) else ""
        return ""

    def save_language(self, language: str) -> None:
        files.write_file(self.data_directory / "language", language.encode())
