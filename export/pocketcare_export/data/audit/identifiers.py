"""Detect columns that identify a person or a record and carry no clinical information."""

import re
from collections.abc import Collection, Iterator

import numpy as np

from pocketcare.inputs import normalize_text

from ...privacy import MIN_GROUP_SIZE
from ..dataset import MIN_PEOPLE
from .factorized_column import FactorizedColumn
from .issues import AuditIssue, ColumnRole

_ID_SUFFIX = r"id|no|nr|num|number|code|key|uid|uuid|identifier"
_SUBJECT = r"patient|subject|participant|person|client|respondent|beneficiary|individual"
_RELATIVE = r"pat|pt|subj|child|infant|baby|mother|woman|member|user|learner|student"
_PHONE = r"(tele)?phone|mobile|tel|msisdn|contact"
# `patient` is a person id but `age_of_patient` is not, so a bare word must match the whole name.
PERSON_PATTERN = (
    rf"^({_SUBJECT})|({_SUBJECT}|{_RELATIVE}) ?({_ID_SUFFIX}|name)|pid|ptid|usubjid|mrn"
)
_RECORD = (
    r"record|case|study|row|serial|card|file|folder|registration|national|hospital|nhs|anc|opd"
)
ID_PATTERN = (
    rf"{PERSON_PATTERN}|id|u?uid|guid|({_RECORD}) ?({_ID_SUFFIX})|ssn|nin|passport|barcode|imei"
    rf"|^({_PHONE})|(tele)?phone|({_PHONE}) ?({_ID_SUFFIX})"
)
CODED_CATEGORY_PATTERN = (
    r"race|ethnicity|ethnic group|tribe|caste|religion|language|nationality|country|region|province"
    r"|state|county|district|ward|zip|postcode|occupation|marital( status)?|diagnosis|icd ?\d*"
)
_STAFF = (
    r"enumerator|interviewer|submitter|collector|nurse|doctor|midwife|clinician|chw|staff"
    r"|(seen|examined|assessed|attended|recorded|entered|submitted) by"
)
_NAME = (
    rf"(first|last|full|given|family|middle|sur|nick|user|father|husband|head|caregiver|{_STAFF}"
    rf"|{_SUBJECT}|{_RELATIVE})( ?s)? ?names?"
    rf"|name of (the )?({_SUBJECT}|{_RELATIVE}|{_STAFF})|pr[eé]nom|nom|nombre|apellido|e ?mail|address"
)
_NOTES = r"notes?|comments?|remarks?|free text|narrative"
GROUP_PATTERN = (
    r"(cluster|village|household|hh|site|centre|center|hospital|facility|clinic|school|psu|community"
    r"|enumeration area|kebele|org ?unit)"
    rf"( ?({_ID_SUFFIX}|name))?"
)
_METADATA = (
    r"(.*[/-])?instance(id|name)|submi(ssion|tter|tted)[ _]?(date|time|id|name|by)|review ?state"
    r"|(device|subscriber)[ _]?id|simserial|form ?version|attachments(present|expected)"
    r"|_(id|uuid|index|status|tags|notes|validation_status|submi\w+|_version__|xform_id|duration)"
    r"|redcap_\w+|complete\?.*|(enumerator|interviewer)([ _]?(id|name|code))?|(entered|created)[ _]by"
)
# These names indicate metadata only in a survey export.
_SURVEY_METADATA = r"key|status|edits|start|end|today|username|.*[_-](accuracy|precision)"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d)"
    rf"|\d\d?[- ]?{_MONTH}[- ]?\d{{2,4}}|{_MONTH} \d\d?, \d{{4}})([T ].*)?"
    r"|(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])?(\.0)?"
)
_FULL_NAME = r"[^\W\d_a-z][^\W\d_]+(,? [^\W\d_a-z][^\W\d_]*\.?){1,3}"
_MIN_DISTINCT_IDS = 2 * MIN_GROUP_SIZE
MAX_ROWS_PER_PERSON = 25


def is_survey_export(header: Collection[str]) -> bool:
    names = set(map(normalize_text, header))
    return {"submissiondate", "key"} <= names or bool(names & {"_uuid", "_submission_time"})


def is_date_column(column: FactorizedColumn) -> bool:
    return column.estimate_match_fraction(_DATE) >= 0.9


def has_id_like_numbers(column: FactorizedColumn) -> bool:
    """Return whether `column` has nearly consecutive integers or phone-number-length ones."""
    numbers = column.numbers[column.is_number]
    if len(numbers) < _MIN_DISTINCT_IDS or not column.is_integer:
        return False
    return bool(np.ptp(numbers) < 2 * len(numbers)) or _has_long_ids(column)


