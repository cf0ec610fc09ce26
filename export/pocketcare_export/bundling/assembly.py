"""Assemble a bundle from the outputs of the build stages."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from pocketcare.bundle import (
    MODEL_FILES,
    Arrays,
    Bundle,
    Manifest,
    ModelCard,
    StoredVerdict,
    get_generator_filenames,
)

from ..codegen.lowering import build_model_graph
from ..codegen.onnx_file import serialize_onnx
from ..codegen.tflite_file import serialize_tflite
from ..device_models.graph import Graph
from ..spec.outcome import FOLLOW_UP_KEYS
from ..spec.schema import Spec
from .bundle_draft import BundleDraft
from .intervals import IntervalModel
from .shapley_budget import select_shapley_budget


class SerializedGenerator(NamedTuple):
    """A serialized counterfactual generator. `description` is the manifest section `name`."""

    name: str
    description: dict[str, Any]
    arrays: Arrays
    graph: Graph


def assemble_bundle(
    spec: Spec,
    draft: BundleDraft,
    model_card: ModelCard,
    metrics: dict[str, Any],
    shapley_rows: np.ndarray,
    *,
    advice_margin: float = 0.0,
    generators: Sequence[SerializedGenerator] = (),
    interval_model: IntervalModel | None = None,
    verdict: StoredVerdict | None = None,
    missing_references: Sequence[str] = (),
) -> Bundle:
    """Build the manifest, arrays, and ONNX and TFLite files for the model in `draft`.

    The Shapley budget is selected on the encoded `shapley_rows`. `missing_references` names the
    fields of a published score that have no reference value.
    """
    fields = draft.scorer.fields
    serialized_model = draft.serialized_model
    summaries = draft.summaries
    # Optional manifest sections.
    cohort_sections: Any = draft.cohort_sections
    recourse_sections: Any = {generator.name: generator.description for generator in generators}
    # Key order affects the bundle's digest. `verdict` follows `metrics` for a formula, and is the
    # last key for other models.
    is_formula = serialized_model.form == "formula"
    formula_verdict: Any = {"verdict": verdict} if verdict and is_formula else {}
    manifest: Manifest = {
        "name": spec.name,
        "version": spec.version,
        "card": model_card,
        "fields": [field.to_json() for field in fields],
        "max_blanks": draft.max_blanks,
        "outcome": draft.outcome,
        "model": serialized_model.description,
        "advice": {"margin": advice_margin, **draft.advice},
        "texts": draft.texts,
        "metrics": metrics,
        **formula_verdict,
        "records": _build_records_section(spec),
        **draft.clinical,
        **cohort_sections,
        **select_shapley_budget(draft.scorer, summaries.background, shapley_rows),
        **recourse_sections,
    }
    arrays = serialized_model.arrays | draft.self_test | summaries._asdict()
    if interval_model:
        manifest["interval"] = interval_model.description
        arrays["interval"] = interval_model.table
    if spec.join:
        manifest["join"] = cast(Any, spec.join.model_dump(exclude_none=True))
    if missing_references:
        manifest["no_reference"] = list(missing_references)
    if verdict and not is_formula:
        manifest["verdict"] = verdict
    files = serialize_model_files(build_model_graph(serialized_model, fields), MODEL_FILES)
    for generator in generators:
        arrays |= generator.arrays
        files |= serialize_model_files(generator.graph, get_generator_filenames(generator.name))
    return Bundle(manifest, arrays, files)


def serialize_model_files(graph: Graph, file_names: dict[str, str]) -> dict[str, bytes]:
    """Serialize `graph` as ONNX and TFLite, keyed by the names in `file_names`."""
    return {
        file_names["onnx"]: serialize_onnx(graph),
        file_names["tflite"]: serialize_tflite(graph),
    }


def _build_records_section(spec: Spec) -> dict[str, Any]:
    outcome_keys = {
        "column",
        "bad",
        "when",
        "missing",
        "time",
        "event",
        "missing_time",
        *FOLLOW_UP_KEYS,
        "range",
    }
    if spec.outcome.when:
        outcome_keys.add("values")
    if spec.outcome.end:
        outcome_keys.add("time_unit")
    records: dict[str, Any] = {
        "outcome": spec.outcome.model_dump(include=outcome_keys, exclude_none=True),
        "limits": spec.outcome.error_rate_limits,
        "known_beforehand": spec.leakage_exempt_columns,
    }
    design = {
        "group": spec.group,
        "person": spec.person,
        "weight": spec.weight,
        "entry": spec.outcome.entry,
    }
    if design_columns := {key: name for key, name in design.items() if name}:
        records["design"] = design_columns
    if spec.outcome.follow_up_days:
        records["follow_up_days"] = spec.outcome.follow_up_days
    if spec.outcome.when:
        records["is_measured"] = spec.outcome.is_numeric
    if spec.events:
        records["events"] = spec.events.model_dump(exclude_none=True)
    return records
