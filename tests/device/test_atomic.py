import os
import subprocess
import sys

import pytest

from pocketcare import StorageError, remove_file, write_atomically

KILLED_WRITE_SCRIPT = """
import os, sys, pocketcare
with pocketcare.write_atomically(sys.argv[1]) as temporary_path:
    temporary_path.write_text("partial")
    os._exit(0)
"""


def read_all_files(directory):
    return sorted(path.read_text() for path in directory.rglob("*") if path.is_file())


@pytest.fixture
def path(tmp_path):
    """Return a file that has a stale temporary file from a killed write."""
    path = tmp_path / "draft[1].json"
    path.write_text("old")
    subprocess.run([sys.executable, "-c", KILLED_WRITE_SCRIPT, path], check=True)
    assert read_all_files(tmp_path) == ["old", "partial"]
    return path


def test_write_atomically_removes_stale_files_on_request(path):
    with write_atomically(path, remove_stale=True) as temporary_path:
        temporary_path.write_text("new")
    assert read_all_files(path.parent) == ["new"]


def test_remove_file_removes_only_its_own_temporary_files(path):
    with write_atomically(path.with_name("other.json")) as temporary_path:
        temporary_path.write_text("other")
        remove_file(path)
    assert read_all_files(path.parent) == ["other"]


def test_remove_file_ignores_missing_directory(tmp_path):
    remove_file(tmp_path / "missing" / "draft.json")
    assert list(tmp_path.iterdir()) == []


def test_write_atomically_allows_overlapping_writes(tmp_path):
    with write_atomically(tmp_path / "file") as outer_path:
        outer_path.write_text("outer")
        with write_atomically(tmp_path / "file") as inner_path:
            inner_path.write_text("inner")
    assert read_all_files(tmp_path) == ["outer"]


def test_write_atomically_cleans_up_after_error(tmp_path):
    with pytest.raises(StorageError), write_atomically(tmp_path / "file") as temporary_path:
        temporary_path.read_text()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(os.name != "posix", reason="requires POSIX permissions")
def test_write_atomically_uses_owner_only_directory(tmp_path):
    with write_atomically(tmp_path / "file") as temporary_path:
        temporary_path.touch()
        assert temporary_path.parent.stat().st_mode & 0o077 == 0
