"""Draft the spec's `[outcome]` section from the data and the user's declared values."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pocketcare import Field
from pocketcare.inputs import YES_ALIASES, CategoryIndex, are_yes_no_aliases, normalize_value

from ...data.audit.audit_table import AuditResult
from ...data.audit.issues import AuditIssue
from ...data.outcome_declaration import is_event_name
from ...data.outcomes import MAX_CLASSES, check_class_count
from ...errors import DataError
from ...privacy import MIN_GROUP_SIZE
from ...spec.outcome import BAD_PLACEHOLDER
from .features import (
    DraftSection,
    collect_sentinels,
    count_people_by_category,
    encode_factorized_column,
)
from .toml_writer import format_field_reference

_MAX_DISTINCT_VALUES = 1000
_MAX_RARE_FRACTION = 0.2


class OutcomeDeclaration(NamedTuple):
    """The outcome values that the user declared as bad, good and missing."""

    bad: Sequence[str] = ()
    good: Sequence[str] = ()
    missing: Sequence[str] = ()


# Maps an outcome column name and one of its values to a field name of `OutcomeDeclaration`.
type Prompt = Callable[[str, str], str]


def draft_outcome(
    audit: AuditResult,
    column_name: str,
    issues: list[AuditIssue],
    declaration: OutcomeDeclaration,
    prompt: Prompt | None,
) -> tuple[DraftSection, np.ndarray]:
    """Return the `[outcome]` section for `column_name`, and each row's label.

    A label is 1 if bad, 0 if not, and NaN if unknown. `prompt` classifies the values that
    `declaration` omits. If the section's `is_undecided` is set, its `bad` is provisional and used
    only for the dry run.
    """
    column = audit.columns[column_name]
    declared_keys = set(map(normalize_value, (*declaration.bad, *declaration.good)))
    detected_sentinels = [
        sentinel
        for sentinel in collect_sentinels(issues)
        if normalize_value(sentinel) not in declared_keys
    ]
    missing_labels = list(dict.fromkeys([*declaration.missing, *detected_sentinels]))
    value_count = len(np.unique(column.numbers[column.is_number]))
    if column.is_numeric and value_count > MAX_CLASSES and not declaration.bad:
        return _draft_numeric_outcome(audit, column_name, missing_labels)
    if column.distinct_count > _MAX_DISTINCT_VALUES:
        raise DataError(
            f"an outcome needs 2 to {MAX_CLASSES} classes, and {column_name} has {column.distinct_count}"
        )
    person_counts = count_people_by_category(audit, column, missing_labels)
    bad_labels = _match_labels(declaration.bad, person_counts, column_name, "--bad")
    good_labels = _match_labels(declaration.good, person_counts, column_name, "each other outcome")
    rare_labels = [
        label
        for label, person_count in person_counts.items()
        if person_count < MIN_GROUP_SIZE and label not in bad_labels + good_labels
    ]
    if len(person_counts) < 2 or sum(
        map(person_counts.__getitem__, rare_labels)
    ) > _MAX_RARE_FRACTION * sum(person_counts.values()):
        check_class_count(column_name, tuple(person_counts))
    if not bad_labels and are_yes_no_aliases(person_counts) and is_event_name(column_name):
        bad_labels = [
            label
            for label in person_counts
            if normalize_value(label) in YES_ALIASES and label not in good_labels
        ]
    undeclared_labels = [label for label in person_counts if label not in bad_labels + good_labels]
    if prompt and not (bad_labels and len(undeclared_labels) <= (0 if good_labels else 1)):
        for label in undeclared_labels:
            {"bad": bad_labels, "good": good_labels, "missing": missing_labels}[
                prompt(column_name, label)
            ].append(label)
        person_counts = {
            label: person_count
            for label, person_count in person_counts.items()
            if label not in missing_labels
        }
    section = _draft_class_outcome(
        column_name, person_counts, OutcomeDeclaration(bad_labels, good_labels, missing_labels)
    )
    assert section.table is not None
    labels = tuple(person_counts)
    codes = encode_factorized_column(
        column, Field("", "category", values=labels, missing=tuple(missing_labels))
    )
    is_bad = np.isin(codes, [labels.index(label) for label in section.table["bad"]])
    return section, np.where(np.isfinite(codes), is_bad, np.nan)


def _match_labels(
    declared_values: Sequence[str],
    person_counts: dict[str, int],
    column_name: str,
    option_name: str,
) -> list[str]:
    """Return the keys of `person_counts` that match `declared_values` after normalization.

    Raise a DataError that names `option_name` and `column_name` if a value matches none.
    """
    labels = list(person_counts)
    codes = list(map(CategoryIndex(labels).find_code, declared_values))
    if None in codes:
        common_labels = ", ".join(
            label for label in labels if person_counts[label] >= MIN_GROUP_SIZE
        )
        raise DataError(f"{option_name} must be among the values of {column_name}: {common_labels}")
    return [label for code, label in enumerate(labels) if code in codes]


def _draft_class_outcome(
    column_name: str, person_counts: dict[str, int], declaration: OutcomeDeclaration
) -> DraftSection:
    """Build the `[outcome]` section for the categorical column `column_name`.

    A value with under `MIN_GROUP_SIZE` people in `person_counts` may be a note about a patient, so
    it is written only if `declaration` lists it.
    """
    declared_labels = {*declaration.bad, *declaration.good}
    disclosed_labels = [
        label
        for label, person_count in person_counts.items()
        if person_count >= MIN_GROUP_SIZE or label in declared_labels
    ]
    undeclared_labels = [label for label in person_counts if label not in declared_labels]
    provisional_bad_labels = [min(disclosed_labels or person_counts, key=person_counts.__getitem__)]
    table: dict[str, Any] = {
        "column": column_name,
        "bad": list(declaration.bad) or provisional_bad_labels,
    }
    section = DraftSection(
        table, [f"The risk is the chance of `bad`, out of: {', '.join(disclosed_labels)}."]
    )
    section.is_undecided = not declaration.bad
    if declaration.good:
        table["values"] = [label for label in person_counts if label in declared_labels]
    if len(person_counts) > 2 and min(person_counts.values()) < 3 * MIN_GROUP_SIZE:
        table["binary"] = True
    if declaration.missing:
        table["missing"] = list(declaration.missing)
        section.comments.append(
            "CHECK: rows with a value in `missing` have no outcome, and are left out."
        )
    if len(undeclared_labels) > (0 if declaration.good else 1 if declaration.bad else 2):
        # With `values` set, blank_bad_cells would drop rows with undeclared labels instead of failing.
        table.pop("values", None)
        section.provisional_keys = {"values": list(person_counts)}
        section.comments.append(
            f"CHECK: build stops until each of its {len(person_counts)} values is accounted for. List "
            "every real outcome in `values`, and any that means no known outcome in `missing`."
        )
    return section


def _draft_numeric_outcome(
    audit: AuditResult, column_name: str, sentinels: list[str]
) -> tuple[DraftSection, np.ndarray]:
    """Binarize the outcome `column_name` at its median, for the dry run only.

    `insert_outcome_placeholder` later replaces the cut-off.
    """
    column_values = encode_factorized_column(
        audit.columns[column_name],
        Field("", "number", range=(-np.inf, np.inf), missing=tuple(sentinels)),
    )
    is_present = np.isfinite(column_values)
    median = float(np.median(column_values[is_present]))
    table: dict[str, Any] = {
        "column": column_name,
        "when": f"{format_field_reference(column_name)} > {median}",
    }
    section = DraftSection(table | ({"missing": sentinels} if sentinels else {}), [])
    section.is_undecided = True
    return section, np.where(is_present, column_values > median, np.nan)


def insert_outcome_placeholder(section: DraftSection) -> None:
    """Replace the provisional bad outcome in `section` with a placeholder that fails to build."""
    assert section.table is not None
    if "when" in section.table:
        section.table["when"] = f"{format_field_reference(section.table['column'])} < CUT_OFF"
        instruction = (
            "this outcome is a measure. Put your cut-off in `when`, and its limits in `range`"
        )
    else:
        section.table["bad"] = [BAD_PLACEHOLDER]
        instruction = "a table does not show which outcome is the bad one. Put it in `bad`"
    section.comments[:] = [
        *(line for line in section.comments if "trial model" not in line),
        f"CHECK: {instruction}, and set `threshold` to the risk at which you would act.",
    ]
