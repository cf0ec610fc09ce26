import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.special import logit

import pocketcare
from pocketcare import InputError
from pocketcare.counterfactuals import solver
from pocketcare.counterfactuals.distance import Distance
from support.factories import (
    build_test_bundle,
    compute_cost,
    enumerate_counterfactuals,
    list_permitted_values,
    make_patient_spec,
    make_random_problem,
    satisfies_rules,
    simulate_patients,
)
from support.released import PERSON


@pytest.fixture(scope="module", params=["net", "trees"])
def problems(request):
    return [make_random_problem(seed, request.param) for seed in range(20)]


def select_high_risk_rows(model, row_count=40):
    table = simulate_patients(400, seed=5).drop(columns="died")
    rows = table[model.predict_many(table).high].astype(object)
    return rows.where(rows.notna(), None).to_dict("records")[:row_count]


def assert_valid_advice(model, spec, row, advice, margin):
    assert bool(advice.options) == (advice.status in ("found", "partial"))
    for option in advice.options:
        new_prediction = model.predict(row | option.changes)
        assert new_prediction.risk == option.risk < advice.risk
        assert new_prediction.high == (advice.status == "partial")
        assert option.robust == (logit(new_prediction.risk) <= logit(model.threshold) - margin)
        assert option.cost == pytest.approx(compute_cost(model, spec, row, option.changes))
        assert satisfies_rules(spec, row, option.changes)
        for name, new_value in option.changes.items():
            assert new_value in list_permitted_values(spec["features"][name], row[name])[1:]


@pytest.mark.parametrize("method", ["best", "pce"])
@pytest.mark.parametrize("margin", [0, 0.5])
def test_advise_returns_valid_options_within_constraints(problems, method, margin):
    solved_count = 0
    for model, spec, rows in problems:
        for row in rows[:10]:
            advice = model.advise(row, 4, method, margin)
            assert_valid_advice(model, spec, row, advice, margin)
            solved_count += advice.status == "found"
    assert solved_count > 30


def compare_with_brute_force(problems):
    """Return, for each solvable row, whether `advise` found the minimum-cost option."""
    optimality_flags = []
    for model, spec, rows in problems:
        for row in rows[:8]:
            all_changes, risks = enumerate_counterfactuals(model, spec, row)
            costs = [
                compute_cost(model, spec, row, all_changes[i])
                for i in np.flatnonzero(risks < model.threshold)
            ]
            advice = model.advise(row, 1, margin=0, guided=False)
            assert (advice.status == "found") == bool(costs)
            if costs:
                optimality_flags.append(advice.options[0].cost <= min(costs) + 1e-9)
            elif advice.options:
                assert logit(advice.options[0].risk) <= logit(risks.min()) + 0.021
    assert len(optimality_flags) > 50
    return optimality_flags


def test_advise_finds_minimum_cost_option_when_feasible(problems):
    assert np.mean(compare_with_brute_force(problems)) >= 0.95


def test_local_search_finds_optimum_in_95_percent_of_rows(problems, monkeypatch):
    monkeypatch.setattr(solver, "MAX_OPTIMALITY_STATES", 0)
    monkeypatch.setattr(solver, "MAX_OPTIMALITY_WORK", 0)
    monkeypatch.setattr(solver, "NEIGHBORHOOD_COUNT", 0)
    assert np.mean(compare_with_brute_force(problems)) >= 0.95


@pytest.mark.parametrize("method", ["best", "pce"])
def test_advise_always_changes_value_far_outside_safe_range(problems, method):
    checked_count = 0
    for model, spec, rows in problems:
        for name, feature in spec["features"].items() if not spec["advice"]["rules"] else ():
            if "step" not in feature or feature["change"] == "up":
                continue
            step = feature["step"]
            safe_max = feature["safe"][1]
            max_move = feature["max_move"]
            old_value = round(safe_max + 5.2 * step, 6)
            feasible_values = [
                safe_max + n * step for n in range(6) if old_value - safe_max - n * step <= max_move
            ]
            for row in rows[:6]:
                for option in model.advise(
                    row | {name: old_value}, 4, method, guided=False
                ).options:
                    checked_count += 1
                    new_value = option.changes[name]
                    assert (
                        new_value <= safe_max
                        if max_move == np.inf
                        else new_value == pytest.approx(feasible_values[0])
                    )
                    assert len(option.changes) <= spec["advice"].get("max_changes", np.inf)
                    assert model.predict(row | option.changes).risk == option.risk
    assert checked_count > 30


