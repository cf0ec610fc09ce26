"""Visit every screen, and check layout, absence of plaintext data, and crash recovery."""

import ast
import shutil
from datetime import date, timedelta

import pytest

import pocketcare
from app.canary import ANSWER, ANSWERS, JOURNAL_KEY, NAME, PASSCODE, VILLAGE, find_files_containing
from demo_app.config import Programme
from support.released import FIXTURES, ROOT

PROGRAMME = Programme(patient_list=True, journal_key=JOURNAL_KEY)


def collect_screen_names():
    """Extract screen names from the source, so that an unvisited new screen fails the test."""
    syntax_trees = (ast.parse(path.read_bytes()) for path in (ROOT / "demo_app").rglob("*.py"))
    calls = [
        node
        for syntax_tree in syntax_trees
        for node in ast.walk(syntax_tree)
        if isinstance(node, ast.Call)
    ]
    name_arguments = [
        call.args[0] for call in calls if getattr(call.func, "attr", "") == "show_sheet"
    ]
    sheet_names = {name.value for name in name_arguments if isinstance(name, ast.Constant)}
    return sheet_names | {"secret text", "secret digits", "FormView", "RiskView"}


def visit_all_screens(driver):
    driver.tap_buttons("Language", "English", "Net")
    driver.type_text(PASSCODE, PASSCODE)
    driver.tap_buttons("Save", "New patient")
    driver.type_text(NAME, VILLAGE)
    driver.tap_buttons("Start")
    driver.fill_page(ANSWERS)
    driver.press_back()
    driver.tap_buttons("Net", "Continue")
    driver.fill_form(ANSWERS)
    driver.tap_buttons("Yes")
    driver.press_back()
    driver.tap_buttons("Patients", NAME, "New assessment")
    driver.press_back()
    driver.tap_buttons("Today", "Outcome", "No", "Save", "Change answers")
    driver.fill_page({"age": "41"})
    driver.press_back()

    driver.tap_buttons("Learn", "Add a learner")
    driver.type_text("Amina")
    driver.tap_buttons("Add", "Bleeding after birth", "Drugs for bleeding", "Done")
    driver.press_back()
    driver.press_back()

    driver.tap_buttons("Supervisor")
    driver.type_text("4821", "4821")
    driver.tap_buttons("Save")
    for menu_path in (
        ["Update and collect"],
        ["A damaged file"],
        ["Call list"],
        ["Learners"],
        ["Forgotten passcode"],
        ["Models", "Net", "Speed test"],
    ):
        driver.tap_buttons(*menu_path)
        for _step in menu_path:
            driver.press_back()


def capture_state(driver):
    draft = driver.app.assessment_flow.draft
    return {
        "draft": draft and (draft.form, draft.visit, draft.replaces, draft.patient.name),
        "patients": driver.device.patients.search_patients(),
        "journal": driver.device.store.run_operation(pocketcare.Store.journal),
        "lessons": {
            n: driver.device.learners.get_completed_lessons(n)
            for n in driver.device.learners.list_learner_names()
        },
        "models": driver.device.models.summaries,
    }


def assert_layout_fits(driver):
    from kivy.metrics import dp

    from pocketcare_kivy import Action, Entry, Text

    for widget in driver.find_widgets((Action, Entry)):
        assert min(widget.size) >= dp(48), widget.text
    for widget in driver.find_widgets((Text, Entry)):
        assert 0 <= widget.x <= widget.right <= driver.shell.width + 1, widget.text
    assert driver.shell.current_screen.page.height >= 200


@pytest.fixture
def large_font_scale(app_launcher):
    from kivy.metrics import Metrics

    Metrics.fontscale = 1.3
    yield
    Metrics.fontscale = 1


def test_every_screen_fits_stores_no_plaintext_and_recovers_after_kill(
    app_launcher, large_font_scale, tmp_path, monkeypatch
):
    def check_screen():
        for directory in (driver.app.data_directory, driver.app.bundle_directory):
            assert find_files_containing(directory, NAME, VILLAGE, ANSWER) == []
        assert_layout_fits(driver)
        names = (name for name in expected_screens if driver.shell.is_sheet_visible(name))
        screen = next(names, type(driver.shell.current_screen).__qualname__)
        state = capture_state(driver)
        # Snapshot the data directory on the first visit to a screen and on each state change.
        if screen not in visited_screens or state != snapshots[-1][1]:
            snapshot_directory = shutil.copytree(
                driver.app.data_directory, tmp_path / f"killed-{len(snapshots)}"
            )
            snapshots.append((snapshot_directory, state, driver.device.vault.is_open))
        visited_screens.add(screen)

    monkeypatch.setattr(
        pocketcare, "speed_test", lambda *_a: {"predict": {"p50": 1, "p95": 2}}, False
    )
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "store.db").write_text("damaged " * 100)
    expected_screens = collect_screen_names()
    visited_screens = set()
    snapshots = []
    driver = app_launcher(FIXTURES / "net.pcare", FIXTURES / "churn.pcare", programme=PROGRAMME)
    driver.device.store.run_operation(
        lambda store: store.log("Binta", "quiz", date.today() - timedelta(12))
    )
    driver.step_callback = check_screen
    visit_all_screens(driver)
    assert visited_screens == expected_screens
    assert any(
        state["draft"] and ANSWER in str(state["draft"])
        for _directory, state, _was_open in snapshots
    )

    for snapshot_directory, state, was_open in snapshots:
        driver = app_launcher(data_directory=snapshot_directory, programme=PROGRAMME)
        if was_open:
            driver.tap_buttons("Patients")
            driver.type_text(PASSCODE)
            driver.tap_buttons("Unlock")
        assert capture_state(driver) == state
