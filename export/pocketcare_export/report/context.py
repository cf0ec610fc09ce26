"""Report inputs: a finished bundle and the results of its build."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pocketcare import Field, Model
from pocketcare.bundle import Bundle
from pocketcare.explanations import Explainer
from pocketcare.inference import Scorer
from pocketcare.model import create_scorer

from ..data.cohort import Cohort
from ..data.dataset import Dataset
from ..evaluation.build_results import BuildResults, BundleFileStats
from ..evaluation.held_out import HeldOutPredictions
from ..evaluation.model_evaluation import ModelEvaluation
from ..evaluation.subgroup_metrics import GroupScore
from ..spec.schema import Spec
from ..teachers.teacher import Teacher
from .areas import Areas, group_rows_by_area

_SAMPLE_ROW_COUNT = 4000
_SHAPLEY_ROW_COUNT = 400


@dataclass(frozen=True)
class EvaluationContext:
    """Bundle and its evaluation on labeled rows."""

    bundle: Bundle
    evaluation: ModelEvaluation
    group_scores: list[GroupScore]

    @cached_property
    def model(self) -> Model:
        return Model(self.bundle, "auto")

    @property
    def held_out(self) -> HeldOutPredictions:
        return self.evaluation.held_out


@dataclass(frozen=True)
class BuildContext(EvaluationContext):
    spec: Spec
    dataset: Dataset
    results: BuildResults
    file_stats: BundleFileStats
    teacher: Teacher
    outlines: dict[str, Any]
    baseline_outputs: dict[str, np.ndarray]

    @cached_property
    def scorer(self) -> Scorer:
        return create_scorer(self.bundle, "auto")

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.scorer, self.bundle.arrays, self.bundle.manifest)

    @cached_property
    def sampled_rows(self) -> Cohort:
        """Return a random sample of at most `_SAMPLE_ROW_COUNT` rows of `dataset.teaching`.

        The sample is used only to describe the model, so its outcomes are never read.
        """
        rows = self.dataset.teaching
        return rows.select_rows(np.random.default_rng(0).permutation(len(rows))[:_SAMPLE_ROW_COUNT])

    @cached_property
    def areas(self) -> Areas | None:
        return group_rows_by_area(self.sampled_rows, self.outlines)

    @cached_property
    def shapley_summary(self) -> tuple[Cohort, np.ndarray, str]:
        """Return a subset of `sampled_rows`, its Shapley values [rows, fields], and their scale."""
        rows = self.sampled_rows.select_rows(
            np.arange(min(len(self.sampled_rows), _SHAPLEY_ROW_COUNT))
        )
        values = self.explainer.attribute_batch(
            rows.x, "shapley", self.scorer.predict_risk(rows.x)
        )[2]
        return rows, values, self.explainer.get_scale("shapley")

    def get_field_label(self, field: Field) -> str:
        return self.model.phrases().label(field)

    def replace_names_with_labels(self, values_by_field: dict[str, float]) -> dict[str, float]:
        """Return `values_by_field` keyed by field label, or unchanged if labels are not unique."""
        labels = {
            field.name: self.get_field_label(field)
            for field in (*self.model.fields, *self.model.derived_fields)
        }
        if len(set(labels.values())) < len(labels):
            return values_by_field
        return {labels.get(name, name): value for name, value in values_by_field.items()}
