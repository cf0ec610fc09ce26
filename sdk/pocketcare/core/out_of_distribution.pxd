from pocketcare.core.memory cimport Arena
from pocketcare.core.structs cimport Findings, OodColumn


cdef class OodKernel:
    cdef readonly Py_ssize_t column_count
    cdef readonly Py_ssize_t order_count
    cdef Arena _arena
    cdef OodColumn* _columns
    cdef int* _orders
    cdef double _threshold_log_odds
    cdef bint _always_warns

    cdef void screen_block(self, double* x, Py_ssize_t row_count, double* counts) noexcept nogil
    cdef bint check_row(
        self, double* x, Py_ssize_t stride, double risk, Findings* findings
    ) noexcept nogil
    cdef bint violates_any_order(self, double* row) noexcept nogil
    cdef bint _is_order_violated(
        self, Py_ssize_t order, double* x, Py_ssize_t stride
    ) noexcept nogil


cdef bint _is_seen(OodColumn* column, double value) noexcept nogil
cdef bint _is_rare(OodColumn* column, double value) noexcept nogil
cdef bint _is_outlier(OodColumn* column, double value) noexcept nogil
cdef double _estimate_effect(OodColumn* column, double value) noexcept nogil
