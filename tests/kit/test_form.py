import json
import threading

import pytest

import pocketcare_kivy as kit
from kit.driver import WidgetDriver  # noqa: F401  (it skips without a display)
from support.clinical_rules import (
    BLEEDING_MESSAGE,
    HIGH_RISK_ROW,
    LOW_RISK_ROW,
    REFER_MESSAGE,
    SWAPPED_MESSAGE,
)


@pytest.fixture
def submissions():
    return []


@pytest.fixture
def form_view(model_with_rules, submissions):
    return kit.FormView(model_with_rules, submissions.append)


def test_form_submits_answers_entered_by_touch_and_keyboard(driver_factory, form_view, submissions):
    driver = driver_factory(form_view)
    assert [question.entry.input_type for question in form_view.questions.values()] == [
        "number",
        "number",
        "tel",
    ]
    driver.fill_form(form_view, HIGH_RISK_ROW | {"lactate": "3,5"})
    assert submissions == [
        {name: str(answer) for name, answer in HIGH_RISK_ROW.items()} | {"lactate": "3,5"}
    ]


def test_enter_key_advances_to_next_question_and_page(driver_factory, form_view):
    driver = driver_factory(form_view)
    form_view.questions["age"].entry.focus = True
    for text in ("40", "120", "", "80"):
        (focused_entry,) = [entry for entry in driver.find_widgets(kit.Entry) if entry.focus]
        driver.type_text(focused_entry, text)
        driver.press_enter()
    assert form_view.filling.page == 1
    assert list(form_view.filling.answers.values()) == ["40", "120", "", "80", "", ""]


def test_validation_error_updates_while_typing(driver_factory, form_view):
    driver = driver_factory(form_view)
    age_question = form_view.questions["age"]
    driver.type_text(age_question.entry, "400")
    assert "400 is outside 18 to 110" in age_question.error_label.text
    age_question.entry.do_backspace()
    assert not age_question.error_label.text
    age_question.entry.do_backspace()
    assert not age_question.error_label.text, (
        "validation of 4 must be deferred: it is a prefix of valid values"
    )
    driver.wait_until_idle(until=lambda: age_question.error_label.text)


def test_next_button_displays_errors_without_submitting(driver_factory, form_view, submissions):
    driver = driver_factory(form_view)
    driver.tap_button("Next")
    assert "Age is required" in driver.screen_text
    driver.fill_form(form_view, LOW_RISK_ROW | {"systolic": 76, "diastolic": 100})
    assert SWAPPED_MESSAGE in driver.screen_text
    assert not submissions


def test_danger_banner_appears_immediately_and_allows_partial_submission(
    driver_factory, form_view, submissions
):
    driver = driver_factory(form_view)
    form_view.questions["systolic"].entry.insert_text("195")
    assert REFER_MESSAGE in driver.screen_text
    driver.fill_page(form_view, {"age": 50})
    driver.tap_button("Next")
    driver.tap_button("yes", form_view.questions["bleeding"])
    assert form_view.danger_banner.sign_label.text == BLEEDING_MESSAGE
    assert driver.is_visible(form_view.danger_banner.sign_label)
    driver.tap_button("Finish now")
    assert (submissions[0]["systolic"], submissions[0]["smoker"]) == ("195", "")
    form_view.start()
    assert REFER_MESSAGE not in driver.screen_text


def test_danger_banner_displays_newest_sign_and_counts_others(driver_factory, form_view):
    driver = driver_factory(form_view)
    driver.fill_page(form_view, {"age": 50, "lactate": 12})
    driver.fill_page(form_view, {"systolic": 195})
    assert (form_view.danger_banner.sign_label.text, form_view.danger_banner.more_button.text) == (
        REFER_MESSAGE,
        "1 more",
    )
    form_view.submit_page()
    driver.wait_until_idle()
    driver.tap_button("yes", form_view.questions["bleeding"])
    for sign in (BLEEDING_MESSAGE, REFER_MESSAGE, "Shock.", BLEEDING_MESSAGE):
        assert form_view.danger_banner.sign_label.text == sign
        assert driver.is_visible(form_view.danger_banner.sign_label)
        driver.tap_button("2 more")


