"""Sort and stream an event log with DuckDB, as an `EventSource` for the SDK's `clean_log`."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from pocketcare.bundle import StoredEvents
from pocketcare.events import (
    SECONDS_PER_DAY,
    Columns,
    EventReader,
    History,
    ParsedEvents,
    TimedEvents,
    clean_log,
    create_time_parser,
    detect_calendar,
    filter_valid_events,
    find_export_columns,
    infer_day_first,
    infer_file_boundaries,
    select_events,
)
from pocketcare.inputs import MISSING_TOKENS, normalize_category, normalize_id
from pocketcare.tabular import (
    ReadOptions,
    TableReader,
    TextTable,
    escape_duckdb_path,
    is_convertible,
    propagate_interrupt,
)

from ...errors import DataError, reraise_as
from ...findings import Findings
from ...privacy import MIN_GROUP_SIZE
from ...spec.events import EventColumns
from ...utils.progress import log_message, track_progress
from ..labels import find_misspellings, get_distinct_labels
from ..sources import Data, convert_dataframe, find_columns, read_raw_table
from .censoring import resolve_observation_windows

_BAD_ROW_HINT = "Correct it, or set skip_bad_rows = true to leave such events out."
MAX_USERS = 30_000
_CHUNKS_PER_INSERT = 1000


class CalendarError(DataError):
    """The log's dates are in `calendar`, which the spec does not declare."""

    def __init__(self, calendar: str) -> None:
        super().__init__(
            f'the log\'s dates seem to be in the {calendar} calendar. Put calendar = "{calendar}" '
            'under [events], or "gregorian" if they are not; evaluate and recalibrate take --calendar'
        )
        self.calendar = calendar

    def __reduce__(self) -> tuple[Any, ...]:
        return CalendarError, (self.calendar,)


@contextmanager
def open_event_log(
    log_source: Data,
    event_columns: EventColumns,
    findings: Findings,
    encoding: str | None = None,
    skip_bad_rows: bool = False,
) -> Iterator[EventLog]:
    """Load `log_source` into a temporary DuckDB database and yield it as an `EventLog`."""
    with TemporaryDirectory() as temp_directory, reraise_as(DataError):
        settings: dict[str, Any] = {
            "memory_limit": "1GB",
            "temp_directory": temp_directory,
            "autoinstall_known_extensions": False,
        }
        try:
            with propagate_interrupt(), duckdb.connect(config=settings) as connection:
                connection.execute("SET enable_progress_bar = false")
                yield EventLog(
                    connection, log_source, event_columns, findings, encoding, skip_bad_rows
                )
        except duckdb.Error as error:
            raise DataError(f"cannot read the log: {str(error).splitlines()[0]}") from None


