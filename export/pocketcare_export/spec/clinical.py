"""Schema of the spec's clinical rules: danger signs, checks, bands and treatments."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from pocketcare.bundle import MAX_RULES, MAX_TREATMENTS
from pocketcare.errors import format_suggestion
from pocketcare.i18n import DEFAULT_LANGUAGE

from .validation import AsList, Fraction, Label, SpecTable, require_condition

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
# A string, or a table of strings keyed by language.
TranslatedText = Annotated[
    dict[str, Text],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, dict) else {DEFAULT_LANGUAGE: value}),
]
Names = Annotated[list[str], AsList]


class DangerSign(SpecTable):
    when: Text
    say: TranslatedText


class Check(SpecTable):
    require: Text
    say: TranslatedText


class RiskBand(SpecTable):
    start: Annotated[float, Field(ge=0, lt=1, alias="from")]
    label: TranslatedText
    say: TranslatedText


class TreatmentOffer(SpecTable):
    label: TranslatedText
    source: TranslatedText
    when: Text = "True"
    risk_ratio: Fraction | None = None
    changes: dict[str, Label] = Field(default_factory=dict)
    acts_on: Names = Field(default_factory=list)
    excludes: Names = Field(default_factory=list)

    @model_validator(mode="after")
    def _validate_effect(self) -> Self:
        require_condition(
            bool(self.risk_ratio) != bool(self.changes), "", "needs either risk_ratio or changes"
        )
        return self


class ClinicalRules(SpecTable):
    danger: Annotated[list[DangerSign], Field(max_length=MAX_RULES)] = Field(default_factory=list)
    checks: Annotated[list[Check], Field(max_length=MAX_RULES)] = Field(default_factory=list)
    bands: Annotated[list[RiskBand], Field(max_length=MAX_RULES)] = Field(default_factory=list)
    treatments: Annotated[dict[str, TreatmentOffer], Field(max_length=MAX_TREATMENTS)] = Field(
        default_factory=dict
    )

    @property
    def rule_languages(self) -> list[str]:
        tables = (*self.danger, *self.checks, *self.bands, *self.treatments.values())
        texts = (getattr(table, key, ()) for table in tables for key in ("say", "label", "source"))
        return list(dict.fromkeys(language for text in texts for language in text))

    @model_validator(mode="after")
    def _validate_rules(self) -> Self:
        starts = [band.start for band in self.bands]
        require_condition(
            len(set(starts)) == len(starts), "bands", "must each start from another risk"
        )
        for name, treatment in self.treatments.items():
            for excluded_name in treatment.excludes:
                message = (
                    f"names no treatment {excluded_name!r}: "
                    f"{format_suggestion(excluded_name, self.treatments)}"
                )
                require_condition(
                    excluded_name in self.treatments, f"treatments.{name}.excludes", message
                )
        return self
