"""Test `teacher = "score"`: the examples against reference implementations, and validation."""

import json
import math
import zipfile
from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
import tomlkit

import pocketcare
import pocketcare_export
from examples.cohorts import SPECS_DIRECTORY
from pocketcare import fhir
from pocketcare.bundle.archive import read_bundle
from pocketcare.cli.commands import main as device_command
from pocketcare.inference.backends import BACKENDS
from pocketcare_export.bundling.packing import pack_bundle
from pocketcare_export.cli import main as export_command
from pocketcare_export.errors import CheckError, ExportError, SpecError
from support.published_scores import SCORE_SIMULATORS, compute_max_error
from support.released import ROOT

UNIT_FEATURE = {"type": "number", "range": [-1, 1]}
WIDE_FEATURES = {f"x{number}": UNIT_FEATURE for number in range(40)}
SMOKER_ROW = {"sex": "male", "race": "white", "age": 52, "cholesterol": 230, "hdl": 45}
SMOKER_ROW |= {"systolic": 140, "treated": "no", "smoker": "yes", "diabetes": "no"}


def build_score_bundle(directory, risk, features=None, score=None, data=None, **overrides):
    spec = {"name": "s", "teacher": "score", "outcome": {"label": "harm", "threshold": 0.3}}
    spec |= {
        "score": {"risk": risk, **(score or {})},
        "features": features or {"x": UNIT_FEATURE},
        **overrides,
    }
    (directory / "s.toml").write_text(tomlkit.dumps(spec))
    pocketcare_export.build(directory / "s.toml", data, directory / "s.pcare", report=False)
    return directory / "s.pcare"


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scores")
    for name in SCORE_SIMULATORS:
        arguments = [
            "build",
            str(SPECS_DIRECTORY / f"{name}.toml"),
            "-o",
            str(directory / f"{name}.pcare"),
        ]
        assert export_command(arguments) == 0
    return directory


@pytest.mark.parametrize(("name", "backend"), list(product(SCORE_SIMULATORS, BACKENDS)))
def test_example_score_matches_reference_implementation(example_directory, name, backend):
    error = compute_max_error(pocketcare.load(example_directory / f"{name}.pcare", backend), name)
    print(f"{name} on {backend}: {error:.1e}")
    assert error <= 1e-5


def test_score_is_marked_unvalidated_and_has_no_unsure_level(example_directory, capsys):
    path = example_directory / "pooled_cohort.pcare"
    model = pocketcare.load(path)
    assert (model.verdict, model.metrics["auc"], model.classes) == ("check", None, ("no", "yes"))
    assert model.predict(SMOKER_ROW).interval is None
    people, _ = SCORE_SIMULATORS["pooled_cohort"](np.random.default_rng(0), 2000)
    assert set(model.predict_many(people).level) == {"low", "high"}
    assert "formula" in json.loads(zipfile.ZipFile(path).read("manifest.json"))["requires"]
    assert device_command(["inspect", str(path)]) == 0
    assert "check (not_tested_locally)" in capsys.readouterr().out
    assert "Age: 55 years" in model.card["reference"]
    assert model.card["reference"] in path.with_suffix(".html").read_text()
    assert fhir.risk_assessment(model, model.predict(SMOKER_ROW), "Patient/1")["prediction"]
    assert model.made_up_rows()


def test_contributions_equal_shapley_values_for_reference_row(example_directory):
    model = pocketcare.load(example_directory / "crb65.pcare")
    reference = {"confusion": "no", "breaths": 18, "systolic": 120, "diastolic": 80, "age": 50}
    person = {"confusion": "yes", "breaths": 30, "systolic": 89, "diastolic": 60, "age": 64}
    expected = dict.fromkeys(person, 0.0)
    for order in permutations(person):
        row = dict(reference)
        for name in order:
            previous_risk = model.predict(row).risk
            row[name] = person[name]
            expected[name] += (model.predict(row).risk - previous_risk) / 120
    explanation = model.explain(person)
    assert explanation.baseline == pytest.approx(0.009)
    assert explanation.contributions == pytest.approx(expected, abs=1e-6)
    assert model.explain(person, "lime").contributions["confusion"] > 0


@pytest.mark.parametrize("backend", BACKENDS)
def test_counterfactuals_are_below_threshold(example_directory, backend):
    model = pocketcare.load(example_directory / "pooled_cohort.pcare", backend)
    advice = model.advise(SMOKER_ROW)
    assert advice.status == "found"
    assert not any(model.predict(SMOKER_ROW | option.changes).high for option in advice.options)


def test_evaluate_and_recalibrate_accept_score(example_directory, tmp_path):
    rng = np.random.default_rng(0)
    people, risk = SCORE_SIMULATORS["minipiers"](rng, 3000)
    died = rng.random(len(risk)) < risk / (3 - 2 * risk)
    table = pd.DataFrame(people | {"outcome": np.where(died, "yes", "no")})
    old_path = example_directory / "minipiers.pcare"
    new_path = tmp_path / "local.pcare"
    ratio = pocketcare_export.evaluate(old_path, table)["observed_expected"]
    assert ratio == pytest.approx(died.sum() / risk.sum(), abs=0.01)
    pocketcare_export.recalibrate(old_path, table, new_path)
    for backend in BACKENDS:
        model = pocketcare.load(new_path, backend)
        assert model.predict_many(table).risk.mean() == pytest.approx(died.mean(), abs=0.002)
    assert model.explain(model.made_up_rows()[0]).reasons


