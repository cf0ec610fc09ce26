"""Build a published score: compile and validate the formula, then write the bundle and report."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from pocketcare.bundle import ModelCard, StoredOutcome, TrainingSummaries
from pocketcare.i18n import DEFAULT_LANGUAGE, Phrases
from pocketcare.inference import FormulaModel, Scorer
from pocketcare.inputs import RowEncoder

from ....bundling.assembly import assemble_bundle
from ....bundling.bundle_draft import (
    MARGINAL_ROW_COUNT,
    SELF_TEST_ROW_COUNT,
    BundleDraft,
    serialize_advice_rules,
    serialize_texts,
)
from ....bundling.clinical import build_clinical_sections
from ....bundling.writer import write_verified_bundle
from ....data.derived_columns import create_table_encoder
from ....device_models.serialized_model import SerializedModel
from ....evaluation.verdict import compute_verdict
from ....findings import Findings
from ....report.formula_report import render_score_report
from ....spec.schema import Spec
from ..summary import log_build_summary
from . import checks, declarations
from .branches import check_branches
from .compiler import compile_score
from .derived_answers import derive_score_answers

_BOUNDARY_ROW_COUNT = 200_000
_TEST_ROW_COUNT = 20_000


def build_score(spec: Spec, output_path: Path, with_report: bool) -> dict[str, Any]:
    rng = np.random.default_rng(spec.seed)
    findings = Findings()
    fields = declarations.build_declared_fields(spec)
    table_encoder = create_table_encoder(spec, fields, len(fields))
    score = derive_score_answers(spec.settings, table_encoder)
    outcome = declarations.build_declared_outcome(spec.outcome)
    encoder = RowEncoder(fields, sum(field.optional for field in fields))
    uniform_rows = declarations.sample_uniform_rows(fields, _TEST_ROW_COUNT, rng)
    description = compile_score(score, fields, uniform_rows, spec.formula_graph.predictor_sources)
    formula = FormulaModel(description, fields)
    scorer = Scorer(encoder, description, {}, outcome)
    example_risks = checks.check_examples(score, formula, encoder)
    boundary_rows = declarations.sample_boundary_rows(
        fields, formula.thresholds, _BOUNDARY_ROW_COUNT, rng
    )
    checks.check_risk_range(score, formula, encoder, boundary_rows)
    check_branches(score, formula, fields, boundary_rows)
    checks.check_declared_effects(formula, encoder, uniform_rows, findings)
    findings.add_finding(
        "not_tested_locally",
        "this score has not been tested on your patients. Run evaluate once you have their outcomes.",
    )
    reference_row = np.array([declarations.encode_reference_row(encoder, score.reference)], float)
    if missing_references := [field.name for field in fields if field.name not in score.reference]:
        findings.add_finding(
            "no_reference",
            f"score.reference lacks {', '.join(missing_references)}, so this score gives no reasons. Give "
            "the answers of the person whom reasons should compare with, such as a healthy adult.",
        )
    test_rows = rng.permutation(boundary_rows)[:_TEST_ROW_COUNT]
    draft = _create_score_draft(
        spec,
        SerializedModel(description, {}),
        scorer,
        outcome,
        reference_row,
        uniform_rows,
        test_rows,
    )
    card = _build_model_card(spec, scorer, reference_row[0], Phrases(draft.texts, DEFAULT_LANGUAGE))
    if missing_references:
        del card["reference"]
    verdict = compute_verdict(findings)
    metrics = dict.fromkeys(("auc", "sensitivity", "specificity"))
    bundle = assemble_bundle(
        spec,
        draft,
        card,
        metrics,
        uniform_rows,
        advice_margin=spec.advice.margin or 0.0,
        verdict=verdict,
        missing_references=missing_references,
    )
    with write_verified_bundle(output_path) as staging_area:
        file_stats = staging_area.stage_bundle(bundle, test_rows)
        if with_report:
            staging_area.stage_report(render_score_report(spec, bundle, example_risks, findings))
    log_build_summary(output_path, file_stats.bytes, with_report, verdict)
    return {
        **metrics,
        "threshold": scorer.threshold,
        "route": "The formula is shipped as it is written.",
        "teacher": {"examples": example_risks},
        **asdict(file_stats),
        "verdict": verdict["level"],
        "findings": [finding._asdict() for finding in findings],
        "warnings": findings.messages,
    }


def _build_model_card(
    spec: Spec, scorer: Scorer, reference_row: np.ndarray, phrases: Phrases
) -> ModelCard:
    outcome = spec.outcome
    source = spec.settings.source
    pairs = zip(scorer.fields, reference_row.tolist(), strict=True)
    default_label = outcome.when or f"{outcome.column} being {' or '.join(outcome.bad or ())}"
    return {
        "outcome": outcome.label or default_label,
        "intended_use": spec.report.intended_use,
        "data": spec.report.data or f"A published score, built with no data. {source}".strip(),
        "teacher": "score",
        "reference": "; ".join(phrases.answer(field, [value]) for field, value in pairs),
    }


def _create_score_draft(
    spec: Spec,
    serialized_model: SerializedModel,
    scorer: Scorer,
    outcome: StoredOutcome,
    reference_row: np.ndarray,
    uniform_rows: np.ndarray,
    test_rows: np.ndarray,
) -> BundleDraft:
    """Create a draft whose summaries and self-test come from synthetic rows.

    There are no prototypes, because nothing indicates which synthetic rows are realistic.
    """
    quartiles = np.quantile(uniform_rows, (0.25, 0.5, 0.75), axis=0, method="nearest").T.copy()
    quartiles[[bool(field.values) for field in scorer.fields]] = np.nan
    summaries = TrainingSummaries(
        uniform_rows[:0], reference_row, uniform_rows[:MARGINAL_ROW_COUNT], quartiles
    )
    self_test_inputs = test_rows[:SELF_TEST_ROW_COUNT]
    return BundleDraft(
        serialized_model=serialized_model,
        scorer=scorer,
        outcome=outcome,
        max_blanks=scorer.encoder.max_blanks,
        summaries=summaries,
        self_test={
            "self_test.inputs": self_test_inputs,
            "self_test.outputs": scorer.predict_outputs(self_test_inputs).astype(np.float32),
        },
        texts=serialize_texts(spec, scorer.fields),
        advice={
            "radius": 0.0,
            "max_changes": spec.advice.max_changes,
            "rules": serialize_advice_rules(spec, scorer.fields),
        },
        clinical=build_clinical_sections(
            spec, scorer.fields, declarations.build_source_fields(spec)
        ),
        cohort_sections={},
    )
