"""Input widget for one field, reused across pages."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from pocketcare import Field, Filling

from ...i18n import _, capital
from ...widgets.buttons import Choice
from ...widgets.layout import Column
from ...widgets.style import register_kit_widget, theme
from ...widgets.text import Alert, Note, Text

if TYPE_CHECKING:
    from ...widgets.entry import Entry

_MAX_VISIBLE_OPTIONS = 8


def _get_calendar_name(calendar: str) -> str:
    """Return the translated name of `calendar`, or "" if it is the Gregorian."""
    names = {"ethiopian": _("Ethiopian calendar"), "bikram_sambat": _("Bikram Sambat")}
    return names.get(calendar, "")


@register_kit_widget
class QuestionWidget(Column):
    """Display a numeric field as an `entry` and a categorical field as a `choice`.

    A field with more than `_MAX_VISIBLE_OPTIONS` values has both, and `entry` filters the options.
    """

    field: Field

    def __init__(
        self,
        on_answer: Callable[[str, str | None, bool], object],
        on_focus: Callable[[QuestionWidget, bool], object],
        on_enter: Callable[[QuestionWidget], object],
    ) -> None:
        super().__init__(spacing="4dp")
        self._on_answer = on_answer
        self._on_focus = on_focus
        self._on_enter = on_enter
        self.title = Text()
        self.error_label = Alert()
        self.notice_label = Alert(color=theme.warning)
        self._labels: dict[str, str] = {}
        self._is_initializing = False

    @cached_property
    def entry(self) -> Entry:
        from ...widgets.entry import Entry

        entry = Entry(text_validate_unfocus=False)
        entry.bind(
            text=lambda _entry, text: self._on_text_changed(text),
            focus=lambda _entry, has_focus: self._on_focus(self, has_focus),
            on_text_validate=lambda _entry: self._on_enter(self),
        )
        return entry

    @cached_property
    def choice(self) -> Choice:
        return Choice(
            changed=lambda value: self._on_answer(self.field.name, value, False), clearable=True
        )

    @cached_property
    def _overflow_label(self) -> Note:
        return Note()

    @property
    def has_text_entry(self) -> bool:
        return not self.field.values or self._is_searchable

    @property
    def _is_searchable(self) -> bool:
        return len(self.field.values) > _MAX_VISIBLE_OPTIONS

    def bind_field(self, field: Field, form_state: Filling) -> None:
        phrases = form_state.model.phrases(form_state.language)
        answer = form_state.answers[field.name]
        unit = _get_calendar_name(field.calendar) or phrases.unit(field.unit)
        unit_suffix = f" ({unit})" if unit else ""
        title = capital(phrases.label(field)) + unit_suffix
        self.title.text = _("{title}, optional", title=title) if field.optional else title
        self.field = field
        self._labels = form_state.choices(field.name)
        previous_answer = form_state.asked_again.get(field.name)
        self.notice_label.text = (
            _("The unit has changed. It was {answer}. Answer again.", answer=previous_answer)
            if previous_answer
            else ""
        )
        if self.has_text_entry:
            self._is_initializing = True
            self.entry.reset_text("" if field.values else answer)
            date_hint = _("YYYY-MM-DD") if field.type == "date" else ""
            self.entry.hint_text = _("Type to search") if field.values else date_hint
            self.entry.set_keyboard_type(form_state.keyboard(field.name))
            self._is_initializing = False
        if self._is_searchable:
            self._filter_options("", answer or None)
            self.show(
                [
                    self.title,
                    self.notice_label,
                    self.error_label,
                    self.entry,
                    self.choice,
                    self._overflow_label,
                ]
            )
        elif field.values:
            self.choice.set(self._labels, answer or None)
            self.show([self.title, self.notice_label, self.choice, self.error_label])
        else:
            self.show([self.title, self.notice_label, self.entry, self.error_label])

    def show_error(self, error_message: str) -> None:
        self.error_label.text = error_message
        if self.has_text_entry:
            self.entry.is_wrong = bool(error_message)

    def _on_text_changed(self, text: str) -> None:
        if self._is_initializing:
            return
        if self._is_searchable:
            self._filter_options(text, self.choice.value)
        else:
            self._on_answer(self.field.name, text, True)

    def _filter_options(self, query: str, selected_value: str | None) -> None:
        """Display the first `_MAX_VISIBLE_OPTIONS` matches of `query`, plus `selected_value`."""
        normalized_query = query.strip().casefold()
        matches = [
            value for value, label in self._labels.items() if normalized_query in label.casefold()
        ]
        matches.sort(key=lambda value: self._labels[value].casefold() != normalized_query)
        visible_values = matches[:_MAX_VISIBLE_OPTIONS]
        if selected_value in self._labels and selected_value not in visible_values:
            visible_values.insert(0, str(selected_value))
        self.choice.set({value: self._labels[value] for value in visible_values}, selected_value)
        hidden_count = len(set(matches) - set(visible_values))
        overflow_text = (
            _("And {count} more. Type to find them.", count=hidden_count) if hidden_count else ""
        )
        self._overflow_label.text = overflow_text if matches else _("Nothing matches.")
