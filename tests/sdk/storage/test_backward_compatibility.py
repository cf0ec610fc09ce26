"""Test that files written by earlier releases still load and give the same results."""

import json
import shutil
import tomllib
from hashlib import sha256

import numpy as np
import pandas as pd
import pytest

import pocketcare
from demo_app.config import Programme
from demo_app.storage.device import DeviceStorage
from pocketcare.bundle.archive import read_members
from pocketcare.events.history import EventReader
from pocketcare.inputs.ids import normalize_id
from pocketcare_export import collect
from pocketcare_export.bundling import signing
from pocketcare_export.data.churn.event_log import open_event_log
from pocketcare_export.findings import Findings
from pocketcare_export.spec.events import EventColumns
from pocketcare_export.spec.schema import read_spec
from support.factories import build_test_bundle, simulate_patients
from support.released import FIXTURES, RELEASED

FORMAT_2_DIRECTORY = FIXTURES.with_name("format-2")
RELEASE_0_2_DIRECTORY = FIXTURES.with_name("release-0.2.0")
EXPECTED_RESULTS = json.loads((FORMAT_2_DIRECTORY / "answers.json").read_text())


@pytest.mark.parametrize(
    ("directory", "expected_digest"),
    [
        (FIXTURES, "2546314c6cb26df8e223c2d08e9ee19e6ed625efeeedd53c9767505bee20c4b7"),
        (RELEASED, "94d47e5b83d8dbaaf8449a1f97cbe982edfc6604f6b56fc07a781c2a03e0f4c9"),
        (FORMAT_2_DIRECTORY, "2e16deddf8d692b4a5e4d3725dea04862f4c6aef96f4436958093f960b099428"),
        (RELEASE_0_2_DIRECTORY, "a99fff2d147f6253cc56b9a7efbd98582ab05ce39e28a1e6de8be1ba5e65f77e"),
    ],
)
def test_release_fixtures_match_checksums(directory, expected_digest):
    files = [path for path in sorted(directory.rglob("*")) if path.is_file()]
    contents = (
        path.relative_to(directory).as_posix().encode() + path.read_bytes() for path in files
    )
    assert sha256(b"".join(contents)).hexdigest() == expected_digest


@pytest.fixture
def release_directory(tmp_path):
    """Return a copy of the release fixtures, because opening a database may migrate it."""
    return shutil.copytree(RELEASED, tmp_path / "released")


def test_released_signature_verifies_and_is_reproducible(release_directory):
    key = (release_directory / "test-signing.pub").read_text()
    assert (
        pocketcare.load(release_directory / "signed.pcare", trusted_keys=key).signature == "trusted"
    )
    assert pocketcare.Library(release_directory, [key]).load("logistic").signature == "trusted"
    # Ed25519 is deterministic, so re-signing the format 1 bundle must reproduce the released members.
    resigned_path = shutil.copy(FIXTURES / "logistic.pcare", release_directory / "again.pcare")
    signing.sign_bundle(resigned_path, release_directory / "test-signing.key")
    assert read_members(resigned_path) == read_members(release_directory / "signed.pcare")


def test_released_journal_decrypts_from_old_and_new_exports(release_directory):
    store = pocketcare.Store(
        release_directory / "store.db", (release_directory / "test-journal.pub").read_text()
    )
    store.export_journal(release_directory / "now.jsonl")
    cases = json.loads((FIXTURES / "answers.json").read_text())["logistic"][:3]
    for name in ("journal.jsonl", "now.jsonl"):
        entries = signing.decrypt_journal(
            release_directory / name, release_directory / "test-journal.key"
        )
        assert [entry["answers"] for entry in entries] == [case["row"] for case in cases]
        risks = [entry["result"]["risk"] for entry in entries]
        assert risks == pytest.approx([case["risk"] for case in cases])


def test_released_event_export_matches_store(release_directory):
    store = pocketcare.Store(release_directory / "store.db")
    model = pocketcare.load(FIXTURES / "churn.pcare")
    activity_config = model._bundle.manifest["activity"]
    columns = EventColumns(user="learner", time="time", kind="kind", count="count")
    with open_event_log(release_directory / "events.csv", columns, Findings()) as log:
        histories = log.read_histories(activity_config)
    assert len(histories) == len(store.learners()) == 60
    for name, learner in store.learners().items():
        expected, _ = EventReader(activity_config).read_events(store.events(name), 10**5)
        np.testing.assert_equal(histories[normalize_id(learner)], expected)


