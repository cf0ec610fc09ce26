"""Detect the person id column of a table with repeated measures, and its group column."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np

from ...privacy import MIN_GROUP_SIZE
from ..dataset import MIN_PEOPLE
from ..splits import factorize_ids
from .factorized_column import FactorizedColumn
from .identifiers import (
    CODED_CATEGORY_PATTERN,
    GROUP_PATTERN,
    ID_PATTERN,
    MAX_ROWS_PER_PERSON,
    PERSON_PATTERN,
    has_id_like_numbers,
    is_date_column,
)
from .issues import TableRoles
from .sentinels import TEXT_SENTINEL_PATTERN

_MAX_COMPARED_COLUMNS = 40
_MAX_PAIRS = 5000


def get_person_ids(column: FactorizedColumn) -> np.ndarray:
    """Return an integer ID per row of `column`, or -1 for a blank or placeholder ("unknown", 0000)."""
    is_missing = ~column.is_present
    if not column.present_count:
        return np.full(len(column.codes), -1)
    median_count = np.median(column.counts[column.is_present])
    for index in np.flatnonzero(
        column.counts > 1 if column.distinct_count < 1000 else column.counts > median_count
    ):
        is_missing[index] |= bool(
            re.fullmatch(TEXT_SENTINEL_PATTERN + "|none", column.texts[index])
        )
        # 0 and 999 are valid ids unless their row count is implausible for one person.
        if column.counts[index] > max(MAX_ROWS_PER_PERSON, 10 * median_count):
            is_missing[index] |= bool(
                re.fullmatch(r"-?(0+|9+)(\.0)?|-1", str(column.raw_values[index]))
            )
    return np.where(is_missing, -1, factorize_ids(column.raw_values))[column.codes]


def are_person_ids(ids: np.ndarray) -> bool:
    """Return whether `ids` has the cardinality of person IDs. Negative IDs are ignored.

    This requires at least `MIN_PEOPLE` distinct IDs, with a mean of at most `MAX_ROWS_PER_PERSON`
    rows each.
    """
    present_ids = ids[ids >= 0]
    return len(np.unique(present_ids)) >= max(MIN_PEOPLE, len(present_ids) / MAX_ROWS_PER_PERSON)


def is_person_group(column: FactorizedColumn, ids: np.ndarray) -> bool:
    """Return whether the `group` `column`, with row `ids`, may identify people instead of clusters.

    If it may, k-anonymity must count each group once.
    """
    return are_person_ids(ids) and not has_group_name(column)


def has_person_id_name(column: FactorizedColumn) -> bool:
    return (
        column.distinct_count >= MIN_GROUP_SIZE
        and column.has_name_suffix(PERSON_PATTERN)
        and _has_id_type(column)
    )


def _has_id_type(column: FactorizedColumn) -> bool:
    return column.is_integer or not column.is_numeric


def find_person_column(columns: Mapping[str, FactorizedColumn], roles: TableRoles) -> str | None:
    """Return the name of the column in `columns` whose repeated values identify people, or None.

    Detection uses the column's name, and other columns that are constant within each of its values.
    Only columns with no entry in `roles`, or with an unconstrained number or category role, are
    candidates.
    """
    candidates = [column for name, column in columns.items() if _is_id_candidate(name, roles)]
    name_matches = sorted(
        filter(has_person_id_name, candidates), key=lambda column: -column.distinct_count
    )
    for column in (
        column for column in name_matches if 2 * column.present_count >= len(column.codes)
    ):
        if not _has_repeated_ids(ids := get_person_ids(column)):
            return None  # ids are unique, so a shared phone or surname is not one person
        # A low-cardinality id may be only an index within each household.
        if _has_invariant_columns(
            column, ids, columns, int(column.distinct_count < 2 * MIN_GROUP_SIZE)
        ):
            return column.name
    for column in sorted(
        candidates,
        key=lambda column: (not column.has_name_suffix(ID_PATTERN), -column.distinct_count),
    ):
        min_count = _get_min_invariant_count(column, column.name in roles.columns)
        if min_count is None or not _has_repeated_ids(ids := get_person_ids(column)):
            continue
        if are_person_ids(ids) and _has_invariant_columns(column, ids, columns, min_count):
            return column.name
    return None


def _get_min_invariant_count(column: FactorizedColumn, is_used: bool) -> int | None:
    """Return how many within-id invariant columns are required to accept `column` as an id.

    A less specific column name requires more. Return None if `column` cannot identify people.
    """
    if not MIN_PEOPLE <= column.distinct_count < column.present_count or not _has_id_type(column):
        return None
    if column.has_name_suffix(
        rf"({GROUP_PATTERN}|{CODED_CATEGORY_PATTERN})( (id|code))?"
    ) and not column.has_name_suffix("hospital (no|number)"):
        return None
    if column.has_name_suffix(ID_PATTERN):
        return 0 if column.has_name_suffix("^id|(record|study|case) ?id") else 1
    is_candidate = (
        not is_used
        and not is_date_column(column)
        and (not column.is_numeric or has_id_like_numbers(column))
    )
    return 2 if is_candidate else None


def find_group_column(
    columns: Mapping[str, FactorizedColumn], roles: TableRoles, person_column: str | None
) -> str | None:
    """Return the name of the coarsest grouping column in `columns`, or None.

    It needs at least `MIN_GROUP_SIZE` groups. `person_column` and the columns in `roles` are
    excluded.
    """
    candidates = [
        column
        for name, column in columns.items()
        if name not in roles.columns and name != person_column
        if MIN_GROUP_SIZE <= column.distinct_count <= 0.8 * column.present_count
        and _has_id_type(column)
    ]
    name_matches = [column for column in candidates if has_group_name(column)]
    if name_matches:
        return min(name_matches, key=lambda column: column.distinct_count).name
    for column in candidates if person_column is None else ():
        if (
            column.distinct_count >= MIN_PEOPLE
            and not column.is_numeric
            and not is_date_column(column)
        ):
            ids = get_person_ids(column)
            if are_person_ids(ids) and _has_invariant_columns(column, ids, columns, 1):
                return column.name
    return None


def has_group_name(column: FactorizedColumn) -> bool:
    """Return whether the name of `column` denotes a grouping.

    Measurements such as `days_in_hospital` and `km_to_clinic` do not match.
    """
    return column.has_name_suffix(GROUP_PATTERN) and not re.search(
        r"\b(in|to|at|from|of|per)\b", column.normalized_name
    )


def _is_id_candidate(column_name: str, roles: TableRoles) -> bool:
    role = roles.columns.get(column_name)
    return role is None or (role.kind in ("number", "category") and not (role.range or role.values))


def _has_repeated_ids(ids: np.ndarray) -> bool:
    return bool(np.bincount(ids[ids >= 0], minlength=1).max() > 1)


def _has_invariant_columns(
    id_column: FactorizedColumn,
    ids: np.ndarray,
    columns: Mapping[str, FactorizedColumn],
    min_count: int,
) -> bool:
    """Return whether at least `min_count` columns are constant within each of `ids`.

    Sex and birth weight are examples of columns that are constant within a person.
    """
    if not min_count:
        return True
    # Shuffle each id's rows: in a sorted file, adjacent rows agree in the columns of the sort.
    order = np.lexsort(
        (
            np.random.default_rng(0).random(len(ids)),
            ids,
            id_column.numeric_values,
            np.unique(id_column.texts, return_inverse=True)[1][id_column.codes],
        )
    )
    order = order[ids[order] >= 0]
    pairs = np.stack([order[:-1], order[1:]])
    is_same_id = np.diff(ids[order]) == 0
    within_pairs, between_pairs = (
        _subsample_pairs(pairs[:, pair_mask]) for pair_mask in (is_same_id, ~is_same_id)
    )
    other_columns = list(
        islice(
            (
                column
                for column in columns.values()
                if column is not id_column and column.distinct_count > 1
            ),
            _MAX_COMPARED_COLUMNS,
        )
    )
    # Exclude exact duplicates, which agree in every column whatever the id is.
    difference_masks = [
        other_column.codes[within_pairs[0]] != other_column.codes[within_pairs[1]]
        for other_column in other_columns
    ]
    within_pairs = (
        within_pairs[:, np.any(difference_masks, 0)] if other_columns else within_pairs[:, :0]
    )
    if within_pairs.shape[1] < 2 * MIN_GROUP_SIZE:
        return False
    return (
        len(
            list(
                islice(
                    _find_invariant_columns(id_column, other_columns, within_pairs, between_pairs),
                    min_count,
                )
            )
        )
        == min_count
    )


def _find_invariant_columns(
    id_column: FactorizedColumn,
    other_columns: list[FactorizedColumn],
    within_pairs: np.ndarray,
    between_pairs: np.ndarray,
) -> Iterator[FactorizedColumn]:
    for other_column in other_columns:
        within_agreement, between_agreement = (
            np.mean(np.equal(*other_column.codes[pairs])) for pairs in (within_pairs, between_pairs)
        )
        # Exclude derived columns: adjacent ages share an age band, and birth year determines age.
        if (
            within_agreement >= 0.9
            and between_agreement <= 0.75
            and not _is_derived_column(id_column, other_column, between_pairs[0])
        ):
            yield other_column


def _is_derived_column(
    id_column: FactorizedColumn, other_column: FactorizedColumn, row_indexes: np.ndarray
) -> bool:
    if other_column.distinct_count == id_column.distinct_count:
        return True
    differences = np.diff(other_column.numbers[other_column.codes[row_indexes]])
    return bool(
        id_column.is_numeric and max(np.mean(differences >= 0), np.mean(differences <= 0)) >= 0.95
    )


def _subsample_pairs(row_pairs: np.ndarray) -> np.ndarray:
    return row_pairs[:, :: max(1, row_pairs.shape[1] // _MAX_PAIRS)]
