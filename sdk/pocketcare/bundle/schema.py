"""Validate parsed JSON against a type annotation, such as those in `manifest`."""

from collections.abc import Collection
from types import UnionType
from typing import Annotated, Any, Literal, NotRequired, Union, get_origin

from .limits import MAX_COLUMNS


class Range:
    """Inclusive bounds for use in `Annotated`. With `float`, an integer is valid too."""

    def __init__(self, lower_bound: float, upper_bound: float) -> None:
        self.lower_bound = lower_bound
        self.upper_bound = upper_bound


def matches_schema(value: Any, schema: Any) -> bool:
    """Return whether `value` has the type `schema`.

    `Annotated[T, Range(...)]` bounds a number. With any other metadata, that metadata is the schema
    and `T` is only the static type. A TypedDict rejects unknown keys. A list has at most
    `MAX_COLUMNS` items, unless its items are `Any`.
    """
    if type(schema) is type:
        return type(value) is schema
    origin = get_origin(schema)
    if origin is None:
        return schema is Any or (type(value) is dict and _matches_typed_dict(value, schema))
    arguments = schema.__args__
    if origin is NotRequired:
        return matches_schema(value, arguments[0])
    if origin is Annotated:
        constraint = schema.__metadata__[0]
        if type(constraint) is not Range:
            return matches_schema(value, constraint)
        return (
            type(value) in (int, arguments[0])
            and constraint.lower_bound <= value <= constraint.upper_bound
        )
    if origin is Literal:
        return value in arguments
    if origin is Union or origin is UnionType:
        return any(matches_schema(value, alternative) for alternative in arguments)
    if origin is dict:
        return type(value) is dict and _all_items_match_schema(value.values(), arguments[1])
    if type(value) is not list:
        return False
    if origin is tuple:
        return len(value) == len(arguments) and all(map(matches_schema, value, arguments))
    return arguments[0] is Any or (
        len(value) <= MAX_COLUMNS and _all_items_match_schema(value, arguments[0])
    )


def _all_items_match_schema(json_values: Collection[Any], schema: Any) -> bool:
    return all(matches_schema(value, schema) for value in json_values)


def _matches_typed_dict(value: dict[str, Any], schema: Any) -> bool:
    annotations = schema.__annotations__
    return schema.__required_keys__ <= value.keys() <= annotations.keys() and all(
        matches_schema(item, annotations[key]) for key, item in value.items()
    )
