"""Optional interfaces of the encoders and of the columns that they accept."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from ..errors import Problem

if TYPE_CHECKING:
    import numpy as np

    from .expressions import Expression


class RowWarningSource(Protocol):
    """The warnings of an encoder whose rows are computed from events rather than entered."""

    # Each condition that prevents the level "low", and its warning.
    guards: list[tuple[Expression, Problem]]

    def get_event_warnings(self, row: Mapping[str, Any]) -> tuple[Problem, ...]:
        """Return the warnings about the events from which `row` was computed."""


@runtime_checkable
class DictionaryEncodedColumn(Protocol):
    def factorize_values(self) -> tuple[list[str], np.ndarray]:
        """Return the column's distinct strings, and each row's index into them."""
