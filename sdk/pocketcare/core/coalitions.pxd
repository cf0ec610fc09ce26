cimport cython

from pocketcare.core.heads cimport HeadKernel
from pocketcare.core.memory cimport Arena
from pocketcare.core.models cimport DeviceModel
from pocketcare.core.nets cimport NetModel
from pocketcare.core.structs cimport DenseLayer


@cython.final
cdef class CoalitionScorer:
    cdef DeviceModel _model
    cdef NetModel _net
    cdef HeadKernel _head
    cdef Arena _arena
    cdef int* _field_indexes
    cdef Py_ssize_t _field_count
    cdef Py_ssize_t _design_count
    cdef Py_ssize_t _pair_count
    cdef Py_ssize_t _background_count
    cdef float* _masks
    cdef double* _solver
    cdef double* _background
    cdef float* _background_parts

    cdef void _score_mixed_rows(self, Arena arena, double* row, double* risks) except *
    cdef void _score_mixed_parts(
        self, Arena arena, NetModel net, double* row, double* risks
    ) except *


cdef double _sum_products(double* first, double* second, Py_ssize_t count) noexcept nogil
cdef void _subtract_parts(
    float* row_parts, float* background_parts, DenseLayer* layer, float* pair_sum
) noexcept nogil
