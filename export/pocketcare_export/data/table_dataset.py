"""Load a table with one row per record as a dataset."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pocketcare import Field
from pocketcare.inputs import (
    EncodedBatch,
    FieldEncoder,
    encode_column,
    flatten_fields,
)

from ..errors import DataError
from ..findings import Findings
from ..privacy import count_people, has_min_group_size
from ..spec.schema import Spec
from ..survival.follow_up import CENSORING
from . import profiling
from .audit.audit_table import AuditResult, audit_table
from .audit.design_columns import check_design_is_settled, convert_entry_dates
from .audit.issues import get_table_roles
from .audit.similar_rows import check_row_independence
from .censoring_model import add_censoring_model
from .clusters import assign_person_and_unit_ids
from .cohort import Cohort, SurvivalCohort
from .collected_columns import find_intervention_rows, find_metadata_columns, find_pending_rows
from .dataset import MIN_PEOPLE, Dataset, compute_max_blanks, split_cohort
from .derived_columns import (
    add_derived_columns,
    create_declared_encoder,
    create_table_encoder,
    encode_table,
    profile_sources,
    separate_sources,
)
from .follow_up_dates import add_follow_up_time
from .labels import find_misspellings, get_distinct_labels
from .outcome_declaration import check_event_name
from .outcomes import get_outcome_classes
from .pooling import pool_unseen_categories
from .questions import evaluate_checks
from .read_options import get_read_options
from .row_validation import (
    blank_invalid_features,
    find_check_failures,
    find_invalid_rows,
    read_validated_outcomes,
)
from .sources import Data, RawTable, find_columns, read_raw_table
from .study_design import COLLECTED_ENTRY_MESSAGE, check_effective_size, read_design_values
from .unknown_outcomes import check_unknown_outcomes

MissingValuePolicy = Callable[[Cohort, RawTable], Sequence[bool]]


def load_dataset(
    spec: Spec,
    train_source: Data | RawTable,
    test_source: Data | None,
    findings: Findings,
    missing_value_policy: MissingValuePolicy | None = None,
) -> Dataset:
    """Read, audit, encode and split the table `train_source`, and optionally `test_source`.

    `missing_value_policy` returns a mask of the columns in which the model accepts NaN. The default
    is each input's `blank_learned`.
    """
    required_names = [*spec.feature_columns, *spec.outcome.required_columns]
    table = read_raw_table(
        train_source,
        required_names,
        True,
        spec.encoding,
        [*_get_auxiliary_columns(spec), *spec.outcome.date_columns],
        spec.outcome.columns,
        options=get_read_options(spec, is_training=True),
    )
    table = add_follow_up_time(spec.outcome, table)
    spec = _adapt_spec_to_collected_table(spec, table, findings)
    find_columns(table.columns, _get_auxiliary_columns(spec))
    id_column_names = [name for name in (spec.group, spec.person) if name]
    test_audit = None
    if test_source is not None:
        test_table = read_raw_table(
            test_source,
            [*required_names, *spec.design_columns],
            True,
            spec.encoding,
            [*id_column_names, *spec.outcome.date_columns],
            spec.outcome.columns,
            options=get_read_options(spec),
        )
        test_audit = _audit_test_table(spec, add_follow_up_time(spec.outcome, test_table), findings)
    audit = audit_table(table, get_table_roles(spec), test_audit)
    _report_audit_issues(audit, spec, findings)
    raw_table = audit.table.select_columns(required_names)

    def profile_fields(cohort: Cohort, is_training: np.ndarray) -> Cohort:
        cohort = profiling.profile_cohort(spec, cohort, is_training)
        cohort = profile_sources(spec, cohort, is_training)
        for field in (
            candidate for candidate in cohort.fields if not spec.features[candidate.name].values
        ):
            common_values = [value for value in field.values if value not in field.rare]
            for warning in find_misspellings(field.name, field.rare, common_values):
                findings.add_finding("misspelling", warning)
        blank_learned_mask = [field.blank_learned for field in cohort.inputs]
        return profiling.impute_fallbacks(
            cohort,
            missing_value_policy(cohort, add_derived_columns(spec, raw_table))
            if missing_value_policy
            else blank_learned_mask,
        )

    def read_test_cohort(reference_cohort: Cohort) -> Cohort:
        assert test_audit is not None
        return add_censoring_model(
            _encode_test_cohort(spec, test_audit, reference_cohort, findings)
        )

    return split_cohort(
        spec,
        add_censoring_model(_encode_cohort(spec, audit, findings)),
        profile_fields,
        None if test_source is None else read_test_cohort,
    )


def _get_auxiliary_columns(spec: Spec) -> list[str]:
    return [
        name for name in (spec.group, spec.person, spec.report.area, *spec.design_columns) if name
    ]


def _adapt_spec_to_collected_table(spec: Spec, table: RawTable, findings: Findings) -> Spec:
    """Return `spec` without the auxiliary columns that a `table` from `collect` lacks.

    Devices record the case id, but not the original table's group, person, area or weight.
    """
    if not find_metadata_columns(table.columns):
        return spec
    if has_min_group_size(np.flatnonzero(find_intervention_rows(table.columns))):
        findings.add_finding(
            "guided_care",
            "a model guided the care of some of these people. If that care helped, a model that "
            "learns from them will understate the risk of those who go without it.",
        )
    absent_names = [name for name in _get_auxiliary_columns(spec) if name not in table.columns]
    if spec.group in absent_names:
        message = f"devices do not record {spec.group}, so only each case's rows are kept together."
        findings.add_finding("group_not_collected", message)
    spec_updates: dict[str, Any] = {
        key: None for key in ("group", "person", "weight") if getattr(spec, key) in absent_names
    }
    if spec.outcome.entry in absent_names:
        raise DataError(
            f"{COLLECTED_ENTRY_MESSAGE}, or put entry = false if every assessment was at time 0"
        )
    if spec.report.area in absent_names:
        spec_updates["report"] = spec.report.model_copy(update={"area": None})
    return spec.model_copy(update=spec_updates)


def _report_audit_issues(audit_result: AuditResult, spec: Spec, findings: Findings) -> None:
    """Raise `DataError` for blocking issues in `audit_result`, and add the rest to `findings`.

    Issues in columns that `spec` does not use are ignored.
    """
    used_columns = {None, *spec.feature_columns, *spec.outcome.columns}
    issues = [issue for issue in audit_result.issues if issue.column in used_columns]
    if errors := [audit_result.format_issue(issue) for issue in issues if issue.action == "stop"]:
        raise DataError("\n".join(errors))
    grouped_issues = defaultdict(list)
    for issue in issues:
        is_groupable = issue.code == "possible_missing_mark"
        grouped_issues[issue.sentinels if is_groupable else issue].append(issue)
    for first_issue, *other_issues in grouped_issues.values():
        suffix = f" The same goes for {', '.join(str(other_issue.column) for other_issue in other_issues)}."
        findings.add_finding(
            first_issue.code, first_issue.message + (suffix if other_issues else "")
        )


def _audit_test_table(spec: Spec, table: RawTable, findings: Findings) -> AuditResult:
    """Audit the test `table`. Its features are validated later, by the device's rules."""
    absent_keys = {
        key: None
        for key in ("group", "person")
        if getattr(spec, key) not in (False, *table.columns)
    }
    audit = audit_table(table, get_table_roles(spec.model_copy(update=absent_keys)))
    for issue in audit.issues:
        if issue.action == "stop" and issue.column in (None, *spec.outcome.columns):
            raise DataError(f"in the test table, {audit.format_issue(issue)}")
        if issue.code in ("not_data", "rejected_rows"):
            findings.add_finding(issue.code, f"in the test table, {issue.message}")
    return audit


