"""Bootstrap confidence intervals for individual risks.

The export package refits the model on bootstrap samples, and approximates each refit's deviation in
log-odds as a sum of one piecewise-linear function per column. A row's interval is computed from
those sums.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from ..bundle.limits import INTERVAL_KNOTS
from ..core.intervals import BasisKernel
from ..inputs.fields import Field


class IntervalBasis(BasisKernel):
    """A basis with one term per knot or category of each column, plus one for a missing value.

    Numeric knots are evenly spaced over the training range, extended by half its width at each end.
    """

    def __init__(self, input_fields: Sequence[Field]) -> None:
        knot_counts = [len(field.values) or INTERVAL_KNOTS for field in input_fields]
        self.offsets = [0, *accumulate(count + 1 for count in knot_counts[:-1])]
        super().__init__(
            knot_counts,
            [0 if f.values else f.seen[0] - f.span / 2 for f in input_fields],
            [1 if f.values else 2 * f.span / (INTERVAL_KNOTS - 1) for f in input_fields],
        )
