"""Summarize a learner's churn risk as factual sentences for a supervisor's call."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache

from ..events.features import DAYS_SINCE_LAST_USE
from ..i18n.phrases import Phrases

# The pattern of the features that each message key covers. All others are lifetime features.
_FEATURE_PATTERNS = {
    "call_away": r".*_(days_since|today|3d)",
    "call_fortnight": r".*_(7d|14d|trend)",
    "call_month": r".*_30d",
}
_LIFETIME_KEY = "call_overall"
# Minimum weight of a second reason, relative to the first.
_MIN_SECOND_REASON_RATIO = 0.3


@cache
def _get_reason_key(feature_name: str) -> str:
    return next(
        (key for key, pattern in _FEATURE_PATTERNS.items() if re.fullmatch(pattern, feature_name)),
        _LIFETIME_KEY,
    )


def format_risk_reasons(
    features: Mapping[str, float], contributions: Mapping[str, float], phrases: Phrases
) -> list[str]:
    """Return one or two sentences for the feature groups with the largest Shapley `contributions`."""
    counts = {
        "call_away": features[DAYS_SINCE_LAST_USE],
        "call_fortnight": features["events_active_days_14d"],
        "call_month": features["events_active_days_30d"],
        _LIFETIME_KEY: features["active_days_total"],
    }
    tenure_days = features["days_since_first"] + 1
    # One inactive day is not informative, and neither is a window that starts before the first event.
    is_informative = {
        "call_away": counts["call_away"] > 1,
        "call_fortnight": tenure_days >= 14,
        "call_month": tenure_days >= 30,
    }
    weights = dict.fromkeys((key for key in counts if is_informative.get(key, True)), 0.0)
    for feature, contribution in contributions.items():
        if (key := _get_reason_key(feature)) in weights:
            weights[key] += contribution
    top_key, *other_keys = sorted(weights, key=lambda key: -weights[key])
    selected_keys = [
        top_key,
        *(
            key
            for key in other_keys[:1]
            if weights[key] > _MIN_SECOND_REASON_RATIO * abs(weights[top_key])
        ),
    ]
    return [
        phrases.say(
            "call_new" if key == _LIFETIME_KEY and tenure_days == 1 else key,
            count=f"{counts[key]:.0f}",
            days=f"{tenure_days:.0f}",
        )
        for key in selected_keys
    ]