def test_advise_returns_distinct_minimal_options_sorted_by_cost(problems):
    multi_option_count = 0
    for model, spec, rows in problems:
        for row in rows[:10]:
            advice = model.advise(row, 4, margin=0, guided=False)
            options = advice.options if advice.status == "found" else ()
            multi_option_count += len(options) > 1
            for first, second in itertools.combinations(options, 2):
                assert first.cost <= second.cost
                assert first.changes.keys() != second.changes.keys()
            for option, name in (
                (candidate, name) for candidate in options for name in candidate.changes
            ):
                reduced_changes = {
                    key: value for key, value in option.changes.items() if key != name
                }
                assert model.predict(row | reduced_changes).high or not satisfies_rules(
                    spec, row, reduced_changes
                )
    assert multi_option_count > 10


def test_guided_advice_stays_within_prototype_radius(problems):
    constrained_count = 0
    for model, spec, rows in problems:
        prototypes = model._bundle.summaries.prototypes
        prototypes = prototypes[model._counterfactual_generator.low_risk_indexes]
        for row in rows[:10] if len(prototypes) else ():

            def compute_distances(changes, row=row, model=model, prototypes=prototypes):
                x = [model._encoder.encode_row(row | changes)[0]]
                return Distance(model.fields).compute_pairwise_distances(x, prototypes)[0]

            radius = model._bundle.manifest["advice"]["radius"]
            limit = max(radius, compute_distances({}).min()) + 1e-6
            advice = model.advise(row)
            for option in advice.options:
                if compute_distances(option.changes).min() > limit:
                    nearby_candidates = [
                        (changes, risk)
                        for changes, risk in zip(
                            *enumerate_counterfactuals(model, spec, row), strict=True
                        )
                        if compute_distances(changes).min() <= limit
                    ]
                    target_risk = (
                        model.threshold if advice.status == "found" else advice.risk - 0.005
                    )
                    # Either no candidate within the radius reaches `target_risk`, or the option is
                    # such a candidate with its ineffective changes pruned.
                    assert all(risk >= target_risk for _, risk in nearby_candidates) or any(
                        changes.items() > option.changes.items() and risk > option.risk - 1e-6
                        for changes, risk in nearby_candidates
                    )
                assert (
                    option.prototype
                    == model._counterfactual_generator.low_risk_indexes[
                        compute_distances(option.changes).argmin()
                    ]
                )
            unguided_options = model.advise(row, guided=False).options
            constrained_count += any(
                compute_distances(option.changes).min() > limit for option in unguided_options
            )
    assert constrained_count


@pytest.mark.parametrize("model_kind", ["net", "trees"])
def test_advise_terminates_without_proof_on_large_problem(model_kind):
    model, spec, rows = make_random_problem(
        3, model_kind, feature_count_range=(25, 26), value_count_range=(20, 30)
    )
    for row in rows[:5]:
        advice = model.advise(row, margin=50, max_changes=20, guided=False)
        assert_valid_advice(model, spec, row, advice, 50)
        assert advice.proved == ("max_changes" in spec["advice"])


def test_advise_proves_infeasibility_when_features_are_locked(model):
    row = PERSON | {"age": 88, "cancer": "metastatic", "systolic": 170}
    advice = model.advise(row, locked=["systolic", "lactate", "smoker"])
    assert (advice.status, advice.options, advice.proved) == ("none", (), True)
    partial_advice = model.advise(row, locked=["systolic", "lactate"], guided=False)
    assert (partial_advice.status, partial_advice.options[0].changes, partial_advice.proved) == (
        "partial",
        {"smoker": "no"},
        True,
    )


