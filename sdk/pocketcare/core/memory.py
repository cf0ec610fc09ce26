"""Own C memory, and exchange validated buffers with Python."""

from __future__ import annotations

from typing import Any

import cython
from cython import (
    Py_ssize_t,
    cast,
    declare,
    p_char,
    p_double,
    p_float,
    p_int,
    p_longlong,
    p_schar,
    p_short,
    p_uchar,
    p_void,
    pointer,
    sizeof,
)
from cython.cimports.cpython.memoryview import PyMemoryView_GET_BUFFER
from cython.cimports.libc.limits import INT_MAX, INT_MIN
from cython.cimports.libc.math import INFINITY, isfinite
from cython.cimports.libc.stdlib import calloc, free, realloc
from cython.cimports.libc.string import memcpy
from cython.cimports.pocketcare.core.structs import Matrix


class Arena:
    """Zeroed allocations and borrowed buffers that stay valid until the arena is collected."""

    _blocks: pointer[p_void]
    _block_count: Py_ssize_t
    _views: list[memoryview]

    def __cinit__(self) -> None:
        self._views = []

    def __dealloc__(self) -> None:
        for index in range(self._block_count):
            free(self._blocks[index])
        free(self._blocks)

    def allocate(self, count: Py_ssize_t, item_size: Py_ssize_t) -> p_void:
        """Allocate `count` items of `item_size` bytes, aligned for AVX2 if they exceed 1 KB."""
        blocks = cast(
            pointer[p_void], realloc(self._blocks, (self._block_count + 1) * sizeof(p_void))
        )
        if not blocks:
            raise MemoryError
        self._blocks = blocks
        block: p_void = calloc(max(count, 1), item_size) if count >= 0 else cython.NULL
        padding: cython.size_t = 0
        # Padding is added only if needed, so that AddressSanitizer sees exact sizes.
        if block != cython.NULL and count * item_size > 1024 and cast(cython.size_t, block) % 32:
            free(block)
            block = calloc(count + 32, item_size)
            padding = -cast(cython.size_t, block) % 32
        if not block:
            raise MemoryError
        blocks[self._block_count] = block
        self._block_count += 1
        return cast(p_char, block) + padding

    def allocate_doubles(self, count: Py_ssize_t) -> p_double:
        return cast(p_double, self.allocate(count, sizeof(cython.double)))

    def allocate_floats(self, count: Py_ssize_t) -> p_float:
        return cast(p_float, self.allocate(count, sizeof(cython.float)))

    def allocate_ints(self, count: Py_ssize_t) -> p_int:
        return cast(p_int, self.allocate(count, sizeof(cython.int)))

    def borrow(self, buffer: Any, byte_count: Py_ssize_t) -> p_void:
        """Return the address of `buffer`, which must be `byte_count` contiguous bytes."""
        view = memoryview(buffer)
        if not view.contiguous or view.nbytes != byte_count:
            raise ValueError(f"expected {byte_count} contiguous bytes, got {view.nbytes}")
        self._views.append(view)
        return PyMemoryView_GET_BUFFER(view).buf if byte_count else self.allocate(0, 1)

    def borrow_matrix(self, x: Any, column_count: Py_ssize_t) -> Matrix:
        """Return `x` as float64, copied only if necessary. It needs at least `column_count` columns."""
        import numpy as np

        x = np.asarray(x, float)
        if x.ndim != 2 or x.shape[1] < column_count:
            raise ValueError(f"expected the shape [rows, {column_count}], got {x.shape}")
        if not x.flags.aligned or x.strides[0] % 8 or x.strides[1] % 8:
            x = x.copy()
        view = memoryview(x)
        self._views.append(view)
        buffer = PyMemoryView_GET_BUFFER(view)
        matrix = declare(Matrix)
        matrix.data = cast(p_double, buffer.buf)
        matrix.row_count = buffer.shape[0]
        matrix.column_count = column_count
        matrix.row_stride = buffer.strides[0] // 8
        matrix.column_stride = buffer.strides[1] // 8
        return matrix

    def copy_doubles(self, values: Any, count: Py_ssize_t) -> p_double:
        target = self.allocate_doubles(count)
        read_numbers(values, count, target)
        return target

    def copy_ints(self, values: Any, count: Py_ssize_t) -> p_int:
        scratch = Arena()
        numbers = scratch.copy_doubles(values, count)
        target = self.allocate_ints(count)
        for index in range(count):
            if not INT_MIN <= numbers[index] <= INT_MAX:
                raise ValueError(f"expected a 32-bit integer, got {numbers[index]}")
            target[index] = cast(cython.int, numbers[index])
        return target

    def copy_indexes(self, values: Any, count: Py_ssize_t, stop: Py_ssize_t) -> p_int:
        """Copy `count` integers from `values`, each of which must be in `range(stop)`."""
        indexes = self.copy_ints(values, count)
        for position in range(count):
            if not 0 <= indexes[position] < stop:
                raise ValueError(f"expected an index below {stop}, got {indexes[position]}")
        return indexes


