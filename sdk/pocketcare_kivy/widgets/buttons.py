"""Button widgets. A swipe that starts or ends on a button does not activate it."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from math import hypot
from typing import Any

from kivy.graphics import Color, Rectangle
from kivy.metrics import dp
from kivy.properties import BooleanProperty, ColorProperty, OptionProperty, StringProperty
from kivy.uix.behaviors.button import ButtonBehavior
from kivy.uix.widget import Widget

from .fonts import create_core_label
from .icons import Glyph
from .layout import Column, Pool, Row
from .style import register_kit_widget, theme
from .text import Text, measure_text_width

_SWIPE_THRESHOLD_DP = 16
# Kivy's default double-tap time and distance are too small for touch input.
_DOUBLE_TAP_SECONDS = 0.6
_DOUBLE_TAP_DP = 40


class _LastTap:
    """Time and position of the last tap that activated any button."""

    time = 0.0
    x = 0.0
    y = 0.0


def is_double_tap(touch: Any, window: Any) -> bool:
    """Return whether `touch` is the second tap of a double tap.

    Such a tap must not activate a widget that the first tap displayed.
    """
    distance = hypot(
        (touch.osx - _LastTap.x) * window.width, (touch.osy - _LastTap.y) * window.height
    )
    is_within_interval = abs(touch.time_start - _LastTap.time) < _DOUBLE_TAP_SECONDS
    return bool(is_within_interval and distance < dp(_DOUBLE_TAP_DP))


@register_kit_widget
class Action(ButtonBehavior, Text):
    """Button that calls `action` when tapped. With `icon` and no `text`, it is an icon button."""

    kind = OptionProperty("plain", options=("plain", "primary", "danger", "quiet"))
    fill = ColorProperty()
    # Set to False for a button that accepts repeated taps.
    ignores_double_tap = BooleanProperty(True)

    def __init__(
        self, text: str = "", action: Callable[[], object] | None = None, **widget_options: Any
    ) -> None:
        super().__init__(text=text, **widget_options)
        self.action = action

    def on_release(self) -> None:
        if self.action and self._is_valid_tap():
            self.action()
            # Record the time after the action: a queued tap is timestamped when it is read.
            if touch := self.last_touch:
                _LastTap.time = time.time()
                _LastTap.x = touch.osx
                _LastTap.y = touch.osy

    def _is_valid_tap(self) -> bool:
        """Return whether `last_touch` was neither a swipe nor an ignored double tap.

        A ScrollView forwards a swipe to its child if the swipe starts slowly or cannot scroll the
        view.
        """
        touch = self.last_touch
        window = self.get_root_window()
        if touch is None or window is None:
            return True
        distance = hypot(
            (touch.sx - touch.osx) * window.width, (touch.sy - touch.osy) * window.height
        )
        is_repeat = self.ignores_double_tap and is_double_tap(touch, window)
        return distance < dp(_SWIPE_THRESHOLD_DP) and not is_repeat

    def _get_content_height(self) -> float:
        return max(super()._get_content_height(), self._get_icon_size())


@register_kit_widget
class Item(Action):
    """List row with a secondary `detail` line and a trailing `arrow` icon."""

    detail = StringProperty()
    arrow = StringProperty("next")

    def __init__(
        self, text: str = "", action: Callable[[], object] | None = None, **widget_options: Any
    ) -> None:
        super().__init__(text, action, **widget_options)
        self._arrow_glyph = Glyph()
        self._detail_label: Any = None
        with self.canvas:
            Color(*theme.muted)
            self._detail_rectangle = Rectangle(size=(0, 0))
        self.canvas.add(self._arrow_glyph.instructions)
        self.fbind("detail", self._invalidate_texture)
        self.fbind("arrow", self._fit_trigger)

    def _invalidate_texture(self, *_args: object) -> None:
        self._texture_key = ()
        self._fit_trigger()

    def _update_texture(self, available_width: int) -> None:
        super()._update_texture(available_width)
        self._detail_rectangle.size = 0, 0
        if self.detail.strip():
            label = create_core_label(
                self.detail, font_size=0.875 * self.font_size, text_size=(available_width, None)
            )
            label.refresh()
            self._detail_label = label
            self._detail_rectangle.texture = label.texture
            self._detail_rectangle.size = label.texture.size

    def _get_reserved_width(self) -> float:
        return self._get_indent() + dp(24)

    def _get_indent(self) -> float:
        return self._get_icon_size() + (dp(12) if self.icon else 0)

    def _get_content_height(self) -> float:
        return max(
            self._text_rectangle.size[1] + self._detail_rectangle.size[1], self._get_icon_size()
        )

    def _update_positions(self, *_args: object) -> None:
        left = self.x + self.padding[0]
        detail_height = self._detail_rectangle.size[1]
        x = int(left + self._get_indent())
        center_y = self.y + self.height / 2
        y = int(center_y - (self._text_rectangle.size[1] + detail_height) / 2)
        self._detail_rectangle.pos = (x, y)
        self._text_rectangle.pos = (x, y + detail_height)
        self._draw_icon(left, center_y - self._get_icon_size() / 2)
        self._arrow_glyph.draw_icon(
            self.arrow, int(self.x + self.width - dp(30)), int(center_y - dp(10)), dp(20)
        )


@register_kit_widget
class Choice(Column):
    """Single-selection button group. The selection is indicated by both icon and color."""

    def __init__(
        self,
        labels: Mapping[str, str] | None = None,
        value: str | None = None,
        changed: Callable[[Any], object] | None = None,
        clearable: bool = False,
        **widget_options: Any,
    ) -> None:
        """Create a button per entry of `labels`. If `clearable`, a second tap clears the value."""
        super().__init__(**widget_options)
        self.changed = changed
        self.clearable = clearable
        self._button_pool = Pool(Action)
        self._row = Row()
        self.fbind("width", self._arrange_buttons)
        self.set(labels or {}, value)

    def set(self, labels: Mapping[str, str], value: str | None = None) -> None:
        self.buttons = dict(zip(labels, self._button_pool.take(len(labels)), strict=True))
        for key, button in self.buttons.items():
            button.text = labels[key]
            button.action = partial(self._on_button_tapped, key)
        self._set_selection(value)
        self._arrange_buttons()

    def _arrange_buttons(self, *_args: object) -> None:
        """Lay out the buttons in one row if every label and check mark fits, or else in a column."""
        buttons = list(self.buttons.values())
        available_width = (self.width + self.spacing) / max(len(buttons), 1) - self.spacing - dp(22)
        fits_in_row = all(
            measure_text_width(button.text, button.font_size, True) + 1.25 * button.font_size + 1
            < available_width
            for button in buttons
        )
        if fits_in_row:
            self._row.show(buttons)
        self.show([self._row] if fits_in_row else buttons)

    def _on_button_tapped(self, key: str) -> None:
        self._set_selection(None if self.clearable and key == self.value else key)
        if self.changed:
            self.changed(self.value)

    def _set_selection(self, selected_value: str | None) -> None:
        self.value = selected_value
        for key, button in self.buttons.items():
            button.kind, button.icon = (
                ("primary", "tick") if key == selected_value else ("plain", "")
            )


@register_kit_widget
class Fold(Column):
    """Collapsible section. `opened` is called before `body` is shown, to populate it lazily."""

    title = StringProperty()
    is_open = BooleanProperty(False)

    def __init__(
        self,
        title: str = "",
        *children: Widget,
        opened: Callable[[], object] | None = None,
        **widget_options: Any,
    ) -> None:
        super().__init__(title=title, **widget_options)
        self.header = Item(title, self._toggle_body, arrow="down")
        self.body = Column(*children)
        self._on_expand = opened
        self.fbind("title", self.header.setter("text"))
        self.fbind("is_open", self._update_children)
        self._update_children()

    def _toggle_body(self) -> None:
        self.is_open = not self.is_open

    def _update_children(self, *_args: object) -> None:
        if self.is_open and self._on_expand:
            self._on_expand()
        self.header.arrow = "up" if self.is_open else "down"
        self.show([self.header, self.body if self.is_open else None])
