"""Implement `recalibrate`: write a new bundle version calibrated to local outcomes."""

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pocketcare.bundle import MODEL_FILES, Bundle, Manifest
from pocketcare.i18n import to_sentence_case
from pocketcare.inference import Scorer
from pocketcare.model import create_scorer
from pocketcare.tabular import FilePath

from ...bundling.assembly import serialize_model_files
from ...bundling.bundle_draft import compute_prototype_radius
from ...bundling.writer import write_verified_bundle
from ...codegen.lowering import build_model_graph
from ...data.censoring_model import detect_sparse_follow_up
from ...data.cohort import Cohort
from ...data.sources import Data
from ...device_models.recalibration import CalibrationUpdate, Recalibration
from ...device_models.serialized_model import SerializedModel
from ...errors import CheckError, DataError, ExportError
from ...evaluation.closed_testing import ClosedTestResult, run_closed_test
from ...evaluation.drift import detect_unit_changes
from ...evaluation.held_out import HeldOutPredictions, assign_evaluation_folds
from ...evaluation.metrics import has_min_class_sizes
from ...evaluation.parity_checks import MAX_BACKEND_ERROR
from ...evaluation.verdict import compute_verdict, format_verdict
from ...findings import Finding, Findings
from ...privacy import MIN_GROUP_SIZE, count_people, has_min_group_size
from ...utils.progress import log_message
from .attrition import detect_attrition_bias
from .evaluate import (
    convert_outputs,
    find_scoring_error,
    load_validated_bundle,
    run_validation_checks,
)
from .guided_care import create_guided_care_error, is_guided_risk_lowered
from .input_shift import check_abstention_rates
from .local_data import LocalRows, predict_triage_levels, read_local_rows
from .spec_reconstruction import OutcomeOverrides, reconstruct_spec

_MIN_SLOPE = 0.1
# In log-odds; an odds ratio of about 7.
_LARGE_INTERCEPT = 2.0
_Z_90 = 1.645
_PARITY_ROW_COUNT = 500
_MAX_SENSITIVITY_LOSS = 0.05
# Metrics that describe training, which recalibration does not repeat.
_TRAINING_METRICS = ("fidelity", "sample_size")
_UPDATE_DESCRIPTIONS = {
    "none": "No change was needed",
    "intercept": "The intercept was changed",
    "slope": "The intercept and the slope were changed",
}


