"""Fit the XGBoost teacher and convert it exactly to a device tree ensemble."""

from dataclasses import dataclass

import numpy as np
import xgboost
from scipy.special import softmax

from ..data import splits
from ..data.cohort import Cohort, Predictor
from ..device_models.converters.ensembles import Ensemble, read_xgboost_trees
from ..device_models.converters.trees import convert_tree_ensemble
from ..privacy import MIN_GROUP_SIZE
from ..spec.teachers import XGBoostSettings
from ..utils.progress import track_progress
from .calibration import Calibration, fit_calibration
from .estimators.binning import Binning
from .teacher import Teacher

_DEPTHS = (2, 4, 6)
_FOLD_COUNT = 5
_MAX_ROUNDS = 400
_EARLY_STOPPING_ROUNDS = 20
_SINGLE_FOLD_ROWS = 10_000
_MAX_HESSIAN_PER_ROW = 0.25


def _create_dmatrix(binning: Binning, x: np.ndarray) -> xgboost.DMatrix:
    return xgboost.DMatrix(binning.encode_sparse_matrix(x), nthread=1)


def _compute_person_weights(cohort: Cohort) -> np.ndarray:
    """Return the row weight for each person ID in `cohort`.

    Each person's rows have a total weight of 1, so that `min_child_weight` counts people.
    """
    return 1 / np.maximum(np.bincount(cohort.person), 1)


class _ClassBoosters:
    """One booster per class score, trained in alternation.

    XGBoost's multiclass objective applies the same monotone constraint to every class, which does
    not make the risk monotone. Here bad classes are constrained in one direction and the rest in
    the other.
    """

    def __init__(
        self,
        cohort: Cohort,
        binning: Binning,
        person_weights: np.ndarray,
        max_depth: int,
        learning_rate: float,
        seed: int,
    ) -> None:
        """Create the boosters. `person_weights` holds the per-row weight, indexed by person ID."""
        self._weights = person_weights[cohort.person]
        class_count = len(cohort.classes)
        self._classes = list(range(1 if class_count == 2 else 0, class_count))
        self._one_hot_labels = np.eye(class_count)[cohort.y]
        self.prior = np.log(self._one_hot_labels.mean(0) + 1e-6)
        self._matrix = _create_dmatrix(binning, cohort.x)
        self._scores = np.tile(self.prior, (len(cohort), 1))
        self._round_index = 0
        params = {
            "max_depth": max_depth,
            "eta": learning_rate,
            "min_child_weight": MIN_GROUP_SIZE * _MAX_HESSIAN_PER_ROW,
            "subsample": 0.8,
            "colsample_bynode": 0.6,
            "lambda": 3,
            "base_score": 0,
            "nthread": 1,
            "seed": seed,
            "seed_per_iteration": True,
        }
        self.boosters = [
            xgboost.Booster(
                params
                | {"monotone_constraints": tuple(map(int, binning.monotone_constraints * sign))},
                [self._matrix],
            )
            for sign in cohort.class_signs[self._classes]
        ]

    def run_boosting_round(self) -> None:
        probabilities = softmax(self._scores, axis=1)
        for code, booster in zip(self._classes, self.boosters, strict=True):
            class_probabilities = probabilities[:, code]
            labels = self._one_hot_labels[:, code]
            gradients = self._weights * (class_probabilities - labels)
            hessians = self._weights * class_probabilities * (1 - class_probabilities)
            booster.boost(self._matrix, self._round_index, grad=gradients, hess=hessians)
        self._round_index += 1
        self._scores = self.compute_scores(self._matrix)

    def release_training_data(self) -> None:
        """Release the training data, which every refit would otherwise retain in memory."""
        del self._matrix, self._one_hot_labels, self._scores, self._weights
        for booster in self.boosters:
            booster.reset()

    def compute_scores(self, matrix: xgboost.DMatrix) -> np.ndarray:
        scores = np.tile(self.prior, (matrix.num_row(), 1))
        for code, booster in zip(self._classes, self.boosters, strict=True):
            scores[:, code] += booster.predict(matrix, output_margin=True, validate_features=False)
        return scores

    def to_ensemble(self, calibration: Calibration) -> Ensemble:
        bias = calibration.slope * self.prior + calibration.offsets
        output_count = len(self.boosters)
        trees = [
            tree.assign_to_output(output_index, output_count, calibration.slope)
            for output_index, booster in enumerate(self.boosters)
            for tree in read_xgboost_trees(booster, _MAX_HESSIAN_PER_ROW)[0]
        ]
        if output_count == 1:
            return Ensemble(trees, np.diff(bias), "logistic")
        return Ensemble(trees, bias, "softmax")


