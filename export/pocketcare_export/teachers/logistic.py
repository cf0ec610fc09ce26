"""The ridge logistic regression teacher, which converts exactly."""

from ..data.cohort import Cohort
from ..spec.teachers import LogisticSettings
from .estimators.cross_validation import Folds
from .estimators.regression import tune_ridge_regression
from .teacher import Teacher


def fit_teacher(cohort: Cohort, settings: LogisticSettings, seed: int) -> Teacher:
    folds = Folds(cohort, seed)
    candidate = tune_ridge_regression(cohort, folds, settings.penalty)
    details = candidate.hyperparameters | {
        "log_loss": folds.compute_loss(candidate.held_out_outputs)
    }
    return candidate.build_teacher("logistic", cohort, seed, details)
