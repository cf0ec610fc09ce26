"""Train a cross-validation ensemble of networks, each with early stopping on its own fold.

The ensemble mean has lower variance than one network, and adds no device cost after distillation.
Out-of-fold scores calibrate it without using the validation split. Every array has a leading
member axis, so all members train in one batched pass.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import log_softmax

from ...data import splits
from ...data.cohort import Cohort
from ...data.design_matrix import DesignMatrix
from ...utils.chunks import apply_in_chunks
from ..calibration import Calibration, fit_calibration

MEMBER_COUNT = 5
_STEPS_PER_EVALUATION = (8, 100)
_MAX_EVALUATION_ROWS = 10_000
_EFFECT_KNOTS = np.array([-9, -1.5, -0.5, 0.5, 1.5, 9], np.float32)

# Maps row indexes to the resampled inputs and labels that replace those rows in training.
Rebalancer = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class EnsembleModel(Protocol):
    def compute_scores(self, x: np.ndarray) -> np.ndarray:
        """Return class scores of shape [members, rows, classes].

        `x` is float32 of shape [members, rows, columns], or [1, rows, columns] for shared rows.
        """


class Trainer[Model: EnsembleModel](Protocol):
    """A model and its optimizer."""

    @property
    def model(self) -> Model: ...

    def get_state(self) -> list[np.ndarray]:
        """Return writable views of the model's arrays, each with a leading member axis."""

    def run_training_step(self, x: np.ndarray, y: np.ndarray) -> None:
        """Update each member on its batch in `x`, [members, rows, columns], and `y`."""


class MonotoneSplines:
    """An additive monotone spline for each input with a declared effect.

    A model adds ramps @ abs(slopes) * `class_signs` to its network's scores. It multiplies the
    network's inputs by `input_mask`, so that no architecture can violate a constraint.
    """

    def __init__(
        self, design_matrix: DesignMatrix, input_width: int, class_signs: np.ndarray
    ) -> None:
        self._columns = np.flatnonzero(design_matrix.directions)
        self._directions = design_matrix.directions[self._columns, None].astype(np.float32)
        self._ramp_count = len(self._columns) * (len(_EFFECT_KNOTS) - 1)
        self.input_mask = np.ones(input_width, np.float32)
        self.input_mask[self._columns] = 0
        self.class_signs = class_signs.astype(np.float32)

    def create_initial_slopes(self) -> np.ndarray:
        return np.full((MEMBER_COUNT, self._ramp_count, len(self.class_signs)), 0.01, np.float32)

    def compute_ramps(self, x: np.ndarray) -> np.ndarray:
        """Return the ramps of `x`, [members, rows, columns], with shape [members, ramps, rows]."""
        starts = _EFFECT_KNOTS[:-1, None]
        ends = _EFFECT_KNOTS[1:, None]
        signed_inputs = np.multiply(x.mT[:, self._columns], self._directions, order="C")
        ramps = np.minimum(np.maximum(signed_inputs[:, :, None], starts), ends)
        ramps -= np.minimum(np.maximum(0, starts), ends)
        return ramps.reshape(len(x), self._ramp_count, x.shape[1])


@dataclass(frozen=True)
class TrainingConfig:
    learning_rate: float = 3e-3
    weight_decay: float = 0.01
    batch_size: int = 256
    max_evaluations: int = 150
    early_stopping_rounds: int = 10

    @property
    def slope_learning_rate(self) -> float:
        """Return the splines' rate: they need larger updates than the many small weights do."""
        return max(self.learning_rate, 0.01)


@dataclass(frozen=True)
class CrossValidationEnsemble[Model: EnsembleModel]:
    """A calibrated ensemble. `held_out_outputs` holds each row's out-of-fold probabilities."""

    model: Model
    calibration: Calibration
    held_out_outputs: np.ndarray
    held_out_loss: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.calibration(_compute_member_scores(self.model, x).mean(1))


def _compute_member_scores(model: EnsembleModel, x: np.ndarray) -> np.ndarray:
    """Return the scores of `model` for `x`, of shape [rows, members, classes]."""

    def score_chunk(chunk: np.ndarray) -> np.ndarray:
        return model.compute_scores(chunk[None].astype(np.float32)).swapaxes(0, 1).astype(float)

    return apply_in_chunks(score_chunk, x, 1024)


