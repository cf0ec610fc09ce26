import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from sklearn import ensemble, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import pocketcare
from pocketcare.inference.backends import BACKENDS
from pocketcare_export import CheckError, ExportError
from pocketcare_export.cli import main
from support.factories import (
    build_test_bundle,
    declare_classes,
    make_patient_spec,
    simulate_patients,
)
from support.released import PERSON

NUMERIC_FEATURES = ["age", "systolic", "temperature", "lactate"]
CATEGORICAL_FEATURES = ["smoker", "cancer", "stage"]
COLUMNS = NUMERIC_FEATURES + CATEGORICAL_FEATURES


def simulate_table(seed=0, class_count=2):
    rows = simulate_patients(seed=seed)
    rows.loc[::15, "cancer"] = np.nan
    rows["lactate"] /= 3  # Use full float64 precision.
    return rows.assign(died=rows.died * rows.stage.clip(1, class_count - 1))


def make_model_pipeline(model, numeric_transformer=None, encoder=None, sparse=False):
    steps = [
        ("n", numeric_transformer or StandardScaler(), NUMERIC_FEATURES),
        ("c", encoder or OneHotEncoder(), CATEGORICAL_FEATURES),
    ]
    return make_pipeline(ColumnTransformer(steps, sparse_threshold=float(sparse)), model)


def make_imputing_scaler(scaler=None):
    return make_pipeline(
        SimpleImputer(strategy="median", add_indicator=True), scaler or StandardScaler()
    )


def make_xgboost(**settings):
    return XGBClassifier(n_estimators=40, max_depth=4, n_jobs=1, **settings)


def build_with_teacher(directory, teacher, rows, allow_small_leaves=True, **overrides):
    spec = declare_classes(
        make_patient_spec(allow_small_leaves=allow_small_leaves, **overrides), rows
    )
    spec["features"]["lactate"] = {"type": "number"}
    return build_test_bundle(directory, spec, rows, teacher=teacher)


def assert_backends_match_teacher(path, teacher, rows):
    expected = teacher.predict_proba(rows[COLUMNS])
    for backend in BACKENDS:
        result = pocketcare.load(path, backend).predict_many(rows)
        actual = np.stack([result.probabilities[str(label)] for label in teacher.classes_], 1)
        np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=0)
        assert (result.high == (expected[:, 1] >= 0.3))[abs(expected[:, 1] - 0.3) > 1e-6].all()


EXACT_MODEL_FACTORIES = {
    "xgboost dense": lambda: make_model_pipeline(make_xgboost()),
    "xgboost sparse": lambda: make_model_pipeline(make_xgboost(), sparse=True),
    "xgboost sparse zeros": lambda: make_model_pipeline(
        make_xgboost(), preprocessing.RobustScaler(), sparse=True
    ),
    "xgboost base_score": lambda: make_model_pipeline(make_xgboost(base_score=0.1, gamma=1)),
    "xgboost ordinal": lambda: make_model_pipeline(
        make_xgboost(), preprocessing.MinMaxScaler(), OrdinalEncoder()
    ),
    "lightgbm": lambda: make_model_pipeline(LGBMClassifier(n_estimators=30, verbose=-1)),
    "lightgbm sparse": lambda: make_model_pipeline(
        LGBMClassifier(n_estimators=30, verbose=-1), sparse=True
    ),
    "forest": lambda: make_model_pipeline(
        ensemble.RandomForestClassifier(20, min_samples_leaf=3, random_state=0)
    ),
    "extra trees": lambda: make_model_pipeline(
        ensemble.ExtraTreesClassifier(10, min_samples_leaf=5), make_imputing_scaler()
    ),
    "tree": lambda: make_model_pipeline(DecisionTreeClassifier(min_samples_leaf=10)),
    "boosting": lambda: make_model_pipeline(
        ensemble.GradientBoostingClassifier(n_estimators=20, min_samples_leaf=5),
        make_imputing_scaler(),
    ),
    "histogram": lambda: make_model_pipeline(ensemble.HistGradientBoostingClassifier(max_iter=20)),
    "logistic": lambda: make_model_pipeline(LogisticRegression(), make_imputing_scaler()),
}


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("name", EXACT_MODEL_FACTORIES)
def test_supported_models_convert_exactly_on_every_backend(tmp_path, name, class_count):
    rows = simulate_table(class_count=class_count)
    teacher = EXACT_MODEL_FACTORIES[name]().fit(rows[COLUMNS], rows.died)
    path, metrics = build_with_teacher(tmp_path, teacher, rows, advice={"refits": 0, "margin": 0.2})
    assert "exactly" in metrics["route"]
    assert_backends_match_teacher(path, teacher, pd.concat([rows, simulate_table(seed=1)]))


