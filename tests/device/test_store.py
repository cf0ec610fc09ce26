import errno
import os
import shutil
import sqlite3
import stat
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest

from pocketcare import DamagedFileError, InputError, Library, StorageError, Store
from support.released import PERSON, RELEASED


def test_store_isolates_learners_and_erases_their_bytes(tmp_path):
    store = Store(tmp_path / "store.db")
    injection_name = "Zoé'); DROP TABLE events; --"
    store.log(injection_name, "unique_kind", date(2025, 1, 2), 3)
    store.log("Amina", "quiz", datetime(2025, 1, 3, 9, 30, tzinfo=UTC))
    store.log(" Amina ", "video", 1735896600)
    assert store.events(injection_name) == [
        {"time": "2025-01-02", "kind": "unique_kind", "count": 3}
    ]
    assert [event["time"] for event in store.events("Amina")] == ["2025-01-03T09:30:00+00:00"] * 2
    store.erase(injection_name)
    assert list(Store(tmp_path / "store.db").learners()) == ["Amina"]
    content = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"unique_kind" not in content
    assert b"DROP" not in content


@pytest.mark.parametrize(
    "event", [("", "quiz"), ("A", "=cmd()"), ("A", "quiz", "soon"), ("A", "quiz", None, 0)]
)
def test_log_rejects_invalid_event_without_writing(tmp_path, event):
    store = Store(tmp_path / "store.db")
    with pytest.raises(InputError):
        store.log(*event)
    assert store.learners() == {}


def test_store_rejects_file_of_another_type(tmp_path):
    Library(tmp_path)
    (tmp_path / "notes.txt").write_text("not a database, but long enough to have a header")
    for name in ("models.db", "notes.txt"):
        with pytest.raises(StorageError):
            Store(tmp_path / name)


def test_record_without_a_journal_key_is_rejected(tmp_path, model):
    store = Store(tmp_path / "store.db")
    with pytest.raises(InputError, match="journal_key"):
        store.record(model, PERSON, model.predict(PERSON))
    assert store.journal() == []


@pytest.mark.parametrize("journal_key", [None, (RELEASED / "test-journal.pub").read_text()])
def test_record_keeps_no_answers_or_results_when_opted_out(tmp_path, model, journal_key):
    store = Store(tmp_path / "store.db", journal_key, keep_answers=False)
    store.record(model, PERSON, model.predict(PERSON))
    (entry,) = store.journal()
    assert (entry.model, entry.version, entry.sealed) == (model.name, 1, None)
    assert b"systolic" not in (tmp_path / "store.db").read_bytes()


def test_check_raises_damaged_file_error_on_corruption(tmp_path):
    path = Path(shutil.copy(RELEASED / "store.db", tmp_path))
    Store(path).check()
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(b"\xff" * 20_000)
    with pytest.raises(DamagedFileError):
        Store(path).check()


def test_store_persists_plan_until_learner_is_erased(tmp_path):
    store = Store(tmp_path / "store.db")
    store.keep_plan("A", "an earlier plan"), store.keep_plan("A", "a planted plan")
    assert (store.kept_plan("A"), store.kept_plan("B")) == ("a planted plan", "")
    store.erase("A")
    assert b"planted" not in (tmp_path / "store.db").read_bytes()


def execute_legacy_write(path, statement, *parameters):
    """Execute `statement` directly, to write data that only the first release accepted."""
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement, parameters)


@pytest.mark.parametrize("name", ["amina", "AMINA", "Amin"])
def test_erase_rejects_unknown_learner_without_leaking_names(tmp_path, name):
    store = Store(tmp_path / "store.db")
    store.log("Amina")
    with pytest.raises(InputError, match="nothing was erased") as exc_info:
        store.erase(name)
    assert "Amina" not in str(exc_info.value)
    assert len(store.events("Amina")) == 1