@pytest.fixture
def released_device(tmp_path):
    """Return a started `Device` on a copy of the data directory written by release 0.2.0."""
    keys = [(RELEASED / f"test-{name}.pub").read_bytes() for name in ("signing", "journal")]
    config = Programme(trusted_keys=keys[:1], journal_key=keys[1], patient_list=True)
    device = DeviceStorage(
        shutil.copytree(RELEASE_0_2_DIRECTORY / "phone", tmp_path / "phone"), config
    )
    list(device.iter_startup_steps(None))
    return device


def test_released_device_restores_models_pin_patients_and_draft(released_device):
    assert not released_device.needs_supervisor
    assert (
        pocketcare.Library(released_device.data_directory, released_device.programme.trusted_keys)
        .load("rules")
        .signer
    )
    released_device.pin.verify_pin("1234")
    draft = released_device.unlock_patient_list("a test passcode")
    assert (draft.patient.name, draft.form) == ("patient 2", {"answers": {"age": "61"}})
    visits = [
        released_device.patients.search_patients(f"patient {number}")[0].visits
        for number in range(3)
    ]
    assert [visit.answers for (visit,) in visits] == [
        case["row"] for case in EXPECTED_RESULTS["rules"][:3]
    ]
    assert [visit.outcome for (visit,) in visits] == ["1", "0", None]


def test_released_device_resumes_stored_plan(released_device):
    case = json.loads((RELEASE_0_2_DIRECTORY / "learner.json").read_text())
    (name,) = released_device.learners.list_learner_names()
    model = pocketcare.load(FORMAT_2_DIRECTORY / "churn.pcare")
    events = released_device.learners.get_events(name)
    stored_plan = released_device.learners.load_plan(name)
    assert model.predict(model.features(events, case["as_of"])).risk == pytest.approx(case["risk"])
    progress = model.progress(events, case["as_of"], stored_plan)
    assert (progress.kept, progress.renewed) == (stored_plan, "")


@pytest.mark.parametrize("export_name", ["export", "apart", "now"])
def test_collect_reads_released_device_exports(released_device, export_name, tmp_path):
    directory = RELEASE_0_2_DIRECTORY / export_name
    if export_name == "now":
        (directory := tmp_path / "now").mkdir()
        released_device.store.run_operation(lambda store: store.export(directory))
    collect(directory, tmp_path / "tables", RELEASED / "test-journal.key")
    table = pd.read_csv(tmp_path / "tables/rules.csv")
    cases = EXPECTED_RESULTS["rules"][:3]
    table = table.set_index("systolic").loc[[case["row"]["systolic"] for case in cases]]
    assert list(table.age) == [case["row"]["age"] for case in cases]
    assert list(table.shown_risk) == pytest.approx([case["risk"] for case in cases], abs=1e-4)
    assert list(table.died.fillna(-1)) == [1, 0, -1]
    assert list(table.acted_on.fillna("")) == ["yes", "", ""]
    events = pd.read_csv(tmp_path / "tables/events.csv").dropna(subset="kind")
    stored_events = [
        (event["time"], event["kind"]) for event in released_device.learners.get_events("a learner")
    ]
    assert sorted(zip(events.time, events.kind, strict=True)) == sorted(stored_events)


SPEC_PATHS = sorted(FIXTURES.parent.glob("release-*/specs/*.toml"))


@pytest.mark.parametrize("path", SPEC_PATHS, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_released_spec_parses_to_same_values(path):
    raw_spec = tomllib.loads(path.read_text(encoding="utf-8"))
    spec = read_spec(path)
    assert (spec.name, spec.teacher) == (raw_spec["name"], raw_spec.get("teacher", "auto"))
    assert [*spec.features, *spec.questions] == list(raw_spec.get("features", ()))
    assert spec.outcome.threshold == raw_spec["outcome"].get("threshold")


@pytest.mark.usefixtures("fast_distillation")
def test_build_accepts_released_draft_spec(tmp_path):
    draft = tomllib.loads((RELEASED / "specs/drafted.toml").read_text(encoding="utf-8"))
    _, results = build_test_bundle(
        tmp_path, draft | {"folds": 0, "advice": {"refits": 0}}, simulate_patients(500)
    )
    assert results["auc"] > 0.7
