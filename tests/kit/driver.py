"""Drive widgets in a real window with simulated touch and key events."""

import os
import time

import pytest

if not os.environ.get("DISPLAY"):
    pytest.skip("the kit's tests need a display; install xvfb", allow_module_level=True)

from kivy.base import EventLoop
from kivy.core.window import Window
from kivy.tests.common import UnitTestTouch

from pocketcare_kivy import Action, Page, Text, worker


class WidgetDriver:
    def __init__(self, root, size=(320, 480)):
        EventLoop.ensure_window()
        Window.size = size
        self.root = root
        Window.add_widget(root)
        self.wait_until_idle()

    def unmount_widget(self):
        self.wait_until_idle()
        Window.release_all_keyboards()
        Window.remove_widget(self.root)

    def wait_until_idle(self, until=lambda: True):
        start_time = time.monotonic()
        idle_frame_count = 0
        while idle_frame_count < 3:
            assert time.monotonic() < start_time + 60
            EventLoop.idle()
            idle_frame_count = 0 if worker.pending or not until() else idle_frame_count + 1

    def find_widgets(self, widget_class, container=None):
        return [
            w for w in (container or self.root).walk(restrict=True) if isinstance(w, widget_class)
        ]

    @property
    def screen_text(self):
        return "\n".join(widget.text for widget in self.find_widgets(Text) if widget.text)

    def find_parent_page(self, widget):
        return next((p for p in self.find_widgets(Page) if widget in p.walk(restrict=True)), None)

    def is_visible(self, widget):
        viewport = self.find_parent_page(widget) or self.root
        bottom = viewport.to_window(*viewport.pos)[1]
        y = widget.to_window(*widget.pos)[1]
        return (
            widget.get_root_window()
            and bottom - 1 <= y <= bottom + viewport.height - widget.height + 1
        )

    def tap_widget(self, widget, swipe=0):
        """Tap `widget`, or hold until the page forwards the touch and drag by `swipe` pixels."""
        if page := self.find_parent_page(widget):
            page.scroll_into_view(widget)
            self.wait_until_idle()
        x, y = widget.to_window(*widget.center)
        touch = UnitTestTouch(x, y)
        touch.time_start += 1  # Offset by 1 s to avoid double-tap detection.
        touch.touch_down()
        # ScrollView delays forwarding a touch until it has ruled out a scroll.
        if swipe:
            self.wait_until_idle(lambda: widget.state == "down")
            touch.touch_move(x + swipe, y)
        touch.touch_up()
        self.wait_until_idle(lambda: getattr(widget, "state", "normal") == "normal")

    def find_button(self, label, container=None):
        buttons = [b for b in self.find_widgets(Action, container) if b.text.startswith(label)]
        assert buttons, f"no button {label!r} in:\n{self.screen_text}"
        return min(buttons, key=lambda button: len(button.text))

    def tap_button(self, label, container=None):
        self.tap_widget(self.find_button(label, container))

    def type_text(self, entry, text):
        entry.focus = True
        for character in text:
            Window.dispatch("on_textinput", character)
        self.wait_until_idle()

    def press_enter(self):
        Window.dispatch("on_key_down", 13, 40, None, [])
        Window.dispatch("on_key_up", 13, 40)
        self.wait_until_idle()

    def fill_page(self, form, answers):
        for name, question in form.questions.items():
            if name in answers and question.field.values:
                self.tap_button(str(answers[name]), question)
            elif name in answers:
                self.type_text(question.entry, str(answers[name]))

    def fill_form(self, form, answers):
        for _page in form.filling.pages:
            self.fill_page(form, answers)
            self.tap_widget(form.next_button)
