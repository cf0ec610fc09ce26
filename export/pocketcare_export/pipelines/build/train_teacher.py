"""Build stage that fits and cross-validates the teacher."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pocketcare.bundle import TriageConfig

from ...bundling.clinical import build_clinical_sections
from ...data.cohort import Cohort, SurvivalCohort
from ...data.dataset import Dataset
from ...evaluation.effect_directions import check_effect_directions
from ...evaluation.held_out import predict_out_of_fold
from ...evaluation.validity_checks import check_data_validity
from ...findings import Findings
from ...spec.schema import Spec
from ...teachers import registry
from ...teachers.refitting import BootstrapRefits
from ...teachers.teacher import Teacher
from ...utils.progress import log_message
from .load_data import BuildInputs


@dataclass(frozen=True)
class TrainingResult:
    """A fitted teacher, with the dataset and the clinical rules for its selected features.

    `out_of_fold_outputs` is None if the dataset has no folds. `refits` are fitted on first use.
    """

    teacher: Teacher
    dataset: Dataset
    clinical_sections: TriageConfig
    out_of_fold_outputs: np.ndarray | None
    refits: BootstrapRefits


def train_teacher(build_inputs: BuildInputs, findings: Findings) -> TrainingResult:
    """Fit the teacher of `build_inputs.spec`, or adapt the user model, adding to `findings`."""
    spec = build_inputs.spec
    dataset = build_inputs.dataset
    if build_inputs.user_model:
        teacher = build_inputs.user_model.build_teacher(dataset, findings)
        if spec.design_columns or spec.outcome.competing:
            # A refit gets features and labels alone, so it would ignore the design.
            teacher = replace(teacher, refit=None)
    else:
        log_message(f"Training the {spec.teacher} teacher on {len(dataset.teaching)} rows.")
        teacher = _fit_teacher(spec, dataset.teaching)
    clinical_sections = build_clinical_sections(
        spec, dataset.train.fields, dataset.train.source_fields, teacher.features
    )
    # Each fold runs its own feature selection, so cross-validate before dropping features.
    out_of_fold_outputs = predict_out_of_fold(dataset, partial(_predict_fold, spec))
    if teacher.features is not None:
        dataset = dataset.select_fields(teacher.features)
    _add_training_findings(spec, dataset, teacher, findings)
    refits = BootstrapRefits(teacher, dataset.teaching, spec.advice.refits, spec.seed)
    return TrainingResult(teacher, dataset, clinical_sections, out_of_fold_outputs, refits)


def _fit_teacher(spec: Spec, cohort: Cohort) -> Teacher:
    return registry.fit_teacher(spec.teacher, cohort, spec.settings, spec.seed)


def _predict_fold(spec: Spec, train_cohort: Cohort, held_out_cohort: Cohort) -> np.ndarray:
    teacher = _fit_teacher(spec, train_cohort)
    return teacher.predict(
        held_out_cohort.select_fields(teacher.features).x if teacher.features else held_out_cohort.x
    )


def _add_training_findings(
    spec: Spec, dataset: Dataset, teacher: Teacher, findings: Findings
) -> None:
    if not spec.outcome.resolved_time_unit:
        findings.add_finding(
            "no_time_unit",
            'results will have no unit of time: add, say, time_unit = "days" under [outcome].',
        )
    if isinstance(cohort := dataset.teaching, SurvivalCohort) and cohort.origin:
        findings.add_finding(
            "late_entry",
            f"too few people were observed before {spec.outcome.time} {cohort.origin:g}, so a risk "
            "applies only to someone who is event-free at that time.",
        )
    check_effect_directions(dataset.teaching, teacher.predict, findings)
    for finding in check_data_validity(dataset.teaching, spec.leakage_exempt_columns):
        findings.add_finding(*finding)