def _encode_cohort(spec: Spec, audit_result: AuditResult, findings: Findings) -> Cohort:
    raw_table = audit_result.table
    encoder = create_declared_encoder(spec, raw_table.columns)
    fields = encoder.fields
    classes, bad_codes = get_outcome_classes(spec.outcome, raw_table.columns)
    check_event_name(spec.outcome)
    y, time = read_validated_outcomes(spec, raw_table, classes, findings)
    x = encode_table(encoder, raw_table.columns)
    is_kept = ~np.isnan(y + time)
    is_due = ~find_pending_rows(raw_table.columns)
    for finding in check_unknown_outcomes(flatten_fields(fields), x[is_due], ~is_kept[is_due]):
        findings.add_finding(*finding)
    is_censored = (y == CENSORING) & (time < (spec.outcome.horizon or 0))
    check_design_is_settled(
        convert_entry_dates(spec.outcome, raw_table, audit_result.columns), spec, is_censored
    )
    design = read_design_values(spec, raw_table, time, is_kept, findings)
    is_kept &= design.is_usable
    if spec.blank_bad_cells:
        blank_invalid_features(encoder, x, raw_table, findings)
    is_kept[find_invalid_rows(spec, audit_result, encoder, x, is_kept, findings)] = False
    is_kept[find_check_failures(spec, raw_table, fields, x, is_kept, findings)] = False
    x = x[is_kept]
    y = y[is_kept].astype(int)
    if len(y) < MIN_PEOPLE:
        raise DataError(f"a model needs {MIN_PEOPLE} people, and the table has {len(y)} good rows")
    person_ids, unit_ids = assign_person_and_unit_ids(spec, audit_result, x, is_kept)
    if count_people(person_ids) < MIN_PEOPLE:
        hint = ". Equal rows count as one, unless `person` names an id column"
        if audit_result.person_column:
            hint = f" in {audit_result.person_column}"
        count_description = f"{count_people(person_ids)} distinct people{hint}"
        raise DataError(f"a model needs {MIN_PEOPLE} people, and the table has {count_description}")
    design = design.select_rows(is_kept)
    check_effective_size(spec, design)
    cohort = Cohort(
        fields,
        classes,
        bad_codes,
        x,
        y,
        person_ids,
        unit_ids,
        sampling_weight=design.sampling_weight,
    )
    cohort = separate_sources(spec, cohort)
    if spec.person is None and not audit_result.person_column:
        used_columns = {
            spec.group,
            *spec.design_columns,
            *spec.feature_columns,
            *spec.outcome.columns,
        }
        unused_columns = {
            name: column
            for name, column in audit_result.columns.items()
            if name not in used_columns
        }
        check_row_independence(cohort, unused_columns, is_kept)
    if spec.group and len(np.unique(person_ids)) > len(np.unique(unit_ids)):
        cohort = replace(cohort, site=normalize_labels(raw_table.columns[spec.group])[is_kept])
    if spec.report.area:
        cohort = replace(
            cohort, area=normalize_labels(raw_table.columns[spec.report.area])[is_kept]
        )
    if spec.outcome.horizon is None:
        return cohort
    return SurvivalCohort(
        **vars(cohort),
        time=time[is_kept],
        horizon=spec.outcome.horizon,
        times=(),
        entry=design.entry,
    )


