"""Split scores and leaf curves of a survival tree, from a weighted life table.

A forest uses these with weights, delayed entry or competing events. `events` and `exposure` are the
arrays of `FollowUp.tabulate`, multiplied by weights that average 1.
"""

import numpy as np

from ..utils.jit import jit_compile

# The exposure, in rows, that a leaf borrows from the whole sample. With delayed entry, a leaf can
# have nobody at risk in an interval.
_PRIOR_EXPOSURE = 0.1


@jit_compile
def _sum_rows(values: np.ndarray, row_indexes: np.ndarray) -> np.ndarray:
    sums = np.zeros(values.shape[1])
    for row_index in row_indexes:
        for interval in range(len(sums)):
            sums[interval] += values[row_index, interval]
    return sums


@jit_compile
def compute_martingale_residuals(
    row_indexes: np.ndarray, events: np.ndarray, exposure: np.ndarray, output_scores: np.ndarray
) -> None:
    """Write each row's observed minus expected events among `row_indexes` to `output_scores`."""
    hazards = _sum_rows(events, row_indexes) / np.maximum(_sum_rows(exposure, row_indexes), 1e-12)
    for index, row_index in enumerate(row_indexes):
        residual = 0.0
        for interval in range(len(hazards)):
            residual += (
                events[row_index, interval] - exposure[row_index, interval] * hazards[interval]
            )
        output_scores[index] = residual


@jit_compile
def estimate_actuarial_curves(
    row_indexes: np.ndarray,
    events: np.ndarray,
    exposure: np.ndarray,
    pooled_hazards: np.ndarray,
    hazard_curve: np.ndarray,
    survival_curve: np.ndarray,
) -> None:
    """Write the actuarial estimates for `row_indexes` to `hazard_curve` and `survival_curve`.

    An interval without exposure gets `pooled_hazards`, scaled by the rows' relative risk.
    """
    event_sums = _sum_rows(events, row_indexes)
    exposure_sums = _sum_rows(exposure, row_indexes)
    relative_risk = event_sums.sum() / max((exposure_sums * pooled_hazards).sum(), 1e-12)
    prior_events = _PRIOR_EXPOSURE * relative_risk * pooled_hazards
    hazards = np.minimum((event_sums + prior_events) / (exposure_sums + _PRIOR_EXPOSURE), 1.0)
    hazard_curve[:] = hazards.cumsum()
    survival_curve[:] = (1 - hazards).cumprod()
