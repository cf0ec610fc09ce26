"""Explanations for a batch of rows, as arrays."""

from __future__ import annotations

import operator

import numpy as np

from ..errors import InputError
from ..i18n.phrases import Phrases
from ..triage.batch import Predictions
from .explainer import Attribution, Explainer
from .results import Explanation


class Explanations:
    """Batch explanations. `contributions` has an array for each field.

    Those arrays, `baseline` and `score` have one entry per row, which is NaN for a rejected row.
    `predictions` has the same rows' levels and risks.
    """

    def __init__(
        self, explainer: Explainer, predictions: Predictions, method: str, phrases: Phrases
    ) -> None:
        self._explainer = explainer
        self._phrases = phrases
        self.predictions = predictions
        self.method = method
        accepted_rows, x, self._unimputed_rows = predictions.get_encoded_rows()
        self.scale = explainer.get_scale(method)
        attributions = explainer.attribute_batch(
            x[accepted_rows], method, predictions.risk[accepted_rows]
        )

        def scatter_accepted_values(accepted_values: np.ndarray) -> np.ndarray:
            all_values = np.full((len(x), *accepted_values.shape[1:]), np.nan)
            all_values[accepted_rows] = accepted_values
            return all_values

        self.baseline, self.score, self._values = map(scatter_accepted_values, attributions)
        self.contributions = dict(zip(explainer.field_names, self._values.T, strict=True))

    @property
    def errors(self) -> dict[int, InputError]:
        return self.predictions.errors

    def __len__(self) -> int:
        return len(self.predictions)

    def __getitem__(self, row_index: int) -> Explanation:
        """Return the result of `Model.explain` for `row_index`, or raise that row's InputError."""
        row_index = range(len(self))[operator.index(row_index)]
        if row_index in self.errors:
            raise self.errors[row_index]
        return self._explainer.build_explanation(
            Attribution(
                self.baseline.item(row_index),
                self.score.item(row_index),
                self._values[row_index].tolist(),
            ),
            self.method,
            self._unimputed_rows[row_index].tolist(),
            self._phrases,
            self.predictions.warnings.get(row_index, ()),
            self.predictions.dangers.get(row_index, ()),
        )
