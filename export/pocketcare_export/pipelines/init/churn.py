"""Draft a churn spec from an event log, using statistics of `MIN_GROUP_SIZE` or more learners."""

from collections.abc import Collection
from typing import Any

import numpy as np
import tomlkit

from pocketcare.errors import format_choices
from pocketcare.events import History
from pocketcare.inputs import normalize_text
from pocketcare.tabular import FilePath, ReadOptions, TableReader

from ...data.churn import labels
from ...data.churn.event_log import CalendarError, open_event_log
from ...data.dataset import MIN_PEOPLE
from ...errors import DataError, reraise_as
from ...findings import Findings
from ...privacy import MIN_GROUP_SIZE
from ...spec.events import EventColumns
from ...spec.outcome import Outcome
from ...survival.follow_up import FollowUp
from .features import DraftSection
from .toml_writer import comment_out_lines, derive_model_name, format_section

# Accepted names for each column, in order of priority.
_COLUMN_ALIASES = {
    "user": "learner user student participant player client person member patient device",
    "time": "time timestamp datetime date created_at event_time event_date day",
    "kind": "kind event_type event_name event activity_type activity action type",
    "count": "count clicks events n",
}
_HORIZONS = (30, 14, 7)
_DEFAULT_GAP_DAYS = 28
_MAX_LISTED_KINDS = 5
_KEY_COMMENTS = {
    "skip_bad_rows": "CHECK: better, mend the events that init could not read",
    "churn_gap": "idle days in a row that count as having stopped",
    "horizon": "the risk is of stopping within this many days",
    "threshold": "a risk from here up is high; this is the average risk",
    "calendar": "CHECK: the log's dates suggest this calendar",
    "timezone": "CHECK: days begin at midnight here, such as Africa/Nairobi",
}


def draft_churn_spec(log_path: FilePath, encoding: str | None = None) -> str:
    columns = _detect_event_columns(log_path, encoding)
    try:
        return _draft_from_columns(log_path, encoding, columns)
    except CalendarError as error:
        return _draft_from_columns(log_path, encoding, columns | {"calendar": error.calendar})


def _draft_from_columns(log_path: FilePath, encoding: str | None, columns: dict[str, Any]) -> str:
    """Draft the spec of the log at `log_path`, whose `[events]` table is `columns`."""
    findings = Findings()
    event_columns = EventColumns(**columns)
    with open_event_log(log_path, event_columns, findings, encoding, skip_bad_rows=True) as log:
        has_clock = log.has_time_of_day()
        kinds = list(log.count_users_by_kind())
        histories = log.read_histories(
            {"timezone": event_columns.timezone, "has_clock": False, "kinds": [], "other_kinds": []}
        )
    if len(histories) < MIN_PEOPLE:
        raise DataError(
            f"a model needs {MIN_PEOPLE} learners, and {event_columns.user} has {len(histories)}"
        )
    if 2 * sum(len(history.days) > 1 for history in histories.values()) < MIN_PEOPLE:
        raise DataError(
            f"hardly any {event_columns.user} has rows on two days, so this is no event log; for a table, "
            "name the column to predict with --outcome"
        )
    root_section = DraftSection({"name": derive_model_name(log_path), "teacher": "survival-forest"})
    assert root_section.table is not None
    root_section.table |= {"encoding": encoding} if encoding else {}
    root_section.table |= {"skip_bad_rows": True} if log.parse_errors else {}
    # The omitted findings may contain a rare kind or a line of the log, and were already printed.
    root_section.comments += [
        finding.message
        for finding in findings
        if finding.code not in ("misspelling", "rows_left_out")
    ]
    events_section = DraftSection(
        columns | ({"timezone": event_columns.timezone} if has_clock else {})
    )
    actions = {kind: {"cost": 1} for kind in kinds[:_MAX_LISTED_KINDS] or ["event"]}
    lines = [
        "# A draft. Settle each CHECK. See docs/logs.md.",
        *format_section(root_section, _KEY_COMMENTS),
        "\n[outcome]",
        *format_section(_draft_churn_outcome(histories, log.end_days), _KEY_COMMENTS),
        "\n[events]  # CHECK: these columns were chosen by their names",
        *format_section(events_section, _KEY_COMMENTS),
        "\n# Plans ask for nothing until you allow it. The most widely used kinds:",
        *comment_out_lines(tomlkit.dumps({"actions": actions})),
    ]
    return "\n".join(lines) + "\n"


