"""Rearrange events between rows and columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cython import Py_ssize_t, address, bint, cast, declare, pointer
from cython.cimports.cpython.dict import PyDict_GetItemWithError, PyDict_Next
from cython.cimports.cpython.object import Py_EQ, PyObject, PyObject_RichCompareBool


def split_columns(events: Any, valid_keys: tuple[str, ...]) -> dict[str, list[Any]] | None:
    """Return the columns of `events`, or None unless all are dicts with the same `valid_keys`."""
    items = tuple(events)
    if not items or type(items[0]) is not dict:
        return None
    keys = tuple(items[0])
    for key in keys:
        if type(key) is not str or key not in valid_keys:
            return None
    columns = tuple([[] for _ in keys])  # type: ignore[var-annotated]
    event_key = declare(pointer[PyObject])
    cell = declare(pointer[PyObject])
    for event in items:
        if type(event) is not dict or len(cast(dict, event)) != len(keys):
            return None
        position: Py_ssize_t = 0
        for index in range(len(keys)):
            # Events usually share their key objects and key order, which saves a hash lookup.
            has_item: bint = PyDict_Next(
                event, address(position), address(event_key), address(cell)
            )
            if not has_item or cast(object, event_key) is not keys[index]:
                cell = PyDict_GetItemWithError(event, keys[index])
                if not cell:
                    return None
            cast(list, columns[index]).append(cast(object, cell))
    return {keys[index]: columns[index] for index in range(len(keys))}


def encode_kinds(kinds: Sequence[Any], indexes_by_kind: dict[str, Any]) -> list[Any]:
    """Return the index of each of `kinds`, with 0 for None. Raise KeyError or TypeError if it has none."""
    return [0 if kind is None else indexes_by_kind[kind] for kind in kinds]


def is_first_cell_repeated(cells: Sequence[Any], start: Py_ssize_t) -> bool:
    """Return `cells[0] in cells[start:]`, or False if `cells` is empty."""
    items: list[Any] = cells if type(cells) is list else list(cells)
    if not items:
        return False
    first_cell = items[0]
    is_text: bint = type(first_cell) is str
    index: Py_ssize_t = max(start, 0)
    # A comparison can run Python code that resizes `items`.
    while index < len(items):
        cell = items[index]
        if is_text and type(cell) is str:
            if cast(str, cell) == cast(str, first_cell):
                return True
        elif PyObject_RichCompareBool(cell, first_cell, Py_EQ):
            return True
        index += 1
    return False


def distribute_rows(
    group_names: Sequence[Any],
    columns: Sequence[Sequence[Any]],
    get_targets: Callable[[str], tuple[list[Any], ...] | None],
) -> list[int]:
    """Append each row of `columns` to the lists of its group in `group_names`.

    `get_targets` is called once per `str(name)`, in row order, and returns one list per column. If
    it returns None, the rows of that name are skipped. Return the indexes of the skipped rows.
    """
    names = tuple(group_names)
    sources = tuple([tuple(column) for column in columns])
    row_count = len(names)
    for source in sources:
        if len(source) != row_count:
            raise ValueError(f"expected {row_count} cells in each column, got {len(source)}")
    targets_by_name: dict[Any, Any] = {}
    skipped_indexes = []
    for row in range(row_count):
        name = str(names[row])
        targets = targets_by_name.get(name)
        if targets is None:
            targets = targets_by_name[name] = _check_targets(get_targets(name), len(sources))
        if targets is False:
            skipped_indexes.append(row)
            continue
        for column in range(len(sources)):
            cast(list, cast(tuple, targets)[column]).append(cast(tuple, sources[column])[row])
    return skipped_indexes


def _check_targets(targets: Any, column_count: Py_ssize_t) -> Any:
    """Return `targets` as a tuple of `column_count` lists, or False if it is None."""
    if targets is None:
        return False
    items = tuple(targets)
    list_count: Py_ssize_t = 0
    for item in items:
        list_count += type(item) is list
    if not len(items) == list_count == column_count:
        raise ValueError(f"get_targets must return {column_count} lists, got {targets!r}")
    return items
