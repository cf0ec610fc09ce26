"""Batch predictions as arrays, with messages formatted lazily."""

from __future__ import annotations

import operator
from collections.abc import Collection
from functools import cached_property

import numpy as np

from ..core.triage import LEVELS
from ..errors import InputError, Problem
from ..inference.heads import Band, Prediction, SurvivalHead
from ..inputs.batches import EncodedBatch, Rows
from ..inputs.fields import Answer
from .assessor import Assessor


class Predictions:
    """Arrays with one entry per row. `errors`, `warnings` and `dangers` are dicts by row index.

    For a survival model, `survival` has one curve per row at `model.times`. A rejected row has a
    NaN risk and `high=True`, so that it is not mistaken for low risk.
    """

    def __init__(
        self,
        assessor: Assessor,
        rows: Rows,
        blank_columns: Collection[str],
        language: str,
        raise_on_error: bool,
    ) -> None:
        self._assessor = assessor
        self._language = language
        batch = self._batch = EncodedBatch(assessor.encoder, rows, blank_columns)
        decisions = self._decisions = assessor.assess_batch(batch.unimputed_rows)
        self._rejected_mask = batch.rejected_mask | decisions["is_refused"]
        outputs = decisions["outputs"]
        self.risk = decisions["risk"]
        if self._rejected_mask.any():
            if raise_on_error:
                raise self._build_row_error(int(self._rejected_mask.argmax()))
            batch.copy_raw_rows(self._rejected_mask)
            outputs[self._rejected_mask] = self.risk[self._rejected_mask] = np.nan
            decisions["band"][self._rejected_mask] = 0
        head = assessor.scorer.head
        self.high = (decisions["level"] >= LEVELS.index("high")) | self._rejected_mask
        self.probabilities = dict(
            zip(head.classes, head.compute_probabilities(outputs), strict=True)
        )
        self.survival = np.minimum.accumulate(outputs, 1) if head.times else None

    def __len__(self) -> int:
        return len(self.risk)

    def __getitem__(self, row_index: int) -> Prediction:
        """Return the `Prediction` at `row_index`, or raise its InputError if the row was rejected."""
        row_index = range(len(self))[operator.index(row_index)]
        if self._rejected_mask[row_index]:
            raise self._build_row_error(row_index)
        scorer = self._assessor.scorer
        curve = None
        if self.survival is not None and isinstance(scorer.head, SurvivalHead):
            curve = scorer.head.build_curve(self.survival[row_index].tolist())
        result = Prediction(
            self.risk.item(row_index),
            self.high.item(row_index),
            {label: values.item(row_index) for label, values in self.probabilities.items()},
            curve,
            self.warnings.get(row_index, ()),
            self.level.item(row_index),
            self.dangers.get(row_index, ()),
            self.band[row_index],
        )
        encoder = self._assessor.encoder
        if encoder.derivation:
            result.derived = encoder.decode_derived_values(
                self._batch.unimputed_rows[row_index].tolist()
            )
        # Reuse the batch's intervals if they are cached. Otherwise compute this row's on demand.
        if (intervals := vars(self).get("interval")) is not None:
            result.interval = tuple(intervals[row_index].tolist())
        else:
            result._interval_inputs = (
                scorer.compute_row_interval,
                self._batch.x[row_index].tobytes(),
            )
        return result

    def get_encoded_rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the accepted-row mask, the model input, and that input with missing values as NaN.

        Internal to the SDK.
        """
        batch = self._batch
        predictor_count = self._assessor.predictor_count
        return (
            ~self._rejected_mask,
            batch.x[:, :predictor_count],
            batch.unimputed_rows[:, :predictor_count],
        )

    @cached_property
    def level(self) -> np.ndarray:
        """Return each row's triage level; "refused" for a rejected row with no danger sign."""
        levels = np.array(LEVELS).take(self._decisions["level"])
        # An invalid row was assessed as a placeholder. Its error has the danger signs that apply.
        levels[self._batch.rejected_mask] = "refused"
        if self._assessor.rules.danger_signs:
            levels[[index for index, error in self.errors.items() if error.dangers]] = "danger"
        return levels

    @cached_property
    def band(self) -> list[Band | None]:
        """Return each row's risk band, or None where `Prediction.band` is None."""
        bands = self._assessor.get_bands(self._language)
        return list(map(bands.__getitem__, self._decisions["band"].tolist()))

    @cached_property
    def derived(self) -> dict[str, list[Answer]]:
        """Return each derived feature's value per row; None if it is blank or the row is rejected."""
        encoder = self._assessor.encoder
        derived_values = {}
        for column in encoder.derivation.sources if encoder.derivation else ():
            field = encoder.inputs[column]
            values = np.where(self._rejected_mask, np.nan, self._batch.unimputed_rows[:, column])
            derived_values[field.name] = list(map(field.decode_value, values.tolist()))
        return derived_values

    @cached_property
    def interval(self) -> np.ndarray | None:
        """Return confidence intervals [rows, 2], with NaN for a rejected row."""
        estimator = self._assessor.scorer.interval_estimator
        return estimator.compute_intervals(self._batch.x, self.risk) if estimator else None

    @cached_property
    def errors(self) -> dict[int, InputError]:
        return {
            row_index: self._build_row_error(row_index)
            for row_index in np.flatnonzero(self._rejected_mask).tolist()
        }

    @cached_property
    def warnings(self) -> dict[int, tuple[Problem, ...]]:
        return {index: warnings for index, (warnings, _) in self._messages.items() if warnings}

    @cached_property
    def dangers(self) -> dict[int, tuple[str, ...]]:
        return {
            row_index: self.errors[row_index].dangers
            if self._rejected_mask[row_index]
            else self._messages[row_index][1]
            for row_index in np.flatnonzero(self.level == "danger").tolist()
        }

    @cached_property
    def _messages(self) -> dict[int, tuple[tuple[Problem, ...], tuple[str, ...]]]:
        """Return the warnings and danger signs of each accepted row that may have any."""
        assessor = self._assessor
        has_row_warnings = assessor.encoder.warning_source is not None
        may_warn = (self._decisions["has_findings"] | has_row_warnings) & ~self._rejected_mask
        messages = {}
        for row_index in np.flatnonzero(may_warn).tolist():
            unimputed_row = self._batch.unimputed_rows[row_index].tolist()
            messages[row_index] = assessor.format_findings(
                assessor.predictor.assess_encoded_row(unimputed_row)[1],
                unimputed_row,
                self._batch.get_raw_row(row_index) if has_row_warnings else {},
                self._language,
            )
        return messages

    def _build_row_error(self, row_index: int) -> InputError:
        """Reassess the row at `row_index` alone, so that batch and single-row errors are identical."""
        try:
            self._assessor.predictor.predict_row(self._batch.get_raw_row(row_index), self._language)
        except InputError as error:
            return InputError(error.problems, f"row {row_index}", error.dangers)
        raise AssertionError(f"row {row_index} was rejected in the batch but accepted alone")
