"""Detect columns recorded after the outcome, such as follow-up time, by their names."""

import re

from ...data.audit.factorized_column import normalize_column_name

_TIME_UNIT = r"(time|hours?|days?|weeks?|months?|years?|duration|length|period)"
_ENDPOINT = (
    r"(death|event|outcome|censor\w*|discharge|relapse|recurrence|failure|exit|last contact)"
)
_POST_OUTCOME_NAME = "|".join(
    (
        rf"^(time|stop|tstop|{_TIME_UNIT} (followed|observed|survived|alive|at risk))$",
        r"^(days|months|los|fu|tte|rfs|dfs|pfs)$",
        r"follow(ed)? ?up|seguimiento|\bsuivi\b|\bfu ?time|\blenfol",
        rf"\b(fu|surv|survival|os|pfs|dfs|rfs|observation|person) ?{_TIME_UNIT}\b",
        rf"\b{_TIME_UNIT} ?(to|until|till|of|at) ?{_ENDPOINT}\b|\b{_ENDPOINT} ?({_TIME_UNIT}|date|status)\b",
        r"\b(length|duration) of (\w+ )?stay|\b(hospital|icu) (stay|los)\b",
        r"\b(cause|place|date) of death|death cause|\b(at|on) (death|discharge)\b",
        rf"\b{_TIME_UNIT} (in|at) (hospital|icu|ward|care|programme)\b|s[eé]jour|estancia",
        # A vaginal, nasal or ear discharge is a symptom.
        r"^discharge (?!colou?r|odou?r|smell|from|present)|\bdischarged\b|autopsy",
        r"^exit |\b(sortie|egreso)\b",
    )
)


def is_post_outcome(column_name: str) -> bool:
    """Return whether `column_name` suggests a value that is recorded after the outcome.

    A draft excludes such a column, but the user can still add it to the spec.
    """
    return bool(re.search(_POST_OUTCOME_NAME, normalize_column_name(column_name)))
