"""The in-memory representation of a table or chunk."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class TextTable:
    """String `columns`, with each row's line number and the `parse_errors` by line number."""

    columns: dict[str, list[str]]
    line_numbers: list[int]
    parse_errors: dict[int, str] = field(default_factory=dict)
