"""Field metadata, and the validation and encoding of a single answer."""

from __future__ import annotations

import math
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, NamedTuple

from ..core.bounds import decode_bound, is_bound
from ..core.columns import ColumnEncoder
from ..errors import InputError, format_choices
from .parsing import (
    MISSING_TOKENS,
    NO_ALIASES,
    NUMERIC_MISSING_TOKENS,
    YES_ALIASES,
    AmbiguousNumberError,
    CategoryIndex,
    are_yes_no_aliases,
    format_number,
    normalize_category,
    normalize_value,
    parse_number,
    to_normalized_text,
)
from .problems import make_problem
from .typos import find_typo_match

UNBOUNDED = (-1e30, 1e30)
# The encoding of an invalid answer.
REJECTED = math.inf

Answer = float | int | str | None


class Field(NamedTuple):
    """Metadata for one input field. See docs/api.md for each attribute."""

    name: str
    type: str
    label: str = ""
    unit: str = ""
    optional: bool = False
    values: tuple[str, ...] = ()
    rare: tuple[str, ...] = ()
    range: tuple[float, float] = UNBOUNDED
    seen: tuple[float, float] = UNBOUNDED
    resolution: float = 1.0
    blank_learned: bool = False
    fallback: float | None = None
    wraps: bool = False
    computed: bool = False
    axes: tuple[Field, ...] = ()
    effect: str | None = None
    change: str | None = None
    safe: tuple[Any, ...] = ()
    step: float | None = None
    max_move: float | None = None
    cost: float = 1.0
    missing: tuple[str, ...] = ()
    predictor: bool = True
    derived: bool = False
    calendar: str = "gregorian"
    default: str | None = None
    date_order: str | None = None
    pair: str | None = None
    part: int | None = None
    blank: str | None = None

    @property
    def inputs(self) -> tuple[Field, ...]:
        """Return one field per row key: latitude and longitude for a location, else `self`."""
        return self.axes or (self,)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(field.name for field in self.inputs)

    @property
    def span(self) -> float:
        """Return the difference in encoded value that is normalized to a distance of 1."""
        if self.values:
            return max(len(self.values) - 1, 1) if self.type == "ordinal" else 1
        return (self.seen[1] - self.seen[0]) or self.resolution

    def decode_value(self, value: float) -> Answer:
        """Convert the encoded `value` to a raw answer; NaN becomes None, except in a tick box."""
        if math.isnan(value):
            # A tick box would read None as its `blank` value.
            return self.missing[0] if self.blank is not None and self.missing else None
        if self.values:
            return self.values[int(value)]
        if is_bound(value):
            operator, limit = decode_bound(value)
            return limit if operator == "~" else operator + format_number(limit)
        if self.type == "date":
            from .calendars import format_date

            return format_date(value, self.calendar)
        if self.wraps and value > 180:
            return round(value - 360, 10)
        return round(value) if self.type == "integer" else float(value)

    def to_json(self) -> dict[str, Any]:
        attributes = self._replace(axes=())._asdict() | {
            "axes": [axis.to_json() for axis in self.axes]
        }
        defaults: dict[str, Any] = self._field_defaults | {"axes": []}
        return {key: value for key, value in attributes.items() if value != defaults.get(key)}

    @classmethod
    def from_json(cls, json_object: dict[str, Any]) -> Field:
        attributes: dict[str, Any] = {
            k: tuple(v) if type(v) is list else v for k, v in json_object.items()
        }
        attributes["axes"] = tuple(cls.from_json(axis) for axis in attributes.get("axes", ()))
        return cls(**attributes)


def flatten_fields(fields: tuple[Field, ...]) -> tuple[Field, ...]:
    """Return one field per column of an encoded row, in column order."""
    return tuple(column for field in fields for column in field.inputs)


def map_columns_to_fields(fields: tuple[Field, ...]) -> list[int]:
    """Return the index in `fields` for each column of an encoded row."""
    return [index for index, field in enumerate(fields) for _ in field.inputs]


