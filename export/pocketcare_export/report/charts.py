"""Render charts as SVG images for the HTML report."""

import base64
import math
import textwrap
from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np

from pocketcare.utils import sanitize_text

from .content import Bars, Chart, Lines, Map
from .svg import (
    LINE_HEIGHT,
    TICK_LENGTH,
    X_AXIS_HEIGHT,
    Canvas,
    Scale,
    compute_limits,
    estimate_text_width,
    format_path,
    select_ticks,
)

_WIDTH = 317
_HEIGHT = 216
_PADDING = 6
_RIGHT_EDGE = _WIDTH - 2 * _PADDING
_BAR_SPACING = 16
_BAR_HEIGHT = 11
_LEGEND_LINE_LENGTH = 18
_COLOR_BAR_WIDTH = 8
_COLOR_BAR_STEP_COUNT = 32
_MAX_MARKED_POINTS = 21
# Colorblind-safe palette. Markers and dash patterns distinguish series in print.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")
# Path data relative to a point: circle, square, upward triangle, diamond and downward triangle.
_MARKERS = (
    "m-2.2 0a2.2 2.2 0 0 0 4.4 0a2.2 2.2 0 0 0-4.4 0z",
    "m-2-2h4v4h-4z",
    "m0-2.6l2.6 4.8h-5.2z",
    "m0-2.8l2.8 2.8l-2.8 2.8l-2.8-2.8z",
    "m0 2.6l2.6-4.8h-5.2z",
)
_SERIES_DASHES = ("none", "5 2", "9 2 1.5 2")
_GUIDE_DASHES = ("1 2", "6 3")
# Evenly spaced RGB stops.
_SEQUENTIAL_STOPS = ((68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37))
_DIVERGING_STOPS = ((127, 59, 8), (238, 157, 60), (247, 247, 247), (152, 141, 190), (45, 0, 75))
_MISSING_COLOR = "#ddd"


class _LineStyle(NamedTuple):
    """A `width` of 0 draws no line, and an empty `marker` no markers."""

    color: str
    width: float
    dashes: str
    marker: str


def render_data_url(chart: Chart) -> str:
    """Render `chart` as an SVG data URL. In an <img>, an SVG cannot run scripts or make requests."""
    match chart:
        case Lines():
            canvas = _draw_line_chart(chart)
        case Bars():
            canvas = _draw_bar_chart(chart)
        case Map():
            canvas = _draw_map(chart)
    return "data:image/svg+xml;base64," + base64.b64encode(canvas.serialize()).decode()


def _truncate_label(label: str, max_length: int = 36) -> str:
    label = sanitize_text(label)
    return label if len(label) <= max_length else label[: max_length - 1] + "\u2026"


def _draw_line_chart(chart: Lines) -> Canvas:
    series_styles = [
        _LineStyle(
            color,
            1.4 if chart.joined else 0,
            dashes,
            marker if len(x) <= _MAX_MARKED_POINTS or not chart.joined else "",
        )
        for (x, _), color, dashes, marker in zip(
            chart.series.values(), cycle(_COLORS), cycle(_SERIES_DASHES), cycle(_MARKERS)
        )
    ]
    guide_styles = [
        _LineStyle("#777", 1, dashes, "") for _, dashes in zip(chart.guides, cycle(_GUIDE_DASHES))
    ]
    styles = [*series_styles, *guide_styles]
    lines = [*chart.series.values(), *chart.guides.values()]
    names = map(_truncate_label, [*chart.series, *chart.guides])
    legend_entries = [(name, style) for name, style in zip(names, styles, strict=True) if name]
    legend_positions = _lay_out_legend([name for name, _ in legend_entries])
    canvas = Canvas(_WIDTH, _HEIGHT + (legend_positions[-1][1] if legend_positions else 0))
    for (name, style), (left, y_offset) in zip(legend_entries, legend_positions, strict=True):
        y = _HEIGHT + y_offset - _PADDING
        _draw_line(canvas, [(left, y), (left + _LEGEND_LINE_LENGTH, y)], style._replace(marker=""))
        _draw_line(canvas, [(left + _LEGEND_LINE_LENGTH / 2, y)], style._replace(width=0))
        canvas.draw_text(name, left + _LEGEND_LINE_LENGTH + 4, y, "start")

    band_x, lower_y, upper_y = chart.band or ((), (), ())
    band_outline = [*band_x, *band_x[::-1]], [*lower_y, *upper_y[::-1]]
    x_limits, y_limits = (
        compute_limits(value for line in (*lines, band_outline) for value in line[axis])
        for axis in (0, 1)
    )
    y_scale = Scale(*y_limits, _HEIGHT - X_AXIS_HEIGHT, _PADDING)
    y_label_lines = textwrap.wrap(sanitize_text(chart.y_label), 34)
    x_scale = Scale(*x_limits, _measure_y_axis(y_scale, y_label_lines), _RIGHT_EDGE)
    _draw_axes(canvas, x_scale, y_scale, _truncate_label(chart.x_label, 60), y_label_lines)
    if chart.band:
        outline = format_path(_scale_points(x_scale, y_scale, *band_outline))
        canvas.draw_path(outline, fill=_COLORS[0], fill_opacity=0.15)
    layers = list(zip(lines, styles, strict=True))
    # Guides go under the series.
    for line, style in (*layers[len(series_styles) :], *layers[: len(series_styles)]):
        _draw_line(canvas, _scale_points(x_scale, y_scale, *line), style)
    return canvas


