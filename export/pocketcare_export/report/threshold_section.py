"""Build the report section on classification at the model's threshold and at alternatives."""

import numpy as np

from ..data.cohort import Cohort
from ..evaluation.confidence_intervals import Estimate, estimate_net_benefit
from ..evaluation.metrics import RATE_NAMES, estimate_rates, get_class_masks, has_min_class_sizes
from ..privacy import has_min_group_size, is_k_anonymous_split
from .content import SUPPRESSED, Section, Table
from .context import EvaluationContext

_RATE_LABELS = {
    "sensitivity": "Outcomes flagged (sensitivity)",
    "specificity": "Others not flagged (specificity)",
    "ppv": "Flags that are right (PPV)",
    "npv": "Non-flags that are right (NPV)",
}
_CANDIDATE_THRESHOLDS = 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9
_SUPPRESSED_RATE = "withheld"


def build_threshold_section(context: EvaluationContext) -> Section:
    disclosed_rates = context.evaluation.rates
    note = f'Brackets are 95% intervals. "{_SUPPRESSED_RATE}" would give away a count of under 10 people.'
    rows = [
        (_RATE_LABELS[name], _format_rate_estimate(disclosed_rates.get(name)))
        for name in RATE_NAMES
    ]
    tables = [
        _build_confusion_table(context),
        Table("", [], rows, note),
        _build_threshold_table(context),
    ]
    return Section("Who is flagged", "", tables)


def _format_rate_estimate(rate: Estimate | None) -> str:
    return "{:.0%} ({:.0%} to {:.0%})".format(*rate) if rate else _SUPPRESSED_RATE


def describe_flag_rates(context: EvaluationContext) -> str:
    """Format the sensitivity and false-positive rate of `context.evaluation` as a sentence.

    A rate that would disclose a count below `MIN_GROUP_SIZE` is suppressed.
    """
    test_cohort = context.held_out.rows
    is_high_risk = context.held_out.is_high
    scores = context.evaluation.scores
    specificity = scores["specificity"]
    flag_rates = scores["sensitivity"], None if specificity is None else 1 - specificity

    def format_flag_rate(rate: float | None, class_mask: np.ndarray) -> str:
        if rate is not None:
            return f"{100 * rate:.0f} in 100"
        return (
            f"all but {SUPPRESSED}"
            if has_min_group_size(test_cohort.person[class_mask & is_high_risk])
            else SUPPRESSED
        )

    cases_text, controls_text = map(
        format_flag_rate, flag_rates, get_class_masks(test_cohort), strict=True
    )
    return (
        f"In the test, it flagged {cases_text} of the people who had the outcome, and {controls_text} of "
        "those who did not."
    ) + (
        ' "Under 10" is a count of people, and may be a large share.' if None in flag_rates else ""
    )


def _build_confusion_table(context: EvaluationContext) -> Table:
    test_cohort = context.held_out.rows
    is_high_risk = context.held_out.is_high
    rows = []
    for name, class_mask in zip(
        ("had the outcome", "did not"), get_class_masks(test_cohort), strict=True
    ):
        cell_masks = [class_mask & is_high_risk, class_mask & ~is_high_risk]
        disclosable_flags = [
            has_min_group_size(test_cohort.person[cell_mask]) for cell_mask in cell_masks
        ]
        # Subtracting an exact count from the total would disclose the small count.
        is_exact = all(disclosable_flags) and has_min_class_sizes(test_cohort)
        large_count_label = "10 or more" if all(disclosable_flags) else "the rest"
        coarse_labels = [
            large_count_label if is_disclosable else SUPPRESSED
            for is_disclosable in disclosable_flags
        ]
        counts = [round(float(test_cohort.weights[cell_mask].sum())) for cell_mask in cell_masks]
        rows.append([name, *(counts if is_exact else coarse_labels)])
    title = f"At the threshold of {context.model.threshold:.1%}"
    note = describe_flag_rates(context)
    if test_cohort.sampling_weight is not None:
        note += " The counts are weighted, and scaled to the size of the sample."
    if not test_cohort.weights.all():
        note += " The counts are estimates: those followed to the horizon stand in for the others."
    return Table(title, ["test rows", "flagged as high risk", "not flagged"], rows, note)


def _build_threshold_table(context: EvaluationContext) -> Table:
    test_cohort = context.held_out.rows
    risk = context.held_out.risk
    model_threshold = context.model.threshold
    thresholds = [model_threshold]
    for threshold in _CANDIDATE_THRESHOLDS if has_min_class_sizes(test_cohort) else ():
        # Differencing two table rows discloses the people whose risk is between their thresholds.
        between_masks = (
            (risk >= threshold) != (risk >= other_threshold)
            for other_threshold in (0, 2, *thresholds)
        )
        if all(has_min_group_size(test_cohort.person[rows]) for rows in between_masks):
            thresholds.append(threshold)
    rows = [
        [
            f"{row_threshold:.1%} (this model's)",
            *_format_threshold_row(test_cohort, context.held_out.is_high, row_threshold),
        ]
        if row_threshold == model_threshold
        else [
            f"{row_threshold:.0%}",
            *_format_threshold_row(test_cohort, risk >= row_threshold, row_threshold),
        ]
        for row_threshold in sorted(thresholds)
    ]
    note = (
        "A threshold of 10% says that nine needless flags are worth one outcome found. Choose it by "
        "that and by how many people you can follow up, not by the best figure here."
    )
    header = ["Threshold", "Flagged", *_RATE_LABELS.values(), "Better than flagging all or none"]
    return Table("Choosing the threshold", header, rows, note)


def _format_threshold_row(
    test_cohort: Cohort, is_high_risk: np.ndarray, threshold: float
) -> list[str]:
    disclosed_rates = estimate_rates(test_cohort, is_high_risk)
    net_benefits = estimate_net_benefit(test_cohort, is_high_risk, threshold).values()
    benefit_label = "unclear"
    if all(net_benefit.low > 0 for net_benefit in net_benefits):
        benefit_label = "yes"
    elif any(net_benefit.high < 0 for net_benefit in net_benefits):
        benefit_label = "no"
    return [
        f"{test_cohort.compute_population_mean(is_high_risk):.0%}"
        if is_k_anonymous_split(test_cohort.person, is_high_risk)
        else _SUPPRESSED_RATE,
        *(
            f"{disclosed_rates[name].value:.0%}" if name in disclosed_rates else _SUPPRESSED_RATE
            for name in RATE_NAMES
        ),
        benefit_label,
    ]
