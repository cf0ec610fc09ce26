"""Read a table's sampling weights and times of delayed entry."""

from typing import NamedTuple

import numpy as np

from pocketcare import Field
from pocketcare.inputs import FieldEncoder, encode_column

from ..errors import DataError
from ..findings import Findings
from ..spec.schema import Spec
from ..utils.statistics import compute_effective_size
from .dataset import MIN_PEOPLE
from .follow_up_dates import read_elapsed_times
from .sources import RawTable

COLLECTED_ENTRY_MESSAGE = (
    "devices record the time since an assessment, and not a time of entry. Add the column of entry "
    "times, and count both times from the model's origin"
)


class DesignValues(NamedTuple):
    """The sampling weight and entry time of each usable row, or None if the spec has no such column."""

    is_usable: np.ndarray
    sampling_weight: np.ndarray | None
    entry: np.ndarray | None

    def select_rows(self, row_mask: np.ndarray) -> DesignValues:
        weight, entry = (None if values is None else values[row_mask] for values in self[1:])
        return DesignValues(self.is_usable[row_mask], weight, entry)


def check_effective_size(spec: Spec, design: DesignValues) -> None:
    """Raise `DataError` if the weights in `design` give Kish's sample size below `MIN_PEOPLE`."""
    if (weights := design.sampling_weight) is None:
        return
    if (effective_size := compute_effective_size(weights)) < MIN_PEOPLE:
        raise DataError(
            f"{spec.weight} is so uneven that the table counts as {effective_size:.0f} people, and a model "
            f"needs {MIN_PEOPLE}. Check its largest values, or trim them"
        )


def read_design_values(
    spec: Spec, raw_table: RawTable, time: np.ndarray, has_outcome: np.ndarray, findings: Findings
) -> DesignValues:
    """Read `spec.weight` and `spec.outcome.entry` from `raw_table`.

    `time` is each row's exit time. A row is usable if it `has_outcome`, valid values and a weight
    above 0. An invalid value raises `DataError`, unless `spec.skip_bad_rows` is set.
    """
    is_usable = has_outcome.copy()

    def exclude_invalid_rows(is_invalid: np.ndarray, requirement: str) -> None:
        if not len(row_indexes := np.flatnonzero(is_invalid & is_usable)):
            return
        location = raw_table.format_location(row_indexes[0])
        message = f"{requirement}, and in {len(row_indexes)} rows it is not, first on {location}"
        if not spec.skip_bad_rows:
            raise DataError(message)
        findings.add_finding("rows_left_out", f"{message}. They are left out.")
        is_usable[row_indexes] = False

    def read_numbers(column_name: str, is_date: bool = False) -> np.ndarray:
        if is_date:
            values = read_elapsed_times(spec.outcome, raw_table, column_name).clip(0)
            requirement = f"{column_name} must be a date"
        else:
            encoder = FieldEncoder(Field("", "number", range=(0, 1e15)))
            values = encode_column(encoder, raw_table.columns[column_name])
            requirement = f"{column_name} must be a number of 0 or more"
        exclude_invalid_rows(~np.isfinite(values), requirement)
        return np.where(np.isfinite(values), values, 0)

    weights = entry = None
    if spec.weight:
        weights = read_numbers(spec.weight)
        if zero_count := np.count_nonzero(is_usable & (weights == 0)):
            findings.add_finding(
                "zero_weight", f"{zero_count} rows have a {spec.weight} of 0, and are left out."
            )
        is_usable &= weights > 0
    if spec.outcome.entry:
        entry = read_numbers(spec.outcome.entry, is_date=bool(spec.outcome.start))
        requirement = (
            f"{spec.outcome.entry} must be at most {spec.outcome.end or spec.outcome.time}, since "
            "both count from the same origin"
        )
        exclude_invalid_rows(entry > time, requirement)
        if unobserved_count := np.count_nonzero(is_usable & (entry > 0) & (entry == time)):
            findings.add_finding(
                "no_time_at_risk",
                f"{unobserved_count} rows exit at the time that they enter, so their outcomes count "
                "for nothing. If that is rounding, give times in a finer unit.",
            )
    return DesignValues(is_usable, weights, entry)
