"""Text widgets that wrap to their width, size to their content, and never parse markup."""

from typing import Any

from kivy.clock import Clock
from kivy.graphics import Color, Rectangle
from kivy.metrics import dp
from kivy.properties import (
    BooleanProperty,
    ColorProperty,
    NumericProperty,
    OptionProperty,
    StringProperty,
    VariableListProperty,
)
from kivy.uix.layout import Layout
from kivy.uix.widget import Widget

from .fonts import create_core_label
from .icons import Glyph
from .style import register_kit_widget

_LAYOUT_PROPERTIES = (
    "text",
    "font_size",
    "bold",
    "halign",
    "icon",
    "padding",
    "min_height",
    "width",
)
_MIN_FONT_SCALE = 0.7
# A longer word, such as a file name, is split across lines instead of scaled down.
_MAX_UNBROKEN_WORD_LENGTH = 28


def measure_text_width(text: str, font_size: float, is_bold: bool) -> int:
    return create_core_label(text, font_size=font_size, bold=is_bold).get_extents(text)[0]


@register_kit_widget
class Text(Widget):
    """Lightweight label that does not re-render its text when its color or position changes."""

    text = StringProperty()
    icon = StringProperty()
    color = ColorProperty()
    font_size = NumericProperty("16sp")
    bold = BooleanProperty(False)
    halign = OptionProperty("left", options=("left", "center"))
    padding = VariableListProperty([0, 0, 0, 0])
    min_height = NumericProperty(0)
    # Height that the content needs. A Row may assign a larger one.
    required_height = NumericProperty(0)

    def __init__(self, text: str = "", **widget_options: Any) -> None:
        super().__init__(text=text, **{"size_hint_y": None, "height": 0} | widget_options)
        self._label: Any = None
        self._texture_key: tuple[object, ...] = ()
        self._glyph: Glyph | None = None
        with self.canvas:
            self._color_instruction = Color(*self.color)
            self._text_rectangle = Rectangle(size=(0, 0))
        self._fit_trigger = Clock.create_trigger(self.fit_to_content, -1)
        for name in _LAYOUT_PROPERTIES:
            self.fbind(name, self._fit_trigger)
        self.fbind("pos", self._update_positions)
        self.fbind("height", self._update_positions)
        self.fbind("color", self._update_color)
        self._fit_trigger()

    @property
    def is_stale(self) -> bool:
        return bool(self._fit_trigger.is_triggered)

    def fit_to_content(self, *_args: object) -> None:
        """Wrap the text and update the height immediately, instead of before the next frame."""
        self._fit_trigger.cancel()
        left, top, right, bottom = self.padding
        available_width = max(int(self.width - left - right - self._get_reserved_width()), 8)
        texture_key = self.text, self.font_size, self.bold, self.halign, available_width
        if texture_key != self._texture_key:
            self._texture_key = texture_key
            self._update_texture(available_width)
        content_height = self._get_content_height()
        required_height = (
            max(content_height + top + bottom, self.min_height) if content_height else 0
        )
        if required_height != self.required_height:
            self.required_height = required_height
            self.height = required_height
            if isinstance(self.parent, Layout):
                # In a Row, `height` may be unchanged, in which case no event triggers the layout.
                self.parent._trigger_layout()
        self._update_positions()

    def _update_texture(self, available_width: int) -> None:
        text = self.text.strip()
        if self._label:
            # Break the reference cycle between an undrawn texture and its label.
            self._label.texture = None
        if not text:
            self._label = None
            self._text_rectangle.texture = None
            self._text_rectangle.size = (0, 0)
            return
        label = create_core_label(
            text, font_size=self.font_size, bold=self.bold, halign=self.halign
        )
        if "\n" in text or label.get_extents(text)[0] > available_width:
            # Prefer a smaller font size to splitting a word across lines.
            words = [word for word in text.split() if len(word) <= _MAX_UNBROKEN_WORD_LENGTH]
            longest_word_width = label.get_extents(max(words, key=len))[0] if words else 0
            font_scale = (
                max(0.95 * available_width / longest_word_width, _MIN_FONT_SCALE)
                if longest_word_width > available_width
                else 1
            )
            label = create_core_label(
                text,
                font_size=self.font_size * font_scale,
                bold=self.bold,
                halign=self.halign,
                text_size=(available_width, None),
            )
        label.refresh()
        self._label = label
        self._text_rectangle.texture = label.texture
        self._text_rectangle.size = label.texture.size

    def _get_icon_size(self) -> float:
        return round(1.25 * self.font_size) if self.icon else 0

    def _get_reserved_width(self) -> float:
        """Return the width in pixels that is reserved for the icon and unavailable to the text."""
        return self._get_icon_size() + (dp(6) if self.icon and self.text else 0)

    def _get_content_height(self) -> float:
        return max(self._text_rectangle.size[1], self._get_icon_size()) if self._label else 0

    def _update_positions(self, *_args: object) -> None:
        left, top, right, bottom = self.padding
        width, height = self._text_rectangle.size
        # Avoid self.center_y and self.top: Kivy updates their cache only after dispatching a change.
        x = self.x + left
        center_y = self.y + (self.height + bottom - top) / 2
        if self.halign == "center":
            x += (self.width - left - right - width - self._get_reserved_width()) / 2
        # Truncate to integer pixels to avoid blurred text.
        self._text_rectangle.pos = int(x + self._get_reserved_width()), int(center_y - height / 2)
        self._draw_icon(x, center_y - self._get_icon_size() / 2)

    def _draw_icon(self, x: float, y: float) -> None:
        if self._glyph is None:
            if not self.icon:
                return
            self._glyph = Glyph()
            self.canvas.insert(
                self.canvas.indexof(self._color_instruction) + 1, self._glyph.instructions
            )
        self._glyph.draw_icon(
            self.icon if self.required_height else "", int(x), int(y), self._get_icon_size()
        )

    def _update_color(self, _widget: object, color: list[float]) -> None:
        self._color_instruction.rgba = color


@register_kit_widget
class Heading(Text):
    pass


@register_kit_widget
class Note(Text):
    pass


@register_kit_widget
class Alert(Text):
    """Warning text, indicated by an icon as well as a color."""
