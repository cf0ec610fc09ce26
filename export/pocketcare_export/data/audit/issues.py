"""Audit inputs (column roles) and outputs (issues). docs/audit.md lists the codes."""

from dataclasses import dataclass, replace
from typing import Literal

import tomlkit

from pocketcare import Field

from ...spec.schema import Spec


@dataclass(frozen=True)
class ColumnRole:
    """The role of a column. `spec_section` is the TOML table that declares it."""

    kind: Literal["number", "category", "place", "outcome", "measure", "time", "date"]
    spec_section: str
    missing: tuple[str, ...] | None = None
    values: tuple[str, ...] = ()
    range: tuple[float, float] | None = None
    unit: str = ""
    blank: str | None = None
    optional: bool = False
    date_field: Field | None = None

    @property
    def is_feature(self) -> bool:
        return self.kind not in ("outcome", "measure", "time")


@dataclass(frozen=True)
class TableRoles:
    """The roles of the columns in use. `person = False` means there is no person id column."""

    columns: dict[str, ColumnRole]
    person: str | Literal[False] | None = None
    group: str | None = None

    @property
    def outcome(self) -> str | None:
        return next((name for name, role in self.columns.items() if role.kind == "outcome"), None)


@dataclass(frozen=True)
class AuditIssue:
    """A data-quality issue. `message` never contains a rare value.

    `action` is "stop" for an error, "acted" if the issue was handled automatically, and "tell" for
    a warning. `column` is None if the issue applies regardless of which columns the model uses.
    """

    code: str
    column: str | None
    message: str
    action: Literal["stop", "acted", "tell"]
    sentinels: tuple[str, ...] = ()


def format_feature_section(feature_name: str) -> str:
    """Return the dotted TOML key of the spec section for `feature_name`."""
    return f"features.{tomlkit.key(feature_name).as_string()}"


def get_table_roles(spec: Spec) -> TableRoles:
    def to_optional_tuple(sentinels: list[str] | None) -> tuple[str, ...] | None:
        return None if sentinels is None else tuple(sentinels)

    columns: dict[str, ColumnRole] = {}
    for name, feature in spec.table_features.items():
        role = ColumnRole(
            "place" if feature.columns else "number" if feature.is_numeric else "category",
            format_feature_section(name),
            to_optional_tuple(feature.missing),
            tuple(feature.values or ()),
            feature.range,
            feature.unit,
            feature.blank,
            bool(feature.optional),
        )
        if feature.type == "date" and feature.range:
            date_field = Field(
                name,
                "date",
                range=feature.range,
                missing=role.missing or (),
                **feature.parsing_attributes,
            )
            role = replace(role, kind="date", date_field=date_field)
        columns |= dict.fromkeys(feature.columns or [name], role)
    outcome = spec.outcome
    columns[str(outcome.column or outcome.event)] = ColumnRole(
        "measure" if outcome.is_numeric else "outcome",
        "outcome",
        to_optional_tuple(outcome.missing),
        outcome.declared_values,
        outcome.range,
    )
    if outcome.time:
        columns[outcome.time] = ColumnRole(
            "time", "outcome", to_optional_tuple(outcome.missing_time)
        )
    return TableRoles(columns, spec.person, spec.group)
