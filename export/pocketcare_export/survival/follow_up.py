"""Nonparametric estimates from follow-up with censoring, competing events, delayed entry and weights."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

CENSORING = 0
EVENT = 1
COMPETING_EVENT = 2
# While more rows are still to enter, a smaller risk set counts as this many rows. One early event
# could otherwise set the whole survival curve to 0.
_MIN_RISK_SET = 3
# Follow-up is complete if at most this share of the population has an unknown outcome.
_MAX_UNKNOWN_SHARE = 0.02
# The limit on how far its features may change the logarithm of a row's censoring weight.
_MAX_LOG_WEIGHT_RATIO = 3.0


class LifeTable(NamedTuple):
    """Each row's history on a time grid, unweighted, with shape [rows, intervals].

    `exposure` is the fraction of the interval that the row was at risk for. In the interval of its
    event, it runs to the interval's end.
    """

    is_event: np.ndarray
    exposure: np.ndarray


class FollowUp:
    """The follow-up of each row: it is at risk after `entry` and until `time`.

    `status` is `CENSORING`, `EVENT` or `COMPETING_EVENT`. An `entry` of 0 includes time 0. A row
    that exits at its `entry` was never at risk, and gets weight 0. At tied times, events precede
    censoring. `censoring_hazard` is each row's relative hazard of censoring, if that depends on its
    features; the outcome weights and the life table then allow for it.
    """

    def __init__(
        self,
        time: np.ndarray,
        status: np.ndarray,
        entry: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        censoring_hazard: np.ndarray | None = None,
    ) -> None:
        self._censoring_hazard = censoring_hazard
        self.time = np.asarray(time, float)
        self.entry = np.full(len(time), -1.0) if entry is None else np.where(entry > 0, entry, -1.0)
        is_observed = self.entry < self.time
        self.status = np.where(is_observed, status, CENSORING)
        self.weights = is_observed * (1.0 if weights is None else weights)
        self.unique_times, self._exit_indexes = np.unique(self.time, return_inverse=True)
        # A row is at risk at the unique times from this index to its exit index, inclusive.
        self._entry_indexes = np.minimum(
            self.unique_times.searchsorted(self.entry, "right"), self._exit_indexes + 1
        )

    def sum_by_time(self, row_values: np.ndarray) -> np.ndarray:
        """Sum `row_values` over the rows that exit at each of `unique_times`."""
        return np.bincount(self._exit_indexes, row_values, len(self.unique_times))

    def sum_risk_sets(self, row_values: np.ndarray) -> np.ndarray:
        """Sum `row_values` over the rows at risk at each of `unique_times`."""
        not_entered = np.bincount(self._entry_indexes, row_values, len(self.unique_times) + 1)[1:]
        sums = (self.sum_by_time(row_values) - not_entered)[::-1].cumsum()[::-1]
        return sums.clip(0)

    def sum_while_at_risk(self, time_values: np.ndarray) -> np.ndarray:
        """Sum `time_values`, one for each of `unique_times`, over each row's time at risk."""
        cumulative_sums = np.append(0, time_values.cumsum())
        return cumulative_sums[self._exit_indexes + 1] - cumulative_sums[self._entry_indexes]

    def evaluate_step_function(self, increments: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Sum `increments`, one for each of `unique_times`, up to and including each of `times`."""
        return np.append(0, increments.cumsum())[self.unique_times.searchsorted(times, "right")]

    @cached_property
    def _at_risk(self) -> np.ndarray:
        at_risk = self.sum_risk_sets(self.weights)
        not_exited = self.sum_by_time(self.weights)[::-1].cumsum()[::-1]
        min_size = _MIN_RISK_SET * self.weights.sum() / max(len(self.weights), 1)
        return np.maximum(at_risk, np.minimum(not_exited, min_size))

    @cached_property
    def _exit_hazards(self) -> np.ndarray:
        exits = self.sum_by_time(self.weights * (self.status != CENSORING))
        return divide_or_zero(exits, self._at_risk).clip(max=1)

    @cached_property
    def _inverse_probabilities(self) -> np.ndarray:
        """Return the population share that a unit of weight at risk represents, at each time."""
        prior_survival = np.append(1, np.cumprod(1 - self._exit_hazards))[:-1]
        return divide_or_zero(prior_survival, self._at_risk)

    def estimate_incidence(self, times: np.ndarray) -> np.ndarray:
        """Return the Aalen-Johansen cumulative incidence of `EVENT` at each of `times`.

        Without competing events, this is 1 minus the Kaplan-Meier estimate.
        """
        events = self.sum_by_time(self.weights * (self.status == EVENT))
        return self.evaluate_step_function(events * self._inverse_probabilities, times)

    @property
    def is_complete(self) -> bool:
        """Return whether nearly everyone has had an event of some kind by the last time."""
        return bool(np.prod(1 - self._exit_hazards) <= _MAX_UNKNOWN_SHARE)

    def find_gaps(self, start: float, end: float) -> np.ndarray:
        """Return each period after `start` in which nobody is at risk until an entry before `end`.

        The result has shape [2, periods]: their starts, and their ends.
        """
        is_used = (self.weights > 0) & (self.entry < end)
        order = self.entry[is_used].argsort()
        entries = self.entry[is_used][order]
        covered_times = np.maximum.accumulate(np.append(start, self.time[is_used][order]))[:-1]
        return np.stack([covered_times, entries])[:, entries > covered_times]

    def find_events(self, horizon: float) -> np.ndarray:
        """Return a mask of the rows with an observed `EVENT` by `horizon`."""
        return (self.status == EVENT) & (self.time <= horizon)

    def _truncate_at(self, horizon: float) -> FollowUp:
        """End all follow-up at `horizon`, where every remaining row's outcome is known."""
        status = np.where(self.time >= horizon, EVENT, self.status)
        return FollowUp(np.minimum(self.time, horizon), status, self.entry, self.weights)

    def compute_outcome_weights(self, horizon: float) -> np.ndarray:
        """Return each row's inverse probability weight for its outcome at `horizon`.

        The weights undo censoring and delayed entry, and average 1 if follow-up reaches `horizon`.
        A row whose outcome is unknown has weight 0. The weighted share of `find_events` equals
        `estimate_incidence`, unless there is a `censoring_hazard`.
        """
        truncated = self._truncate_at(horizon)
        inverse_probabilities = truncated._inverse_probabilities[truncated._exit_indexes]
        is_known = truncated.status != CENSORING
        weights = len(self.time) * is_known * truncated.weights * inverse_probabilities
        if self._censoring_hazard is None or not weights.any():
            return weights
        # Censoring at the time of an exit follows it.
        exits = np.nextafter(truncated.time, -np.inf)
        weights *= np.exp(self._compute_excess_censoring(self.entry[:, None], exits[:, None])[:, 0])
        return weights / weights.mean()

    def compute_follow_up_probabilities(self, horizon: float) -> np.ndarray:
        """Return each row's probability of not being censored before `horizon`, given its features."""
        relative_hazards = (
            np.ones(len(self.time)) if self._censoring_hazard is None else self._censoring_hazard
        )
        increments = self._estimate_censoring_hazards(relative_hazards)
        baseline = self.evaluate_step_function(increments, np.nextafter([horizon], -np.inf))
        return np.exp(-relative_hazards * baseline)

    def _estimate_censoring_hazards(self, relative_hazards: np.ndarray | float) -> np.ndarray:
        """Return Breslow's baseline hazard of censoring at each of `unique_times`."""
        censorings = self.sum_by_time(self.weights * (self.status == CENSORING))
        return divide_or_zero(censorings, self.sum_risk_sets(self.weights * relative_hazards))

    def _compute_excess_censoring(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return each row's cumulative hazard of censoring from `starts` to `ends`, less the marginal one.

        The arguments and the result have shape [rows, periods].
        """
        assert self._censoring_hazard is not None
        baseline, marginal = (
            self.evaluate_step_function(increments, ends)
            - self.evaluate_step_function(increments, starts)
            for increments in (
                self._estimate_censoring_hazards(self._censoring_hazard),
                self._estimate_censoring_hazards(1.0),
            )
        )
        excess = self._censoring_hazard[:, None] * baseline - marginal
        return excess.clip(-_MAX_LOG_WEIGHT_RATIO, _MAX_LOG_WEIGHT_RATIO)

    def compute_influence(self, horizon: float, contributions: np.ndarray) -> np.ndarray:
        """Return each row's influence on the sum of `contributions`.

        `contributions` are row values times `compute_outcome_weights(horizon)`. The result adds each
        row's effect on the other rows' weights, which the infinitesimal jackknife needs.
        """
        truncated = self._truncate_at(horizon)
        sums_at_time = truncated.sum_by_time(contributions)
        later_sums = sums_at_time.sum() - sums_at_time.cumsum()
        hazards = truncated._exit_hazards
        survivor_terms = divide_or_zero(later_sums, truncated._at_risk * (1 - hazards))
        risk_set_terms = survivor_terms * hazards - divide_or_zero(sums_at_time, truncated._at_risk)
        exit_terms = survivor_terms[truncated._exit_indexes] * (truncated.status != CENSORING)
        return contributions + truncated.weights * (
            truncated.sum_while_at_risk(risk_set_terms) - exit_terms
        )

    def tabulate(self, times: np.ndarray, origin: float = 0.0) -> LifeTable:
        """Split each row's follow-up into the intervals from `origin` that end at `times`.

        A row with a competing event stays at risk, weighted by its chance of still being observed
        (Fine and Gray, 1999; Geskus, 2011). The table's hazards are then subdistribution hazards.
        """
        starts = np.append(origin, times[:-1])
        lengths = np.maximum(times - starts, 1e-12)
        is_last = times.searchsorted(self.time)[:, None] == np.arange(len(times))
        is_event = is_last & (self.status == EVENT)[:, None]
        exits = np.where(is_event, times, np.minimum(self.time[:, None], times))
        exposure = (exits - np.maximum(self.entry[:, None], starts)).clip(0) / lengths
        exposure[is_event & (times == starts)] = 1
        if (is_competing := self.status == COMPETING_EVENT).any():
            edges = np.append(origin, times)
            later_exposure = self._integrate_observation(is_competing, edges) / lengths
            if self._censoring_hazard is not None:
                exits = self.time[:, None]
                midpoints = np.maximum((starts + times) / 2, exits)
                later_exposure /= np.exp(
                    self._compute_excess_censoring(exits, midpoints)[is_competing]
                )
            exposure[is_competing] += later_exposure
        return LifeTable(is_event, exposure)

    def _integrate_observation(self, row_mask: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """Integrate the probability of being observed, between consecutive `edges`.

        Each row of `row_mask` integrates from its exit, relative to the probability at that time.
        """
        probabilities = divide_or_zero(np.ones(1), self._inverse_probabilities)
        knots = np.append(0, self.unique_times)
        areas = np.append(0, (probabilities * np.diff(knots)).cumsum())
        if self.is_complete:
            # Follow-up ended for lack of people, so observation would have continued.
            extension = max(edges[-1] - knots[-1], 0) + 1
            knots = np.append(knots, knots[-1] + extension)
            areas = np.append(areas, areas[-1] + extension * probabilities[-1])
        row_areas = np.interp(np.maximum(edges, self.time[row_mask, None]), knots, areas)
        return np.diff(row_areas) * self._inverse_probabilities[self._exit_indexes[row_mask], None]


def divide_or_zero(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Divide elementwise, with 0 where a denominator is 0 apart from rounding error."""
    is_positive = denominators > 1e-12 * denominators.max(initial=0)
    return numerators * is_positive / np.where(is_positive, denominators, 1)
