"""Maximally selected log-rank statistics (Wright, Dankowski and Ziegler, 2017)."""

import math

import numpy as np

from ..utils.jit import jit_compile


@jit_compile
def compute_logrank_scores(
    row_indexes: np.ndarray,
    observed_times: np.ndarray,
    event_indicators: np.ndarray,
    output_scores: np.ndarray,
) -> None:
    """Write each row's event indicator minus its Nelson-Aalen hazard to `output_scores`.

    `row_indexes` must be sorted by `observed_times`. Tied rows are all at risk together, as in the
    standard log-rank test. ranger counts only the last of them as at risk, which inflates the
    hazard of day-level data.
    """
    hazard = 0.0
    start = 0
    while start < len(row_indexes):
        stop = start
        event_count = 0
        while (
            stop < len(row_indexes)
            and observed_times[row_indexes[stop]] == observed_times[row_indexes[start]]
        ):
            event_count += event_indicators[row_indexes[stop]]
            stop += 1
        hazard += event_count / (len(row_indexes) - start)
        for index in range(start, stop):
            output_scores[index] = event_indicators[row_indexes[index]] - hazard
        start = stop


@jit_compile
def find_best_split(
    bin_counts: np.ndarray,
    bin_score_sums: np.ndarray,
    row_count: int,
    sum_of_squares: float,
    min_split_fraction: float,
    min_leaf_size: int,
    monotone_constraint: int,
) -> tuple[int, float, float]:
    """Return the best split's last left bin, statistic and p-value; the bin is -1 if none.

    `bin_counts` and `bin_score_sums` are per-bin totals of zero-mean scores with the given
    `sum_of_squares`. A non-zero `monotone_constraint` allows only splits whose right side has the
    higher (1) or lower (-1) hazard. The p-value is the minimum of the approximations of Lausen and
    Schumacher (1992) and Lausen et al. (1994).
    """
    min_left_count = max(min_leaf_size, int(row_count * min_split_fraction), 1)
    left_count = 0
    left_sum = 0.0
    previous_left_count = 0
    best_bin = -1
    best_square = 0.0
    first_order = 0.0
    third_order = 0.0
    for index in range(len(bin_counts)):
        if bin_counts[index] == 0:
            continue
        left_count += bin_counts[index]
        left_sum += bin_score_sums[index]
        if left_count > min(
            row_count - min_leaf_size, int(row_count * (1 - min_split_fraction)), row_count - 1
        ):
            break
        if left_count < min_left_count:
            continue
        if previous_left_count:
            step = math.sqrt(
                1
                - previous_left_count
                * (row_count - left_count)
                / ((row_count - previous_left_count) * left_count)
            )
            first_order += step
            third_order += step**3
        previous_left_count = left_count
        square = left_sum * left_sum / (left_count * (row_count - left_count))
        if square > best_square and monotone_constraint * left_sum <= 0:
            best_bin = index
            best_square = square
    if best_bin < 0:
        return -1, 0.0, 1.0
    statistic = math.sqrt(best_square * row_count * (row_count - 1) / sum_of_squares)
    gaussian_term = math.exp(-statistic * statistic / 2)
    excess = (
        gaussian_term / math.pi * (first_order - (statistic * statistic / 4 - 1) * third_order / 6)
    )
    p_value = math.erfc(statistic / math.sqrt(2)) + max(excess, 0.0)
    if statistic >= 1 and min_split_fraction > 0:
        log_range = 2 * math.log((1 - min_split_fraction) / min_split_fraction)
        p_value = min(
            p_value,
            gaussian_term
            / math.sqrt(2 * math.pi)
            * (4 / statistic + (statistic - 1 / statistic) * log_range),
        )
    return best_bin, statistic, min(p_value, 1.0)


@jit_compile
def compute_min_adjusted_p_value(p_values: np.ndarray) -> float:
    """Return the minimum of `p_values` after Benjamini-Hochberg adjustment."""
    min_p_value = 1.0
    for p_value in p_values:
        rank = 0
        for other_p_value in p_values:
            rank += other_p_value <= p_value
        min_p_value = min(min_p_value, p_value * len(p_values) / rank)
    return min_p_value
