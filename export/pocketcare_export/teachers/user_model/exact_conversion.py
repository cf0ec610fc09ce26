"""Convert a user model exactly to a neural network or a tree ensemble, if supported."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.linear_model import LogisticRegression

from ...data.cohort import Cohort, Predictor
from ...data.dataset import Dataset
from ...data.synthetic_rows import augment_rows
from ...device_models.converters.ebm import encode_ebm_inputs, read_ebm
from ...device_models.converters.ensembles import Ensemble, read_ensemble
from ...device_models.converters.errors import ExactConversionError
from ...device_models.converters.linear import (
    convert_linear_model,
    find_nonlinear_columns,
    refine_knots,
)
from ...device_models.converters.step_functions import convert_step_model, find_step_thresholds
from ...device_models.converters.trees import (
    ColumnProber,
    ExactTrees,
    Transform,
    convert_tree_ensemble,
)
from ...device_models.serialized_model import SerializedModel
from ...evaluation.parity_checks import MAX_EXACT_ERROR
from ...findings import Findings
from ...spec.schema import Spec
from .adapters import is_statsmodels, predict_with_statsmodels, to_model_input
from .frame_builder import FrameBuilder
from .input_parity import ReferencePredictions
from .privacy_checks import (
    ThresholdsByColumn,
    check_bin_sizes,
    check_leaf_sizes,
    report_extreme_thresholds,
)
from .wrappers import ModelComponents, get_library_name, unwrap_model


class ConversionSource(NamedTuple):
    """A user model, with its input builder, class order and reference predictions."""

    model: Any
    frame_builder: FrameBuilder
    class_order: list[int]
    predict: Predictor
    reference: ReferencePredictions | None


def convert_user_model(
    conversion_source: ConversionSource, dataset: Dataset, spec: Spec, findings: Findings
) -> SerializedModel:
    """Convert `conversion_source.model` exactly, or raise ExactConversionError with the reason."""
    components = unwrap_model(conversion_source.model)
    cohort = dataset.teaching
    if callable(components.estimator):
        raise ExactConversionError(
            "a function, a torch module or an ONNX file can only be run, not read"
        )
    calibration = _read_calibration(components)
    decision_function = _get_decision_function(
        components.estimator, is_calibrated=calibration is not None
    )

    def preprocess_rows(x: np.ndarray) -> Any:
        table = (
            to_model_input(conversion_source.frame_builder(x))
            if components.steps
            else conversion_source.frame_builder(x)
        )
        for step in components.steps:
            table = step.transform(table)
        return table

    def compute_scores(x: np.ndarray) -> np.ndarray:
        assert decision_function
        raw_scores = np.reshape(decision_function(preprocess_rows(x)), (len(x), -1))
        raw_scores = (
            raw_scores * calibration.slope + calibration.offset if calibration else raw_scores
        )
        return raw_scores @ _build_score_mapping(conversion_source.class_order, raw_scores.shape[1])

    trees = None
    thresholds = ThresholdsByColumn()
    try:
        # Probing the range limits can leave a step's domain, such as log's.
        with np.errstate(all="ignore"):
            if decision_function:
                serialized_model, thresholds = _convert_additive_model(
                    compute_scores, dataset, spec
                )
            else:
                trees = _convert_tree_model(
                    components.estimator,
                    calibration,
                    preprocess_rows,
                    conversion_source.class_order,
                    cohort,
                    spec,
                )
                serialized_model = trees.model
    except ExactConversionError:
        raise
    except Exception as error:  # the user's steps can raise anything
        raise ExactConversionError(
            f"its preprocessing does not take every valid answer ({error})"
        ) from error
    _verify_parity(serialized_model, conversion_source, cohort, spec.seed)
    if not spec.allow_small_leaves:
        if trees:
            thresholds = check_leaf_sizes(trees, dataset)
        report_extreme_thresholds(thresholds, dataset, findings)
    return serialized_model


def _verify_parity(
    serialized_model: SerializedModel,
    conversion_source: ConversionSource,
    cohort: Cohort,
    seed: int,
) -> None:
    x = augment_rows(cohort.fields, cohort.x, 20_000, np.random.default_rng(seed))
    for rows, expected in filter(
        None, [ReferencePredictions(x, conversion_source.predict(x)), conversion_source.reference]
    ):
        difference = abs(serialized_model.compute_outputs(cohort.fields, rows) - expected).max()
        if not difference <= MAX_EXACT_ERROR:
            raise ExactConversionError(
                f"it has a step that a copy cannot follow (the copy was {difference:.2g} off)"
            )


class _SigmoidCalibration(NamedTuple):
    """The affine map from a model's raw score to calibrated log-odds."""

    slope: float
    offset: float


def _read_calibration(components: ModelComponents) -> _SigmoidCalibration | None:
    if not components.calibrations:
        return None
    wrapper, *other_wrappers = components.calibrations
    if other_wrappers or wrapper.method != "sigmoid" or len(wrapper.classes_) > 2:
        raise ExactConversionError(
            "only one sigmoid calibration, of two classes, has a device form"
        )
    if len(wrapper.calibrated_classifiers_) > 1:
        raise ExactConversionError(
            "it averages several calibrated models; ensemble=False would fit one"
        )
    (sigmoid,) = wrapper.calibrated_classifiers_[0].calibrators
    return _SigmoidCalibration(-float(sigmoid.a_), -float(sigmoid.b_))


