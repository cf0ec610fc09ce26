"""Build stage that evaluates the device model on held-out rows and selects its threshold."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ...bundling.bundle_draft import BundleDraft, create_bundle_draft
from ...data.cohort import Cohort
from ...data.subgroups import get_subgroups
from ...evaluation.build_results import Conversion
from ...evaluation.evaluate_held_out import (
    compare_with_baselines,
    evaluate_held_out,
    predict_held_out,
    predict_held_out_user_model,
)
from ...evaluation.held_out import HeldOutPredictions
from ...evaluation.model_evaluation import ModelEvaluation
from ...evaluation.subgroup_metrics import GroupScore, check_subgroups, compute_group_scores
from ...evaluation.validity_checks import check_error_limits, check_level_fraction
from ...findings import Findings
from .load_data import BuildInputs
from .train_teacher import TrainingResult


@dataclass(frozen=True)
class EvaluatedModel:
    """A converted model, its held-out metrics, and its bundle draft at the selected threshold."""

    conversion: Conversion
    evaluation: ModelEvaluation
    group_scores: list[GroupScore]
    baseline_outputs: dict[str, np.ndarray]
    draft: BundleDraft


def evaluate_model(
    build_inputs: BuildInputs,
    training_result: TrainingResult,
    conversion: Conversion,
    findings: Findings,
) -> EvaluatedModel:
    """Evaluate `conversion` overall, by subgroup and against baselines, adding to `findings`."""
    spec = build_inputs.spec
    dataset = training_result.dataset
    held_out = _predict_held_out_rows(build_inputs, training_result, conversion)
    evaluation = evaluate_held_out(
        held_out, None if build_inputs.user_model else dataset.teaching, findings
    )
    subgroups = get_subgroups(
        _get_subgroup_cohort(build_inputs, training_result, held_out), spec, build_inputs.users
    )
    group_scores = compute_group_scores(held_out, subgroups)
    for finding in (
        *check_error_limits(held_out, spec.outcome.error_rate_limits),
        *check_subgroups(held_out, subgroups, group_scores),
    ):
        findings.add_finding(*finding)
    baseline_outputs = compare_with_baselines(conversion, dataset, held_out, findings)
    draft = create_bundle_draft(
        spec, conversion.device, dataset, held_out.threshold, training_result.clinical_sections
    )
    _check_out_of_distribution(draft, held_out, findings)
    return EvaluatedModel(conversion, evaluation, group_scores, baseline_outputs, draft)


def _predict_held_out_rows(
    build_inputs: BuildInputs, training_result: TrainingResult, conversion: Conversion
) -> HeldOutPredictions:
    dataset = training_result.dataset
    predict = partial(conversion.device.compute_outputs, dataset.train.fields)
    if build_inputs.user_model:
        return predict_held_out_user_model(
            build_inputs.spec, dataset, predict, training_result.teacher.refit
        )
    return predict_held_out(
        build_inputs.spec, dataset, predict, training_result.out_of_fold_outputs
    )


def _get_subgroup_cohort(
    build_inputs: BuildInputs, training_result: TrainingResult, held_out: HeldOutPredictions
) -> Cohort:
    """Return the rows of `held_out`, including the fields that feature selection dropped."""
    if build_inputs.user_model:
        return held_out.rows
    return (
        build_inputs.dataset.test
        if training_result.out_of_fold_outputs is None
        else build_inputs.dataset.teaching
    )


def _check_out_of_distribution(
    draft: BundleDraft, held_out: HeldOutPredictions, findings: Findings
) -> None:
    is_unsure = draft.assessor.find_unsure_rows(held_out.rows.x)
    for finding in check_level_fraction("unsure", is_unsure, held_out.rows.person):
        findings.add_finding(*finding)
