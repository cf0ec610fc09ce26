"""Encode rows of raw answers, and apply the rules about blanks."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import cython
from cython import Py_ssize_t, address, bint, cast, p_double, p_int, p_uchar, pointer
from cython.cimports.cpython.dict import PyDict_GetItemWithError
from cython.cimports.libc.math import NAN, isfinite, isinf, isnan
from cython.cimports.pocketcare.core.columns import ColumnEncoder
from cython.cimports.pocketcare.core.derivation import DerivationKernel
from cython.cimports.pocketcare.core.findings import add_finding, list_findings
from cython.cimports.pocketcare.core.memory import Arena, create_array, list_doubles, load_block
from cython.cimports.pocketcare.core.structs import FindingKind, Findings


class RowKernel:
    """Encode rows with one of `encoders` per column. A subclass matches keys that are not exact.

    `columns` are the `Field`s of the columns, and each of `latitude_columns` starts a location. At
    most `max_blanks` optional predictors may be blank. `derivation` computes the columns that are
    not in `asked_columns`.
    """

    column_count: Py_ssize_t
    max_blanks: Py_ssize_t
    _names: tuple[str, ...]
    _encoders: tuple[ColumnEncoder, ...]
    _arena: Arena
    _is_optional: p_int
    _is_predictor: p_int
    _is_latitude: p_int
    _fallbacks: p_double
    _accepted_keys: tuple[Any, ...]
    _derivation: DerivationKernel | None
    _asked_columns: p_int
    _asked_count: Py_ssize_t

    def __init__(
        self,
        columns: Sequence[Any],
        encoders: Sequence[ColumnEncoder],
        latitude_columns: Sequence[int],
        max_blanks: Py_ssize_t,
        asked_columns: Sequence[int],
        derivation: DerivationKernel | None,
    ) -> None:
        count = self.column_count = len(columns)
        if len(encoders) != count or count - 1 in latitude_columns:
            raise ValueError("each column needs an encoder, and each latitude a longitude")
        if derivation is not None and derivation.column_count != count:
            raise ValueError(f"derivation must have {count} columns, got {derivation.column_count}")
        self._derivation = derivation
        self.max_blanks = max_blanks
        self._names = tuple([sys.intern(str(column.name)) for column in columns])
        self._encoders = tuple([cast(ColumnEncoder, item, typecheck=True) for item in encoders])
        arena = self._arena = Arena()
        self._is_optional = arena.copy_ints([column.optional for column in columns], count)
        self._is_predictor = arena.copy_ints([column.predictor for column in columns], count)
        self._is_latitude = arena.copy_ints(
            [index in latitude_columns for index in range(count)], count
        )
        fallbacks = [
            NAN if column.fallback is None or column.blank_learned else column.fallback
            for column in columns
        ]
        self._fallbacks = arena.copy_doubles(fallbacks, count)
        self._accepted_keys = ()
        self._asked_count = len(asked_columns)
        self._asked_columns = arena.copy_indexes(asked_columns, self._asked_count, count)

    def select_answers(self, row: Any) -> tuple[list[Any], list[Any]]:
        """Return one answer of `row` per column, and the problems with its keys."""
        raise NotImplementedError

    def has_duplicate_keys(self, keys: tuple[Any, ...]) -> bool:
        """Return whether one of `keys` is another spelling of a column's name."""
        raise NotImplementedError

    def encode_into(self, row: Any, values: p_double) -> bint:
        """Encode `row` into `values`, with NaN for blanks, and return whether it is valid."""
        if not (isinstance(row, dict) and self._encode_exact_keys(row, values)):
            answers, problems = self.select_answers(row)
            if problems:
                return False
            for column in range(self.column_count):
                values[column] = self._encode_answer(column, answers[column])
        if self._derivation is not None:
            self._derivation.derive_in_place(values)
        findings = Findings(cython.NULL, 0)
        return self._check_row(values, 1, address(findings))

    def _encode_exact_keys(self, row: Any, values: p_double) -> bint:
        """Encode the dict `row` into `values`; return False if its keys need `select_answers`."""
        found_count: Py_ssize_t = 0
        for index in range(self._asked_count):
            column = self._asked_columns[index]
            answer = PyDict_GetItemWithError(row, self._names[column])
            found_count += answer != cython.NULL
            values[column] = self._encode_answer(column, cast(object, answer)) if answer else NAN
        if type(row) is not dict and type(row).__getitem__ is not dict.__getitem__:
            return False
        if found_count == len(row):
            return found_count == self._asked_count or type(row) is dict
        if found_count < self._asked_count:
            return False
        # Consecutive rows usually have the same extra keys.
        keys = tuple(row)
        # The local reference keeps the tuple alive if a key's `__eq__` encodes another row.
        accepted_keys = self._accepted_keys
        if keys != accepted_keys and self.has_duplicate_keys(keys):
            return False
        self._accepted_keys = keys
        return True

    def _encode_answer(self, column: Py_ssize_t, answer: object) -> float:
        encoder = cast(ColumnEncoder, self._encoders[column])
        return encoder.encode_object(answer, encoder._cache)

    def _check_row(self, values: p_double, stride: Py_ssize_t, findings: pointer[Findings]) -> bint:
        """Add the problems with the blanks in `values` to `findings`; return whether it is valid."""
        is_valid: bint = True
        blank_count: Py_ssize_t = 0
        for column in range(self.column_count):
            value = values[column * stride]
            if isfinite(value) and not self._is_latitude[column]:
                continue
            is_valid &= not isinf(value)
            is_blank: bint = isnan(value) != 0
            if not self._is_optional[column]:
                if is_blank:
                    add_finding(findings, FindingKind.REQUIRED, column)
                continue
            if self._is_latitude[column]:
                is_longitude_blank: bint = isnan(values[(column + 1) * stride]) != 0
                if is_blank != is_longitude_blank:
                    add_finding(findings, FindingKind.HALF_LOCATION, column)
                # A location counts as one blank.
                is_blank &= not is_longitude_blank
            blank_count += is_blank and self._is_predictor[column] != 0
        if blank_count > self.max_blanks:
            add_finding(findings, FindingKind.TOO_MANY_BLANKS, blank_count)
        return is_valid and findings.count == 0

    def impute_block(self, x: p_double, row_count: Py_ssize_t, imputed: p_double) -> None:
        """Copy the block `x` to `imputed`, replacing each blank with its column's fallback."""
        for column in range(self.column_count):
            fallback = self._fallbacks[column]
            for index in range(column * row_count, (column + 1) * row_count):
                imputed[index] = fallback if isnan(x[index]) else x[index]

    def try_encode_row(self, row: Any) -> tuple[list[float], list[float]] | None:
        """Return `row` encoded with and without imputation, or None if it is invalid."""
        arena = Arena()
        values = arena.allocate_doubles(self.column_count)
        imputed = arena.allocate_doubles(self.column_count)
        if not self.encode_into(row, values):
            return None
        self.impute_block(values, 1, imputed)
        return list_doubles(imputed, self.column_count), list_doubles(values, self.column_count)

    def list_blank_findings(self, unimputed_row: list[float]) -> list[tuple[str, int]]:
        """Return the (kind, column) of each problem; "too_many_blanks" has a count instead."""
        arena = Arena()
        findings = Findings(arena.allocate_ints(2 * self.column_count + 2), 0)
        self._check_row(arena.copy_doubles(unimputed_row, self.column_count), 1, address(findings))
        return list_findings(address(findings))

    def encode_rows(self, rows: list[Any]) -> tuple[Any, Any]:
        """Return `rows` encoded as [rows, columns] without imputation, and a mask of invalid ones."""
        arena = Arena()
        items = tuple(rows)
        row_count = len(items)
        x = create_array((row_count, self.column_count), "f8")
        rejected_mask = create_array(row_count, "?")
        values = cast(p_double, arena.borrow(x, 8 * row_count * self.column_count))
        is_rejected = cast(p_uchar, arena.borrow(rejected_mask, row_count))
        for row in range(row_count):
            is_rejected[row] = not self.encode_into(items[row], values + row * self.column_count)
        return x, rejected_mask

    def find_invalid_rows(self, unimputed_rows: Any) -> Any:
        """Return a mask of the invalid rows in `unimputed_rows`, whose columns are encoded."""
        arena = Arena()
        matrix = arena.borrow_matrix(unimputed_rows, self.column_count)
        rejected_mask = create_array(matrix.row_count, "?")
        is_rejected = cast(p_uchar, arena.borrow(rejected_mask, matrix.row_count))
        with cython.nogil:
            for row in range(matrix.row_count):
                findings = Findings(cython.NULL, 0)
                values = matrix.data + row * matrix.row_stride
                is_rejected[row] = not self._check_row(
                    values, matrix.column_stride, address(findings)
                )
        return rejected_mask

    def impute_rows(self, unimputed_rows: Any) -> Any:
        """Return a copy of `unimputed_rows` with each blank replaced by its column's fallback."""
        arena = Arena()
        matrix = arena.borrow_matrix(unimputed_rows, self.column_count)
        x = create_array((matrix.row_count, self.column_count), "f8")
        values = cast(p_double, arena.borrow(x, 8 * matrix.row_count * self.column_count))
        with cython.nogil:
            for row in range(matrix.row_count):
                target = values + row * self.column_count
                load_block(address(matrix), row, 1, target)
                self.impute_block(target, 1, target)
        return x
