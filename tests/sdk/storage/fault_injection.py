"""Simulate a device that is killed at random or has a full disk.

Usage: SCENARIO DIRECTORY BUNDLE...
"""

import itertools
import json
import os
import random
import resource
import shutil
import signal
import sqlite3
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from pocketcare import Library, PocketCareError, StorageError, Store

scenario = sys.argv[1]
directory = Path(sys.argv[2])
bundle_paths = sys.argv[3:]
library = Library(directory, allow_unsigned=True)
store = Store(directory / "store.db")
model_name = library.install(bundle_paths[0]).name
counts = Counter(lost=0, without_a_model=0)
acknowledged_events = set()


def check_recovery():
    """Reopen the store and library, as after a restart, and count lost events and models."""
    stored_events = {event["kind"] for event in Store(directory / "store.db").events("learner")}
    counts["lost"] += len(acknowledged_events - stored_events)
    try:
        Library(directory, allow_unsigned=True).load(model_name)
    except PocketCareError:
        counts["without_a_model"] += 1
    counts["trials"] += 1


def write_until_killed(trial_index, pipe):
    for step in itertools.count():
        store.log("learner", kind := f"{trial_index}-{step}")
        os.write(pipe, f"{kind} ".encode())
        if step % 4 == 3 and library.models()[0].previous:
            library.roll_back(model_name)
        else:
            library.install(
                bundle_paths[(trial_index + step) % len(bundle_paths)], allow_older=True
            )


def run_kill_trials():
    rng = random.Random(0)
    for trial_index in range(200):
        read_fd, write_fd = os.pipe()
        if not (child_pid := os.fork()):
            try:
                write_until_killed(trial_index, write_fd)
            finally:
                os._exit(1)
        os.close(write_fd)
        with open(read_fd, "rb") as pipe:
            first_byte = pipe.read(1)
            time.sleep(rng.uniform(0, 0.03))
            os.kill(child_pid, signal.SIGKILL)
            assert os.waitpid(child_pid, 0)[1] == signal.SIGKILL
            acknowledged_events.update((first_byte + pipe.read()).decode().split())
        counts["killed_mid_write"] += any(directory.glob("*-journal"))
        check_recovery()


def run_disk_full_trials():
    """Simulate a full disk by limiting the file size with RLIMIT_FSIZE."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for trial_index, limit in enumerate(range(2_000, 120_000, 3_000)):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, original_limits[1]))
        try:
            library.install(bundle_paths[trial_index % len(bundle_paths)], allow_older=True)
        except StorageError:
            counts["refused_installs"] += 1
        try:
            for step in range(20):
                store.log("learner", kind := f"{trial_index}-{step}-{'x' * 200}")
                acknowledged_events.add(kind)
        except StorageError:
            counts["refused_events"] += 1
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
        check_recovery()


def read_tables(path):
    with closing(sqlite3.connect(path)) as connection:
        tables = {"learners": "*", "events": "learner, time, kind, count"}
        tables["journal"] = "model, version, time, sealed"
        return [connection.execute(f"SELECT {c} FROM {t}").fetchall() for t, c in tables.items()]


def run_migration_trials():
    """Kill a process in each trial while it migrates a release 0.1.0 store."""
    release_store_path = Path(__file__).parents[2] / "fixtures/release-0.1.0/store.db"
    path = directory / "old.db"
    expected = read_tables(shutil.copy(release_store_path, path))
    rng = random.Random(0)
    for _ in range(200):
        shutil.copy(release_store_path, path)
        if not (child_pid := os.fork()):
            try:
                Store(path)
                time.sleep(60)
            finally:
                os._exit(1)
        # Start the delay at the first write, so that kill timing is independent of machine speed.
        while not Path(f"{path}-journal").exists() and not has_migrated(path):
            pass
        time.sleep(rng.choice([0, 0.003, 0.03]) * rng.random())
        os.kill(child_pid, signal.SIGKILL)
        os.waitpid(child_pid, 0)
        counts["killed_mid_write"] += Path(f"{path}-journal").exists()
        device = Store(path).device
        with closing(sqlite3.connect(path)) as connection:
            (id_count,) = connection.execute("SELECT count(DISTINCT id) FROM events").fetchone()
        counts["lost"] += (
            read_tables(path) != expected or id_count != len(expected[1]) or not device
        )
        counts["trials"] += 1


def has_migrated(path):
    """Return whether the schema version in the SQLite header of `path` exceeds 1."""
    with path.open("rb") as file:
        return file.read(64)[-1] > 1


{"kills": run_kill_trials, "full": run_disk_full_trials, "migrations": run_migration_trials}[
    scenario
]()
print(json.dumps(dict(counts, acknowledged=len(acknowledged_events))))
