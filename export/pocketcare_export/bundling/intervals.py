"""Compress the variance between bootstrap refits into a confidence interval model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.sparse import csr_array
from sklearn.linear_model import Ridge

from pocketcare.bundle import MAX_INTERVAL_RANK, StoredInterval
from pocketcare.inference import IntervalBasis, to_log_odds

from ..data.cohort import Cohort, Predictor
from ..teachers.refitting import BootstrapRefits

_COVERAGE = 0.9
_MIN_REFITS = 8
_SYNTHETIC_ROW_COUNT = 3000
_MIN_RISK = 1e-3


class IntervalModel(NamedTuple):
    description: StoredInterval
    table: np.ndarray


def fit_interval_model(
    refits: BootstrapRefits, device_predictor: Predictor
) -> IntervalModel | None:
    """Fit an int8 low-rank model of the prediction variance of `refits`.

    Return None if there are fewer than `_MIN_REFITS` refits. The difference between
    `device_predictor` and the teacher contributes to the interval's minimum width.
    """
    if len(refits.tuning_predictors) < _MIN_REFITS:
        return None
    train = refits.train_cohort
    # Use synthetic rows: a refit's prediction for a real row depends on whether its bootstrap
    # sample contained that row.
    x = train.generate_synthetic_rows(2 * _SYNTHETIC_ROW_COUNT, np.random.default_rng(refits.seed))[
        -_SYNTHETIC_ROW_COUNT:
    ]
    basis = IntervalBasis(train.inputs)
    term_mapping = _remap_rare_categories(train, basis, x)

    def compute_log_odds(predict: Predictor) -> np.ndarray:
        return to_log_odds(train.compute_risk(predict(x)).clip(_MIN_RISK, 1 - _MIN_RISK))

    refit_scores = np.column_stack(
        [compute_log_odds(predict) for predict in refits.tuning_predictors]
    )
    degrees_of_freedom = refit_scores.shape[1] - 1
    deviations = (refit_scores - refit_scores.mean(1, keepdims=True)) * np.sqrt(
        refits.sample_fraction / degrees_of_freedom
    )
    components = (
        deviations @ np.linalg.svd(deviations, full_matrices=False)[2][:MAX_INTERVAL_RANK].T
    )
    term_indexes, term_weights = basis.compute_terms(x)
    row_indexes = np.repeat(np.arange(len(x)), term_indexes.shape[1])
    design = csr_array(
        (term_weights.ravel(), (row_indexes, term_indexes.ravel())), (len(x), basis.term_count)
    )
    table = Ridge(1.0, fit_intercept=False, solver="sparse_cg").fit(design, components).coef_.T
    residual_variance = (
        ((components - design @ table) ** 2).sum(1)
        + (deviations**2).sum(1)
        - (components**2).sum(1)
    )
    floor = np.sqrt(
        np.median(
            residual_variance
            + (compute_log_odds(device_predictor) - compute_log_odds(refits.teacher.predict)) ** 2
        ).clip(0)
    )
    t_quantile = stats.t.ppf((1 + _COVERAGE) / 2, degrees_of_freedom)
    quantization_step = max(abs(table).max() / 127, 1e-12)
    return IntervalModel(
        {
            "scale": float(f"{t_quantile * quantization_step:.4g}"),
            "floor": float(f"{t_quantile * floor:.3g}"),
        },
        np.rint(table[term_mapping] / quantization_step).astype(np.int8),
    )


def _remap_rare_categories(train: Cohort, basis: IntervalBasis, x: np.ndarray) -> Sequence[int]:
    """Replace each rare category in `x` with the mode, in place, and return the term mapping.

    A separate term in `basis` for a rare category would describe fewer than `MIN_GROUP_SIZE`
    people.
    """
    term_mapping = list(range(basis.term_count))
    for field, start, codes in zip(train.inputs, basis.offsets, x.T, strict=True):
        if field.rare and not np.isnan(codes).all():
            modal_code = int(np.bincount(codes[~np.isnan(codes)].astype(int)).argmax())
            for code in map(field.values.index, field.rare):
                codes[codes == code] = modal_code
                term_mapping[start + code] = start + modal_code
    return term_mapping
