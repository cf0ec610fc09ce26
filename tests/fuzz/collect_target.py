"""Fuzz `collect` with corrupt device exports, encrypted payloads and outcome registers."""

import contextlib
import copy
import io
import json
import shutil
import uuid
from functools import cache
from itertools import count
from pathlib import Path
from unittest import mock

from nacl.public import PrivateKey, SealedBox

import pocketcare
from fuzz.data_provider import TEMP_DIRECTORY, FuzzDataProvider
from pocketcare.bundle.keys import parse_key
from pocketcare_export import collect
from support.phones import SimulatedPhone
from support.released import FIXTURES, RELEASED

KEY_PATH = RELEASED / "test-journal.key"
PRIVATE_KEY = PrivateKey(parse_key(KEY_PATH.read_text(), "journal-secret"))
SEALED_BOX = SealedBox(PRIVATE_KEY)
EDGE_TIMESTAMPS = [
    "0001-01-01T00:00:00+14:00",
    "9999-12-31T23:59:59-12:00",
    "1970-01-01",
    "2025-02-30",
]


@cache
def _create_seed_files():
    """Map each export's file name to its bytes, or to its decrypted JSON lines."""
    (directory := Path(TEMP_DIRECTORY.name, "exported")).mkdir()
    answers = json.loads((FIXTURES / "answers.json").read_text())
    # Use deterministic ids, so that the same input produces the same corruption.
    with mock.patch("uuid.uuid4", side_effect=(uuid.UUID(int=n << 100) for n in count(1))):
        phone = SimulatedPhone(Path(TEMP_DIRECTORY.name, "phone.db"), bytes(PRIVATE_KEY.public_key))
        for name, outcome, time in (("net", 1, None), ("survival", "yes", 30)):
            model = pocketcare.load(FIXTURES / f"{name}.pcare")
            row = answers[name][0]["row"]
            entry_id = phone.set_day(0).record(model, row, model.predict(row), case="a")
            phone.set_day(1).record(model, row, model.predict(row), replaces=entry_id)
            phone.record_acted(entry_id, True)
            phone.record(model, row, model.predict(row), case="b")
            phone.set_day(5).record_outcome(model, "a", outcome, time=time)
        for name in ("Ann", "Bo"):
            phone.add_learner(name)
            phone.log(name, "video")
        phone.erase("Bo")
        phone.set_day(9).export(directory).path.rename(directory / "phone.jsonl")
        phone.export_events(directory / "events.csv")
        phone.export_journal(directory / "journal.jsonl")
    shutil.copy(RELEASED / "events.csv", directory / "released.csv")
    shutil.copy(RELEASED / "journal.jsonl", directory / "released.jsonl")
    files = {path.name: path.read_bytes() for path in sorted(directory.iterdir())}
    return {
        name: [_decrypt_line(json.loads(line)) for line in content.splitlines()]
        if name.endswith(".jsonl")
        else content
        for name, content in files.items()
    }


def _decrypt_line(line):
    if not line.get("sealed"):
        return line
    return line | {"sealed": json.loads(SEALED_BOX.decrypt(bytes.fromhex(line["sealed"])))}


def _encrypt_line(line):
    if not isinstance(line, dict) or not isinstance(line.get("sealed"), dict):
        return line
    return line | {"sealed": SEALED_BOX.encrypt(json.dumps(line["sealed"]).encode()).hex()}


def _mutate_lines(provider, lines):
    lines = copy.deepcopy(lines)
    for _ in range(provider.consume_int(4, 1)):
        line = provider.pick_value(lines)
        mutation_type = provider.consume_int(4, 1)
        if mutation_type == 0:
            # Clock skew also affects the encrypted payload.
            key = provider.pick_value(["time", "watched_until"])
            time = provider.pick_value(EDGE_TIMESTAMPS)
            for part in (line, line.get("sealed")):
                if isinstance(part, dict):
                    part[key] = time
        elif mutation_type == 1:
            lines.insert(provider.consume_int(len(lines)), line)
        else:
            payload = line.get("sealed")
            provider.mutate_document(
                payload if mutation_type == 2 and isinstance(payload, dict) else line
            )
    return "".join(f"{json.dumps(_encrypt_line(line))}\n" for line in lines).encode()


def _corrupt_content(provider, content):
    if isinstance(content, list):
        content = _mutate_lines(provider, content)
    for _ in range(provider.consume_int(3, 1)):
        mutation_type = provider.consume_int(6, 1)
        if mutation_type == 0:
            content = content[: provider.consume_int(len(content) + 1)]
        else:
            content = content * 2 if mutation_type == 1 else provider.splice_bytes(content)
    return content


def fuzz_collect(data):
    provider = FuzzDataProvider(data)
    directory = Path(TEMP_DIRECTORY.name, "office")
    shutil.rmtree(directory, ignore_errors=True)
    (inbox := directory / "inbox").mkdir(parents=True)
    seed_files = _create_seed_files()
    options = {}
    for file_index in range(1 + provider.consume_int(2, 1)):
        name = provider.pick_value(seed_files)
        (inbox / f"{file_index}-{name}").write_bytes(_corrupt_content(provider, seed_files[name]))
    if provider.consume_int(4, 1) == 3:
        register = _corrupt_content(provider, b"case,died\na,1\nb,0\nc,\n")
        options = {"register": directory / "register.csv", "register_until": "2025-06-01"}
        options["register"].write_bytes(register)
    with (
        contextlib.suppress(pocketcare.PocketCareError),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        return collect(inbox, directory / "tables", KEY_PATH, **options)
