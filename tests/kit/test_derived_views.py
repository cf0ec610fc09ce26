"""The form and the result of a model with dates and derived features."""

from datetime import date, timedelta

import pytest

import pocketcare
import pocketcare_kivy as kit
from kit.driver import WidgetDriver  # noqa: F401  (it skips without a display)
from support.derived_features import make_visit_spec, simulate_visits
from support.factories import build_test_bundle

ANSWERS = {"smoker": "yes", "weight": "88", "height": "1.65", "fever": "no"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    table = simulate_visits(400).drop(columns="risk")
    path, _ = build_test_bundle(tmp_path_factory.mktemp("derived"), make_visit_spec(), table)
    return pocketcare.load(path)


def test_form_submits_typed_date_and_todays_date(driver_factory, model):
    submissions = []
    form_view = kit.FormView(model, submissions.append)
    today = date.today().isoformat()
    answers = ANSWERS | {"birth_date": (date.today() - timedelta(900)).isoformat()}
    driver_factory(form_view).fill_form(form_view, answers)
    assert submissions == [answers | {"visit_date": today}]


def test_what_if_panel_edits_sources_of_derived_features(driver_factory, model):
    risk_view = kit.RiskView(model, finish=list)
    driver = driver_factory(risk_view)
    answers = ANSWERS | {"birth_date": "2021-01-01", "visit_date": "2024-01-01"}
    risk_view.show(answers)
    driver.wait_until_idle()
    assert "Weight down from 88 kg" in driver.screen_text
    driver.tap_button("What if?")
    assert risk_view.what_if.controls.keys() == {"weight", "height", "smoker"}
    control = risk_view.what_if.controls["weight"]
    driver.tap_widget(control.decrement_button)
    risk = model.predict(answers | {"weight": control.value_label.text}).risk
    assert risk < model.predict(answers).risk
    assert control.result_label.text == f"Imagined: about {round(100 * risk)} in 100"
