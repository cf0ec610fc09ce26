"""Decide one row's out-of-distribution findings and triage level, one rule after another."""

import math

from device.core.oracles.encoding import impute_row
from device.core.oracles.expressions import evaluate_expression, evaluate_formula
from device.core.oracles.heads import to_log_odds


def detect_out_of_distribution(config, row, risk):
    """Return whether `row` is flagged, and its findings. `config` has `OodKernel`'s arguments."""
    findings = [
        ("unusual_order", index)
        for index, (lower, higher, allows_equal) in enumerate(config["orders"])
        if row[lower] > row[higher] or (row[lower] == row[higher] and not allows_equal)
    ]
    effects = {}
    outliers = []
    for index, (column, value) in enumerate(zip(config["columns"], row, strict=False)):
        if math.isnan(value):
            if not column["is_blank_learned"]:
                effects[index] = column["default_effect"]
        elif column["is_rare"]:
            if column["is_rare"][int(value)]:
                effects[index] = column["default_effect"]
                outliers.append(index)
        elif not column["seen"][0] <= value <= column["seen"][1]:
            tail = 0 if value < column["seen"][0] else 1
            excess = abs(value - column["seen"][tail])
            effects[index] = (
                column["slopes"][tail] * excess + column["curvatures"][tail] * excess**2
            )
            if not column["plausible"][0] <= value <= column["plausible"][1]:
                outliers.append(index)
    margin = abs(to_log_odds(risk) - to_log_odds(config["threshold"]))
    could_cross = math.hypot(*effects.values()) > margin
    is_flagged = bool(findings or outliers or could_cross)
    for index, effect in effects.items():
        if index in outliers:
            findings.append(("outlier", index))
        elif (could_cross and effect) or (config["always_warns"] and math.isnan(row[index])):
            findings.append(("rare_value", index))
    return is_flagged, findings


def assess_row(config, row):
    """Return the decision for the unimputed `row`, as in `assess_batch`, and its findings."""
    predictor_count = len(config["typical_values"])
    threshold = config["ood"]["threshold"]

    def compute_risk(values):
        return evaluate_formula(config["formula"], values[:predictor_count])

    def find_rules(kind, section, truth):
        truths = [evaluate_expression(rule, row) for rule in config[section]]
        return [(kind, index) for index, value in enumerate(truths) if value is truth]

    risk = compute_risk(impute_row(config["fields"], row))
    refusals = find_rules("failed_check", "checks", False)
    if risk is None:
        risk = 1.0
        refusals.append(("undefined_risk", 0))
    dangers = find_rules("danger_sign", "danger_signs", True)
    is_flagged, ood_findings = detect_out_of_distribution(config["ood"], row, risk)
    warnings = find_rules("unknown_sign", "danger_signs", None) + find_rules(
        "guard", "guards", True
    )
    if config["is_stopped"]:
        warnings.append(("failed_tests", 0))
    typical_risk = compute_risk(
        [
            typical_value if math.isnan(value) else value
            for value, typical_value in zip(row, config["typical_values"], strict=False)
        ]
    )
    if risk < threshold and (typical_risk is None or typical_risk >= threshold):
        warnings.append(("blank_hides_risk", 0))
    if dangers:
        level = "danger"
    elif refusals:
        level = "refused"
    elif risk >= threshold:
        level = "high"
    else:
        level = "unsure" if is_flagged or warnings else "low"
    band_starts = config["band_starts"] if level in ("low", "high") else []
    findings = sorted(refusals + dangers + ood_findings + warnings)
    decision = {
        "risk": risk,
        "level": level,
        "band": sum(risk >= start for start in band_starts),
        "is_refused": bool(refusals),
        "has_findings": bool(findings),
    }
    return decision, findings
