"""Detect missing-value sentinels, such as 999, --- and the location 0, 0."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pocketcare.inputs import (
    NUMERIC_MISSING_TOKENS,
    format_number,
    normalize_value,
    parse_number,
)

from ...privacy import MIN_GROUP_SIZE, count_people
from .factorized_column import FactorizedColumn
from .issues import AuditIssue, ColumnRole

# CommCare dashes, Stata and SAS dots, REDCap codes and spreadsheet error values.
SYMBOL_PATTERN = (
    r"-{2,}|[.?*]+|\.[a-z_]|unk|nask|asku|navu|#(null!|div/0!|value!|ref!|num!|name\?)|\\n"
)
_NO_DATA = r"missing|no data|not (recorded|available|entered|stated|asked|measured)"
# Valid categories for many questions, but never a valid measurement or outcome.
_NO_ANSWER = r"-|unknown|not (known|done|tested)|do(n'?t| not) know|dk|refused|declined|pending"
TEXT_SENTINEL_PATTERN = f"{SYMBOL_PATTERN}|{_NO_DATA}|{_NO_ANSWER}"
_NINES = [10**digits - 1 for digits in range(2, 10)]
_NUMERIC_SENTINELS = np.array(
    [
        *(nines - offset for nines in _NINES for offset in (0, 1, 2)),
        *(nines // 9 * digit for nines in _NINES for digit in (7, 8)),
        *(7, 8, 9, 666, 6666, 99.9, 99.99, 999.9, 999.99, 9999.9),
    ]
)
_NUMERIC_SENTINELS = np.unique([*_NUMERIC_SENTINELS, *-_NUMERIC_SENTINELS, *range(-6, 1)])
_MAX_DISTINCT_TEXTS = 2000
_MIN_SPIKE_ROWS = 4
_MIN_CENSORED_FRACTION = 0.9
_LIKELY_SENTINEL_CODE = "missing_mark"


def format_toml_list(sentinels: Sequence[str]) -> str:
    """Format `sentinels` as a TOML array, leaving integers unquoted."""
    literals = (
        sentinel if re.fullmatch(r"-?[1-9]\d*|0", sentinel) else json.dumps(sentinel)
        for sentinel in sentinels
    )
    return f"[{', '.join(literals)}]"


def find_sentinel_issues(
    column: FactorizedColumn, role: ColumnRole, person_ids: np.ndarray
) -> Iterator[AuditIssue]:
    """Yield issues for undeclared missing-value sentinels in `column`."""
    if role.missing == ():
        return
    declared_keys = set(map(normalize_value, (*(role.missing or ()), *role.values)))
    likely_sentinels, possible_sentinels = _find_text_sentinels(column, role, person_ids)
    if role.kind != "category" or column.is_text.sum() <= 5:
        outlier_values, spike_values = _find_numeric_sentinels(column, role, person_ids)
        likely_sentinels = [*outlier_values, *likely_sentinels]
        possible_sentinels = [*spike_values, *possible_sentinels]
    if role.kind == "measure" and not role.range:
        likely_sentinels += [
            sentinel
            for sentinel in _find_outlying_spikes(column, role)
            if sentinel not in likely_sentinels
        ]
    likely_sentinels, possible_sentinels = (
        [candidate for candidate in sentinels if normalize_value(candidate) not in declared_keys]
        for sentinels in (likely_sentinels, possible_sentinels)
    )
    if likely_sentinels:
        issue = _make_sentinel_issue(column.name, role, likely_sentinels, True)
        # Only warn if the spec rejects these values: they are never trained on, and the spec sets
        # how their rows are handled.
        yield (
            replace(issue, action="tell")
            if all(_is_rejected_by_spec(candidate, role) for candidate in likely_sentinels)
            else issue
        )
    if possible_sentinels:
        yield _make_sentinel_issue(column.name, role, possible_sentinels, False)


def find_follow_up_end(time_column: FactorizedColumn, event_column: FactorizedColumn) -> list[str]:
    """Return the longest time in `time_column` if follow-up ends there, so that it is no sentinel.

    That is administrative censoring: the rows at that time share one value of `event_column`, and
    either are most of its rows, or lie next to the other times.
    """
    times, counts = count_non_sentinel_numbers(time_column, ())
    if len(times) < 2 or counts[-1] < MIN_GROUP_SIZE:
        return []
    event_counts = np.bincount(event_column.codes[time_column.numeric_values == times[-1]])
    status = event_counts.argmax()
    gap = times[-1] - times[-2]
    is_near = gap <= times[-2] / 20
    is_usual = 2 * event_counts[status] > event_column.counts[status] and (
        times[-1] < 10 or gap <= times[-2]
    )
    is_shared = event_counts[status] >= _MIN_CENSORED_FRACTION * counts[-1]
    return [format_number(times[-1])] if is_shared and (is_near or is_usual) else []


def get_likely_sentinels(issues: Sequence[AuditIssue]) -> list[str]:
    """Return the sentinels of those `issues` whose code is `_LIKELY_SENTINEL_CODE`."""
    return [
        sentinel
        for issue in issues
        if issue.code == _LIKELY_SENTINEL_CODE
        for sentinel in issue.sentinels
    ]


def count_non_sentinel_numbers(
    column: FactorizedColumn, sentinels: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct numbers in `column` and their row counts.

    Bounds and `sentinels` are omitted.
    """
    is_counted = (
        column.is_number
        & ~column.is_bound
        & ~np.isin(column.numbers, _parse_numeric_sentinels(sentinels))
    )
    values, value_indexes = np.unique(column.numbers[is_counted], return_inverse=True)
    return values, np.bincount(value_indexes, column.counts[is_counted], len(values))


