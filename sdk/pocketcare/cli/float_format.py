"""Vectorized float formatting. Calling `repr` per value is slower than parsing and scoring."""

from __future__ import annotations

import numpy as np

_DECIMALS = 15
_GROUP_DIGITS = 4


def _build_digit_table() -> np.ndarray:
    """Return a lookup table of the ASCII bytes of each four-digit group, packed as uint32.

    The second half of the table repeats the first, with trailing zeros replaced by NUL bytes.
    """
    digits = np.arange(10**_GROUP_DIGITS)[:, None] // 10 ** np.arange(_GROUP_DIGITS)[::-1] % 10
    is_significant = np.maximum.accumulate(digits[:, ::-1], 1)[:, ::-1] > 0
    characters = (digits + ord("0")).astype(np.uint8)
    return np.concatenate([characters, characters * is_significant]).view(np.uint32).ravel()


_DIGIT_TABLE = _build_digit_table()


def format_decimals(float_values: np.ndarray) -> list[str]:
    """Format `float_values` to `_DECIMALS` decimal places without trailing zeros.

    Nonzero values whose magnitude is outside [1e-4, 9) fall back to `repr`.
    """
    magnitudes = abs(float_values.astype(float))
    is_supported = (magnitudes >= 1e-4) & (magnitudes < 9) | (magnitudes == 0)
    remaining_digits = np.rint(np.where(is_supported, magnitudes, 0) * 10**_DECIMALS).astype(
        np.int64
    )
    groups = np.empty((len(float_values), 4), np.uint32)
    is_trailing = np.ones(len(float_values), bool)
    for group_index in (3, 2, 1, 0):
        remaining_digits, group = np.divmod(remaining_digits, 10**_GROUP_DIGITS)
        groups[:, group_index] = _DIGIT_TABLE.take(group + is_trailing * 10**_GROUP_DIGITS)
        is_trailing &= group == 0
    digits = groups.view(np.uint8)
    # Layout: sign, digit, decimal point, decimals and newline. NUL bytes are removed afterwards.
    characters = np.empty((len(float_values), _DECIMALS + 4), np.uint8)
    characters[:, 0] = (float_values < 0) * ord("-")
    characters[:, 2] = ord(".")
    characters[:, -1] = ord("\n")
    characters[:, 1] = digits[:, 0] | ord("0")
    characters[:, 3:-1] = digits[:, 1:]
    characters[:, 3] |= ord("0")
    texts = characters.tobytes().translate(None, b"\0").decode().split("\n")[:-1]
    for index in np.flatnonzero(~is_supported).tolist():
        texts[index] = repr(float_values.item(index))
    return texts
