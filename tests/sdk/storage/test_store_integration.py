"""Store tests that need the export toolchain to read exports or write bundle versions."""

import json
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

from examples.simulated_learners import simulate_learners
from pocketcare import InputError, Store
from pocketcare_export.cli import main
from pocketcare_export.data.churn.activity_dataset import load_activity_dataset
from pocketcare_export.findings import Findings
from pocketcare_export.spec.schema import parse_spec
from support.factories import copy_bundle_with_version, make_churn_spec
from support.released import FIXTURES, PERSON


def test_export_events_is_pseudonymous_and_preserves_features(tmp_path):
    log = simulate_learners(70, 90)
    store = Store(tmp_path / "store.db")
    for learner, time, kind in log.itertuples(index=False):
        store.log(f"={learner}", kind, time)
    store.export_events(tmp_path / "events.csv")
    assert "=" not in (tmp_path / "events.csv").read_text()
    spec = parse_spec(make_churn_spec())
    ids = store.learners()
    pseudonymized_log = log.assign(learner=[ids[f"={learner}"] for learner in log.learner])
    pseudonymized_log["watched_until"] = datetime.now().astimezone().isoformat(timespec="seconds")
    actual, expected = (
        load_activity_dataset(spec, file, None, Findings()).teaching
        for file in (tmp_path / "events.csv", pseudonymized_log)
    )
    np.testing.assert_array_equal(actual.x, expected.x)
    with pytest.raises(InputError, match="the store itself"):
        store.export_events(tmp_path / "store.db")


def test_journal_decrypts_only_with_matching_secret_key(tmp_path, model, capsys):
    for name in ("ours", "theirs"):
        main(["keygen", str(tmp_path / name), "--purpose", "journal"])
    with pytest.raises(InputError, match="not a journal-public key"):
        Store(tmp_path / "store.db", (tmp_path / "ours.key").read_text())
    store = Store(tmp_path / "store.db", (tmp_path / "ours.pub").read_text())
    store.record(model, PERSON | {"name": "not asked for"}, model.predict(PERSON))
    store.record(model, PERSON | {"cancer": "metastatic"}, model.predict(PERSON))
    assert len({len(entry.sealed) for entry in store.journal()}) == 1
    assert b"systolic" not in (tmp_path / "store.db").read_bytes()
    store.export_journal(tmp_path / "journal.jsonl")
    capsys.readouterr()
    command = ["open-journal", str(tmp_path / "journal.jsonl"), "--key"]
    assert main([*command, str(tmp_path / "ours.key")]) == 0
    entry = json.loads(capsys.readouterr().out.splitlines()[0])
    assert (entry["answers"], entry["result"]["risk"]) == (PERSON, model.predict(PERSON).risk)
    assert main([*command, str(tmp_path / "theirs.key")]) == 2


def run_fault_injection(scenario, directory, paths):
    script = Path(__file__).with_name("fault_injection.py")
    return json.loads(
        subprocess.check_output([sys.executable, script, scenario, directory, *paths])
    )


@pytest.fixture
def bundle_paths(trees_path, tmp_path):
    return [copy_bundle_with_version(trees_path, tmp_path, version) for version in range(1, 6)]


def test_sigkill_preserves_acknowledged_events_and_model(tmp_path, bundle_paths):
    result = run_fault_injection("kills", tmp_path / "device", bundle_paths)
    assert (result["trials"], result["lost"], result["without_a_model"]) == (200, 0, 0)
    assert result["acknowledged"] > 200
    assert result["killed_mid_write"] > 10


def test_sigkill_during_migration_loses_no_data(tmp_path):
    result = run_fault_injection("migrations", tmp_path / "device", [FIXTURES / "logistic.pcare"])
    assert (result["trials"], result["lost"]) == (200, 0)
    assert result["killed_mid_write"] > 10


def test_full_disk_preserves_acknowledged_events_and_model(tmp_path, bundle_paths):
    result = run_fault_injection("full", tmp_path / "device", bundle_paths)
    assert (result["lost"], result["without_a_model"]) == (0, 0)
    assert min(result["acknowledged"], result["refused_events"], result["refused_installs"]) > 0
