cimport cython

from pocketcare.core.dense cimport Mlp
from pocketcare.core.memory cimport Arena


@cython.final
cdef class GeneratorKernel:
    cdef Mlp _mlp
    cdef Arena _arena
    cdef double* _columns

    cdef void _standardize_row(self, double* x, float* inputs) noexcept nogil
    cdef void _scale_moves(self, double* x, float* outputs, float* moves) noexcept nogil
