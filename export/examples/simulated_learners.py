"""Simulate the event log of birth attendants in a training app. Every event is synthetic."""

import numpy as np
import pandas as pd
from scipy.special import expit

EVENT_KINDS = ("video", "action_card", "drug_list", "procedure", "quiz")
START_TIME = pd.Timestamp("2025-01-06")
# Engagement gained per event of each kind. Higher engagement lowers the churn hazard.
_ENGAGEMENT_GAINS = np.array([0.05, 0.03, 0.02, 0.05, 0.15])


def simulate_learners(
    learner_count: int = 800, day_count: int = 300, seed: int = 0
) -> pd.DataFrame:
    """Simulate the events of `learner_count` learners over `day_count` days.

    The result has one row per event, and the columns `learner`, `time` and `kind`.
    """
    rng = np.random.default_rng(seed)
    join_days = rng.integers(0, day_count * 2 // 3, learner_count)
    baseline_log_odds = rng.normal(-1.2, 0.7, learner_count)
    kind_probabilities = rng.dirichlet([3, 3, 1.5, 1.5, 2], learner_count)
    engagement = np.zeros(learner_count)
    has_churned = np.zeros(learner_count, bool)
    daily_events = []
    for day in range(day_count):
        is_enrolled = (join_days <= day) & ~has_churned
        activity_probability = expit(baseline_log_odds + 0.9 * engagement - 0.5 * (day % 7 > 4))
        is_active = is_enrolled & (
            (rng.random(learner_count) < activity_probability) | (join_days == day)
        )
        event_counts = rng.multinomial(
            is_active * (1 + rng.poisson(1.5, learner_count)), kind_probabilities
        )
        engagement = np.minimum(0.93 * engagement + event_counts @ _ENGAGEMENT_GAINS, 2)
        has_churned |= is_enrolled & (rng.random(learner_count) < 0.05 * np.exp(-3.5 * engagement))
        learner_indexes, kind_indexes = (
            np.repeat(index, event_counts[event_counts > 0]) for index in np.nonzero(event_counts)
        )
        minutes = rng.integers(7 * 60, 20 * 60, learner_count)[learner_indexes] + rng.exponential(
            5, len(learner_indexes)
        )
        daily_events.append(
            np.stack([learner_indexes, day * 86_400 + minutes * 60, kind_indexes], 1).astype(int)
        )
    learner_indexes, seconds, kind_indexes = np.concatenate(daily_events).T
    return pd.DataFrame(
        {
            "learner": [f"L{learner_index:05}" for learner_index in learner_indexes],
            "time": START_TIME + pd.to_timedelta(seconds, "s"),
            "kind": np.array(EVENT_KINDS)[kind_indexes],
        }
    )
