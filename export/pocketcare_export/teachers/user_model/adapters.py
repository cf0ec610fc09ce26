"""Per-library adapters for prediction, refitting and column metadata."""

import json
from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from ...errors import ExportError
from .onnx_teacher import OnnxPredictor, read_onnx_columns
from .wrappers import get_library_name, unwrap_model

PredictFunction = Callable[[pd.DataFrame], Any]

_XGBOOST_PROBABILITY_OBJECTIVES = ("binary:logistic", "reg:logistic", "multi:softprob")


class InputSignature(NamedTuple):
    """A model's column names and count, or None if unknown. A `column_count` of 0 is dynamic."""

    column_names: list[str] | None = None
    column_count: int | None = None
    # LightGBM and skl2onnx store `age years` as `age_years`.
    rewrites_names: bool = False


def create_predict_function(model: Any) -> PredictFunction:
    if hasattr(model, "predict_proba"):
        return lambda frame: model.predict_proba(to_model_input(frame))
    if is_booster(model):
        predict = (
            model.predict
            if get_library_name(model) == "lightgbm"
            else _create_xgboost_predictor(model)
        )
        return lambda frame: _to_class_probabilities(predict(frame))
    if is_statsmodels(model):
        if any(getattr(model.model, key, None) is not None for key in ("offset", "exposure")):
            raise ExportError(
                "your statsmodels model has an offset or exposure, which is not among its columns: "
                "pass a function that supplies it"
            )
        return lambda frame: _to_class_probabilities(predict_with_statsmodels(model, frame))
    if not callable(model):
        raise ExportError(
            "a teacher needs predict_proba, or to be a Booster, a statsmodels result, a torch "
            f"module, a function or an ONNX file; this {type(model).__name__} is none of those"
        )
    return model


def to_model_input(frame: pd.DataFrame) -> Any:
    """Convert `frame` to an array if its labels are integers, and otherwise return it unchanged.

    A model with unnamed columns was fitted on an array, and its steps may use array indexing.
    """
    return frame.to_numpy() if frame.columns.inferred_type == "integer" else frame


def is_booster(model: Any) -> bool:
    return get_library_name(model) in ("xgboost", "lightgbm") and type(model).__name__ == "Booster"


def is_statsmodels(model: Any) -> bool:
    return get_library_name(model) == "statsmodels" and hasattr(model, "params")


def _to_class_probabilities(predictions: Any) -> np.ndarray:
    """Expand one-dimensional `predictions` to two probability columns.

    XGBoost, LightGBM and statsmodels return the probability of the second class, whether or not it
    is the adverse class.
    """
    outputs = np.asarray(predictions, float)
    return np.c_[1 - outputs, outputs] if outputs.ndim == 1 else outputs


def _create_xgboost_predictor(booster: Any) -> PredictFunction:
    from xgboost import DMatrix

    objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
    if objective not in _XGBOOST_PROBABILITY_OBJECTIVES:
        raise ExportError(
            f"your Booster's objective is {objective}, which gives no probabilities: use one of "
            + ", ".join(_XGBOOST_PROBABILITY_OBJECTIVES)
        )
    return lambda frame: booster.predict(DMatrix(frame, enable_categorical=True))


def predict_with_statsmodels(
    fitted_model: Any, frame: pd.DataFrame, **predict_kwargs: str
) -> np.ndarray:
    """Return the predictions of the statsmodels `fitted_model` for `frame`.

    A formula model reads `frame` directly. Otherwise the constant column is reinserted at its
    index.
    """
    model = fitted_model.model
    if getattr(model, "formula", None):
        return np.asarray(fitted_model.predict(frame, **predict_kwargs), float)
    matrix = frame.to_numpy(float)
    constant_index = model.data.const_idx
    if constant_index is not None:
        matrix = np.insert(
            matrix,
            constant_index,
            1 if model.exog is None else model.exog[0, constant_index],
            axis=1,
        )
    return np.asarray(fitted_model.predict(matrix, **predict_kwargs), float)


def read_input_signature(model: Any) -> InputSignature:
    if isinstance(model, OnnxPredictor):
        return InputSignature(*read_onnx_columns(model.session), rewrites_names=True)
    if is_statsmodels(model):
        return _read_statsmodels_signature(model.model)
    input_step = unwrap_model(model).input_step
    library = get_library_name(input_step)
    if is_booster(input_step) and library == "xgboost":
        return InputSignature(input_step.feature_names, input_step.num_features())
    if is_booster(input_step):
        column_names = input_step.feature_name()
    else:
        column_names = getattr(
            input_step, "feature_names_" if library == "catboost" else "feature_names_in_", None
        )
    if column_names is None:
        return InputSignature(column_count=getattr(input_step, "n_features_in_", None) or None)
    return InputSignature(list(map(str, column_names)), len(column_names), library == "lightgbm")


def _read_statsmodels_signature(model: Any) -> InputSignature:
    if getattr(model, "formula", None):
        return InputSignature()
    column_names = [
        name for index, name in enumerate(model.data.xnames) if index != model.data.const_idx
    ]
    # For an array, statsmodels generates the names x1, x2 and so on.
    is_named = not isinstance(model.data.orig_exog, np.ndarray)
    return InputSignature(column_names if is_named else None, len(column_names))


def refit_model(model: Any, frame: pd.DataFrame, labels: np.ndarray) -> Any:
    if get_library_name(model) == "catboost":
        # Categorical columns may have been passed to `fit`, so restore them. Disable logging.
        logging_params = ("verbose", "verbose_eval", "logging_level", "silent", "metric_period")
        params = {
            key: value for key, value in model.get_params().items() if key not in logging_params
        }
        params |= {"cat_features": model.get_cat_feature_indices(), "allow_writing_files": False}
        return type(model)(**params, silent=True).fit(frame, labels)
    try:
        model_copy = clone(model)
    except RuntimeError:  # a step, such as CatBoost, copies its parameters, which `clone` rejects
        model_copy = deepcopy(model)
    return model_copy.fit(to_model_input(frame), labels)
