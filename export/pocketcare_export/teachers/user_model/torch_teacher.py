"""Wrap a `torch.nn.Module` as a prediction function over DataFrames.

Importing this module imports torch, so import it only for a user model that is a module.
"""

from contextlib import suppress
from copy import deepcopy
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import torch

from ...errors import ExportError
from .output_scale import InferredScale

# Keys are the names of autograd nodes, up to "Backward".
_SCALE_BY_OPERATION: dict[str, InferredScale] = {
    "Sigmoid": "probabilities",
    "Softmax": "probabilities",
    "LogSigmoid": "log_probabilities",
    "LogSoftmax": "log_probabilities",
}
_SCALE_PRESERVING_OPERATIONS = {
    *("View", "UnsafeView", "ReshapeAlias", "Squeeze", "Unsqueeze"),
    *("Select", "Slice", "Unbind", "Split", "Index", "Alias", "Clone", "ToCopy"),
}


class TorchPredictor:
    """Run a copy of `module` in evaluation mode, on a tensor of shape [rows, columns]."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = _copy_module(module)
        # A module from torch.export keeps the mode that it was exported in.
        with suppress(NotImplementedError):
            self._module.eval()
        tensors = chain(self._module.parameters(), self._module.buffers())
        first_tensor = next(filter(torch.is_floating_point, tensors), torch.empty(0))
        self._device = first_tensor.device
        # Half precision would round the inputs: bfloat16 cannot represent 257.
        self._dtype = torch.promote_types(first_tensor.dtype, torch.float32)
        if self._dtype != first_tensor.dtype:
            self._module.to(self._dtype)
        self.takes_frame = False

    def detect_input_type(self, frame: pd.DataFrame) -> None:
        """Set `takes_frame` if the module fails on `frame` as a tensor, but accepts it unchanged."""
        with torch.no_grad():
            with suppress(Exception):
                self._module(self._create_tensor(frame))
                return
            with suppress(Exception):
                self._module(frame.copy())
                self.takes_frame = True

    def __call__(self, frame: pd.DataFrame) -> Any:
        with torch.no_grad():
            outputs = self._module(frame if self.takes_frame else self._create_tensor(frame))
        if isinstance(outputs, torch.Tensor):
            return outputs.detach().cpu().double().numpy()
        if isinstance(outputs, tuple | dict):
            raise TypeError(f"forward must return one tensor, got {type(outputs).__name__}")
        return outputs

    def infer_output_scale(self, frame: pd.DataFrame) -> InferredScale:
        """Return the scale that the last operation of a forward pass on `frame` implies.

        The autograd graph also records functional calls, such as `torch.sigmoid` in `forward`.
        """
        node = None
        # A module that autograd cannot trace has an unknown scale.
        with suppress(Exception), torch.inference_mode(False), torch.enable_grad():
            # The clone is not a leaf, so `forward` may modify it in place.
            inputs = (
                frame if self.takes_frame else self._create_tensor(frame).requires_grad_().clone()
            )
            node = self._module(inputs).grad_fn
        while node is not None:
            operation = node.name().partition("Backward")[0]
            if operation not in _SCALE_PRESERVING_OPERATIONS:
                return _SCALE_BY_OPERATION.get(operation, "unknown")
            node = node.next_functions[0][0]
        return "unknown"

    def _create_tensor(self, frame: pd.DataFrame) -> torch.Tensor:
        values = np.ascontiguousarray(frame.to_numpy(float, na_value=np.nan))
        return torch.tensor(values, dtype=self._dtype, device=self._device)


def _copy_module(module: torch.nn.Module) -> torch.nn.Module:
    # `deepcopy` rejects a non-leaf tensor, such as a cached activation or a pruned weight.
    detached_tensors = {
        id(value): value.detach().clone()
        for submodule in module.modules()
        for value in vars(submodule).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    try:
        # Parameters created in inference mode cannot be traced by autograd.
        with torch.inference_mode(False), torch.no_grad():
            return deepcopy(module, detached_tensors)
    except Exception as error:  # the user's code can raise anything
        raise ExportError(
            f"cannot copy your module ({error!r}): pass a function that calls it in evaluation mode"
        ) from error
