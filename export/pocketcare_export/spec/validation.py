"""Shared field types for the spec's schema, and validation errors that name the key."""

import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    WrapValidator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from pocketcare.errors import format_suggestion
from pocketcare.inputs import format_number, normalize_text

from ..errors import SpecError


def _coerce_label(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return str(value) if isinstance(value, int) else format_number(value)
    return value.strip() if isinstance(value, str) else value


NormalizeText = BeforeValidator(
    lambda value: normalize_text(value) if isinstance(value, str) else value
)
AsList = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Label = Annotated[str, BeforeValidator(_coerce_label)]
Labels = Annotated[list[Label], Field(min_length=1), AsList]
Fraction = Annotated[float, Field(gt=0, lt=1)]
PositiveFloat = Annotated[float, Field(ge=1e-12, le=1e15)]
Count = Annotated[int, Field(ge=1)]


class SpecTable(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def require_condition(condition: object, key: str, message: str) -> None:
    """Raise a pydantic validation error for `key` with `message` unless `condition` is true."""
    if not condition:
        raise PydanticCustomError("spec", "{message}", {"key": key, "message": message})


def validate_table(
    schema: Any, table: object, key_prefix: str = "", extra_keys: Iterable[str] = ()
) -> Any:
    """Validate `table` against `schema`, raising `SpecError` with one line per error."""
    try:
        return TypeAdapter(schema).validate_python(table)
    except ValidationError as error:
        lines = [
            _format_error(schema, error_details, key_prefix, extra_keys)
            for error_details in error.errors()
        ]
        raise SpecError("\n".join(dict.fromkeys(lines))) from None


def _format_error(
    schema: Any, error_details: ErrorDetails, key_prefix: str, extra_keys: Iterable[str]
) -> str:
    path = error_details["loc"]
    context = error_details.get("ctx", {})
    key = ".".join(str(part) for part in (key_prefix, *path, context.get("key", "")) if part != "")
    if error_details["type"] == "extra_forbidden":
        valid_keys = [
            *_get_section_keys(schema, path[:-1]),
            *(extra_keys if len(path) == 1 else ()),
        ]
        return f"{key} is not a key: {format_suggestion(str(path[-1]), valid_keys)}"
    if error_details["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        return (
            f"{key} cannot be {error_details['input']!r}: "
            f"{format_suggestion(str(error_details['input']), choices)}"
        )
    if error_details["type"] == "missing":
        return f"{key} is required"
    if error_details["type"] == "spec":
        return f"{key} {error_details['msg']}"
    if error_details["type"].endswith("too_short") and not error_details["input"]:
        return f"{key} cannot be empty"
    return f"{key} cannot be {str(error_details['input'])[:60]}: {error_details['msg'].lower()}"


def _get_section_keys(section_schema: Any, key_path: Iterable[object]) -> list[str]:
    """Return the valid keys of the table at `key_path` in `section_schema`.

    Dict keys and list indexes in `key_path` are skipped.
    """
    in_container = False
    for part in key_path:
        if in_container:
            in_container = False
            continue
        annotation = section_schema.model_fields[part].annotation
        section_schema = next(
            candidate_type
            for candidate_type in (annotation, *get_args(annotation))
            if isinstance(candidate_type, type) and issubclass(candidate_type, SpecTable)
        )
        in_container = getattr(annotation, "__origin__", None) in (dict, list)
    return [
        field.alias or key
        for key, field in section_schema.model_fields.items()
        if key not in ("settings", "questions")
    ]


Column = Annotated[str, Field(min_length=1)]
Calendar = Annotated[Literal["gregorian", "ethiopian", "bikram_sambat"], NormalizeText]
DateOrder = Annotated[Literal["dmy", "mdy"], NormalizeText]
Sentinels = Annotated[list[Label], Field(max_length=50), AsList]


def coerce_bool_to_label(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


def _validate_column_or_false(value: object, handler: Callable[[object], object]) -> object:
    """Require `value` to be a column name or False, with one error for the whole union."""
    is_valid = value is False or (isinstance(value, str) and value)
    require_condition(is_valid, "", "must be a column's name, or false")
    return handler(value)


ColumnOrFalse = Annotated[Column | Literal[False] | None, WrapValidator(_validate_column_or_false)]
