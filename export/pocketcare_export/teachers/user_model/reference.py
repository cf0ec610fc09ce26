"""Export an unmodified scikit-learn teacher with skl2onnx, as a reference model."""

from importlib.util import find_spec
from pathlib import Path
from traceback import walk_tb
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer

from pocketcare.utils import write_atomically

from ...data.cohort import Cohort
from ...errors import ExportError
from ...evaluation.parity_checks import MAX_BACKEND_ERROR
from ...findings import Findings
from .adapters import create_predict_function
from .model import UserModel
from .onnx_teacher import OnnxPredictor


def convert_with_skl2onnx(model: Any, frame: pd.DataFrame) -> bytes:
    """Convert `model` to ONNX bytes.

    The graph has one input per column of `frame` if the first step is a ColumnTransformer, and
    otherwise one matrix input.
    """
    from skl2onnx import convert_sklearn
    from skl2onnx.common import data_types as types

    _register_boosters()
    steps = [step for _, step in getattr(model, "steps", [("", model)])]
    inputs = [("features", types.FloatTensorType([None, frame.shape[1]]))]
    if isinstance(steps[0], ColumnTransformer):
        is_text = {name: not pd.api.types.is_numeric_dtype(frame[name]) for name in frame}
        tensor_types = {True: types.StringTensorType, False: types.FloatTensorType}
        inputs = [(str(name), tensor_types[is_text[name]]([None, 1])) for name in frame]
    try:
        onnx_model = convert_sklearn(
            model,
            initial_types=inputs,
            options={id(steps[-1]): {"zipmap": False}},
            target_opset={"": 18, "ai.onnx.ml": 3},
        )
    except Exception as error:  # skl2onnx converters can raise any exception type
        raise ExportError(
            f"skl2onnx cannot convert your model: {_describe_conversion_error(error)}"
        ) from error
    return onnx_model.SerializeToString()


def _describe_conversion_error(error: BaseException) -> str:
    """Format the root cause of `error`, prefixed with the pipeline step that failed.

    skl2onnx seldom names the step, so it is read from the `operator` local in the traceback.
    """
    while error.__cause__:
        error = error.__cause__
    operators: list[Any] = [
        frame.f_locals.get("operator") for frame, _ in walk_tb(error.__traceback__)
    ]
    step_names = [
        type(operator.raw_operator).__name__
        for operator in operators
        if hasattr(operator, "raw_operator")
    ]
    return ": ".join([*step_names[-1:], " ".join(str(error).split())[:400] or type(error).__name__])


def _register_boosters() -> None:
    from onnxmltools.convert.xgboost.operator_converters.XGBoost import convert_xgboost
    from skl2onnx import update_registered_converter
    from skl2onnx.common.shape_calculator import calculate_linear_classifier_output_shapes as shapes
    from xgboost import XGBClassifier

    converters: dict[type, Any] = {XGBClassifier: convert_xgboost}
    if find_spec("lightgbm"):
        from lightgbm import LGBMClassifier
        from onnxmltools.convert.lightgbm.operator_converters.LightGbm import convert_lightgbm

        converters[LGBMClassifier] = convert_lightgbm
    options = {"nocl": [True, False], "zipmap": [True, False]}
    for estimator_class, converter in converters.items():
        update_registered_converter(
            estimator_class, estimator_class.__name__, shapes, converter, options=options
        )


def write_reference_onnx(
    user_model: UserModel,
    test_cohort: Cohort,
    threshold: float,
    output_path: Path,
    findings: Findings,
) -> dict[str, float] | None:
    """Convert `user_model` with skl2onnx and write the result to `output_path`.

    Return its maximum error and fraction of flipped decisions on `test_cohort`, or None if the
    conversion fails.
    """
    try:
        onnx_model = convert_with_skl2onnx(
            user_model.model, user_model.frame_builder(test_cohort.x)
        )
        actual = user_model.create_predictor(OnnxPredictor(onnx_model))(test_cohort.x)
    except ExportError as conversion_error:
        stale_notice = " The file there is from an earlier build." if output_path.exists() else ""
        findings.add_finding(
            "reference_not_written",
            f"{output_path.name} is not written, and the bundle does not need it.{stale_notice} The "
            f"cause: {conversion_error}",
        )
        return None
    expected = user_model.create_predictor(create_predict_function(user_model.model))(test_cohort.x)
    max_error = float(abs(expected - actual).max())
    flipped_count = np.count_nonzero(
        (test_cohort.compute_risk(expected) >= threshold)
        != (test_cohort.compute_risk(actual) >= threshold)
    )
    if max_error > MAX_BACKEND_ERROR:
        findings.add_finding(
            "reference_differs",
            f"skl2onnx's file differs from your model by up to {max_error:.2g} and flips {flipped_count} of "
            f"{len(test_cohort)} test decisions. The bundle does not use it.",
        )
    with write_atomically(output_path) as temporary_path:
        temporary_path.write_bytes(onnx_model)
    return {"max_error": max_error, "decisions_flipped": float(flipped_count / len(test_cohort))}
