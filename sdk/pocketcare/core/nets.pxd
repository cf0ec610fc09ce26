cimport cython

from pocketcare.core.dense cimport Mlp
from pocketcare.core.memory cimport Arena
from pocketcare.core.models cimport DeviceModel
from pocketcare.core.structs cimport DenseLayer, Term


cdef class NetModel(DeviceModel):
    cdef readonly Py_ssize_t field_count
    cdef readonly Py_ssize_t width
    cdef readonly Mlp mlp
    cdef readonly Py_ssize_t max_term_count
    cdef int* field_indexes
    cdef int* _is_lookup
    cdef float* _knots
    cdef int* _knot_starts
    cdef int* _blank_offsets
    cdef float* _table
    cdef Py_ssize_t _bias_offset
    cdef int* _coordinate_columns
    cdef Py_ssize_t _coordinate_count
    cdef double* _center
    cdef double* _frequencies
    cdef double* _phases
    cdef int* _wave_fields
    cdef Py_ssize_t _wave_count

    @cython.final
    cdef void _load_knots(self, object knots, object knot_starts) except *
    @cython.final
    cdef void _load_fourier_features(self, object arrays, object field_indexes) except *
    @cython.final
    cdef void _build_table(self, DenseLayer* layer, object has_fallback) except *
    @cython.final
    cdef void _accumulate_knots(
        self, double* weights, double* scales, Py_ssize_t unit_count
    ) noexcept nogil
    @cython.final
    cdef Py_ssize_t _add_column_terms(
        self, Py_ssize_t column, double* x, Py_ssize_t row_count, Term* terms
    ) noexcept nogil
    @cython.final
    cdef void embed_rows(
        self,
        double* x,
        Py_ssize_t stride,
        Py_ssize_t row_count,
        Py_ssize_t field,
        Term* terms,
        float* target,
    ) noexcept nogil
    @cython.final
    cdef double _compute_wave(self, Py_ssize_t wave, double* x, Py_ssize_t stride) noexcept nogil
    @cython.final
    cdef void score_sums(
        self, float* sums, Py_ssize_t row_count, double* scores, float* scratch
    ) noexcept nogil
    cdef void* allocate_scratch(self, Arena arena, Py_ssize_t max_rows) except NULL
    cdef void score_block(
        self, double* x, Py_ssize_t row_count, double* scores, void* scratch
    ) noexcept nogil
