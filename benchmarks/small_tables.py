"""Compare the default teacher with tuned baselines on subsamples of real tables.

Scores are computed on held-out rows and cached under build/bench, so a run can resume. A code
change invalidates the cache.
"""

import argparse
import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from interpret.glassbox import ExplainableBoostingClassifier
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, ParameterGrid, StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import pocketcare
import pocketcare_export
from examples.cohorts import binarize_outcome, get_public_data_path, load_survset_table
from pocketcare.utils.atomic import write_atomically
from pocketcare_export.data import splits
from pocketcare_export.data.churn.activity_dataset import load_activity_dataset
from pocketcare_export.data.cohort import Cohort
from pocketcare_export.data.design_matrix import DesignMatrix
from pocketcare_export.data.pooling import pool_rare_categories
from pocketcare_export.data.table_dataset import load_dataset
from pocketcare_export.evaluation import metrics
from pocketcare_export.findings import Findings
from pocketcare_export.spec.schema import parse_spec
from pocketcare_export.spec.teachers import SurvivalForestSettings
from pocketcare_export.survival.cox import fit_predict_cox
from pocketcare_export.teachers import registry, survival_forest

from .harness import BENCH_DIRECTORY, load_example_spec
from .quality import build_model, create_permissive_spec, disable_refits, run_in_parallel
from .tables import format_with_maximum, print_table
from .workloads import TABLES

SAMPLE_SIZES = (400, 1600)
SAMPLE_COUNT = 3
MIN_TEST_SIZE = 900
MAX_TEST_SIZE = 4000
COHORTS = TABLES | {"Framingham": (7305, "age sbp dbp scl bmi", "sex")}
CLASSIFICATION_TABLES = (
    "support2",
    "flchain",
    "infarction",
    "cardiotocography",
    "rott2",
    "Framingham",
)
SURVIVAL_TABLES = ("support2", "flchain", "rott2", "Framingham")
# Log name -> (file, training user count, test user count). In a sample of 400 players, too few
# remain at the horizon.
LOGS = {
    "learners": ("learners_2013.csv.gz", 400, MIN_TEST_SIZE),
    "mobile_game": ("mobile_game_events.csv.gz", 1600, MAX_TEST_SIZE),
}
UNTUNED_TABLES = ("rott2", "Framingham", "mobile_game")
METHODOLOGY = f"""### Small tables

The default teacher's shipped bundle, with `refits = 0`, and each peer learn from the same sample
and are scored on the same other rows: up to {MAX_TEST_SIZE:,}, without those too blank for a bundle. A
figure is the mean of {SAMPLE_COUNT} samples. Ridge, XGBoost and the random forest are tuned inside the
sample, and EBM has its defaults. For survival and churn the peers are our own code: the survival
forest with its defaults, and Cox regression with a tuned penalty. The unseen tables played no part
in tuning the default teacher, except that plain Cox regression joined its survival blend after
Framingham had been scored without it. Where effects are nearly linear, as on Framingham, the blend
can trail Cox, because it gives its other models some weight."""

Scores = dict[str, float]


@dataclass(frozen=True)
class Sample:
    kind: str
    table: str
    size: int
    seed: int
    spec: dict[str, Any]
    train: pd.DataFrame
    test: pd.DataFrame

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.table}-{self.size}-{self.seed}"

    @cached_property
    def cohorts(self) -> tuple[Cohort, Cohort]:
        """Return the full training cohort and the test cohort, encoded as in a build."""
        spec = parse_spec(self.spec)
        findings = Findings()
        if spec.events:
            dataset = load_activity_dataset(spec, self.train, self.test, findings)
        else:
            dataset = load_dataset(spec, self.train, self.test, findings)
            dataset = pool_rare_categories(spec, dataset, findings)
        return dataset.teaching, dataset.test


