"""Counterfactual advice: changes permitted by the spec that lower a person's risk."""

from typing import TYPE_CHECKING

from ..utils.lazy import export_lazily

if TYPE_CHECKING:
    from .analysis import (
        ANALYSIS_NOTE,
        Analysis,
        analyze_counterfactuals,
        list_default_fixed_fields,
    )
    from .counterfactual_generator import CounterfactualGenerator, find_low_risk_prototypes
    from .distance import Distance
    from .results import Advice
else:
    __all__, __getattr__, __dir__ = export_lazily(
        __name__,
        {
            "analysis": [
                "ANALYSIS_NOTE",
                "Analysis",
                "analyze_counterfactuals",
                "list_default_fixed_fields",
            ],
            "counterfactual_generator": ["CounterfactualGenerator", "find_low_risk_prototypes"],
            "distance": ["Distance"],
            "results": ["Advice"],
        },
    )
