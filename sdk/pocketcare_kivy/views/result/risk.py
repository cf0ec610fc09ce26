"""Display one assessment result, starting with the triage level and next step."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from pocketcare import Filling, InputError, Model, Prediction

from ...i18n import _, capital, language_for
from ...widgets.buttons import Action, Fold
from ...widgets.layout import Column
from ...widgets.level import Level, level_name
from ...widgets.pages import Screen
from ...widgets.style import theme
from ...widgets.text import Alert, Note
from ...worker_thread import worker
from .advice import AdviceView
from .sections import (
    ExplanationSection,
    RiskSection,
    TextSection,
    TreatmentSection,
    format_model_summary,
)

if TYPE_CHECKING:
    from pocketcare import Explanation, Treatments

    from .what_if import WhatIfPanel

Result = Prediction | InputError
AssessmentCallback = Callable[[dict[str, Any], Result], object]


class RiskView(Screen):
    """Display a prediction with its explanation, advice and treatments.

    `assessed` is called once per new result, even if a later `show` supersedes it before it is
    displayed.
    """

    def __init__(
        self,
        model: Model | None = None,
        *,
        change: Callable[[], object] | None = None,
        finish: Callable[[], object] | None = None,
        assessed: AssessmentCallback | None = None,
        **widget_options: Any,
    ) -> None:
        super().__init__(**widget_options)
        self.model = model
        self.change = change
        self.finish = finish
        self.assessed = assessed
        self.result: Result | None = None
        self.level = Level()
        self.extras = Column()
        self.advice = AdviceView()
        self.what_if_fold = Fold(opened=self._start_what_if)
        self.change_button = Action()
        self.finish_button = Action(kind="primary")
        self._status_label = Note()
        self._error_label = Alert()
        self._warnings_label = Alert(color=theme.warning)
        self._risk_section = RiskSection()
        self._explanation_section = ExplanationSection()
        self._treatment_section = TreatmentSection()
        self._answers_section = TextSection()
        self._model_section = TextSection()
        self._current_model_section = TextSection()
        self._ranked_fields: list[str] = []
        # Widgets above the explanation. Empty if no numeric risk is displayed.
        self._leading_widgets: list[Column | Alert] = []

    def show(
        self, answers: Mapping[str, Any], model: Model | None = None, *, is_new: bool = True
    ) -> None:
        model = self._reset_view(answers, model)
        # Hide the previous person's result while this one is computed.
        self._status_label.text = _("Working...")
        self._error_label.text = ""
        self.page.content.show([self._status_label])
        # Use three jobs, so that a slow explanation or advice search never delays the level.
        answers = self._answers
        language = language_for(model)
        worker.run(
            partial(_compute_result, model, answers, language),
            partial(self._on_prediction_done, answers, self.assessed if is_new else None),
            partial(self._on_prediction_error, answers),
        )
        details_job = partial(_compute_result_details, model, answers, language)
        worker.run(details_job, self._show_details, self._show_details_error, topic=self)
        if self._has_actionable_features:
            self.advice.show(answers, model)

    def show_recorded(self, record: Mapping[str, Any], model: Model | None = None) -> None:
        """Display a `record` from `record_of`, followed by the current model's result."""
        model = self._reset_view(record["answers"], model)
        answers = self._answers
        language = language_for(model)

        def show_current_result(*lines: str) -> None:
            if answers is self._answers:
                heading = _("Version {version}, in use now", version=model.version)
                self._current_model_section.set_content(heading, list(lines))

        def on_result(result: Result) -> None:
            message = _(
                "From the same answers it says: {level}.",
                level=level_name(_get_triage_level(result)),
            )
            show_current_result(
                message, _format_next_step(result), *_format_warnings(model, result)
            )

        self.level.set(record["level"], record["step"])
        self._answers_section.set_content(_("The answers"), record["summary"])
        self.page.content.show(
            [self.level, self.extras, self._answers_section, self._current_model_section]
        )
        if Filling(model, answers, units=record["units"]).asked_again:
            show_current_result(
                _("It gives no result for these answers, since a unit has changed.")
            )
            return
        show_current_result(_("Working..."))
        rejection_message = _("It cannot use these answers.")
        worker.run(
            partial(_compute_result, model, answers, language),
            on_result,
            lambda _error: show_current_result(rejection_message),
        )

    @staticmethod
    def record_of(model: Model, answers: Mapping[str, Any], result: Result) -> dict[str, Any]:
        """Serialize `answers` and `result` as a dict that `show_recorded` can display with any
        model version.
        """
        form_state = _restore_form_state(model, answers)
        summary = list(map(capital, form_state.summary()))
        displayed_values = {
            "level": _get_triage_level(result),
            "step": _format_next_step(result),
            "summary": summary,
        }
        return displayed_values | {"answers": dict(answers), "units": form_state.units}

    def _reset_view(self, answers: Mapping[str, Any], model: Model | None) -> Model:
        self.model = model = model or self.model
        if model is None:
            raise TypeError("model is required: pass it to RiskView() or show()")
        self._model = model
        self._answers = dict(answers)
        self.result = None
        self._leading_widgets = []
        worker.drop(self)
        self.page.scroll_to_top()
        self.what_if_fold.is_open = False
        self.change_button.text = _("Change answers")
        self.change_button.action = self.change
        self.finish_button.text = _("Next person")
        self.finish_button.action = self.finish
        buttons = self.change_button, self.finish_button
        self.footer.show(button for button in buttons if button.action)
        return model

    @cached_property
    def what_if(self) -> WhatIfPanel:
        from .what_if import WhatIfPanel

        return WhatIfPanel()

    def _on_prediction_error(self, answers: dict[str, Any], error: Exception) -> None:
        if answers is self._answers:
            self._error_label.text = capital(str(error))
            self.page.content.show([self._error_label])

    def _on_prediction_done(
        self, answers: dict[str, Any], on_assessed: AssessmentCallback | None, result: Result
    ) -> None:
        if answers is self._answers:
            self._show_result(result)
        if on_assessed:
            on_assessed(dict(answers), result)

    def _show_result(self, result: Result) -> None:
        model = self._model
        answers = self._answers
        self.result = result
        level = _get_triage_level(result)
        self.level.set(level, _format_next_step(result))
        self._warnings_label.text = "\n".join(_format_warnings(model, result))
        summary = _restore_form_state(model, answers).summary()
        self._answers_section.set_content(_("The answers"), list(map(capital, summary)))
        self._model_section.set_content(_("The model"), format_model_summary(model))
        leading_widgets: list[Column | Alert] = [self.level, self.extras, self._warnings_label]
        # Hide the numeric risk at levels danger and unsure, where a low value would mislead.
        if isinstance(result, InputError) or level not in ("high", "low"):
            self.page.content.show([*leading_widgets, self._answers_section, self._model_section])
            return
        self._risk_section.set_prediction(model, result)
        self._leading_widgets = [*leading_widgets, self._risk_section]
        self.page.content.show([*self._leading_widgets, self._status_label])

    @property
    def _has_actionable_features(self) -> bool:
        return any(field.change for field in self._model.fields)

    def _show_details(self, details: tuple[Explanation, Treatments]) -> None:
        if not self._leading_widgets:
            return
        explanation, treatments = details
        self._explanation_section.set_explanation(explanation)
        self._treatment_section.set_treatments(treatments)
        self._ranked_fields = list(explanation.sentences)
        self.what_if_fold.title = _("What if?")
        advice = self.advice if self._has_actionable_features else None
        detail_widgets = (
            self._explanation_section,
            advice,
            self._treatment_section,
            self.what_if_fold,
        )
        self.page.content.show(
            [*self._leading_widgets, *detail_widgets, self._answers_section, self._model_section]
        )

    def _show_details_error(self, error: Exception) -> None:
        if self._leading_widgets:
            self._error_label.text = capital(str(error))
            self.page.content.show(
                [
                    *self._leading_widgets,
                    self._error_label,
                    self._answers_section,
                    self._model_section,
                ]
            )

    def _start_what_if(self) -> None:
        self.what_if.load_answers(self._model, self._answers, self._ranked_fields)
        self.what_if_fold.body.show([self.what_if])
        self.page.scroll_into_view(self.what_if_fold)


