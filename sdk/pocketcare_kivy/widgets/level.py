"""Triage level card. Each level has a distinct label and icon as well as a color."""

from typing import Any

from kivy.properties import ColorProperty, OptionProperty

from ..i18n import _
from .layout import Card
from .style import register_kit_widget
from .text import Text

LEVEL_ICONS = {"danger": "danger", "high": "warning", "unsure": "question", "low": "done"}


def level_name(level: str) -> str:
    names = {
        "danger": _("Danger sign"),
        "high": _("High risk"),
        "unsure": _("Unsure"),
        "low": _("Low risk"),
    }
    return names[level]


@register_kit_widget
class Level(Card):
    level = OptionProperty("unsure", options=tuple(LEVEL_ICONS))
    ink = ColorProperty()

    def __init__(self, **widget_options: Any) -> None:
        super().__init__(spacing="4dp", **widget_options)
        self.title = Text(bold=True, font_size="22sp")
        self.step = Text(bold=True)
        self.show([self.title, self.step])
        self.fbind("ink", self._update_text_color)
        self._update_text_color()

    def set(self, level: str, step: str = "") -> None:
        self.level = level
        self.step.text = step
        self.title.text = level_name(level)
        self.title.icon = LEVEL_ICONS[level]

    def _update_text_color(self, *_args: object) -> None:
        self.title.color = self.step.color = self.ink
