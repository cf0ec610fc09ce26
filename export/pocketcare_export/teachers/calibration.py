"""Calibrate scores to probabilities by temperature scaling, preserving their order."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

# A positive slope preserves the order of risks, and therefore every monotone constraint.
_SLOPE_BOUNDS = (0.05, 5.0)


class Calibration(NamedTuple):
    slope: float
    offsets: np.ndarray

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return softmax(self.slope * scores + self.offsets, axis=1)


def fit_calibration(scores: np.ndarray, y: np.ndarray) -> Calibration:
    """Fit one temperature and per-class offsets to held-out `scores`, of shape [rows, classes]."""
    one_hot_labels = np.eye(scores.shape[1])[y]

    def compute_loss_and_gradient(theta: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = log_softmax(theta[0] * scores + theta[1:], axis=1)
        residual = np.exp(log_p) - one_hot_labels
        # Weak regularization toward the identity stabilizes the fit on small tables.
        penalty_gradient = np.append(theta[0] - 1, 0.1 * theta[1:])
        gradient = np.append((residual * scores).sum(), residual.sum(0)) + penalty_gradient
        return -(one_hot_labels * log_p).sum() + penalty_gradient @ (
            theta - initial_theta
        ) / 2, gradient

    initial_theta = np.append(1.0, np.zeros(scores.shape[1]))
    bounds = [_SLOPE_BOUNDS] + [(None, None)] * scores.shape[1]
    theta = minimize(compute_loss_and_gradient, initial_theta, jac=True, bounds=bounds).x
    return Calibration(float(theta[0]), theta[1:])
