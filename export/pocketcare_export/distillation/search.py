"""Search for the smallest student network that meets the fidelity target."""

from typing import NamedTuple

import numpy as np

from ..data.cohort import Cohort, Predictor
from ..data.locations import LENGTH_SCALES
from ..device_models.net_weights import serialize_net
from ..device_models.serialized_model import SerializedModel
from ..evaluation.parity_checks import Fidelity, compute_fidelity
from ..teachers.teacher import Teacher
from ..utils.progress import log_message

# Three copies of this many int8 weights keep a bundle of 30 features under 150 KB.
_WEIGHTS_PER_FEATURE = 1400
# If a larger student keeps more than this fraction of the error, the remainder is teacher noise.
_PLATEAU_ERROR_RATIO = 0.85
_MAX_BASIS_VALUES = 1 << 27


class StudentSize(NamedTuple):
    widths: tuple[int, ...]
    knot_count: int
    frequencies_per_scale: int
    row_count: int
    step_count: int


STUDENT_SIZES = (
    StudentSize((32, 16), 6, 16, 60_000, 4000),
    StudentSize((64, 32), 6, 32, 150_000, 12_000),
    StudentSize((96, 48), 14, 32, 300_000, 20_000),
    StudentSize((192, 96), 32, 48, 400_000, 24_000),
)


def _estimate_weight_count(train_cohort: Cohort, student_size: StudentSize) -> int:
    input_width = sum(
        len(field.values) or student_size.knot_count + 2 for field in train_cohort.inputs
    )
    input_width += (
        len(LENGTH_SCALES)
        * student_size.frequencies_per_scale
        * sum(bool(field.axes) for field in train_cohort.fields)
    )
    return (input_width + student_size.widths[1]) * student_size.widths[0]


def train_student(
    student_size: StudentSize,
    teacher_predictor: Predictor,
    train_cohort: Cohort,
    rng: np.random.Generator,
    seed: int,
) -> SerializedModel:
    from .student import fit_student  # imports numba

    row_count = min(
        student_size.row_count,
        _MAX_BASIS_VALUES // (train_cohort.x.shape[1] * (student_size.knot_count + 2)),
    )
    x = train_cohort.generate_synthetic_rows(row_count, rng)
    weights, link = fit_student(
        train_cohort,
        x,
        teacher_predictor(x),
        student_size.widths,
        student_size.knot_count,
        student_size.frequencies_per_scale,
        student_size.step_count,
        seed,
    )
    return serialize_net(weights, link, quantize=True)


def distill_teacher(
    teacher: Teacher,
    train_cohort: Cohort,
    validation_cohort: Cohort,
    max_error: float | None,
    seed: int,
    max_attempts: int | None = None,
) -> tuple[SerializedModel, StudentSize]:
    """Train students of increasing size until one meets the target error on `validation_cohort`.

    At most `max_attempts` of `STUDENT_SIZES` are tried. A student over the weight budget is trained
    only if all smaller ones exceed the error limit for `max_error`. If none meets the target,
    return the one with the lowest mean error.
    """
    rng = np.random.default_rng(seed)
    expected = teacher.predict(validation_cohort.x)
    weight_budget = _WEIGHTS_PER_FEATURE * max(len(train_cohort.fields), 30)
    # A higher `max_error` in the spec also relaxes the target error.
    target_error = max(teacher.target_error, (max_error or 0) / 2.5)
    attempts: list[tuple[Fidelity, SerializedModel, StudentSize]] = []
    for student_size in STUDENT_SIZES[:max_attempts]:
        if _estimate_weight_count(train_cohort, student_size) > weight_budget and any(
            fidelity_metrics.is_error_within_bound(1) for fidelity_metrics, _, _ in attempts
        ):
            break
        model = train_student(student_size, teacher.predict, train_cohort, rng, seed)
        fidelity_metrics = compute_fidelity(
            validation_cohort,
            expected,
            model.compute_outputs(train_cohort.fields, validation_cohort.x),
            max_error,
        )
        log_message(
            f"Student {'-'.join(map(str, student_size.widths))}: mean risk error "
            f"{fidelity_metrics.mean_error:.4f}."
        )
        attempts.append((fidelity_metrics, model, student_size))
        if fidelity_metrics.is_error_within_bound(target_error):
            return model, student_size
        if (
            len(attempts) > 1
            and fidelity_metrics.is_error_within_bound(1)
            and fidelity_metrics.mean_error > _PLATEAU_ERROR_RATIO * attempts[-2][0].mean_error
        ):
            break
    return min(attempts, key=lambda attempt: attempt[0].mean_error)[1:]
