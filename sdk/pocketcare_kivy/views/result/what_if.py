"""What-if analysis: edit a copy of the answers, without changing the recorded result."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from ...i18n import _, capital, in_100, language_for
from ...widgets.buttons import Action, Choice
from ...widgets.layout import Card, Column, Pool, Row
from ...widgets.level import level_name
from ...widgets.style import register_kit_widget, theme
from ...widgets.text import Text
from ...worker_thread import worker

if TYPE_CHECKING:
    from pocketcare import Field, Model, Prediction

_MAX_CONTROLS = 6
_MAX_CATEGORY_VALUES = 8
_STEPS_PER_RANGE = 20


@register_kit_widget
class WhatIfPanel(Column):
    def __init__(self) -> None:
        super().__init__()
        self._notice_label = Text(bold=True, color=theme.imagined, icon="info", font_size="15sp")
        self._pool = Pool(partial(WhatIfControl, self._on_value_changed))
        self._reset_button = Action()
        self.controls: dict[str, WhatIfControl] = {}

    def load_answers(
        self, model: Model, answers: Mapping[str, Any], ranked_fields: list[str]
    ) -> None:
        """Create up to `_MAX_CONTROLS` controls for the `ranked_fields` that have a value in
        `answers`.

        Actionable features come first.
        """
        self._model = model
        self._hypothetical_answers = dict(answers)
        cleaned_answers = model.cleaned(answers)
        inputs = {field.name: field for field in model.inputs}
        # A derived feature is edited through the answers behind it.
        asked_names = (source for name in ranked_fields for source in model.list_sources(name))
        fields = [
            inputs[name]
            for name in dict.fromkeys(asked_names)
            if answers.get(name) not in (None, "")
            and cleaned_answers.get(name) is not None
            and inputs[name].type != "date"
            and len(inputs[name].values) <= _MAX_CATEGORY_VALUES
        ]
        fields = sorted(fields, key=lambda field: not field.change)[:_MAX_CONTROLS]
        controls = self._pool.take(len(fields))
        self.controls = {f.name: control for f, control in zip(fields, controls, strict=True)}
        for field, control in zip(fields, controls, strict=True):
            control.bind_field(model, field, cleaned_answers[field.name])
        self._notice_label.text = _(
            "Imagined: this is not the person's result, and it is not saved."
        )
        self._reset_button.text = _("Back to the real answers")
        self._reset_button.action = partial(self.load_answers, model, answers, ranked_fields)
        self.show([self._notice_label, *controls, self._reset_button])
        worker.drop(self)

    def _on_value_changed(self, field_name: str, new_value: object) -> None:
        self._hypothetical_answers[field_name] = new_value
        job = partial(
            self._model.predict,
            dict(self._hypothetical_answers),
            language=language_for(self._model),
        )
        worker.run(
            job, self._show_risk, lambda error: self._set_result_text(str(error)), topic=self
        )

    def _show_risk(self, prediction: Prediction) -> None:
        has_numeric_risk = prediction.level in ("high", "low")
        self._set_result_text(
            in_100(prediction.risk) if has_numeric_risk else level_name(prediction.level)
        )

    def _set_result_text(self, result_text: str) -> None:
        # Repeat the result under each control: a small screen fits only one or two.
        for control in self.controls.values():
            control.result_label.text = _("Imagined: {outcome}", outcome=result_text)


@register_kit_widget
class WhatIfControl(Card):
    def __init__(self, on_change: Callable[[str, object], object]) -> None:
        super().__init__(fill=theme.imagined_tint, edge=theme.imagined)
        self._on_change = on_change
        self.title = Text()
        self.result_label = Text(bold=True, color=theme.imagined)
        self.choice = Choice(changed=lambda value: on_change(self._field.name, value))
        self.value_label = Text(halign="center", bold=True, size_hint_x=2)
        self.decrement_button = Action(
            action=partial(self._step_value, -1), icon="minus", ignores_double_tap=False
        )
        self.increment_button = Action(
            action=partial(self._step_value, 1), icon="plus", ignores_double_tap=False
        )
        self._stepper = Row(self.decrement_button, self.value_label, self.increment_button)

    def bind_field(self, model: Model, field: Field, actual_value: Any) -> None:
        self._field = field
        self._phrases = model.phrases(language_for(model))
        if field.values:
            labels = {v: self._phrases.value(field, code) for code, v in enumerate(field.values)}
            self.choice.set(labels, actual_value)
            value_text = labels[actual_value]
        else:
            self._value = actual_value
            self._bounds = (min(field.seen[0], actual_value), max(field.seen[1], actual_value))
            value_text = self.value_label.text = self._phrases.value(field, actual_value)
        label = capital(self._phrases.label(field))
        self.title.text = _("{field} (really {value})", field=label, value=value_text)
        self.result_label.text = ""
        self.show([self.title, self.choice if field.values else self._stepper, self.result_label])

    def _step_value(self, direction: int) -> None:
        value = round(self._value + direction * _compute_step_size(self._field), 10)
        self._value = min(max(value, self._bounds[0]), self._bounds[1])
        self.value_label.text = self._phrases.value(self._field, self._value)
        self._on_change(self._field.name, self._value)


def _compute_step_size(field: Field) -> float:
    """Return a step of 1, 2 or 5 times a power of ten, no smaller than `field.resolution`."""
    min_step = max(field.span / _STEPS_PER_RANGE, field.resolution)
    magnitude = 10.0 ** math.floor(math.log10(min_step))
    return next(
        multiplier * magnitude
        for multiplier in (1, 2, 5, 10)
        if multiplier * magnitude >= min_step * 0.999
    )
