"""Assemble the external validation report for a bundle."""

from pocketcare import Model
from pocketcare.bundle import Bundle, StoredVerdict

from ..evaluation.confidence_intervals import Estimate
from ..evaluation.drift import Drift, format_drift
from ..evaluation.model_evaluation import ModelEvaluation
from ..evaluation.subgroup_metrics import GroupScore
from ..findings import Findings
from .calibration import build_calibration_section
from .content import SUPPRESSED, Section, Table
from .context import EvaluationContext
from .performance import MODEL_LABEL, build_performance_section
from .renderer import render_report
from .summary_page import build_summary_page, build_unvalidated_summary
from .threshold_section import build_threshold_section

_MAX_DRIFT_ROWS = 40


def build_validation_report(
    bundle: Bundle,
    verdict: StoredVerdict,
    evaluation: ModelEvaluation | None,
    group_scores: list[GroupScore],
    flag_scores: list[GroupScore],
    field_drifts: list[Drift],
    level_fractions: dict[str, float | None],
    metric_differences: dict[str, Estimate] | None,
    findings: Findings,
) -> tuple[str, str]:
    model = Model(bundle)
    sections = [
        Section(
            "Model card", "", [Table("", [], [pair for pair in model.card.items() if pair[1]])]
        ),
        _build_drift_section(field_drifts, level_fractions),
    ]
    if evaluation is None:
        return render_report(model, build_unvalidated_summary(model, verdict), sections, findings)
    context = EvaluationContext(bundle, evaluation, group_scores)
    sections += [
        build_performance_section(context, {MODEL_LABEL: evaluation.held_out.outputs}),
        build_calibration_section(context),
        build_threshold_section(context),
    ]
    if flag_scores:
        sections.append(_build_flag_group_section(flag_scores))
    if metric_differences:
        rows = [
            ("AUC (higher is better)", metric_differences["auc"]),
            ("Brier score (lower is better)", metric_differences["brier"]),
        ]
        note = "On the rows that both can score. An interval that holds 0 shows no difference."
        table = Table("This bundle's score, less the other's", [], rows, note)
        sections.append(Section("Against the other bundle", "", [table]))
    return render_report(model, build_summary_page(context, verdict), sections, findings)


def _build_flag_group_section(group_scores: list[GroupScore]) -> Section:
    rows = [
        (
            "Flagged" if score.label == "yes" else "Not flagged",
            score.rows,
            f"{score.mean_risk:.1%}",
            SUPPRESSED if score.observed is None else f"{score.observed:.1%}",
            score.observed_expected or SUPPRESSED,
        )
        for score in group_scores
    ]
    note = (
        "Care that works makes the flagged do better than the model expects. "
        "Those who were not flagged show whether the model itself is right."
    )
    header = ["", "rows", "expected", "observed", "observed over expected"]
    return Section("Flagged people and the rest", "", [Table("", header, rows, note)])


def _build_drift_section(
    field_drifts: list[Drift], level_fractions: dict[str, float | None]
) -> Section:
    level_rows = [
        (level, SUPPRESSED if fraction is None else f"{fraction:.0%}")
        for level, fraction in level_fractions.items()
    ]
    largest_drifts = sorted(field_drifts, key=lambda field_drift: -abs(field_drift.shift))[
        :_MAX_DRIFT_ROWS
    ]
    rows = [
        (
            field_drift.field,
            format_drift(field_drift),
            f"{field_drift.shift:+.2f}",
            "yes" if field_drift.is_notable else "",
        )
        for field_drift in largest_drifts
    ]
    note = (
        "Shifts are in standard deviations. One is notable if it is over 0.25, and beyond chance."
    )
    return Section(
        "Does it know people like these?",
        "",
        [
            Table("Levels", ["", "share of rows"], level_rows),
            Table("Drift in each answer", ["", "here", "shift", "notable"], rows, note),
        ],
    )
