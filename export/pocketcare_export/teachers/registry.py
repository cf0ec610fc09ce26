"""Map each teacher name in a spec to the function that fits that teacher."""

from importlib import import_module
from typing import Any

from ..data.cohort import Cohort
from .teacher import Teacher

# Each module defines `fit_teacher(cohort, settings, seed)`, and is imported on first use because it
# may import torch, xgboost or numba.
TEACHER_MODULES = {
    "auto": "auto.selection",
    "local": "local.selection",
    "logistic": "logistic",
    "sep": "neural.sep",
    "survival-forest": "survival_forest",
    "tabnet": "neural.tabnet",
    "xgboost": "xgboost",
}


def fit_teacher(teacher_name: str, cohort: Cohort, settings: Any, seed: int) -> Teacher:
    """Fit the teacher `teacher_name` to `cohort`, with its `settings` from the spec."""
    return import_module(f".{TEACHER_MODULES[teacher_name]}", __package__).fit_teacher(
        cohort, settings, seed
    )
