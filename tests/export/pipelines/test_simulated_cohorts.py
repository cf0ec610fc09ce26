"""Test that `init` and `build` either fail with a named cause or match the ground truth."""

from dataclasses import replace

import pytest

import pocketcare
from support.cohort_simulator import draw_scenario, find_errors, run_scenario


# In the first three, an age or a blood pressure resembles a person's id. The fourth mixes two units.
@pytest.mark.parametrize("seed", [71, 149, 195, 300, *range(1000, 1008)])
def test_simulated_cohort_never_produces_incorrect_model(tmp_path, seed):
    scenario = draw_scenario(seed)
    result = run_scenario(scenario, tmp_path, "logistic")
    assert result.status in (["right"] if scenario.is_clean else ["right", "stopped"]), (
        result.detail
    )


def test_oracle_rejects_biased_model_and_inflated_auc(tmp_path):
    scenario = next(
        filter(lambda scenario: scenario.is_clean, map(draw_scenario, range(1000, 1100)))
    )
    assert run_scenario(scenario, tmp_path, "logistic").status == "right"
    model = pocketcare.load(tmp_path / "model.pcare")
    assert "reported AUC is 0.99" in " ".join(find_errors(scenario, model, {"auc": 0.99}))
    shifted_scenario = replace(scenario, intercept=scenario.intercept + 1)
    assert "mean risk is off" in " ".join(find_errors(shifted_scenario, model, model.metrics))
