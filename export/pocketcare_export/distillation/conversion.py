"""Convert a teacher to a serialized model, and measure the conversion's fidelity."""

from dataclasses import replace

import numpy as np

from ..data.dataset import Dataset
from ..device_models.serialized_model import SerializedModel
from ..errors import CheckError, SpecError
from ..evaluation.build_results import Conversion
from ..evaluation.parity_checks import (
    MAX_MEAN_ERROR,
    check_fidelity,
    compute_error_limit,
    compute_fidelity,
)
from ..spec.schema import Spec
from ..teachers.teacher import Teacher
from ..utils.progress import log_message
from .search import distill_teacher, train_student

_SYNTHETIC_ROW_COUNT = 2000
# Maximum ratio of the final student's error to the error of the student that was tested.
_MAX_ERROR_RATIO = 1.5


def convert_teacher(spec: Spec, teacher: Teacher, dataset: Dataset) -> Conversion:
    """Return the exact conversion of `teacher` if `spec.form` allows it, or else distill it."""
    exact_model = teacher.exact_model
    if exact_model and spec.form in (None, exact_model.form):
        log_message(
            route_description := f"Shipping the teacher exactly, in the {exact_model.form} form."
        )
        return _verify_conversion(spec, exact_model, route_description, teacher, dataset)
    reason = (
        f"the spec asks for form = {spec.form!r}" if exact_model else teacher.distillation_reason
    )
    if spec.form == "trees":
        raise SpecError(
            f'form cannot be "trees" with this teacher, because {teacher.distillation_reason}'
        )
    log_message(route_description := f"Distilling the teacher into the net form, because {reason}.")
    if dataset.fold_ids is not None:
        return _distill_with_holdout(spec, route_description, teacher, dataset)
    student, _ = distill_teacher(
        teacher, dataset.train, dataset.validation, spec.max_risk_error, spec.seed
    )
    return _verify_conversion(spec, student, route_description, teacher, dataset)


def _verify_conversion(
    spec: Spec,
    serialized_model: SerializedModel,
    route_description: str,
    teacher: Teacher,
    dataset: Dataset,
) -> Conversion:
    test_cohort = dataset.test
    expected = teacher.predict(test_cohort.x)
    actual = serialized_model.compute_outputs(test_cohort.fields, test_cohort.x)
    fidelity_metrics = compute_fidelity(test_cohort, expected, actual, spec.max_risk_error)
    check_fidelity(fidelity_metrics, is_exact=serialized_model is teacher.exact_model)
    return Conversion(
        serialized_model,
        route_description,
        fidelity_metrics,
        test_cohort.compute_risk(expected),
        test_cohort.compute_risk(actual),
    )


def _distill_with_holdout(
    spec: Spec, route_description: str, teacher: Teacher, dataset: Dataset
) -> Conversion:
    """Distill a `teacher` that was fitted on all rows, which leaves no held-out rows.

    Distillation is first evaluated with a teacher refitted on the training split. The final student
    must then match `teacher` with comparable fidelity.
    """
    train_cohort = dataset.train
    rng = np.random.default_rng(spec.seed)
    split_predictor = teacher.refit and teacher.refit(train_cohort, spec.seed)
    split_teacher = replace(teacher, predict=split_predictor or teacher.predict)
    split_student, student_size = distill_teacher(
        split_teacher, train_cohort, dataset.validation, spec.max_risk_error, spec.seed
    )
    conversion = _verify_conversion(spec, split_student, route_description, split_teacher, dataset)
    final_student = train_student(student_size, teacher.predict, dataset.teaching, rng, spec.seed)
    return _check_final_student(
        spec, replace(conversion, device=final_student), teacher, dataset, rng
    )


def _check_final_student(
    spec: Spec, conversion: Conversion, teacher: Teacher, dataset: Dataset, rng: np.random.Generator
) -> Conversion:
    """Replace the errors in `conversion` with those of its model against `teacher`.

    The student was trained on the real rows, so the larger of the errors on those and on new
    synthetic rows is reported. The AUC loss remains the training-split teacher's, because `teacher`
    was fitted on every outcome.
    """
    test_cohort = dataset.test
    synthetic_rows = dataset.teaching.generate_synthetic_rows(2 * _SYNTHETIC_ROW_COUNT, rng)[
        -_SYNTHETIC_ROW_COUNT:
    ]
    x = np.concatenate([test_cohort.x, synthetic_rows])
    expected = teacher.predict(x)
    actual = conversion.device.compute_outputs(test_cohort.fields, x)
    teacher_risk = test_cohort.compute_risk(expected)
    device_risk = test_cohort.compute_risk(actual)
    errors = abs(teacher_risk - device_risk)
    mean_error = float(
        max(subset_errors.mean() for subset_errors in np.split(errors, [len(test_cohort)]))
    )
    # With a weak signal, either teacher can be nearly constant, which makes its error limit very small.
    error_limits = (
        compute_error_limit(teacher_risk, spec.max_risk_error),
        conversion.fidelity.limit,
        _MAX_ERROR_RATIO * conversion.fidelity.mean_error,
    )
    error_limit = min(max(error_limits), spec.max_risk_error or MAX_MEAN_ERROR)
    if not mean_error <= error_limit:
        raise CheckError(
            f"the student of all rows has a mean risk error of {mean_error:.4f} (limit {error_limit:.4f}). "
            "Try another seed, or folds = 0"
        )
    fidelity_metrics = conversion.fidelity._replace(
        mean_error=mean_error, max_error=float(abs(expected - actual).max()), limit=error_limit
    )
    return replace(
        conversion,
        fidelity=fidelity_metrics,
        teacher_risk=teacher_risk[: len(test_cohort)],
        device_risk=device_risk[: len(test_cohort)],
    )
