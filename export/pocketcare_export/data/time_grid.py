"""Choose the times at which a survival model predicts, without disclosing any person's time."""

import numpy as np

from ..errors import DataError
from ..privacy import (
    MIN_GROUP_SIZE,
    compute_anonymous_range,
    count_people,
    floor_to_power_of_ten,
    round_to_grid,
)
from ..survival.follow_up import COMPETING_EVENT, EVENT, FollowUp

_TIME_GRID_SIZE = 15
# An unobserved start shorter than this fraction of the horizon is extrapolated.
_MAX_UNOBSERVED_FRACTION = 0.02
MAX_GAP_FRACTION = 0.05


def select_time_origin(entry: np.ndarray | None, person_ids: np.ndarray, horizon: float) -> float:
    """Return the time by which `MIN_GROUP_SIZE` people had entered, or 0 if that is near 0.

    Earlier hazards cannot be estimated, so risks are conditional on being event-free at this time.
    """
    if entry is None:
        return 0.0
    origin, _ = compute_anonymous_range(entry, person_ids) or (0, 0)
    # If entry begins abruptly, as on day 1, the hazard before it may be of any size.
    if origin <= _MAX_UNOBSERVED_FRACTION * horizon and entry.min() <= origin / 2:
        return 0.0
    origin = float(round_to_grid(origin, floor_to_power_of_ten(origin) / 10, np.ceil))
    if origin >= horizon:
        raise DataError(
            f"outcome.horizon is {horizon:g}, and fewer than {MIN_GROUP_SIZE} people enter before it. "
            "entry, time and horizon must count from the same origin"
        )
    return origin


def select_time_grid(
    follow_up: FollowUp, person_ids: np.ndarray, origin: float, horizon: float
) -> tuple[float, ...]:
    """Return a sorted grid of `horizon` and rounded times after `origin` that span `follow_up`.

    The times are evenly spaced points and quantiles of the event times.
    """
    _check_risk_sets(follow_up, person_ids, origin, horizon)
    is_event = follow_up.status == EVENT
    event_times = follow_up.time[is_event]
    min_time, _ = compute_anonymous_range(event_times, person_ids[is_event]) or (0, 0)
    _, max_time = compute_anonymous_range(follow_up.time, person_ids) or (0, horizon)
    uniform_times = np.linspace(origin, max_time, _TIME_GRID_SIZE // 3 + 1)[1:]
    quantiles = np.quantile(
        np.append(event_times, horizon),
        np.linspace(0, 1, _TIME_GRID_SIZE - len(uniform_times) + 1)[1:-1],
    )
    min_resolution = float((follow_up.time % 1 == 0).all())
    rounded_times = {
        float(round_to_grid(time, max(floor_to_power_of_ten(time) / 10, min_resolution), np.floor))
        for time in np.clip([*quantiles, *uniform_times], min_time, max_time).tolist()
        if time > 0
    }
    min_distance = 0.05 * (horizon - origin)
    times = {time for time in rounded_times if time > origin and abs(time - horizon) > min_distance}
    return tuple(sorted({*times, horizon}))


def _has_unobserved_time(follow_up: FollowUp, origin: float, horizon: float) -> bool:
    """Return whether delayed entry leaves a gap between `origin` and `horizon` with nobody at risk."""
    starts, ends = follow_up.find_gaps(origin, horizon)
    return bool((ends - starts).sum() > MAX_GAP_FRACTION * (horizon - origin))


def _check_risk_sets(
    follow_up: FollowUp, person_ids: np.ndarray, origin: float, horizon: float
) -> None:
    """Raise `DataError` unless people are under observation from `origin` until `horizon`."""
    is_at_risk = (follow_up.entry < horizon) & (follow_up.time >= horizon)
    is_resolved = COMPETING_EVENT in follow_up.status and follow_up.is_complete
    if count_people(person_ids[is_at_risk]) < MIN_GROUP_SIZE and not is_resolved:
        raise DataError(
            f"fewer than {MIN_GROUP_SIZE} people are followed until the horizon, {horizon:g}; shorten it"
        )
    if _has_unobserved_time(follow_up, origin, horizon):
        raise DataError(
            "nobody is under observation for part of the time before outcome.horizon, so the risk "
            "cannot be estimated. Check that entry and time count from the same origin"
        )
