cimport cython

from pocketcare.core.memory cimport Arena
from pocketcare.core.structs cimport DenseLayer, Term


@cython.final
cdef class Mlp:
    cdef readonly Py_ssize_t input_count
    cdef readonly Py_ssize_t input_width
    cdef readonly Py_ssize_t output_count
    cdef readonly Py_ssize_t output_width
    cdef readonly Py_ssize_t layer_count
    cdef readonly Py_ssize_t scratch_size
    cdef Arena _arena
    cdef DenseLayer* _layers

    cdef float* run_chunk(self, float* inputs, Py_ssize_t row_count, float* scratch) noexcept nogil


cdef Py_ssize_t pad_to_panels(Py_ssize_t count) noexcept nogil
cdef DenseLayer load_layer(
    Arena arena, Py_ssize_t input_count, object weights, object scale, object bias
) except *
cdef void apply_layer(
    DenseLayer* layer,
    float* inputs,
    Py_ssize_t stride,
    Py_ssize_t row_count,
    float lower_bound,
    float* outputs,
) noexcept nogil
cdef void sum_terms(
    float* table, Py_ssize_t width, Term* terms, Py_ssize_t term_count, float* target
) noexcept nogil
cdef void _copy_panel(float* source, float* target) noexcept nogil
cdef void _add_scaled_panel(float* source, float factor, float* sums) noexcept nogil
cdef void _clamp_panel(float* source, float lower_bound, float* target) noexcept nogil
cdef object copy_unpadded(
    float* values, Py_ssize_t row_count, Py_ssize_t column_count, Py_ssize_t width
)
cdef float* copy_padded(Arena arena, object array, Py_ssize_t width) except NULL
