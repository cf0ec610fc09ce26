"""Compute k-anonymous prototypes and marginal summaries of the training rows."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pocketcare import Field
from pocketcare.counterfactuals import Distance

from ..data.cohort import Cohort
from ..data.columns import get_location_columns, is_ordered
from ..data.splits import factorize_rows
from ..data.synthetic_rows import sample_uniform_values
from ..privacy import MIN_GROUP_SIZE, coarsen_values
from ..utils.visits import (
    compute_person_quantiles,
    compute_visit_weights,
    get_distinct_person_values,
    sample_visit_indexes,
)

MAX_PROTOTYPES = 400
_MAX_REAL_ROWS = 1500


class MmdSelection(NamedTuple):
    """Candidate indexes in selection order, and the squared MMD after each selection."""

    indexes: np.ndarray
    squared_mmd: np.ndarray


def select_mmd_prototypes(kernel_matrix: np.ndarray, max_count: int) -> MmdSelection:
    """Select up to `max_count` prototypes greedily by maximum mean discrepancy (MMD).

    `kernel_matrix` has shape [candidates, candidates]. This is MMD-critic (Kim, Khanna and Koyejo,
    2016). Each prefix of the result is the selection of that size.
    """
    mean_similarity = kernel_matrix.mean(1)
    kernel_mean = kernel_matrix.mean()
    similarity_to_selected = np.zeros(len(kernel_matrix))
    within_sum = 0.0
    between_sum = 0.0
    indexes: list[int] = []
    curve = []
    for size in range(1, min(max_count, len(kernel_matrix)) + 1):
        candidate_within_sums = within_sum + 2 * similarity_to_selected + kernel_matrix.diagonal()
        mmd = (
            candidate_within_sums / size**2
            - 2 * (between_sum + mean_similarity) / size
            + kernel_mean
        )
        mmd[indexes] = np.inf
        best_index = int(mmd.argmin())
        within_sum = candidate_within_sums[best_index]
        between_sum = between_sum + mean_similarity[best_index]
        similarity_to_selected += kernel_matrix[best_index]
        indexes.append(best_index)
        curve.append(mmd[best_index])
    return MmdSelection(np.array(indexes), np.array(curve))


def find_elbow(curve: np.ndarray) -> int:
    """Return the length of `curve` up to its elbow, the point furthest below its chord."""
    return int((np.linspace(curve[0], curve[-1], len(curve)) - curve).argmax()) + 1


def select_prototypes(
    cohort: Cohort, is_high_risk: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """Select prototypes from real and uniformly sampled rows of `cohort`, per `is_high_risk` class.

    A selected real row is replaced by the summary of its `MIN_GROUP_SIZE` nearest neighbors. The
    groups are disjoint, because the difference between overlapping summaries could identify a
    person. For that reason each person contributes one uniformly sampled visit.
    """
    visit_indexes = sample_visit_indexes(cohort.x, cohort.person)
    person_rows = cohort.x[rng.permutation(visit_indexes)[:_MAX_REAL_ROWS]]
    candidates = np.concatenate(
        [person_rows, sample_independent_rows(cohort.inputs, len(person_rows), rng)]
    )
    distance = Distance(cohort.fields)
    high_risk_mask = is_high_risk(candidates)
    is_unused = np.ones(len(person_rows), bool)
    rows = []
    for side_indexes in filter(
        len, (np.flatnonzero(~high_risk_mask), np.flatnonzero(high_risk_mask))
    ):
        distances = distance.compute_pairwise_distances(
            candidates[side_indexes], candidates[side_indexes]
        )
        selection = select_mmd_prototypes(
            np.exp(-distances / (np.median(distances) / 3 + 1e-9)), MAX_PROTOTYPES
        )
        real_indexes = side_indexes[side_indexes < len(person_rows)]
        for side_index in selection.indexes[: find_elbow(selection.squared_mmd)]:
            index = side_indexes[side_index]
            unused_indexes = np.flatnonzero(is_unused[real_indexes])
            if index >= len(person_rows):
                rows.append(candidates[index])
            elif len(unused_indexes) >= MIN_GROUP_SIZE:
                group_indexes = real_indexes[
                    unused_indexes[
                        np.argsort(distances[side_index, unused_indexes], kind="stable")[
                            :MIN_GROUP_SIZE
                        ]
                    ]
                ]
                is_unused[group_indexes] = False
                rows.append(_summarize_group(cohort.inputs, person_rows[group_indexes]))
    prototypes = np.array(rows).reshape(-1, cohort.x.shape[1])
    return prototypes[~find_identifying_rows(prototypes, cohort)]


def sample_independent_rows(
    input_fields: tuple[Field, ...], row_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample `row_count` rows from the published ranges and common categories of `input_fields`."""
    return np.column_stack(
        [
            rng.choice(np.flatnonzero(~np.isin(field.values, field.rare)), row_count)
            if field.values
            else sample_uniform_values(field, row_count, rng)
            for field in input_fields
        ]
    ).astype(float)


