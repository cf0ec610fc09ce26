"""Exchange the event kernels' arrays with Python, as `array.array` or any equivalent buffer."""

from __future__ import annotations

from array import array
from typing import Any

from cython import Py_ssize_t, cast, p_longlong, p_void, size_t
from cython.cimports.cpython.memoryview import PyMemoryView_GET_BUFFER
from cython.cimports.pocketcare.core.event_constants import INDEX_BITS, INDEX_MASK
from cython.cimports.pocketcare.core.memory import Arena

_ZERO_ARRAYS = {typecode: array(typecode, [0]) for typecode in "qdf"}


def create_typed_array(typecode: str, count: Py_ssize_t) -> Any:
    """Return an `array.array` of `count` zeros. `typecode` is "q", "d" or "f"."""
    return _ZERO_ARRAYS[typecode] * count


def borrow_items(arena: Arena, buffer: Any, typecode: str, count: Py_ssize_t) -> p_void:
    """Return the address of `buffer`, which must be `count` aligned items of `typecode` in C order."""
    view = memoryview(buffer)
    layout = PyMemoryView_GET_BUFFER(view)
    item_size: Py_ssize_t = 4 if typecode == "f" else 8
    # On 64-bit systems, numpy exports int64 as "l".
    actual_typecode = "q" if view.format == "l" and layout.itemsize == 8 else view.format
    if actual_typecode != typecode or not view.c_contiguous or layout.len // item_size != count:
        raise ValueError(
            f"expected {count} contiguous items of format {typecode!r}, "
            f"got the shape {view.shape} of format {view.format!r}"
        )
    if not count:
        return arena.allocate(0, 1)
    if cast(size_t, layout.buf) % item_size:
        raise ValueError(f"expected a buffer that is aligned to {item_size} bytes")
    arena._views.append(view)
    return layout.buf


def borrow_seconds(arena: Arena, seconds: Any, count: Py_ssize_t) -> p_longlong:
    """Return the address of the `count` int64 times in `seconds`, which must fit in sort keys."""
    if count > INDEX_MASK:
        raise ValueError(f"expected fewer than 2**31 events, got {count}")
    values = cast(p_longlong, borrow_items(arena, seconds, "q", count))
    for index in range(count):
        if values[index] < 0 or values[index] >> (64 - INDEX_BITS):
            raise ValueError(f"expected a time from 0 to 2**33 seconds, got {values[index]}")
    return values
