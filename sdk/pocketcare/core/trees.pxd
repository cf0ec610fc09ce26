cimport cython

from pocketcare.core.forest cimport Forest
from pocketcare.core.memory cimport Arena
from pocketcare.core.models cimport DeviceModel


cdef class TreeEnsembleModel(DeviceModel):
    cdef readonly Forest forest
    cdef readonly Py_ssize_t min_scan_rows
    cdef int* _code_starts
    cdef int* _column_codes
    cdef int* _group_depths

    cdef void* allocate_scratch(self, Arena arena, Py_ssize_t max_rows) except NULL
    @cython.final
    cdef void encode_block(
        self, double* x, Py_ssize_t row_count, signed char* codes, Py_ssize_t stride
    ) noexcept nogil
    cdef void score_block(
        self, double* x, Py_ssize_t row_count, double* scores, void* scratch
    ) noexcept nogil
    @cython.final
    cdef void traverse_group(
        self, Py_ssize_t first_tree, signed char* codes, Py_ssize_t stride, int* leaves
    ) noexcept nogil
    @cython.final
    cdef void _scan_group(
        self, Py_ssize_t first_tree, signed char* codes, Py_ssize_t row_count, double* scores
    ) noexcept nogil
    @cython.final
    cdef void _scan_tree(
        self, Py_ssize_t tree, signed char* codes, unsigned char* target
    ) noexcept nogil


cdef double _sum_four(double first, double second, double third, double fourth) noexcept nogil
cdef double _sum_scanned_leaves(double* values, int* starts, unsigned char* leaves) noexcept nogil
