"""Render report sections as an HTML page and as JSON."""

import json
from dataclasses import asdict, replace
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from pocketcare import Model

from ..findings import Findings
from . import charts
from .content import Bars, Chart, Lines, Map, Section, Table
from .summary_page import SummaryPage


def render_report(
    model: Model, summary_page: SummaryPage, sections: list[Section], findings: Findings
) -> tuple[str, str]:
    """Render `summary_page`, `sections` and `findings` as (HTML, JSON) strings.

    Empty items and empty sections are omitted.
    """
    sections = [
        replace(section, items=list(filter(_has_content, section.items))) for section in sections
    ]
    report = {
        "name": model.name,
        "version": model.version,
        **summary_page._asdict(),
        "warnings": findings.messages,
        "findings": [finding._asdict() for finding in findings],
        "sections": [section for section in sections if section.items],
    }
    environment = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined
    )
    environment.filters |= {"image": charts.render_data_url, "cell": _format_cell}
    environment.tests["table"] = lambda item: isinstance(item, Table)
    return (
        environment.get_template("page.html").render(report),
        json.dumps(report, default=_to_json, indent=1),
    )


def _has_content(section_item: Table | Chart) -> bool:
    match section_item:
        case Table():
            return bool(section_item.rows)
        case Lines():
            return any(len(x) for x, _ in section_item.series.values())
        case Bars() | Map():
            return bool(section_item.values)


def _format_cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.3f}" if 0 < abs(value) < 10 else f"{value:.0f}"


def _to_json(value: Any) -> Any:
    if isinstance(value, Section):
        return vars(value)
    if isinstance(value, Table | Lines | Bars | Map):
        return {"kind": type(value).__name__.lower()} | {
            key: field_value for key, field_value in asdict(value).items() if key != "outlines"
        }
    return value.item()
