import errno
import os
import shutil
import subprocess
import sys
import threading
import time
from unittest.mock import Mock

import pytest

import pocketcare
from app.canary import (
    ANSWER,
    ANSWERS,
    JOURNAL_KEY,
    NAME,
    PASSCODE,
    VILLAGE,
    decrypt_journal,
    find_files_containing,
)
from demo_app.app import LOCK_TIMEOUT_SECONDS
from demo_app.config import Programme
from demo_app.storage import files
from demo_app.system import Desktop, Position
from pocketcare.storage.database import Database
from support.clinical_rules import BLEEDING_MESSAGE, REFER_MESSAGE
from support.factories import copy_bundle_with_version
from support.released import FIXTURES

NET_PATH = FIXTURES / "net.pcare"
PATIENT_LIST_PROGRAMME = Programme(
    patient_list=True, journal_key=JOURNAL_KEY, supervisor_pin="4821"
)


def format_expected_risk(answers):
    return f"about {round(100 * pocketcare.load(NET_PATH).predict(answers).risk)} in 100".lower()


def read_journal(driver):
    return driver.device.store.run_operation(decrypt_journal)


def start_new_patient_assessment(driver, model_title="Net"):
    driver.tap_buttons(model_title)
    driver.type_text(PASSCODE, PASSCODE)
    driver.tap_buttons("Save", "New patient")
    driver.type_text(NAME, VILLAGE)
    driver.tap_buttons("Start")


