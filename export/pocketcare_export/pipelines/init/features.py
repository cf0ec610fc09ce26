"""Draft a feature for each table column, or record why the column is excluded."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from pocketcare import Field
from pocketcare.bundle import MAX_VALUES
from pocketcare.core import replace_bounds_with_limits
from pocketcare.inputs import (
    REJECTED,
    FieldEncoder,
    encode_column,
    get_supported_range,
    normalize_text,
    normalize_value,
)

from ...data.audit.audit_table import AuditResult
from ...data.audit.factorized_column import FactorizedColumn
from ...data.audit.id_columns import has_group_name
from ...data.audit.identifiers import CODED_CATEGORY_PATTERN
from ...data.audit.issues import AuditIssue
from ...data.audit.quantities import WEEKS
from ...data.audit.sentinels import format_toml_list
from ...data.audit.tick_boxes import UNTICKED_LABELS, find_tick
from ...data.labels import get_distinct_labels
from ...privacy import MIN_GROUP_SIZE, count_people
from ...spec.feature import LATITUDE_PATTERN, LONGITUDE_PATTERN

_EXCLUSION_REASONS = {
    "identifier": "it looks like an id, a name or a phone number",
    "free_text": "it looks like names, ids or free text",
    "date": 'it is a date. To use it, give it type = "date" and predictor = false, and add a '
    "feature with a days_between formula, as docs/values.md shows",
    "bookkeeping": "it records how the form was filled in",
    "leak": "it nearly states the outcome, or is given only after it. Add it, with "
    "known_beforehand = true, only if it is known first",
}
_FORMATTED_NUMBER_PATTERN = r"-?\d{1,6}([.,/ ]\d{1,3})* ?[^\d]{0,8}"
_FORMATTED_NUMBER_REASON = (
    "its numbers have units, slashes or thousands marks that init cannot read. Write one plain number in "
    "each cell, or split two numbers with pair and part, as docs/values.md shows"
)
_MAX_CODE_CARDINALITY = 12
_MAX_LABEL_LENGTH = 80


@dataclass
class DraftSection:
    """A TOML table of the draft and its comments.

    For an excluded feature, `table` is None and `comments` gives the reason.
    """

    table: dict[str, Any] | None
    comments: list[str] = field(default_factory=list)
    has_bad_cells: bool = False
    is_undecided: bool = False
    # Keys that only the user can declare. They are used in the dry run and never written.
    provisional_keys: dict[str, Any] = field(default_factory=dict)


def make_excluded_section(reason: str) -> DraftSection:
    return DraftSection(None, [reason])


def find_location_features(column_names: list[str]) -> dict[str, dict[str, Any]]:
    """Return a location feature for the first latitude and longitude in `column_names`, or {}."""
    coordinate_names = [
        next((name for name in column_names if re.fullmatch(pattern, normalize_text(name))), None)
        for pattern in (LATITUDE_PATTERN, LONGITUDE_PATTERN)
    ]
    name = "place_on_map" if "place" in map(normalize_text, column_names) else "place"
    return (
        {} if None in coordinate_names else {name: {"type": "place", "columns": coordinate_names}}
    )


def collect_sentinels(issues: list[AuditIssue]) -> list[str]:
    sentinels = (
        sentinel for issue in issues if issue.code == "missing_mark" for sentinel in issue.sentinels
    )
    return list(dict.fromkeys(sentinels))


def encode_factorized_column(column: FactorizedColumn, field: Field) -> np.ndarray:
    return encode_column(FieldEncoder(field), column.raw_values)[column.codes]


def count_people_by_category(
    audit: AuditResult, column: FactorizedColumn, sentinels: list[str]
) -> dict[str, int]:
    """Return the number of distinct people in each category of `column`, omitting `sentinels`."""
    sentinel_keys = set(map(normalize_value, sentinels))
    values_by_frequency = column.raw_values[np.argsort(-column.counts, kind="stable")]
    labels = tuple(
        label
        for label in get_distinct_labels(values_by_frequency)
        if normalize_value(label) not in sentinel_keys
    )
    if not labels:
        return {}
    codes = encode_factorized_column(
        column, Field("", "category", values=labels, missing=tuple(sentinels))
    )
    is_present = np.isfinite(codes)
    pairs = pd.unique(audit.person_ids[is_present] * len(labels) + codes[is_present].astype(int))
    return dict(
        zip(labels, np.bincount(pairs % len(labels), minlength=len(labels)).tolist(), strict=True)
    )


def draft_feature(
    audit: AuditResult, feature_name: str, issues: list[AuditIssue], declared_keys: dict[str, Any]
) -> DraftSection:
    """Draft the spec section of `feature_name`, or an excluded section with the reason.

    `declared_keys` holds the keys derived from an XLSForm or from latitude and longitude column
    names.
    """
    if "formula" in declared_keys:
        return DraftSection(dict(declared_keys))
    if declared_keys.get("type") == "date":
        return _draft_date(audit, audit.columns[feature_name], declared_keys)
    axis_columns = [audit.columns[key] for key in declared_keys.get("columns", [feature_name])]
    column = axis_columns[0]
    feature_type = declared_keys.get("type")
    for issue in issues:
        if (
            issue.code in _EXCLUSION_REASONS
            and feature_type != "place"
            and (issue.code == "leak" or "values" not in declared_keys)
        ):
            return make_excluded_section(_get_exclusion_reason(issue.code, column))
    sentinels = list(dict.fromkeys([*declared_keys.get("missing", ()), *collect_sentinels(issues)]))
    if feature_type is None and has_group_name(column) and column.distinct_count >= MIN_GROUP_SIZE:
        return make_excluded_section("it names a group of rows")
    if (
        "values" not in declared_keys
        and column.present_count >= MIN_GROUP_SIZE
        and (tick := find_tick(column))
    ):
        return _draft_tick_box(tick, declared_keys)
    if min(axis.present_count for axis in axis_columns) < 2 * MIN_GROUP_SIZE:
        return make_excluded_section("the table has too few answers to it")
    if feature_type == "category" or (
        feature_type is None
        and "pair" not in declared_keys
        and not _is_numeric_feature(column, sentinels)
    ):
        section = _draft_categorical_feature(audit, column, declared_keys, sentinels)
    else:
        section = _draft_numeric_feature(audit, axis_columns, declared_keys, sentinels)
    if section.table is None:
        return section
    section.comments += _describe_notations(column, section.table)
    if sentinels := section.table.get("missing", []):
        section.comments.append(
            f"CHECK: {format_toml_list(sentinels)} is read as blank. If real, put missing = []."
        )
    section.comments += [
        f"CHECK: {issue.message}" for issue in issues if issue.code == "possible_missing_mark"
    ]
    if any(issue.code == "mixed_units" for issue in issues):
        section.comments.append(
            "CHECK: it seems to be in two units, which stops a build. Convert them, or write units."
        )
        section.provisional_keys["range"] = [-1e15, 1e15]
    return section


def _draft_date(
    audit: AuditResult, column: FactorizedColumn, declared_keys: dict[str, Any]
) -> DraftSection:
    calendar = declared_keys.get("calendar", "gregorian")
    date_field = Field(
        column.name,
        "date",
        range=get_supported_range(calendar),
        calendar=calendar,
        date_order=declared_keys.get("date_order"),
    )
    comment = (
        'CHECK: the calendar. For the date of a visit, default = "today" fills it in on a form.'
    )
    section = DraftSection(dict(declared_keys), [comment])
    return _annotate_invalid_cells(
        audit, section, encode_factorized_column(column, date_field) == REJECTED
    )


def _draft_tick_box(tick: str, declared_keys: dict[str, Any]) -> DraftSection:
    unticked = UNTICKED_LABELS[tick]
    table = {"type": "category", "values": [unticked, tick], "blank": unticked}
    comment = (
        f"CHECK: it is {tick} or blank, so a blank is read as {unticked}. If a blank means not "
        f"asked, remove blank, and {unticked} from values."
    )
    return DraftSection(
        table | {key: declared_keys[key] for key in declared_keys.keys() & {"label"}}, [comment]
    )


def _describe_notations(column: FactorizedColumn, table: dict[str, Any]) -> list[str]:
    """Return a comment on each notation in `column` that its draft `table` reads."""
    if table["type"] not in ("number", "integer"):
        return []
    comments = []
    if "pair" in table:
        comments.append(f"It is number {table['part']} of a reading such as 120/80.")
    if column.unit == WEEKS:
        comments.append("It is in weeks and days: 34+2 is read as 34.29 weeks.")
    elif column.unit:
        comments.append(
            "CHECK: the unit, which is that of any cell that names none. Others are converted."
        )
    if column.is_bound.any():
        comments.append("A result beyond a detection limit, such as <5, is read as a bound.")
    return comments


def _is_numeric_feature(column: FactorizedColumn, sentinels: list[str]) -> bool:
    """Return whether to draft `column` as a number rather than a category, ignoring `sentinels`.

    A mostly numeric column stays numeric, so that its invalid cells are reported instead of
    becoming categories.
    """
    sentinel_keys = set(map(normalize_value, sentinels))
    sample_values = column.raw_values[column.is_number][: len(sentinel_keys) + 50].tolist()
    has_several_values = len(set(map(normalize_value, sample_values)) - sentinel_keys) > 2
    is_code = (
        column.is_integer
        and not column.unit
        and (
            column.has_name_suffix(f"{CODED_CATEGORY_PATTERN}|code|type|id")
            or column.estimate_match_fraction(r"0\d+") >= 0.05
        )
    )
    has_only_sentinel_text = has_several_values and set(
        column.texts[column.is_text][: len(sentinel_keys) + 1]
    ) <= set(sentinels)
    return has_several_values and (column.is_numeric or has_only_sentinel_text) and not is_code


def _draft_numeric_feature(
    audit: AuditResult,
    axis_columns: list[FactorizedColumn],
    declared_keys: dict[str, Any],
    sentinels: list[str],
) -> DraftSection:
    is_location = declared_keys.get("type") == "place"
    limits = (
        [(-90, 90), (-180, 180)] if is_location else [declared_keys.get("range", (-1e15, 1e15))]
    )
    x = np.column_stack(
        [
            encode_factorized_column(
                axis,
                Field("", "number", unit=axis.unit, range=(low, high), missing=tuple(sentinels)),
            )
            for axis, (low, high) in zip(axis_columns, limits, strict=True)
        ]
    )
    replace_bounds_with_limits(x.reshape(-1))
    is_present = np.isfinite(x).all(1)
    if (
        count_people(audit.person_ids[is_present]) < 2 * MIN_GROUP_SIZE
        or (x == REJECTED).sum() > is_present.sum()
    ):
        return make_excluded_section("too few people have a valid number in it")
    if not is_location and np.ptp(x[is_present]) == 0:
        return make_excluded_section("it has one value")
    is_integer = bool((x[is_present] % 1 == 0).all())
    feature_type = declared_keys.get("type", "integer") if is_integer or is_location else "number"
    unit = axis_columns[0].unit
    # A whole number of weeks would lose the days that a later answer gives.
    table = (
        {"type": feature_type}
        | declared_keys
        | {"type": "number" if unit == WEEKS else feature_type}
    )
    table |= {key: value for key, value in (("unit", unit), ("missing", sentinels)) if value}
    section = DraftSection(table)
    if (
        not (declared_keys or unit)
        and is_integer
        and len(np.unique(x[is_present])) <= _MAX_CODE_CARDINALITY
    ):
        section.comments.append(
            'CHECK: it has few values. If they are codes, put type = "category".'
        )
    return _annotate_invalid_cells(audit, section, (x == REJECTED).any(1))


def _draft_categorical_feature(
    audit: AuditResult,
    column: FactorizedColumn,
    declared_keys: dict[str, Any],
    sentinels: list[str],
) -> DraftSection:
    if declared_values := declared_keys.get("values"):
        sentinels = [
            sentinel
            for sentinel in sentinels
            if normalize_value(sentinel) not in map(normalize_value, declared_values)
        ]
        codes = encode_factorized_column(
            column, Field("", "category", values=tuple(declared_values), missing=tuple(sentinels))
        )
        if (codes == REJECTED).sum() > np.isfinite(codes).sum() / 5:
            return make_excluded_section("its cells are neither the form's codes nor its labels")
        section = DraftSection(declared_keys | ({"missing": sentinels} if sentinels else {}))
        return _annotate_invalid_cells(audit, section, codes == REJECTED)
    if (
        column.distinct_count > 4 * MAX_VALUES
        or len(person_counts := count_people_by_category(audit, column, sentinels)) > MAX_VALUES
    ):
        return make_excluded_section(f"it has more than {MAX_VALUES} categories")
    common_labels = [
        label for label, person_count in person_counts.items() if person_count >= MIN_GROUP_SIZE
    ]
    rare_counts = [
        person_count for person_count in person_counts.values() if person_count < MIN_GROUP_SIZE
    ]
    if (
        sum(rare_counts) > sum(person_counts.values()) / 3
        or max(map(len, common_labels), default=0) > _MAX_LABEL_LENGTH
    ):
        return make_excluded_section(_get_exclusion_reason("free_text", column))
    # Keep rare signs, which may be the most severe: they make the prediction's level unsure.
    if len(person_counts) < 2:
        return make_excluded_section("nearly everyone has the same value")
    table = (
        declared_keys | {"type": "category"} | ({} if rare_counts else {"values": common_labels})
    )
    comments = (
        [f"Its values are {', '.join(common_labels)}, and {len(rare_counts)} rare."]
        if rare_counts
        else []
    )
    return DraftSection(table | ({"missing": sentinels} if sentinels else {}), comments)


def _annotate_invalid_cells(
    audit: AuditResult, section: DraftSection, is_invalid: np.ndarray
) -> DraftSection:
    if is_invalid.any():
        first_location = audit.table.format_location(int(is_invalid.argmax()))
        section.comments.append(
            f"CHECK: {is_invalid.sum()} cells cannot be read, first on {first_location}."
        )
        section.has_bad_cells = True
    return section


def _get_exclusion_reason(issue_code: str, column: FactorizedColumn) -> str:
    is_formatted_number = (
        issue_code == "free_text"
        and column.estimate_match_fraction(_FORMATTED_NUMBER_PATTERN) > 0.9
    )
    return _FORMATTED_NUMBER_REASON if is_formatted_number else _EXCLUSION_REASONS[issue_code]
