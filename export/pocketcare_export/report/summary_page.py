"""Build the summary page for a clinical lead: verdict, natural frequencies and next steps."""

from typing import NamedTuple

import numpy as np

from pocketcare import Model
from pocketcare.bundle import StoredVerdict

from ..evaluation.metrics import RATE_NAMES, has_min_class_sizes
from ..evaluation.verdict import STOP_CODES, VERDICT_DESCRIPTIONS
from .context import EvaluationContext
from .threshold_section import describe_flag_rates

_METHOD_DESCRIPTIONS = {
    "cross-validation": "Each of {count} records was tested on a model that was made without that person.",
    "hold-out": "It was tested on {count} records that were set aside from the same table.",
    "test table": "It was tested on the {count} records of a separate table.",
    "evaluation": "It was tested on {count} records.",
    "all rows": "It was tested on {count} records, which it may have learned from.",
}
_MORE_DATA_STEP = "Gather more records, or ask fewer questions."
_REBUILD_STEP = "Build it again on records from the people whom it will serve."
_RECALIBRATE_STEP = (
    "Recalibrate it, or build it again, on records of the people whom it will serve."
)
_CHANGE_THRESHOLD_STEP = (
    "Choose another threshold from the table in the annex, or do without the model."
)
_FOLLOW_UP_STEP = "Find out what became of some of them."
_REVIEW_EFFECT_STEP = "Have a clinician look at that answer's chart in the annex."
# Finding code to (explanation, recommended action), written for a clinic manager.
_GUIDANCE_BY_CODE = {
    "leak": (
        "One of the questions nearly gives the outcome away, so the score is too good to be true.",
        "The annex names it. Remove it, unless it is surely known before the outcome.",
    ),
    "chance": (
        "The test does not show that it does better than guessing.",
        "Gather more records, or more telling answers.",
    ),
    "miscalibrated": (
        "It expects far more or fewer outcomes than really happened.",
        _RECALIBRATE_STEP,
    ),
    "overconfident": ("Its high risks are too high, and its low risks too low.", _RECALIBRATE_STEP),
    "net_harm": ("Acting on it is worse than treating everyone alike.", _CHANGE_THRESHOLD_STEP),
    "no_net_benefit": (
        "Acting on it was no better than treating everyone alike.",
        _CHANGE_THRESHOLD_STEP,
    ),
    "calibration_in_doubt": (
        "It may expect too many or too few outcomes.",
        "Test it on more people.",
    ),
    "slope_in_doubt": (
        "Its highest and lowest risks may be off.",
        "Do not quote them to patients.",
    ),
    "near_perfect": (
        "It is almost never wrong, so an answer may give the outcome away.",
        "Check that every question can be answered before the outcome.",
    ),
    "few_events": ("It learned from too few people for so many questions.", _MORE_DATA_STEP),
    "few_test_events": (
        "Too few people in the test had the rarer outcome.",
        "Test it on more people.",
    ),
    "may_be_in_sample": (
        "It may have been tested on people it learned from.",
        "Test it on a separate table.",
    ),
    "telling_blanks": (
        "A missing answer goes with the outcome.",
        "Check that answers will be missing for the same reasons in use.",
    ),
    "no_outcome_differs": ("Those whose outcome is unknown are unlike the rest.", _FOLLOW_UP_STEP),
    "lost_outcomes": (
        "One kind of outcome seems to go unrecorded, which distorts the test.",
        _FOLLOW_UP_STEP,
    ),
    "many_without_outcome": ("The outcome is unknown for many people.", _FOLLOW_UP_STEP),
    "not_tested_locally": (
        "It has not been tested on your patients.",
        "Record outcomes for some hundreds of them, and evaluate it.",
    ),
    "unit_change": (
        "Most answers to a question are unlike any that it knows.",
        "Check that question's unit, and who is being asked.",
    ),
    "drift": (
        "These people differ from those it learned from.",
        "Keep testing it on their outcomes.",
    ),
    "risk_drift": (
        "It flags a different share of people than it did when it was tested.",
        "Check how the answers are taken, and whether you can follow up so many.",
    ),
    "guided_care": (
        "The model changed these people's care, so they may have done better than it expected.",
        "Judge it by those who were not flagged, and do not lower its risks on this evidence alone.",
    ),
    "many_refused": ("It refuses many people's answers.", "Mend the form or the records."),
    "many_unsure": ("It is unsure of many people.", _REBUILD_STEP),
    "group_miscalibrated": (
        "In one site or group, its risks are far too high or too low.",
        "See which in the annex, and do not quote its risks there.",
    ),
    "group_backwards": (
        "In one site or group, it ranks people the wrong way round.",
        "See which in the annex, and do not use it there.",
    ),
    "error_limit_missed": (
        "It makes more mistakes than the limit that was set for it.",
        "Choose a threshold for these people from the table in the annex.",
    ),
    "contrary_data": (
        "In these records, an answer works against its stated effect.",
        _REVIEW_EFFECT_STEP,
    ),
    "contrary_model": (
        "In the model, an answer works against its stated effect.",
        _REVIEW_EFFECT_STEP,
    ),
}
_DEFAULT_GUIDANCE = (
    "There is a doubt about the records or the settings.",
    "Ask whoever built it to settle the warnings in the annex.",
)
_PILOT_STEP = (
    "Try it beside usual care, record what happens to those people, and test it again on them."
)


