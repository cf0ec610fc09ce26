"""Fit the out-of-distribution detector: in-distribution ranges and ordered column pairs.

The detector is as sensitive as `_MAX_UNSURE_RATE` and `_MAX_OOD_RATE` allow, because users ignore
frequent warnings. No statistic is derived from fewer than `MIN_GROUP_SIZE` people. Rates cover all
visits, and give each person the same total weight.
"""

import math

import numpy as np

from pocketcare import Field
from pocketcare.bundle import OodColumnConfig, OodConfig
from pocketcare.inference import Scorer, to_log_odds
from pocketcare.triage import OutOfDistributionDetector

from ..data.cohort import Cohort
from ..privacy import MIN_GROUP_SIZE, count_people, round_to_grid
from ..utils.visits import compute_person_extremes, compute_visit_weights, sample_visit_indexes

# Maximum fractions of training rows that may: have a value outside its inlier range; be marked
# unsure; have an out-of-distribution value that affects the result; and get a warning for a rare
# category or missing value that does not affect it.
_MAX_OUTLIER_RATE = 0.008
_MAX_UNSURE_RATE = 0.014
_MAX_OOD_RATE = 0.03
_MAX_MINOR_WARNING_RATE = 0.015
_RANGE_SCALES = (1, 1.5, 2, 3)
# Fewer than 10 people left each such field blank, and the encoded rows do not identify them.
_PEOPLE_PER_UNLEARNED_BLANK = 2
# Candidate margins, in log-odds, for the unmodeled effect of a rare value.
_LOG_ODDS_MARGINS = (1.5, 1.0, 0.7, 0.5, 0.35, 0.25, 0.15, 0.1)
# A tail is estimated between the 40th and 10th most extreme people, then extrapolated.
_TAIL_START_RANK = 4 * MIN_GROUP_SIZE
_MIN_EXTENSION_FRACTION = 0.15
_MAX_ROWS = 20_000
_MAX_PAIRED_COLUMNS = 100
_MAX_ORDERED_PAIRS = 20
_MAX_VIOLATION_RATE = 0.003


def fit_ood_config(scorer: Scorer, train: Cohort, marginals: np.ndarray) -> OodConfig:
    """Fit the detector's ranges, ordered pairs and log-odds margin on `train`.

    Each column's effect on the risk from `scorer` is averaged over the rows of `marginals`.
    """
    person_count = count_people(train.person)
    sample, weights = _sample_weighted_rows(train, person_count)
    location_columns = {name for field in train.fields if field.axes for name in field.columns}
    inlier_ranges = _estimate_inlier_ranges(train, location_columns)
    column_configs: list[OodColumnConfig] = []
    for column_index, bounds in enumerate(inlier_ranges):
        slopes, max_effect = _estimate_column_effects(scorer, marginals, column_index)
        column_configs.append({"usual": bounds, "slopes": slopes, "spread": max_effect})
    unlearned_blank_count = sum(
        field.optional and not field.blank_learned for field in train.fields
    )
    has_rare = np.zeros(len(sample), bool)
    for field, codes in zip(scorer.encoder.inputs, sample.T, strict=True):
        has_rare |= np.isin(
            codes, [i for i, value in enumerate(field.values) if value in field.rare]
        )
        if field.values and not field.blank_learned:
            has_rare |= np.isnan(codes)
    ood_config: OodConfig = {
        "columns": column_configs,
        "orders": _find_ordered_pairs(
            train.inputs, sample, weights, column_configs, location_columns
        ),
        "caution": 0.0,
        "always_warns": bool(
            np.average(has_rare, weights=weights)
            + unlearned_blank_count * _PEOPLE_PER_UNLEARNED_BLANK / person_count
            <= _MAX_MINOR_WARNING_RATE
        ),
    }
    risk = scorer.predict_risk(sample)

    def is_within_rate_limits(log_odds_margin: float) -> bool:
        ood_detector = OutOfDistributionDetector(
            scorer.encoder, {**ood_config, "caution": log_odds_margin}, scorer.threshold
        )
        is_ood = ood_detector.check_batch(sample, risk)
        is_unsure = is_ood & (risk < scorer.threshold)
        return bool(
            np.average(is_unsure, weights=weights) <= _MAX_UNSURE_RATE
            and np.average(is_ood, weights=weights) <= _MAX_OOD_RATE
        )

    return {
        **ood_config,
        "caution": next(filter(is_within_rate_limits, _LOG_ODDS_MARGINS), _LOG_ODDS_MARGINS[-1]),
    }


