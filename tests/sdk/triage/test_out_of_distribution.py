import numpy as np
import pytest

import pocketcare
from support.clinical_rules import LOW_RISK_ROW, make_spec_without_rules, simulate_pressure_table
from support.factories import build_test_bundle
from support.released import FIXTURES


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"systolic": 290, "age": 25}, "outside_seen_range"),
        ({"diastolic": 20}, "outside_seen_range"),
        ({"systolic": 100, "diastolic": 105}, "unusual_order"),
        ({"systolic": 100, "diastolic": 100}, "unusual_order"),
    ],
)
def test_out_of_distribution_row_is_not_low_without_rules(model_without_rules, change, code):
    assert model_without_rules.predict(LOW_RISK_ROW).level == "low"
    result = model_without_rules.predict(LOW_RISK_ROW | change)
    assert result.level != "low"
    assert code in [warning.code for warning in result.warnings]


def test_in_distribution_rows_are_rarely_unsure_or_warned(model_without_rules):
    predictions = model_without_rules.predict_many(
        simulate_pressure_table(4000, seed=7), errors="collect"
    )
    assert 0 < np.mean(predictions.level == "unsure") < 0.03
    assert len(predictions.warnings) < 0.06 * len(predictions)


def test_rare_category_is_never_low(tmp_path):
    spec = make_spec_without_rules()
    rows = simulate_pressure_table()
    spec["features"]["cancer"] = {"type": "category", "values": ["no", "yes", "metastatic", "rare"]}
    rows.loc[:2, "cancer"] = "rare"
    model = pocketcare.load(build_test_bundle(tmp_path, spec, rows)[0])
    predictions = model.predict_many(
        simulate_pressure_table(500, seed=2).assign(cancer="rare"), errors="collect"
    )
    assert (predictions.risk < 0.05).any()
    assert set(predictions.level[~predictions.high]) == {"unsure"}


def test_format_1_bundle_detects_out_of_distribution_row():
    model = pocketcare.load(FIXTURES / "trees-classes.pcare")
    row = LOW_RISK_ROW | {"temperature": 37, "cancer": "no", "stage": 1}
    assert (model.predict(row).level, model.predict(row | {"temperature": 42}).level) == (
        "low",
        "unsure",
    )
