import base64
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import brier_score, concordance_index_censored, cumulative_dynamic_auc
from sksurv.util import Surv

import pocketcare
from pocketcare_export.data.table_dataset import load_dataset
from pocketcare_export.evaluation.validity_checks import check_data_validity
from pocketcare_export.findings import Findings
from pocketcare_export.privacy import assign_anonymous_bins, compute_anonymous_histogram
from pocketcare_export.spec.schema import parse_spec
from pocketcare_export.survival.cox import fit_predict_cox
from pocketcare_export.survival.follow_up import FollowUp
from support.factories import (
    build_test_bundle,
    make_patient_spec,
    make_survival_spec,
    simulate_patients,
    simulate_survival_patients,
)

XSS_PAYLOAD = "<script>alert($1$)</script>"


def build_with_report(directory, spec, data, **options):
    path, _ = build_test_bundle(directory, spec, data, report=True, **options)
    report = json.loads(path.with_suffix(".report.json").read_text())
    items = {item["title"]: item for section in report["sections"] for item in section["items"]}
    return (
        pocketcare.load(path),
        report,
        items,
        path.with_suffix(".html").read_text(encoding="utf-8"),
    )


def add_locations(table):
    rng = np.random.default_rng(0)
    table = table.assign(
        lat=rng.normal(-0.5, 0.1, len(table)), lon=rng.normal(34.8, 0.1, len(table))
    )
    return table.assign(district=np.where(table.lon < 34.8, "west", "East"))


@pytest.fixture(scope="module")
def sep_report(tmp_path_factory):
    """Build a SEP model and its report, with a script as a field name and one outlier row."""
    table, test_table = (
        add_locations(simulate_patients(row_count, seed)).rename(columns={"age": XSS_PAYLOAD})
        for row_count, seed in ((2000, 0), (800, 1))
    )
    for rows in (table, test_table):
        rows.loc[0, ["systolic", "lat", "lon", "cancer"]] = (
            31337,
            61.4321,
            147.8765,
            "one of a kind",
        )
    features = make_patient_spec()["features"] | {
        "home": {"type": "place", "columns": ["lat", "lon"]}
    }
    features[XSS_PAYLOAD] = features.pop("age")
    spec = make_patient_spec(name=XSS_PAYLOAD, teacher="sep", features=features)
    return test_table, *build_with_report(
        tmp_path_factory.mktemp("report"), spec, table, test=test_table
    )


def test_scores_and_curves_match_scikit_learn(sep_report):
    test_table, model, _, items, _ = sep_report
    test_table = test_table.replace({"cancer": {"one of a kind": "other"}})
    risk = model.predict_many(test_table).risk
    y = test_table.died
    name, *estimates = items["Scores"]["rows"][0]
    assert [row[0] for row in items["Scores"]["rows"]] == [name, "logistic regression", "XGBoost"]
    metric_functions = (
        metrics.roc_auc_score,
        metrics.average_precision_score,
        metrics.brier_score_loss,
    )
    for (value, low, high), metric_function in zip(estimates, metric_functions, strict=True):
        assert value == pytest.approx(metric_function(y, risk))
        assert low < value < high
    assert 0.04 < estimates[0][2] - estimates[0][1] < 0.08
    cells = [row[1:] for row in items["At the threshold of 30.0%"]["rows"]]
    assert cells == metrics.confusion_matrix(y, risk >= 0.3)[::-1, ::-1].tolist()
    roc_points = set(
        zip(
            *(rates.round(9) for rates in metrics.roc_curve(y, risk, drop_intermediate=False)[:2]),
            strict=True,
        )
    )
    assert set(zip(*np.round(items["ROC curve"]["series"][name], 9), strict=True)) <= roc_points
    deciles = pd.qcut(risk, 10)
    expected = [pd.Series(values).groupby(deciles, observed=True).mean() for values in (risk, y)]
    np.testing.assert_allclose(items["Calibration"]["series"][name], expected, atol=1e-9)
    for threshold, net_benefit in zip(*items["Decision curve"]["series"][name], strict=True):
        (_, false_positives), (_, true_positives) = metrics.confusion_matrix(y, risk >= threshold)
        assert net_benefit == pytest.approx(
            (true_positives - false_positives * threshold / (1 - threshold)) / len(y)
        )
    row = next(row for row in items["Subgroups"]["rows"] if row[0] == "cancer = yes")
    assert row[4][0] == pytest.approx(
        metrics.roc_auc_score(y[test_table.cancer == "yes"], risk[test_table.cancer == "yes"])
    )


