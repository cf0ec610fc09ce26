"""Train a CounteRGAN that maps a learner's last week to weeks of similar retained learners."""

from typing import NamedTuple

import numpy as np
from scipy.stats import norm, qmc
from torch import Tensor
from torch.nn.functional import binary_cross_entropy, logsigmoid

from pocketcare.bundle import Arrays
from pocketcare.inference import Generator, Scorer
from pocketcare.plans import (
    FeasibilityModel,
    GeneratorFeasibility,
    build_generator_inputs,
    project_features,
)

from ...bundling.assembly import SerializedGenerator
from ...data.churn.activity_dataset import ActivityCohort
from ...data.dataset import Dataset
from ...utils.determinism import seed_torch
from ...utils.progress import track_progress
from ..countergan import LAYER_COUNT, CounteRGAN, quantize_generator
from ..torch_models import UNBOUNDED, ChangeConstraints, to_tensor
from .retained_learners import (
    MIN_SUPPORT,
    NEIGHBOR_COUNT,
    RetainedLearners,
    extract_weekly_activity,
    sample_high_risk_rows,
)

_COMPONENT_COUNT = 16
_NOISE_SIZE = 4
_SAMPLE_COUNT = 64
_MAX_ROWS = 20_000
_CALIBRATION_ROW_COUNT = 2000
_MIN_ROWS = 100
_ITERATION_BOUNDS = (200, 2000)
_ROWS_PER_ITERATION = 6
_BATCH_SIZE = 32
_DISCRIMINATOR_SAMPLE_COUNT = 8
# Weight of the feasibility loss relative to the adversarial loss; steepness of its soft rounding.
FEASIBILITY_LOSS_WEIGHT = 200.0
_SIGMOID_STEEPNESS = 6
# Fraction of the maximal mixes accepted on the device that must be feasible.
_MIN_PRECISION = 0.94


class WeekTrainingData(NamedTuple):
    """Per-row training inputs: last week, PCA embedding, neighbors' weeks and mix support rates."""

    last_weeks: np.ndarray
    embeddings: np.ndarray
    neighbor_weeks: np.ndarray
    support_rates: np.ndarray
    projection: np.ndarray


def build_training_data(
    cohort: ActivityCohort, scorer: Scorer, retained_learners: RetainedLearners
) -> WeekTrainingData:
    row_indexes = _select_training_rows(cohort, scorer, _MAX_ROWS)
    standardized_x = retained_learners.standardize_features(cohort.x[row_indexes]).astype(float)
    principal_components = np.linalg.eigh(np.cov(standardized_x.T))[1][:, ::-1][
        :, :_COMPONENT_COUNT
    ]
    projection = (principal_components * retained_learners.scale[:, None]).astype(np.float32)
    neighbor_weeks = retained_learners.find_neighbor_weeks(cohort, row_indexes)
    last_weeks = extract_weekly_activity(cohort, row_indexes, is_next_week=False)
    support_rates = retained_learners.count_support(neighbor_weeks) / NEIGHBOR_COUNT
    return WeekTrainingData(
        last_weeks,
        project_features(cohort.x[row_indexes], projection),
        neighbor_weeks,
        support_rates,
        projection,
    )


def build_week_generator(
    dataset: Dataset[ActivityCohort], scorer: Scorer, retained_learners: RetainedLearners, seed: int
) -> tuple[SerializedGenerator, FeasibilityModel]:
    """Train the week generator on `dataset.train`, and calibrate it on `dataset.validation`.

    Return the serialized generator and its feasibility model.
    """
    training_data = build_training_data(dataset.train, scorer, retained_learners)
    net = train_week_generator(
        training_data, retained_learners.action_mixes, dataset.train.activity["plan_days"], seed
    )
    feasibility = create_feasibility_model(dataset.train, net.arrays)
    feasibility.min_score = calibrate_support_threshold(
        feasibility, dataset.validation, scorer, retained_learners
    )
    return net._replace(description=net.description | {"least": feasibility.min_score}), feasibility


