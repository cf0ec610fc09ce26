"""Test which user models convert exactly, against their library's predictions on new rows."""

import lightgbm
import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import xgboost
from interpret.glassbox import ExplainableBoostingClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    KBinsDiscretizer,
    OneHotEncoder,
    PolynomialFeatures,
    SplineTransformer,
    StandardScaler,
)
from sklearn.svm import LinearSVC

import pocketcare
from pocketcare.inference.backends import BACKENDS
from pocketcare_export import CheckError, ExportError
from support.factories import build_test_bundle, declare_classes
from support.user_models import (
    FEATURE_TYPES,
    NUMERIC_FEATURES,
    capture_teacher,
    make_admission_spec,
    simulate_admissions,
    write_csv,
)

COLUMNS = list(FEATURE_TYPES)[::-1]
TRAIN_ROWS = simulate_admissions()
NEW_ROWS = simulate_admissions(seed=1)


def make_pipeline_with_step(step, names=NUMERIC_FEATURES, model=None):
    transformers = (step, names), (OneHotEncoder(), ["ward", "drinks"])
    column_transformer = make_column_transformer(
        *transformers, remainder=StandardScaler(), sparse_threshold=0
    )
    return make_pipeline(column_transformer, LogisticRegression() if model is None else model)


def make_scaled_pipeline(model=None):
    return make_pipeline_with_step(StandardScaler(), model=model)


def make_calibrated_classifier(model, **settings):
    return CalibratedClassifierCV(model, cv=2, **{"ensemble": False} | settings)


def make_ebm(**settings):
    default_settings = {
        "outer_bags": 1,
        "max_rounds": 15,
        "max_bins": 32,
        "max_interaction_bins": 6,
    }
    default_settings["min_samples_leaf"] = 10
    return ExplainableBoostingClassifier(
        n_jobs=1, smoothing_rounds=5, **default_settings | settings
    )


EXACT_MODEL_FACTORIES = {
    "bins": ("trees", lambda: make_pipeline_with_step(KBinsDiscretizer(5))),
    "binned integers": ("net", lambda: make_pipeline_with_step(KBinsDiscretizer(5), ["age"])),
    "splines": ("net", lambda: make_pipeline_with_step(SplineTransformer())),
    "ebm": ("trees", lambda: make_ebm(interactions=[(0, 2), (3, 4)])),
    "calibrated logistic": ("net", lambda: make_calibrated_classifier(make_scaled_pipeline())),
    "calibrated svm": (
        "net",
        lambda: make_scaled_pipeline(make_calibrated_classifier(LinearSVC())),
    ),
    "calibrated forest": (
        "trees",
        lambda: make_calibrated_classifier(
            make_scaled_pipeline(RandomForestClassifier(4, min_samples_leaf=10))
        ),
    ),
    "calibrated boosting": (
        "trees",
        lambda: make_calibrated_classifier(
            make_scaled_pipeline(GradientBoostingClassifier(n_estimators=5, min_samples_leaf=10))
        ),
    ),
    "fixed threshold": (
        "net",
        lambda: FixedThresholdClassifier(make_scaled_pipeline(), threshold=0.3),
    ),
    "tuned threshold": (
        "net",
        lambda: TunedThresholdClassifierCV(
            make_calibrated_classifier(make_scaled_pipeline()), cv=2
        ),
    ),
}


@pytest.mark.parametrize("name", EXACT_MODEL_FACTORIES)
def test_supported_models_convert_exactly(tmp_path, name):
    expected_form, model_factory = EXACT_MODEL_FACTORIES[name]
    model = model_factory().fit(TRAIN_ROWS[COLUMNS], TRAIN_ROWS.died)
    result = capture_teacher(
        tmp_path, make_admission_spec(), write_csv(tmp_path, TRAIN_ROWS), model
    )
    assert result.teacher.exact_model, result.teacher.distillation_reason
    assert result.teacher.exact_model.form == expected_form
    result.assert_predictions_match(NEW_ROWS, model.predict_proba(NEW_ROWS[COLUMNS]))
    assert ("threshold_differs" in result.findings.codes) == (name == "tuned threshold")


