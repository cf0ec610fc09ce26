"""Exceptions raised by the export toolchain."""

from collections.abc import Iterator
from contextlib import contextmanager

from pocketcare import InputError, PocketCareError


class ExportError(PocketCareError):
    """Base class for errors that abort an export."""


class SpecError(ExportError):
    """Raised when the spec is invalid. The message names the key."""


class DataError(ExportError):
    """Raised when the data is invalid or insufficient for training."""


class CheckError(ExportError):
    """Raised when the device model deviates from its teacher beyond the tolerance."""


@contextmanager
def reraise_as(error_type: type[ExportError]) -> Iterator[None]:
    """Re-raise an `InputError` from the SDK's readers as `error_type`."""
    try:
        yield
    except InputError as error:
        raise error_type(str(error)) from None
