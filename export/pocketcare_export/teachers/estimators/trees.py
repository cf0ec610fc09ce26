"""Gradient boosting and extra trees on k-anonymous bins."""

from collections.abc import Callable

import numpy as np

from pocketcare.inference import apply_link

from ...data.cohort import Cohort
from ...device_models.converters import ensembles
from ...device_models.converters.trees import convert_tree_ensemble
from ...device_models.serialized_model import SerializedModel
from ...privacy import MIN_GROUP_SIZE
from ...utils.chunks import apply_in_chunks
from .binning import Binning
from .cross_validation import Candidate, FittedModel, Folds, create_probe_cohort
from .likelihood import ClassLikelihood, create_likelihood
from .tree_grower import (
    COLUMN,
    LEFT,
    ROW_COUNT,
    SHIFT,
    THRESHOLD,
    BinnedData,
    BinnedTree,
    TreeParams,
    add_leaf_values,
    grow_tree,
)

# Each candidate depth, and the minimum minority-class row count at which it is evaluated.
_MIN_EVENTS_BY_DEPTH = {3: 0, 6: 1000}
_LEARNING_RATE = 0.08
_MAX_ROUNDS = 500
_ROUNDS_PER_CHECK = 10
_EARLY_STOPPING_ROUNDS = 40
_ROW_FRACTION = 0.7
_COLUMN_FRACTION = 0.3
_L2_PENALTY = 10.0
_MAX_ROWS_PER_TREE = 50_000
_FOREST_TREE_COUNT = 100
_FOREST_DEPTH = 10
_FOREST_COLUMN_FRACTION = 0.5
_FOREST_L2_PENALTY = 0.5
_MAX_FEATURES_RANGE = (3, 64)
_CHUNK_ROWS = 8192
_CHUNK_ELEMENTS = 1 << 20


