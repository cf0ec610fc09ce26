"""Read JSON Lines files as rows of text."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from typing import Any

from ..inputs.parsing import normalize_text
from .cells import UNUSABLE_CELL, check_column_count, format_cells
from .csv_parser import Record
from .text import FilePath, make_read_error

_CACHED_KEY_SETS = 1024
_NESTED_OBJECT = f"{UNUSABLE_CELL}it is a nested object; give its id a key of its own"


class _DuplicateKeyError(Exception):
    """An object has two different values for one key; `json` would silently keep the last."""


def _build_json_object(key_value_pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    row = dict(key_value_pairs)
    for key, value in key_value_pairs if len(row) < len(key_value_pairs) else ():
        if value != row[key]:
            raise _DuplicateKeyError(f"has two values for {key[:60]!r}")
    return row


def parse_json_objects(lines: Iterator[str]) -> Iterator[Record]:
    decode = json.JSONDecoder(object_pairs_hook=_build_json_object).decode
    for line_number, line in enumerate(lines, 1):
        try:
            if line.strip():
                row = decode(line)
                yield line_number, row if type(row) is dict else "is not a JSON object"
        except (ValueError, RecursionError):
            yield line_number, "is not a JSON object"
        except _DuplicateKeyError as error:
            yield line_number, str(error)


class JsonLinesReader:
    """A reader whose header is the union of all objects' keys. `requested_names` are normalized.

    An omitted requested key is blank. The object is rejected if it also has a key that never
    co-occurs with the omitted one, since that key may be an alias. If `is_log`, a nested object is
    unusable, since two serializations of one would count as two learners or kinds.
    """

    def __init__(
        self,
        path: FilePath,
        read_lines: Callable[[], Iterator[str]],
        requested_names: Collection[str],
        is_log: bool,
    ) -> None:
        self._is_log = is_log
        self._path = path
        self._read_lines = read_lines
        self._requested_names = requested_names
        self._keys: dict[str, None] = {}
        self._co_occurring_keys: dict[str, set[str]] = {}
        self._check_keys = lru_cache(_CACHED_KEY_SETS)(self._mark_renamed_keys)
        add_keys = lru_cache(_CACHED_KEY_SETS)(self._add_keys)
        for _, row in parse_json_objects(read_lines()):
            if type(row) is dict:
                add_keys(tuple(row))
        if not self._keys:
            raise make_read_error(path, "JSON Lines has an object on each line, and it has none")

    def read_records(self) -> Iterator[Record]:
        yield 0, list(self._keys)
        for line_number, row in parse_json_objects(self._read_lines()):
            if type(row) is not dict:
                yield line_number, row
            elif row:
                if len(row) < len(self._keys):
                    row |= self._check_keys(tuple(row))
                if self._is_log and dict in map(type, row.values()):
                    row |= {key: _NESTED_OBJECT for key, cell in row.items() if type(cell) is dict}
                yield line_number, format_cells(map(row.get, self._keys))

    def _add_keys(self, keys: tuple[str, ...]) -> None:
        self._keys.update(dict.fromkeys(keys))
        check_column_count(self._path, len(self._keys))
        names = set(map(normalize_text, keys))
        for name in names.intersection(self._requested_names):
            self._co_occurring_keys.setdefault(name, set()).update(names)

    def _mark_renamed_keys(self, keys: tuple[str, ...]) -> dict[str, str]:
        """Return an UNUSABLE_CELL value for each omitted key that one of `keys` may alias."""
        names = set(map(normalize_text, keys))
        unknown_names = names.difference(self._requested_names)
        return {
            key: f"{UNUSABLE_CELL}the unknown key {min(aliases)[:60]!r} may stand for it; if it is "
            "blank, give it as null"
            for key in self._keys
            if normalize_text(key) not in names
            and (
                aliases := unknown_names
                - self._co_occurring_keys.get(normalize_text(key), unknown_names)
            )
        }