def _load_table_and_spec(kind: str, name: str) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Load table `name`, including missing values, and a spec that accepts every row.

    All models are therefore scored on the same rows.
    """
    spec: dict[str, Any] = {"outcome": {"column": "event", "bad": [1], "threshold": 0.3}}
    if name in COHORTS:
        horizon, numbers, categories = COHORTS[name]
        table = load_survset_table(name).round(2)
        numbers = [f"num_{column}" for column in numbers.split()]
        categories = [f"fac_{column}" for column in categories.split()]
        if kind == "survival":
            spec["outcome"] = {"time": "time", "event": "event", "horizon": horizon}
            spec["outcome"]["threshold"] = 0.3
        else:
            table = binarize_outcome(table, horizon)
    else:
        features = load_example_spec(name)["features"]
        categories = [column for column in features if features[column]["type"] == "category"]
        numbers = [column for column in features if column not in categories]
        if name == "infarction":
            table = pd.read_csv(get_public_data_path("infarction.csv.gz"))
            table = table.assign(event=1 * (table.LET_IS > 0))
            table[categories] = table[categories].map("{:g}".format, na_action="ignore")
        else:
            table = pd.read_csv(get_public_data_path("cardiotocography.csv"))
            table = table.assign(event=table.NSP - 1)
            spec["group"] = "FileName"
            spec["outcome"]["bad"] = [1, 2]
    spec["features"] = create_permissive_spec(table, numbers, categories)["features"]
    selected_columns = [
        *numbers,
        *categories,
        *table.columns.intersection(["event", "time", "FileName"]),
    ]
    return table[selected_columns], spec | {"name": name}


def generate_table_samples(kind: str, name: str) -> Iterator[Sample]:
    table, spec = _load_table_and_spec(kind, name)
    group_ids = pd.factorize(table[spec["group"]])[0] if "group" in spec else np.arange(len(table))
    for size in (size for size in SAMPLE_SIZES if size + MIN_TEST_SIZE <= len(table)):
        for seed in range(SAMPLE_COUNT):
            rank = np.random.default_rng(seed).permutation(group_ids.max() + 1)[group_ids]
            order = rank.argsort(kind="stable")
            test_indexes = order[rank[order] > rank[order[size - 1]]][:MAX_TEST_SIZE]
            train = table.iloc[order[:size]]
            test = table.iloc[test_indexes]
            # A bundle rejects a row with far more missing values than any training row.
            max_missing_count = train.isna().sum(axis=1).max() + max(2, len(spec["features"]) // 5)
            yield Sample(
                kind,
                name,
                size,
                seed,
                spec,
                train,
                test[test.isna().sum(axis=1) <= max_missing_count],
            )


def generate_log_samples(name: str) -> Iterator[Sample]:
    """Yield train/test splits of event log `name`. `Sample.size` is the training user count."""
    spec = {key: load_example_spec(name)[key] for key in ("name", "outcome", "events")}
    file, size, test_user_count = LOGS[name]
    log = pd.read_csv(get_public_data_path(file)).dropna()
    user_ids = pd.factorize(log[spec["events"]["user"]])[0]
    for seed in range(SAMPLE_COUNT):
        rank = np.random.default_rng(seed).permutation(user_ids.max() + 1)[user_ids] - size
        test = log[(rank >= 0) & (rank < test_user_count)]
        yield Sample("churn", name, size, seed, spec, log[rank < 0], test)


def _score_probabilities(sample: Sample, probabilities: np.ndarray) -> Scores:
    y = sample.test.event
    return {
        "log loss": float(log_loss(y, probabilities / probabilities.sum(1, keepdims=True))),
        "AUC": float(roc_auc_score(y > 0, 1 - probabilities[:, 0])),
    }


def _score_survival_curves(test: Cohort, curves: np.ndarray) -> Scores:
    return _select_survival_scores(
        metrics.compute_metrics(test, curves, test.compute_risk(curves) >= 0.5)
    )


def _select_survival_scores(scores: dict[str, Any]) -> Scores:
    names = {"C-index": "c_index", "Brier": "brier", "integrated Brier": "integrated_brier"}
    return {name: scores[key] for name, key in names.items()}


def _tune_xgboost(x: np.ndarray, y: np.ndarray, folds: list[Any]) -> XGBClassifier:
    """Fit the best of eight settings, with boosting rounds chosen by cross-validation."""
    trials = []
    for depth in (1, 2, 4, 6):
        for min_child_weight in (1, 5):
            model = XGBClassifier(
                n_estimators=1000,
                learning_rate=0.05,
                max_depth=depth,
                min_child_weight=min_child_weight,
                subsample=0.8,
                colsample_bynode=0.5,
                n_jobs=1,
            )
            params = model.get_xgb_params()
            if y.max() > 1:
                params |= {"objective": "multi:softprob", "num_class": y.max() + 1}
            matrix = xgboost.DMatrix(x, y, nthread=1)
            curve = xgboost.cv(params, matrix, 1000, folds=folds, early_stopping_rounds=25)
            trials.append((curve.iloc[-1, 2], model.set_params(n_estimators=len(curve))))
    return min(trials, key=lambda pair: pair[0])[1].fit(x, y)


def score_classifier_baseline(name: str, sample: Sample) -> Scores:
    features = sample.spec["features"]
    train = sample.train[[*features]]
    test = sample.test[[*features]]
    y = sample.train.event.values
    if name == "EBM":
        model = ExplainableBoostingClassifier(n_jobs=1).fit(train, y)
        return _score_probabilities(sample, model.predict_proba(test))
    categories = [column for column in features if "values" in features[column]]
    numeric_pipeline = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    preprocessor = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), categories),
        remainder="passthrough" if name == "XGBoost" else numeric_pipeline,
    )
    x = preprocessor.fit_transform(train)
    groups = sample.train.get("FileName", np.arange(len(y)))
    folds = list(StratifiedGroupKFold(5, shuffle=True, random_state=0).split(x, y, groups))
    create_grid_search = partial(GridSearchCV, scoring="neg_log_loss", cv=folds)
    if name == "XGBoost":
        model = _tune_xgboost(x, y, folds)
    elif name == "ridge":
        model = create_grid_search(
            LogisticRegression(max_iter=2000), {"C": np.logspace(-3, 2, 11)}
        ).fit(x, y)
    else:
        grid = {"min_samples_leaf": [1, 3, 10], "max_features": ["sqrt", 0.5]}
        forest = RandomForestClassifier(150, oob_score=True, random_state=0)
        forests = [clone(forest).set_params(**params).fit(x, y) for params in ParameterGrid(grid)]
        best_forest = min(
            forests, key=lambda candidate: log_loss(y, candidate.oob_decision_function_.clip(1e-3))
        )
        model = best_forest.set_params(n_estimators=500, warm_start=True, oob_score=False).fit(x, y)
    return _score_probabilities(
        sample, model.predict_proba(preprocessor.transform(test)).clip(1e-4)
    )


def score_survival_baseline(name: str, sample: Sample) -> Scores:
    train, test = sample.cohorts
    if name == "forest":
        forest = survival_forest.fit_teacher(train, SurvivalForestSettings(jobs=1), 0)
        return _score_survival_curves(test, forest.predict(test.x))
    design_matrix = DesignMatrix(train)

    def predict_cox_curves(fit_cohort: Any, target_cohort: Cohort, penalty: float) -> np.ndarray:
        times = np.array(fit_cohort.times)
        return fit_predict_cox(
            design_matrix(fit_cohort.x),
            fit_cohort.follow_up,
            design_matrix(target_cohort.x),
            times,
            penalty,
        )

    def cross_validate_brier(penalty: float) -> float:
        return sum(
            validation_cohort.compute_curve_metrics(
                predict_cox_curves(fit_cohort, validation_cohort, penalty)
            )["integrated_brier"]
            for fit_cohort, validation_cohort in splits.make_cv_splits(train, 0)
        )

    penalty = min((1, 3, 10, 30, 100, 300, 1000), key=cross_validate_brier)
    return _score_survival_curves(test, predict_cox_curves(train, test, penalty))


def score_bundle(sample: Sample) -> Scores:
    model, results = build_model(disable_refits(sample.spec), sample.train, test=sample.test)
    if sample.kind != "classes":
        return _select_survival_scores(results)
    predictions = model.predict_many(sample.test.drop(columns="event"))
    return _score_probabilities(sample, np.column_stack(list(predictions.probabilities.values())))


def score_teacher(sample: Sample) -> Scores:
    train, test = sample.cohorts
    outputs = registry.fit_teacher("auto", train, parse_spec(sample.spec).settings, 0).predict(
        test.x
    )
    if sample.kind == "classes":
        return _score_probabilities(sample, outputs)
    return _score_survival_curves(test, outputs)


@cache
def _compute_cache_key(uses_pocketcare: bool) -> str:
    """Hash this file, constraints.txt and, if `uses_pocketcare`, the product source."""
    files = [Path(__file__), Path(__file__).parents[1] / "constraints.txt"]
    for package in (pocketcare, pocketcare_export) if uses_pocketcare else ():
        files += sorted(Path(package.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:12]


def get_cached_scores(
    name: str, uses_pocketcare: bool, sample: Sample, compute_scores: Callable[[Sample], Scores]
) -> Scores:
    path = (
        BENCH_DIRECTORY
        / "small_tables"
        / f"{sample.name}-{name}-{_compute_cache_key(uses_pocketcare)}.json"
    )
    if not path.exists():
        scores = compute_scores(sample)
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps(scores), encoding="utf-8")
    return json.loads(path.read_text(encoding="utf-8"))


def _score_all_models(sample: Sample, score_auto: Callable[[Sample], Scores]) -> dict[str, Scores]:
    score_baseline = score_survival_baseline
    names = ["forest", "Cox"]
    if sample.kind == "classes":
        score_baseline = score_classifier_baseline
        names = ["ridge", "XGBoost", "forest", "EBM"]
    return {"auto": get_cached_scores(score_auto.__name__, True, sample, score_auto)} | {
        name: get_cached_scores(
            name, score_baseline is score_survival_baseline, sample, partial(score_baseline, name)
        )
        for name in names
    }


def _compute_mean_scores(
    samples: list[Sample], score_auto: Callable[[Sample], Scores]
) -> dict[str, pd.DataFrame]:
    """Map each metric to a frame with one row per table and size, and one column per model."""
    rows = []
    results = run_in_parallel(_score_all_models, [(sample, score_auto) for sample in samples])
    for sample, scores in zip(samples, results, strict=True):
        title = (
            f"{sample.table}{' (unseen)' if sample.table in UNTUNED_TABLES else ''}, {sample.size}"
        )
        rows += [
            {"table": title, "model": model, **model_scores}
            for model, model_scores in scores.items()
        ]
    table = pd.DataFrame(rows)
    return {
        score: table.pivot_table(score, "table", "model", sort=False) for score in table.columns[2:]
    }


def _print_scores(title: str, means: pd.DataFrame, sign: int, limit: float | None) -> None:
    """Print `means` with the default teacher's deficit to the best baseline.

    `sign` is 1 if higher is better. If `limit` is None, the target applies to the mean of the rows.
    """
    if limit is None:
        means.loc["mean"] = means.mean()
    deficits = (sign * means.drop(columns="auto")).max(axis=1) - sign * means.auto
    rows = []
    for name, scores in means.iterrows():
        max_deficit = limit or (0 if name == "mean" else np.inf)
        gap = format_with_maximum(round(deficits[name], 4), max_deficit, "")
        rows.append({"table": name, **scores, f"behind the best ({limit or 0})": gap})
    print_table(title, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--teacher", action="store_true", help="score the teacher, with no build")
    score_auto = score_teacher if parser.parse_args().teacher else score_bundle
    means = _compute_mean_scores(
        [
            sample
            for name in CLASSIFICATION_TABLES
            for sample in generate_table_samples("classes", name)
        ],
        score_auto,
    )
    print(METHODOLOGY)
    _print_scores("Classes: log loss", means["log loss"], -1, None)
    _print_scores("Classes: AUC", means["AUC"], 1, 0.015)
    samples = [
        sample for name in SURVIVAL_TABLES for sample in generate_table_samples("survival", name)
    ]
    samples += [sample for name in LOGS for sample in generate_log_samples(name)]
    for score, table in _compute_mean_scores(samples, score_auto).items():
        _print_scores(f"Survival and churn: {score}", table, 1 if score == "C-index" else -1, 0.003)


if __name__ == "__main__":
    main()
