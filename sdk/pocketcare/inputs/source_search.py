"""Find answers that give requested derived values, to complete synthetic rows."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from .rows import RowEncoder

_GRID_OFFSETS = np.linspace(-1, 1, 17)
_ZOOM_FACTOR = 8
_MAX_ZOOM_COUNT = 10
_PASS_COUNT = 2
# The loss of an invalid derived value. A valid one's is its error as a fraction of the field's span.
_INVALID_LOSS = 1e3


def fit_source_values(
    encoder: RowEncoder, rows: np.ndarray, target_rows: np.ndarray, free_columns: Collection[int]
) -> np.ndarray:
    """Return `rows` with `free_columns` set so that the derived values approach `target_rows`.

    Both arrays are unimputed [rows, columns] of `encoder`. A NaN target only requires a valid value.
    The search is coordinate descent on a grid that it refines around the best value.
    """
    rows = rows.copy()
    row_indexes = np.arange(len(rows))
    for column in [*free_columns] * _PASS_COUNT:
        field = encoder.inputs[column]
        low, high = (0, len(field.values) - 1) if field.values else field.seen
        radius = high - low
        for _ in range(_MAX_ZOOM_COUNT):
            grid = rows[:, column, None] + radius * _GRID_OFFSETS
            grid = np.round(np.round(grid / field.resolution) * field.resolution, 10)
            # The current value comes first, so that it wins a tie.
            values = np.c_[rows[:, column], grid.clip(low, high)]
            candidates = rows.repeat(values.shape[1], 0)
            candidates[:, column] = values.ravel()
            losses = _compute_losses(encoder, candidates, target_rows.repeat(values.shape[1], 0))
            rows[:, column] = values[row_indexes, losses.reshape(values.shape).argmin(1)]
            if (radius := radius / _ZOOM_FACTOR) < field.resolution:
                break
    return rows


def _compute_losses(encoder: RowEncoder, rows: np.ndarray, target_rows: np.ndarray) -> np.ndarray:
    assert encoder.derivation is not None
    derived_rows = encoder.derivation.derive_rows(rows, False)
    losses = np.zeros(len(rows))
    for column in encoder.derivation.sources:
        field = encoder.inputs[column]
        values = derived_rows[:, column]
        excess = np.nan_to_num(abs(values - values.clip(*field.range)) / field.span, nan=1e30)
        losses += np.where(excess > 0, _INVALID_LOSS * (1 + np.log1p(excess)), 0)
        losses += np.nan_to_num(abs(values - target_rows[:, column]) / field.span)
    return losses