@pytest.mark.parametrize(
    ("name", "equivalent_name"),
    [
        ("A\u00efcha", "Ai\u0308cha"),
        ("Nguye\u0302\u0303n", "Nguy\u1ec5n"),
        (
            "\u0639\u0644\u06cc\u200c\u0631\u0636\u0627",
            "\u200f\u0639\u0644\u06cc\u200c\u0631\u0636\u0627",
        ),
        ("\u0dc1\u0dca\u200d\u0dbb\u0dd3", " \u0dc1\u0dca\u200d\u0dbb\u0dd3"),
    ],
)
def test_store_merges_unicode_equivalent_names(tmp_path, name, equivalent_name):
    store = Store(tmp_path / "store.db")
    store.log(name)
    store.log(equivalent_name)
    assert (list(store.learners()), len(store.events(equivalent_name))) == ([name], 2)
    store.erase(equivalent_name)
    assert store.learners() == {}
    with pytest.raises(InputError, match="needs a name"):
        store.add_learner("\u200c")


@pytest.mark.parametrize("names", [("Amina", "amina"), ("A\u00efcha", "Ai\u0308cha")])
def test_store_keeps_existing_similar_names_distinct(tmp_path, names):
    store = Store(tmp_path / "store.db")
    for index, name in enumerate(names):
        execute_legacy_write(
            tmp_path / "store.db", "INSERT INTO learners VALUES (?, ?)", f"L-{index}", name
        )
        store.log(name, count=index + 1)
    store.erase(names[0])
    assert store.learners() == {names[1]: "L-1"}
    assert [event["count"] for event in store.events(names[1])] == [2]


@pytest.mark.parametrize(
    ("raw_time", "expected_iso"),
    [
        ("31/03/2025", "2025-03-31"),
        ("31/12/99", "1999-12-31"),
        ("20250331", "2025-03-31"),
        ("Fri, 14 Mar 2025 14:35:00 GMT", "2025-03-14T14:35:00+00:00"),
        ("1735896600", "2025-01-03T09:30:00+00:00"),
    ],
)
def test_store_normalizes_new_and_legacy_times_to_iso(tmp_path, raw_time, expected_iso):
    path = tmp_path / "store.db"
    store = Store(path)
    store.log("A", time=raw_time)
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("SELECT time FROM events").fetchall() == [(expected_iso,)]
    execute_legacy_write(path, "UPDATE events SET time = ?", raw_time)
    assert store.events("A")[0]["time"] == expected_iso
    store.export_events(tmp_path / "events.csv")
    assert f",{expected_iso}," in (tmp_path / "events.csv").read_text()


def test_store_rejects_future_two_digit_year_unless_already_stored(tmp_path):
    store = Store(tmp_path / "store.db")
    day = date.today() + timedelta(400)
    with pytest.raises(InputError, match="in the future"):
        store.log("A", time=f"{day:%d.%m.%y}")
    store.log("A")
    execute_legacy_write(tmp_path / "store.db", "UPDATE events SET time = ?", f"{day:%d.%m.%y}")
    assert store.events("A")[0]["time"] == day.isoformat()


@pytest.mark.parametrize("error_number", [None, errno.EINVAL, errno.EACCES, errno.EIO])
def test_export_calls_fsync_after_rename(tmp_path, monkeypatch, error_number):
    store = Store(tmp_path / "store.db")
    export_directory = tmp_path / "card"
    fsync_calls = []
    export_directory.mkdir()

    def fake_fsync(descriptor):
        stat_result = os.fstat(descriptor)
        if error_number and stat.S_ISDIR(stat_result.st_mode):
            raise OSError(error_number, os.strerror(error_number))
        fsync_calls.append((stat_result.st_ino, (export_directory / "events.csv").exists()))

    monkeypatch.setattr(os, "fsync", fake_fsync)
    if error_number == errno.EIO:
        with pytest.raises(StorageError):
            store.export_events(export_directory / "events.csv")
        return
    store.export_events(export_directory / "events.csv")
    file_inode = (export_directory / "events.csv").stat().st_ino
    assert fsync_calls == [
        (file_inode, False),
        (file_inode if error_number else export_directory.stat().st_ino, True),
    ]
    if not error_number:
        store.export_journal(tmp_path / "new" / "journal.jsonl")
        assert (tmp_path.stat().st_ino, True) in fsync_calls
