"""Drive the app in a real window with simulated touch and key events."""

import time
from dataclasses import replace

from kivy.animation import Animation
from kivy.base import EventLoop
from kivy.clock import Clock
from kivy.core.window import Window
from kivy.lang import Builder
from kivy.tests.common import UnitTestTouch
from kivy.uix import scrollview
from kivy.uix.modalview import ModalView

from demo_app.app import FieldApp
from demo_app.config import Programme
from pocketcare_kivy import Action, Entry, Page, Text, worker


class NoTapDelayClock:
    """Clock proxy that skips ScrollView's 0.2 s delay before it releases a tap."""

    def schedule_once(self, callback, seconds=0):
        return Clock.schedule_once(callback, 0 if seconds == 0.2 else seconds)

    def __getattr__(self, name):
        return getattr(Clock, name)


scrollview.Clock = NoTapDelayClock()
Clock._max_fps = 0


def build_test_programme(options):
    """Return the programme in `options`, with opt-outs for the keys that the test omits."""
    programme = options.get("programme") or Programme()
    has_journal_key = bool(options.get("journal_key") or programme.journal_key)
    return replace(programme, allow_unsigned=True, keep_answers=has_journal_key)


class AppDriver:
    def __init__(self, *arguments, size=(320, 480), is_trial=False, **options):
        EventLoop.ensure_window()
        Window.size = size
        if not is_trial:
            options["programme"] = build_test_programme(options)
        self.app = FieldApp(*arguments, **options)
        self.shell = self.app.build()
        self.device = self.app.device
        self.step_callback = lambda: None
        Window.add_widget(self.shell)
        self.wait_until_idle()

    def kill_app(self):
        """Simulate a process kill, in which neither `on_pause` nor `on_stop` is called."""
        Window.unbind(on_keyboard=self.app._handle_key)
        Window.release_all_keyboards()
        self.shell.close_dialogs()
        Window.remove_widget(self.shell)

    def wait_until_idle(self):
        deadline = time.monotonic() + 60
        idle_frame_count = 0
        while idle_frame_count < 4:
            assert time.monotonic() < deadline
            worker.finish()
            # Equivalent to `EventLoop.idle` without drawing, which is slow under software rendering.
            Clock.tick()
            Clock.tick_draw()
            Builder.sync()
            idle_frame_count = (
                0 if worker.pending or self._is_dialog_animating() else idle_frame_count + 1
            )

    def find_widgets(self, widget_class, container=None):
        root = container or [*self._get_dialogs(), self.shell][0]
        return [widget for widget in root.walk(restrict=True) if isinstance(widget, widget_class)]

    @property
    def screen_text(self):
        lines = (
            line for w in self.find_widgets(Text) for line in (w.text, getattr(w, "detail", ""))
        )
        return "\n".join(line for line in lines if line)

    def tap_widget(self, widget):
        for page in self.find_widgets(Page):
            if widget in page.walk(restrict=True):
                page.scroll_into_view(widget)
                self.wait_until_idle()
        touch = UnitTestTouch(*widget.to_window(*widget.center))
        touch.time_start += 1  # Offset by 1 s to avoid double-tap detection.
        touch.touch_down()
        touch.touch_up()
        self._finish_step()

    def tap_buttons(self, *labels, container=None):
        """Tap the button for each of `labels`: an exact match, or else the first prefix match."""
        for label in labels:
            matches = [
                button
                for button in self.find_widgets(Action, container)
                if button.text.startswith(label)
            ]
            assert matches, f"no button {label!r} in:\n{self.screen_text}"
            self.tap_widget(min(matches, key=lambda button: button.text != label))

    def type_text(self, *texts, entries=None):
        """Replace the content of the screen's text inputs with `texts`, in order."""
        for entry, text in zip(entries or self.find_widgets(Entry), texts, strict=False):
            self.tap_widget(entry)
            assert entry.focus
            entry.select_all()
            entry.delete_selection()
            for character in text:
                Window.dispatch("on_textinput", character)
            self._finish_step()

    def press_back(self):
        """Dispatch the Back key. Return False if it is unhandled and the app would exit."""
        is_handled = Window.dispatch("on_keyboard", 27, 0, None, [])
        self._finish_step()
        return is_handled

    def fill_page(self, answers):
        for name, question in self.app.assessment_flow.form_view.questions.items():
            if name not in answers:
                continue
            if not question.field.values:
                self.type_text(answers[name], entries=[question.entry])
            elif question.choice.value != answers[name]:
                self.tap_widget(question.choice.buttons[answers[name]])

    def fill_form(self, answers):
        """Enter `answers` on every remaining page and submit the form."""
        form = self.app.assessment_flow.form_view
        for _page in range(form.filling.page, len(form.filling.pages)):
            self.fill_page(answers)
            self.tap_widget(form.next_button)
        assert self.shell.current_screen is not form, self.screen_text

    def _get_dialogs(self):
        return [child for child in Window.children if isinstance(child, ModalView)]

    def _is_dialog_animating(self):
        return any(
            animation.have_properties_to_animate(dialog)
            for dialog in self._get_dialogs()
            for animation in Animation._instances
        )

    def _finish_step(self):
        self.wait_until_idle()
        self.step_callback()
