cimport cython

from pocketcare.core.memory cimport Arena
from pocketcare.core.structs cimport BinGrid


@cython.final
cdef class Binner:
    cdef readonly Py_ssize_t column_count
    cdef BinGrid* grids
    cdef Arena _arena

    cdef void _build_grid(self, BinGrid* grid, double* thresholds, Py_ssize_t count) except *
    cdef void compute_bins(
        self, Py_ssize_t column, double* values, Py_ssize_t count, int* bins
    ) noexcept nogil


cdef int _find_cell(BinGrid* grid, double value) noexcept nogil