@reraise_as(DataError)
def _detect_event_columns(log_path: FilePath, encoding: str | None) -> dict[str, Any]:
    aliases = {key: _expand_aliases(key) for key in _COLUMN_ALIASES}
    all_aliases = [name for names in aliases.values() for name in names]
    reader = TableReader(log_path, (), encoding, all_aliases, ReadOptions(is_log=True))
    if "learner" in (log_columns := reader.metadata.log_columns) and "time" in log_columns:
        return {"user" if key == "learner" else key: name for key, name in log_columns.items()}
    header = reader.column_names
    matches = {
        key: name for key in _COLUMN_ALIASES if (name := _find_first_column(aliases[key], header))
    }
    if missing_keys := [key for key in ("user", "time") if key not in matches]:
        raise DataError(
            "for a table, name the column to predict with --outcome. For an event log, call the "
            f"{' and '.join(missing_keys)} column so; this file has {format_choices(header)}"
        )
    return matches


def _expand_aliases(column_role: str) -> list[str]:
    templates = ("{}", "{}_id", "{}id", "id_{}") if column_role == "user" else ("{}",)
    names = [
        template.format(name)
        for name in _COLUMN_ALIASES[column_role].split()
        for template in templates
    ]
    return [alias for name in names for alias in (name, name.replace("_", " "))]


def _find_first_column(candidate_names: list[str], header: Collection[str]) -> str | None:
    header_names = {normalize_text(name): name for name in header}
    return next((header_names[name] for name in candidate_names if name in header_names), None)


def _draft_churn_outcome(
    histories: dict[str, History], end_days_by_user: dict[str, int]
) -> DraftSection:
    end_days = np.array([end_days_by_user[user] for user in histories])
    comments = []
    limits = (
        Outcome.model_fields[key].default
        for key in ("max_returning_share", "max_returning_activity")
    )
    try:
        churn_gap = labels.select_churn_gap(histories.values(), end_days, *limits)
        comments.append("This is the shortest gap after which few learners return, and do little.")
    except DataError:
        churn_gap = _DEFAULT_GAP_DAYS
        comments.append("CHECK: learners return after pauses of any length, so choose the gap.")
    survival_labels = [
        labels.compute_time_to_churn(
            history.days,
            labels.find_days_at_risk(history.days, churn_gap, end_day),
            churn_gap,
            end_day,
        )
        for history, end_day in zip(histories.values(), end_days.tolist(), strict=True)
    ]
    time, event = np.concatenate(survival_labels, 1)
    max_follow_up = np.sort([times.max(initial=0) for times, _ in survival_labels])[-MIN_GROUP_SIZE]
    horizon = next((days for days in _HORIZONS if 2 * days <= max_follow_up), _HORIZONS[-1])
    if sum(events.any() for _, events in survival_labels) < MIN_GROUP_SIZE:
        comments.append("CHECK: this does not build yet, since too few learners are seen to stop.")
        return DraftSection(
            {"churn_gap": churn_gap, "horizon": horizon, "threshold": 0.5}, comments
        )
    risk = FollowUp(time, event).estimate_incidence(np.array([horizon]))[0]
    threshold = min(max(float(f"{risk:.2g}"), 0.01), 0.99)
    return DraftSection(
        {"churn_gap": churn_gap, "horizon": horizon, "threshold": threshold}, comments
    )
