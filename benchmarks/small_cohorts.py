"""Benchmark feature selection, accuracy and leakage on cohorts of a few hundred patients."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from examples.cohorts import get_public_data_path, load_framingham_cohort

from .harness import load_example_spec
from .quality import build_model, create_permissive_spec, disable_refits, run_in_parallel
from .tables import format_with_maximum, format_with_minimum, print_table
from .workloads import infer_feature_specs, load_cohort

SPLITTER = StratifiedKFold(3, shuffle=True, random_state=0)
PERMUTED_ROW_COUNT = 800
SEED_COUNT = 3
TEACHERS = ("tabnet", "local", "sep", "xgboost")
METHODOLOGY = f"""### Small cohorts

The first two tables pool the shipped bundles' risks over {SPLITTER.n_splits} folds, and score both
sides on the same rows. Logistic regression's penalty is chosen inside the training rows. The third
has the AUC that a build itself reports when there is nothing to learn, with `folds = 3`. All builds
have `refits = 0`."""


def _evaluate_fold(
    spec: dict[str, Any], train: pd.DataFrame, test: pd.DataFrame
) -> tuple[np.ndarray, Any]:
    model, metrics = build_model(disable_refits(spec), train, test=test)
    return model.predict_many(test, errors="collect").risk, metrics


def _cross_validate_specs(
    specs: list[dict[str, Any]], table: pd.DataFrame, is_bad: pd.Series
) -> tuple[np.ndarray, list[Any]]:
    """Return out-of-fold risks with shape [specs, rows], and each build's metrics.

    A rejected row's risk is NaN.
    """
    jobs = list(product(range(len(specs)), SPLITTER.split(table, is_bad)))
    cases = [(specs[index], table.iloc[train], table.iloc[test]) for index, (train, test) in jobs]
    risks = np.empty((len(specs), len(table)))
    results = run_in_parallel(_evaluate_fold, cases)
    for (index, (_, test)), (risk, _) in zip(jobs, results, strict=True):
        risks[index, test] = risk
    return risks, [metrics for _, metrics in results]


def benchmark_feature_elimination() -> None:
    table = pd.read_csv(get_public_data_path("infarction.csv.gz"))
    spec = load_example_spec("infarction")
    is_bad = table.LET_IS > 0
    all_features_spec = spec | {"local": {"keep": list(spec["features"])}}
    risks, results = _cross_validate_specs([spec, all_features_spec], table, is_bad)
    is_scored = ~np.isnan(risks).any(0)
    selected_auc, all_features_auc = (
        roc_auc_score(is_bad[is_scored], risk[is_scored]) for risk in risks
    )
    selected_counts = [
        len(metrics["teacher"]["features"]) for metrics in results[: SPLITTER.n_splits]
    ]
    row = {
        "features": len(spec["features"]),
        "kept in each fold": ", ".join(map(str, selected_counts)),
        "most kept (20)": format_with_maximum(max(selected_counts), 20, ""),
        "rows that neither refused": f"{is_scored.sum()} of {len(table)}",
        "AUC": selected_auc,
        "AUC with all": all_features_auc,
        "loss (0.02)": format_with_maximum(round(all_features_auc - selected_auc, 3), 0.02, ""),
    }
    print_table("The local pipeline on infarction", [row])


def benchmark_tabnet() -> None:
    table, numbers, categories = load_cohort("whas500")
    spec = create_permissive_spec(table, numbers, categories) | {"teacher": "tabnet"}
    tabnet_auc = roc_auc_score(table.event, _cross_validate_specs([spec], table, table.event)[0][0])
    logistic = LogisticRegressionCV(
        scoring="neg_log_loss", l1_ratios=[0], use_legacy_attributes=False
    )
    x = pd.get_dummies(table.drop(columns="event"))
    risk = cross_val_predict(
        make_pipeline(StandardScaler(), logistic),
        x,
        table.event,
        cv=SPLITTER,
        method="predict_proba",
    )
    logistic_auc = roc_auc_score(table.event, risk[:, 1])
    row = {
        "TabNet AUC": tabnet_auc,
        "logistic AUC": logistic_auc,
        "difference (-0.05)": format_with_minimum(round(tabnet_auc - logistic_auc, 3), -0.05, ""),
    }
    print_table("TabNet on WHAS500", [row])


def _compute_permuted_auc(teacher: str, seed: int) -> float:
    table = load_framingham_cohort().sample(PERMUTED_ROW_COUNT, random_state=seed)
    table["heart_disease"] = np.random.default_rng(seed).permutation(table.heart_disease)
    features = infer_feature_specs(
        table, ["age", "systolic", "diastolic", "cholesterol", "bmi"], ["sex"]
    )
    spec = {key: load_example_spec("framingham")[key] for key in ("name", "outcome")}
    spec |= {"teacher": teacher, "seed": seed, "features": features, "folds": 3}
    return build_model(disable_refits(spec), table)[1]["auc"]


def benchmark_permuted_labels() -> None:
    rows = []
    scores = run_in_parallel(_compute_permuted_auc, product(TEACHERS, range(SEED_COUNT)))
    for teacher, aucs in zip(TEACHERS, np.reshape(scores, (-1, SEED_COUNT)), strict=True):
        mean_cell = f"{aucs.mean():.3f}" + ("" if 0.45 <= aucs.mean() <= 0.55 else " **missed**")
        per_seed_cell = ", ".join(f"{auc:.3f}" for auc in aucs)
        rows.append(
            {
                "teacher": teacher,
                "each": per_seed_cell,
                "mean reported AUC (0.45 to 0.55)": mean_cell,
            }
        )
    print_table(
        f"Shuffled outcomes: {PERMUTED_ROW_COUNT} Framingham rows, {SEED_COUNT} seeds", rows
    )


def main() -> None:
    print(METHODOLOGY)
    benchmark_feature_elimination()
    benchmark_tabnet()
    benchmark_permuted_labels()


if __name__ == "__main__":
    main()