def test_advise_returns_not_needed_for_low_risk(model):
    assert (
        model.advise(PERSON | {"age": 30, "systolic": 110, "smoker": "no"}).status == "not_needed"
    )


@pytest.mark.parametrize("method", ["best", "pce"])
def test_advise_never_changes_immutable_locked_or_missing_fields(model, method):
    changed_fields = set()
    for row in select_high_risk_rows(model):
        for option in model.advise(row | {"lactate": None}, method=method, locked="Smoker").options:
            changed_fields |= option.changes.keys()
    assert changed_fields == {"systolic"}


def test_advise_never_changes_imputed_field(tmp_path):
    spec = make_patient_spec()
    table = simulate_patients()
    spec["features"]["systolic"]["optional"] = True
    model = pocketcare.load(build_test_bundle(tmp_path, spec, table)[0])
    options = model.advise(PERSON | {"systolic": None}, k=5).options
    assert options
    assert all("systolic" not in option.changes for option in options)


def test_advised_values_round_trip_as_text_and_respect_safe_range(model):
    for row in select_high_risk_rows(model):
        for option in model.advise(row).options:
            text_values = {name: str(value) for name, value in option.changes.items()}
            assert model.predict(row | text_values).risk == option.risk
            assert len(text_values.get("lactate", "")) <= 3
            assert text_values.get("systolic", "110") in [
                str(value) for value in range(110, 300, 5)
            ]
            for field in model.fields:
                if field.name in option.changes and field.max_move:
                    old_value = row[field.name]
                    new_value = option.changes[field.name]
                    assert 0 < old_value - new_value <= field.max_move + 1e-9
                    assert (
                        field.safe[0] <= new_value <= field.safe[1]
                        or old_value - field.max_move > field.safe[1]
                    )


def test_advise_omits_negligible_change(model):
    for row in select_high_risk_rows(model):
        options = model.advise(row | {"lactate": 2.000001}, k=5, margin=0).options
        assert all(option.changes.get("lactate") != 2 for option in options)


def test_advise_respects_max_changes(model):
    counts = {
        max_changes: max(
            len(o.changes)
            for row in select_high_risk_rows(model)
            for o in model.advise(row, max_changes=max_changes).options
        )
        for max_changes in (1, None)
    }
    assert counts[1] == 1 < counts[None]


def test_advise_returns_non_robust_option_when_margin_is_infeasible(model):
    advice = model.advise(PERSON, margin=20)
    assert advice.status == "found"
    assert not any(option.robust for option in advice.options)
    assert advice.options[0].risk < model.advise(PERSON, margin=0).options[0].risk


def test_advise_is_thread_safe(model):
    rows = select_high_risk_rows(model) * 5
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.advise, rows)) == [model.advise(row) for row in rows]


def test_option_text_is_localized(tmp_path):
    french_phrases = {
        "down": "{field} de {old} à {new}",
        "decimal_mark": ",",
        "labels": {"systolic": "pression {__class__}"},
    }
    model = pocketcare.load(
        build_test_bundle(
            tmp_path, make_patient_spec(texts={"fr": french_phrases}), simulate_patients()
        )[0]
    )
    advice = model.advise(PERSON, locked=["smoker", "lactate"])
    (option,) = advice.options
    new_value = advice.options[0].changes["systolic"]
    assert option.lines[:2] == [
        f"Systolic down from 170 mmHg to {new_value} mmHg",
        f"The model would then predict a risk of {option.risk:.1%} instead of {advice.risk:.1%}.",
    ]
    assert "not what a treatment would cause" in advice.caveat
    text = model.advise(PERSON, locked=["smoker", "lactate"], language="fr").options[0].text
    assert f"Pression {{__class__}} de 170 mmHg à {new_value} mmHg" in text
    assert f"{100 * option.risk:.1f}".replace(".", ",") in text


