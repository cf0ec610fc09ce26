"""Verify a bundle's fidelity to its teacher and its parity across backends."""

from typing import NamedTuple

import numpy as np

import pocketcare
from pocketcare.bundle import read_bundle
from pocketcare.inference import BACKENDS
from pocketcare.model import create_scorer
from pocketcare.tabular import FilePath

from ..data.cohort import Cohort
from ..errors import CheckError

MAX_MEAN_ERROR = 0.025
MAX_RELATIVE_ERROR = 0.25
MAX_AUC_LOSS = 0.02
MAX_EXACT_ERROR = 1e-5
MAX_BACKEND_ERROR = 1e-4
# Error bounds are scaled by this on validation rows, since the test error will differ slightly.
_VALIDATION_SAFETY_FACTOR = 0.75


class Fidelity(NamedTuple):
    mean_error: float
    max_error: float
    auc_loss: float
    limit: float

    @property
    def is_acceptable(self) -> bool:
        return self.mean_error <= self.limit and self.auc_loss <= MAX_AUC_LOSS

    def is_error_within_bound(self, error_bound: float) -> bool:
        """Return whether `mean_error` is within both `error_bound` and `limit`.

        Both are scaled by `_VALIDATION_SAFETY_FACTOR`, since this selects a student on validation
        rows. AUC is excluded because the teacher may have been fitted on those rows.
        """
        return self.mean_error <= _VALIDATION_SAFETY_FACTOR * min(error_bound, self.limit)


def compute_error_limit(teacher_risks: np.ndarray, max_risk_error: float | None) -> float:
    """Return `max_risk_error` if set, or else a mean error limit scaled to `teacher_risks`."""
    if max_risk_error is not None:
        return max_risk_error
    constant_error = abs(teacher_risks - np.median(teacher_risks)).mean()
    return float(np.clip(MAX_RELATIVE_ERROR * constant_error, 1e-6, MAX_MEAN_ERROR))


def compute_fidelity(
    cohort: Cohort,
    teacher_outputs: np.ndarray,
    device_outputs: np.ndarray,
    max_risk_error: float | None,
) -> Fidelity:
    """Compare `device_outputs` with `teacher_outputs` on the rows of `cohort`.

    `max_risk_error` is the spec's limit on the mean error, or None for the default.
    """
    expected = cohort.compute_risk(teacher_outputs)
    actual = cohort.compute_risk(device_outputs)
    # The ranking of a constant teacher is determined by rounding error alone.
    is_constant = np.ptp(expected) < MAX_EXACT_ERROR
    return Fidelity(
        float(np.average(abs(expected - actual), weights=cohort.sample_weights)),
        float(abs(teacher_outputs - device_outputs).max()),
        0.0
        if is_constant
        else cohort.compute_discrimination(expected) - cohort.compute_discrimination(actual),
        compute_error_limit(expected, max_risk_error),
    )


def check_fidelity(fidelity: Fidelity, is_exact: bool) -> None:
    if is_exact and not fidelity.max_error <= MAX_EXACT_ERROR:
        raise CheckError(
            f"the device model should be exact but differs from its teacher by "
            f'{fidelity.max_error:.2g}; form = "net" distils the teacher instead'
        )
    if not is_exact and not fidelity.is_acceptable:
        raise CheckError(
            f"no student follows the teacher closely enough: on the test rows its mean risk error "
            f"is {fidelity.mean_error:.4f} (limit {fidelity.limit:.4f}) and it loses "
            f"{fidelity.auc_loss:.4f} of AUC (limit {MAX_AUC_LOSS}). Use a smoother teacher, such as "
            "a forest with more trees or larger leaves, or raise max_risk_error in the spec"
        )


def check_backends(bundle_path: FilePath, x: np.ndarray) -> dict[str, float]:
    """Return each backend's maximum absolute difference from numpy for `bundle_path` on `x`.

    Raise CheckError if a difference exceeds `MAX_BACKEND_ERROR`.
    """
    for backend in BACKENDS:
        pocketcare.load(bundle_path, backend)
    bundle = read_bundle(bundle_path)
    outputs = {backend: create_scorer(bundle, backend).predict_outputs(x) for backend in BACKENDS}
    errors = {name: float(abs(outputs[name] - outputs["numpy"]).max()) for name in BACKENDS[1:]}
    for backend, error in errors.items():
        if not error <= MAX_BACKEND_ERROR:
            raise CheckError(f"the {backend} backend differs from numpy by {error:.2g}")
    return errors
