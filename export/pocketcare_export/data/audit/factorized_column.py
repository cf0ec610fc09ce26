"""Factorize a raw column, so that each distinct value is parsed only once."""

import re
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pocketcare.core import is_bound
from pocketcare.inputs import (
    MISSING_TOKENS,
    normalize_text,
    parse_number,
    to_normalized_text,
)

from .issues import ColumnRole
from .quantities import parse_quantities, propose_unit

_SAMPLE_SIZE = 200
_MIN_DISTINCT_NUMBERS = 10


def normalize_column_name(column_name: str) -> str:
    """Normalize `column_name` to space-separated words, without survey group prefixes.

    For example, `visit/PatientID` becomes "patient id".
    """
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column_name.rpartition("/")[2])
    return " ".join(re.findall(r"[^\W_]+", normalize_text(spaced_name)))


class FactorizedColumn:
    """A column stored as distinct values and one code per row.

    `codes` indexes `raw_values`, `numbers`, `texts` and `counts`. Each value is a number, text or
    blank. `numbers` is NaN for a non-number, and `texts` is empty for a non-text.

    A bound, or a quantity in `unit`, is a number too. Without `role`, `unit` is the one that the
    cells name, if any.
    """

    def __init__(self, column_name: str, raw_column: Any, role: ColumnRole | None = None) -> None:
        self.name = column_name
        self.raw_column = raw_column
        values = raw_column if hasattr(raw_column, "dtype") else np.array(raw_column, object)
        try:
            self.codes, distinct_values = pd.factorize(values, use_na_sentinel=False)
        except TypeError:  # an unhashable cell, such as a list
            self.codes, distinct_values = pd.factorize(np.array(list(map(str, values)), object))
        self.raw_values = np.asarray(distinct_values)
        if self.raw_values.dtype.kind not in "iufb":
            self.raw_values = np.asarray(distinct_values, object)
        elif self.raw_values.dtype == np.float32:  # convert through str, so that 26.3 stays 26.3
            self.raw_values = self.raw_values.astype(str).astype(float)
        self.counts = np.bincount(self.codes, minlength=len(distinct_values))
        self.numbers, self.texts = _parse_values(self.raw_values)
        self.unit = role.unit if role else ""
        self.is_bound = np.zeros(len(self.numbers), bool)
        if (self.texts != "").any() and (role is None or role.kind not in ("category", "date")):
            self._parse_quantities(role)
        self.is_number = ~np.isnan(self.numbers)
        self.is_text = self.texts != ""
        self.is_present = self.is_number | self.is_text
        self.distinct_count = int(self.is_present.sum())
        self.present_count = int(self.counts[self.is_present].sum())

    def _parse_quantities(self, role: ColumnRole | None) -> None:
        """Move the bounds and the quantities from `texts` to `numbers`.

        Unless `role` is numeric, they stay text where they may be categories, such as age bands.
        """
        indexes = np.flatnonzero(self.texts != "")
        plain_numbers = self.numbers[~np.isnan(self.numbers)]
        if role is None:
            self.unit = propose_unit(self.raw_values[indexes], plain_numbers)
        is_declared = role is not None and role.kind in ("number", "measure")
        if not (is_declared or self.unit or len(plain_numbers) >= _MIN_DISTINCT_NUMBERS):
            return
        values = parse_quantities(self.raw_values[indexes], self.unit)
        is_parsed = ~np.isnan(values)
        parsed_count = (
            self.counts[indexes[is_parsed]].sum() + self.counts[~np.isnan(self.numbers)].sum()
        )
        if not is_declared and parsed_count < self.counts[indexes[~is_parsed]].sum():
            self.unit = ""
            return
        self.numbers[indexes] = values
        self.texts[indexes[is_parsed]] = ""
        self.is_bound[indexes] = list(map(is_bound, values.tolist()))

    @cached_property
    def normalized_name(self) -> str:
        return normalize_column_name(self.name)

    def has_name_suffix(self, pattern: str) -> bool:
        """Return whether the last words of the normalized column name match `pattern`."""
        return bool(re.fullmatch(rf"(.* )?({pattern})", self.normalized_name))

    @cached_property
    def is_numeric(self) -> bool:
        """Return whether the column is numeric, tolerating typos and text sentinels.

        It may have up to 5 distinct text values if it has at least 10 distinct numbers, or else one
        text cell per 20 numeric cells.
        """
        number_counts = self.counts[self.is_number]
        text_counts = self.counts[self.is_text]
        has_few_texts = len(text_counts) <= 5 and len(number_counts) >= 10
        return len(number_counts) > 0 and (
            has_few_texts or text_counts.sum() <= number_counts.sum() / 20
        )

    @cached_property
    def is_integer(self) -> bool:
        return bool((self.numbers[self.is_number & ~self.is_bound] % 1 == 0).all())

    @cached_property
    def numeric_values(self) -> np.ndarray:
        return self.numbers[self.codes]

    @cached_property
    def row_hashes(self) -> np.ndarray:
        """Return a hash of each row's value that is comparable across tables.

        Use `splits.factorize_ids` for long ids.
        """
        hashes = pd.util.hash_array(np.nan_to_num(self.numbers, nan=np.inf) + 0.0)
        hashes[self.is_text] = pd.util.hash_array(self.texts[self.is_text], categorize=False)
        return hashes[self.codes]

    def match_rows(self, pattern: str) -> np.ndarray:
        """Return a mask of the rows whose normalized text fully matches `pattern`."""
        fullmatch = re.compile(pattern).fullmatch
        is_match = np.zeros(len(self.texts), bool)
        is_match[self.is_text] = [bool(fullmatch(text)) for text in self.texts[self.is_text]]
        return is_match[self.codes]

    def estimate_match_fraction(self, pattern: str) -> float:
        """Estimate, from a sample, the fraction of distinct raw values that match `pattern`."""
        present_values = self.raw_values[self.is_present]
        sample = present_values[:: max(1, len(present_values) // _SAMPLE_SIZE)].tolist()
        matches = [re.fullmatch(pattern, str(value).strip()) for value in sample]
        return sum(map(bool, matches)) / max(len(sample), 1)


def _parse_values(raw_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Parse `raw_values` into an array of numbers and one of normalized non-numeric text."""
    texts = np.full(len(raw_values), "", object)
    if raw_values.dtype != object:
        numbers = raw_values.astype(float)
        return np.where(np.isfinite(numbers), numbers, np.nan), texts
    normalized_texts = [
        "" if cell is pd.NaT else to_normalized_text(cell) for cell in raw_values.tolist()
    ]
    numbers = np.fromiter(map(_parse_number, normalized_texts), float, len(normalized_texts))
    texts[:] = ["" if text in MISSING_TOKENS else text for text in normalized_texts]
    texts[~np.isnan(numbers)] = ""
    return numbers, texts


def _parse_number(text: str) -> float:
    if not text or text[0].isalpha() or text[-1].isalpha():
        return np.nan
    try:
        return parse_number(text)
    except ValueError:
        return np.nan