def _lay_out_legend(names: list[str]) -> list[tuple[float, float]]:
    """Return the left edge of each of `names`, and the offset of its row below the chart."""
    positions: list[tuple[float, float]] = []
    left: float = _PADDING
    y_offset = LINE_HEIGHT + 2
    for name in names:
        width = _LEGEND_LINE_LENGTH + estimate_text_width([name]) + 2 * _PADDING
        if positions and left + width > _WIDTH:
            left = _PADDING
            y_offset += LINE_HEIGHT + 2
        positions.append((left, y_offset))
        left += width
    return positions


def _scale_points(
    x_scale: Scale, y_scale: Scale, x_values: Sequence[float], y_values: Sequence[float]
) -> list[tuple[float, float]]:
    return [(x_scale(x), y_scale(y)) for x, y in zip(x_values, y_values, strict=True)]


def _draw_line(canvas: Canvas, points: list[tuple[float, float]], style: _LineStyle) -> None:
    if style.width:
        canvas.draw_path(
            format_path(points),
            stroke=style.color,
            stroke_width=style.width,
            stroke_dasharray=style.dashes,
            stroke_linejoin="round",
        )
    if style.marker:
        starts = filter(None, (format_path([point]) for point in points))
        canvas.draw_path("".join(start + style.marker for start in starts), fill=style.color)


def _measure_y_axis(y_scale: Scale, label_lines: list[str]) -> float:
    """Return the width of the ticks of `y_scale` and of its rotated `label_lines`."""
    tick_labels = select_ticks(y_scale.low, y_scale.high).values()
    return LINE_HEIGHT * len(label_lines) + estimate_text_width(tick_labels) + 4 * TICK_LENGTH


def _draw_axes(
    canvas: Canvas, x_scale: Scale, y_scale: Scale, x_label: str, y_label_lines: list[str]
) -> None:
    canvas.draw_x_axis(x_scale, y_scale.start, x_label)
    canvas.draw_y_axis(y_scale, x_scale.start, select_ticks(y_scale.low, y_scale.high).items())
    for line_index, line in enumerate(y_label_lines):
        canvas.draw_text(line, _PADDING + line_index * LINE_HEIGHT, y_scale.center, angle=-90)


