"""Create a user's own model that gives a simulated cohort's true risk."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

_SETTINGS = 'teacher_columns = ["age", "systolic", "lactate"]'
_COEFFICIENTS = np.float32([0.035, 0.025, 0.5])
_CENTERS = np.float32([54, 135, 2.8])


def create_user_model(scenario, directory):
    """Return the model, and the spec line that it needs. An ONNX file has a batch size of 1."""
    bias = np.float32([scenario.intercept - _COEFFICIENTS @ _CENTERS])
    if scenario.user_model == "torch":
        import torch

        layer = torch.nn.Linear(3, 1)
        layer.load_state_dict(
            {"weight": torch.tensor(_COEFFICIENTS[None]), "bias": torch.tensor(bias)}
        )
        return torch.nn.Sequential(torch.nn.Dropout(0.5), layer, torch.nn.Sigmoid()), _SETTINGS
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["x", "weights", "bias"], ["logit"]),
            helper.make_node("Sigmoid", ["logit"], ["risk"]),
        ],
        "logistic",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 3])],
        [helper.make_tensor_value_info("risk", onnx.TensorProto.FLOAT, [1, 1])],
        [
            numpy_helper.from_array(_COEFFICIENTS[:, None], "weights"),
            numpy_helper.from_array(bias, "bias"),
        ],
    )
    path = Path(directory, "teacher.onnx")
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, path, save_as_external_data=True, location="teacher.data", size_threshold=0)
    return path, _SETTINGS
