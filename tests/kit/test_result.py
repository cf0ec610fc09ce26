import gc
import re
import threading
from functools import partial

import pytest

import pocketcare
import pocketcare_kivy as kit
from kit.driver import WidgetDriver  # noqa: F401  (it skips without a display)
from support.clinical_rules import BLEEDING_MESSAGE, HIGH_RISK_ROW, LOW_RISK_ROW, REFER_MESSAGE
from support.released import FIXTURES

MISSING_LACTATE_ROW = LOW_RISK_ROW | {"lactate": None}


@pytest.fixture
def recorded_results():
    return []


@pytest.fixture
def risk_view(model_with_rules, recorded_results):
    return kit.RiskView(
        model_with_rules, finish=list, assessed=lambda *entry: recorded_results.append(entry)
    )


@pytest.fixture
def driver(driver_factory, risk_view):
    return driver_factory(risk_view)


def render_result(driver, answers, *model, **options):
    driver.root.show(answers, *model, **options)
    driver.wait_until_idle()
    return driver.screen_text


def test_risk_view_displays_sections_in_order(
    driver, risk_view, model_with_rules, recorded_results
):
    text = render_result(driver, HIGH_RISK_ROW)
    prediction = model_with_rules.predict(HIGH_RISK_ROW)
    expected_texts = [
        "High risk",
        prediction.band.say,
        f"About {round(100 * prediction.risk)} in 100",
        model_with_rules.explain(HIGH_RISK_ROW).reasons[0],
        model_with_rules.advise(HIGH_RISK_ROW).options[0].text,
        model_with_rules.treatments(HIGH_RISK_ROW).options[0].text,
        "What if?",
        "The answers\nAge: 72 years\nUpper pressure: 165 mmHg",
        "simulated-patients, version 1",
        "tests of its build",
        "ntended use",
    ]
    assert list(map(text.index, expected_texts)) == sorted(map(text.index, expected_texts))
    assert recorded_results == [(HIGH_RISK_ROW, prediction)]
    assert driver.is_visible(risk_view.level)
    driver.tap_button("Other treatments")
    assert model_with_rules.treatments(HIGH_RISK_ROW).options[3].text in driver.screen_text


def test_risk_view_displays_interval_and_survival_curve(driver, monkeypatch):
    from pocketcare_kivy.views.result.charts import SurvivalChart

    monkeypatch.setattr(pocketcare.Prediction, "interval", (0.108, 0.201))
    model = pocketcare.load(FIXTURES / "survival.pcare")
    row = next(row for row in model.made_up_rows() if model.predict(row).level == "high")
    assert "median time" in render_result(driver, row, model)
    assert driver.find_widgets(SurvivalChart)[0].survival == model.predict(row).survival
    assert "10 to 21 in 100" in driver.screen_text


def test_levels_have_distinct_labels_and_icons_and_only_low_and_high_show_risk(driver, risk_view):
    styles_by_level = {}
    for row in (
        LOW_RISK_ROW,
        HIGH_RISK_ROW,
        MISSING_LACTATE_ROW,
        LOW_RISK_ROW | {"bleeding": "yes"},
    ):
        has_numeric_risk = bool(re.search(r"in 100|\d%", render_result(driver, row)))
        styles_by_level[risk_view.level.level] = (
            risk_view.level.title.text,
            risk_view.level.title.icon,
        )
        assert has_numeric_risk == (risk_view.level.level in ("low", "high"))
    assert BLEEDING_MESSAGE in risk_view.level.step.text
    assert [len(set(column)) for column in zip(*styles_by_level.values(), strict=True)] == [4, 4]


def test_risk_view_records_partial_answers_with_danger_sign(driver, recorded_results):
    text = render_result(driver, {"systolic": "195"})
    assert text.startswith(f"Danger sign\n{REFER_MESSAGE}")
    assert recorded_results[0][1].dangers == (REFER_MESSAGE,)


