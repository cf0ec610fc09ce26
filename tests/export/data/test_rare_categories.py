"""Test that a rare category discloses neither its name nor its members' outcomes."""

import json
import weakref
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import pocketcare
from pocketcare_export.data.pooling import pool_rare_categories, pool_unseen_categories
from pocketcare_export.data.rare_categories import RareCategoryMapping
from pocketcare_export.data.table_dataset import load_dataset
from pocketcare_export.device_models.net_weights import serialize_net
from pocketcare_export.distillation.student import fit_student
from pocketcare_export.findings import Findings
from pocketcare_export.spec.schema import parse_spec
from pocketcare_export.teachers import registry, xgboost
from pocketcare_export.teachers.estimators.binning import Binning
from pocketcare_export.teachers.neural import ensemble
from support.factories import build_test_bundle, make_patient_spec

FAST_XGBOOST = {"xgboost": {"depth": 2, "rounds": 20}}


def simulate_workers(rare_jobs=(), row_count=400, seed=0, jobs=("farmer", "miner", "trader")):
    """Simulate workers, with `jobs[0]` most common. The first rows have `rare_jobs` and `died` = 1."""
    rng = np.random.default_rng(seed)
    job = np.array(jobs, object)[rng.choice(3, row_count, p=[0.5, 0.3, 0.2])]
    table = pd.DataFrame({"weight": rng.normal(70, 9, row_count).round(2), "job": job})
    table["died"] = 1 * (rng.random(row_count) < np.where(job == jobs[1], 0.6, 0.15))
    table.loc[: len(rare_jobs) - 1, ["job", "died"]] = np.array(
        [[job, 1] for job in rare_jobs], object
    ).reshape(-1, 2)
    return table


def make_worker_spec(job_keys=(), **overrides):
    features = {"weight": {"type": "number"}, "job": {"type": "category", **dict(job_keys)}}
    return make_patient_spec(features=features, **FAST_XGBOOST) | overrides


def make_sensitive_names(count):
    return [f"Okoro {index} HIV" for index in range(count)]


def predict_job(model, job):
    return model.predict({"weight": 70, "job": job})


# Maps each column to (feature spec, rare values, common value that they must map to).
RARE_CASES = {
    "job": ({"type": "category", "values": ["chief", "a", "b", "king"]}, ["chief", "king"], "a"),
    "stage": ({"type": "ordinal", "values": ["a", "b", "worst"]}, ["worst"] * 9, "b"),
    "grade": ({"type": "category", "values": ["low", "a", "b"], "effect": "raises"}, ["low"], "a"),
    "pair": ({"type": "category", "values": ["a", "hiv"]}, ["hiv"] * 9, "a"),
    "asked": ({"type": "category", "optional": True}, [None] * 9, "a"),
}
LOCAL_SETTINGS = {"repeats": 1, "jobs": 1, "keep": [*RARE_CASES, "weight"]}
TEACHERS = {
    "logistic": {"teacher": "logistic"},
    **{
        f"auto {kind}": {"teacher": "auto", "auto": {"models": [kind]}}
        for kind in ("regression", "boosting", "forest")
    },
    "sep": {"teacher": "sep"},
    "xgboost": {"teacher": "xgboost", **FAST_XGBOOST},
    "tabnet": {"teacher": "tabnet", "tabnet": {"trials": 1, "jobs": 1}},
    **{
        f"local {kind}": {"teacher": "local", "local": LOCAL_SETTINGS | {"models": [kind]}}
        for kind in ("logistic", "forest", "mlp")
    },
    "survival-forest": {
        "teacher": "survival-forest",
        "survival-forest": {"trees": 10, "jobs": 1, "leaf": 2, "alpha": 0.9, "minprop": 0.01},
        "outcome": {"time": "days", "event": "died", "horizon": 300, "threshold": 0.3},
    },
}


