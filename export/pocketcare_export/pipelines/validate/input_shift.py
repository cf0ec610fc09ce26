"""Measure covariate shift between a bundle and local data, without using outcomes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pocketcare.bundle import Bundle

from ...evaluation.drift import (
    Drift,
    compute_input_drift,
    detect_risk_drift,
    detect_unit_changes,
    estimate_reference_size,
    iter_drift_findings,
)
from ...evaluation.validity_checks import check_level_fraction
from ...findings import Finding, Findings
from ...privacy import has_min_group_size, is_k_anonymous_split
from .local_data import LocalRows

LEVELS = ("danger", "high", "unsure", "low", "refused")


@dataclass(frozen=True)
class InputShift:
    """Input drift and triage level distribution of local rows.

    `levels` maps each level to its fraction of rows, or None if that would disclose fewer than
    `MIN_GROUP_SIZE` people.
    """

    drift: list[Drift]
    levels: dict[str, float | None]
    mean_risk: float | None


def check_input_shift(
    bundle: Bundle, local_rows: LocalRows, risk: np.ndarray, findings: Findings
) -> InputShift:
    """Check `local_rows` for drift and unit changes. `risk` has one value per scored row."""
    cohort = local_rows.cohort
    metrics = bundle.manifest["metrics"]
    scored_person_ids = cohort.person[local_rows.is_scored]
    drift = []
    # The summaries of a published score are not derived from training rows.
    if training_count := estimate_reference_size(metrics, "teaching", cohort.person):
        drift = compute_input_drift(
            cohort.inputs,
            bundle.summaries.marginals,
            training_count,
            local_rows.raw_values,
            cohort.person,
        )
    new_findings = [
        *detect_unit_changes(cohort.inputs, local_rows.raw_values, cohort.person),
        *iter_drift_findings(drift),
        *check_abstention_rates(local_rows),
    ]
    mean_risk = None
    if has_min_group_size(scored_person_ids):
        weights = cohort.sample_weights[local_rows.is_scored]
        weights = weights if weights.any() else np.ones(len(risk))
        mean_risk = round(float(np.average(risk, weights=weights)), 4)
        is_high = risk >= bundle.manifest["outcome"]["threshold"]
        new_findings += detect_risk_drift(metrics, is_high, scored_person_ids, weights)
    for finding in new_findings:
        findings.add_finding(*finding)
    levels = {
        level: _compute_disclosable_fraction(cohort.person, local_rows.level == level)
        for level in LEVELS
    }
    return InputShift(drift, levels, mean_risk)


def _compute_disclosable_fraction(person_ids: np.ndarray, row_mask: np.ndarray) -> float | None:
    is_disclosable = (
        row_mask.all() or not row_mask.any() or is_k_anonymous_split(person_ids, row_mask)
    )
    return round(float(row_mask.mean()), 2) if is_disclosable else None


def check_abstention_rates(local_rows: LocalRows) -> Iterator[Finding]:
    """Yield a finding if "refused" or "unsure" exceeds its maximum fraction of `local_rows`."""
    yield from check_level_fraction("refused", ~local_rows.is_scored, local_rows.cohort.person)
    yield from check_level_fraction(
        "unsure", local_rows.level == "unsure", local_rows.cohort.person
    )
