from datetime import date, timedelta

import pytest

import pocketcare_kivy as kit
from kit.driver import WidgetDriver  # noqa: F401  (it skips without a display)
from support.factories import group_events_by_learner


@pytest.fixture(scope="module")
def high_risk_learner(churn_model, learner_log):
    """Return (events, date) for a high-risk learner who has a plan step due on that date."""
    for events in group_events_by_learner(learner_log).values():
        today = date.fromisoformat(str(events[-1]["time"])[:10]) + timedelta(10)
        is_high_risk = churn_model.predict(churn_model.features(events, today)).high
        if is_high_risk and churn_model.progress(events, today).due:
            return events, today
    raise AssertionError("learner_log has no high-risk learner with a due step")


def test_plan_view_starts_and_marks_due_steps_without_displaying_risk(
    driver_factory, churn_model, high_risk_learner
):
    (events, today) = high_risk_learner
    started_kinds = []
    saved_plans = []
    view = kit.PlanView(churn_model, started_kinds.append, keep=saved_plans.append)
    driver = driver_factory(kit.Page(view))

    def get_completed_step_texts():
        return [label.text for label in driver.find_widgets(kit.Text) if label.icon == "done"]

    view.show(events, today=today)
    driver.wait_until_idle()
    due_steps = view.progress.due
    assert not get_completed_step_texts()
    assert not any(word in driver.screen_text.lower() for word in ("risk", "%", "in 100"))
    assert driver.is_visible(driver.find_button("Start"))
    for button in driver.find_widgets(kit.Action):
        driver.tap_widget(button)
    assert started_kinds == [step.kind for step in due_steps]
    view.show(
        [*events, *({"time": today, "kind": kind} for kind in started_kinds)],
        today=today,
        kept=saved_plans[0],
    )
    driver.wait_until_idle()
    assert get_completed_step_texts() == [step.text for step in due_steps]
    assert not driver.find_widgets(kit.Action)
    assert len(saved_plans) == 1


def test_plan_view_excludes_unsupported_kinds(driver_factory, churn_model, high_risk_learner):
    events, today = high_risk_learner
    excluded_kind = churn_model.progress(events, today).due[0].kind
    view = kit.PlanView(churn_model, kinds=churn_model.actions.keys() - {excluded_kind})
    driver = driver_factory(kit.Page(view))
    view.show(events, today=today)
    driver.wait_until_idle()
    assert excluded_kind not in {step.kind for step in view.progress.steps}
    assert view.progress.text in driver.screen_text


def test_plan_view_displays_error_for_invalid_events(driver_factory, churn_model):
    view = kit.PlanView(churn_model)
    driver = driver_factory(kit.Page(view))
    view.show([{"time": "some day"}])
    driver.wait_until_idle()
    assert "some day" in driver.screen_text
