"""Schema of the spec's `[outcome]` table."""

import re
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from pocketcare.bundle import MAX_CHURN_GAP, get_days_per_unit
from pocketcare.inputs import normalize_category, normalize_text, normalize_value

from .validation import (
    Calendar,
    Column,
    ColumnOrFalse,
    DateOrder,
    Fraction,
    Labels,
    NormalizeText,
    PositiveFloat,
    Sentinels,
    SpecTable,
    require_condition,
)

# The placeholder that `init` writes in `bad` if the user has not declared the bad outcome.
BAD_PLACEHOLDER = "WHICH"
# The keys that say how and when follow-up ends. A bundle stores them for validation to read.
FOLLOW_UP_KEYS = ("censored", "competing", "start", "end", "calendar", "date_order")


class Outcome(SpecTable):
    """A classification (`column`), survival (`time`, `event`) or churn (`churn_gap`) outcome."""

    label: str = ""
    column: Column | None = None
    bad: Labels | None = None
    when: str | None = None
    good: Labels | None = None
    values: Labels | None = None
    censored: Labels | None = None
    competing: Sentinels | None = None
    entry: ColumnOrFalse = None
    range: tuple[float, float] | None = None
    missing: Sentinels | None = None
    missing_time: Sentinels | None = None
    binary: bool = False
    teacher_classes: Labels | None = None
    time: Column | None = None
    event: Column | None = None
    start: Column | None = None
    end: Column | None = None
    calendar: Calendar | None = None
    date_order: DateOrder | None = None
    horizon: PositiveFloat | None = None
    time_unit: str = ""
    follow_up_days: Annotated[float, Field(gt=0, le=1e5)] | None = None
    churn_gap: Annotated[int | str, Field(union_mode="left_to_right"), NormalizeText] | None = None
    max_returning_share: Fraction = 0.2
    max_returning_activity: Fraction = 0.05
    threshold: Fraction | None = None
    max_false_positive_rate: Fraction | None = None
    max_false_negative_rate: Fraction | None = None

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.column, self.event, self.time) if name]

    @property
    def required_columns(self) -> list[str]:
        """Return `columns` without `time` if dates can give it."""
        return [name for name in self.columns if not (self.end and name == self.time)]

    @property
    def date_columns(self) -> list[str]:
        """Return the date columns and the `time` that they give, or [] if there are none."""
        return [name for name in (self.start, self.end, self.time) if name and self.end]

    @property
    def declared_values(self) -> tuple[str, ...]:
        """Return every value listed in `values`, `bad`, `good`, `censored` or `competing`."""
        lists = (self.values, self.bad, self.good, self.censored, self.competing)
        return tuple(value for values in lists for value in values or ())

    @property
    def error_rate_limits(self) -> dict[str, float]:
        rates = {"max_false_positive_rate", "max_false_negative_rate"}
        return self.model_dump(include=rates, exclude_none=True)

    @property
    def is_numeric(self) -> bool:
        """Return whether `when` treats the column as numeric, that is, has no quoted category."""
        return self.when is not None and not re.search(
            r"""['"]""", re.sub(r"field\(.*?['\"]\s*\)", "", self.when)
        )

    @property
    def resolved_time_unit(self) -> str:
        """Return `time_unit`, or else the unit inferred from the name of the time column."""
        matches = re.findall(
            r"(?<![a-z])(hour|day|week|month|year)s?(?![a-z])", normalize_text(self.time or "days")
        )
        return self.time_unit or (f"{matches[0]}s" if len(matches) == 1 else "")

    @model_validator(mode="before")
    @classmethod
    def _name_computed_time(cls, table: Any) -> Any:
        if isinstance(table, dict) and "end" in table:
            return {"time": f"follow_up_{table.get('time_unit') or 'days'}"} | table
        return table

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        threshold_keys = ("threshold", "max_false_positive_rate", "max_false_negative_rate")
        provided_keys = {key for key in self.model_fields_set if getattr(self, key) is not None}
        message = f"is required, or else one of {threshold_keys[1]} and {threshold_keys[2]}"
        require_condition(
            len(provided_keys.intersection(threshold_keys)) == 1, "threshold", message
        )
        outcome_type = "class"
        required_keys = ["column", "bad"]
        optional_keys = ["good", "values", "missing", "binary", "teacher_classes"]
        if "churn_gap" in provided_keys:
            outcome_type = "churn"
            required_keys = ["churn_gap", "horizon"]
            optional_keys = ["max_returning_share", "max_returning_activity"]
            is_valid = self.churn_gap == "auto" or self.churn_gap in range(1, MAX_CHURN_GAP + 1)
            require_condition(
                is_valid, "churn_gap", f'must be 1 to {MAX_CHURN_GAP} days, or "auto"'
            )
            require_condition(
                (self.horizon or 1) % 1 == 0, "horizon", "must be a whole number of days"
            )
        elif provided_keys & {"time", "event"}:
            outcome_type = "survival"
            required_keys = ["time", "event", "horizon"]
            optional_keys = [
                "bad",
                "censored",
                "competing",
                "entry",
                "missing",
                "missing_time",
                "time_unit",
            ]
            if provided_keys & {"start", "end"}:
                required_keys = ["start", "end", *required_keys]
                optional_keys += ["calendar", "date_order"]
                message = "must be hours, days, weeks, months or years with start and end"
                require_condition(get_days_per_unit(self.resolved_time_unit), "time_unit", message)
                require_condition(
                    len(set(self.date_columns)) == len(self.date_columns),
                    "time",
                    "names the computed column, so it must differ from start and end",
                )
        elif "when" in provided_keys:
            outcome_type = "cut-off"
            required_keys = ["column", "when"]
            optional_keys = ["missing", "teacher_classes", "range" if self.is_numeric else "values"]
        if outcome_type != "churn":
            optional_keys.append("follow_up_days")
        for key in required_keys:
            require_condition(
                key in provided_keys, key, f"is required for a {outcome_type} outcome"
            )
        for key in sorted(
            provided_keys - {"label", *threshold_keys, *required_keys, *optional_keys}
        ):
            require_condition(False, key, f"does not apply to a {outcome_type} outcome")
        require_condition(
            not (self.binary and self.good), "good", "means nothing with binary = true"
        )
        require_condition(
            self.bad != [BAD_PLACEHOLDER], "bad", "must name the bad outcome: init never guesses it"
        )
        for key in ("censored", "competing"):
            require_condition(self.bad or not getattr(self, key), "bad", f"is required with {key}")
        require_condition(
            not self.entry or self.entry not in self.columns, "entry", "must be a column of its own"
        )
        require_condition(
            not self.range or self.range[0] < self.range[1], "range", "must be [low, high]"
        )
        for key, other_key in (
            ("good", "bad"),
            ("censored", "bad"),
            ("competing", "bad"),
            ("competing", "censored"),
        ):
            keys, other_keys = (
                [*map(normalize_category, getattr(self, name) or ())] for name in (key, other_key)
            )
            require_condition(
                set(keys).isdisjoint(other_keys), key, f"shares a class with {other_key}"
            )
        classes = set(map(normalize_value, self.declared_values))
        sentinels = set(map(normalize_value, self.missing or ()))
        require_condition(
            not classes & sentinels, "missing", "shares a value with the outcome's classes"
        )
        keys = [normalize_category(value) for value in self.values or ()]
        require_condition(
            len(set(keys)) == len(keys) and "" not in keys, "values", "must all differ"
        )
        return self
