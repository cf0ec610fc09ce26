"""Compute risks from encoded rows with the compiled core, ONNX Runtime or TFLite."""

from typing import TYPE_CHECKING

from ..utils.lazy import export_lazily

if TYPE_CHECKING:
    from .backends import BACKENDS, create_onnx_session
    from .generator import Generator
    from .heads import ClassificationHead, Head, apply_link, to_log_odds
    from .intervals import IntervalBasis
    from .models import FormulaModel, load_device_model, load_trees
    from .scorer import Scorer
else:
    __all__, __getattr__, __dir__ = export_lazily(
        __name__,
        {
            "backends": ["BACKENDS", "create_onnx_session"],
            "generator": ["Generator"],
            "heads": ["ClassificationHead", "Head", "apply_link", "to_log_odds"],
            "intervals": ["IntervalBasis"],
            "models": ["FormulaModel", "load_device_model", "load_trees"],
            "scorer": ["Scorer"],
        },
    )
