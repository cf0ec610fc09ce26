"""Compute discrimination, calibration and net benefit from held-out predictions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.cohort import Cohort
from ..findings import Finding
from ..privacy import count_people
from . import confidence_intervals
from .confidence_intervals import Estimate
from .held_out import HeldOutPredictions
from .metrics import compute_metrics, estimate_rates, has_min_class_sizes
from .sample_size import SampleSize, assess_sample_size

# Calibration ratios within these bounds are acceptable.
CALIBRATION_BOUNDS = 0.8, 1.25
_MIN_CALIBRATION_SLOPE = 0.7
# A confidence interval whose high / low ratio exceeds this is uninformative.
_MAX_INTERVAL_RATIO = 2.5
_NEAR_PERFECT_AUC = 0.98
_MIN_TEST_EVENTS = 30
CALIBRATION_LABELS = {
    "observed_expected": "Observed over expected outcomes",
    "slope": "Calibration slope",
}


@dataclass(frozen=True)
class ModelEvaluation:
    """Metrics of a model on held-out rows.

    A suppressed value in `scores` is None. `sample_size` is None for an externally trained model.
    """

    held_out: HeldOutPredictions
    scores: dict[str, float | None]
    ranking_metrics: dict[str, Estimate]
    rates: dict[str, Estimate]
    observed_expected: Estimate
    slope: Estimate | None
    net_benefit: dict[str, Estimate]
    sample_size: SampleSize | None

    @property
    def calibration(self) -> dict[str, Estimate]:
        """Return the calibration estimates, or {} if a class has under `MIN_GROUP_SIZE` people."""
        if not has_min_class_sizes(self.held_out.rows):
            return {}
        slope_entry = {"slope": self.slope} if self.slope else {}
        return {"observed_expected": self.observed_expected} | slope_entry

    @property
    def metrics(self) -> dict[str, Any]:
        calibration = self.calibration
        estimates_by_name = {"auc": self.ranking_metrics["AUC"]} | calibration | self.rates
        return {
            "scored_by": self.held_out.method,
            **self.scores,
            "mean_risk": round(self.held_out.mean_risk, 4),
            **dict.fromkeys(("observed_expected", "slope")),
            **{name: round(estimate.value, 3) for name, estimate in calibration.items()},
            "intervals": {
                name: [round(interval.low, 2), round(interval.high, 2)]
                for name, interval in estimates_by_name.items()
            },
            **({"sample_size": self.sample_size._asdict()} if self.sample_size else {}),
        }

    def iter_findings(self) -> Iterator[Finding]:
        auc = self.ranking_metrics["AUC"]
        if auc.low <= 0.5:
            yield Finding(
                "chance", f"the test does not show it to be better than chance: AUC {auc}."
            )
        else:
            yield from self._check_calibration_slope()
            yield from self._check_net_benefit()
        if auc.value >= _NEAR_PERFECT_AUC:
            yield Finding(
                "near_perfect",
                f"its AUC is {auc}, which health outcomes seldom allow. Check that every feature is "
                "known when the prediction is made.",
            )
        yield from self._check_mean_calibration()
        yield from self._check_sample_size()

    def _format_calibration(self, metric_name: str) -> str:
        return str(self.calibration.get(metric_name, "withheld"))

    def _check_mean_calibration(self) -> Iterator[Finding]:
        ratio = self.observed_expected
        message = (
            f"its risks are too {'low' if ratio.value > 1 else 'high'} on the whole: observed "
            f"over expected outcomes is {self._format_calibration('observed_expected')}, where 1 is right."
        )
        if ratio.is_outside_range(*CALIBRATION_BOUNDS):
            yield Finding("miscalibrated", message)
        elif not CALIBRATION_BOUNDS[0] <= ratio.value <= CALIBRATION_BOUNDS[1]:
            yield Finding("calibration_in_doubt", message.replace(" are ", " may be ", 1))
        elif ratio.high > _MAX_INTERVAL_RATIO * ratio.low:
            ratio_text = self._format_calibration("observed_expected")
            message = f"too few outcomes are known to tell: observed over expected is {ratio_text}."
            yield Finding("calibration_in_doubt", message)

    def _check_calibration_slope(self) -> Iterator[Finding]:
        if (slope := self.slope) is None:
            return
        slope_text = (
            f"the calibration slope is {self._format_calibration('slope')}, where 1 is right."
        )
        if slope.high < _MIN_CALIBRATION_SLOPE:
            yield Finding("overconfident", f"its risks are too extreme: {slope_text}")
        elif slope.value < _MIN_CALIBRATION_SLOPE or (
            slope.is_outside_range(1, 1)
            and not CALIBRATION_BOUNDS[0] <= slope.value <= CALIBRATION_BOUNDS[1]
        ):
            description = "extreme" if slope.value < 1 else "near the average"
            yield Finding("slope_in_doubt", f"its risks may be too {description}: {slope_text}")

    def _check_net_benefit(self) -> Iterator[Finding]:
        default_strategy, gain = min(self.net_benefit.items(), key=lambda pair: pair[1].high)
        message_prefix = f"at the threshold of {self.held_out.threshold:.1%}, acting on it"
        if gain.high < 0:
            yield Finding(
                "net_harm", f"{message_prefix} does more harm than flagging {default_strategy}."
            )
            return
        default_strategy, gain = min(self.net_benefit.items(), key=lambda pair: pair[1].value)
        if gain.value <= 0:
            yield Finding(
                "no_net_benefit",
                f"{message_prefix} did no better than flagging {default_strategy}.",
            )

    def _check_sample_size(self) -> Iterator[Finding]:
        if self.sample_size and self.sample_size.people < self.sample_size.needed:
            yield Finding(
                "few_events",
                f"too few people to learn from: there are {self.sample_size.people}, and by Riley's "
                f"criteria {self.sample_size.parameters} parameters need about {self.sample_size.needed}.",
            )
        rows = self.held_out.rows.select_rows(self.held_out.rows.weights > 0)
        if (
            min(count_people(rows.person[class_mask]) for class_mask in (rows.is_bad, ~rows.is_bad))
            < _MIN_TEST_EVENTS
        ):
            yield Finding(
                "few_test_events",
                f"too few events to test on: under {_MIN_TEST_EVENTS} test people have the rarer "
                "outcome, so the scores are uncertain.",
            )


def evaluate_predictions(
    held_out: HeldOutPredictions, train_cohort: Cohort | None
) -> ModelEvaluation:
    """Compute all metrics for `held_out`. `train_cohort` is None if it is unknown."""
    test = held_out.rows
    risk = held_out.risk
    is_high = held_out.is_high
    slope, recalibrated_risk = confidence_intervals.estimate_calibration_slope(
        test, np.asarray(risk, float)
    )
    return ModelEvaluation(
        held_out,
        compute_metrics(test, held_out.outputs, is_high),
        confidence_intervals.estimate_ranking_metrics(test, risk),
        estimate_rates(test, is_high),
        confidence_intervals.estimate_observed_expected_ratio(test, risk),
        slope,
        confidence_intervals.estimate_net_benefit(test, is_high, held_out.threshold),
        None if train_cohort is None else assess_sample_size(train_cohort, test, recalibrated_risk),
    )
