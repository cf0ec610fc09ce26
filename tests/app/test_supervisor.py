import os
import shutil
from dataclasses import replace
from datetime import date, timedelta

import pocketcare
from app.canary import ANSWERS
from demo_app.config import Programme
from demo_app.system import Desktop
from demo_app.system.desktop import LocalDirectory
from demo_app.system.interface import schedule_callback
from support.factories import copy_bundle_with_version
from support.released import FIXTURES, RELEASED

NET_PATH = FIXTURES / "net.pcare"
CHURN_PATH = FIXTURES / "churn.pcare"
PIN_PROGRAMME = Programme(supervisor_pin="4821")


def unlock_supervisor_tab(driver):
    driver.tap_buttons("Supervisor")
    driver.type_text("4821")
    driver.tap_buttons("Unlock")
    return driver


def get_active_version(driver):
    return pocketcare.Library(driver.app.data_directory).load("net").version


class FakeSystem(Desktop):
    """Fake `System` whose picker returns `selected_path` and whose `share` always succeeds."""

    can_share = True
    is_away = False
    selected_path = None
    shared_path = None

    def choose_file(self, done, _failed):
        schedule_callback(done, self.selected_path)

    def share(self, path, done, _failed):
        self.shared_path = path
        schedule_callback(done, None)


def test_pin_is_set_once_and_required_on_every_entry(app_launcher, tmp_path):
    driver = app_launcher()
    driver.tap_buttons("Supervisor")
    for pin, confirmation, expected_error in (
        ("48", "48", "at least 4"),
        ("4821", "4822", "not the same"),
    ):
        driver.type_text(pin, confirmation)
        driver.tap_buttons("Save")
        assert expected_error in driver.screen_text
    driver.type_text("4821", "4821")
    driver.tap_buttons("Save")
    assert "Call list" in driver.screen_text
    driver.tap_buttons("Learn", "Supervisor")
    assert "Call list" not in driver.screen_text

    driver = app_launcher(system=FakeSystem(tmp_path / "data"))
    driver.tap_buttons("Supervisor")
    driver.type_text("1111")
    driver.tap_buttons("Unlock")
    assert "Call list" not in driver.screen_text
    unlock_supervisor_tab(driver).app.system.is_away = True
    driver.app.on_pause()
    driver.app.on_resume()
    assert "Call list" in driver.screen_text
    driver.app.system.is_away = False
    driver.app.on_pause()
    assert "Call list" not in driver.screen_text


def test_call_list_displays_names_and_erasure_requires_confirmation(app_launcher, tmp_path):
    store = pocketcare.Store(tmp_path / "data" / "store.db")
    for name, day_offsets in {"Amina": [13], "Binta": range(30), "Coumba": [9, 16]}.items():
        for day_offset in day_offsets:
            store.log(name, "video", date.today() - timedelta(day_offset))
    driver = unlock_supervisor_tab(app_launcher(CHURN_PATH, programme=PIN_PROGRAMME))
    driver.tap_buttons("Call list")
    events_by_learner = {name: store.events(name) for name in store.learners()}
    expected_calls = pocketcare.calls(
        pocketcare.load(CHURN_PATH), events_by_learner, date.today()
    ).calls
    assert "Amina" in [call.learner for call in expected_calls]
    assert [line for line in driver.screen_text.split("\n") if line in events_by_learner] == [
        c.learner for c in expected_calls
    ]
    driver.press_back()
    driver.tap_buttons("Learners", "Amina", "Cancel", "Amina")
    driver.press_back()
    driver.tap_buttons("Amina")
    driver.app.on_pause()
    assert "Cancel" not in driver.screen_text
    assert len(store.learners()) == 3
    unlock_supervisor_tab(driver).tap_buttons("Update and collect")
    assert list((driver.app.data_directory / "outbox").iterdir())
    driver.press_back()
    driver.tap_buttons("Learners", "Amina", "Erase")
    assert not list((driver.app.data_directory / "outbox").iterdir())
    assert list(store.learners()) == ["Binta", "Coumba"]


def test_update_and_collect_reports_transfer_and_fails_without_card(app_launcher):
    driver = app_launcher(NET_PATH, programme=PIN_PROGRAMME)
    driver.tap_buttons("Net")
    driver.fill_form(ANSWERS)
    driver.press_back()
    copy_bundle_with_version(NET_PATH, card_directory := driver.app.bundle_directory, 2)
    (card_directory / "broken.pcare").write_text("not a bundle")
    unlock_supervisor_tab(driver).tap_buttons("Update and collect")
    (export_path,) = card_directory.glob("*.jsonl")
    for expected_text in (
        f"Saved\nAs {export_path.name}",
        "Assessments: 1",
        "Net is now at version 2",
        "broken",
    ):
        assert expected_text in driver.screen_text

    driver.press_back()
    driver.tap_buttons("Models", "Net", "Roll back to version 1", "Cancel")
    assert get_active_version(driver) == 2
    driver.tap_buttons("Roll back to version 1", "Roll back")
    driver = unlock_supervisor_tab(app_launcher(programme=PIN_PROGRAMME))
    assert get_active_version(driver) == 1
    assert "broken.pcare" in driver.screen_text

    shutil.rmtree(card_directory)
    driver.tap_buttons("Update and collect")
    assert "Nothing was saved" in driver.screen_text
    assert "Saved" not in driver.screen_text
    assert not card_directory.exists()


