"""Test whether loss to follow-up could explain an apparent miscalibration."""

from scipy.stats import mannwhitneyu

from pocketcare.inference import Scorer

from ...evaluation.model_evaluation import CALIBRATION_BOUNDS
from ...findings import Finding
from ...privacy import MIN_GROUP_SIZE
from .local_data import LocalRows

_MIN_MISSING_FRACTION = 0.1
_SIGNIFICANCE_LEVEL = 0.01


def detect_attrition_bias(scorer: Scorer, local_rows: LocalRows) -> Finding | None:
    """Return a finding if missing outcomes in `local_rows` could explain miscalibration.

    If survivors go unrecorded, rows without an outcome have lower risks and mortality is
    overestimated.
    """
    is_missing = local_rows.is_scored & ~local_rows.has_outcome & ~local_rows.is_waiting
    if is_missing.sum() < max(
        MIN_GROUP_SIZE, _MIN_MISSING_FRACTION * (is_missing | local_rows.is_usable).sum()
    ):
        return None
    test = local_rows.usable_cohort
    complete_risks = scorer.predict_risk(test.x)
    missing_risks = scorer.predict_risk(local_rows.cohort.x[is_missing])
    observed_count = test.prevalence * len(test)
    expected_count = complete_risks.sum() + missing_risks.sum()
    if observed_count > complete_risks.sum():
        alternative = "less"
        missing_class = "good"
        can_explain_gap = observed_count < CALIBRATION_BOUNDS[1] * expected_count
    else:
        alternative = "greater"
        missing_class = "bad"
        can_explain_gap = (
            observed_count + len(missing_risks) > CALIBRATION_BOUNDS[0] * expected_count
        )
    if (
        not can_explain_gap
        or not mannwhitneyu(missing_risks, complete_risks, alternative=alternative).pvalue
        < _SIGNIFICANCE_LEVEL
    ):
        return None
    return Finding(
        "lost_outcomes",
        f"{len(missing_risks)} rows have no outcome, and their risks suggest that "
        f"{missing_class} outcomes go "
        "unrecorded. That alone could explain the gap between the risks and the known outcomes.",
    )
