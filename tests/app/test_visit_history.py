"""Test viewing, correcting and resuming past visits, including after a model update."""

import pytest

from app.bundles import build_unit_change_bundles
from app.canary import ANSWERS, JOURNAL_KEY, NAME, PASSCODE
from app.test_health_worker import (
    NET_PATH,
    PATIENT_LIST_PROGRAMME,
    read_journal,
    start_new_patient_assessment,
)
from pocketcare.bundle.archive import read_bundle
from support.clinical_rules import LOW_RISK_ROW, REFER_MESSAGE
from support.factories import copy_bundle_with_version

SHOCK_ANSWERS = {name: str(answer) for name, answer in (LOW_RISK_ROW | {"lactate": 12}).items()}


def unlock_patient_list(driver, *button_labels):
    driver.tap_buttons("Patients")
    driver.type_text(PASSCODE)
    driver.tap_buttons("Unlock", *button_labels)


def test_unit_change_preserves_past_visit_and_requires_reentry_on_correction(
    app_launcher, rules_bundle_path, tmp_path
):
    old_bundle, new_bundle = build_unit_change_bundles(rules_bundle_path, tmp_path)
    driver = app_launcher(old_bundle, programme=PATIENT_LIST_PROGRAMME)
    start_new_patient_assessment(driver, "Simulated")
    driver.fill_form(SHOCK_ANSWERS)
    driver = app_launcher(new_bundle, programme=PATIENT_LIST_PROGRAMME)
    unlock_patient_list(driver, NAME, "Today")
    assert driver.screen_text.startswith(f"{NAME}\nDanger sign\nShock.")
    assert "12 mmol/L" in driver.screen_text
    assert "a unit has changed" in driver.screen_text
    assert not any(text in driver.screen_text for text in ("mg/dL", "Low risk", "in 100"))
    driver.tap_buttons("Change answers")
    assert "It was 12 mmol/L" in driver.screen_text
    assert driver.app.assessment_flow.form_view.questions["lactate"].entry.text == ""
    driver.fill_form({"lactate": "18"})

    driver.device.models.roll_back_model("simulated-patients")
    driver.press_back()
    driver.tap_buttons("Last result")
    assert "18 mg/dL" in driver.screen_text
    driver.tap_buttons("Change answers")
    assert "It was 18 mg/dL" in driver.screen_text


def test_past_visit_displays_recorded_result_before_current_model_result(
    app_launcher, rules_bundle_path, tmp_path
):
    driver = app_launcher(rules_bundle_path, programme=PATIENT_LIST_PROGRAMME)
    start_new_patient_assessment(driver, "Simulated")
    driver.fill_form(SHOCK_ANSWERS | {"lactate": "1", "systolic": "195"})
    driver = app_launcher(
        copy_bundle_with_version(rules_bundle_path, tmp_path, 2, danger=[]),
        programme=PATIENT_LIST_PROGRAMME,
    )
    unlock_patient_list(driver, NAME, "Today")
    recorded_text, current_text = driver.screen_text.split("Version 2, in use now")
    assert recorded_text.startswith(f"{NAME}\nDanger sign\n{REFER_MESSAGE}")
    assert "From the same answers it says" in current_text
    assert "Danger sign" not in current_text


def test_outcome_screen_lists_all_visits_in_case(app_launcher):
    driver = app_launcher(NET_PATH, programme=PATIENT_LIST_PROGRAMME)
    start_new_patient_assessment(driver)
    driver.fill_form(ANSWERS)
    driver.tap_buttons("Next person", NAME)
    driver.fill_form(ANSWERS)
    driver.press_back()
    driver.tap_buttons("Patients", NAME, "Today", "Outcome")
    assert "for all of these visits" in driver.screen_text
    assert driver.screen_text.count("Today, ") == 2


def test_outcome_prompt_uses_field_label_when_positive_value_is_favorable(app_launcher, tmp_path):
    survival_outcome = read_bundle(NET_PATH).manifest["outcome"] | {
        "column": "survived",
        "bad": ["0"],
    }
    driver = app_launcher(
        copy_bundle_with_version(NET_PATH, tmp_path, 2, outcome=survival_outcome),
        programme=PATIENT_LIST_PROGRAMME,
    )
    start_new_patient_assessment(driver)
    driver.fill_form(ANSWERS)
    driver.press_back()
    driver.tap_buttons("Last result", "Outcome")
    assert "Survived" in driver.screen_text
    assert "Did this happen" not in driver.screen_text


@pytest.mark.parametrize("is_killed", [False, True])
def test_correction_preserves_acted_flag(app_launcher, is_killed):
    driver = app_launcher(NET_PATH, journal_key=JOURNAL_KEY)
    driver.tap_buttons("Net")
    driver.fill_form(ANSWERS)
    driver.tap_buttons("Yes", "Change answers")
    driver.fill_page({"age": "41"})
    if is_killed:
        driver = app_launcher(journal_key=JOURNAL_KEY)
        driver.tap_buttons("Continue")
    driver.fill_form({})
    assert (
        driver.app.assessment_flow.result_screen._acted_choice.value,
        read_journal(driver)[-1]["acted"],
    ) == ("yes", True)


def test_home_screen_offers_draft_when_patient_list_locked(app_launcher):
    driver = app_launcher(NET_PATH, programme=PATIENT_LIST_PROGRAMME)
    assert "Continue" not in driver.screen_text
    start_new_patient_assessment(driver)
    driver.fill_page(ANSWERS)
    driver = app_launcher(programme=PATIENT_LIST_PROGRAMME)
    assert NAME not in driver.screen_text
    driver.tap_buttons("Continue")
    driver.type_text(PASSCODE)
    driver.tap_buttons("Unlock")
    assert driver.app.assessment_flow.form_view.filling.answers["age"] == "70"
