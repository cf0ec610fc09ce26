"""Fit baseline models on the teacher's rows and features, to compare with the device model."""

from functools import singledispatch
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier

from pocketcare.events import DAYS_SINCE_LAST_USE

from ..data.churn.activity_dataset import ActivityCohort
from ..data.cohort import Cohort, SurvivalCohort
from ..data.design_matrix import DesignMatrix
from ..survival.cox import fit_predict_cox

INACTIVITY_BASELINE_NAME = "days since last use"
_MAX_ROWS = 100_000


def run_regression_baselines(train_cohort: Cohort, test_cohort: Cohort) -> dict[str, np.ndarray]:
    """Fit each regression baseline on `train_cohort`, and map its name to its outputs on
    `test_cohort`.

    The outputs have the same layout as those of the device model.
    """
    return _fit_predict_regression(
        *_build_design_matrices(train_cohort, test_cohort)
    ) | _run_inactivity_baseline(train_cohort, test_cohort)


def _run_inactivity_baseline(train_cohort: Cohort, test_cohort: Cohort) -> dict[str, np.ndarray]:
    """Predict churn on `test_cohort` from `DAYS_SINCE_LAST_USE` alone.

    Return {} unless `train_cohort` is an `ActivityCohort`.
    """
    if not isinstance(train_cohort, ActivityCohort):
        return {}
    column_index = [field.name for field in train_cohort.inputs].index(DAYS_SINCE_LAST_USE)
    x_train, x_test = (
        np.log1p(cohort.x[:, [column_index]]) for cohort in (train_cohort, test_cohort)
    )
    return {
        INACTIVITY_BASELINE_NAME: fit_predict_cox(
            x_train, train_cohort.follow_up, x_test, np.array(train_cohort.times)
        )
    }


def run_xgboost_baseline(train_cohort: Cohort, test_cohort: Cohort) -> dict[str, np.ndarray]:
    """Fit XGBoost on `train_cohort`, and map "XGBoost" to its outputs on `test_cohort`.

    Return {} for a survival outcome.
    """
    if isinstance(train_cohort, SurvivalCohort):
        return {}
    model = XGBClassifier(n_estimators=100, max_depth=3, learning_rate=0.08)
    return {
        "XGBoost": _fit_predict_classifier(
            model, *_build_design_matrices(train_cohort, test_cohort)
        )
    }


def _build_design_matrices(
    train_cohort: Cohort, test_cohort: Cohort
) -> tuple[Cohort, np.ndarray, np.ndarray]:
    train_cohort = train_cohort.sample_rows(_MAX_ROWS)
    design_matrix = DesignMatrix(train_cohort)
    return train_cohort, design_matrix(train_cohort.x), design_matrix(test_cohort.x)


def _fit_predict_classifier(
    model: Any, train_cohort: Cohort, x_train: np.ndarray, x_test: np.ndarray
) -> np.ndarray:
    class_mapping = np.eye(len(train_cohort.classes))[
        [int(train_cohort.class_signs.argmin()), train_cohort.bad[0]]
    ]
    model.fit(x_train, train_cohort.is_bad, sample_weight=train_cohort.sample_weights)
    return model.predict_proba(x_test) @ class_mapping


@singledispatch
def _fit_predict_regression(
    train_cohort: Cohort, x_train: np.ndarray, x_test: np.ndarray
) -> dict[str, np.ndarray]:
    # The default `tol` applies to the mean loss, so it stops immediately for a rare outcome.
    model = LogisticRegression(max_iter=2000, tol=train_cohort.min_loss_improvement)
    return {"logistic regression": _fit_predict_classifier(model, train_cohort, x_train, x_test)}


@_fit_predict_regression.register
def _fit_predict_cox_baseline(
    train_cohort: SurvivalCohort, x_train: np.ndarray, x_test: np.ndarray
) -> dict[str, np.ndarray]:
    return {
        "Cox regression": fit_predict_cox(
            x_train, train_cohort.follow_up, x_test, np.array(train_cohort.times)
        )
    }
