"""Basis expansion for regression: linear terms, indicators and linear splines."""

from typing import Any

import numpy as np
from scipy import sparse

from ...data.cohort import Cohort
from ...data.design_matrix import DesignMatrix
from ...privacy import compute_anonymous_thresholds
from ...utils.chunks import apply_in_chunks

_KNOT_COUNT = 7
# With more numeric columns, as in event-log features, only rank terms model nonlinearity, at a
# fifth of the cost.
_MAX_COLUMNS_WITH_RAMPS = 40
# A column with a larger scale is penalized less. These factors give ranks and indicators about the
# scale of a numeric column.
_RANK_SCALE = 3.0
_INDICATOR_SCALE = 2.0
_CHUNK_ELEMENTS = 1 << 20
_MIN_DENSITY = 0.15


class SplineBasis:
    """The design matrix columns, then each numeric column's rank and ramps between its knots.

    All terms of a numeric column increase with it, so weights of one sign give a monotone spline.
    """

    def __init__(self, cohort: Cohort, is_nonlinear: bool) -> None:
        self._design = design = DesignMatrix(cohort)
        self.is_nonlinear = is_nonlinear
        self.knots = _select_knots(cohort) if is_nonlinear else {}
        self.has_ramps = 0 < len(self.knots) <= _MAX_COLUMNS_WITH_RAMPS
        self._scaled_knots: dict[int, np.ndarray] = {}
        constraints = list(design.directions)
        is_ramp = [False] * len(design.columns)
        for column, knots in self.knots.items():
            design_index = int(design.columns.searchsorted(column))
            self._scaled_knots[design_index] = (knots - design.center[column]) / design.scale[
                column
            ]
            ramp_count = len(knots) - 1 if self.has_ramps else 0
            constraints += [design.directions[design_index]] * (1 + ramp_count)
            is_ramp += [False] + [True] * ramp_count
        self.monotone_constraints = np.array(constraints)
        self.is_ramp = np.array(is_ramp)
        self.chunk_size = max(1, _CHUNK_ELEMENTS // len(constraints))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        linear_terms = self._design(x)
        blocks = [linear_terms * np.where(self._design.is_indicator, _INDICATOR_SCALE, 1)]
        for design_index, knots in self._scaled_knots.items():
            linear_term = linear_terms[:, design_index, None]
            blocks.append(np.interp(linear_term, knots, np.linspace(0, _RANK_SCALE, len(knots))))
            if self.has_ramps:
                blocks.append(((linear_term - knots[:-1]) / np.diff(knots)).clip(0, 1))
        return np.concatenate(blocks, 1)

    def build_matrix(self, x: np.ndarray) -> Any:
        """Return the basis expansion of `x`, as a sparse matrix unless its density exceeds `_MIN_DENSITY`."""
        if (self(x[:200]) != 0).mean() > _MIN_DENSITY:
            return apply_in_chunks(self, x, self.chunk_size)
        starts = range(0, len(x), self.chunk_size)
        return sparse.vstack(
            [sparse.csr_array(self(x[start : start + self.chunk_size])) for start in starts]
        )


def _select_knots(cohort: Cohort) -> dict[int, np.ndarray]:
    """Return the knots of each numeric column of `cohort` that has k-anonymous thresholds.

    The knots are rounded to float32, the precision that a bundle stores.
    """
    knots_by_column = {}
    for column, field in enumerate(cohort.inputs):
        if not field.values:
            thresholds = compute_anonymous_thresholds(
                field, cohort.x[:, column], cohort.person, _KNOT_COUNT
            )
            knots_by_column[column] = np.unique(
                np.array([*field.seen, *thresholds], np.float32)
            ).astype(float)
    return {column: knots for column, knots in knots_by_column.items() if len(knots) > 2}
