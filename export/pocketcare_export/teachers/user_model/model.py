"""Run a user model on encoded rows, and select exact conversion or distillation."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.compose import ColumnTransformer
from sklearn.metrics import roc_auc_score

from pocketcare.inputs import normalize_category

from ...data.cohort import Cohort, Predictor, SurvivalCohort
from ...data.dataset import Dataset
from ...data.labels import find_label_indexes
from ...data.sources import Data, RawTable
from ...device_models.converters.errors import ExactConversionError
from ...errors import ExportError, SpecError
from ...evaluation.parity_checks import MAX_EXACT_ERROR
from ...findings import Findings
from ...spec.schema import Spec
from ...utils.chunks import apply_in_chunks
from ...utils.progress import log_message
from ..teacher import Teacher
from .adapters import PredictFunction, create_predict_function, read_input_signature, refit_model
from .columns import create_column_order_error, match_columns
from .exact_conversion import ConversionSource, convert_user_model
from .frame_builder import FrameBuilder
from .input_parity import ReferencePredictions, check_input_parity
from .output_scale import OutputScale, convert_to_probabilities
from .user_table import read_user_table
from .wrappers import unwrap_model

# Reject the class order if a permutation of the output columns improves the summed AUC by this much.
_MIN_REORDER_AUC_GAIN = 0.15


class TeacherError(ExportError):
    """The user model raised an exception or returned invalid probabilities."""


class UserModel[Kind: Cohort]:
    """Adapt a user's fitted classifier to encoded rows."""

    _input_description = "a DataFrame of the features"

    def __init__(self, model: Any, spec: Spec, data_source: Data | None) -> None:
        self.model = getattr(model, "best_estimator_", model)
        self._spec = spec
        self._data_source = data_source
        self._predict_function = self._create_predict_function(self.model)
        self._is_function = self._predict_function is self.model
        self._output_scale: OutputScale = spec.teacher_output or "probabilities"
        if self._output_scale != "probabilities" and not self._is_function:
            raise SpecError(
                "teacher_output applies only to a torch module, an ONNX file or a function: remove it"
            )
        # Refitting does not change a frozen model, which would overstate the robustness of advice.
        self._can_refit = (
            hasattr(self.model, "get_params") and not unwrap_model(self.model).is_frozen
        )

    def _create_predict_function(self, model: Any) -> PredictFunction:
        return create_predict_function(model)

    def bind_cohort(self, cohort: Kind, raw_table: RawTable) -> list[bool]:
        """Match the model's columns, categories and class order to `cohort`.

        Return, for each input field, whether it can be missing and the model accepts NaN in it.
        """
        self._cohort = cohort
        signature = read_input_signature(self.model)
        column_mapping = match_columns(
            signature,
            [field.name for field in cohort.inputs],
            self._spec.teacher_columns,
            selects_columns=isinstance(unwrap_model(self.model).input_step, ColumnTransformer),
        )
        self._table = None
        if self._data_source is not None:
            self._table = read_user_table(
                self._data_source, raw_table, cohort.inputs, column_mapping, self.model
            )
        self.frame_builder = FrameBuilder(cohort.inputs, column_mapping, self._table)
        sample_cohort = cohort.sample_rows(5000)
        imputed_rows = np.where(
            np.isnan(sample_cohort.x),
            np.array([input_field.fallback for input_field in cohort.inputs]),
            sample_cohort.x,
        )
        self._prepare_prediction(sample_cohort, imputed_rows)
        if (
            signature.column_count is None
            and not self._is_function
            and self._spec.teacher_columns is None
        ):
            self._check_order_invariance(imputed_rows[:200])
        self.class_order = self._resolve_class_order(sample_cohort, imputed_rows)
        has_missing = np.isnan(cohort.x).any(0)
        return [
            bool(field.optional or has_missing[column])
            and self._can_accept_missing_value(imputed_rows[:3], column)
            for column, field in enumerate(cohort.inputs)
        ]

    def _prepare_prediction(self, sample_cohort: Kind, x: np.ndarray) -> None:
        """Set up the state that a subclass needs to predict. `x` is `sample_cohort.x`, imputed."""

    def _check_order_invariance(self, x: np.ndarray) -> None:
        """Raise SpecError if a model without column metadata depends on the column order of `x`."""
        frame = self.frame_builder(x)
        expected = self._predict_frame(self._predict_function, frame)
        with suppress(TeacherError):
            rotated_frame = frame.iloc[:, np.roll(range(frame.shape[1]), 1)]
            if (
                abs(self._predict_frame(self._predict_function, rotated_frame) - expected).max()
                <= MAX_EXACT_ERROR
            ):
                return
        raise create_column_order_error(
            "does not tell the names of its columns, and their order matters to it"
        )

    def _can_accept_missing_value(self, x: np.ndarray, column_index: int) -> bool:
        x = x.copy()
        x[0, column_index] = np.nan
        try:
            self._predict_frame(self._predict_function, self.frame_builder(x))
        except TeacherError:
            return False
        return True

    def _predict_frame(self, predict_function: PredictFunction, frame: pd.DataFrame) -> np.ndarray:
        outputs = self._compute_raw_outputs(predict_function, frame)
        return self._validate_outputs(
            convert_to_probabilities(outputs, self._output_scale), len(frame)
        )

    def _compute_raw_outputs(
        self, predict_function: PredictFunction, frame: pd.DataFrame
    ) -> np.ndarray:
        try:
            result = predict_function(frame.copy())
            outputs = np.asarray(result.detach() if hasattr(result, "detach") else result, float)
        except Exception as error:  # the user's code can raise anything
            raise TeacherError(
                f"your model failed on {self._input_description}: {error!r}"
            ) from error
        if outputs.size == len(frame):
            return outputs.reshape(-1, 1)
        # `squeeze` removes the batch axis of a single row.
        return outputs.reshape(1, -1) if len(frame) == 1 else outputs

    def _validate_outputs(self, outputs: np.ndarray, row_count: int) -> np.ndarray:
        class_count = len(self._cohort.classes)
        if outputs.size == row_count and class_count == 2:
            risk = outputs.reshape(-1, 1)
            outputs = np.where(self._cohort.class_signs > 0, risk, 1 - risk)
        if outputs.shape != (row_count, class_count):
            raise TeacherError(
                f"your model must give {class_count} probabilities a row, not {outputs.shape[1:]}"
            )
        if not ((outputs >= -1e-6).all() and np.allclose(outputs.sum(1), 1, atol=1e-3)):
            message = "your model must give probabilities, from 0 to 1 and summing to 1"
            if self._is_function and not self._spec.teacher_output and (outputs < 0).any():
                message += (
                    '. If it gives "logits" or "log_probabilities", set teacher_output to that at '
                    "the top of the spec"
                )
            raise TeacherError(message)
        return outputs

    def _resolve_class_order(self, sample_cohort: Kind, x: np.ndarray) -> list[int]:
        """Return the model's output column index for each of `sample_cohort.classes`."""
        outputs = self._predict_frame(self._predict_function, self.frame_builder(x))
        classes = sample_cohort.classes
        declared_classes = self._spec.outcome.teacher_classes
        if declared_classes and len(
            find_label_indexes(declared_classes, classes, "outcome.teacher_classes")
        ) < len(classes):
            raise SpecError(f"outcome.teacher_classes must list all of {', '.join(classes)}")
        model_classes: Any = getattr(self.model, "classes_", ())
        labels = [normalize_category(label) for label in declared_classes or model_classes]
        if sorted(labels) == sorted(map(normalize_category, classes)):
            return [labels.index(normalize_category(label)) for label in classes]
        present_codes = [code for code in range(len(classes)) if code in sample_cohort.y]
        auc_matrix = np.array(
            [
                [roc_auc_score(sample_cohort.y == class_code, scores) for scores in outputs.T]
                for class_code in present_codes
            ]
        )
        if (
            auc_matrix[linear_sum_assignment(-auc_matrix)].sum()
            > auc_matrix[range(len(present_codes)), present_codes].sum() + _MIN_REORDER_AUC_GAIN
        ):
            raise SpecError(
                f"your model's columns do not seem to be in the order {', '.join(classes)}: give "
                "their order as outcome.teacher_classes"
            )
        return list(range(len(classes)))

    def create_predictor(self, predict_function: PredictFunction) -> Predictor:
        def predict_chunk(x: np.ndarray) -> np.ndarray:
            return self._predict_frame(predict_function, self.frame_builder(x))[:, self.class_order]

        return lambda x: apply_in_chunks(predict_chunk, x, 4096)

    def _encode_labels(self, cohort: Kind) -> np.ndarray:
        return np.asarray(self.model.classes_)[np.array(self.class_order)[cohort.y]]

    def _refit_predictor(self, cohort: Kind, seed: int) -> Predictor | None:
        try:
            refitted_model = refit_model(
                self.model, self.frame_builder(cohort.x), self._encode_labels(cohort)
            )
            return self.create_predictor(self._create_predict_function(refitted_model))
        except Exception as error:  # noqa: BLE001  It needs more than rows, such as an evaluation set.
            if self._can_refit:
                log_message(f"Your model cannot be refitted on rows alone: {str(error)[:200]}")
            self._can_refit = False
            return None

    def _check_table_parity(
        self, dataset: Dataset, findings: Findings
    ) -> ReferencePredictions | None:
        if self._table is None:
            return None
        for name in self._table.na_category_features:
            findings.add_finding(
                "category_read_as_blank",
                f"pandas reads a category of {name}, such as None or NA, as blank, so your model "
                "gets it as a blank. If it was fitted on the text, pass that DataFrame as the data.",
            )
        return check_input_parity(
            self._table,
            dataset.teaching.inputs,
            self.frame_builder,
            lambda frame: self._predict_frame(self._predict_function, frame)[:, self.class_order],
        )

    def _report_threshold_mismatch(self, findings: Findings) -> None:
        threshold = unwrap_model(self.model).threshold
        if threshold is None or len(self.class_order) != 2:
            return
        if self.class_order[self._cohort.bad[0]] == 0:
            threshold = 1 - threshold
        if not abs(threshold - (self._spec.outcome.threshold or np.inf)) < 1e-3:
            findings.add_finding(
                "threshold_differs",
                "the bundle takes its threshold from the spec, not from your model; to decide as "
                f"your model does, set outcome.threshold = {threshold:.4g}.",
            )

    def build_teacher(self, dataset: Dataset, findings: Findings) -> Teacher:
        predict = self.create_predictor(self._predict_function)
        reference = self._check_table_parity(dataset, findings)
        self._report_threshold_mismatch(findings)
        refit = (
            self._refit_predictor if self._can_refit and hasattr(self.model, "classes_") else None
        )
        try:
            conversion_source = ConversionSource(
                self.model, self.frame_builder, self.class_order, predict, reference
            )
            serialized_model = convert_user_model(conversion_source, dataset, self._spec, findings)
        except ExactConversionError as error:
            return Teacher("own", predict, refit, distillation_reason=str(error))
        return Teacher("own", predict, refit, serialized_model)


