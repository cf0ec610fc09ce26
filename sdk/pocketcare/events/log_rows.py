"""Load an event log's rows from a file or from memory, grouped by learner."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.event_rows import distribute_rows
from ..errors import InputError, check_choice, format_choices, make_input_error
from ..inputs.ids import normalize_id
from ..inputs.keys import find_duplicate_keys, match_keys
from ..inputs.parsing import normalize_text
from ..inputs.protocols import DictionaryEncodedColumn
from .deduplication import Columns, infer_file_boundaries

if TYPE_CHECKING:
    from ..bundle.manifest import Manifest

# Columns that a device's export adds to each event.
_EXPORT_COLUMNS = ("event_id", "device", "watched_until")
COLUMNS = ("learner", "time", "kind", "count", *_EXPORT_COLUMNS)
# The accepted names of each column, most likely first.
_ColumnAliases = Mapping[str, list[str]]
_Targets = tuple[list[Any], ...] | None


def find_export_columns(header: Iterable[str]) -> dict[str, str]:
    """Map each export column in `header` to its name there, such as `Watched Until` or `eventId`."""
    normalized_names = {re.sub(r"[ _-]", "", normalize_text(str(name))): name for name in header}
    return {
        key: normalized_names[normalized_key]
        for key in _EXPORT_COLUMNS
        if (normalized_key := key.replace("_", "")) in normalized_names
    }


@dataclass
class LogRows:
    """Each learner's columns, including each event's `line`, and parse errors by line number."""

    row_label: str
    learners: dict[str, dict[str, list[Any]]] = field(default_factory=dict)
    parse_errors: dict[int, str] = field(default_factory=dict)
    header_lines: list[int] = field(default_factory=list)
    row_count: int = 0
    _by_key: dict[str, dict[str, list[Any]]] = field(default_factory=dict)
    # The lists that `add_rows` appends to, by column names and then by raw learner ID.
    _targets: dict[tuple[str, ...], dict[str, _Targets]] = field(default_factory=dict)

    def add_rows(
        self, columns_by_name: Mapping[str, Sequence[Any]], line_numbers: Sequence[int]
    ) -> None:
        self.row_count += len(line_numbers)
        columns = {key: column for key, column in columns_by_name.items() if key != "learner"}
        columns["line"] = line_numbers
        targets = self._targets.setdefault(tuple(columns), {})

        def get_learner_columns(raw_id: str) -> _Targets:
            if raw_id not in targets:
                targets[raw_id] = self._add_learner_columns(raw_id, columns)
            return targets[raw_id]

        for index in distribute_rows(
            columns_by_name["learner"], list(columns.values()), get_learner_columns
        ):
            # A device with only erased learners to report writes a row without an event.
            if normalize_id(columns_by_name["time"][index]):
                self.parse_errors.setdefault(line_numbers[index], "it has no learner")

    def _add_learner_columns(self, raw_id: str, column_names: Iterable[str]) -> _Targets:
        """Return the learner's list for each of `column_names`, or None if `raw_id` is blank."""
        if not (key := normalize_id(raw_id)):
            return None
        if key not in self._by_key:
            self._by_key[key] = self.learners.setdefault(raw_id.strip(), {})
        return tuple([self._by_key[key].setdefault(name, []) for name in column_names])

    def iter_learners(
        self, learner_ids: Collection[str] | None = None
    ) -> Iterator[tuple[str, Columns]]:
        """Yield (id, event columns in file order) for `learner_ids`, or for all learners if None."""
        for learner_id in self.learners if learner_ids is None else learner_ids:
            yield learner_id, self.learners[learner_id]

    def infer_file_boundaries(self) -> list[int]:
        """Return the lines at which exports were concatenated without a header."""
        return infer_file_boundaries(self.learners.values(), len(self.learners))


