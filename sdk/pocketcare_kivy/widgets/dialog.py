"""Modal confirmation dialog."""

from collections.abc import Callable
from functools import cache
from typing import Any

from kivy.metrics import dp
from kivy.uix.modalview import ModalView

from ..i18n import _
from .buttons import Action, is_double_tap
from .layout import Row, release_keyboard
from .pages import Page, Screen
from .style import register_kit_widget, theme
from .text import Text


@register_kit_widget
class Dialog(ModalView):
    """Modal dialog with scrolling text and fixed buttons. Back or an outside tap cancels it."""

    def __init__(self) -> None:
        super().__init__(size_hint=(0.92, None), background_color=theme.clear)
        self.question_label = Text(font_size="17sp")
        self.no_button = Action(action=self.close_dialog)
        self.yes_button = Action(action=self._confirm_action)
        self._action: Callable[[], object] | None = None
        self._screen = Screen(Page(self.question_label), Row(self.no_button, self.yes_button))
        self.add_widget(self._screen)
        for widget in (self._screen.page.content, self._screen.footer):
            widget.fbind("height", self._update_height)

    def show_question(
        self,
        question: str,
        confirm_label: str,
        on_confirm: Callable[[], object],
        is_destructive: bool,
    ) -> None:
        self.question_label.text = question
        self._action = on_confirm
        self.no_button.text = _("Cancel")
        self.yes_button.text = confirm_label
        self.yes_button.kind = "danger" if is_destructive else "primary"
        self.open(animation=False)
        release_keyboard(self)
        self._update_height()

    def on_touch_down(self, touch: Any) -> bool:
        """Consume the second tap of a double tap, which would dismiss the newly opened dialog."""
        window = self.get_root_window()
        return bool((window and is_double_tap(touch, window)) or super().on_touch_down(touch))

    def close_dialog(self) -> None:
        self.dismiss(animation=False)

    def _confirm_action(self) -> None:
        action = self._action
        self._action = None
        self.close_dialog()
        if action:
            action()

    def _update_height(self, *_args: object) -> None:
        if self.parent:
            required_height = self._screen.page.content.height + self._screen.footer.height + dp(6)
            self.height = min(required_height, 0.9 * self.parent.height)


_get_shared_dialog = cache(Dialog)


def confirm(question: str, yes: str, action: Callable[[], object], danger: bool = True) -> Dialog:
    """Display `question`, and call `action` only if the button labeled `yes` is tapped."""
    dialog = _get_shared_dialog()
    dialog.show_question(question, yes, action, danger)
    return dialog
