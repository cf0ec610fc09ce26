"""Supervisor screens for the call list and for erasing a learner."""

from datetime import date
from functools import partial
from typing import TYPE_CHECKING

from pocketcare_kivy import capital, confirm, in_100, language_for

from ...i18n import _
from ...storage.device import DeviceStorage
from ...system import System
from ...ui.shell import Shell
from ...ui.widget_specs import (
    Callback,
    WidgetSpec,
    make_alert,
    make_card,
    make_heading,
    make_item,
    make_note,
    make_text,
)
from ..learning.lessons import kind_names

if TYPE_CHECKING:
    from pocketcare import Call, CallList


class LearnerScreens:
    def __init__(
        self, shell: Shell, device: DeviceStorage, system: System, on_back: Callback
    ) -> None:
        self._shell = shell
        self._device = device
        self._system = system
        self._on_back = on_back

    def open_call_list(self) -> None:
        def show_call_list(call_list: CallList | None) -> None:
            widget_specs = (
                _describe_call_list(call_list)
                if call_list is not None
                else [make_text(_("No model for learners is installed."))]
            )
            self._shell.show_sheet("calls", _("Call list"), widget_specs, on_back=self._on_back)

        self._shell.run_job(self._compute_call_list, show_call_list)

    def _compute_call_list(self) -> CallList | None:
        from pocketcare import calls

        learners = self._device.learners
        model = self._device.models.select_churn_model(kind_names())
        if model is None:
            return None
        events_by_learner = {
            name: learners.get_events(name) for name in learners.list_learner_names()
        }
        return calls(model, events_by_learner, date.today(), language=language_for(model))

    def open_learner_list(self, status_message: str = "") -> None:
        def show_learner_names(learner_names: list[str]) -> None:
            learner_items = [
                make_item(name, partial(self._confirm_erasure, name), _("Erase"), "trash")
                for name in learner_names
            ]
            widget_specs = [
                make_text(status_message, bold=True, icon="tick") if status_message else None,
                *(learner_items or [make_text(_("Nobody is learning on this phone yet."))]),
            ]
            self._shell.show_sheet(
                "learners", _("Learners"), widget_specs, on_back=self._on_back
            ).page.scroll_to_top()

        self._shell.run_job(self._device.learners.list_learner_names, show_learner_names)

    def _confirm_erasure(self, learner_name: str) -> None:
        def erase_learner_data() -> None:
            self._system.outbox()  # Clears the last export, which contains the learner's events.
            self._device.learners.erase_learner(learner_name)

        def start_erasure() -> None:
            status_message = _("{name} is erased.", name=learner_name)
            self._shell.run_job(
                erase_learner_data, lambda _none: self.open_learner_list(status_message)
            )

        question = _(
            "Erase {name} and all their activity? This cannot be undone.", name=learner_name
        )
        confirm(question, _("Erase"), start_erasure)


def _describe_call_list(call_list: CallList) -> list[WidgetSpec]:
    def make_call_card(call: Call, risk_text: str = "") -> WidgetSpec:
        return make_card(
            make_text(call.learner, bold=True, icon="phone"),
            make_text(call.reason),
            make_note(risk_text),
        )

    widget_specs = [
        make_call_card(call, _("The risk of stopping: {risk}", risk=in_100(call.risk)))
        for call in call_list.calls
    ]
    if call_list.left:
        widget_specs += [make_heading(_("Already stopped")), *map(make_call_card, call_list.left)]
    if call_list.not_started:
        widget_specs += [make_heading(_("Not started")), *map(make_text, call_list.not_started)]
    warnings = [make_alert(capital(warning.message)) for warning in call_list.warnings]
    return [*(widget_specs or [make_text(_("Nobody needs a call today."))]), *warnings]
