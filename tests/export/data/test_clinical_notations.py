"""Tests that a table as a clinic writes it drafts, builds and scores as its plain copy does."""

import io
import tomllib

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import pocketcare
from pocketcare.cli import main
from pocketcare.inputs import format_date
from pocketcare_export import ExportError, evaluate
from pocketcare_export.data.table_dataset import load_dataset
from pocketcare_export.findings import Findings
from pocketcare_export.pipelines.init.draft import draft_spec
from pocketcare_export.spec.schema import parse_spec
from support.factories import build_test_bundle

ROW_COUNT = 500
OUTCOME = {"column": "died", "bad": [1], "threshold": 0.3}
FAST_SETTINGS = {"name": "clinic", "teacher": "logistic", "folds": 0, "advice": {"refits": 0}}
ANSWERS = {
    "bp": "120/80",
    "gestation": "40+0",
    "platelets": 400,
    "temperature": 37,
    "convulsions": "",
    "protein": "neg",
    "birth_date": "1990-01-01",
    "visit_date": "2016-13-01",
}


def simulate_tables():
    """Return a table with notations, and the values that its features must have."""
    rng = np.random.default_rng(0)
    visit_days = rng.integers(19_000, 20_000, ROW_COUNT)
    truth = pd.DataFrame(
        {
            "systolic": rng.integers(110, 180, ROW_COUNT),
            "diastolic": rng.integers(60, 105, ROW_COUNT),
            "gestation": rng.integers(200, 290, ROW_COUNT) / 7,
            "platelets": rng.integers(10, 450, ROW_COUNT).clip(50),
            "temperature": rng.normal(37.2, 0.7, ROW_COUNT).round(1),
            "convulsions": rng.integers(0, 2, ROW_COUNT),
            "age_days": rng.integers(6000, 15_000, ROW_COUNT),
        }
    )
    log_odds = 1 - truth.platelets / 80 + truth.convulsions + (truth.systolic - 140) / 40
    table = pd.DataFrame(
        {
            "bp": truth.systolic.astype(str) + "/" + truth.diastolic.astype(str),
            "gestation": [f"{int(weeks)}+{round(weeks % 1 * 7)}" for weeks in truth.gestation],
            "platelets": truth.platelets.astype(str).replace("50", "<50"),
            "temperature": [
                str(value) if index % 3 else f"{value * 1.8 + 32:.2f} °F"
                for index, value in enumerate(truth.temperature)
            ],
            "convulsions": np.where(truth.convulsions, "true", ""),
            "protein": rng.choice(["neg", "+", "1+", "++", "2+"], ROW_COUNT),
            "birth_date": [format_date(day, "ethiopian") for day in visit_days - truth.age_days],
            "visit_date": [format_date(day, "ethiopian") for day in visit_days],
            "died": (rng.logistic(size=ROW_COUNT) < log_odds).astype(int),
        }
    )
    return table, truth


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """Return the path of the table, its drafted features, and the path of their bundle."""
    directory = tmp_path_factory.mktemp("clinic")
    simulate_tables()[0].to_csv(table_path := directory / "clinic.csv", index=False)
    features = tomllib.loads(draft_spec(table_path, "died"))["features"]
    dangers = [{"when": "systolic >= 185 or platelets < 20", "say": "Refer."}]
    spec = FAST_SETTINGS | {"outcome": OUTCOME, "features": features, "danger": dangers}
    return table_path, features, build_test_bundle(directory, spec, table_path, report=False)[0]


def load_cohort(table, features, outcome=OUTCOME, **settings):
    spec = parse_spec(FAST_SETTINGS | {"outcome": outcome, "features": features} | settings)
    return load_dataset(spec, table, None, Findings()).teaching


def test_drafted_features_read_true_values(clinic):
    table, truth = simulate_tables()
    cohort = load_cohort(table, clinic[1])
    x = pd.DataFrame(cohort.x, columns=[field.name for field in cohort.fields])
    assert set(x) == {*truth, "protein"}
    assert x.protein.nunique() == 3
    matches = abs(x[truth.columns].to_numpy()[:, None] - truth.to_numpy()).max(2) < 0.006
    assert matches.any(1).all()