def recalibrate(
    bundle_path: FilePath,
    data: Data,
    out_path: FilePath,
    outcome: OutcomeOverrides = None,
    *,
    anyway: bool = False,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Write an unsigned next version to `out_path`, with the simplest update that `data` supports.

    Return its metrics, cross-validated on `data`. `outcome` is as for `evaluate`. `anyway` is
    required to lower risks using rows where the model guided care, or if missing outcomes could
    explain the update.
    """
    output_path = Path(out_path)
    if any(
        isinstance(input_path, str | Path) and Path(input_path).resolve() == output_path.resolve()
        for input_path in (bundle_path, data)
    ):
        raise ExportError(f"writing {output_path} would overwrite what it is made from")
    old_bundle = load_validated_bundle(bundle_path)
    findings = Findings()
    spec = reconstruct_spec(old_bundle.manifest, outcome, encoding)
    local_rows = read_local_rows(old_bundle, spec, data, (), True, findings)
    scorer = create_scorer(old_bundle)
    test_cohort = _select_validated_rows(scorer, local_rows)
    recalibration = Recalibration(
        scorer.head, scorer.head.calibrate_scores(scorer.device_model.score_batch(test_cohort.x))
    )
    test_result = run_closed_test(test_cohort, recalibration.compute_risk)
    if test_result.update.slope < _MIN_SLOPE:
        raise DataError(
            "the model's risks hardly follow these outcomes, so no recalibration can mend it"
        )
    risks = (
        recalibration.compute_risk(CalibrationUpdate()),
        recalibration.compute_risk(test_result.update),
    )
    lowers_guided_risk = is_guided_risk_lowered(local_rows, *risks, scorer.threshold)
    if lowers_guided_risk and not anyway:
        raise create_guided_care_error()
    if test_result.update_type != "none" and (
        attrition_finding := detect_attrition_bias(scorer, local_rows)
    ):
        if not anyway:
            raise DataError(
                f"{attrition_finding.message} Find out what became of them, or add --anyway"
            )
        findings.add_finding(*attrition_finding)
    if (
        test_result.update_type != "none"
        and not anyway
        and (sparse_finding := detect_sparse_follow_up(test_cohort))
    ):
        raise DataError(f"{sparse_finding.message} Wait for more follow-up, or add --anyway")
    log_message(
        f"{_UPDATE_DESCRIPTIONS[test_result.update_type]}: {_format_update(test_result.update)}."
    )
    held_out = _cross_validate_update(scorer, test_cohort, recalibration)
    evaluation, _ = run_validation_checks(old_bundle, held_out, local_rows.usable_groups, findings)
    new_bundle = _build_updated_bundle(old_bundle, recalibration, test_result, test_cohort)
    if lowers_guided_risk:
        warning = "its risks were lowered from rows where the model guided care."
        findings.add_finding("guided_care", warning)
        new_bundle.manifest["card"]["lineage"] += f" With --anyway, {warning}"
    levels = predict_triage_levels(new_bundle, local_rows.columns).level
    for finding in (
        *check_abstention_rates(replace(local_rows, level=levels)),
        *_iter_update_findings(old_bundle, test_result),
    ):
        findings.add_finding(*finding)
    new_false_negatives = _report_new_false_negatives(local_rows, levels, findings)
    verdict = compute_verdict(findings)
    old_metrics = old_bundle.manifest["metrics"]
    new_bundle.manifest["verdict"] = verdict
    new_bundle.manifest["metrics"] = {
        **{key: old_metrics[key] for key in _TRAINING_METRICS if key in old_metrics},
        "rows": old_metrics.get("rows", {}) | {"test": len(test_cohort)},
        "people": old_metrics.get("people", {}) | {"test": count_people(test_cohort.person)},
        **evaluation.metrics,
    }
    with write_verified_bundle(output_path) as staging_area:
        staging_area.stage_bundle(new_bundle, test_cohort.x[:_PARITY_ROW_COUNT])
        if (
            abs(create_scorer(new_bundle).predict_risk(test_cohort.x) - risks[1]).max()
            > 10 * MAX_BACKEND_ERROR
        ):
            raise CheckError("the new bundle's risks are not those that were fitted")
    transition_counts = _count_level_transitions(local_rows, levels)
    log_message(
        f"Of {len(local_rows.level)} rows, these change level: "
        f"{_format_level_transitions(transition_counts)}."
    )
    log_message(
        f"Wrote {output_path} as version {new_bundle.manifest['version']}. It is not signed."
    )
    log_message(format_verdict(verdict))
    return new_bundle.manifest["metrics"] | {
        "change": test_result.update_type,
        "update": test_result.update._asdict(),
        "level_changes": transition_counts,
        "newly_missed": new_false_negatives,
        "version": new_bundle.manifest["version"],
        "verdict": verdict["level"],
        "findings": [finding._asdict() for finding in findings],
        "warnings": findings.messages,
    }


def _select_validated_rows(scorer: Scorer, local_rows: LocalRows) -> Cohort:
    for finding in detect_unit_changes(
        local_rows.cohort.inputs, local_rows.raw_values, local_rows.cohort.person
    ):
        raise DataError(f"{finding.message} Recalibrating cannot mend that.")
    test_cohort = local_rows.usable_cohort
    if not len(test_cohort) or not has_min_class_sizes(test_cohort):
        raise DataError(
            f"recalibrating needs {MIN_GROUP_SIZE} people with the outcome and {MIN_GROUP_SIZE} "
            "without; 100 of each is usual"
        )
    if error_message := find_scoring_error(scorer, test_cohort):
        raise DataError(f"cannot recalibrate, as {error_message}")
    return test_cohort


def _iter_update_findings(old_bundle: Bundle, test_result: ClosedTestResult) -> Iterator[Finding]:
    if "leak" in (
        old_bundle.manifest["verdict"]["findings"] if "verdict" in old_bundle.manifest else ()
    ):
        yield Finding(
            "leak",
            "it learned from a feature that nearly stated the outcome, which no update mends.",
        )
    if abs(test_result.update.intercept) > _LARGE_INTERCEPT:
        message = "the change is very large. Check that the outcome, its time and the units are the model's."
        yield Finding("large_update", message)


def _report_new_false_negatives(
    local_rows: LocalRows, new_levels: np.ndarray, findings: Findings
) -> int | None:
    """Count the positives in `local_rows` that were "high" and are not in `new_levels`.

    The count is logged or added to `findings`. Return it, or None if it is nonzero and describes
    fewer than `MIN_GROUP_SIZE` people.
    """
    is_case = local_rows.is_usable & local_rows.cohort.is_bad
    is_missed = is_case & (local_rows.level == "high") & (new_levels != "high")
    missed_count = int(is_missed.sum())
    is_disclosable = not missed_count or has_min_group_size(local_rows.cohort.person[is_missed])
    message = (
        f"of the {is_case.sum()} cases in these rows, the new version newly misses "
        f"{missed_count if is_disclosable else f'under {MIN_GROUP_SIZE}'}"
    )
    if missed_count > _MAX_SENSITIVITY_LOSS * is_case.sum():
        findings.add_finding(
            "sensitivity_loss",
            f"{message}. Its risks are lower, and its threshold is the same: check that this is "
            "still the risk at which you would act.",
        )
    else:
        log_message(f"{to_sentence_case(message)}.")
    return missed_count if is_disclosable else None


def _cross_validate_update(
    scorer: Scorer, test_cohort: Cohort, recalibration: Recalibration
) -> HeldOutPredictions:
    """Predict each fold of `test_cohort` with the calibration update selected on the others."""
    fold_ids = assign_evaluation_folds(test_cohort)
    outputs = recalibration.compute_outputs(CalibrationUpdate())
    for train_mask in (fold_ids != index for index in np.unique(fold_ids)):
        update = run_closed_test(
            test_cohort.select_rows(train_mask), recalibration.select_rows(train_mask).compute_risk
        ).update
        outputs[~train_mask] = recalibration.select_rows(~train_mask).compute_outputs(update)
    outputs = convert_outputs(scorer, test_cohort, outputs)
    return HeldOutPredictions(
        "cross-validation",
        test_cohort,
        outputs,
        test_cohort.compute_risk(outputs) >= scorer.threshold,
        scorer.threshold,
    )


def _build_updated_bundle(
    old_bundle: Bundle,
    recalibration: Recalibration,
    test_result: ClosedTestResult,
    test_cohort: Cohort,
) -> Bundle:
    manifest = deepcopy(old_bundle.manifest)
    update = test_result.update
    # These keys describe the old archive and are regenerated on serialization.
    untyped_manifest: Any = manifest
    for key in ("format", "requires", "arrays", "checksums"):
        untyped_manifest.pop(key, None)
    manifest["version"] += 1
    lineage_entry = (
        f"Version {manifest['version']} is version {old_bundle.manifest['version']} "
        f"({old_bundle.digest[:12]}), "
        f"checked on {len(test_cohort)} rows. {_UPDATE_DESCRIPTIONS[test_result.update_type]}: "
        f"{_format_update(update)}."
    )
    manifest["card"]["lineage"] = f"{manifest['card'].get('lineage', '')} {lineage_entry}".strip()
    if test_result.update_type == "none":
        return Bundle(manifest, old_bundle.arrays, old_bundle.files)
    serialized_model = recalibration.apply_update(
        SerializedModel(manifest["model"], dict(old_bundle.arrays)), update
    )
    manifest["model"] = serialized_model.description
    _rescale_log_odds(manifest, test_result)
    files = old_bundle.files | serialize_model_files(
        build_model_graph(serialized_model, test_cohort.fields), MODEL_FILES
    )
    scorer = Scorer(
        create_scorer(old_bundle).encoder,
        serialized_model.description,
        serialized_model.arrays,
        manifest["outcome"],
    )
    expected_outputs = scorer.predict_outputs(old_bundle.arrays["self_test.inputs"]).astype(
        np.float32
    )
    manifest["advice"]["radius"] = compute_prototype_radius(
        scorer, old_bundle.summaries.prototypes, test_cohort.x
    )
    return Bundle(
        manifest, serialized_model.arrays | {"self_test.outputs": expected_outputs}, files
    )


def _rescale_log_odds(manifest: Manifest, test_result: ClosedTestResult) -> None:
    """Scale every log-odds quantity in `manifest` by the calibration slope, in place."""
    slope = test_result.update.slope
    manifest["advice"]["margin"] = round(slope * manifest["advice"]["margin"], 3)
    if interval := manifest.get("interval"):
        interval["scale"] *= slope
        interval["floor"] = math.hypot(
            slope * interval["floor"], _Z_90 * test_result.standard_error
        )
    for column in manifest["familiar"]["columns"] if "familiar" in manifest else ():
        column["slopes"] = [slope * value for value in column["slopes"]]
        column["spread"] *= slope


def _format_update(update: CalibrationUpdate) -> str:
    return f"intercept {update.intercept:+.2f}, slope {update.slope:.2f}"


def _count_level_transitions(
    local_rows: LocalRows, new_levels: np.ndarray
) -> dict[str, int | None]:
    """Count the rows for each transition from `local_rows.level` to `new_levels`.

    A count that describes fewer than `MIN_GROUP_SIZE` people is None.
    """
    transitions = np.char.add(np.char.add(local_rows.level, " to "), new_levels)
    return {
        str(transition): int((transitions == transition).sum())
        if has_min_group_size(local_rows.cohort.person[transitions == transition])
        else None
        for transition in np.unique(transitions[local_rows.level != new_levels])
    }


def _format_level_transitions(transition_counts: dict[str, int | None]) -> str:
    return (
        ", ".join(
            f"{count or f'under {MIN_GROUP_SIZE}'} from {transition}"
            for transition, count in transition_counts.items()
        )
        or "none"
    )