@pytest.mark.filterwarnings("ignore:Missing values detected")
@pytest.mark.parametrize(("name", "class_count"), [("bins", 3), ("splines", 2), ("ebm", 2)])
def test_converted_models_predict_and_explain_on_every_backend(tmp_path, name, class_count):
    rows = TRAIN_ROWS.assign(died=TRAIN_ROWS.died * (1 + (class_count > 2) * (TRAIN_ROWS.age > 60)))
    if name == "ebm":
        rows.loc[::9, "hb"] = np.nan
        rows.loc[::11, "drinks"] = np.nan
    model = EXACT_MODEL_FACTORIES[name][1]().fit(rows[COLUMNS], rows.died)
    path, result = build_test_bundle(
        tmp_path, declare_classes(make_admission_spec(), rows), rows, teacher=model
    )
    assert "exactly" in result["route"]
    for backend in BACKENDS:
        loaded_model = pocketcare.load(path, backend)
        expected = model.predict_proba(rows[COLUMNS])[:, 1]
        np.testing.assert_allclose(
            loaded_model.predict_many(rows).risk, expected, atol=1e-5, rtol=0
        )
    contributions = loaded_model.explain(rows.iloc[1]).contributions
    assert np.isfinite(list(contributions.values())).all()


def test_predictions_match_at_bin_edges(tmp_path):
    model = make_pipeline_with_step(KBinsDiscretizer(5)).fit(TRAIN_ROWS[COLUMNS], TRAIN_ROWS.died)
    edges = model[0].transformers_[0][1].bin_edges_[NUMERIC_FEATURES.index("hb")]
    rows = NEW_ROWS[: 2 * len(edges)].assign(hb=np.append(edges, np.nextafter(edges, 0)))
    capture_teacher(tmp_path, make_admission_spec(), TRAIN_ROWS, model).assert_predictions_match(
        rows, model.predict_proba(rows[COLUMNS])
    )


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (make_calibrated_classifier(make_scaled_pipeline(), ensemble=True), "averages several"),
        (make_calibrated_classifier(make_scaled_pipeline(), method="isotonic"), "only one sigmoid"),
        (
            make_calibrated_classifier(
                make_scaled_pipeline(xgboost.XGBClassifier(n_estimators=3, n_jobs=1))
            ),
            "second sigmoid",
        ),
        (make_pipeline_with_step(KBinsDiscretizer(5), ["hb"]), "jumps at some values of hb"),
        (
            make_pipeline_with_step(KBinsDiscretizer(25, strategy="uniform")),
            "holds under 10 people",
        ),
        (
            make_pipeline_with_step(
                make_pipeline(StandardScaler(), PolynomialFeatures(interaction_only=True))
            ),
            "a copy cannot follow",
        ),
    ],
)
def test_inconvertible_models_are_distilled_with_reason(tmp_path, model, reason):
    result = capture_teacher(
        tmp_path, make_admission_spec(), TRAIN_ROWS, model.fit(TRAIN_ROWS[COLUMNS], TRAIN_ROWS.died)
    )
    assert result.teacher.exact_model is None
    assert reason in result.teacher.distillation_reason
    result.assert_predictions_match(NEW_ROWS, model.predict_proba(NEW_ROWS[COLUMNS]))


def test_extreme_knots_are_reported_and_net_form_is_distilled(tmp_path):
    model = make_pipeline_with_step(SplineTransformer(), ["hb"]).fit(
        TRAIN_ROWS[COLUMNS], TRAIN_ROWS.died
    )
    assert (
        "extreme_cuts"
        in capture_teacher(tmp_path, make_admission_spec(), TRAIN_ROWS, model).findings.codes
    )
    assert (
        capture_teacher(
            tmp_path, make_admission_spec(form="net"), TRAIN_ROWS, model
        ).teacher.exact_model
        is None
    )


def test_ebm_with_small_leaves_is_rejected(tmp_path):
    model = make_ebm(interactions=0, min_samples_leaf=2).fit(TRAIN_ROWS[COLUMNS], TRAIN_ROWS.died)
    with pytest.raises(CheckError, match="under 10 people"):
        capture_teacher(tmp_path, make_admission_spec(), TRAIN_ROWS, model)