def create_feasibility_model(
    cohort: ActivityCohort, generator_arrays: Arrays
) -> GeneratorFeasibility:
    generator = Generator(generator_arrays, "weeks", LAYER_COUNT)
    return GeneratorFeasibility(
        cohort.create_row_encoder(0), generator, generator_arrays, MIN_SUPPORT / NEIGHBOR_COUNT
    )


def train_week_generator(
    training_data: WeekTrainingData,
    action_mixes: np.ndarray,
    plan_days: int,
    seed: int,
    feasibility_weight: float = FEASIBILITY_LOSS_WEIGHT,
    is_adversarial: bool = True,
) -> SerializedGenerator:
    """Train a CounteRGAN generator of weekly activity on `training_data`.

    The paper's classifier term is replaced by a loss, scaled by `feasibility_weight`, that matches
    the fractions of generated and real weeks containing each of `action_mixes`. The discriminator
    is used only if `is_adversarial` is true. Training uses the same noise samples as the device.
    """
    noise = norm.ppf(qmc.Sobol(_NOISE_SIZE, seed=seed).random(_SAMPLE_COUNT)).astype(np.float32)
    constraints = _build_week_constraints(training_data, plan_days)
    week_size = training_data.last_weeks.shape[1]
    support_loss = _SupportLoss(action_mixes, training_data.support_rates)
    iteration_count = int(
        np.clip(len(training_data.last_weeks) // _ROWS_PER_ITERATION, *_ITERATION_BOUNDS)
    )
    rng = np.random.default_rng(seed)
    with seed_torch(seed):
        gan = CounteRGAN(
            constraints,
            week_size + training_data.embeddings.shape[1],
            0.2,
            (6e-3, 6e-3),
            momentum=0.9,
        )
        for iteration in track_progress(range(iteration_count), "Training the generator of weeks"):
            for optimizer in gan.optimizers:
                optimizer.param_groups[0]["lr"] = 6e-3 * (1 - iteration / iteration_count)
            batch_indexes = rng.integers(len(training_data.last_weeks), size=_BATCH_SIZE)
            rows = build_generator_inputs(
                training_data.last_weeks[batch_indexes],
                training_data.embeddings[batch_indexes],
                rng.permutation(noise),
            )
            real_rows = rows[:, :_DISCRIMINATOR_SAMPLE_COUNT].copy()
            weeks = training_data.neighbor_weeks[
                batch_indexes[:, None], rng.integers(NEIGHBOR_COUNT, size=real_rows.shape[:2])
            ]
            real_rows[..., :week_size] = weeks + rng.uniform(-0.5, 0.5, weeks.shape)
            inputs = to_tensor(rows)

            def compute_penalty(
                residuals: Tensor,
                inputs: Tensor = inputs,
                batch_indexes: np.ndarray = batch_indexes,
            ) -> Tensor:
                return feasibility_weight * support_loss(
                    inputs[..., :week_size] + residuals[..., :week_size], batch_indexes
                )

            gan.run_training_step(
                inputs, to_tensor(real_rows) if is_adversarial else None, compute_penalty
            )
    arrays, graph = quantize_generator(
        gan.generator, "weeks", _sample_synthetic_rows(constraints, rng)
    )
    arrays |= {"weeks.axes": training_data.projection, "weeks.noise": noise}
    return SerializedGenerator("weeks", {"layers": LAYER_COUNT}, arrays, graph)


class _SupportLoss:
    """Cross-entropy between each mix's support among generated weeks and among neighbors."""

    def __init__(self, action_mixes: np.ndarray, support_rates: np.ndarray) -> None:
        # Skip mixes with low support for every row, to save computation.
        is_relevant = support_rates.max(0) >= min(
            support_rates.max(), MIN_SUPPORT / NEIGHBOR_COUNT / 2
        )
        day_counts = np.arange(1, action_mixes[is_relevant].max() + 1)
        requirements = (action_mixes[is_relevant, :, None] == day_counts).reshape(
            is_relevant.sum(), -1
        )
        self._requirements = to_tensor(requirements.T)
        self._count_thresholds = to_tensor(day_counts - 0.5)
        self._support_rates = to_tensor(support_rates[:, is_relevant])

    def __call__(self, generated_weeks: Tensor, row_indexes: np.ndarray) -> Tensor:
        log_probabilities = logsigmoid(
            _SIGMOID_STEEPNESS * (generated_weeks[..., None] - self._count_thresholds)
        ).flatten(2)
        support_rates = (log_probabilities @ self._requirements).clamp(min=-30).exp().mean(1)
        return binary_cross_entropy(
            support_rates.clamp(1e-6, 1 - 1e-6), self._support_rates[row_indexes]
        )


def _build_week_constraints(training_data: WeekTrainingData, plan_days: int) -> ChangeConstraints:
    """Return constraints that let only the week columns change, rounding to 0..`plan_days`."""
    week_columns = [
        (plan_days / 7, 3.5 / plan_days, -0.49, plan_days + 0.49, UNBOUNDED)
    ] * training_data.last_weeks.shape[1]
    # Use a common scale, so that components with higher variance have more weight.
    scale = 1.5 / max(training_data.embeddings.std(0).max(), 1e-3)
    embedding_columns = [
        (center, scale, UNBOUNDED, -UNBOUNDED, UNBOUNDED)
        for center in training_data.embeddings.mean(0).round(1)
    ]
    return ChangeConstraints(
        [
            *week_columns,
            *embedding_columns,
            *[(0, 1, UNBOUNDED, -UNBOUNDED, UNBOUNDED)] * _NOISE_SIZE,
        ]
    )


def _sample_synthetic_rows(constraints: ChangeConstraints, rng: np.random.Generator) -> np.ndarray:
    center, scale = constraints.columns[:2]
    return (center + rng.normal(size=(16, len(center))) / scale).astype(np.float32)


def calibrate_support_threshold(
    feasibility_model: FeasibilityModel,
    cohort: ActivityCohort,
    scorer: Scorer,
    retained_learners: RetainedLearners,
) -> float:
    """Return the lowest support threshold at which `feasibility_model` has `_MIN_PRECISION`.

    Precision is measured on `cohort` over the maximal accepted action mixes, which the optimizer
    tends to select because more actions reduce risk further.
    """
    row_indexes = _select_training_rows(cohort, scorer, _CALIBRATION_ROW_COUNT)
    action_mixes = retained_learners.action_mixes
    is_feasible = (
        retained_learners.count_support(retained_learners.find_neighbor_weeks(cohort, row_indexes))
        >= MIN_SUPPORT
    )
    queries = (
        (cohort.get_history(row_index), cohort.day[row_index], cohort.x[row_index].tolist())
        for row_index in row_indexes
    )
    support_rates = np.array(
        [feasibility_model.score_action_counts(action_mixes, *query) for query in queries]
    )
    dominance_matrix = (action_mixes[:, None] >= action_mixes).all(2) & ~np.eye(
        len(action_mixes), dtype=bool
    )
    for min_support in (
        np.arange(np.ceil(_SAMPLE_COUNT * MIN_SUPPORT / NEIGHBOR_COUNT), _SAMPLE_COUNT)
        / _SAMPLE_COUNT
    ):
        is_allowed = support_rates >= min_support
        is_maximal = is_allowed & (is_allowed @ dominance_matrix.astype(np.float32) == 0)
        if is_feasible[is_maximal].sum() >= _MIN_PRECISION * is_maximal.sum():
            return float(min_support)
    return 1.0


def _select_training_rows(cohort: ActivityCohort, scorer: Scorer, sample_size: int) -> np.ndarray:
    """Return the indexes of the high-risk rows in a sample of `sample_size` rows of `cohort`.

    If there are fewer than `_MIN_ROWS`, return the first `sample_size` row indexes instead.
    """
    row_indexes = sample_high_risk_rows(cohort, scorer, sample_size)
    return row_indexes if len(row_indexes) >= _MIN_ROWS else np.arange(len(cohort))[:sample_size]
