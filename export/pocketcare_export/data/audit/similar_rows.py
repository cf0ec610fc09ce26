"""Detect repeated people, whose rows would leak across a train/test split.

A model can memorize a person's measurements and outcome. Detection uses no column names: it tests
whether rows share their outcome with their nearest neighbors.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tomlkit

from ...errors import DataError
from ...privacy import MIN_GROUP_SIZE
from ..cohort import Cohort
from ..splits import factorize_rows
from .factorized_column import FactorizedColumn
from .id_columns import get_person_ids

_QUERY_ROWS = 300
_MAX_COLUMNS = 40
_MAX_COMPARISONS = 60_000_000
_MIN_QUERY_ROWS = 50
# Neighbor ranks used to estimate the decay of similarity among unrelated rows.
_NEAR_RANK = 30
_FAR_RANK = 120
# For unrelated rows, the nearest neighbor's excess similarity is approximately Gumbel distributed,
# and exceeds this with probability 0.02.
_MIN_EXCESS = 4.0
# In units of the median spacing. For unrelated rows, the maximum of 120 spacings exceeds this with
# probability 1e-4.
_MIN_GAP = 20.0
_MAX_TIED_FRACTION = 0.1
_MIN_MATCHED_FRACTION = 0.2
_MIN_Z_SCORE = 3.0
_MIN_ID_MATCH_RATE = 0.3
_MIN_OUTCOME_CORRELATION = 0.3


class RepeatedPeopleError(DataError):
    """Raised when people appear to have several rows. `column` is the likely id, or None."""

    def __init__(self, message: str, column: str | None = None) -> None:
        super().__init__(message)
        self.column = column


class _Neighbors(NamedTuple):
    """Nearest-neighbor results for each query row.

    `baseline_indexes` has shape [queries, k] and holds lower-ranked neighbors. `is_close_match` is
    True where the nearest neighbor is far more similar than the trend of those predicts.
    """

    query_indexes: np.ndarray
    nearest_indexes: np.ndarray
    baseline_indexes: np.ndarray
    is_close_match: np.ndarray


def check_row_independence(
    cohort: Cohort, unused_columns: Mapping[str, FactorizedColumn], is_kept: np.ndarray
) -> None:
    """Raise `RepeatedPeopleError` if rows of different units appear to be one person's.

    `is_kept` selects the rows of `cohort` from `unused_columns`.
    """
    neighbors = _find_neighbors(cohort)
    if neighbors is None:
        return
    has_close_matches = _has_close_matches(neighbors, cohort.is_bad)
    for name, column in sorted(unused_columns.items(), key=lambda item: -item[1].distinct_count):
        if not MIN_GROUP_SIZE <= column.distinct_count < column.present_count or (
            column.is_numeric and not column.is_integer
        ):
            continue
        ids = get_person_ids(column)[is_kept]
        if _have_matching_ids(neighbors, ids) and (
            has_close_matches or _correlate_outcomes(ids, cohort) >= _MIN_OUTCOME_CORRELATION
        ):
            quoted_name = tomlkit.string(name).as_string()
            raise RepeatedPeopleError(
                f"rows that share {name} are alike in their answers and their outcome, so a model "
                f"would be scored on people whom it had learned. Put person = {quoted_name} at the top of "
                f"the spec if it names people, group = {quoted_name} if it names sites or households, or "
                "person = false if neither",
                name,
            )
    if has_close_matches:
        raise RepeatedPeopleError(
            "many rows are nearly equal in their answers and their outcome, as one person's visits "
            "are, so a model would be scored on people whom it had learned. Name an id column as "
            "person at the top of the spec, or keep one row for each person. If each row is a "
            "different person, put person = false"
        )


def _find_neighbors(cohort: Cohort) -> _Neighbors | None:
    """Find the nearest neighbors of up to `_QUERY_ROWS` sampled rows of `cohort`.

    Candidates are the distinct rows of other units. Return None if the near rank would be below
    `MIN_GROUP_SIZE`.
    """
    rng = np.random.default_rng(0)
    row_indexes = rng.permutation(np.unique(factorize_rows(cohort.x), return_index=True)[1])
    column_indexes = rng.permutation(cohort.x.shape[1])[:_MAX_COLUMNS]
    query_count = min(
        _QUERY_ROWS,
        max(_MIN_QUERY_ROWS, _MAX_COMPARISONS // (len(row_indexes) * len(column_indexes))),
    )
    query_indexes = row_indexes[:query_count]
    far_rank = min(_FAR_RANK, len(row_indexes) // 2)
    near_rank = far_rank * _NEAR_RANK // _FAR_RANK
    if near_rank < MIN_GROUP_SIZE:
        return None
    similarity = np.zeros((len(query_indexes), len(row_indexes)), np.float32)
    for column_index in column_indexes.tolist():
        is_category = bool(cohort.inputs[column_index].values)
        _add_column_similarity(similarity, cohort.x[row_indexes, column_index], is_category)
    for scores, unit in zip(similarity, cohort.unit[query_indexes], strict=True):
        scores[cohort.unit[row_indexes] == unit] = 0
    neighbor_indexes = np.array(
        [np.argpartition(-scores, far_rank)[:far_rank] for scores in similarity]
    )
    neighbor_indexes = np.take_along_axis(
        neighbor_indexes, np.take_along_axis(-similarity, neighbor_indexes, 1).argsort(1), 1
    )
    sorted_similarity = np.take_along_axis(similarity, neighbor_indexes, 1)
    top_similarity, near_similarity, far_similarity = sorted_similarity[:, [0, near_rank - 1, -1]].T
    decay = np.maximum(
        near_similarity - far_similarity, np.median(near_similarity - far_similarity)
    ) / np.log(far_rank / near_rank)
    is_close_match = top_similarity - near_similarity > decay * (np.log(near_rank) + _MIN_EXCESS)
    is_close_match |= _is_in_isolated_cluster(sorted_similarity, len(row_indexes) // MIN_GROUP_SIZE)
    return _Neighbors(
        query_indexes,
        row_indexes[neighbor_indexes[:, 0]],
        row_indexes[neighbor_indexes[:, near_rank:]],
        is_close_match,
    )


def _is_in_isolated_cluster(sorted_similarity: np.ndarray, max_cluster_size: int) -> np.ndarray:
    """Return a mask of the queries with a large gap in `sorted_similarity`, [queries, rank].

    This detects a person whose rows fill all the near ranks. For unrelated rows, the spacings
    multiplied by their ranks have approximately the same exponential distribution.
    """
    spacings = -np.diff(sorted_similarity, axis=1) * np.arange(1, sorted_similarity.shape[1])
    # Purely categorical rows produce ties, and therefore gaps without any cluster.
    if np.mean(spacings == 0) > _MAX_TIED_FRACTION:
        return np.zeros(len(sorted_similarity), bool)
    return spacings[:, :max_cluster_size].max(1) > _MIN_GAP * np.median(spacings)


def _add_column_similarity(
    similarity: np.ndarray, column_values: np.ndarray, is_category: bool
) -> None:
    """Add one column's term to `similarity`, of shape [queries, rows], in place.

    The term is -log of the fraction of `column_values` that are at least as close to the query. The
    queries are the first rows.
    """
    _, codes, counts = np.unique(column_values, return_inverse=True, return_counts=True)
    frequencies = (counts / len(column_values)).astype(np.float32)
    midranks = frequencies.cumsum() - frequencies / 2
    for scores, value, code in zip(similarity, column_values, codes, strict=False):
        if is_category or np.isnan(value):
            scores[codes == code] -= np.log(frequencies[code])
        else:
            scores -= np.log(np.minimum(2 * abs(midranks - midranks[code]) + frequencies[code], 1))[
                codes
            ]


def _has_close_matches(neighbors: _Neighbors, is_bad: np.ndarray) -> bool:
    """Return whether close matches in `neighbors` are frequent and predict the outcome `is_bad`.

    The match rate must reach `_MIN_MATCHED_FRACTION`, and the gain in outcome agreement over the
    baseline neighbors must have a z-score above `_MIN_Z_SCORE`.
    """
    query_indexes, nearest_indexes, baseline_indexes, is_close_match = neighbors
    if is_close_match.mean() < _MIN_MATCHED_FRACTION:
        return False
    gain = (is_bad[nearest_indexes] == is_bad[query_indexes]) - (
        is_bad[baseline_indexes] == is_bad[query_indexes, None]
    ).mean(1)
    gain = gain[is_close_match]
    return bool(gain.mean() * np.sqrt(len(gain)) > _MIN_Z_SCORE * gain.std())


def _have_matching_ids(neighbors: _Neighbors, person_ids: np.ndarray) -> bool:
    """Return whether the queries in `neighbors` share `person_ids` with their nearest neighbors.

    The match rate must reach both `_MIN_ID_MATCH_RATE` and 5 times the rate of random pairs.
    """
    match_rate = np.mean(
        (person_ids[neighbors.query_indexes] == person_ids[neighbors.nearest_indexes])
        & (person_ids[neighbors.query_indexes] >= 0)
    )
    chance_rate = ((np.bincount(person_ids[person_ids >= 0]) / len(person_ids)) ** 2).sum()
    return bool(match_rate >= max(_MIN_ID_MATCH_RATE, 5 * chance_rate))


def _correlate_outcomes(person_ids: np.ndarray, cohort: Cohort) -> float:
    """Return the outcome correlation of `cohort` rows with equal `person_ids` but different units."""
    order = np.random.default_rng(0).permutation(len(person_ids))
    order = order[person_ids[order].argsort(kind="stable")]
    first_indexes = order[:-1]
    second_indexes = order[1:]
    is_pair = (person_ids[first_indexes] == person_ids[second_indexes]) & (
        person_ids[first_indexes] >= 0
    )
    is_pair &= cohort.unit[first_indexes] != cohort.unit[second_indexes]
    residuals = cohort.is_bad - cohort.is_bad.mean()
    if is_pair.sum() < _MIN_QUERY_ROWS or not residuals.any():
        return 0.0
    return float(
        (residuals[first_indexes] * residuals[second_indexes])[is_pair].mean() / residuals.var()
    )
