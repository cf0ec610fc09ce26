"""Display one lesson as text cards, timed captions or a quiz."""

from functools import partial

from kivy.clock import Clock

from ...i18n import _
from ...ui.shell import Shell
from ...ui.widget_specs import (
    Callback,
    WidgetSpec,
    make_alert,
    make_button,
    make_card,
    make_heading,
    make_note,
    make_text,
)
from .lessons import Lesson

# Reading speed that sets a caption's duration, chosen for slow readers.
_CHARACTERS_PER_SECOND = 8


def make_sample_disclaimer() -> WidgetSpec:
    return make_note(_("These lessons are samples, not clinical guidance."))


class LessonPlayer:
    """Play a lesson, and call its `on_complete` callback at most once, when it is completed."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._timer = None

    def play_lesson(self, lesson: Lesson, on_complete: Callback, on_back: Callback) -> None:
        self._lesson = lesson
        self._on_back = on_back
        self._completion_callbacks = [on_complete]
        if lesson.kind == "quiz":
            self._show_quiz()
        elif lesson.kind == "video":
            self._show_caption(0)
        else:
            is_ordered = lesson.kind != "drug_list"
            cards = [
                make_card(make_text(f"{number}. {line}" if is_ordered else line))
                for number, line in enumerate(lesson.lines, 1)
            ]
            self._show_sheet(cards, self._make_done_button())

    def _show_caption(self, caption_index: int) -> None:
        lines = self._lesson.lines
        progress_label = make_note(
            _("Caption {number} of {count}", number=caption_index + 1, count=len(lines))
        )
        widget_specs = [progress_label, make_card(make_heading(lines[caption_index]))]
        if caption_index + 1 == len(lines):
            self._show_sheet(widget_specs, self._make_done_button())
            return

        def show_next_caption(_elapsed_seconds: float) -> None:
            if self._shell.is_sheet_visible("lesson"):
                self._show_caption(caption_index + 1)

        self._show_sheet(
            widget_specs, make_button(_("Next"), partial(show_next_caption, 0), "primary", "next")
        )
        self._timer = Clock.schedule_once(
            show_next_caption, len(lines[caption_index]) / _CHARACTERS_PER_SECOND
        )

    def _show_quiz(self) -> None:
        option_buttons = [
            make_button(line, partial(self._show_quiz_feedback, index))
            for index, line in enumerate(self._lesson.lines)
        ]
        self._show_sheet([make_text(self._lesson.question, bold=True), *option_buttons])

    def _show_quiz_feedback(self, selected_index: int) -> None:
        lesson = self._lesson
        self._report_completion()
        correct_answer = lesson.lines[lesson.correct_index]
        feedback = (
            [make_text(_("Correct: {answer}", answer=correct_answer), bold=True, icon="tick")]
            if selected_index == lesson.correct_index
            else [
                make_alert(_("Not quite.")),
                make_text(
                    _("The right answer: {answer}", answer=correct_answer), bold=True, icon="tick"
                ),
            ]
        )
        self._show_sheet(
            [make_text(lesson.question), make_card(*feedback, make_text(lesson.explanation))],
            self._make_done_button(),
        )

    def _make_done_button(self) -> WidgetSpec:
        def close_lesson() -> None:
            self._report_completion()
            self._on_back()

        return make_button(_("Done"), close_lesson, "primary", "tick")

    def _report_completion(self) -> None:
        while self._completion_callbacks:
            self._completion_callbacks.pop()()

    def _show_sheet(
        self, widget_specs: list[WidgetSpec], footer_button: WidgetSpec | None = None
    ) -> None:
        if self._timer:
            self._timer.cancel()
        title = self._lesson.title
        self._shell.show_sheet(
            "lesson",
            title,
            [make_sample_disclaimer(), *widget_specs],
            [footer_button],
            self._on_back,
        ).page.scroll_to_top()
