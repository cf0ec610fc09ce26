"""Charts: risk icon array, feature contribution bar and survival curve."""

from kivy.clock import Clock
from kivy.graphics import Color, Ellipse, Line, Rectangle
from kivy.metrics import dp
from kivy.properties import NumericProperty, ObjectProperty
from kivy.uix.widget import Widget

from ...widgets.style import register_kit_widget, theme


@register_kit_widget
class Chart(Widget):
    """Base widget, redrawn at most once per frame when its geometry or `data_property` changes."""

    def __init__(self, height_dp: float, data_property: str) -> None:
        super().__init__(size_hint_y=None, height=dp(height_dp))
        self._redraw_trigger = Clock.create_trigger(self._on_redraw_triggered, -1)
        for name in ("pos", "size", data_property):
            self.fbind(name, self._redraw_trigger)

    def _on_redraw_triggered(self, _elapsed_seconds: float) -> None:
        self.draw_chart()

    def draw_chart(self) -> None:
        raise NotImplementedError


@register_kit_widget
class IconArray(Chart):
    """Icon array of 100 dots: `event_count` large ones for the outcome, and the rest small."""

    event_count = NumericProperty(0)

    def __init__(self) -> None:
        super().__init__(76, "event_count")
        self._non_event_color = Color(*theme.muted)
        self.canvas.add(Color(*theme.warning))
        with self.canvas:
            self._dots = [Ellipse(segments=12) for _person in range(100)]

    def draw_chart(self) -> None:
        if self.canvas.indexof(self._non_event_color) >= 0:
            self.canvas.remove(self._non_event_color)
        if self.event_count < 100:
            # Subtract 1 to skip the BindTexture instruction that precedes each ellipse.
            self.canvas.insert(
                self.canvas.indexof(self._dots[self.event_count]) - 1, self._non_event_color
            )
        x = self.x
        top = self.top
        cell_size = min(self.width / 20, self.height / 5)
        for index, dot in enumerate(self._dots):
            diameter = cell_size * (0.86 if index < self.event_count else 0.36)
            column, row = divmod(index, 5)
            dot.pos = (
                x + (column + 0.5) * cell_size - diameter / 2,
                top - (row + 0.5) * cell_size - diameter / 2,
            )
            dot.size = diameter, diameter


@register_kit_widget
class ContributionBar(Chart):
    """Diverging bar for `contribution` in [-1, 1]. It extends right if the risk is increased."""

    contribution = NumericProperty(0)

    def __init__(self) -> None:
        super().__init__(14, "contribution")
        with self.canvas:
            self._bar_color = Color()
            self._bar = Rectangle(size=(0, 0))
            Color(*theme.muted)
            self._center_line = Rectangle(size=(0, 0))

    def draw_chart(self) -> None:
        length = self.contribution * self.width / 2
        self._bar_color.rgba = theme.warning if length > 0 else theme.primary
        self._bar.pos = self.center_x + min(length, 0), self.y + dp(3)
        self._bar.size = abs(length), self.height - dp(6)
        self._center_line.pos = (self.center_x, self.y)
        self._center_line.size = (dp(1), self.height)


@register_kit_widget
class SurvivalChart(Chart):
    """Survival curve on a probability axis from 0 to 1, with a dashed line at 0.5."""

    survival = ObjectProperty(None)

    def __init__(self) -> None:
        super().__init__(120, "survival")
        with self.canvas:
            Color(*theme.muted)
            self._axes = Line()
            self._median_line = Line(dash_length=4, dash_offset=4)
            Color(*theme.primary)
            self._curve = Line(width=dp(1.5))

    def draw_chart(self) -> None:
        self._axes.points = self.x, self.top, self.x, self.y, self.right, self.y
        self._median_line.points = self.x, self.center_y, self.right, self.center_y
        if self.survival:
            times = (0, *self.survival.times)
            values = (1, *self.survival.values)
            self._curve.points = [
                (self.x + self.width * time / times[-1], self.y + self.height * value)
                for time, value in zip(times, values, strict=True)
            ]
