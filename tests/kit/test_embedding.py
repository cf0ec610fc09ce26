"""Run the example apps from the current and the released manual."""

import shutil

import pytest

import pocketcare
from kit.driver import WidgetDriver  # noqa: F401  (it skips without a display)
from support.clinical_rules import HIGH_RISK_ROW
from support.factories import read_doc_examples
from support.released import PERSON


@pytest.fixture
def example_runner(driver_factory, tmp_path, monkeypatch):
    def run_example(manual_version, bundle):
        shutil.copy(bundle, tmp_path / "model.pcare")
        monkeypatch.chdir(tmp_path)
        namespace = {"__name__": "example"}
        exec(dict(read_doc_examples(manual_version, "docs/embedding.md"))["python"], namespace)
        return driver_factory(namespace["RiskApp"]().build())

    return run_example


def test_manual_example_runs_and_has_under_20_lines(
    example_runner, rules_bundle_path, model_with_rules
):
    from pocketcare_kivy.views.result.charts import IconArray

    assert len(dict(read_doc_examples("today", "docs/embedding.md"))["python"].splitlines()) < 20
    driver = example_runner("today", rules_bundle_path)
    form = driver.root.current
    driver.tap_button("Next")
    assert "Age is required" in driver.screen_text
    driver.fill_form(form, HIGH_RISK_ROW)
    assert driver.find_widgets(IconArray)[0].event_count == round(
        100 * model_with_rules.predict(HIGH_RISK_ROW).risk
    )
    assert model_with_rules.advise(HIGH_RISK_ROW).options[0].text in driver.screen_text
    driver.tap_button("Change answers")
    assert form.questions["diastolic"].entry.text == "100"
    driver.tap_button("Show the result")
    driver.tap_button("Next person")
    assert driver.root.current is form
    assert form.filling.is_blank


def test_released_manual_example_displays_risk(example_runner, trees_path):
    from kivy.uix.button import Button
    from kivy.uix.label import Label
    from kivy.uix.textinput import TextInput

    driver = example_runner("released", trees_path)
    for entry, answer in zip(driver.find_widgets(TextInput), PERSON.values(), strict=True):
        entry.text = str(answer)
    driver.tap_widget(driver.find_widgets(Button)[0])
    expected_risk = pocketcare.load(trees_path).predict(PERSON).risk
    assert driver.find_widgets(Label)[-1].text.startswith(f"Risk: {expected_risk:.0%}")
