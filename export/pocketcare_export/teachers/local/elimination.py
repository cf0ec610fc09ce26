"""Recursive feature elimination by SHAP importance, with a grid search at each subset size."""

from typing import NamedTuple

import numpy as np
import xgboost
from sklearn.metrics import roc_auc_score

from ...data import splits
from ...data.cohort import Cohort
from ..estimators.binning import Binning

_DEPTHS = (2, 4)
_MAX_ROUNDS = 200
_SINGLE_STEP_MAX_SIZE = 24


class EliminationResult(NamedTuple):
    """The held-out AUC at each subset size, and the smallest subset size that has each field."""

    auc: list[float]
    min_subset_size: np.ndarray


def list_subset_sizes(field_count: int, required_count: int) -> list[int]:
    """Return the decreasing subset sizes from `field_count` down to `required_count`.

    Large subsets shrink by a sixth per step, because most of their fields are uninformative.
    """
    subset_sizes = [field_count]
    while subset_sizes[-1] > max(required_count, 1):
        next_size = max(subset_sizes[-1] * 5 // 6, _SINGLE_STEP_MAX_SIZE, required_count)
        subset_sizes.append(min(next_size, subset_sizes[-1] - 1))
    return subset_sizes


def eliminate_features(
    cohort: Cohort, required_mask: np.ndarray, seed: int, repeat_index: int
) -> EliminationResult:
    """Run one repeat of feature elimination, never removing the fields in `required_mask`.

    Five consecutive values of `repeat_index` hold out the five folds of one split.
    """
    cohort = cohort.sample_rows(len(cohort), seed)
    development_fold, held_out_fold = splits.make_cv_splits(cohort, seed + repeat_index // 5)[
        repeat_index % 5
    ]
    train_fold, tuning_fold = splits.make_cv_splits(development_fold, seed + repeat_index)[0]
    binning = Binning(cohort)
    tables = [binning(fold.x) for fold in (train_fold, tuning_fold, held_out_fold)]
    params = {
        "eta": 0.15,
        "min_child_weight": 2,
        "lambda": 3,
        "colsample_bynode": 0.6,
        "nthread": 1,
    }
    params |= {"seed": seed + repeat_index, "seed_per_iteration": True}
    # The metric is the AUC of the risk, so all bad classes form the positive class.
    objective = {"objective": "binary:logistic"}
    importance = np.zeros(len(required_mask))
    min_subset_size = np.zeros(len(required_mask), int)
    auc = []
    for subset_size in list_subset_sizes(len(required_mask), int(required_mask.sum())):
        active_indexes = np.argsort(-np.where(required_mask, np.inf, importance), kind="stable")[
            :subset_size
        ]
        column_mask = np.isin(binning.field_indexes, active_indexes)
        train_matrix, tuning_matrix, held_out_matrix = (
            xgboost.DMatrix(table[:, column_mask], fold.is_bad, nthread=1)
            for table, fold in zip(tables, (train_fold, tuning_fold, held_out_fold), strict=True)
        )
        grid = [
            _train_booster({**params, **objective, "max_depth": depth}, train_matrix, tuning_matrix)
            for depth in _DEPTHS
        ]
        booster = min(grid, key=lambda pair: pair[0])[1]
        risk = booster.predict(held_out_matrix)
        auc.append(
            roc_auc_score(held_out_fold.is_bad, risk)
            if np.ptp(held_out_fold.is_bad * 1)
            else np.nan
        )
        # A field's SHAP value is the sum over its columns.
        shap_values = booster.predict(train_matrix, pred_contribs=True)[..., :-1]
        field_importances = abs(
            shap_values @ (binning.field_indexes[column_mask, None] == active_indexes)
        )
        importance[:] = -1
        importance[active_indexes] = field_importances.mean(0)
        min_subset_size[active_indexes] = subset_size
    return EliminationResult(auc, min_subset_size)


def _train_booster(
    params: dict[str, object], train_matrix: xgboost.DMatrix, tuning_matrix: xgboost.DMatrix
) -> tuple[float, xgboost.Booster]:
    """Train a booster with early stopping on `tuning_matrix`, evaluated every 10 rounds.

    Return the best loss, and the booster truncated to that round.
    """
    booster = xgboost.Booster(params, [train_matrix, tuning_matrix])
    best_result = (np.inf, 0)
    for round_count in range(1, _MAX_ROUNDS + 1):
        booster.update(train_matrix, round_count)
        if round_count % 10 == 0:
            loss = float(booster.eval(tuning_matrix).rsplit(":", 1)[1])
            if loss >= best_result[0]:
                break
            best_result = (loss, round_count)
    return best_result[0], booster[: best_result[1]]
