"""Compare the teachers with the papers' baselines on the same folds of each real table."""

import contextlib
import io
import warnings

import numpy as np
from lightgbm import LGBMClassifier
from scipy.spatial.distance import cdist
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from examples.cohorts import get_public_data_path
from pocketcare_export.data import splits
from pocketcare_export.data.cohort import Cohort
from pocketcare_export.data.design_matrix import DesignMatrix
from pocketcare_export.data.table_dataset import load_dataset
from pocketcare_export.findings import Findings
from pocketcare_export.spec.schema import parse_spec
from pocketcare_export.spec.teachers import SETTINGS
from pocketcare_export.teachers import registry

from .harness import load_example_spec
from .quality import run_in_parallel
from .tables import print_table
from .workloads import infer_feature_specs, load_cohort

LARGE_TABLE_ROW_COUNT = 5000
METHODOLOGY = f"""### Teachers

Every model gets the same rows and features, in three folds that keep groups whole. The scores pool
all three held-out folds, or come from the first alone in a table of over {LARGE_TABLE_ROW_COUNT:,} rows.
Ours are the teachers before distilling, with their default settings and no `effect`.
They learn every class
of an outcome, and the baselines only whether it is bad. Each baseline is tuned inside the training
rows, over a grid of two to four settings. The best AUC is in bold, and brackets are 95% intervals
from resampling whole groups. F1 is at a threshold of the prevalence. The teachers were developed on
these tables, which may flatter them."""
TEACHERS = {
    f"ours: {name}": name for name in ("auto", "logistic", "xgboost", "sep", "tabnet", "local")
}
ANCHOR_BASELINE = "forest on anchor distances"
_BOOSTING_GRID = {"max_depth": [2, 4], "n_estimators": [60, 200]}
_FOREST_BASELINE = RandomForestClassifier(150, random_state=0), {"min_samples_leaf": [2, 10]}
BASELINES = {
    "XGBoost": (XGBClassifier(learning_rate=0.05, n_jobs=1), _BOOSTING_GRID),
    "random forest": _FOREST_BASELINE,
    "LightGBM": (LGBMClassifier(learning_rate=0.05, n_jobs=1, verbose=-1), _BOOSTING_GRID),
    "SVC": (CalibratedClassifierCV(SVC(), cv=3, ensemble=False), {"estimator__C": [0.5, 4]}),
    "KNN": (KNeighborsClassifier(), {"n_neighbors": [5, 15, 45]}),
    "decision tree": (
        DecisionTreeClassifier(min_samples_leaf=10, random_state=0),
        {"max_depth": [2, 4, 8]},
    ),
    "logistic regression": (LogisticRegression(max_iter=1000), {"C": [0.01, 0.1, 1, 10]}),
}


def _load_cohorts() -> dict[str, Cohort]:
    files = {
        "Alicante": ("alicante", "alicante_cardiac_arrest.csv"),
        "infarction": ("infarction", "infarction.csv.gz"),
        "cardiotocography": ("cardiotocography", "cardiotocography.csv"),
        "maternal risk": ("maternal_risk", "maternal_risk.csv"),
        "Kenya": ("kenya_malaria", "kenya_malaria.csv.gz"),
    }
    sources = {
        name: (load_example_spec(spec), get_public_data_path(file))
        for name, (spec, file) in files.items()
    }
    table, *columns = load_cohort("support2")
    outcome = {"column": "event", "bad": [1], "threshold": 0.5}
    sources["SUPPORT2"] = (
        {"name": "s", "outcome": outcome, "features": infer_feature_specs(table, *columns)},
        table,
    )
    cohorts = {}
    for name, (spec, data) in sources.items():
        # The baselines have no monotone constraints, so remove `effect` for the teachers too.
        for feature in spec["features"].values():
            feature.pop("effect", None)
        with contextlib.redirect_stderr(io.StringIO()):
            dataset = load_dataset(parse_spec(spec), data, None, Findings())
        cohorts[name] = dataset.train.concatenate_rows(dataset.validation, dataset.test)
    nonspatial_fields = [field.name for field in cohorts["Kenya"].fields if not field.axes]
    return cohorts | {"Kenya, no place": cohorts["Kenya"].select_fields(nonspatial_fields)}