class UserSurvivalModel(UserModel[SurvivalCohort]):
    """Adapt a scikit-survival or lifelines model whose time unit matches the table's."""

    def _create_predict_function(self, model: Any) -> PredictFunction:
        if not hasattr(model, "predict_survival_function"):
            raise ExportError(
                "a survival teacher needs predict_survival_function, as in scikit-survival or lifelines"
            )
        if not hasattr(model, "get_params"):
            # lifelines returns one column per row index, grouped by stratum.
            return lambda frame: (
                model.predict_survival_function(frame, times=self._times)[frame.index].T
            )
        estimator = model[-1] if hasattr(model, "steps") else model

        def predict_curves(frame: pd.DataFrame) -> np.ndarray:
            survival = model.predict_survival_function(frame, return_array=True)
            return np.c_[np.ones(len(frame)), survival][
                :, estimator.unique_times_.searchsorted(self._times, "right")
            ]

        return predict_curves

    def _prepare_prediction(self, sample_cohort: SurvivalCohort, x: np.ndarray) -> None:
        self._times = np.array(sample_cohort.times)

    def _resolve_class_order(self, sample_cohort: SurvivalCohort, x: np.ndarray) -> list[int]:
        return list(
            range(self._predict_frame(self._predict_function, self.frame_builder(x[:10])).shape[1])
        )

    def _validate_outputs(self, outputs: np.ndarray, row_count: int) -> np.ndarray:
        if (
            outputs.shape != (row_count, len(self._times))
            or not (abs(outputs - 0.5) <= 0.5 + 1e-6).all()
        ):
            raise TeacherError(
                "your model must give a survival curve, from 1 down to 0, for each row"
            )
        return outputs

    def _encode_labels(self, cohort: SurvivalCohort) -> np.ndarray:
        return cohort.labels

    def build_teacher(self, dataset: Dataset, findings: Findings) -> Teacher:
        self._check_table_parity(dataset, findings)
        refit = self._refit_predictor if self._can_refit else None
        reason = "survival models have no exact device form"
        return Teacher(
            "own",
            self.create_predictor(self._predict_function),
            refit,
            distillation_reason=reason,
            target_error=0.015,
        )