def make_rare_value_cohort(overrides):
    """Return a spec and a cohort in which every rare value perfectly predicts an early death."""
    rng = np.random.default_rng(0)
    table = simulate_workers(row_count=200)
    table["days"] = rng.integers(50, 900, len(table))
    for start, (name, (_, rare_values, _)) in zip(
        range(0, 50, 10), RARE_CASES.items(), strict=True
    ):
        column = rng.choice(["a", "a", "a", "b" if name != "pair" else "a"], len(table)).astype(
            object
        )
        column[start : start + len(rare_values)] = rare_values
        table[name] = column
        table.loc[start : start + len(rare_values) - 1, ["died", "days"]] = 1
    features = {name: feature for name, (feature, *_) in RARE_CASES.items()} | {
        "weight": {"type": "number"}
    }
    spec = parse_spec(make_patient_spec(features=features) | overrides)
    test_table = table.assign(weight=table.weight + 0.005)
    return spec, load_dataset(spec, table, test_table, Findings()).teaching


def assert_rare_matches_common(cohort, predict):
    reader = cohort.create_row_encoder(5)
    rows = [reader.decode_row(row) for row in cohort.x[50:80].tolist()]
    assert np.ptp(predict(cohort.x), axis=0).max() > 0
    for name, (_, rare_values, common_value) in RARE_CASES.items():
        rare_outputs, common_outputs = (
            predict(np.array([reader.encode_row(row | {name: value})[0] for row in rows]))
            for value in (rare_values[0], common_value)
        )
        np.testing.assert_allclose(rare_outputs, common_outputs, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("name", TEACHERS)
def test_teachers_predict_rare_value_as_common_value(monkeypatch, name):
    """Check that the two predictions are equal, so that they cannot disclose an outcome."""
    optimize = ensemble._train_ensemble_members
    monkeypatch.setattr(
        ensemble,
        "_train_ensemble_members",
        lambda *args: optimize(*args[:5], replace(args[5], max_evaluations=2), *args[6:]),
    )
    spec, cohort = make_rare_value_cohort(TEACHERS[name])
    teacher = registry.fit_teacher(spec.teacher, cohort, spec.settings, 0)
    assert_rare_matches_common(cohort, teacher.predict)
    if teacher.exact_model:
        assert_rare_matches_common(
            cohort, lambda x: teacher.exact_model.compute_outputs(cohort.fields, x)
        )


def test_binning_merges_rare_value_with_common_value():
    _, cohort = make_rare_value_cohort({})
    assert_rare_matches_common(cohort, Binning(cohort))


def test_student_merges_rare_values_even_with_memorizing_teacher():
    _, cohort = make_rare_value_cohort({})
    targets = np.eye(2)[cohort.y].clip(0.05, 0.95)
    student = serialize_net(
        *fit_student(cohort, cohort.x, targets, (8, 4), 4, 1, 50, 0), quantize=True
    )
    assert_rare_matches_common(cohort, lambda x: student.compute_outputs(cohort.fields, x))


@pytest.mark.parametrize("feature_type", ["category", "ordinal"])
@pytest.mark.parametrize("seed", range(6))
def test_category_levels_have_ten_people_with_repeated_rows(feature_type, seed):
    rng = np.random.default_rng(seed)
    table = simulate_workers(row_count=150)
    table["job"] = np.where(rng.random(150) < 0.02 + seed / 8, rng.integers(14, size=150), 6)
    table = table.assign(patient=range(150)).loc[np.arange(150).repeat(4)]
    spec = make_worker_spec({"type": feature_type, "values": list(range(14))}, person="patient")
    cohort = load_dataset(parse_spec(spec), table, None, Findings()).teaching
    category_mapping = RareCategoryMapping(cohort)
    level_indexes = category_mapping.encode_one_hot(1, cohort.x[:, 1]).argmax(1)
    person_counts = pd.Series(cohort.person).groupby(level_indexes).nunique()
    assert len(person_counts) == category_mapping.count_categories(1)
    assert person_counts.min() >= 10
    assert len(person_counts) > 1 or seed < 3
    assert (
        feature_type == "category"
        or np.diff(category_mapping.map_levels(1, np.arange(14.0))).min() >= 0
    )


@pytest.mark.parametrize("job", [{}, {"values": ["farmer", "miner", "trader", "chief"]}])
def test_bundle_does_not_disclose_individual_outcome(tmp_path, job):
    local_settings = {"models": ["logistic"], "repeats": 1, "jobs": 1, "keep": ["job", "weight"]}
    spec = make_worker_spec(job, teacher="local", local=local_settings)
    for died in (0, 1):
        table = simulate_workers(["chief"])
        table.loc[0, "died"] = died
        model = pocketcare.load(
            build_test_bundle(tmp_path, spec, table, test=simulate_workers(seed=1))[0]
        )
        rare_prediction = predict_job(model, "chief" if job else "other")
        assert rare_prediction.risk == pytest.approx(predict_job(model, "farmer").risk, abs=1e-9)
        assert "rare_category" in [warning.code for warning in rare_prediction.warnings]


def test_unlisted_rare_values_are_pooled_and_never_exported(tmp_path):
    path, results = build_test_bundle(
        tmp_path, make_worker_spec(), simulate_workers(make_sensitive_names(40)), report=True
    )
    model = pocketcare.load(path)
    with pytest.raises(pocketcare.InputError, match="unknown value 'xyz'") as exception_info:
        predict_job(model, "xyz")
    with zipfile.ZipFile(path) as archive:
        output_contents = [archive.read(name) for name in archive.namelist()]
    output_contents += [
        path.with_suffix(suffix).read_bytes() for suffix in (".html", ".report.json")
    ]
    output_contents += [json.dumps(results).encode(), str(exception_info.value).encode()]
    assert not any(b"Okoro" in text for text in output_contents)
    assert model.fields[1].values == ("farmer", "miner", "trader", "other")
    assert results["rows"]["teaching"] + results["rows"]["test"] == 400
    assert "rare_values_pooled" in {finding["code"] for finding in results["findings"]}
    assert predict_job(model, "other").risk > predict_job(model, "farmer").risk + 0.2
    assert [warning.code for warning in predict_job(model, "other").warnings] == ["rare_category"]


@pytest.mark.parametrize(
    ("jobs", "rare_jobs", "overrides", "values", "expected_rare"),
    [
        ("abc", ["x", "y"], {}, [*"abc", "other"], ["other"]),
        (["a", "b", "Other"], ["x"], {}, ["a", "b", "Other"], []),
        ("abc", ["x", "OTHER"], {}, [*"abc", "OTHER"], ["OTHER"]),
        ([1, 2, 3], [712345678], {}, [*"123", "other"], ["other"]),
        (["no"] * 3, ["yes"], {}, ["no", "yes"], ["yes"]),
        (["no"] * 3, ["Amina"], {}, ["no", "other"], ["other"]),
        (
            "abc",
            ["x"],
            {"job_keys": {"missing": ["other"]}},
            [*"abc", "other value"],
            ["other value"],
        ),
        (
            "abc",
            ["x", "y"],
            {"texts": {"fr": {"values": {"job": {"X": "ixe"}}}}},
            [*"abcx", "other"],
            ["x", "other"],
        ),
    ],
)
def test_pooling_sets_field_values_and_rare_values(
    jobs, rare_jobs, overrides, values, expected_rare
):
    spec = parse_spec(make_worker_spec(**overrides))
    table = simulate_workers(rare_jobs, jobs=list(jobs))
    test_table = simulate_workers(seed=1, jobs=list(jobs))
    dataset = pool_rare_categories(
        spec, load_dataset(spec, table, test_table, Findings()), Findings()
    )
    field = dataset.teaching.fields[1]
    assert (list(field.values), list(field.rare)) == (values, expected_rare)
    assert field.decode_value(field.fallback) == str(jobs[0])
    job_by_weight = dict(zip(table.weight, map(str, table.job), strict=True))
    for weight, code in dataset.teaching.x[
        np.isin(dataset.teaching.x[:, 0], table.weight.drop_duplicates(keep=False))
    ]:
        assert field.decode_value(code) == (
            job_by_weight[weight] if job_by_weight[weight] in values else values[-1]
        )


def test_safe_values_exclude_pooled_category():
    spec = parse_spec(make_worker_spec({"change": "any", "safe": ["farmer", "miner"]}))
    table = simulate_workers(make_sensitive_names(40))
    dataset = pool_rare_categories(spec, load_dataset(spec, table, None, Findings()), Findings())
    assert dataset.teaching.fields[1].safe == ("farmer", "miner")


def test_unseen_test_values_are_mapped_to_rare_category():
    spec = parse_spec(make_worker_spec())
    test_table = simulate_workers(["nurse", None], seed=1)
    fields = load_dataset(spec, simulate_workers(["chief"]), None, Findings()).teaching.fields
    jobs = pool_unseen_categories(spec, fields, dict(test_table.items()))["job"]
    assert (jobs[0], pd.isna(jobs[1]), list(jobs[2:])) == ("chief", True, list(test_table.job[2:]))


def test_findings_omit_rejected_test_value():
    spec = parse_spec(make_worker_spec())
    findings = Findings()
    load_dataset(
        spec, simulate_workers(), simulate_workers(make_sensitive_names(1), seed=1), findings
    )
    assert "rows_left_out" in findings.codes
    assert "Okoro" not in str(findings)


def test_test_rows_with_rare_values_are_scored_as_other(tmp_path):
    # Half of these are absent from training.
    test_table = simulate_workers(make_sensitive_names(60)[20:], seed=1)
    path, results = build_test_bundle(
        tmp_path, make_worker_spec(), simulate_workers(make_sensitive_names(40)), test=test_table
    )
    pooled_table = test_table.assign(job=test_table.job.mask(test_table.index < 40, "other"))
    risk = pocketcare.load(path).predict_many(pooled_table).risk
    assert results["auc"] == pytest.approx(roc_auc_score(test_table.died, risk))


@pytest.mark.parametrize(
    ("classifier", "jobs", "rare_jobs"),
    [
        (LogisticRegression(), ("miner", "farmer", "trader"), make_sensitive_names(30)),
        (LogisticRegression(), (30, 20, 10), [1, 15]),
        (DecisionTreeClassifier(min_samples_leaf=15), ("miner", "farmer", "trader"), ["chief"]),
    ],
)
def test_user_model_converts_exactly_without_receiving_pooled_category(
    tmp_path, classifier, jobs, rare_jobs
):
    table = simulate_workers(rare_jobs, jobs=jobs).infer_objects()
    transformer = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["job"]), remainder="passthrough"
    )
    teacher = make_pipeline(transformer, classifier).fit(table[["weight", "job"]], table.died)
    path, results = build_test_bundle(tmp_path, make_worker_spec(), table, teacher=teacher)
    model = pocketcare.load(path)
    common_rows = table[len(rare_jobs) :][["weight", "job"]]
    assert "exactly" in results["route"]
    assert set(model.fields[1].values) == {*map(str, jobs), "other"}
    np.testing.assert_allclose(
        model.predict_many(common_rows).risk, teacher.predict_proba(common_rows)[:, 1], atol=1e-5
    )
    assert predict_job(model, "other").risk == pytest.approx(predict_job(model, jobs[0]).risk)
    assert "rare_category" in [warning.code for warning in predict_job(model, "other").warnings]


