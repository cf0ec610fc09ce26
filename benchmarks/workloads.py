"""Benchmark workloads: real tables, baseline pipelines and the bundles built from them."""

import math
import warnings
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import pocketcare
from examples.cohorts import binarize_outcome, load_survset_table

from .harness import BENCH_DIRECTORY, build_bundle, is_up_to_date

# Table name -> (horizon in the table's time unit, numeric columns, categorical columns).
TABLES = {
    "support2": (
        180,
        "age num_co scoma hday meanbp wblc hrt resp temp crea sod",
        "sex dzclass race diabetes dementia ca",
    ),
    "whas500": (730, "age hr sysbp diasbp bmi los", "gender cvd afb sho chf av3 miord mitype"),
    "rott2": (96, "age year nodes progesterone estrogen", "meno tsize grade hormon chemo"),
    "flchain": (3650, "age kappa lambda creatinine flc_grp", "sex mgus"),
}
TUNING_TABLES = ("support2", "whas500")


def load_cohort(name: str) -> tuple[pd.DataFrame, list[str], list[str]]:
    """Load the complete rows of table `name`; several baselines reject missing values."""
    horizon, numbers, categories = TABLES[name]
    names = {f"num_{column}": column for column in numbers.split()} | {
        f"fac_{column}": column for column in categories.split()
    }
    table = (
        binarize_outcome(load_survset_table(name), horizon)[[*names, "event"]]
        .rename(columns=names)
        .dropna()
    )
    return (
        table.astype(dict.fromkeys(numbers.split(), float)).round(2),
        numbers.split(),
        categories.split(),
    )


def infer_feature_specs(
    table: pd.DataFrame, numbers: list[str], categories: list[str]
) -> dict[str, Any]:
    kinds = {
        name: "integer" if (table[name].dropna() % 1 == 0).all() else "number" for name in numbers
    }
    return {
        name: {"type": kind}
        for name, kind in (kinds | dict.fromkeys(categories, "category")).items()
    }