def _compute_bins(binning: Binning, x: np.ndarray) -> np.ndarray:
    def encode_chunk(chunk: np.ndarray) -> np.ndarray:
        return np.fmax(binning(chunk) + 1, 0).clip(max=254).astype(np.uint8)

    return np.ascontiguousarray(
        apply_in_chunks(encode_chunk, x, 1 + _CHUNK_ELEMENTS // len(binning.field_indexes)).T
    )


def _build_binned_data(cohort: Cohort, binning: Binning, risk_signs: np.ndarray) -> BinnedData:
    return BinnedData(
        _compute_bins(binning, cohort.x),
        cohort.person.astype(np.int64),
        np.outer(binning.monotone_constraints, risk_signs),
    )


def _compute_max_features(binning: Binning, column_fraction: float) -> int:
    return int(np.clip(round(column_fraction * len(binning.field_indexes)), *_MAX_FEATURES_RANGE))


def _sample_row_indexes(
    row_count: int, row_fraction: float, rng: np.random.Generator
) -> np.ndarray:
    return np.flatnonzero(rng.random(row_count) < min(row_fraction, _MAX_ROWS_PER_TREE / row_count))


def _create_sum_predictor(
    trees: list[BinnedTree], binning: Binning
) -> Callable[[np.ndarray], np.ndarray]:
    def sum_leaf_values(x: np.ndarray) -> np.ndarray:
        bins = _compute_bins(binning, x)
        output_sums = np.zeros((len(x), trees[0].values.shape[1]))
        for tree in trees:
            add_leaf_values(tree, bins, output_sums)
        return output_sums

    return lambda x: apply_in_chunks(sum_leaf_values, x, _CHUNK_ROWS)


class _Booster:
    def __init__(self, cohort: Cohort, binning: Binning, max_depth: int, seed: int) -> None:
        self._likelihood = create_likelihood(cohort)
        self._rng = np.random.default_rng(seed)
        self._data = _build_binned_data(cohort, binning, self._likelihood.signs)
        self._params = TreeParams(
            max_depth, _compute_max_features(binning, _COLUMN_FRACTION), _L2_PENALTY
        )
        self._terms = np.zeros((len(cohort), len(self._likelihood.signs)))
        self.loadings = self._likelihood.loadings
        self.prior = self._likelihood.prior
        self.trees: list[BinnedTree] = []

    def add_trees(self, round_count: int) -> list[BinnedTree]:
        loadings = self.loadings
        # Terms that load on the same score share its Hessian, so that together they take one Newton step.
        hessian_loadings = (loadings * loadings.sum(0)).T
        for seed in self._rng.integers(2**31, size=round_count).tolist():
            row_indexes = _sample_row_indexes(len(self._terms), _ROW_FRACTION, self._rng)
            scores = self._terms.take(row_indexes, 0) @ loadings + self.prior
            gradients, hessians = self._likelihood.compute_derivatives(scores, row_indexes)
            negative_gradients = -_LEARNING_RATE * gradients @ loadings.T
            self.trees.append(
                grow_tree(
                    self._data,
                    row_indexes,
                    negative_gradients,
                    hessians @ hessian_loadings,
                    self._params,
                    seed,
                )
            )
            add_leaf_values(self.trees[-1], self._data.bins, self._terms)
        return self.trees[-round_count:]


def _tune_round_count(
    folds: Folds, binning: Binning, max_depth: int, seed: int
) -> tuple[int, np.ndarray]:
    """Select the boosting round count for `max_depth` by early stopping on `folds`.

    Return the round count and the held-out outputs at that count.
    """
    boosters = [
        _Booster(train_fold, binning, max_depth, seed) for train_fold, _ in folds.fold_pairs
    ]
    bins = [_compute_bins(binning, held_out_fold.x) for _, held_out_fold in folds.fold_pairs]
    terms = [
        np.zeros((len(held_out_fold), len(folds.likelihood.signs)))
        for _, held_out_fold in folds.fold_pairs
    ]
    best_loss = np.inf
    best_result = (0, np.zeros(0))
    min_improvement = folds.held_out_cohort.min_loss_improvement
    for round_count in range(_ROUNDS_PER_CHECK, _MAX_ROUNDS + 1, _ROUNDS_PER_CHECK):
        scores = []
        for booster, fold_bins, fold_terms in zip(boosters, bins, terms, strict=True):
            for tree in booster.add_trees(_ROUNDS_PER_CHECK):
                add_leaf_values(tree, fold_bins, fold_terms)
            scores.append(fold_terms @ booster.loadings + booster.prior)
        outputs = apply_link(folds.held_out_cohort.link, np.concatenate(scores))
        if (loss := folds.compute_loss(outputs)) < best_loss - min_improvement:
            best_loss = loss
            best_result = (round_count, outputs)
        if round_count - best_result[0] >= _EARLY_STOPPING_ROUNDS:
            break
    return best_result


def _to_ensemble_tree(tree: BinnedTree) -> ensembles.Tree:
    """Convert `tree` to the library-neutral type, with thresholds on `Binning` values (bin - 1)."""
    column, threshold, shift, left, row_counts = tree.nodes.T[
        [COLUMN, THRESHOLD, SHIFT, LEFT, ROW_COUNT]
    ]
    is_leaf = left == np.arange(len(left))
    return ensembles.Tree(
        feature=np.where(is_leaf, -1, column),
        threshold=(threshold + shift).astype(float),
        blank_right=shift == 1,
        children=np.where(is_leaf[:, None], -1, left[:, None] + [0, 1]),
        values=tree.values,
        cover=row_counts.astype(float),
        min_samples=np.full(len(row_counts), MIN_GROUP_SIZE),
    )


def tune_boosting(cohort: Cohort, folds: Folds, seed: int) -> Candidate:
    binning = Binning(cohort)
    event_count = min(cohort.is_bad.sum(), (~cohort.is_bad).sum())
    depths = [
        depth for depth, min_events in _MIN_EVENTS_BY_DEPTH.items() if event_count >= min_events
    ]
    results_by_depth = {depth: _tune_round_count(folds, binning, depth, seed) for depth in depths}
    depth = min(results_by_depth, key=lambda depth: folds.compute_loss(results_by_depth[depth][1]))
    round_count, held_out_outputs = results_by_depth[depth]

    def fit_model(train_cohort: Cohort, seed: int) -> FittedModel:
        booster = _Booster(train_cohort, binning, depth, seed)
        trees = booster.add_trees(round_count)
        link = train_cohort.link
        predict_terms = _create_sum_predictor(trees, binning)
        loadings = booster.loadings
        prior = booster.prior

        def build_serialized_model() -> SerializedModel:
            ensemble = ensembles.Ensemble(list(map(_to_ensemble_tree, trees)), prior, link)
            return convert_tree_ensemble(ensemble, binning, create_probe_cohort(cohort)).model

        return FittedModel(
            lambda x: apply_link(link, predict_terms(x) @ loadings + prior), build_serialized_model
        )

    return Candidate(held_out_outputs, fit_model, {"depth": depth, "rounds": round_count})


def evaluate_extra_trees(cohort: Cohort, folds: Folds, seed: int) -> Candidate:
    """Cross-validate on `folds` an extra-trees classifier whose leaves hold class frequencies."""
    binning = Binning(cohort)
    params = TreeParams(
        _FOREST_DEPTH, _compute_max_features(binning, _FOREST_COLUMN_FRACTION), _FOREST_L2_PENALTY
    )

    def fit_model(train_cohort: Cohort, seed: int) -> FittedModel:
        likelihood = ClassLikelihood(train_cohort)
        rng = np.random.default_rng(seed)
        binned_data = _build_binned_data(train_cohort, binning, likelihood.signs)
        prior = np.average(likelihood.one_hot_labels, 0, likelihood.weights)
        weights = np.tile(likelihood.weights[:, None], len(prior))
        residuals = weights * (likelihood.one_hot_labels - prior)
        trees = []
        for tree_seed in rng.integers(2**31, size=_FOREST_TREE_COUNT).tolist():
            row_indexes = _sample_row_indexes(len(train_cohort), 1, rng)
            negative_gradients = residuals.take(row_indexes, 0)
            trees.append(
                grow_tree(
                    binned_data,
                    row_indexes,
                    negative_gradients,
                    weights.take(row_indexes, 0),
                    params,
                    tree_seed,
                )
            )
        predict_sums = _create_sum_predictor(trees, binning)

        def predict_probabilities(x: np.ndarray) -> np.ndarray:
            probabilities = (prior + predict_sums(x) / len(trees)).clip(1e-6, 1 - 1e-6)
            if probabilities.shape[1] == 1:
                return np.concatenate([1 - probabilities, probabilities], 1)
            return probabilities / probabilities.sum(1, keepdims=True)

        return FittedModel(predict_probabilities)

    return folds.cross_validate(fit_model, seed)
