"""Format a plan as localized text."""

from __future__ import annotations

from datetime import date

from ..events.timestamps import to_date
from ..i18n.phrases import Phrases, to_sentence_case

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

# The kinds requested on each day of a plan.
KindsByDay = list[list[str]]


def format_day(phrases: Phrases, day: date, plan_days: int) -> str:
    weekday = phrases.say(_WEEKDAYS[day.weekday()])
    if plan_days <= len(_WEEKDAYS):
        return weekday
    return phrases.say("dated", weekday=weekday, number=str(day.day))


def describe_plan(
    phrases: Phrases,
    kinds_by_day: KindsByDay,
    as_of: int,
    current_risk: float,
    inactive_risk: float,
    plan_risk: float,
    is_high_risk: bool,
) -> str:
    """Describe the steps in `kinds_by_day`, which start on the day after `as_of`.

    Compare `plan_risk` with `inactive_risk`, and state `current_risk`. If `is_high_risk`, add the
    "plan_first_step" phrase.
    """
    days_by_kind: dict[str, list[int]] = {}
    for day_number, kinds in enumerate(kinds_by_day, 1):
        for kind in kinds:
            days_by_kind.setdefault(kind, []).append(day_number)
    actions = "; ".join(
        _describe_action(phrases, phrases.action(kind), day_numbers, as_of, len(kinds_by_day))
        for kind, day_numbers in days_by_kind.items()
    )
    risks = {"before": phrases.percent(inactive_risk), "after": phrases.percent(plan_risk)}
    lines = [to_sentence_case(phrases.say("plan", actions=actions, **risks))]
    lines.append(phrases.say("plan_now", now=phrases.percent(current_risk)))
    if is_high_risk:
        lines.append(phrases.say("plan_first_step"))
    return "\n".join(lines)


def _describe_action(
    phrases: Phrases, action_label: str, day_numbers: list[int], as_of: int, plan_days: int
) -> str:
    # If a language translates only numbered days, use those instead of falling back to English weekdays.
    if phrases.is_own("action_once") and not phrases.is_own("step"):
        key = "action_once" if len(day_numbers) == 1 else "action_daily"
        return phrases.say(
            key, action=action_label, count="1", days=phrases.listing([*map(str, day_numbers)])
        )
    first_day, *other_days = (
        format_day(phrases, to_date(as_of + day_number), plan_days) for day_number in day_numbers
    )
    repeat_texts = [phrases.say("step_again", day=day) for day in other_days]
    return phrases.listing([phrases.say("step", action=action_label, day=first_day), *repeat_texts])
