from pocketcare.core.derivation cimport DerivationKernel
from pocketcare.core.memory cimport Arena
from pocketcare.core.structs cimport Findings


cdef class RowKernel:
    cdef readonly Py_ssize_t column_count
    cdef readonly Py_ssize_t max_blanks
    cdef tuple _names
    cdef tuple _encoders
    cdef Arena _arena
    cdef int* _is_optional
    cdef int* _is_predictor
    cdef int* _is_latitude
    cdef double* _fallbacks
    cdef tuple _accepted_keys
    cdef DerivationKernel _derivation
    cdef int* _asked_columns
    cdef Py_ssize_t _asked_count

    cdef bint encode_into(self, object row, double* values) except -1
    cdef bint _encode_exact_keys(self, object row, double* values) except -1
    cdef double _encode_answer(self, Py_ssize_t column, object answer) except? -1
    cdef bint _check_row(self, double* values, Py_ssize_t stride, Findings* findings) noexcept nogil
    cdef void impute_block(self, double* x, Py_ssize_t row_count, double* imputed) noexcept nogil
