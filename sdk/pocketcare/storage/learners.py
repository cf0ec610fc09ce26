"""Normalize learners' names and map them to random pseudonymous IDs."""

from __future__ import annotations

import sqlite3
import uuid
from unicodedata import normalize

from ..errors import InputError, make_input_error
from ..inputs.parsing import normalize_text

# Zero-width characters that are significant in Persian, Indic and South-East Asian names.
_JOINERS = dict.fromkeys((0x200B, 0x200C, 0x200D, 0x2060, 0x180E))

# Invisible characters that keyboards and clipboards insert.
_DIRECTION_MARKS = dict.fromkeys((0x200E, 0x200F, 0x061C, 0xFEFF))


def normalize_learner_name(raw_name: object) -> str:
    name = " ".join(str(raw_name).translate(_DIRECTION_MARKS).split())
    visible_text = name.translate(_JOINERS).strip()
    if raw_name is None or not visible_text or not visible_text.isprintable():
        raise make_input_error("argument", "a learner needs a name, without control characters")
    return name


def find_learner_id(connection: sqlite3.Connection, learner_name: str) -> str | None:
    """Return the ID of the learner named `learner_name`, or None.

    Matching is case-sensitive, because a name may be an identifier, and ignores the Unicode
    normalization form.
    """
    if exact_match := connection.execute(
        "SELECT id FROM learners WHERE name = ?", (learner_name,)
    ).fetchone():
        return exact_match[0]
    if learner_name.isascii():
        return None
    nfc_name = normalize("NFC", learner_name)
    learners = connection.execute("SELECT id, name FROM learners")
    matching_ids = [
        learner_id
        for learner_id, stored_name in learners
        if normalize("NFC", stored_name) == nfc_name
    ]
    if len(matching_ids) > 1:
        raise make_input_error(
            "argument", f"several learners are called {learner_name!r}: take one from learners()"
        )
    return matching_ids[0] if matching_ids else None


def make_unknown_learner_error(connection: sqlite3.Connection, learner_name: str) -> InputError:
    message = f"nothing was erased: no learner is called {learner_name!r}"
    stored_names = connection.execute("SELECT name FROM learners")
    if normalize_text(learner_name.translate(_JOINERS)) in (
        normalize_text(stored_name.translate(_JOINERS)) for (stored_name,) in stored_names
    ):
        message += ", but a name in learners() differs only in case or marks"
    return make_input_error("unknown_learner", message)


def get_or_create_learner(connection: sqlite3.Connection, learner_name: str) -> str:
    normalized_name = normalize_learner_name(learner_name)
    if not (learner_id := find_learner_id(connection, normalized_name)):
        learner_id = f"L-{uuid.uuid4().hex}"
        connection.execute("INSERT INTO learners VALUES (?, ?)", (learner_id, normalized_name))
    return learner_id