def test_tutorial_spec_builds(tmp_path):
    page = (ROOT / "docs/published-scores.md").read_text(encoding="utf-8")
    (tmp_path / "score.toml").write_text(page.split("```toml")[1].split("```")[0])
    result = pocketcare_export.build(tmp_path / "score.toml", None, tmp_path / "score.pcare")
    assert [finding["code"] for finding in result["findings"]] == ["not_tested_locally"]


def test_comparison_boundary_is_consistent_across_backends_and_methods(tmp_path):
    actionable_feature = UNIT_FEATURE | {
        "change": "down",
        "safe": [0, 1],
        "step": 0.1,
        "max_move": 1,
        "effect": "raises",
    }
    path = build_score_bundle(
        tmp_path,
        "0.05 + 0.5 * (x > 0.1) + 0.1 * (x >= 0.1) + 0.01 * (-0.3 < x)",
        {"x": actionable_feature},
        {"reference": {"x": 0.7}},
        treatments={"pill": {"label": "Pill", "source": "us", "changes": {"x": "0.1"}}},
    )
    values = [boundary + offset for boundary in (0.1, -0.3) for offset in (-1e-12, 0, 1e-12)]
    for backend in BACKENDS:
        model = pocketcare.load(path, backend)
        risks = model.predict_many({"x": values}).risk
        assert risks == pytest.approx([0.06, 0.16, 0.66, 0.05, 0.05, 0.06], abs=1e-6)
        assert model.advise({"x": 0.9}).options[0].changes == {"x": 0.1}
        assert model.explain({"x": 0.1}).contributions["x"] == pytest.approx(-0.5, abs=1e-6)
        assert model.treatments({"x": 0.9}).options[0].risk == pytest.approx(0.16, abs=1e-6)


def test_computed_tie_matches_decimal_arithmetic(tmp_path):
    temperature_feature = {"type": "number", "range": [35, 42]}
    risk = "0.5 * (rise >= 0.3) + 0.2 * (rise > 0.7) + 0.1 * (rise == 1.1)"
    path = build_score_bundle(
        tmp_path,
        risk,
        {"a": temperature_feature, "b": temperature_feature},
        {"let": {"rise": "a - b"}},
    )
    pairs = list(product(range(350, 421), repeat=2))
    differences = [a - b for a, b in pairs]
    expected = [
        0.5 * (difference >= 3) + 0.2 * (difference > 7) + 0.1 * (difference == 11)
        for difference in differences
    ]
    rows = [{"a": a / 10, "b": b / 10} for a, b in pairs]
    for backend in BACKENDS:
        risks = pocketcare.load(path, backend).predict_many(rows).risk
        assert risks == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("risk", "oracle"),
    [
        ("0.4 if blank(y) else abs(x * y)", lambda x, y: 0.4 if y is None else abs(x * y)),
        (
            "0.9 if blank(1 * (x > 0 or y > 0)) else 0.5 * (x > 0 or y > 0)",
            lambda x, y: 0.5 if x > 0 else 0.9 if y is None else 0.5 * (y > 0),
        ),
        (
            "0.2 + 0.5 * (not blank(y) and y < x)",
            lambda x, y: 0.2 + 0.5 * (y is not None and y < x),
        ),
        (
            "logistic(log(x) + blank(y)) if x > 0 else min(x ** 2, 0.3)",
            lambda x, y: 1 / (1 + math.exp(-(y is None)) / x) if x > 0 else min(x * x, 0.3),
        ),
        (
            "abs(x) ** 0.5 if blank(x / y) else logistic(max(x / y, -2) - 2 ** x + y ** -2 / 99)",
            lambda x, y: (
                1 / (1 + math.exp(2**x - max(x / y, -2) - y**-2 / 99)) if y else abs(x) ** 0.5
            ),
        ),
    ],
)
def test_operators_and_blanks_match_oracle_on_every_backend(tmp_path, risk, oracle):
    path = build_score_bundle(
        tmp_path, risk, {"x": UNIT_FEATURE, "y": UNIT_FEATURE | {"optional": True}}
    )
    numbers = [-1, -0.4, 0, 0.3, 1]
    rows = [{"x": x, "y": y} for x in numbers for y in [*numbers, None]]
    for backend in BACKENDS:
        model = pocketcare.load(path, backend)
        expected = [oracle(**row) for row in rows]
        assert model.predict_many(rows).risk == pytest.approx(expected, abs=1e-6)
        results = [model.predict(row) for row in rows]
        assert [result.risk for result in results] == pytest.approx(expected, abs=1e-6)
        codes = {warning.code for result in results for warning in result.warnings}
        assert codes <= {"blank_hides_risk"}
    assert np.isfinite(list(model.explain(rows[5]).contributions.values())).all()


