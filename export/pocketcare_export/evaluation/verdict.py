"""Derive the verdict ("pass", "check" or "stop") from finding codes."""

from collections.abc import Iterable

from pocketcare.bundle import StoredVerdict

from ..findings import Finding

# Codes that indicate an invalid model or invalid metrics.
STOP_CODES = frozenset(
    {"leak", "chance", "miscalibrated", "overconfident", "net_harm", "unit_change"}
)
# Codes that were resolved automatically or do not affect predictions. Any other code gives "check".
INFORMATIONAL_CODES = frozenset(
    {
        "baseline_as_good",
        "missing_mark",
        "no_generator",
        "no_outcome",
        "no_time_unit",
        "not_data",
        "rare_values_pooled",
        "rejected_rows",
        "repeated_events",
        "repeated_people",
        "test_overlap",
        "wrong_clock",
        "zero_weight",
    }
)

VERDICT_DESCRIPTIONS = {
    "pass": "The tests found no fault. Whether it is good enough is your clinical judgement.",
    "check": "There are doubts to settle before this model is used.",
    "stop": "Do not use this model: there is evidence that it, or its score, is wrong.",
}


def compute_verdict(findings: Iterable[Finding]) -> StoredVerdict:
    """Return the verdict level for `findings` and their codes, with `STOP_CODES` first."""
    codes = {finding.code for finding in findings} - INFORMATIONAL_CODES
    level = "stop" if codes & STOP_CODES else "check" if codes else "pass"
    return {"level": level, "findings": sorted(codes & STOP_CODES) + sorted(codes - STOP_CODES)}


def format_verdict(verdict: StoredVerdict) -> str:
    codes_text = f" ({', '.join(verdict['findings'])})" if verdict["findings"] else ""
    return f"Verdict: {verdict['level']}{codes_text}. {VERDICT_DESCRIPTIONS[verdict['level']]}"