def read_numbers(values: Any, count: Py_ssize_t, target: p_double) -> None:
    """Convert `values`, a list, tuple or flat numeric buffer of `count` items, into `target`."""
    if isinstance(values, (list, tuple)):
        items = tuple(values)
        if len(items) != count:
            raise ValueError(f"expected {count} numbers, got {len(items)}")
        for index in range(count):
            target[index] = items[index]
        return
    view = memoryview(values)
    buffer = PyMemoryView_GET_BUFFER(view)
    if buffer.ndim != 1 or buffer.shape[0] != count or not view.contiguous:
        raise ValueError(f"expected {count} contiguous numbers, got the shape {view.shape}")
    data = buffer.buf
    if view.format == "d":
        for index in range(count):
            target[index] = cast(p_double, data)[index]
    elif view.format == "f":
        for index in range(count):
            target[index] = cast(p_float, data)[index]
    elif view.format == "b":
        for index in range(count):
            target[index] = cast(p_schar, data)[index]
    elif view.format in ("B", "?"):
        for index in range(count):
            target[index] = cast(p_uchar, data)[index]
    elif view.format == "h":
        for index in range(count):
            target[index] = cast(p_short, data)[index]
    elif view.format in ("i", "l") and buffer.itemsize == 4:
        for index in range(count):
            target[index] = cast(p_int, data)[index]
    elif view.format in ("l", "q"):
        for index in range(count):
            target[index] = cast(p_longlong, data)[index]
    else:
        read_numbers(values.tolist(), count, target)


def create_array(shape: Any, dtype: Any) -> Any:
    """Return an uninitialized numpy array. Only batch methods call this, so it imports numpy."""
    import numpy as np

    return np.empty(shape, dtype)


def list_doubles(values: p_double, count: Py_ssize_t) -> list[float]:
    return [values[index] for index in range(count)]


def load_block(
    matrix: pointer[Matrix], first_row: Py_ssize_t, row_count: Py_ssize_t, block: p_double
) -> None:
    """Copy `row_count` rows of `matrix`, from `first_row`, into `block`."""
    row_stride = matrix.row_stride
    for column in range(matrix.column_count):
        source = matrix.data + first_row * row_stride + column * matrix.column_stride
        target = block + column * row_count
        if row_stride == 1:
            memcpy(target, source, 8 * row_count)
            continue
        for row in range(row_count):
            target[row] = source[row * row_stride]


def summarize_numbers(values: Any) -> tuple[float, float, bool]:
    """Return the minimum and maximum of `values`, ignoring NaN, and whether all are finite."""
    arena = Arena()
    count: Py_ssize_t = len(values)
    numbers = arena.copy_doubles(values, count)
    minimum: float = INFINITY
    maximum: float = -INFINITY
    is_finite: cython.bint = True
    for index in range(count):
        minimum = numbers[index] if numbers[index] < minimum else minimum
        maximum = numbers[index] if numbers[index] > maximum else maximum
        is_finite = is_finite and isfinite(numbers[index]) != 0
    return minimum, maximum, is_finite
