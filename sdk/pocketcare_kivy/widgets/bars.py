"""Top app bar and bottom tab bar."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from kivy.metrics import dp
from kivy.properties import BooleanProperty

from .buttons import Action
from .layout import Bar, Pool
from .style import register_kit_widget, theme
from .text import Text


@register_kit_widget
class AppBar(Bar):
    def __init__(self, title: str = "", **widget_options: Any) -> None:
        super().__init__(spacing=0, **widget_options)
        self.back_button = Action(icon="back", size_hint_x=None, width="48dp", kind="primary")
        self.back_button.fill = theme.clear
        self.title = Text(bold=True, font_size="18sp", color=theme.surface, min_height="48dp")
        self.set(title)

    def set(self, title: str, back: Callable[[], object] | None = None) -> None:
        self.title.text = title
        self.back_button.action = back
        self.title.padding = 0 if back else dp(12), dp(2), dp(12), dp(2)
        self.show([self.back_button if back else None, self.title])


@register_kit_widget
class Tab(Action):
    """Tab button that draws its icon above its text."""

    is_current = BooleanProperty(False)

    def _get_icon_size(self) -> float:
        return dp(22)

    def _get_reserved_width(self) -> float:
        return 0

    def _get_content_height(self) -> float:
        return self._text_rectangle.size[1] + self._get_icon_size() + dp(2)

    def _update_positions(self, *_args: object) -> None:
        (width, height) = self._text_rectangle.size
        icon_size = self._get_icon_size()
        center_x = self.x + self.width / 2
        y = self.y + self.height - self.padding[1] - dp(2) - icon_size
        self._text_rectangle.pos = int(center_x - width / 2), int(y - height)
        self._draw_icon(center_x - icon_size / 2, y)


@register_kit_widget
class TabBar(Bar):
    def __init__(self, chosen: Callable[[str], object], **widget_options: Any) -> None:
        super().__init__(padding="3dp", spacing="2dp", **widget_options)
        self._on_select = chosen
        self._tab_pool = Pool(Tab)
        self.tabs: dict[str, Tab] = {}

    def set(self, tabs: Mapping[str, tuple[str, str]], current: str | None = None) -> None:
        """Display `tabs`, a mapping of key to (text, icon), and highlight the key `current`."""
        self.tabs = dict(zip(tabs, self._tab_pool.take(len(tabs)), strict=True))
        for key, tab in self.tabs.items():
            tab.text, tab.icon = tabs[key]
            tab.action = partial(self._on_select, key)
            tab.is_current = key == current
        self.show(self.tabs.values())
