import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pocketcare
from app.bundles import build_unit_change_bundles
from pocketcare import Field, Filling, InputError
from pocketcare.form_state.pagination import get_keyboard_type, paginate_fields
from support.clinical_rules import BLEEDING_MESSAGE, LOW_RISK_ROW, REFER_MESSAGE, SWAPPED_MESSAGE
from support.factories import copy_bundle_with_version
from support.released import FIXTURES


def get_problem_codes(form_state):
    return [(problem.field, problem.code) for problem in form_state.problems]


def test_pagination_limits_page_size_keeps_order_and_isolates_location():
    number_field = Field("n", "number")
    binary_field = Field("c", "category", values=("no", "yes"))
    location_field = Field("p", "place", axes=(number_field, number_field))
    long_category_field = Field("l", "category", values=tuple("abcdefg"))
    fields = (
        number_field,
        location_field,
        number_field,
        binary_field,
        number_field,
        number_field,
        long_category_field,
        binary_field,
    )
    assert [len(page) for page in paginate_fields(fields)] == [1, 1, 3, 1, 1, 1]
    assert sum(paginate_fields(fields), ()) == fields


@pytest.mark.parametrize(
    ("kind", "value_range", "keyboard"),
    [("integer", (0, 9), "digits"), ("integer", (-3, 3), "decimal"), ("number", (1, 9), "decimal")],
)
def test_keyboard_matches_field_type_and_range(kind, value_range, keyboard):
    assert get_keyboard_type(Field("x", kind, range=value_range)) == keyboard


def test_required_error_is_deferred_until_forward(model_with_rules):
    form_state = Filling(model_with_rules, {"age": 40})
    assert get_problem_codes(form_state) == []
    assert not form_state.forward()
    assert (form_state.page, get_problem_codes(form_state)) == (0, [("systolic", "required")])
    form_state.answer("systolic", "120")
    form_state.forward()
    assert (form_state.page, get_problem_codes(form_state)) == (1, [])


def test_partial_number_is_validated_only_on_pause(model_with_rules):
    form_state = Filling(model_with_rules, {"diastolic": 110})
    form_state.answer("systolic", "15", is_typing=True)
    assert (get_problem_codes(form_state), form_state.dangers) == ([], ())
    form_state.pause()
    assert (get_problem_codes(form_state), form_state.dangers) == (
        [("systolic", "out_of_range")],
        (REFER_MESSAGE,),
    )


def test_non_extendable_number_is_validated_immediately(model_with_rules):
    form_state = Filling(model_with_rules)
    form_state.answer("systolic", "195", is_typing=True)
    assert form_state.dangers == (REFER_MESSAGE,)
    form_state.answer("age", "4x", is_typing=True)
    assert get_problem_codes(form_state) == [("age", "not_a_number")]


def test_danger_sign_persists_across_pages_and_input_errors(model_with_rules):
    form_state = Filling(model_with_rules, {"bleeding": " YES", "age": "old"})
    assert (form_state.page, form_state.dangers, form_state.answers["bleeding"]) == (
        0,
        (BLEEDING_MESSAGE,),
        "yes",
    )


def test_cross_page_check_failure_allows_back_navigation(model_with_rules):
    form_state = Filling(model_with_rules, LOW_RISK_ROW | {"systolic": 76, "diastolic": 100})
    for _attempt in range(2):
        form_state.forward()
        assert not form_state.forward()
        assert (form_state.page, [p.message for p in form_state.problems]) == (1, [SWAPPED_MESSAGE])
        assert form_state.back()
        assert get_problem_codes(form_state) == []
    assert not form_state.back()


@settings(max_examples=150)
@given(
    st.dictionaries(
        st.sampled_from(sorted(LOW_RISK_ROW)),
        st.sampled_from(["", " ", "60", "100", "1,5", "1,500", "-", "400", "yes", "x"]),
        max_size=2,
    ),
    st.integers(0, 1),
)
def test_form_completes_if_and_only_if_model_accepts_row(model_with_rules, changes, page):
    draft = Filling(model_with_rules, LOW_RISK_ROW | changes).draft | {"page": page}
    form_state = Filling.from_draft(model_with_rules, json.loads(json.dumps(draft)))
    is_finished = any(form_state.forward() for _page in range(3))
    try:
        model_with_rules.predict(LOW_RISK_ROW | changes)
    except InputError:
        assert not is_finished
        assert form_state.problems, "forward() failed but problems is empty"
    else:
        assert is_finished


def test_from_draft_resets_page_for_different_version(
    model_with_rules, rules_bundle_path, tmp_path
):
    form_state = Filling(model_with_rules, LOW_RISK_ROW)
    form_state.forward()
    assert Filling.from_draft(model_with_rules, form_state.draft).page == 1
    restored_state = Filling.from_draft(
        pocketcare.load(copy_bundle_with_version(rules_bundle_path, tmp_path, 2)), form_state.draft
    )
    assert (restored_state.page, restored_state.answers) == (0, form_state.answers)


def test_from_draft_clears_answer_when_unit_changes(rules_bundle_path, tmp_path):
    older_model, newer_model = map(
        pocketcare.load, build_unit_change_bundles(rules_bundle_path, tmp_path)
    )
    for source_model, target_model, previous_answer in (
        (older_model, newer_model, "12 mmol/L"),
        (newer_model, older_model, "12 mg/dL"),
    ):
        draft = Filling(source_model, LOW_RISK_ROW | {"lactate": 12}).draft
        # The second iteration simulates a restart with no new input.
        for _attempt in range(2):
            form_state = Filling.from_draft(target_model, json.loads(json.dumps(draft)))
            assert (
                form_state.answers == Filling(target_model, LOW_RISK_ROW | {"lactate": ""}).answers
            )
            assert form_state.asked_again == {"lactate": previous_answer}
            draft = form_state.draft
        form_state.forward()
        assert (form_state.page, form_state.still_to_ask) == (0, ["lactate"])
        form_state.forward()
        assert form_state.page == 1


def test_from_draft_clears_measurements_for_other_version_without_units(model_with_rules):
    form_state = Filling.from_draft(
        model_with_rules, {"model": model_with_rules.name, "version": 9, "answers": LOW_RISK_ROW}
    )
    assert (form_state.answers["systolic"], form_state.answers["smoker"]) == ("", "no")


@pytest.mark.parametrize("draft", [None, [], {"answers": 3}, {"model": "other", "answers": {}}])
def test_from_draft_rejects_malformed_or_mismatched_draft(model_with_rules, draft):
    with pytest.raises(InputError, match="draft"):
        Filling.from_draft(model_with_rules, draft)


def test_summary_shows_raw_answers(model_with_rules):
    lines = Filling(
        model_with_rules, {"systolic": "12O", "bleeding": "yes"}, language="fr"
    ).summary()
    assert "12O mmHg" in lines[1]
    assert lines[1].startswith("tension")
    assert lines[-1].endswith("oui")


def test_filling_rejects_event_model():
    with pytest.raises(InputError, match="takes events"):
        Filling(pocketcare.load(FIXTURES / "churn.pcare"))
