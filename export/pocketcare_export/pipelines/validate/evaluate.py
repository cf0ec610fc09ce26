"""Implement `evaluate`: external validation of a bundle on a table or an event log."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import pocketcare
from pocketcare.bundle import Bundle, read_bundle
from pocketcare.inference import Scorer
from pocketcare.model import create_scorer
from pocketcare.tabular import FilePath

from ...bundling.report_files import get_report_paths, write_report
from ...data.cohort import Cohort, SurvivalCohort
from ...data.sources import Data
from ...data.subgroups import Subgroups
from ...errors import DataError, ExportError
from ...evaluation.comparison import compute_metric_differences
from ...evaluation.confidence_intervals import Estimate
from ...evaluation.evaluate_held_out import UNOBSERVED_RISK_MESSAGE, evaluate_held_out
from ...evaluation.held_out import HeldOutPredictions
from ...evaluation.model_evaluation import ModelEvaluation
from ...evaluation.subgroup_metrics import GroupScore, check_subgroups, compute_group_scores
from ...evaluation.validity_checks import check_data_validity, check_error_limits
from ...evaluation.verdict import compute_verdict, format_verdict
from ...findings import Findings
from ...privacy import has_min_group_size
from ...spec.schema import Spec
from ...utils.progress import log_message
from .attrition import detect_attrition_bias
from .guided_care import adjust_findings_for_guided_care, compute_scores_by_flag
from .input_shift import check_input_shift
from .local_data import LocalRows, read_local_rows
from .spec_reconstruction import DESIGN_KEYS, OutcomeOverrides, reconstruct_spec


def evaluate(
    bundle_path: FilePath,
    data: Data,
    outcome: OutcomeOverrides = None,
    by: str | Sequence[str] | None = None,
    against: FilePath | None = None,
    out: FilePath | None = None,
    *,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Return a bundle's metrics, drift and verdict on `data`, a table or an event log.

    `data` must not overlap the training data. `outcome` is the outcome's column name, or a mapping
    of a spec's `[outcome]` keys, `group`, `person` and `weight`.
    `by` names the columns to stratify by. `against` is the path of a
    bundle to compare with, and `out` is the path of the HTML report to write.
    """
    if out is not None:
        _validate_report_path(Path(out), [bundle_path, data, against])
    bundle = load_validated_bundle(bundle_path)
    findings = Findings()
    spec = reconstruct_spec(bundle.manifest, outcome, encoding)
    group_columns = [by] if isinstance(by, str) else list(by or ())
    local_rows = read_local_rows(
        bundle, spec, data, group_columns, _names_outcome(outcome) or against is not None, findings
    )
    scorer = create_scorer(bundle)
    input_shift = check_input_shift(
        bundle, local_rows, scorer.predict_risk(local_rows.cohort.x[local_rows.is_scored]), findings
    )
    result: dict[str, Any] = dict.fromkeys(("auc", "observed_expected", "slope"))
    evaluation = differences = None
    flag_scores: list[GroupScore] = []
    group_scores: list[GroupScore] = []
    groups = local_rows.usable_groups
    if held_out := _predict_usable_rows(scorer, spec, local_rows, findings):
        evaluation, group_scores = run_validation_checks(bundle, held_out, groups, findings)
        flag_scores = compute_scores_by_flag(local_rows, held_out)
        adjust_findings_for_guided_care(local_rows, held_out, findings)
        if attrition_finding := detect_attrition_bias(scorer, local_rows):
            findings.attribute_findings_to_cause(("miscalibrated", "net_harm"), attrition_finding)
        scores = [*flag_scores, *group_scores]
        result |= evaluation.metrics | {"by": [score.to_json() for score in scores]}
        if against is not None:
            differences = _compare_bundles(
                bundle, load_validated_bundle(against), local_rows, data, outcome, encoding
            )
            result["against"] = {name: estimate._asdict() for name, estimate in differences.items()}
    verdict = compute_verdict(findings)
    if out is not None:
        from ...report.validation_report import build_validation_report  # Imports jinja2.

        report_contents = build_validation_report(
            bundle,
            verdict,
            evaluation,
            group_scores,
            flag_scores,
            input_shift.drift,
            input_shift.levels,
            differences,
            findings,
        )
        write_report(report_contents, Path(out))
        log_message(f"Wrote {get_report_paths(Path(out))[0]}.")
    log_message(format_verdict(verdict))
    return result | {
        "rows": {"given": len(local_rows.cohort), "test": int(local_rows.is_usable.sum())},
        "mean_risk": input_shift.mean_risk,
        "levels": input_shift.levels,
        "drift": [drift._asdict() for drift in input_shift.drift],
        "verdict": verdict["level"],
        "findings": [finding._asdict() for finding in findings],
        "warnings": findings.messages,
    }


def _names_outcome(overrides: OutcomeOverrides) -> bool:
    return isinstance(overrides, str) or bool(set(overrides or ()) - set(DESIGN_KEYS))


def load_validated_bundle(path: FilePath) -> Bundle:
    """Read the bundle at `path` after running every load-time check that a device runs."""
    pocketcare.load(path, "numpy")
    return read_bundle(path)


