"""Test competing events, delayed entry, weights and clusters, from `init` to `recalibrate`."""

import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter

import pocketcare
from pocketcare.bundle import read_bundle
from pocketcare_export import DataError, SpecError, evaluate, recalibrate
from pocketcare_export.cli import main
from pocketcare_export.data.table_dataset import load_dataset
from pocketcare_export.findings import Findings
from pocketcare_export.spec.schema import parse_spec
from pocketcare_export.teachers.design_support import check_design_support
from pocketcare_export.teachers.registry import fit_teacher
from support.design_simulator import (
    Design,
    draw_population,
    draw_study,
    make_spec,
    measure_coverage,
)
from support.factories import build_test_bundle

FULL_DESIGN = Design(9000, sampling="survey", has_competing=True, has_entry=True)
CASE_CONTROL = Design(6000, sampling="case-control")


def draw_table(design, seed=0):
    return draw_study(design, np.random.default_rng(seed)).drop(columns=["risk", "village"])


def load_cohort(spec, table):
    return load_dataset(parse_spec(spec), table, None, Findings()).teaching


def remove_keys(spec, *keys):
    outcome = {key: value for key, value in spec["outcome"].items() if key not in keys}
    return {key: value for key, value in spec.items() if key not in keys} | {"outcome": outcome}


def predict_population(path, design):
    population = draw_population(design, np.random.default_rng(9))
    risk = pocketcare.load(path).predict_many(population[["marker", "smoker"]]).risk
    return population, risk


@pytest.fixture(scope="module")
def full_design_path(tmp_path_factory):
    spec = make_spec(FULL_DESIGN, folds=0, auto={"models": ["linear"]})
    return build_test_bundle(
        tmp_path_factory.mktemp("design"), spec, draw_table(FULL_DESIGN), report=True
    )[0]


def test_build_recovers_true_risk_under_all_designs_at_once(full_design_path):
    population, risk = predict_population(full_design_path, FULL_DESIGN)
    assert risk.mean() == pytest.approx(population.is_bad.mean(), abs=0.02)
    # The oracle also knows the unmeasured factor.
    assert np.corrcoef(risk, population.risk)[0, 1] > 0.85
    assert "cumulative incidence" in full_design_path.with_suffix(".html").read_text()


@pytest.mark.parametrize("model_type", ["linear", "boosting", "forest"])
def test_teacher_recovers_population_risk_from_case_control_sample(model_type):
    spec = make_spec(CASE_CONTROL, auto={"models": [model_type]})
    cohort = load_cohort(spec, draw_table(CASE_CONTROL))
    teacher = fit_teacher("auto", cohort, parse_spec(spec).settings, 0)
    population = draw_population(CASE_CONTROL, np.random.default_rng(9))
    x = np.column_stack([population.marker, population.smoker == "yes"])
    assert cohort.is_bad.mean() > 0.5
    errors = cohort.compute_risk(teacher.predict(x)) - population.risk
    assert errors.mean() == pytest.approx(0, abs=0.015)
    assert errors.abs().mean() < 0.06


def test_device_records_competing_event_as_not_bad(full_design_path):
    model = pocketcare.load(full_design_path)
    assert model.outcome_fields[0].values == ("censored", "death", "discharged")
    assert list(model.bad_outcomes) == ["death"]
    assert "competing" in read_bundle(full_design_path).manifest["requires"]


def test_evaluate_applies_recorded_design(full_design_path):
    table = draw_table(FULL_DESIGN, 1)
    assert evaluate(full_design_path, table)["observed_expected"] == pytest.approx(1, abs=0.12)
    unweighted_metrics = evaluate(full_design_path, table, {"weight": False})
    assert unweighted_metrics["observed_expected"] > 1.12


@pytest.mark.parametrize(("column", "key"), [("sampling_weight", "weight"), ("entry", "entry")])
def test_evaluate_rejects_table_without_recorded_design_column(full_design_path, column, key):
    table = draw_table(FULL_DESIGN, 1).rename(columns={column: "other"})
    with pytest.raises(DataError, match=f"--no-{key}"):
        evaluate(full_design_path, table)
    assert evaluate(full_design_path, table, {key: "other"})["verdict"] != "stop"


def test_recalibrate_fits_population_risk(full_design_path, tmp_path):
    table = draw_table(FULL_DESIGN, 2)
    # Shifting a predictor makes the model's risks too low, and leaves the true risks as they were.
    recalibrate(full_design_path, table.assign(marker=table.marker - 0.7), tmp_path / "new.pcare")
    population = draw_population(FULL_DESIGN, np.random.default_rng(9))
    rows = population[["marker", "smoker"]].assign(marker=population.marker - 0.7)
    risk = pocketcare.load(tmp_path / "new.pcare").predict_many(rows).risk
    assert risk.mean() == pytest.approx(population.is_bad.mean(), abs=0.025)


