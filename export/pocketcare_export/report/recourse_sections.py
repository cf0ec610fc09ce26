"""Build the report sections on advice validity, synthetic examples and the recourse audit."""

from datetime import date, timedelta
from typing import Any

import numpy as np

from pocketcare.counterfactuals import Advice
from pocketcare.plans import Plans

from .content import SUPPRESSED, Bars, Chart, Section, Table, format_percent
from .context import BuildContext

_METHOD_LABELS = {"gan": "generator", "rgd": "gradient descent", "plans": "plans"}
_STATUS_MESSAGES = {
    "refer": "A danger sign applies.",
    "unsure": "The model is unsure.",
    "not_needed": "No advice is needed.",
    "none": "No permitted change was found to help.",
}
_EXAMPLE_COUNT = 3


def build_advice_section(context: BuildContext) -> Section:
    rates = context.results.recourse.rates
    if not rates:
        return Section("Advice", "", [])
    rows = [
        ("Margin below the threshold, in log-odds", f"{rates['margin']:g}"),
        (
            "People at high risk who can reach it",
            _format_rate(rates["reach_margin"], rates["high_risk_people"]),
        ),
        (
            "Robust advice that holds on the teacher",
            _format_rate(rates["holds_on_teacher"], rates["robust_options"]),
        ),
        (
            "Robust advice that holds after refitting",
            _format_rate(rates["holds_after_refit"], rates["robust_options"], rates["refits"]),
        ),
    ]
    examples = (
        _build_plan_examples(context)
        if context.model.takes_events
        else _build_advice_examples(context)
    )
    items = [
        Table("On the test rows", [], rows),
        *_build_plan_tables(context),
        Table(
            "Worked examples, for made-up people",
            [],
            [[f"{description}.\n{advice_text}"] for description, advice_text in examples],
        ),
    ]
    return Section(
        "Advice",
        context.model.phrases().say("plan_caveat" if context.model.takes_events else "caveat"),
        items,
    )


def _build_plan_tables(context: BuildContext) -> list[Table]:
    plan_metrics = context.results.recourse.rates or {}
    if "promise" not in plan_metrics:
        return []
    phrases = context.model.phrases()
    actions = context.bundle.manifest["activity"]["actions"]
    cooccurrence_rows = [
        [
            phrases.action(kind),
            ", ".join(f"{name}: {count}" for name, count in action["brings"].items()),
        ]
        for kind, action in actions.items()
    ]
    metric_rows = [
        (
            "Cut the risk by a fifth, against doing nothing",
            format_percent(plan_metrics["cut_by_a_fifth"]),
        ),
        ("Mean share of the risk that they remove", format_percent(plan_metrics["mean_cut"])),
        ("Truly within reach", format_percent(plan_metrics["within_reach"])),
    ]
    return [
        Table(
            "What a day with an action counts as",
            ["action", "at least"],
            cooccurrence_rows,
            "The lower quartile of such days in the log. A learner is asked only for the action.",
        ),
        Table(
            f"First plans for {plan_metrics['cases'] or SUPPRESSED} test rows at risk",
            [],
            metric_rows,
            "Within reach means that 10 of the 100 most similar learners who stayed did as much.",
        ),
        _build_plan_calibration_table(
            plan_metrics["promise"], context.dataset.fold_ids is not None
        ),
    ]


def _build_plan_calibration_table(
    calibration_metrics: dict[str, Any] | None, is_in_sample: bool
) -> Table:
    title = "Test learners who happened to do at least what their plan asked"
    if calibration_metrics is None:
        return Table(title, [], [("Too few to test the promise", SUPPRESSED)])
    low, high = map(format_percent, calibration_metrics["interval"])
    rows = [
        ("Cases", f"{calibration_metrics['cases']}, of {calibration_metrics['people']} learners"),
        ("Risk that their plans promised", format_percent(calibration_metrics["promised"])),
        (
            "Stopped, with its 95% interval",
            f"{format_percent(calibration_metrics['stopped'])} ({low} to {high})",
        ),
    ]
    note = (
        "This is not a trial. Nobody was shown a plan: these learners chose to be active, on any "
        "days, and many did more than was asked. It does not show that a plan keeps anyone."
    )
    if is_in_sample:
        note += " The log is small, so the model was fitted on these learners too."
    return Table(title, [], rows, note)


