"""Test that a user model receives its original columns and values, or that the build fails."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xgboost
from catboost import CatBoostClassifier
from lifelines import CoxPHFitter
from scipy.special import expit
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import pocketcare
from pocketcare_export import CheckError, SpecError
from pocketcare_export.teachers.user_model import frame_builder
from pocketcare_export.teachers.user_model.reference import convert_with_skl2onnx
from support.factories import build_test_bundle
from support.user_models import (
    FEATURE_TYPES,
    NUMERIC_FEATURES,
    capture_teacher,
    make_admission_spec,
    simulate_admissions,
    write_csv,
)


def make_lightgbm():
    return lightgbm.LGBMClassifier(n_estimators=8, num_leaves=6, verbose=-1, n_jobs=1)


def make_xgboost():
    return xgboost.XGBClassifier(n_estimators=8, max_depth=3, enable_categorical=True, n_jobs=1)


def make_catboost(**settings):
    quiet_settings = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    return CatBoostClassifier(iterations=8, depth=3, **quiet_settings, **settings)


def make_one_hot_pipeline(*preprocessors, column="drinks"):
    encoder = make_pipeline(*preprocessors, OneHotEncoder(handle_unknown="ignore"))
    transformer = make_column_transformer((encoder, [column]), remainder=StandardScaler())
    return make_pipeline(transformer, LogisticRegression())


@pytest.mark.parametrize(
    "names",
    [
        ("systolic bp", "hb level", "age years"),
        ("systolic bp", "hb", "age"),
        ("a b c", "d_e f", "g"),
    ],
)
def test_sanitized_lightgbm_feature_names_are_matched(tmp_path, names):
    rows = simulate_admissions().rename(columns=dict(zip(NUMERIC_FEATURES, names, strict=True)))
    names = list(names)
    model = make_lightgbm().fit(rows[names], rows.died)
    result = capture_teacher(tmp_path, make_admission_spec(names[::-1]), rows, model)
    assert result.teacher.exact_model
    result.assert_predictions_match(rows, model.predict_proba(rows[names]))


def test_build_rejects_ambiguous_feature_name(tmp_path):
    rows = simulate_admissions().rename(columns={"sbp": "a b", "hb": "a_b"})
    model = make_lightgbm().fit(rows[["a b", "age"]], rows.died)
    with pytest.raises(SpecError, match=r"'a_b'.*teacher_columns"):
        capture_teacher(tmp_path, make_admission_spec(["a_b", "a b", "age"]), rows, model)


def _fit_on_array(model_type, x, y, directory):
    """Fit a `model_type` model on the unnamed array `x`. Return it and its predictions."""
    if model_type == "statsmodels":
        model = sm.Logit(y, sm.add_constant(x, prepend=False)).fit(disp=0)
        return model, model.predict()
    if model_type == "booster":
        model = xgboost.train({"objective": "binary:logistic"}, xgboost.DMatrix(x, y), 3)
        return model, model.predict(xgboost.DMatrix(x))
    model = {"lightgbm": make_lightgbm, "catboost": make_catboost}.get(
        model_type, LogisticRegression
    )().fit(x, y)
    expected = model.predict_proba(x)
    if model_type == "onnx":
        (path := directory / "model.onnx").write_bytes(
            convert_with_skl2onnx(model, pd.DataFrame(x))
        )
        return path, expected

    class Wrapper:
        def predict_proba(self, frame):
            return model.predict_proba(np.asarray(frame))

    return Wrapper() if model_type == "wrapper" else model, expected


@pytest.mark.parametrize(
    "model_type", ["sklearn", "lightgbm", "catboost", "booster", "statsmodels", "onnx", "wrapper"]
)
def test_model_without_feature_names_requires_teacher_columns(tmp_path, model_type):
    rows = simulate_admissions()
    spec = make_admission_spec(sorted(NUMERIC_FEATURES), allow_small_leaves=True)
    model, expected = _fit_on_array(
        model_type, rows[NUMERIC_FEATURES].to_numpy(), rows.died.to_numpy(), tmp_path
    )
    with pytest.raises(SpecError, match="teacher_columns"):
        capture_teacher(tmp_path, spec, rows, model)
    capture_teacher(
        tmp_path, spec | {"teacher_columns": NUMERIC_FEATURES}, rows, model
    ).assert_predictions_match(rows, expected)


@pytest.mark.parametrize(
    ("teacher_columns", "message"),
    [
        (["hb", "sbp", "age"], "'hb' where your model says that it takes 'sbp'"),
        (["sbp", "hb"], "lists 2 features, but your model takes 3"),
        (["sbp", "hb", "hb"], "twice"),
        (["sbp", "hb", "agee"], "'agee', not a feature"),
    ],
)
def test_invalid_teacher_columns_are_rejected(tmp_path, teacher_columns, message):
    rows = simulate_admissions()
    model = make_lightgbm().fit(rows[NUMERIC_FEATURES], rows.died)
    with pytest.raises(SpecError, match=message):
        capture_teacher(
            tmp_path,
            make_admission_spec(NUMERIC_FEATURES, teacher_columns=teacher_columns),
            rows,
            model,
        )


def test_model_indexing_by_name_does_not_require_teacher_columns(tmp_path):
    class Score:
        def predict_proba(self, frame):
            return expit(0.04 * frame.sbp + 0.2 * (frame.age.astype(str) == "50") - 6)

    rows = simulate_admissions()
    capture_teacher(tmp_path, make_admission_spec(), rows, Score()).assert_predictions_match(
        rows, Score().predict_proba(rows)
    )


@pytest.mark.parametrize(
    ("category", "has_imputer"), [("None", False), ("NA", True), ("null", False)]
)
@pytest.mark.parametrize("keeps_text", [False, True])
def test_category_parsed_as_nan_by_pandas_converts_exactly(
    tmp_path, category, keeps_text, has_imputer
):
    rows = simulate_admissions().replace("Never", category)
    path = write_csv(tmp_path, rows)
    x = pd.read_csv(path, keep_default_na=not keeps_text)[["age", "drinks"]]
    model = make_one_hot_pipeline(
        *([SimpleImputer(strategy="most_frequent")] if has_imputer else [])
    ).fit(x, rows.died)
    features = {"drinks": {"type": "category", "values": ["Daily", category, "Weekly"]}}
    result = capture_teacher(tmp_path, make_admission_spec(x, features=features), path, model)
    assert result.teacher.exact_model
    assert "category_read_as_blank" not in result.findings.codes
    result.assert_predictions_match(rows, model.predict_proba(x))


@pytest.mark.parametrize("separator", [",", ";"])
def test_callable_receives_table_as_parsed_by_pandas(tmp_path, separator):
    def predict_risk(frame):
        return 0.5 - 0.3 * frame.drinks.isna() + 0.1 * (frame.ward == 20)

    rows = simulate_admissions().replace("Never", "None")
    path = write_csv(tmp_path, rows, sep=separator)
    result = capture_teacher(tmp_path, make_admission_spec(), path, predict_risk)
    result.assert_predictions_match(rows, predict_risk(pd.read_csv(path, sep=separator)))
    assert "category_read_as_blank" in result.findings.codes


@pytest.mark.parametrize("missing_value", [None, np.nan, "", "n/a"])
def test_model_receives_missing_value_used_in_training(tmp_path, missing_value):
    rows = simulate_admissions()
    rows["drinks"] = np.where(rows.drinks == "Never", np.array(missing_value, object), rows.drinks)
    model = make_one_hot_pipeline().fit(rows[["age", "drinks"]], rows.died)
    for data in (rows, write_csv(tmp_path, rows)):
        result = capture_teacher(tmp_path, make_admission_spec(["age", "drinks"]), data, model)
        result.assert_predictions_match(rows, model.predict_proba(rows[["age", "drinks"]]))


def test_mapping_step_receives_original_category_strings(tmp_path):
    rows = simulate_admissions()
    lowercase_map = {"Daily": "daily", "Never": "never", "Weekly": "weekly"}
    step = FunctionTransformer(lambda frame: frame.assign(drinks=frame.drinks.map(lowercase_map)))
    model = make_one_hot_pipeline(step).fit(x := rows[["age", "drinks"]], rows.died)
    capture_teacher(tmp_path, make_admission_spec(x), rows, model).assert_predictions_match(
        rows, model.predict_proba(x)
    )


def test_model_may_have_categories_absent_from_bundle(tmp_path):
    rows = simulate_admissions()
    rows.loc[:3, "drinks"] = ["A note", "A note", "Binge", "Zero"]
    x = rows[["age", "drinks"]].astype({"drinks": "category"})
    for model in (make_xgboost(), make_lightgbm(), make_one_hot_pipeline()):
        model.fit(x, rows.died)
        result = capture_teacher(
            tmp_path,
            make_admission_spec(x, allow_small_leaves=True),
            write_csv(tmp_path, rows),
            model,
        )
        result.assert_predictions_match(rows[4:], model.predict_proba(x[4:]))


def test_build_detects_incorrectly_reconstructed_frame(tmp_path, monkeypatch):
    rows = simulate_admissions().replace("Never", "None")
    x = pd.read_csv(path := write_csv(tmp_path, rows))[["age", "drinks"]]
    monkeypatch.setattr(
        frame_builder,
        "_find_category_values",
        lambda field, *_: np.array([*field.values, np.nan], object),
    )
    with pytest.raises(CheckError, match=r"line \d+\. There drinks is nan.* as 'None'"):
        capture_teacher(
            tmp_path, make_admission_spec(x), path, make_one_hot_pipeline().fit(x, rows.died)
        )


def test_build_rejects_case_variants_distinguished_by_model(tmp_path):
    rows = simulate_admissions()
    rows.loc[::4, "drinks"] = rows.drinks.str.upper()
    model = make_one_hot_pipeline().fit(x := rows[["age", "drinks"]], rows.died)
    with pytest.raises(CheckError, match=r"drinks is '[A-Z]+'.*one way"):
        capture_teacher(tmp_path, make_admission_spec(x), rows, model)


def test_build_rejects_sentinel_that_model_treats_as_number(tmp_path):
    rows = simulate_admissions()
    rows.loc[::10, "sbp"] = 999
    spec = make_admission_spec(
        NUMERIC_FEATURES, features={"sbp": {"type": "number", "missing": [999]}}
    )
    model = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression())
    with pytest.raises(CheckError, match=r"sbp is 999.*features\.sbp\.missing"):
        capture_teacher(tmp_path, spec, rows, model.fit(rows[NUMERIC_FEATURES], rows.died))
    nan_rows = rows.replace(999, np.nan)
    model.fit(nan_rows[NUMERIC_FEATURES], rows.died)
    capture_teacher(tmp_path, spec, nan_rows, model).assert_predictions_match(
        rows, model.predict_proba(nan_rows[NUMERIC_FEATURES])
    )


@pytest.mark.parametrize(
    "model_factory",
    [make_xgboost, make_lightgbm, lambda: HistGradientBoostingClassifier(max_iter=8)],
)
@pytest.mark.parametrize(
    "dtypes",
    [
        {"ward": "category", "drinks": "category"},
        {
            "ward": pd.CategoricalDtype([30, 40, 10, 20], ordered=True),
            "drinks": pd.CategoricalDtype(["Weekly", "Never", "Daily"]),
        },
    ],
)
def test_native_categories_are_read_from_model(tmp_path, model_factory, dtypes):
    rows = simulate_admissions()
    rows.loc[::12, "drinks"] = np.nan
    x = rows[["drinks", "sbp", "ward"]].astype(dtypes)
    model = model_factory().fit(x, rows.died)
    result = capture_teacher(
        tmp_path, make_admission_spec(allow_small_leaves=True), write_csv(tmp_path, rows), model
    )
    assert result.teacher.exact_model
    result.assert_predictions_match(rows, model.predict_proba(x))
    assert result.teacher.refit(result.cohort, 0)


@pytest.mark.parametrize("model_factory", [make_xgboost, make_lightgbm])
def test_native_categories_match_after_column_transformer(tmp_path, model_factory):
    rows = simulate_admissions()
    x = rows[["ward", "age", "drinks"]].astype({"ward": "category", "drinks": "category"})
    step = make_column_transformer((StandardScaler(), ["age"]), remainder="passthrough")
    model = make_pipeline(step.set_output(transform="pandas"), model_factory()).fit(x, rows.died)
    result = capture_teacher(
        tmp_path, make_admission_spec(allow_small_leaves=True), write_csv(tmp_path, rows), model
    )
    result.assert_predictions_match(rows, model.predict_proba(x))


def test_booster_fitted_on_numeric_codes_receives_numbers(tmp_path):
    rows = simulate_admissions()
    model = make_lightgbm().fit(x := rows[["age", "ward"]], rows.died)
    result = capture_teacher(
        tmp_path, make_admission_spec(), rows.astype({"ward": "category"}), model
    )
    result.assert_predictions_match(rows, model.predict_proba(x))


def test_categories_are_read_from_voting_classifier_members(tmp_path):
    rows = simulate_admissions().astype({"ward": str})
    model = VotingClassifier([("only", make_one_hot_pipeline(column="ward"))], voting="soft")
    model.fit(x := rows[["age", "ward"]], rows.died)
    result = capture_teacher(tmp_path, make_admission_spec(), write_csv(tmp_path, rows), model)
    result.assert_predictions_match(rows, model.predict_proba(x))


def test_pipeline_fitted_on_array_receives_array(tmp_path):
    rows = simulate_admissions()
    names = ["drinks", "age", "ward"]
    encoder = make_column_transformer((OneHotEncoder(), [0, 2]), remainder=StandardScaler())
    model = make_pipeline(encoder, LogisticRegression()).fit(x := rows[names].to_numpy(), rows.died)
    result = capture_teacher(
        tmp_path, make_admission_spec(teacher_columns=names), write_csv(tmp_path, rows), model
    )
    assert result.teacher.exact_model
    result.assert_predictions_match(rows, model.predict_proba(x))


def test_refit_preserves_dtypes_for_column_selector(tmp_path):
    rows = simulate_admissions().astype({"ward": "category", "drinks": "category"})
    selector = make_column_selector(dtype_include="category")
    transformer = make_column_transformer((OneHotEncoder(), selector), remainder=StandardScaler())
    model = make_pipeline(transformer, LogisticRegression()).fit(
        rows[list(FEATURE_TYPES)], rows.died
    )
    result = capture_teacher(tmp_path, make_admission_spec(), rows, model)
    x = result.cohort.x
    assert abs(result.teacher.refit(result.cohort, 0)(x) - result.teacher.predict(x)).mean() < 0.04


def test_xgboost_non_ascii_categories_are_read_in_the_fitted_order(tmp_path):
    rows = simulate_admissions().replace("Daily", "Chaque journée")
    x = rows[["drinks", "sbp"]]
    spec = make_admission_spec(allow_small_leaves=True)
    model = make_xgboost().fit(categorical_x := x.astype({"drinks": "category"}), rows.died)
    capture_teacher(tmp_path, spec, write_csv(tmp_path, rows), model).assert_predictions_match(
        rows, model.predict_proba(categorical_x)
    )
    categorical_x = x.astype({"drinks": pd.CategoricalDtype(sorted(set(x.drinks))[::-1])})
    model.fit(categorical_x, rows.died)
    capture_teacher(tmp_path, spec, write_csv(tmp_path, rows), model).assert_predictions_match(
        rows, model.predict_proba(categorical_x)
    )


def test_numeric_column_with_string_dtype_is_converted_for_the_model(tmp_path):
    rows = simulate_admissions()
    rows.loc[:29, "sbp"] = np.nan
    model = make_xgboost().fit(rows[["sbp"]], rows.died)
    path = write_csv(tmp_path, rows.assign(sbp=rows.sbp.astype(object).fillna("missing")))
    assert pd.read_csv(path).sbp.dtype == "str"
    result = capture_teacher(tmp_path, make_admission_spec(allow_small_leaves=True), path, model)
    result.assert_predictions_match(rows, model.predict_proba(rows[["sbp"]]))


@pytest.mark.parametrize("declaration_site", ["constructor", "fit", "pipeline"])
def test_catboost_model_predicts_and_refits(tmp_path, declaration_site):
    rows = simulate_admissions().replace("Never", "None")
    category_options = {"cat_features": ["ward", "drinks"]}
    model = make_catboost(**{} if declaration_site == "fit" else category_options)
    x = rows[list(FEATURE_TYPES)[::-1]]
    model = make_pipeline(model) if declaration_site == "pipeline" else model
    expected = model.fit(
        x, rows.died, **category_options if declaration_site == "fit" else {}
    ).predict_proba(x)
    result = capture_teacher(tmp_path, make_admission_spec(), write_csv(tmp_path, rows), model)
    result.assert_predictions_match(rows, expected)
    cohort = result.cohort
    refit_outputs = result.teacher.refit(cohort.select_rows(np.arange(200)), 0)(cohort.x)
    assert 0 < abs(refit_outputs - result.teacher.predict(cohort.x)).mean() < 0.2
    np.testing.assert_array_equal(model.predict_proba(x), expected)


@pytest.mark.parametrize("strata", [["ward"], ["drinks"], ["ward", "drinks"]])
def test_stratified_cox_curves_keep_row_order(tmp_path, strata):
    rows = simulate_admissions()
    rows["days"] = (
        np.random.default_rng(0).exponential(300 * np.exp((55 - rows.age) / 30)).round() + 1
    )
    names = ["age", "sbp", *strata]
    model = CoxPHFitter().fit(rows[[*names, "days", "died"]], "days", "died", strata=strata)
    outcome = {"time": "days", "event": "died", "horizon": 200, "threshold": 0.3}
    result = capture_teacher(tmp_path, make_admission_spec(names, outcome=outcome), rows, model)
    single_row_curves = [
        model.predict_survival_function(rows[names][row_index : row_index + 1], [200])
        for row_index in range(12)
    ]
    result.assert_predictions_match(rows[:12], 1 - np.ravel(single_row_curves))


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (SimpleImputer(strategy="most_frequent"), "SimpleImputer"),
        (FunctionTransformer(lambda frame: frame.fillna("Never")), "FunctionTransformer"),
    ],
)
def test_build_succeeds_when_reference_onnx_export_fails(tmp_path, step, cause):
    rows = simulate_admissions()
    rows.loc[::10, "drinks"] = np.nan
    model = make_one_hot_pipeline(step).fit(x := rows[["age", "drinks"]], rows.died)
    reference_path = tmp_path / "reference.onnx"
    path, result = build_test_bundle(
        tmp_path, make_admission_spec(x), rows, teacher=model, reference_onnx=reference_path
    )
    messages = pd.DataFrame(result["findings"]).set_index("code").message
    assert messages[["reference_not_written"]].str.contains(cause).all()
    assert result["reference_onnx"] is None
    assert not reference_path.exists()
    risk = pocketcare.load(path).predict_many(x).risk
    np.testing.assert_allclose(risk, model.predict_proba(x)[:, 1], atol=1e-5)