class EventLog:
    """An event log in the DuckDB table `log`: text columns plus each event's line number.

    After `read_histories`, `end_days` maps each learner to the last observed day, and
    `parse_errors` maps each skipped line to its error message.
    """

    def __init__(
        self,
        connection: Any,
        log_source: Data,
        event_columns: EventColumns,
        findings: Findings,
        encoding: str | None,
        skip_bad_rows: bool,
    ) -> None:
        self._connection = connection
        self._event_columns = event_columns
        self._findings = findings
        self._requested_columns = {key: name for key, name in event_columns.columns.items() if name}
        self._skips_bad_rows = skip_bad_rows
        self.parse_errors = dict[int, str]()
        self.end_days: dict[str, int] = {}
        self._row_label = "event"
        if table_reader := self._open_table_reader(log_source, encoding):
            self._row_label = "event" if isinstance(log_source, pd.DataFrame) else "line"
            self._insert_text_rows(table_reader)
            self.header_lines = sorted(table_reader.repeated_header_lines)
        else:
            self._insert_typed_rows(log_source)
            # A DataFrame read from concatenated files contains their headers as rows.
            query = "DELETE FROM log WHERE time = ? RETURNING line"
            headers = connection.execute(query, [event_columns.time]).fetchall()
            self.header_lines = sorted(line for (line,) in headers)
        blank_condition = "coalesce(learner, '') = '' OR lower(trim(coalesce(time, ''))) IN $blanks"
        # A device that reports only erased learners writes a row with no event.
        connection.execute("DELETE FROM log WHERE concat(learner, time) = ''")
        (dropped_count,) = connection.execute(
            f"DELETE FROM log WHERE {blank_condition}", {"blanks": sorted(MISSING_TOKENS)}
        ).fetchone()
        if dropped_count:
            findings.add_finding(
                "rows_left_out", f"{dropped_count} events have no user or no time and are left out."
            )
        (self._user_count,) = connection.execute(
            "SELECT count(DISTINCT learner) FROM log"
        ).fetchone()
        if self._user_count > MAX_USERS:
            log_message(
                f"Using {MAX_USERS} of the log's {self._user_count} users, which is plenty."
            )
            sample_query = (
                f"SELECT DISTINCT learner FROM log ORDER BY md5(learner) LIMIT {MAX_USERS}"
            )
            connection.execute(f"DELETE FROM log WHERE learner NOT IN ({sample_query})")
        self._check_calendar()
        self.day_first = self._detect_day_first()

    def _open_table_reader(self, log_source: Data, encoding: str | None) -> TableReader | None:
        """Return the SDK's reader for `log_source`, or None if DuckDB can read it directly."""
        names = list(self._requested_columns.values())
        options = ReadOptions(is_log=True)
        if isinstance(log_source, pd.DataFrame) and (source := convert_dataframe(log_source)):
            return TableReader("the DataFrame", names, options=options, source=source)
        if not isinstance(log_source, str | PathLike):
            return None
        if Path(log_source).suffix.lower() == ".parquet" and not is_convertible(
            self._connection.read_parquet(escape_duckdb_path(log_source)).columns
        ):
            return None
        return TableReader(log_source, names, encoding, options=options)

    def _check_calendar(self) -> None:
        """Raise `CalendarError` if the dates show a calendar that is not the declared one."""
        if self._event_columns.calendar == "gregorian":
            return
        # All Unix times count as one text, which is no date.
        query = """SELECT CASE WHEN regexp_matches(trim(time)[:5], '[-/.]') THEN trim(time)[:10]
            ELSE '' END, count(*) FROM log GROUP BY 1"""
        calendar = detect_calendar(dict(self._connection.execute(query).fetchall()))
        if calendar and calendar != self._event_columns.calendar:
            raise CalendarError(calendar)

    def _create_table(self, header: Collection[str]) -> dict[str, str]:
        """Create the table `log`, and map each of its columns to its name in `header`."""
        header_names = find_columns(header, list(self._requested_columns.values()))
        column_names = {key: header_names[name] for key, name in self._requested_columns.items()}
        other_names = [name for name in header if name not in column_names.values()]
        column_names |= find_export_columns(other_names)
        columns = ", ".join(f"{key} varchar" for key in column_names)
        self._connection.execute(f"CREATE TEMP TABLE log ({columns}, line bigint)")
        return column_names

    def _insert_text_rows(self, table_reader: TableReader) -> None:
        """Insert the rows of `table_reader`, the SDK's reader, so that logs support every table format."""
        column_names = self._create_table(table_reader.column_names)
        tables = (
            table_reader.iter_chunks() if self._skips_bad_rows else table_reader.iter_valid_chunks()
        )
        chunks = (
            self._filter_valid_rows(table, column_names)
            for table in track_progress(tables, "Reading the log")
        )
        while batch := list(islice(chunks, _CHUNKS_PER_INSERT)):
            columns = {
                key: np.fromiter(
                    chain(*(chunk[key] for chunk in batch)), int if key == "line" else object
                )
                for key in batch[0]
            }
            self._insert_events(self._connection.from_df(pd.DataFrame(columns)))

    def _filter_valid_rows(self, table: TextTable, column_names: dict[str, str]) -> Columns:
        rows: Columns = {key: table.columns[name] for key, name in column_names.items()} | {
            "line": table.line_numbers
        }
        if not table.parse_errors:
            return rows
        self.parse_errors |= {
            line: f"it {parse_error}" for line, parse_error in table.parse_errors.items()
        }
        return select_events(
            rows,
            [
                row_index
                for row_index, line in enumerate(table.line_numbers)
                if line not in table.parse_errors
            ],
        )

    def _insert_typed_rows(self, log_source: Data) -> None:
        requested_names = list(self._requested_columns.values())
        if isinstance(log_source, str | PathLike):
            relation = self._connection.read_parquet(
                escape_duckdb_path(log_source), binary_as_string=True
            )
        else:
            header = (
                list(map(str, log_source.columns)) if isinstance(log_source, pd.DataFrame) else []
            )
            table = read_raw_table(
                log_source,
                requested_names,
                optional_names=list(find_export_columns(header).values()),
            )
            relation = self._connection.from_df(pd.DataFrame(table.columns))
        column_names = self._create_table(relation.columns)
        columns = (
            f"{_quote_identifier(name)}::varchar AS {key}" for key, name in column_names.items()
        )
        self._insert_events(relation.project(", ".join([*columns, "row_number() OVER () AS line"])))

    def _insert_events(self, events: Any) -> None:
        raw_ids = [raw_id for (raw_id,) in events.project("learner").distinct().fetchall()]
        keys = pd.DataFrame(
            {"spelling": raw_ids, "key": list(map(normalize_id, raw_ids))}, dtype="string"
        )
        joined_events = events.join(self._connection.from_df(keys), "learner = spelling", "left")
        joined_events.project("* EXCLUDE (spelling, key) REPLACE (key AS learner)").insert_into(
            "log"
        )

    def _check_parse_errors(self) -> None:
        """Raise `DataError` for the first invalid row, unless bad rows are skipped."""
        if self.parse_errors and not self._skips_bad_rows:
            raise DataError(f"{self._format_first_error()}. {_BAD_ROW_HINT}")

    def _format_first_error(self) -> str:
        return f"{self._row_label} {min(self.parse_errors)}: {self.parse_errors[min(self.parse_errors)]}"

    def _detect_day_first(self) -> bool | None:
        query = "SELECT DISTINCT trim(time)[:10] FROM log WHERE time[:4] LIKE '%/%' OR time[:4] LIKE '%-%'"
        times = (time for (time,) in self._connection.execute(query).fetchall())
        return infer_day_first(times, self._event_columns.calendar)

    def has_time_of_day(self) -> bool:
        query = "SELECT time, min(line) AS line FROM log GROUP BY 1 ORDER BY md5(time) LIMIT 1000"
        sample = self._connection.execute(query).df().to_dict("list")
        time_config: Any = self._event_columns.to_time_config()
        time_parser = create_time_parser(time_config, self.day_first)
        seconds = filter_valid_events(sample, time_parser, self.parse_errors).seconds
        self._check_parse_errors()
        if not len(seconds):
            raise DataError(
                self._format_first_error() if self.parse_errors else "the log has no events"
            )
        return len({time % SECONDS_PER_DAY for time in seconds}) > 2

    def count_users_by_kind(self) -> dict[str, int]:
        """Return the user count of each event kind with at least `MIN_GROUP_SIZE` users, descending."""
        if not self._event_columns.kind:
            return {}
        query = (
            "SELECT kind, count(DISTINCT learner) FROM log GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 2000"
        )
        rows = self._connection.execute(query).fetchall()
        labels = {
            normalize_category(label): label
            for label in get_distinct_labels(kind for kind, _ in rows)
        }
        user_counts: dict[str, int] = {}
        for kind, user_count in rows:
            if user_count >= MIN_GROUP_SIZE and normalize_category(kind) in labels:
                user_counts.setdefault(labels[normalize_category(kind)], user_count)
        rare_labels = [label for label in labels.values() if label not in user_counts]
        for warning in find_misspellings(self._event_columns.kind, rare_labels, user_counts):
            self._findings.add_finding("misspelling", warning)
        return user_counts

    def read_histories(self, event_config: StoredEvents) -> dict[str, History]:
        """Return each user's history under `event_config`, without duplicate or misdated events."""
        config: Any = {key: value for key, value in event_config.items() if key != "calendar"}
        reader = EventReader(config | self._event_columns.to_time_config(), self.day_first)

        def aggregate_events(events: TimedEvents) -> ParsedEvents:
            self._check_parse_errors()
            return reader.aggregate_events(events, None)

        log = clean_log(self, reader.time_parser, aggregate_events)
        if self.parse_errors:
            message = f"{len(self.parse_errors)} events cannot be read and are left out"
            self._findings.add_finding(
                "rows_left_out", f"{message}, first on {self._row_label} {min(self.parse_errors)}."
            )
        if log.duplicate_count:
            message = f"{log.duplicate_count} events were exported more than once, and count once."
            self._findings.add_finding("repeated_events", message)
        histories, self.end_days = resolve_observation_windows(log, self._findings)
        return histories

    def iter_learners(
        self, learner_ids: Collection[str] | None = None
    ) -> Iterable[tuple[str, Columns]]:
        """Yield each of `learner_ids`, or every learner if None, with their events in file order."""
        if learner_ids is not None:
            return self._iter_user_events("learner IN (SELECT unnest(?))", list(learner_ids))
        return track_progress(
            self._iter_user_events("true"), "Reading events", min(self._user_count, MAX_USERS)
        )

    def infer_file_boundaries(self) -> list[int]:
        """Return the lines at which exports were concatenated without a header.

        Only learners whose first timestamp recurs later are scanned, and usually there are none.
        """
        repeat_condition = """learner IN (
            SELECT learner FROM log
            JOIN (SELECT learner, arg_min(time, line) AS opening FROM log GROUP BY 1) USING (learner)
            GROUP BY 1 HAVING max(line) FILTER (time = opening) > min(line) FILTER (time <> opening))"""
        learner_events = (events for _, events in self._iter_user_events(repeat_condition))
        return infer_file_boundaries(learner_events, min(self._user_count, MAX_USERS))

    def _iter_user_events(
        self, sql_condition: str, *sql_parameters: Any
    ) -> Iterator[tuple[str, Columns]]:
        result = self._connection.execute(
            f"SELECT * FROM log WHERE {sql_condition} ORDER BY learner, line", sql_parameters
        )
        learner = ""
        pending_columns = dict[str, list[Any]]()
        while len(chunk := result.fetch_df_chunk(100)):
            users = chunk.pop("learner").to_numpy(object)
            starts = [0, *(np.flatnonzero(users[1:] != users[:-1]) + 1).tolist()]
            chunk_columns = {key: chunk[key].tolist() for key in chunk}
            for start, stop in zip(starts, [*starts[1:], len(users)], strict=True):
                if users[start] != learner and pending_columns:
                    yield learner, pending_columns
                    pending_columns = {}
                learner = users[start]
                for key, values in chunk_columns.items():
                    pending_columns.setdefault(key, []).extend(values[start:stop])
        if pending_columns:
            yield learner, pending_columns


def _quote_identifier(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'