def test_risk_view_displays_error_and_does_not_record_invalid_row(driver, recorded_results):
    render_result(driver, LOW_RISK_ROW, is_new=False)
    text = render_result(driver, LOW_RISK_ROW | {"age": "x"})
    assert "is not a number" in text
    assert "Low risk" not in text
    assert not recorded_results


def test_risk_view_displays_stop_verdict_before_risk(driver, model_with_rules, monkeypatch):
    monkeypatch.setattr(model_with_rules, "verdict", "stop")
    text = render_result(driver, LOW_RISK_ROW)
    assert text.index("failed its tests") < text.index("in 100")


def test_risk_view_hides_superseded_result_and_records_every_result(
    driver, risk_view, recorded_results
):
    render_result(driver, LOW_RISK_ROW)
    risk_view.show(LOW_RISK_ROW | {"age": 35})
    assert "Low risk" not in driver.screen_text
    text = render_result(driver, LOW_RISK_ROW | {"bleeding": "yes"})
    assert "Why" not in text
    assert [result.level for _answers, result in recorded_results] == ["low", "low", "danger"]


def test_risk_view_runs_inference_off_ui_thread(driver, model_with_rules, monkeypatch):
    threads = {}

    def record_thread(name, original_method, *arguments, **options):
        threads.setdefault(name, set()).add(threading.current_thread())
        return original_method(*arguments, **options)

    for name in ("predict", "explain", "advise", "treatments"):
        monkeypatch.setattr(
            model_with_rules, name, partial(record_thread, name, getattr(model_with_rules, name))
        )
    render_result(driver, HIGH_RISK_ROW)
    assert len(threads) == 4
    assert threading.main_thread() not in set.union(*threads.values())


def test_what_if_panel_is_collapsed_labeled_and_ignores_swipes(
    driver, risk_view, model_with_rules, recorded_results
):
    initial_text = render_result(driver, HIGH_RISK_ROW)
    assert "Imagined" not in initial_text
    driver.tap_button("What if?")
    systolic_control, smoker_control = (
        risk_view.what_if.controls[name] for name in ("systolic", "smoker")
    )
    driver.tap_widget(systolic_control.decrement_button, swipe=20)
    driver.tap_widget(smoker_control.choice.buttons["no"], swipe=20)
    assert (systolic_control.value_label.text, smoker_control.choice.value) == ("165 mmHg", "yes")
    driver.tap_widget(systolic_control.decrement_button)
    driver.tap_button("no", smoker_control)
    reduced_systolic = int(systolic_control.value_label.text.split()[0])
    expected_risk = model_with_rules.predict(
        HIGH_RISK_ROW | {"systolic": reduced_systolic, "smoker": "no"}
    ).risk
    assert reduced_systolic < 165
    assert (
        smoker_control.result_label.text == f"Imagined: about {round(100 * expected_risk)} in 100"
    )
    driver.tap_button("What if?")
    assert driver.screen_text == initial_text
    assert len(recorded_results) == 1


def test_advice_view_recomputes_without_locked_field(driver_factory, model_with_rules):
    view = kit.AdviceView(model_with_rules)
    driver = driver_factory(kit.Page(view))
    view.show(HIGH_RISK_ROW)
    driver.wait_until_idle()
    assert "Smoker changed" in driver.screen_text
    driver.tap_button("Is a change not possible?")
    driver.tap_button("Find advice without: smoker")
    assert "Smoker changed" not in driver.screen_text
    assert view.advice == model_with_rules.advise(HIGH_RISK_ROW, locked=["smoker"])
    driver.tap_button("Allow every change again")
    assert "Smoker changed" in driver.screen_text


def test_repeated_assessments_do_not_leak_objects(driver, risk_view, model_with_rules):
    risk_view.assessed = None
    form = kit.FormView(model_with_rules)

    def count_objects_after(assessment_count):
        for index in range(assessment_count):
            form.start(answers=HIGH_RISK_ROW)
            form.submit_page()
            render_result(driver, HIGH_RISK_ROW | {"age": 60 + index % 3})
        gc.collect()
        return len(gc.get_objects())

    baseline_count = count_objects_after(6)
    assert count_objects_after(18) - baseline_count < 60
