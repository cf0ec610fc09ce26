import sqlite3
from contextlib import closing

import pytest

from pocketcare import (
    DamagedFileError,
    Library,
    RecoveringDatabase,
    StorageError,
    Store,
    list_quarantined_paths,
    quarantine_path,
)
from support.released import FIXTURES

CORRUPT_CONTENT = b"not a database" * 100


@pytest.mark.parametrize("is_open", [False, True])
def test_run_operation_recreates_corrupt_store(tmp_path, is_open):
    path = tmp_path / "store.db"
    database = RecoveringDatabase(path, lambda: Store(path))
    if is_open:
        database.run_operation(lambda store: store.add_learner("Amina"))
    path.write_bytes(CORRUPT_CONTENT)
    database.run_operation(lambda store: store.add_learner("Zoé"))
    assert list(database.run_operation(Store.learners)) == ["Zoé"]
    assert database.quarantine_count == 1
    assert [path.read_bytes() for path in list_quarantined_paths(tmp_path)] == [CORRUPT_CONTENT]


def test_run_operation_recreates_corrupt_library(tmp_path):
    path = tmp_path / "models.db"
    path.write_bytes(CORRUPT_CONTENT)
    database = RecoveringDatabase(path, lambda: Library(tmp_path, allow_unsigned=True))
    installed = database.run_operation(lambda library: library.install(FIXTURES / "net.pcare"))
    assert Library(tmp_path).models() == (installed,)
    assert [path.read_bytes() for path in list_quarantined_paths(tmp_path)] == [CORRUPT_CONTENT]


def test_run_operation_does_not_quarantine_newer_schema(tmp_path):
    path = tmp_path / "store.db"
    Store(path)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(StorageError):
        RecoveringDatabase(path, lambda: Store(path)).run_operation(Store.check)
    assert list(tmp_path.iterdir()) == [path]


def test_run_operation_does_not_quarantine_directory(tmp_path):
    (tmp_path / "models.db").write_bytes(CORRUPT_CONTENT)
    with pytest.raises(DamagedFileError):
        RecoveringDatabase(tmp_path, lambda: Library(tmp_path)).run_operation(Library.models)
    assert (tmp_path / "models.db").exists()


def test_run_operation_retries_only_once(tmp_path):
    def raise_corruption(_store):
        raise DamagedFileError("corrupt")

    path = tmp_path / "store.db"
    database = RecoveringDatabase(path, lambda: Store(path))
    with pytest.raises(DamagedFileError):
        database.run_operation(raise_corruption)
    assert database.quarantine_count == 1


def test_quarantine_path_moves_rollback_journal_and_overwrites_nothing(tmp_path):
    target_paths = []
    for _ in range(2):
        (tmp_path / "store.db").touch()
        (tmp_path / "store.db-journal").touch()
        target_paths.append(quarantine_path(tmp_path / "store.db"))
    assert list_quarantined_paths(tmp_path) == target_paths
    assert len(list(tmp_path.glob("store.aside-*.db-journal"))) == 2
