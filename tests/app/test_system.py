import importlib
import os
import shutil
import sys
import threading
import time

import pytest
from kivy.clock import Clock

from app import fake_phone
from app.fake_phone import COARSE_PERMISSION, FINE_PERMISSION, Intent, Location, Uri
from demo_app.system import Desktop, Position, SystemCallError


class CallbackRecorder(list):
    """Record the values passed to `done` and the problem codes passed to `failed`."""

    def __init__(self):
        super().__init__()
        self.callbacks = self._record_value, lambda error: self._record_value(error.problem)
        self._existing_threads = set(threading.enumerate())

    def _record_value(self, value):
        assert threading.current_thread() is threading.main_thread()
        self.append(value)

    def wait_for_results(self):
        for _ in range(4):
            for thread in set(threading.enumerate()) - self._existing_threads:
                thread.join()
            Clock.tick()
        return self


def send_request(request, *arguments):
    recorder = CallbackRecorder()
    request(*arguments, *recorder.callbacks)
    assert recorder == []
    return recorder


@pytest.fixture(scope="module")
def phone_package():
    with pytest.MonkeyPatch.context() as patch:
        for name, module in fake_phone.create_fake_modules().items():
            patch.setitem(sys.modules, name, module)
        return importlib.import_module("demo_app.system.phone")


@pytest.fixture
def fake_activity(tmp_path):
    fake_phone.PythonActivity.mActivity = fake_phone.Activity(tmp_path / "cache")
    return fake_phone.PythonActivity.mActivity


@pytest.fixture
def android_system(phone_package, fake_activity):
    system = phone_package.Android()
    yield system
    system.stop_locating()
    assert all(cursor.is_closed for cursor in fake_activity.resolver.cursors)


@pytest.fixture
def card_directory(tmp_path):
    directory = tmp_path / "card"
    (directory / "old.pcare").mkdir(parents=True)
    for name in ("b.pcare", "A.PCARE", "._b.pcare", "notes.txt"):
        (directory / name).write_text(f"this is {name}")
    return directory


@pytest.fixture(params=["desktop", "android"])
def system(request, tmp_path, card_directory):
    if request.param == "android":
        return request.getfixturevalue("android_system")
    return Desktop(tmp_path / "data", card_directory)


@pytest.fixture
def selected_directory(system, fake_activity, card_directory):
    recorder = send_request(system.choose_folder)
    if fake_activity.started_activities:
        assert fake_activity.started_activities[0][0].action == Intent.ACTION_OPEN_DOCUMENT_TREE
        fake_activity.close_picker(Uri("tree", card_directory))
    (directory,) = recorder.wait_for_results()
    return directory


@pytest.fixture
def export_path(system):
    path = system.outbox() / "export.bin"
    path.write_bytes(bytes(range(256)) * 9000)
    return path


def test_directory_lists_only_bundle_files(selected_directory):
    assert selected_directory.name.endswith("card")
    bundle_contents = [(path.name, path.read_text()) for path in selected_directory.bundles()]
    assert bundle_contents == [(name, f"this is {name}") for name in ("A.PCARE", "b.pcare")]


def test_put_copies_export_without_overwriting(selected_directory, card_directory, export_path):
    initial_files = set(os.listdir(card_directory))
    first_content = export_path.read_bytes()
    names = [selected_directory.put(export_path)]
    export_path.write_bytes(b"later")
    names.append(selected_directory.put(export_path))
    assert [(card_directory / name).read_bytes() for name in names] == [first_content, b"later"]
    assert set(os.listdir(card_directory)) == initial_files | set(names)


def test_directory_raises_system_call_error_when_card_removed(
    selected_directory, card_directory, export_path
):
    shutil.rmtree(card_directory)
    for operation, expected_problem in (
        (selected_directory.bundles, "unreadable"),
        (lambda: selected_directory.put(export_path), "unwritable"),
    ):
        with pytest.raises(SystemCallError) as exception_info:
            operation()
        assert exception_info.value.problem == expected_problem
    assert not card_directory.exists()


def test_put_raises_when_copy_verification_fails(
    selected_directory, card_directory, export_path, fake_activity, monkeypatch
):
    initial_files = set(os.listdir(card_directory))
    fake_activity.resolver.discards_writes = True
    monkeypatch.setattr(os, "fsync", lambda descriptor: os.ftruncate(descriptor, 10))
    with pytest.raises(SystemCallError, match="differs") as exception_info:
        selected_directory.put(export_path)
    assert exception_info.value.problem == "unwritable"
    assert set(os.listdir(card_directory)) == initial_files


