"""Read a local table's outcomes and validate them against the bundle's outcome definition."""

from dataclasses import replace

import numpy as np

from pocketcare.bundle import CENSORED, CLASS_SEPARATOR, Bundle
from pocketcare.errors import format_choices
from pocketcare.inputs import normalize_value

from ...data.audit.audit_table import AuditResult
from ...data.cohort import Cohort, SurvivalCohort
from ...data.labels import get_distinct_labels
from ...data.outcome_declaration import is_implied_censoring
from ...data.outcomes import get_outcome_classes
from ...data.row_validation import read_validated_outcomes
from ...data.study_design import read_design_values
from ...errors import DataError
from ...findings import Findings
from ...spec.outcome import Outcome
from ...spec.schema import Spec
from .local_design import check_local_design


def attach_outcomes(
    cohort: Cohort, bundle: Bundle, spec: Spec, audit: AuditResult, findings: Findings
) -> tuple[Cohort, np.ndarray]:
    """Return `cohort` with binary outcomes, and a mask of the rows that have an outcome.

    The outcome is binary regardless of the number of classes in `bundle`.
    """
    outcome = spec.outcome
    columns = audit.table.columns
    if not audit.columns[outcome.columns[0]].present_count:
        return cohort, np.zeros(len(cohort), bool)
    if outcome.bad:
        missing_keys = set(map(normalize_value, outcome.missing or ()))
        labels = [
            label
            for label in get_distinct_labels(columns[outcome.columns[0]])
            if normalize_value(label) not in missing_keys
        ]
        _validate_labels(outcome, labels, *_get_training_labels(bundle))
        values = list(get_distinct_labels([*labels, *outcome.bad, *(outcome.competing or ())]))
        outcome = outcome.model_copy(update={"binary": not outcome.event, "values": values})
    classes, _ = get_outcome_classes(outcome, columns)
    y, time = read_validated_outcomes(
        spec.model_copy(update={"outcome": outcome}), audit.table, classes, findings
    )
    check_local_design(audit, spec)
    design = read_design_values(spec, audit.table, time, ~np.isnan(y + time), findings)
    cohort = replace(cohort, y=np.nan_to_num(y).astype(int), sampling_weight=design.sampling_weight)
    if outcome.horizon:
        stored_outcome = bundle.manifest["outcome"]
        cohort = SurvivalCohort(
            **vars(cohort),
            time=time,
            horizon=outcome.horizon,
            times=tuple(stored_outcome.get("times", [outcome.horizon])),
            entry=design.entry,
            origin=stored_outcome.get("origin", 0.0),
        )
        if cohort.origin and (early_count := (design.is_usable & (time <= cohort.origin)).sum()):
            findings.add_finding(
                "no_time_at_risk",
                f"{early_count} rows end by {outcome.time} {cohort.origin:g}, when the model's risk "
                "begins, so their outcomes count for nothing. Check the origin of the times.",
            )
    return cohort, design.is_usable


def _get_training_labels(bundle: Bundle) -> tuple[set[str], set[str]]:
    """Return the keys of the bad and the other outcome labels in the training data of `bundle`."""
    stored_outcome = bundle.manifest["outcome"]
    records = bundle.manifest.get("records", {})
    bad_labels = stored_outcome.get("bad") or records.get("outcome", {}).get("bad", ())
    all_keys, bad_keys = (
        {
            normalize_value(label)
            for merged_label in labels
            for label in merged_label.split(CLASS_SEPARATOR)
        }
        for labels in (stored_outcome.get("classes", ()), bad_labels)
    )
    outcome_keys = records.get("outcome", {})
    if other_labels := [*outcome_keys.get("censored", ()), *outcome_keys.get("competing", ())]:
        all_keys |= set(map(normalize_value, (*other_labels, CENSORED)))
    return bad_keys, all_keys - bad_keys


def _validate_labels(
    outcome: Outcome, labels: list[str], training_bad_keys: set[str], training_good_keys: set[str]
) -> None:
    """Raise DataError if any of `labels` is undeclared or contradicts the training labels.

    A label is not assumed to be good merely because it is absent from `outcome.bad`.
    """
    column_name = outcome.columns[0]
    bad_keys, good_keys = (
        set(map(normalize_value, declared_labels or ()))
        for declared_labels in (
            outcome.bad,
            [*(outcome.good or ()), *(outcome.censored or ()), *(outcome.competing or ())],
        )
    )
    is_recoded = bad_keys != training_bad_keys
    # Numeric codes may differ between tables, so only text labels are compared.
    for label in (label for label in labels if not label.isdecimal()):
        if normalize_value(label) in (training_bad_keys - bad_keys) | (
            training_good_keys & bad_keys
        ):
            class_text = "a bad" if normalize_value(label) in training_bad_keys else "a good"
            raise DataError(
                f"the model counts {label!r} as {class_text} outcome, and so must --bad"
            )
    unknown_labels = [
        label
        for label in labels
        if normalize_value(label)
        not in bad_keys | good_keys | (training_good_keys if not is_recoded else set())
    ]
    can_infer_good_label = (
        (is_recoded or not training_good_keys) and not good_keys and len(labels) == 2
    )
    if outcome.event and unknown_labels:
        can_infer_good_label &= is_implied_censoring(unknown_labels[0], labels)
    if len(unknown_labels) > can_infer_good_label:
        other_options = "--competing, --censored" if outcome.event else "--good"
        raise DataError(
            f"{column_name} has "
            f"{format_choices([repr(label[:40]) for label in unknown_labels])}, which the bundle does "
            f"not know. Name each value with --bad, {other_options} or --missing"
        )
