"""Supervisor screens for model cards, speed tests, installation and rollback."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pocketcare import OlderVersionError
from pocketcare_kivy import confirm, in_100, language_for

from ...i18n import _
from ...storage.models import ModelRegistry, format_model_title, get_outcome_label
from ...system import System
from ...ui.formatting import join_details
from ...ui.shell import Shell
from ...ui.widget_specs import (
    Callback,
    WidgetSpec,
    make_alert,
    make_button,
    make_card,
    make_item,
    make_note,
    make_text,
)
from .transfer_screens import make_version_notice, show_error_unless_cancelled

if TYPE_CHECKING:
    from pocketcare import Installed, Model


class ModelScreens:
    def __init__(
        self, shell: Shell, model_registry: ModelRegistry, system: System, on_back: Callback
    ) -> None:
        self._shell = shell
        self._models = model_registry
        self._system = system
        self._on_back = on_back

    def open_model_list(self, status_spec: WidgetSpec | None = None) -> None:
        def make_model_item(model: Installed) -> WidgetSpec:
            is_usable = model.name not in self._models.load_errors
            detail = join_details(
                _format_version(model.version), "" if is_usable else _("Cannot be used")
            )
            icon = "clipboard" if is_usable else "warning"
            return make_item(
                format_model_title(model.name), partial(self._open_model, model), detail, icon
            )

        def show_models(installed_models: tuple[Installed, ...]) -> None:
            widget_specs = [
                status_spec,
                *(
                    [*map(make_model_item, installed_models)]
                    or [make_text(_("No model is installed yet."))]
                ),
            ]
            footer = [make_button(_("Install from a file"), self._choose_file, icon="plus")]
            self._shell.show_sheet(
                "models", _("Models"), widget_specs, footer, self._on_back
            ).page.scroll_to_top()

        self._shell.run_job(self._models.list_installed_models, show_models)

    def _open_model(self, installed_model: Installed) -> None:
        def show_details(detail_specs: list[WidgetSpec]) -> None:
            widget_specs = [
                make_text(_format_version(installed_model.version), bold=True),
                *detail_specs,
            ]
            footer = []
            if installed_model.previous is not None:
                label = _("Roll back to version {number}", number=installed_model.previous)
                footer = [make_button(label, partial(self._confirm_rollback, installed_model))]
            self._shell.show_sheet(
                "model",
                format_model_title(installed_model.name),
                widget_specs,
                footer,
                self.open_model_list,
            )

        def on_model_loaded(model: Model) -> None:
            speed_test_button = make_button(
                _("Speed test"),
                partial(self._run_speed_test, model, partial(on_model_loaded, model)),
            )
            show_details([*_describe_model(model), speed_test_button])

        load_model = partial(self._models.load_model, installed_model.name)
        self._shell.run_job(
            load_model, on_model_loaded, lambda error: show_details([make_alert(str(error))])
        )

    def _confirm_rollback(self, installed_model: Installed) -> None:
        question = _(
            "Take {name} back from version {new} to version {old}?",
            name=format_model_title(installed_model.name),
            new=installed_model.version,
            old=installed_model.previous,
        )
        roll_back = partial(self._models.roll_back_model, installed_model.name)
        confirm(question, _("Roll back"), partial(self._change_version, roll_back))

    def _choose_file(self) -> None:
        on_file_selected = self._shell.guard_callback(self._install_bundle)
        self._system.choose_file(
            on_file_selected, partial(show_error_unless_cancelled, self._shell)
        )

    def _install_bundle(self, bundle_path: Path) -> None:
        def confirm_downgrade() -> None:
            force_install = partial(
                self._change_version,
                partial(self._models.install_bundle, bundle_path, allow_downgrade=True),
            )
            confirm(_("This is older than the version in use."), _("Install"), force_install)

        self._change_version(partial(self._models.install_bundle, bundle_path), confirm_downgrade)

    def _change_version(
        self, operation: Callable[[], Installed], on_older_version: Callback | None = None
    ) -> None:
        def on_error(error: Exception) -> None:
            if on_older_version and isinstance(error, OlderVersionError):
                on_older_version()
            else:
                self.open_model_list(make_alert(_("Nothing was changed: {why}", why=error)))

        self._shell.run_job(
            operation,
            lambda installed_model: self.open_model_list(make_version_notice(installed_model)),
            on_error,
        )

    def _run_speed_test(self, model: Model, on_back: Callback) -> None:
        from pocketcare import speed_test

        def make_latency_card(operation_name: str, percentiles_ms: dict[str, float]) -> WidgetSpec:
            operation_labels = {
                "predict": _("Risk"),
                "explain": _("Reasons"),
                "advise": _("Advice"),
            }
            formatted_times = {
                key: f"{ms:.2g}" if ms < 10 else f"{ms:.0f}" for key, ms in percentiles_ms.items()
            }
            return make_card(
                make_text(operation_labels.get(operation_name, _("Plan")), bold=True),
                make_text(_("Usually {p50} ms; 95 in 100 within {p95} ms", **formatted_times)),
            )

        def show_sheet(widget_specs: list[WidgetSpec]) -> None:
            self._shell.show_sheet("speed", _("Speed test"), widget_specs, on_back=on_back)

        show_sheet([make_text(_("Working..."))])
        self._shell.run_job(
            partial(speed_test, model, 0.3),
            lambda results: show_sheet(
                [make_latency_card(*measurement) for measurement in results.items()]
            ),
        )


def _format_version(version: int) -> str:
    return _("Version {number}", number=version)


def _describe_model(model: Model) -> list[WidgetSpec]:
    metrics = model.metrics
    # A rate computed on too few people is suppressed (None), and omitted from the model card.
    sensitivity = metrics["sensitivity"]
    specificity = metrics["specificity"]
    values_by_title = {
        _("Outcome"): get_outcome_label(model, language_for(model)),
        _("Intended use"): model.card["intended_use"],
        _("Data"): model.card["data"],
        _("High risk from"): in_100(model.threshold),
        _("Flags, of those with the outcome"): "" if sensitivity is None else in_100(sensitivity),
        _("Flags, of those without it"): "" if specificity is None else in_100(1 - specificity),
        "AUC": "" if metrics["auc"] is None else f"{metrics['auc']:.2f}",
        _("Reasons compare with"): model.card.get("reference", ""),
    }
    signature_warnings = {"none": _("Unsigned"), "unchecked": _("Signature not checked")}
    verdict_warnings = {
        "check": _("Its report has findings that someone should check."),
        "stop": _("Its report says that it should not be used."),
    }
    return [
        make_alert(signature_warnings[model.signature])
        if model.signature in signature_warnings
        else make_text(_("Signed"), icon="tick"),
        make_alert(verdict_warnings.get(model.verdict or "", "")),
        *(
            make_card(make_note(title), make_text(value))
            for title, value in values_by_title.items()
            if value
        ),
    ]
