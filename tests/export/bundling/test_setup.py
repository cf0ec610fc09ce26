"""Test that `setup` creates the keys and configuration that the secure defaults require."""

import shutil
import stat

import pytest

from demo_app.config import read_programme
from pocketcare import BundleError, Library, Store
from pocketcare_export.bundling.signing import decrypt_journal
from pocketcare_export.cli import main
from support.released import FIXTURES, PERSON


def test_setup_creates_keys_that_sign_bundles_and_decrypt_records(tmp_path):
    directory = tmp_path / "programme"
    assert main(["setup", str(directory)]) == 0
    programme = read_programme(directory / "programme.toml")
    programme.validate_keys()
    for name in ("signing.key", "journal.key", "programme.toml"):
        assert stat.S_IMODE((directory / name).stat().st_mode) == 0o600

    bundle_path = shutil.copy(FIXTURES / "net.pcare", tmp_path / "net.pcare")
    library = Library(tmp_path / "device", programme.trusted_keys)
    with pytest.raises(BundleError, match="sign"):
        library.install(bundle_path)
    assert main(["sign", str(bundle_path), "--key", str(directory / "signing.key")]) == 0
    model = library.load(library.install(bundle_path).name)

    store = Store(tmp_path / "store.db", programme.journal_key)
    store.record(model, PERSON, model.predict(PERSON))
    store.export_journal(tmp_path / "journal.jsonl")
    (entry,) = decrypt_journal(tmp_path / "journal.jsonl", directory / "journal.key")
    assert entry["answers"]["age"] == PERSON["age"]


@pytest.mark.parametrize("name", ["journal.key", "programme.toml"])
def test_setup_does_not_overwrite_existing_files(tmp_path, name):
    (tmp_path / name).write_text("existing")
    assert main(["setup", str(tmp_path)]) == 2
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "existing"}