def test_report_is_self_contained_and_escapes_html(sep_report):
    tags = []
    text = []
    parser = HTMLParser()
    parser.handle_starttag = lambda *tag: tags.append(tag)
    parser.handle_data = text.append
    parser.feed(sep_report[-1])
    assert XSS_PAYLOAD in text
    assert not {"script", "iframe", "object", "a"} & {name for name, _ in tags}
    links = [value for _, attributes in tags for key, value in attributes if key in ("src", "href")]
    assert all(link.startswith("data:") for link in links)
    charts = [ElementTree.fromstring(base64.b64decode(link.split(",")[1])) for link in links[1:]]
    assert not any(element.tag.endswith("script") for chart in charts for element in chart.iter())
    assert any(XSS_PAYLOAD in chart.itertext() for chart in charts)


def test_report_omits_individual_values_locations_and_categories(sep_report):
    _, _, report, items, html = sep_report
    charts = [
        base64.b64decode(encoded_chart).decode()
        for encoded_chart in re.findall(r'base64,([^"]+)', html)
    ]
    labels = " ".join(re.findall(r">([^<]+)</text>", "".join(charts)))
    report_text = json.dumps(report) + re.sub(r'base64,[^"]+', "", html) + labels
    assert "one of a kind" not in report_text
    assert not re.search(r"(?<![\d.])(31337|61\.4|147\.8)", report_text)
    assert max(items["systolic"]["series"][""][0]) < 200
    assert all(
        abs(float(cell.split(",")[0])) < 1
        for cell in items["The first component, by area"]["values"]
    )


@pytest.mark.parametrize("seed", range(5))
def test_every_bin_has_ten_people(seed):
    rng = np.random.default_rng(seed)
    values = rng.poisson(rng.uniform(0.3, 20), 300) ** 2.0
    person_ids = rng.integers(60, size=300)
    assert (
        pd.Series(person_ids).groupby(assign_anonymous_bins(values, person_ids)).nunique().min()
        >= 10
    )
    shares = compute_anonymous_histogram(values, np.arange(300)).values()
    assert (sum(shares), min(shares) >= 10 / 300) == (pytest.approx(1), True)
    assert assign_anonymous_bins(values[:9], person_ids[:9]).max() == -1


@pytest.mark.usefixtures("fast_distillation")
def test_survival_metrics_match_sksurv(tmp_path):
    test_table = simulate_survival_patients(800, seed=1)
    # Break ties, which the libraries handle differently.
    test_table["days"] -= np.random.default_rng(0).random(800) / 2
    model, _, items, _ = build_with_report(
        tmp_path, make_survival_spec(), simulate_survival_patients(), test=test_table
    )
    y = Surv.from_arrays(test_table.died, test_table.days)
    result = model.predict_many(test_table)
    name, auc, _, _, c_index = items["Scores"]["rows"][0]
    assert auc[0] == pytest.approx(cumulative_dynamic_auc(y, y, result.risk, 365)[0][0], abs=1e-6)
    assert c_index == pytest.approx(
        concordance_index_censored(y["event"], y["time"], result.risk)[0], abs=1e-5
    )
    times, scores = items["Brier score over time"]["series"][name]
    np.testing.assert_allclose(
        scores, brier_score(y, y, result.survival[:, : len(times)], times)[1], atol=1e-6
    )
    survival_values = [
        curve[5] for _, curve in items["Observed curves, by predicted risk"]["series"].values()
    ]
    assert survival_values[0] > survival_values[1] > survival_values[2]


