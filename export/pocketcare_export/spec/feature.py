"""Schema of one `[features.NAME]` table in the spec."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from pocketcare.inputs import (
    CALENDARS,
    DateError,
    get_supported_range,
    normalize_category,
    normalize_text,
    normalize_value,
    parse_date,
)

from .validation import (
    Calendar,
    Column,
    DateOrder,
    Label,
    Labels,
    NormalizeText,
    PositiveFloat,
    Sentinels,
    SpecTable,
    coerce_bool_to_label,
    require_condition,
)

LATITUDE_PATTERN = r"(.*[\W_])?lat(itude)?"
LONGITUDE_PATTERN = r"(.*[\W_])?(lon|long|lng|longitude)"
Bound = Annotated[float | str, BeforeValidator(coerce_bool_to_label)]


class Feature(SpecTable):
    type: Annotated[
        Literal["number", "integer", "category", "ordinal", "place", "date"], NormalizeText
    ]
    label: str = ""
    unit: str = ""
    optional: bool | None = None
    missing: Sentinels | None = None
    range: tuple[float, float] | None = None
    values: Labels | None = None
    columns: tuple[Column, Column] | None = None
    effect: Annotated[Literal["raises", "lowers"], NormalizeText] | None = None
    change: Annotated[Literal["up", "down", "any"], NormalizeText] | None = None
    safe: list[Bound] | None = None
    step: PositiveFloat | None = None
    max_move: Annotated[float, Field(ge=1e-12, allow_inf_nan=True)] | None = None
    predictor: bool = True
    formula: str | None = None
    known_beforehand: bool = False
    cost: PositiveFloat = 1.0
    calendar: Calendar = "gregorian"
    default: Annotated[Literal["today"], NormalizeText] | None = None
    date_order: DateOrder | None = None
    pair: Column | None = None
    part: Literal[1, 2] | None = None
    blank: Label | None = None

    @property
    def is_numeric(self) -> bool:
        return self.type in ("number", "integer")

    @property
    def parsing_attributes(self) -> dict[str, Any]:
        """Return the attributes of `pocketcare.Field` that say how an answer is written."""
        keys = ("calendar", "default", "date_order", "pair", "part", "blank")
        return {key: getattr(self, key) for key in keys}

    @model_validator(mode="before")
    @classmethod
    def _convert_date_range(cls, table: Any) -> Any:
        """Return `table` with a date's `range` in epoch days. The default is its calendar's."""
        if not isinstance(table, dict) or normalize_text(str(table.get("type"))) != "date":
            return table
        calendar = normalize_text(str(table.get("calendar", "gregorian")))
        if calendar not in CALENDARS:
            return {key: value for key, value in table.items() if key != "range"}
        supported_range = get_supported_range(calendar)
        if "range" not in table:
            return table | {"range": supported_range}
        try:
            days = [parse_date(limit, calendar, None, supported_range) for limit in table["range"]]
        except DateError, TypeError:
            days = []
        require_condition(
            len(days) == 2 and days[0] < days[1],
            "range",
            f'must be ["YYYY-MM-DD", "YYYY-MM-DD"], from early to late in the {calendar} calendar',
        )
        return table | {"range": days}

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        advice_keys = {"effect", "change", "safe", "cost"}
        allowed_keys = {
            "type",
            "label",
            "optional",
            "missing",
            "predictor",
            "known_beforehand",
            "formula",
        } | {
            "place": {"columns"},
            "date": {"calendar", "default", "date_order", "range"},
            "category": {"values", "blank", *advice_keys},
            "ordinal": {"values", "blank", "max_move", *advice_keys},
        }.get(self.type, {"pair", "part", "unit", "range", "step", "max_move", *advice_keys})
        for key in sorted(self.model_fields_set - allowed_keys):
            require_condition(False, key, f"does not apply to a feature of type {self.type}")
        if not self.predictor:
            self._validate_question()
        if self.type == "place":
            require_condition(self.columns, "columns", 'is required, such as ["lat", "lon"]')
            first_column, second_column = map(normalize_text, self.columns or ("", ""))
            is_swapped = re.fullmatch(LONGITUDE_PATTERN, first_column) and re.fullmatch(
                LATITUDE_PATTERN, second_column
            )
            require_condition(not is_swapped, "columns", "must have the latitude first")
        elif self.type == "date":
            require_condition(
                not self.predictor,
                "predictor",
                "must be false for a date, since every later date is new to a model. Predict from "
                'a feature with a formula, such as "days_between(birth_date, visit_date)"',
            )
        elif self.is_numeric:
            self._validate_numeric_keys()
        else:
            self._validate_category_keys()
        return self

    def _validate_question(self) -> None:
        require_condition(self.type != "place", "predictor", "cannot be false for a place")
        require_condition(
            self.is_numeric or self.type == "date" or self.values or self.formula,
            "values",
            "is required with predictor = false",
        )
        require_condition(not self.effect, "effect", "does not apply with predictor = false")

    def _validate_numeric_keys(self) -> None:
        require_condition(
            self.part or not self.pair,
            "part",
            "is required with pair: 1 or 2, for 120 or 80 in 120/80",
        )
        require_condition(self.pair or not self.part, "pair", "is required with part")
        require_condition(not (self.pair and self.formula), "pair", "does not apply with formula")
        low, high = self.range or (-1e15, 1e15)
        require_condition(
            -1e15 <= low < high <= 1e15, "range", "must be [low, high], within 1e15 of zero"
        )
        if self.type == "integer" and self.step:
            require_condition(
                self.step.is_integer(), "step", "must be a whole number for an integer"
            )
        if self.safe is None:
            require_condition(
                not self.change, "safe", "is required with change: where may advice go?"
            )
            return
        safe_bounds = [bound for bound in self.safe if isinstance(bound, float)]
        require_condition(
            len(self.safe) == len(safe_bounds) == 2, "safe", "must be two numbers, [low, high]"
        )
        require_condition(safe_bounds[0] <= safe_bounds[1], "safe", "must be [low, high]")
        require_condition(
            low <= safe_bounds[0] and safe_bounds[1] <= high, "safe", "must lie inside range"
        )
        if step := self.step or (self.type == "integer"):
            has_multiple = (safe_bounds[1] / step + 1e-9) // 1 >= safe_bounds[0] / step - 1e-9
            require_condition(has_multiple, "step", "has no multiple inside safe")

    def _validate_category_keys(self) -> None:
        if self.type == "ordinal" or self.effect or self.change in ("up", "down"):
            require_condition(self.values, "values", "is required, in order from low to high")
        require_condition(
            self.change != "any" or self.safe or self.effect,
            "safe",
            'is required with change = "any", or advice could follow a confounded association: list '
            "the values that it may propose, or give a direction, up or down. Mutually exclusive "
            "dummy columns are better as one category",
        )
        keys = [normalize_category(value) for value in self.values or ()]
        require_condition(
            len(set(keys)) == len(keys) and "" not in keys, "values", "must all differ"
        )
        require_condition(
            self.blank is None or self.blank in (self.values or ()),
            "blank",
            "must be one of values, spelled alike",
        )
        declared_keys = set(map(normalize_value, self.values or ()))
        require_condition(
            not declared_keys & set(map(normalize_value, self.missing or ())),
            "missing",
            "shares a value with values",
        )
