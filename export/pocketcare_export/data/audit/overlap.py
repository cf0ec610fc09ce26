"""Detect training rows that duplicate a test row or belong to a person in the test table."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ...privacy import MIN_GROUP_SIZE
from ..splits import factorize_rows
from .factorized_column import FactorizedColumn
from .id_columns import get_person_ids, has_person_id_name
from .issues import AuditIssue, TableRoles

Columns = Mapping[str, FactorizedColumn]


def find_test_overlap(
    train_columns: Columns, test_columns: Columns, roles: TableRoles, person_column: str | None
) -> tuple[np.ndarray, list[AuditIssue]]:
    """Return a mask of the training rows to exclude, and the issues that report them.

    A row of `train_columns` is excluded if it duplicates a row of `test_columns` or has the same
    person id as one. If `person_column` is not in both tables and `roles.person` is None, id
    columns are detected by name.
    """
    shared_names = [name for name in train_columns if name in test_columns]
    is_overlap = _find_duplicate_rows(
        train_columns, test_columns, [name for name in shared_names if name in roles.columns]
    )
    if not is_overlap.any() and len(shared_names) > len(roles.columns):
        # Low-cardinality features cannot separate duplicates from chance matches; try all columns.
        is_overlap = _find_duplicate_rows(train_columns, test_columns, shared_names)
    id_column_names = [
        name
        for name in shared_names
        if roles.person is None and has_person_id_name(train_columns[name])
    ]
    for name in [person_column] if person_column in shared_names else id_column_names:
        is_overlap |= _find_shared_people(
            train_columns, test_columns, str(name), name == person_column
        )
    if not is_overlap.any():
        return is_overlap, []
    message = f"{is_overlap.sum()} rows are in the test table too, or belong to someone in it,"
    if is_overlap.mean() > 0.9:
        message += " which leaves too few to train on. Give a test table of other people, or none."
        return is_overlap, [AuditIssue("test_overlap", None, message, "stop")]
    return is_overlap, [
        AuditIssue("test_overlap", None, f"{message} and are left out of training.", "acted")
    ]


def _find_duplicate_rows(
    train_columns: Columns, test_columns: Columns, column_names: Sequence[str]
) -> np.ndarray:
    """Return a mask of the rows of `train_columns` that also occur in `test_columns`.

    Only `column_names` are compared. The mask is all False if the match count is consistent with
    chance.
    """
    train_hashes, test_hashes = (
        np.column_stack([table[name].row_hashes for name in column_names])
        for table in (train_columns, test_columns)
    )
    shuffled_hashes = np.random.default_rng(0).permuted(test_hashes, axis=0)
    ids = factorize_rows(np.concatenate([train_hashes, test_hashes, shuffled_hashes]))
    train_ids, test_ids, shuffled_ids = np.split(
        ids, [len(train_hashes), len(train_hashes) + len(test_hashes)]
    )
    train_counts = np.bincount(train_ids, minlength=ids.max() + 1)
    # Shuffling removes correlations between features, so it underestimates chance matches.
    shuffled_match_rate = np.mean(train_counts[shuffled_ids] > 0)
    train_duplicate_rate = np.mean(train_counts[train_ids] > 1)
    chance_rate = max(
        shuffled_match_rate,
        min(train_duplicate_rate, 10 * shuffled_match_rate + 2 / len(test_hashes)),
    )
    expected_count = chance_rate * len(test_hashes)
    if np.count_nonzero(train_counts[test_ids]) <= expected_count + 4 * np.sqrt(
        expected_count * (1 - chance_rate)
    ):
        return np.zeros(len(train_hashes), bool)
    return np.isin(train_ids, test_ids)


def _find_shared_people(
    train_columns: Columns, test_columns: Columns, id_column_name: str, is_confirmed_id: bool
) -> np.ndarray:
    """Return a mask of the rows of `train_columns` whose id also occurs in `test_columns`.

    Ids are read from `id_column_name`. Both tables may number their people from 1, so unless
    `is_confirmed_id`, another column must agree on the matched rows.
    """
    combined_values = np.concatenate(
        [
            np.asarray(table[id_column_name].raw_column, object)
            for table in (train_columns, test_columns)
        ]
    )
    train_ids, test_ids = np.split(
        get_person_ids(FactorizedColumn(id_column_name, combined_values)),
        [len(train_columns[id_column_name].codes)],
    )
    is_shared = (train_ids >= 0) & np.isin(train_ids, test_ids)
    if is_confirmed_id or not is_shared.any():
        return is_shared
    ids, first_indexes = np.unique(test_ids, return_index=True)
    test_row_indexes = first_indexes[ids.searchsorted(train_ids[is_shared])]
    for other_name in (
        other_name
        for other_name in train_columns
        if other_name in test_columns and other_name != id_column_name
    ):
        hashes = train_columns[other_name].row_hashes
        chance_rate = (pd.Series(hashes).value_counts(normalize=True) ** 2).sum()
        agreement_rate = np.mean(
            hashes[is_shared] == test_columns[other_name].row_hashes[test_row_indexes]
        )
        if (
            chance_rate <= 0.75
            and agreement_rate >= 0.9
            and chance_rate ** is_shared.sum() < 0.1 / MIN_GROUP_SIZE**2
        ):
            return is_shared
    return np.zeros(len(is_shared), bool)