def test_first_result_is_computed_before_numpy_is_imported(app_launcher, tmp_path):
    """Run the app in a new process. Its worker computes the result, and only then the reasons."""
    shutil.copy(FIXTURES.with_name("format-2") / "net.pcare", tmp_path / "card")
    program = """
import os, sys
from pathlib import Path
import pocketcare
from app.canary import ANSWERS
from app.driver import AppDriver
pocketcare.Model.explain = lambda *arguments, **options: os._exit(10 + ("numpy" in sys.modules))
driver = AppDriver(Path(sys.argv[1], "card"), Path(sys.argv[1], "data"))
driver.tap_buttons("Net")
driver.fill_form(ANSWERS)
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "KIVY_NO_ARGS": "1"}
    command = [sys.executable, "-c", program, tmp_path]
    assert subprocess.run(command, env=environment, timeout=120).returncode == 10


def test_draft_persists_across_navigation_and_restart_until_submitted(app_launcher):
    driver = app_launcher(NET_PATH)
    driver.tap_buttons("Net")
    form = driver.app.assessment_flow.form_view
    while "lactate" not in form.questions:
        driver.fill_page(ANSWERS)
        driver.tap_buttons("Next")
    driver.fill_page(ANSWERS)
    expected_answers = dict(form.filling.answers)
    expected_page = form.filling.page
    driver.tap_widget(driver.shell.app_bar.back_button)
    driver.tap_buttons("Learn", "Assess", "Net")
    assert "An assessment is not finished yet" in driver.screen_text
    assert find_files_containing(driver.app.data_directory, ANSWER) == ["draft.json"]

    driver = app_launcher()
    driver.tap_buttons("Continue")
    filling = driver.app.assessment_flow.form_view.filling
    assert (filling.answers, filling.page) == (expected_answers, expected_page)
    driver.fill_form(ANSWERS)
    assert format_expected_risk(ANSWERS) in driver.screen_text.lower()
    assert find_files_containing(driver.app.data_directory, ANSWER) == []
    driver.press_back()
    assert "Continue" not in driver.screen_text
    driver.tap_buttons("Last result")
    assert format_expected_risk(ANSWERS) in driver.screen_text.lower()
    assert len(driver.device.store.run_operation(pocketcare.Store.journal)) == 1


def test_back_key_returns_to_previous_page_then_exits_form_then_app(app_launcher, monkeypatch):
    exit_calls = []
    driver = app_launcher(NET_PATH)
    monkeypatch.setattr("kivy.core.window.stopTouchApp", lambda: exit_calls.append(True))
    monkeypatch.setattr("kivy.core.window.Window.close", lambda: None)
    driver.tap_buttons("Net")
    driver.fill_page(ANSWERS)
    driver.tap_buttons("Next")
    driver.press_back()
    assert "Page 1" in driver.screen_text
    driver.press_back()
    driver.tap_buttons("Net", "Discard it", "Discard")
    assert driver.app.assessment_flow.form_view.filling.is_blank
    assert not (driver.app.data_directory / "draft.json").exists()
    driver.press_back()
    driver.tap_buttons("Learn")
    driver.press_back()
    assert (driver.app.current_tab, exit_calls) == ("assess", [])
    driver.press_back()
    assert exit_calls


def test_correction_replaces_journal_entry_after_restart(app_launcher):
    driver = app_launcher(NET_PATH, journal_key=JOURNAL_KEY)
    driver.tap_buttons("Net")
    driver.fill_form(ANSWERS)
    driver.tap_buttons("Change answers")
    driver.fill_page({"age": "41"})
    driver = app_launcher(journal_key=JOURNAL_KEY)
    driver.tap_buttons("Continue")
    driver.fill_form({})
    assert format_expected_risk(ANSWERS | {"age": 41}) in driver.screen_text.lower()
    driver.tap_buttons("Yes", "Next person")
    assert driver.app.assessment_flow.form_view.filling.is_blank
    driver.fill_form(ANSWERS)
    first_entry, correction, acted_entry, other_entry = read_journal(driver)
    assert (correction["replaces"], correction["answers"]["age"]) == (first_entry["id"], "41")
    assert (acted_entry["about"], acted_entry["acted"]) == (correction["id"], True)
    assert other_entry["replaces"] is None


def test_danger_sign_displays_immediately_and_partial_form_is_recorded(
    app_launcher, rules_bundle_path
):
    driver = app_launcher(rules_bundle_path, journal_key=JOURNAL_KEY)
    driver.tap_buttons("Simulated patients")
    form = driver.app.assessment_flow.form_view
    while "systolic" not in form.questions:
        driver.fill_page({"bleeding": "no", "age": "30"})
        driver.tap_buttons("Next")
    driver.fill_page({"systolic": "200"})
    assert REFER_MESSAGE in driver.screen_text
    driver.tap_buttons("Finish now")
    assert REFER_MESSAGE in driver.screen_text
    assert BLEEDING_MESSAGE not in driver.screen_text
    assert [entry["level"] for entry in read_journal(driver)] == ["danger"]
    assert driver.device.drafts.read_draft() is None


def test_patient_list_supports_search_correction_and_outcome_after_restart(app_launcher, tmp_path):
    driver = app_launcher(NET_PATH, programme=PATIENT_LIST_PROGRAMME)
    start_new_patient_assessment(driver)
    driver.fill_form(ANSWERS)
    driver.tap_buttons("Next person", "New patient")
    driver.type_text("[b]Amina[/b]")
    driver.tap_buttons("Start")
    driver.fill_form(ANSWERS | {"age": "25"})

    driver = app_launcher(
        copy_bundle_with_version(NET_PATH, tmp_path, 2), programme=PATIENT_LIST_PROGRAMME
    )
    driver.tap_buttons("Patients")
    driver.type_text("not the passcode")
    driver.tap_buttons("Unlock")
    assert "That is not right" in driver.screen_text
    driver.type_text(PASSCODE)
    driver.tap_buttons("Unlock")
    assert "[b]Amina[/b]" in driver.screen_text
    driver.type_text("xanth")
    assert "Amina" not in driver.screen_text
    driver.tap_buttons(NAME, "Today")
    assert "the result of that day, from version 1" in driver.screen_text
    driver.tap_buttons("Change answers")
    driver.fill_form({"age": "41"})
    driver.press_back()
    driver.tap_buttons("Patients", NAME, "Today", "Outcome", "Save")
    assert "only once all of it is known" in driver.screen_text
    assert "Did this happen: died being 1?" in driver.screen_text
    driver.tap_buttons("Yes", "Save")
    assert "died being 1: Yes" in driver.screen_text

    first_entry, other_entry, correction, outcome = read_journal(driver)
    assert correction["replaces"] == first_entry["id"]
    assert first_entry["case"] == correction["case"] == outcome["case"] != other_entry["case"]
    assert outcome["outcome"] == {"died": "1"}
    assert [
        visit.answers["age"] for visit in driver.device.patients.search_patients(NAME)[0].visits
    ] == ["41"]
    assert NAME not in str(read_journal(driver))


def test_assessment_with_locked_list_writes_no_plaintext_draft(app_launcher):
    driver = app_launcher(NET_PATH, programme=PATIENT_LIST_PROGRAMME)
    start_new_patient_assessment(driver)
    driver.fill_form(ANSWERS)
    driver = app_launcher(programme=PATIENT_LIST_PROGRAMME)
    driver.step_callback = lambda: plaintext_files.extend(
        find_files_containing(driver.app.data_directory, ANSWER)
    )
    plaintext_files = []
    driver.tap_buttons("Net", "Assess without the list")
    driver.fill_form(ANSWERS)
    assert (plaintext_files, len(read_journal(driver))) == ([], 2)

    original_files = {
        path.name: path.read_bytes() for path in (driver.app.data_directory / "patients").iterdir()
    }
    driver.press_back()
    driver.tap_buttons("Supervisor")
    driver.type_text("4821")
    driver.tap_buttons("Unlock", "Forgotten passcode", "Start an empty list", "Start", "Patients")
    assert "Choose a passcode" in driver.screen_text
    (quarantined_path,) = pocketcare.list_quarantined_paths(driver.app.data_directory)
    assert {path.name: path.read_bytes() for path in quarantined_path.iterdir()} == original_files


def test_resume_locks_patient_list_only_after_timeout(app_launcher, monkeypatch):
    def simulate_pause(seconds):
        assert driver.app.on_pause()
        with monkeypatch.context() as patch:
            resume_time = time.time() + seconds
            patch.setattr(time, "time", lambda: resume_time)
            driver.app.on_resume()
        driver.wait_until_idle()

    driver = app_launcher(NET_PATH, programme=PATIENT_LIST_PROGRAMME)
    start_new_patient_assessment(driver)
    driver.fill_page(ANSWERS)
    simulate_pause(20)
    assert NAME in driver.screen_text
    simulate_pause(LOCK_TIMEOUT_SECONDS)
    assert NAME not in driver.screen_text
    assert driver.device.patients.search_patients() == []
    driver.tap_buttons("Net")
    driver.type_text(PASSCODE)
    driver.tap_buttons("Unlock", "Continue")
    assert NAME in driver.screen_text
    assert driver.app.assessment_flow.form_view.filling.answers["age"] == "70"


def test_location_from_gps_or_last_visit_is_not_stored_in_plaintext(app_launcher, tmp_path):
    def advance_to_location_page():
        while not driver.app.assessment_flow.form_view.filling.pages[
            driver.app.assessment_flow.form_view.filling.page
        ][0].axes:
            driver.fill_page(ANSWERS)
            driver.tap_buttons("Next")

    system = Desktop(tmp_path / "data", position=Position(-1.31415, 36.71828))
    driver = app_launcher(
        FIXTURES / "net-place-classes.pcare", system=system, journal_key=JOURNAL_KEY
    )
    driver.tap_buttons("Net place")
    for button in ("Use this phone's position", "Same as the last visit"):
        advance_to_location_page()
        driver.tap_buttons(button)
        driver.fill_form(ANSWERS)
        driver.tap_buttons("Next person")
    assert ["36.71828" in entry["answers"].values() for entry in read_journal(driver)] == [
        True,
        True,
    ]
    assert find_files_containing(driver.app.data_directory, "36.71828") == []


@pytest.mark.parametrize("failure_scope", ["journal", "everything"])
def test_result_displays_with_save_error_when_disk_full(app_launcher, monkeypatch, failure_scope):
    def raise_disk_full(*_arguments, **_options):
        raise OSError(errno.ENOSPC, "No space left on device")

    driver = app_launcher(NET_PATH, programme=PATIENT_LIST_PROGRAMME)
    start_new_patient_assessment(driver)
    with monkeypatch.context() as patch:
        patch.setattr("sqlite3.connect", raise_disk_full)
        if failure_scope == "everything":
            patch.setattr(files, "write_file", raise_disk_full)
            driver.fill_page(ANSWERS)
            assert "would be lost" in driver.screen_text
        driver.fill_form(ANSWERS)
        assert format_expected_risk(ANSWERS) in driver.screen_text.lower()
        assert "not saved" in driver.screen_text
    driver.press_back()
    driver.tap_buttons("Continue")
    driver.fill_form({})
    assert "not saved" not in driver.screen_text
    assert len(read_journal(driver)) == len(driver.device.patients.search_patients()[0].visits) == 1


def test_inference_and_disk_io_run_off_ui_thread(app_launcher, monkeypatch):
    threads = set()
    for owner, name in (
        (pocketcare.Model, "explain"),
        (Database, "open_transaction"),
        (files, "write_file"),
    ):

        def record_thread(*arguments, original=getattr(owner, name), **options):  # noqa: B008
            threads.add(threading.current_thread())
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, record_thread)
    driver = app_launcher(NET_PATH, programme=PATIENT_LIST_PROGRAMME)
    start_new_patient_assessment(driver)
    driver.fill_form(ANSWERS)
    assert threads
    assert threading.main_thread() not in threads


@pytest.mark.parametrize(
    ("language", "tab_label"), [("Français", "Évaluer"), ("Русский", "Оценка")]
)
def test_language_selection_persists_after_restart(app_launcher, language, tab_label):
    app_launcher(NET_PATH).tap_buttons("Language", language)
    assert tab_label in app_launcher().screen_text
    assert tab_label not in app_launcher(language="en").screen_text


def test_survival_outcome_requires_time_and_removal_deletes_patient(app_launcher):
    driver = app_launcher(FIXTURES / "survival.pcare", programme=PATIENT_LIST_PROGRAMME)
    start_new_patient_assessment(driver, "Survival")
    driver.fill_form(ANSWERS)
    driver.press_back()
    driver.tap_buttons("Patients", NAME, "Correct the name")
    driver.type_text("Zawadi Bah")
    driver.tap_buttons("Save", "Today", "Outcome", "yes")
    driver.type_text("soon")
    driver.tap_buttons("Save")
    assert "not saved" in driver.screen_text
    driver.type_text("40")
    driver.tap_buttons("Save")
    assert read_journal(driver)[-1]["outcome"] == {"event": "yes", "time": 40}
    driver.press_back()
    driver.tap_buttons("Remove from the list", "Cancel")
    assert [patient.name for patient in driver.device.patients.search_patients()] == ["Zawadi Bah"]
    driver.tap_buttons("Remove from the list", "Remove", "Assess")
    assert "Zawadi" not in driver.screen_text
    assert list((driver.app.data_directory / "patients").glob("*.box")) == []


def test_double_tap_activates_button_once(app_launcher, rules_bundle_path):
    from kivy.tests.common import UnitTestTouch

    from pocketcare_kivy import Action
    from pocketcare_kivy.widgets import buttons

    def send_double_tap(label):
        button = next(
            candidate for candidate in driver.find_widgets(Action) if candidate.text == label
        )
        driver.tap_widget(button)
        window = driver.shell.get_root_window()
        x = button.last_touch.osx * window.width
        y = button.last_touch.osy * window.height
        second_touch = UnitTestTouch(x + 9, y + 9)
        second_touch.time_start = buttons._LastTap.time + 0.3
        second_touch.touch_down()
        second_touch.touch_up()
        driver.wait_until_idle()

    driver = app_launcher(rules_bundle_path)
    driver.tap_buttons("Simulated patients")
    driver.fill_page({"age": "30", "systolic": "200"})
    send_double_tap("Next")
    assert "Page 2" in driver.screen_text
    assert "required" not in driver.screen_text
    driver.fill_page({"diastolic": "90", "smoker": "no", "bleeding": "no"})
    send_double_tap("Show the result")
    assert "Danger sign" in driver.screen_text
    driver.tap_buttons("Next person")
    driver.fill_page({"age": "30"})
    driver.press_back()
    driver.tap_buttons("Simulated patients")
    send_double_tap("Discard it")
    assert "Discard these answers?" in driver.screen_text


def test_main_respects_window_size_environment_variable(app_launcher, monkeypatch):
    from demo_app.__main__ import main

    sizes = {}
    monkeypatch.setenv("KCFG_GRAPHICS_WIDTH", "320")
    monkeypatch.delenv("KCFG_GRAPHICS_HEIGHT", raising=False)
    monkeypatch.setattr("sys.argv", ["demo_app"])
    monkeypatch.setattr("demo_app.app.FieldApp", Mock())
    monkeypatch.setattr(
        "kivy.config.Config.set", lambda _section, key, value: sizes.update({key: value})
    )
    main()
    assert (sizes.get("width"), sizes["height"]) == (None, 640)


def test_app_without_settings_shows_trial_banner_and_leaves_no_files(app_launcher, tmp_path):
    driver = app_launcher(NET_PATH, is_trial=True)
    assert "Trial only: nothing is saved." in driver.screen_text
    assert len(driver.device.models.summaries) == 1
    driver.app.on_stop()
    assert not driver.device.data_directory.exists()
    assert not (tmp_path / "data").exists()
