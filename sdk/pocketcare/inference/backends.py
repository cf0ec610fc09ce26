"""Adapters for the ONNX and TFLite runtimes that execute a bundle's model files."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from threading import Lock
from typing import Any

import numpy as np

from ..bundle.archive import MODEL_FILES, Bundle
from ..bundle.arrays import ArrayMapping
from ..core.models import DeviceModel
from ..core.trees import TreeEnsembleModel
from ..errors import BundleError, format_install_hint
from ..inputs.expressions import find_float32_alias
from .models import FormulaModel

BACKENDS = ("numpy", *MODEL_FILES)

Runtime = Callable[[np.ndarray], np.ndarray]


def import_onnxruntime() -> Any:
    # onnxruntime writes a device id and sends telemetry unless this is set before its import.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    return import_module("onnxruntime")


def create_onnx_session(model_bytes: bytes) -> Any:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    # Block tensors that reference external files: no path under the null device exists.
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", os.devnull
    )
    return onnxruntime.InferenceSession(model_bytes, options, providers=["CPUExecutionProvider"])


def _load_onnx_runtime(model_bytes: bytes) -> Runtime:
    session = create_onnx_session(model_bytes)
    return lambda x: session.run(None, {"answers": x})[0]


def _load_tflite_runtime(model_bytes: bytes) -> Runtime:
    try:
        litert = import_module("ai_edge_litert.interpreter")
    except ImportError:
        litert = import_module("tflite_runtime.interpreter")
    interpreter = litert.Interpreter(
        model_content=model_bytes,
        num_threads=1,
        experimental_op_resolver_type=litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    input_index = interpreter.get_input_details()[0]["index"]
    output_index = interpreter.get_output_details()[0]["index"]
    lock = Lock()
    shape = None

    def run_inference(x: np.ndarray) -> np.ndarray:
        nonlocal shape
        with lock:  # the interpreter's tensors are shared between threads
            if x.shape != shape:
                interpreter.resize_tensor_input(input_index, x.shape)
                interpreter.allocate_tensors()
                shape = x.shape
            interpreter.set_tensor(input_index, x)
            interpreter.invoke()
            return interpreter.get_tensor(output_index)

    return run_inference


def load_runtime(backend: str, model_bytes: bytes, test_inputs: np.ndarray) -> Runtime:
    """Load `model_bytes` into the runtime `backend`, and run it once on `test_inputs`."""
    try:
        runtime = {"onnx": _load_onnx_runtime, "tflite": _load_tflite_runtime}[backend](model_bytes)
        runtime(test_inputs)
    except ImportError:
        raise BundleError(format_install_hint(f"the {backend} backend", backend)) from None
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise BundleError(f"{backend} cannot run this bundle: {error}") from error
    return runtime


def run_on_flat_rows(runtime: Runtime, column_count: int, flat_rows: Any) -> Any:
    """Run `runtime` on rows that are end to end in `flat_rows`, and flatten its output."""
    return runtime(np.array(flat_rows, np.float32).reshape(-1, column_count)).ravel()


def create_model_runtime(backend: str, bundle: Bundle, device_model: DeviceModel) -> Runtime:
    """Return a function from encoded rows to the outputs of the model file of `bundle` on `backend`."""
    to_input = create_input_converter(device_model, bundle.arrays)
    test_inputs = to_input(bundle.arrays["self_test.inputs"])
    runtime = load_runtime(backend, bundle.files[MODEL_FILES[backend]], test_inputs)
    if isinstance(device_model, FormulaModel):
        # 0.12 is 0.11999999 in float32, which is below a threshold of 0.12.
        return lambda x: runtime(to_input(x)).astype(float).round(6)
    return lambda x: runtime(to_input(x))


def create_input_converter(device_model: DeviceModel, arrays: ArrayMapping) -> Runtime:
    """Return a function from encoded rows to the float32 input of the model files of `device_model`.

    Plain rounding could move a value across a threshold.
    """
    if isinstance(device_model, FormulaModel):
        return partial(_round_around_thresholds, device_model.thresholds)
    if not isinstance(device_model, TreeEnsembleModel):
        return lambda x: x.astype(np.float32, order="C")
    # A value in each bin of each column: NaN, one below all thresholds, then the thresholds.
    starts = arrays["trees.cut_starts"][:-1].astype(np.intp)
    bin_values = np.insert(
        arrays["trees.float32_cuts"].astype(np.float32),
        starts.repeat(2),
        np.tile([np.nan, -1e35], len(starts)),
    )
    offsets = starts + 2 * np.arange(len(starts))
    return lambda x: np.ascontiguousarray(bin_values[device_model.compute_bins(x) + offsets])


def _round_around_thresholds(thresholds: list[tuple[int, float]], x: np.ndarray) -> np.ndarray:
    """Convert `x` to float32, keeping each value on its side of each (column, threshold)."""
    with np.errstate(over="ignore"):
        rounded = x.astype(np.float32, order="C")
        for column, threshold in thresholds:
            float32_threshold = np.float32(threshold)
            exact_values = x[:, column].astype(float)
            is_on_threshold = rounded[:, column] == float32_threshold
            if (alias := find_float32_alias(threshold)) is not None:
                # The built-in backend also reads this value as the threshold.
                is_on_threshold &= exact_values != alias
            # Some processors flush subnormal numbers to zero.
            gap = max(np.spacing(abs(float32_threshold)), np.float32(1e-30))
            rounded[is_on_threshold, column] += gap * np.sign(
                exact_values[is_on_threshold] - threshold
            )
    return rounded
