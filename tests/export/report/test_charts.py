import base64
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from pocketcare_export.report.charts import render_data_url
from pocketcare_export.report.content import Bars, Lines, Map
from pocketcare_export.report.svg import format_path, select_ticks

OUTLINES = {
    name: [[(index, 60), (index + 1, 60), (index + 1, 61), (index, 61)]]
    for index, name in enumerate("abcd")
}


def parse_chart(chart):
    return ElementTree.fromstring(base64.b64decode(render_data_url(chart).split(",")[1]))


def parse_points(path):
    return np.array(re.findall(r"[ML](\S+) ([-\d.]+)", path.get("d")), float)


@pytest.mark.parametrize(
    "chart",
    [
        Lines("", "x", "y", {"one point": ([3], [0])}),
        Lines("", "x", "y", {"gap": ([0, 1, 2], [1, np.nan, np.inf]), "empty": ([], [])}),
        Lines("", "x", "", {"": ([1e9, 1e9 + 1e-7], [-1e-9, 1e-9])}, band=([], [], [])),
        Lines("", "\x00\uffff", "\ud800 </text>" * 9, {"\u5e74" * 80: ([0, 1], [0, 1])}),
        Bars("", "", {"zero": 0.0}),
        Bars("", "x", {"W" * 80: -1e6, "missing": np.nan, "small": 1e-9}),
        Map("", {"a": 0.0}, OUTLINES, is_signed=True),
        Map("", {"unknown": 1.0}, OUTLINES),
        Map("", {"a": 1.0}, {"a": [[(0, 90)]]}),
    ],
)
def test_render_data_url_keeps_degenerate_chart_inside_canvas(chart):
    root = parse_chart(chart)
    size = np.array(root.get("viewBox").split()[2:], float)
    for element in root:
        assert not re.search("nan|inf", " ".join(element.attrib.values()))
        if element.get("d"):
            assert ((parse_points(element) >= 0) & (parse_points(element) <= size)).all()


def test_line_chart_draws_points_at_their_tick_labels():
    root = parse_chart(Lines("", "x", "y", {"": ([10, 40], [0.2, 0.8])}))
    positions = {
        text.text: np.array(re.findall(r"[\d.]+", text.get("transform"))[:2], float)
        for text in root.iterfind("{*}text")
    }
    expected = [[positions[x][0], positions[y][1]] for x, y in (("10", "0.2"), ("40", "0.8"))]
    actual = parse_points(root.find("{*}path[@stroke='#0072b2']"))
    np.testing.assert_allclose(actual, expected, atol=0.1)


def test_bar_chart_draws_proportional_bars_from_zero():
    root = parse_chart(Bars("", "", {"a": 0.3, "b": -0.1}))
    _, positive, negative = (
        {key: float(bar.get(key)) for key in ("x", "width")} for bar in root.iterfind("{*}rect")
    )
    assert positive["width"] == pytest.approx(3 * negative["width"], rel=1e-3)
    assert positive["x"] == pytest.approx(negative["x"] + negative["width"], rel=1e-3)


def test_signed_map_centers_colors_on_zero_and_corrects_for_latitude():
    root = parse_chart(Map("", {"a": 2.0, "b": 0.0, "c": -1.0}, OUTLINES, is_signed=True))
    areas = root.findall("{*}path[@stroke='#999']")
    assert [area.get("fill") for area in areas] == ["#2d004b", "#f7f7f7", "#ee9d3c", "#ddd"]
    width, height = np.ptp(parse_points(areas[0]), 0)
    assert width / height == pytest.approx(np.cos(np.radians(60.5)), rel=0.01)


@pytest.mark.parametrize(
    ("low", "high", "expected_labels"),
    [
        (-0.05, 1.05, "0.0 0.2 0.4 0.6 0.8 1.0"),
        (-0.0012, 0.0012, "-0.0010 -0.0005 0.0000 0.0005 0.0010"),
        (140, 330, "150 200 250 300"),
    ],
)
def test_select_ticks_returns_round_labels(low, high, expected_labels):
    assert list(select_ticks(low, high).values()) == expected_labels.split()


def test_format_path_leaves_gap_at_nan():
    assert format_path([(0, 0), (1, np.nan), (2, 2), (3, 3)]) == "M0.00 0.00M2.00 2.00L3.00 3.00"
