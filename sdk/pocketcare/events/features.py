"""Name the features that `FeatureExtractor` computes from daily counts."""

from __future__ import annotations

from ..core.event_features import WINDOWS

_WINDOW_TEMPLATES = ("{metric}_{days}d", "{metric}_active_days_{days}d", "{metric}_max_{days}d")
_METRIC_TEMPLATES = ("{metric}_today", "{metric}_days_since", "{metric}_trend")
_LIFETIME_FEATURES = (
    "days_since_first",
    "events_total",
    "active_days_total",
    "events_per_active_day",
    "active_share",
)
DAYS_SINCE_LAST_USE = "events_days_since"


def list_feature_names(metric_names: list[str]) -> list[str]:
    """Return the feature names for `metric_names`, in the column order of `FeatureExtractor`."""
    templates = [
        template.replace("{days}", str(window_days))
        for template in _WINDOW_TEMPLATES
        for window_days in WINDOWS
    ]
    templates += _METRIC_TEMPLATES
    return [
        template.replace("{metric}", metric) for template in templates for metric in metric_names
    ] + [*_LIFETIME_FEATURES]
