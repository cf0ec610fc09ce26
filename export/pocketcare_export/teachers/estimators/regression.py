"""Exactly convertible L2-penalized logistic or Cox regression on linear or spline terms."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.optimize import Bounds, minimize

from pocketcare import Field
from pocketcare.inference import apply_link

from ...data.cohort import Cohort
from ...data.design_matrix import get_clipping_range
from ...device_models.converters.linear import convert_linear_model
from ...device_models.serialized_model import SerializedModel
from ...utils.chunks import apply_in_chunks
from .basis import SplineBasis
from .cross_validation import Candidate, FittedModel, Folds, create_probe_cohort
from .likelihood import create_likelihood

_PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1e3, 3e3, 3e4)
# Candidate scales of the ramp terms. A larger scale penalizes nonlinearity less.
_RAMP_SCALES = (1.0, 2.0)
_MAX_ITERATIONS = 100
_MAX_ROTATED_COLUMNS = 1200
_PCA_ROW_COUNT = 4000
_MAX_MATRIX_ELEMENTS = 1 << 26
# Keeps the offset finite for a class or time interval that has no events.
_OFFSET_PENALTY = 0.2


class _RidgeSolver:
    """Solve penalized regression on one cohort, warm-starting from the previous solution."""

    def __init__(self, basis: SplineBasis, cohort: Cohort, ramp_scale: float) -> None:
        self._likelihood = likelihood = create_likelihood(
            cohort, is_time_varying=basis.is_nonlinear
        )
        self._x = basis.build_matrix(cohort.x)
        self._column_scales = np.where(basis.is_ramp, ramp_scale, 1.0)[:, None]
        self._mean = self._x.mean(0)
        self._variances = np.maximum((self._x * self._x).mean(0) - self._mean**2, 0)
        self._variances *= self._column_scales[:, 0] ** 2
        self._decorrelate_columns(basis.monotone_constraints)
        prior = np.tile(likelihood.prior, (len(cohort), 1))
        self._hessians = likelihood.compute_derivatives(prior)[1].sum(0) + 1
        signs = np.append(
            np.outer(basis.monotone_constraints, likelihood.signs), 0 * likelihood.prior
        )
        self._bounds = Bounds(np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf))
        self._coefficients = np.zeros((len(self._mean), len(likelihood.signs)))
        self._intercepts = np.zeros(len(likelihood.prior))

    def _decorrelate_columns(self, monotone_constraints: np.ndarray) -> None:
        """Rotate the columns whose `monotone_constraints` entry is 0 to their principal axes.

        The rotation leaves the optimum unchanged and reduces the solver's iteration count. It is
        skipped for more than `_MAX_ROTATED_COLUMNS` columns.
        """
        unconstrained_columns = np.flatnonzero(monotone_constraints == 0)
        self._rotated_columns = unconstrained_columns[
            : 0 if len(unconstrained_columns) > _MAX_ROTATED_COLUMNS else None
        ]
        rows = self._x[:: 1 + self._x.shape[0] // _PCA_ROW_COUNT][:, self._rotated_columns]
        centered_rows = (rows - self._mean[self._rotated_columns]) * self._column_scales[
            self._rotated_columns
        ].T
        variances, self._principal_axes = np.linalg.eigh(
            centered_rows.T @ centered_rows / len(centered_rows)
        )
        self._variances[self._rotated_columns] = variances.clip(0)

    def _compute_weights(self, coefficients: np.ndarray) -> np.ndarray:
        weights = coefficients.copy()
        weights[self._rotated_columns] = self._principal_axes @ coefficients[self._rotated_columns]
        return weights * self._column_scales

    def _compute_objective(
        self, coefficients: np.ndarray, intercepts: np.ndarray, l2_penalty: float
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the penalized loss and its gradients for `coefficients` and `intercepts`."""
        likelihood = self._likelihood
        weights = self._compute_weights(coefficients)
        terms = self._x @ weights - self._mean @ weights
        scores = terms @ likelihood.loadings + likelihood.prior + intercepts
        score_gradients = likelihood.compute_derivatives(scores)[0]
        term_gradients = score_gradients @ likelihood.loadings.T
        coefficient_gradient = (
            (term_gradients.T @ self._x).T - np.outer(self._mean, term_gradients.sum(0))
        ) * self._column_scales
        coefficient_gradient[self._rotated_columns] = (
            self._principal_axes.T @ coefficient_gradient[self._rotated_columns]
        )
        regularization = (
            l2_penalty * (coefficients**2).sum() + _OFFSET_PENALTY * intercepts @ intercepts
        ) / 2
        intercept_gradient = score_gradients.sum(0) + _OFFSET_PENALTY * intercepts
        return (
            likelihood.compute_total_loss(scores) + regularization,
            coefficient_gradient + l2_penalty * coefficients,
            intercept_gradient,
        )

    def fit_weights(self, l2_penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights and offsets that map basis columns to scores, for `l2_penalty`."""
        loadings = self._likelihood.loadings
        # Scale each parameter by its Hessian diagonal, so that one tolerance applies to all.
        information = np.outer(self._variances, loadings**2 @ self._hessians)
        preconditioner = np.append(information + l2_penalty, self._hessians) ** -0.5

        def unpack_parameters(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            coefficients, intercepts = np.split(parameters * preconditioner, [information.size])
            return coefficients.reshape(information.shape), intercepts

        def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            value, coefficient_gradient, intercept_gradient = self._compute_objective(
                *unpack_parameters(parameters), l2_penalty
            )
            return value, np.append(coefficient_gradient, intercept_gradient) * preconditioner

        result = minimize(
            compute_loss_and_gradient,
            np.append(self._coefficients, self._intercepts) / preconditioner,
            jac=True,
            method="L-BFGS-B",
            bounds=self._bounds,
            options={"maxiter": _MAX_ITERATIONS, "gtol": 0.02, "ftol": 0},
        )
        self._coefficients, self._intercepts = unpack_parameters(result.x)
        weights = self._compute_weights(self._coefficients) @ loadings
        return weights, self._likelihood.prior + self._intercepts - self._mean @ weights


def _get_boundary_knots(field: Field) -> np.ndarray:
    return np.array([*field.range, *get_clipping_range(field)], np.float32)


def _fit_regression(
    basis: SplineBasis, cohort: Cohort, l2_penalty: float, ramp_scale: float
) -> FittedModel:
    sample = cohort.limit_rows(max(50_000, _MAX_MATRIX_ELEMENTS // len(basis.monotone_constraints)))
    weights, offsets = _RidgeSolver(basis, sample, ramp_scale).fit_weights(l2_penalty)
    link = cohort.link
    probe_cohort = create_probe_cohort(cohort)

    def compute_scores(x: np.ndarray) -> np.ndarray:
        return apply_in_chunks(lambda chunk: basis(chunk) @ weights + offsets, x, basis.chunk_size)

    def build_serialized_model() -> SerializedModel:
        knots_by_column = {
            column: np.union1d(knots, _get_boundary_knots(probe_cohort.inputs[column]))
            for column, knots in basis.knots.items()
        }
        model = convert_linear_model(compute_scores, probe_cohort, knots_by_column)
        return replace(model, description=model.description | {"link": link})

    return FittedModel(lambda x: apply_link(link, compute_scores(x)), build_serialized_model)


def _tune_penalty(
    cohort: Cohort,
    folds: Folds,
    basis: SplineBasis,
    l2_penalties: Sequence[float],
    ramp_scale: float,
) -> Candidate:
    """Select from `l2_penalties` by local search on held-out loss, starting at the middle value."""
    fold_solvers = [
        (_RidgeSolver(basis, train_fold, ramp_scale), basis.build_matrix(held_out_fold.x))
        for train_fold, held_out_fold in folds.fold_pairs
    ]

    @cache
    def predict_held_out_rows(penalty_index: int) -> np.ndarray:
        scores = []
        for solver, x in fold_solvers:
            weights, offsets = solver.fit_weights(l2_penalties[penalty_index])
            scores.append(x @ weights + offsets)
        return apply_link(cohort.link, np.concatenate(scores))

    index = len(l2_penalties) // 2
    for step in (1, -1):
        while 0 <= index + step < len(l2_penalties):
            if folds.compute_loss(predict_held_out_rows(index)) <= folds.compute_loss(
                predict_held_out_rows(index + step)
            ):
                break
            index += step
    l2_penalty = l2_penalties[index]
    hyperparameters = {"penalty": l2_penalty} | ({"bend": ramp_scale} if basis.has_ramps else {})
    return Candidate(
        predict_held_out_rows(index),
        lambda train_fold, _: _fit_regression(basis, train_fold, l2_penalty, ramp_scale),
        hyperparameters,
    )


def tune_spline_regression(cohort: Cohort, folds: Folds) -> Candidate:
    basis = SplineBasis(cohort, is_nonlinear=True)
    ramp_scales = _RAMP_SCALES if basis.has_ramps else [0]
    candidates = (
        _tune_penalty(cohort, folds, basis, _PENALTIES, ramp_scale) for ramp_scale in ramp_scales
    )
    return min(candidates, key=lambda candidate: folds.compute_loss(candidate.held_out_outputs))


def tune_ridge_regression(cohort: Cohort, folds: Folds, l2_penalty: float | None) -> Candidate:
    basis = SplineBasis(cohort, is_nonlinear=False)
    return _tune_penalty(cohort, folds, basis, [l2_penalty] if l2_penalty else _PENALTIES, 0)