def _find_outlying_spikes(column: FactorizedColumn, role: ColumnRole) -> list[str]:
    """Return the outlying numbers in `column` that occur in at least `_MIN_SPIKE_ROWS` rows.

    A gap wider than the interquartile range separates them from the median's cluster. The sentinels
    in `role.missing` are ignored.
    """
    values, counts = count_non_sentinel_numbers(column, role.missing or ())
    if len(values) < MIN_GROUP_SIZE:
        return []
    # Use quartiles of the distinct values, so that a frequent sentinel cannot widen the scale.
    lower_quartile, upper_quartile = np.quantile(values, (0.25, 0.75))
    cluster_ids = np.append(0, np.cumsum(np.diff(values) > upper_quartile - lower_quartile))
    is_outlying = cluster_ids != cluster_ids[len(values) // 2]
    return list(map(format_number, values[is_outlying & (counts >= _MIN_SPIKE_ROWS)].tolist()))


def find_sentinel_rows(column: FactorizedColumn, sentinels: Sequence[str]) -> np.ndarray:
    """Return a mask of the rows of `column` that contain one of `sentinels`."""
    is_sentinel = np.isin(column.numbers, _parse_numeric_sentinels(sentinels))
    for sentinel in sentinels:
        is_sentinel |= column.texts == sentinel
    return is_sentinel[column.codes]


def _is_rejected_by_spec(sentinel: str, role: ColumnRole) -> bool:
    if role.kind != "number":
        return role.kind == "category" and bool(role.values)
    low, high = role.range or (-np.inf, np.inf)
    return not any(low <= number <= high for number in _parse_numeric_sentinels([sentinel]))


def _make_sentinel_issue(
    column_name: str, role: ColumnRole, sentinels: list[str], is_likely: bool, description: str = ""
) -> AuditIssue:
    spec_key = "missing_time" if role.kind == "time" else "missing"
    valid_value_hint = f"{spec_key} = []"
    if role.missing and is_likely:
        valid_value_hint = "a range that holds it" if role.kind == "number" else "it among values"
    message = (
        f"{column_name} has {description or format_toml_list(sentinels)[1:-1]}, which "
        f"{'seems to' if is_likely else 'may'} "
        f'stand for "missing". If so, put {spec_key} = '
        f"{format_toml_list([*(role.missing or ()), *sentinels])} "
        f"under [{role.spec_section}]; if it is real, put {valid_value_hint}."
    )
    if is_likely:
        return AuditIssue(_LIKELY_SENTINEL_CODE, column_name, message, "stop", tuple(sentinels))
    return AuditIssue("possible_missing_mark", column_name, message, "tell", tuple(sentinels))


def find_null_island_issues(
    coordinate_columns: Sequence[FactorizedColumn], role: ColumnRole
) -> Iterator[AuditIssue]:
    """Yield an issue if `coordinate_columns` contain (0, 0), which a GPS without a fix reports."""
    points = np.column_stack([axis.numeric_values for axis in coordinate_columns])
    distances = abs(points).max(1)
    is_declared = role.missing == () or "0" in map(normalize_value, role.missing or ())
    if not is_declared and (distances == 0).any() and not ((distances > 0) & (distances < 1)).any():
        yield _make_sentinel_issue(
            coordinate_columns[0].name,
            role,
            ["0"],
            True,
            f"the place 0, 0 with {coordinate_columns[1].name}",
        )


def _find_text_sentinels(
    column: FactorizedColumn, role: ColumnRole, person_ids: np.ndarray
) -> tuple[list[str], list[str]]:
    """Return the likely and the possible text sentinels in `column`."""
    texts = (
        set(column.texts[column.is_text]) if column.is_text.sum() <= _MAX_DISTINCT_TEXTS else set()
    )
    if role.kind == "category":
        # Dashes are valid grades in a column that also contains + or ++.
        texts = {text for text in texts if text[0] != "-" or not texts & {"+", "++"}}
        return _filter_texts_by_pattern(SYMBOL_PATTERN, texts), _filter_texts_by_pattern(
            _NO_DATA, texts
        )
    if role.kind == "outcome":
        return _filter_texts_by_pattern(
            TEXT_SENTINEL_PATTERN, texts - ({"-"} if "+" in texts else set())
        ), []
    texts -= NUMERIC_MISSING_TOKENS
    standard_sentinels = _filter_texts_by_pattern(TEXT_SENTINEL_PATTERN + "|nd|n/d|ni|nk|x", texts)
    # Report other text only if MIN_GROUP_SIZE people share it.
    other_texts = (
        _filter_texts_by_pattern(r"\D+", texts.difference(standard_sentinels))
        if column.is_numeric
        else []
    )
    frequent_texts = [
        text
        for text in other_texts[:MIN_GROUP_SIZE]
        if count_people(person_ids[find_sentinel_rows(column, [text])]) >= MIN_GROUP_SIZE
    ]
    return standard_sentinels + frequent_texts, []


def _filter_texts_by_pattern(pattern: str, texts: set[str]) -> list[str]:
    return sorted(text for text in texts if re.fullmatch(pattern, text))


def _find_numeric_sentinels(
    column: FactorizedColumn, role: ColumnRole, person_ids: np.ndarray
) -> tuple[list[str], list[str]]:
    """Return the likely and the possible numeric sentinels in `column`."""
    values, counts = count_non_sentinel_numbers(column, role.missing or ())
    is_known_sentinel = np.isin(values, _NUMERIC_SENTINELS)
    is_candidate = is_known_sentinel.copy()
    if role.is_feature:
        frequent_indexes = np.flatnonzero((counts >= MIN_GROUP_SIZE) & ~is_known_sentinel)
        is_candidate[[*frequent_indexes[:1], *frequent_indexes[-1:]]] = True
    if len(values) < 3 or not is_candidate.any():
        return [], []
    # Iterate outward from the median, so that each valid candidate extends the valid range.
    is_valid = ~is_candidate
    median = np.median(values[~is_known_sentinel]) if (~is_known_sentinel).any() else 0
    likely_sentinels: list[str] = []
    possible_sentinels: list[str] = []
    for value_index in sorted(
        np.flatnonzero(is_candidate), key=lambda value_index: abs(values[value_index] - median)
    ):
        value = float(values[value_index])
        is_sentinel = None
        if is_valid.sum() >= 2 or (is_valid.any() and not role.is_feature and abs(value) >= 9):
            is_sentinel = _classify_sentinel_candidate(
                value,
                bool(is_known_sentinel[value_index]),
                values[is_valid],
                counts[is_valid],
                column,
                person_ids,
            )
        is_valid[value_index] = is_sentinel is None
        if is_sentinel is None or (value == 0 and role.kind in ("outcome", "time")):
            continue
        if role.range and role.range[0] <= value <= role.range[1]:
            if role.missing:
                continue
            is_sentinel = is_sentinel and bool(is_known_sentinel[value_index]) and value != 0
        # `missing_time` is the only way to declare that a time value is valid.
        is_sentinel = is_sentinel and not (role.missing and role.kind in ("time", "place"))
        # A sentinel in a numeric outcome would be misclassified as a bad or a good outcome.
        (likely_sentinels if is_sentinel or role.kind == "measure" else possible_sentinels).append(
            format_number(value)
        )
    return likely_sentinels, possible_sentinels


def _classify_sentinel_candidate(
    candidate_value: float,
    is_known_sentinel: bool,
    valid_values: np.ndarray,
    valid_row_counts: np.ndarray,
    column: FactorizedColumn,
    person_ids: np.ndarray,
) -> bool | None:
    """Classify `candidate_value` as a likely sentinel (True), a possible one (False) or valid
    (None).

    A likely sentinel is far from `valid_values`, whose frequencies are `valid_row_counts`. A
    possible one is only a frequency spike.
    """
    # Trim the tails, so that a single outlier cannot mask a sentinel.
    low, high = valid_values[
        np.cumsum(valid_row_counts).searchsorted(np.array([0.002, 0.998]) * valid_row_counts.sum())
    ]
    if low < candidate_value < high or 0 < candidate_value < min(low, 10):
        return None
    distances = abs(valid_values - candidate_value)
    step = float(np.median(np.diff(valid_values))) if len(valid_values) > 1 else 1.0
    gap = distances.min()
    width = max(high - low, step)
    if gap <= step * 1.001 and (candidate_value != -1 or len(valid_values) < MIN_GROUP_SIZE):
        return None
    person_count = count_people(person_ids[column.numeric_values == candidate_value])
    if not is_known_sentinel:
        is_outlier = (
            person_count >= MIN_GROUP_SIZE
            and gap >= (2 if len(valid_values) >= MIN_GROUP_SIZE else 5) * width
        )
        return True if is_outlier else None
    neighbor_counts = valid_row_counts[np.argsort(distances)[:5]]
    is_spike = person_count >= MIN_GROUP_SIZE and person_count >= 3 * neighbor_counts.max()
    if candidate_value == 0:
        if len(valid_values) < MIN_GROUP_SIZE:
            return None
        if person_count >= 2 and gap >= width / 2:
            return True
        return False if is_spike and gap > 3 * step else None
    if (
        candidate_value == -1
        and valid_values[0] >= 0
        and len(valid_values) >= MIN_GROUP_SIZE
        and person_count >= 5
        and gap <= 2 * step
    ):
        return bool(valid_values[0] > 0)
    if candidate_value < 0 <= valid_values[0] and gap > 2 * step:
        is_rare_negative = person_count == 1 and gap < width and candidate_value > -9
        return None if is_rare_negative else True
    min_person_count = (
        5
        if abs(candidate_value) < 10
        else 1
        if gap >= 2 * width and abs(candidate_value) >= 99
        else 2
    )
    is_isolated = person_count >= MIN_GROUP_SIZE and gap >= width / 2
    if person_count >= min_person_count and (
        gap >= width or ((is_spike or is_isolated) and gap > 3 * step)
    ):
        return True
    return False if is_spike and len(valid_values) >= MIN_GROUP_SIZE else None


def _parse_numeric_sentinels(sentinels: Sequence[str]) -> list[float]:
    numbers = []
    for sentinel in sentinels:
        with suppress(ValueError):
            numbers.append(parse_number(normalize_value(sentinel)))
    return numbers
