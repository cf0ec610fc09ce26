"""A device model over answers, which lets advice search the inputs of derived features."""

from __future__ import annotations

from cython import Py_ssize_t, cast, p_double, p_void, pointer, sizeof
from cython.cimports.libc.math import NAN, isinf
from cython.cimports.libc.string import memcpy
from cython.cimports.pocketcare.core.memory import Arena
from cython.cimports.pocketcare.core.models import DeviceModel
from cython.cimports.pocketcare.core.rows import RowKernel


class DerivedModel(DeviceModel):
    """Score unimputed rows of `encoder`: derive, impute, and pass the first columns to `model`.

    An invalid derived value is scored as a blank, so the caller must reject such a row.
    """

    _encoder: RowKernel
    _model: DeviceModel

    def __init__(self, encoder: RowKernel, model: DeviceModel) -> None:
        if encoder._derivation is None or encoder.column_count < model.column_count:
            raise ValueError("encoder must have derived columns, and all the columns of model")
        self._encoder = encoder
        self._model = model
        self.column_count = encoder.column_count
        self.score_count = model.score_count

    def allocate_scratch(self, arena: Arena, max_rows: Py_ssize_t) -> p_void:
        """Allocate a block followed by an expression stack, and the scratch memory of `model`."""
        width = self.column_count + self._encoder._derivation._programs.stack_depth
        parts = cast(pointer[p_void], arena.allocate(2, sizeof(p_void)))
        parts[0] = arena.allocate_doubles(width * max_rows)
        parts[1] = self._model.allocate_scratch(arena, max_rows)
        return parts

    def score_block(
        self, x: p_double, row_count: Py_ssize_t, scores: p_double, scratch: p_void
    ) -> None:
        parts = cast(pointer[p_void], scratch)
        block = cast(p_double, parts[0])
        size = self.column_count * row_count
        memcpy(block, x, 8 * size)
        self._encoder._derivation.derive_block(block, row_count, block + size, True)
        for index in range(size):
            block[index] = NAN if isinf(block[index]) else block[index]
        self._encoder.impute_block(block, row_count, block)
        self._model.score_block(block, row_count, scores, parts[1])

    def get_split_thresholds(self, column_index: int) -> list[float] | None:
        if column_index in self._encoder.source_columns:
            return None
        return self._model.get_split_thresholds(column_index)
