"""The four candidate model types of the local pipeline. All enforce monotone constraints."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from ...data.cohort import Cohort, Predictor
from ...device_models.converters.ensembles import read_ensemble
from ...device_models.converters.trees import convert_tree_ensemble
from ...privacy import MIN_GROUP_SIZE, count_people
from ...spec.teachers import LogisticSettings, XGBoostSettings
from ...utils.visits import sample_visit_indexes
from .. import logistic, xgboost
from ..estimators.binning import Binning
from ..teacher import Teacher

_MAX_ROWS_PER_TREE = 100_000


def fit_ridge_regression(cohort: Cohort, seed: int) -> Teacher:
    return replace(
        logistic.fit_teacher(cohort, LogisticSettings(), seed), name="logistic regression"
    )


def fit_random_forest(cohort: Cohort, seed: int) -> Teacher:
    binning = Binning(cohort)
    # scikit-learn's constraints are on the second of two classes.
    constraints = (binning.monotone_constraints * cohort.class_signs[-1]).astype(int)

    def encode_inputs(x: np.ndarray) -> np.ndarray:
        return np.nan_to_num(binning(x), nan=-1)

    def fit_classifier(train_cohort: Cohort, seed: int) -> RandomForestClassifier:
        if count_people(cohort.person) < len(cohort):
            # `min_samples_leaf` counts rows, so sample one row per person.
            labeled_rows = np.column_stack([train_cohort.x, train_cohort.y])
            train_cohort = train_cohort.select_rows(
                sample_visit_indexes(labeled_rows, train_cohort.person, seed=seed)
            )
        return RandomForestClassifier(
            150,
            min_samples_leaf=MIN_GROUP_SIZE,
            max_leaf_nodes=64,
            max_samples=min(len(train_cohort), _MAX_ROWS_PER_TREE),
            monotonic_cst=constraints if constraints.any() else None,
            random_state=seed,
        ).fit(encode_inputs(train_cohort.x), train_cohort.y)

    def create_predictor(model: RandomForestClassifier) -> Predictor:
        return lambda x: (
            model.predict_proba(encode_inputs(x)) @ np.eye(len(cohort.classes))[model.classes_]
        )

    model = fit_classifier(cohort, seed)
    return Teacher(
        "random forest",
        create_predictor(model),
        lambda train_cohort, seed: create_predictor(fit_classifier(train_cohort, seed)),
        convert_tree_ensemble(read_ensemble(model, len(constraints)), encode_inputs, cohort).model,
    )


def _fit_mlp(cohort: Cohort, seed: int) -> Teacher:
    from ..neural.mlp import fit_mlp  # imports torch

    return fit_mlp(cohort, seed)


def fit_xgboost(cohort: Cohort, seed: int) -> Teacher:
    return xgboost.fit_teacher(cohort, XGBoostSettings(), seed)


def compute_log_loss(predict: Predictor, cohort: Cohort) -> float:
    """Return the log loss of `predict`, summed over the rows of `cohort`."""
    return float(-np.log(predict(cohort.x)[np.arange(len(cohort)), cohort.y].clip(1e-4)).sum())


CANDIDATES: dict[str, Callable[[Cohort, int], Teacher]] = {
    "logistic": fit_ridge_regression,
    "xgboost": fit_xgboost,
    "forest": fit_random_forest,
    "mlp": _fit_mlp,
}
