"""Assemble the report for a build from its sections."""

from ..evaluation.baselines import run_xgboost_baseline
from ..evaluation.held_out import predict_baselines
from ..findings import Findings
from . import device_section, explanation_sections, model_card, recourse_sections
from .calibration import build_calibration_section
from .context import BuildContext
from .performance import MODEL_LABEL, build_performance_section
from .renderer import render_report
from .rules import build_rules_section
from .summary_page import build_summary_page
from .teacher_sections import build_teacher_sections
from .threshold_section import build_threshold_section


def build_report(context: BuildContext, findings: Findings) -> tuple[str, str]:
    """Render the report for `context` and `findings`, and return it as (HTML, JSON) strings."""
    baseline_outputs = context.baseline_outputs | predict_baselines(
        run_xgboost_baseline, context.dataset, context.held_out
    )
    sections = [
        model_card.build_model_card(context),
        build_performance_section(
            context, {MODEL_LABEL: context.held_out.outputs} | baseline_outputs
        ),
        build_calibration_section(context),
        build_threshold_section(context),
        build_rules_section(context),
        device_section.build_device_section(context),
        explanation_sections.build_shapley_section(context),
        explanation_sections.build_counterfactual_section(context),
        *build_teacher_sections(context),
        recourse_sections.build_advice_section(context),
        recourse_sections.build_audit_section(context),
    ]
    summary_page = build_summary_page(context, context.bundle.manifest["verdict"])
    return render_report(context.model, summary_page, sections, findings)
