"""Feature attributions for a predicted risk. All methods are deterministic and use no patient rows."""

from typing import TYPE_CHECKING

from ..utils.lazy import export_lazily

if TYPE_CHECKING:
    from .explainer import (
        Explainer,
        create_shapley_estimator,
        get_additive_trees,
        get_differentiable_net,
    )
else:
    __all__, __getattr__, __dir__ = export_lazily(
        __name__,
        {
            "explainer": [
                "Explainer",
                "create_shapley_estimator",
                "get_additive_trees",
                "get_differentiable_net",
            ],
        },
    )
