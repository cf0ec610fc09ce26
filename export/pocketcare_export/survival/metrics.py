"""Discrimination and accuracy metrics for time-to-event outcomes."""

import numpy as np

from .follow_up import CENSORING, COMPETING_EVENT, EVENT, FollowUp


def compute_concordance_index(follow_up: FollowUp, risk: np.ndarray) -> float:
    """Return Harrell's C: the fraction of comparable pairs whose earlier event has more `risk`.

    Tied risks count as half. An event precedes a censoring at the same time, and tied events are
    not comparable. A row with a competing event is comparable with every event, and a late entrant
    only with events after its entry. The result depends on the censoring distribution, so compare
    it only on the same rows.
    """
    from .concordance import count_concordant_pairs  # imports numba

    risk_ranks = np.unique(risk, return_inverse=True)[1]
    event_indexes = np.flatnonzero(follow_up.status == EVENT)
    event_indexes = event_indexes[np.argsort(-follow_up.time[event_indexes])]

    def count_later_pairs(row_times: np.ndarray) -> np.ndarray:
        order = np.argsort(-row_times)
        later_counts = np.searchsorted(-row_times[order], -follow_up.time[event_indexes])
        return np.array(
            count_concordant_pairs(
                order, event_indexes, later_counts, risk_ranks, follow_up.weights
            )
        )

    exit_times = np.select(
        [follow_up.status == COMPETING_EVENT, follow_up.status == CENSORING],
        [np.inf, np.nextafter(follow_up.time, np.inf)],
        follow_up.time,
    )
    concordant_weight, pair_weight = count_later_pairs(exit_times) - count_later_pairs(
        np.nextafter(follow_up.entry, np.inf)
    )
    return float(concordant_weight / pair_weight) if pair_weight > 1e-9 else 0.5


def compute_brier_scores(
    follow_up: FollowUp, query_times: np.ndarray, survival_curves: np.ndarray
) -> np.ndarray:
    """Return Graf's Brier score of `survival_curves`, [rows, times], at each of `query_times`."""
    return np.array(
        [
            np.mean(
                follow_up.compute_outcome_weights(horizon)
                * (follow_up.find_events(horizon) + curve - 1) ** 2
            )
            for horizon, curve in zip(query_times, survival_curves.T, strict=True)
        ]
    )


def compute_integrated_brier_score(
    follow_up: FollowUp, query_times: np.ndarray, survival_curves: np.ndarray
) -> float:
    scores = compute_brier_scores(follow_up, query_times, survival_curves)
    areas = (scores[1:] + scores[:-1]) / 2 * np.diff(query_times)
    return float(areas.sum() / np.ptp(query_times) if len(query_times) > 1 else scores[0])