def test_advise_makes_good_class_most_probable(tmp_path):
    table = simulate_patients()
    table["died"] = np.where(table.died, "dead", np.where(table.smoker == "yes", "ill", "well"))
    outcome = {"column": "died", "bad": ["dead"], "good": ["well"], "threshold": 0.3}
    outcome["values"] = ["dead", "ill", "well"]
    model = pocketcare.load(
        build_test_bundle(tmp_path, make_patient_spec(outcome=outcome), table)[0]
    )
    advice = [(row, model.advise(row)) for row in select_high_risk_rows(model)]
    new_predictions = [
        model.predict(row | o.changes)
        for row, a in advice
        if a.status == "found"
        for o in a.options
    ]
    assert len(new_predictions) > 10
    assert {
        max(result.probabilities, key=result.probabilities.get) for result in new_predictions
    } == {"well"}


@pytest.mark.parametrize(
    "invalid_arguments",
    [{"k": 0}, {"method": "magic"}, {"margin": -1}, {"locked": ["smokr"]}, {"language": "xx"}],
)
def test_advise_rejects_invalid_argument(model, invalid_arguments):
    with pytest.raises(InputError):
        model.advise(PERSON, **invalid_arguments)


def test_advise_is_independent_of_earlier_requests(model):
    expected = model.advise(PERSON)
    for row in model.made_up_rows()[:20]:
        model.advise(row, max_changes=1, guided=False)
    assert expected.options
    assert model.advise(PERSON) == expected


def test_guided_advice_contains_no_ineffective_change():
    checked_count = 0
    for seed in range(25):
        model, spec, rows = make_random_problem(seed, "net")
        model._bundle.manifest["advice"]["radius"] /= 3
        for row in rows[:12] if not spec["advice"]["rules"] else ():
            space = model._counterfactual_generator._get_search_space(frozenset(), False)
            required_steps = space.first_step_planner.find_steps(model._encoder.encode_row(row)[0])
            for option in model.advise(row).options if not required_steps else ():
                for name in option.changes:
                    checked_count += 1
                    assert (
                        model.predict(row | option.changes | {name: row[name]}).risk
                        > option.risk - 1e-6
                    )
    assert checked_count > 200


def test_pairwise_distance_matches_reference_implementation(model):
    x = np.tile(model._bundle.summaries.marginals, (2, 1))
    x[:, 3] = np.where(np.arange(len(x)) % 3, x[:, 3], np.nan)
    expected = np.zeros((len(x), len(x)))
    for field, values in zip(model.fields, x.T, strict=True):
        differences = abs(values[:, None] - values) / field.span
        is_missing_mismatch = np.isnan(values)[:, None] != np.isnan(values)
        expected += (
            np.nan_to_num(differences > 0 if field.type == "category" else differences)
            + is_missing_mismatch
        )
    distance = Distance(model.fields)
    np.testing.assert_allclose(distance.compute_pairwise_distances(x, x), expected, atol=1e-12)
    np.testing.assert_allclose(
        distance.compute_pairwise_distances(x[:3], x), expected[:3], atol=1e-12
    )


@pytest.mark.parametrize("model_kind", ["net", "trees"])
def test_guided_status_is_never_worse_than_unguided_status(model_kind):
    get_rank = ["none", "partial", "found"].index
    solved_count = 0
    for seed in range(15):
        model, _, rows = make_random_problem(seed, model_kind)
        model._bundle.manifest["advice"]["radius"] = 0
        for row in rows[:12]:
            guided_status, unguided_status = (
                model.advise(row, guided=is_guided).status for is_guided in (True, False)
            )
            assert guided_status == unguided_status or get_rank(guided_status) > get_rank(
                unguided_status
            )
            solved_count += guided_status == "found"
    assert solved_count > 30


def test_option_text_warns_when_new_level_is_unsure(model):
    option_counts = {True: 0, False: 0}
    for row, temperature in itertools.product(select_high_risk_rows(model), (37, 38.7, 41)):
        row = row | {"temperature": temperature}
        advice = model.advise(row)
        for option in advice.options:
            new_prediction = model.predict(row | option.changes)
            is_unsure = new_prediction.level == "unsure"
            assert ("would be unsure" in option.lines[-1]) == is_unsure
            assert not is_unsure or set(new_prediction.warnings) <= set(advice.warnings)
            option_counts[is_unsure] += 1
    assert min(option_counts.values()) > 10
