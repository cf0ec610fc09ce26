"""Compute a churn model's input rows and their warnings from events."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..core.event_features import WINDOWS, FeatureExtractor
from ..errors import Problem
from ..inputs.expressions import Expression
from ..inputs.fields import Field
from ..inputs.problems import make_problem
from ..inputs.rows import Row, RowEncoder
from .features import DAYS_SINCE_LAST_USE, list_feature_names
from .history import EventReader, History, ParsedEvents
from .timestamps import SECONDS_PER_DAY
from .types import Day, Events

if TYPE_CHECKING:
    from ..bundle.manifest import StoredActivity


class ActivityRow(dict[str, float]):
    """A feature row with the warnings about the events from which it was computed."""

    warnings: tuple[Problem, ...] = ()


def compute_window_length(config: StoredActivity) -> int:
    """Return the history length in days: the maximum of `WINDOWS` and `config["churn_gap"]`."""
    return max(*WINDOWS, config["churn_gap"])


def create_feature_extractor(config: StoredActivity) -> FeatureExtractor:
    return FeatureExtractor(len(EventReader(config).metrics), compute_window_length(config))


class ActivityEncoder(RowEncoder):
    """A `RowEncoder` for a churn model, which also computes feature rows from events."""

    def __init__(self, fields: tuple[Field, ...], config: StoredActivity) -> None:
        super().__init__(fields, 0)
        self._config = config
        self.event_reader = EventReader(config)
        self.churn_gap = config["churn_gap"]
        self.plan_days = config["plan_days"]
        self.actions = config["actions"]
        self.window_length = compute_window_length(config)
        if (
            list(self.column_indexes) != list_feature_names(self.event_reader.metrics)
            or self.window_length > 1000
        ):
            raise ValueError("fields do not match this version's activity features")
        self._extractor = FeatureExtractor(len(self.event_reader.metrics), self.window_length)
        self._feature_names = tuple(self.column_indexes)
        self._zero_row = dict.fromkeys(self.column_indexes, 0.0)
        self.warning_source = self
        self.guards = self._compile_guards()

    def read_history(self, events: Events, as_of: Day) -> tuple[History, int, tuple[Problem, ...]]:
        day = self.event_reader.time_parser.parse_time(as_of) // SECONDS_PER_DAY
        history, warnings = self.event_reader.read_events(events, day)
        return history, day, warnings

    def compute_feature_values(self, history: History, day: int) -> list[float]:
        return self._extractor.compute_values(history.days, history.counts, day)

    def build_feature_row(self, events: Events, as_of: Day) -> ActivityRow:
        reader = self.event_reader
        day = reader.time_parser.parse_time(as_of) // SECONDS_PER_DAY
        return self.to_feature_row(reader.aggregate_events(reader.parse_events(events), day), day)

    def to_feature_row(self, events: ParsedEvents, day: int) -> ActivityRow:
        """Return the features of `events` at the end of `day` (since 1970), with their warnings."""
        row = ActivityRow(self._zero_row)
        row.warnings = events.build_warnings()
        self._extractor.fill_row(row, self._feature_names, events.days, events.counts, day)
        return row

    def get_event_warnings(self, row: Row) -> tuple[Problem, ...]:
        return row.warnings if isinstance(row, ActivityRow) else ()

    def __reduce__(self) -> tuple[Any, ...]:
        return ActivityEncoder, (self.fields, self._config)

    def _compile_guards(self) -> list[tuple[Expression, Problem]]:
        """Return guards for no events, and for `churn_gap` inactive days. Training excludes both."""
        has_no_events = [["field", "events_total"], 0.0, "=="]
        is_inactive = [["field", DAYS_SINCE_LAST_USE], float(self.churn_gap), ">="]
        return [
            (Expression(has_no_events, self.inputs), make_problem("no_history", None)),
            (
                Expression([*has_no_events, "not", *is_inactive, "and"], self.inputs),
                make_problem("already_churned", DAYS_SINCE_LAST_USE, count=self.churn_gap),
            ),
        ]
