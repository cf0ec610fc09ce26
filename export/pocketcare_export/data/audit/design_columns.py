"""Detect columns that suggest a study design which the spec must settle."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ...errors import DataError
from ...privacy import MIN_GROUP_SIZE
from ...spec.outcome import Outcome
from ...spec.schema import Spec
from ..follow_up_dates import read_elapsed_times
from ..sources import RawTable
from .factorized_column import FactorizedColumn, normalize_column_name

_WEIGHT = r"(weights?|wts?|wg?ts?|wght)"
_DESIGN = (
    r"sampl(e|ing)|samp|survey|svy|design|probability|prob|inverse|expansion|calibrat(ed|ion)|base"
    r"|post ?strat\w*|raking|household|hh|ip|iptw|p|f|frequency|final|analysis|population|pop"
)
_WEIGHT_NAME = (
    rf"(.* )?(({_DESIGN}) ?{_WEIGHT}|{_WEIGHT} ?({_DESIGN}))( ?\d+)?"
    r"|(ch|wm|mn|per|pers|d|an|fq|hq) ?weight|pspwght|perwt|ipw|pw|fexp|pond[eé]ra\w+( .*)?"
    r"|(peso|factor|poids)( d[e'])? ?(muestra|expansi|sondage|[eé]chant)\w*"
    # The names in DHS, NHANES, NHIS and BRFSS files.
    r"|[hm]?v ?005|wt ?(mec|int|saf) ?\w+( \w+)*|wtfa( \w+)?|llcpwt"
)
# These are also names of a body weight, so the values decide.
_AMBIGUOUS_WEIGHT_NAME = rf"((final|base) ?)?weights?|weight (final|base)|{_WEIGHT}|w|poids|peso"
_WEIGHT_SUBSTRING = r"weight|wg?h?t\b|\bwt|poids|peso"
_ENTRY_NAME = (
    r"(.* )?(entry|enter|entered|enrol?l?ment|recruitment|inclusion|truncation|trunc|delay)( .*)?"
    r"|(t ?|time )?start( (time|days?|weeks?|months?|years?|age))?|t ?0|time ?[01]|left"
)
_POSSIBLE_ENTRY_NAME = (
    r"entr|enter|enrol|recruit|inclu|admi[st]|\badm\b|book|regist|present|arriv|visit|first|start"
    r"|baseline|(age|time|days?|weeks?) ?in$"
)
_SCALE_WORD = r"\b(age|ga|gest|pma)"
_STAY_NAME = r"(.* )?(los|stay|s[eé]jour|estancia|discharge|in (hospital|icu|nicu|ward))( .*)?"
_COMPETING_NAME = (
    r"(.* )?(competing|discharged?|transplant(ed)?|transferred|died|dead|deaths?|deceased)( .*)?"
)
_TRUE_PATTERN = "1|y|yes|true"


class DesignColumn(NamedTuple):
    """A column that suggests the spec key `key`. `message` says how to settle it."""

    key: str
    name: str
    message: str


def find_weight_columns(
    columns: Mapping[str, FactorizedColumn], group_column: str | None
) -> Iterator[DesignColumn]:
    for name, column in columns.items():
        if _is_sampling_weight(column, columns.get(group_column or "")):
            message = (
                f"{name} looks like a sampling weight, and ignoring one gives wrong risks. At the top "
                f"of the spec, put weight = {json.dumps(name)}, or weight = false if it is not one."
            )
            yield DesignColumn("weight", name, message)


def _is_sampling_weight(column: FactorizedColumn, group_column: FactorizedColumn | None) -> bool:
    if not column.is_numeric or column.distinct_count < 2:
        return False
    values = column.numeric_values
    if np.nanmin(values) < 0:
        return False
    is_ambiguous = re.fullmatch(_AMBIGUOUS_WEIGHT_NAME, column.normalized_name)
    if not is_ambiguous and re.fullmatch(_WEIGHT_NAME, column.normalized_name):
        return True
    # A body weight has few decimals, unless it was converted, and an adult's varies little.
    is_computed = np.mean(abs(values - values.round(3)) > 1e-6 * values) > 0.5
    if is_computed and np.nanstd(values) > 0.35 * np.nanmean(values):
        return bool(is_ambiguous or re.search(_WEIGHT_SUBSTRING, column.normalized_name))
    if not is_ambiguous:
        return False
    is_normalized = abs(np.nanmean(values) - 1) < 0.002
    has_few_strata = column.distinct_count <= 4 and np.nanmin(values) > 0
    is_constant_by_cluster = (
        group_column is not None
        and 5 * group_column.distinct_count <= len(values)
        and len(set(zip(group_column.codes, column.codes, strict=True))) == len(group_column.counts)
    )
    return bool(is_normalized or has_few_strata or is_constant_by_cluster)


def find_entry_columns(
    columns: Mapping[str, FactorizedColumn], time_column: str
) -> Iterator[DesignColumn]:
    """Yield the columns that are named like a time of entry, and do not exceed `time_column`."""
    time = columns[time_column]
    for name, column in columns.items():
        if column is not time and column.is_numeric and _is_entry_time(column, time):
            message = (
                f"{name} looks like a time of delayed entry (left truncation), and ignoring one gives "
                f"risks that are too low. Under [outcome], put entry = {json.dumps(name)}, or "
                f"entry = false if everyone was observed from {time_column} 0."
            )
            yield DesignColumn("entry", name, message)


def _is_entry_time(column: FactorizedColumn, time: FactorizedColumn) -> bool:
    name = column.normalized_name
    has_entry_name = re.fullmatch(_ENTRY_NAME, name)
    if not (has_entry_name or re.search(_POSSIBLE_ENTRY_NAME, name)):
        return False
    is_late = (column.numeric_values > 0) & ~np.isnan(time.numeric_values)
    entries = column.numeric_values[is_late]
    violation_count = (entries > time.numeric_values[is_late]).sum()
    if len(entries) < MIN_GROUP_SIZE or violation_count > 0.02 * len(entries):
        return False
    # A column on another scale can also be below the time, but not more often than by chance.
    expected_count = np.sort(time.numeric_values).searchsorted(entries).sum() / time.present_count
    if expected_count >= max(MIN_GROUP_SIZE, 10 * int(violation_count)):
        return True
    if re.search(_SCALE_WORD, name):
        return bool(re.search(_SCALE_WORD, time.normalized_name))
    is_measurement = re.search(r"\bat\b", name) and not re.match(
        r"(time|hour|day|week|month|year)", name
    )
    return bool(has_entry_name and not is_measurement)


def convert_entry_dates(
    outcome: Outcome, table: RawTable, columns: Mapping[str, FactorizedColumn]
) -> dict[str, FactorizedColumn]:
    """Return `columns` with the dates that may be an entry as times since `outcome.start`."""
    converted_columns = dict(columns)
    for name, column in columns.items() if outcome.start in columns else ():
        if re.search(_POSSIBLE_ENTRY_NAME, column.normalized_name) and not column.is_numeric:
            with suppress(DataError):
                converted_columns[name] = FactorizedColumn(
                    name, read_elapsed_times(outcome, table, name)
                )
    return converted_columns


def find_competing_columns(
    columns: Mapping[str, FactorizedColumn],
    event_column: str,
    time_column: str,
    is_censored: np.ndarray,
    is_censoring_declared: bool,
) -> Iterator[DesignColumn]:
    """Yield the `columns` which suggest that the rows in `is_censored` had a competing event."""
    if is_censored.sum() < MIN_GROUP_SIZE:
        return
    if not is_censoring_declared and re.fullmatch(_STAY_NAME, normalize_column_name(time_column)):
        message = (
            f"{time_column} looks like a length of stay. Discharge is then a competing event, and "
            "treating it as censoring gives risks that are too high. Under [outcome], give bad, and "
            f"list the other values of {event_column} as competing, or as censored."
        )
        yield DesignColumn("competing", time_column, message)
    for name, column in columns.items():
        if (
            name not in (event_column, time_column)
            and column.distinct_count <= 2
            and re.fullmatch(_COMPETING_NAME, column.normalized_name)
            and (_find_true_rows(column) & is_censored).sum() >= MIN_GROUP_SIZE
        ):
            message = (
                f"{name} looks like a competing event, and treating one as censoring gives risks that "
                f"are too high. Give those rows their own value of {event_column}, and list it as "
                "competing under [outcome]. Or put competing = [] if the event can still follow."
            )
            yield DesignColumn("competing", name, message)


def _find_true_rows(column: FactorizedColumn) -> np.ndarray:
    return (column.numeric_values == 1) | column.match_rows(_TRUE_PATTERN)


def find_unsettled_columns(
    columns: Mapping[str, FactorizedColumn], spec: Spec, is_censored: np.ndarray
) -> Iterator[DesignColumn]:
    """Yield each column that suggests a design on which `spec` is silent.

    `is_censored` marks the rows that are censored before the horizon.
    """
    if spec.weight is None:
        candidates = {
            name: column for name, column in columns.items() if name not in spec.outcome.columns
        }
        yield from find_weight_columns(candidates, spec.group)
    if spec.outcome.time and spec.outcome.entry is None:
        yield from find_entry_columns(columns, spec.outcome.time)
    if spec.outcome.time and spec.outcome.competing is None:
        unused_columns = {
            name: column for name, column in columns.items() if name not in spec.feature_columns
        }
        yield from find_competing_columns(
            unused_columns,
            str(spec.outcome.event),
            spec.outcome.time,
            is_censored,
            bool(spec.outcome.censored),
        )


def check_design_is_settled(
    columns: Mapping[str, FactorizedColumn], spec: Spec, is_censored: np.ndarray
) -> None:
    if messages := [
        column.message for column in find_unsettled_columns(columns, spec, is_censored)
    ]:
        raise DataError("\n".join(messages))
