"""Ridge Cox regression, with one model for each cause if there are competing events."""

import numpy as np
from scipy.optimize import minimize

from .follow_up import COMPETING_EVENT, EVENT, FollowUp, divide_or_zero

# Cause-specific hazards are combined on this many time steps, each with few events.
_MAX_STEP_COUNT = 200


def fit_predict_cox(
    x_train: np.ndarray,
    follow_up: FollowUp,
    x_test: np.ndarray,
    time_grid: np.ndarray,
    l2_penalty: float = 1.0,
) -> np.ndarray:
    """Fit on `x_train`, and return 1 minus the cumulative incidence of each row of `x_test`.

    The result has shape [test rows, len(`time_grid`)]. Ties and the baseline hazard use Breslow's
    method.
    """

    def predict_cumulative_hazards(cause: int, times: np.ndarray) -> np.ndarray:
        coefficients, increments = fit_cox(x_train, follow_up, cause, l2_penalty)
        return np.outer(
            np.exp((x_test @ coefficients).clip(-50, 50)),
            follow_up.evaluate_step_function(increments, times),
        )

    if COMPETING_EVENT not in follow_up.status:
        return np.exp(-predict_cumulative_hazards(EVENT, time_grid))
    levels = np.linspace(0, 1, _MAX_STEP_COUNT)
    times = np.union1d(time_grid, np.quantile(follow_up.time, levels, method="lower"))
    event_hazards = predict_cumulative_hazards(EVENT, times)
    total_hazards = event_hazards + predict_cumulative_hazards(COMPETING_EVENT, times)
    event_shares = np.diff(event_hazards, prepend=0) / np.diff(total_hazards, prepend=0).clip(
        1e-300
    )
    incidence = (np.diff(-np.expm1(-total_hazards), prepend=0) * event_shares.clip(0, 1)).cumsum(1)
    return 1 - incidence[:, times.searchsorted(time_grid)]


def compute_score_statistics(
    x: np.ndarray, follow_up: FollowUp, person_ids: np.ndarray
) -> np.ndarray:
    """Return a log-rank z statistic for each column of `x`, robust to repeated `person_ids`."""
    events = follow_up.weights * (follow_up.status == EVENT)
    hazards = divide_or_zero(
        follow_up.sum_by_time(events), follow_up.sum_risk_sets(follow_up.weights)
    )
    residuals = events - follow_up.weights * follow_up.sum_while_at_risk(hazards)
    scores = np.array([np.bincount(person_ids, column * residuals) for column in x.T])
    return scores.sum(1) / np.maximum(np.linalg.norm(scores, axis=1), 1e-9)


def fit_cox(
    x: np.ndarray, follow_up: FollowUp, cause: int, l2_penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients for `cause`, and its baseline hazard at `follow_up.unique_times`."""
    events = follow_up.weights * (follow_up.status == cause)
    event_sums = follow_up.sum_by_time(events)

    def compute_loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        scores = (x @ coefficients).clip(-50, 50)
        relative_hazards = follow_up.weights * np.exp(scores)
        risk_set_sums = follow_up.sum_risk_sets(relative_hazards).clip(1e-300)
        expected_events = relative_hazards * follow_up.sum_while_at_risk(event_sums / risk_set_sums)
        penalty = l2_penalty * coefficients @ coefficients / 2
        loss = event_sums @ np.log(risk_set_sums) - events @ scores + penalty
        gradient = x.T @ (expected_events - events) + l2_penalty * coefficients
        return loss / len(x), gradient / len(x)

    coefficients = minimize(
        compute_loss_and_gradient, np.zeros(x.shape[1]), jac=True, method="L-BFGS-B"
    ).x
    relative_hazards = follow_up.weights * np.exp((x @ coefficients).clip(-50, 50))
    return coefficients, divide_or_zero(event_sums, follow_up.sum_risk_sets(relative_hazards))
