"""Adjust validation for rows where the model guided care (the treatment paradox).

Referral lowers the risk of flagged patients, so a calibrated model appears to overestimate it.
"""

import numpy as np

from ...errors import DataError
from ...evaluation.confidence_intervals import estimate_observed_expected_ratio
from ...evaluation.held_out import HeldOutPredictions
from ...evaluation.model_evaluation import CALIBRATION_BOUNDS
from ...evaluation.subgroup_metrics import GroupScore, compute_group_scores
from ...findings import Finding, Findings
from ...utils.progress import log_message
from .local_data import LocalRows

FLAG_COLUMN = "flagged"
# Findings that effective treatment of flagged patients can cause for a correct model.
_CONFOUNDED_CODES = frozenset({"miscalibrated", "overconfident", "net_harm", "chance"})
_RISK_REDUCTION_TOLERANCE = 0.01


def compute_scores_by_flag(local_rows: LocalRows, held_out: HeldOutPredictions) -> list[GroupScore]:
    """Compute calibration separately for flagged and unflagged `local_rows` from a deployment."""
    if local_rows.was_flagged is None and not local_rows.is_guided.any():
        return []
    is_flagged = (
        held_out.is_high
        if local_rows.was_flagged is None
        else local_rows.was_flagged[local_rows.is_usable]
    )
    scores = compute_group_scores(held_out, {FLAG_COLUMN: np.where(is_flagged, "yes", "no")})
    for score in scores:
        group_name = "flagged" if score.label == "yes" else "not flagged"
        log_message(
            f"Among those {group_name}, observed over expected: {score.observed_expected or 'withheld'}."
        )
    return scores


def adjust_findings_for_guided_care(
    local_rows: LocalRows, held_out: HeldOutPredictions, findings: Findings
) -> None:
    """Add "guided_care" to `findings` if the model guided care in any usable `local_rows`.

    Findings in `_CONFOUNDED_CODES` are attributed to it, unless `held_out` has significantly more
    outcomes than expected or its unguided rows are miscalibrated too.
    """
    is_guided = local_rows.is_guided[local_rows.is_usable]
    if not is_guided.any():
        return
    message = (
        "the model guided the care of some of these people, which may have prevented outcomes. "
        "Its risks can then seem too high when they are right. Go by those who were not flagged."
    )
    overall_ratio = estimate_observed_expected_ratio(held_out.rows, held_out.risk)
    is_confounded = overall_ratio.low <= CALIBRATION_BOUNDS[1] and not _is_unguided_miscalibrated(
        held_out, ~is_guided
    )
    findings.attribute_findings_to_cause(
        _CONFOUNDED_CODES if is_confounded else (), Finding("guided_care", message)
    )


def _is_unguided_miscalibrated(held_out: HeldOutPredictions, is_unguided: np.ndarray) -> bool:
    rows = held_out.rows.select_rows(is_unguided)
    if not len(rows) or not rows.weights.any():
        return False
    return estimate_observed_expected_ratio(rows, held_out.risk[is_unguided]).is_outside_range(
        *CALIBRATION_BOUNDS
    )


def is_guided_risk_lowered(
    local_rows: LocalRows, old_risk: np.ndarray, new_risk: np.ndarray, threshold: float
) -> bool:
    """Return whether any usable `local_rows` are guided and `new_risk` is below `old_risk`.

    That is, the update moves a row below `threshold`, or lowers the mean risk of flagged or
    unflagged rows by a fraction above `_RISK_REDUCTION_TOLERANCE`.
    """
    if not local_rows.is_guided[local_rows.is_usable].any():
        return False
    is_high = old_risk >= threshold
    return bool((new_risk[is_high] < threshold).any()) or any(
        new_risk[group_mask].sum() < (1 - _RISK_REDUCTION_TOLERANCE) * old_risk[group_mask].sum()
        for group_mask in (is_high, ~is_high)
    )


def create_guided_care_error() -> DataError:
    return DataError(
        "this would lower risks, from rows where the model guided care. If that care worked, the "
        "model is right and people who need it would no longer be flagged. Use rows from where no "
        "result was acted on, or see with evaluate whether the risks of those who were not flagged "
        "are too high as well, and then add --anyway"
    )
