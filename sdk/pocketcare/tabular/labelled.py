"""Read SPSS and Stata files, with their value labels, missing values and dates."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import count
from typing import Any

from ..inputs.parsing import normalize_text, normalize_value
from .cells import check_column_count, format_cells, import_library, mark_gregorian_date
from .csv_parser import Record
from .options import ColumnDeclaration
from .text import FilePath, make_read_error, open_binary_file

# pyreadstat converts only the display formats that it is given by their exact names.
_DATE_FORMAT_PATTERN = r"%-?t?d.*|[AEJS]?DATE\d*"
_DATETIME_FORMAT_PATTERN = r"%-?t[cC].*|(DATETIME|YMDHMS)[\d.]*"
_SENTINEL_CODE_PATTERN = r"-\d+|9+\d|7{2,}|8{2,}"
_NO_ANSWER_PATTERN = (
    r"\b(missing|unknown|refus\w*|dk|do(es)? ?n.?t know|no (answer|response)"
    r"|not (known|applicable|stated|recorded|measured|done|asked)|ne sait pas|manquante?|no sabe)\b"
)


class LabelledFile:
    """An SPSS or Stata file in memory, as text columns. Its missing values are blank.

    `declarations` select a code or its label, as `_choose_cells` describes.
    """

    def __init__(
        self,
        path: FilePath,
        is_stata: bool,
        encoding: str | None,
        declarations: Mapping[str, ColumnDeclaration],
    ) -> None:
        columns, metadata = _read_columns(path, is_stata, encoding)
        check_column_count(path, len(columns))
        declarations = {normalize_text(name): value for name, value in declarations.items()}
        self.column_labels = {
            name: " ".join(label.split())
            for name, label in metadata.column_names_to_labels.items()
            if label and label.strip()
        }
        self._columns: dict[str, list[str]] = {}
        if tick_boxes := [
            name
            for name in columns
            if declarations.get(normalize_text(name), ColumnDeclaration()).is_tick_box
        ]:
            # A blank would be read as "not ticked", so keep the missing codes for `missing` to name.
            columns |= _read_columns(
                path, is_stata, encoding, usecols=tick_boxes, user_missing=True
            )[0]
        for name in list(columns):
            values = columns.pop(name)
            declaration = declarations.get(normalize_text(name), ColumnDeclaration())
            if declaration.calendar != "gregorian":
                values = list(map(mark_gregorian_date, values))
            is_float32 = metadata.readstat_variable_types[name] == "float"
            cells = {value: _format_code(value, is_float32) for value in set(values)}
            labels = {
                _format_code(code, is_float32): label.strip()
                for code, label in metadata.variable_value_labels.get(name, {}).items()
                if label.strip()
            }
            if labels:
                try:
                    texts = _choose_cells(set(cells.values()) - {""}, labels, declaration)
                except ValueError as error:
                    raise make_read_error(path, f"in {name}, {error}") from None
                cells = {value: texts.get(code, code) for value, code in cells.items()}
            self._columns[name] = list(map(cells.__getitem__, values))

    def read_records(self) -> Iterator[Record]:
        yield 0, list(self._columns)
        yield from zip(count(1), map(list, zip(*self._columns.values(), strict=True)))


def _read_columns(
    path: FilePath, is_stata: bool, encoding: str | None, **read_options: Any
) -> tuple[dict[str, list[Any]], Any]:
    """Return the columns of `path`, with None for each missing value, and pyreadstat's metadata."""
    pyreadstat = import_library("pyreadstat", path)
    read_file = pyreadstat.read_dta if is_stata else pyreadstat.read_sav
    settings = {"encoding": encoding, "output_format": "dict"}
    try:
        with open_binary_file(path) as file:
            _, metadata = read_file(file, metadataonly=True, **settings)
        formats = set(filter(None, metadata.original_variable_types.values()))
        with open_binary_file(path) as file:
            return read_file(
                file,
                extra_date_formats=_filter_formats(formats, _DATE_FORMAT_PATTERN),
                extra_datetime_formats=_filter_formats(formats, _DATETIME_FORMAT_PATTERN),
                **settings,
                **read_options,
            )
    except UnicodeError:
        raise make_read_error(path, "its text is in another encoding; name it") from None
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError) as error:
        cause = f"it is not a readable {'Stata' if is_stata else 'SPSS'} file ({error})"
        raise make_read_error(path, cause) from None


def _filter_formats(formats: Collection[str], pattern: str) -> list[str]:
    return [name for name in formats if re.fullmatch(pattern, name)]


def _format_code(value: object, is_float32: bool) -> str:
    if isinstance(value, float):
        if value.is_integer():
            return str(int(value))
        if is_float32:
            import numpy as np

            # Widened directly, 39.1 would be 39.099998.
            value = float(str(np.float32(value)))
    return format_cells([value])[0]


def _choose_cells(
    codes: set[str], labels: dict[str, str], declaration: ColumnDeclaration
) -> dict[str, str]:
    """Map each of a column's `codes` that is read as its label to that label.

    A value that `declaration` names is spelt as it is there. The others are codes in a numeric
    column, or if `declaration.values` has only codes. An undeclared column is numeric if one of its
    `codes` is not in `labels`. Raise ValueError if `declaration.values` could be codes or labels.
    """
    label_counts = Counter(map(normalize_value, labels.values()))
    labels = {
        code: label if label_counts[normalize_value(label)] == 1 else f"{label} ({code})"
        for code, label in labels.items()
    }
    value_keys = set(map(normalize_value, declaration.values))
    missing_keys = set(map(normalize_value, declaration.missing or ()))
    codes_by_label = {normalize_value(label): code for code, label in labels.items()}
    code_keys = set(map(normalize_value, codes | labels.keys())) if value_keys else set()
    named_labels = value_keys & codes_by_label.keys()
    named_codes = value_keys & code_keys
    conflicts = {key for key in named_labels & named_codes if codes_by_label[key] != key}
    if conflicts and named_labels == named_codes:
        key = min(conflicts)
        raise ValueError(
            f"{key} is a code and also the label of the code {codes_by_label[key]}; list all of "
            "its codes or all of its labels in `values`"
        )
    prefers_codes = named_codes > named_labels
    is_numeric = declaration.is_numeric
    if is_numeric is None:
        is_numeric = not named_labels and not codes <= labels.keys()
    sentinels = (
        _find_sentinel_codes(codes, labels) if is_numeric and declaration.missing != [] else set()
    )
    cells = {}
    for code in codes & labels.keys():
        code_key = normalize_value(code)
        label_key = normalize_value(labels[code])
        if code_key in missing_keys:
            continue
        if is_numeric or prefers_codes:
            is_label = label_key in missing_keys or code in sentinels
        else:
            is_label = label_key in value_keys or code_key not in value_keys
        if is_label:
            cells[code] = labels[code]
    return cells


def _find_sentinel_codes(codes: set[str], labels: dict[str, str]) -> set[str]:
    """Return the labelled `codes` of a numeric column that may not be quantities, as 98 "Refused".

    They are read as labels, which are not numbers, so that a spec has to declare them.
    """
    numbers = []
    for code in codes - labels.keys():
        try:
            numbers.append(float(code))
        except ValueError:
            return set()
    low = min(numbers, default=0)
    high = max(numbers, default=0)
    return {
        code
        for code in codes & labels.keys()
        if re.search(_NO_ANSWER_PATTERN, normalize_text(labels[code]))
        or (
            re.fullmatch(_SENTINEL_CODE_PATTERN, code)
            and not low <= float(code) <= high
            and code not in labels[code]
        )
    }