def normalize_labels(column_values: Any) -> np.ndarray:
    """Return the most frequent spelling of each label in `column_values`, or "" if it is missing."""
    labels = get_distinct_labels(column_values)
    codes = encode_column(
        FieldEncoder(Field("", "category", values=labels or ("",))), column_values
    )
    return np.array([*labels, ""])[np.nan_to_num(codes, nan=-1).astype(int)]


def _encode_test_cohort(
    spec: Spec, audit_result: AuditResult, reference_cohort: Cohort, findings: Findings
) -> Cohort:
    """Encode `audit_result.table` with the fields of `reference_cohort`, as the device does."""
    raw_table = audit_result.table
    features = {name: raw_table.columns[name] for name in spec.feature_columns}
    features = pool_unseen_categories(spec, reference_cohort.fields, features)
    encoder = create_table_encoder(
        spec,
        reference_cohort.fields,
        compute_max_blanks(reference_cohort),
        reference_cohort.source_fields,
    )
    batch = EncodedBatch(encoder, features)
    y, time = read_validated_outcomes(spec, raw_table, reference_cohort.classes, findings)
    is_kept = ~np.isnan(y + time)
    for code, message in check_unknown_outcomes(encoder.inputs, batch.unimputed_rows, ~is_kept):
        if code != "no_outcome":
            findings.add_finding(code, f"in the test table, {message}")
    design = read_design_values(spec, raw_table, time, is_kept, findings)
    is_kept &= design.is_usable
    is_kept[batch.rejected_mask] = False
    for _, is_violated in evaluate_checks(spec, encoder.fields, batch.unimputed_rows):
        is_kept[is_violated] = False
    if not is_kept.all():
        # Findings appear in the report, so they must not contain cell values.
        causes = (
            f" First, {raw_table.format_location(row_index)}: "
            f"{error.problems[0].field or 'the row'} is refused "
            f"({error.problems[0].code})."
            for row_index, error in batch.errors.items()
        )
        cause = next(causes, " They lack an outcome, or fail a check.")
        findings.add_finding(
            "rows_left_out",
            f"{np.count_nonzero(~is_kept)} test rows cannot be scored and are left out.{cause}",
        )
    x = batch.x[is_kept]
    person_ids, unit_ids = (
        assign_person_and_unit_ids(spec, audit_result, x, is_kept)
        if len(x)
        else (np.zeros(0, int),) * 2
    )
    design = design.select_rows(is_kept)
    test_cohort = replace(
        reference_cohort,
        fields=encoder.fields,
        x=x,
        y=y[is_kept].astype(int),
        person=person_ids,
        unit=unit_ids,
        area=None,
        site=None,
        sampling_weight=design.sampling_weight,
    )
    test_cohort = separate_sources(spec, test_cohort)
    if spec.group in raw_table.columns:
        test_cohort = replace(
            test_cohort, site=normalize_labels(raw_table.columns[spec.group])[is_kept]
        )
    return test_cohort.replace_follow_up(time[is_kept], design.entry)
