"""Layout containers that are repopulated with reused widgets."""

from collections.abc import Callable, Iterable
from typing import Any

from kivy.properties import ColorProperty, NumericProperty, VariableListProperty
from kivy.uix.boxlayout import BoxLayout
from kivy.uix.layout import Layout
from kivy.uix.widget import Widget

from .style import register_kit_widget
from .text import Text


class Pool[T]:
    """Object pool for one widget type, which avoids garbage collection pauses between screens."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._factory = make
        self._widgets = list[T]()

    def take(self, count: int) -> list[T]:
        self._widgets += [self._factory() for _ in range(count - len(self._widgets))]
        return self._widgets[:count]


def set_children(parent: Widget, children: Iterable[Widget | None]) -> None:
    """Replace `parent`'s children with `children`, leaving their common prefix attached."""
    new_children = [child for child in children if child is not None]
    old_children = parent.children[::-1]
    prefix_length = 0
    while (
        prefix_length < min(len(new_children), len(old_children))
        and new_children[prefix_length] is old_children[prefix_length]
    ):
        prefix_length += 1
    for child in old_children[prefix_length:]:
        parent.remove_widget(child)
    for child in new_children[prefix_length:]:
        if child.parent:
            child.parent.remove_widget(child)
        parent.add_widget(child)


@register_kit_widget
class Stack(Layout):
    """Vertical layout sized to its children. A zero-height child adds no spacing."""

    padding = VariableListProperty([0, 0, 0, 0])
    spacing = NumericProperty(0)

    def __init__(self, **widget_options: Any) -> None:
        super().__init__(**{"size_hint_y": None, "height": 0} | widget_options)
        for name in ("children", "pos", "width", "padding", "spacing"):
            self.fbind(name, self._trigger_layout)

    def fit_to_content(self) -> None:
        """Size all descendants in one pass; event-driven nested layouts would need several."""
        left, top, right, bottom = self.padding
        for child in self.children:
            if child.size_hint_x is not None:
                child.width = self.width - left - right
            _fit_widget(child)
        heights = [child.height for child in self.children if child.height]
        content_height = sum(heights) + self.spacing * (len(heights) - 1)
        self.height = content_height + top + bottom if heights else 0

    def do_layout(self, *_args: object) -> None:
        self.fit_to_content()
        x = self.x + self.padding[0]
        y = self.y + self.padding[3]
        for child in self.children:
            child.pos = x, y
            if child.height:
                y += child.height + self.spacing
        self._trigger_layout.cancel()


@register_kit_widget
class Column(Stack):
    """Stack whose children are set by the caller, through `show`."""

    def __init__(self, *children: Widget | None, **widget_options: Any) -> None:
        super().__init__(**widget_options)
        if children:
            self.show(children)

    def show(self, children: Iterable[Widget | None]) -> None:
        set_children(self, children)


@register_kit_widget
class Card(Column):
    fill = ColorProperty()
    edge = ColorProperty()


@register_kit_widget
class Row(BoxLayout):
    """Horizontal layout that stretches text and buttons to the height of the tallest child."""

    def __init__(self, *children: Widget | None, **widget_options: Any) -> None:
        super().__init__(**{"size_hint_y": None, "height": 0} | widget_options)
        if children:
            self.show(children)

    def show(self, children: Iterable[Widget | None]) -> None:
        set_children(self, children)

    def fit_to_content(self) -> None:
        if self._trigger_layout.is_triggered or any(map(_is_widget_stale, self.children)):
            self.do_layout()

    def do_layout(self, *_args: object) -> None:
        super().do_layout()
        for child in self.children:
            _fit_widget(child)
        max_height = max(
            (getattr(child, "required_height", child.height) for child in self.children), default=0
        )
        for child in self.children:
            if isinstance(child, Text):
                child.height = max_height
            child.y = self.y + self.padding[3] + (max_height - child.height) / 2
        self.height = max_height + self.padding[1] + self.padding[3] if max_height else 0
        self._trigger_layout.cancel()


@register_kit_widget
class Bar(Row):
    """Row with the background color `fill`."""

    fill = ColorProperty()


@register_kit_widget
class Switcher(BoxLayout):
    """Container that displays one reusable widget at a time."""

    def __init__(self, initial_widget: Widget | None = None, **widget_options: Any) -> None:
        super().__init__(**widget_options)
        self.current: Any = None
        self.show(initial_widget)

    def show(self, widget: Widget | None) -> None:
        if widget is not self.current:
            release_keyboard(self)
        self.current = widget
        set_children(self, [widget])


def release_keyboard(widget: Widget) -> None:
    """Release the keyboard of `widget`'s window, so that no hidden input receives key events."""
    if window := widget.get_root_window():
        window.release_all_keyboards()


def _is_widget_stale(widget: Widget) -> bool:
    return isinstance(widget, Text) and widget.is_stale


def _fit_widget(widget: Widget) -> None:
    if _is_widget_stale(widget) or isinstance(widget, Stack | Row):
        widget.fit_to_content()
