"""The error that a converter raises for a model that it cannot convert exactly."""

from ...errors import ExportError


class ExactConversionError(ExportError):
    """The teacher has no exact conversion and must be distilled.

    The message is a clause that follows "because".
    """