def load_log_rows(
    log: Any, column_overrides: Mapping[str, str], manifest: Manifest, encoding: str | None
) -> LogRows:
    """Load `log` and group its rows by learner.

    A column's name comes from `column_overrides`, or else is the name in a device export or in the
    model's training log.
    """
    for key in column_overrides:
        check_choice("column of a log", key, COLUMNS)
    aliases = {key: [key] for key in COLUMNS} | {"learner": ["learner", "user"]}
    for key, name in manifest.get("records", {}).get("events", {}).items():
        if type(name) is str and (column := "learner" if key == "user" else key) in aliases:
            aliases[column].append(name)
    aliases |= {key: [name] for key, name in column_overrides.items()}
    if isinstance(log, str | os.PathLike):
        needs_kinds = bool(manifest["activity"]["kinds"])
        return _read_log_file(log, aliases, column_overrides, needs_kinds, encoding)
    rows = LogRows("event")
    events = _to_records(log)
    if events:
        header = {key: None for event in events for key in event}
        matches = _find_columns(header, aliases, column_overrides)
        columns = {key: [event.get(name) for event in events] for key, name in matches.items()}
        rows.add_rows(columns, range(1, len(events) + 1))
    for name in log if isinstance(log, Mapping) else ():
        rows.learners.setdefault(str(name).strip(), {"time": [], "line": []})
    return rows


def _to_records(log: Any) -> list[Mapping[str, Any]]:
    try:
        if hasattr(log, "to_dict"):
            return list(log.to_dict("records"))
        if isinstance(log, Mapping):
            return [
                {**event, "learner": name}
                for name, events in log.items()
                for event in _to_records(events)
            ]
        return [{**event} for event in log]
    except (TypeError, ValueError):
        message = "a log is a file, a list of dicts, a DataFrame or a dict of each learner's events"
        raise make_input_error("not_events", message) from None


def _read_log_file(
    path: Any,
    column_aliases: _ColumnAliases,
    overrides: Collection[str],
    needs_kinds: bool,
    encoding: str | None,
) -> LogRows:
    from ..tabular.options import ReadOptions
    from ..tabular.reader import TableReader

    table_reader = TableReader(
        path,
        column_aliases["count"],
        encoding,
        [*chain(*column_aliases.values())],
        ReadOptions(is_log=True),
    )
    format_columns = {
        key: name for key, name in table_reader.metadata.log_columns.items() if key not in overrides
    }
    column_aliases = {
        key: [*names, format_columns[key]] if key in format_columns else names
        for key, names in column_aliases.items()
    }
    required_columns = [*overrides, *(["kind"] if needs_kinds else [])]
    rows = LogRows("line")
    matches = _find_columns(table_reader.column_names, column_aliases, required_columns)
    for table in table_reader.iter_chunks(is_packed=True):
        rows.parse_errors |= {line: f"it {error}" for line, error in table.parse_errors.items()}
        columns = {key: _to_shared_cells(table.columns[name]) for key, name in matches.items()}
        if table.parse_errors:
            columns["learner"] = [
                "" if line in table.parse_errors else name
                for line, name in zip(table.line_numbers, columns["learner"], strict=True)
            ]
        rows.add_rows(columns, table.line_numbers)
    rows.header_lines = sorted(table_reader.repeated_header_lines)
    return rows


def _to_shared_cells(column: Sequence[str]) -> list[str]:
    """Return `column` with equal cells shared: duplicates would use most of a long log's memory."""
    if not isinstance(column, DictionaryEncodedColumn):
        return list(map(sys.intern, column))
    texts, indexes = column.factorize_values()
    return np.fromiter(texts, object, len(texts)).take(indexes).tolist()


def _find_columns(
    header: Collection[str], column_aliases: _ColumnAliases, required_columns: Collection[str]
) -> dict[str, str]:
    normalized_header = {normalize_text(str(name)) for name in header}
    selected_names = {
        key: next(
            (name for name in candidates if normalize_text(name) in normalized_header),
            candidates[-1],
        )
        for key, candidates in column_aliases.items()
    }
    matches, problems = match_keys(header, list(selected_names.values()))
    if typo_problems := [
        problem
        for problem in problems
        if problem.field in (selected_names["kind"], selected_names["count"])
    ]:
        raise InputError(typo_problems)
    for key in ("learner", "time", *required_columns):
        if selected_names[key] not in matches:
            expected = " or ".join(map(repr, dict.fromkeys(column_aliases[key])))
            message = (
                f"the log has no column {expected}, only {format_choices([*map(str, header)])}"
            )
            raise make_input_error("required", message, key)
    for key, name in find_duplicate_keys(header, matches).items():
        raise make_input_error(
            "duplicate_key", f"{matches[name]!r} and {key!r} both stand for {name}", name
        )
    return find_export_columns(header) | {
        key: matches[name] for key, name in selected_names.items() if name in matches
    }
