"""Test the app's storage layer without the UI."""

import errno
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timedelta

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
from demo_app.config import Programme, ProgrammeError, read_programme
from demo_app.storage.auth import rate_limiter, vault
from demo_app.storage.auth.rate_limiter import InvalidSecretError, RateLimitError
from demo_app.storage.device import DeviceStorage
from demo_app.storage.drafts import Draft
from demo_app.storage.learners import DuplicateNameError
from demo_app.storage.patients import Patient
from demo_app.storage.transfer import sync_models_and_records
from demo_app.system import Desktop
from demo_app.system.desktop import LocalDirectory
from support.factories import copy_bundle_with_version
from support.released import FIXTURES, RELEASED, ROOT

NET_PATH = FIXTURES / "net.pcare"
MODEL = pocketcare.load(NET_PATH)
DEFAULT_KDF_COST = vault.KDF_COST


def start_device(data_directory, bundle_directory=None, **settings):
    opt_outs = {"allow_unsigned": True, "keep_answers": "journal_key" in settings}
    device = DeviceStorage(data_directory, Programme(**opt_outs | settings))
    list(device.iter_startup_steps(bundle_directory))
    return device


def start_device_with_patient_list(data_directory):
    device = start_device(data_directory, patient_list=True, journal_key=JOURNAL_KEY)
    device.unlock_patient_list(PASSCODE, is_new=not device.vault.is_initialized())
    return device


def submit_draft(device, draft, model=MODEL, **changes):
    answers = ANSWERS | changes
    result = model.predict(answers)
    return device.visits.save_visit(
        draft, model, {"answers": answers, "level": result.level}, result
    )


def add_visit(device, patient):
    return submit_draft(device, Draft("net", patient=patient))


def read_journal(device):
    return device.store.run_operation(decrypt_journal)


def test_write_draft_is_atomic_when_interrupted(tmp_path, monkeypatch):
    old_draft, new_draft = (
        Draft("net", {"answers": {"lactate": text}}) for text in (ANSWER[:-1], ANSWER)
    )
    for patch_target in ("os.fsync", "pathlib.Path.replace"):
        start_device(tmp_path).drafts.write_draft(old_draft)
        with monkeypatch.context() as patch:
            patch.setattr(patch_target, lambda *_arguments: exit())
            with pytest.raises(SystemExit):
                DeviceStorage(tmp_path, Programme(keep_answers=False)).drafts.write_draft(new_draft)
        assert start_device(tmp_path).drafts.read_draft() == old_draft
    submit_draft(start_device(tmp_path), old_draft)
    assert find_files_containing(tmp_path, ANSWER[:-1]) == []


@pytest.mark.parametrize("operation", ["write", "remove"])
def test_draft_store_deletes_stale_temporary_files(tmp_path, operation):
    drafts = start_device(tmp_path).drafts
    (tmp_path / "draft.json.part").write_text(ANSWER)
    unfinished_write = pocketcare.write_atomically(tmp_path / "draft.json")
    unfinished_write.__enter__().write_text(ANSWER)
    if operation == "write":
        drafts.write_draft(Draft("net"))
    else:
        drafts.remove_draft()
    assert find_files_containing(tmp_path, ANSWER) == []


def test_unlock_and_save_visit_tolerate_full_disk(tmp_path, monkeypatch):
    disk_full_error = OSError(errno.ENOSPC, "No space left on device")

    def raise_disk_full(_descriptor):
        raise disk_full_error

    start_device_with_patient_list(tmp_path)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    device = start_device_with_patient_list(tmp_path)
    assert add_visit(device, Patient(NAME)).save_error == str(disk_full_error)


