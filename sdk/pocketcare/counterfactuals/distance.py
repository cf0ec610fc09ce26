"""Range-scaled L1 distance between encoded rows."""

from __future__ import annotations

from math import inf

from ..core.distance import DistanceKernel
from ..inputs.fields import Field, flatten_fields


class Distance(DistanceKernel):
    """Different categories are 1 apart, as are a missing and a present value."""

    def __init__(self, fields: tuple[Field, ...]) -> None:
        inputs = flatten_fields(fields)
        super().__init__(
            [1 / field.span for field in inputs],
            [1.0 if field.type == "category" else inf for field in inputs],
        )
