"""Build stage that calibrates the advice margin, then trains and evaluates the generators."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pocketcare.inference import Generator
from pocketcare.plans import FeasibilityModel, HistoryFeasibility, PlanOptimizer

from ..bundling.assembly import SerializedGenerator
from ..bundling.bundle_draft import BundleDraft
from ..data.dataset import Dataset
from ..data.subgroups import Subgroups
from ..distillation.search import distill_teacher
from ..evaluation.build_results import RecourseResults
from ..findings import Findings
from ..spec.schema import Spec
from ..teachers.refitting import BootstrapRefits
from ..teachers.teacher import Teacher
from ..utils.progress import log_message
from .evaluators import AdviceEvaluator, PlanEvaluator, RecourseEvaluator
from .plans.plan_evaluation import evaluate_plans
from .plans.retained_learners import MIN_SUPPORT, RetainedLearners


@dataclass(frozen=True)
class Recourse:
    margin: float
    generators: list[SerializedGenerator]
    results: RecourseResults


def prepare_recourse(
    spec: Spec,
    draft: BundleDraft,
    teacher: Teacher,
    refits: BootstrapRefits,
    dataset: Dataset,
    subgroups: Subgroups,
    findings: Findings,
) -> Recourse:
    if not any(field.change for field in draft.assessor.encoder.fields):
        return Recourse(0.0, [], RecourseResults())
    scorer = draft.scorer
    training_summary = audit_results = None
    plan_metrics = {}
    if spec.events:
        retained_learners = RetainedLearners(dataset.teaching)
        generators, feasibility = _build_feasibility_model(
            draft, dataset, retained_learners, spec.seed, findings
        )
        optimizer = PlanOptimizer(scorer, dataset.train.create_row_encoder(0), feasibility)
        evaluator: RecourseEvaluator = PlanEvaluator(draft, teacher, refits, dataset, optimizer)
    else:
        generators = []
        evaluator = AdviceEvaluator(draft, teacher, refits, dataset)
    log_message("Calibrating the advice margin.")
    margin = evaluator.find_min_margin() if spec.advice.margin is None else spec.advice.margin
    if spec.events:
        log_message("Holding plans against the test rows.")
        plan_metrics = evaluate_plans(optimizer, scorer, retained_learners, dataset.test, margin)
        _check_plan_calibration(plan_metrics["promise"], findings)
    if spec.generator_variants:
        # These modules import torch.
        from .audit import audit_recourse
        from .countergan import LAYER_COUNT
        from .feature_generator import train_feature_generator

        def predict_teacher_risk(x: np.ndarray) -> np.ndarray:
            return dataset.train.compute_risk(teacher.predict(x))

        student = draft.serialized_model
        if student.form != "net":
            # Trees are not differentiable, so distill a surrogate network that is used only for gradients.
            student = distill_teacher(
                teacher, dataset.train, dataset.validation, 1, spec.seed, max_attempts=1
            )[0]
        stored_generator, training_summary = train_feature_generator(
            draft,
            margin,
            spec.generator_variants,
            dataset,
            predict_teacher_risk,
            student,
            spec.seed,
            findings,
        )
        audit_results = {}
        if stored_generator:
            log_message("Auditing recourse on the test rows.")
            generators.append(stored_generator)
            generator = Generator(stored_generator.arrays, stored_generator.name, LAYER_COUNT)
            audit_results = audit_recourse(
                evaluator, generator, margin, predict_teacher_risk, student, subgroups
            )
    rates = evaluator.evaluate_test_rows(margin).compute_metrics()
    formatted_rates = {
        key: "not measured" if rate is None else f"{rate:.0%}" for key, rate in rates.items()
    }
    log_message(
        f"Margin {margin}. High-risk people who can reach it: {formatted_rates['reach_margin']}. Advice that "
        f"holds on the teacher: {formatted_rates['holds_on_teacher']}; after refitting: "
        f"{formatted_rates['holds_after_refit']}."
    )
    results = RecourseResults(
        {"margin": margin, **rates, **plan_metrics}, training_summary, audit_results
    )
    return Recourse(margin, generators, results)


def _build_feasibility_model(
    draft: BundleDraft,
    dataset: Dataset,
    retained_learners: RetainedLearners,
    seed: int,
    findings: Findings,
) -> tuple[list[SerializedGenerator], FeasibilityModel]:
    if retained_learners.person_count < 2 * MIN_SUPPORT:
        findings.add_finding(
            "no_generator",
            f"under {2 * MIN_SUPPORT} learners were seen to stay, which is too few to learn what is "
            "within reach. Plans will follow each learner's own recent weeks.",
        )
        return [], HistoryFeasibility(dataset.train.create_row_encoder(0))
    from .plans.week_generator import build_week_generator  # imports torch

    week_generator, feasibility = build_week_generator(
        dataset, draft.scorer, retained_learners, seed
    )
    return [week_generator], feasibility


def _check_plan_calibration(calibration_metrics: dict[str, Any] | None, findings: Findings) -> None:
    if calibration_metrics and calibration_metrics["interval"][0] > calibration_metrics["promised"]:
        findings.add_finding(
            "plans_overpromise",
            "of the test learners who happened to do their plan, "
            f"{calibration_metrics['stopped']:.0%} stopped, "
            f"where plans promised {calibration_metrics['promised']:.0%}. Do not show learners those risks.",
        )