def test_xgboost_fits_high_cardinality_category_with_sparse_matrix(monkeypatch):
    rng = np.random.default_rng(0)
    village = rng.integers(41, size=6000)
    risks = np.append(np.resize([0.1, 0.5], 40), 0.9)
    table = pd.DataFrame({"village": [f"v{code}" if code < 40 else None for code in village]})
    table["died"] = 1 * (rng.random(len(table)) < risks[village])
    settings = {"depth": 6, "rounds": 100, "learning_rate": 0.3}
    features = {"village": {"type": "category", "optional": True}}
    spec = parse_spec(make_patient_spec(features=features, xgboost=settings))
    cohort = load_dataset(spec, table, None, Findings()).teaching
    assert Binning(cohort).encode_sparse_matrix(cohort.x).nnz < 3 * len(cohort)

    matrices = []
    make_matrix = xgboost._create_dmatrix

    def track_matrix(*arguments):
        matrices.append(weakref.ref(matrix := make_matrix(*arguments)))
        return matrix

    monkeypatch.setattr(xgboost, "_create_dmatrix", track_matrix)
    teacher = xgboost.fit_teacher(cohort, spec.settings, 0)
    assert matrices
    assert not any(matrix() for matrix in matrices)
    outputs = teacher.predict(cohort.x)
    np.testing.assert_allclose(
        teacher.exact_model.compute_outputs(cohort.fields, cohort.x), outputs, atol=1e-5
    )
    rates = pd.Series(cohort.y).groupby(np.nan_to_num(cohort.x[:, 0], nan=-1)).transform("mean")
    assert abs(outputs[:, 1] - rates).max() < 0.07
