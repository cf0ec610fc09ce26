"""Classification and survival likelihoods over model scores, behind one interface."""

from abc import ABC, abstractmethod
from functools import reduce

import numpy as np

from pocketcare.inference import apply_link

from ...data.cohort import Cohort, SurvivalCohort

_EPSILON = 1e-9
# Scale of the early and late time-varying effects, relative to the time-constant effect.
_TIME_VARYING_SCALE = 0.5


class Likelihood(ABC):
    """A likelihood over the scores `terms @ loadings + offsets`, where a model predicts `terms`.

    `signs` gives the direction in which each term increases the risk. `prior` holds the
    intercept-only scores. Losses and their derivatives include the rows' sample `weights`.
    Models are blended on the scale of `to_link_scale`.
    """

    loadings: np.ndarray
    signs: np.ndarray
    prior: np.ndarray
    weights: np.ndarray

    @abstractmethod
    def compute_row_losses(self, outputs: np.ndarray) -> np.ndarray:
        """Return the log loss of each row of `outputs`."""

    @abstractmethod
    def compute_derivatives(
        self, scores: np.ndarray, row_indexes: np.ndarray | slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the loss gradient and expected Hessian diagonal for the `scores` of `row_indexes`."""

    @abstractmethod
    def compute_total_loss(self, scores: np.ndarray) -> float:
        """Return the summed log loss of `scores`, with no probability floor."""

    @abstractmethod
    def to_link_scale(self, outputs: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def from_link_scale(self, link_values: np.ndarray) -> np.ndarray: ...


class ClassLikelihood(Likelihood):
    def __init__(self, cohort: Cohort) -> None:
        self._link = cohort.link
        self._y = cohort.y
        one_hot_labels = np.eye(len(cohort.classes))[cohort.y]
        self.weights = cohort.sample_weights
        self.prior = self.to_link_scale(
            (self.weights[None] @ one_hot_labels + 0.5) / (len(one_hot_labels) + 1)
        )[0]
        self.loadings = np.eye(len(self.prior))
        self.signs = cohort.class_signs[-len(self.prior) :]
        self.one_hot_labels = one_hot_labels[:, -len(self.prior) :]

    def compute_row_losses(self, outputs: np.ndarray) -> np.ndarray:
        return -self.weights * np.log(outputs[np.arange(len(outputs)), self._y] + _EPSILON)

    def compute_derivatives(
        self, scores: np.ndarray, row_indexes: np.ndarray | slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        probabilities = self.from_link_scale(scores)[:, -len(self.prior) :]
        weights = self.weights[row_indexes, None]
        gradients = weights * (probabilities - self.one_hot_labels[row_indexes])
        return gradients, weights * probabilities * (1 - probabilities)

    def compute_total_loss(self, scores: np.ndarray) -> float:
        columns = list(scores.T)
        if self._link == "logistic":
            columns.insert(0, np.zeros(len(scores)))
        return float(
            self.weights @ reduce(np.logaddexp, columns)
            - (self.weights @ (scores * self.one_hot_labels)).sum()
        )

    def to_link_scale(self, outputs: np.ndarray) -> np.ndarray:
        log_probabilities = np.log(outputs + _EPSILON)
        return (
            np.diff(log_probabilities)
            if self._link == "logistic"
            else log_probabilities - log_probabilities.mean(1, keepdims=True)
        )

    def from_link_scale(self, link_values: np.ndarray) -> np.ndarray:
        return apply_link(self._link, link_values)


class HazardLikelihood(Likelihood):
    """A grouped-time Cox likelihood over `cohort.times`. Each score is an interval's log hazard.

    With competing events it is the subdistribution hazard, as in the Fine-Gray model.
    """

    def __init__(self, cohort: SurvivalCohort, is_time_varying: bool) -> None:
        ends = np.array(cohort.times)
        self._horizon_index = cohort.times.index(cohort.horizon)
        self.weights = cohort.follow_up.weights
        self._event_mask, exposure = cohort.follow_up.tabulate(ends, cohort.origin)
        self._has_event = self._event_mask.any(1)
        # Below 1 if the row entered during the interval of its event.
        self._event_exposure = (exposure * self._event_mask).sum(1)
        # The weighted fraction of each interval that a row is known to have survived.
        self._exposure = exposure * ~self._event_mask * self.weights[:, None]
        self.prior = np.log(
            np.log1p((self.weights @ self._event_mask + 0.1) / (self._exposure.sum(0) + 0.1))
        )
        late_loadings = np.linspace(0, _TIME_VARYING_SCALE, len(ends))
        self.loadings = np.stack(
            [np.ones(len(ends)), late_loadings[::-1], late_loadings][: 3 if is_time_varying else 1]
        )
        self.signs = np.ones(len(self.loadings))

    def compute_row_losses(self, outputs: np.ndarray) -> np.ndarray:
        hazards = np.diff(-np.log(outputs + _EPSILON), prepend=0)
        event_hazards = np.maximum((hazards * self._event_mask).sum(1) * self._event_exposure, 1e-5)
        return (hazards * self._exposure).sum(1) - self.weights * self._has_event * np.log(
            -np.expm1(-event_hazards)
        )

    def compute_derivatives(
        self, scores: np.ndarray, row_indexes: np.ndarray | slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        hazards = np.exp(scores.clip(-30, 5))
        event_mask = self._event_mask[row_indexes]
        gradients = hazards * self._exposure[row_indexes]
        hessians = gradients.copy()
        has_event = self._has_event[row_indexes]
        event_weights = self.weights[row_indexes][has_event]
        event_hazards = hazards[event_mask] * self._event_exposure[row_indexes][has_event]
        negative_gradient = event_hazards / np.expm1(event_hazards)
        gradients[event_mask] = -event_weights * negative_gradient
        hessians[event_mask] = (
            event_weights * negative_gradient * (event_hazards + negative_gradient - 1)
        )
        return gradients, hessians

    def compute_total_loss(self, scores: np.ndarray) -> float:
        hazards = np.exp(scores.clip(-30, 30))
        event_hazards = hazards[self._event_mask] * self._event_exposure[self._has_event]
        event_log_likelihood = self.weights[self._has_event] @ np.log(-np.expm1(-event_hazards))
        return float((hazards * self._exposure).sum() - event_log_likelihood)

    def to_link_scale(self, outputs: np.ndarray) -> np.ndarray:
        """Return the log cumulative hazard of the survival curves `outputs`."""
        return np.log(-np.log(outputs.clip(_EPSILON, 1 - 1e-4)))

    def from_link_scale(self, link_values: np.ndarray) -> np.ndarray:
        # Enforce monotonicity in time outward from the horizon, which preserves the risk and its
        # monotone constraints.
        before_horizon = np.minimum.accumulate(link_values[:, self._horizon_index :: -1], 1)
        after_horizon = np.maximum.accumulate(link_values[:, self._horizon_index :], 1)
        return np.exp(
            -np.exp(np.concatenate([before_horizon[:, :0:-1], after_horizon], 1).clip(max=5))
        )


def create_likelihood(cohort: Cohort, is_time_varying: bool = True) -> Likelihood:
    """Create the likelihood for `cohort`. Hazards are proportional unless `is_time_varying`."""
    return (
        HazardLikelihood(cohort, is_time_varying)
        if isinstance(cohort, SurvivalCohort)
        else ClassLikelihood(cohort)
    )
