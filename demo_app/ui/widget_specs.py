"""Describe a screen as a list of widget specifications, and render it with pooled widgets."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from kivy.uix.widget import Widget

from pocketcare_kivy import Action, Alert, Card, Heading, Item, Note, Page, Row, Screen, Text

Callback = Callable[[], object]


class WidgetSpec(NamedTuple):
    """Declarative description of one widget.

    All specifications of one `widget_class` set the same properties, so that a reused widget has no
    stale value.
    """

    widget_class: type[Widget]
    properties: dict[str, Any]
    children: WidgetSpecs | None = None


# A Widget is displayed as is, and None is skipped.
WidgetSpecs = Iterable[WidgetSpec | Widget | None]


def make_text(text: str, bold: bool = False, icon: str = "") -> WidgetSpec:
    return WidgetSpec(Text, {"text": text, "bold": bold, "icon": icon})


def make_heading(text: str) -> WidgetSpec:
    return WidgetSpec(Heading, {"text": text})


def make_note(text: str) -> WidgetSpec:
    return WidgetSpec(Note, {"text": text})


def make_alert(text: str) -> WidgetSpec:
    return WidgetSpec(Alert, {"text": text})


def make_item(text: str, action: Callback, detail: str = "", icon: str = "") -> WidgetSpec:
    return WidgetSpec(Item, {"text": text, "action": action, "detail": detail, "icon": icon})


def make_button(
    text: str, action: Callback, button_style: str = "plain", icon: str = ""
) -> WidgetSpec:
    return WidgetSpec(Action, {"text": text, "action": action, "kind": button_style, "icon": icon})


def make_card(*children: WidgetSpec | Widget | None) -> WidgetSpec:
    return WidgetSpec(Card, {}, children)


class Sheet(Screen):
    """Screen that reuses its widgets, since allocation and garbage collection dominate its cost."""

    def __init__(self) -> None:
        super().__init__(Page(), Row())
        self._widget_pool: dict[type[Widget], list[Widget]] = defaultdict(list)

    def render_specs(self, widget_specs: WidgetSpecs, footer_specs: WidgetSpecs = ()) -> None:
        free_widgets = {
            widget_class: iter(list(widgets)) for widget_class, widgets in self._widget_pool.items()
        }
        self.page.content.show(self._render_widgets(widget_specs, free_widgets))
        self.footer.show(self._render_widgets(footer_specs, free_widgets))

    def _render_widgets(
        self, widget_specs: WidgetSpecs, free_widgets: dict[type[Widget], Iterator[Widget]]
    ) -> list[Widget]:
        return [
            self._render_widget(widget_spec, free_widgets)
            if isinstance(widget_spec, WidgetSpec)
            else widget_spec
            for widget_spec in widget_specs
            if widget_spec is not None
        ]

    def _render_widget(
        self, widget_spec: WidgetSpec, free_widgets: dict[type[Widget], Iterator[Widget]]
    ) -> Widget:
        widget = next(free_widgets.get(widget_spec.widget_class, iter(())), None)
        if widget is None:
            self._widget_pool[widget_spec.widget_class].append(widget := widget_spec.widget_class())
        for name, value in widget_spec.properties.items():
            setattr(widget, name, value)
        if widget_spec.children is not None:
            widget.show(self._render_widgets(widget_spec.children, free_widgets))
        return widget