def _has_long_ids(column: FactorizedColumn) -> bool:
    """Return whether the numbers in `column` look like long ids.

    Monetary amounts can have as many digits, but they vary in length or are multiples of 100.
    """
    numbers = abs(column.numbers[column.is_number])
    digit_counts = np.floor(np.log10(np.maximum(numbers, 1))).astype(int) + 1
    if np.median(digit_counts) > 15:
        return True
    has_uniform_length = np.sort(np.bincount(digit_counts[digit_counts >= 8], minlength=1))[
        -1
    ] >= 0.8 * len(digit_counts)
    return bool(has_uniform_length and (numbers % 100 == 0).mean() < 0.5)


def _classify_identifier(column: FactorizedColumn) -> str | None:
    """Return the kind of personal identifier that `column` appears to hold, or None."""
    is_text = not column.is_numeric
    # District ids have low cardinality, and each is shared by many people.
    min_distinct_count = (
        _MIN_DISTINCT_IDS
        if column.has_name_suffix(PERSON_PATTERN)
        else max(MIN_PEOPLE, column.present_count / MAX_ROWS_PER_PERSON)
    )
    is_high_cardinality = column.distinct_count >= min_distinct_count
    if (
        is_text
        and column.distinct_count > 2
        and (column.has_name_suffix(_NAME) or column.normalized_name == "name")
    ):
        return "names or addresses"
    is_index = re.fullmatch(
        r"index|unnamed( \d+)?|row|record|serial|sn|s n|no", column.normalized_name
    )
    if (
        is_high_cardinality
        and (is_text or column.is_integer)
        and (column.has_name_suffix(ID_PATTERN) or is_index)
    ):
        return "ids or phone numbers"
    if not is_text and has_id_like_numbers(column):
        is_serial = (
            column.distinct_count >= 0.9 * column.present_count
            and column.present_count >= 4 * MIN_GROUP_SIZE
        )
        return "ids or phone numbers" if is_serial or _has_long_ids(column) else None
    return None


def _classify_free_text(column: FactorizedColumn) -> str | None:
    """Return the kind of free text that `column` appears to hold, or None.

    The evidence is weaker than in `_classify_identifier`: the column may be a high-cardinality
    category.
    """
    if column.is_numeric:
        return None
    text_counts = column.counts[column.is_text]
    if column.has_name_suffix(_NOTES) and len(text_counts) > 2:
        return "notes"
    if len(text_counts) > _MIN_DISTINCT_IDS and column.estimate_match_fraction(_FULL_NAME) >= 0.9:
        return "names"
    if (
        len(text_counts) > 2
        and column.has_name_suffix(_STAFF)
        and column.estimate_match_fraction(r"[A-Z][a-z].*") == 1
    ):
        return "names" if not {"yes", "no"} & set(column.texts) else None
    is_mostly_unique = (text_counts == 1).sum() >= max(MIN_GROUP_SIZE, 0.75 * len(text_counts))
    return "ids or free text" if is_mostly_unique else None


def find_identifier_issues(
    column: FactorizedColumn, role: ColumnRole, is_from_survey: bool, is_person_id: bool
) -> Iterator[AuditIssue]:
    """Yield an issue if `column` looks like form metadata, dates, identifiers or free text."""
    column_name = column.name
    normalized_name = normalize_text(column.name)
    remedy = "give its range" if role.kind == "number" else "list its values"
    advice = f"Remove [{role.spec_section}], or {remedy} if it is not."
    if role.range or role.values:
        return
    if re.fullmatch(_METADATA, normalized_name) or (
        is_from_survey and re.fullmatch(_SURVEY_METADATA, normalized_name)
    ):
        message = f"{column_name} looks like a record of how the form was filled in. {advice}"
        yield AuditIssue("bookkeeping", column_name, message, "tell")
    elif is_date_column(column):
        message = (
            f"{column_name} looks like a date, and later dates will all be new to a model. {advice}"
        )
        yield AuditIssue("date", column_name, message, "tell")
    elif content_type := "people's ids" if is_person_id else _classify_identifier(column):
        message = f"{column_name} looks like an id or free text: it seems to hold {content_type}. {advice}"
        yield AuditIssue("identifier", column_name, message, "stop")
    elif content_type := _classify_free_text(column):
        yield AuditIssue(
            "free_text", column_name, f"{column_name} looks like {content_type}. {advice}", "tell"
        )


def find_rounded_ids(column: FactorizedColumn) -> Iterator[AuditIssue]:
    """Yield an issue if the ids in `column` have lost precision.

    A float holds 15 significant digits, and a spreadsheet's 1.23457E+15 holds six.
    """
    is_float = column.raw_values.dtype.kind == "f"
    if (is_float and (abs(column.numbers) >= 2.0**53).any()) or (
        column.estimate_match_fraction(r"\d([.,]\d+)?[eE]\+\d+") >= 0.5
    ):
        message = (
            f"the ids in {column.name} were stored as decimal numbers and have lost their last "
            "digits, so different people may share one. Read or export the column as text."
        )
        yield AuditIssue("rounded_ids", None, message, "stop")
