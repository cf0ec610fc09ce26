"""Display counterfactual advice, and recompute it when the user locks a field."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from ...i18n import _, language_for
from ...widgets.buttons import Action, Fold
from ...widgets.layout import Card, Pool, Stack, set_children
from ...widgets.style import register_kit_widget
from ...widgets.text import Alert, Heading, Note, Text
from ...worker_thread import worker

if TYPE_CHECKING:
    from pocketcare import Advice, Model


class AdviceView(Stack):
    """Display `advice`, computed without changing the fields named in `locked`."""

    def __init__(self, model: Model | None = None, **widget_options: Any) -> None:
        super().__init__(**widget_options)
        self.model = model
        self.locked = list[str]()
        self.advice: Advice | None = None
        self._heading = Heading()
        self._status_label = Text()
        self._caveat_label = Note()
        self._error_label = Alert()
        self._locked_fields_label = Note()
        self._card_pool = Pool(OptionCard)
        self._lock_button_pool = Pool(Action)
        self._lock_section = Fold(opened=self._show_lock_buttons)
        self._unlock_button = Action(action=partial(self._request_advice, []))

    def show(self, answers: Mapping[str, Any], model: Model | None = None) -> None:
        self.model = model or self.model
        if self.model is None:
            raise TypeError("model is required: pass it to AdviceView() or show()")
        self._model = self.model
        self._answers = dict(answers)
        self._heading.text = _("What could lower it")
        self._status_label.text = _("Working...")
        self.advice = None
        set_children(self, [self._heading, self._status_label])
        self._request_advice([])

    def _request_advice(self, locked_fields: list[str]) -> None:
        model = self._model
        job = partial(
            model.advise, self._answers, locked=locked_fields, language=language_for(model)
        )
        worker.run(job, partial(self._show_advice, locked_fields), self._show_error, topic=self)

    def _show_error(self, error: Exception) -> None:
        self._error_label.text = str(error)
        set_children(self, [self._heading, self._error_label])

    def _show_advice(self, locked_fields: list[str], advice: Advice) -> None:
        self.advice = advice
        self.locked = locked_fields
        self._status_label.text = {
            "refer": " ".join(advice.dangers),
            "unsure": _("The model knows too little about this person to advise."),
            "not_needed": _("The risk is already below the threshold."),
            "partial": _("These lower the risk, but it stays high."),
            "none": _("No permitted change was found to help."),
        }.get(advice.status, "")
        cards = self._card_pool.take(len(advice.options))
        for number, (card, option) in enumerate(zip(cards, advice.options, strict=True), 1):
            card.title.text = _("Option {number}", number=number) if len(cards) > 1 else ""
            card.changes.text = option.text
            is_marginal = advice.status == "found" and not option.robust
            card.note.text = _("This is only just enough.") if is_marginal else ""
        self._lock_section.title = _("Is a change not possible?")
        self._lock_section.is_open = False
        self._caveat_label.text = advice.caveat
        self._locked_fields_label.text = _(
            "Left out: {fields}", fields=", ".join(map(self._get_field_label, locked_fields))
        )
        self._unlock_button.text = _("Allow every change again")
        set_children(
            self,
            [
                self._heading,
                self._status_label,
                *cards,
                *((self._caveat_label, self._lock_section) if cards else ()),
                *((self._locked_fields_label, self._unlock_button) if locked_fields else ()),
            ],
        )

    def _show_lock_buttons(self) -> None:
        options = self.advice.options if self.advice else ()
        field_names = dict.fromkeys(
            field_name for option in options for field_name in option.changes
        )
        buttons = self._lock_button_pool.take(len(field_names))
        for field_name, button in zip(field_names, buttons, strict=True):
            button.text = _("Find advice without: {field}", field=self._get_field_label(field_name))
            button.action = partial(self._request_advice, [*self.locked, field_name])
        self._lock_section.body.show(buttons)

    def _get_field_label(self, field_name: str) -> str:
        field = next(field for field in self._model.inputs if field.name == field_name)
        return self._model.phrases(language_for(self._model)).label(field)


@register_kit_widget
class OptionCard(Card):
    def __init__(self) -> None:
        self.title = Note(bold=True)
        self.changes = Text()
        self.note = Note()
        super().__init__(self.title, self.changes, self.note, spacing="4dp")