def _format_rate(rate: float | None, person_count: int, refit_count: int = 0) -> str:
    """Format `rate` with its counts, out of `person_count` * max(`refit_count`, 1) trials."""
    if rate is None:
        return format_percent(rate)
    trial_count = person_count * max(refit_count, 1)
    refit_text = f": {person_count} people on each of {refit_count} refits" if refit_count else ""
    return f"{format_percent(rate)} ({round(rate * trial_count)} of {trial_count}{refit_text})"


def _format_advice(advice: Advice | Plans) -> str:
    caveat = " (Not robust.)" if advice.status == "found" else ""
    options = [option.text + ("" if option.robust else caveat) for option in advice.options]
    return "\n".join(f"\u2022 {text}" for text in options) or _STATUS_MESSAGES[advice.status]


def _build_advice_examples(context: BuildContext) -> list[tuple[str, str]]:
    model = context.model
    prototypes = model.prototypes
    phrases = model.phrases()
    high_risk_indexes = np.flatnonzero(
        model.predict_many(prototypes, errors="collect").level == "high"
    )[:_EXAMPLE_COUNT]

    def describe_prototype(prototype_index: int) -> str:
        values = zip(
            context.scorer.encoder.inputs,
            context.bundle.summaries.prototypes[prototype_index].tolist(),
            context.scorer.encoder.field_indexes,
            strict=True,
        )
        descriptions = [
            f"{phrases.label(field)} {phrases.value(field, value)}"
            for field, value, field_index in values
            if not np.isnan(value) and not model.predictors[field_index].axes
        ]
        return ", ".join(descriptions[:14]) + (", ..." if len(descriptions) > 14 else "")

    return [
        (describe_prototype(index), _format_advice(model.advise(prototypes[index], k=2)))
        for index in high_risk_indexes
    ]


def _build_plan_examples(context: BuildContext) -> list[tuple[str, str]]:
    today = date(2025, 3, 1)
    event_kind = next(iter(context.model.actions))
    day_offsets_by_example = {
        "One use, yesterday": [1],
        "Every other day for a month, then idle for ten days": range(10, 40, 2),
        "Every day for two months": range(60),
    }
    return [
        (
            name,
            _format_advice(
                context.model.plan(
                    [
                        {"time": today - timedelta(days_ago), "kind": event_kind}
                        for days_ago in day_offsets
                    ],
                    today,
                    k=2,
                )
            ),
        )
        for name, day_offsets in day_offsets_by_example.items()
    ]


def build_audit_section(context: BuildContext) -> Section:
    audit = context.results.recourse.audit
    if not audit:
        return Section("Recourse audit", "", [])
    methods = {_METHOD_LABELS[name]: method for name, method in audit["methods"].items()}
    header = ["", "successful", "mean cost of success", "total cost of denial"]
    rows = [
        [
            name,
            *_format_summary_cells(method),
            format_percent(method["discriminator_accuracy"]),
            f"{method['seconds'] * 1000:.3g} ms",
        ]
        for name, method in methods.items()
    ]
    note = (
        "Success is judged by the teacher. A cost is the squared length of the move, in "
        "standard deviations."
    )
    outcome_rows = [
        [name, outcome_group, cost["mean"]]
        for name, method in methods.items()
        for outcome_group, cost in method["cost_by_outcome"].items()
    ]
    subgroup_rows = [
        [f"{name}, {group}", *_format_summary_cells(summary)]
        for name, method in methods.items()
        for group, summary in method["by_subgroup"].items()
    ]
    charts: list[Chart] = [
        Bars(f"Cost of {name}: {outcome_group}", "share of rows", cost["histogram"])
        for name, method in methods.items()
        for outcome_group, cost in method["cost_by_outcome"].items()
        if name == _METHOD_LABELS["gan"] or outcome_group == "succeeded"
    ]
    items = [
        Table("Methods", [*header, "told from real rows", "time a person"], rows, note),
        Table("Cost by predicted and true outcome", ["method", "rows", "mean cost"], outcome_rows),
        Table("By subgroup", header, subgroup_rows),
        *charts,
    ]
    intro = (
        f"{format_percent(audit['share_denied'])} of test rows need recourse. The audit uses "
        f"{audit['rows']} of them."
    )
    return Section("Recourse audit", intro, items)


def _format_summary_cells(audit_summary: dict[str, Any]) -> list[object]:
    costs = (audit_summary[key] for key in ("mean_cost_of_success", "cumulative_cost_of_denial"))
    return [
        format_percent(audit_summary["successful"]),
        *(SUPPRESSED if cost is None else cost for cost in costs),
    ]