def test_device_storage_construction_does_not_import_numpy(tmp_path):
    script = (
        "import pathlib, sys; from demo_app.config import Programme; "
        "from demo_app.storage.device import DeviceStorage; "
        "DeviceStorage(pathlib.Path(sys.argv[1]), Programme()).needs_supervisor; "
        "sys.exit('numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path], cwd=ROOT).returncode == 0


def test_read_draft_encrypts_plaintext_draft_when_patient_list_enabled(tmp_path):
    start_device(tmp_path).drafts.write_draft(draft := Draft("net", {"answers": ANSWERS}))
    assert find_files_containing(tmp_path, ANSWER) == ["draft.json"]
    assert start_device_with_patient_list(tmp_path).drafts.read_draft() == draft
    assert find_files_containing(tmp_path, ANSWER) == []


def test_unlock_patient_list_requires_correct_passcode(tmp_path, monkeypatch):
    monkeypatch.setattr(vault, "KDF_COST", DEFAULT_KDF_COST)
    add_visit(start_device_with_patient_list(tmp_path), Patient(NAME, VILLAGE))
    assert json.loads((tmp_path / "patients" / "key.json").read_text())["cost"] == [3, 2**26]
    device = start_device(tmp_path, patient_list=True)
    with pytest.raises(InvalidSecretError):
        device.unlock_patient_list(PASSCODE + "s")
    with pytest.raises(FileExistsError):
        device.unlock_patient_list("another passcode", is_new=True)
    assert device.patients.search_patients() == []
    device.unlock_patient_list(PASSCODE)
    assert device.patients.search_patients()[0].visits[0].answers == ANSWERS


def test_change_passcode_invalidates_old_passcode(tmp_path):
    device = start_device_with_patient_list(tmp_path)
    add_visit(device, Patient(NAME))
    device.vault.change_passcode("caf\u00e9 au lait")
    device.lock_patient_list()
    with pytest.raises(InvalidSecretError):
        device.unlock_patient_list(PASSCODE)
    device.unlock_patient_list("cafe\u0301 au lait")
    assert len(device.patients.search_patients()) == 1


def test_patient_list_skips_and_counts_corrupt_record(tmp_path):
    device = start_device_with_patient_list(tmp_path)
    corrupted_patient = add_visit(device, Patient("Amina")).patient
    add_visit(device, Patient(NAME))
    for name in ("key.json", f"patient-{corrupted_patient.id}.box"):
        os.truncate(tmp_path / "patients" / name, 20)
    device = start_device_with_patient_list(tmp_path)
    assert [patient.name for patient in device.patients.search_patients()] == [NAME]
    assert device.patients.unreadable_count == 1
    os.truncate(tmp_path / "patients" / "key-copy.json", 0)
    assert start_device_with_patient_list(
        tmp_path
    ).vault.is_open  # The previous unlock repaired key.json.


def test_search_patients_ignores_term_order_case_and_accents(tmp_path):
    device = start_device_with_patient_list(tmp_path)
    for name, note in (("Aïcha Diallo", "Labé"), ("Aicha Bah", ""), ("रीता", ""), ("रत", "")):
        add_visit(device, Patient(name, note))
    for query, expected_names in {
        "aicha": {"Aïcha Diallo", "Aicha Bah"},
        " LABE  aï": {"Aïcha Diallo"},
        "री": {"रीता"},
        "zz": set(),
    }.items():
        assert {
            patient.name for patient in device.patients.search_patients(query)
        } == expected_names


def test_visits_share_case_until_outcome_recorded(tmp_path):
    device = start_device_with_patient_list(tmp_path)
    first_visit = add_visit(device, Patient(NAME))
    second_visit = add_visit(device, first_visit.patient)
    same_name_visit = add_visit(device, Patient(NAME))
    device.visits.record_outcome(second_visit, MODEL, "1")
    third_visit = add_visit(device, first_visit.patient)
    assert [case_visit.outcome for case_visit in third_visit.patient.visits] == ["1", "1", None]
    case_ids = [entry["case"] for entry in read_journal(device)]
    assert case_ids[0] == case_ids[1] == case_ids[3]
    assert len({case_ids[0], same_name_visit.visit.case, third_visit.visit.case}) == 3
    with pytest.raises(pocketcare.InputError):
        device.visits.record_outcome(third_visit, MODEL, "perhaps")
    assert device.patients.get_patient(first_visit.patient.id).visits[-1].outcome is None


@pytest.mark.parametrize(("elapsed_days", "expected_case_count"), [(6, 1), (8, 2)])
def test_save_visit_starts_new_case_after_follow_up_period(
    tmp_path, elapsed_days, expected_case_count
):
    model = pocketcare.load(
        copy_bundle_with_version(NET_PATH, tmp_path, 2, records={"follow_up_days": 7})
    )
    device = start_device_with_patient_list(tmp_path / "data")
    first_visit = submit_draft(device, Draft("net", patient=Patient(NAME)), model)
    past_timestamp = (datetime.now().astimezone() - timedelta(elapsed_days)).isoformat()
    device.patients.save_patient(
        first_visit.patient.merge_visits(replace(first_visit.visit, time=past_timestamp))
    )
    submit_draft(device, Draft("net", patient=first_visit.patient), model)
    assert len({entry["case"] for entry in read_journal(device)}) == expected_case_count
    visits = device.visits.record_outcome(first_visit, model, "1").patient.visits
    assert [case_visit.outcome for case_visit in visits] == [
        "1",
        "1" if expected_case_count == 1 else None,
    ]


def test_save_visit_does_not_duplicate_visit_after_restart(tmp_path):
    draft = Draft("net", patient=Patient(NAME))
    submit_draft(start_device_with_patient_list(tmp_path), draft)
    resubmission = submit_draft(device := start_device_with_patient_list(tmp_path), draft)
    assert len(resubmission.patient.visits) == 1
    first_entry, second_entry = read_journal(device)
    assert second_entry["replaces"] == first_entry["id"]


@pytest.mark.parametrize("corruption", ["truncated", "header", "page"])
def test_corrupt_store_is_quarantined_unmodified_and_recreated(tmp_path, corruption):
    device = start_device(tmp_path, journal_key=JOURNAL_KEY)
    previous_visit = [submit_draft(device, Draft("net")) for _ in range(8)][-1]
    original_bytes = (tmp_path / "store.db").read_bytes()
    corrupt_bytes = {
        "truncated": original_bytes[:9000],
        "header": b"x" * 100 + original_bytes[100:],
        "page": original_bytes[:4096] + b"x" * 4096 + original_bytes[8192:],
    }[corruption]
    (tmp_path / "store.db").write_bytes(corrupt_bytes)
    device = start_device(tmp_path, journal_key=JOURNAL_KEY)
    assert device.needs_supervisor
    assert not submit_draft(device, previous_visit.to_correction_draft()).save_error
    assert [entry["replaces"] for entry in read_journal(device)] == [previous_visit.visit.entry]
    assert [path.read_bytes() for path in pocketcare.list_quarantined_paths(tmp_path)] == [
        corrupt_bytes
    ]


def test_newer_schema_store_is_not_quarantined_and_draft_is_retained(tmp_path):
    start_device(tmp_path)
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection:
        connection.execute("PRAGMA user_version = 99")
    device = start_device(tmp_path)
    device.drafts.write_draft(draft := Draft("net", {"answers": ANSWERS}))
    assert "schema 99" in submit_draft(device, draft).save_error
    assert device.drafts.read_draft() == draft
    assert device.needs_supervisor
    assert pocketcare.list_quarantined_paths(tmp_path) == []


def test_corrupt_library_is_rebuilt_from_bundle_directory(tmp_path):
    (card_directory := tmp_path / "card").mkdir()
    shutil.copy(NET_PATH, card_directory)
    start_device(tmp_path, card_directory)
    os.truncate(tmp_path / "models.db", 5000)
    assert [model.name for model in start_device(tmp_path, card_directory).models.summaries] == [
        "net"
    ]
    assert len(pocketcare.list_quarantined_paths(tmp_path)) == 1


def test_add_learner_rejects_duplicate_normalized_name(tmp_path):
    learners = start_device(tmp_path).learners
    learners.complete_lesson(learners.add_learner(" Aïcha  Bah"), "hands-quiz", "quiz")
    for name in ("Aïcha Bah", "aicha bah", "Ai\u0308cha Bah\u200e"):
        with pytest.raises(DuplicateNameError):
            learners.add_learner(name)
    other_name = learners.add_learner("Aïcha Bah, Labé")
    assert (learners.get_events(other_name), learners.get_completed_lessons(other_name)) == ([], [])
    learners.erase_learner("Aïcha Bah")
    assert learners.get_completed_lessons(learners.add_learner("Aïcha Bah")) == []
    assert find_files_containing(tmp_path, "hands-quiz") == []


def test_pin_rate_limit_persists_across_restarts_and_clock_changes(tmp_path, monkeypatch):
    def verify_pin_at(pin, timestamp):
        monkeypatch.setattr(rate_limiter.time, "time", lambda: timestamp)
        DeviceStorage(tmp_path, Programme(supervisor_pin="4821")).pin.verify_pin(pin)

    for timestamp in (1000, 1000, 1000, 1000, 1000, 1030):
        with pytest.raises(InvalidSecretError):
            verify_pin_at("0000", timestamp)
    for timestamp, expected_delay in ((1031, 59), (5, 60)):
        with pytest.raises(RateLimitError, match=f"wait {expected_delay} "):
            verify_pin_at("4821", timestamp)
    verify_pin_at("4821", 1090)
    verify_pin_at("4821", 1090)


def test_set_pin_does_not_store_plaintext(tmp_path):
    DeviceStorage(tmp_path, Programme()).pin.set_pin("48213377")
    pin = DeviceStorage(tmp_path, Programme()).pin
    pin.verify_pin("48213377")
    with pytest.raises(InvalidSecretError):
        pin.verify_pin("48213378")
    assert find_files_containing(tmp_path, "48213377") == []


def test_update_and_collect_reports_update_and_export_separately(tmp_path):
    (card_directory := tmp_path / "card").mkdir()
    device = start_device(tmp_path / "data")
    system = Desktop(tmp_path / "data")
    submit_draft(device, submit_draft(device, Draft("net")).to_correction_draft())
    for version in (2, 3):
        copy_bundle_with_version(NET_PATH, card_directory, version)
    (card_directory / "broken.pcare").write_text("not a bundle")
    transfer_result = sync_models_and_records(device, system, LocalDirectory(card_directory))
    assert [(model.name, model.version) for model in transfer_result.update_result.installed] == [
        ("net", 3)
    ]
    assert list(transfer_result.update_result.rejected_files) == ["broken.pcare"]
    assert transfer_result.export_result.assessments == 1
    assert (
        card_directory / transfer_result.saved_file_name
    ).read_bytes() == transfer_result.export_result.path.read_bytes()

    device.models.roll_back_model("net")
    assert (
        sync_models_and_records(
            device, system, LocalDirectory(card_directory)
        ).update_result.installed
        == []
    )
    assert device.models.load_model("net").version == 2

    shutil.rmtree(card_directory)
    transfer_result = sync_models_and_records(device, system, LocalDirectory(card_directory))
    assert isinstance(transfer_result.export_result, OSError)
    assert isinstance(transfer_result.update_result, OSError)
    assert (transfer_result.saved_file_name, card_directory.exists()) == ("", False)


def test_read_programme_resolves_relative_paths_and_rejects_invalid_settings(tmp_path):
    shutil.copy(RELEASED / "test-signing.pub", tmp_path)
    path = tmp_path / "programme.toml"
    path.write_text('\ufefftrusted_keys = ["test-signing.pub"]\npatient_list = true', "utf-8")
    key = (RELEASED / "test-signing.pub").read_bytes()
    assert read_programme(path) == replace(Programme(), trusted_keys=[key], patient_list=True)
    for line, message in {
        "patients_list = true": "no setting 'patients_list'",
        'patient_list = "no"': "must be true or false",
        "supervisor_pin = 1234": "in quotes",
        'fonts = ["gone.ttf"]': "there is no file",
        'trusted_keys = "test-signing.pub"': "a list of files",
        "language = ": "programme.toml",
    }.items():
        path.write_text(line)
        with pytest.raises(ProgrammeError, match=message):
            read_programme(path)


def test_trial_mode_stores_no_assessment_or_draft(tmp_path):
    device = DeviceStorage(tmp_path, Programme())
    list(device.iter_startup_steps(None))
    draft = Draft("net", ANSWERS)
    device.drafts.write_draft(draft)
    assert not find_files_containing(tmp_path, ANSWER)
    submit_draft(device, draft)
    assert read_journal(device) == []


@pytest.mark.parametrize(
    ("settings", "missing_key"),
    [
        ({"journal_key": JOURNAL_KEY}, "trusted_keys"),
        ({"allow_unsigned": True}, "journal_key"),
        ({"patient_list": True}, "trusted_keys"),
    ],
)
def test_validate_keys_rejects_incomplete_settings(settings, missing_key):
    with pytest.raises(ProgrammeError, match=missing_key):
        Programme(**settings).validate_keys()
