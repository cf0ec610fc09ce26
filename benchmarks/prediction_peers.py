"""Each peer's fastest ordinary path from raw answers to a probability."""

import contextlib
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import tl2cgen
import treelite
from ai_edge_litert.interpreter import Interpreter
from onnx import TensorProto, helper, numpy_helper

from pocketcare.inference.backends import create_onnx_session

from .harness import BENCH_DIRECTORY, is_up_to_date
from .workloads import Workload, load_workload

Row = dict[str, Any]


@cache
def _compile_booster(name: str, kind: str) -> tl2cgen.Predictor:
    library_path = BENCH_DIRECTORY / f"{name}-{kind}.so"
    if not is_up_to_date(library_path):
        trees = treelite.frontend.from_xgboost(load_workload(name, kind).pipeline[-1].get_booster())
        with contextlib.redirect_stdout(sys.stderr):
            tl2cgen.export_lib(trees, "gcc", library_path, {"parallel_comp": 4 * (kind != "trees")})
    return tl2cgen.Predictor(library_path, nthread=1)


def _create_mlp_session(workload: Workload) -> Any:
    """Return a session of the teacher MLP as a bare graph of Gemm, Relu and Sigmoid nodes."""
    model = workload.pipeline[-1]
    nodes = []
    constants = []
    for index, parameters in enumerate(zip(model.coefs_, model.intercepts_, strict=True)):
        names = [f"weights{index}", f"bias{index}"]
        constants += map(numpy_helper.from_array, map(np.float32, parameters), names, strict=True)
        activation = "Relu" if index < len(model.coefs_) - 1 else "Sigmoid"
        nodes.append(helper.make_node("Gemm", [f"x{index}", *names], [f"sum{index}"]))
        nodes.append(helper.make_node(activation, [f"sum{index}"], [f"x{index + 1}"]))
    source, target = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, width])
        for name, width in (("x0", len(model.coefs_[0])), (nodes[-1].output[0], 1))
    )
    graph = helper.make_graph(nodes, "mlp", [source], [target], constants)
    onnx_model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return create_onnx_session(onnx_model.SerializeToString())


def compile_row_expression(workload: Workload) -> str:
    """Return the source of a list with the input of the model files, from the variable `row`."""
    terms = [
        f"{field.values!r}.index(row[{field.name!r}])" if field.values else f"row[{field.name!r}]"
        for field in workload.model.fields
    ]
    return f"[{', '.join(terms)}]"


def _compile_teacher_expression(workload: Workload) -> str:
    """Return the source of a list with the scaled and one-hot input of the teacher's estimator."""
    scaler, encoder = (workload.pipeline[0][name] for name in ("numbers", "categories"))
    scalings = zip(workload.numbers, scaler.mean_.tolist(), scaler.scale_.tolist(), strict=True)
    terms = [f"(row[{name!r}] - {mean}) / {scale}" for name, mean, scale in scalings]
    for name, values in zip(workload.categories, encoder.categories_, strict=True):
        terms += [f"row[{name!r}] == {value!r}" for value in values]
    return f"[{', '.join(terms)}]"


def create_row_peers(workload: Workload) -> dict[str, Callable[[Row], Any]]:
    """Return functions from one row to its risk. Each encodes it with straight-line Python."""
    encode, preprocess = (
        eval(f"lambda row: np.array([{source}], np.float32)")
        for source in (compile_row_expression(workload), _compile_teacher_expression(workload))
    )
    files = workload.model._bundle.files
    session = create_onnx_session(files["model.onnx"])
    interpreter = Interpreter(model_content=files["model.tflite"], num_threads=1)
    interpreter.allocate_tensors()
    input_index = interpreter.get_input_details()[0]["index"]
    output_index = interpreter.get_output_details()[0]["index"]

    def predict_with_litert(row: Row) -> Any:
        interpreter.set_tensor(input_index, encode(row))
        interpreter.invoke()
        return interpreter.get_tensor(output_index)

    peers = {
        "LiteRT": predict_with_litert,
        "onnxruntime": lambda row: session.run(None, {"answers": encode(row)})[0],
    }
    if workload.kind == "net":
        mlp = _create_mlp_session(workload)
        return peers | {"bare MLP": lambda row: mlp.run(None, {"x0": preprocess(row)})[0]}
    predictor = _compile_booster(workload.name, workload.kind)
    return peers | {"tl2cgen": lambda row: predictor.predict(tl2cgen.DMatrix(preprocess(row)))}


def create_batch_peers(workload: Workload) -> dict[str, Callable[[pd.DataFrame], np.ndarray]]:
    """Return functions from a DataFrame to its risks."""
    session = create_onnx_session(workload.model._bundle.files["model.onnx"])

    def predict_with_onnx(frame: pd.DataFrame) -> np.ndarray:
        x = np.empty((len(frame), len(workload.columns)), np.float32)
        x[:, : len(workload.numbers)] = frame[workload.numbers].to_numpy()
        for column, field in enumerate(workload.model.fields):
            if field.values:
                codes, unique_values = frame[field.name].factorize()
                x[:, column] = np.array(list(map(field.values.index, unique_values)))[codes]
        # Chunks that fit the cache are faster than one call.
        chunks = np.array_split(x, len(x) // 512)
        return np.concatenate([session.run(None, {"answers": rows})[0][:, 1] for rows in chunks])

    preprocess = workload.preprocess_frame
    if workload.kind == "net":
        mlp = _create_mlp_session(workload)
        return {
            "onnxruntime": predict_with_onnx,
            "bare MLP": lambda frame: mlp.run(None, {"x0": preprocess(frame)})[0].ravel(),
        }
    booster = workload.pipeline[-1].get_booster()
    predictor = _compile_booster(workload.name, workload.kind)
    return {
        "onnxruntime": predict_with_onnx,
        "XGBoost": lambda frame: booster.inplace_predict(preprocess(frame)),
        "tl2cgen": lambda frame: predictor.predict(tl2cgen.DMatrix(preprocess(frame))).ravel(),
    }
