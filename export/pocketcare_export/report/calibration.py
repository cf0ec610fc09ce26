"""Build the report section on calibration and sample size."""

import numpy as np

from ..data.cohort import Cohort
from ..evaluation.confidence_intervals import estimate_proportion
from ..evaluation.model_evaluation import CALIBRATION_LABELS
from ..privacy import assign_anonymous_bins
from .content import Item, Lines, Section, Table
from .context import EvaluationContext

_CURVE_POINT_COUNT = 10


def sum_weights_by_bin(test_cohort: Cohort, risk: np.ndarray, max_bin_count: int) -> np.ndarray:
    """Return the positive and negative class weight per bin of ascending `risk`, shape [2, bins]."""
    bin_indexes = _assign_risk_bins(test_cohort, risk, max_bin_count)
    has_outcome = test_cohort.weights > 0
    if bin_indexes.max() < 0:
        return np.zeros((2, 0))
    weights = test_cohort.weights[has_outcome]
    is_bad = test_cohort.is_bad[has_outcome]
    return np.array(
        [
            np.bincount(bin_indexes[has_outcome], weights * class_mask)
            for class_mask in (is_bad, ~is_bad)
        ]
    )


def _assign_risk_bins(test_cohort: Cohort, risk: np.ndarray, max_bin_count: int) -> np.ndarray:
    """Assign each row of `test_cohort` to one of at most `max_bin_count` bins of `risk`.

    The bin index is -1 if the row's outcome is unknown, or if there are too few people for a
    k-anonymous bin.
    """
    bin_indexes = np.full(len(test_cohort), -1)
    has_outcome = test_cohort.weights > 0
    bin_indexes[has_outcome] = assign_anonymous_bins(
        risk[has_outcome], test_cohort.person[has_outcome], max_bin_count
    )
    return bin_indexes


def build_calibration_section(context: EvaluationContext) -> Section:
    evaluation = context.evaluation
    note = (
        "1 is right for both. Observed over expected is above 1 if the risks are too low. The "
        "slope is below 1 if they are too extreme. Brackets are 95% intervals."
    )
    metric_rows = [
        (CALIBRATION_LABELS[name], estimate) for name, estimate in evaluation.calibration.items()
    ]
    items: list[Item] = [Table("", [], metric_rows, note)]
    if metric_rows:
        items.append(_build_calibration_curve(context.held_out.rows, context.held_out.risk))
    if sample_size := evaluation.sample_size:
        rows = [
            ("People to learn from", sample_size.people),
            (f"Needed for {sample_size.parameters} parameters", sample_size.needed),
        ]
        note = "By the criteria of Riley and others (2019), with the fit that the test showed."
        items.append(Table("Is the sample large enough?", [], rows, note))
    return Section("Can its risks be believed?", "", items)


def _build_calibration_curve(test_cohort: Cohort, risk: np.ndarray) -> Lines:
    bin_indexes = _assign_risk_bins(test_cohort, risk, _CURVE_POINT_COUNT)
    bin_masks = [bin_indexes == index for index in range(bin_indexes.max() + 1)]
    predicted_risks = [
        float(np.average(risk[bin_mask], weights=test_cohort.weights[bin_mask]))
        for bin_mask in bin_masks
    ]
    estimates = [
        estimate
        for bin_mask in bin_masks
        if (estimate := estimate_proportion(test_cohort, test_cohort.is_bad, bin_mask))
    ]
    observed_rates, lower_bounds, upper_bounds = np.reshape(estimates, (-1, 3)).T.tolist()
    axis_max = max([*predicted_risks, *upper_bounds], default=1)
    return Lines(
        "Calibration",
        "predicted risk",
        "observed share",
        {"this model": (predicted_risks, observed_rates)},
        {"perfect": ([0, axis_max], [0, axis_max])},
        "A risk can be taken at its word where the shaded 95% interval holds the dashed line.",
        band=(predicted_risks, lower_bounds, upper_bounds),
    )
