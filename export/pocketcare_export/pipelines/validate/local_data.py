"""Audit local records and parse them exactly as a device running the bundle would."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pocketcare import Field
from pocketcare.bundle import Bundle
from pocketcare.i18n import DEFAULT_LANGUAGE
from pocketcare.inputs import EncodedBatch, FieldEncoder, RowEncoder, encode_column
from pocketcare.model import create_assessor, create_scorer
from pocketcare.tabular import ColumnDeclaration, ReadOptions
from pocketcare.triage import Predictions

from ...data.audit.audit_table import AuditResult, audit_table
from ...data.audit.issues import TableRoles, get_table_roles
from ...data.audit.sentinels import find_sentinel_rows
from ...data.censoring_model import add_censoring_model
from ...data.churn.activity_dataset import ActivityCohort, build_activity_cohort
from ...data.churn.event_log import open_event_log
from ...data.clusters import assign_person_and_unit_ids
from ...data.cohort import Cohort
from ...data.collected_columns import find_flagged_rows, find_intervention_rows, find_pending_rows
from ...data.follow_up_dates import add_follow_up_time
from ...data.read_options import get_read_options
from ...data.sources import Data, read_raw_table
from ...data.subgroups import Subgroups, get_subgroups
from ...data.table_dataset import normalize_labels
from ...data.unknown_outcomes import check_unknown_outcomes
from ...errors import DataError, reraise_as
from ...findings import Findings
from ...privacy import MIN_GROUP_SIZE, has_min_group_size
from ...spec.schema import Spec
from ...utils.progress import log_message
from .derived_columns import compute_derived_columns, replace_derived_features
from .local_design import adapt_design_to_table, list_design_columns
from .outcomes import attach_outcomes


@dataclass(frozen=True)
class LocalRows:
    """All rows of a local table. `raw_values` includes numbers that input validation rejects.

    `cohort` contains the outcomes, which are undefined where `has_outcome` is false.
    """

    cohort: Cohort
    columns: dict[str, Any]
    raw_values: np.ndarray
    level: np.ndarray
    is_scored: np.ndarray
    has_outcome: np.ndarray
    groups: Subgroups
    # Rows where a prediction changed, or may have changed, care; and rows flagged at that time.
    is_guided: np.ndarray
    was_flagged: np.ndarray | None
    is_waiting: np.ndarray

    @property
    def is_usable(self) -> np.ndarray:
        return self.is_scored & self.has_outcome

    @cached_property
    def usable_cohort(self) -> Cohort:
        cohort = self.cohort.select_rows(self.is_usable)
        return cohort if isinstance(cohort, ActivityCohort) else add_censoring_model(cohort)

    @property
    def usable_groups(self) -> Subgroups:
        return {name: labels[self.is_usable] for name, labels in self.groups.items()}


def predict_triage_levels(bundle: Bundle, columns: dict[str, Any]) -> Predictions:
    """Predict risks and levels for `columns`, skipping danger signs that read an absent column."""
    manifest = bundle.manifest.copy()
    missing_questions = [
        field["name"] for field in manifest.get("questions", ()) if field["name"] not in columns
    ]
    # This evaluation computes a new verdict, so a stored "stop" must not make every row unsure.
    manifest.pop("verdict", None)
    manifest["questions"] = [field | {"optional": True} for field in manifest.get("questions", ())]
    manifest["danger"] = [
        sign
        for sign in manifest.get("danger", ())
        if not any(
            isinstance(step, list) and step[1] in missing_questions for step in sign["steps"]
        )
    ]
    assessor = create_assessor(bundle._replace(manifest=manifest), create_scorer(bundle))
    with reraise_as(DataError):
        return Predictions(
            assessor, columns, missing_questions, DEFAULT_LANGUAGE, raise_on_error=False
        )


def read_local_rows(
    bundle: Bundle,
    spec: Spec,
    data_source: Data,
    group_columns: Sequence[str],
    requires_outcome: bool,
    findings: Findings,
) -> LocalRows:
    if spec.events:
        if group_columns:
            raise DataError("a log has no columns to group by: evaluate each site's log by itself")
        rows = _read_log_rows(bundle, spec, data_source, findings)
    else:
        rows = _read_table_rows(
            bundle, spec, data_source, group_columns, requires_outcome, findings
        )
    if not has_min_group_size(rows.cohort.person):
        raise DataError(f"the data needs {MIN_GROUP_SIZE} people, or its figures would expose them")
    return rows


def _read_log_rows(bundle: Bundle, spec: Spec, data_source: Data, findings: Findings) -> LocalRows:
    assert spec.events is not None
    activity = bundle.manifest["activity"]
    scorer = create_scorer(bundle)
    with open_event_log(data_source, spec.events, findings, spec.encoding) as log:
        histories = log.read_histories(activity)
    cohort = build_activity_cohort(spec, histories, activity, log.end_days)
    cohort = replace(cohort, fields=scorer.fields, times=scorer.head.times)
    columns = {field.name: values for field, values in zip(cohort.fields, cohort.x.T, strict=True)}
    all_rows_mask = np.ones(len(cohort), bool)
    level = predict_triage_levels(bundle, columns).level
    return LocalRows(
        cohort,
        columns,
        cohort.x,
        level,
        all_rows_mask,
        all_rows_mask,
        {},
        ~all_rows_mask,
        None,
        ~all_rows_mask,
    )


def _read_table_rows(
    bundle: Bundle,
    spec: Spec,
    data_source: Data,
    group_columns: Sequence[str],
    requires_outcome: bool,
    findings: Findings,
) -> LocalRows:
    spec = replace_derived_features(bundle, spec)
    outcome_columns = spec.outcome.columns
    questions = [field["name"] for field in bundle.manifest.get("questions", ())]
    required_columns = [
        *spec.feature_columns,
        *group_columns,
        *(spec.outcome.required_columns if requires_outcome else ()),
    ]
    table = read_raw_table(
        data_source,
        required_columns,
        True,
        spec.encoding,
        [*questions, *outcome_columns, *spec.outcome.date_columns, *list_design_columns(spec)],
        outcome_columns,
        _get_read_options(bundle, spec),
    )
    if spec.outcome.columns[0] in table.columns:
        table = add_follow_up_time(spec.outcome, table, requires_outcome)
    has_outcomes = all(name in table.columns for name in outcome_columns)
    spec = adapt_design_to_table(spec, table, has_outcomes, findings)
    roles = {
        name: role for name, role in get_table_roles(spec).columns.items() if name in table.columns
    }
    audit = audit_table(
        table, TableRoles(roles, spec.person, spec.group), infer_group=not spec.group
    )
    if audit.group_column and not spec.group:
        log_message(f"Intervals treat each {audit.group_column} as a cluster.")
        spec = spec.model_copy(update={"group": audit.group_column})
    has_sentinel = _apply_audit_issues(audit, spec, findings)

    source_columns = compute_derived_columns(bundle, audit.table.columns)
    encoder = create_scorer(bundle).encoder
    columns = {
        name: source_columns[name]
        for name in (*encoder.column_indexes, *questions)
        if name in source_columns
    }
    predictions = predict_triage_levels(bundle, columns)
    raw_values = np.column_stack(
        [_encode_unbounded_column(field, source_columns[field.name]) for field in encoder.inputs]
    )
    raw_values[has_sentinel] = np.inf
    all_rows_mask = np.ones(len(raw_values), bool)
    person_ids, cluster_ids = assign_person_and_unit_ids(spec, audit, raw_values, all_rows_mask)
    cohort = Cohort(
        encoder.fields,
        ("no", "yes"),
        (1,),
        _encode_features(encoder, columns),
        np.zeros(len(raw_values), int),
        person_ids,
        cluster_ids,
    )
    has_outcome = ~all_rows_mask
    is_due = ~find_pending_rows(source_columns)
    if not is_due.all():
        log_message(
            f"{np.count_nonzero(~is_due)} rows are still within their follow-up, and are not scored."
        )
    if has_outcomes:
        cohort, has_outcome = attach_outcomes(cohort, bundle, spec, audit, findings)
    if has_outcome.any():
        for finding in check_unknown_outcomes(
            encoder.inputs, raw_values[is_due], ~has_outcome[is_due]
        ):
            findings.add_finding(*finding)
    groups = {
        name: np.where((labels := normalize_labels(source_columns[name])) == "", "blank", labels)
        for name in group_columns
    }
    is_scored = ~np.isnan(predictions.risk) & ~has_sentinel
    return LocalRows(
        cohort,
        columns,
        raw_values,
        predictions.level,
        is_scored,
        has_outcome,
        groups or get_subgroups(cohort, spec, None),
        find_intervention_rows(source_columns),
        find_flagged_rows(source_columns),
        ~is_due,
    )


def _get_read_options(bundle: Bundle, spec: Spec) -> ReadOptions:
    """Return the options of `spec`, with the questions of `bundle`, which `spec` omits."""
    options = get_read_options(spec)
    declarations = {
        field.name: ColumnDeclaration.from_field(field)
        for field in map(Field.from_json, bundle.manifest.get("questions", ()))
    }
    return replace(options, declarations={**declarations, **options.declarations})


def _apply_audit_issues(audit: AuditResult, spec: Spec, findings: Findings) -> np.ndarray:
    """Raise or record the issues in `audit`; return a mask of rows with a missing-value sentinel."""
    has_sentinel = np.zeros(len(audit.person_ids), bool)
    for issue in audit.issues:
        if issue.column in (None, *spec.outcome.columns):
            if issue.action == "stop":
                raise DataError(audit.format_issue(issue))
            findings.add_finding(issue.code, issue.message)
        elif issue.column in spec.feature_columns and issue.code == "missing_mark":
            has_sentinel |= find_sentinel_rows(audit.columns[issue.column], issue.sentinels)
            findings.add_finding(
                "unknown_mark",
                f'{issue.column} has {", ".join(issue.sentinels)}, which seems to stand for "missing". '
                "The bundle does not know that, so those rows are left out. Leave such cells blank.",
            )
    return has_sentinel


def _encode_unbounded_column(field: Field, column_values: Any) -> np.ndarray:
    if not field.values:
        field = field._replace(type="number", range=(-np.inf, np.inf))
    return encode_column(FieldEncoder(field), column_values)


def _encode_features(encoder: RowEncoder, columns: dict[str, Any]) -> np.ndarray:
    return EncodedBatch(encoder, {name: columns[name] for name in encoder.column_indexes}).x
