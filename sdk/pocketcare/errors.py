"""Exception classes and error-message helpers."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

# Exceptions raised when a file parses but its contents are invalid.
MALFORMED_DATA_ERRORS = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    OverflowError,
    RecursionError,
)


class Problem(NamedTuple):
    """An error or warning about one answer."""

    field: str | None
    code: str
    message: str


class PocketCareError(Exception):
    """Base class of all PocketCare exceptions."""


class BundleError(PocketCareError):
    """The bundle cannot be used on this device."""


class OlderVersionError(BundleError):
    """The bundle passed to `Library.install` is older than the active version."""


class StorageError(PocketCareError):
    """A file or a database cannot be read or written. Nothing was changed."""


class DamagedFileError(StorageError):
    """A database is corrupt, as opposed to locked, full or from a later release."""


class InputError(PocketCareError):
    """Invalid input. `problems` lists every cause, and `dangers` any danger signs that apply."""

    def __init__(
        self, problems: Iterable[Problem], where: str = "", dangers: tuple[str, ...] = ()
    ) -> None:
        self.problems = tuple(problems)
        self.where = where
        self.dangers = dangers
        super().__init__(self.problems, where, dangers)

    def __str__(self) -> str:
        text = "; ".join(problem.message for problem in self.problems)
        text = " ".join([*self.dangers, f"({text})"]) if self.dangers else text
        return f"{self.where}: {text}" if self.where else text


def make_input_error(code: str, message: str, field: str | None = None) -> InputError:
    return InputError([Problem(field, code, message)])


def find_closest_match(
    query: str, choices: Iterable[str], min_similarity: float = 0.6
) -> str | None:
    """Return the item of `choices` most similar to `query`, or None if below `min_similarity`."""
    from difflib import get_close_matches

    choices_by_key = {choice.casefold(): choice for choice in choices}
    matches = get_close_matches(query.strip().casefold()[:100], choices_by_key, 1, min_similarity)
    return choices_by_key[matches[0]] if matches else None


def format_choices(choices: Sequence[str]) -> str:
    return ", ".join(choices[:12]) + (", ..." if len(choices) > 12 else "")


def format_suggestion(invalid_value: str, choices: Iterable[str]) -> str:
    """Return an error message suffix that suggests which of `choices` could replace `invalid_value`."""
    choices = list(choices)
    if match := find_closest_match(invalid_value, choices):
        return f"did you mean {match!r}?"
    return f"expected one of {format_choices(choices)}"


def check_choice(parameter_name: str, value: str, choices: Iterable[str]) -> None:
    if value not in choices:
        raise make_input_error(
            "argument",
            f"unknown {parameter_name} {value!r}: {format_suggestion(str(value), choices)}",
        )


def format_install_hint(dependency: str, extra_name: str) -> str:
    # The libraries of every extra but `sign` have no build for Python 3.15.
    interpreter = " on Python 3.14" if sys.version_info >= (3, 15) and extra_name != "sign" else ""
    command = f'pip install ".[{extra_name}]"{interpreter}'
    return f"{dependency} is not installed: in the PocketCare folder, run {command}"
