"""Build stage that writes the bundle, the optional reference ONNX file and the report."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pocketcare.bundle import Bundle, StoredVerdict

from ...bundling.assembly import assemble_bundle
from ...bundling.bundle_draft import create_trained_model_card
from ...bundling.intervals import fit_interval_model
from ...bundling.writer import StagingArea
from ...evaluation.build_results import BuildResults, BundleFileStats
from ...evaluation.verdict import compute_verdict
from ...findings import Findings
from ...privacy import count_people
from ...recourse.prepare_recourse import Recourse
from ...report.build_report import build_report
from ...report.context import BuildContext
from ...utils.progress import log_message
from .evaluate_model import EvaluatedModel
from .load_data import BuildInputs
from .train_teacher import TrainingResult

_PARITY_ROW_COUNT = 5000


@dataclass(frozen=True)
class OutputOptions:
    """The optional outputs of a build. `outlines` holds the areas of the report's maps."""

    with_report: bool
    outlines: dict[str, Any]
    reference_onnx_path: Path | None


@dataclass(frozen=True)
class BuildOutputs:
    """The results stored in the bundle, and statistics of the written files.

    `optional_results` has the key "reference_onnx" if that file was requested.
    """

    results: BuildResults
    verdict: StoredVerdict
    file_stats: BundleFileStats
    optional_results: dict[str, Any]


def write_outputs(
    staging_area: StagingArea,
    output_options: OutputOptions,
    build_inputs: BuildInputs,
    training_result: TrainingResult,
    evaluated_model: EvaluatedModel,
    recourse: Recourse,
    findings: Findings,
) -> BuildOutputs:
    """Write the bundle and, if `output_options.with_report`, its report to `staging_area`.

    The reference ONNX file is written directly to `output_options.reference_onnx_path`, if set.
    """
    dataset = training_result.dataset
    row_counts = {name: len(cohort) for name, cohort in dataset.splits.items()}
    person_counts = {name: count_people(cohort.person) for name, cohort in dataset.splits.items()}
    results = BuildResults(
        row_counts,
        person_counts,
        evaluated_model.conversion,
        evaluated_model.evaluation,
        recourse.results,
    )
    verdict = compute_verdict(findings)
    bundle = _assemble_trained_bundle(
        build_inputs, training_result, evaluated_model, recourse, results.metrics, verdict
    )
    file_stats = staging_area.stage_bundle(bundle, dataset.test.x[:_PARITY_ROW_COUNT])
    optional_results = {}
    if build_inputs.user_model and output_options.reference_onnx_path:
        from ...teachers.user_model.reference import write_reference_onnx

        threshold = evaluated_model.evaluation.held_out.threshold
        optional_results["reference_onnx"] = write_reference_onnx(
            build_inputs.user_model,
            dataset.test,
            threshold,
            output_options.reference_onnx_path,
            findings,
        )
    if output_options.with_report:
        log_message("Writing the report.")
        context = BuildContext(
            bundle=bundle,
            evaluation=evaluated_model.evaluation,
            group_scores=evaluated_model.group_scores,
            spec=build_inputs.spec,
            dataset=dataset,
            results=results,
            file_stats=file_stats,
            teacher=training_result.teacher,
            outlines=output_options.outlines,
            baseline_outputs=evaluated_model.baseline_outputs,
        )
        staging_area.stage_report(build_report(context, findings))
    return BuildOutputs(results, verdict, file_stats, optional_results)


def _assemble_trained_bundle(
    build_inputs: BuildInputs,
    training_result: TrainingResult,
    evaluated_model: EvaluatedModel,
    recourse: Recourse,
    metrics: dict[str, Any],
    verdict: StoredVerdict,
) -> Bundle:
    dataset = training_result.dataset
    predict = partial(evaluated_model.conversion.device.compute_outputs, dataset.train.fields)
    # Refits on these rows cannot estimate the sampling variance of a user model.
    interval_model = (
        None if build_inputs.user_model else fit_interval_model(training_result.refits, predict)
    )
    return assemble_bundle(
        build_inputs.spec,
        evaluated_model.draft,
        create_trained_model_card(
            build_inputs.spec, training_result.teacher.name, dataset.teaching
        ),
        metrics,
        dataset.validation.x,
        advice_margin=recourse.margin,
        generators=recourse.generators,
        interval_model=interval_model,
        verdict=verdict,
    )