@pytest.mark.parametrize(
    ("risk", "features"),
    [
        ("0.5 + 0.501 * x", {"x": UNIT_FEATURE}),
        ("logistic(log(abs(x)))", {"x": UNIT_FEATURE}),
        ("2 if x == 0.123456 else 0.1", {"x": UNIT_FEATURE}),
        ("logistic(x)", {"x": UNIT_FEATURE | {"optional": True}}),
        (f"0.501 + ({' + '.join(WIDE_FEATURES)}) / 80", WIDE_FEATURES),
    ],
)
def test_build_rejects_risk_outside_unit_interval(tmp_path, risk, features):
    with pytest.raises(CheckError, match="must be from 0 to 1"):
        build_score_bundle(tmp_path, risk, features)
    assert not (tmp_path / "s.pcare").exists()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("risk", ["logistic(1 / (x - 0.123456))", "0.1 - (abs(x - 0.123456) <= 0)"])
def test_predict_rejects_row_with_undefined_risk(tmp_path, risk, backend):
    path = build_score_bundle(tmp_path, risk, danger=[{"when": "x > 0.1", "say": "Refer."}])
    model = pocketcare.load(path, backend)
    with pytest.raises(pocketcare.InputError) as exception_info:
        model.predict({"x": 0.123456})
    assert (exception_info.value.problems[0].code, exception_info.value.dangers) == (
        "no_risk",
        ("Refer.",),
    )
    predictions = model.predict_many({"x": [0.123456, 0]}, errors="collect")
    assert (list(predictions.errors), predictions.high.tolist()) == ([0], [True, False])


@pytest.mark.parametrize(
    ("stated_risk", "is_match"),
    [("5.4%", True), (0.054, True), ("5%", True), ("5.3%", False), ("5.40%", False), (0, False)],
)
def test_worked_example_must_match_at_stated_precision(tmp_path, stated_risk, is_match):
    score = {"examples": [{"answers": {"x": 0.0538}, "risk": stated_risk}]}
    if is_match:
        assert build_score_bundle(tmp_path, "abs(x)", score=score).exists()
        return
    with pytest.raises(CheckError, match=r"score\.examples\.0 should give"):
        build_score_bundle(tmp_path, "abs(x)", score=score)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"features": {"x": {"type": "number"}}}, "needs a range"),
        ({"features": {"x": UNIT_FEATURE, "y": UNIT_FEATURE}}, "never uses y"),
        ({"score": {"let": {"a": "b", "b": "x"}}}, "no feature 'b'"),
        ({"score": {"let": {"a": "x"}}}, "a is never used"),
        ({"score": {"let": {"X": "1"}}}, "is not taken"),
        ({"score": {"reference": {"x": 3}}}, "score.reference cannot be used"),
        ({"outcome": {"threshold": 0.1}}, "label is required"),
        ({"outcome": {"threshold": 0.1, "column": "end", "bad": "died"}}, "outcome.values"),
        ({"teacher": "auto"}, "needs teacher"),
    ],
)
def test_invalid_score_spec_error_names_cause(tmp_path, overrides, message):
    with pytest.raises(SpecError, match=message):
        build_score_bundle(tmp_path, "abs(x)", **overrides)


def test_only_score_teacher_builds_without_data(tmp_path):
    with pytest.raises(ExportError, match="give the data"):
        pocketcare_export.build(SPECS_DIRECTORY / "framingham.toml", None, tmp_path / "f.pcare")
    with pytest.raises(ExportError, match="evaluate"):
        build_score_bundle(tmp_path, "abs(x)", data="table.csv")


def test_formula_violating_monotone_constraint_is_reported(tmp_path):
    path = build_score_bundle(tmp_path, "abs(x)", {"x": UNIT_FEATURE | {"effect": "raises"}})
    assert "contrary_model" in read_bundle(path).manifest["verdict"]["findings"]


@pytest.mark.parametrize(
    "model_overrides",
    [
        {"risk": ["+"]},
        {"risk": [["field", "nothing"]]},
        {"link": "softmax"},
        {"let": [{"name": "points", "steps": [["field", "points"]]}]},
    ],
)
def test_load_rejects_tampered_formula(example_directory, model_overrides):
    bundle = read_bundle(example_directory / "crb65.pcare")
    bundle.manifest["model"].update(model_overrides)
    with pytest.raises(pocketcare.BundleError, match="inconsistent"):
        pocketcare.load(pack_bundle(bundle))


@pytest.mark.parametrize("risk", [0.12, 0.7, 0.031])
def test_risk_equal_to_threshold_is_high_on_every_backend(tmp_path, risk):
    outcome = {"label": "harm", "threshold": risk}
    path = build_score_bundle(tmp_path, f"{risk} if x > 0 else 0.01", outcome=outcome)
    for model in (pocketcare.load(path, backend) for backend in BACKENDS):
        assert (
            model.predict({"x": 0.5}).level == model.predict_many({"x": [0.5]}).level[0] == "high"
        )