@pytest.mark.parametrize(
    ("key", "cause"),
    [("weight", "weight = false"), ("entry", "entry = false"), ("competing", "'discharged'")],
)
def test_build_stops_until_design_is_settled(key, cause):
    with pytest.raises(DataError, match=cause):
        load_cohort(remove_keys(make_spec(FULL_DESIGN), key), draw_table(FULL_DESIGN))


def test_false_settles_design_columns():
    spec = make_spec(FULL_DESIGN, weight=False)
    spec["outcome"]["entry"] = False
    cohort = load_cohort(spec, draw_table(FULL_DESIGN))
    assert cohort.sampling_weight is None
    assert cohort.entry is None


@pytest.mark.parametrize("form", ["second value", "length of stay", "own column"])
def test_build_stops_on_undeclared_discharge(form):
    design = Design(has_competing=True)
    table = draw_table(design)
    spec = remove_keys(make_spec(design), "competing", "censored")
    has_died = table.status == "death"
    if form == "second value":
        table = table[table.status != "censored"]
    elif form == "length of stay":
        table = table.assign(status=np.where(has_died, "death", "0")).rename(
            columns={"time": "los"}
        )
        spec["outcome"]["time"] = "los"
    else:
        table = table.assign(
            discharged=(table.status == "discharged") * 1, status=np.where(has_died, "death", "0")
        )
    with pytest.raises(DataError, match="competing"):
        load_cohort(spec, table)


def test_horizon_may_exceed_follow_up_if_every_outcome_is_known():
    design = Design(has_competing=True)
    table = draw_table(design).query("status != 'censored'")
    spec = make_spec(design)
    spec["outcome"]["horizon"] = 30
    assert load_cohort(spec, table).prevalence == pytest.approx((table.status == "death").mean())


def test_risk_on_age_scale_is_conditional_on_first_entry(tmp_path):
    design = Design(3000, has_entry=True)
    table = draw_table(design)
    spec = make_spec(design, folds=0, auto={"models": ["linear"]})
    spec["outcome"]["horizon"] += 60
    path, metrics = build_test_bundle(
        tmp_path, spec, table.assign(time=table.time + 60, entry=table.entry + 60)
    )
    population, risk = predict_population(path, design)
    assert risk.mean() == pytest.approx(population.is_bad.mean(), abs=0.03)
    assert "event-free at 60" in pocketcare.load(path).card["outcome"]
    assert "late_entry" in [finding["code"] for finding in metrics["findings"]]


@pytest.mark.parametrize(
    ("column", "value"), [("sampling_weight", -1), ("sampling_weight", None), ("entry", 99)]
)
def test_invalid_design_value_names_column(column, value):
    table = draw_table(FULL_DESIGN)
    table.loc[table.index[7], column] = value
    with pytest.raises(DataError, match=f"{column} must be"):
        load_cohort(make_spec(FULL_DESIGN), table)


def test_body_weight_is_not_a_sampling_weight():
    table = draw_table(Design())
    table["weight"] = np.random.default_rng(0).normal(3, 0.5, len(table)).round(2)
    table["birth_weight"] = table.weight
    assert load_cohort(make_spec(Design()), table).sampling_weight is None


@pytest.mark.parametrize("teacher", ["xgboost", "sep", "tabnet", "local"])
def test_teacher_that_ignores_weights_is_rejected(teacher):
    with pytest.raises(SpecError, match=teacher):
        check_design_support(parse_spec(make_spec(CASE_CONTROL, teacher=teacher)), None)


def test_single_cause_user_model_is_rejected_with_competing_events():
    with pytest.raises(SpecError, match="competing"):
        check_design_support(parse_spec(make_spec(FULL_DESIGN)), CoxPHFitter())


def draft_survival_spec(directory, *options):
    draw_table(FULL_DESIGN).to_csv(directory / "study.csv", index=False)
    command = [
        "init",
        str(directory / "study.csv"),
        "--outcome=status",
        "--bad=death",
        "--time=time",
        "--horizon=5",
    ]
    assert not main([*command, *options, "-o", str(directory / "spec.toml")])
    return (directory / "spec.toml").read_text()


def test_init_marks_design_columns_and_leaves_them_unsettled(tmp_path):
    draft = draft_survival_spec(tmp_path)
    for text in ("CHECK: sampling_weight looks like", "CHECK: entry looks like", "`competing`"):
        assert text in draft
    assert list(tomllib.loads(draft)["features"]) == ["marker", "smoker"]
    with pytest.raises(DataError):
        load_cohort(tomllib.loads(draft), tmp_path / "study.csv")


def test_init_writes_declared_design(tmp_path):
    options = [
        "--competing=discharged",
        "--censored=censored",
        "--entry=ENTRY",
        "--weight=sampling_weight",
    ]
    cohort = load_cohort(
        tomllib.loads(draft_survival_spec(tmp_path, *options)), tmp_path / "study.csv"
    )
    population = draw_population(FULL_DESIGN, np.random.default_rng(9))
    assert cohort.prevalence == pytest.approx(population.is_bad.mean(), abs=0.025)