class SummaryPage(NamedTuple):
    verdict: str
    meaning: str
    summary: str
    hundred_people: list[str]
    next_steps: list[tuple[str, str]]


def build_summary_page(context: EvaluationContext, verdict: StoredVerdict) -> SummaryPage:
    held_out = context.held_out
    method_text = _METHOD_DESCRIPTIONS[held_out.method].format(count=len(held_out.rows))
    page = build_unvalidated_summary(context.model, verdict)
    return page._replace(
        summary=f"{page.summary} {method_text}", hundred_people=_format_natural_frequencies(context)
    )


def build_unvalidated_summary(model: Model, verdict: StoredVerdict) -> SummaryPage:
    """Build the summary page from `model` and `verdict` alone, without outcome data."""
    steps = list(
        dict.fromkeys(
            _GUIDANCE_BY_CODE.get(code, _DEFAULT_GUIDANCE) for code in verdict["findings"]
        )
    )
    if not STOP_CODES.intersection(verdict["findings"]):
        steps.append(("These tests do not show how it works in daily use.", _PILOT_STEP))
    summary = (
        f"It estimates the risk of {model.card['outcome']}, and flags a risk of "
        f"{100 * model.threshold:.3g} in 100 or more."
    )
    level = verdict["level"]
    return SummaryPage(level, VERDICT_DESCRIPTIONS[level], summary, [], steps)


def _format_natural_frequencies(context: EvaluationContext) -> list[str]:
    test_cohort = context.held_out.rows
    is_high = context.held_out.is_high
    evaluation = context.evaluation
    prevalence = test_cohort.prevalence
    lines = []
    if has_min_class_sizes(test_cohort):
        expected_text = _format_per_hundred(context.held_out.mean_risk)
        lines.append(
            f"{_format_per_hundred(prevalence)} have the outcome. The model expects {expected_text}."
        )
    censoring_notes = (
        []
        if test_cohort.weights.all()
        else ["Some were not followed for long enough, so these are estimates."]
    )
    if len(evaluation.rates) < len(RATE_NAMES):
        return [*lines, describe_flag_rates(context), *censoring_notes]
    true_positives, false_negatives, false_positives = (
        float(np.average(cell_mask, weights=test_cohort.weights))
        for cell_mask in (
            is_high & test_cohort.is_bad,
            ~is_high & test_cohort.is_bad,
            is_high & ~test_cohort.is_bad,
        )
    )
    return [
        *lines,
        f"{_format_per_hundred(true_positives)} are flagged, and have the outcome.",
        f"{_format_per_hundred(false_negatives)} are not flagged, and have it all the same.",
        f"{_format_per_hundred(false_positives)} are flagged, and do not have it.",
        f"{_format_per_hundred(1 - true_positives - false_negatives - false_positives)} are not "
        "flagged, and do not have it.",
        *censoring_notes,
    ]


def _format_per_hundred(fraction: float) -> str:
    return f"{100 * fraction:.0f}" if fraction >= 0.03 else f"{100 * fraction:.2g}"