def train_ensemble[Model: EnsembleModel](
    trainer: Trainer[Model],
    x: np.ndarray,
    cohort: Cohort,
    config: TrainingConfig,
    seed: int,
    rebalance_rows: Rebalancer | None = None,
) -> CrossValidationEnsemble[Model]:
    """Train and calibrate the model of `trainer` on `x`, which has a row for each of `cohort`.

    `rebalance_rows` is applied to training folds only.
    """
    fold_ids = splits.assign_folds(cohort.unit, cohort.y, MEMBER_COUNT, seed)
    y = cohort.y
    train_indexes = [
        np.flatnonzero(fold_ids != member_index) for member_index in range(MEMBER_COUNT)
    ]
    # Sample at random, because the table may be sorted by outcome.
    evaluation_indexes = np.random.default_rng(seed).permutation(len(y))
    evaluation_indexes = np.sort(
        evaluation_indexes[: cohort.get_sample_size(MEMBER_COUNT * _MAX_EVALUATION_ROWS)]
    )
    held_out_indexes = [
        evaluation_indexes[fold_ids[evaluation_indexes] == member_index]
        for member_index in range(MEMBER_COUNT)
    ]
    all_x = x
    all_y = y
    if rebalance_rows:
        resampled_folds = [rebalance_rows(row_indexes) for row_indexes in train_indexes]
        all_x, all_y = (np.concatenate(part) for part in zip((x, y), *resampled_folds, strict=True))
        starts = np.cumsum([len(y), *(len(labels) for _, labels in resampled_folds)])
        train_indexes = [
            np.arange(starts[member_index], starts[member_index + 1])
            for member_index in range(MEMBER_COUNT)
        ]
    _train_ensemble_members(
        trainer,
        all_x.astype(np.float32, copy=False),
        all_y,
        train_indexes,
        held_out_indexes,
        config,
        cohort,
        np.random.default_rng(seed),
    )
    model = trainer.model
    row_indexes = np.concatenate(held_out_indexes)
    scores = _compute_member_scores(model, x)[np.arange(len(x)), fold_ids]
    calibration = fit_calibration(scores[row_indexes], y[row_indexes])
    held_out_outputs = calibration(scores)
    loss = -np.log(held_out_outputs[row_indexes, y[row_indexes]] + 1e-12).mean()
    return CrossValidationEnsemble(model, calibration, held_out_outputs, float(loss))


def _train_ensemble_members(
    trainer: Trainer[EnsembleModel],
    x: np.ndarray,
    y: np.ndarray,
    train_indexes: list[np.ndarray],
    held_out_indexes: list[np.ndarray],
    config: TrainingConfig,
    cohort: Cohort,
    rng: np.random.Generator,
) -> None:
    """Run `trainer` with early stopping, then restore each member's best weights."""
    batch_size = min(config.batch_size, max(map(len, train_indexes)))
    step_count = int(np.clip(max(map(len, train_indexes)) / batch_size / 2, *_STEPS_PER_EVALUATION))
    max_fold_size = max(map(len, held_out_indexes))
    evaluation_indexes = np.array(
        [np.resize(row_indexes, max_fold_size) for row_indexes in held_out_indexes]
    )
    evaluation_x = x[evaluation_indexes]
    evaluation_y = y[evaluation_indexes]
    # Rebalancing shifts the class priors, which calibration later corrects, so the evaluation loss
    # corrects it too.
    class_count = len(cohort.classes)
    counts = [np.bincount(y[row_indexes], minlength=class_count) for row_indexes in train_indexes]
    true_counts = np.bincount(evaluation_y.ravel(), minlength=class_count)
    prior_shift = (np.log1p(true_counts) - np.log1p(counts))[:, :, None]
    min_improvement = cohort.min_loss_improvement
    best_state = [values.copy() for values in trainer.get_state()]
    best_loss = np.full(MEMBER_COUNT, np.inf)
    stalled_rounds = np.zeros(MEMBER_COUNT)
    for _ in range(config.max_evaluations):
        for row_indexes in np.stack(
            [rng.choice(pool, (step_count, batch_size)) for pool in train_indexes], 1
        ):
            trainer.run_training_step(x.take(row_indexes, 0), y[row_indexes])
        scores = trainer.model.compute_scores(evaluation_x).mT + prior_shift
        losses = -np.take_along_axis(log_softmax(scores, 1), evaluation_y[:, None], 1).mean((1, 2))
        has_improved = losses < best_loss
        stalled_rounds = np.where(losses < best_loss - min_improvement, 0, stalled_rounds + 1)
        best_loss = np.where(has_improved, losses, best_loss)
        for best_values, values in zip(best_state, trainer.get_state(), strict=True):
            best_values[has_improved] = values[has_improved]
        if stalled_rounds.min() >= config.early_stopping_rounds:
            break
    for best_values, values in zip(best_state, trainer.get_state(), strict=True):
        values[...] = best_values