def _restore_form_state(model: Model, answers: Mapping[str, Any]) -> Filling:
    """Return a form with exactly `answers`: an absent date stays blank, instead of being today."""
    blank_answers = {field.name: None for field in model.inputs}
    return Filling(model, {**blank_answers, **answers}, language=language_for(model))


def _compute_result(model: Model, answers: dict[str, Any], language: str) -> Result:
    """Return the prediction for `answers`, or the `InputError` if it has a danger sign.

    The lazy `interval` property is evaluated here, off the UI thread.
    """
    try:
        prediction = model.predict(answers, language=language)
    except InputError as error:
        if error.dangers:
            return error
        raise
    _interval = prediction.interval
    return prediction


def _compute_result_details(
    model: Model, answers: dict[str, Any], language: str
) -> tuple[Explanation, Treatments]:
    explanation = model.explain(answers, language=language)
    _sentences = explanation.sentences
    return explanation, model.treatments(answers, language=language)


def _get_triage_level(result: Result) -> str:
    """Return the triage level of `result`, which is "danger" for an `InputError`."""
    return result.level if isinstance(result, Prediction) else "danger"


def _format_next_step(result: Result) -> str:
    if isinstance(result, InputError) or result.dangers:
        return "\n".join(result.dangers)
    if result.band:
        return f"{capital(result.band.label)}. {result.band.say}"
    return {
        "high": _("The risk is at or above the programme's threshold."),
        "unsure": _("The model knows too little to call this risk low. Use your own judgement."),
        "low": _("The risk is below the programme's threshold."),
    }[result.level]


def _format_warnings(model: Model, result: Result) -> list[str]:
    if isinstance(result, InputError):
        return [_("The form was not finished, so there is no risk figure.")]
    messages = [
        capital(warning.message) for warning in result.warnings if warning.code != "failed_tests"
    ]
    if model.verdict == "stop":
        messages.insert(0, _("This model failed its tests. Do not rely on its risk."))
    return messages
