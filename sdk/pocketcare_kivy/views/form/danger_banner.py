"""Banner that displays danger signs above a possibly incomplete form."""

from collections.abc import Callable

from kivy.metrics import dp

from ...i18n import _
from ...widgets.buttons import Action
from ...widgets.layout import Bar, Column, Row
from ...widgets.pages import Page
from ...widgets.style import register_kit_widget, theme
from ...widgets.text import Text

_MAX_HEIGHT_DP = 150


@register_kit_widget
class DangerBanner(Bar):
    """Fixed banner that displays one danger sign, with a button that cycles through the rest."""

    def __init__(self, on_finish: Callable[[], object]) -> None:
        super().__init__(fill=theme.danger, padding=(0, "2dp", 0, "4dp"))
        self.sign_label = Text(icon="danger", bold=True, color=theme.surface, font_size="15sp")
        self.more_button = Action(
            action=self._show_next_sign, font_size="15sp", ignores_double_tap=False
        )
        self.finish_button = Action(action=on_finish, font_size="15sp")
        for button in (self.more_button, self.finish_button):
            button.color = theme.danger
            button.fill = theme.surface
        self._danger_signs: tuple[str, ...] = ()
        self._buttons = Row(padding=("8dp", 0))
        # A sign scrolls only if it exceeds _MAX_HEIGHT_DP, which leaves space for the questions.
        self._page = Page(self.sign_label, size_hint_y=None, bar_color=theme.surface)
        self._page.content.padding = "8dp", "2dp"
        self._page.content.fbind("height", self._update_height)
        column = Column(self._page, self._buttons, spacing="2dp")
        column.fbind("height", self._trigger_layout)
        self.show([column])

    def set_signs(self, danger_signs: tuple[str, ...]) -> None:
        """Display `danger_signs[0]` and the number of remaining signs."""
        self._danger_signs = danger_signs
        self.sign_label.text = danger_signs[0]
        hidden_count = len(danger_signs) - 1
        self.more_button.text = _("{count} more", count=hidden_count)
        self.finish_button.text = _("Finish now")
        self._buttons.show([self.more_button if hidden_count else None, self.finish_button])
        self._page.scroll_to_top()

    def _show_next_sign(self) -> None:
        self.set_signs((*self._danger_signs[1:], self._danger_signs[0]))

    def _update_height(self, _content: object, height: float) -> None:
        self._page.height = min(height, dp(_MAX_HEIGHT_DP))
