"""Build the report section that compares test performance with the baselines."""

from functools import singledispatch
from typing import NamedTuple

import numpy as np

from ..data.cohort import Cohort, SurvivalCohort
from ..evaluation.confidence_intervals import estimate_ranking_metrics
from ..evaluation.metrics import has_min_class_sizes
from ..privacy import MIN_GROUP_SIZE, assign_anonymous_bins, count_people
from ..survival.metrics import compute_brier_scores
from .calibration import sum_weights_by_bin
from .content import SUPPRESSED, Item, Lines, Section, Table, format_percent
from .context import EvaluationContext

MODEL_LABEL = "this model"
_CURVE_POINT_COUNT = 30
_HELD_OUT_DESCRIPTION = (
    "These figures come from the test rows, which played no part in any choice that export made."
)
_METHOD_DESCRIPTIONS = {
    "cross-validation": (
        "These figures come from cross-validation. Every row is a test row: it was predicted by a "
        "model that was chosen, fitted and given its threshold without it. The shipped model then "
        "learned from all rows, so it is likely to be slightly better."
    ),
    "hold-out": _HELD_OUT_DESCRIPTION,
    "test table": _HELD_OUT_DESCRIPTION,
    "evaluation": "These figures come from the table that was given, which must be new to the model.",
    "all rows": "These figures come from every row, and your model may have been fitted on them.",
}


def build_performance_section(
    context: EvaluationContext, outputs_by_model: dict[str, np.ndarray]
) -> Section:
    test_cohort = context.held_out.rows
    risks_by_model = {
        name: test_cohort.compute_risk(model_outputs).clip(0, 1)
        for name, model_outputs in outputs_by_model.items()
    }
    scores = {
        name: estimate_ranking_metrics(test_cohort, risk) for name, risk in risks_by_model.items()
    }
    is_disclosable = has_min_class_sizes(test_cohort)
    if not is_disclosable:
        for estimates in scores.values():
            del estimates["PR-AUC"]
    survival_content = _build_time_dependent_content(test_cohort, context, outputs_by_model)
    header = ["", *scores[MODEL_LABEL], *survival_content.scores]
    rows = [
        [
            name,
            *estimates.values(),
            *(survival_scores[name] for survival_scores in survival_content.scores.values()),
        ]
        for name, estimates in scores.items()
    ]
    note = "AUC is 0.5 by chance and 1 at best. A lower Brier score is better. Brackets are 95% intervals."
    items: list[Item] = [
        Table("Scores", header, rows, note + survival_content.note),
    ]
    intro = _METHOD_DESCRIPTIONS[context.held_out.method]
    if is_disclosable:
        items += [
            *_build_roc_and_pr_curves(test_cohort, risks_by_model),
            _build_decision_curve(test_cohort, risks_by_model, context.model.threshold),
            *survival_content.charts,
        ]
    else:
        intro += " No curve is drawn, since under 10 test people have the rarer outcome."
    items.append(_build_subgroup_table(context))
    return Section("How well it predicts", intro, items)


class _SurvivalContent(NamedTuple):
    """Additional content for a survival outcome: metric columns by model, a note and charts."""

    scores: dict[str, dict[str, float]]
    note: str
    charts: list[Lines]


@singledispatch
def _build_time_dependent_content(
    test_cohort: Cohort, context: EvaluationContext, outputs_by_model: dict[str, np.ndarray]
) -> _SurvivalContent:
    return _SurvivalContent({}, "", [])


@_build_time_dependent_content.register
def _build_survival_content(
    test_cohort: SurvivalCohort, context: EvaluationContext, outputs_by_model: dict[str, np.ndarray]
) -> _SurvivalContent:
    c_indexes = {
        name: test_cohort.compute_discrimination(test_cohort.compute_risk(curves).clip(0, 1))
        for name, curves in outputs_by_model.items()
    }
    note = f" All but the C-index are at the horizon, {test_cohort.horizon:g}, and weighted for censoring."
    return _SurvivalContent(
        {"C-index": c_indexes},
        note,
        [
            _build_observed_curve_chart(test_cohort, context),
            _build_brier_chart(test_cohort, outputs_by_model),
        ],
    )


def _build_roc_and_pr_curves(
    test_cohort: Cohort, risks_by_model: dict[str, np.ndarray]
) -> list[Lines]:
    roc_series = {}
    pr_series = {}
    for name, risk in risks_by_model.items():
        true_positives, false_positives = sum_weights_by_bin(test_cohort, risk, _CURVE_POINT_COUNT)[
            :, ::-1
        ].cumsum(1)
        if len(true_positives):
            roc_series[name] = (
                [0, *(false_positives / false_positives[-1])],
                [0, *(true_positives / true_positives[-1])],
            )
            pr_series[name] = (
                list(true_positives / true_positives[-1]),
                list(true_positives / (true_positives + false_positives)),
            )
    prevalence = test_cohort.prevalence
    sensitivity_label = "share of outcomes flagged (sensitivity)"
    return [
        Lines(
            "ROC curve",
            "share of the others flagged",
            sensitivity_label,
            roc_series,
            {"chance": ([0, 1], [0, 1])},
        ),
        Lines(
            "Precision and recall",
            sensitivity_label,
            "share of flags that are right",
            pr_series,
            {"chance": ([0, 1], [prevalence] * 2)},
        ),
    ]


