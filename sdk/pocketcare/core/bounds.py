"""Encode a censored value, such as "<50", as one finite float64.

The float is the bound's substitute, which models read as any other number: the limit, moved 0.01%
to the inside if the comparison is strict. Its low 24 bits, which float32 lacks, hold `TAG` and the
`BoundKind`. A limit has 7 significant digits, and a float is a bound only if it is the exact
encoding of one. So no number of up to 8 digits is a bound, nor any but one in 10^8 others.

`UNLIMITED` is a formula's result that has a substitute but no useful limit.
"""

from __future__ import annotations

from typing import Any

import cython
from cython import Py_ssize_t, address, bint, cast, declare, p_double, ulonglong
from cython.cimports.libc.math import ceil, fabs, floor, isfinite, log10, pow, rint
from cython.cimports.libc.string import memcpy
from cython.cimports.pocketcare.core.bounds import KIND_MASK, TAG, TAG_MASK, BoundKind
from cython.cimports.pocketcare.core.memory import Arena

# By `BoundKind`.
_OPERATORS = ("", "<", "<=", ">", ">=", "~")
_STRICT_SHIFT = declare(cython.double, 1e-4)
_MIN_LIMIT = declare(cython.double, 1e-15)
_ZERO_SHIFT = declare(cython.double, 1e-30)


def encode_bound(operator: str, limit: float) -> float:
    """Encode the values that satisfy `operator` and `limit`, which is rounded outward."""
    kind = cast(BoundKind, cast(cython.int, _OPERATORS.index(operator, 1)))
    return encode_kind(kind, round_limit(limit, 1 if kind <= BoundKind.AT_MOST else -1))


def decode_bound(value: float) -> tuple[str, float]:
    """Return the operator and the limit that `value` encodes, or "" and `value` itself."""
    kind = get_kind(value)
    return _OPERATORS[kind], value if kind == BoundKind.EXACT else read_limit(value, kind)


def replace_bounds_with_limits(values: Any) -> None:
    """Replace each bound in the writable, contiguous float64 array `values` with its limit."""
    if memoryview(values).format != "d" or memoryview(values).readonly:
        raise TypeError("values must be a writable array of float64")
    arena = Arena()
    count: Py_ssize_t = len(values)
    numbers = cast(p_double, arena.borrow(values, 8 * count))
    for index in range(count):
        kind = get_kind(numbers[index])
        if kind != BoundKind.EXACT:
            numbers[index] = read_limit(numbers[index], kind)


def has_tag(values: p_double, count: Py_ssize_t) -> bint:
    """Return whether any of `count` `values` may be a bound. This is the fast, vectorized test."""
    match_count: cython.int = 0
    for index in range(count):
        match_count += cast(cython.uint, _to_bits(values[index])) & (TAG_MASK - KIND_MASK) == TAG
    return match_count != 0


def is_bound(value: float) -> bint:
    return get_kind(value) != BoundKind.EXACT


def get_kind(value: float) -> BoundKind:
    kind = cast(BoundKind, _to_bits(value) & KIND_MASK)
    if not (has_tag(address(value), 1) and isfinite(value)) or kind > BoundKind.UNLIMITED:
        return BoundKind.EXACT
    return kind if encode_kind(kind, read_limit(value, kind)) == value else BoundKind.EXACT


def encode_kind(kind: BoundKind, limit: float) -> float:
    """Return the encoding of `limit`, which `round_limit` has rounded. It satisfies the bound."""
    is_upper: bint = kind <= BoundKind.AT_MOST
    substitute = get_substitute(limit, kind)
    if limit == 0:
        substitute = -_ZERO_SHIFT if is_upper else _ZERO_SHIFT
    bits: ulonglong = (_to_bits(substitute) | TAG_MASK) - TAG_MASK + TAG + kind
    if (_from_bits(bits) > limit) == is_upper:
        bits = bits - TAG_MASK - 1 if is_upper == (limit > 0) else bits + TAG_MASK + 1
    return _from_bits(bits)


def read_limit(value: float, kind: BoundKind) -> float:
    return round_limit(value / _get_shift(value > 0, kind), 0)


def get_substitute(limit: float, kind: BoundKind) -> float:
    """Return the number that stands for the bound, without the tag."""
    if limit == 0 and kind in (BoundKind.BELOW, BoundKind.ABOVE):
        return -_ZERO_SHIFT if kind == BoundKind.BELOW else _ZERO_SHIFT
    return limit * _get_shift(limit > 0, kind)


def floor_bound(value: float) -> float:
    """Return the bound on the floor of a number that satisfies the bound `value`."""
    kind = get_kind(value)
    limit = read_limit(value, kind)
    if kind == BoundKind.BELOW:
        return encode_kind(BoundKind.AT_MOST, round_limit(ceil(limit) - 1, 1))
    return encode_kind(BoundKind.AT_LEAST if kind == BoundKind.ABOVE else kind, floor(limit))


def round_limit(number: float, direction: cython.int) -> float:
    """Round `number` to 7 significant digits: up if `direction` is 1, down if -1, else nearest."""
    if fabs(number) < _MIN_LIMIT:
        return 0.0 if number * direction <= 0 else 10 * _MIN_LIMIT * direction
    exponent = 6 - floor(log10(fabs(number)))
    scale = pow(10.0, fabs(exponent))
    digits = number * scale if exponent >= 0 else number / scale
    # The tolerance absorbs floating-point error.
    digits = (
        ceil(digits - 1e-7)
        if direction > 0
        else floor(digits + 1e-7)
        if direction
        else rint(digits)
    )
    return digits / scale if exponent >= 0 else digits * scale


def _get_shift(is_positive: bint, kind: BoundKind) -> float:
    """Return the ratio of a substitute to its limit."""
    if kind not in (BoundKind.BELOW, BoundKind.ABOVE):
        return 1.0
    return 1 + _STRICT_SHIFT if is_positive == (kind == BoundKind.ABOVE) else 1 - _STRICT_SHIFT


def _to_bits(value: float) -> ulonglong:
    bits: ulonglong = 0
    memcpy(address(bits), address(value), 8)
    return bits


def _from_bits(bits: ulonglong) -> float:
    value = 0.0
    memcpy(address(value), address(bits), 8)
    return value
