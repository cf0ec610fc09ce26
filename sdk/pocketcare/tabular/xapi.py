"""Read xAPI statements as an event log: JSON Lines, JSON arrays or StatementResult pages."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from hashlib import sha1
from itertools import count, islice
from typing import Any

from ..errors import InputError
from .csv_parser import Record
from .json_lines import parse_json_objects
from .options import FileMetadata
from .text import FilePath, make_read_error, open_text_file, read_lines

METADATA = FileMetadata(log_columns={"learner": "actor", "time": "timestamp", "kind": "verb"})
_HEADER = ["actor", "verb", "object", "timestamp", "stored", "event_id"]
_ADL_VERB_PREFIX = "http://adlnet.gov/expapi/verbs/"
_VOIDING_VERB = f"{_ADL_VERB_PREFIX}voided"
_SAMPLE_CHARACTERS = 1 << 16
_MAX_DOCUMENT_CHARACTERS = 1 << 29
_skip_whitespace = re.compile(r"[\s\ufeff]*").match


def open_statements(path: FilePath, encoding: str) -> StatementReader | None:
    """Return a reader for the JSON file at `path`, or None if it does not hold statements."""
    with open_text_file(path, encoding) as file:
        sample = file.read(_SAMPLE_CHARACTERS)
    if not all(re.search(rf'"{key}"\s*:\s*\{{', sample) for key in ("actor", "verb")):
        return None
    with suppress(InputError):  # a document on one line can exceed the limit on a line's length
        leading_records = islice(parse_json_objects(read_lines(path, encoding)), 3)
        if not sample.lstrip("\ufeff \t\r\n").startswith("[") and any(
            type(row) is dict and "actor" in row for _, row in leading_records
        ):
            return StatementReader(lambda: parse_json_objects(read_lines(path, encoding)))
    statements = _read_documents(path, encoding)
    return StatementReader(lambda: zip(count(1), statements))


def _read_documents(path: FilePath, encoding: str) -> list[Any]:
    """Return the statements of the consecutive JSON documents at `path`."""
    with open_text_file(path, encoding) as file:
        text = file.read(_MAX_DOCUMENT_CHARACTERS + 1)
    if len(text) > _MAX_DOCUMENT_CHARACTERS:
        raise make_read_error(path, "it is larger than 512 MB; save it as JSON Lines")
    statements: list[Any] = []
    has_more_pages = False
    position = 0
    decode = json.JSONDecoder().raw_decode
    while (whitespace := _skip_whitespace(text, position)) and whitespace.end() < len(text):
        try:
            document, position = decode(text, whitespace.end())
        except (ValueError, RecursionError) as error:
            raise make_read_error(path, f"it is not valid JSON ({error})") from None
        for item in document if type(document) is list else [document]:
            is_page = type(item) is dict and type(item.get("statements")) is list
            has_more_pages = is_page and bool(item.get("more"))
            statements += item["statements"] if is_page else [item]
    if has_more_pages:
        raise make_read_error(
            path,
            'its last StatementResult has a "more" link, so statements are missing; append the '
            "remaining pages",
        )
    return [item if type(item) is dict else "is not a JSON object" for item in statements]


class StatementReader:
    """One row per statement that `iter_statements` yields, without voided and voiding ones."""

    def __init__(self, iter_statements: Callable[[], Iterator[Record]]) -> None:
        self._iter_statements = iter_statements
        self._voided_ids: set[str] = set()
        mailboxes = set[str]()
        for _, statement in iter_statements():
            if _get_text(statement, "verb", "id") == _VOIDING_VERB:
                self._voided_ids.add(_get_text(statement, "object", "id").lower())
            mailboxes.update(_get_text(agent, "mbox") for agent in _list_agents(statement))
        self._voided_ids.discard("")
        self._mailboxes_by_hash = {
            sha1(spelling.encode(errors="replace"), usedforsecurity=False).hexdigest(): mailbox
            for mailbox in mailboxes
            for spelling in (mailbox, mailbox.lower())
        }

    def read_records(self) -> Iterator[Record]:
        yield 0, _HEADER
        for line_number, statement in self._iter_statements():
            if isinstance(statement, str):
                yield line_number, statement
                continue
            verb = _get_text(statement, "verb", "id")
            statement_id = _get_text(statement, "id").lower()
            if verb == _VOIDING_VERB or statement_id in self._voided_ids:
                continue
            stored = _get_text(statement, "stored")
            cells = [
                verb.removeprefix(_ADL_VERB_PREFIX),
                _get_text(statement, "object", "id"),
                _select_time(_get_text(statement, "timestamp"), stored),
                stored,
                statement_id,
            ]
            actors = list(map(self._identify_agent, _list_agents(statement)))
            if not verb:
                yield line_number, "has no verb id"
            elif not all(actors):
                yield line_number, "has an actor with no mbox, mbox_sha1sum, openid or account"
            else:
                yield from ((line_number, [actor, *cells]) for actor in dict.fromkeys(actors))

    def _identify_agent(self, agent: Any) -> str:
        """Return the inverse functional identifier of `agent` as text, or "" if it has none."""
        mailbox_hash = _get_text(agent, "mbox_sha1sum").lower()
        if mailbox := _get_text(agent, "mbox") or self._mailboxes_by_hash.get(mailbox_hash):
            return mailbox.lower().removeprefix("mailto:")
        if account_name := _get_text(agent, "account", "name"):
            return f"{account_name} ({_get_text(agent, 'account', 'homePage').rstrip('/')})"
        return mailbox_hash or _get_text(agent, "openid")


def _list_agents(statement: Any) -> list[Any]:
    """Return the actor of `statement`, or its members if it is a group."""
    actor = statement.get("actor") if type(statement) is dict else None
    if type(actor) is dict and actor.get("objectType") == "Group":
        return actor["member"] if type(actor.get("member")) is list else []
    return [actor]


def _get_text(json_value: Any, *keys: str) -> str:
    """Return the string or integer at the path `keys` in `json_value` as text, or else ""."""
    for key in keys:
        json_value = json_value.get(key) if type(json_value) is dict else None
    return str(json_value).strip() if type(json_value) in (str, int) else ""


def _select_time(timestamp: str, stored: str) -> str:
    """Return `timestamp`, or `stored` if it is absent or later: no event follows its own record."""
    with suppress(ValueError, TypeError):
        if datetime.fromisoformat(timestamp) > datetime.fromisoformat(stored):
            return stored
    return timestamp or stored
