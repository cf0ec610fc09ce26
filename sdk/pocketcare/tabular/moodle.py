"""Read Moodle's log report as the events of its users, told apart by their ids."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ..inputs.parsing import normalize_text
from .cells import normalize_header
from .csv_parser import Record
from .options import FileMetadata

# The report's columns. A site's report has the course before them.
_ENGLISH_HEADER = (
    *("time", "userfullname", "affecteduser", "eventcontext", "component"),
    *("eventname", "description", "origin", "ipaddress"),
)
SIGNATURE = frozenset({"time", "userfullname", "eventname"})
_SCRIPT_ORIGINS = ("cli", "restore")
_NOBODY = ("", "-")
# Descriptions are in English in every language.
_find_user_ids = re.compile(r"(?i)\buser with (?:the )?id ['\"]?([1-9]\d*)").findall


class Layout(NamedTuple):
    """The indexes of the report's columns."""

    time: int
    user: int
    affected_user: int | None
    event: int
    description: int | None
    origin: int | None


def find_layout(header: list[str], leading_records: Iterable[Record]) -> Layout | None:
    """Return the layout of a log report, or None if `header` is that of another table.

    A translated report is recognized by the origins and descriptions in `leading_records`.
    """
    names = list(map(normalize_header, header))
    if not set(names) >= SIGNATURE:
        offset = len(names) - len(_ENGLISH_HEADER)
        if offset not in (0, 1) or not any(
            type(cells) is list and cells[-2] in ("web", "ws") and _find_user_ids(cells[-3])
            for _, cells in leading_records
        ):
            return None
        names[offset:] = _ENGLISH_HEADER
    indexes = {name: index for index, name in enumerate(names)}
    return Layout(
        indexes["time"],
        indexes["userfullname"],
        indexes.get("affecteduser"),
        indexes["eventname"],
        indexes.get("description"),
        indexes.get("origin"),
    )


class MoodleLog:
    """The rows of `iter_records` that a user caused, with a distinct name for each user."""

    def __init__(
        self, header: list[str], iter_records: Callable[[], Iterator[Record]], layout: Layout
    ) -> None:
        self._header = header
        self._iter_records = iter_records
        self._layout = layout
        indexes = {"learner": layout.user, "time": layout.time, "kind": layout.event}
        self.metadata = FileMetadata(
            log_columns={key: header[index].strip() for key, index in indexes.items()}
        )
        names: dict[str, str] = {}
        pair_counts = Counter[tuple[str, str]]()
        for _, cells in iter_records():
            if type(cells) is list:
                names.setdefault(key := normalize_text(cells[layout.user]), cells[layout.user])
                if key not in _NOBODY and (user_id := self._find_actor_id(cells)):
                    pair_counts[key, user_id] += 1
        self._impersonations = {key for key in names if _is_impersonation(key, names)}
        keys_by_id: dict[str, str] = {}
        self._ids_by_name: dict[str, set[str]] = {}
        commonest_ids: dict[str, str] = {}
        for (key, user_id), _ in pair_counts.most_common():
            commonest_ids.setdefault(key, user_id)
            if key not in self._impersonations and keys_by_id.setdefault(user_id, key) == key:
                self._ids_by_name.setdefault(key, set()).add(user_id)
        self._names_by_id = {
            user_id: names[key].strip()
            + (f" ({user_id})" if len(self._ids_by_name[key]) > 1 else "")
            for user_id, key in keys_by_id.items()
        }
        # A user who was renamed between two exports has two names.
        for key, user_id in commonest_ids.items():
            self._ids_by_name.setdefault(key, {user_id})

    def _find_mentioned_ids(self, cells: list[str]) -> set[str]:
        index = self._layout.description
        return set(() if index is None else _find_user_ids(cells[index]))

    def _find_actor_id(self, cells: list[str]) -> str | None:
        """Return the id of the user who caused the event `cells`, unless it involves another."""
        layout = self._layout
        affected_user = "" if layout.affected_user is None else cells[layout.affected_user]
        user_ids = self._find_mentioned_ids(cells)
        is_alone = affected_user.strip() in (*_NOBODY, cells[layout.user].strip())
        return user_ids.pop() if is_alone and len(user_ids) == 1 else None

    def read_records(self) -> Iterator[Record]:
        """Yield the header and the rows. A row's user is blank if it could be either of two."""
        layout = self._layout
        yield 0, self._header
        for line_number, cells in self._iter_records():
            if type(cells) is list:
                key = normalize_text(cells[layout.user])
                origin = "" if layout.origin is None else cells[layout.origin].strip().lower()
                if key == "-" or key in self._impersonations or origin in _SCRIPT_ORIGINS:
                    continue
                if user_ids := self._ids_by_name.get(key):
                    if len(user_ids) > 1:
                        user_ids = user_ids & self._find_mentioned_ids(cells)
                    cells[layout.user] = (
                        self._names_by_id[min(user_ids)] if len(user_ids) == 1 else ""
                    )
            yield line_number, cells


def _is_impersonation(name: str, known_names: dict[str, str]) -> bool:
    """Return whether the normalized `name` is one user logged in as another, as "A B as C D".

    In another language, it is two of `known_names` with one word between them.
    """
    words = name.split()
    return any(
        (words[index] == "as" and 2 <= index < len(words) - 2)
        or (" ".join(words[:index]) in known_names and " ".join(words[index + 1 :]) in known_names)
        for index in range(1, min(len(words) - 1, 20))
    )
