import itertools

import numpy as np
import pytest

from pocketcare_export import SpecError
from pocketcare_export.spec.schema import parse_spec
from support.clinical_rules import HIGH_RISK_ROW, make_spec_without_rules


def test_treatment_risks_match_reference_calculation(model_with_rules):
    risk_ratios = {"statin": 0.75, "aspirin": 0.9, "salt": 0.95, "tablet": 1, "quit": 1}
    changes = {"tablet": {"systolic": 132}, "quit": {"smoker": "no"}}
    expected = {}
    for names in (
        names for size in range(1, 6) for names in itertools.combinations(risk_ratios, size)
    ):
        if not ({"statin", "aspirin"} <= {*names} or {"tablet", "salt"} <= {*names}):
            treated_row = HIGH_RISK_ROW | {
                key: value for name in names for key, value in changes.get(name, {}).items()
            }
            expected[frozenset(names)] = model_with_rules.predict(treated_row).risk * np.prod(
                [risk_ratios[name] for name in names]
            )
    options = model_with_rules.treatments(HIGH_RISK_ROW).options
    assert {frozenset(option.names): option.risk for option in options} == pytest.approx(expected)
    assert [option.risk for option in options] == sorted(option.risk for option in options)
    for option in options:
        assert ("model's estimate" in option.text) == bool(changes.keys() & set(option.names))
        assert "Source: a " in option.text


@pytest.mark.parametrize(
    ("change", "excluded_name"),
    [
        ({"age": 39}, "statin"),
        ({"lactate": None}, "aspirin"),
        ({"smoker": "no"}, "quit"),
        ({"diastolic": 108}, "tablet"),
    ],
)
def test_treatments_excludes_inapplicable_uncertain_or_dangerous_option(
    model_with_rules, change, excluded_name
):
    offered_names = {
        name
        for option in model_with_rules.treatments(HIGH_RISK_ROW | change).options
        for name in option.names
    }
    assert offered_names == {"statin", "aspirin", "tablet", "salt", "quit"} - {excluded_name}


@pytest.mark.parametrize(
    ("treatment", "message"),
    [
        ({"changes": {"age": "age - 10"}}, "only a feature with a declared effect"),
        ({}, "either risk_ratio or changes"),
        ({"risk_ratio": 1.2}, "less than 1"),
        ({"risk_ratio": 0.5, "excludes": ["other"]}, "names no treatment 'other'"),
    ],
)
def test_parse_spec_rejects_invalid_treatment(treatment, message):
    with pytest.raises(SpecError, match=message):
        parse_spec(
            make_spec_without_rules(
                treatments={"x": {"label": "X", "source": "a trial"} | treatment}
            )
        )
