"""Detect implausible timestamps across a fleet of devices."""

import time
from collections.abc import Collection
from statistics import median_low

from pocketcare.events import SECONDS_PER_DAY

_SECONDS_PER_YEAR = 365 * SECONDS_PER_DAY
# 2020-01-01 UTC. An unset clock starts before this timestamp.
_MIN_TIMESTAMP = 1_577_836_800


class ClockEras:
    """Classify timestamps into era 0 (plausible), -1 (too early) or 1 (in the future).

    Timestamps within one era are comparable, since an offset clock still runs at the correct rate.
    """

    def __init__(self, first_timestamps: Collection[float]) -> None:
        plausible_timestamps = [
            timestamp for timestamp in first_timestamps if timestamp >= _MIN_TIMESTAMP
        ]
        start = max(_MIN_TIMESTAMP, median_low(plausible_timestamps or [0]) - _SECONDS_PER_YEAR)
        self._boundaries = (-1e18, start, max(start, time.time() + 2 * SECONDS_PER_DAY), 1e18)

    def get_era(self, timestamp: float) -> int:
        return (timestamp > self._boundaries[2]) - (timestamp < self._boundaries[1])

    def get_era_bounds(self, era: int) -> tuple[float, float]:
        return self._boundaries[era + 1], self._boundaries[era + 2]

    def get_sort_key(self, timestamp: float) -> tuple[bool, float]:
        """Return a sort key that ranks `timestamp` by whether it is in era 0, then by value."""
        return self.get_era(timestamp) == 0, timestamp
