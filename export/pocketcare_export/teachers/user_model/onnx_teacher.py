"""Wrap an ONNX classifier as a prediction function over DataFrames."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pocketcare.inference import create_onnx_session

from ...errors import ExportError
from .output_scale import InferredScale

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto

_DTYPES = {
    "float16": np.float16,
    "float": np.float32,
    "double": float,
    "int64": np.int64,
    "int32": np.int32,
    "bool": bool,
}
_SCALE_BY_OPERATION: dict[str, InferredScale] = {
    "Sigmoid": "probabilities",
    "Softmax": "probabilities",
    "LogSoftmax": "log_probabilities",
    "Gemm": "unknown",
    "MatMul": "unknown",
}
_SCALE_PRESERVING_OPERATIONS = {
    *("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Gather", "Slice")
}
_ARITHMETIC_OPERATIONS = {"Add", "Sub", "Mul", "Div", "Neg"}
# A graph with a constant batch size cannot accept two consecutive row counts.
_PROBE_ROW_COUNTS = (2, 3)
_MAX_PROBED_BATCH_SIZE = 2**17


class OnnxPredictor:
    """Map a DataFrame to the outputs of an ONNX model, given as a path or as serialized bytes.

    The model must take one matrix of all features, or one input per feature with that feature's
    name. Its batch size may be fixed.
    """

    def __init__(self, model_source: Path | bytes) -> None:
        try:
            model = _load_model(model_source)
            self.session = create_onnx_session(model.SerializeToString())
        except ExportError:
            raise
        except Exception as error:  # protobuf and onnxruntime have no narrower common base class
            raise ExportError(f"cannot load the teacher as an ONNX file: {error}") from error
        float_outputs = [
            output.name
            for output in self.session.get_outputs()
            if re.search("float|double", output.type)
        ]
        if not float_outputs:
            raise ExportError("the ONNX teacher has no output of probabilities")
        self._output_name = next(
            (name for name in float_outputs if "prob" in name.lower()), float_outputs[-1]
        )
        self.inferred_scale = _infer_output_scale(model.graph, self._output_name)
        # None is a dynamic batch size. The first successful call leaves one candidate.
        self._batch_sizes: list[int | None] = [
            None,
            *sorted({1, *_iter_constant_batch_sizes(model.graph)}),
        ]
        for model_input in self.session.get_inputs():
            if model_input.shape and isinstance(size := model_input.shape[0], int) and size > 0:
                self._batch_sizes = [size]

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        feed = build_onnx_feed(self.session, frame)
        if len(self._batch_sizes) > 1:
            self._select_batch_size(feed, len(frame))
        return self._run_batches(feed, len(frame), self._batch_sizes[0] or len(frame))

    def _select_batch_size(self, feed: dict[str, np.ndarray], row_count: int) -> None:
        """Keep the first of `_batch_sizes` with which the graph runs on `feed`, if there is one."""
        for batch_size in self._batch_sizes:
            with suppress(Exception):
                for probe_size in (batch_size,) if batch_size else _PROBE_ROW_COUNTS:
                    self._run_batches(feed, min(row_count, probe_size), probe_size)
                self._batch_sizes = [batch_size]
                return

    def _run_batches(
        self, feed: dict[str, np.ndarray], row_count: int, batch_size: int
    ) -> np.ndarray:
        """Run the first `row_count` rows of `feed`, padding the last batch with repeated rows."""
        row_indexes = np.arange(row_count + -row_count % batch_size) % row_count
        padded_feed = {name: values[row_indexes] for name, values in feed.items()}
        results = []
        for start in range(0, row_count, batch_size):
            batch = {
                name: values[start : start + batch_size] for name, values in padded_feed.items()
            }
            (result,) = self.session.run([self._output_name], batch)
            if type(result) is list:
                # skl2onnx gives a dict per row by default, whose keys are in the order of the classes.
                result = np.array([list(row.values()) for row in result])
            if result.shape[:1] != (batch_size,) and batch_size not in (1, result.size):
                raise ValueError(f"expected {batch_size} output rows, got the shape {result.shape}")
            results.append(result.reshape(batch_size, -1))
        return np.concatenate(results)[:row_count]


def _load_model(model_source: Path | bytes) -> ModelProto:
    """Parse `model_source`. For a path, also read the external data in its directory."""
    import onnx

    if isinstance(model_source, bytes):
        return onnx.load_model_from_string(model_source)
    model = onnx.load_model(model_source, "protobuf", load_external_data=False)
    try:
        # onnx rejects an absolute location, a link, and a location outside the directory.
        onnx.load_external_data_for_model(model, str(model_source.absolute().parent))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise ExportError(
            f"cannot read the external data of {model_source}. It must be a regular file in the "
            "model's directory: copy it there, or save a single file (external_data=False in "
            f"torch.onnx.export). The cause: {error}"
        ) from error
    return model


def _iter_constant_batch_sizes(graph: GraphProto) -> Iterator[int]:
    """Yield each constant first dimension of the outputs of `graph` and of its Reshape targets."""
    from onnx.numpy_helper import to_array

    constants = {tensor.name: tensor for tensor in graph.initializer} | {
        node.output[0]: node.attribute[0].t
        for node in graph.node
        if node.op_type == "Constant" and node.attribute[0].name == "value"
    }
    shapes = [
        *(
            [axis.dim_value for axis in output.type.tensor_type.shape.dim]
            for output in graph.output
        ),
        *(
            to_array(constants[node.input[-1]]).tolist()
            for node in graph.node
            if node.op_type == "Reshape" and node.input[-1] in constants
        ),
    ]
    return (shape[0] for shape in shapes if shape and 0 < shape[0] <= _MAX_PROBED_BATCH_SIZE)


def _infer_output_scale(graph: GraphProto, output_name: str) -> InferredScale:
    """Return the scale that the last operations before `output_name` in `graph` imply."""
    scales: dict[str, InferredScale] = {}
    # The nodes of an ONNX graph are in topological order.
    for node in graph.node:
        input_scales = [scales.get(name) for name in node.input]
        scale = _SCALE_BY_OPERATION.get(node.op_type)
        if node.op_type in _SCALE_PRESERVING_OPERATIONS:
            scale = input_scales[0]
        elif node.op_type == "Log":
            scale = "log_probabilities" if input_scales == ["probabilities"] else "unknown"
        elif node.op_type in _ARITHMETIC_OPERATIONS and "unknown" in input_scales:
            # A bias or a temperature after a linear layer leaves the scale unknown.
            scale = "unknown"
        scales.update(dict.fromkeys(node.output, scale))
    return scales.get(output_name)


def read_onnx_columns(session: Any) -> tuple[list[str] | None, int]:
    """Return the input column names of `session`, and the column count.

    The names are None for a single matrix input. The count is 0 for a dynamic dimension.
    """
    inputs = session.get_inputs()
    widths = [model_input.shape[-1] if len(model_input.shape) > 1 else 1 for model_input in inputs]
    if all(width == 1 for width in widths):
        return [model_input.name for model_input in inputs], len(inputs)
    if len(inputs) > 1:
        raise ExportError(
            "the ONNX teacher must take one matrix, or one input for each column: pass a function "
            "that feeds it"
        )
    return None, widths[0] if isinstance(widths[0], int) else 0


def build_onnx_feed(session: Any, frame: pd.DataFrame) -> dict[str, np.ndarray]:
    # skl2onnx rewrites names that are not identifiers.
    columns = {re.sub(r"\W", "_", str(name)): name for name in frame} | {
        name: name for name in frame
    }
    feed = {}
    for model_input in session.get_inputs():
        input_frame = frame[[columns[model_input.name]]] if model_input.name in columns else frame
        element_type = model_input.type.removeprefix("tensor(").removesuffix(")")
        if element_type == "string":
            values = input_frame.astype(object).fillna("").astype(str).to_numpy()
        elif element_type in ("float16", "float", "double") or not input_frame.isna().any(
            axis=None
        ):
            values = input_frame.to_numpy().astype(_DTYPES[element_type])
        else:
            raise ValueError(f"{model_input.name} cannot be blank")
        feed[model_input.name] = values.ravel() if len(model_input.shape) == 1 else values
    return feed
