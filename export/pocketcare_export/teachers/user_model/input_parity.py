"""Verify that export gives a user model the same inputs as the user's table does."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from pocketcare import Field

from ...errors import CheckError
from ...evaluation.parity_checks import MAX_EXACT_ERROR
from .frame_builder import FrameBuilder
from .user_table import UserTable

_MAX_ROWS = 20_000


class ReferencePredictions(NamedTuple):
    """Encoded rows `x` and the user model's `outputs` for them."""

    x: np.ndarray
    outputs: np.ndarray


def check_input_parity(
    table: UserTable,
    input_fields: tuple[Field, ...],
    frame_builder: FrameBuilder,
    predict_function: Callable[[pd.DataFrame], np.ndarray],
) -> ReferencePredictions | None:
    """Return the predictions on `table`, or None if it has no comparable rows.

    Raise CheckError if the frames from `frame_builder` give different predictions.
    """
    row_indexes = _select_comparable_rows(table, input_fields, frame_builder)
    if not len(row_indexes):
        return None
    fallbacks = np.array([field.fallback for field in input_fields], float)
    x = np.where(np.isnan(table.x[row_indexes]), fallbacks, table.x[row_indexes])
    user_frame = table.frame.iloc[row_indexes].reset_index(drop=True)
    decoded_frame = frame_builder(x)
    expected = predict_function(user_frame)
    errors = abs(predict_function(decoded_frame) - expected).max(1)
    if errors.max() <= MAX_EXACT_ERROR:
        return ReferencePredictions(x, expected)
    worst_index = int(errors.argmax())
    raise CheckError(
        f"your model answers {np.count_nonzero(errors > MAX_EXACT_ERROR)} rows of your table "
        f"differently once they are read by the spec, by {errors.max():.2g} on "
        f"{table.raw_table.format_location(row_indexes[worst_index])}. "
        + _describe_mismatch(
            user_frame.iloc[[worst_index]],
            decoded_frame.iloc[[worst_index]],
            x[worst_index],
            input_fields,
            frame_builder,
            predict_function,
        )
    )


def _select_comparable_rows(
    table: UserTable, input_fields: tuple[Field, ...], frame_builder: FrameBuilder
) -> np.ndarray:
    """Return the indexes of up to `_MAX_ROWS` rows of `table` for the parity check.

    Rows that the device rejects, or with a missing value that the user model rejects, are excluded.
    """
    is_comparable = table.is_parseable & ~np.isinf(table.x).any(1)
    for label, column_index in frame_builder.column_indexes.items():
        if input_fields[column_index].fallback is not None:
            is_missing = np.isnan(table.x[:, column_index])
            # The model receives a missing-value sentinel as an ordinary number.
            is_comparable &= ~(
                is_missing
                if input_fields[column_index].values
                else is_missing & table.frame[label].isna().values
            )
    return np.sort(np.random.default_rng(0).permutation(np.flatnonzero(is_comparable))[:_MAX_ROWS])


def _describe_mismatch(
    user_frame: pd.DataFrame,
    decoded_frame: pd.DataFrame,
    x: np.ndarray,
    input_fields: tuple[Field, ...],
    frame_builder: FrameBuilder,
    predict_function: Callable[[pd.DataFrame], np.ndarray],
) -> str:
    """Describe the first cell whose `user_frame` and `decoded_frame` values change the prediction."""
    expected = predict_function(user_frame)
    for label, column_index in frame_builder.column_indexes.items():
        swapped_frame = user_frame.copy()
        swapped_frame[label] = decoded_frame[label]
        (user_value,) = user_frame[label].tolist()
        (decoded_value,) = decoded_frame[label].tolist()
        if (
            repr(user_value) == repr(decoded_value)
            or abs(predict_function(swapped_frame) - expected).max() <= MAX_EXACT_ERROR
        ):
            continue
        name = input_fields[column_index].name
        message = (
            f"There {name} is {user_value!r}, which the bundle would give your model as "
            f"{decoded_value!r}. "
        )
        if input_fields[column_index].missing and (
            np.isnan(x[column_index]) or x[column_index] == input_fields[column_index].fallback
        ):
            return message + (
                "If the model was fitted with blanks there, pass a table with those blanks; if on "
                f"the value itself, take it out of features.{name}.missing"
            )
        return message + "Write each value one way in the table, and fit the model on that table"
    return "It must give a row the same answer every time, whatever rows come with it"
