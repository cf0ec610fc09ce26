"""Adapt torch modules and ONNX files, whose output scale is read from their last operation."""

import numpy as np
import pandas as pd

from ...data.cohort import Cohort
from .columns import create_column_order_error
from .model import TeacherError, UserModel
from .output_scale import InferredScale, resolve_output_scale

# Allows for float32 kernels whose summation order depends on the batch size.
_MAX_BATCH_DIFFERENCE = 1e-3


class UserNetwork(UserModel[Cohort]):
    """Adapt a model that maps a batch of rows to probabilities, logits or log-probabilities."""

    def _inspect_model(self, frame: pd.DataFrame) -> InferredScale:
        """Validate the model's input type on `frame`, and return what its graph implies."""
        raise NotImplementedError

    def _prepare_prediction(self, sample_cohort: Cohort, x: np.ndarray) -> None:
        frame = self.frame_builder(x)
        inferred_scale = self._inspect_model(frame)
        outputs = self._compute_raw_outputs(self._predict_function, frame)
        self._output_scale = resolve_output_scale(
            outputs, self._spec.teacher_output, inferred_scale
        )
        expected = self._predict_frame(self._predict_function, frame)[1:6]
        actual = self._predict_frame(self._predict_function, frame.iloc[1:6].reset_index(drop=True))
        if abs(actual - expected).max() > _MAX_BATCH_DIFFERENCE:
            raise TeacherError(
                "your model's output for a row is random or depends on the other rows of the "
                "batch: disable dropout, and normalize with stored statistics"
            )


class UserOnnxModel(UserNetwork):
    """Adapt an `OnnxPredictor`."""

    def _inspect_model(self, frame: pd.DataFrame) -> InferredScale:
        return self.model.inferred_scale


class UserTorchModel(UserNetwork):
    """Adapt a `TorchPredictor`."""

    _input_description = "a tensor of the features, of shape [rows, columns]"

    def _inspect_model(self, frame: pd.DataFrame) -> InferredScale:
        self.model.detect_input_type(frame)
        if not self.model.takes_frame:
            if self._spec.teacher_columns is None and frame.shape[1] > 1:
                raise create_column_order_error("does not know the names of its columns")
            for name, column in frame.items():
                is_text = (
                    pd.to_numeric(column.astype(object), errors="coerce").isna() & column.notna()
                )
                if is_text.any():
                    raise TeacherError(
                        f"your module takes numbers, but {name} has the value {column[is_text].iloc[0]!r}: "
                        "pass the table with the codes that it was fitted on, or a function that "
                        "encodes the DataFrame"
                    )
        return self.model.infer_output_scale(frame)