class FieldEncoder(ColumnEncoder):
    """Encode one field's answers: a number as itself, a category as its index, a blank as NaN."""

    def __init__(self, field: Field) -> None:
        self.field = field
        self._categories = CategoryIndex(field.values)
        self._sentinel_keys = set(map(normalize_value, field.missing))
        # Whether a number too must be parsed, instead of being its own encoding.
        self.parses_numbers = bool(field.values) or field.type == "date"
        numeric_sentinels = []
        for key in () if self.parses_numbers else self._sentinel_keys:
            with suppress(ValueError):
                numeric_sentinels.append(parse_number(key))
        super().__init__(
            field.range,
            numeric_sentinels,
            self.parses_numbers,
            field.type == "integer",
            field.wraps,
        )
        if field.blank is not None:
            self.blank_value = field.values.index(field.blank)

    def encode_answer(self, answer: object) -> float:
        """Return the encoding of `answer`, or raise InputError if it is invalid."""
        if (value := self.encode_value(answer)) != REJECTED:
            return value
        number = (
            answer
            if type(answer) is float and not self.parses_numbers
            else self._parse_answer(answer)
        )
        number, is_in_range = self.check_range(number)
        shown_value = self.field.decode_value(number) if is_bound(number) else number
        if is_in_range:
            raise self._make_error("not_an_integer", value=shown_value)
        low, high = self.field.range
        raise self._make_error("out_of_range", value=shown_value, low=low, high=high)

    def try_parse_answer(self, answer: object) -> float | None:
        try:
            return self._parse_answer(answer)
        except InputError:
            return None

    def encode_answer_leniently(self, answer: object) -> float:
        """Return a best-effort encoding of `answer`, or NaN, for evaluating danger signs.

        Accepts out-of-range numbers, numbers followed by a unit, and categories with a typo.
        """
        try:
            return self.encode_answer(answer)
        except InputError as error:
            if self.field.type == "date":
                return math.nan
            if error.problems[0].code in ("out_of_range", "not_an_integer"):
                number = answer if type(answer) is float else self._parse_answer(answer)
                return self.check_range(number)[0]
        if self.field.values:
            key = normalize_category(answer)
            synonyms: tuple[str, ...] = next(
                (group for group in (YES_ALIASES, NO_ALIASES) if key in group), ()
            )
            if not are_yes_no_aliases(self.field.values):
                # With numeric codes such as 1 and 2, either may mean "yes".
                synonyms = tuple(alias for alias in synonyms if not alias.isdigit())
            codes = map(
                self._categories.find_code, (*synonyms, find_typo_match(key, self.field.values))
            )
            return next((float(code) for code in codes if code is not None), math.nan)
        from .quantities import parse_quantity_leniently

        return parse_quantity_leniently(str(answer), self.field.unit)

    def _parse_answer(self, answer: object) -> float:
        if self._sentinel_keys and normalize_value(answer) in self._sentinel_keys:
            return math.nan
        if self.field.type == "date":
            return self._parse_date(answer)
        return self._parse_category(answer) if self.field.values else self._parse_number(answer)

    def _parse_category(self, answer: object) -> float:
        key = normalize_category(answer)
        code = self._categories.find_code(answer)
        # A non-string missing value is blank even if a category is named "nan".
        if key in MISSING_TOKENS and (code is None or not isinstance(answer, str)):
            return self.blank_value
        if code is None:
            if match := find_typo_match(key, self.field.values):
                raise self._make_error(
                    "misspelt_category", answer=_quote_answer(answer), choice=repr(match)
                )
            raise self._make_error(
                "unknown_category",
                answer=_quote_answer(answer),
                choices=format_choices(self.field.values),
            )
        return float(code)

    def _parse_date(self, answer: object) -> float:
        from .dates import DateError, get_plausible_range, parse_date

        if (text := to_normalized_text(answer)) in NUMERIC_MISSING_TOKENS or text == "nat":
            return math.nan
        field = self.field
        valid_range = get_plausible_range(field.range, field.calendar, field.default == "today")
        day_first = None if field.date_order is None else field.date_order == "dmy"
        try:
            return float(parse_date(answer, field.calendar, day_first, valid_range))
        except DateError as error:
            raise self._make_error(
                error.key, answer=_quote_answer(answer), **error.params
            ) from None

    def _parse_number(self, answer: object) -> float:
        # numpy's boolean is not a subclass of bool.
        is_boolean = type(answer) is bool or getattr(answer, "dtype", None) == "bool"
        if is_boolean and isinstance(answer, Hashable) and not self.field.unit:
            return float(bool(answer))
        text = to_normalized_text(answer)
        if text in NUMERIC_MISSING_TOKENS:
            return math.nan
        try:
            return parse_number(text)
        except ValueError:
            return self._parse_notation(answer)

    def _parse_notation(self, answer: object) -> float:
        """Parse an `answer` that is not a plain number: a pair, a bound, or a number with a unit."""
        from .quantities import NOT_A_PAIR, UnitError, parse_quantity, split_pair

        field = self.field
        text = str(answer)
        if field.pair and text.endswith(NOT_A_PAIR):
            raise self._make_error("not_a_pair", answer=_quote_answer(text[: -len(NOT_A_PAIR)]))
        if field.pair and (parts := split_pair(text)):
            return self._parse_answer(parts[field.part == 2])
        try:
            return parse_quantity(text, field.unit, field.type == "integer")
        except AmbiguousNumberError as error:
            first, second = (float(str(error).replace(",", separator)) for separator in ("", "."))
            raise self._make_error(
                "ambiguous_number",
                answer=_quote_answer(to_normalized_text(answer)),
                first=first,
                second=second,
            ) from None
        except UnitError:
            raise self._make_error(
                "wrong_unit", answer=_quote_answer(answer), unit=field.unit
            ) from None
        except ValueError:
            raise self._make_error("not_a_number", answer=_quote_answer(answer)) from None

    def _make_error(self, message_key: str, **params: Any) -> InputError:
        return InputError([make_problem(message_key, self.field.name, field=self.field, **params)])


def _quote_answer(answer: object) -> str:
    return repr(str(answer)[:60])
