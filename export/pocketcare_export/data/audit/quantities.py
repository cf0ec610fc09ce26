"""Read the bounds and the numbers with units in a column, so that the audit sees them as numbers."""

import re
from collections import Counter
from contextlib import suppress

import numpy as np

from pocketcare.inputs import (
    convert_unit,
    is_known_unit,
    parse_quantity,
    split_operator,
    split_quantity,
)

WEEKS = "weeks"
_GESTATION_WEEKS = (12, 45)
_MIN_DISTINCT_QUANTITIES = 5
_SAMPLE_SIZE = 300
# Units that the plain numbers of a column may have, although no cell names them.
_COMMON_UNITS = ("°C", "°F", "kg", "g", "lb", "cm", "m", "g/dL", "g/L")


def parse_quantities(cells: np.ndarray, unit: str) -> np.ndarray:
    """Return the encoding of each of `cells` in `unit`, or NaN."""
    values = np.full(len(cells), np.nan)
    for index, text in enumerate(map(str, cells.tolist())):
        if not text[:1].isalpha():
            with suppress(ValueError):
                values[index] = parse_quantity(text, unit)
    return values


def propose_unit(text_cells: np.ndarray, numbers: np.ndarray) -> str:
    """Return the unit in which a column reads as numbers, or "" if its cells name none.

    `text_cells` and `numbers` are its distinct values. Any `numbers` must be of like size in that
    unit.
    """
    sample = text_cells[:: max(1, len(text_cells) // _SAMPLE_SIZE)].tolist()
    terms = [term for cell in sample if (term := _split_first_term(str(cell)))]
    if not terms or len(terms) + len(numbers) < _MIN_DISTINCT_QUANTITIES:
        return ""
    units = [unit for unit, _ in Counter(unit for _, unit in terms).most_common()]
    if units[0] == "wk":
        # A Gleason score and a parity are also written as 3+4.
        median = np.median([amount for amount, _ in terms])
        return WEEKS if _GESTATION_WEEKS[0] <= median <= _GESTATION_WEEKS[1] else ""
    is_other_unit = len(terms) >= _MIN_DISTINCT_QUANTITIES and re.fullmatch(
        r"%|bpm|\S*/\D\S*", units[0]
    )
    if not (is_known_unit(units[0]) or is_other_unit):
        return ""
    # Beside ages in years, "6 months" is of like size in either unit, and "6m" is no length.
    if len(numbers) and (units[0].lower() == "m" or convert_unit(1, units[0], "days")):
        return ""
    convertible_terms = [term for term in terms if convert_unit(*term, units[0]) is not None]
    if not len(numbers):
        return units[0]

    def measure_distance(unit: str) -> float:
        amounts = [convert_unit(*term, unit) for term in convertible_terms]
        if None in amounts:
            return np.inf
        medians = abs(np.median(np.array(amounts, float))), abs(np.median(numbers))
        return -min(medians) / (max(medians) or 1)

    return min([*units, *_COMMON_UNITS], key=measure_distance)


def _split_first_term(text: str) -> tuple[float, str] | None:
    """Return the first number in the quantity `text` and its unit, or None if it has no unit."""
    with suppress(ValueError):
        if not text[:1].isalpha() and (term := split_quantity(split_operator(text)[1])[0])[1]:
            return term
    return None
