"""Format of a device's exports, which `Store` writes and `collect` reads."""

from __future__ import annotations

import re
from collections import Counter
from datetime import date
from hashlib import sha256

from ..errors import InputError
from ..events.timestamps import TimeParser

# Format version of the file that `Store.export` writes.
EXPORT_FORMAT = 1
EVENT_COLUMNS = ("learner", "time", "kind", "count", "event_id", "device", "watched_until")
ERASED_KEY = "erased"
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d([+-]\d\d:\d\d)?)?", re.ASCII)


def compute_fingerprint(*key_fields: object) -> str:
    return sha256("\n".join(map(str, key_fields)).encode(errors="replace")).hexdigest()[:32]


class LegacyIdGenerator:
    """Derive IDs for rows from release 0.1.0, which had none. Use one instance per store or export.

    An ID is a hash of the row's contents and the number of equal rows before it, so a row has the
    same ID in a migrated store as in every earlier export.
    """

    def __init__(self) -> None:
        self._occurrence_counts = Counter[str]()

    def derive_event_id(
        self, learner_id: str, timestamp: str, event_kind: str, event_count: int
    ) -> str:
        return self._generate_id(
            learner_id, normalize_timestamp(timestamp), event_kind, event_count
        )

    def derive_entry_id(
        self, model_name: str, model_version: int, timestamp: str, ciphertext: bytes | None
    ) -> str:
        # Every ciphertext is unique.
        return (
            compute_fingerprint(ciphertext.hex())
            if ciphertext
            else self._generate_id(model_name, model_version, timestamp)
        )

    def _generate_id(self, *row_values: object) -> str:
        self._occurrence_counts[key := compute_fingerprint(*row_values)] += 1
        return compute_fingerprint(key, self._occurrence_counts[key])


def normalize_timestamp(stored_time: str) -> str:
    """Convert `stored_time` to ISO format, or return it unchanged if it is unparsable.

    Release 0.1.0 stored times as they were entered. Any value that it accepted is parsed,
    regardless of the current date.
    """
    if _ISO_TIME.fullmatch(stored_time):
        return stored_time
    try:
        return TimeParser("UTC", today=date.max).to_iso_format(stored_time)
    except InputError:
        return stored_time  # corrupt: the model reports it, and an export must not fail
