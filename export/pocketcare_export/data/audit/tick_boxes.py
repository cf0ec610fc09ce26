"""Detect a tick box: a column that is either true or blank."""

from collections.abc import Iterator

from pocketcare.inputs import CategoryIndex, normalize_value

from ...privacy import MIN_GROUP_SIZE
from .factorized_column import FactorizedColumn
from .issues import AuditIssue, ColumnRole
from .sentinels import find_sentinel_rows, format_toml_list

# The opposite of each way to write a tick.
UNTICKED_LABELS = {
    "true": "false",
    "1": "0",
    "y": "n",
    "checked": "unchecked",
    "oui": "non",
    **dict.fromkeys(("yes", "x", "✓", "✔", "√"), "no"),
}


def find_tick(column: FactorizedColumn) -> str | None:
    """Return the tick that is the only value of `column` beside its blanks, or None."""
    keys = set(map(normalize_value, column.raw_values[column.is_present][:MIN_GROUP_SIZE].tolist()))
    has_blanks = len(column.codes) - column.present_count >= MIN_GROUP_SIZE
    return keys.pop() if has_blanks and len(keys) == 1 and keys <= UNTICKED_LABELS.keys() else None


def find_tick_box_issues(column: FactorizedColumn, role: ColumnRole) -> Iterator[AuditIssue]:
    """Yield an issue if `role` declares two values, and `column` has blanks in place of one.

    A model would learn nothing about that value, and would score it as the other.
    """
    blank_count = len(column.codes) - column.present_count
    if len(role.values) != 2 or role.blank is not None or blank_count < MIN_GROUP_SIZE:
        return
    is_answer = column.is_present[column.codes] & ~find_sentinel_rows(column, role.missing or ())
    categories = CategoryIndex(role.values)
    counts = [0, 0]
    for index in set(column.codes[is_answer].tolist()):
        if (code := categories.find_code(column.raw_values[index])) is not None:
            counts[code] += column.counts[index]
    ticked, unticked = role.values if counts[0] > counts[1] else role.values[::-1]
    # A few unticked rows may be real answers, if the spec says that blanks are expected.
    is_absent = min(counts) < (1 if role.optional else MIN_GROUP_SIZE) <= max(counts)
    if is_absent and (not min(counts) or normalize_value(ticked) in UNTICKED_LABELS):
        alternative = "optional = true" if min(counts) else f"values = {format_toml_list([ticked])}"
        message = (
            f"{column.name} is {ticked} or blank, as a tick box is, so a model cannot learn "
            f"{unticked}. If a blank means {unticked}, put blank = {format_toml_list([unticked])[1:-1]} "
            f"under [{role.spec_section}]; if it means not asked, put {alternative}."
        )
        yield AuditIssue("tick_box", column.name, message, "stop")
