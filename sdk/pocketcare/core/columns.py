"""Encode one column's answers: a number as itself, a category as its index, a blank as NaN.

An invalid answer is encoded as infinity.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cython
from cython import Py_ssize_t, bint, cast, declare, p_double, p_void, pointer, sizeof
from cython.cimports.cpython.memoryview import PyMemoryView_GET_BUFFER
from cython.cimports.libc.float import DBL_MAX
from cython.cimports.libc.math import INFINITY, NAN, fabs, isfinite, isnan
from cython.cimports.pocketcare.core.bounds import is_bound
from cython.cimports.pocketcare.core.memory import Arena
from cython.cimports.pocketcare.core.structs import BLOCK_ROWS

_MAX_CACHED_ANSWERS = declare(Py_ssize_t, 1024)
_IDENTITY_SLOTS = declare(Py_ssize_t, 509)
# Integers up to this many digits, and as many powers of ten, are exact in float64.
_MAX_EXACT_DIGITS = declare(Py_ssize_t, 15)
_INTEGER_SCALE = declare(cython.double, 2**52)


class ColumnEncoder:
    """Validate numbers against `valid_range`. A subclass parses all other answers.

    Each of `sentinels` means a blank. With `wraps`, a negative longitude has 360 added. A
    category's subclass may set `blank_value`, the encoding of None and NaN.
    """

    _low: float
    _high: float
    _is_category: bint
    _is_integer: bint
    _wraps: bint
    _arena: Arena
    _sentinels: p_double
    _sentinel_count: Py_ssize_t
    _cache: dict[Any, float]
    blank_value: float

    def __init__(
        self,
        valid_range: Sequence[float],
        sentinels: list[float],
        is_category: bint,
        is_integer: bint,
        wraps: bint,
    ) -> None:
        self._low = max(valid_range[0], -DBL_MAX)
        self._high = min(valid_range[1], DBL_MAX)
        self._is_category = is_category
        self._is_integer = is_integer
        self._wraps = wraps
        self._arena = Arena()
        self._sentinels = self._arena.copy_doubles(sentinels, len(sentinels))
        self._sentinel_count = len(sentinels)
        self._cache = {}
        self.blank_value = NAN

    def try_parse_answer(self, answer: object) -> float | None:
        """Return the number or category index that `answer` spells, NaN if blank, or else None."""
        raise NotImplementedError

    def check_range(self, number: float) -> tuple[float, bool]:
        """Return `number` after wrapping, and whether it is then in the valid range."""
        number = self._wrap_longitude(number)
        return number, self._low <= number <= self._high

    def encode_value(self, answer: object) -> float:
        return self.encode_object(answer, self._cache)

    def encode_values(self, answers: Any, target: Any) -> None:
        """Encode `answers` into the float64 array `target`.

        `answers` is a tuple, or a contiguous array of objects or, unless categorical, of float64.
        """
        if memoryview(target).format != "d" or memoryview(target).readonly:
            raise TypeError("target must be a writable array of float64")
        arena = Arena()
        count: Py_ssize_t = len(answers)
        values = cast(p_double, arena.borrow(target, 8 * count))
        if isinstance(answers, tuple):
            items = cast(pointer[p_void], arena.allocate(count, sizeof(p_void)))
            for index in range(count):
                items[index] = cast(p_void, cast(tuple, answers)[index])
            self._encode_objects(items, count, values)
        elif PyMemoryView_GET_BUFFER(memoryview(answers)).format[0] == ord("O"):
            items = cast(pointer[p_void], arena.borrow(answers, sizeof(p_void) * count))
            self._encode_objects(items, count, values)
        elif memoryview(answers).format == "d" and not self._is_category:
            numbers = cast(p_double, arena.borrow(answers, 8 * count))
            with cython.nogil:
                for block_index in range((count + BLOCK_ROWS - 1) // BLOCK_ROWS):
                    start = block_index * BLOCK_ROWS
                    self._encode_numbers(
                        numbers + start, min(BLOCK_ROWS, count - start), values + start
                    )
        else:
            raise TypeError(f"cannot encode an array of format {memoryview(answers).format!r}")

    def _encode_objects(self, items: pointer[p_void], count: Py_ssize_t, values: p_double) -> None:
        """Encode `items`, recognizing a repeated string by its address, since tables share them."""
        recent_texts: list[object] = [None] * _IDENTITY_SLOTS
        arena = Arena()
        recent_values = arena.allocate_doubles(_IDENTITY_SLOTS)
        batch_cache: dict[Any, float] = {}
        for index in range(count):
            slot = cast(cython.size_t, items[index]) // 16 % 509
            answer = cast(object, items[index])
            if type(answer) is not str:
                values[index] = self.encode_object(answer, batch_cache)
                continue
            if recent_texts[slot] is not answer:
                recent_values[slot] = self.encode_object(answer, batch_cache)
                recent_texts[slot] = answer
            values[index] = recent_values[slot]

    def encode_object(self, answer: object, batch_cache: dict[Any, float]) -> float:
        """Encode `answer`. `batch_cache` has the parsed answers that do not fit in `_cache`."""
        if answer is None:
            return self.blank_value
        if not self._is_category:
            if isinstance(answer, float):
                return self._encode_number(answer)
            if type(answer) is int and -1e15 < answer < 1e15:
                return self._encode_number(answer)
            if type(answer) is str and not isnan(number := _parse_plain_decimal(answer)):
                return self._encode_number(number)
        elif type(answer) is float and isnan(answer):
            return self.blank_value
        # True equals 1, but may be parsed differently.
        key = answer if type(answer) is str or type(answer) is int else (type(answer), answer)
        try:
            value = self._cache.get(key)
        except TypeError:
            return self._parse_and_encode(answer)
        if value is None and (value := batch_cache.get(key)) is None:
            value = self._parse_and_encode(answer)
            # Only category labels and blanks are retained between calls.
            is_reusable = isnan(value) or (self._is_category and isfinite(value))
            if is_reusable and len(self._cache) < _MAX_CACHED_ANSWERS:
                self._cache[key] = value
            elif batch_cache is not self._cache:
                batch_cache[key] = value
        return value

    def _parse_and_encode(self, answer: object) -> float:
        value = self.try_parse_answer(answer)
        if value is None:
            return INFINITY
        if is_bound(value):
            # The limit of a bound is no sentinel, and its substitute need not be an integer.
            return value if self._low <= value <= self._high else INFINITY
        return value if self._is_category else self._encode_number(value)

    def _encode_number(self, number: float) -> float:
        self._encode_numbers(cython.address(number), 1, cython.address(number))
        return number

    def _encode_numbers(self, numbers: p_double, count: Py_ssize_t, values: p_double) -> None:
        """Encode `count` `numbers` into `values`, with one vectorizable loop per rule."""
        for position in range(self._sentinel_count):
            sentinel = self._sentinels[position]
            for index in range(count):
                values[index] = NAN if numbers[index] == sentinel else numbers[index]
            numbers = values
        if self._wraps:
            for index in range(count):
                values[index] = self._wrap_longitude(numbers[index])
            numbers = values
        low = self._low
        high = self._high
        for index in range(count):
            number = numbers[index]
            values[index] = INFINITY if (number < low) | (number > high) else number
        if self._is_integer:
            scale = _INTEGER_SCALE
            for index in range(count):
                # Adding `scale` rounds a smaller number to an integer.
                size = fabs(values[index])
                is_fraction: bint = (size < scale) & (size + scale - scale != size)
                values[index] = INFINITY if is_fraction else values[index]

    def _wrap_longitude(self, number: float) -> float:
        return number + 360 if self._wraps and -180 <= number < 0 else number


def _parse_plain_decimal(text: str) -> float:
    """Return `float(text)` if `text` is like "-12.5", or NaN if it needs the full parser."""
    length = len(text)
    if not 0 < length <= _MAX_EXACT_DIGITS:
        return NAN
    is_negative = text[0] == "-"
    mantissa = 0.0
    scale = 0.0
    digit_count = 0
    for index in range(is_negative, length):
        character: cython.Py_UCS4 = text[index]
        if "0" <= character <= "9":
            mantissa = 10 * mantissa + (cast(cython.int, character) - ord("0"))
            scale *= 10
            digit_count += 1
        elif character == "." and not scale:
            scale = 1
        else:
            return NAN
    if not digit_count:
        return NAN
    return (-mantissa if is_negative else mantissa) / (scale or 1.0)