def test_outbox_deletes_previous_export(system, export_path):
    assert list(system.outbox().iterdir()) == []


def test_desktop_reports_unsupported_features(tmp_path):
    desktop = Desktop(tmp_path, tmp_path / "gone")
    assert (desktop.can_locate, desktop.can_share) == (False, False)
    assert send_request(desktop.choose_folder).wait_for_results() == ["unreadable"]
    assert send_request(desktop.locate).wait_for_results() == ["no_gps"]
    assert send_request(desktop.share, tmp_path).wait_for_results() == ["no_app"]
    desktop_with_position = Desktop(tmp_path, position=Position(-0.1, 34.8))
    assert desktop_with_position.can_locate
    assert send_request(desktop_with_position.locate).wait_for_results() == [Position(-0.1, 34.8)]


@pytest.mark.skipif(not os.environ.get("DISPLAY"), reason="needs a display")
def test_desktop_chooser_returns_file_directory_or_cancellation(
    tmp_path, card_directory, monkeypatch
):
    from kivy.core.window import Window

    def run_chooser(request, button_name, selection=()):
        recorder = send_request(request).wait_for_results()
        chooser = Window.children[0]
        chooser.file_list.selection = list(selection)
        getattr(chooser, f"{button_name}_button").dispatch("on_release")
        assert chooser not in Window.children
        return recorder.wait_for_results()

    monkeypatch.setenv("HOME", str(card_directory))
    desktop = Desktop(tmp_path)
    assert run_chooser(desktop.choose_file, "accept", [str(card_directory / "b.pcare")]) == [
        card_directory / "b.pcare"
    ]
    assert run_chooser(desktop.choose_file, "cancel", [str(card_directory / "b.pcare")]) == [
        "cancelled"
    ]
    assert [directory.name for directory in run_chooser(desktop.choose_folder, "accept")] == [
        str(card_directory)
    ]


@pytest.mark.parametrize(
    ("display_name", "expected_name"), [("b.pcare", "b.pcare"), ("../../b", "_.._b")]
)
def test_choose_file_copies_document_to_private_directory(
    android_system, fake_activity, card_directory, display_name, expected_name
):
    fake_activity.resolver.display_names["b.pcare"] = display_name
    recorder = send_request(android_system.choose_file)
    ((intent, _request),) = fake_activity.started_activities
    assert (intent.action, intent.type) == (Intent.ACTION_OPEN_DOCUMENT, "*/*")
    assert intent.categories == [Intent.CATEGORY_OPENABLE]
    fake_activity.close_picker(Uri("document", card_directory / "b.pcare"))
    assert recorder.wait_for_results() == [fake_activity.cache_directory / "chosen" / expected_name]
    assert recorder[0].read_text() == "this is b.pcare"


@pytest.mark.parametrize("name", ["gone.pcare", "old.pcare", "b.pcare"])
def test_choose_file_reports_missing_or_oversized_document(
    android_system, fake_activity, phone_package, card_directory, name, monkeypatch
):
    monkeypatch.setattr(phone_package.documents, "MAX_BYTES", 5)
    recorder = send_request(android_system.choose_file)
    fake_activity.close_picker(Uri("document", card_directory / name))
    assert recorder.wait_for_results() == ["unreadable"]
    assert not list(fake_activity.cache_directory.rglob("*.pcare"))


@pytest.mark.parametrize("method_name", ["choose_file", "choose_folder"])
def test_picker_reports_cancellation_or_missing_app(android_system, fake_activity, method_name):
    recorder = send_request(getattr(android_system, method_name))
    fake_activity.close_picker()
    assert recorder.wait_for_results() == ["cancelled"]
    fake_activity.has_intent_handlers = False
    assert send_request(getattr(android_system, method_name)).wait_for_results() == ["no_app"]
    assert not android_system.is_away


