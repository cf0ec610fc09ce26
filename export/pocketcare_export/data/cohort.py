"""Cohorts: encoded feature rows and outcomes, used to train teachers."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from dataclasses import field as dataclass_field
from functools import cached_property
from typing import Any, Self

import numpy as np

from pocketcare import Field
from pocketcare.bundle import StoredOutcome
from pocketcare.inputs import RowEncoder, flatten_fields, map_columns_to_fields

from ..spec.outcome import Outcome
from ..survival.follow_up import COMPETING_EVENT, EVENT, FollowUp
from ..survival.metrics import compute_concordance_index, compute_integrated_brier_score
from ..utils.statistics import compute_roc_auc
from .labels import find_label_indexes
from .outcomes import MAX_CLASSES
from .synthetic_rows import augment_rows
from .time_grid import MAX_GAP_FRACTION, select_time_grid, select_time_origin

# Maps encoded rows to class probabilities or to survival curves.
Predictor = Callable[[np.ndarray], np.ndarray]

# Minimum number of minority-class rows in a representative sample.
MIN_SAMPLE_EVENTS = 200


@dataclass(frozen=True, eq=False)
class Cohort:
    """Rows with a classification outcome. Subclasses implement the other outcome types.

    `x` uses the device's encoding, and `y` indexes `classes`. Rows with the same `person` count
    once toward k-anonymity. Rows with the same `unit` are never separated by a split. `area` is
    used for the report's maps, and `site` is each row's group label. `sampling_weight` is the spec's
    `weight` column.
    """

    fields: tuple[Field, ...]
    classes: tuple[str, ...]
    bad: tuple[int, ...]
    x: np.ndarray
    y: np.ndarray
    person: np.ndarray
    unit: np.ndarray
    area: np.ndarray | None = dataclass_field(default=None, kw_only=True)
    site: np.ndarray | None = dataclass_field(default=None, kw_only=True)
    sampling_weight: np.ndarray | None = dataclass_field(default=None, kw_only=True)
    # The asked fields that derived predictors depend on, and their unimputed values [rows, fields].
    source_fields: tuple[Field, ...] = dataclass_field(default=(), kw_only=True)
    source_x: np.ndarray | None = dataclass_field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def inputs(self) -> tuple[Field, ...]:
        return flatten_fields(self.fields)

    @property
    def is_bad(self) -> np.ndarray:
        return np.isin(self.y, self.bad)

    @property
    def class_signs(self) -> np.ndarray:
        """Return +1 for each class whose score increases the risk, and -1 for the others."""
        return np.where(np.isin(np.arange(len(self.classes)), self.bad), 1.0, -1.0)

    @property
    def sample_weights(self) -> np.ndarray:
        """Return each row's sampling weight, scaled to a mean of 1."""
        if self.sampling_weight is None or not len(self):
            return np.ones(len(self))
        return self.sampling_weight / self.sampling_weight.mean()

    @property
    def weights(self) -> np.ndarray:
        """Return each row's weight for metrics of `is_bad`, which is 0 if its outcome is unknown."""
        return self.sample_weights

    @property
    def population_weights(self) -> np.ndarray:
        """Return each row's weight for statistics that need no outcome, such as the mean risk."""
        return self.sample_weights

    def compute_population_mean(self, row_values: np.ndarray) -> float:
        weights = self.population_weights
        return float(np.average(row_values, weights=weights if weights.any() else None))

    def compute_influence(self, contributions: np.ndarray) -> np.ndarray:
        """Return each row's influence on the sum of `contributions`: row values times `weights`."""
        return contributions

    def compute_mean_influence(self, row_values: np.ndarray) -> np.ndarray:
        """Return each row's influence on `compute_population_mean(row_values)`."""
        weights = self.population_weights
        return weights * (row_values - self.compute_population_mean(row_values)) / weights.sum()

    def compute_risk(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, list(self.bad)].sum(1)

    @property
    def prevalence(self) -> float:
        return float(np.average(self.is_bad, weights=self.weights))

    def adjust_prevalence(
        self, outputs: np.ndarray, source_prevalence: float, target_prevalence: float
    ) -> np.ndarray:
        """Correct `outputs` for a prior shift from `source_prevalence` to `target_prevalence`."""
        odds = outputs * np.where(
            self.class_signs > 0,
            target_prevalence / source_prevalence,
            (1 - target_prevalence) / (1 - source_prevalence),
        )
        return odds / odds.sum(1, keepdims=True)

    @property
    def link(self) -> str:
        """Return the name of the link function that maps network scores to outputs."""
        return "logistic" if len(self.classes) == 2 else "softmax"

    @property
    def risk_signs(self) -> np.ndarray:
        """Return the sign of each output's contribution to the risk: 1, -1 or 0."""
        return self.class_signs

    @property
    def output_weights(self) -> np.ndarray:
        """Return the weight of each output in the distillation loss."""
        return np.ones(1)

    @property
    def required_classes(self) -> tuple[str, ...]:
        """Return the classes that must occur in the training rows."""
        return self.classes

    @property
    def manifest_sections(self) -> dict[str, Any]:
        """Return the manifest sections that are specific to this cohort type."""
        return {}

    def create_row_encoder(self, max_blanks: int) -> RowEncoder:
        return RowEncoder(self.fields, max_blanks)

    def serialize_outcome(self, outcome: Outcome, threshold: float) -> StoredOutcome:
        good_codes = find_label_indexes(outcome.good or (), self.classes, "outcome.good")
        stored_outcome: StoredOutcome = {
            "column": str(outcome.column),
            "classes": list(self.classes),
            "bad": [self.classes[code] for code in self.bad],
            "good": [self.classes[code] for code in good_codes],
            "threshold": threshold,
        }
        if outcome.when:
            stored_outcome["when"] = outcome.when
        return stored_outcome

    def describe_outcome(self, outcome: Outcome) -> str:
        return (
            outcome.when
            or f"{outcome.column} being {' or '.join(self.classes[code] for code in self.bad)}"
        )

    def compute_discrimination(self, risk: np.ndarray) -> float:
        """Return the AUC of `risk`, or its C-index for a survival outcome."""
        return compute_roc_auc(self.is_bad, risk, self.weights)

    def compute_curve_metrics(self, outputs: np.ndarray) -> dict[str, float]:
        return {}

    def has_unobserved_risk(self, outputs: np.ndarray) -> bool:
        """Return whether part of the risk in `outputs` falls where no row is under observation."""
        return False

    def fit_time_grid(self, row_mask: np.ndarray) -> Self:
        """Return a cohort whose time grid is fitted to the rows in `row_mask`.

        A classification cohort has no time grid, and is returned unchanged.
        """
        return self

    def replace_follow_up(self, time: np.ndarray, entry: np.ndarray | None) -> Self:
        return self

    def generate_synthetic_rows(self, row_count: int, rng: np.random.Generator) -> np.ndarray:
        """Generate `row_count` synthetic rows near the cohort's rows, for distillation."""
        return augment_rows(self.fields, self.x, row_count, rng)

    def select_rows(self, row_selector: np.ndarray) -> Self:
        """Return the rows that `row_selector`, a boolean mask or an index array, selects."""
        return replace(
            self, **{name: values[row_selector] for name, values in self._get_row_arrays().items()}
        )

    def get_sample_size(self, row_count: int) -> int:
        """Return `row_count`, increased so that a sample expects `MIN_SAMPLE_EVENTS` minority rows.

        The result is at most the cohort's length.
        """
        minority_count = min(int(class_mask.sum()) for class_mask in (self.is_bad, ~self.is_bad))
        required_count = len(self) * MIN_SAMPLE_EVENTS // minority_count if minority_count else 0
        return min(len(self), max(row_count, required_count))

    def sample_rows(self, row_count: int, seed: int = 0) -> Self:
        """Sample `get_sample_size(row_count)` rows uniformly without replacement, in random order."""
        return self.select_rows(
            np.random.default_rng(seed).permutation(len(self))[: self.get_sample_size(row_count)]
        )

    def limit_rows(self, row_count: int) -> Self:
        """Return `sample_rows(row_count)` if it is smaller than this cohort, else this cohort."""
        return self if len(self) == self.get_sample_size(row_count) else self.sample_rows(row_count)

    def sample_enriched_rows(self, max_row_count: int) -> Self:
        """Return at most `max_row_count` rows, over-representing rare classes.

        Use it only for hyperparameter tuning: a model fitted on it overestimates the risk of a rare
        class.
        """
        if len(self) <= max_row_count:
            return self
        order = np.random.default_rng(0).permutation(len(self))
        is_reserved = np.zeros(len(self), bool)
        for code in np.unique(self.y):
            is_reserved[np.flatnonzero(self.y[order] == code)[: max_row_count // MAX_CLASSES]] = (
                True
            )
        return self.select_rows(
            order[np.sort(np.argsort(~is_reserved, kind="stable")[:max_row_count])]
        )

    @property
    def min_loss_improvement(self) -> float:
        """Return the minimum decrease in mean log loss for early stopping.

        It is smaller for a rare outcome, whose loss is small.
        """
        bad_rate = float(self.is_bad.mean())
        return 1e-4 * min(1.0, 20 * min(bad_rate, 1 - bad_rate))

    def concatenate_rows(self, *other_cohorts: Cohort) -> Cohort:
        arrays_by_cohort = [cohort._get_row_arrays() for cohort in (self, *other_cohorts)]
        row_arrays: dict[str, Any] = {
            name: np.concatenate([cohort_arrays[name] for cohort_arrays in arrays_by_cohort])
            for name in arrays_by_cohort[0]
        }
        return replace(self, **row_arrays)

    def _get_row_arrays(self) -> dict[str, Any]:
        return {
            name: values for name, values in vars(self).items() if isinstance(values, np.ndarray)
        }

    def select_fields(self, field_names: Collection[str]) -> Cohort:
        """Return the same rows with only the fields in `field_names`."""
        column_mask = [
            self.fields[field_index].name in field_names
            for field_index in map_columns_to_fields(self.fields)
        ]
        fields = tuple(field for field in self.fields if field.name in field_names)
        return replace(self, fields=fields, x=self.x[:, column_mask])

    def draw_bootstrap_sample(self, rng: np.random.Generator) -> Cohort:
        """Draw a cluster bootstrap sample, resampling whole units with replacement."""
        units, unit_indexes = np.unique(self.unit, return_inverse=True)
        draw_counts = np.bincount(rng.integers(len(units), size=len(units)), minlength=len(units))
        return self.select_rows(np.repeat(np.arange(len(self)), draw_counts[unit_indexes]))


@dataclass(frozen=True, eq=False)
class SurvivalCohort(Cohort):
    """A cohort with a time-to-event outcome.

    `y` is the `FollowUp` status at `time`, and `entry` is the time of delayed entry. Models predict 1
    minus the cumulative incidence at `times`, among those who are event-free at `origin`.
    """

    time: np.ndarray
    horizon: float
    times: tuple[float, ...]
    entry: np.ndarray | None = dataclass_field(default=None, kw_only=True)
    origin: float = dataclass_field(default=0.0, kw_only=True)
    # Each row's relative hazard of censoring, if that depends on the features.
    censoring_hazard: np.ndarray | None = dataclass_field(default=None, kw_only=True)

    @property
    def observed_entry(self) -> np.ndarray | None:
        """Return `entry`, raised to `origin` unless the row exits sooner."""
        if self.entry is None and not self.origin:
            return None
        entry = 0 if self.entry is None else self.entry
        # An entry of 0 would include an event at time 0, which precedes a positive origin.
        return np.maximum(entry, np.minimum(self.origin, np.maximum(self.time, 1e-12)))

    @cached_property
    def follow_up(self) -> FollowUp:
        return FollowUp(
            self.time, self.y, self.observed_entry, self.sample_weights, self.censoring_hazard
        )

    @property
    def is_competing(self) -> np.ndarray:
        return self.y == COMPETING_EVENT

    @property
    def is_bad(self) -> np.ndarray:
        return self.follow_up.find_events(self.horizon)

    @property
    def weights(self) -> np.ndarray:
        return self.follow_up.compute_outcome_weights(self.horizon)

    @property
    def population_weights(self) -> np.ndarray:
        # Late entrants are survivors, so the rows alone under-represent high risks.
        return self.sample_weights if self.observed_entry is None else self.weights

    def compute_influence(self, contributions: np.ndarray) -> np.ndarray:
        return self.follow_up.compute_influence(self.horizon, contributions)

    def compute_mean_influence(self, row_values: np.ndarray) -> np.ndarray:
        influences = super().compute_mean_influence(row_values)
        return influences if self.observed_entry is None else self.compute_influence(influences)

    def has_unobserved_risk(self, outputs: np.ndarray) -> bool:
        if self.observed_entry is None:
            return False
        gaps = self.follow_up.find_gaps(self.origin, self.horizon)
        starts, ends = np.interp(gaps, [self.origin, *self.times], [0, *(1 - outputs.mean(0))])
        return bool((ends - starts).sum() > MAX_GAP_FRACTION * self.compute_risk(outputs).mean())

    def find_rows_at_risk(self, time: float) -> np.ndarray:
        return (self.follow_up.entry < time) & (time <= self.time)

    @property
    def class_signs(self) -> np.ndarray:
        return np.ones(len(self.times))

    @property
    def labels(self) -> np.ndarray:
        """Return the (event, time) structured array that scikit-survival expects."""
        return np.rec.fromarrays(
            [self.y == EVENT, self.time], dtype=[("event", "?"), ("time", "f8")]
        )

    def compute_risk(self, outputs: np.ndarray) -> np.ndarray:
        return 1 - outputs[:, self.times.index(self.horizon)]

    def adjust_prevalence(
        self, outputs: np.ndarray, source_prevalence: float, target_prevalence: float
    ) -> np.ndarray:
        return outputs ** (np.log1p(-target_prevalence) / np.log1p(-source_prevalence))

    @property
    def link(self) -> str:
        return "hazard"

    @property
    def risk_signs(self) -> np.ndarray:
        return (np.array(self.times) <= self.horizon).astype(float)

    @property
    def output_weights(self) -> np.ndarray:
        """Return output weights that assign half of the total to `horizon` and spread the rest uniformly."""
        return 0.5 + 0.5 * len(self.times) * (np.array(self.times) == self.horizon)

    @property
    def required_classes(self) -> tuple[str, ...]:
        return ()

    def serialize_outcome(self, outcome: Outcome, threshold: float) -> StoredOutcome:
        stored_outcome: StoredOutcome = {
            "horizon": self.horizon,
            "times": list(self.times),
            "time_unit": outcome.resolved_time_unit,
            "threshold": threshold,
        }
        if self.origin:
            stored_outcome["origin"] = self.origin
        return stored_outcome

    def describe_outcome(self, outcome: Outcome) -> str:
        event = (
            f"{outcome.event} being {' or '.join(outcome.bad or ())}"
            if outcome.competing
            else outcome.event
        )
        unit = outcome.resolved_time_unit
        text = (
            f"{event} within {self.horizon:g} {unit}"
            if unit
            else f"{event} by {outcome.time} {self.horizon:g}"
        )
        if outcome.competing:
            text += f", before {' or '.join(outcome.competing)}"
        return f"{text}, if event-free at {self.origin:g}" if self.origin else text

    def compute_discrimination(self, risk: np.ndarray) -> float:
        return compute_concordance_index(self.follow_up, risk)

    def compute_curve_metrics(self, outputs: np.ndarray) -> dict[str, float]:
        times = np.array(self.times)
        is_within_follow_up = times <= self.time.max()
        return {
            "c_index": self.compute_discrimination(self.compute_risk(outputs).clip(0, 1)),
            "integrated_brier": compute_integrated_brier_score(
                self.follow_up, times[is_within_follow_up], outputs[:, is_within_follow_up]
            ),
        }

    def fit_time_grid(self, row_mask: np.ndarray) -> Self:
        subset = self.select_rows(row_mask)
        origin = select_time_origin(subset.entry, subset.person, self.horizon)
        subset = replace(subset, origin=origin)
        times = select_time_grid(subset.follow_up, subset.person, origin, self.horizon)
        return replace(self, times=times, origin=origin)

    def replace_follow_up(self, time: np.ndarray, entry: np.ndarray | None) -> Self:
        return replace(self, time=time, entry=entry, censoring_hazard=None)