@pytest.mark.parametrize(
    "teacher",
    [
        make_xgboost(enable_categorical=True, max_cat_to_onehot=1),
        LGBMClassifier(n_estimators=30, verbose=-1, max_cat_to_onehot=1, min_data_per_group=5),
        ensemble.HistGradientBoostingClassifier(max_iter=20),
    ],
    ids=lambda teacher: type(teacher).__name__,
)
def test_native_categories_convert_exactly(tmp_path, teacher):
    rows = simulate_table().astype(dict.fromkeys(CATEGORICAL_FEATURES, "category"))
    path, metrics = build_with_teacher(tmp_path, teacher.fit(rows[COLUMNS], rows.died), rows)
    assert "exactly" in metrics["route"]
    assert_backends_match_teacher(path, teacher, rows)


@pytest.fixture(
    scope="module", params=["xgboost dense", "xgboost sparse zeros", "forest", "lightgbm"]
)
def teacher_and_models(request, tmp_path_factory):
    rows = simulate_table()
    teacher = EXACT_MODEL_FACTORIES[request.param]().fit(rows[COLUMNS], rows.died)
    path, _ = build_with_teacher(tmp_path_factory.mktemp("own"), teacher, rows)
    return teacher, [pocketcare.load(path, backend) for backend in BACKENDS]


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 1e-16, 1e-12, 1e-8, 1e-7]))
def test_predictions_match_at_and_near_split_thresholds(teacher_and_models, seed, relative_noise):
    (teacher, models) = teacher_and_models
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame([PERSON] * 50)
    for name in ("temperature", "lactate"):
        thresholds = rng.choice(
            models[0]._scorer.device_model.get_split_thresholds(NUMERIC_FEATURES.index(name)), 50
        )
        rows[name] = np.where(
            rng.random(50) < 0.3,
            np.nextafter(thresholds, 0),
            thresholds * (1 + rng.normal(size=50) * relative_noise),
        )
    expected = teacher.predict_proba(rows)[:, 1]
    for model in models:
        np.testing.assert_allclose(model.predict_many(rows).risk, expected, atol=1e-5, rtol=0)
        assert model.predict(rows.iloc[0]).risk == pytest.approx(expected[0], abs=1e-5)


def test_early_stopped_booster_exports_best_iteration(tmp_path):
    rows = simulate_table()
    validation_rows = simulate_table(seed=1)
    teacher = make_xgboost(early_stopping_rounds=5, learning_rate=0.8)
    teacher.fit(
        rows[NUMERIC_FEATURES],
        rows.died,
        eval_set=[(validation_rows[NUMERIC_FEATURES], validation_rows.died)],
        verbose=False,
    )
    path, metrics = build_with_teacher(tmp_path, teacher, rows, advice={})
    expected = teacher.predict_proba(rows[NUMERIC_FEATURES])[:, 1]
    np.testing.assert_allclose(pocketcare.load(path).predict_many(rows).risk, expected, atol=1e-5)
    assert metrics["advice"]["holds_after_refit"] is None


def test_csv_categories_are_mapped_to_fitted_categories(tmp_path):
    rows = simulate_table().astype({"stage": str})
    teacher = make_model_pipeline(
        make_xgboost(), encoder=OneHotEncoder(handle_unknown="ignore")
    ).fit(rows[COLUMNS], rows.died)
    rows.assign(smoker=rows.smoker.str.upper()).to_csv(tmp_path / "rows.csv", index=False)
    assert_backends_match_teacher(
        build_with_teacher(tmp_path, teacher, tmp_path / "rows.csv")[0], teacher, rows
    )


def test_small_leaves_are_rejected_unless_allowed(tmp_path):
    rows = simulate_table()
    teacher = make_model_pipeline(ensemble.RandomForestClassifier(5, random_state=0)).fit(
        rows[COLUMNS], rows.died
    )
    with pytest.raises(CheckError, match=r'form = "net".*allow_small_leaves'):
        build_with_teacher(tmp_path, teacher, rows, allow_small_leaves=False)
    assert_backends_match_teacher(
        build_with_teacher(tmp_path, teacher, rows, allow_small_leaves=True)[0], teacher, rows
    )


@pytest.mark.usefixtures("fast_distillation")
def test_inconvertible_model_is_distilled_with_reason(tmp_path):
    rows = simulate_table()
    numeric_transformer = make_pipeline(SimpleImputer(), StandardScaler(), PCA(2))
    teacher = make_model_pipeline(
        XGBClassifier(n_estimators=60, max_depth=1, learning_rate=0.1), numeric_transformer
    )
    spec = {
        "features": make_patient_spec()["features"] | {"systolic": {"type": "integer"}},
        "max_risk_error": 0.1,
    }
    _, metrics = build_with_teacher(tmp_path, teacher.fit(rows[COLUMNS], rows.died), rows, **spec)
    assert "because a step before its trees mixes columns" in metrics["route"]


