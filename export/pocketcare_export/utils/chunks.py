"""Apply a function to a large array in chunks."""

from collections.abc import Callable

import numpy as np


def apply_in_chunks(
    function: Callable[[np.ndarray], np.ndarray], x: np.ndarray, chunk_size: int
) -> np.ndarray:
    """Apply `function` to `x`, `chunk_size` rows at a time, for bounded memory and cache locality."""
    if len(x) <= chunk_size:
        return function(x)
    return np.concatenate(
        [function(x[start : start + chunk_size]) for start in range(0, len(x), chunk_size)]
    )
