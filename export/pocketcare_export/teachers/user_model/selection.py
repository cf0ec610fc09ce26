"""Select the adapter for a user model."""

import sys
from pathlib import Path
from typing import Any

from ...data.sources import Data
from ...spec.schema import Spec
from .model import UserModel, UserSurvivalModel
from .networks import UserOnnxModel, UserTorchModel
from .onnx_teacher import OnnxPredictor


def wrap_user_model(model: Any, spec: Spec, data_source: Data) -> UserModel:
    wrapper_class: type[UserModel] = UserModel
    if spec.outcome.horizon is not None:
        wrapper_class = UserSurvivalModel
    elif isinstance(model, str | Path):
        wrapper_class = UserOnnxModel
        model = OnnxPredictor(Path(model))
    elif _is_torch_module(model) and not hasattr(model, "predict_proba"):
        from .torch_teacher import TorchPredictor

        wrapper_class = UserTorchModel
        model = TorchPredictor(model)
    # Export computes event-log features, so the user has no table of them.
    return wrapper_class(model, spec, None if spec.events else data_source)


def _is_torch_module(model: Any) -> bool:
    # If torch has not been imported, `model` cannot be one of its modules.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)