def test_torch_function_is_distilled(tmp_path):
    def predict_risk(frame):
        x = torch.tensor(frame[["age", "systolic"]].to_numpy(float), requires_grad=True)
        return torch.sigmoid(x @ torch.tensor([0.03, 0.04]).double() - 8)

    path, metrics = build_with_teacher(tmp_path, predict_risk, rows := simulate_table())
    error = pocketcare.load(path).predict_many(rows).risk - predict_risk(rows).detach().numpy()
    assert abs(error).mean() < 0.01
    assert any("in-sample" in warning for warning in metrics["warnings"])


def test_reference_onnx_matches_model_and_is_valid_teacher(tmp_path):
    rows = simulate_table().dropna()
    teacher = make_model_pipeline(LogisticRegression()).fit(rows[COLUMNS], rows.died)
    reference_path = tmp_path / "reference.onnx"
    test_table = simulate_table(seed=1).dropna()
    _, metrics = build_test_bundle(
        tmp_path,
        make_patient_spec(),
        rows,
        teacher=teacher,
        test=test_table,
        reference_onnx=reference_path,
    )
    assert metrics["reference_onnx"]["max_error"] < 1e-5
    assert not any("in-sample" in warning for warning in metrics["warnings"])
    path, metrics = build_test_bundle(tmp_path, make_patient_spec(), rows, teacher=reference_path)
    error = (
        pocketcare.load(path).predict_many(test_table).risk
        - teacher.predict_proba(test_table[COLUMNS])[:, 1]
    )
    assert "Distilling" in metrics["route"]
    assert abs(error).mean() < 0.01


def test_relabeled_classes_require_teacher_classes(tmp_path):
    rows = simulate_table()
    teacher = make_model_pipeline(make_xgboost()).fit(rows[COLUMNS], rows.died)
    rows["died"] = rows.died.map({1: "expired", 0: "survived"})
    outcome = {"column": "died", "bad": ["expired"], "threshold": 0.3}
    with pytest.raises(ExportError, match="teacher_classes"):
        build_with_teacher(tmp_path, teacher, rows, outcome=outcome)
    path, _ = build_with_teacher(
        tmp_path, teacher, rows, outcome=outcome | {"teacher_classes": ["survived", "expired"]}
    )
    expected = teacher.predict_proba(rows[COLUMNS])[:, 1]
    np.testing.assert_allclose(pocketcare.load(path).predict_many(rows).risk, expected, atol=1e-5)


def test_build_warns_when_model_contradicts_effect_or_change(tmp_path):
    rows = simulate_table()
    teacher = make_model_pipeline(LogisticRegression(), make_imputing_scaler()).fit(
        rows[COLUMNS], rows.died
    )
    features = make_patient_spec()["features"]
    assert len(build_with_teacher(tmp_path, teacher, rows)[1]["warnings"]) == 1
    features["age"]["effect"] = "lowers"
    features["smoker"]["change"] = "up"
    text = "\n".join(build_with_teacher(tmp_path, teacher, rows, features=features)[1]["warnings"])
    for source, name in (
        (source, name) for source in ("data", "model") for name in ("age", "smoker")
    ):
        assert f"in the {source}, higher {name}" in text


@pytest.mark.parametrize(
    ("teacher", "message"),
    [
        (object(), "needs predict_proba"),
        (LogisticRegression(), "failed on a DataFrame"),
        (lambda frame: frame.age, "must give probabilities"),
        ("absent.onnx", "cannot load"),
    ],
)
def test_invalid_teacher_is_rejected(tmp_path, teacher, message):
    with pytest.raises(ExportError, match=message):
        build_with_teacher(tmp_path, teacher, simulate_table())


@pytest.mark.usefixtures("fast_distillation")
def test_cli_loads_teacher_by_import_path(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    simulate_patients().to_csv("rows.csv", index=False)
    build_with_teacher(tmp_path, None, simulate_patients())
    (tmp_path / "our_model.py").write_text(
        "import pandas, sklearn.linear_model as lm\n"
        "rows = pandas.read_csv('rows.csv')\n"
        "fitted = lm.LogisticRegression().fit(rows[['age', 'systolic']], rows.died)\n"
    )
    command = ["build", "spec.toml", "--data", "rows.csv", "-o", "own.pcare", "--teacher"]
    assert main([*command, "our_model:fitted"]) == 0
    assert "exactly, in the net form" in capsys.readouterr().err
    assert main([*command, "our_model:absent"]) == 2
