"""Test `optimal` against brute force."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.tree import DecisionTreeClassifier

import pocketcare
from pocketcare.counterfactuals import solver
from pocketcare_export.bundling.clinical import build_clinical_sections
from pocketcare_export.spec.schema import parse_spec
from support.factories import (
    build_test_bundle,
    compute_cost,
    enumerate_counterfactuals,
    make_random_problem,
)


def create_constrained_problem(seed, model_kind):
    """Create a random problem with a danger sign, a check or an ordering constraint.

    Return the constrained model, the unconstrained model, the spec, up to 8 permitted rows, and a
    Python predicate equivalent to the constraints.
    """
    base_model, spec, rows = make_random_problem(
        seed, model_kind, feature_count_range=(3, 6), value_count_range=(3, 7)
    )
    rng = np.random.default_rng(seed)
    actionable_features = list(spec["features"].items())[1:]

    def sample_condition():
        name, feature = actionable_features[rng.integers(len(actionable_features))]
        if "values" in feature:
            value = str(rng.choice(feature["values"]))
            return f"{name} == {value!r}", lambda row: row[name] == value
        midpoint = rng.uniform(*feature["safe"])
        step = feature["step"]
        low = round(midpoint - 0.7 * step, 4)
        high = round(midpoint + 0.7 * step, 4)
        text = f"{name} > {low} and {name} < {high}"
        return text, lambda row: row[name] is not None and low < row[name] < high

    (danger_condition, is_danger), (first_condition, is_first), (second_condition, is_second) = (
        sample_condition() for _ in range(3)
    )
    rules = {}
    violation_predicates = []
    if seed % 4 in (1, 3):
        rules["danger"] = [{"when": danger_condition, "say": "Refer."}]
        violation_predicates.append(is_danger)
    if seed % 4 in (2, 3):
        rules["checks"] = [
            {"require": f"not (({first_condition}) and ({second_condition}))", "say": "Not both."}
        ]
        violation_predicates.append(lambda row: is_first(row) and is_second(row))
    bundle = base_model._bundle
    bundle.manifest["familiar"]["orders"] = []
    base_model = pocketcare.Model(bundle)
    numeric_names = [name for name, feature in actionable_features if "step" in feature]
    if seed % 4 == 0 and len(numeric_names) > 1:
        lower_name, upper_name = numeric_names[-2:]
        bundle.manifest["familiar"]["orders"] = [(lower_name, upper_name, True)]
        violation_predicates.append(
            lambda row: (row[lower_name] or -np.inf) > (row[upper_name] or np.inf)
        )
    bundle.manifest.update(build_clinical_sections(parse_spec(spec | rules), base_model.fields))

    def is_permitted(row):
        return not any(is_violated(row) for is_violated in violation_predicates)

    return (
        pocketcare.Model(bundle),
        base_model,
        spec,
        list(filter(is_permitted, rows))[:8],
        is_permitted,
    )


@pytest.fixture(scope="module")
def brute_force_cases():
    """Return (model, row, is_permitted, candidates) tuples.

    `candidates` holds (cost, log-odds below the threshold) for every permitted set of changes.
    """
    cases = []
    for seed, model_kind in [*((s, "trees") for s in range(32)), *((s, "net") for s in range(8))]:
        model, base_model, spec, rows, is_permitted = create_constrained_problem(seed, model_kind)
        for row in rows:
            candidates = [
                (
                    compute_cost(base_model, spec, row, changes),
                    logit(base_model.threshold) - logit(risk),
                )
                for changes, risk in zip(
                    *enumerate_counterfactuals(base_model, spec, row), strict=True
                )
                if is_permitted(row | changes)
            ]
            cases.append((model, row, is_permitted, np.array(candidates)))
    return cases


def verify_optimality_flags(cases, margin, guided):
    """Verify `optimal` and `proved` against brute force.

    Return the fraction of rows feasible at `margin` that have an option flagged `optimal`.
    """
    optimality_flags = []
    for model, row, is_permitted, candidates in cases:
        advice = model.advise(row, 3, margin=margin, guided=guided)
        costs = candidates[candidates[:, 1] > margin, 0]
        assert all(is_permitted(row | option.changes) for option in advice.options)
        assert not (advice.proved and len(costs))
        optimal_options = [option for option in advice.options if option.optimal]
        if optimal_options:
            assert optimal_options == [advice.options[0]]
            assert optimal_options[0].robust
            assert optimal_options[0].cost == pytest.approx(costs.min(), abs=1e-8)
        if len(costs):
            optimality_flags.append(bool(optimal_options))
    assert len(optimality_flags) > 60
    return np.mean(optimality_flags)


@pytest.mark.parametrize("margin", [0, 0.6])
@pytest.mark.parametrize(("guided", "min_fraction"), [(False, 0.85), (True, 0.6)])
def test_optimal_option_has_minimum_cost(brute_force_cases, margin, guided, min_fraction):
    assert verify_optimality_flags(brute_force_cases, margin, guided) > min_fraction


@pytest.mark.parametrize("limit", [1, 12])
def test_optimal_flag_is_sound_when_search_is_truncated(brute_force_cases, monkeypatch, limit):
    """Limit the local search too, so that the first option is often suboptimal."""
    for name in ("MAX_OPTIMALITY_STATES", "MAX_FEASIBILITY_STATES"):
        monkeypatch.setattr(solver, name, limit)
    for name in ("MAX_OPTIMALITY_WORK", "MAX_FEASIBILITY_WORK"):
        monkeypatch.setattr(solver, name, 10 * limit)
    monkeypatch.setattr(solver, "MAX_ITERATIONS", 0)
    monkeypatch.setattr(solver, "NEIGHBORHOOD_COUNT", 0)
    assert 0 < verify_optimality_flags(brute_force_cases, 0.3, guided=False) < 0.85


def test_advise_satisfies_ordering_constraint_on_unsplit_feature(tmp_path):
    """Check that `lower` stays below `upper`, although the tree never splits on it."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"upper": rng.integers(100, 200, 600)})
    table = table.assign(lower=table.upper - rng.integers(1, 30, 600), y=1 * (table.upper > 140))
    feature_spec = {"type": "integer", "change": "down", "safe": [70, 200], "max_move": np.inf}
    spec = {
        "name": "pressures",
        "outcome": {"column": "y", "bad": [1], "threshold": 0.5},
        "features": {"upper": feature_spec, "lower": feature_spec},
        "advice": {"margin": 0, "refits": 0},
    }
    tree = DecisionTreeClassifier(max_depth=1).fit(table[["upper", "lower"]], table.y)
    model = pocketcare.load(build_test_bundle(tmp_path, spec, table, teacher=tree)[0])
    (single_change_option,) = model.advise({"upper": 160, "lower": 135}, 1, guided=False).options
    assert (single_change_option.changes, single_change_option.optimal) == ({"upper": 140}, True)
    (two_change_option,) = model.advise({"upper": 160, "lower": 150}, 1, guided=False).options
    assert (two_change_option.changes, two_change_option.optimal) == (
        {"upper": 140, "lower": 139},
        True,
    )


def test_pce_method_never_sets_optimal(brute_force_cases):
    options = [
        o for model, row, *_ in brute_force_cases for o in model.advise(row, method="pce").options
    ]
    assert options
    assert not any(option.optimal for option in options)
