"""Interval arithmetic, for an expression that reads a bound such as "<50".

An interval is closed, and may have infinite ends. Its `point` is the result for the bounds'
substitutes, which the caller computes. A missing number has NaN ends. A truth value that a bound
leaves undecided is [0, 1], and one that a blank leaves unknown is [0.5, 0.5].
"""

from __future__ import annotations

from cython import bint
from cython.cimports.libc.math import (
    INFINITY,
    NAN,
    ceil,
    exp,
    fabs,
    floor,
    fmax,
    fmin,
    isfinite,
    isnan,
    log,
    pow,
    tanh,
)
from cython.cimports.pocketcare.core.bounds import (
    BoundKind,
    encode_kind,
    get_kind,
    get_substitute,
    read_limit,
    round_limit,
)
from cython.cimports.pocketcare.core.structs import Interval, Opcode


def decode_interval(value: float, is_nonnegative: bint, is_integer: bint) -> Interval:
    """Return the numbers that the encoded `value` can be, given its column's sign and type."""
    kind = get_kind(value)
    if kind == BoundKind.EXACT:
        return Interval(value, value, value)
    limit = read_limit(value, kind)
    point = get_substitute(limit, kind)
    # A strict limit is excluded by a margin that outlasts rounding errors.
    end = limit + 1e-8 * (point - limit)
    low = end if kind in (BoundKind.ABOVE, BoundKind.AT_LEAST) else -INFINITY
    high = end if kind in (BoundKind.BELOW, BoundKind.AT_MOST) else INFINITY
    if is_nonnegative and high >= 0:
        low = fmax(low, 0.0)
    if is_integer:
        low = ceil(low)
        high = floor(high)
    return Interval(low, high, fmin(fmax(point, low), high))


def encode_interval(interval: Interval) -> float:
    """Encode `interval` as a number, or else as a bound at the end that its point is next to."""
    point = interval.point
    if not isfinite(point) or isnan(interval.low) or isnan(interval.high):
        return NAN
    if interval.low == interval.high:
        return interval.low
    is_upper: bint = interval.high - point < point - interval.low
    end = interval.high if is_upper else interval.low
    limit = round_limit(end, 1 if is_upper else -1)
    kind = BoundKind.AT_MOST if is_upper else BoundKind.AT_LEAST
    if end != point and (end < limit if is_upper else end > limit):
        kind = BoundKind.BELOW if is_upper else BoundKind.ABOVE
    substitute = get_substitute(limit, kind)
    tolerance = 0.01 * fmin(fmax(fabs(end), 0.1), interval.high - interval.low)
    if isfinite(end) and fabs(substitute - point) <= tolerance:
        return encode_kind(kind, limit)
    return encode_kind(BoundKind.UNLIMITED, round_limit(point, 0))


def apply_unary_interval(opcode: Opcode, a: Interval) -> Interval:
    if opcode == Opcode.IS_BLANK:
        is_blank = 1.0 if isnan(a.low) else 0.0
        return Interval(is_blank, is_blank, NAN)
    if isnan(a.low):
        return a
    if opcode == Opcode.NEGATE:
        return Interval(-a.high, -a.low, NAN)
    if opcode == Opcode.ABSOLUTE:
        return Interval(fmax(fmax(a.low, -a.high), 0.0), fmax(-a.low, a.high), NAN)
    if opcode == Opcode.LOG:
        return Interval(log(fmax(a.low, 0.0)), log(a.high), NAN)
    if opcode == Opcode.EXP:
        return Interval(exp(a.low), exp(a.high), NAN)
    if opcode == Opcode.LOGISTIC:
        return Interval(0.5 + 0.5 * tanh(0.5 * a.low), 0.5 + 0.5 * tanh(0.5 * a.high), NAN)
    if opcode == Opcode.NOT:
        return Interval(1 - a.high, 1 - a.low, NAN)
    if opcode == Opcode.TO_NUMBER:
        return Interval(NAN, NAN, NAN) if a.low == 0.5 or a.high == 0.5 else a
    return Interval(-INFINITY, INFINITY, NAN)


