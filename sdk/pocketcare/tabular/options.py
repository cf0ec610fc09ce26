"""What a caller declares about a file, and what a file's format says about its columns."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..inputs.fields import Field


class ColumnDeclaration(NamedTuple):
    """A column's type and named values, which decide between a labelled file's codes and labels.

    `is_numeric` is None if the type is unknown. `missing` is None if no sentinels are declared.
    """

    is_numeric: bool | None = None
    values: Collection[str] = ()
    missing: Collection[str] | None = None
    is_tick_box: bool = False
    calendar: str = "gregorian"

    @classmethod
    def from_field(cls, field: Field) -> ColumnDeclaration:
        return cls(
            not field.values, field.values, field.missing, field.blank is not None, field.calendar
        )


class EventJoin(NamedTuple):
    """The spec's `[join]` table, which docs/files.md describes."""

    predictor_events: Sequence[str]
    assessment_events: Sequence[str] = ()
    outcome_events: Sequence[str] = ()
    instance: str | None = None


class JoinRequest(NamedTuple):
    """A request to join a longitudinal export to one row per assessment.

    Every requested column that is not in `outcome_columns` is a predictor. With `is_training`, each
    event of `join` must exist, and must cover those columns. With `is_draft`, a missing `join` is
    proposed. `time_column` is a follow-up time, which holds for only one assessment.
    """

    join: EventJoin | None = None
    outcome_columns: Collection[str] = ()
    time_column: str | None = None
    is_training: bool = False
    is_draft: bool = False


@dataclass(frozen=True)
class ReadOptions:
    """`declarations` by column name, a `join_request`, and whether the file is an event log."""

    declarations: Mapping[str, ColumnDeclaration] = field(default_factory=dict)
    join_request: JoinRequest | None = None
    is_log: bool = False
    # The fields that are one part of a column such as "120/80".
    pair_fields: tuple[Field, ...] = ()


@dataclass(frozen=True)
class FileMetadata:
    """What a file's format says about its columns. Each attribute uses the file's column names."""

    column_labels: Mapping[str, str] = field(default_factory=dict)
    # Columns that the exporting system fills in, which are not answers.
    system_columns: Collection[str] = ()
    person_column: str | None = None
    # The columns of an event log, by "learner", "time" and "kind".
    log_columns: Mapping[str, str] = field(default_factory=dict)
    # The events of a longitudinal export in file order, and the join that was applied to it.
    event_names: Sequence[str] = ()
    join: EventJoin | None = None
    # Columns that none of the join's predictor events records.
    excluded_columns: Collection[str] = ()