def test_row_batch_and_command_agree(clinic, capsys):
    table_path, _, bundle_path = clinic
    model = pocketcare.load(bundle_path)
    table = pd.read_csv(table_path)
    rows = table.to_dict("records")
    expected = [model.predict(row).risk for row in rows]
    np.testing.assert_allclose(model.predict_many(table).risk, expected)
    np.testing.assert_allclose(model.predict_many(rows).risk, expected)
    assert [model.predict(model.cleaned(row)).risk for row in rows] == expected
    capsys.readouterr()
    main(["predict", str(bundle_path), str(table_path), "--csv"])
    results = pd.read_csv(io.StringIO(capsys.readouterr().out))
    np.testing.assert_allclose(results.risk, expected, atol=1e-4)
    expected_auc = roc_auc_score(table.died, expected)
    assert evaluate(bundle_path, table_path)["auc"] == pytest.approx(expected_auc, abs=1e-3)


def test_pair_is_read_whole_or_in_parts(clinic):
    model = pocketcare.load(clinic[2])
    parts = {key: value for key, value in ANSWERS.items() if key != "bp"}
    parts |= {"systolic": 120, "diastolic": 80}
    assert model.predict(parts).risk == model.predict(ANSWERS).risk
    assert model.predict(ANSWERS | parts).risk == model.predict(ANSWERS).risk
    assert model.dangers({"BP": "190/100"}) == ("Refer.",)
    for row in (ANSWERS | {"bp": "120"}, parts | {"bp": "170/80"}):
        with pytest.raises(pocketcare.InputError):
            model.predict(row)


def test_absent_tick_box_is_required(clinic):
    row = {key: value for key, value in ANSWERS.items() if key != "convulsions"}
    with pytest.raises(pocketcare.InputError) as error:
        pocketcare.load(clinic[2]).predict(row)
    assert [(problem.field, problem.code) for problem in error.value.problems] == [
        ("convulsions", "required")
    ]


def test_bound_is_low_only_if_all_its_values_are(clinic, tmp_path):
    spec = FAST_SETTINGS | {"outcome": OUTCOME, "features": {"platelets": {"type": "integer"}}}
    model = pocketcare.load(build_test_bundle(tmp_path, spec, clinic[0], report=False)[0])
    answers = [400, ">400", "<400", "<50"]
    expected = ["low", "low", "unsure", "high"]
    assert [model.predict({"platelets": answer}).level for answer in answers] == expected
    assert list(model.predict_many({"platelets": answers}).level) == expected
    assert model.predict({"platelets": "<400"}).warnings[0].code == "bound_hides_risk"


def test_bound_decides_danger_sign_if_it_can(clinic):
    model = pocketcare.load(clinic[2])
    assert model.dangers({"platelets": "<20"}) == ("Refer.",)
    prediction = model.predict(ANSWERS | {"platelets": "<50"})
    assert not prediction.dangers
    assert "danger_unknown" in [warning.code for warning in prediction.warnings]


def test_outcome_condition_reads_bounds_or_stops():
    table, truth = simulate_tables()
    features = {"gestation": {"type": "number", "unit": "weeks"}}
    table = table[["gestation", "platelets"]].assign(weight=np.linspace(40, 90, ROW_COUNT))
    outcome = {"column": "platelets", "when": "platelets < 100", "threshold": 0.3}
    cohort = load_cohort(table, features | {"weight": {"type": "number"}}, outcome, folds=5)
    assert cohort.y.sum() == (truth.platelets < 100).sum()
    with pytest.raises(ExportError, match=r'missing = \["<50"\]'):
        load_cohort(table, features, outcome | {"when": "platelets < 20"})


def test_build_stops_on_undeclared_tick_box():
    features = {"convulsions": {"type": "category", "values": ["false", "true"]}}
    with pytest.raises(ExportError, match='blank = "false"'):
        load_cohort(simulate_tables()[0], features)