@dataclass(frozen=True)
class _TuningResult:
    loss: float
    depth: int
    round_count: int
    calibration: Calibration


def _cross_validate_boosters(
    cohort: Cohort, binning: Binning, max_depth: int, settings: XGBoostSettings, seed: int
) -> _TuningResult:
    fold_ids = splits.assign_folds(cohort.unit, cohort.y, _FOLD_COUNT, seed)
    use_single_fold = _FOLD_COUNT * cohort.get_sample_size(_SINGLE_FOLD_ROWS) < len(cohort)
    held_out_masks = [fold_ids == index for index in range(1 if use_single_fold else _FOLD_COUNT)]
    models = [
        _ClassBoosters(
            cohort.select_rows(~held_out_mask),
            binning,
            _compute_person_weights(cohort),
            max_depth,
            settings.learning_rate,
            seed,
        )
        for held_out_mask in held_out_masks
    ]
    matrices = [
        _create_dmatrix(binning, cohort.x[held_out_mask]) for held_out_mask in held_out_masks
    ]
    y = np.concatenate([cohort.y[held_out_mask] for held_out_mask in held_out_masks])
    best_result = (np.inf, 0, np.zeros(0))
    min_improvement = cohort.min_loss_improvement
    for round_count in range(1, (settings.rounds or _MAX_ROUNDS) + 1):
        for model in models:
            model.run_boosting_round()
        if round_count % 5 and round_count != settings.rounds:
            continue
        scores = np.concatenate(
            [
                fold_model.compute_scores(matrix)
                for fold_model, matrix in zip(models, matrices, strict=True)
            ]
        )
        loss = -np.log(softmax(scores, axis=1)[np.arange(len(y)), y]).mean()
        if loss < best_result[0] - min_improvement or settings.rounds:
            best_result = (loss, round_count, scores)
        if round_count - best_result[1] >= _EARLY_STOPPING_ROUNDS:
            break
    return _TuningResult(
        best_result[0], max_depth, best_result[1], fit_calibration(best_result[2], y)
    )


def fit_teacher(cohort: Cohort, settings: XGBoostSettings, seed: int) -> Teacher:
    binning = Binning(cohort)
    results: list[_TuningResult] = []
    for depth in track_progress([settings.depth] if settings.depth else _DEPTHS, "Tuning"):
        results.append(_cross_validate_boosters(cohort, binning, depth, settings, seed))
        if results[-1].loss > results[0].loss:
            break
    best_result = min(results, key=lambda result: result.loss)

    def train_boosters(train_cohort: Cohort, seed: int) -> _ClassBoosters:
        model = _ClassBoosters(
            train_cohort,
            binning,
            _compute_person_weights(cohort),
            best_result.depth,
            settings.learning_rate,
            seed,
        )
        for _ in range(best_result.round_count):
            model.run_boosting_round()
        model.release_training_data()
        return model

    def create_predictor(model: _ClassBoosters) -> Predictor:
        return lambda x: best_result.calibration(model.compute_scores(_create_dmatrix(binning, x)))

    model = train_boosters(cohort, seed)
    return Teacher(
        "xgboost",
        create_predictor(model),
        lambda train_cohort, seed: create_predictor(train_boosters(train_cohort, seed)),
        convert_tree_ensemble(
            model.to_ensemble(best_result.calibration), binning.encode_zeros_as_nan, cohort
        ).model,
        details={"depth": best_result.depth, "rounds": best_result.round_count},
    )