@dataclass(frozen=True)
class Workload:
    """A train/test split and its fitted pipeline.

    `kind` is "trees" (XGBoost, 100 trees of depth 4), "large trees" (500 of depth 6) or "net" (a
    32-16 MLP, distilled).
    """

    name: str
    kind: str
    numbers: list[str]
    categories: list[str]
    train: pd.DataFrame
    test: pd.DataFrame
    pipeline: Pipeline

    @property
    def columns(self) -> list[str]:
        return self.numbers + self.categories

    @property
    def title(self) -> str:
        return self.name + ("" if self.name in TUNING_TABLES else " (unseen)")

    @cached_property
    def path(self) -> Path:
        return self._build_bundle("", [])

    @cached_property
    def path_with_signs(self) -> Path:
        """Return the path of a bundle with two danger signs that match a few percent of rows."""
        first, second, third = self.numbers[:3]
        low, high = (self.train[self.numbers].quantile(quantile) for quantile in (0.01, 0.99))
        conditions = [
            f"field({first!r}) > {high[first]}",
            f"field({second!r}) > {high[second]} or field({third!r}) < {low[third]}",
        ]
        return self._build_bundle(
            "-signs", [{"when": condition, "say": "Refer."} for condition in conditions]
        )

    def _build_bundle(self, suffix: str, danger_signs: list[dict[str, str]]) -> Path:
        """Build a bundle with unconstrained actions; each comparison applies its baseline's limits."""
        full_table = pd.concat([self.train, self.test])
        features = infer_feature_specs(full_table, self.numbers, self.categories)
        for name, feature in features.items():
            feature["change"] = "any"
            if name in self.numbers:
                feature["safe"] = [full_table[name].min().item(), full_table[name].max().item()]
                feature["max_move"] = math.inf
            else:
                feature["safe"] = sorted(self.train[name].dropna().unique())
        spec = {
            "name": self.name,
            "outcome": {"column": "event", "bad": [1], "threshold": 0.5},
            "features": features,
            "danger": danger_signs,
            # The baselines are timed on these same trees, regardless of leaf size.
            "allow_small_leaves": True,
            "advice": {"refits": 0},
        }
        name = f"{self.name}-{self.kind}{suffix}".replace(" ", "-")
        if is_up_to_date(path := BENCH_DIRECTORY / f"{name}.pcare"):
            return path
        return build_bundle(name, spec, self.train, teacher=self.pipeline, test=self.test)[0]

    @cached_property
    def model(self) -> pocketcare.Model:
        return pocketcare.load(self.path, "numpy")

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        rows = self.test[self.columns].to_dict("records")
        errors = self.model.predict_many(rows, errors="collect").errors
        return [row for index, row in enumerate(rows) if index not in errors]

    def encode_rows(self, rows: list[dict[str, Any]]) -> np.ndarray:
        """Encode `rows` as numbers followed by category codes: the baselines' search space."""
        return np.array([self.model._encoder.encode_row(row)[0] for row in rows], float)

    @cached_property
    def _encoding(self) -> tuple[Any, ...]:
        scaler, encoder = (
            self.pipeline[0].named_transformers_[name] for name in ("numbers", "categories")
        )
        fields = self.model.fields[len(self.numbers) :]
        columns = [
            len(self.numbers) + i
            for i, known_categories in enumerate(encoder.categories_)
            for _ in known_categories
        ]
        codes = [
            f.values.index(v)
            for f, known_categories in zip(fields, encoder.categories_, strict=True)
            for v in known_categories
        ]
        return scaler.mean_, scaler.scale_, np.array(columns), np.array(codes)

    def preprocess_matrix(self, x: np.ndarray) -> np.ndarray:
        mean, scale, columns, codes = self._encoding
        return np.concatenate([(x[:, : len(mean)] - mean) / scale, x[:, columns] == codes], 1)

    def preprocess_frame(self, frame: pd.DataFrame) -> np.ndarray:
        """Apply the pipeline's preprocessing to raw `frame` without scikit-learn's overhead."""
        mean, scale, columns, _ = self._encoding
        known_categories = self.pipeline[0].named_transformers_["categories"].categories_
        x = np.zeros((len(frame), len(mean) + len(columns)), np.float32)
        x[:, : len(mean)] = (frame[self.numbers].to_numpy() - mean) / scale
        column_offset = len(mean)
        row_indexes = np.arange(len(frame))
        for name, values in zip(self.categories, known_categories, strict=True):
            codes, unique_values = frame[name].factorize()
            x[
                row_indexes, column_offset + values.searchsorted(np.asarray(unique_values))[codes]
            ] = 1
            column_offset += len(values)
        return x

    def predict_proba(self, x: np.ndarray) -> np.ndarray:
        """Return the pipeline's probabilities for `x`, with shape [rows, 2].

        Bypass scikit-learn so that its overhead does not slow a baseline.
        """
        activations = self.preprocess_matrix(np.asarray(x, float))
        model = self.pipeline[-1]
        if self.kind != "net":
            risk = model.get_booster().inplace_predict(activations)
        else:
            for index, (weights, bias) in enumerate(
                zip(model.coefs_, model.intercepts_, strict=True)
            ):
                activations = (
                    np.maximum(activations, 0) if index else activations
                ) @ weights + bias
            risk = expit(activations[:, 0])
        return np.stack([1 - risk, risk], 1)


@cache
def load_workload(name: str, kind: str) -> Workload:
    table, numbers, categories = load_cohort(name)
    train, test = train_test_split(table, test_size=0.3, random_state=0, stratify=table.event)
    steps = [("numbers", StandardScaler(), numbers), ("categories", OneHotEncoder(), categories)]
    model = XGBClassifier(n_estimators=100, max_depth=4, learning_rate=0.1, n_jobs=1)
    if kind == "large trees":
        model.set_params(n_estimators=500, max_depth=6, learning_rate=0.02)
    elif kind == "net":
        model = MLPClassifier(
            (32, 16), alpha=max(0.1, 1000 / len(train)), max_iter=300, random_state=0
        )
    pipeline = make_pipeline(ColumnTransformer(steps, sparse_threshold=0), model)
    with warnings.catch_warnings(action="ignore"):
        pipeline.fit(train[numbers + categories], train.event)
    return Workload(name, kind, numbers, categories, train, test, pipeline)
