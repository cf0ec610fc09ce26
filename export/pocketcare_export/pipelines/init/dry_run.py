"""Validate a draft by loading its data as a build does, and propose a threshold."""

import re
from typing import Any

import numpy as np

from pocketcare import Field
from pocketcare.inputs import format_number

from ...data.audit.audit_table import AuditResult
from ...data.audit.id_columns import has_person_id_name
from ...data.audit.leakage import sample_rows_by_outcome
from ...data.audit.similar_rows import RepeatedPeopleError
from ...data.cohort import Cohort
from ...data.design_matrix import DesignMatrix
from ...data.table_dataset import load_dataset
from ...errors import DataError, SpecError
from ...findings import Finding, Findings
from ...privacy import MIN_GROUP_SIZE, count_people
from ...spec.schema import parse_spec
from ...utils.progress import log_message
from ...utils.statistics import fit_logistic_regression
from .features import DraftSection, make_excluded_section

_FOLD_COUNT = 3


class _SilentFindings(Findings):
    """Record findings without printing them, since the draft reports them as comments."""

    def add_finding(self, code: str, message: str) -> None:
        self.append(Finding(code, message))


def dry_run_draft(
    audit: AuditResult,
    root_section: DraftSection,
    outcome_section: DraftSection,
    feature_sections: dict[str, DraftSection],
) -> Cohort | None:
    """Load `audit.table` with the draft spec, and return the teacher's training cohort.

    `root_section` and `feature_sections` are edited in place until loading succeeds. Return None if
    an error cannot be fixed. An error message may contain a cell value, so it is printed but never
    written to the draft.
    """
    settings = root_section.table or {}
    id_column_names = [name for name, column in audit.columns.items() if has_person_id_name(column)]
    while True:
        feature_tables = {
            name: section.table | section.provisional_keys
            for name, section in feature_sections.items()
            if section.table
        }
        settings.pop("blank_bad_cells", None)
        if any(section.has_bad_cells for section in (outcome_section, *feature_sections.values())):
            settings["blank_bad_cells"] = True
        try:
            outcome_table = (outcome_section.table or {}) | outcome_section.provisional_keys
            spec = parse_spec(
                settings
                | root_section.provisional_keys
                | {"outcome": outcome_table, "features": feature_tables}
            )
            return load_dataset(spec, audit.table, None, _SilentFindings()).teaching
        except (DataError, SpecError) as error:
            error_message = str(error)
            person_column = error.column if isinstance(error, RepeatedPeopleError) else None
        if person_column:
            settings["person"] = person_column
            root_section.comments.append(
                f"CHECK: if {person_column} names sites, make it the `group`."
            )
            feature_sections[person_column] = make_excluded_section("it is the person")
        elif "seem swapped" in error_message and "skip_bad_rows" not in settings:
            settings["skip_bad_rows"] = True
        elif "too uneven to split" in error_message and "group" in settings:
            root_section.comments.append(
                f"CHECK: {settings.pop('group')} has too few groups to be `group`."
            )
        elif (
            "Equal rows count as one" in error_message
            and "person" not in settings
            and id_column_names
        ):
            settings["person"] = id_column_names[0]
        elif name := _find_failing_feature(error_message, feature_tables):
            log_message(f"Left out {name}: {error_message}")
            feature_sections[name] = make_excluded_section("a build cannot use it, as init printed")
        else:
            log_message(f"Warning: the draft does not build yet: {error_message}")
            root_section.comments.append("CHECK: this does not build yet. Run build to see why.")
            return None


def _find_failing_feature(
    error_message: str, feature_tables: dict[str, dict[str, Any]]
) -> str | None:
    """Return the feature in `feature_tables` that `error_message` refers to, or None."""
    prefix_pattern = r"^|^line \d+: |features\.\"?|cells of |values of |gave |column '"
    for name, table in sorted(feature_tables.items(), key=lambda item: -len(item[0])):
        names = "|".join(map(re.escape, (name, *table.get("columns", ()))))
        if re.search(
            rf"({prefix_pattern})({names})([:;.'\"]| (has|is|looks|break)\b)",
            error_message,
            re.MULTILINE,
        ):
            return name
    return None


def summarize_field(cohort: Cohort, field: Field) -> str:
    """Describe the range and the missing rate of `field` in `cohort`.

    Each statistic is based on at least `MIN_GROUP_SIZE` people.
    """
    is_missing = np.isnan(cohort.x[:, cohort.inputs.index(field.inputs[0])])
    missing_summary = "Never or rarely blank."
    if count_people(cohort.person[is_missing]) >= MIN_GROUP_SIZE:
        missing_summary = f"{max(is_missing.mean(), 0.01):.0%} blank."
    if field.values:
        return missing_summary
    ranges = " and ".join(" to ".join(map(format_number, axis.seen)) for axis in field.inputs)
    return f"From {ranges}, but for the {MIN_GROUP_SIZE - 1} people at each end. {missing_summary}"


def propose_threshold(cohort: Cohort) -> tuple[float, float | None]:
    """Return the prevalence of `cohort` as a threshold, and the fraction of rows above it.

    The fraction comes from a cross-validated logistic regression, and is None if a class has fewer
    than `_FOLD_COUNT` rows, or if the rows have unequal weights.
    """
    class_counts = np.bincount(cohort.is_bad)
    threshold = min(float(f"{cohort.prevalence:.2g}"), 0.99)
    if class_counts.min() < _FOLD_COUNT or np.ptp(cohort.weights):
        return threshold, None
    sample = cohort.select_rows(sample_rows_by_outcome(cohort.is_bad))
    is_bad = sample.is_bad
    x = DesignMatrix(sample)(sample.x)
    # The sample is shuffled within each class, so consecutive blocks are stratified folds.
    fold_ids = np.concatenate(
        [np.arange(count) * _FOLD_COUNT // count for count in np.bincount(is_bad)[::-1]]
    )
    log_odds = np.empty(len(sample))
    for is_held_out in (fold_ids == fold_index for fold_index in range(_FOLD_COUNT)):
        coefficients, intercept = fit_logistic_regression(x[~is_held_out], is_bad[~is_held_out])
        log_odds[is_held_out] = x[is_held_out] @ coefficients + intercept
    # The sample over-represents a rare outcome, so correct the odds to the table's prevalence.
    weights = class_counts / np.bincount(is_bad)
    is_high = log_odds + np.log(weights[1] / weights[0]) >= np.log(threshold / (1 - threshold))
    return threshold, float(np.average(is_high, weights=weights[is_bad.astype(int)]))
