"""Store the device's learners and their completed lessons."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pocketcare import RecoveringDatabase

from . import files
from .names import collapse_whitespace, normalize_name

if TYPE_CHECKING:
    from pocketcare import Store


class DuplicateNameError(FileExistsError):
    def __init__(self, learner_name: str) -> None:
        super().__init__(f"{learner_name} is already a learner")
        self.name = learner_name


class LearnerStore:
    def __init__(self, data_directory: Path, store: RecoveringDatabase[Store]) -> None:
        self._completions_path = data_directory / "lessons.json"
        self._store = store

    def list_learner_names(self) -> list[str]:
        return sorted(self._get_ids_by_name(), key=normalize_name)

    def add_learner(self, learner_name: str) -> str:
        """Add a learner and return the stored form of `learner_name`.

        Raise `DuplicateNameError` if the normalized `learner_name` exists, because both learners
        would share one record.
        """
        existing_ids = self._get_ids_by_name()
        if duplicate := next(
            (
                existing_name
                for existing_name in existing_ids
                if normalize_name(existing_name) == normalize_name(learner_name)
            ),
            None,
        ):
            raise DuplicateNameError(duplicate)
        self._store.run_operation(
            lambda store: store.add_learner(collapse_whitespace(learner_name))
        )
        return min(self._get_ids_by_name().keys() - existing_ids.keys())

    def get_events(self, learner_name: str) -> list[dict[str, Any]]:
        return self._store.run_operation(lambda store: store.events(learner_name))

    def load_plan(self, learner_name: str) -> str:
        return self._store.run_operation(lambda store: store.kept_plan(learner_name))

    def save_plan(self, learner_name: str, serialized_plan: str) -> None:
        self._store.run_operation(lambda store: store.keep_plan(learner_name, serialized_plan))

    def get_completed_lessons(self, learner_name: str) -> list[str]:
        """Return the IDs of the lessons that `learner_name` completed, least recent first."""
        return files.read_json(self._completions_path).get(
            self._get_ids_by_name().get(learner_name, ""), []
        )

    def complete_lesson(self, learner_name: str, lesson_id: str, lesson_kind: str) -> None:
        self._store.run_operation(lambda store: store.log(learner_name, lesson_kind))
        other_ids = [
            completed_id
            for completed_id in self.get_completed_lessons(learner_name)
            if completed_id != lesson_id
        ]
        completions = files.read_json(self._completions_path) | {
            self._get_ids_by_name()[learner_name]: [*other_ids, lesson_id]
        }
        files.write_json(self._completions_path, completions)

    def erase_learner(self, learner_name: str) -> None:
        self._store.run_operation(lambda store: store.erase(learner_name))
        remaining_ids = set(self._get_ids_by_name().values())
        completions = {
            learner_id: lesson_ids
            for learner_id, lesson_ids in files.read_json(self._completions_path).items()
            if learner_id in remaining_ids
        }
        files.write_json(self._completions_path, completions)

    def _get_ids_by_name(self) -> dict[str, str]:
        return self._store.run_operation(lambda store: store.learners())
