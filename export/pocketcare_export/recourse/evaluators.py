"""Evaluate on-device recourse on held-out rows: advice for tables and plans for event logs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from pocketcare.counterfactuals import CounterfactualGenerator
from pocketcare.i18n import DEFAULT_LANGUAGE
from pocketcare.inputs import Row
from pocketcare.plans import PlanOptimizer
from pocketcare.triage import Assessor, Predictions

from ..bundling.bundle_draft import BundleDraft
from ..data.churn.activity_dataset import ActivityCohort
from ..data.cohort import Cohort, Predictor
from ..data.dataset import Dataset
from ..teachers.refitting import BootstrapRefits
from ..teachers.teacher import Teacher
from .margins import MAX_PEOPLE, MarginResult, bisect_margin, compute_log_odds_disagreement
from .plans.plan_evaluation import optimize_plan
from .plans.retained_learners import compute_inactive_features


class HighRiskSample(NamedTuple):
    """Sample of rows that require recourse, their features, and the fraction that require it."""

    row_indexes: np.ndarray
    x: np.ndarray
    high_risk_fraction: float


class RecourseEvaluator[Kind: Cohort](ABC):
    def __init__(
        self,
        draft: BundleDraft,
        teacher: Teacher,
        refits: BootstrapRefits,
        dataset: Dataset[Kind],
    ) -> None:
        self.scorer = draft.scorer
        self.dataset = dataset
        self._draft = draft
        self._teacher = teacher
        self._refits = refits

    @abstractmethod
    def find_min_margin(self) -> float:
        """Return the smallest margin that meets the validity targets on the validation rows."""

    @abstractmethod
    def evaluate_test_rows(self, margin: float) -> MarginResult: ...

    @abstractmethod
    def sample_high_risk_rows(self, cohort: Kind) -> HighRiskSample: ...

    def get_extra_audit_methods(self, margin: float) -> dict[str, Callable[[int], np.ndarray]]:
        """Return the recourse methods to audit at `margin` besides the GAN and gradient descent.

        They are keyed by name. Each maps a test row index to that row's features after recourse.
        """
        return {}

    def _compute_model_disagreement(self, refitted_models: Sequence[Predictor]) -> float:
        x = self.dataset.validation.x[:2000]
        return compute_log_odds_disagreement(self.scorer, x, self._teacher.predict, refitted_models)


class AdviceEvaluator(RecourseEvaluator[Cohort]):
    def find_min_margin(self) -> float:
        refitted_models = self._refits.tuning_predictors
        rows = self._sample_eligible_rows(self.dataset.validation)
        if len(rows) < MAX_PEOPLE:
            # Outcomes are not used here, so training rows can be added without leakage.
            rows += self._sample_eligible_rows(self.dataset.train)[: MAX_PEOPLE - len(rows)]
        evaluate_margin = partial(self._evaluate_margin, rows, lambda: refitted_models)
        return bisect_margin(evaluate_margin, self._compute_model_disagreement(refitted_models))

    def evaluate_test_rows(self, margin: float) -> MarginResult:
        """Evaluate `margin` on the test rows, with refits that were not used to select it."""
        return self._evaluate_margin(
            self._sample_eligible_rows(self.dataset.test),
            lambda: self._refits.test_predictors,
            margin,
        )

    def sample_high_risk_rows(self, cohort: Cohort) -> HighRiskSample:
        is_high = self.scorer.is_high_risk(cohort.x)
        row_indexes = np.random.default_rng(0).permutation(np.flatnonzero(is_high))[:MAX_PEOPLE]
        return HighRiskSample(row_indexes, cohort.x[row_indexes], float(is_high.mean()))

    @cached_property
    def _counterfactual_generator(self) -> CounterfactualGenerator:
        return CounterfactualGenerator(
            self._assessor, self._draft.advice, self._draft.summaries, None
        )

    @cached_property
    def _assessor(self) -> Assessor:
        """Return an assessor whose rule-only questions are optional, since the table lacks them."""
        clinical_rules = self._draft.clinical.copy()
        clinical_rules["questions"] = [
            field | {"optional": True} for field in clinical_rules.get("questions", ())
        ]
        return Assessor(
            self.scorer,
            clinical_rules,
            self._draft.summaries._asdict(),
            self._draft.assessor.get_phrases,
        )

    def _sample_eligible_rows(self, cohort: Cohort) -> list[Row]:
        """Return high-risk rows of `cohort` that pass validation and trigger no danger sign."""
        blank_answers = dict.fromkeys(self._assessor.encoder.asked_indexes)
        sample = self.sample_high_risk_rows(cohort)
        rows = [blank_answers | self.scorer.encoder.decode_row(row) for row in sample.x.tolist()]
        if cohort.source_x is not None:
            for row, values in zip(rows, cohort.source_x[sample.row_indexes].tolist(), strict=True):
                for field, value in zip(cohort.source_fields, values, strict=True):
                    row[field.name] = field.decode_value(value)
        levels = Predictions(self._assessor, rows, (), DEFAULT_LANGUAGE, raise_on_error=False).level
        return list(compress(rows, levels == "high"))

    def _evaluate_margin(
        self,
        rows: Sequence[Row],
        get_refitted_models: Callable[[], Sequence[Predictor]],
        margin: float,
    ) -> MarginResult:
        """Evaluate the validity of the first robust option for each of `rows` at `margin`.

        Refitting is slow, so `get_refitted_models` is called only if there is an option to
        evaluate.
        """
        scorer = self.scorer
        counterfactuals = []
        for row in rows:
            options = self._counterfactual_generator.generate_advice(
                row, DEFAULT_LANGUAGE, 1, margin
            ).options
            if options and options[0].robust:
                encoded_row, _ = self._assessor.encoder.encode_row({**row, **options[0].changes})
                counterfactuals.append(encoded_row[: self._assessor.predictor_count])
        if not counterfactuals:
            return MarginResult(len(rows), np.zeros(0), np.zeros((0, 0)))
        x = np.array(counterfactuals, float)
        risks = [
            scorer.head.compute_risk(predict(x))
            for predict in (self._teacher.predict, *get_refitted_models())
        ]
        is_valid = np.array(risks) < scorer.threshold
        return MarginResult(len(rows), is_valid[0], is_valid[1:])


class PlanEvaluator(RecourseEvaluator[ActivityCohort]):
    """Evaluate plans. Every method starts from the features after a plan period of inactivity."""

    def __init__(
        self,
        draft: BundleDraft,
        teacher: Teacher,
        refits: BootstrapRefits,
        dataset: Dataset[ActivityCohort],
        optimizer: PlanOptimizer,
    ) -> None:
        super().__init__(draft, teacher, refits, dataset)
        self._optimizer = optimizer

    def find_min_margin(self) -> float:
        validation = self.dataset.validation
        evaluate_margin = partial(
            self._evaluate_margin, validation, self.sample_high_risk_rows(validation).row_indexes
        )
        return bisect_margin(evaluate_margin, self._compute_model_disagreement(()))

    def evaluate_test_rows(self, margin: float) -> MarginResult:
        return self._evaluate_margin(
            self.dataset.test, self.sample_high_risk_rows(self.dataset.test).row_indexes, margin
        )

    def sample_high_risk_rows(self, cohort: ActivityCohort) -> HighRiskSample:
        row_indexes = np.random.default_rng(0).permutation(len(cohort))[: 10 * MAX_PEOPLE]
        inactive_features = compute_inactive_features(cohort, row_indexes)
        is_high = self.scorer.is_high_risk(inactive_features)
        return HighRiskSample(
            row_indexes[is_high][:MAX_PEOPLE],
            inactive_features[is_high][:MAX_PEOPLE],
            float(is_high.mean()),
        )

    def get_extra_audit_methods(self, margin: float) -> dict[str, Callable[[int], np.ndarray]]:
        test = self.dataset.test

        def compute_plan_features(row_index: int) -> np.ndarray:
            choices = optimize_plan(self._optimizer, test, row_index, margin).choices
            return (
                np.array(choices[0].row)
                if choices
                else compute_inactive_features(test, np.array([row_index]))[0]
            )

        return {"plans": compute_plan_features}

    def _evaluate_margin(
        self, cohort: ActivityCohort, row_indexes: np.ndarray, margin: float
    ) -> MarginResult:
        """Evaluate the robust plans for `row_indexes` at `margin`.

        A plan is valid if the teacher's risk on its last day is also below the threshold.
        """
        plan_results = (
            optimize_plan(self._optimizer, cohort, row_index, margin)
            for row_index in row_indexes.tolist()
        )
        final_features = np.array(
            [
                choice.row
                for plan_result in plan_results
                for choice in plan_result.choices
                if choice.robust
            ]
        )
        risks = (
            cohort.compute_risk(self._teacher.predict(final_features))
            if len(final_features)
            else np.zeros(0)
        )
        return MarginResult(len(row_indexes), risks < self.scorer.threshold, np.zeros((0, 0)))
