"""Compute held-out predictions from a test split or by cross-validation."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..data import splits
from ..data.cohort import Cohort, Predictor
from ..data.dataset import Dataset
from ..spec.outcome import Outcome
from ..utils.progress import track_progress
from .metrics import select_threshold

# Takes training rows and test rows; returns each model's test outputs by name.
FitPredictModels = Callable[[Cohort, Cohort], dict[str, np.ndarray]]
# Takes training rows and a seed; returns a fitted predictor, or None if fitting fails.
type RefitFunction = Callable[[Cohort, int], Predictor | None]


@dataclass(frozen=True)
class HeldOutPredictions:
    """Model outputs on evaluation rows.

    `method` is "cross-validation", "hold-out", "test table", "all rows" or "evaluation". `is_high`
    classifies each row with a threshold selected without that row; `threshold` is the one stored in
    the bundle.
    """

    method: str
    rows: Cohort
    outputs: np.ndarray
    is_high: np.ndarray
    threshold: float

    @cached_property
    def risk(self) -> np.ndarray:
        return self.rows.compute_risk(self.outputs).clip(0, 1)

    @property
    def mean_risk(self) -> float:
        return self.rows.compute_population_mean(self.risk)


def predict_test_rows(
    evaluation_method: str,
    dataset: Dataset,
    outcome: Outcome,
    predict: Callable[[np.ndarray], np.ndarray],
) -> HeldOutPredictions:
    validation = dataset.validation
    test = dataset.test
    threshold = select_threshold(
        outcome, validation, validation.compute_risk(predict(validation.x))
    )
    outputs = predict(test.x)
    return HeldOutPredictions(
        evaluation_method, test, outputs, test.compute_risk(outputs) >= threshold, threshold
    )


def classify_out_of_fold(
    evaluation_method: str,
    cohort: Cohort,
    outputs: np.ndarray,
    outcome: Outcome,
    fold_ids: np.ndarray | None,
) -> HeldOutPredictions:
    """Classify each fold of `cohort` with a threshold selected on the other folds."""
    risk = cohort.compute_risk(outputs)
    is_high = np.empty(len(cohort), bool)
    for fold_mask in _iter_fold_masks(
        assign_evaluation_folds(cohort) if fold_ids is None else fold_ids
    ):
        is_high[fold_mask] = risk[fold_mask] >= select_threshold(
            outcome, cohort.select_rows(~fold_mask), risk[~fold_mask]
        )
    return HeldOutPredictions(
        evaluation_method, cohort, outputs, is_high, select_threshold(outcome, cohort, risk)
    )


def predict_out_of_fold(
    dataset: Dataset, fit_and_predict: Callable[[Cohort, Cohort], np.ndarray]
) -> np.ndarray | None:
    """Return out-of-fold outputs from `fit_and_predict`, or None if `dataset` has no folds."""
    if dataset.fold_ids is None:
        return None
    return _cross_validate_models(
        dataset, lambda *rows: {"": fit_and_predict(*rows)}, "Cross-validating"
    )[""]


def cross_validate_refits(cohort: Cohort, refit: RefitFunction, seed: int) -> np.ndarray | None:
    """Return out-of-fold outputs for `cohort` from `refit`, or None if any refit fails."""

    def fit_and_predict(train_cohort: Cohort, test_cohort: Cohort) -> np.ndarray:
        if (predict := refit(train_cohort, seed)) is None:
            raise NotImplementedError
        return predict(test_cohort.x)

    with suppress(NotImplementedError):
        return predict_out_of_fold(
            Dataset(cohort, cohort, cohort, cohort, assign_evaluation_folds(cohort)),
            fit_and_predict,
        )
    return None


def predict_baselines(
    fit_predict_models: FitPredictModels, dataset: Dataset, held_out: HeldOutPredictions
) -> dict[str, np.ndarray]:
    """Return held-out outputs from `fit_predict_models` for the rows of `held_out`."""
    if dataset.fold_ids is None and held_out.rows is not dataset.test:
        rows = held_out.rows
        dataset = Dataset(rows, rows, rows, rows, assign_evaluation_folds(rows))
    if dataset.fold_ids is None:
        return fit_predict_models(dataset.teaching, held_out.rows)
    return _cross_validate_models(dataset, fit_predict_models, "Fitting baselines")


def assign_evaluation_folds(cohort: Cohort) -> np.ndarray:
    return splits.assign_folds(cohort.unit, cohort.is_bad.astype(int), 5, 0)


def _iter_fold_masks(fold_ids: np.ndarray) -> Iterator[np.ndarray]:
    return (fold_ids == index for index in np.unique(fold_ids))


def _cross_validate_models(
    dataset: Dataset, fit_predict_models: FitPredictModels, progress_label: str
) -> dict[str, np.ndarray]:
    assert dataset.fold_ids is not None
    rows = dataset.teaching
    fold_masks = list(_iter_fold_masks(dataset.fold_ids))
    outputs_by_model: dict[str, np.ndarray] = {}
    for fold_mask in track_progress(fold_masks, progress_label, len(fold_masks)):
        train = rows.select_rows(~fold_mask)
        for name, outputs in fit_predict_models(train, rows.select_rows(fold_mask)).items():
            # Holding out a high-prevalence site lowers all risks of that fold's model. Pooling the
            # folds without a prevalence correction would invert the apparent ranking.
            outputs = rows.adjust_prevalence(outputs, train.prevalence, rows.prevalence)
            outputs_by_model.setdefault(name, np.empty((len(rows), outputs.shape[1])))[
                fold_mask
            ] = outputs
    return outputs_by_model
