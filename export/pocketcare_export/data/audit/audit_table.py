"""Run the table audit that `init` and `build` share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...privacy import MIN_GROUP_SIZE
from ..collected_columns import find_metadata_columns
from ..sources import RawTable
from ..splits import fill_missing_ids, group_duplicate_rows
from .calendars import find_calendar_issues
from .factorized_column import FactorizedColumn
from .id_columns import find_group_column, find_person_column, get_person_ids, is_person_group
from .identifiers import find_identifier_issues, find_rounded_ids, is_survey_export
from .issues import AuditIssue, ColumnRole, TableRoles, format_feature_section
from .leakage import find_leakage, sample_rows_by_outcome
from .non_data_rows import find_non_data_rows
from .overlap import find_test_overlap
from .sentinels import (
    find_follow_up_end,
    find_null_island_issues,
    find_sentinel_issues,
    find_sentinel_rows,
    get_likely_sentinels,
)
from .tick_boxes import find_tick_box_issues
from .units import find_unit_issues


@dataclass(frozen=True, eq=False)
class AuditResult:
    """The result of `audit_table`.

    `table` omits the excluded rows, and `columns` holds its factorized columns. `person_column` is
    the declared or detected person id column, and `person_ids` has one id per row. `issues` covers
    both used and unused columns.
    """

    table: RawTable
    columns: dict[str, FactorizedColumn]
    person_column: str | None
    group_column: str | None
    person_ids: np.ndarray
    issues: list[AuditIssue]

    def format_issue(self, issue: AuditIssue) -> str:
        """Return the message of `issue`, prefixed by the location of its first sentinel, if any."""
        if not (issue.column and issue.sentinels):
            return issue.message
        row_index = int(find_sentinel_rows(self.columns[issue.column], issue.sentinels).argmax())
        return f"{self.table.format_location(row_index)}: {issue.message}"

    def find_leakage_issues(
        self, is_adverse: np.ndarray, has_outcome: np.ndarray
    ) -> Iterator[AuditIssue]:
        """Yield an issue for each column that leaks `is_adverse`, on the rows where `has_outcome`.

        These are separate from `issues`, which may be needed first to determine the adverse
        outcome.
        """
        row_indexes = np.flatnonzero(has_outcome)[sample_rows_by_outcome(is_adverse[has_outcome])]
        for name, column in self.columns.items():
            codes = column.codes[row_indexes]
            values = column.numbers[codes] if column.is_numeric else codes.astype(float)
            values[~column.is_present[codes]] = np.nan
            yield from find_leakage(name, values, is_adverse[row_indexes], not column.is_numeric)


def audit_table(
    table: RawTable,
    roles: TableRoles,
    test_audit: AuditResult | None = None,
    infer_group: bool = False,
) -> AuditResult:
    """Audit `table`, excluding non-data rows and any overlap with `test_audit`."""
    columns = _factorize_columns(table, roles)
    issues = []
    is_excluded = np.zeros(len(table.row_names), bool)
    for row_mask, issue in find_non_data_rows(table, columns, roles.outcome):
        is_excluded |= row_mask
        issues.append(issue)
    if is_excluded.any():
        columns = _factorize_columns(table := table.select_rows(~is_excluded), roles)
    collected_names = find_metadata_columns(columns)
    if {"case", "entry_id"} <= collected_names.keys() and roles.person is None:
        roles = replace(roles, person=collected_names["case"])
    if roles.person is None:
        roles = replace(roles, person=table.find_repeated_person_column())
    person_column = roles.person or (
        find_person_column(columns, roles) if roles.person is None else None
    )
    if person_column and person_column not in (roles.person, roles.group):
        issues.append(_make_repeated_people_issue(person_column))
    if infer_group:
        roles = replace(roles, group=find_group_column(columns, roles, person_column))
    for name in filter(None, {person_column: 0, roles.group: 0}):
        issues += find_rounded_ids(columns[name])
    if test_audit is not None and len(table.row_names) and len(test_audit.table.row_names):
        is_excluded, overlap_issues = find_test_overlap(
            columns,
            test_audit.columns,
            roles,
            person_column or _get_test_person_column(test_audit, columns),
        )
        issues += overlap_issues
        if is_excluded.any():
            columns = _factorize_columns(table := table.select_rows(~is_excluded), roles)
    person_ids = _assign_person_ids(columns, roles, person_column)
    if len(person_ids) >= MIN_GROUP_SIZE:
        issues += _find_column_issues(columns, roles, person_column, person_ids)
    return AuditResult(table, columns, person_column, roles.group, person_ids, issues)


def _factorize_columns(table: RawTable, roles: TableRoles) -> dict[str, FactorizedColumn]:
    return {
        name: FactorizedColumn(name, column, roles.columns.get(name))
        for name, column in table.columns.items()
    }


def _get_test_person_column(
    test_audit: AuditResult, columns: dict[str, FactorizedColumn]
) -> str | None:
    return test_audit.person_column if test_audit.person_column in columns else None


def _make_repeated_people_issue(column_name: str) -> AuditIssue:
    message = (
        f"{column_name} repeats, so its rows count as one person and stay on one side of every split. "
        f'Put person = "{column_name}" in the spec to agree, or person = false if it does not name people.'
    )
    return AuditIssue("repeated_people", None, message, "acted")


def _assign_person_ids(
    columns: dict[str, FactorizedColumn], roles: TableRoles, person_column: str | None
) -> np.ndarray:
    if person_column:
        return fill_missing_ids(get_person_ids(columns[person_column]))
    if (
        roles.group
        and roles.person is None
        and is_person_group(columns[roles.group], ids := get_person_ids(columns[roles.group]))
    ):
        return fill_missing_ids(ids)
    # If no features are declared yet, skip row-number columns, which would hide duplicates.
    features = [
        name for name, role in roles.columns.items() if role.kind in ("number", "category", "date")
    ]
    non_unique_names = [
        name
        for name, column in columns.items()
        if column.distinct_count < 0.9 * column.present_count
    ]
    codes = np.column_stack(
        [columns[name].codes for name in features or non_unique_names or columns]
    )
    return group_duplicate_rows(codes) if len(codes) else np.zeros(0, int)


def _find_column_issues(
    columns: dict[str, FactorizedColumn],
    roles: TableRoles,
    person_column: str | None,
    person_ids: np.ndarray,
) -> Iterator[AuditIssue]:
    is_from_survey = is_survey_export(columns)
    location_columns: dict[ColumnRole, list[FactorizedColumn]] = {}
    collected_names = find_metadata_columns(columns)
    metadata_names = set(collected_names.values()) if "entry_id" in collected_names else set()
    for name in {**roles.columns, **columns}:
        column = columns[name]
        inferred_role = ColumnRole(
            "number" if column.is_numeric else "category", format_feature_section(name)
        )
        role = roles.columns.get(name, inferred_role)
        if role.kind == "date":
            yield from find_calendar_issues(column, role)
            continue
        if role.kind == "category":
            yield from find_tick_box_issues(column, role)
        if role.kind == "time" and roles.outcome:
            role = replace(role, values=tuple(find_follow_up_end(column, columns[roles.outcome])))
        if role.kind == "place":
            location_columns.setdefault(role, []).append(column)
        elif name in metadata_names and name not in roles.columns:
            yield AuditIssue("bookkeeping", name, f"{name} was added by collect.", "tell")
            continue
        elif role.is_feature:
            yield from find_identifier_issues(column, role, is_from_survey, name == person_column)
        sentinel_issues = list(find_sentinel_issues(column, role, person_ids))
        for issue in sentinel_issues:
            if role.kind != "place" or issue.sentinels != ("0",):
                yield issue
        yield from find_unit_issues(column, role, get_likely_sentinels(sentinel_issues))
    for role, axes in location_columns.items():
        yield from find_null_island_issues(axes, role)