def test_cluster_is_not_counted_as_person():
    design = Design(cluster_count=80)
    table = draw_study(design, np.random.default_rng(0)).drop(columns="patient_id")
    cohort = load_cohort(remove_keys(make_spec(design), "person"), table)
    assert len(np.unique(cohort.person)) > 5 * design.cluster_count


def test_people_who_move_do_not_merge_clusters():
    design = Design(400, cluster_count=12, visit_count=3)
    table = draw_study(design, rng := np.random.default_rng(0))
    table.loc[table.index[::30], "village"] = rng.integers(12, size=40)
    cohort = load_cohort(make_spec(design), table)
    assert len(np.unique(cohort.unit)) == 12
    assert pd.Series(cohort.unit).groupby(cohort.person).nunique().max() == 1


@pytest.mark.parametrize(
    "design",
    [
        Design(900, cluster_count=12, visit_count=2, sampling="survey"),
        Design(700, has_competing=True, has_entry=True),
    ],
)
def test_intervals_cover_truth(design):
    coverage = measure_coverage(design, 150, 200_000, has_bootstrap=False)
    assert min(coverage.values()) >= 0.88, coverage
    assert np.mean(list(coverage.values())) <= 0.98, coverage


def censor_by_marker(table, coefficient):
    """Return `table` with more censoring, whose log hazard rises by `coefficient` per unit of marker."""
    hazard = 0.2 * np.exp(coefficient * table.marker)
    time = np.random.default_rng(3).exponential(1 / hazard).round(3) + 0.001
    return table.assign(
        time=np.minimum(table.time, time), status=table.status.mask(time < table.time, "censored")
    )


@pytest.mark.parametrize("coefficient", [-0.6, 0.6])
def test_scores_allow_for_censoring_that_depends_on_a_feature(coefficient):
    design = Design(4800, has_competing=True)
    population = draw_population(design, np.random.default_rng(0))
    table = censor_by_marker(population.drop(columns=["is_bad", "risk", "village"]), coefficient)
    cohort = load_cohort(make_spec(design), table)
    is_high = (population.marker > 0.5).to_numpy()
    assert np.average(is_high, weights=cohort.weights) == pytest.approx(is_high.mean(), abs=0.02)
    assert cohort.prevalence == pytest.approx(population.is_bad.mean(), abs=0.015)
    marginal_weights = replace(cohort, censoring_hazard=None).weights
    assert abs(np.average(is_high, weights=marginal_weights) - is_high.mean()) > 0.04


def test_recalibrate_rejects_table_in_which_high_risks_are_never_followed(
    full_design_path, tmp_path
):
    table = censor_by_marker(draw_table(replace(FULL_DESIGN, has_entry=False), 2), 1.3)
    with pytest.raises(DataError, match="never followed"):
        recalibrate(
            full_design_path,
            table.assign(marker=table.marker - 1),
            tmp_path / "new.pcare",
            {"entry": False},
        )


def test_late_subgroup_is_not_scored(full_design_path):
    table = draw_table(FULL_DESIGN, 1)
    metrics = evaluate(full_design_path, table.assign(is_late=table.entry > 1.5), by="is_late")
    ratios = {score["label"]: score["observed_expected"] for score in metrics["by"]}
    assert ratios["True"] is None
    assert ratios["False"]["value"] == pytest.approx(1, abs=0.15)


def test_build_rejects_test_table_that_enters_late(tmp_path):
    design = Design(has_entry=True)
    spec = make_spec(design, auto={"models": ["linear"]})
    test_table = draw_table(design, 1).query("entry > 2").eval("patient_id = patient_id + 5000")
    with pytest.raises(DataError, match="under observation"):
        build_test_bundle(tmp_path, spec, draw_table(design), test=test_table)


def test_collected_table_without_entry_is_rejected(full_design_path):
    table = (
        draw_table(FULL_DESIGN, 1)
        .drop(columns=["entry", "sampling_weight"])
        .assign(shown_level="low")
    )
    with pytest.raises(DataError, match="time since an assessment"):
        evaluate(full_design_path, table)
    with pytest.raises(DataError, match="time since an assessment"):
        load_cohort(make_spec(FULL_DESIGN), table)


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("weight", "wt_final"),
        ("weight", "FQweight"),
        ("weight", "fexp"),
        ("entry", "age_at_admission"),
        ("entry", "booking_week"),
        ("entry", "time_in"),
    ],
)
def test_build_notices_registry_names_of_design_columns(key, name):
    table = draw_table(FULL_DESIGN).rename(
        columns={{"weight": "sampling_weight", "entry": "entry"}[key]: name}
    )
    with pytest.raises(DataError, match=f"{name} looks like"):
        load_cohort(remove_keys(make_spec(FULL_DESIGN), key), table)


def test_extreme_weights_are_rejected():
    table = draw_table(CASE_CONTROL)
    table.loc[table.index[0], "sampling_weight"] = 1e4
    with pytest.raises(DataError, match="so uneven"):
        load_cohort(make_spec(CASE_CONTROL), table)