def test_update_and_collect_reports_failure_when_write_interrupted(app_launcher, monkeypatch):
    driver = unlock_supervisor_tab(app_launcher(NET_PATH, programme=PIN_PROGRAMME))
    copy_bundle_with_version(NET_PATH, driver.app.bundle_directory, 2)
    monkeypatch.setattr("pathlib.Path.rename", lambda *_paths: os.close(-1))
    driver.tap_buttons("Update and collect")
    assert "NOT saved" in driver.screen_text
    assert "Saved" not in driver.screen_text
    assert "Net is now at version 2" in driver.screen_text


def test_supervisor_shares_records_and_installs_bundle_from_file(app_launcher, tmp_path):
    system = FakeSystem(tmp_path / "data")
    driver = unlock_supervisor_tab(
        app_launcher(
            copy_bundle_with_version(NET_PATH, tmp_path, 2), programme=PIN_PROGRAMME, system=system
        )
    )
    driver.tap_buttons("Share the records")
    assert system.shared_path.is_file()
    assert "Check there that it was sent" in driver.screen_text
    driver.press_back()
    system.selected_path = FIXTURES / "answers.json"
    driver.tap_buttons("Models", "Install from a file")
    assert "Nothing was changed" in driver.screen_text
    system.selected_path = NET_PATH
    driver.tap_buttons("Install from a file")
    assert "older than the version in use" in driver.screen_text
    assert get_active_version(driver) == 2
    driver.tap_buttons("Install", "Net")
    assert get_active_version(driver) == 1
    assert "Unsigned" in driver.screen_text


def test_startup_installs_only_signed_bundles_with_trusted_keys(app_launcher):
    key = (RELEASED / "test-signing.pub").read_bytes()
    driver = app_launcher(
        RELEASED / "signed.pcare", NET_PATH, trusted_keys=[key], programme=PIN_PROGRAMME
    )
    assert "Logistic" in driver.screen_text
    assert "Net" not in driver.screen_text
    assert "supervisor's attention" in driver.screen_text
    assert (
        "1.pcare: the bundle is not signed by a trusted key"
        in unlock_supervisor_tab(driver).screen_text
    )
    driver.tap_buttons("Models", "Logistic")
    assert "\nSigned\n" in driver.screen_text
    assert "Logistic" not in app_launcher(trusted_keys=[bytes(32)]).screen_text


def test_corrupt_store_allows_assessment_and_can_be_copied_to_card(app_launcher, tmp_path):
    pocketcare.Store(path := tmp_path / "data" / "store.db").log("Amina", "quiz")
    os.truncate(path, 9000)
    corrupt_bytes = path.read_bytes()
    driver = app_launcher(NET_PATH, programme=PIN_PROGRAMME)
    assert "supervisor's attention" in driver.screen_text
    driver.tap_buttons("Net")
    driver.fill_form(ANSWERS)
    assert "in 100" in driver.screen_text
    assert len(pocketcare.Store(path).journal()) == 1
    driver = unlock_supervisor_tab(app_launcher(programme=PIN_PROGRAMME))
    driver.tap_buttons("A damaged file was set aside", "Copy it to a card")
    (quarantined_path,) = pocketcare.list_quarantined_paths(driver.app.data_directory)
    assert (
        quarantined_path.read_bytes()
        == (driver.app.bundle_directory / quarantined_path.name).read_bytes()
        == corrupt_bytes
    )


def test_app_reads_data_directory_from_previous_release(app_launcher, tmp_path):
    (data_directory := tmp_path / "data").mkdir()
    for name in ("store.db", "models.db"):
        shutil.copy(RELEASED / name, data_directory)
    (data_directory / "language").write_text("fr")
    driver = app_launcher(programme=PIN_PROGRAMME)
    assert "Logistic" in driver.screen_text
    driver.tap_buttons("Langue", "English", "Learn")
    assert driver.screen_text.count("simulated L0") == 60
    unlock_supervisor_tab(driver).tap_buttons("Update and collect")
    event_count = len((RELEASED / "events.csv").read_text().splitlines()) - 1
    for expected_text in ("Assessments: 3", "Learners: 60", f"Learning events: {event_count}"):
        assert expected_text in driver.screen_text
    assert pocketcare.list_quarantined_paths(data_directory) == []


def test_picker_result_is_ignored_after_lock(app_launcher, tmp_path):
    system = FakeSystem(tmp_path / "data")
    callbacks = []
    system.choose_folder = lambda done, _failed: callbacks.append(done)
    driver = unlock_supervisor_tab(app_launcher(programme=PIN_PROGRAMME, system=system))
    driver.tap_buttons("Update and collect")
    driver.app.on_pause()
    callbacks[0](LocalDirectory(driver.app.bundle_directory))
    driver.wait_until_idle()
    assert "Type the supervisor's PIN" in driver.screen_text
    assert list(driver.app.bundle_directory.iterdir()) == []


def test_app_loads_custom_catalogue_and_tolerates_invalid_font(app_launcher, tmp_path):
    (catalogue := tmp_path / "sw.po").write_text('msgid "Learn"\nmsgstr "Jifunze"\n')
    (font := tmp_path / "Devanagari.ttf").write_text("not a font")
    programme = replace(
        PIN_PROGRAMME,
        language="sw",
        languages={"sw": "Kiswahili"},
        catalogues=(catalogue,),
        fonts=(font,),
    )
    driver = app_launcher(NET_PATH, programme=programme)
    for expected_text in ("Jifunze", "Language: Kiswahili", "Net", "supervisor's attention"):
        assert expected_text in driver.screen_text
    assert "cannot be read as a font" in unlock_supervisor_tab(driver).screen_text