def _sample_weighted_rows(train: Cohort, person_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return at most `_MAX_ROWS` rows of `train`, and weights that sum to 1 for each person."""
    rows_per_person = len(train) if len(train) <= _MAX_ROWS else max(_MAX_ROWS // person_count, 1)
    row_indexes = sample_visit_indexes(train.x, train.person, rows_per_person)
    row_indexes = np.random.default_rng(0).permutation(row_indexes)[:_MAX_ROWS]
    return train.x[row_indexes], compute_visit_weights(train.person[row_indexes])


def _estimate_inlier_ranges(train: Cohort, location_columns: set[str]) -> list[list[float]]:
    """Return an in-distribution [low, high] range for each input of `train`.

    If more than `_MAX_OUTLIER_RATE` of its rows are outside the ranges, as with heavy tails, all
    ranges are widened by a factor from `_RANGE_SCALES`.
    """
    is_numeric = np.array([not field.values for field in train.inputs])
    tail_fraction = _MAX_OUTLIER_RATE / (2 * max(is_numeric.sum(), 1))
    weights = compute_visit_weights(train.person)
    extremes = [compute_person_extremes(column_values, train.person) for column_values in train.x.T]
    for range_scale in _RANGE_SCALES:
        ranges = [
            [0.0, 0.0]
            if field.values
            else _estimate_inlier_range(
                field, person_extremes, tail_fraction, range_scale, field.name in location_columns
            )
            for field, person_extremes in zip(train.inputs, extremes, strict=True)
        ]
        low, high = np.array(ranges).T
        is_outlier = (((train.x < low) | (train.x > high)) & is_numeric).any(1)
        if np.average(is_outlier, weights=weights) <= _MAX_OUTLIER_RATE:
            break
    return ranges


def _estimate_inlier_range(
    field: Field,
    person_extremes: tuple[np.ndarray, np.ndarray],
    tail_fraction: float,
    range_scale: float,
    is_location: bool,
) -> list[float]:
    """Extrapolate each tail of `field` until about `tail_fraction` of people have a value beyond it.

    `person_extremes` holds each person's minimum and maximum, in ascending order. `range_scale`
    multiplies the extension beyond `field.seen`.
    """
    minima, maxima = person_extremes
    rank = min(_TAIL_START_RANK, len(minima) // 2)
    tail_starts = np.clip([minima[rank - 1], maxima[-rank]], *field.seen)
    tail_multiple = math.log(MIN_GROUP_SIZE / (tail_fraction * len(minima))) / math.log(
        max(rank / MIN_GROUP_SIZE, 2)
    )
    bounds = []
    for sign, edge, start in zip((-1, 1), field.seen, tail_starts.tolist(), strict=True):
        # Positive measurements are right-skewed, so extrapolate them on a log scale.
        if min(edge, start) > 0 and not is_location:
            extension = abs(edge * (edge / start) ** max(tail_multiple, 1) - edge)
        else:
            extension = abs(edge - start) * max(tail_multiple, 1)
        bound = edge + sign * range_scale * max(
            extension, _MIN_EXTENSION_FRACTION * field.span, field.resolution
        )
        bounds.append(
            float(round_to_grid(bound, field.resolution, np.ceil if sign > 0 else np.floor))
        )
    return np.clip(bounds, *field.range).tolist()


def _estimate_column_effects(
    scorer: Scorer, marginals: np.ndarray, column_index: int
) -> tuple[list[float], float]:
    """Return the log-odds slope toward each end of a column, and the maximum log-odds increase.

    Column `column_index` is varied over the rows of `marginals`. For a categorical column, the
    slopes are 0 and the increase is the maximum over its common categories.
    """
    field = scorer.encoder.inputs[column_index]
    marginal_values = marginals[:, column_index]
    if field.values:
        codes = [code for code, value in enumerate(field.values) if value not in field.rare]
        rare_codes = [field.values.index(value) for value in field.rare[:1]]
        values = [rare_codes[0] if rare_codes else field.fallback or 0.0, *codes]
    else:
        values = [
            float(np.median(np.append(marginal_values[~np.isnan(marginal_values)], field.seen))),
            *field.seen,
        ]
    rows = np.tile(marginals, (len(values), 1))
    rows[:, column_index] = np.repeat(values, len(marginals))
    # Average risks before taking log-odds, because a forest can predict a risk of exactly 0.
    baseline, *alternatives = to_log_odds(
        scorer.predict_risk(rows).reshape(len(values), -1).mean(1).clip(1e-4, 1 - 1e-4)
    )
    increases = np.maximum(np.array(alternatives) - baseline, 0)
    slopes = (
        np.zeros(2)
        if field.values
        else increases / np.maximum(abs(np.array(field.seen) - values[0]), field.span / 4)
    )
    return [float(f"{slope:.2g}") for slope in slopes], round(float(increases.max(initial=0)), 2)


def _find_ordered_pairs(
    input_fields: tuple[Field, ...],
    x: np.ndarray,
    weights: np.ndarray,
    column_configs: list[OodColumnConfig],
    location_columns: set[str],
) -> list[tuple[str, str, bool]]:
    """Find pairs of numeric columns of `x` whose order has at most `_MAX_VIOLATION_RATE`
    violations, with rows weighted by `weights`.

    The order must not follow from scale alone: the columns must be rank-correlated, or independent
    draws from them must often violate it. `location_columns` are skipped. Each result is (lower
    name, higher name, allows_ties).
    """
    numeric_indexes = [
        index
        for index, field in enumerate(input_fields)
        if not field.values and field.name not in location_columns
    ]
    pairs = []
    for low_index in numeric_indexes[:_MAX_PAIRED_COLUMNS]:
        for high_index in numeric_indexes[:_MAX_PAIRED_COLUMNS]:
            ranges_overlap = (
                column_configs[low_index]["usual"][1] >= column_configs[high_index]["usual"][0]
            )
            if (
                low_index == high_index
                or not ranges_overlap
                or np.average(x[:, low_index] > x[:, high_index], weights=weights)
                > _MAX_VIOLATION_RATE
            ):
                continue
            is_present = ~np.isnan(x[:, [low_index, high_index]]).any(1)
            lower = x[is_present, low_index]
            higher = x[is_present, high_index]
            pair_weights = weights[is_present]
            # Each count is in units of people.
            violation_count = pair_weights[lower > higher].sum()
            max_violations = _MAX_VIOLATION_RATE * pair_weights.sum()
            if (
                round(pair_weights.sum()) < 5 * MIN_GROUP_SIZE
                or violation_count > max_violations
                or min(np.ptp(lower), np.ptp(higher)) == 0
            ):
                continue
            expected_violations = np.average(
                _sum_weights_below(higher, pair_weights, lower), weights=pair_weights
            )
            rank_correlation = _compute_rank_correlation(lower, higher, pair_weights)
            if rank_correlation >= 0.5 or expected_violations >= 5 * (1 + violation_count):
                allows_ties = bool(pair_weights[lower >= higher].sum() > max_violations)
                pairs.append(
                    (
                        rank_correlation,
                        (input_fields[low_index].name, input_fields[high_index].name, allows_ties),
                    )
                )
    return [pair for _, pair in sorted(pairs, reverse=True)[:_MAX_ORDERED_PAIRS]]


def _sum_weights_below(values: np.ndarray, weights: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Return, for each of `limits`, the sum of the `weights` of the `values` less than it."""
    order = values.argsort()
    return np.r_[0, weights[order].cumsum()][values[order].searchsorted(limits)]


def _compute_rank_correlation(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> float:
    """Return the weighted Spearman correlation of `first` and `second`, with midranks for ties."""
    ranks = [
        _sum_weights_below(values, weights, values) - _sum_weights_below(-values, weights, -values)
        for values in (first, second)
    ]
    covariance = np.cov(ranks, aweights=weights)
    return float(covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]))
