cimport cython

from pocketcare.core.memory cimport Arena


cdef class BasisKernel:
    cdef readonly Py_ssize_t column_count
    cdef readonly Py_ssize_t term_count
    cdef Arena _arena
    cdef int* _knot_counts
    cdef double* _first_knots
    cdef double* _spacings

    cdef void locate_row(self, double* row, int* indexes, double* weights) noexcept nogil


@cython.final
cdef class IntervalEstimator:
    cdef BasisKernel _basis
    cdef Arena _arena
    cdef double* _deviations
    cdef Py_ssize_t _rank
    cdef double _scale
    cdef double _min_half_width

    cdef void _compute_bounds(
        self, int* indexes, double* weights, double risk, double* bounds
    ) noexcept nogil