def test_cox_baseline_matches_sksurv():
    rows = simulate_survival_patients()
    x = (rows[["age", "systolic"]].to_numpy() - [60, 140]) / 20
    times = np.array([100.0, 365])
    reference_model = CoxPHSurvivalAnalysis(alpha=1).fit(x, Surv.from_arrays(rows.died, rows.days))
    expected = [curve(times) for curve in reference_model.predict_survival_function(x[:20])]
    np.testing.assert_allclose(
        fit_predict_cox(x, FollowUp(rows.days.to_numpy(), rows.died.to_numpy()), x[:20], times),
        expected,
        atol=1e-4,
    )


@pytest.mark.parametrize(
    ("edit", "expected_message"),
    [
        (lambda rows: rows, None),
        (
            lambda rows: rows.assign(temperature=rows.temperature + 3 * rows.died),
            "temperature nearly states",
        ),
        (
            lambda rows: rows.assign(smoker=rows.died.map({0: "no", 1: "yes"})),
            "smoker nearly states",
        ),
        (
            lambda rows: rows.assign(
                lactate=rows.lactate.mask((rows.died == 1) & (rows.stage == 1))
            ),
            "outcome in lactate",
        ),
    ],
)
def test_data_warnings_are_reported_only_for_leaky_data(edit, expected_message):
    dataset = load_dataset(
        parse_spec(make_patient_spec()), edit(simulate_patients()), None, Findings()
    )
    messages = " ".join(finding.message for finding in check_data_validity(dataset.teaching))
    assert expected_message in messages if expected_message else not messages


def test_report_warns_only_if_baseline_matches_model(tmp_path, sep_report):
    assert any("simple baseline" in text for text in sep_report[2]["warnings"])
    table = simulate_patients(2000)
    features = {name: {"type": "number"} for name in ("age", "temperature")}
    noise = np.random.default_rng(0).random(2000) < 0.15
    table["died"] = 1 * ((table.age > 55) ^ (table.temperature > 37) ^ noise)
    report = build_with_report(tmp_path, make_patient_spec(features=features), table)[1]
    assert not any("simple baseline" in text for text in report["warnings"])


def test_maps_use_area_column_and_geojson_boundaries(tmp_path):
    def make_area_polygon(name, west):
        ring = [[west, -1], [west + 0.5, -1], [west + 0.5, 0], [west, 0], [west, -1]]
        return {
            "properties": {"name": name},
            "geometry": {"type": "Polygon", "coordinates": [ring]},
        }

    features = [
        make_area_polygon("West", 34.3),
        make_area_polygon("East", 34.8),
        make_area_polygon("Lake", 35.3),
    ]
    (tmp_path / "areas.json").write_text(json.dumps({"features": features}))
    spec = make_patient_spec(report={"area": "district", "geojson": "areas.json"})
    items = build_with_report(tmp_path, spec, add_locations(simulate_patients()))[2]
    maps = [item for item in items.values() if item["kind"] == "map"]
    assert len(maps) == 4
    assert all(set(item["values"]) == {"West", "East"} for item in maps)


@pytest.mark.parametrize(
    ("overrides", "titles"),
    [
        (
            {"teacher": "tabnet", "tabnet": {"trials": 1}},
            ["Aggregate importance", "Mask at step 2", "LIME"],
        ),
        (
            {
                "teacher": "local",
                "local": {"repeats": 2, "jobs": 1, "models": ["logistic"]},
                "generator": True,
            },
            [
                "Elimination curve",
                "How often each",
                "SHAP summary",
                "Cost of generator",
                "Worked examples",
            ],
        ),
    ],
)
@pytest.mark.usefixtures("fast_distillation")
def test_report_includes_teacher_specific_section(tmp_path, overrides, titles):
    items = build_with_report(tmp_path, make_patient_spec(**overrides), simulate_patients())[2]
    assert all(any(item.startswith(title) for item in items) for title in titles)
    ((_, contributions),) = items["systolic"]["series"].values()
    assert contributions[0] < 0 < contributions[-1]
