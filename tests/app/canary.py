"""Canary patient data, and a search that detects it in files."""

import json

from nacl.public import PrivateKey, SealedBox

from support.released import PERSON

NAME = "Zawadi Qwexley"
VILLAGE = "Xanthemere"
ANSWER = "2.718281"
ANSWERS = {key: str(value) for key, value in PERSON.items()} | {"lactate": ANSWER}
PASSCODE = "red goat tin roof"
SECRET_KEY = PrivateKey(bytes(range(32)))
JOURNAL_KEY = bytes(SECRET_KEY.public_key)


def find_files_containing(directory, *texts):
    """Return the names of files whose path or content has any word of `texts`.

    Words are matched as UTF-8, UTF-16 and hex, ignoring case.
    """
    patterns = [
        pattern.lower()
        for text in texts
        for word in text.split()
        for pattern in (word.encode(), word.encode("utf-16-le"), word.encode().hex().encode())
    ]
    files = [path for path in sorted(directory.rglob("*")) if path.is_file()]
    assert files
    contents = {path: (str(path).encode() + path.read_bytes()).lower() for path in files}
    return [path.name for path in files if any(pattern in contents[path] for pattern in patterns)]


def decrypt_journal(store):
    """Return the journal entries of `store`, decrypted with `SECRET_KEY`."""
    return [json.loads(SealedBox(SECRET_KEY).decrypt(entry.sealed)) for entry in store.journal()]