def _get_decision_function(model: Any, is_calibrated: bool) -> Callable[[Any], np.ndarray] | None:
    """Return the decision function of a linear `model`, or None for any other model."""
    if is_statsmodels(model):
        link = getattr(getattr(model.model, "family", model.model), "link", None)
        if type(model.model).__name__ != "MNLogit" and type(link).__name__ != "Logit":
            raise ExactConversionError("its link is not the logit")
        return lambda frame: predict_with_statsmodels(model, frame, which="linear")
    is_linear = hasattr(model, "coef_") and hasattr(model, "decision_function")
    if isinstance(model, LogisticRegression) or (is_linear and is_calibrated):
        return model.decision_function
    return None


def _convert_additive_model(
    score_function: Transform, dataset: Dataset, spec: Spec
) -> tuple[SerializedModel, ThresholdsByColumn]:
    """Convert `score_function`, and return the model with its knots or step thresholds."""
    cohort = dataset.teaching
    prober = ColumnProber(cohort, score_function)
    nonlinear_columns = find_nonlinear_columns(prober)
    if not nonlinear_columns:
        return convert_linear_model(score_function, cohort), {}
    _validate_thresholds_allowed(spec)
    numeric_columns = [column for column, field in enumerate(cohort.inputs) if not field.values]
    detected_steps = {
        column: find_step_thresholds(prober, column, cohort.x[:, column])
        for column in numeric_columns
    }
    step_thresholds = {
        column: thresholds
        for column, thresholds in detected_steps.items()
        if thresholds is not None
    }
    if not spec.allow_small_leaves:
        check_bin_sizes(step_thresholds, dataset)
    if len(step_thresholds) == len(numeric_columns):
        return convert_step_model(prober, step_thresholds, cohort), step_thresholds
    knots = refine_knots(prober, nonlinear_columns)
    return convert_linear_model(score_function, cohort, knots), knots


def _convert_tree_model(
    model: Any,
    calibration: _SigmoidCalibration | None,
    preprocess: Transform,
    class_order: list[int],
    cohort: Cohort,
    spec: Spec,
) -> ExactTrees:
    if get_library_name(model) == "interpret" and hasattr(model, "term_scores_"):
        ensemble = read_ebm(model)
        to_matrix = encode_ebm_inputs
    else:
        sample: Any = preprocess(cohort.x[:2])
        ensemble = read_ensemble(model, sample.shape[1], issparse(sample))
        to_matrix = _to_dense_matrix
    if calibration:
        ensemble = _apply_calibration(ensemble, calibration, hasattr(model, "decision_function"))
    _validate_thresholds_allowed(spec)
    ensemble = _transform_outputs(ensemble, _build_score_mapping(class_order, len(ensemble.bias)))
    return convert_tree_ensemble(ensemble, lambda x: to_matrix(model, preprocess(x)), cohort)


def _validate_thresholds_allowed(spec: Spec) -> None:
    """Raise ExactConversionError if `spec.form` is "net".

    That setting lets a user keep the model's thresholds out of the bundle.
    """
    if spec.form == "net":
        raise ExactConversionError("the spec asks for form = 'net'")


def _apply_calibration(
    ensemble: Ensemble, calibration: _SigmoidCalibration, has_decision_function: bool
) -> Ensemble:
    """Fold `calibration` into the leaf values and bias of `ensemble`.

    scikit-learn calibrates the decision function if there is one, and otherwise the probability.
    """
    if ensemble.link != "identity" and not has_decision_function:
        raise ExactConversionError("its calibration puts a second sigmoid after the model's own")
    scaled_ensemble = _transform_outputs(
        ensemble, calibration.slope * np.eye(len(ensemble.bias))[:, -1:]
    )
    return replace(scaled_ensemble, bias=scaled_ensemble.bias + calibration.offset, link="logistic")


def _build_score_mapping(class_order: list[int], output_count: int) -> np.ndarray:
    """Return the matrix that maps the model's `output_count` scores to `class_order`."""
    return (
        np.eye(output_count)[:, class_order]
        if output_count > 1
        else np.array([[class_order[1] - class_order[0]]])
    )


def _transform_outputs(ensemble: Ensemble, projection_matrix: np.ndarray) -> Ensemble:
    trees = [replace(tree, values=tree.values @ projection_matrix) for tree in ensemble.trees]
    return replace(ensemble, trees=trees, bias=ensemble.bias @ projection_matrix)


def _to_dense_matrix(model: Any, table: Any) -> np.ndarray:
    """Convert `table` to the trees' dense numeric input, with native categories as codes."""
    if getattr(model, "_preprocessor", None) is not None:  # HistGradientBoosting's own encoder
        table = model._preprocessor.transform(table)
    if isinstance(table, pd.DataFrame):
        category_codes = {
            name: table[name].cat.codes.replace(-1, np.nan)
            for name in table.select_dtypes("category")
        }
        table = table.assign(**category_codes)
    return np.asarray(table.toarray() if issparse(table) else table, float)