def _build_decision_curve(
    test_cohort: Cohort, risks_by_model: dict[str, np.ndarray], model_threshold: float
) -> Lines:
    thresholds = np.linspace(0, min(0.95, max(0.5, 1.5 * model_threshold)), 25)
    utilities = (
        (test_cohort.is_bad - ~test_cohort.is_bad * (thresholds / (1 - thresholds))[:, None])
        * test_cohort.weights
        / test_cohort.weights.sum()
    )
    series = {}
    for name, risk in risks_by_model.items():
        is_flagged = risk >= thresholds[:, None]
        is_plotted = np.array(
            [
                count_people(test_cohort.person[row_mask]) >= MIN_GROUP_SIZE
                for row_mask in is_flagged
            ]
        )
        series[name] = (
            list(thresholds[is_plotted]),
            list((utilities * is_flagged).sum(1)[is_plotted]),
        )
    treat_all_benefit = utilities.sum(1)
    is_plotted = treat_all_benefit > -0.1 * treat_all_benefit[0]
    reference_lines = {
        "flag everyone": (list(thresholds[is_plotted]), list(treat_all_benefit[is_plotted])),
        "flag nobody": ([0, thresholds[-1]], [0, 0]),
    }
    note = (
        "Acting on the model is worthwhile at thresholds where its curve is above both grey lines."
    )
    return Lines("Decision curve", "threshold", "net benefit", series, reference_lines, note)


def _build_observed_curve_chart(test_cohort: SurvivalCohort, context: EvaluationContext) -> Lines:
    group_indexes = assign_anonymous_bins(context.held_out.risk, test_cohort.person, 3)
    times = np.array(test_cohort.times)
    names = {
        3: ("lowest third", "middle third", "highest third"),
        2: ("lower half", "higher half"),
        1: ("everyone",),
    }
    series = {}
    for group_index, name in enumerate(names.get(group_indexes.max() + 1, ())):
        subgroup = test_cohort.select_rows(group_indexes == group_index)
        plotted_times = times[
            [
                count_people(subgroup.person[subgroup.find_rows_at_risk(time)]) >= MIN_GROUP_SIZE
                for time in times
            ]
        ]
        series[name] = (
            [test_cohort.origin, *plotted_times],
            [1, *(1 - subgroup.follow_up.estimate_incidence(plotted_times))],
        )
    note = (
        "Aalen-Johansen estimates: a competing event counts as never having the event."
        if test_cohort.is_competing.any()
        else ""
    )
    return Lines(
        "Observed curves, by predicted risk", "time", "share with no event yet", series, note=note
    )


def _build_brier_chart(
    test_cohort: SurvivalCohort, outputs_by_model: dict[str, np.ndarray]
) -> Lines:
    times = np.array(test_cohort.times)
    is_plotted = np.array(
        [
            count_people(test_cohort.person[test_cohort.find_rows_at_risk(time)]) >= MIN_GROUP_SIZE
            for time in times
        ]
    )
    series = {
        name: (
            list(times[is_plotted]),
            list(
                compute_brier_scores(
                    test_cohort.follow_up, times[is_plotted], curves[:, is_plotted]
                )
            ),
        )
        for name, curves in outputs_by_model.items()
    }
    return Lines("Brier score over time", "time", "Brier score (lower is better)", series)


def _build_subgroup_table(context: EvaluationContext) -> Table:
    rows = [
        [
            f"{group.column} = {group.label}",
            group.rows,
            format_percent(group.mean_risk),
            SUPPRESSED if group.observed is None else format_percent(group.observed),
            group.auc or SUPPRESSED,
            group.observed_expected or SUPPRESSED,
            group.format_sensitivity() or SUPPRESSED,
        ]
        for group in context.group_scores
    ]
    note = (
        f'Tiny groups are left out. "{SUPPRESSED}" marks too few with, or without, the outcome, '
        "here or in a group that this one would give away."
    )
    if isinstance(cohort := context.held_out.rows, SurvivalCohort) and cohort.entry is not None:
        note += " It also marks a group that entered too late to show its risk."
    header = [
        "",
        "test rows",
        "mean risk",
        "observed",
        "AUC",
        "observed over expected",
        "sensitivity",
    ]
    return Table("Subgroups", header, rows, note)
