"""Scrollable page, and a screen layout with a fixed header and footer."""

from typing import Any

from kivy.clock import Clock
from kivy.effects.scroll import ScrollEffect
from kivy.metrics import dp
from kivy.uix.boxlayout import BoxLayout
from kivy.uix.scrollview import ScrollView
from kivy.uix.widget import Widget

from .layout import Column, Row
from .style import register_kit_widget

# A touch held on a button for up to this long can still start a scroll.
_SCROLL_TIMEOUT_MS = 700


@register_kit_widget
class Page(ScrollView):
    """Scroll view that keeps its offset when its content grows, and culls off-screen children."""

    def __init__(self, *children: Widget | None, **widget_options: Any) -> None:
        defaults = {"do_scroll_x": False, "always_overscroll": False, "effect_cls": ScrollEffect}
        super().__init__(scroll_timeout=_SCROLL_TIMEOUT_MS, **defaults | widget_options)
        self.content = Column(*children, padding="12dp", spacing="12dp")
        self.add_widget(self.content)
        self._max_scroll_offset = 0.0
        self._cull_trigger = Clock.create_trigger(self._cull_children, -1)
        for widget in (self, self.content):
            widget.fbind("height", self._preserve_scroll_offset)
        self.fbind("scroll_y", self._cull_trigger)
        self.content.fbind("children", self._bind_child_positions)
        self._bind_child_positions()

    def scroll_to_top(self) -> None:
        self._set_scroll_offset(0)

    def scroll_into_view(self, widget: Widget) -> None:
        """Scroll the minimum distance that makes `widget` visible, after this frame's layout."""

        def apply_scroll(_elapsed_seconds: float) -> None:
            max_offset = self.content.top - widget.top - dp(12)
            min_offset = self.content.top - widget.y + dp(12) - self.height
            self._set_scroll_offset(min(max(self._get_scroll_offset(), min_offset), max_offset))

        Clock.schedule_once(apply_scroll)

    def update_from_scroll(self, *args: object) -> None:
        super().update_from_scroll(*args)
        # Round to integer pixels to avoid blurred text.
        self.g_translate.xy = tuple(map(round, self.g_translate.xy))
        # Keep the scroll bar visible to indicate more content. Fading it costs 30 redraws.
        self._bind_inactive_bar_color_ev.cancel()
        self.funbind("bar_color", self._change_bar_color)

    def _get_scroll_offset(self) -> float:
        return (1 - self.scroll_y) * self._max_scroll_offset

    def _set_scroll_offset(self, offset: float) -> None:
        self.effect_y.velocity = 0
        self.scroll_y = (
            1 - min(max(offset / self._max_scroll_offset, 0), 1) if self._max_scroll_offset else 1
        )

    def _preserve_scroll_offset(self, *_args: object) -> None:
        offset = self._get_scroll_offset()
        self._max_scroll_offset = max(self.content.height - self.height, 0)
        self._set_scroll_offset(offset)
        self._cull_trigger()

    def _bind_child_positions(self, *_args: object) -> None:
        for child in self.content.children:
            child.funbind("y", self._cull_trigger)
            child.fbind("y", self._cull_trigger)
        self._cull_trigger()

    def _cull_children(self, _elapsed_seconds: float) -> None:
        """Remove off-screen children from the canvas.

        Text is rasterized on first draw, which dominates a page's rendering cost.
        """
        top = self.content.top - self._get_scroll_offset()
        canvas = self.content.canvas
        for child in self.content.children:
            is_visible = child.y < top and child.top > top - self.height
            if is_visible != (canvas.indexof(child.canvas) >= 0):
                (canvas.add if is_visible else canvas.remove)(child.canvas)


@register_kit_widget
class Screen(BoxLayout):
    """Layout with a scrolling `page` between a fixed `header` and `footer`."""

    def __init__(
        self,
        page: Page | None = None,
        footer: Row | None = None,
        header: Widget | None = None,
        **widget_options: Any,
    ) -> None:
        super().__init__(orientation="vertical", **widget_options)
        self.page = page or Page()
        self.footer = footer or Row()
        self.footer.padding = "12dp", "6dp"
        for widget in (header, self.page, self.footer):
            if widget is not None:
                self.add_widget(widget)
