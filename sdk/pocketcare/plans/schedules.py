"""Simulate the events that a plan would log, and the resulting features.

A day's actions are a bitmask with one bit per kind. A schedule has one bitmask per day.
"""

from __future__ import annotations

from datetime import datetime, time, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..core.event_counts import SESSION_TIMEOUT_SECONDS
from ..core.event_features import FeatureExtractor
from ..events.history import EventReader, History
from ..events.timestamps import to_date

if TYPE_CHECKING:
    from ..bundle.manifest import StoredAction

IDLE_DAYS = 3
_SESSION_START = time(8)
_REFERENCE_DAY = 20_000

Event = dict[str, Any]


class _Session(NamedTuple):
    """A day's requested kinds, their co-occurring event counts, and the delay until those are logged."""

    requested_kinds: list[str]
    cooccurring_counts: list[tuple[str, int]]
    duration: timedelta


class ActionSet:
    """The actions that a plan may request, and the events that each logs."""

    def __init__(self, event_reader: EventReader, actions: dict[str, StoredAction]) -> None:
        self.kinds = list(actions)
        self._event_reader = event_reader
        self.costs = np.array([action["cost"] for action in actions.values()], float)
        self.metric_indexes = [
            event_reader.kinds.index(kind) + 1 if event_reader.kinds else 0 for kind in actions
        ]
        self.bits = 1 << np.arange(len(actions))
        self._cooccurring_counts = np.zeros((len(actions), len(event_reader.metrics)), int)
        for counts, action in zip(self._cooccurring_counts, actions.values(), strict=True):
            for metric, count in action.get("brings", {}).items():
                counts[event_reader.metrics.index(metric)] = count

    def to_daily_counts(self, action_counts: np.ndarray) -> np.ndarray:
        """Convert `action_counts` of shape [..., days, kinds] to [..., days, metrics].

        A value above zero means that the kind is requested.
        """
        return self.daily_counts[(action_counts > 0) @ self.bits]

    @cached_property
    def daily_counts(self) -> np.ndarray:
        """Return the event counts of each action mask, with shape [action masks, metrics].

        They are computed by the `EventReader`, so that logging a plan's events reproduces them
        exactly.
        """
        counts = np.zeros((len(self._sessions), len(self._event_reader.metrics)), np.float32)
        for action_mask in range(1, len(counts)):
            events = self.build_events([action_mask], _REFERENCE_DAY - 1)[1]
            counts[action_mask] = self._event_reader.read_events(events, _REFERENCE_DAY)[0].counts[
                0
            ]
        return counts

    def decode_kinds(self, action_mask: int) -> list[str]:
        return self._sessions[action_mask].requested_kinds

    def build_events(self, schedule: list[int], as_of: int) -> tuple[list[Event], list[Event]]:
        """Return (steps, events) for `schedule`, which starts on the day after `as_of`.

        `steps` has the requested events only, and `events` adds their co-occurring events.
        """
        steps: list[Event] = []
        events: list[Event] = []
        for day, action_mask in enumerate(schedule, as_of + 1):
            if not action_mask:
                continue
            session = self._sessions[action_mask]
            start = end = to_date(day)
            if self._event_reader.has_clock:
                start = datetime.combine(start, _SESSION_START)
                end = start + session.duration
            requested_events = [
                {"time": start, "kind": kind, "count": 1} for kind in session.requested_kinds
            ]
            steps += requested_events
            events += map(dict, requested_events)
            events += [
                {"time": end, "kind": kind, "count": count}
                for kind, count in session.cooccurring_counts
            ]
        return steps, events

    @cached_property
    def _sessions(self) -> list[_Session]:
        return [
            self._build_session(action_mask & self.bits > 0)
            for action_mask in range(1 << len(self.kinds))
        ]

    def _build_session(self, requested_mask: np.ndarray) -> _Session:
        # Two actions on one day may share a session, so take the maximum of their counts, not the sum.
        counts = self._cooccurring_counts[requested_mask].max(0, initial=0)
        kinds = self._event_reader.kinds
        minutes = int(counts[-1]) if self._event_reader.has_clock else 0
        requested_indexes = np.flatnonzero(requested_mask).tolist()
        extra_counts = counts[: len(kinds) + 1].copy()
        extra_counts[[self.metric_indexes[index] for index in requested_indexes if kinds]] -= 1
        extra_counts = np.maximum(extra_counts, 0)
        # The rest of the total varies in kind from day to day, so it gets an empty kind.
        extra_counts[0] -= len(requested_indexes) + extra_counts[1:].sum()
        kind_names = ["", *kinds] if kinds else self.kinds
        return _Session(
            [self.kinds[index] for index in requested_indexes],
            [
                (name, count)
                for name, count in zip(kind_names, extra_counts.tolist(), strict=True)
                if count > 0
            ],
            timedelta(seconds=min(60 * minutes, SESSION_TIMEOUT_SECONDS)),
        )


def simulate_features(
    history: History, as_of: int, added_counts: np.ndarray, idle_days: int, window_length: int
) -> np.ndarray:
    """Return a feature row for each schedule in `added_counts`.

    `added_counts` has shape [days, schedules, metrics] and starts on the day after `as_of`.
    """
    return FeatureExtractor(added_counts.shape[2], window_length).simulate_rows(
        history.days, history.counts, as_of, np.ascontiguousarray(added_counts), idle_days
    )
