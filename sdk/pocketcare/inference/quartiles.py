"""Quartile discretization, used by LIME and the prototype methods to compare rows."""

from __future__ import annotations

import numpy as np

MISSING_BIN = -1


def compute_quartile_bins(encoded_rows: np.ndarray, quartiles: np.ndarray) -> np.ndarray:
    """Map each value in `encoded_rows` to its quartile (0 to 3), category code or `MISSING_BIN`.

    `quartiles` has shape [columns, 3], with NaN for a categorical column.
    """
    quartile = (encoded_rows[..., None] > quartiles).sum(-1)
    bins = np.where(np.isnan(quartiles[:, 0]), encoded_rows, quartile)
    return np.where(np.isnan(encoded_rows), MISSING_BIN, bins).astype(np.intp)
