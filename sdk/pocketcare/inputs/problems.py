"""Translatable message templates for input errors and warnings."""

from __future__ import annotations

from typing import Any

from ..errors import Problem
from .parsing import format_number

MESSAGES = {
    "required": "{field} is required",
    "not_a_number": "{field}: {answer} is not a number",
    "not_an_integer": "{field}: {value} is not a whole number",
    "ambiguous_number": "{field}: {answer} could be {first} or {second}",
    "out_of_range": "{field}: {value} is outside {low} to {high}",
    "unknown_category": "{field}: unknown value {answer}, expected one of {choices}",
    "misspelt_category": "{field}: unknown value {answer}, did you mean {choice}?",
    "not_a_date": "{field}: {answer} is not a date. Write it as YYYY-MM-DD",
    "ambiguous_date": "{field}: {answer} could have the day or the month first. Write {first} or {second}",
    "ambiguous_year": "{field}: {answer} could be {first} or {second}. Write the year with four digits",
    "wrong_date_order": "{field}: {answer} seems to have its day and month swapped. Write it as YYYY-MM-DD",
    "date_out_of_range": "{field}: {answer} is outside {first} to {last}",
    "wrong_calendar": "{field}: {answer} is not a date from {first} to {last}. Is it in another calendar?",
    "not_a_pair": "{field}: {answer} is not two numbers, such as 120/80",
    "wrong_unit": "{field}: {answer} cannot be converted to {unit}",
    "bound_hides_risk": "{field} is only known to be {bound}, so the risk could be low or high",
    "derived_out_of_range": "{field}: {derived} would be {value}, which is outside {low} to {high}",
    "derived_undefined": "{field}: {derived} cannot be computed from these answers",
    "half_a_place": "give both {first} and {second}, or neither",
    "too_many_blanks": "{count} answers are blank; this model allows {limit} at most",
    "blank_fallback": "{field} is blank, which training could not teach",
    "blank_hides_risk": "{field} is blank, and with a typical answer the risk would be high",
    "failed_tests": "this model failed its tests, so it calls no risk low",
    "no_reference": "this score names no reference person, so it gives no reasons",
    "rare_category": "{field}: training saw too few people with this answer",
    "outside_seen_range": "{field}: {value} is outside {low} to {high}, the range seen in training",
    "implausible": "{field}: {value} is far outside {low} to {high}, the range seen in training. Check it",
    "unusual_order": "{field} is not below {other}, as it was in training. Are they swapped?",
    "no_risk": "the score gives no risk for these answers: check them, and use your own judgement",
    "danger_unknown": "a danger sign cannot be ruled out without {field}",
    "no_history": "there are no events yet, so the risk is a guess",
    "already_churned": "already idle for {count} days or more, which counts as having stopped",
    "wrong_clock": "events that seem to be dated by a wrong clock are set aside: {count}. "
    "Check the device's date",
    "unknown_kind": "training never saw the kinds {kinds}, so they count toward totals only",
}
_CODE_OVERRIDES = {
    "misspelt_category": "unknown_category",
    "implausible": "outside_seen_range",
    "derived_out_of_range": "out_of_range",
    "date_out_of_range": "out_of_range",
    "ambiguous_year": "ambiguous_date",
    "wrong_date_order": "not_a_date",
}


class TranslatableProblem(Problem):
    """A `Problem` that retains its template `key` and `params` for translation.

    Each parameter is a string, a number or a `Field`.
    """

    key: str
    params: dict[str, Any]


def make_problem(key: str, field_name: str | None, **params: Any) -> Problem:
    """Create a problem for `field_name` from the message template `key` and its `params`.

    The message is in English and uses column names until a model translates it.
    """
    formatted_params = {
        placeholder: format_number(value)
        if isinstance(value, int | float)
        else getattr(value, "name", value)
        for placeholder, value in params.items()
    }
    problem = TranslatableProblem(
        field_name, _CODE_OVERRIDES.get(key, key), MESSAGES[key].format_map(formatted_params)
    )
    problem.key = key
    problem.params = params
    return problem
