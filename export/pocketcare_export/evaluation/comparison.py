"""Compare two models on the same rows with a paired bootstrap."""

import numpy as np

from ..data.cohort import Cohort
from .confidence_intervals import Estimate, bootstrap_metrics


def compute_metric_differences(
    test_cohort: Cohort, model_risk: np.ndarray, reference_risk: np.ndarray
) -> dict[str, Estimate]:
    """Estimate the AUC and Brier score of `model_risk` minus those of `reference_risk`.

    Both use the same bootstrap samples, so shared sampling variance cancels.
    """
    replicates = bootstrap_metrics(test_cohort, model_risk) - bootstrap_metrics(
        test_cohort, reference_risk
    )
    auc, _, brier = np.vstack(
        [replicates[0], np.quantile(replicates, (0.025, 0.975), 0)]
    ).T.tolist()
    return {"auc": Estimate(*auc), "brier": Estimate(*brier)}
