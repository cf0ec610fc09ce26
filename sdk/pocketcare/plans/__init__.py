"""Activity plans that could reduce a learner's churn risk."""

from typing import TYPE_CHECKING

from ..utils.lazy import export_lazily

if TYPE_CHECKING:
    from .feasibility import (
        FeasibilityModel,
        GeneratorFeasibility,
        HistoryFeasibility,
        build_generator_inputs,
        project_features,
    )
    from .optimizer import TARGET_RISK_REDUCTION, OptimizationResult, PlanOptimizer
    from .results import Plans
    from .schedules import IDLE_DAYS, ActionSet
    from .weeks import count_covering_weeks, enumerate_action_counts, summarize_week
else:
    __all__, __getattr__, __dir__ = export_lazily(
        __name__,
        {
            "feasibility": [
                "FeasibilityModel",
                "GeneratorFeasibility",
                "HistoryFeasibility",
                "build_generator_inputs",
                "project_features",
            ],
            "optimizer": ["OptimizationResult", "PlanOptimizer", "TARGET_RISK_REDUCTION"],
            "results": ["Plans"],
            "schedules": ["ActionSet", "IDLE_DAYS"],
            "weeks": ["count_covering_weeks", "enumerate_action_counts", "summarize_week"],
        },
    )