def find_identifying_rows(synthetic_rows: np.ndarray, cohort: Cohort) -> np.ndarray:
    """Return a mask of the `synthetic_rows` that violate k-anonymity in `cohort`.

    Such a row equals a row of at least one person and of fewer than `MIN_GROUP_SIZE` people.
    """
    ids = factorize_rows(np.concatenate([synthetic_rows, cohort.x]))
    synthetic_ids, real_ids = np.split(ids, [len(synthetic_rows)])
    is_match = np.isin(real_ids, synthetic_ids)
    matched_ids = get_distinct_person_values(real_ids[is_match], cohort.person[is_match])
    match_counts = np.bincount(matched_ids, minlength=len(ids))[synthetic_ids]
    return (match_counts > 0) & (match_counts < MIN_GROUP_SIZE)


def _summarize_group(input_fields: tuple[Field, ...], group_rows: np.ndarray) -> np.ndarray:
    return np.array(
        [
            _summarize_values(field, values)
            for field, values in zip(input_fields, group_rows.T, strict=True)
        ]
    )


def _summarize_values(field: Field, group_values: np.ndarray) -> float:
    """Return the mean of `group_values`, or their mode if `field` is categorical.

    Missing values are imputed, because the mean would otherwise cover fewer than `MIN_GROUP_SIZE`
    people. Return NaN if most are missing and `field.blank_learned` is set.
    """
    is_missing = np.isnan(group_values)
    if field.blank_learned and 2 * is_missing.sum() > len(group_values):
        return np.nan
    if field.values:
        counts = np.bincount(group_values[~is_missing].astype(int), minlength=len(field.values)) + 1
        return float((counts * ~np.isin(field.values, field.rare)).argmax())
    imputed_values = np.clip(np.where(is_missing, np.mean(field.seen), group_values), *field.seen)
    return float(coarsen_values(field, imputed_values.mean()))


def sample_marginals(cohort: Cohort, row_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `row_count` rows whose independently shuffled columns follow the marginals of
    `cohort`.

    Every visit counts, and each person has the same total weight. A numeric column holds the means
    of equal-sized, sorted groups, in which a person's weight is at most 1 / `MIN_GROUP_SIZE`.
    """
    weights = compute_visit_weights(cohort.person)
    quantiles = (np.arange(row_count) + 0.5) / row_count
    columns = []
    for field, values in zip(cohort.inputs, cohort.x.T, strict=True):
        summaries = _summarize_distribution(field, values, cohort.person, row_count)
        rank_count = float(len(summaries))
        if field.blank_learned and len(summaries) >= MIN_GROUP_SIZE:
            # Ranks beyond the last summary are missing values. `fsum` is independent of row order.
            rank_count *= math.fsum(weights) / math.fsum(weights[~np.isnan(values)])
        ranks = (quantiles * round(rank_count, 6)).astype(int)
        columns.append(
            rng.permutation(np.append(summaries, np.nan)[ranks.clip(max=len(summaries))])
        )
    rows = np.column_stack(columns)
    for _, axes in get_location_columns(cohort.fields):
        points = cohort.x[:, axes]
        rows[:, axes] = _sample_location_marginals(
            cohort.inputs[axes], points, cohort.person, row_count, rng
        )
    return rows


def _summarize_distribution(
    field: Field, column_values: np.ndarray, person_ids: np.ndarray, max_group_count: int
) -> np.ndarray:
    """Return k-anonymous quantiles of `column_values`, one for each person who has a value.

    If fewer than `MIN_GROUP_SIZE` people have one, return one value that does not depend on them.
    """
    values = (
        compute_person_quantiles(column_values, person_ids)
        if field.values
        else compute_person_quantiles(column_values.clip(*field.seen), person_ids, use_means=True)
    )
    if len(values) < MIN_GROUP_SIZE:
        return np.array([_summarize_values(field, np.full(MIN_GROUP_SIZE, np.nan))])
    if field.values and not is_ordered(field):
        is_rare = np.isin(values, np.flatnonzero(np.isin(field.values, field.rare)))
        return np.where(is_rare, _summarize_values(field, values), values)
    groups = np.array_split(values, min(max_group_count, len(values) // MIN_GROUP_SIZE))
    return np.repeat([_summarize_values(field, group) for group in groups], list(map(len, groups)))


def _sample_location_marginals(
    axis_fields: tuple[Field, ...],
    points: np.ndarray,
    person_ids: np.ndarray,
    row_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return `row_count` summary locations from a k-d partition of `points`, shape [rows, 2].

    Latitude and longitude are summarized jointly, because neither is meaningful alone. Each person
    contributes one uniformly sampled location, so that the partitions have no person in common.
    """
    is_missing = np.isnan(points[:, 0])
    missing_rate = np.average(is_missing, weights=compute_visit_weights(person_ids))
    points = points[~is_missing]
    points = points[sample_visit_indexes(points, person_ids[~is_missing])]
    partitions = [points if len(points) >= MIN_GROUP_SIZE else np.full((MIN_GROUP_SIZE, 2), np.nan)]
    while 2 * len(partitions) <= row_count and min(map(len, partitions)) >= 2 * MIN_GROUP_SIZE:
        sorted_partitions = [
            partition[partition[:, partition.std(0).argmax()].argsort()] for partition in partitions
        ]
        partitions = [
            half for partition in sorted_partitions for half in np.array_split(partition, 2)
        ]
    locations = np.resize(
        rng.permutation([_summarize_group(axis_fields, partition) for partition in partitions]),
        (row_count, 2),
    )
    if axis_fields[0].blank_learned:
        locations[: round(row_count * missing_rate)] = np.nan
    return rng.permutation(locations)
