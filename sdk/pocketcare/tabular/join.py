"""Join the visits of a longitudinal export to one row per assessment, with no later predictors."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from ..errors import InputError, format_choices, format_suggestion
from ..inputs.parsing import normalize_text
from .cells import UNUSABLE_CELL, is_same_value
from .csv_parser import Record
from .longitudinal import LongitudinalTable, Visit, normalize_event
from .odk import get_checkbox_alias
from .options import EventJoin, JoinRequest
from .text import FilePath, make_read_error

_INSTANCE_CONFLICT = (
    f"{UNUSABLE_CELL}its record has several values for it; if they are repeats, declare "
    'instance = "first" or "last" under [join]'
)
_UNORDERED_INSTANCES = f"{UNUSABLE_CELL}its record has several values for it, in no known order"
_DUPLICATE_CONFLICT = f"{UNUSABLE_CELL}its record has this event twice, with different values"


class VisitJoiner:
    """Join `table` as `request` asks. `requested_names` are the normalized names of used columns.

    `join` is the join that applies, or None if each row already has all of those columns.
    """

    def __init__(
        self,
        path: FilePath,
        table: LongitudinalTable,
        request: JoinRequest,
        requested_names: Collection[str],
    ) -> None:
        self._path = path
        self._table = table
        self._request = request
        self._outcome_indexes = self._find_columns(
            set(map(normalize_text, request.outcome_columns))
        )
        candidates = (
            range(len(table.header)) if request.is_draft else self._find_columns(requested_names)
        )
        self._predictor_indexes = [
            index
            for index in candidates
            if index not in self._outcome_indexes
            and index not in table.system_indexes
            and table.events_by_column[index]
            and not table.is_record_attribute(index)
        ]
        self._outcome_events = table.find_events(self._outcome_indexes)
        self.join = self._complete_join(request.join) if request.join else self._infer_join()
        if self.join and table.has_unreadable_dates:
            raise self._make_error("its events' dates cannot be ordered; write them as YYYY-MM-DD")

    def _find_columns(self, names: Collection[str]) -> list[int]:
        return [
            index
            for index, name in enumerate(map(normalize_text, self._table.header))
            if name in names or get_checkbox_alias(name) in names
        ]

    def _get_names(self, event_keys: Sequence[str]) -> list[str]:
        return [self._table.event_names[key] for key in event_keys]

    def _make_error(self, cause: str) -> InputError:
        return make_read_error(
            self._path, f"it is a longitudinal {self._table.system_name} export, and {cause}"
        )

    def _infer_join(self) -> EventJoin | None:
        """Return the only join that the used columns allow, or raise InputError if there are more."""
        table = self._table
        predictor_events = table.find_events(self._predictor_indexes)
        row_events = set(self._outcome_events or predictor_events)
        indexes = [*self._predictor_indexes, *self._outcome_indexes]
        if all(table.events_by_column[index] in (row_events, set()) for index in indexes):
            return None
        if self._request.is_draft:
            return self._propose_join()
        events = [*predictor_events, *self._outcome_events]
        if (
            len(predictor_events) == len(self._outcome_events) == 1
            and events == table.find_events(indexes)
            and table.repeating_events.isdisjoint(events)
        ):
            return self._propose_join()
        locations = {
            tuple(table.find_events([index])): table.header[index]
            for index in reversed(indexes)
            if table.events_by_column[index]
        }
        summary = "; ".join(
            f"{name} at {format_choices(self._get_names(keys))}"
            for keys, name in list(locations.items())[:6]
        )
        proposal = self._propose_join()
        instruction = (
            f"Declare them in the spec, such as:\n{format_join(proposal)}"
            if self._request.is_training
            else "Name them in time order, such as --predictor-event "
            f"{json.dumps(proposal.predictor_events[0], ensure_ascii=False)}, or under [join] in a spec"
        )
        raise self._make_error(
            f"its columns are on different event rows ({summary}). It does not show which events "
            f"are known when the prediction is made. {instruction}"
        )

    def _propose_join(self) -> EventJoin:
        """Propose to predict at the first event that has predictors and no outcome.

        If there is none, each event that has the outcome is an assessment with its own outcome.
        """
        table = self._table
        record_counts = Counter(
            key
            for _, key in {(visit.record, normalize_event(visit.event)) for visit in table.visits}
        )
        predictor_events = table.find_events(self._predictor_indexes)
        candidates = [key for key in predictor_events if key not in self._outcome_events]
        single_events = [key for key in predictor_events if key not in table.repeating_events]
        # Repeats that follow the outcome's own event may have been recorded after it.
        if single_events[:1] == predictor_events[:1] == self._outcome_events:
            candidates = [key for key in candidates if key in single_events]
        if not candidates:
            names = self._get_names(self._outcome_events)
            if len(names) > 1 and len(single_events) > 1 and not self._request.is_draft:
                return EventJoin(names[:1], (), names[-1:])
            return EventJoin(names, names if len(names) > 1 else (), names)
        # Loss to follow-up makes the first event the commonest, in whatever order the rows are.
        first_event = max(
            candidates, key=lambda key: (key not in table.repeating_events, record_counts[key])
        )
        outcome_events = self._outcome_events[-1:]
        return EventJoin(
            self._get_names([first_event]),
            (),
            self._get_names(outcome_events),
            "last" if table.repeating_events.intersection(outcome_events) else None,
        )

    @cached_property
    def _event_aliases(self) -> dict[str, str]:
        """Map the key of each event, with and without its arm, to its key without."""
        names = {(visit.event, visit.full_event) for visit in self._table.visits}
        return {normalize_event(name): normalize_event(pair[0]) for pair in names for name in pair}

    def _resolve_events(self, event_names: Sequence[str]) -> set[str]:
        keys = map(normalize_event, event_names)
        return {self._event_aliases[key] for key in keys if key in self._event_aliases}

    def _complete_join(self, join: EventJoin) -> EventJoin:
        """Return `join` with its default outcome event, after validating it against the file."""
        table = self._table
        assessment_events = join.assessment_events or join.predictor_events[-1:]
        required_events = [*join.predictor_events, *join.outcome_events]
        if not self._request.is_training:
            has_assessments = self._resolve_events(assessment_events)
            required_events = [] if has_assessments else list(assessment_events)
        for name in required_events:
            if not self._resolve_events([name]):
                hint = format_suggestion(name, table.event_names.values())
                raise self._make_error(f"it has no event {name!r}: {hint}")
        if not join.outcome_events and len(self._outcome_events) > 1:
            names = self._get_names(self._outcome_events)
            declaration = (
                f"outcome_events = {_format_list(names[-1:])} under [join]"
                if self._request.is_training
                else f"--outcome-event {json.dumps(names[-1], ensure_ascii=False)}"
            )
            raise self._make_error(
                f"the outcome is recorded at {format_choices(names)}. Declare which one counts, "
                f"such as {declaration}"
            )
        join = join._replace(
            outcome_events=join.outcome_events or self._get_names(self._outcome_events)
        )
        for key, indexes in (
            ("predictor_events", self._predictor_indexes),
            ("outcome_events", self._outcome_indexes),
        ):
            events = self._resolve_events(getattr(join, key))
            is_checked = self._request.is_training and (
                key == "outcome_events" or not self._request.is_draft
            )
            for index in indexes if is_checked else ():
                if (keys := table.find_events([index])) and events.isdisjoint(keys):
                    raise self._make_error(
                        f"{table.header[index]} is recorded only at "
                        f"{format_choices(self._get_names(keys))}, which is not in {key}"
                    )
        return join

    def list_excluded_columns(self) -> list[str]:
        """Return the used columns that none of the predictor events of `join` records."""
        if self.join is None:
            return []
        events = self._resolve_events(self.join.predictor_events)
        return [
            self._table.header[index].strip()
            for index in self._predictor_indexes
            if events.isdisjoint(self._table.events_by_column[index])
        ]

    def join_rows(self) -> list[Record]:
        """Return one row per assessment and each unreadable row, in file order."""
        table = self._table
        rows = list(table.errors)
        if self.join is None:
            events = set(table.find_events([*self._predictor_indexes, *self._outcome_indexes]))
            rows += (
                (visit.line_number, visit.cells)
                for visit in table.visits
                if not events or normalize_event(visit.event) in events
            )
        else:
            for visits in table.visits_by_record.values():
                rows += self._join_record(_merge_duplicates(visits), self.join)
        return sorted(rows, key=lambda record: record[0])

    @cached_property
    def _absent_indexes(self) -> dict[str, list[int]]:
        """Map each event's key to the columns that it takes from earlier events."""
        return {
            key: [
                index
                for index, events in enumerate(self._table.events_by_column)
                if events and key not in events and index not in self._outcome_indexes
            ]
            for key in self._table.event_names
        }

    def _join_record(self, visits: list[Visit], join: EventJoin) -> Iterator[Record]:
        """Yield the assessments among one record's `visits`."""
        predictor_groups = [_select_visits(visits, [name]) for name in join.predictor_events]
        outcome_visits = _select_visits(visits, join.outcome_events)
        outcome_lines = {visit.line_number for visit in outcome_visits}
        assessments = _select_visits(visits, join.assessment_events or join.predictor_events[-1:])
        positions = {
            visit.line_number: position
            for position, group in enumerate(predictor_groups)
            for visit in group
        }
        # The visits of one event and day share their sources, which keeps the time linear.
        shared_cells: dict[tuple[str, int | None], dict[int, str]] = {}
        for visit in assessments:
            if (cache_key := (visit.full_event, visit.day)) not in shared_cells:
                shared_cells[cache_key] = self._carry_forward(
                    visit, predictor_groups[: positions[visit.line_number]], join.instance
                )
                if visit.line_number not in outcome_lines:
                    shared_cells[cache_key] |= self._find_outcome(
                        visit, outcome_visits, join.instance, len(assessments)
                    )
            cells = list(visit.cells)
            for index, cell in shared_cells[cache_key].items():
                cells[index] = cell
            yield visit.line_number, cells

    def _carry_forward(
        self, assessment: Visit, earlier_groups: list[list[Visit]], instance: str | None
    ) -> dict[int, str]:
        """Return the latest value in `earlier_groups` of each column that `assessment` lacks."""
        cells: dict[int, str] = {}
        for group in reversed(earlier_groups):
            visits = [visit for visit in group if not _is_later(visit, assessment)]
            for index in self._absent_indexes[normalize_event(assessment.event)]:
                if index not in cells and (cell := _select_cell(visits, index, instance)):
                    cells[index] = cell
        return cells

    def _find_outcome(
        self,
        assessment: Visit,
        outcome_visits: list[Visit],
        instance: str | None,
        assessment_count: int,
    ) -> dict[int, str]:
        if self._request.time_column and assessment_count > 1:
            raise self._make_error(
                f"one {self._request.time_column} cannot be the follow-up time of several "
                "assessments. Declare one non-repeating event in assessment_events"
            )
        visits = [visit for visit in outcome_visits if not _is_later(assessment, visit)]
        return {index: _select_cell(visits, index, instance) for index in self._outcome_indexes}