def _predict_risk(model_name: str, train: Cohort, test: Cohort) -> np.ndarray:
    warnings.simplefilter("ignore")
    if model_name in TEACHERS:
        with contextlib.redirect_stderr(io.StringIO()):
            teacher = registry.fit_teacher(
                TEACHERS[model_name], train, SETTINGS[TEACHERS[model_name]](), 0
            )
        test = test.select_fields(teacher.features) if teacher.features else test
        return test.compute_risk(teacher.predict(test.x))
    design_matrix = DesignMatrix(train)
    matrices = [design_matrix(partition.x) for partition in (train, test)]
    if model_name == ANCHOR_BASELINE:
        anchors = KMeans(30, random_state=0).fit(train.x[:, :2]).cluster_centers_
        matrices = [
            np.c_[matrix, cdist(partition.x[:, :2], anchors)]
            for matrix, partition in zip(matrices, (train, test), strict=True)
        ]
    search = GridSearchCV(
        *BASELINES.get(model_name, _FOREST_BASELINE), scoring="neg_brier_score", cv=GroupKFold(3)
    )
    return search.fit(matrices[0], train.is_bad, groups=train.unit).predict_proba(matrices[1])[:, 1]


def _bootstrap_scores(
    is_bad: np.ndarray, risk: np.ndarray, group_ids: np.ndarray
) -> dict[str, str]:
    """Format AUC, PR-AUC, F1 and Brier score with 95% cluster bootstrap confidence intervals."""
    group_indexes = np.unique(group_ids, return_inverse=True)[1]
    group_count = group_indexes.max() + 1
    bootstrap_counts = np.random.default_rng(0).multinomial(
        group_count, np.full(group_count, 1 / group_count), 200
    )
    # Row 0 of `weights` is the original sample.
    weights = np.vstack([np.ones(len(is_bad)), bootstrap_counts[:, group_indexes]])
    is_flagged = risk >= is_bad.mean()
    metrics = {
        "AUC": [roc_auc_score(is_bad, risk, sample_weight=row) for row in weights],
        "PR-AUC": [average_precision_score(is_bad, risk, sample_weight=row) for row in weights],
        "F1": 2 * (weights @ (is_flagged & is_bad)) / (weights @ is_flagged + weights @ is_bad),
        "Brier": weights @ (risk - is_bad) ** 2 / weights.sum(1),
    }
    cells = {}
    for name, values in metrics.items():
        low, high = np.quantile(values[1:], [0.025, 0.975])
        cells[name] = f"{values[0]:.3f} ({low:.2f}-{high:.2f})"
    return cells


def _cross_validate_model(table_name: str, full_cohort: Cohort, model_name: str) -> dict[str, str]:
    folds = splits.make_cv_splits(full_cohort, seed=0, fold_count=3)[
        : 1 if len(full_cohort) > LARGE_TABLE_ROW_COUNT else 3
    ]
    risk = np.concatenate([_predict_risk(model_name, *fold) for fold in folds]).clip(0, 1)
    held_out_cohort = folds[0][1].concatenate_rows(*(test for _, test in folds[1:]))
    return {"data": table_name, "model": model_name} | _bootstrap_scores(
        held_out_cohort.is_bad, risk, held_out_cohort.unit
    )


def main() -> None:
    cases = [
        (table_name, full_cohort, model_name)
        for table_name, full_cohort in _load_cohorts().items()
        for model_name in (
            *TEACHERS,
            *BASELINES,
            *([ANCHOR_BASELINE] if table_name == "Kenya" else []),
        )
    ]
    table = run_in_parallel(_cross_validate_model, cases)
    for table_name in {row["data"] for row in table}:
        best_row = max(
            (row for row in table if row["data"] == table_name), key=lambda row: row["AUC"]
        )
        best_row["model"] = f"**{best_row['model']}**"
    print(METHODOLOGY)
    print_table("Teachers and baselines", table)


if __name__ == "__main__":
    main()