def _draw_bar_chart(chart: Bars) -> Canvas:
    names = list(map(_truncate_label, chart.values))
    values = list(chart.values.values())
    value_labels = [f"{float(f'{value:.2g}'):g}" for value in values]
    y_scale = Scale(-0.6, len(values) - 0.4, _PADDING, _PADDING + _BAR_SPACING * len(values))
    canvas = Canvas(_WIDTH, y_scale.end + X_AXIS_HEIGHT)
    left = min(estimate_text_width(names) + 3 * TICK_LENGTH, 0.65 * _WIDTH)
    # Reserve space for the value labels beyond the longest bar on each side.
    label_width = estimate_text_width(value_labels) + 2
    left_margin = label_width if any(value < 0 for value in values) else 0
    low, high = compute_limits([0, *values], 0) if any(values) else (0, 1)
    unit = (high - low) / max(_RIGHT_EDGE - left - left_margin - label_width, label_width)
    x_scale = Scale(low - left_margin * unit, high + label_width * unit, left, _RIGHT_EDGE)
    for index, (value, label) in enumerate(zip(values, value_labels, strict=True)):
        if math.isfinite(value):
            start, end = sorted((x_scale(0), x_scale(value)))
            color = _COLORS[1] if value < 0 else _COLORS[0]
            y = y_scale(index)
            canvas.draw_rectangle(start, y - _BAR_HEIGHT / 2, end - start, _BAR_HEIGHT, color)
            label_x, anchor = (start - 2, "end") if value < 0 else (end + 2, "start")
            canvas.draw_text(label, label_x, y, anchor)
    canvas.draw_axis_line((x_scale(0), y_scale.start), (x_scale(0), y_scale.end))
    canvas.draw_x_axis(x_scale, y_scale.end, _truncate_label(chart.x_label, 44))
    canvas.draw_y_axis(y_scale, left, enumerate(names))
    return canvas


def _draw_map(chart: Map) -> Canvas:
    rings = [
        (np.array(ring, float).reshape(-1, 2), chart.values.get(name, math.nan))
        for name, outline in chart.outlines.items()
        for ring in outline
    ]
    values = [value for _, value in rings]
    low, high = compute_limits([*values, *np.negative(values)] if chart.is_signed else values, 0)
    stops = np.array(_DIVERGING_STOPS if chart.is_signed else _SEQUENTIAL_STOPS)

    def format_color(value: float) -> str:
        if not math.isfinite(value):
            return _MISSING_COLOR
        stop_values = np.linspace(low, high, len(stops))
        channels = (round(float(np.interp(value, stop_values, channel))) for channel in stops.T)
        return f"#{bytes(channels).hex()}"

    canvas = Canvas(_WIDTH, _HEIGHT)
    color_scale = Scale(low, high, _HEIGHT - X_AXIS_HEIGHT - 2 * _PADDING, 3 * _PADDING)
    color_ticks = select_ticks(low, high)
    color_bar_left = _WIDTH - _PADDING - _COLOR_BAR_WIDTH
    for value in np.linspace(high, low, _COLOR_BAR_STEP_COUNT, endpoint=False).tolist():
        # Each step covers the rest of the previous one, which leaves no seams.
        top = color_scale(value)
        height = color_scale.start - top
        canvas.draw_rectangle(color_bar_left, top, _COLOR_BAR_WIDTH, height, format_color(value))
    canvas.draw_y_axis(color_scale, color_bar_left, color_ticks.items())
    right = color_bar_left - estimate_text_width(color_ticks.values()) - 4 * _PADDING
    x_scale, y_scale = _fit_map_scales([ring for ring, _ in rings], right)
    for ring, value in rings:
        outline = format_path(_scale_points(x_scale, y_scale, *ring.T)) + "z"
        canvas.draw_path(outline, fill=format_color(value), stroke="#999", stroke_width=0.4)
    _draw_axes(canvas, x_scale, y_scale, "longitude", ["latitude"])
    return canvas


def _fit_map_scales(rings: list[np.ndarray], right_edge: float) -> tuple[Scale, Scale]:
    """Return the longitude and latitude scales that show `rings` at equal distances per point."""
    (west, east), (south, north) = (
        compute_limits(value for ring in rings for value in ring[:, axis].tolist())
        for axis in (0, 1)
    )
    y_scale = Scale(south, north, _HEIGHT - X_AXIS_HEIGHT, _PADDING)
    left = _measure_y_axis(y_scale, ["latitude"])
    width = right_edge - left
    height = y_scale.start - y_scale.end
    longitude_length = max(math.cos(math.radians((south + north) / 2)), 0.1)
    degrees_per_point = max((east - west) * longitude_length / width, (north - south) / height)
    x_margin = (degrees_per_point * width / longitude_length - (east - west)) / 2
    y_margin = (degrees_per_point * height - (north - south)) / 2
    return (
        Scale(west - x_margin, east + x_margin, left, right_edge),
        y_scale._replace(low=south - y_margin, high=north + y_margin),
    )
