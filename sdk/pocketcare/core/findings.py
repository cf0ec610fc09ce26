"""Record why a row was rejected or flagged, so that Python can format the messages."""

from __future__ import annotations

from cython import Py_ssize_t, pointer
from cython.cimports.pocketcare.core.structs import FindingKind, Findings

_KIND_NAMES = {
    FindingKind.REQUIRED: "required",
    FindingKind.HALF_LOCATION: "half_location",
    FindingKind.TOO_MANY_BLANKS: "too_many_blanks",
    FindingKind.UNDEFINED_RISK: "undefined_risk",
    FindingKind.FAILED_CHECK: "failed_check",
    FindingKind.DANGER_SIGN: "danger_sign",
    FindingKind.UNKNOWN_SIGN: "unknown_sign",
    FindingKind.UNUSUAL_ORDER: "unusual_order",
    FindingKind.RARE_VALUE: "rare_value",
    FindingKind.OUTLIER: "outlier",
    FindingKind.BLANK_HIDES_RISK: "blank_hides_risk",
    FindingKind.FAILED_TESTS: "failed_tests",
    FindingKind.GUARD: "guard",
    FindingKind.OPEN_BOUND: "open_bound",
}


def add_finding(findings: pointer[Findings], kind: FindingKind, index: Py_ssize_t) -> None:
    """Add a finding about the column, rule or constraint at `index`."""
    if findings.items:
        findings.items[2 * findings.count] = kind
        findings.items[2 * findings.count + 1] = index
    findings.count += 1


def list_findings(findings: pointer[Findings]) -> list[tuple[str, int]]:
    return [
        (_KIND_NAMES[findings.items[2 * position]], findings.items[2 * position + 1])
        for position in range(findings.count)
    ]
