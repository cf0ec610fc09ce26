"""Compare SEP bundles with XGBoost on coordinates, by 5-fold grouped cross-validation."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from xgboost import XGBClassifier

from examples.cohorts import get_public_data_path

from .harness import load_example_spec
from .quality import build_model, disable_refits, run_in_parallel
from .tables import format_with_maximum, format_with_minimum, print_table, print_target

FOLD_COUNT = 5
ENCODERS = ("fourier", "geoclip")
BASELINE = "XGBoost"
PARAM_GRID = {"max_depth": [2, 4, 6], "n_estimators": [50, 100, 300], "learning_rate": [0.05]}
METHODOLOGY = f"""### Place

SEP's shipped bundles, built with `refits = 0`, and XGBoost get the same rows and columns,
coordinates included. The scores pool {FOLD_COUNT} folds of held-out clusters. XGBoost is tuned inside
the training rows, over nine settings. SEP's weight on place was chosen on other folds of this
table, so its figures may be a little high. The student's error is that of the worst fold, and its
loss of AUC the mean."""


def _evaluate_fold(
    model_name: str, train: pd.DataFrame, test: pd.DataFrame
) -> tuple[np.ndarray, Any]:
    if model_name == BASELINE:
        x = pd.get_dummies(pd.concat([train, test]).drop(columns=["RDT", "Cluster"]))
        search = GridSearchCV(XGBClassifier(), PARAM_GRID, scoring="roc_auc", cv=GroupKFold(3))
        search.fit(x[: len(train)], train.RDT, groups=train.Cluster)
        return search.predict_proba(x[len(train) :])[:, 1], None
    spec = load_example_spec("kenya_malaria") | {"sep": {"encoder": model_name}}
    bundle, metrics = build_model(disable_refits(spec), train, test=test)
    return bundle.predict_many(test).risk, metrics


def main() -> None:
    table = pd.read_csv(get_public_data_path("kenya_malaria.csv.gz"))
    splitter = GroupKFold(FOLD_COUNT, shuffle=True, random_state=0)
    folds = [
        (table.iloc[train_indexes], table.iloc[test_indexes])
        for train_indexes, test_indexes in splitter.split(table, groups=table.Cluster)
    ]
    labels = np.concatenate([test.RDT for _, test in folds])
    models = (*ENCODERS, BASELINE)
    fold_results = iter(
        run_in_parallel(_evaluate_fold, [(model, *fold) for model, fold in product(models, folds)])
    )
    auc = {}
    results = {}
    for model in models:
        risks, results[model] = zip(*(next(fold_results) for _ in folds), strict=True)
        auc[model] = roc_auc_score(labels, np.concatenate(risks))
    rows = []
    errors = []
    for encoder in ENCODERS:
        fidelity = pd.DataFrame([metrics["fidelity"] for metrics in results[encoder]])
        errors.append(fidelity.mean_error.max())
        rows.append(
            {
                "encoder": encoder,
                "bundle AUC": auc[encoder],
                "tuned XGBoost AUC": auc[BASELINE],
                "difference (-0.01)": format_with_minimum(
                    round(auc[encoder] - auc[BASELINE], 3), -0.01, ""
                ),
                "risk error (0.01)": format_with_maximum(round(errors[-1], 4), 0.01, ""),
                "AUC loss (0.005)": format_with_maximum(
                    round(fidelity.auc_loss.mean(), 4), 0.005, ""
                ),
                "largest bundle": f"{max(fold['bytes'] for fold in results[encoder]) / 1000:.0f} KB",
            }
        )
    print(METHODOLOGY)
    print_table("Kenya malaria, held-out clusters", rows)
    operation = "SEP's student, with a place: mean risk error"
    max_error = max(errors)
    print_target(operation, "at most 0.01", f"{max_error:.4f} at worst", max_error <= 0.01)


if __name__ == "__main__":
    main()
