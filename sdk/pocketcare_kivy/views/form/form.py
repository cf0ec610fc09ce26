"""Paginated form view. `pocketcare.Filling` holds the state and validation rules."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

from kivy.cache import Cache
from kivy.clock import Clock

from pocketcare import Filling, Model

from ...i18n import _, capital, language_for
from ...widgets.buttons import Action
from ...widgets.layout import Column, Pool, release_keyboard
from ...widgets.pages import Screen
from ...widgets.text import Alert, Note
from .danger_banner import DangerBanner
from .location_buttons import LocationButtons, LocationProvider
from .question import QuestionWidget

# Debounce interval before a possibly incomplete number is validated.
VALIDATION_DELAY_SECONDS = 0.8


class FormView(Screen):
    """Collect the inputs of `model`. `done` receives valid answers, or partial ones with a danger sign."""

    filling: Filling

    def __init__(
        self,
        model: Model | None = None,
        done: Callable[[dict[str, str]], object] | None = None,
        *,
        changed: Callable[[dict[str, Any]], object] | None = None,
        locate: LocationProvider | None = None,
        **widget_options: Any,
    ) -> None:
        self._header = Column()
        super().__init__(header=self._header, **widget_options)
        self.model = model
        self.done = done
        self.changed = changed
        self.locate = locate
        self.questions: dict[str, QuestionWidget] = {}
        self._question_pool = Pool(
            partial(
                QuestionWidget, self._set_answer, self._handle_focus_change, self._handle_enter_key
            )
        )
        self._danger_signs: tuple[str, ...] = ()
        self._last_answers: Mapping[str, Any] = {}
        self._progress_label = Note()
        self.error_label = Alert()
        self.back_button = Action(action=self.back, size_hint_x=0.6)
        self.next_button = Action(action=self.submit_page, kind="primary")
        self._validation_trigger = Clock.create_trigger(
            self._validate_pending_input, VALIDATION_DELAY_SECONDS
        )
        self._location_buttons: LocationButtons | None = None
        if model:
            self.start()

    def start(
        self,
        model: Model | None = None,
        *,
        answers: Mapping[str, Any] | None = None,
        draft: Mapping[str, Any] | None = None,
        last: Mapping[str, Any] | None = None,
    ) -> None:
        """Start a blank form, prefill it with `answers`, or restore `draft`.

        `last` holds an earlier visit's answers, whose location is offered for reuse.
        """
        model = model or self.model
        if model is None:
            raise TypeError("model is required: pass it to FormView() or start()")
        language = language_for(model)
        self.filling = (
            Filling(model, answers, language=language)
            if draft is None
            else Filling.from_draft(model, draft, language=language)
        )
        self.model = model
        self._last_answers = last or {}
        self._danger_signs = ()
        # Kivy caches a texture of all typed text, including the previous person's answers.
        for cache in ("textinput.label", "textinput.width"):
            Cache.remove(cache)
        self._show_page()

    def submit_page(self) -> None:
        page_index = self.filling.page
        if self.filling.forward():
            self._submit_form()
            return
        if self.filling.page != page_index:
            self._handle_page_change()
        else:
            self._show_validation_results()
        invalid_questions = [
            question for question in self.questions.values() if question.error_label.text
        ]
        invalid_questions += [self.questions[name] for name in self.filling.still_to_ask]
        if invalid_questions or self.error_label.text:
            self.page.scroll_into_view(
                invalid_questions[0] if invalid_questions else self.error_label
            )

    def back(self) -> bool:
        """Go to the previous page. Return False on the first page, where the app handles Back."""
        if not self.filling.back():
            return False
        self._handle_page_change()
        return True

    @cached_property
    def danger_banner(self) -> DangerBanner:
        return DangerBanner(self._submit_form)

    def _submit_form(self) -> None:
        release_keyboard(self)
        self._cancel_position_request()
        if self.done:
            self.done(dict(self.filling.answers))

    def _handle_page_change(self) -> None:
        self._show_page()
        self._notify_draft_changed()

    def _show_page(self) -> None:
        form_state = self.filling
        release_keyboard(self)
        self._cancel_position_request()
        fields = form_state.questions
        questions = self._question_pool.take(len(fields))
        self.questions = {f.name: question for f, question in zip(fields, questions, strict=True)}
        for field, question in zip(fields, questions, strict=True):
            question.bind_field(field, form_state)
        self._progress_label.text = _(
            "Page {page} of {pages}", page=form_state.page + 1, pages=len(form_state.pages)
        )
        self.page.content.show(
            [self._progress_label, self._prepare_location_buttons(), *questions, self.error_label]
        )
        self.page.scroll_to_top()
        self.back_button.text = _("Back")
        self.next_button.text = _("Show the result") if form_state.is_last_page else _("Next")
        self.footer.show([self.back_button if form_state.page else None, self.next_button])
        self._show_validation_results()

    def _prepare_location_buttons(self) -> LocationButtons | None:
        form_state = self.filling
        location_field = form_state.pages[form_state.page][0]
        if not location_field.axes:
            return None
        self._location_buttons = self._location_buttons or LocationButtons(
            self._set_location_answers
        )
        label = form_state.model.phrases(form_state.language).label(location_field)
        self._location_buttons.bind_field(location_field, label, self.locate, self._last_answers)
        return self._location_buttons

    def _cancel_position_request(self) -> None:
        if self._location_buttons:
            self._location_buttons.cancel_request()

    def _set_location_answers(self, answers: dict[str, Any]) -> None:
        for name, answer in answers.items():
            self.filling.answer(name, answer)
            self.questions[name].bind_field(self.questions[name].field, self.filling)
        self.page.scroll_into_view(self.questions[name])
        self._show_validation_results()
        self._notify_draft_changed()

    def _set_answer(self, field_name: str, answer: str | None, is_typing: bool) -> None:
        self._cancel_position_request()
        self.filling.answer(field_name, answer, is_typing=is_typing)
        self._validation_trigger.cancel()
        if self.filling.typing:
            self._validation_trigger()
        self._show_validation_results(self.questions[field_name])
        self._notify_draft_changed()

    def _validate_pending_input(self, *_args: object) -> None:
        if field_name := self.filling.typing:
            self.filling.pause()
            self._show_validation_results(self.questions.get(field_name))

    def _handle_focus_change(self, question: QuestionWidget, has_focus: bool) -> None:
        if has_focus:
            self.page.scroll_into_view(question)
        else:
            self._validate_pending_input()

    def _handle_enter_key(self, question: QuestionWidget) -> None:
        """Advance to the next question or page, because a soft keyboard covers the footer."""
        self._validate_pending_input()
        questions = list(self.questions.values())
        page_index = self.filling.page
        if question.field.values:
            release_keyboard(self)
        elif question is not questions[-1]:
            self._focus_question(questions[questions.index(question) + 1])
        else:
            self.submit_page()
            if self.filling.page != page_index:
                self._focus_question(next(iter(self.questions.values())))

    def _focus_question(self, question: QuestionWidget) -> None:
        if question.has_text_entry:
            question.entry.focus = True
        else:
            release_keyboard(self)
            self.page.scroll_into_view(question)

    def _show_validation_results(self, active_question: QuestionWidget | None = None) -> None:
        """Display validation errors and danger signs, keeping `active_question` visible."""
        messages: dict[str | None, list[str]] = {}
        for problem in self.filling.problems:
            name = problem.field if problem.field in self.questions else None
            messages.setdefault(name, []).append(capital(problem.message))
        for name, question in self.questions.items():
            question.show_error("\n".join(messages.get(name, ())))
        self.error_label.text = "\n".join(messages.get(None, ()))
        self._show_danger_signs(self.filling.dangers)
        if active_question and (self._danger_signs or active_question.error_label.text):
            self.page.scroll_into_view(active_question)

    def _show_danger_signs(self, danger_signs: tuple[str, ...]) -> None:
        new_signs = [sign for sign in danger_signs if sign not in self._danger_signs]
        ordered_signs = (*new_signs, *(sign for sign in self._danger_signs if sign in danger_signs))
        if danger_signs and ordered_signs != self._danger_signs:
            self.danger_banner.set_signs(ordered_signs)
        self._danger_signs = ordered_signs
        self._header.show([self.danger_banner] if danger_signs else [])
        # The soft keyboard pans the window, which moves the banner off screen.
        if new_signs and (window := self.get_root_window()) and window.keyboard_height:
            release_keyboard(self)

    def _notify_draft_changed(self) -> None:
        if self.changed:
            self.changed(self.filling.draft)
