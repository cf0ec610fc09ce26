"""Schema of the spec's `[score]` table: a published formula, examples and reference row."""

import re
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from pocketcare.bundle import MAX_FORMULA_BINDINGS

from .validation import Fraction, Label, SpecTable, require_condition

# Used if a score's spec names no outcome column, since a score has no training table.
DEFAULT_OUTCOME = {"column": "outcome", "bad": ["yes"]}


class WorkedExample(SpecTable):
    """A published test case for a score.

    `risk` is a fraction or a percentage, stored as text to preserve trailing zeros and so its
    precision.
    """

    answers: dict[str, Label]
    risk: Label
    within: Fraction | None = None

    @property
    def probability(self) -> Decimal:
        return Decimal(self.risk.rstrip("% ")).scaleb(-2 * self.risk.endswith("%"))

    @property
    def tolerance(self) -> float:
        """Return `within`, or else half a unit in the last decimal place of `risk`.

        The default is at most 0.005, since a bare 0 or 1 would otherwise match half of all risks.
        """
        return self.within or 0.5 * 10.0 ** min(int(self.probability.as_tuple().exponent), -2)

    @model_validator(mode="after")
    def _validate_risk(self) -> Self:
        is_risk = re.fullmatch(r"\d*\.?\d+(e-\d\d?)? ?%?", self.risk) and self.probability <= 1
        require_condition(
            is_risk, "risk", 'must be a share, such as 0.053, or a percentage, such as "5.3%"'
        )
        return self


class ScoreSettings(SpecTable):
    risk: Label
    let: Annotated[dict[str, Label], Field(max_length=MAX_FORMULA_BINDINGS)] = Field(
        default_factory=dict
    )
    source: str = ""
    reference: dict[str, Label] = Field(default_factory=dict)
    examples: list[WorkedExample] = Field(default_factory=list)


def apply_default_outcome(document: dict[str, Any]) -> dict[str, Any]:
    outcome = document.get("outcome")
    if not isinstance(outcome, dict) or outcome.keys() & {"column", "time", "event", "churn_gap"}:
        return document
    return document | {"outcome": DEFAULT_OUTCOME | outcome}
