"""Cross-validation folds and candidate models for model selection."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...data import splits
from ...data.cohort import Cohort, Predictor
from ...device_models.serialized_model import SerializedModel
from ..teacher import MAX_TUNING_ROWS, Teacher
from .likelihood import create_likelihood

FOLD_COUNT = 5


@dataclass(frozen=True)
class FittedModel:
    """A fitted model. `convert_exactly` builds an equivalent serialized model, if one exists."""

    predict: Predictor
    convert_exactly: Callable[[], SerializedModel] | None = None


@dataclass(frozen=True)
class Candidate:
    """A cross-validated model type.

    `held_out_outputs` holds its outputs for `Folds.held_out_cohort`. `fit_model` fits it with the
    selected `hyperparameters`.
    """

    held_out_outputs: np.ndarray
    fit_model: Callable[[Cohort, int], FittedModel]
    hyperparameters: dict[str, float]

    def build_teacher(
        self, teacher_name: str, cohort: Cohort, seed: int, details: dict[str, Any]
    ) -> Teacher:
        """Fit this candidate on `cohort`, and return it as a teacher.

        It needs no calibration, because its regularization was selected by held-out loss.
        """
        fit_model = self.fit_model
        model = self.fit_model(cohort, seed)
        return Teacher(
            teacher_name,
            model.predict,
            lambda train_cohort, seed: fit_model(train_cohort, seed).predict,
            model.convert_exactly and model.convert_exactly(),
            details=details,
        )


class Folds:
    """Five cross-validation folds, grouped by `cohort.unit`.

    A large table is subsampled, and only as many folds as needed are held out.
    """

    def __init__(self, cohort: Cohort, seed: int) -> None:
        sample_count = cohort.get_sample_size(FOLD_COUNT * MAX_TUNING_ROWS)
        row_indexes = np.sort(np.random.default_rng(seed).permutation(len(cohort))[:sample_count])
        fold_ids = splits.assign_folds(
            cohort.unit[row_indexes], cohort.y[row_indexes], FOLD_COUNT, seed
        )
        used_folds = np.unique(fold_ids)[
            : math.ceil(FOLD_COUNT * cohort.get_sample_size(MAX_TUNING_ROWS) / sample_count)
        ]
        self.fold_pairs = [
            (
                cohort.select_rows(row_indexes[fold_ids != index]),
                cohort.select_rows(row_indexes[fold_ids == index]),
            )
            for index in used_folds
        ]
        self.held_out_indexes = np.concatenate(
            [row_indexes[fold_ids == index] for index in used_folds]
        )
        self.held_out_cohort = cohort.select_rows(self.held_out_indexes)
        self.likelihood = create_likelihood(self.held_out_cohort)

    def compute_loss(self, held_out_outputs: np.ndarray) -> float:
        return float(self.likelihood.compute_row_losses(held_out_outputs).mean())

    def cross_validate(self, fit_model: Callable[[Any, int], FittedModel], seed: int) -> Candidate:
        """Cross-validate `fit_model`, which has no hyperparameters to tune."""
        outputs = [
            fit_model(train_fold, seed).predict(held_out_fold.x)
            for train_fold, held_out_fold in self.fold_pairs
        ]
        return Candidate(np.concatenate(outputs), fit_model, {})


def create_probe_cohort(cohort: Cohort) -> Cohort:
    """Return a copy of `cohort` with one complete synthetic row, the exact conversion's baseline.

    The row is synthetic because a fold may have a column in which every value is missing.
    """
    row = [0 if field.values else field.seen[0] for field in cohort.inputs]
    return replace(cohort.select_rows(np.zeros(1, int)), x=np.array([row], float))
