"""The compiled inner loops, written in Cython's pure-Python mode.

A module's `.pxd` file declares its C-level attributes and functions. Kernels run without bounds
checks, so each constructor and Python-level method validates the indexes and shapes that it passes
on. A block is up to `BLOCK_ROWS` rows in column-major order: `x[column * row_count + row]`. One row
is a block of one.
"""

from typing import TYPE_CHECKING

from ..utils.lazy import export_lazily
from .dispatch import select_search_path

__path__ = select_search_path(__file__)

if TYPE_CHECKING:
    from .bounds import is_bound, replace_bounds_with_limits
    from .forest import MAX_DEPTH
    from .heads import MAX_LOG_HAZARD, MIN_PROBABILITY
    from .models import RISK_TOLERANCE
else:
    __all__, __getattr__, __dir__ = export_lazily(
        __name__,
        {
            "bounds": ["is_bound", "replace_bounds_with_limits"],
            "forest": ["MAX_DEPTH"],
            "heads": ["MAX_LOG_HAZARD", "MIN_PROBABILITY"],
            "models": ["RISK_TOLERANCE"],
        },
    )
