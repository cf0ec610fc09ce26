"""List, cache, update and roll back the installed models."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pocketcare import BundleError, OlderVersionError, PocketCareError, RecoveringDatabase

from . import files

if TYPE_CHECKING:
    from pocketcare import Installed, Library, Model


class ModelSummary(NamedTuple):
    """Metadata of a usable model for the first screen. `outcomes` is keyed by language."""

    name: str
    takes_events: bool
    outcomes: dict[str, str]


class UpdateResult(NamedTuple):
    """Result of installing bundles. `older_files` and `rejected_files` hold file names."""

    installed: list[Installed]
    older_files: list[str]
    rejected_files: dict[str, str]


def format_model_title(model_name: str) -> str:
    """Format `model_name` for display: "heart-risk" becomes "Heart risk".

    A hyphen or underscore before a digit is preserved, as in "crb-65".
    """
    title = re.sub(r"[-_](?!\d)", " ", model_name)
    return title[:1].upper() + title[1:]


def get_outcome_label(model: Model, language: str) -> str:
    return model.phrases(language).say("outcome") or model.card["outcome"]


class ModelRegistry:
    """Manage the installed models.

    `summaries` is initialized from the previous run's file, so the first screen loads neither numpy
    nor a model.
    """

    def __init__(
        self, data_directory: Path, trusted_keys: list[bytes] | None, allow_unsigned: bool
    ) -> None:
        def open_library() -> Library:
            from pocketcare import Library

            self._model_cache.clear()
            return Library(data_directory, trusted_keys, allow_unsigned)

        self.library = RecoveringDatabase(data_directory / "models.db", open_library)
        self._summaries_path = data_directory / "models.json"
        self._model_cache = dict[str, "Model"]()
        try:
            self.summaries = [
                ModelSummary(*row) for row in files.read_json(self._summaries_path)["models"]
            ]
        except LookupError, TypeError:
            self.summaries = []
        self.load_errors: dict[str, str] = {}
        self.startup_update = UpdateResult([], [], {})

    def list_installed_models(self) -> tuple[Installed, ...]:
        return self.library.run_operation(lambda library: library.models())

    def load_model(self, model_name: str) -> Model:
        if model_name not in self._model_cache:
            self._model_cache[model_name] = self.library.run_operation(
                lambda library: library.load(model_name)
            )
        return self._model_cache[model_name]

    def select_churn_model(self, lesson_kinds: Collection[str]) -> Model | None:
        """Return the churn model whose actions cover the most `lesson_kinds`, or None.

        Models with `is_stopped` set are excluded.
        """
        models = [self.load_model(model.name) for model in self.summaries if model.takes_events]
        models = [model for model in models if not model.is_stopped]
        return max(models, key=lambda model: len(model.actions.keys() & lesson_kinds), default=None)

    def iter_startup_steps(self, bundle_directory: Path | None) -> Iterator[None]:
        """Install the bundles in `bundle_directory` and refresh `summaries`, yielding per step."""
        from ..system.interface import is_bundle_name

        for path in sorted(bundle_directory.glob("*")) if bundle_directory else ():
            if is_bundle_name(path.name):
                self._install_bundle_if_new(path, self.startup_update)
                yield
        yield from self._iter_refresh_steps()

    def install_new_bundles(self, bundle_paths: Sequence[Path]) -> UpdateResult:
        """Install the new bundles in `bundle_paths`.

        Previously installed versions are skipped, so that an update cannot undo a rollback.
        """
        previous_models = self.list_installed_models()
        update_result = UpdateResult([], [], {})
        for path in bundle_paths:
            self._install_bundle_if_new(path, update_result)
        self._reload_models()
        # Report the net change: of two new versions, only the later one is active.
        previous_versions = {(model.name, model.version) for model in previous_models}
        update_result.installed.extend(
            m for m in self.list_installed_models() if (m.name, m.version) not in previous_versions
        )
        return update_result

    def install_bundle(self, bundle_path: Path, allow_downgrade: bool = False) -> Installed:
        installed_model = self.library.run_operation(
            lambda library: library.install(bundle_path, allow_downgrade)
        )
        self._reload_models()
        return installed_model

    def roll_back_model(self, model_name: str) -> Installed:
        installed_model = self.library.run_operation(lambda library: library.roll_back(model_name))
        self._reload_models()
        return installed_model

    def _install_bundle_if_new(self, bundle_path: Path, update_result: UpdateResult) -> None:
        try:
            installed_model = self.library.run_operation(
                lambda library: library.install(bundle_path, only_if_new=True)
            )
        except OlderVersionError:
            update_result.older_files.append(bundle_path.name)
        except PocketCareError as error:
            update_result.rejected_files[bundle_path.name] = str(error)
        else:
            if (
                installed_model.name in self._model_cache
                and self._model_cache[installed_model.name].version != installed_model.version
            ):
                del self._model_cache[installed_model.name]

    def _reload_models(self) -> None:
        self._model_cache.clear()
        for _step in self._iter_refresh_steps():
            pass

    def _iter_refresh_steps(self) -> Iterator[None]:
        summaries = []
        load_errors = {}
        for installed_model in self.list_installed_models():
            try:
                model = self.load_model(installed_model.name)
            except BundleError as error:
                load_errors[installed_model.name] = str(error)
            else:
                outcomes = {
                    language: get_outcome_label(model, language) for language in model.languages
                }
                summaries.append(ModelSummary(model.name, model.takes_events, outcomes))
            yield
        self.load_errors = load_errors
        if summaries != self.summaries:
            self.summaries = summaries
            with suppress(OSError):
                files.write_json(self._summaries_path, {"models": summaries})
