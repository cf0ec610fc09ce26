"""Single-line text input widget."""

from typing import Any

from kivy.core.window import Window
from kivy.properties import BooleanProperty
from kivy.uix.textinput import TextInput

from .fonts import create_core_label, needs_custom_font
from .style import register_kit_widget

# Android's numeric keyboard lacks a decimal separator and minus sign; "tel" has both.
_INPUT_TYPES = {"text": "text", "digits": "number", "decimal": "tel"}
_MAX_TEXT_LENGTH = 200

# Pan the window, so that the soft keyboard does not cover the focused input.
Window.softinput_mode = Window.softinput_mode or "below_target"


@register_kit_widget
class Entry(TextInput):
    is_wrong = BooleanProperty(False)

    def __init__(self, keyboard: str = "text", **widget_options: Any) -> None:
        # Disable suggestions: a predictive keyboard would store patients' names.
        defaults = {"multiline": False, "write_tab": False, "keyboard_suggestions": False}
        super().__init__(**defaults | widget_options)
        self.set_keyboard_type(keyboard)

    def set_keyboard_type(self, keyboard_type: str) -> None:
        self.input_type = _INPUT_TYPES[keyboard_type]

    def reset_text(self, text: str = "") -> None:
        """Set `text` and clear the undo history, so that the previous value cannot be restored."""
        self.text = text
        self.cancel_selection()
        self.reset_undo()

    def insert_text(self, substring: str, from_undo: bool = False) -> None:
        super().insert_text(substring[: max(_MAX_TEXT_LENGTH - len(self.text), 0)], from_undo)

    # TextInput supports one font and no script shaping, so these overrides handle custom fonts.

    def _create_line_label(self, text: str, hint: bool = False) -> Any:
        if not text or not needs_custom_font(text) or (self.password and not hint):
            return super()._create_line_label(text, hint)
        self._get_line_options()  # TextInput relies on this call's side effects.
        label = create_core_label(text, font_size=self.font_size)
        label.refresh()
        label.texture.bind()  # Render the texture now, while `label` is still referenced.
        return label.texture

    def _get_text_width(self, text: str, tab_width: int, _label_cached: Any) -> int:
        if self.password or not needs_custom_font(text):
            return super()._get_text_width(text, tab_width, _label_cached)
        return create_core_label(text, font_size=self.font_size).get_extents(text)[0]
