"""Triage: danger signs, checks, out-of-distribution detection and risk bands."""

from typing import TYPE_CHECKING

from ..utils.lazy import export_lazily

if TYPE_CHECKING:
    from .assessor import Assessor
    from .batch import Predictions
    from .out_of_distribution import OutOfDistributionDetector
    from .rule_descriptions import describe_rules
else:
    __all__, __getattr__, __dir__ = export_lazily(
        __name__,
        {
            "assessor": ["Assessor"],
            "batch": ["Predictions"],
            "out_of_distribution": ["OutOfDistributionDetector"],
            "rule_descriptions": ["describe_rules"],
        },
    )