def test_frozen_estimator_converts_exactly_without_refit(tmp_path):
    model = CalibratedClassifierCV(
        FrozenEstimator(make_scaled_pipeline().fit(NEW_ROWS[COLUMNS], NEW_ROWS.died))
    )
    result = capture_teacher(
        tmp_path, make_admission_spec(), TRAIN_ROWS, model.fit(TRAIN_ROWS[COLUMNS], TRAIN_ROWS.died)
    )
    assert result.teacher.exact_model
    assert result.teacher.refit is None
    result.assert_predictions_match(NEW_ROWS, model.predict_proba(NEW_ROWS[COLUMNS]))


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
@pytest.mark.parametrize(("class_count", "bad_class"), [(2, 1), (2, 0), (3, 1)])
def test_native_booster_converts_exactly(tmp_path, library, class_count, bad_class):
    rows = TRAIN_ROWS.assign(died=TRAIN_ROWS.died * (1 + (class_count > 2) * (TRAIN_ROWS.age > 60)))
    x = rows[COLUMNS].astype({"ward": "category", "drinks": "category"})
    settings = {"nthread": 1, "max_depth": 3} | ({"num_class": 3} if class_count > 2 else {})
    if library == "xgboost":
        settings["objective"] = "multi:softprob" if class_count > 2 else "binary:logistic"
        matrix = xgboost.DMatrix(x, rows.died, enable_categorical=True)
        model = xgboost.Booster(model_file=xgboost.train(settings, matrix, 4).save_raw())
        expected = model.predict(matrix)
    else:
        settings |= {"objective": "multiclass" if class_count > 2 else "binary", "verbose": -1}
        model_text = lightgbm.train(settings, lightgbm.Dataset(x, rows.died), 4).model_to_string()
        model = lightgbm.Booster(model_str=model_text)
        expected = model.predict(x)
    outcome = {"column": "died", "bad": [bad_class], "threshold": 0.3}
    spec = declare_classes(make_admission_spec(outcome=outcome, allow_small_leaves=True), rows)
    result = capture_teacher(tmp_path, spec, write_csv(tmp_path, rows), model)
    assert result.teacher.exact_model, result.teacher.distillation_reason
    result.assert_predictions_match(rows, expected if bad_class else 1 - expected)


def test_booster_without_probability_output_is_rejected(tmp_path):
    model = xgboost.train(
        {"objective": "binary:hinge"},
        xgboost.DMatrix(TRAIN_ROWS[NUMERIC_FEATURES], TRAIN_ROWS.died),
        2,
    )
    with pytest.raises(ExportError, match="binary:hinge"):
        capture_teacher(tmp_path, make_admission_spec(), TRAIN_ROWS, model)


@pytest.mark.parametrize(
    ("model_factory", "formula", "is_exact"),
    [
        (smf.logit, "died ~ sbp + age + C(ward) + drinks", True),
        (smf.logit, "died ~ np.log(hb) + I(age > 60) + drinks", True),
        (smf.mnlogit, "died ~ sbp + drinks", True),
        (smf.logit, "died ~ sbp * drinks", False),
        (smf.probit, "died ~ sbp + C(ward)", False),
    ],
)
def test_statsmodels_formula_model_matches_source(tmp_path, model_factory, formula, is_exact):
    model = model_factory(formula, TRAIN_ROWS).fit(disp=0)
    spec = make_admission_spec(features={"hb": {"type": "number", "range": [2, 25]}})
    result = capture_teacher(tmp_path, spec, write_csv(tmp_path, TRAIN_ROWS), model)
    assert bool(result.teacher.exact_model) == is_exact, result.teacher.distillation_reason
    result.assert_predictions_match(NEW_ROWS, model.predict(NEW_ROWS))


@pytest.mark.parametrize(
    "prepare_design", [sm.add_constant, lambda x: x.assign(one=1), lambda x: x]
)
def test_statsmodels_with_named_columns_converts_exactly(tmp_path, prepare_design):
    model = sm.GLM(
        TRAIN_ROWS.died, prepare_design(TRAIN_ROWS[NUMERIC_FEATURES]), sm.families.Binomial()
    ).fit()
    result = capture_teacher(tmp_path, make_admission_spec(), TRAIN_ROWS, model)
    assert result.teacher.exact_model
    result.assert_predictions_match(
        NEW_ROWS, model.predict(prepare_design(NEW_ROWS[NUMERIC_FEATURES]))
    )
