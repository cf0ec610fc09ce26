from datetime import date, timedelta

import pytest

import pocketcare
from demo_app.screens.learning import lessons
from support.released import FIXTURES

CHURN_PATH = FIXTURES / "churn.pcare"


def get_event_kinds(driver, name):
    return [event["kind"] for event in driver.device.learners.get_events(name)]


def add_learner(driver, name):
    driver.tap_buttons("Add a learner")
    driver.type_text(name)
    driver.tap_buttons("Add")


def test_completed_plan_step_persists_after_restart(app_launcher, tmp_path):
    store = pocketcare.Store(tmp_path / "data" / "store.db")
    for days_ago in (9, 8):
        store.log("Amina", "video", date.today() - timedelta(days_ago))
    driver = app_launcher(CHURN_PATH)
    driver.tap_buttons("Learn", "Amina")
    assert "risk" not in driver.screen_text.lower()
    assert "One video today" in driver.screen_text
    assert (plan := store.kept_plan("Amina"))
    driver.tap_buttons("Start")
    assert "samples, not clinical guidance" in driver.screen_text
    driver.tap_buttons("Next", "Next", "Next", "Next", "Done")

    driver = app_launcher()
    driver.tap_buttons("Learn", "Amina")
    assert get_event_kinds(driver, "Amina") == ["video"] * 3
    assert [step.done for step in driver.app.learning_flow.plan_view.progress.steps] == [
        True,
        False,
    ]
    assert store.kept_plan("Amina") == plan
    assert "1 of 3 done" in driver.screen_text


def test_quiz_displays_correct_answer_and_only_completed_lessons_are_logged(app_launcher):
    driver = app_launcher()
    driver.tap_buttons("Learn")
    add_learner(driver, "Amina")
    assert "Today: Washing with soap" in driver.screen_text
    driver.tap_buttons("Start", "Next")
    driver.press_back()
    assert get_event_kinds(driver, "Amina") == []
    driver.tap_buttons("Clean hands", "Gloves", "Only afterwards")
    assert "Not quite.\nThe right answer: Before and after" in driver.screen_text
    driver.tap_buttons("Done", "When to clean", "Done")
    assert get_event_kinds(driver, "Amina") == ["quiz", "action_card"]
    assert "Quiz · Done" in driver.screen_text
    assert "Video · Done" not in driver.screen_text


def test_captions_advance_automatically(app_launcher, monkeypatch):
    driver = app_launcher()
    driver.tap_buttons("Learn")
    add_learner(driver, "Amina")
    driver.tap_buttons("Start")
    monkeypatch.setattr("demo_app.screens.learning.player._CHARACTERS_PER_SECOND", float("inf"))
    driver.tap_buttons("Next")
    driver.wait_until_idle()
    assert "Caption 5 of 5" in driver.screen_text


def test_add_learner_prompts_again_on_duplicate_name(app_launcher):
    driver = app_launcher(CHURN_PATH)
    driver.tap_buttons("Learn")
    add_learner(driver, "Amina")
    driver.tap_buttons("Clean hands", "Gloves", "Before and after")
    driver = app_launcher()
    driver.tap_buttons("Learn")
    add_learner(driver, " amina")
    assert "Amina is already on this phone" in driver.screen_text
    driver.type_text("Amina Bah")
    driver.tap_buttons("Add")
    assert "1 of 3 done" not in driver.screen_text
    assert (get_event_kinds(driver, "Amina"), get_event_kinds(driver, "Amina Bah")) == (
        ["quiz"],
        [],
    )


@pytest.mark.parametrize("kind", lessons.kind_names())
def test_select_next_lesson_cycles_through_lessons_of_kind(kind):
    lesson_ids = [
        lesson.id
        for module in lessons.get_modules()
        for lesson in module.lessons
        if lesson.kind == kind
    ]
    completed_ids = []
    for expected_id in lesson_ids * 2:
        assert lessons.select_next_lesson(kind, completed_ids).id == expected_id
        completed_ids = [
            *(lesson_id for lesson_id in completed_ids if lesson_id != expected_id),
            expected_id,
        ]
    assert completed_ids
