"""Build stage that evaluates the model on held-out rows."""

import numpy as np

from ..data.censoring_model import detect_sparse_follow_up
from ..data.cohort import Cohort, Predictor
from ..data.dataset import Dataset
from ..errors import DataError, SpecError
from ..findings import Findings
from ..spec.schema import Spec
from ..utils.progress import log_message
from . import metrics
from .baselines import run_regression_baselines
from .build_results import Conversion
from .held_out import (
    HeldOutPredictions,
    RefitFunction,
    classify_out_of_fold,
    cross_validate_refits,
    predict_baselines,
    predict_test_rows,
)
from .model_evaluation import CALIBRATION_LABELS, ModelEvaluation, evaluate_predictions
from .validity_checks import check_baseline_aucs

# In AUC. Below this gap, in-sample metrics are close to cross-validated ones.
_MAX_OPTIMISM = 0.02
UNOBSERVED_RISK_MESSAGE = "nobody was under observation for part of the time before the horizon"


def predict_held_out(
    spec: Spec,
    dataset: Dataset,
    predict: Predictor,
    out_of_fold_outputs: np.ndarray | None,
) -> HeldOutPredictions:
    """Return a built-in teacher's held-out predictions.

    Use `out_of_fold_outputs` unless it is None, and otherwise apply `predict` to `dataset.test`.
    """
    if out_of_fold_outputs is not None:
        cohort = dataset.teaching
        fold_ids = dataset.fold_ids
        return classify_out_of_fold(
            "cross-validation", cohort, out_of_fold_outputs, spec.outcome, fold_ids
        )
    method = "test table" if dataset.has_test_table else "hold-out"
    return predict_test_rows(method, dataset, spec.outcome, predict)


def predict_held_out_user_model(
    spec: Spec, dataset: Dataset, predict: Predictor, refit: RefitFunction | None
) -> HeldOutPredictions:
    """Return predictions for a user model that may have been fitted on all non-test-table rows.

    Without a test table, copies from `refit` are cross-validated. Their predictions replace the
    in-sample ones if the threshold must be selected, or if the AUC optimism exceeds
    `_MAX_OPTIMISM`.
    """
    outcome = spec.outcome
    if dataset.has_test_table:
        return classify_out_of_fold(
            "test table", dataset.test, predict(dataset.test.x), outcome, None
        )
    cohort = dataset.train.concatenate_rows(dataset.validation, dataset.test)
    outputs = predict(cohort.x)
    out_of_fold_outputs = (
        cross_validate_refits(cohort, refit, spec.seed) if refit and spec.folds else None
    )
    if out_of_fold_outputs is not None:
        optimism = metrics.compute_auc(cohort, outputs) - metrics.compute_auc(
            cohort, out_of_fold_outputs
        )
        if outcome.error_rate_limits or optimism > _MAX_OPTIMISM:
            return classify_out_of_fold(
                "cross-validation", cohort, out_of_fold_outputs, outcome, None
            )
    for key in outcome.error_rate_limits:
        raise SpecError(
            f"outcome.{key} needs rows that your model was not fitted on, to choose the threshold: "
            "give a test table, or set outcome.threshold"
        )
    return classify_out_of_fold("all rows", cohort, outputs, outcome, None)


def evaluate_held_out(
    held_out: HeldOutPredictions, train_cohort: Cohort | None, findings: Findings
) -> ModelEvaluation:
    """Evaluate `held_out`, log its main metrics, and add its findings to `findings`."""
    if held_out.method == "test table" and held_out.rows.has_unobserved_risk(held_out.outputs):
        raise DataError(f"the test table cannot be scored, as {UNOBSERVED_RISK_MESSAGE}")
    if held_out.method == "all rows":
        findings.add_finding(
            "may_be_in_sample",
            "your model may have been fitted on the test rows, so its scores may be "
            "in-sample; pass a test table for scores that you can quote.",
        )
    evaluation = evaluate_predictions(held_out, train_cohort)
    high_risk_fraction = evaluation.scores["share_high"]
    high_risk_text = (
        "" if high_risk_fraction is None else f", and {high_risk_fraction:.0%} are at high risk"
    )
    log_message(
        f"Scored by {held_out.method}: AUC {evaluation.ranking_metrics['AUC']}{high_risk_text}."
    )
    for name, estimate in evaluation.calibration.items():
        log_message(f"{CALIBRATION_LABELS[name]}: {estimate}.")
    for finding in evaluation.iter_findings():
        findings.add_finding(*finding)
    if sparse_finding := detect_sparse_follow_up(held_out.rows):
        findings.add_finding(*sparse_finding)
    return evaluation


def compare_with_baselines(
    conversion: Conversion, dataset: Dataset, held_out: HeldOutPredictions, findings: Findings
) -> dict[str, np.ndarray]:
    """Return the baselines' outputs for `held_out`, adding a finding if one matches its AUC."""
    baselines = predict_baselines(run_regression_baselines, dataset, held_out)
    # A network without hidden layers is itself a regression model.
    if conversion.device.description.get("layers") != 1:
        aucs = {
            name: metrics.compute_auc(held_out.rows, outputs) for name, outputs in baselines.items()
        }
        for finding in check_baseline_aucs(
            aucs, metrics.compute_auc(held_out.rows, held_out.outputs)
        ):
            findings.add_finding(*finding)
    return baselines
