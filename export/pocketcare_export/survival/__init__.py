"""Survival analysis, including the standalone estimator `ConditionalSurvivalForest`."""

from typing import TYPE_CHECKING

from pocketcare.utils import export_lazily

if TYPE_CHECKING:
    from .forest import ConditionalSurvivalForest
else:
    __all__, __getattr__, __dir__ = export_lazily(
        __name__, {"forest": ["ConditionalSurvivalForest"]}
    )
