"""Build a bundle: load the spec and data, train the teacher, convert, evaluate and write."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from pocketcare.tabular import FilePath

from ...bundling import report_files
from ...bundling.writer import write_verified_bundle
from ...data.sources import Data
from ...distillation.conversion import convert_teacher
from ...errors import ExportError
from ...findings import Findings
from ...recourse.prepare_recourse import prepare_recourse
from ...report.areas import read_outlines
from ...spec.schema import Spec, read_spec
from ...teachers.design_support import check_design_support
from ...teachers.teacher import Teacher
from ...utils import parallel
from .evaluate_model import EvaluatedModel, evaluate_model
from .formula.build_score import build_score
from .load_data import load_data
from .summary import log_build_summary
from .train_teacher import train_teacher
from .write_outputs import BuildOutputs, OutputOptions, write_outputs


def build(
    spec_path: FilePath,
    data: Data | None,
    out_path: FilePath,
    teacher: object = None,
    test: Data | None = None,
    *,
    reference_onnx: FilePath | None = None,
    users: Data | None = None,
    report: bool = True,
    scheduler: str | None = None,
) -> dict[str, Any]:
    """Train, check and write a bundle and its report, and return its held-out metrics.

    `data` and `test` are paths or DataFrames. Without `test`, the metrics come from `data`, by
    cross-validation unless it is large. For a published score, `data` is None.

    `teacher` is a fitted model, a torch module, a function or an ONNX file. `reference_onnx` is a
    path at which to also write a scikit-learn teacher as converted by skl2onnx. For an event log,
    `users` is a table of users whose other columns define subgroups. `scheduler` is the address of
    a Dask cluster.
    """
    spec = read_spec(spec_path)
    output_path = Path(out_path)
    _validate_build_arguments(
        teacher, [spec_path, data, test, teacher, users], output_path, reference_onnx
    )
    if spec.teacher == "score":
        if any(argument is not None for argument in (data, teacher, test, users)):
            raise ExportError(
                "a score is built from its spec alone. Give no data or model, and then test the "
                "bundle on your table with evaluate"
            )
        return build_score(spec, output_path, report)
    if data is None:
        raise ExportError('give the data to learn from: only teacher = "score" needs none')
    check_design_support(spec, teacher)
    findings = Findings()
    options = OutputOptions(
        with_report=report,
        outlines=_read_report_outlines(spec, Path(spec_path).parent),
        reference_onnx_path=Path(reference_onnx) if reference_onnx else None,
    )
    user_model = None
    if teacher is not None:
        from ...teachers.user_model.selection import wrap_user_model  # imports scikit-learn

        user_model = wrap_user_model(teacher, spec, data)
    with (
        parallel.use_scheduler(scheduler),
        write_verified_bundle(output_path) as staging_area,
    ):
        inputs = load_data(spec, data, test, users, user_model, findings)
        training = train_teacher(inputs, findings)
        conversion = convert_teacher(inputs.spec, training.teacher, training.dataset)
        model = evaluate_model(inputs, training, conversion, findings)
        recourse = prepare_recourse(
            inputs.spec,
            model.draft,
            training.teacher,
            training.refits,
            training.dataset,
            inputs.test_subgroups,
            findings,
        )
        outputs = write_outputs(staging_area, options, inputs, training, model, recourse, findings)
    log_build_summary(output_path, outputs.file_stats.bytes, report, outputs.verdict)
    return _make_build_result(training.teacher, model, outputs, findings)


def _validate_build_arguments(
    teacher: object, input_sources: list[Any], output_path: Path, reference_onnx: FilePath | None
) -> None:
    if reference_onnx and not hasattr(teacher, "get_params"):
        raise ExportError("a reference ONNX file needs a scikit-learn teacher of your own")
    used_paths = {
        Path(source).resolve() for source in input_sources if isinstance(source, str | Path)
    }
    for path in filter(
        None, (output_path, *report_files.get_report_paths(output_path), reference_onnx)
    ):
        if Path(path).resolve() in used_paths:
            raise ExportError(f"writing {path} would overwrite another file of this build")
        used_paths.add(Path(path).resolve())


def _read_report_outlines(spec: Spec, spec_directory: Path) -> dict[str, Any]:
    if not spec.report.geojson:
        return {}
    return read_outlines(spec_directory / spec.report.geojson, spec.report.geojson_name)


def _make_build_result(
    teacher: Teacher,
    evaluated_model: EvaluatedModel,
    build_outputs: BuildOutputs,
    findings: Findings,
) -> dict[str, Any]:
    """Merge `evaluated_model`, `build_outputs` and `findings` into the dict `build` returns.

    docs/api.md lists its keys.
    """
    build_result = {
        "threshold": evaluated_model.evaluation.held_out.threshold,
        "route": evaluated_model.conversion.route_description,
        "teacher": teacher.details,
    }
    recourse = build_outputs.results.recourse
    if recourse.training is not None:
        build_result |= {"generator": recourse.training, "audit": recourse.audit}
    return build_result | {
        **build_outputs.results.metrics,
        **asdict(build_outputs.file_stats),
        "by": [score.to_json() for score in evaluated_model.group_scores],
        **build_outputs.optional_results,
        "verdict": build_outputs.verdict["level"],
        "findings": [finding._asdict() for finding in findings],
        "warnings": findings.messages,
    }
