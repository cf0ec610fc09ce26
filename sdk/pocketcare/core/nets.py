"""A neural device model: summed piecewise-linear column embeddings, then a small MLP."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import cython
from cython import (
    Py_ssize_t,
    address,
    cast,
    declare,
    p_double,
    p_float,
    p_int,
    p_void,
    pointer,
    sizeof,
)
from cython.cimports.libc.math import isnan, sin
from cython.cimports.libc.string import memcpy
from cython.cimports.pocketcare.core.dense import (
    Mlp,
    copy_padded,
    copy_unpadded,
    load_layer,
    sum_terms,
)
from cython.cimports.pocketcare.core.memory import Arena, create_array, load_block
from cython.cimports.pocketcare.core.models import DeviceModel
from cython.cimports.pocketcare.core.structs import CHUNK_ROWS, DenseLayer, Term


class NetModel(DeviceModel):
    """A net whose first of `layers` has one input per knot, then one per Fourier feature.

    A knot's weights are the increment from the previous knot, or from a blank for a column's first.
    `columns` are the `Field`s of the columns, and `field_indexes` each one's field. `arrays` has
    the flat values of "knots", "knot_starts" and, with a location, "centre", "frequencies" and
    "phases". A field's part is its additive term of the first layer's output, of length `width`.
    """

    field_count: Py_ssize_t
    width: Py_ssize_t
    mlp: Mlp
    max_term_count: Py_ssize_t
    field_indexes: p_int
    # Whether the column is a category with one knot per code, so that it needs no interpolation.
    _is_lookup: p_int
    _knots: p_float
    _knot_starts: p_int
    _blank_offsets: p_int
    # Rows: each knot's embedding, each Fourier feature's weights, zeros, and the bias.
    _table: p_float
    _bias_offset: Py_ssize_t
    _coordinate_columns: p_int
    _coordinate_count: Py_ssize_t
    _center: p_double
    _frequencies: p_double
    _phases: p_double
    _wave_fields: p_int
    _wave_count: Py_ssize_t

    def __init__(
        self,
        columns: Sequence[Any],
        field_indexes: list[int],
        arrays: Mapping[str, Any],
        layers: Sequence[Sequence[Any]],
    ) -> None:
        if not layers:
            raise ValueError("a net needs a layer")
        arena = self.arena = Arena()
        count = self.column_count = len(columns)
        self.field_count = max(field_indexes) + 1
        self.field_indexes = arena.copy_indexes(field_indexes, count, self.field_count)
        self._load_knots(arrays["knots"], arrays["knot_starts"])
        self._is_lookup = arena.allocate_ints(count)
        for index in range(count):
            knots = [
                self._knots[knot]
                for knot in range(self._knot_starts[index], self._knot_starts[index + 1])
            ]
            self._is_lookup[index] = len(knots) == 1 or knots == list(
                range(len(columns[index].values))
            )
        if "phases" in arrays:
            self._load_fourier_features(arrays, field_indexes)
        self.max_term_count = 2 * count + self._wave_count + 1
        scratch = Arena()
        weights, scale, bias = layers[0]
        input_count = self._knot_starts[count] + self._wave_count
        first_layer = load_layer(scratch, input_count, weights, scale, bias)
        self._build_table(address(first_layer), [column.fallback is not None for column in columns])
        self._accumulate_knots(
            scratch.copy_doubles(weights, input_count * len(bias)),
            scratch.copy_doubles(scale, len(bias)),
            len(bias),
        )
        self.mlp = Mlp(first_layer.output_count, layers[1:])
        self.score_count = self.mlp.output_count

    def _load_knots(self, knots: Any, knot_starts: Any) -> None:
        scratch = Arena()
        knot_count: Py_ssize_t = len(knots)
        values = scratch.copy_doubles(knots, knot_count)
        self._knots = self.arena.allocate_floats(knot_count)
        starts = self.arena.copy_indexes(knot_starts, self.column_count + 1, knot_count + 1)
        self._knot_starts = starts
        if starts[0] != 0 or starts[self.column_count] != knot_count:
            raise ValueError("net.knot_starts must cover net.knots")
        for column in range(self.column_count):
            if starts[column + 1] <= starts[column]:
                raise ValueError("net.knot_starts must be strictly increasing")
            for index in range(starts[column], starts[column + 1]):
                self._knots[index] = values[index]
                if index > starts[column] and not values[index] > values[index - 1]:
                    raise ValueError("net.knots must be strictly increasing within each column")

    def _load_fourier_features(
        self, arrays: Mapping[str, Any], field_indexes: Sequence[int]
    ) -> None:
        arena = self.arena
        columns = [
            column for column, field in enumerate(field_indexes) if field_indexes.count(field) > 1
        ]
        count = self._coordinate_count = len(columns)
        wave_count = self._wave_count = len(arrays["phases"])
        self._coordinate_columns = arena.copy_ints(columns, count)
        self._center = arena.copy_doubles(arrays["centre"], count)
        self._frequencies = arena.copy_doubles(arrays["frequencies"], count * wave_count)
        self._phases = arena.copy_doubles(arrays["phases"], wave_count)
        # Each feature depends on the columns of one location.
        self._wave_fields = arena.allocate_ints(wave_count)
        for wave in range(wave_count):
            magnitudes = [
                abs(self._frequencies[index * wave_count + wave]) for index in range(count)
            ]
            self._wave_fields[wave] = field_indexes[columns[magnitudes.index(max(magnitudes))]]

    def _build_table(self, layer: pointer[DenseLayer], has_fallback: Sequence[bool]) -> None:
        """Copy `layer` into the table, and locate each column's row for a blank."""
        width = self.width = layer.width
        zero_offset = layer.input_count * width
        self._bias_offset = zero_offset + width
        self._table = self.arena.allocate_floats(self._bias_offset + width)
        memcpy(self._table, layer.weights, 4 * zero_offset)
        memcpy(self._table + self._bias_offset, layer.bias, 4 * width)
        self._blank_offsets = self.arena.allocate_ints(self.column_count)
        for column in range(self.column_count):
            start = self._knot_starts[column]
            self._blank_offsets[column] = start * width if has_fallback[column] else zero_offset

    def _accumulate_knots(
        self, weights: p_double, scales: p_double, unit_count: Py_ssize_t
    ) -> None:
        """Sum each knot's increments in float64, so that a value interpolates between two rows."""
        for column in range(self.column_count):
            for unit in range(unit_count):
                total = 0.0
                for knot in range(self._knot_starts[column], self._knot_starts[column + 1]):
                    total += weights[knot * unit_count + unit] * scales[unit]
                    self._table[knot * self.width + unit] = total

    def _add_column_terms(
        self, column: Py_ssize_t, x: p_double, row_count: Py_ssize_t, terms: pointer[Term]
    ) -> Py_ssize_t:
        """Write the embedding of `row_count` values in `x` to `terms`; return the count per row.

        Rows are `max_term_count` apart in `terms`.
        """
        start = self._knot_starts[column]
        knots = self._knots + start
        remaining: cython.int = self._knot_starts[column + 1] - start - 1
        width: cython.int = self.width
        stride = self.max_term_count
        blank_offset = self._blank_offsets[column]
        zero: cython.float = 0
        one: cython.float = 1
        if self._is_lookup[column]:
            for row in range(row_count):
                code = x[row] if x[row] > 0 else 0.0
                offset: cython.int = (start + cast(cython.int, min(code, remaining))) * width
                terms[row * stride] = Term(blank_offset if isnan(x[row]) else offset, one)
            return 1
        values = declare(cython.float[CHUNK_ROWS])
        segments = declare(cython.int[CHUNK_ROWS])
        for row in range(row_count):
            values[row] = x[row]
            segments[row] = 0
        while remaining > 1:
            half: cython.int = remaining >> 1
            for row in range(row_count):
                segments[row] += half & -cast(
                    cython.int, values[row] >= knots[segments[row] + half]
                )
            remaining -= half
        fractions = declare(cython.float[CHUNK_ROWS])
        for row in range(row_count):
            lower = knots + segments[row]
            fractions[row] = (values[row] - lower[0]) / (lower[1] - lower[0])
        # In its own loop, the clipping is vectorized instead of branching. A blank gets 0.
        for row in range(row_count):
            fractions[row] = fractions[row] if fractions[row] > zero else zero
            fractions[row] = fractions[row] if fractions[row] < one else one
        for row in range(row_count):
            offset = (start + segments[row]) * width
            terms[row * stride] = Term(
                blank_offset if isnan(values[row]) else offset, one - fractions[row]
            )
            terms[row * stride + 1] = Term(offset + width, fractions[row])
        return 2

    def embed_rows(
        self,
        x: p_double,
        stride: Py_ssize_t,
        row_count: Py_ssize_t,
        field: Py_ssize_t,
        terms: pointer[Term],
        target: p_float,
    ) -> None:
        """Write each row's part of `field` to `target`, or its sum of all parts if `field` is -1.

        `x` has up to `CHUNK_ROWS` rows, with columns `stride` apart. Field 0's part includes the
        bias. `terms` is scratch memory for `max_term_count` items per row.
        """
        count: Py_ssize_t = 0
        if field <= 0:
            for row in range(row_count):
                terms[row * self.max_term_count] = Term(self._bias_offset, 1)
            count = 1
        first_term = count
        has_fraction: cython.bint = False
        for column in range(max(field, 0), self.column_count):
            if field < 0 or self.field_indexes[column] == field:
                for row in range(row_count if self._is_lookup[column] else 0):
                    has_fraction |= _get_fraction(x[column * stride + row]) > 0
                count += self._add_column_terms(
                    column, x + column * stride, row_count, terms + count
                )
            elif self.field_indexes[column] > field:
                break
        for wave in range(self._wave_count):
            if field < 0 or self._wave_fields[wave] == field:
                offset = (self._knot_starts[self.column_count] + wave) * self.width
                for row in range(row_count):
                    weight = self._compute_wave(wave, x + row, stride)
                    terms[row * self.max_term_count + count] = Term(offset, weight)
                count += 1
        for row in range(row_count):
            row_terms = terms + row * self.max_term_count
            term_count = count
            # A value between two category codes gets its second term after all the others.
            term = row_terms + first_term
            for column in range(self.column_count if has_fraction else 0):
                if field >= 0 and self.field_indexes[column] != field:
                    continue
                value = x[column * stride + row]
                last_code = self._knot_starts[column + 1] - self._knot_starts[column] - 1
                if self._is_lookup[column] and value < last_code and _get_fraction(value) > 0:
                    term.weight = 1 - _get_fraction(value)
                    row_terms[term_count] = Term(term.offset + self.width, _get_fraction(value))
                    term_count += 1
                term += 1 if self._is_lookup[column] else 2
            sum_terms(self._table, self.width, row_terms, term_count, target + row * self.width)

    def _compute_wave(self, wave: Py_ssize_t, x: p_double, stride: Py_ssize_t) -> float:
        angle = self._phases[wave]
        for index in range(self._coordinate_count):
            value: cython.float = x[self._coordinate_columns[index] * stride]
            if not isnan(value):
                frequency = self._frequencies[index * self._wave_count + wave]
                angle += (value - self._center[index]) * frequency
        return sin(angle)

    def score_sums(
        self, sums: p_float, row_count: Py_ssize_t, scores: p_double, scratch: p_float
    ) -> None:
        """Score up to `CHUNK_ROWS` `sums` of parts, overwriting them. `scratch` is the MLP's."""
        zero: cython.float = 0
        if self.mlp.layer_count:
            for index in range(row_count * self.width):
                sums[index] = zero if sums[index] < zero else sums[index]
        outputs = self.mlp.run_chunk(sums, row_count, scratch)
        for output in range(self.score_count):
            for row in range(row_count):
                scores[row * self.score_count + output] = outputs[
                    row * self.mlp.output_width + output
                ]

    def allocate_scratch(self, arena: Arena, max_rows: Py_ssize_t) -> p_void:
        return arena.allocate_floats(
            CHUNK_ROWS * self.width
            + self.mlp.scratch_size
            + 2 * self.max_term_count * min(max_rows, CHUNK_ROWS)
        )

    def score_block(
        self, x: p_double, row_count: Py_ssize_t, scores: p_double, scratch: p_void
    ) -> None:
        sums = cast(p_float, scratch)
        mlp_scratch = sums + CHUNK_ROWS * self.width
        terms = cast(pointer[Term], mlp_scratch + self.mlp.scratch_size)
        for chunk_index in range((row_count + CHUNK_ROWS - 1) // CHUNK_ROWS):
            start = chunk_index * CHUNK_ROWS
            chunk_rows = min(CHUNK_ROWS, row_count - start)
            self.embed_rows(x + start, row_count, chunk_rows, -1, terms, sums)
            self.score_sums(sums, chunk_rows, scores + start * self.score_count, mlp_scratch)

    def compute_parts(self, x: Any) -> Any:
        """Map `x` [rows, columns] to parts [rows, fields, hidden units]."""
        arena = Arena()
        matrix = arena.borrow_matrix(x, self.column_count)
        values = arena.allocate_doubles(self.column_count)
        terms = cast(pointer[Term], arena.allocate(self.max_term_count, sizeof(Term)))
        part_count = matrix.row_count * self.field_count
        parts = arena.allocate_floats(part_count * self.width)
        for row in range(matrix.row_count):
            load_block(address(matrix), row, 1, values)
            for field in range(self.field_count):
                target = parts + (row * self.field_count + field) * self.width
                self.embed_rows(values, 1, 1, field, terms, target)
        return copy_unpadded(parts, part_count, self.mlp.input_count, self.width).reshape(
            matrix.row_count, self.field_count, self.mlp.input_count
        )

    def score_part_sums(self, part_sums: Any) -> Any:
        """Map `part_sums` [rows, hidden units] to raw scores [rows, scores]."""
        arena = Arena()
        sums = copy_padded(arena, part_sums, self.width)
        row_count: Py_ssize_t = len(part_sums)
        scores = create_array((row_count, self.score_count), "f8")
        target = cast(p_double, arena.borrow(scores, 8 * row_count * self.score_count))
        scratch = arena.allocate_floats(self.mlp.scratch_size)
        with cython.nogil:
            for chunk_index in range((row_count + CHUNK_ROWS - 1) // CHUNK_ROWS):
                start = chunk_index * CHUNK_ROWS
                self.score_sums(
                    sums + start * self.width,
                    min(CHUNK_ROWS, row_count - start),
                    target + start * self.score_count,
                    scratch,
                )
        return scores


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _get_fraction(code: float) -> float:
    """Return the fractional part of the category `code`, or 0 if it is negative, huge or NaN."""
    return code - cast(cython.int, code) if 0 < code < 1e9 else 0.0
