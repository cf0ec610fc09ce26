"""Screen for recording a patient's outcome."""

from collections.abc import Callable

from pocketcare import Field, Model
from pocketcare_kivy import Alert, Choice, Entry, capital, language_for

from ...i18n import _
from ...storage.models import get_outcome_label
from ...storage.patients import Visit
from ...storage.visits import PatientVisit
from ...ui.formatting import format_timestamp, join_details
from ...ui.shell import Shell
from ...ui.widget_specs import Callback, WidgetSpec, make_button, make_note, make_text


class OutcomeScreen:
    """Prompt for an outcome value and, for a survival model, the time to event."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._error_label = Alert()
        self._choice = Choice({})
        self._value_entry = Entry()
        self._time_entry = Entry(keyboard="decimal")

    def prompt_outcome(
        self,
        patient_visit: PatientVisit,
        model: Model,
        is_collection_enabled: bool,
        on_save: Callable[..., object],
        on_back: Callback,
    ) -> None:
        visit = patient_visit.visit
        (field, *time_fields) = model.outcome_fields

        def submit_outcome() -> None:
            answers = [self._choice.value if field.values else self._value_entry.text.strip()]
            answers += [self._time_entry.text.strip() for _field in time_fields]
            if all(answers):
                on_save(*answers)
            else:
                self._show_error(_("Record an outcome only once all of it is known."))

        self._choice.set(_get_value_labels(field, model), visit.outcome if field.values else None)
        self._value_entry.reset_text(visit.outcome or "")
        self._value_entry.set_keyboard_type("text" if field.type == "text" else "decimal")
        is_same_unit = time_fields and time_fields[0].unit == visit.outcome_unit
        self._time_entry.reset_text((visit.outcome_time or "") if is_same_unit else "")
        self._error_label.text = ""
        widget_specs = [
            *_describe_case_visits(patient_visit),
            *_make_outcome_prompt(model),
            self._choice if field.values else self._value_entry,
        ]
        if time_fields:
            hint = _("From the last assessment to the event, or to when you last had news.")
            widget_specs += [
                _make_field_title(time_fields[0], model),
                make_note(hint),
                self._time_entry,
            ]
        widget_specs.append(self._error_label)
        if not is_collection_enabled:
            widget_specs.append(
                make_note(_("It stays on this phone: your programme collects no outcomes."))
            )
        footer = [make_button(_("Save"), submit_outcome, "primary")]
        self._sheet = self._shell.show_sheet("outcome", _("Outcome"), widget_specs, footer, on_back)

    def show_save_error(self, error: Exception) -> None:
        self._show_error(_("That is not saved: {why}", why=error))

    def _show_error(self, message: str) -> None:
        self._error_label.text = message
        self._sheet.page.scroll_into_view(self._error_label)


def format_outcome(visit: Visit, model: Model) -> str:
    if visit.outcome is None:
        return ""
    field, *time_fields = model.outcome_fields
    phrases = model.phrases(language_for(model))
    label = (
        get_outcome_label(model, language_for(model))
        if _is_yes_no_outcome(model)
        else phrases.label(field)
    )
    answer = f"{label}: {_get_value_labels(field, model).get(visit.outcome, visit.outcome)}"
    time = f"{visit.outcome_time} {phrases.unit(visit.outcome_unit)}" if time_fields else ""
    return join_details(answer, time)


def _describe_case_visits(patient_visit: PatientVisit) -> list[WidgetSpec]:
    """Return widget specs that list every visit in the same case as `patient_visit`."""
    visits = (
        patient_visit.patient.get_case_visits(patient_visit.visit.case)
        if patient_visit.patient
        else [patient_visit.visit]
    )
    name = patient_visit.patient.name if patient_visit.patient else ""
    timestamps = [format_timestamp(visit.time) for visit in visits]
    if len(timestamps) == 1:
        return [make_note(join_details(name, *timestamps))]
    warning = _("This outcome is for all of these visits:")
    return [make_note(name), make_text("\n".join([warning, *timestamps]), icon="info")]


def _make_outcome_prompt(model: Model) -> list[WidgetSpec]:
    outcome = get_outcome_label(model, language_for(model))
    if _is_yes_no_outcome(model):
        return [make_text(_("Did this happen: {outcome}?", outcome=outcome), bold=True)]
    return [
        make_note(_("The risk of: {outcome}", outcome=outcome)),
        _make_field_title(model.outcome_fields[0], model),
    ]


def _is_yes_no_outcome(model: Model) -> bool:
    """Return whether the outcome of `model` is binary, with "yes" or "1" as its adverse value.

    A column such as "survived" has the opposite polarity and returns False.
    """
    field, *time_fields = model.outcome_fields
    bad_values = model.bad_outcomes
    good_labels = [value.casefold() for value in field.values if value not in bad_values]
    bad_labels = [value.casefold() for value in bad_values]
    return not time_fields and (good_labels, bad_labels) in ((["no"], ["yes"]), (["0"], ["1"]))


def _get_value_labels(field: Field, model: Model) -> dict[str, str]:
    phrases = model.phrases(language_for(model))
    labels = {value: phrases.value(field, code) for code, value in enumerate(field.values)}
    if _is_yes_no_outcome(model):
        return {value: _("Yes") if value in model.bad_outcomes else _("No") for value in labels}
    is_coded = labels == {"0": "0", "1": "1"}
    return {"0": f"{_('No')} (0)", "1": f"{_('Yes')} (1)"} if is_coded else labels


def _make_field_title(field: Field, model: Model) -> WidgetSpec:
    phrases = model.phrases(language_for(model))
    unit = f" ({phrases.unit(field.unit)})" if field.unit else ""
    return make_text(capital(phrases.label(field)) + unit, bold=True)