@pytest.mark.parametrize("keyboard_height", [0, 200])
def test_new_danger_sign_closes_soft_keyboard(
    driver_factory, form_view, monkeypatch, keyboard_height
):
    driver_factory(form_view)
    entry = form_view.questions["systolic"].entry
    entry.focus = True
    with monkeypatch.context() as patch:
        patch.setattr(type(form_view.get_root_window()), "keyboard_height", keyboard_height)
        entry.insert_text("195")
    assert entry.focus == (not keyboard_height)


def test_draft_restores_page_and_partial_input(driver_factory, form_view, model_with_rules):
    drafts = []
    form_view.changed = lambda draft: drafts.append(json.dumps(draft))
    driver = driver_factory(form_view)
    driver.fill_page(form_view, HIGH_RISK_ROW)
    driver.tap_button("Next")
    driver.fill_page(form_view, {"smoker": "yes", "diastolic": 9})
    restored_form = kit.FormView()
    restored_form.start(model_with_rules, draft=json.loads(drafts[-1]))
    assert restored_form.questions["diastolic"].entry.text == "9"
    assert restored_form.questions["smoker"].choice.value == "yes"
    assert restored_form.back()
    assert restored_form.questions["systolic"].entry.text == "165"


def test_start_clears_previous_answers_focus_and_undo_history(driver_factory, form_view):
    drafts = []
    driver = driver_factory(form_view)
    driver.type_text(form_view.questions["age"].entry, "72")
    form_view.questions["age"].entry.do_backspace()
    form_view.changed = drafts.append
    form_view.start()
    form_view.questions["age"].entry.do_undo()
    driver.wait_until_idle()
    assert form_view.filling.is_blank
    assert not drafts
    assert not any(entry.focus or entry.text for entry in driver.find_widgets(kit.Entry))


def test_location_is_filled_from_gps_or_last_visit(driver_factory, long_form_model):
    requests = []
    form = kit.FormView(long_form_model, locate=lambda *callbacks: requests.append(callbacks))
    driver = driver_factory(form)
    assert "last visit" not in driver.screen_text
    driver.tap_button("Use this phone's position")
    requests[0][1]("GPS is off.")
    driver.wait_until_idle()
    assert "GPS is off." in driver.screen_text
    driver.tap_button("Use this phone's position")
    thread = threading.Thread(target=requests[1][0], args=(-0.123456, 34.7))
    thread.start()
    thread.join()
    driver.wait_until_idle()
    assert [question.entry.text for question in form.questions.values()] == ["-0.12346", "34.70000"]
    form.start(last={"latitude": 0.1, "longitude": 34.5, "age": 40})
    driver.tap_button("Same as the last visit")
    assert [text for text in form.filling.answers.values() if text] == ["0.1", "34.5"]


def test_late_position_is_ignored_after_form_reset(driver_factory, long_form_model):
    requests = []
    form = kit.FormView(
        long_form_model, locate=lambda on_position, _on_error: requests.append(on_position)
    )
    driver = driver_factory(form)
    driver.tap_button("Use this phone's position")
    form.start()
    requests[0](0.1, 34.7)
    driver.wait_until_idle()
    assert form.filling.is_blank


def test_choice_is_applied_before_immediately_following_submit(
    driver_factory, form_view, submissions
):
    from kivy.tests.common import UnitTestTouch

    form_view.start(answers=LOW_RISK_ROW)
    form_view.submit_page()
    driver = driver_factory(form_view)
    for button in (form_view.questions["smoker"].choice.buttons["yes"], form_view.next_button):
        touch = UnitTestTouch(*button.to_window(*button.center))
        touch.time_start += 1
        touch.touch_down()
        touch.touch_up()
    driver.wait_until_idle()
    assert submissions[0]["smoker"] == "yes"


def test_search_entry_filters_long_option_list(driver_factory, long_form_model):
    form = kit.FormView(long_form_model)
    form.start(answers={"latitude": 0, "longitude": 34.7})
    driver = driver_factory(form)
    driver.tap_button("Next")
    assert "And 6 more" in driver.screen_text
    village_question = form.questions["village"]
    driver.type_text(village_question.entry, "GE 13")
    driver.tap_button("village 13")
    driver.type_text(village_question.entry, "zz")
    assert form.filling.answers["village"] == "village 13"
    assert list(village_question.choice.buttons) == ["village 13"]
    driver.tap_button("village 13")
    assert form.filling.answers["village"] == ""
