"""Conditional survival forest with a scikit-learn estimator interface."""

from typing import Any, Self

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import BaseEstimator
from sklearn.inspection import permutation_importance
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ..utils.parallel import run_parallel_tasks
from .follow_up import COMPETING_EVENT, FollowUp, divide_or_zero
from .metrics import compute_concordance_index
from .tree import SurvivalData, TreeParams, accumulate_leaf_curves, grow_tree

_PREDICT_BATCH_SIZE = 4096


class ConditionalSurvivalForest(BaseEstimator):
    """A survival forest that splits on significant maximally selected log-rank statistics.

    Comparing p-values instead of statistics removes the selection bias toward high-cardinality
    features. `y` is a structured array of (event, time), as in scikit-survival, or an array of
    those two columns. NaN in `X` sorts below every value.

    n_estimators, min_samples_leaf, min_samples_split: as in scikit-learn. max_features: number of
    features tested per node; defaults to sqrt(feature count). max_samples: fraction of rows sampled
    for each tree, without replacement. alpha: a node is split if its smallest adjusted p-value is
    at most this. minprop: split thresholds lie between the quantiles minprop and 1 - minprop of a
    node. times: the curves' time grid, or the number of event-time quantiles to use as the grid.
    max_bins: a feature with more distinct values is binned at its quantiles. monotonic_cst:
    monotone constraint (1, -1 or 0) per feature on the risk at `monotonic_time`.
    """

    def __init__(
        self,
        n_estimators: int = 200,
        *,
        min_samples_leaf: int = 15,
        min_samples_split: int = 2,
        max_features: int | None = None,
        max_samples: float = 0.632,
        alpha: float = 0.5,
        minprop: float = 0.1,
        times: Any = 50,
        max_bins: int = 255,
        monotonic_cst: Any = None,
        monotonic_time: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.min_samples_leaf = min_samples_leaf
        self.min_samples_split = min_samples_split
        self.max_features = max_features
        self.max_samples = max_samples
        self.alpha = alpha
        self.minprop = minprop
        self.times = times
        self.max_bins = max_bins
        self.monotonic_cst = monotonic_cst
        self.monotonic_time = monotonic_time
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, entry: Any = None, competing: Any = None
    ) -> Self:
        """Grow the trees on `X` and `y`.

        `entry` is each row's time of delayed entry, and `competing` is true where follow-up ended in
        a competing event. With either, or with `sample_weight`, splits and curves come from a life
        table on `times_`. With `competing`, survival is 1 minus the cumulative incidence.
        """
        x = validate_data(self, X, ensure_all_finite="allow-nan")
        event, time = _parse_survival_target(y, len(x))
        if not event.any():
            raise ValueError("y has no events")
        self.times_ = np.unique(np.asarray(self.times, float))
        if np.ndim(self.times) == 0:
            quantile_levels = np.linspace(0, 1, self.times + 1)[1:]
            self.times_ = np.unique(
                np.quantile(time[event], quantile_levels, method="inverted_cdf")
            )
        params = self._make_tree_params(x.shape[1])
        self.edges_ = [self._compute_bin_edges(column) for column in x.T]
        order = time.argsort(kind="stable")
        survival_data = SurvivalData(
            np.ascontiguousarray(self._bin_features(x[order]).T),
            time[order],
            event[order].astype(np.int8),
            self.times_.searchsorted(time[order]),
            len(self.times_),
            *self._build_life_table(event, time, order, sample_weight, entry, competing),
        )
        sample_size = max(1, round(self.max_samples * len(x)))
        seeds = (
            check_random_state(self.random_state).randint(2**31, size=self.n_estimators).tolist()
        )
        tasks = [
            delayed(grow_tree)(survival_data, params, self.max_bins + 1, sample_size, seed)
            for seed in seeds
        ]
        self.trees_ = run_parallel_tasks(
            tasks, "Growing trees", self.n_jobs, preferred_backend="threads"
        )
        return self

    def _build_life_table(
        self, event: np.ndarray, time: np.ndarray, order: np.ndarray, *design_arrays: Any
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the weighted events and exposure of the rows in `order`, and the pooled hazards.

        They are empty if all `design_arrays` (sample_weight, entry and competing) are None.
        """
        if all(values is None for values in design_arrays):
            return np.zeros((0, 0)), np.zeros((0, 0)), np.zeros(0)
        weights, entry, competing = (
            np.full(len(time), default) if values is None else np.asarray(values, float)
            for values, default in zip(design_arrays, (1.0, 0.0, 0.0), strict=True)
        )
        for name, values in {
            "sample_weight": weights,
            "entry": entry,
            "competing": competing,
        }.items():
            if values.shape != time.shape or not (np.isfinite(values) & (values >= 0)).all():
                raise ValueError(f"{name} must have a finite value of 0 or more for each row of X")
        if (entry > time).any() or competing[event].any() or not weights.any():
            raise ValueError(
                "entry must not exceed time, competing must be false for each event, and "
                "sample_weight must not be all 0"
            )
        status = np.where(competing, COMPETING_EVENT, event)
        follow_up = FollowUp(time, status, entry, weights / weights.mean())
        table = follow_up.tabulate(self.times_, min(entry.min(), self.times_[0]))
        events, exposure = ((values * follow_up.weights[:, None])[order] for values in table)
        return events, exposure, divide_or_zero(events.sum(0), exposure.sum(0))

    def _make_tree_params(self, feature_count: int) -> TreeParams:
        mtry = self.max_features or int(np.ceil(np.sqrt(feature_count)))
        monotone_constraints = (
            np.zeros(feature_count)
            if self.monotonic_cst is None
            else np.asarray(self.monotonic_cst)
        )
        for name, is_valid in {
            "n_estimators": self.n_estimators >= 1,
            "min_samples_leaf": self.min_samples_leaf >= 1,
            "max_features": 1 <= mtry <= feature_count,
            "max_samples": 0 < self.max_samples <= 1,
            "alpha": 0 < self.alpha <= 1,
            "minprop": 0 <= self.minprop < 0.5,
            "times": len(self.times_) >= 1,
            "max_bins": 2 <= self.max_bins < 2**16,
            "monotonic_cst": monotone_constraints.shape == (feature_count,)
            and np.isin(monotone_constraints, (-1, 0, 1)).all(),
            "monotonic_time": not monotone_constraints.any() or self.monotonic_time in self.times_,
        }.items():
            if not is_valid:
                raise ValueError(f"{name} cannot be {getattr(self, name)!r}")
        monotone_step = (
            int(self.times_.searchsorted(self.monotonic_time or 0))
            if monotone_constraints.any()
            else 0
        )
        sizes = int(mtry), int(self.min_samples_leaf), int(self.min_samples_split)
        return TreeParams(
            *sizes,
            float(self.alpha),
            float(self.minprop),
            monotone_constraints.astype(np.int8),
            monotone_step,
        )

    def _compute_bin_edges(self, column_values: np.ndarray) -> np.ndarray:
        present_values = column_values[~np.isnan(column_values)].astype(float)
        values = np.unique(present_values)
        if len(values) > self.max_bins:
            values = np.unique(
                np.quantile(present_values, np.linspace(0, 1, self.max_bins), method="lower")
            )
        return (values[1:] + values[:-1]) / 2

    def _bin_features(self, x: np.ndarray) -> np.ndarray:
        bins = np.empty(x.shape, np.uint8 if self.max_bins < 256 else np.uint16)
        for index, (edges, column) in enumerate(zip(self.edges_, x.T, strict=True)):
            bins[:, index] = (1 + edges.searchsorted(column)) * ~np.isnan(column)
        return bins

    def _predict_mean_curves(self, X: Any, curve_name: str) -> np.ndarray:
        check_is_fitted(self)
        x = validate_data(self, X, reset=False, ensure_all_finite="allow-nan")

        def sum_tree_curves(rows: np.ndarray) -> np.ndarray:
            bins = self._bin_features(rows)
            curve_sums = np.zeros((len(rows), len(self.times_)))
            for tree in self.trees_:
                accumulate_leaf_curves(tree.nodes, getattr(tree, curve_name), bins, curve_sums)
            return curve_sums

        tasks = (
            delayed(sum_tree_curves)(x[start : start + _PREDICT_BATCH_SIZE])
            for start in range(0, len(x), _PREDICT_BATCH_SIZE)
        )
        return np.concatenate(Parallel(self.n_jobs, require="sharedmem")(tasks)) / len(self.trees_)

    def predict_cumulative_hazard(self, X: Any) -> np.ndarray:
        """Return the mean Nelson-Aalen cumulative hazard for `X`, with shape [rows, times_]."""
        return self._predict_mean_curves(X, "hazard")

    def predict_survival(self, X: Any) -> np.ndarray:
        """Return the mean Kaplan-Meier survival curve for `X`, with shape [rows, times_].

        exp(-hazard) would overestimate survival when many event times are tied, as in day-level
        data.
        """
        return self._predict_mean_curves(X, "survival")

    def predict(self, X: Any) -> np.ndarray:
        """Return a ranking score for each row of `X`: its cumulative hazard summed over `times_`."""
        return self.predict_cumulative_hazard(X).sum(1)

    def score(self, X: Any, y: Any) -> float:
        """Return Harrell's concordance index on `X` and `y`."""
        event, time = _parse_survival_target(y, len(X))
        return compute_concordance_index(FollowUp(time, event), self.predict(X))

    def permutation_importance(self, X: Any, y: Any, n_repeats: int = 5) -> np.ndarray:
        """Return the mean decrease in C-index when each feature of `X` is permuted.

        `X` and `y` should be held-out rows.
        """
        result = permutation_importance(
            self, X, y, n_repeats=n_repeats, random_state=self.random_state
        )
        return result.importances_mean


def _parse_survival_target(y: Any, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    y = np.asarray(y)
    columns = [y[name] for name in y.dtype.names] if y.dtype.names else list(np.atleast_2d(y.T))
    if len(columns) != 2 or len(y) != row_count or not np.isin(columns[0], (0, 1)).all():
        raise ValueError("y needs an event, 0 or 1, and then a time, for each row of X")
    if not (columns[1].astype(float) >= 0).all():
        raise ValueError("every time in y must be 0 or more")
    return columns[0].astype(bool), columns[1].astype(float)
