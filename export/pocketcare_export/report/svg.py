"""An SVG canvas with linear axes. Lengths are in points, from the top left corner."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from unicodedata import east_asian_width
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from pocketcare.utils import sanitize_text

FONT_SIZE = 9
LINE_HEIGHT = 11
AXIS_COLOR = "#333"
# The space that a horizontal axis needs for its ticks and its label.
X_AXIS_HEIGHT = 32
TICK_LENGTH = 3.5
# XML forbids these as well as control characters.
_INVALID_CHARACTERS = re.compile(r"[\ud800-\udfff\ufffe\uffff]")


class Scale(NamedTuple):
    """A linear map from the values `low` and `high` to the coordinates `start` and `end`."""

    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        return self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start)

    @property
    def center(self) -> float:
        return (self.start + self.end) / 2


def compute_limits(values: Iterable[float], margin_fraction: float = 0.05) -> tuple[float, float]:
    """Return a non-empty range around the finite `values`, with a margin at each end."""
    finite_values = [float(value) for value in values if math.isfinite(value)]
    low = min(finite_values, default=0)
    high = max(finite_values, default=0)
    is_constant = math.isclose(low, high, abs_tol=1e-12)
    margin = 0.05 * max(abs(low), 1) if is_constant else margin_fraction * (high - low)
    return low - margin, high + margin


def select_ticks(low: float, high: float, max_interval_count: int = 7) -> dict[float, str]:
    """Map round values from `low` to `high` to their labels."""
    min_step = (high - low) / max_interval_count
    exponent = math.floor(math.log10(min_step))
    step = next(
        step for factor in (1, 2, 5, 10, 20) if (step := factor * 10.0**exponent) >= min_step
    )
    decimal_count = max(0, -math.floor(math.log10(step) + 1e-9))
    values = (index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1))
    return {value: f"{value:.{decimal_count}f}" for value in values}


def estimate_text_width(texts: Iterable[str]) -> float:
    """Return about the width of the longest of `texts`. The browser chooses the font."""
    return FONT_SIZE * max((sum(map(_estimate_em_width, text)) for text in texts), default=0)


def _estimate_em_width(character: str) -> float:
    if character in "mwMW%@" or east_asian_width(character) in "WF":
        return 1
    if character in " .,:;'()-fijlrt":
        return 0.38
    return 0.75 if character.isupper() else 0.64


def format_path(points: Iterable[Sequence[float]]) -> str:
    """Return the path data of a line through `points`, with a gap at each non-finite point."""
    commands = []
    is_connected = False
    for x, y in points:
        if is_finite := math.isfinite(x + y):
            commands.append(f"{'L' if is_connected else 'M'}{x:.2f} {y:.2f}")
        is_connected = is_finite
    return "".join(commands)


class Canvas:
    def __init__(self, width: float, height: float) -> None:
        self._root = Element(
            "svg",
            {
                "xmlns": "http://www.w3.org/2000/svg",
                "width": f"{width:g}pt",
                "height": f"{height:g}pt",
                "viewBox": f"0 0 {width:g} {height:g}",
                "font-family": "sans-serif",
                "font-size": str(FONT_SIZE),
            },
        )
        self.draw_rectangle(0, 0, width, height, "#fff")

    def serialize(self) -> bytes:
        return tostring(self._root, "utf-8")

    def _add_element(self, tag: str, **attributes: str | float) -> Element:
        """Append a `tag` element. Each underscore in a name of `attributes` becomes a hyphen."""
        formatted_attributes = {
            name.replace("_", "-"): value if isinstance(value, str) else f"{value:.5g}"
            for name, value in attributes.items()
        }
        return SubElement(self._root, tag, formatted_attributes)

    def draw_path(self, path_data: str, **style: str | float) -> None:
        self._add_element("path", d=path_data, **{"fill": "none"} | style)

    def draw_rectangle(self, x: float, y: float, width: float, height: float, color: str) -> None:
        self._add_element("rect", x=x, y=y, width=width, height=height, fill=color)

    def draw_axis_line(self, *points: tuple[float, float]) -> None:
        self.draw_path(format_path(points), stroke=AXIS_COLOR, stroke_width=0.8)

    def draw_text(
        self, text: str, x: float, y: float, anchor: str = "middle", angle: float = 0
    ) -> None:
        """Draw `text` with its `anchor` at `x` and its center at `y`, rotated by `angle` degrees."""
        transform = f"translate({x:.1f} {y:.1f}) rotate({angle:g})"
        element = self._add_element(
            "text", transform=transform, y=0.35 * FONT_SIZE, text_anchor=anchor
        )
        element.text = _INVALID_CHARACTERS.sub(" ", sanitize_text(text))

    def draw_x_axis(self, scale: Scale, y: float, label: str) -> None:
        """Draw the axis of `scale` at `y`, with as many ticks as fit."""
        self.draw_axis_line((scale.start, y), (scale.end, y))
        tick_spacing = estimate_text_width(select_ticks(scale.low, scale.high).values()) + 10
        interval_count = int(np.clip((scale.end - scale.start) / tick_spacing, 2, 7))
        for value, tick_label in select_ticks(scale.low, scale.high, interval_count).items():
            self.draw_axis_line((scale(value), y), (scale(value), y + TICK_LENGTH))
            self.draw_text(tick_label, scale(value), y + LINE_HEIGHT)
        # Shift a long label left, so that it ends inside the canvas.
        label_x = min(scale.center, scale.end - estimate_text_width([label]) / 2)
        self.draw_text(label, max(label_x, scale.end / 2), y + 2.2 * LINE_HEIGHT)

    def draw_y_axis(self, scale: Scale, x: float, ticks: Iterable[tuple[float, str]]) -> None:
        """Draw the axis of `scale` at `x`. Each of `ticks` is a value and its label."""
        self.draw_axis_line((x, scale.start), (x, scale.end))
        for value, tick_label in ticks:
            self.draw_axis_line((x - TICK_LENGTH, scale(value)), (x, scale(value)))
            self.draw_text(tick_label, x - 2 * TICK_LENGTH, scale(value), "end")
