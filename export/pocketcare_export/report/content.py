"""Dataclasses for report content, which is rendered as HTML and serialized as JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

SUPPRESSED = "under 10"


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""


@dataclass(frozen=True)
class Lines:
    """Line chart. Each value in `series` and `guides` is (x values, y values).

    `guides` are drawn as gray dashed lines. `band` is a shaded region: (x, lower y, upper y).
    """

    title: str
    x_label: str
    y_label: str
    series: Mapping[str, tuple[Sequence[float], Sequence[float]]]
    guides: Mapping[str, tuple[Sequence[float], Sequence[float]]] = field(default_factory=dict)
    note: str = ""
    joined: bool = True
    band: tuple[Sequence[float], Sequence[float], Sequence[float]] | None = None


@dataclass(frozen=True)
class Bars:
    title: str
    x_label: str
    values: dict[str, float]
    note: str = ""


@dataclass(frozen=True)
class Map:
    """Choropleth map. `outlines` maps each area to rings of (longitude, latitude) points.

    An area that is absent from `values` is drawn in gray.
    """

    title: str
    values: dict[str, float]
    outlines: dict[str, list[list[Sequence[float]]]]
    is_signed: bool = False
    note: str = ""


Chart = Lines | Bars | Map
Item = Table | Chart


@dataclass(frozen=True)
class Section:
    title: str
    intro: str
    items: Sequence[Item]


def select_top_values(values_by_name: dict[str, float], max_count: int = 12) -> dict[str, float]:
    """Return the `max_count` items of `values_by_name` with the largest absolute value."""
    return dict(sorted(values_by_name.items(), key=lambda pair: -abs(pair[1]))[:max_count])


def format_percent(fraction: float | None) -> str:
    return "not measured" if fraction is None else f"{fraction:.0%}"
