"""Turn the states that a search found into options, rescoring each as `predict` does."""

from __future__ import annotations

import math

from ..i18n.phrases import Phrases
from ..triage.assessor import Assessor
from .results import Option

_RISK_TOLERANCE = 1e-6


def build_option(
    assessor: Assessor,
    unimputed_row: list[float],
    risk: float,
    new_values: dict[int, float],
    margin: float,
    phrases: Phrases,
    prototype_index: int | None,
    is_optimal: bool,
) -> tuple[Option, bool] | None:
    """Describe setting `new_values`, by column, in `unimputed_row`, whose risk is `risk`.

    Return the option and whether it has the desired outcome, or None if it does not lower the risk.
    """
    scorer = assessor.scorer
    if (changed_rows := assessor.encoder.apply_changes(unimputed_row, new_values)) is None:
        return None
    outputs, (new_risk,) = scorer.kernel.predict_rows(changed_rows[0][: assessor.predictor_count])
    is_high = new_risk >= scorer.threshold
    if new_risk >= risk - (_RISK_TOLERANCE if is_high else 0):
        return None
    changes = {}
    change_texts = []
    cost = 0.0
    for column, new_value in new_values.items():
        field = assessor.encoder.inputs[column]
        old_value = unimputed_row[column]
        changes[field.name] = field.decode_value(new_value)
        change_texts.append(phrases.change(field, old_value, new_value))
        is_category = field.type == "category"
        cost += field.cost * (1 if is_category else abs(new_value - old_value) / field.span)
    text = phrases.option(change_texts, risk, new_risk)
    if is_high:
        text += "\n" + phrases.say("first_step")
    is_desired = scorer.head.is_desired_outcome(outputs)
    robust_risk = 1 / (1 + math.exp(min(margin - scorer.head.threshold_log_odds, 700)))
    is_robust = is_desired and new_risk <= robust_risk
    option = Option(
        changes, new_risk, is_robust, cost, text, prototype_index, is_robust and is_optimal
    )
    return option, is_desired