def test_share_grants_read_access_to_outbox_only(android_system, fake_activity, card_directory):
    export_path = android_system.outbox() / "export.bin"
    assert send_request(android_system.share, export_path).wait_for_results() == ["unreadable"]
    assert send_request(android_system.share, card_directory / "b.pcare").wait_for_results() == [
        "unreadable"
    ]
    export_path.touch()
    recorder = send_request(android_system.share, export_path)
    ((chooser, _request),) = fake_activity.started_activities
    intent = chooser.extras["android.intent.extra.INTENT"]
    assert intent.action == Intent.ACTION_SEND
    assert intent.flags == Intent.FLAG_GRANT_READ_URI_PERMISSION
    assert intent.extras[Intent.EXTRA_STREAM].path == export_path
    fake_activity.close_picker()
    assert recorder.wait_for_results() == [None]


def test_is_away_ends_after_timeout_or_picker_result(android_system, fake_activity, monkeypatch):
    assert not android_system.is_away
    recorder = send_request(android_system.choose_folder)
    android_system.pause()
    with monkeypatch.context() as patch:
        future_time = time.time() + 3600
        patch.setattr(time, "time", lambda: future_time)
        assert not android_system.is_away
    # Android delivers the activity result before it resumes the app.
    fake_activity.close_picker()
    android_system.resume()
    assert android_system.is_away
    recorder.wait_for_results()
    assert not android_system.is_away


@pytest.mark.parametrize(("android_version", "accuracy_meters"), [(7, None), (12, 8.0)])
def test_locate_returns_one_position_after_permission_then_stops_updates(
    android_system, fake_activity, android_version, accuracy_meters
):
    recorder = send_request(android_system.locate)
    android_system.pause()
    assert android_system.is_away
    fake_activity.grant_permissions(FINE_PERMISSION, COARSE_PERMISSION)
    android_system.resume()
    assert recorder.wait_for_results() == []
    fake_activity.gps.notify_listeners("onProviderEnabled", "(Ljava/lang/String;)V", "gps")
    for latitude in (-0.1, 5.0):
        fake_activity.gps.emit_location(Location(latitude, 34.8, accuracy_meters), android_version)
    assert recorder.wait_for_results() == [Position(-0.1, 34.8, accuracy_meters)]
    assert not fake_activity.gps.listeners
    assert not android_system.is_away


@pytest.mark.parametrize("granted_permissions", [(), (COARSE_PERMISSION,)])
def test_locate_fails_without_fine_location_permission(
    android_system, fake_activity, granted_permissions
):
    recorder = send_request(android_system.locate)
    fake_activity.grant_permissions(*granted_permissions)
    assert recorder.wait_for_results() == ["no_permission"]
    assert not fake_activity.permission_requests


def test_locate_reports_disabled_timed_out_or_missing_gps(
    android_system, fake_activity, phone_package, monkeypatch
):
    fake_activity.granted_permissions.add(FINE_PERMISSION)
    recorder = send_request(android_system.locate)
    fake_activity.gps.is_enabled = False
    fake_activity.gps.notify_listeners("onProviderDisabled", "(Ljava/lang/String;)V", "gps")
    assert recorder.wait_for_results() == ["gps_off"]
    assert send_request(android_system.locate).wait_for_results() == ["gps_off"]
    fake_activity.gps.is_enabled = True
    monkeypatch.setattr(phone_package.gps, "FIX_TIMEOUT_SECONDS", 0)
    assert send_request(android_system.locate).wait_for_results() == ["no_fix"]
    assert not fake_activity.gps.listeners
    fake_activity.package_manager.features.clear()
    system_without_gps = phone_package.Android()
    assert not system_without_gps.can_locate
    assert send_request(system_without_gps.locate).wait_for_results() == ["no_gps"]


def test_gps_stops_during_pause_and_completes_only_latest_request(android_system, fake_activity):
    fake_activity.granted_permissions.add(FINE_PERMISSION)
    first_recorder = send_request(android_system.locate)
    second_recorder = send_request(android_system.locate)
    android_system.pause()
    assert not fake_activity.gps.listeners
    android_system.resume()
    fake_activity.gps.emit_location(Location(1.0, 2.0, 3.0))
    assert (first_recorder.wait_for_results(), second_recorder) == ([], [Position(1.0, 2.0, 3.0)])
    third_recorder = send_request(android_system.locate)
    fake_activity.gps.emit_location(Location(1.0, 2.0, 3.0))
    android_system.stop_locating()
    android_system.resume()
    assert third_recorder.wait_for_results() == []
    assert not fake_activity.gps.listeners