def format_join(join: EventJoin) -> str:
    """Format `join` as a TOML table."""
    lines = [
        f"{key} = {json.dumps(value) if isinstance(value, str) else _format_list(value)}"
        for key, value in join._asdict().items()
        if value
    ]
    return "\n".join(["[join]", *lines])


def _format_list(names: Sequence[str]) -> str:
    return json.dumps(list(names), ensure_ascii=False)


def _is_later(first: Visit, second: Visit) -> bool:
    return first.day is not None and second.day is not None and first.day > second.day


def _merge_duplicates(visits: list[Visit]) -> list[Visit]:
    """Merge the `visits` that are one instance of one event, as in concatenated exports."""
    merged_visits: dict[object, Visit] = {}
    for visit in visits:
        # A dated visit has an id of its own, and two can share a date.
        has_instance = visit.order is not None and visit.day is None
        key = (
            (normalize_event(visit.full_event), visit.order) if has_instance else visit.line_number
        )
        first_visit = merged_visits.setdefault(key, visit)
        if first_visit is not visit:
            cells = [
                first if is_same_value(first, second) else _DUPLICATE_CONFLICT
                for first, second in zip(first_visit.cells, visit.cells, strict=True)
            ]
            merged_visits[key] = first_visit._replace(cells=cells)
    return list(merged_visits.values())


def _select_visits(visits: list[Visit], event_names: Sequence[str]) -> list[Visit]:
    """Return the `visits` at `event_names`, in the order of those names and then by instance."""
    selected_visits = {
        visit.line_number: visit
        for key in map(normalize_event, event_names)
        for visit in sorted(visits, key=lambda visit: visit.order or 0)
        if key in (normalize_event(visit.event), normalize_event(visit.full_event))
    }
    return list(selected_visits.values())


def _select_cell(visits: list[Visit], column_index: int, instance: str | None) -> str:
    """Return the value of `visits` at `column_index`. `instance` chooses among several."""
    visits = [visit for visit in visits if visit.cells[column_index].strip()]
    if not visits:
        return ""
    chosen_visit = visits[-1 if instance == "last" else 0]
    cell = chosen_visit.cells[column_index]
    for visit in visits:
        if not is_same_value(visit.cells[column_index], cell):
            if instance is None:
                return _INSTANCE_CONFLICT
            is_tied = (visit.event, visit.order) == (chosen_visit.event, chosen_visit.order)
            if is_tied or None in (visit.order, chosen_visit.order):
                return _UNORDERED_INSTANCES
    return cell