def _validate_report_path(report_path: Path, input_sources: list[Any]) -> None:
    if report_path.suffix.lower() != ".html":
        raise ExportError(
            f"the report is a web page, so end its name with .html, not {report_path.name}"
        )
    for input_path in (
        Path(input_path).resolve()
        for input_path in input_sources
        if isinstance(input_path, str | Path)
    ):
        if report_path.resolve() in (
            input_path,
            get_report_paths(input_path)[0],
        ) and input_path.suffix in (
            ".pcare",
            ".html",
        ):
            raise ExportError(
                f"{report_path} is the name of {input_path.name}'s own report: choose another"
            )


def convert_outputs(scorer: Scorer, test_cohort: Cohort, outputs: np.ndarray) -> np.ndarray:
    """Convert `outputs` to the layout for `test_cohort`: a survival curve or two probabilities.

    A classifier's survival curve has a single time point.
    """
    if scorer.head.times:
        return outputs
    risk = scorer.head.compute_risk(outputs)[:, None]
    return 1 - risk if isinstance(test_cohort, SurvivalCohort) else np.hstack([1 - risk, risk])


def find_scoring_error(scorer: Scorer, test_cohort: Cohort) -> str | None:
    """Return the reason why `scorer` cannot be scored on `test_cohort`, or None if they can."""
    if not has_min_group_size(test_cohort.person):
        return "too few rows can be scored"
    if isinstance(test_cohort, SurvivalCohort):
        horizon = test_cohort.horizon
        is_resolved = test_cohort.is_competing.any() and test_cohort.follow_up.is_complete
        if test_cohort.time.max() < horizon and not is_resolved:
            return f"nobody was followed to the horizon, {horizon:g}; check the unit of time"
        outputs = convert_outputs(scorer, test_cohort, scorer.predict_outputs(test_cohort.x))
        if test_cohort.has_unobserved_risk(outputs):
            return UNOBSERVED_RISK_MESSAGE
    if len(np.unique(test_cohort.is_bad[test_cohort.weights > 0])) != 2:
        return "all the rows have the same outcome; check its unit and its coding"
    return None


def _predict_usable_rows(
    scorer: Scorer, spec: Spec, local_rows: LocalRows, findings: Findings
) -> HeldOutPredictions | None:
    test_cohort = local_rows.usable_cohort
    if error_message := find_scoring_error(scorer, test_cohort):
        if not local_rows.has_outcome.any():
            columns_text = " and ".join(map(repr, spec.outcome.columns))
            error_message = (
                f"there are no outcomes under {columns_text}; --outcome names another column"
            )
        findings.add_finding(
            "not_tested_locally", f"only the answers were checked, as {error_message}."
        )
        return None
    outputs = convert_outputs(scorer, test_cohort, scorer.predict_outputs(test_cohort.x))
    is_high = test_cohort.compute_risk(outputs) >= scorer.threshold
    return HeldOutPredictions("evaluation", test_cohort, outputs, is_high, scorer.threshold)


def run_validation_checks(
    bundle: Bundle, held_out: HeldOutPredictions, subgroups: Subgroups, findings: Findings
) -> tuple[ModelEvaluation, list[GroupScore]]:
    """Return the overall and subgroup metrics of `held_out`, and run the same checks as a build."""
    records = bundle.manifest.get("records", {})
    evaluation = evaluate_held_out(held_out, None, findings)
    group_scores = compute_group_scores(held_out, subgroups)
    for finding in (
        *check_data_validity(held_out.rows, records.get("known_beforehand", ())),
        *check_error_limits(held_out, records.get("limits", {})),
        *check_subgroups(held_out, subgroups, group_scores),
    ):
        findings.add_finding(*finding)
    return evaluation, group_scores


def _compare_bundles(
    bundle: Bundle,
    other_bundle: Bundle,
    local_rows: LocalRows,
    data_source: Data,
    outcome_overrides: OutcomeOverrides,
    encoding: str | None,
) -> dict[str, Estimate]:
    """Return the metric differences of `bundle` minus `other_bundle` on rows that both can score."""
    spec = reconstruct_spec(other_bundle.manifest, outcome_overrides, encoding)
    other_rows = read_local_rows(other_bundle, spec, data_source, (), True, Findings(quiet=True))
    common_mask = (
        local_rows.is_usable & other_rows.is_usable
        if len(local_rows.cohort) == len(other_rows.cohort)
        else None
    )
    horizons = {
        compared_bundle.manifest["outcome"].get("horizon")
        for compared_bundle in (bundle, other_bundle)
    }
    if (
        common_mask is None
        or len(horizons) > 1
        or (local_rows.cohort.is_bad != other_rows.cohort.is_bad)[common_mask].any()
    ):
        raise DataError("the two bundles predict different outcomes, so they cannot be compared")
    if find_scoring_error(
        create_scorer(bundle),
        test_cohort := local_rows.usable_cohort.select_rows(common_mask[local_rows.is_usable]),
    ):
        raise DataError("too few rows can be scored by both bundles")
    risks = (
        create_scorer(bundle).predict_risk(test_cohort.x),
        create_scorer(other_bundle).predict_risk(other_rows.cohort.x[common_mask]),
    )
    differences = compute_metric_differences(test_cohort, *risks)
    log_message(
        f"The other bundle, {other_bundle.manifest['name']}, predicts "
        f"{other_bundle.manifest['card']['outcome']}."
    )
    log_message(
        f"Less the other bundle's, on {len(test_cohort)} rows: AUC {differences['auc']}, Brier score "
        f"{differences['brier']}."
    )
    return differences