def test_wrong_calendar_stops_despite_skip_bad_rows(clinic):
    date_feature = {"type": "date", "predictor": False}
    features = clinic[1] | {"birth_date": date_feature, "visit_date": date_feature}
    with pytest.raises(ExportError, match='calendar = "ethiopian"'):
        load_cohort(simulate_tables()[0], features, skip_bad_rows=True)


def test_date_cannot_be_predictor():
    with pytest.raises(ExportError, match="days_between"):
        load_cohort(simulate_tables()[0], {"visit_date": {"type": "date"}})


@pytest.mark.parametrize(
    ("name", "median", "spread", "factor", "offset"),
    [
        ("temperature", 37.5, 0.02, 1.8, 32),
        ("weight", 2.9, 0.2, 1000, 0),
        ("weight", 65, 0.12, 2.2, 0),
        ("height", 1.6, 0.05, 100, 0),
        ("glucose", 6, 0.45, 18, 0),
    ],
)
def test_build_stops_on_two_units_unless_range_is_declared(name, median, spread, factor, offset):
    rng = np.random.default_rng(0)
    values = rng.lognormal(np.log(median), spread, ROW_COUNT)
    mixed_values = np.where(rng.random(ROW_COUNT) < 0.3, values * factor + offset, values)
    table = pd.DataFrame({name: values.round(2), "died": rng.integers(0, 2, ROW_COUNT)})
    load_cohort(table, {name: {"type": "number"}})
    table[name] = mixed_values.round(2)
    load_cohort(table, {name: {"type": "number", "range": [0, 1e4]}})
    with pytest.raises(ExportError, match="two units"):
        load_cohort(table, {name: {"type": "number"}})


@pytest.mark.parametrize(("last_time", "is_sentinel"), [(8, False), (9, False), (999, True)])
def test_end_of_follow_up_is_no_sentinel(last_time, is_sentinel):
    rng = np.random.default_rng(0)
    died = rng.integers(0, 2, ROW_COUNT)
    years = np.where(died, rng.uniform(0.1, 7, ROW_COUNT).round(2), last_time)
    table = pd.DataFrame({"age": rng.normal(60, 9, ROW_COUNT), "years": years, "died": died})
    outcome = {"time": "years", "event": "died", "horizon": 5, "threshold": 0.3}
    arguments = table, {"age": {"type": "number"}}, outcome
    if is_sentinel:
        with pytest.raises(ExportError, match="missing_time"):
            load_cohort(*arguments, teacher="auto")
    else:
        assert load_cohort(*arguments, teacher="auto").time.max() == last_time


def test_formula_passes_bound_to_rules(clinic, tmp_path):
    features = {
        "platelets": {"type": "integer", "predictor": False},
        "tens": {"type": "integer", "formula": "platelets / 10"},
    }
    dangers = [{"when": "tens < 3", "say": "Refer."}]
    spec = FAST_SETTINGS | {"outcome": OUTCOME, "features": features, "danger": dangers}
    model = pocketcare.load(build_test_bundle(tmp_path, spec, clinic[0])[0])
    predictions = [
        model.predict({"platelets": answer}) for answer in ("<30", "<50", ">395", "<400")
    ]
    assert [item.derived["tens"] for item in predictions] == ["<=2", "<=4", ">=39", "<=39"]
    assert [item.level for item in predictions] == ["danger", "high", "low", "unsure"]


def test_excel_date_cells_give_same_features(tmp_path):
    table, truth = simulate_tables()
    visit_dates = pd.Timestamp("2024-06-01") + pd.to_timedelta(np.arange(ROW_COUNT), "h")
    table["visit_date"] = visit_dates
    table["birth_date"] = visit_dates.normalize() - pd.to_timedelta(truth.age_days.to_numpy(), "D")
    table.to_excel(path := tmp_path / "clinic.xlsx", index=False)
    features = tomllib.loads(draft_spec(path, "died"))["features"]
    for source in (path, table):
        cohort = load_cohort(source, features, folds=5)
        assert sorted(cohort.x[:, -1]) == sorted(truth.age_days)