def apply_binary_interval(opcode: Opcode, a: Interval, b: Interval) -> Interval:
    if opcode >= Opcode.LESS:
        return _compare(opcode, a, b)
    if isnan(a.low) or isnan(b.low):
        return Interval(NAN, NAN, NAN)
    if opcode == Opcode.ADD:
        return Interval(a.low + b.low, a.high + b.high, NAN)
    if opcode == Opcode.SUBTRACT:
        return Interval(a.low - b.high, a.high - b.low, NAN)
    if opcode == Opcode.MULTIPLY:
        return _enclose(
            _multiply(a.low, b.low),
            _multiply(a.low, b.high),
            _multiply(a.high, b.low),
            _multiply(a.high, b.high),
        )
    if opcode == Opcode.DIVIDE and not b.low < 0 < b.high:
        # A zero end takes the sign of the other end. `_enclose` skips 0 / 0 and inf / inf.
        first = 0.0 if b.low == 0 else b.low
        second = -fabs(b.high) if b.high == 0 else b.high
        return _enclose(a.low / first, a.low / second, a.high / first, a.high / second)
    if opcode == Opcode.POWER:
        return _raise_to_power(a, b)
    if opcode in (Opcode.MINIMUM, Opcode.AND):
        return Interval(fmin(a.low, b.low), fmin(a.high, b.high), NAN)
    if opcode in (Opcode.MAXIMUM, Opcode.OR):
        return Interval(fmax(a.low, b.low), fmax(a.high, b.high), NAN)
    return Interval(-INFINITY, INFINITY, NAN)


def select_interval(condition: Interval, a: Interval, b: Interval) -> Interval:
    """Return `a` if `condition` is true, `b` if it is false, and their hull if it is undecided."""
    if condition.low == 1:
        return a
    if condition.high == 0:
        return b
    if condition.low == 0.5 or condition.high == 0.5 or isnan(a.low) or isnan(b.low):
        return Interval(NAN, NAN, NAN)
    return _enclose(a.low, a.high, b.low, b.high)


def _compare(opcode: Opcode, a: Interval, b: Interval) -> Interval:
    if isnan(a.low) or isnan(b.low):
        return Interval(0.5, 0.5, NAN)
    if opcode == Opcode.LESS:
        return Interval(a.high < b.low, a.low < b.high, NAN)
    if opcode == Opcode.LESS_EQUAL:
        return Interval(a.high <= b.low, a.low <= b.high, NAN)
    if opcode == Opcode.GREATER:
        return Interval(a.low > b.high, a.high > b.low, NAN)
    if opcode == Opcode.GREATER_EQUAL:
        return Interval(a.low >= b.high, a.high >= b.low, NAN)
    return Interval(a.low == a.high == b.low == b.high, a.low <= b.high and b.low <= a.high, NAN)


def _raise_to_power(a: Interval, b: Interval) -> Interval:
    if a.low < 0 and (b.low != b.high or (b.low < 0 and a.high >= 0)):
        return Interval(-INFINITY, INFINITY, NAN)
    # A negative base has no fractional power, and an even power is smallest at zero.
    low = a.low if b.low == floor(b.low) else fmax(a.low, 0.0)
    if low < 0 < a.high:
        return _enclose(pow(low, b.low), pow(a.high, b.low), pow(0.0, b.low), NAN)
    return _enclose(pow(low, b.low), pow(low, b.high), pow(a.high, b.low), pow(a.high, b.high))


def _enclose(first: float, second: float, third: float, fourth: float) -> Interval:
    """Return the smallest interval that holds those of the four numbers that are not NaN."""
    return Interval(
        fmin(fmin(first, second), fmin(third, fourth)),
        fmax(fmax(first, second), fmax(third, fourth)),
        NAN,
    )


def _multiply(first: float, second: float) -> float:
    """Return the product of two ends, where zero times infinity is zero."""
    return 0.0 if first == 0 or second == 0 else first * second
