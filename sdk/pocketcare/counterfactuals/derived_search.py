"""Adapt the advice search to actionable features that derived features depend on."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from ..core.derived_model import DerivedModel
from ..inputs.source_search import fit_source_values
from ..triage.assessor import Assessor


class AnswerScorer:
    """The parts of a `Scorer` that a search uses, over the unimputed rows of `assessor.encoder`."""

    def __init__(self, assessor: Assessor) -> None:
        self.encoder = assessor.encoder
        self.head = assessor.scorer.head
        self.device_model = DerivedModel(assessor.encoder, assessor.scorer.device_model)

    def extend_proposals(
        self, proposals: np.ndarray, start_row: np.ndarray, free_columns: Collection[int]
    ) -> np.ndarray:
        """Add the non-predictor columns of `start_row` to `proposals` [rows, predictors].

        Those in `free_columns` move so that the derived values approach the proposed ones.
        """
        predictor_count = proposals.shape[1]
        target_rows = np.full((len(proposals), len(start_row)), np.nan)
        target_rows[:, :predictor_count] = proposals
        rows = np.tile(start_row, (len(proposals), 1))
        free_predictors = [column for column in free_columns if column < predictor_count]
        rows[:, free_predictors] = proposals[:, free_predictors]
        free_questions = [
            column
            for column in sorted(free_columns)
            if column >= predictor_count and not np.isnan(start_row[column])
        ]
        return fit_source_values(self.encoder, rows, target_rows, free_questions)
